//! What the command line needs of the agent in its own process, beyond the library's API.

use std::time::Duration;

use piton_driver::LogStream;
use piton_driver::logs::Reading;
use piton_os::sync::blocking;
use piton_parser::{JobDraft, JobText};

use crate::proto::api::{Event, SubmitJobResponse};
use crate::{Agent, Error, LogOptions, Result, Updates};

pub struct Internal<'a>(pub &'a Agent);

impl Internal<'_> {
    /// Checks a job as this agent's hooks would have it.
    pub async fn read(&self, text: JobText) -> Result<JobDraft> {
        let owned = self.0.node().hooks.owners().owned();
        let draft = blocking(move || text.read_despite_problems(owned)).await.map_err(Error::of)?;
        self.0.validate_draft(&draft).await.map(|_| draft)
    }

    /// With `piped`, none of its tasks' output is rotated away unread.
    pub async fn submit(&self, job: JobDraft, piped: bool) -> Result<SubmitJobResponse> {
        self.0.submit_draft(job, piped).await
    }

    /// The events from now on, without waiting for the disk.
    pub fn live_events(&self) -> Updates<Event> {
        self.0.deliver(self.0.node().bus.live())
    }

    /// Follows a piped log, and removes its files as they are read.
    pub fn consume(
        &self,
        alloc: &str,
        task: &str,
        stream: LogStream,
    ) -> Result<Updates<Result<Vec<u8>>>> {
        self.0.output(alloc, task, LogOptions { stream, follow: true, reading: Reading::Consuming })
    }

    /// Calls `act` each time that nothing has changed for a while, from now until the shutdown.
    pub fn whenever_quiet(&self, quiet_for: Duration, act: fn()) {
        let mut changes = self.0.node().bus.changes();
        self.0.node().spawn(async move {
            loop {
                // It sleeps through a burst, and is not woken by each change in it.
                tokio::time::sleep(quiet_for).await;
                if !changes.has_changed().unwrap_or(false) {
                    act();
                }
                if changes.changed().await.is_err() {
                    return;
                }
            }
        });
    }

    pub async fn collect(&self, images_unused_for: Duration) -> Result<()> {
        self.0.collect(images_unused_for).await.map(drop)
    }
}
