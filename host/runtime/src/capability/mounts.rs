//! `task-mounts`: the mounts of the task that is about to start.

use std::path::{Component, Path, PathBuf};

use piton_driver::{Authority, Mount};
use piton_spec::hook::GrantForm;
use piton_spec::job::{Propagation, check_destination};
use piton_volumes::Catalog;
use wasmtime::component::{Linker, Resource};

use super::spec::wit::Propagation as WitPropagation;
use super::{Capability, bindings};
use crate::call::{HookCall, Reply};
use crate::grant::Grant;
use crate::subject::AllocScope;
use crate::types::Error;

pub const GRANT: Grant = Grant {
    name: "mounts",
    form: GrantForm::Flag,
    allows: "add mounts",
    needed: "to add mounts",
    imports: &[("piton:hook/task-mounts", &["[method]source.mount"])],
};

const HOST_PATHS: Grant = Grant {
    name: "host_paths",
    form: GrantForm::Paths,
    allows: "mount that host path",
    needed: "to mount host paths",
    imports: &[("piton:hook/task-mounts", &["granted-path"])],
};

const MAX_MOUNTS: usize = 128;
const MAX_PATH_BYTES: usize = 4096;

bindings! {
    task_mounts = "import piton:hook/task-mounts@1.0.0;",
    imports: { default: trappable },
    with: {
        "piton:hook/types": crate::types::wit,
        "piton:hook/spec": crate::capability::spec::wit,
        "piton:hook/task-mounts.source": super::MountSource,
    },
}

pub(super) struct Mounts;

impl Capability for Mounts {
    fn grants(&self) -> &'static [Grant] {
        &[GRANT, HOST_PATHS]
    }

    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }
}

/// A path that the host chose.
#[derive(Clone)]
pub struct MountSource {
    pub path: PathBuf,
    pub read_only: bool,
    pub authority: Authority,
}

/// Where the group's volume of this label is, whichever its type.
pub fn volume_source(
    catalog: &Catalog,
    alloc: &AllocScope,
    label: &str,
) -> Result<MountSource, String> {
    let group = alloc.group();
    let request =
        group.volumes.get(label).ok_or_else(|| format!("the group has no volume {label:?}"))?;
    let (path, read_only) = match group.job.header.csi_volume(request) {
        Some(_) if let Some(volume) = alloc.live.stand_in(&request.source) => (volume.path, false),
        Some(key) => catalog.publication(&key, &alloc.id).map_err(|error| error.to_string())?,
        None => match alloc.live.host_volume(&request.source) {
            Some(volume) => (volume.path, volume.read_only),
            None => return Err(request.no_such_host_volume()),
        },
    };
    Ok(MountSource {
        path,
        read_only: read_only || request.read_only,
        authority: Authority::Operator,
    })
}

fn volume_to_mount(call: &mut HookCall, label: &str) -> Result<MountSource, Error> {
    call.require(&GRANT)?;
    let alloc = call.alloc()?;
    let source = volume_source(&call.services.catalog, &alloc, label).map_err(Error::Failed);
    call.tape.fact("task-mounts.volume", &[("label", &label)], source.clone().map(drop)).and(source)
}

fn add_mount(call: &mut HookCall, mount: Mount) -> Result<(), Error> {
    call.require(&GRANT)?;
    let task = call.starting_task()?;
    let leaves = |part| !matches!(part, Component::Normal(_) | Component::CurDir);
    let too_long = |path: &Path| path.as_os_str().len() > MAX_PATH_BYTES;
    if !task.spec.driver.is_isolated() {
        return call.refuse("a raw_exec task takes no mounts; use the exec driver");
    } else if too_long(&mount.subpath) || too_long(&mount.destination) {
        return call.refuse(format_args!("a path holds at most {MAX_PATH_BYTES} bytes"));
    } else if mount.subpath.components().any(leaves) {
        return call
            .refuse(format_args!("the subpath {:?} must stay beneath its source", mount.subpath));
    } else if call.effects.outputs.mounts.len() >= MAX_MOUNTS {
        return call.refuse(format_args!("a call adds at most {MAX_MOUNTS} mounts"));
    }
    let destination =
        check_destination(&mount.destination.to_string_lossy()).or_else(|why| call.refuse(why))?;
    if call.effects.outputs.mounts.contains_key(&destination) {
        return call.refuse(format_args!("it mounted {destination:?} twice"));
    }
    let mount = Mount { destination: destination.clone(), ..mount };
    call.effects.outputs.mounts.insert(destination, (call.hook.name.clone(), mount));
    Ok(())
}

impl wit::Host for HookCall {
    fn volume(&mut self, label: String) -> Reply<Resource<MountSource>> {
        let source = volume_to_mount(self, &label);
        self.hand_over(source)
    }

    fn granted_path(&mut self, path: String) -> Reply<Resource<MountSource>> {
        let is_it = |granted: &str| Path::new(granted) == Path::new(&path);
        let granted = HOST_PATHS.check_entry(self.grants(), &path, is_it);
        let granted = granted.or_else(|why| self.refuse(why));
        self.hand_over(granted.map(|()| MountSource {
            path: path.into(),
            read_only: false,
            authority: Authority::Operator,
        }))
    }
}

impl wit::HostSource for HookCall {
    fn mount(
        &mut self,
        source: Resource<MountSource>,
        subpath: String,
        destination: String,
        read_only: bool,
        propagation: WitPropagation,
    ) -> Reply<()> {
        let source = self.table.get(&source)?.clone();
        Ok(add_mount(
            self,
            Mount {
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
            },
        ))
    }

    fn drop(&mut self, source: Resource<MountSource>) -> wasmtime::Result<()> {
        Ok(self.table.delete(source).map(drop)?)
    }
}
