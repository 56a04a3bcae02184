//! Jobs that launch on a schedule.

use std::time::{Duration, SystemTime};

use super::*;
use crate::harness::skip;

const EACH_SECOND: &str = "crons = [\"* * * * * * *\"]";

fn periodic(script: &str, settings: &str) -> Job {
    Job::batch("tick", script).in_job(&format!("periodic {{\n{settings}\n}}"))
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// The second of each launch, in order.
fn launches(agent: &Agent) -> Vec<u64> {
    let ids = children(agent, "tick");
    ids.iter().map(|id| id.split('-').nth(1).unwrap().parse().unwrap()).collect()
}

/// A schedule with these seconds alone.
fn only_at(seconds: &[u64]) -> String {
    let cron = |at: &u64| format!("{} {} {} * * * *", at % 60, at / 60 % 60, at / 3600 % 24);
    format!("crons = {:?}", Vec::from_iter(seconds.iter().map(cron)))
}

fn wait_past(second: u64) {
    wait_until(now, |now| *now > second);
}

#[test]
fn each_launch_is_a_job_that_knows_its_parent_and_is_collected() {
    let agent = Agent::start("");
    agent.cli(&["var", "put", "nomad/jobs/tick", "key=value"]).ok();
    let text = "{{ with nomadVar \"nomad/jobs/tick\" }}{{ .key }}{{ end }}";
    let job = periodic("echo $NOMAD_JOB_PARENT_ID $(cat /local/f)", EACH_SECOND)
        .in_task(&format!("template {{\ndestination = \"local/f\"\ndata = {text:?}\n}}"));
    assert!(deploy(&agent, &job.hcl()).ok().contains("launches next at"));
    let first = wait_until(|| children(&agent, "tick"), |all| all.len() >= 2).remove(0);
    assert_eq!(agent.logs(&agent.wait_for_alloc(&first, "complete")), "tick value\n");
    assert!(agent.cli(&["job", "status", "tick"]).ok().contains(&first));
    agent.cli(&["system", "gc"]).ok();
    assert!(!children(&agent, "tick").contains(&first));
    assert_eq!(agent.json(&["job", "status", "tick"])["Status"], "running");

    agent.cli(&["job", "stop", "tick"]).ok();
    let (stopped, made) = (now(), launches(&agent));
    wait_past(stopped + 1);
    assert_eq!(launches(&agent), made);
}

#[test]
fn launches_missed_while_the_agent_was_down_run_once_when_it_returns() {
    let mut agent = Agent::start("");
    let first = now() + 4;
    agent.submit(&periodic("true", &only_at(&[first, first + 1, first + 2])).hcl());
    agent.kill();
    wait_past(first + 2);
    for _ in 0..2 {
        agent.resume();
        agent.wait_for_alloc(
            &wait_until(|| children(&agent, "tick"), |all| !all.is_empty())[0],
            "complete",
        );
        assert_eq!(launches(&agent), [first + 2]);
        agent.kill();
    }
}

#[test]
fn a_crash_on_either_side_of_a_launchs_write_neither_loses_nor_doubles_it() {
    if !cfg!(debug_assertions) {
        return skip("only debug builds have crash points");
    }
    std::thread::scope(|scope| {
        for countdown in ["0", "1", "2"] {
            scope.spawn(move || {
                let mut agent = Agent::start("");
                let (due, log) = (now() + 4, agent.machine.path("log"));
                agent.submit(
                    &periodic(&format!("echo ran >> {log:?}"), &only_at(&[due])).raw().hcl(),
                );
                agent.machine.write("crash", countdown);
                wait_until(|| agent.has_exited(), |exited| *exited);
                agent.resume();
                wait_until(|| launches(&agent), |all| *all == [due]);
                agent.wait_for_alloc(&children(&agent, "tick")[0], "complete");
                agent.cli(&["system", "gc"]).ok();
                agent.terminate();
                agent.resume();
                std::thread::sleep(Duration::from_millis(300));
                assert_eq!(
                    (launches(&agent), agent.machine.read("log")),
                    (Vec::new(), "ran\n".into())
                );
            });
        }
    });
}

#[test]
fn prohibit_overlap_skips_launches_while_one_runs() {
    let agent = Agent::start("");
    agent.submit(&periodic(IDLE, &format!("{EACH_SECOND}\nprohibit_overlap = true")).hcl());
    wait_until(|| agent.log(), |log| log.matches("prohibits overlap").count() >= 2);
    let only = children(&agent, "tick");
    assert_eq!(only.len(), 1);
    agent.cli(&["job", "periodic", "force", "tick"]).fails_with(&["prohibits overlap"]);
    agent.stop(&only[0]);
    wait_until(|| children(&agent, "tick"), |all| all.len() == 2);
}

#[test]
fn a_forced_launch_runs_now_and_bad_schedules_are_refused() {
    let agent = Agent::start("");
    let job = |settings| periodic("echo ran; exit 7", settings).hcl();
    agent.submit(&job("cron = \"0 3 1 1 *\"\ntime_zone = \"Asia/Kolkata\""));
    let next = agent.json(&["job", "status", "tick"])["NextLaunchTime"].as_i64().unwrap();
    assert_eq!(next / 1_000_000_000 % 86_400, 21 * 3600 + 1800);
    for _ in 0..2 {
        assert_eq!(agent.cli(&["job", "periodic", "force", "--wait", "tick"]).code, Some(7));
    }
    assert_eq!(children(&agent, "tick").len(), 2);
    assert_eq!(agent.cli(&["alloc", "logs", "--job", "tick"]).ok(), "ran\n");

    deploy(&agent, &job("cron = \"61 * * * *\"")).fails_with(&["61 * * * *", "MINUTE"]);
    deploy(&agent, &job("cron = \"@daily\"\ntime_zone = \"Mars/Olympus\""))
        .fails_with(&["Mars/Olympus"]);
    deploy(&agent, &periodic("true", EACH_SECOND).kind("service").hcl()).fails_with(&["batch"]);
    agent.run_job(&Job::batch("busy", IDLE).hcl(), "running");
    deploy(&agent, &job(EACH_SECOND).replace("\"tick\"", "\"busy\""))
        .fails_with(&["stop it first"]);
    agent.cli(&["job", "periodic", "force", "busy"]).fails_with(&["not periodic"]);
}
