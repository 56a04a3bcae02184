//! The calls that read allocations.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use tokio_util::sync::CancellationToken;

use super::error::{ErrorKind, Result};
use super::{Agent, Updates, prefix, status};
use crate::driver::LogStream;
use crate::driver::logs::{self, Piece, Reading};
use crate::proto::api::Allocation;
use crate::runner::{Alloc, Stage, TaskPhase};
use crate::spec::id::TaskName;

impl Agent {
    /// An allocation of any namespace, by its id or a unique prefix.
    pub fn allocation(&self, id: &str) -> Result<Allocation> {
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
        let pieces = logs::follow(&alloc.scope.dir.logs(), &task, stream, reading, until.clone());
        let pieces = pieces.inspect(move |_| _ = &held);
        let mut changes = self.node().bus.changes();
        let ending = stream::once(async move {
            while follow && !has_ended(&alloc, &task) && changes.changed().await.is_ok() {}
            until.cancel();
        });
        let no_items = ending.flat_map(|()| stream::empty());
        Ok(self.until_shutdown(stream::select(no_items, pieces.err_into())))
    }

    pub(super) fn alloc(&self, id: &str) -> Result<Arc<Alloc>> {
        prefix::find("allocation", id, self.shared.core.allocs(), |alloc| alloc.id()).map_err(
            |error| match error.kind() {
                kind @ ErrorKind::NotFound => {
                    kind.because(format_args!("{error}; `piton job status JOB` lists a job's"))
                }
                _ => error,
            },
        )
    }

    pub(super) fn describe(&self, alloc: &Arc<Alloc>) -> Allocation {
        let job = self.shared.core.job(&alloc.placement().job.header.key());
        status::jobs::allocation(alloc, job.as_ref())
    }
}

fn has_ended(alloc: &Alloc, task: &TaskName) -> bool {
    let state = alloc.state();
    state.stage >= Stage::Ended
        || state.tasks.get(task).is_none_or(|it| it.phase == TaskPhase::Dead)
}

/// The task of this name. An empty name stands for the only main task.
pub fn task_of(alloc: &Alloc, name: &str) -> Result<TaskName> {
    let placement = alloc.placement();
    let mut main = placement.group().tasks.iter().filter(|task| task.lifecycle.is_none());
    let task = match (name, main.next(), main.next()) {
        ("", Some(only), None) => return Ok(only.name.clone()),
        ("", ..) => alloc.task(None).map_err(|why| ErrorKind::Invalid.because(why)),
        _ => alloc.task(Some(name)).map_err(|why| ErrorKind::NotFound.because(why)),
    };
    Ok(task?.spec.name.clone())
}
