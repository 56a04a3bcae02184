//! What `piton run` needs of the agent in its own process, beyond the library's API.

use std::time::Duration;

use piton_driver::LogStream;
use piton_driver::logs::Reading;
use piton_parser::Parsed;
use piton_spec::job::Job;

use crate::proto::api::{Allocation, Span, SubmitJobResponse};
use crate::{Agent, Result, Updates};

pub struct Internal<'a>(pub &'a Agent);

impl Internal<'_> {
    pub async fn submit(&self, job: Parsed<Job>) -> Result<SubmitJobResponse> {
        self.0.submit_parsed(job).await
    }

    pub fn allocations(&self) -> Vec<Allocation> {
        self.0.allocations()
    }

    pub fn output(
        &self,
        alloc: &str,
        task: &str,
        stream: LogStream,
        reading: Reading,
    ) -> Result<Updates<Result<Vec<u8>>>> {
        self.0.output(alloc, task, stream, reading)
    }

    pub fn trace(&self, alloc: &str) -> Result<Vec<Span>> {
        self.0.trace(alloc)
    }

    pub async fn collect(&self, images_unused_for: Duration) -> Result<()> {
        self.0.collect(images_unused_for).await.map(drop)
    }
}
