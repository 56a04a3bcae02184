//! The order in which tasks start and stop, and the points that hooks see on the way.

use serde_json::json;

use super::IDLE;
use crate::harness::{Agent, Alloc, Job, probe};

/// A task that notes its start and, at its kill signal, its end.
fn noting(name: &str) -> String {
    format!(
        "trap 'echo {name} stops >> /alloc/data/order; exit' INT; echo {name} >> /alloc/data/order; while :; do sleep 0.02; done"
    )
}

fn order(agent: &Agent, alloc: &Alloc) -> Vec<String> {
    let order = agent.machine.read(format!("data/alloc/{}/alloc/data/order", alloc.id()));
    order.lines().map(Into::into).collect()
}

fn lifecycle(hook: &str, sidecar: bool) -> String {
    format!("lifecycle {{\nhook = {hook:?}\nsidecar = {sidecar}\n}}")
}

#[test]
fn tasks_stop_leader_first_and_sidecars_last_and_then_poststop_runs() {
    let agent = Agent::start("");
    let job = Job::service("job", &noting("main"))
        .task(
            "init",
            "sleep 0.2; umask 0; echo init >> /alloc/data/order",
            &lifecycle("prestart", false),
        )
        .task(
            "sidecar",
            &format!("until test -e /alloc/data/order; do sleep 0.02; done; {}", noting("sidecar")),
            &lifecycle("prestart", true),
        )
        .task("leader", &noting("leader"), "leader = true")
        .task("last", "echo poststop >> /alloc/data/order", &lifecycle("poststop", false));
    agent.submit(&job.hcl());
    let alloc = agent.wait_for("job", |alloc| order(&agent, alloc).len() == 4);
    agent.stop("job");

    let order = order(&agent, &alloc);
    assert_eq!(order[0], "init");
    assert_eq!(order[4..], ["leader stops", "main stops", "sidecar stops", "poststop"]);
    assert_eq!(agent.alloc(alloc.id()).status(), "complete");
}

#[test]
fn a_poststart_task_follows_the_main_one_and_the_leaders_exit_stops_the_rest() {
    let agent = Agent::start("");
    let job = Job::batch("job", "until test -e /alloc/data/started; do sleep 0.02; done")
        .in_task("leader = true")
        .task("after", "touch /alloc/data/started", &lifecycle("poststart", false))
        .task("other", IDLE, "");
    agent.submit(&job.hcl());

    let alloc = agent.wait_for_alloc("job", "complete");
    assert!(alloc.task("after")["StartTime"].as_i64() > alloc.task("other")["StartTime"].as_i64());
    assert_eq!(alloc.task("other")["LastExit"]["Signal"], 2);
}

#[test]
fn a_failed_prestart_task_keeps_the_main_one_from_starting() {
    let agent = Agent::start("");
    agent.submit(
        &Job::service("job", IDLE).task("init", "exit 3", &lifecycle("prestart", false)).hcl(),
    );

    let alloc = agent.wait_for_alloc("job", "failed");
    assert_eq!(alloc.task("main")["StartTime"], 0);
    assert_eq!(alloc.0["Failure"], "task \"init\" failed: exit code 3");
}

#[test]
fn a_task_that_ignores_its_kill_signal_gets_sigkill_after_the_timeout() {
    let agent = Agent::start("");
    let job =
        Job::service("job", "trap 'echo got usr1' USR1; echo up; while :; do sleep 0.02; done")
            .in_task("kill_signal = \"SIGUSR1\"\nkill_timeout = \"2s\"\nshutdown_delay = \"10ms\"");
    agent.submit(&job.hcl());
    let alloc = agent.wait_for_alloc("job", "running");
    agent.wait_for_log(&alloc, "up");
    agent.stop("job");

    assert_eq!(agent.logs(&alloc), "up\ngot usr1\n");
    let alloc = agent.alloc(alloc.id());
    assert_eq!(alloc.task("main")["LastExit"]["Signal"], 9);
    assert!(alloc.has_event(&["shutdown_delay of 10ms"]));
}

#[test]
fn every_point_is_called_at_its_moment() {
    let hook = probe(
        "all",
        "",
        json!({
            "*": [{ "do": "log", "message": "at {point};" }],
            "poststart": [{ "do": "request-tick" }],
        }),
    );
    let mut agent = Agent::start(&hook);
    let points = |agent: &Agent| -> Vec<String> {
        let point = |line: &str| Some(line.split_once("\"at ")?.1.split_once(';')?.0.to_owned());
        agent.log().lines().filter_map(point).collect()
    };
    let mut seen = 0;
    let mut expect = |agent: &Agent, next: &[&str]| {
        let points =
            crate::harness::wait_until(|| points(agent), |it| it.len() >= seen + next.len());
        assert_eq!(points[seen..], *next);
        seen = points.len();
    };
    let job = Job::service("job", IDLE);

    agent.submit(&job.hcl());
    expect(&agent, &["admit", "prerun", "prestart", "poststart", "tick"]);
    agent.submit(&job.in_job("priority = 70").hcl());
    expect(&agent, &["admit", "alloc-update", "task-update"]);
    agent.cli(&["alloc", "restart", agent.allocs("job")[0].id()]).ok();
    expect(&agent, &["task-pre-kill", "exited", "task-restart", "prestart", "poststart", "tick"]);
    agent.terminate();
    agent.resume();
    expect(&agent, &["shutdown", "restore"]);
    agent.stop("job");
    expect(&agent, &["alloc-pre-kill", "task-pre-kill", "exited", "stop", "postrun"]);
    agent.cli(&["system", "gc"]).ok();
    expect(&agent, &["destroy"]);
}
