//! Passes on what happens during `piton run`: events to stderr, and each task's output to its stream.

use futures::FutureExt;
use tokio::sync::{Mutex, mpsc};
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::agent::LOCAL_PLUGIN_JOB;
use crate::cli::events::in_brief;
use crate::cli::failure::{Failure, Outcome};
use crate::cli::out::{Stream, TaskOutput};
use crate::proto::api::{Allocation, Event};
use crate::report::EventKind;
use crate::spec::Keyword;
use crate::{Agent, Updates};

pub struct Echo {
    agent: Agent,
    copies: TaskTracker,
    finishing: CancellationToken,
    failed: mpsc::UnboundedSender<Failure>,
    failures: Mutex<mpsc::UnboundedReceiver<Failure>>,
}

impl Echo {
    pub fn start(agent: &Agent) -> Self {
        let (copies, finishing) = (TaskTracker::new(), CancellationToken::new());
        let (mut events, finished) = (agent.events(), finishing.clone());
        copies.spawn(async move {
            while let Some(Some(event)) = finished.run_until_cancelled(events.next()).await {
                tell(&event);
            }
            while let Some(Some(event)) = events.next().now_or_never() {
                tell(&event);
            }
        });
        let (failed, failures) = mpsc::unbounded_channel();
        Self { agent: agent.clone(), copies, finishing, failed, failures: Mutex::new(failures) }
    }

    pub fn output_of(&self, alloc: &Allocation) -> Outcome {
        for task in alloc.task_states.keys() {
            self.copy(self.agent.stdout(&alloc.id, task)?, Stream::Stdout);
            self.copy(self.agent.stderr(&alloc.id, task)?, Stream::Stderr);
        }
        Ok(())
    }

    fn copy(&self, mut chunks: Updates<crate::Result<Vec<u8>>>, to: Stream) {
        let failed = self.failed.clone();
        let copying = async move {
            let mut output = TaskOutput::new(to);
            while let Some(chunk) = chunks.next().await.transpose()? {
                // A slow reader must not hold up the agent's threads.
                block_in_place(|| output.write(&chunk))?;
            }
            Ok(())
        };
        self.copies.spawn(copying.map(move |outcome| outcome.or_else(|why| failed.send(why))));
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
    let is_trouble = EventKind::from_word(&event.r#type).is_some_and(EventKind::is_trouble);
    if event.job_id != LOCAL_PLUGIN_JOB || is_trouble {
        block_in_place(|| Stream::Stderr.note(&in_brief(event)));
    }
}
