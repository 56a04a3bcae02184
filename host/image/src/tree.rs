//! Builds one layer's directory tree.
//!
//! The kernel is given one name at a time, under an open directory, and never follows a symlink.
//! Symlinks on the way to an entry are resolved here, as if the layer were the root.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use piton_os::{fd_path, remove_tree};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};

use crate::attributes::{Attributes, modified, times};
use crate::overlay::{Overlay, kind, make_whiteout, open_dir, stat};

const MAX_SYMLINKS: usize = 40;
const MAX_DEPTH: usize = 256;

pub struct Tree {
    root: PathBuf,
    /// This layer and then those below it, topmost first.
    stack: Vec<PathBuf>,
    overlay: Overlay,
    /// Whether the result depends on the lower layers.
    pub stacked: bool,
    /// How many directories had to be made that the layer does not list.
    pub implicit_dirs: u64,
}

/// A directory that is being written to. When dropped, it gets back its time and its mode.
pub struct Dir {
    fd: OwnedFd,
    /// Under the layer's root, and free of symlinks.
    path: PathBuf,
    before: Stat,
}

impl Dir {
    fn enter(fd: OwnedFd, path: PathBuf) -> io::Result<Self> {
        let before = fs::fstat(&fd)?;
        // Without root, not even the owner can write in a read-only directory.
        fs::fchmod(&fd, Mode::from_raw_mode(before.st_mode) | Mode::RWXU)?;
        Ok(Self { fd, path, before })
    }
}

impl Drop for Dir {
    fn drop(&mut self) {
        // `enter` showed that this directory is ours to change.
        _ = fs::fchmod(&self.fd, Mode::from_raw_mode(self.before.st_mode));
        _ = fs::futimens(&self.fd, &times(modified(&self.before)));
    }
}

impl Tree {
    /// `lower` is lowest first.
    pub fn create(root: &Path, lower: &[PathBuf], overlay: Overlay) -> io::Result<Self> {
        std::fs::create_dir(root)?;
        Attributes::IMPLICIT.apply(File::open(root)?, overlay)?;
        let stack = [root.to_owned()].into_iter().chain(lower.iter().rev().cloned()).collect();
        Ok(Self { root: root.into(), stack, overlay, stacked: false, implicit_dirs: 0 })
    }

    /// Opens a directory, making whatever is missing on the way.
    pub fn enter(&mut self, path: &Path) -> io::Result<Dir> {
        let (fd, path) = self.resolve(path)?;
        Dir::enter(fd, path)
    }

    fn resolve(&mut self, path: &Path) -> io::Result<(OwnedFd, PathBuf)> {
        let open_root = |root: &Path| File::open(root).map(OwnedFd::from);
        let (mut fd, mut at) = (open_root(&self.root)?, PathBuf::new());
        let mut ahead: Vec<OsString> = path.iter().rev().map(OsString::from).collect();
        let mut symlinks = 0;
        while let Some(name) = ahead.pop() {
            match name.as_bytes() {
                b"." => {}
                b"/" => (fd, at) = (open_root(&self.root)?, PathBuf::new()),
                b".." => {
                    if at.pop() {
                        fd = open_dir(&fd, &name)?;
                    }
                }
                _ => match stat(&fd, &name)?.as_ref().map(kind) {
                    Some(FileType::Directory) => {
                        fd = open_dir(&fd, &name)?;
                        at.push(name);
                    }
                    Some(FileType::Symlink) if symlinks < MAX_SYMLINKS => {
                        symlinks += 1;
                        let target = fs::readlinkat(&fd, &name, Vec::new())?;
                        let target = Path::new(OsStr::from_bytes(target.as_bytes()));
                        ahead.extend(target.iter().rev().map(OsString::from));
                    }
                    Some(FileType::Symlink) => return Err(rustix::io::Errno::LOOP.into()),
                    None | Some(FileType::CharacterDevice) => {
                        fd = self.implicit_dir(&Dir::enter(fd, at.clone())?, &name)?;
                        at.push(name);
                    }
                    Some(_) => return Err(io::ErrorKind::NotADirectory.into()),
                },
            }
        }
        Ok((fd, at))
    }

    /// A mount shows the topmost directory's owner and mode, so they are copied from below.
    fn implicit_dir(&mut self, parent: &Dir, name: &OsStr) -> io::Result<OwnedFd> {
        self.stacked = true;
        self.implicit_dirs += 1;
        let attributes = match self.overlay.find(&self.stack, &parent.path, name)? {
            Some((holder, stat)) if kind(&stat) == FileType::Directory => {
                Attributes::of_file(open_dir(holder, name)?)?
            }
            _ => Attributes::IMPLICIT,
        };
        self.directory(parent, name, &attributes)
    }

    pub fn directory(&self, dir: &Dir, name: &OsStr, with: &Attributes) -> io::Result<OwnedFd> {
        if dir.path.iter().count() >= MAX_DEPTH {
            return Err(io::Error::other(format!("it is more than {MAX_DEPTH} directories deep")));
        }
        let existing = stat(&dir.fd, name)?.as_ref().map(kind);
        if existing != Some(FileType::Directory) {
            self.clear(dir, name)?;
            fs::mkdirat(&dir.fd, name, Mode::RWXU)?;
        }
        let fd = open_dir(&dir.fd, name)?;
        // What it replaces was hiding the lower layers' directory.
        if existing.is_some_and(|kind| kind != FileType::Directory) {
            self.overlay.make_opaque(&fd)?;
        }
        with.apply(&fd, self.overlay)?;
        Ok(fd)
    }

    pub fn file(
        &self,
        dir: &Dir,
        name: &OsStr,
        with: &Attributes,
        fill: impl FnOnce(&File) -> io::Result<()>,
    ) -> io::Result<()> {
        self.clear(dir, name)?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(fs::openat(&dir.fd, name, flags, Mode::RUSR | Mode::WUSR)?);
        fill(&file)?;
        with.apply(&file, self.overlay)
    }

    pub fn fifo(&self, dir: &Dir, name: &OsStr, with: &Attributes) -> io::Result<()> {
        self.clear(dir, name)?;
        fs::mknodat(&dir.fd, name, FileType::Fifo, Mode::RUSR, 0)?;
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        with.apply(fs::openat(&dir.fd, name, flags, Mode::empty())?, self.overlay)
    }

    pub fn symlink(&self, dir: &Dir, name: &OsStr, with: &Attributes, to: &Path) -> io::Result<()> {
        self.clear(dir, name)?;
        fs::symlinkat(to, &dir.fd, name)?;
        with.apply_to_symlink(&dir.fd, name, self.overlay)
    }

    /// The target may be in a lower layer, whose file is then shared.
    pub fn hard_link(
        &mut self,
        dir: &Dir,
        name: &OsStr,
        (target_dir, target): (&Path, &OsStr),
    ) -> io::Result<()> {
        let (own, target_dir) = self.resolve(target_dir)?;
        let is_own = stat(own, target)?.is_some();
        if is_own && (&target_dir, target) == (&dir.path, name) {
            return Ok(());
        }
        self.stacked |= !is_own;
        let (holder, _) =
            self.overlay.find(&self.stack, &target_dir, target)?.ok_or_else(|| {
                io::Error::other("it is a hard link to a file that the image does not have")
            })?;
        self.clear(dir, name)?;
        Ok(fs::linkat(holder, target, &dir.fd, name, AtFlags::empty())?)
    }

    /// Deletes `name` from the lower layers. What this layer has under that name stays.
    pub fn whiteout(&mut self, dir: &Dir, name: &OsStr) -> io::Result<()> {
        match stat(&dir.fd, name)?.as_ref().map(kind) {
            // In a directory that has no lower one to merge with, a mount would list the mark.
            None => {
                self.stacked = true;
                let hidden = self.overlay.find(&self.stack, &dir.path, name)?;
                hidden.map_or(Ok(()), |_| make_whiteout(&dir.fd, name))
            }
            Some(FileType::Directory) => {
                self.opaque(&Dir::enter(open_dir(&dir.fd, name)?, dir.path.join(name))?)
            }
            Some(_) => Ok(()),
        }
    }

    pub fn opaque(&self, dir: &Dir) -> io::Result<()> {
        if !self.overlay.is_opaque(&dir.fd) {
            self.remove_whiteouts(dir)?;
        }
        self.overlay.make_opaque(&dir.fd)
    }

    fn remove_whiteouts(&self, dir: &Dir) -> io::Result<()> {
        for entry in std::fs::read_dir(fd_path(&dir.fd))? {
            let (kind, name) = entry.and_then(|it| Ok((it.file_type()?, it.file_name())))?;
            if kind.is_char_device() {
                fs::unlinkat(&dir.fd, &name, AtFlags::empty())?;
            } else if kind.is_dir() {
                let inner = Dir::enter(open_dir(&dir.fd, &name)?, dir.path.join(name))?;
                if !self.overlay.is_opaque(&inner.fd) {
                    self.remove_whiteouts(&inner)?;
                }
            }
        }
        Ok(())
    }

    /// Makes room for an entry, since a later one replaces an earlier one of the same name.
    fn clear(&self, dir: &Dir, name: &OsStr) -> io::Result<()> {
        match stat(&dir.fd, name)?.as_ref().map(kind) {
            None => Ok(()),
            Some(FileType::Directory) => remove_tree(&self.root.join(&dir.path).join(name)),
            Some(_) => Ok(fs::unlinkat(&dir.fd, name, AtFlags::empty())?),
        }
    }
}
