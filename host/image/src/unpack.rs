//! Reads a layer's tar stream, within limits, into a directory that overlayfs can mount.

use std::cell::{Cell, RefCell};
use std::ffi::OsStr;
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use tar::EntryType;
use tokio_util::sync::CancellationToken;

use crate::attributes::Attributes;
use crate::blob::{BUFFER_BYTES, Blob, decompress};
use crate::digest::{Digest, Hashing};
use crate::error::printable;
use crate::overlay::Overlay;
use crate::tree::Tree;
use crate::{ImageError, pax, sparse};

pub const MAX_ENTRIES: u64 = 1_000_000;
/// The tar reader holds an entry's long names and extended attributes in memory.
const MAX_HEADER_BYTES: usize = 1 << 20;
const WHITEOUT_PREFIX: &[u8] = b".wh.";
const OPAQUE_MARKER: &[u8] = b".wh..wh..opq";

pub struct Limits {
    pub bytes: u64,
    pub entries: u64,
    pub cancelled: CancellationToken,
}

pub struct Packed {
    pub blob: Blob,
    pub unchecked_digest: Option<Digest>,
    pub diff_id: Digest,
}

/// Counts what a layer unpacks to.
struct Meter<'a> {
    limits: &'a Limits,
    stream_bytes: Cell<u64>,
    /// The sizes that entries declare, which for sparse files exceed what the stream holds.
    content_bytes: Cell<u64>,
    /// While an entry's headers are being read, their bytes so far.
    headers: RefCell<Option<Vec<u8>>>,
}

struct Metered<'a, R>(R, &'a Meter<'a>);

impl Packed {
    /// Creates `root`, and says whether its content depends on `lower`, which is lowest first.
    pub fn unpack(
        self,
        root: &Path,
        lower: &[PathBuf],
        overlay: Overlay,
        limits: &Limits,
    ) -> Result<bool, ImageError> {
        let meter = Meter {
            limits,
            stream_bytes: Cell::new(0),
            content_bytes: Cell::new(0),
            headers: RefCell::new(None),
        };
        let failed = |cause| {
            if meter.is_over() {
                return ImageError::TooLarge(limits.bytes);
            }
            ImageError::Unpack { layer: self.diff_id.to_string(), cause: Arc::new(cause) }
        };
        if let Some(digest) = self.unchecked_digest {
            digest.verify(Hashing::new(self.blob.clone()).finish().map_err(failed)?)?;
        }
        let mut tree = Tree::create(root, lower, overlay).map_err(failed)?;
        let mut stream = Metered(Hashing::new(decompress(self.blob).map_err(failed)?), &meter);
        extract(&mut stream, &mut tree, &meter).map_err(failed)?;
        io::copy(&mut stream, &mut io::sink()).map_err(failed)?;
        self.diff_id.verify(stream.0.finish().map_err(failed)?)?;
        Ok(tree.stacked)
    }
}

fn extract(stream: impl Read, tree: &mut Tree, meter: &Meter) -> io::Result<()> {
    let mut archive = tar::Archive::new(stream);
    let mut entries = archive.entries()?;
    for count in 1.. {
        meter.headers.replace(Some(Vec::new()));
        let next = entries.next();
        let headers = meter.headers.take().unwrap_or_default();
        let Some(entry) = next else { break };
        let mut entry =
            entry.map_err(|it| io::Error::new(it.kind(), printable(&it.to_string())))?;
        if count + tree.implicit_dirs > meter.limits.entries {
            let limit = meter.limits.entries;
            return Err(io::Error::other(format!("it has more than {limit} entries")));
        }
        meter.add(&meter.content_bytes, entry.size())?;
        place(&mut entry, &headers, tree).map_err(|error| {
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            let message = format!("{}: {}", printable(&name), printable(&error.to_string()));
            io::Error::new(error.kind(), message)
        })?;
        io::copy(&mut entry, &mut io::sink())?;
    }
    Ok(())
}

fn place(entry: &mut tar::Entry<impl Read>, headers: &[u8], tree: &mut Tree) -> io::Result<()> {
    let kind = entry.header().entry_type();
    // Containers get their devices from the agent, and their root's owner and mode too.
    if matches!(kind, EntryType::Char | EntryType::Block | EntryType::XGlobalHeader) {
        return Ok(());
    }
    let records = pax::records(headers)?;
    let recorded = |key: &str| records.get(key.as_bytes()).map(|it| OsStr::from_bytes(it).into());
    let path = recorded("GNU.sparse.name").or(recorded("path"));
    let path = confine(&path.unwrap_or(entry.path()?.into_owned()))?;
    let target = recorded("linkpath").or(entry.link_name()?.map(PathBuf::from));
    let Some((parent, name)) = split(&path) else { return Ok(()) };
    let dir = tree.enter(parent)?;
    if name.as_bytes() == OPAQUE_MARKER {
        return tree.opaque(&dir);
    }
    match name.as_bytes().strip_prefix(WHITEOUT_PREFIX) {
        Some(b"" | b"." | b"..") => return Err(io::Error::other("it is a whiteout of no file")),
        Some(hidden) => return tree.whiteout(&dir, OsStr::from_bytes(hidden)),
        None => {}
    }
    let attributes = Attributes::of_entry(entry.header(), &records)?;
    let no_target = || io::Error::other("it is a link to nothing");
    match kind {
        EntryType::Directory => tree.directory(&dir, name, &attributes).map(drop),
        // The oldest tar format marks a directory only by its name.
        EntryType::Regular if entry.path_bytes().ends_with(b"/") => {
            tree.directory(&dir, name, &attributes).map(drop)
        }
        EntryType::GNUSparse => {
            tree.file(&dir, name, &attributes, |file| sparse::write_without_zeros(entry, file))
        }
        EntryType::Regular if sparse::is_in_pax_format(&records) => {
            tree.file(&dir, name, &attributes, |file| sparse::write_pieces(entry, &records, file))
        }
        EntryType::Regular | EntryType::Continuous => tree.file(&dir, name, &attributes, |file| {
            let mut writer = BufWriter::with_capacity(BUFFER_BYTES, file);
            if io::copy(entry, &mut writer)? < entry.size() {
                return Err(io::Error::other("the layer ends in the middle of it"));
            }
            writer.flush()
        }),
        EntryType::Fifo => tree.fifo(&dir, name, &attributes),
        EntryType::Symlink => tree.symlink(&dir, name, &attributes, &target.ok_or_else(no_target)?),
        EntryType::Link => {
            let target = confine(&target.ok_or_else(no_target)?)?;
            tree.hard_link(&dir, name, split(&target).ok_or_else(no_target)?)
        }
        other => Err(io::Error::other(format!("entry type {other:?} is not supported"))),
    }
}

/// Makes a path relative to the layer's root.
fn confine(path: &Path) -> io::Result<PathBuf> {
    let mut inside = PathBuf::new();
    for part in path.components() {
        match part {
            Component::Normal(name) => inside.push(name),
            Component::ParentDir if !inside.pop() => {
                return Err(io::Error::other("its `..` leads out of the layer"));
            }
            _ => {}
        }
    }
    Ok(inside)
}

/// `None` for the root.
fn split(path: &Path) -> Option<(&Path, &OsStr)> {
    path.parent().zip(path.file_name())
}

impl Meter<'_> {
    fn is_over(&self) -> bool {
        self.stream_bytes.get().max(self.content_bytes.get()) > self.limits.bytes
    }

    fn add(&self, counter: &Cell<u64>, bytes: u64) -> io::Result<()> {
        counter.set(counter.get().saturating_add(bytes));
        if self.is_over() {
            Err(io::ErrorKind::FileTooLarge.into())
        } else if self.headers.borrow().as_ref().is_some_and(|it| it.len() > MAX_HEADER_BYTES) {
            Err(io::Error::other(format!("a header is larger than {MAX_HEADER_BYTES} bytes")))
        } else if self.limits.cancelled.is_cancelled() {
            Err(io::Error::other("the pull was cancelled"))
        } else {
            Ok(())
        }
    }
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = self.0.read(buffer)?;
        if let Some(headers) = &mut *self.1.headers.borrow_mut() {
            // Some builders leave out the padding after the last entry.
            if count == 0 && headers.iter().all(|byte| *byte == 0) {
                let lacking = self.1.stream_bytes.get().wrapping_neg() % pax::BLOCK_BYTES as u64;
                count = io::repeat(0).take(lacking).read(buffer)?;
            }
            headers.extend_from_slice(&buffer[..count]);
        }
        self.1.add(&self.1.stream_bytes, count as u64)?;
        Ok(count)
    }
}
