//! One file of JSON lines. Each line holds a record and the position that follows it, so the two
//! are stored together or not at all.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use piton::LogPosition;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Usage(Usage),
    MissedEvents { event: u64, missed: u64 },
    Lines { log: LogName, lines: Vec<String>, position: LogPosition },
    MissedLines { log: LogName, position: LogPosition },
}

/// One run of a task. Times are Unix nanoseconds.
#[derive(Serialize, Deserialize)]
pub struct Usage {
    pub event: u64,
    pub allocation: String,
    pub task: String,
    pub started: i64,
    /// `None` if the machine went down under it. Its code and its usage then say nothing either.
    pub ended: Option<i64>,
    pub code: i32,
    pub cpu_nanos: i64,
    pub peak_memory_bytes: u64,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogName {
    pub allocation: String,
    pub task: String,
    pub stderr: bool,
}

/// How far the ledger has come.
#[derive(Default)]
pub struct Progress {
    pub event: u64,
    pub logs: BTreeMap<LogName, LogPosition>,
}

pub struct Ledger(Mutex<File>);

impl Ledger {
    pub fn open(path: &Path) -> io::Result<(Self, Progress)> {
        let mut file = File::options().read(true).append(true).create(true).open(path)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        // A crash may have torn the last line.
        bytes.truncate(bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1));
        file.set_len(bytes.len() as u64)?;

        let mut progress = Progress::default();
        for entry in serde_json::Deserializer::from_slice(&bytes).into_iter() {
            match entry? {
                Entry::Usage(Usage { event, .. }) | Entry::MissedEvents { event, .. } => {
                    progress.event = event
                }
                Entry::Lines { log, position, .. } | Entry::MissedLines { log, position } => {
                    progress.logs.insert(log, position);
                }
            }
        }
        Ok((Self(Mutex::new(file)), progress))
    }

    pub fn append(&self, entry: &Entry) -> io::Result<()> {
        let line = serde_json::to_string(entry)? + "\n";
        tokio::task::block_in_place(|| {
            let mut file = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            let length = file.metadata()?.len();
            // A full disk must not leave half a line for the next one to follow.
            file.write_all(line.as_bytes()).inspect_err(|_| _ = file.set_len(length))?;
            file.sync_data()
        })
    }
}
