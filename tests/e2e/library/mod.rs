//! The library as an embedder uses it, and the streams that resume.

mod agent;
mod config;
mod daemon;
mod interfaces;
mod streams;

use std::path::Path;

use piton::config::{Config, Hook};
use piton::{Agent, Builder, JobSource, Updates};

use crate::harness::{cache_dir, in_checkout};

fn agent_in(dir: &Path) -> Builder {
    Agent::builder(dir).cache_dir(cache_dir())
}

/// The probe, which does what `actions` says.
fn with_probe(hook: Hook, actions: serde_json::Value) -> Config {
    let source = in_checkout("tests/fixtures/probe.wasm");
    Config::new().hook("probe", hook.source(source.to_str().unwrap()).config(actions).unwrap())
}

/// The batch job `j`, whose task `t` runs a script on the host.
fn job(count: u32, script: &str) -> JobSource {
    let text = r#"
        variable "count" { type = number }
        variable "script" {}
        job "j" {
          type = "batch"
          group "g" {
            count = var.count
            task "t" {
              driver = "raw_exec"
              config {
                command = "/bin/sh"
                args    = ["-c", var.script]
              }
            }
          }
        }"#;
    JobSource::from(text).var("count", count.to_string()).var("script", script)
}

async fn all<T>(mut updates: Updates<T>) -> Vec<T> {
    let mut all = Vec::new();
    while let Some(item) = updates.next().await {
        all.push(item);
    }
    all
}

/// The stdout of the job's first allocation, once the job is done.
async fn output(agent: &Agent) -> String {
    let job = agent.wait_for_job("j").await.unwrap();
    let chunks = all(agent.stdout(&job.allocations[0].id, "").unwrap()).await;
    String::from_utf8(chunks.into_iter().flat_map(Result::unwrap).collect()).unwrap()
}

async fn until_running(agent: &Agent) -> piton::status::Job {
    let mut updates = agent.watch_job("j");
    loop {
        let job = updates.next().await.unwrap().unwrap();
        if job.allocations.iter().all(|it| it.task_states["t"].pid > 0) {
            return job;
        }
    }
}
