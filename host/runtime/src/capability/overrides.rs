//! Whether a hook's variables and mounts may replace those of an earlier hook.

use piton_spec::hook::{GrantForm, Grants};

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
    if let Some((what, hook)) = variable.or(mount).filter(|_| !GRANT.is_in(grants)) {
        return Err(format!(
            "it {what}, as hook \"{hook}\" did before it; to let the later hook win, add to its \
             hook block: grant {{ {} }}",
            GRANT.example()
        ));
    }
    earlier.env.extend(later.env);
    earlier.mounts.extend(later.mounts);
    Ok(earlier)
}
