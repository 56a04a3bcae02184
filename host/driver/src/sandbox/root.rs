//! The bottom of a task's file system: an empty root, or an image's layers.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use piton_os::{Context, IdMap};
use rustix::mount::MountAttrFlags;
use rustix::process::{chdir, chroot, fchdir};

use super::mount_point;
use super::tree::{NO_DEVICES, Tree};
use crate::{Isolation, Root};

/// What a task on the host's system sees of it. The last two are where `resolv.conf` may lead.
pub const SYSTEM_DIRS: [&str; 10] = [
    "/bin",
    "/etc",
    "/lib",
    "/lib32",
    "/lib64",
    "/libx32",
    "/sbin",
    "/usr",
    "/run/resolvconf",
    "/run/systemd/resolve",
];

/// An image gets a copy of these, unless it is given others.
const NETWORK_FILES: [&str; 2] = ["/etc/hosts", "/etc/resolv.conf"];

const MOUNT_TABLE: &str = "/etc/mtab";

/// The most that the kernel takes as one option's value.
const MAX_OPTION_BYTES: usize = 255;

pub struct RootMount {
    tree: Tree,
    is_image: bool,
    /// System directories that are symlinks on the host, with their targets.
    links: Vec<(&'static str, PathBuf)>,
    files: BTreeMap<PathBuf, Vec<u8>>,
}

impl RootMount {
    pub fn gather(
        isolation: &Isolation,
        run_dir: &Path,
        ids: IdMap,
        privileged: bool,
    ) -> io::Result<Self> {
        let root = &isolation.root;
        let flags = if privileged { MountAttrFlags::empty() } else { NO_DEVICES };
        let (mut links, mut files) = (Vec::new(), BTreeMap::new());
        let tree = match root {
            Root::HostSystem => {
                links.extend(
                    SYSTEM_DIRS.iter().filter_map(|dir| Some((*dir, fs::read_link(dir).ok()?))),
                );
                Tree::new("tmpfs", &[("mode", "755"), ("size", "64m")], flags)?
            }
            Root::Layers(layers) => {
                files.extend(
                    NETWORK_FILES
                        .iter()
                        .filter_map(|file| Some((file.into(), fs::read(file).ok()?))),
                );
                files.insert(
                    "/etc/hostname".into(),
                    [rustix::system::uname().nodename().to_bytes(), b"\n"].concat(),
                );
                files.extend(
                    isolation
                        .files
                        .iter()
                        .map(|(path, text)| (path.clone(), text.clone().into_bytes())),
                );
                overlay(layers, run_dir, ids, flags)?
            }
        };
        Ok(Self { tree, is_image: matches!(root, Root::Layers(_)), links, files })
    }

    /// Covers the template's root. Whoever enters the namespace later lands on this one.
    pub fn enter(&self, isolation: &Isolation) -> io::Result<()> {
        self.tree.attach(mount_point::open("/".as_ref())?).context("mount the task's root")?;
        fchdir(&self.tree)?;
        chroot(".")?;
        for (path, target) in &self.links {
            Path::new(path).parent().map(fs::create_dir_all).transpose()?;
            symlink(target, path)?;
        }
        for (path, content) in &self.files {
            // What the image has there may be a symlink, or a FIFO that would block the write.
            let _ = fs::remove_file(path);
            mount_point::create(path, false)
                .and_then(|_| fs::write(path, content))
                .context(format_args!("write the task's {}", path.display()))?;
        }
        if self.is_image {
            _ = fs::remove_file(MOUNT_TABLE);
            _ = symlink("/proc/mounts", MOUNT_TABLE);
        }
        for dir in &isolation.writable {
            // A mount of its own is not affected when the root's becomes read-only.
            if mount_point::create(dir, true).is_ok() && isolation.read_only_root {
                Tree::private_copy(dir, MountAttrFlags::empty())?.attach_at(dir)?;
            }
        }
        Ok(())
    }

    pub fn finish(&self, work_dir: &Path, read_only: bool) -> io::Result<()> {
        if self.is_image {
            // As in Docker. If it cannot be made, entering it fails and says so.
            let _ = mount_point::create(work_dir, true);
        }
        // The root of a task without an image ends with the run, so a write there must not succeed.
        if read_only || !self.is_image { self.tree.make_read_only() } else { Ok(()) }
    }
}

impl AsFd for RootMount {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.tree.as_fd()
    }
}

fn overlay(
    layers: &[PathBuf],
    run_dir: &Path,
    ids: IdMap,
    flags: MountAttrFlags,
) -> io::Result<Tree> {
    let open = |dir: &Path| mount_point::open(dir).context(format_args!("open the layer {dir:?}"));
    let fresh = |name| {
        let dir = run_dir.join(name);
        piton_os::remove_tree(&dir)?;
        fs::create_dir(&dir).context(format_args!("create {dir:?}"))?;
        open(&dir)
    };
    let (upper, work) = (fresh("upper")?, fresh("work")?);
    let lower = layers.iter().rev().map(|layer| open(layer)).collect::<io::Result<Vec<_>>>()?;

    // Descriptor numbers are short names, and need no escaping.
    chdir("/proc/self/fd")?;
    let name = |fd: &OwnedFd| fd.as_raw_fd().to_string();
    let (upper_name, work_name) = (name(&upper), name(&work));
    let names: Vec<_> = lower.iter().map(name).collect();
    let joined = names.join(":");
    // The writable layer ends with the run, so nothing is gained by syncing it.
    let mut options = vec![("upperdir", &*upper_name), ("workdir", &*work_name), ("volatile", "")];
    if ids != IdMap::Host {
        options.push(("userxattr", ""));
    }
    let advice = if joined.len() <= MAX_OPTION_BYTES {
        options.push(("lowerdir", &joined));
        "the data directory must be on a file system such as ext4, XFS or Btrfs"
    } else {
        options.extend(names.iter().map(|name| ("lowerdir+", &**name)));
        "an image of so many layers needs Linux 6.8 or later"
    };
    Tree::new("overlay", &options, flags)
        .map_err(|error| io::Error::new(error.kind(), format!("{error}; {advice}")))
}
