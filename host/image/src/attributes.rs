//! A file's owner, mode, time and extended attributes.

use std::ffi::OsStr;
use std::io;
use std::os::fd::AsFd;

use rustix::fs::{self, AtFlags, Gid, Mode, Stat, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::Errno;

use crate::overlay::{Overlay, is_safe_attribute};
use crate::pax::{self, Records};

/// The kernel's limit, for one value and for a file's list of names.
const MAX_XATTR_BYTES: usize = 64 << 10;

pub struct Attributes {
    uid: u32,
    gid: u32,
    mode: Mode,
    modified: Timespec,
    extended: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Attributes {
    /// For a directory that no layer describes.
    pub const IMPLICIT: Self = Self {
        uid: 0,
        gid: 0,
        mode: Mode::from_bits_truncate(0o755),
        modified: Timespec { tv_sec: 0, tv_nsec: 0 },
        extended: Vec::new(),
    };

    pub fn of_entry(header: &tar::Header, records: &Records) -> io::Result<Self> {
        // Some builders leave numbers blank, which other readers take as zero.
        let number = |field: &[u8], parsed: io::Result<u64>| {
            if field.iter().all(|byte| matches!(byte, 0 | b' ')) { Ok(0) } else { parsed }
        };
        let id = |key: &[u8], field: &[u8], parsed| {
            let id =
                records.get(key).map_or_else(|| number(field, parsed), |it| pax::number(it))?;
            let id = u32::try_from(id).ok().filter(|id| *id != u32::MAX);
            id.ok_or_else(|| io::Error::other("its owner is out of range"))
        };
        let raw = header.as_old();
        let seconds = header.mtime().ok().and_then(|it| it.try_into().ok()).unwrap_or_default();
        let exact = records.get(&b"mtime"[..]).and_then(|text| pax::time(text));
        let mut attributes = Self {
            uid: id(b"uid", &raw.uid, header.uid())?,
            gid: id(b"gid", &raw.gid, header.gid())?,
            mode: Mode::from_raw_mode(header.mode()? & 0o7777),
            modified: exact.unwrap_or(Timespec { tv_sec: seconds, tv_nsec: 0 }),
            extended: Vec::new(),
        };
        for (key, value) in records {
            if let Some(name) = key.strip_prefix(b"SCHILY.xattr.") {
                attributes.extended.push((name.into(), value.to_vec()));
            }
        }
        Ok(attributes)
    }

    pub fn of_file(file: impl AsFd) -> io::Result<Self> {
        let stat = fs::fstat(&file)?;
        let (mut names, mut value) = (vec![0; MAX_XATTR_BYTES], vec![0; MAX_XATTR_BYTES]);
        let length = fs::flistxattr(&file, &mut names[..]).unwrap_or_default();
        let mut extended = Vec::new();
        for name in names[..length].split(|byte| *byte == 0).filter(|name| !name.is_empty()) {
            let length = fs::fgetxattr(&file, name, &mut value[..])?;
            extended.push((name.into(), value[..length].into()));
        }
        let (mode, modified) = (Mode::from_raw_mode(stat.st_mode), modified(&stat));
        Ok(Self { uid: stat.st_uid, gid: stat.st_gid, mode, modified, extended })
    }

    /// The owner goes first, since changing it clears set-id bits and file capabilities.
    pub fn apply(&self, file: impl AsFd, overlay: Overlay) -> io::Result<()> {
        let (uid, gid) = self.owner();
        where_possible(overlay, fs::fchown(&file, uid, gid))?;
        for (name, value) in self.extended.iter().filter(|(name, _)| is_safe_attribute(name)) {
            match fs::fsetxattr(&file, name.as_slice(), value, XattrFlags::empty()) {
                // Another system's attribute, or one that this kind of file cannot have.
                Err(Errno::NOTSUP | Errno::PERM) => {}
                result => where_possible(overlay, result)?,
            }
        }
        fs::fchmod(&file, self.mode)?;
        Ok(fs::futimens(&file, &times(self.modified))?)
    }

    pub fn apply_to_symlink(
        &self,
        dir: impl AsFd,
        name: &OsStr,
        overlay: Overlay,
    ) -> io::Result<()> {
        let ((uid, gid), flags) = (self.owner(), AtFlags::SYMLINK_NOFOLLOW);
        where_possible(overlay, fs::chownat(&dir, name, uid, gid, flags))?;
        Ok(fs::utimensat(&dir, name, &times(self.modified), flags)?)
    }

    fn owner(&self) -> (Option<Uid>, Option<Gid>) {
        (Some(Uid::from_raw(self.uid)), Some(Gid::from_raw(self.gid)))
    }
}

/// Without root, ids that the user namespace does not map cannot be used.
fn where_possible(overlay: Overlay, result: rustix::io::Result<()>) -> io::Result<()> {
    match result {
        Err(Errno::INVAL | Errno::PERM) if overlay == Overlay::Rootless => Ok(()),
        other => Ok(other?),
    }
}

pub fn modified(stat: &Stat) -> Timespec {
    Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec.try_into().unwrap_or_default() }
}

pub fn times(time: Timespec) -> Timestamps {
    Timestamps { last_access: time, last_modification: time }
}
