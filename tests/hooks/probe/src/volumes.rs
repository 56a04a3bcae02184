//! Actions on mounts, CSI volumes and plugins.

use std::fmt::Debug;

use piton_hook::csi::{self, ClaimStep, Volume};
use piton_hook::spec::Propagation;
use piton_hook::{Result, plugins, task_mounts};

use crate::action::Action;

pub fn mount(action: &Action) -> Result {
    let source = match action.source.as_str() {
        "published" => task_mounts::published_volume(&action.name),
        "host" => task_mounts::host_volume(&action.name),
        "granted" => task_mounts::granted_path(&action.name),
        "socket" => plugins::open()?.socket_directory(),
        "mounts" => plugins::open()?.mount_directory(),
        "devices" => plugins::open()?.devices(),
        other => panic!("{other:?} is not a mount source"),
    }?;
    let propagation = match action.propagation.as_deref() {
        None | Some("private") => Propagation::Private,
        Some("host-to-task") => Propagation::HostToTask,
        Some("bidirectional") => Propagation::Bidirectional,
        Some(other) => panic!("{other:?} is not a propagation"),
    };
    source.mount(&action.subpath, &action.destination, action.read_only, propagation)
}

pub fn csi_step(step: &str, label: &str, locks: &mut Vec<Volume>) -> Result<String> {
    match step {
        "claimed" => return Ok(csi::claimed()?.join(",")),
        "unlock" => locks.clear(),
        _ if step == "lock" || locks.is_empty() => locks.push(csi::lock(label)?),
        _ => {}
    }
    let Some(volume) = locks.last() else { return Ok(String::new()) };
    match step {
        "step" => return Ok(volume.step().map_or("<none>".to_owned(), case_name)),
        "other-users" => return Ok(volume.other_users().to_string()),
        "attachment" => return Ok(case_name(volume.attachment())),
        "staging" => return Ok(case_name(volume.staging())),
        "publication" => return Ok(case_name(volume.publication())),
        "needs-attach" => return Ok(volume.needs_attach()?.to_string()),
        "needs-stage" => return Ok(volume.needs_stage()?.to_string()),
        "owes-expansion" => return Ok(volume.owes_expansion().to_string()),
        "lock" => {}
        "claim" => volume.claim()?,
        "attach" => volume.attach()?,
        "stage" => volume.stage()?,
        "publish" => volume.publish()?,
        "expand" => volume.expand()?,
        "advance-unpublishing" => volume.advance(ClaimStep::Unpublishing)?,
        "advance-node-detached" => volume.advance(ClaimStep::NodeDetached)?,
        "advance-controller-detached" => volume.advance(ClaimStep::ControllerDetached)?,
        "unpublish" => volume.unpublish()?,
        "unstage" => volume.unstage()?,
        "detach" => volume.detach()?,
        "free" => volume.free()?,
        other => panic!("{other:?} is not a csi step"),
    }
    Ok(String::new())
}

pub fn plugin_step(step: &str) -> Result<String> {
    let instance = plugins::open()?;
    match step {
        "endpoint" => return instance.endpoint(),
        "probe" => return Ok(instance.probe()?.to_string()),
        "registered" => return Ok(instance.registered().to_string()),
        "read-identity" => instance.read_identity()?,
        "read-controller" => instance.read_controller()?,
        "read-node" => instance.read_node()?,
        "register" => instance.register()?,
        "set-healthy" => instance.set_healthy(),
        "set-unhealthy" => instance.set_unhealthy("the probe hook says so"),
        "deregister" => instance.deregister()?,
        "check-unneeded" => instance.check_unneeded()?,
        other => panic!("{other:?} is not a plugin step"),
    }
    Ok(String::new())
}

/// An enum's case, as the WIT spells it.
fn case_name(case: impl Debug) -> String {
    let path = format!("{case:?}");
    path.rsplit(':').next().unwrap_or(&path).replace("Detached", "-detached").to_lowercase()
}
