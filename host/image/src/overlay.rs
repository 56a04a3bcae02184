//! How overlayfs marks deletions, and what a stack of layers shows at a path.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use piton_os::IdMap;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, Stat, XattrFlags};
use rustix::io::Errno;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Overlay {
    /// Real root, which marks with `trusted.overlay.*`.
    Root,
    /// Anyone else marks with `user.overlay.*`, and cannot give files every owner.
    Rootless,
}

impl Overlay {
    pub fn detect() -> Self {
        let is_root = rustix::process::geteuid().is_root() && IdMap::current() == IdMap::Host;
        if is_root { Self::Root } else { Self::Rootless }
    }

    fn opaque_attribute(self) -> &'static str {
        match self {
            Self::Root => "trusted.overlay.opaque",
            Self::Rootless => "user.overlay.opaque",
        }
    }

    /// Hides whatever lower layers have in this directory.
    pub fn make_opaque(self, dir: impl AsFd) -> io::Result<()> {
        Ok(rustix::fs::fsetxattr(dir, self.opaque_attribute(), b"y", XattrFlags::empty())?)
    }

    pub fn is_opaque(self, dir: impl AsFd) -> bool {
        let mut value = [0];
        rustix::fs::fgetxattr(dir, self.opaque_attribute(), &mut value).is_ok() && value == *b"y"
    }

    /// Finds what a mount of `layers`, topmost first, shows at `dir/name`. Gives its status and the
    /// directory that holds it. No symlink is followed.
    pub fn find(
        self,
        layers: &[PathBuf],
        dir: &Path,
        name: &OsStr,
    ) -> io::Result<Option<(OwnedFd, Stat)>> {
        for layer in layers {
            let mut reached = Some(OwnedFd::from(File::open(layer)?));
            let mut hides_lower = reached.as_ref().is_some_and(|root| self.is_opaque(root));
            for part in dir {
                let Some(parent) = reached.take() else { break };
                match open_dir(parent, part) {
                    Ok(next) => {
                        hides_lower |= self.is_opaque(&next);
                        reached = Some(next);
                    }
                    Err(Errno::NOENT) => {}
                    Err(Errno::NOTDIR | Errno::LOOP) => return Ok(None),
                    Err(error) => return Err(error.into()),
                }
            }
            if let Some(parent) = reached
                && let Some(stat) = stat(&parent, name)?
            {
                return Ok((!is_whiteout(&stat)).then_some((parent, stat)));
            }
            if hides_lower {
                break;
            }
        }
        Ok(None)
    }
}

pub fn make_whiteout(dir: impl AsFd, name: &OsStr) -> io::Result<()> {
    Ok(rustix::fs::mknodat(dir, name, FileType::CharacterDevice, Mode::empty(), 0)?)
}

/// Layers hold no other devices.
fn is_whiteout(stat: &Stat) -> bool {
    kind(stat) == FileType::CharacterDevice
}

/// Whether an image may set this extended attribute. Overlayfs's own could redirect a lookup, and
/// an SELinux label belongs to the machine that built the image.
pub fn is_safe_attribute(name: &[u8]) -> bool {
    !(name.starts_with(b"trusted.")
        || name.starts_with(b"user.overlay.")
        || name == b"security.selinux")
}

pub fn kind(stat: &Stat) -> FileType {
    FileType::from_raw_mode(stat.st_mode)
}

pub fn stat(dir: impl AsFd, name: &OsStr) -> io::Result<Option<Stat>> {
    match rustix::fs::statat(dir, name, AtFlags::SYMLINK_NOFOLLOW) {
        Err(Errno::NOENT) => Ok(None),
        other => Ok(Some(other?)),
    }
}

pub fn open_dir(parent: impl AsFd, name: &OsStr) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    rustix::fs::openat(parent, name, flags, Mode::empty())
}
