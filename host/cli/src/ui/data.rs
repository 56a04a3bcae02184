//! What the web view reads: the API's replies as JSON, and usage over time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use parking_lot::Mutex;
use piton_api::proto::api::{Allocation, AllocationRef, Empty, Job, ListRequest, LogsRequest};
use serde_json::{Value, json};

use crate::alloc::remark;
use crate::client::{Client, Options};
use crate::failure::{Failure, Outcome, exit};
use crate::top::{Sample, Sampler};

/// An agent that takes longer counts as unreachable.
const TIMEOUT: Duration = Duration::from_secs(8);

const SAMPLE_PAUSE: Duration = Duration::from_secs(2);
/// With many tasks, it rests this many times as long as a sample takes.
const REST_FACTOR: u32 = 20;
const MAX_SAMPLES: usize = 300;

const LOG_LINES: u32 = 500;
const MAX_LOG_BYTES: usize = 256 << 10;

/// A time, a percentage of one core, and bytes in use and at most.
type Point = (i64, f64, u64, u64);

pub struct Source {
    options: Options,
    /// By allocation, and then by task.
    usage: Mutex<BTreeMap<String, BTreeMap<String, VecDeque<Point>>>>,
}

fn everywhere() -> ListRequest {
    ListRequest { namespace: "*".into() }
}

impl Source {
    pub fn new(options: Options) -> Self {
        Self { options, usage: Mutex::default() }
    }

    pub async fn keep_sampling(&self) -> ! {
        let mut sampler = Sampler::default();
        loop {
            let began = Instant::now();
            let samples =
                self.ask(async |mut client| sampler.next(&mut client, everywhere()).await).await;
            let rest = samples.as_ref().map_or(Duration::ZERO, |_| began.elapsed() * REST_FACTOR);
            if let Ok(samples) = samples {
                let mut usage = self.usage.lock();
                let mut earlier = std::mem::take(&mut *usage);
                for Sample { usage: it, cpu_percent } in samples {
                    let known = earlier.remove(&it.alloc_id).unwrap_or_default();
                    let points =
                        usage.entry(it.alloc_id).or_insert(known).entry(it.task).or_default();
                    points.push_back((
                        it.time,
                        cpu_percent,
                        it.memory_bytes,
                        it.memory_limit_bytes,
                    ));
                    points.drain(..points.len().saturating_sub(MAX_SAMPLES));
                }
            }
            tokio::time::sleep(rest.max(SAMPLE_PAUSE)).await;
        }
    }

    /// Each question has a connection of its own, so that an agent may come and go.
    async fn ask<T>(&self, question: impl AsyncFnOnce(Client) -> Outcome<T>) -> Outcome<T> {
        let asked = async { question(self.options.connect().await?).await };
        tokio::time::timeout(TIMEOUT, asked).await.unwrap_or(Err(Failure::Disconnected))
    }
}

pub fn routes(token: &str) -> Router<Arc<Source>> {
    Router::new()
        .route(&format!("/{token}/api/state"), get(state))
        .route(&format!("/{token}/api/allocation/{{id}}"), get(allocation))
        .route(&format!("/{token}/api/log/{{id}}/{{task}}/{{stream}}"), get(log))
}

fn reply(outcome: Outcome<Value>) -> Response {
    match outcome {
        Ok(value) => {
            ([(header::CONTENT_TYPE, "application/json")], value.to_string()).into_response()
        }
        Err(failure) if failure.exit_code() == exit::NO_AGENT => {
            (StatusCode::SERVICE_UNAVAILABLE, failure.to_string()).into_response()
        }
        Err(failure) => (StatusCode::NOT_FOUND, failure.to_string()).into_response(),
    }
}

/// What lists show of it.
fn in_brief(alloc: &Allocation) -> Value {
    let tasks = || alloc.task_states.values();
    json!({
        "ID": alloc.id,
        "Name": alloc.name,
        "JobVersion": alloc.job_version,
        "DesiredStatus": alloc.desired_status,
        "ClientStatus": alloc.client_status,
        "Health": alloc.health,
        "Canary": alloc.canary,
        "Released": alloc.released,
        "CreateTime": alloc.create_time,
        "Failing": tasks().any(|task| task.failing),
        "Restarts": tasks().map(|task| u64::from(task.restarts)).sum::<u64>(),
        "Remark": remark(alloc),
    })
}

async fn state(State(source): State<Arc<Source>>) -> Response {
    let job = |mut job: Job| {
        let allocs: Value = std::mem::take(&mut job.allocations).iter().map(in_brief).collect();
        let mut job = json!(job);
        job["Allocations"] = allocs;
        job
    };
    let read = async |mut client: Client| {
        let mut plugins = client.list_plugins(Empty {}).await?.into_inner().plugins;
        plugins.iter_mut().for_each(|plugin| plugin.allocations.clear());
        Ok(json!({
            "Jobs": Value::from_iter(client.list_jobs(everywhere()).await?.into_inner().jobs.into_iter().map(job)),
            "Volumes": client.list_volumes(everywhere()).await?.into_inner().volumes,
            "Plugins": plugins,
            "Hooks": client.list_hooks(Empty {}).await?.into_inner().hooks,
            "Debts": client.list_debts(Empty {}).await?.into_inner().debts,
        }))
    };
    reply(source.ask(read).await)
}

async fn allocation(State(source): State<Arc<Source>>, Path(id): Path<String>) -> Response {
    let read = async |mut client: Client| {
        let alloc = client.get_allocation(AllocationRef { id }).await?.into_inner();
        let spans =
            client.get_trace(AllocationRef { id: alloc.id.clone() }).await?.into_inner().spans;
        let usage = source.usage.lock().get(&alloc.id).cloned().unwrap_or_default();
        Ok(json!({ "Remark": remark(&alloc), "Allocation": alloc, "Spans": spans, "Usage": usage }))
    };
    reply(source.ask(read).await)
}

async fn log(
    State(source): State<Arc<Source>>,
    Path((alloc_id, task, stream)): Path<(String, String, String)>,
) -> Response {
    let request = LogsRequest {
        from: String::new(),
        alloc_id,
        task,
        stderr: stream == "stderr",
        follow: false,
        tail_lines: Some(LOG_LINES),
    };
    let read = async |mut client: Client| {
        let (mut chunks, mut end) = (client.read_logs(request).await?.into_inner(), Vec::new());
        while let Some(chunk) = chunks.message().await? {
            end.extend(chunk.data);
            end.drain(..end.len().saturating_sub(MAX_LOG_BYTES));
        }
        Ok(String::from_utf8_lossy(&end).into())
    };
    reply(source.ask(read).await)
}
