//! Deploys, schedules, and seeing what is going on.

mod browser;
mod canaries;
mod dispatch;
mod guides;
mod periodic;
mod rollouts;
mod status;
mod ui;
mod versions;

use serde_json::Value;

use crate::harness::{Agent, Alloc, Job, Machine, Ran, wait_until};

const IDLE: &str = "exec sleep 1000";

/// An `update` block that asks for little patience, with more settings.
fn update(settings: &str) -> String {
    let usual = [("min_healthy_time", "100ms"), ("healthy_deadline", "1m")];
    let usual = usual.iter().filter(|(name, _)| !settings.contains(name));
    let usual = String::from_iter(usual.map(|(name, time)| format!("{name} = {time:?}\n")));
    format!("update {{\n{usual}{settings}\n}}")
}

/// The service `web`, in a version that differs only by a variable.
fn web(version: u32, count: u32, settings: &str) -> Job {
    let job = Job::service("web", IDLE).in_task(&format!("env {{ V = \"v{version}\" }}"));
    job.in_group(&format!("count = {count}")).in_group(&update(settings))
}

/// `job run`, to its end.
fn deploy(agent: &Agent, job: &str) -> Ran {
    agent.with_file(&["job", "run"], job)
}

/// The job's allocations that hold a place, oldest first.
fn holders(agent: &Agent, job: &str) -> Vec<Alloc> {
    agent.allocs(job).into_iter().filter(|it| it.0["DesiredStatus"] == "run").collect()
}

fn versions_of(allocs: &[Alloc]) -> Vec<u64> {
    allocs.iter().map(|it| it.0["JobVersion"].as_u64().unwrap()).collect()
}

fn ids(allocs: &[Alloc]) -> Vec<&str> {
    allocs.iter().map(Alloc::id).collect()
}

/// Waits until the deployment of a version of `web` satisfies `holds`.
#[track_caller]
fn wait_for_deployment(agent: &Agent, version: u64, holds: impl Fn(&Value) -> bool) -> Value {
    let look = || {
        let all = agent.json(&["job", "deployments", "web"]);
        all.as_array().unwrap().iter().find(|it| it["JobVersion"] == version).cloned()
    };
    wait_until(look, |found| found.as_ref().is_some_and(&holds)).unwrap()
}

/// The ids of the jobs that this one has launched.
fn children(agent: &Agent, parent: &str) -> Vec<String> {
    let jobs = agent.json(&["job", "status"]);
    let own = jobs.as_array().unwrap().iter().filter(|it| it["ParentID"] == parent);
    own.map(|it| it["ID"].as_str().unwrap().to_owned()).collect()
}
