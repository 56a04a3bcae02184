//! `task-mounts`: the mounts of the task that is about to start.

use std::path::{Component, Path, PathBuf};

use wasmtime::component::Resource;

use super::wit::spec::Propagation as WitPropagation;
use super::wit::task_mounts as wit;
use super::{Answer, Error, HookCall};
use crate::driver::{Authority, Mount};
use crate::hook::grant::Need;
use crate::hook::limits::MAX_MOUNTS;
use crate::hook::scope::AllocScope;
use crate::spec::job::{Propagation, check_destination};
use crate::volumes::Catalog;

const MAX_PATH_BYTES: usize = 4096;

/// A path that the host chose.
#[derive(Clone)]
pub struct Source {
    pub path: PathBuf,
    pub read_only: bool,
    pub authority: Authority,
}

/// Where the group's volume of this label is, whichever its type.
pub fn volume_source(catalog: &Catalog, alloc: &AllocScope, label: &str) -> Result<Source, String> {
    let group = alloc.group();
    let request =
        group.volumes.get(label).ok_or_else(|| format!("the group has no volume {label:?}"))?;
    let (path, read_only) = match group.job.header.csi_volume(request) {
        Some(key) => catalog.publication(&key, &alloc.id).map_err(|error| error.to_string())?,
        None => match alloc.host_volumes.load().get(&request.source) {
            Some(volume) => (volume.path.clone(), volume.read_only),
            None => return Err(request.no_such_host_volume()),
        },
    };
    Ok(Source { path, read_only: read_only || request.read_only, authority: Authority::Operator })
}

impl HookCall {
    fn volume_to_mount(&mut self, label: &str) -> Result<Source, Error> {
        self.require(Need::Mounts)?;
        let alloc = self.alloc()?;
        volume_source(&self.hooks.services.catalog, &alloc, label).map_err(Error::Failed)
    }

    fn add_mount(&mut self, mount: Mount) -> Result<(), Error> {
        self.require(Need::Mounts)?;
        let task = self.starting_task()?;
        let leaves = |part| !matches!(part, Component::Normal(_) | Component::CurDir);
        let too_long = |path: &Path| path.as_os_str().len() > MAX_PATH_BYTES;
        if !task.spec.driver.is_isolated() {
            return self.refuse("a raw_exec task takes no mounts; use the exec driver");
        } else if too_long(&mount.subpath) || too_long(&mount.destination) {
            return self.refuse(format_args!("a path holds at most {MAX_PATH_BYTES} bytes"));
        } else if mount.subpath.components().any(leaves) {
            return self.refuse(format_args!(
                "the subpath {:?} must stay beneath its source",
                mount.subpath
            ));
        } else if self.effects.outputs.mounts.len() >= MAX_MOUNTS {
            return self.refuse(format_args!("a call adds at most {MAX_MOUNTS} mounts"));
        }
        let destination = check_destination(&mount.destination.to_string_lossy())
            .or_else(|why| self.refuse(why))?;
        if self.effects.outputs.mounts.contains_key(&destination) {
            return self.refuse(format_args!("it mounted {destination:?} twice"));
        }
        let mount = Mount { destination: destination.clone(), ..mount };
        self.effects.outputs.mounts.insert(destination, (self.hook.name().clone(), mount));
        Ok(())
    }
}

impl wit::Host for HookCall {
    fn volume(&mut self, label: String) -> Answer<Resource<Source>> {
        let source = self.volume_to_mount(&label);
        self.hand_over(source)
    }

    fn granted_path(&mut self, path: String) -> Answer<Resource<Source>> {
        let path = PathBuf::from(path);
        let granted = self.require(Need::HostPath(&path));
        self.hand_over(granted.map(|()| Source {
            path,
            read_only: false,
            authority: Authority::Operator,
        }))
    }
}

impl wit::HostSource for HookCall {
    fn mount(
        &mut self,
        source: Resource<Source>,
        subpath: String,
        destination: String,
        read_only: bool,
        propagation: WitPropagation,
    ) -> Answer<()> {
        let source = self.table.get(&source)?.clone();
        Ok(self.add_mount(Mount {
            source: source.path,
            subpath: subpath.into(),
            destination: destination.into(),
            read_only: read_only || source.read_only,
            authority: source.authority,
            propagation: match propagation {
                WitPropagation::Private => Propagation::Private,
                WitPropagation::HostToTask => Propagation::HostToTask,
                WitPropagation::Bidirectional => Propagation::Bidirectional,
            },
        }))
    }

    fn drop(&mut self, source: Resource<Source>) -> wasmtime::Result<()> {
        Ok(self.table.delete(source).map(drop)?)
    }
}
