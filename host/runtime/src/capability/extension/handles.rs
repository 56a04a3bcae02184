//! What a hook's handles stand for on the host. The embedder gets that, and the hook never does.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use piton_os::sync::blocking;
use piton_spec::id::VolumeKey;
use piton_volumes::StagedVolume;
use serde::{Deserialize, Serialize};
use wasmtime::component::{ResourceAny, ResourceType};
use wasmtime::{StoreContextMut, bail, format_err};

use crate::call::HookCall;
use crate::capability::csi::LockedVolume;
use crate::capability::{StagedHandle, TaskHandle};

/// No name in WIT can hold `<`, so no record or variant of a hook's can pass for one of these.
#[derive(Serialize, Deserialize)]
pub enum Resolved {
    #[serde(rename = "<task>")]
    Task(ResolvedTask),
    #[serde(rename = "<volume>")]
    Volume(ResolvedVolume),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ResolvedTask {
    pub name: String,
    pub pid: Option<u32>,
    pub cgroups: BTreeMap<String, PathBuf>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ResolvedVolume {
    pub key: VolumeKey,
    pub staging_path: Option<PathBuf>,
    pub device: Option<PathBuf>,
}

pub async fn resolve(
    store: &mut StoreContextMut<'_, HookCall>,
    handle: ResourceAny,
) -> wasmtime::Result<Resolved> {
    if handle.owned() {
        bail!("a handle can only be borrowed, as in borrow<task>");
    }
    let (key, staged) = if handle.ty() == ResourceType::host::<TaskHandle>() {
        let handle = handle.try_into_resource::<TaskHandle>(&mut *store)?;
        let task = &store.data().table.get(&handle)?.scope;
        let process = task.live.process();
        return Ok(Resolved::Task(ResolvedTask {
            name: task.spec.name.to_string(),
            pid: process.as_ref().map(|it| it.pid()),
            cgroups: process.map(|it| it.cgroups()).unwrap_or_default(),
        }));
    } else if handle.ty() == ResourceType::host::<StagedHandle>() {
        let handle = handle.try_into_resource::<StagedHandle>(&mut *store)?;
        let volume = &store.data().table.get(&handle)?.volume;
        (volume.key.clone(), Some(volume.clone()))
    } else if handle.ty() == ResourceType::host::<LockedVolume>() {
        let handle = handle.try_into_resource::<LockedVolume>(&mut *store)?;
        let volume = store.data().table.get(&handle)?;
        (
            volume.key().ok_or_else(|| format_err!("the volume is gone"))?,
            volume.as_staged().map(Arc::new),
        )
    } else {
        bail!("of all handles, only a task's and a volume's can be passed");
    };
    let staging_path = staged.as_ref().map(|it| it.path.clone());
    let device = blocking(move || staged.as_deref().and_then(StagedVolume::device)).await;
    Ok(Resolved::Volume(ResolvedVolume { key, staging_path, device }))
}
