//! Lets a unit test mount things without touching the machine's mount table.

use std::ffi::CString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Output};
use std::time::Duration;

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::thread::{UnshareFlags, unshare_unsafe};

const INSIDE: &str = "PITON_TEST_IN_PRIVATE_MOUNTS";
/// Turns a hang into a failure.
const HANG_LIMIT: Duration = Duration::from_secs(120);

/// Runs the calling test again in a process with its own mount namespace, as root or as the root
/// of a user namespace, and with its own `TMPDIR`. `body` must be a closure written in the test.
pub fn in_private_mounts<F: FnOnce()>(body: F) {
    if is_inside(&body) {
        body();
    }
}

/// The same for an async closure.
pub fn in_private_mounts_async<F: AsyncFnOnce()>(body: F) {
    if is_inside(&body) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { tokio::time::timeout(HANG_LIMIT, body()).await.unwrap() });
    }
}

/// Outside, this runs the test inside before it returns.
fn is_inside<F>(body: &F) -> bool {
    if std::env::var_os(INSIDE).is_some() {
        return true;
    }
    let temp = tempfile::tempdir().unwrap();
    let mut command = this_test(body, temp.path());
    // SAFETY: the child only makes system calls and allocates, which libc allows after a fork.
    match unsafe { command.env(INSIDE, "1").pre_exec(leave_host_mounts) }.output() {
        Ok(output) => {
            stop_supervisors(temp.path());
            piton_os::remove_tree(temp.path()).unwrap();
            assert_passed(&output);
        }
        Err(error) => skip(&format!("this test needs root or user namespaces: {error}")),
    }
    false
}

/// A command that runs only the test in which the closure is written.
pub fn this_test<F>(_closure: &F, temp_dir: &Path) -> Command {
    let name = std::any::type_name::<F>().trim_end_matches("::{{closure}}");
    let (_crate, name) = name.split_once("::").unwrap();
    let mut command = Command::new("/proc/self/exe");
    command.args(["--exact", name, "--include-ignored", "--nocapture"]);
    command.env("TMPDIR", temp_dir).stderr(std::process::Stdio::inherit());
    command
}

pub fn assert_passed(output: &Output) {
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
}

/// Tasks outlive a test that fails. A supervisor passes the signal on.
fn stop_supervisors(temp_dir: &Path) {
    for (_, supervisor) in piton_os::supervisors(&temp_dir.join("data/run")) {
        let _ = rustix::process::pidfd_send_signal(supervisor, rustix::process::Signal::TERM);
    }
}

fn leave_host_mounts() -> io::Result<()> {
    if rustix::process::geteuid().is_root() {
        // SAFETY: the descriptor table stays shared.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }?;
    } else {
        piton_os::create_user_namespace()?;
    }
    Ok(mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?)
}

/// For `pre_exec`. In the new namespace, the flags of all inherited mounts are locked.
pub fn enter_new_user_namespace() -> io::Result<()> {
    piton_os::create_user_namespace()
}

/// Says that a test cannot run here. In CI that is a failure.
pub fn skip(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "cannot run: {why}");
    // The test harness would capture and hide what `eprintln!` prints.
    io::stderr().write_all(format!("SKIPPED: {why}\n").as_bytes()).unwrap();
}

pub fn mount_tmpfs(dir: &Path, options: &str) {
    std::fs::create_dir_all(dir).unwrap();
    let options = CString::new(options).unwrap();
    mount("tmpfs", dir, "tmpfs", MountFlags::empty(), options.as_c_str()).unwrap();
}
