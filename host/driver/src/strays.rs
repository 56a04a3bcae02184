//! Finds and ends a run whose files are missing or damaged, by the name that `ps` shows for it.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use rustix::process::{Signal, geteuid};

use crate::procfs::{self, ProcessId};
use crate::title::{GUARD_NAME, SUPERVISOR_NAME, title_of};

/// How long its task has to act on SIGTERM, and then each killed process to go.
const GRACE_PERIOD: Duration = Duration::from_secs(5);

#[derive(Default)]
struct Helpers {
    supervisors: Vec<ProcessId>,
    guards: Vec<ProcessId>,
}

/// The supervisors and guards that lived at one moment, by their title.
pub struct Census(BTreeMap<String, Helpers>);

impl Census {
    pub fn take() -> io::Result<Self> {
        let mut runs = BTreeMap::<_, Helpers>::new();
        for entry in fs::read_dir("/proc")? {
            let entry = entry?;
            let Some(pid) = entry.file_name().to_str().and_then(|it| it.parse().ok()) else {
                continue;
            };
            let is_ours = entry.metadata().is_ok_and(|it| it.uid() == geteuid().as_raw());
            let Some(process) = is_ours.then(|| ProcessId::find(pid)).flatten() else { continue };
            // Reading another program's arguments can hang on that program's memory.
            let name = fs::read_to_string(entry.path().join("comm")).unwrap_or_default();
            if !name.starts_with("piton-") {
                continue;
            }
            let line = fs::read_to_string(entry.path().join("cmdline")).unwrap_or_default();
            let Some((name, title)) = line.trim_end_matches('\0').split_once('\0') else {
                continue;
            };
            let helpers = runs.entry(title.to_owned()).or_default();
            match name {
                SUPERVISOR_NAME => helpers.supervisors.push(process),
                GUARD_NAME => helpers.guards.push(process),
                _ => {}
            }
        }
        Ok(Self(runs))
    }

    pub fn has(&self, run_dir: &Path) -> bool {
        self.0.contains_key(&title_of(run_dir))
    }

    /// Returns once no process of the run is left. A supervisor or a guard ends only after all its
    /// descendants, so they are killed last, and a guard never.
    pub fn end(&self, run_dir: &Path) -> io::Result<()> {
        let Some(Helpers { supervisors, guards }) = self.0.get(&title_of(run_dir)) else {
            return Ok(());
        };
        guards.iter().chain(supervisors).for_each(|helper| _ = helper.signal(Signal::CONT));
        for supervisor in supervisors {
            supervisor.signal(Signal::TERM);
            if supervisor.ends_within(GRACE_PERIOD) {
                continue;
            }
            let children = procfs::children(supervisor.pid).into_iter().filter_map(ProcessId::find);
            let children: Vec<_> = children.filter(|_| supervisor.exists()).collect();
            children.iter().for_each(|child| _ = child.signal(Signal::KILL));
            // One that reaps its children is at work, and the only sign that some are left.
            let is_stuck = || {
                children.iter().any(|it| it.is_zombie()) || children.iter().all(|it| !it.exists())
            };
            if !supervisor.ends_within(GRACE_PERIOD) && is_stuck() {
                supervisor.signal(Signal::KILL);
            }
            all_end(children.iter().chain([supervisor]))?;
        }
        all_end(guards)
    }
}

pub fn all_end<'a>(processes: impl IntoIterator<Item = &'a ProcessId>) -> io::Result<()> {
    match processes.into_iter().find(|process| !process.ends_within(GRACE_PERIOD)) {
        Some(ProcessId { pid, .. }) => Err(io::Error::new(
            io::ErrorKind::TimedOut,
            format!("process {pid} does not end, though it was killed; look for a hung mount"),
        )),
        None => Ok(()),
    }
}
