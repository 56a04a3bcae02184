//! Actions on mounts and CSI volumes.

use piton_hook::csi::{self, ClaimStep, Volume};
use piton_hook::spec::Propagation;
use piton_hook::{Result, task_mounts};

use crate::action::Action;

pub fn mount(action: &Action) -> Result {
    let source = match action.source.as_str() {
        "volume" => task_mounts::volume(&action.name),
        "granted" => task_mounts::granted_path(&action.name),
        other => panic!("{other:?} is not a mount source"),
    }?;
    source.mount(&action.subpath, &action.destination, action.read_only, Propagation::Private)
}

pub fn csi_step(step: &str, label: &str, lock: &mut Option<Volume>) -> Result<String> {
    if step == "claimed" {
        return Ok(csi::claimed()?.join(","));
    }
    let volume = match lock {
        Some(volume) => volume,
        None => lock.insert(csi::lock(label)?),
    };
    match step {
        "step" => return Ok(format!("{:?}", volume.step())),
        "publish" => volume.publish()?,
        "unpublish" => volume.unpublish()?,
        "unstage" => volume.unstage()?,
        "advance-node-detached" => volume.advance(ClaimStep::NodeDetached)?,
        "detach" => volume.detach()?,
        "free" => volume.free()?,
        other => panic!("{other:?} is not a csi step"),
    }
    Ok(String::new())
}
