//! `nomad alloc fs`. Tasks write in these directories, so no path is trusted before it is open.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use piton_os::fd_path;
use piton_os::sync::blocking;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use serde::Serialize;

use super::frames::{Frames, Part};
use super::request::{DENIED, Outcome, Request};
use crate::context::Context;
use crate::rpc::codec::{Bytes, encode, time};

const PART_BYTES: u64 = 64 << 10;
const FOLLOW_PAUSE: Duration = Duration::from_millis(250);

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Reply {
    info: Option<Info>,
    files: Vec<Info>,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Info {
    name: String,
    is_dir: bool,
    size: u64,
    file_mode: String,
    mod_time: Bytes,
    content_type: &'static str,
}

impl Info {
    fn of(name: &std::ffi::OsStr, about: &Metadata) -> Self {
        let kind = if about.is_dir() {
            'd'
        } else if about.is_symlink() {
            'L'
        } else {
            '-'
        };
        let rights = "rwxrwxrwx"
            .char_indices()
            .map(|(at, it)| if about.mode() & (0o400 >> at) == 0 { '-' } else { it });
        Self {
            name: name.to_string_lossy().replace(char::is_control, "\u{FFFD}"),
            is_dir: about.is_dir(),
            size: about.len(),
            file_mode: [kind].into_iter().chain(rights).collect(),
            mod_time: time(about.modified().unwrap_or(UNIX_EPOCH)),
            content_type: if about.is_dir() { "" } else { "text/plain" },
        }
    }
}

fn root(cx: &Context, request: &Request) -> Outcome<PathBuf> {
    Ok(request.held(cx)?.alloc.scope().dir.root().into())
}

/// A handle that only names the file, so that opening it has no effect.
fn find(root: &Path, path: &str) -> io::Result<File> {
    let denied = |why: &str| {
        io::Error::new(io::ErrorKind::PermissionDenied, format!("{DENIED}: {path:?} {why}"))
    };
    let (root, flags) = (File::open(root)?, OFlags::PATH | OFlags::CLOEXEC);
    let how = ResolveFlags::BENEATH | ResolveFlags::NO_MAGICLINKS | ResolveFlags::NO_XDEV;
    let file = rustix::fs::openat2(&root, format!("./{path}"), flags, Mode::empty(), how).map_err(
        |error| match error {
            Errno::XDEV => denied("is among a task's secrets, or outside the allocation"),
            error => io::Error::new(error.kind(), format!("{path:?}: {error}")),
        },
    )?;
    // Where no memory can be mounted, secrets are in a plain directory.
    let (real, top) = (fd_path(&file).read_link()?, fd_path(&root).read_link()?);
    let inside = Vec::from_iter(real.strip_prefix(top).map_err(io::Error::other)?);
    match inside[..] {
        [task, name, ..] if task != "alloc" && name == "secrets" => {
            Err(denied("is among a task's secrets"))
        }
        _ => Ok(file.into()),
    }
}

pub async fn stat(cx: &Context, request: Request) -> Outcome<Vec<u8>> {
    let root = root(cx, &request)?;
    let name = Path::new(&request.path).file_name().unwrap_or("/".as_ref()).to_owned();
    let about = blocking(move || find(&root, &request.path)?.metadata()).await?;
    Ok(encode(&Reply { info: Some(Info::of(&name, &about)), ..Reply::default() }))
}

pub async fn list(cx: &Context, request: Request) -> Outcome<Vec<u8>> {
    let root = root(cx, &request)?;
    let entries = move || {
        let dir = find(&root, &request.path)?;
        let entries = fd_path(&dir).read_dir()?.flatten();
        io::Result::Ok(
            entries
                .filter_map(|it| Some(Info::of(&it.file_name(), &it.metadata().ok()?)))
                .collect(),
        )
    };
    let mut files: Vec<_> = blocking(entries).await?;
    files.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(encode(&Reply { files, ..Reply::default() }))
}

pub async fn send(cx: &Context, request: &Request, frames: &mut Frames) -> Outcome<()> {
    let (root, path) = (root(cx, request)?, request.path.clone());
    let open = move || match find(&root, &path)? {
        found if found.metadata()?.is_file() => File::open(fd_path(&found)),
        _ => Err(io::Error::other(format!("{path:?} is not a regular file"))),
    };
    let file = Arc::new(blocking(open).await?);
    let start = request.start(file.metadata()?.len());
    let most = u64::try_from(request.limit).ok().filter(|it| *it > 0).unwrap_or(u64::MAX);
    let (path, follows) = (request.path.clone(), request.follow);
    let parts = futures::stream::try_unfold((start, most), move |(mut offset, left)| {
        let (file, path) = (file.clone(), path.clone());
        async move {
            loop {
                let (reading, wanted) = (file.clone(), left.min(PART_BYTES));
                let data = blocking(move || read(&reading, offset, wanted)).await?;
                if !data.is_empty() {
                    let (offset, left) = (offset + data.len() as u64, left - data.len() as u64);
                    return Ok(Some((Part { file: path, offset, data }, (offset, left))));
                }
                let about = file.metadata()?;
                if left == 0 || !follows || about.nlink() == 0 {
                    return Ok(None);
                }
                // It has been written anew.
                offset = if about.len() < offset { 0 } else { offset };
                tokio::time::sleep(FOLLOW_PAUSE).await;
            }
        }
    });
    frames.send_parts(request, Box::pin(parts)).await
}

fn read(file: &File, offset: u64, bytes: u64) -> io::Result<Vec<u8>> {
    let mut data = vec![0; bytes.try_into().map_err(io::Error::other)?];
    let length = file.read_at(&mut data, offset)?;
    data.truncate(length);
    Ok(data)
}
