//! WASI for one call: no arguments, no environment, no sockets, and only the granted directories.

use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::{Path, PathBuf};

use cap_std::fs::Dir;
use piton_os::fd_path;
use piton_os::sync::blocking;
use piton_spec::hook::{Access, GrantForm, Grants};
use wasmtime::component::{Linker, LinkerInstance};
use wasmtime_wasi::{FsPerms, WasiCtx, WasiCtxBuilder, WasiCtxView, WasiView};

use super::Capability;
use super::exec::RanCommand;
use super::mounts::volume_source;
use crate::call::HookCall;
use crate::grant::Grant;
use crate::output::Output;
use crate::subject::Subject;

const IMPORTS: &[(&str, &[&str])] =
    &[("wasi:filesystem/types", &["[method]descriptor.open-at"]), ("piton:hook/ownership", &[])];

const FILES: Grant = Grant {
    name: "files",
    form: GrantForm::Access,
    allows: "use the task's files",
    needed: "for /task, /local, /secrets and /alloc",
    imports: IMPORTS,
};

const VOLUMES: Grant = Grant {
    name: "volumes",
    form: GrantForm::Access,
    allows: "use the task's volumes",
    needed: "for /volumes",
    imports: IMPORTS,
};

const VOLUMES_DIR: &str = "/volumes/";
const TASK_DIRS: [&str; 4] = ["/task", "/local", "/secrets", "/alloc"];

/// That of wasmtime's own interfaces.
const WASI_VERSION: &str = "0.2.12";
const MAX_RANDOM_BYTES: u64 = 64 << 10;

pub struct Files;

#[async_trait::async_trait]
impl Capability for Files {
    fn grants(&self) -> &'static [Grant] {
        &[FILES, VOLUMES]
    }

    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        wasmtime_wasi::p2::add_to_linker_async(linker)
    }

    async fn prepare(&self, call: &mut HookCall) -> wasmtime::Result<()> {
        let (roots, output) = (granted_roots(call), call.output.clone());
        // Opening a network volume can hang.
        let state = match roots.iter().any(|root| root.guest.starts_with(VOLUMES_DIR)) {
            true => blocking(move || State::open(roots, &output)).await?,
            false => State::open(roots, &output)?,
        };
        call.states.get_or(|| state);
        Ok(())
    }

    /// WASI answers a path that was not granted as it does a missing file, so the hook cannot know.
    /// But a path that a command names is the task's, and no grant bears on it.
    fn explain(&self, call: &mut HookCall, cause: &str, stderr: &str) -> Option<String> {
        if cause.contains("grant {") || call.states.find::<RanCommand>().is_some() {
            return None;
        }
        let texts = [cause, stderr].into_iter();
        let mut words = texts.flat_map(|text| text.split([' ', '\n', '"', '\'', ':', '(']));
        let refusal = words.find_map(|word| check_path(call.grants(), word, Access::Write).err());
        refusal.map(|refusal| format!("if it needs that path: {refusal}"))
    }
}

/// One of the interfaces that [`Files`] has linked, so that a function of it can be replaced.
pub fn wasi<'a>(
    linker: &'a mut Linker<HookCall>,
    name: &str,
) -> wasmtime::Result<LinkerInstance<'a, HookCall>> {
    linker.instance(&format!("wasi:{name}@{WASI_VERSION}"))
}

#[derive(Default)]
struct State {
    roots: Vec<Root>,
    wasi: WasiCtx,
}

impl State {
    fn open(roots: Vec<Root>, output: &Output) -> wasmtime::Result<Self> {
        let mut wasi = WasiCtxBuilder::new();
        wasi.stdout(output.stream(0)).stderr(output.stream(1));
        wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
        wasi.max_random_size(MAX_RANDOM_BYTES);
        for root in &roots {
            let cannot_open = || format!("cannot open {}", root.guest);
            let dir = match root.open() {
                // A block device is no directory, and cleanup runs even if none was ever made.
                Err(error) if matches!(error.kind(), NotADirectory | NotFound) => continue,
                dir => dir.map_err(|error| wasmtime::format_err!("{}: {error}", cannot_open()))?,
            };
            let perms =
                if root.access == Access::Write { FsPerms::ReadWrite } else { FsPerms::ReadOnly };
            wasi.preopened_dir(fd_path(&dir), &root.guest, perms)
                .map_err(|error| error.context(cannot_open()))?;
        }
        Ok(Self { roots, wasi: wasi.build() })
    }
}

impl WasiView for HookCall {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.states.get::<State>().wasi, table: &mut self.table }
    }
}

/// A directory, under the name by which the guest knows it.
#[derive(Clone)]
pub struct Root {
    pub guest: String,
    pub access: Access,
    /// A directory that no task can replace.
    base: PathBuf,
    /// A task that mounts `base` can put a symlink here.
    subpath: &'static str,
}

impl Root {
    pub fn open(&self) -> std::io::Result<Dir> {
        Dir::open_ambient_dir(&self.base, cap_std::ambient_authority())?.open_dir(self.subpath)
    }
}

pub fn roots(call: &mut HookCall) -> &[Root] {
    &call.states.get::<State>().roots
}

/// A task's points see its own directories and the volumes that it mounts. An allocation's see
/// `/alloc` and all the group's volumes. A volume that is not published is left out, except at the
/// points around its staging.
fn granted_roots(call: &HookCall) -> Vec<Root> {
    let (subject, mut roots) = (call.subject(), Vec::new());
    let Some(alloc) = subject.alloc() else { return roots };
    if let Some(access) = call.grants().access(FILES.name) {
        let mut add = |base: &Path, subpath| {
            roots.push(Root { guest: format!("/{subpath}"), access, base: base.into(), subpath });
        };
        add(alloc.dir.root(), "alloc");
        if let Some(task) = subject.task_name().map(|name| alloc.dir.task(name)) {
            add(task.root(), "local");
            add(task.root(), "secrets");
            // A placer that makes the directory keeps files of its own there.
            if !call.services.is_managed {
                roots.push(Root {
                    guest: "/task".into(),
                    access,
                    base: task.root().into(),
                    subpath: ".",
                });
            }
        }
    }
    if let Some(granted) = call.grants().access(VOLUMES.name) {
        let group = alloc.group();
        let mounted = |label: &&String| {
            subject
                .task()
                .is_none_or(|task| task.spec.volume_mounts.iter().any(|it| it.volume == **label))
        };
        for label in group.volumes.keys().filter(mounted) {
            let source = match subject {
                Subject::Staged(volume, _) if volume.label == *label => {
                    Ok((volume.path.clone(), volume.read_only))
                }
                _ => volume_source(&call.services.catalog, alloc, label)
                    .map(|it| (it.path, it.read_only)),
            };
            if let Ok((base, read_only)) = source {
                let access = if read_only { Access::Read } else { granted };
                roots.push(Root {
                    guest: format!("{VOLUMES_DIR}{label}"),
                    access,
                    base,
                    subpath: ".",
                });
            }
        }
    }
    roots
}

/// Checks the grant that a guest's path lies under, if any does.
pub fn check_path(grants: &Grants, path: &str, access: Access) -> Result<(), String> {
    if path.starts_with(VOLUMES_DIR) {
        VOLUMES.check_access(grants, access)
    } else if TASK_DIRS.iter().any(|dir| Path::new(path).starts_with(dir)) {
        FILES.check_access(grants, access)
    } else {
        Ok(())
    }
}
