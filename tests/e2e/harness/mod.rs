//! Runs the real binary on a machine of the test's own.
//!
//! ```ignore
//! let agent = Agent::start("");
//! agent.submit(&Job::service("web", "echo up; exec sleep 1000").hcl());
//! let alloc = agent.wait_for_alloc("web", "running");
//! agent.wait_for_log(&alloc, "up");
//! ```

mod agent;
mod job;
mod machine;
mod peers;
mod servers;

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use agent::{Agent, Alloc};
pub use job::{Job, volume_file};
pub use machine::{Machine, Ran};
pub use peers::{Consul, Vault};
pub use piton_testing::namespace::skip;
pub use servers::{VAULT_TOKEN, server, vault};

/// How long a test waits for something that should happen at once. Only failures take this long.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(120);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Looks until `look` gives `Ok`. If it never does, the test fails with the last `Err`.
#[track_caller]
pub fn eventually<T, E: Debug>(mut look: impl FnMut() -> Result<T, E>) -> T {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(2));
    loop {
        let before = Instant::now();
        match look() {
            Ok(found) => return found,
            Err(seen) if start.elapsed() > WAIT_TIMEOUT => {
                panic!("it never happened; last seen: {seen:#?}")
            }
            // Most looks run a command, and would take the processor from what they wait for.
            Err(_) => std::thread::sleep(pause.max(before.elapsed() * 2).min(LONGEST_PAUSE)),
        }
        pause = (pause * 2).min(LONGEST_PAUSE);
    }
}

/// Waits until what `look` gives satisfies `holds`, and returns it.
#[track_caller]
pub fn wait_until<T: Debug>(mut look: impl FnMut() -> T, holds: impl Fn(&T) -> bool) -> T {
    eventually(|| match look() {
        seen if holds(&seen) => Ok(seen),
        seen => Err(seen),
    })
}

/// Whether the test can go on. Other users, and cgroups, exist only for real root.
pub fn needs_root(for_what: &str) -> bool {
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        skip(&format!("{for_what} needs root"));
    }
    is_root
}

/// Whether the test can go on.
pub fn has_program(name: &str) -> bool {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let is_there = std::env::split_paths(&path).any(|dir| dir.join(name).is_file());
    if !is_there {
        skip(&format!("there is no {name} on the PATH"));
    }
    is_there
}

/// A path within the checkout.
pub fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// The binary under test. `PITON_TEST_BINARY` names another, to see that a test fails without a fix.
pub fn binary() -> PathBuf {
    std::env::var_os("PITON_TEST_BINARY").map_or(env!("CARGO_BIN_EXE_piton").into(), Into::into)
}

/// The binary of the release before this one, if the test can go on.
pub fn previous_release() -> Option<PathBuf> {
    let path = Some(in_checkout("target/tools/previous/piton")).filter(|path| path.exists());
    if path.is_none() {
        skip("an upgrade needs the previous release; run scripts/build-previous-release");
    }
    path
}

/// Compiled hooks, shared by every test.
pub fn cache_dir() -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join("hook-cache")
}

/// A `hook` block for the probe, which does what `actions` says: see `tests/hooks/probe`. `rest`
/// holds the block's other lines.
pub fn probe(name: &str, rest: &str, actions: serde_json::Value) -> String {
    let source = in_checkout("tests/fixtures/probe.wasm");
    let config = actions.to_string().replace("${", "$${");
    format!("hook {name:?} {{\nsource = {source:?}\nconfig = {config}\n{rest}\n}}\n")
}

/// Where Debian's PostgreSQL is: installed, or unpacked by `scripts/test`.
pub fn root_of_postgres() -> Option<PathBuf> {
    let has_server = |root: &PathBuf| {
        let versions = std::fs::read_dir(root.join("usr/lib/postgresql")).into_iter().flatten();
        versions.flatten().any(|version| version.path().join("bin/initdb").exists())
    };
    let root = [in_checkout("target/tools/postgres"), "/".into()].into_iter().find(has_server);
    if root.is_none() {
        skip("this test needs Debian's postgresql");
    }
    root
}
