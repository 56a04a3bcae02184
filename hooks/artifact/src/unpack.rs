//! Writes a download's files. WASI keeps every path within the directory that it starts in.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read};
use std::path::{Component, Path, PathBuf};

use piton_hook::{Result, ownership};

use crate::Config;
use crate::block::{Artifact, Mode};
use crate::format::Archive;

const BUFFER_BYTES: usize = 256 << 10;
/// Of a download that is no archive, which is often a program.
const PLAIN_MODE: u32 = 0o755;
const DIRECTORY_MODE: u32 = 0o755;
const MAX_LINK_BYTES: u64 = 4096;

pub struct Unpacker<'a> {
    artifact: &'a Artifact,
    config: &'a Config,
    owner: Option<(u32, u32)>,
    bytes: u64,
    files: u64,
}

enum Entry<'a> {
    Directory,
    File(&'a mut dyn Read),
    Symlink(PathBuf),
    /// With the name of an earlier entry.
    HardLink(PathBuf),
}

impl<'a> Unpacker<'a> {
    pub fn new(artifact: &'a Artifact, config: &'a Config) -> Result<Self> {
        Ok(Self {
            artifact,
            config,
            owner: artifact.chown.then(ownership::task_user).transpose()?,
            bytes: 0,
            files: 0,
        })
    }

    pub fn unpack(mut self, download: File) -> Result {
        let (format, packed) =
            (self.artifact.format, BufReader::with_capacity(BUFFER_BYTES, download));
        match format.archive {
            Some(Archive::Zip) => self.zip(packed),
            Some(Archive::Tar) => self.tar(format.decompressed(packed)),
            None => {
                let name = if self.artifact.mode == Mode::File {
                    "file"
                } else {
                    format.unpacked_name(&self.artifact.name)
                };
                self.write(name.as_ref(), PLAIN_MODE, Entry::File(&mut format.decompressed(packed)))
            }
        }?;
        if self.artifact.mode == Mode::File && self.files == 0 {
            return Err("the archive holds no file".into());
        }
        Ok(())
    }

    fn tar(&mut self, stream: impl Read) -> Result {
        let mut archive = tar::Archive::new(stream);
        for entry in archive.entries().map_err(damaged)? {
            let mut entry = entry.map_err(damaged)?;
            let path = |bytes: &[u8]| PathBuf::from(&*String::from_utf8_lossy(bytes));
            let (name, link) =
                (path(&entry.path_bytes()), path(&entry.link_name_bytes().unwrap_or_default()));
            let (mode, size) = (entry.header().mode().map_err(damaged)?, entry.size());
            let before = self.bytes;
            let content = match entry.header().entry_type() {
                kind if kind.is_dir() => Entry::Directory,
                kind if kind.is_symlink() => Entry::Symlink(link),
                kind if kind.is_hard_link() => Entry::HardLink(link),
                kind if kind.is_file() || kind.is_contiguous() || kind.is_gnu_sparse() => {
                    Entry::File(&mut entry)
                }
                // Devices, pipes and notes about the archive.
                _ => continue,
            };
            let is_file = matches!(content, Entry::File(_));
            self.write(&name, mode, content)?;
            if is_file && self.bytes - before < size {
                return Err(damaged("it ends within a file"));
            }
        }
        // A compressed stream has its own checksum at its end.
        io::copy(&mut archive.into_inner().take(self.config.max_bytes), &mut io::sink())
            .map(drop)
            .map_err(damaged)
    }

    fn zip(&mut self, file: BufReader<File>) -> Result {
        let mut archive = zip::ZipArchive::new(file).map_err(damaged)?;
        for index in 0..archive.len() {
            let mut entry = archive.by_index(index).map_err(damaged)?;
            let (name, mode) = (
                PathBuf::from(entry.name().replace('\\', "/")),
                entry.unix_mode().unwrap_or(0o644),
            );
            let content = if entry.is_dir() {
                Entry::Directory
            } else if entry.is_symlink() {
                Entry::Symlink(
                    io::read_to_string(entry.take(MAX_LINK_BYTES)).map_err(damaged)?.into(),
                )
            } else {
                Entry::File(&mut entry)
            };
            self.write(&name, mode, content)?;
        }
        Ok(())
    }

    fn write(&mut self, name: &Path, mode: u32, entry: Entry) -> Result {
        let leaves = || format!("the entry {name:?} leads out of the destination");
        let (root, inside) =
            (Path::new(&self.artifact.destination), within(name).ok_or_else(leaves)?);
        let path = match (self.artifact.mode, &entry) {
            (Mode::Any, _) => root.join(&inside),
            (Mode::File, Entry::Directory) => return Ok(()),
            (Mode::File, Entry::File(_)) if self.files == 0 => root.into(),
            (Mode::File, _) => {
                return Err("the archive holds more than one file; remove `mode = \"file\"`".into());
            }
        };
        self.files += 1;
        if self.files > self.config.max_files {
            return Err(format!(
                "it has more than {} files; raise `max_files` in the hook's config",
                self.config.max_files
            )
            .into());
        }
        // The entries before it could otherwise have made a link that leads it elsewhere.
        if inside
            .ancestors()
            .skip(1)
            .any(|dir| !dir.as_os_str().is_empty() && root.join(dir).is_symlink())
        {
            return Err(format!("the entry {name:?} lies behind a symbolic link").into());
        }
        if let Entry::Directory = entry {
            return self.create_dirs(&path);
        }
        self.create_dirs(path.parent().unwrap_or(&path))?;
        _ = fs::remove_file(&path);
        match entry {
            Entry::Directory => {}
            Entry::File(content) => self.write_file(&path, mode, content)?,
            Entry::HardLink(other) => {
                fs::hard_link(root.join(within(&other).ok_or_else(leaves)?), &path).map_err(
                    |why| format!("cannot link {inside:?} to {other:?} of the archive: {why}"),
                )?
            }
            Entry::Symlink(target) => {
                let from_root = inside.parent().unwrap_or(&inside).join(&target);
                within(&from_root).filter(|_| target.is_relative()).ok_or_else(|| {
                    format!("the link {name:?} leads out of the destination, to {target:?}")
                })?;
                #[expect(deprecated, reason = "WASI has no other stable way")]
                fs::soft_link(target, &path)?;
            }
        }
        self.hand_over(&path)
    }

    fn write_file(&mut self, path: &Path, mode: u32, content: &mut dyn Read) -> Result {
        let mut file = BufWriter::with_capacity(BUFFER_BYTES, File::create_new(path)?);
        let room = self.config.max_bytes - self.bytes;
        self.bytes += io::copy(&mut content.take(room.saturating_add(1)), &mut file)?;
        if self.bytes > self.config.max_bytes {
            _ = fs::remove_file(path);
            return Err(crate::too_large(self.config.max_bytes));
        }
        // It is not fetched again, so a power cut must not leave it empty.
        file.into_inner().map_err(io::IntoInnerError::into_error)?.sync_all()?;
        ownership::set_mode(&path.to_string_lossy(), mode & 0o777)
    }

    fn create_dirs(&self, path: &Path) -> Result {
        let missing: Vec<_> =
            path.ancestors().take_while(|dir| dir.parent().is_some() && !dir.is_dir()).collect();
        for dir in missing.into_iter().rev() {
            fs::create_dir(dir)?;
            ownership::set_mode(&dir.to_string_lossy(), DIRECTORY_MODE)?;
            self.hand_over(dir)?;
        }
        Ok(())
    }

    fn hand_over(&self, path: &Path) -> Result {
        self.owner.map_or(Ok(()), |(uid, gid)| {
            ownership::set_owner(&path.to_string_lossy(), Some(uid), Some(gid), false)
        })
    }
}

/// The path without `.`, `..` and a leading `/`, unless it leads out of where it starts.
fn within(path: &Path) -> Option<PathBuf> {
    path.components().try_fold(PathBuf::new(), |mut inside, part| {
        match part {
            Component::Normal(name) => inside.push(name),
            Component::ParentDir => inside.pop().then_some(())?,
            _ => {}
        }
        Some(inside)
    })
}

fn damaged(cause: impl std::fmt::Display) -> piton_hook::Error {
    format!("it is not the archive that its name says: {cause}; check the source, or set the option `archive`").into()
}
