//! What a launch takes from the task's directory, and the directories that it needs made.

use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::{Dir, DirBuilder, DirBuilderExt, MetadataExt, Permissions, PermissionsExt};
use piton_driver::{Authority, Launch, Mount};
use piton_os::Context;
use piton_spec::job::{Propagation, Task};
use piton_state::data_dir::{AllocDir, DataDir};

use crate::isolation::bind_source;

/// An `exec` task has these already, or has them from the kernel.
const TAKEN: [&str; 7] = ["local", "secrets", "tmp", "alloc", "dev", "proc", "sys"];
/// It has the host's, so files are added to them one by one.
const OF_HOST: [&str; 9] = ["bin", "etc", "lib", "lib32", "lib64", "libx32", "run", "sbin", "usr"];
const MAX_ADDED: usize = 256;

/// It follows the policy's check, since it may make directories on the host.
pub fn prepare(alloc_dir: &AllocDir, spec: &Task, launch: &mut Launch) -> io::Result<()> {
    let Some(container) = &spec.config.container else {
        let root = alloc_dir.task(&spec.name).root().to_owned();
        let dir = open(&root)?;
        find_program(&dir, if launch.isolation.is_some() { Path::new("/") } else { &root }, launch);
        if let Some(isolation) = &mut launch.isolation {
            let added = additions(&dir).context("list the task's directory")?.into_iter();
            let mounts = added.map(|subpath| Mount {
                source: root.clone(),
                destination: Path::new("/").join(&subpath),
                subpath,
                read_only: false,
                propagation: Propagation::Private,
                authority: Authority::Job,
            });
            isolation.mounts.splice(..0, mounts);
        }
        return Ok(());
    };
    for bind in container.binds.iter().filter(|bind| bind.creates_source) {
        let (base, subpath) = bind_source(alloc_dir, spec, &bind.source);
        create_source(&base, &subpath, alloc_dir.has_entry(&base))
            .context(format_args!("create {:?}", bind.source))?;
    }
    launch
        .isolation
        .iter()
        .flat_map(|it| &it.seeded)
        .try_for_each(|(dir, _)| DataDir::prepare_named_volume(dir))
}

fn open(path: &Path) -> io::Result<Dir> {
    Dir::open_ambient_dir(path, cap_std::ambient_authority())
}

/// As Docker does. One that leads out of its base is left for the mount to refuse.
fn create_source(base: &Path, subpath: &Path, is_in_alloc: bool) -> io::Result<()> {
    let (dir, path) = match is_in_alloc {
        true if !base.exists() => return Ok(()),
        true => (open(base)?, subpath),
        false if base.exists() => return Ok(()),
        false => return std::fs::create_dir_all(base),
    };
    let missing: Vec<_> = path
        .ancestors()
        .take_while(|it| {
            *it != Path::new("")
                && dir
                    .symlink_metadata(it)
                    .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
        })
        .collect();
    for path in missing.into_iter().rev() {
        dir.create_dir_with(path, DirBuilder::new().recursive(true).mode(0o700))?;
        // Like the directories around it, since the image may have any user.
        dir.set_permissions(path, Permissions::from_mode(0o777))?;
    }
    Ok(())
}

/// As Nomad does: a command is first looked for in `local` and in the task's directory, which the
/// task sees as `seen_as`, and is made executable there.
fn find_program(dir: &Dir, seen_as: &Path, launch: &mut Launch) {
    let program = Path::new(&launch.program);
    let candidates = match program.strip_prefix(seen_as) {
        Ok(inside) => vec![inside.to_owned()],
        Err(_) if program.is_absolute() => Vec::new(),
        Err(_) if program.components().count() > 1 && launch.work_dir != seen_as => Vec::new(),
        Err(_) => vec![program.to_owned(), Path::new("local").join(program)],
    };
    let found =
        |path: PathBuf| Some((dir.metadata(&path).ok().filter(|it| it.is_file())?.mode(), path));
    if let Some((mode, path)) = candidates.into_iter().rev().find_map(found) {
        if mode & 0o111 == 0 {
            // If this fails, so does the start, which says why.
            _ = dir.set_permissions(
                &path,
                Permissions::from_mode((mode & 0o777) | (mode & 0o444) >> 2),
            );
        }
        launch.program = seen_as.join(path).to_string_lossy().into_owned();
    }
}

/// What hooks have put in the task's directory, beside its usual entries.
fn additions(dir: &Dir) -> io::Result<Vec<PathBuf>> {
    let (mut added, mut pending) = (Vec::new(), vec![PathBuf::new()]);
    while let Some(parent) = pending.pop() {
        for entry in dir.read_dir(Path::new(".").join(&parent))? {
            let entry = entry?;
            let (path, kind) = (parent.join(entry.file_name()), entry.file_type()?);
            let is_under = |names: &[&str]| names.iter().any(|name| path.starts_with(name));
            if kind.is_dir() && is_under(&OF_HOST) {
                pending.push(path);
            } else if !is_under(&TAKEN) && (kind.is_dir() || kind.is_file()) {
                added.push(path);
            }
        }
        if added.len() + pending.len() > MAX_ADDED {
            return Err(io::Error::other(format!(
                "it has over {MAX_ADDED} entries to mount; put them under local/"
            )));
        }
    }
    Ok(added)
}
