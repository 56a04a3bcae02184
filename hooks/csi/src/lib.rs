//! The whole life of an allocation's CSI volumes: claim, attach, stage, publish, and the reverse.
//!
//! Any call may be cut short and repeated, so each step is chosen from the agent's records of what
//! is present, and nothing is remembered here.

mod recovery;

use std::collections::BTreeMap;

use piton_hook::csi::{self, ClaimStep, Presence, StepError, Volume};
use piton_hook::hook_resources::{self, Change};
use piton_hook::spec::VolumeRequest;
use piton_hook::{Allocation, Result, call};

piton_hook::export!(validate = |_| piton_hook::no_config(), prerun = prerun, postrun = postrun);

/// The resource that tells other hooks which volumes are published, by label.
const MOUNTS: &str = "mounts";

#[derive(serde::Serialize)]
struct Mount {
    volume: String,
    read_only: bool,
    block_device: bool,
}

fn prerun(allocation: &Allocation) -> Result {
    let mut requests = allocation.group().volumes();
    requests.retain(|request| request.kind() == "csi");
    let labels: Vec<String> = requests.iter().map(VolumeRequest::label).collect();
    let recover = |label, error| recovery::in_setup(label, error, call::attempt());

    match labels.as_slice() {
        [] => return Ok(()),
        // A lone volume is locked only once.
        [label] => {
            claim(label)
                .and_then(|volume| set_up(label, &volume))
                .map_err(|e| recover(label, e))?;
        }
        // Every claim comes first, so that nothing is mounted for an allocation that must wait.
        _ => {
            for label in &labels {
                claim(label).map_err(|e| recover(label, e))?;
            }
            for label in &labels {
                let locked = csi::lock(label);
                locked.and_then(|volume| set_up(label, &volume)).map_err(|e| recover(label, e))?;
            }
        }
    }

    let mounts = requests.iter().map(|request| Mount {
        volume: request.source(),
        read_only: request.read_only(),
        block_device: request.block_device(),
    });
    let mounts: BTreeMap<_, _> = labels.iter().zip(mounts).collect();
    hook_resources::put_json(&hook_resources::own_key(MOUNTS), &mounts)
}

fn claim(label: &str) -> Result<Volume, StepError> {
    let volume = csi::lock(label)?;
    volume.claim()?;
    Ok(volume)
}

fn set_up(label: &str, volume: &Volume) -> Result<(), StepError> {
    if volume.attachment() != Presence::Present && volume.needs_attach()? {
        volume.attach()?;
    }
    if volume.staging() != Presence::Present && volume.needs_stage()? {
        volume.stage()?;
    }
    if volume.publication() != Presence::Present {
        volume.publish()?;
    }
    // The volume works at its old size, and the expansion stays owed until the next mount.
    if volume.owes_expansion()
        && let Err(error) = volume.expand()
    {
        let cause = piton_hook::Error::from(error);
        call::event(&format!("volume {label:?} keeps its old size for now: {cause}"));
    }
    Ok(())
}

fn postrun(_: &Allocation) -> Result {
    let labels = csi::claimed().map_err(|error| recovery::in_release(error, call::attempt()))?;

    // One stuck volume must not hold the others back.
    let stuck = labels.iter().rev().filter_map(|label| Some((&**label, release(label).err()?)));
    recovery::after_releases(stuck.collect(), call::attempt())?;

    let key = hook_resources::own_key(MOUNTS);
    if hook_resources::read()?.get(&key)?.is_some() {
        hook_resources::commit(&[Change::delete(&key)])?;
    }
    Ok(())
}

/// Runs from the top even when it resumes: since the saved step, the other users may have left,
/// and the staging and the attachment become this claim's to undo.
fn release(label: &str) -> Result<(), StepError> {
    let volume = csi::lock(label)?;
    let last_user = volume.other_users() == 0;

    volume.advance(ClaimStep::Unpublishing)?;
    if volume.publication() != Presence::Absent {
        volume.unpublish()?;
    }
    if last_user && volume.staging() != Presence::Absent {
        volume.unstage()?;
    }
    volume.advance(ClaimStep::NodeDetached)?;
    if last_user && volume.attachment() != Presence::Absent {
        volume.detach()?;
    }
    volume.advance(ClaimStep::ControllerDetached)?;
    volume.free()
}
