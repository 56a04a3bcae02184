//! Volumes and plugins, through races, failing plugins, crashes and reboots.

mod catalog;
mod chaos;
mod claims;
mod collecting;
mod errors;
mod hooks;
mod modes;
mod paths;
mod plugins;
mod promises;
mod quirks;
mod restarts;
mod rig;
mod snapshots;
mod state;
mod stuck;
mod sweep;

use crate::harness::Job;
use crate::scripted::Kind::{self, *};

const SINGLE: &str = "single-node-writer";
const SHARED: &str = "multi-node-multi-writer";
const IDLE: &str = "exec sleep 1000";

/// The calls of one use of a volume.
const CYCLE: [Kind; 6] = [Attach, Stage, Publish, Unpublish, Unstage, Detach];

/// A service that only holds a volume.
fn user(id: &str, volume: &str, mode: &str) -> Job {
    Job::service(id, IDLE).volume(volume, mode)
}

/// A script that waits until the test has made this file.
fn until(file: &str) -> String {
    format!("until [ -e {file} ]; do sleep 0.05; done")
}

/// A service that writes `up` to its volume. Told to stop, it writes `stopping`, waits for `go`,
/// and writes `last`.
fn slow_stopper(id: &str, volume: &str) -> Job {
    let last_words = format!("echo > stopping; {}; echo words > last; exit", until("go"));
    let script = format!("cd /{volume}; trap '{last_words}' INT; echo > up; sleep 1000 & wait");
    Job::service(id, &script).volume(volume, SINGLE).in_task("kill_timeout = \"30s\"")
}

/// Adds the poststop task `after`, which appends a line to the volume's file `after`.
fn with_poststop(job: Job, volume: &str) -> Job {
    let rest = format!("lifecycle {{ hook = \"poststop\" }}\n{}", Job::mount(volume));
    job.task("after", &format!("echo ran >> /{volume}/after"), &rest)
}
