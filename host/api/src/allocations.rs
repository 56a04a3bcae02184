//! The calls that read allocations.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use piton_driver::LogStream;
use piton_driver::logs::{self, Piece, Reading};
use piton_lifecycle::{AllocPhase, Allocation, TaskPhase};
use piton_spec::id::TaskName;
use tokio_util::sync::CancellationToken;

use crate::error::{Error, ErrorKind, Result};
use crate::proto::api;
use crate::{Agent, Updates, prefix, status};

impl Agent {
    /// An allocation of any namespace, by its id or a unique prefix.
    pub fn allocation(&self, id: &str) -> Result<api::Allocation> {
        Ok(self.describe(&self.alloc(id)?))
    }

    /// What a task has written to stdout and goes on to write, until it has ended for good. If
    /// rotation overtakes the reader, an error stands for the missing part, and the rest follows.
    pub fn stdout(&self, allocation: &str, task: &str) -> Result<Updates<Result<Vec<u8>>>> {
        self.output(allocation, task, LogStream::Stdout, Reading::Whole)
    }

    /// Like [`Agent::stdout`], for stderr.
    pub fn stderr(&self, allocation: &str, task: &str) -> Result<Updates<Result<Vec<u8>>>> {
        self.output(allocation, task, LogStream::Stderr, Reading::Whole)
    }

    pub(crate) fn output(
        &self,
        allocation: &str,
        task: &str,
        stream: LogStream,
        reading: Reading,
    ) -> Result<Updates<Result<Vec<u8>>>> {
        let pieces = self.logs(allocation, task, stream, true, reading)?;
        Ok(Updates::new(pieces.map(|piece| match piece? {
            Piece::Data(data) => Ok(data.into()),
            Piece::Gap => Err(ErrorKind::NotFound.because(Piece::GAP_ADVICE)),
        })))
    }

    pub(super) fn logs(
        &self,
        allocation: &str,
        task: &str,
        stream: LogStream,
        follow: bool,
        reading: Reading,
    ) -> Result<Updates<Result<Piece>>> {
        let alloc = self.alloc(allocation)?;
        let task = task_of(&alloc, task)?;
        let until = CancellationToken::new();
        let held = alloc.hold_logs();
        let pieces = logs::follow(&alloc.scope().dir.logs(), &task, stream, reading, until.clone());
        let pieces = pieces.inspect(move |_| _ = &held);
        let mut changes = self.node().bus.changes();
        let ending = stream::once(async move {
            while follow && !has_ended(&alloc, &task) && changes.changed().await.is_ok() {}
            until.cancel();
        });
        let no_items = ending.flat_map(|()| stream::empty());
        Ok(self.until_shutdown(stream::select(no_items, pieces.map_err(Error::of))))
    }

    pub(super) fn alloc(&self, id: &str) -> Result<Arc<Allocation>> {
        prefix::find("allocation", id, self.shared.core.table.allocs(), |alloc| alloc.id()).map_err(
            |error| match error.kind() {
                kind @ ErrorKind::NotFound => {
                    kind.because(format_args!("{error}; `piton job status JOB` lists a job's"))
                }
                _ => error,
            },
        )
    }

    pub(super) fn describe(&self, alloc: &Arc<Allocation>) -> api::Allocation {
        let job = self.shared.core.table.job(&alloc.placement().job.header.key());
        status::jobs::allocation(alloc, job.as_ref())
    }
}

fn has_ended(alloc: &Allocation, task: &TaskName) -> bool {
    let state = alloc.state();
    state.phase >= AllocPhase::Ended
        || state.tasks.get(task).is_none_or(|it| it.phase == TaskPhase::Dead)
}

/// The task of this name. An empty name stands for the only main task.
pub fn task_of(alloc: &Allocation, name: &str) -> Result<TaskName> {
    let placement = alloc.placement();
    let mut main = placement.group().tasks.iter().filter(|task| task.lifecycle.is_none());
    let task = match (name, main.next(), main.next()) {
        ("", Some(only), None) => return Ok(only.name.clone()),
        ("", ..) => alloc.task(None).map_err(|why| ErrorKind::Invalid.because(why)),
        _ => alloc.task(Some(name)).map_err(|why| ErrorKind::NotFound.because(why)),
    };
    Ok(task?.spec.name.clone())
}
