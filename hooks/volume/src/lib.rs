//! Turns a task's `volume_mount` blocks into mounts, from host volumes and published CSI volumes.

use std::collections::BTreeMap;

use piton_hook::spec::{VolumeMount, VolumeRequest};
use piton_hook::{Result, Task, hook_resources, task_mounts};

piton_hook::export!(validate = |_| piton_hook::no_config(), prestart = prestart);

/// Where the `csi` hook lists what it has published.
const CSI_MOUNTS: &str = "csi/mounts";

type CsiMounts = BTreeMap<String, CsiMount>;

#[derive(Debug, PartialEq, serde::Deserialize)]
struct CsiMount {
    read_only: bool,
}

fn prestart(task: &Task) -> Result {
    let mounts = task.spec().volume_mounts();
    if mounts.is_empty() {
        return Ok(());
    }
    let requests = task.allocation().group().volumes();
    for mount in &mounts {
        let label = mount.volume();
        let request = requests.iter().find(|request| request.label() == label);
        request
            .ok_or_else(|| "the group has no such volume block".into())
            .and_then(|request| add(task, mount, request))
            .map_err(|error| error.context(format_args!("volume {label:?}")))?;
    }
    Ok(())
}

fn add(task: &Task, mount: &VolumeMount, request: &VolumeRequest) -> Result {
    let label = request.label();
    let mut read_only = mount.read_only() || request.read_only();
    if request.kind() == "csi" {
        read_only |= published(hook_resources::get_json(CSI_MOUNTS)?, &label)?.read_only;
    }
    let source = task_mounts::volume(&label)?;
    source.mount("", &task.expand(&mount.destination()), read_only, mount.propagation())
}

fn published(mounts: Option<CsiMounts>, label: &str) -> Result<CsiMount> {
    let mut mounts = mounts.ok_or_else(|| {
        format!("it is not published, since {CSI_MOUNTS} is missing; is the csi hook turned off?")
    })?;
    mounts
        .remove(label)
        .ok_or_else(|| format!("the csi hook did not list it in {CSI_MOUNTS}").into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_listed_csi_volume_is_mounted() {
        let mounts = || Some(CsiMounts::from([("data".into(), CsiMount { read_only: true })]));
        assert_eq!(published(mounts(), "data"), Ok(CsiMount { read_only: true }));
        assert!(published(mounts(), "logs").unwrap_err().to_string().contains("did not list"));
        assert!(published(None, "data").unwrap_err().to_string().contains("turned off"));
    }
}
