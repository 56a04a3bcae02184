//! Whether a hook's variables, mounts and patches may replace those of an earlier hook.

use piton_spec::hook::{GrantForm, Grants};
use piton_spec::id::HookName;
use piton_spec::patch::Change;

use super::Capability;
use crate::grant::Grant;
use crate::outputs::Outputs;

const GRANT: Grant =
    Grant { name: "override", form: GrantForm::Flag, allows: "", needed: "", imports: &[] };

pub struct Overrides;

impl Capability for Overrides {
    fn grants(&self) -> &'static [Grant] {
        &[GRANT]
    }
}

/// Adds all of one call's outputs to the earlier ones, or none if they conflict.
pub fn merge(mut earlier: Outputs, later: Outputs, grants: &Grants) -> Result<Outputs, String> {
    let variable = later
        .env
        .keys()
        .find_map(|name| Some((format!("set the variable {name}"), &earlier.env.get(name)?.0)));
    let mount = later.mounts.keys().find_map(|path| {
        Some((format!("mounted {}", path.display()), &earlier.mounts.get(path)?.0))
    });
    variable.or(mount).iter().try_for_each(|(what, hook)| permit(what, hook, grants))?;
    earlier.env.extend(later.env);
    earlier.mounts.extend(later.mounts);
    earlier.launch = later.launch.or(earlier.launch);
    Ok(earlier)
}

pub fn check_change(change: &Change, earlier: &[Change], grants: &Grants) -> Result<(), String> {
    let what = format!("changed {}", change.path.join("."));
    let other = earlier.iter().rfind(|earlier| change.conflicts_with(earlier));
    other.map_or(Ok(()), |other| permit(&what, &other.hook, grants))
}

fn permit(what: &str, earlier: &HookName, grants: &Grants) -> Result<(), String> {
    if GRANT.is_in(grants) {
        return Ok(());
    }
    Err(format!(
        "it {what}, as hook \"{earlier}\" did before it; to let the later hook win, add to its hook \
         block: grant {{ {} }}",
        GRANT.example()
    ))
}
