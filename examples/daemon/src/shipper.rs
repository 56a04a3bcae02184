//! Copies each line that a task writes to the ledger, once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use piton::status::Job;
use piton::{Agent, LogChunk, LogOptions, LogPosition, Updates};
use tokio::task::JoinSet;

use crate::Result;
use crate::ledger::{Entry, Ledger, LogName};

/// A longer line is shipped in parts.
const MAX_HELD_BYTES: usize = 1 << 20;

pub struct Shipper {
    ledger: Arc<Ledger>,
    /// Where earlier daemons stopped.
    shipped: BTreeMap<LogName, LogPosition>,
    followed: BTreeSet<LogName>,
    copies: JoinSet<Result>,
}

impl Shipper {
    pub fn new(ledger: Arc<Ledger>, shipped: BTreeMap<LogName, LogPosition>) -> Self {
        Self { ledger, shipped, followed: BTreeSet::new(), copies: JoinSet::new() }
    }

    /// Follows the logs of each task that has started, unless it does already.
    pub fn follow(&mut self, agent: &Agent, job: &Job) -> Result {
        for alloc in &job.allocations {
            for (task, _) in alloc.task_states.iter().filter(|(_, it)| it.start_time > 0) {
                for (stderr, options) in
                    [(false, LogOptions::stdout()), (true, LogOptions::stderr())]
                {
                    let log = LogName { allocation: alloc.id.clone(), task: task.clone(), stderr };
                    if self.followed.insert(log.clone()) {
                        let position = self.shipped.get(&log).copied().unwrap_or_default();
                        let chunks =
                            agent.logs(&alloc.id, task, options.from(position).follow())?;
                        self.copies.spawn(copy(chunks, log, self.ledger.clone()));
                    }
                }
            }
        }
        Ok(())
    }

    /// Waits for the end of every log.
    pub async fn finish(self) -> Result {
        self.copies.join_all().await.into_iter().collect()
    }
}

/// A chunk may end within a line, and is then held back with its position.
async fn copy(
    mut chunks: Updates<piton::Result<LogChunk>>,
    log: LogName,
    ledger: Arc<Ledger>,
) -> Result {
    let (mut held, mut position) = (Vec::new(), LogPosition::default());
    let ship = |held: &mut Vec<u8>, position| {
        let lines: Vec<_> =
            String::from_utf8_lossy(&std::mem::take(held)).lines().map(Into::into).collect();
        if lines.is_empty() {
            Ok(())
        } else {
            ledger.append(&Entry::Lines { log: log.clone(), lines, position })
        }
    };
    while let Some(chunk) = chunks.next().await.transpose()? {
        if chunk.gap {
            ship(&mut held, position)?;
            ledger.append(&Entry::MissedLines { log: log.clone(), position: chunk.position })?;
        }
        held.extend(chunk.data);
        position = chunk.position;
        if held.ends_with(b"\n") || held.len() > MAX_HELD_BYTES {
            ship(&mut held, position)?;
        }
    }
    Ok(ship(&mut held, position)?)
}
