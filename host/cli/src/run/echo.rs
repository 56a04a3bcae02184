//! Passes on what happens during `piton run`: events to stderr, and each task's output to its stream.

use std::collections::BTreeSet;

use futures::FutureExt;
use piton_agent::LOCAL_PLUGIN_JOB;
use piton_api::proto::api::{Allocation, Event};
use piton_api::{Agent, Internal, Updates};
use piton_driver::LogStream;

use piton_state::report::EventKind;
use tokio::sync::{Mutex, mpsc};
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::events::in_brief;
use crate::failure::{Failure, Outcome};
use crate::out::{Stream, TaskOutput};

pub struct Echo {
    agent: Agent,
    /// The allocations whose output is passed on.
    shown: parking_lot::Mutex<BTreeSet<String>>,
    copies: TaskTracker,
    finishing: CancellationToken,
    failed: mpsc::UnboundedSender<Failure>,
    failures: Mutex<mpsc::UnboundedReceiver<Failure>>,
}

impl Echo {
    pub fn start(agent: &Agent) -> Self {
        let (copies, finishing) = (TaskTracker::new(), CancellationToken::new());
        let (mut events, finished) = (Internal(agent).live_events(), finishing.clone());
        copies.spawn(async move {
            while let Some(Some(event)) = finished.run_until_cancelled(events.next()).await {
                tell(&event);
            }
            while let Some(Some(event)) = events.next().now_or_never() {
                tell(&event);
            }
        });
        let (failed, failures) = mpsc::unbounded_channel();
        Self {
            agent: agent.clone(),
            shown: Default::default(),
            copies,
            finishing,
            failed,
            failures: Mutex::new(failures),
        }
    }

    pub fn has_shown(&self, alloc: &Allocation) -> bool {
        self.shown.lock().contains(&alloc.id)
    }

    /// Its tasks' logs are piped, so they wait for a slow reader as a pipe's writer does.
    pub fn output_of(&self, alloc: &Allocation) -> Outcome {
        self.shown.lock().insert(alloc.id.clone());
        for task in alloc.task_states.keys() {
            for (from, to) in
                [(LogStream::Stdout, Stream::Stdout), (LogStream::Stderr, Stream::Stderr)]
            {
                self.copy(Internal(&self.agent).consume(&alloc.id, task, from)?, to);
            }
        }
        Ok(())
    }

    fn copy(&self, mut chunks: Updates<piton_api::Result<Vec<u8>>>, to: Stream) {
        let failed = self.failed.clone();
        self.copies.spawn(async move {
            let mut output = Some(TaskOutput::new(to));
            // After a failure the rest is still read, so that the task can get to its end.
            while let Some(chunk) = chunks.next().await {
                let Some(open) = &mut output else { continue };
                // A slow reader must not hold up the agent's threads.
                let written =
                    chunk.map_err(Failure::from).and_then(|it| block_in_place(|| open.write(&it)));
                if let Err(why) = written {
                    _ = failed.send(why);
                    output = None;
                }
            }
        });
    }

    /// Resolves if some output cannot be passed on, as when its pipe is closed.
    pub async fn failure(&self) -> Failure {
        self.failures.lock().await.recv().await.unwrap_or(Failure::Disconnected)
    }

    /// Once the tasks have ended, waits until all that they wrote is passed on.
    pub async fn finish(&self) -> Outcome {
        self.finishing.cancel();
        self.copies.close();
        self.copies.wait().await;
        self.failures.lock().await.try_recv().map_or(Ok(()), Err)
    }
}

/// The bundled plugin is only worth a word when it is in trouble.
fn tell(event: &Event) {
    let is_trouble = event.r#type.parse::<EventKind>().ok().is_some_and(EventKind::is_trouble);
    if event.job_id != LOCAL_PLUGIN_JOB || is_trouble {
        block_in_place(|| Stream::Stderr.note(&in_brief(event)));
    }
}
