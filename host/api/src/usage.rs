//! What running tasks use, and what failing ones last wrote. Both are read only when asked for.

use std::time::SystemTime;

use futures::{StreamExt, TryStreamExt, stream};

use piton_lifecycle::Allocation;

use crate::proto::api::{self, TaskUsage};
use crate::status::{self, nanos, time};
use crate::{Agent, LogChunk, LogOptions};

/// How many allocations are read at once.
const CONCURRENCY: usize = 4;

const STDERR_LINES: u64 = 5;
const MAX_STDERR_BYTES: usize = 2048;

/// How many failing tasks of one reply get their stderr.
const MAX_EXPLAINED: usize = 8;

impl Agent {
    /// What each of the namespace's tasks uses now, if it runs or is to run again.
    pub async fn usage(&self) -> Vec<TaskUsage> {
        let mut allocs = self.shared.placer.allocs();
        allocs.retain(|it| !it.has_ended() && self.covers(&it.placement().job.header.namespace));
        let each: Vec<_> = allocs.iter().map(|alloc| usage_of(alloc)).collect();
        stream::iter(each).buffered(CONCURRENCY).concat().await
    }

    /// Adds the last lines of stderr to failing tasks, those of the newest allocations first.
    pub(crate) async fn explain(&self, allocs: &mut [api::Allocation]) {
        let mut failing = Vec::new();
        for alloc in allocs.iter_mut().rev() {
            let tasks = alloc.task_states.iter_mut().filter(|(_, task)| task.failing);
            failing.extend(tasks.map(|(name, task)| (alloc.id.clone(), name.clone(), task)));
        }
        failing.truncate(MAX_EXPLAINED);
        for (alloc, name, task) in failing {
            let options = LogOptions::stderr().last_lines(STDERR_LINES);
            let Ok(pieces) = self.logs(&alloc, &name, options) else { continue };
            let keep_end = |mut end: Vec<u8>, chunk: LogChunk| {
                end.extend(chunk.data);
                end.drain(..end.len().saturating_sub(MAX_STDERR_BYTES));
                std::future::ready(Ok(end))
            };
            let end = pieces.try_fold(Vec::new(), keep_end).await.unwrap_or_default();
            task.last_stderr = String::from_utf8_lossy(&end).into();
        }
    }
}

async fn usage_of(alloc: &Allocation) -> Vec<TaskUsage> {
    let (placement, mut all) = (alloc.placement(), Vec::new());
    for spec in &placement.group().tasks {
        let state = alloc.state().task(&spec.name);
        if state.phase == piton_lifecycle::TaskPhase::Dead
            || state.started.is_none() && state.restarts == 0
        {
            continue;
        }
        let stats = match alloc.process(Some(&spec.name)) {
            Ok(process) => process.stats().await.ok(),
            Err(_) => None,
        };
        let limit_mb = spec.memory_max_mb().unwrap_or(spec.resources.memory_mb);
        all.push(TaskUsage {
            namespace: placement.job.header.namespace.to_string(),
            job_id: placement.job.header.id.to_string(),
            task_group: placement.group().name.to_string(),
            alloc_id: placement.id.to_string(),
            task: spec.name.to_string(),
            time: time(SystemTime::now()),
            cpu_time: stats.map_or(0, |it| nanos(it.cpu_time)),
            memory_bytes: stats.map_or(0, |it| it.memory_bytes),
            memory_limit_bytes: limit_mb << 20,
            restarts: state.restarts,
            health: status::jobs::task_health(alloc, &spec.name, &state).into(),
        });
    }
    all
}
