//! With an empty config, success means that it happened, and nothing leaks.

mod containers;
mod database;
mod manual;
mod outcomes;
mod output;
mod privacy;
mod sandbox;
mod storage;
mod upgrade;

use crate::harness::{Agent, Job, Ran, volume_file};

const IDLE: &str = "exec sleep 1000";
const SINGLE: &str = "single-node-writer";
const PRIVILEGED: &str = "tasks { allow_privileged = true }";

/// What a batch job prints.
#[track_caller]
fn output(agent: &Agent, job: &Job) -> String {
    agent.logs(&agent.run_job(&job.hcl(), "complete"))
}

fn submit(agent: &Agent, job: &str) -> Ran {
    agent.with_file(&["job", "run", "--detach"], job)
}

/// Creates a volume on the bundled plugin. `rest` holds its file's other lines.
fn create(agent: &Agent, id: &str, rest: &str) -> Ran {
    agent.with_file(&["volume", "create"], &volume_file(id, "local", SINGLE, rest))
}

/// What a script prints in a volume.
#[track_caller]
fn in_volume(agent: &Agent, volume: &str, script: &str) -> String {
    let job = Job::batch(&format!("in-{volume}"), &format!("cd /{volume}; {script}"));
    output(agent, &job.volume(volume, SINGLE))
}

/// Runs a script on the agent's machine as another local user.
fn as_user(agent: &Agent, uid: u32, script: &str) -> Ran {
    let mut command = agent.machine.command("setpriv");
    command.args([&format!("--reuid={uid}"), &format!("--regid={uid}"), "--clear-groups"]);
    Ran::of(command.args(["sh", "-c", script]))
}
