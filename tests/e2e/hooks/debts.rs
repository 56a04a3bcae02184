//! Cleanups that the agent remembers.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use piton_testing::http::Message;
use piton_testing::proxy::Proxy;
use serde_json::{Value, json};

use super::manual::example;
use super::{IDLE, debts, explorer, run};
use crate::harness::{Agent, Job, server, wait_until};

/// A server that answers 503 until the flag is set.
fn down() -> (Proxy, Arc<AtomicBool>) {
    let is_up = Arc::new(AtomicBool::new(false));
    let flag = is_up.clone();
    (server(move |_| Message::response(if flag.load(SeqCst) { 200 } else { 503 })), is_up)
}

/// A hook that records debts at `point`, and settles each with a request to `/<name>`.
fn debtor(name: &str, service: &Proxy, point: &str, owes: Value) -> String {
    let rest = format!("cleanup_wait = \"50ms\"\ngrant {{ http = [{:?}] }}", service.address);
    let settle = json!([["http", format!("http://{}/{name}", service.address)]]);
    explorer(name, &rest, json!({ point: owes, "settle": settle }))
}

#[test]
fn a_debt_holds_through_a_crash_its_hooks_removal_and_gc_and_holds_back_no_other() {
    let ((stuck, is_up), sound) = (down(), server(|_| Message::response(200)));
    let owes = |name| {
        json!([["owe", name, "allocation-end"], ["owe", "dropped", "now"], ["cancel", "dropped"]])
    };
    let mut agent = Agent::start(
        &(debtor("d", &stuck, "prerun", owes("stuck"))
            + &debtor("d-", &sound, "prerun", owes("sound"))),
    );
    let alloc = run(&agent, &Job::service("d-", IDLE), "running");
    assert_eq!(
        (alloc.0["Debts"][0]["Due"].as_str(), sound.requests("/").len()),
        (Some("allocation-end"), 0)
    );

    agent.configure("");
    agent.cli(&["hook", "reload"]).ok();
    agent.cli(&["job", "stop", "--purge", "d-"]).ok();
    wait_until(|| debts(&agent), |names| names == &["stuck"]);
    agent.cli(&["system", "gc"]).ok();
    agent.kill();
    agent.resume();
    wait_until(|| agent.alloc(alloc.id()), |it| it.0["Debts"][0]["LastError"] == "it answered 503");
    assert!(agent.cli(&["alloc", "status", alloc.id()]).ok().contains("it answered 503"));

    is_up.store(true, SeqCst);
    wait_until(|| debts(&agent), Vec::is_empty);
    agent.cli(&["system", "gc"]).ok();
    assert_eq!(agent.json(&["alloc", "status"]), json!([]));
}

#[test]
fn a_debt_of_the_node_outlasts_its_hook_and_can_be_written_off() {
    let (service, _) = down();
    let mut agent =
        Agent::start(&debtor("n", &service, "node-tick", json!([["owe", "lock", "now"]])));
    service.wait_for("/n");
    agent.kill();
    agent.configure("");
    agent.resume();
    agent.cli(&["system", "gc"]).ok();
    let before = service.requests("/n").len();
    wait_until(|| service.requests("/n").len(), |now| *now > before + 1);

    let id = agent.json(&["debt", "list"])[0]["ID"].as_str().unwrap().to_owned();
    agent.cli(&["debt", "write-off", &id[..4]]).fails_with(&["no debt"]);
    agent.cli(&["debt", "write-off", &id]).ok();
    agent.kill();
    agent.resume();
    assert_eq!(debts(&agent), [""; 0]);
}

#[test]
fn a_tasks_debt_falls_due_at_each_exit_and_when_its_start_fails() {
    let service = server(|_| Message::response(200));
    let owes = json!([["owe", "run", "task-exit"]]);
    let fails = json!([["owe", "run", "task-exit"], ["fail", "no"]]);
    let agent = Agent::start(
        &(debtor("t", &service, "prestart", owes) + &debtor("f", &service, "prestart", fails)),
    );
    let alloc = run(&agent, &Job::service("t", IDLE), "running");
    assert_eq!(service.requests("/t").len(), 0);
    agent.cli(&["alloc", "restart", alloc.id()]).ok();
    agent.wait_for("t", |it| {
        it.task("main")["Restarts"] == 1 && it.task("main")["State"] == "running"
    });
    assert_eq!((service.requests("/t").len(), debts(&agent)), (1, vec!["run".to_owned()]));
    run(&agent, &Job::batch("f", "true"), "failed");
    service.wait_for("/f");
}

#[test]
fn notify_delivers_each_notice_through_a_failing_webhook_and_a_crash() {
    let (webhook, is_up) = down();
    let mut agent = Agent::start(&example("notify", &webhook.address));
    let alloc = run(&agent, &Job::batch("job", "exit 3"), "failed");
    agent.kill();
    let failed = webhook.requests("/").len();
    is_up.store(true, SeqCst);
    agent.resume();
    wait_until(|| debts(&agent), Vec::is_empty);
    let posts = webhook.requests("/").split_off(failed);
    let ids =
        posts.iter().map(|post| serde_json::from_slice::<Value>(&post.body).unwrap()["id"].clone());
    let mut ids: Vec<_> = ids.collect();
    ids.dedup();
    assert_eq!(
        ids,
        ["task_exited", "task_failed"].map(|event| json!(format!("{}/{event}/main/0", alloc.id())))
    );
}
