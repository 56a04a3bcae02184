//! Looks a user up in `/etc/passwd` and `/etc/group`. libc would load an image's libraries to do that.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;

use piton_os::IdMap;
use piton_spec::job::Vars;
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::process::{Gid, Uid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use crate::StartError;

const PASSWD: &str = "/etc/passwd";
const GROUP: &str = "/etc/group";
/// An image may have made either file a link to something endless.
const MAX_FILE_BYTES: u64 = 8 << 20;

/// The group `nogroup`, which owns nothing.
const NO_GROUP: u32 = 65534;

#[derive(Debug, PartialEq)]
pub struct User {
    /// Its number, if it has no entry.
    pub name: String,
    pub uid: Uid,
    pub gid: Gid,
    groups: Vec<Gid>,
    pub home: String,
}

impl User {
    /// A number needs no entry. It then has a group that opens none of the host's files.
    pub fn on_host(spec: &str) -> Result<Self, StartError> {
        Self::resolve(spec, &read(PASSWD), &read(GROUP), NO_GROUP)
    }

    /// For a process whose root is the image's. As in Docker, a number with no entry has group 0.
    pub(super) fn in_image(spec: &str) -> Result<Self, StartError> {
        Self::resolve(spec, &read(PASSWD), &read(GROUP), 0)
    }

    /// Looks a user up in an image from outside it. `layers` are the image's, lowest first.
    pub fn in_layers(spec: &str, layers: &[PathBuf]) -> Result<Self, StartError> {
        Self::resolve(spec, &read_topmost(layers, PASSWD), &read_topmost(layers, GROUP), 0)
    }

    /// The agent's user, as the host knows it. Without root, that is not the id that it sees.
    pub fn of_agent(ids: IdMap) -> Result<Self, StartError> {
        let map = if ids == IdMap::Single { read("/proc/self/uid_map") } else { String::new() };
        let own = rustix::process::geteuid().as_raw().to_string();
        Self::on_host(map.split_whitespace().nth(1).unwrap_or(&own))
    }

    fn resolve(spec: &str, passwd: &str, groups: &str, bare_gid: u32) -> Result<Self, StartError> {
        let unknown = |kind: &str, name: &str, file: &str| StartError::UnknownUser {
            kind: kind.into(),
            name: name.into(),
            file: file.into(),
        };
        let (user, group) = spec.split_once(':').unwrap_or((spec, ""));
        let user = if user.is_empty() { "0" } else { user };
        let entry = rows(passwd).find_map(|[name, _, uid, gid, _, home]| {
            (name == user || uid == user).then_some((name, id(uid)?, id(gid)?, home))
        });
        let bare = || Some(("", id(if user == "root" { "0" } else { user })?, bare_gid, "/"));
        let (name, uid, mut gid, home) =
            entry.or_else(bare).ok_or_else(|| unknown("user", user, PASSWD))?;

        let mut others = Vec::new();
        if !group.is_empty() {
            let named = || rows(groups).find(|[name, _, _]| *name == group).and_then(|g| id(g[2]));
            gid = id(group).or_else(named).ok_or_else(|| unknown("group", group, GROUP))?;
        } else if !name.is_empty() {
            let own =
                rows(groups).filter(|[_, _, _, members]| members.split(',').any(|m| m == name));
            others.extend(own.filter_map(|[_, _, gid, _]| id(gid)));
        }
        let groups = [gid].into_iter().chain(others).map(Gid::from_raw).collect();
        let name = if name.is_empty() { uid.to_string() } else { name.into() };
        Ok(Self {
            name,
            uid: Uid::from_raw(uid),
            gid: Gid::from_raw(gid),
            groups,
            home: home.into(),
        })
    }

    /// Those that say who a process is.
    pub fn variables(&self) -> Vars {
        let pairs = [("HOME", &self.home), ("USER", &self.name), ("LOGNAME", &self.name)];
        pairs.into_iter().map(|(name, value)| (name.into(), value.clone())).collect()
    }

    pub fn is_root(&self) -> bool {
        self.uid.is_root()
    }

    /// Whether it is root, or in a group that reads root's files or the host's password hashes.
    pub fn reads_hosts_secrets(&self) -> bool {
        let shadow = std::fs::metadata("/etc/shadow").map_or(0, |file| file.gid());
        // In a user namespace, every group that is not mapped shows as that one.
        let is_privileged = |gid: u32| gid == 0 || (gid == shadow && gid != NO_GROUP);
        self.is_root() || self.groups.iter().any(|gid| is_privileged(gid.as_raw()))
    }

    pub(super) fn assume(&self) -> io::Result<()> {
        set_thread_groups(&self.groups)?;
        set_thread_res_gid(self.gid, self.gid, self.gid)?;
        Ok(set_thread_res_uid(self.uid, self.uid, self.uid)?)
    }
}

/// To the kernel the largest number means "no change", which would leave the task root.
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|id| *id != u32::MAX)
}

/// The first `N` fields of each line that has as many.
fn rows<const N: usize>(text: &str) -> impl Iterator<Item = [&str; N]> {
    text.lines().filter_map(|line| line.split(':').take(N).collect::<Vec<_>>().try_into().ok())
}

/// A file that cannot be read has no entries.
fn read(path: &str) -> String {
    text_of(File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok())
}

/// No symlink leads out of a layer, and only a plain file is opened.
fn read_topmost(layers: &[PathBuf], path: &str) -> String {
    let find = |layer: &PathBuf| {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let root = rustix::fs::open(layer, flags, Mode::empty()).ok()?;
        rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT)
            .ok()
            .map(File::from)
    };
    let found =
        layers.iter().rev().find_map(find).filter(|it| it.metadata().is_ok_and(|it| it.is_file()));
    text_of(found.and_then(|it| File::open(piton_os::fd_path(&it)).ok()))
}

fn text_of(file: Option<File>) -> String {
    let mut bytes = Vec::new();
    if let Some(file) = file {
        let _ = file.take(MAX_FILE_BYTES).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(spec: &str) -> Result<(u32, Vec<u32>), StartError> {
        let passwd = "junk\napp:x:1000:100:App:/home/app:/bin/sh\n";
        let user = User::resolve(spec, passwd, "users:x:100:\ndisk:x:6:other,app\n", 0)?;
        Ok((user.uid.as_raw(), user.groups.iter().map(|gid| gid.as_raw()).collect()))
    }

    #[test]
    fn users_and_groups_are_found_by_name_or_number() {
        assert_eq!(resolve("app"), Ok((1000, vec![100, 6])));
        assert_eq!(resolve("1000"), Ok((1000, vec![100, 6])));
        assert_eq!(resolve("app:disk"), Ok((1000, vec![6])));
        assert_eq!(resolve("7:8"), Ok((7, vec![8])));
        assert_eq!(resolve("7"), Ok((7, vec![0])));
        assert_eq!(resolve("root"), Ok((0, vec![0])));
    }

    #[test]
    fn unknown_names_and_impossible_numbers_are_refused() {
        for spec in ["ghost", "app:ghosts", "4294967295", "-1", "0:4294967295"] {
            assert!(matches!(resolve(spec), Err(StartError::UnknownUser { .. })), "{spec}");
        }
    }
}
