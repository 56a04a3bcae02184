//! Sees which paths a hook opens: to refuse in words what was not granted, and to capture the rest.
//!
//! A guest looks a path up among its preopened directories, and never asks the host about one that
//! lies in none. So each call also gets `/`, a directory that is always empty.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use cap_std::fs::{OpenOptions, OpenOptionsExt};
use piton_os::sync::blocking;
use piton_spec::hook::Access;
use serde_json::Value;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::filesystem::{Descriptor, Dir, WasiFilesystemView};
use wasmtime_wasi::p2::bindings::filesystem::preopens::Host;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    DescriptorFlags, HostDescriptor, OpenFlags, PathFlags,
};
use wasmtime_wasi::{FsPerms, OpenMode};

use super::Capability;
use super::files::{Root, check_path, roots, wasi};
use crate::call::HookCall;
use crate::captures::Inputs;
use crate::tape::wire::{MAX_DATA_BYTES, data};

const MAX_CAPTURED_FILES: usize = 8;
/// Reading a network volume can hang.
const CAPTURE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Opening;

#[derive(Default)]
struct State {
    /// Each preopened directory's handle, with its name.
    preopens: Vec<(u32, String)>,
    /// The paths whose contents the hook may have read.
    opened: Vec<String>,
}

type Handle = Resource<Descriptor>;

#[async_trait::async_trait]
impl Capability for Opening {
    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        linker.allow_shadowing(true);
        wasi(linker, "filesystem/preopens")?
            .func_wrap("get-directories", |mut store, ()| Ok((directories(store.data_mut())?,)))?;
        let mut types = wasi(linker, "filesystem/types")?;
        types.func_wrap_async(
            "[method]descriptor.open-at",
            |mut store,
             (dir, follow, path, how, mode): (
                Handle,
                PathFlags,
                String,
                OpenFlags,
                DescriptorFlags,
            )| {
                Box::new(async move {
                    let call = store.data_mut();
                    let writes = mode.contains(DescriptorFlags::WRITE)
                        || how.intersects(OpenFlags::CREATE | OpenFlags::TRUNCATE);
                    let whole =
                        check(call, &dir, &path, if writes { Access::Write } else { Access::Read });
                    let opened = call.filesystem().open_at(dir, follow, path, how, mode).await;
                    let noted = &mut call.states.get::<State>().opened;
                    if opened.is_ok() && !writes && noted.len() < MAX_CAPTURED_FILES {
                        noted.extend(whole.filter(|path| !noted.contains(path)));
                    }
                    Ok((opened.map_or_else(|error| error.downcast().map(Err), |it| Ok(Ok(it)))?,))
                })
            },
        )?;
        types.func_wrap_async(
            "[method]descriptor.create-directory-at",
            |mut store, (dir, path): (Handle, String)| {
                Box::new(async move {
                    let call = store.data_mut();
                    check(call, &dir, &path, Access::Write);
                    let made = call.filesystem().create_directory_at(dir, path).await;
                    Ok((made.map_or_else(|error| error.downcast().map(Err), |()| Ok(Ok(())))?,))
                })
            },
        )?;
        linker.allow_shadowing(false);
        Ok(())
    }

    async fn capture(&self, call: &mut HookCall, inputs: &mut Inputs) {
        let Some(State { opened, .. }) = call.states.find().map(std::mem::take) else { return };
        let roots = roots(call).to_vec();
        let read = blocking(move || {
            let files =
                opened.into_iter().filter_map(|path| Some((contents(&roots, &path)?, path)));
            files.map(|(contents, path)| (path, contents)).collect()
        });
        inputs.files = tokio::time::timeout(CAPTURE_TIMEOUT, read).await.unwrap_or_default();
    }
}

/// It has been removed, so nothing can be made in it.
#[derive(Default)]
struct EmptyDir(Option<Dir>);

fn empty_dir(beneath: &Path) -> io::Result<Dir> {
    let path = beneath.join("empty");
    fs::create_dir_all(&path)?;
    let dir = File::open(&path)?;
    fs::remove_dir(path)?;
    Ok(Dir::new(dir, FsPerms::ReadWrite, OpenMode::READ | OpenMode::WRITE, false))
}

fn directories(call: &mut HookCall) -> wasmtime::Result<Vec<(Handle, String)>> {
    let mut all = Host::get_directories(&mut call.filesystem())?;
    let empty = {
        let mut shared = call.services.shared.lock();
        let EmptyDir(dir) = shared.get();
        *dir = dir.take().or_else(|| empty_dir(call.services.data_dir.root()).ok());
        dir.clone()
    };
    // On a full disk, only the words of a refusal are lost.
    if let Some(dir) = empty {
        all.push((call.table.push(Descriptor::Dir(dir))?, "/".into()));
    }
    call.states.get::<State>().preopens =
        all.iter().map(|(dir, name)| (dir.rep(), name.clone())).collect();
    Ok(all)
}

/// Reports a path that needs a grant, and returns the whole path if it starts from a preopen.
fn check(call: &mut HookCall, dir: &Handle, path: &str, access: Access) -> Option<String> {
    let (_, start) =
        call.states.get::<State>().preopens.iter().find(|(rep, _)| *rep == dir.rep())?;
    let whole = format!("{}/{path}", start.trim_end_matches('/'));
    if let Err(why) = check_path(call.grants(), &whole, access) {
        call.refuse_without_words(why);
    }
    Some(whole)
}

fn contents(roots: &[Root], path: &str) -> Option<Value> {
    let (root, rest) =
        roots.iter().find_map(|it| Some((it, Path::new(path).strip_prefix(&it.guest).ok()?)))?;
    // A task may have put a pipe there.
    let file = root
        .open()
        .ok()?
        .open_with(rest, OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK))
        .ok()?;
    let mut bytes = Vec::new();
    file.metadata().ok().filter(|it| it.is_file())?;
    file.take(MAX_DATA_BYTES as u64 + 1).read_to_end(&mut bytes).ok()?;
    Some(data(&bytes))
}
