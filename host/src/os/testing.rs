//! Lets a unit test mount things without touching the machine's mount table.

use std::ffi::CString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::thread::{UnshareFlags, unshare_unsafe};

const INSIDE: &str = "PITON_TEST_IN_PRIVATE_MOUNTS";

/// Runs the calling test again in a process with its own mount namespace, as root or as the root
/// of a user namespace, and with its own `TMPDIR`. `body` must be a closure written in the test.
pub fn in_private_mounts<F: FnOnce()>(body: F) {
    if std::env::var_os(INSIDE).is_some() {
        return body();
    }
    let name = std::any::type_name::<F>().trim_end_matches("::{{closure}}");
    let (_crate, name) = name.split_once("::").unwrap();
    let temp = tempfile::tempdir().unwrap();
    let mut command = Command::new("/proc/self/exe");
    command.args(["--exact", name, "--include-ignored", "--nocapture"]);
    command.env(INSIDE, "1").env("TMPDIR", temp.path()).stderr(std::process::Stdio::inherit());
    // SAFETY: the child only makes system calls and allocates, which libc allows after a fork.
    unsafe { command.pre_exec(leave_host_mounts) };
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => return skip(&format!("{name} needs root or user namespaces: {error}")),
    };
    super::remove_tree(temp.path()).unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
}

fn leave_host_mounts() -> io::Result<()> {
    if rustix::process::geteuid().is_root() {
        // SAFETY: the descriptor table stays shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    } else {
        super::rootless::create()?;
    }
    Ok(mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?)
}

/// For `pre_exec`. In the new namespace, the flags of all inherited mounts are locked.
pub fn enter_new_user_namespace() -> io::Result<()> {
    super::rootless::create()
}

/// Says that a test cannot run here. In CI that is a failure.
pub fn skip(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "cannot run: {why}");
    writeln!(io::stderr(), "SKIPPED: {why}").unwrap();
}

pub fn mount_tmpfs(dir: &Path, options: &str) {
    std::fs::create_dir_all(dir).unwrap();
    let options = CString::new(options).unwrap();
    mount("tmpfs", dir, "tmpfs", MountFlags::empty(), options.as_c_str()).unwrap();
}
