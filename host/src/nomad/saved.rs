//! What the driver remembers of a Nomad allocation. A new field needs `#[serde(default)]`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::translate::Order;
use crate::runner::TaskState;
use crate::spec::id::{AllocId, TaskName};
use crate::spec::job::Job;
use crate::store::Record;

/// A task's variables and arguments may hold secrets, so they are not here. Nomad has them, and
/// hands them back for each task that it recovers.
#[derive(Serialize, Deserialize)]
pub struct Saved {
    pub id: AllocId,
    pub index: u32,
    /// The hook registry's generation when the allocation began.
    pub generation: u64,
    /// Nomad's directory for it.
    pub dir: PathBuf,
    /// With the tasks that Nomad has asked for so far.
    pub job: Job,
    pub stage: Stage,
    /// Whether Nomad gave a task its API socket, whose removal then tells that it is finished.
    pub had_socket: bool,
    pub tasks: BTreeMap<TaskName, SavedTask>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub enum Stage {
    /// `prerun` has yet to succeed, or its effects are being undone.
    Preparing,
    /// In this [`crate::os::boot_epoch`].
    Prepared(String),
    /// `postrun` is over.
    Ended,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SavedTask {
    /// Nomad's id for the latest run.
    pub run_id: String,
    pub state: TaskState,
    /// How Nomad asked for the run to end.
    pub kill: Option<Kill>,
    /// Why the run did not start, or why a hook ended it.
    pub problem: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Kill {
    pub signal: Option<i32>,
    pub timeout: Duration,
}

impl Saved {
    pub fn new(order: &Order, generation: u64) -> Self {
        Self {
            id: order.alloc.clone(),
            index: order.index,
            generation,
            dir: order.given.alloc_dir.clone().into(),
            job: without_secrets(order.job(None)),
            stage: Stage::Preparing,
            had_socket: false,
            tasks: BTreeMap::new(),
        }
    }
}

impl Record for Saved {
    const TABLE: &'static str = "nomad-allocs";

    fn key(&self) -> String {
        self.id.to_string()
    }
}

/// Nomad may have filled these in from a secret.
pub fn without_secrets(mut job: Job) -> Job {
    for task in job.groups.iter_mut().flat_map(|group| &mut group.tasks) {
        task.config.args.clear();
        if let Some(container) = &mut task.config.container {
            (container.auth, container.entrypoint) = (None, None);
        }
    }
    job
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runner::TaskPhase;

    /// The fixture stands for what released drivers have stored, so it never changes.
    #[test]
    fn records_of_format_1_are_read() {
        let saved: Saved = serde_json::from_str(include_str!("testdata/saved-v1.json")).unwrap();
        assert!(saved.stage == Stage::Prepared("epoch".into()) && saved.had_socket);
        let others: [Stage; 2] = serde_json::from_str(r#"["Preparing", "Ended"]"#).unwrap();
        assert!(others == [Stage::Preparing, Stage::Ended]);

        let group = &saved.job.groups[0];
        assert_eq!(group.volumes["data"].source, "/srv/db");
        assert_eq!(group.tasks[0].config.container.as_ref().unwrap().image, "postgres:17");
        let SavedTask { run_id, state, kill, problem } = &saved.tasks[&group.tasks[0].name];
        assert_eq!((&**run_id, problem.as_deref()), ("run-2", Some("a hook ended it")));
        assert_eq!(state.phase, TaskPhase::Killing { restart: None, warned: true });
        let Kill { signal, timeout } = kill.unwrap();
        assert_eq!((signal, timeout), (Some(libc::SIGTERM), Duration::from_secs(5)));
    }
}
