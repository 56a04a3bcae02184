//! Lets single users through a closed directory, by its POSIX access control list.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;

use piton_os::Context;
use rustix::buffer::spare_capacity;
use rustix::fs::{XattrFlags, fgetxattr, fsetxattr};
use rustix::io::Errno;

pub const PASS: u16 = 0o1;
pub const USE: u16 = 0o7;

/// The attribute holds a version, and then entries of a tag, rights and an id, sorted by tag.
const ATTRIBUTE: &str = "system.posix_acl_access";
const VERSION: [u8; 4] = 2_u32.to_le_bytes();
const MAX_ATTRIBUTE_BYTES: usize = 65536;
const OWNER: u16 = 0x01;
const USER: u16 = 0x02;
const GROUP: u16 = 0x04;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;
const NO_ID: u32 = u32::MAX;

/// Gives `uids` these rights, and closes the directory to all who were not admitted in this way.
pub fn admit(path: &Path, uids: &[u32], rights: u16) -> io::Result<()> {
    let dir = File::open(path).context(format_args!("open {path:?}"))?;
    // An allocation's tasks start side by side.
    dir.lock()?;
    let mut stored = Vec::with_capacity(MAX_ATTRIBUTE_BYTES);
    match fgetxattr(&dir, ATTRIBUTE, spare_capacity(&mut stored)) {
        Ok(_) | Err(Errno::NODATA | Errno::NOTSUP) => {}
        Err(error) => return Err(error).context(format_args!("read who may enter {path:?}")),
    }
    let mut users = admitted(&stored);
    users.extend(uids.iter().map(|uid| (*uid, rights)));
    match fsetxattr(&dir, ATTRIBUTE, &encode(&users), XattrFlags::empty()) {
        Err(Errno::NOTSUP) => Err(io::Error::new(
            io::ErrorKind::Unsupported,
            format!(
                "a raw_exec task with a `user` needs access control lists, which the file system \
                 of {path:?} lacks; turn them on (`acl`, or `acltype=posix` on ZFS), or use the \
                 exec driver"
            ),
        )),
        set => set.context(format_args!("let the users {uids:?} into {path:?}")),
    }
}

/// Takes away what a directory has inherited from its parent's default list.
pub fn clear(path: &Path) -> io::Result<()> {
    match rustix::fs::removexattr(path, ATTRIBUTE) {
        Err(Errno::NODATA | Errno::NOTSUP) => Ok(()),
        removed => removed.context(format_args!("close {path:?}")),
    }
}

fn admitted(attribute: &[u8]) -> BTreeMap<u32, u16> {
    let (entries, _) = attribute.get(VERSION.len()..).unwrap_or_default().as_chunks::<8>();
    let user = |&[tag_0, tag_1, rights, _, ref id @ ..]: &[u8; 8]| {
        let is_user = u16::from_le_bytes([tag_0, tag_1]) == USER;
        is_user.then(|| (u32::from_le_bytes(*id), rights.into()))
    };
    entries.iter().filter_map(user).collect()
}

fn encode(users: &BTreeMap<u32, u16>) -> Vec<u8> {
    let mask = users.values().fold(0, |mask, rights| mask | rights);
    let mut entries = vec![(OWNER, USE, NO_ID)];
    entries.extend(users.iter().map(|(uid, rights)| (USER, *rights, *uid)));
    entries.extend([(GROUP, 0, NO_ID), (MASK, mask, NO_ID), (OTHERS, 0, NO_ID)]);
    let mut attribute = VERSION.to_vec();
    for (tag, rights, id) in entries {
        attribute.extend(tag.to_le_bytes());
        attribute.extend(rights.to_le_bytes());
        attribute.extend(id.to_le_bytes());
    }
    attribute
}
