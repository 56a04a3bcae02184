//! Restarts of tasks, reschedules of allocations, and restarts of the agent.

use super::IDLE;
use crate::harness::{Agent, Job, Ran, wait_until};

const QUICK_RESTARTS: &str = "restart {\nattempts = 2\ndelay = \"10ms\"\ninterval = \"1h\"\n}";

#[test]
fn a_failing_task_is_restarted_until_its_attempts_are_used() {
    let agent = Agent::start("");
    agent.submit(&Job::batch("job", "echo ran; exit 7").in_group(QUICK_RESTARTS).hcl());

    let alloc = agent.wait_for_alloc("job", "failed");
    assert_eq!(agent.logs(&alloc), "ran\nran\nran\n");
    assert_eq!(alloc.task("main")["LastExit"]["Code"], 7);
}

#[test]
fn a_service_is_restarted_even_after_exit_0_and_a_batch_task_is_not() {
    let agent = Agent::start("");
    for kind in ["service", "system", "batch", "sysbatch"] {
        agent.submit(&Job::service(kind, "true").kind(kind).in_group(QUICK_RESTARTS).hcl());
    }
    for (kind, status, restarts) in [
        ("service", "failed", 2),
        ("system", "failed", 2),
        ("batch", "complete", 0),
        ("sysbatch", "complete", 0),
    ] {
        assert_eq!(agent.wait_for_alloc(kind, status).task("main")["Restarts"], restarts, "{kind}");
    }
}

#[test]
fn a_missing_program_fails_at_once_and_is_named() {
    let agent = Agent::start("");
    agent.submit(
        &Job::batch("job", "").in_group(QUICK_RESTARTS).hcl().replace("/bin/sh", "/bin/missing"),
    );

    let alloc = agent.wait_for_alloc("job", "failed");
    assert!(alloc.has_event(&["Start Failed", "/bin/missing"]), "{alloc:#?}");
    assert_eq!(alloc.task("main")["Restarts"], 0);
}

#[test]
fn a_failed_allocation_is_rescheduled_with_its_sticky_disk() {
    let agent = Agent::start("");
    let job =
        Job::batch("job", "echo try >> /alloc/data/tries; test $(wc -l < /alloc/data/tries) = 3")
            .in_group("reschedule {\nattempts = 2\ninterval = \"1h\"\ndelay = \"10ms\"\n}")
            .in_group("ephemeral_disk { sticky = true }");
    agent.submit(&job.hcl());

    agent.wait_for("job", |alloc| alloc.status() == "complete");
    let allocs = agent.allocs("job");
    assert_eq!(
        allocs.iter().map(|it| it.status()).collect::<Vec<_>>(),
        ["failed", "failed", "complete"]
    );
    assert_eq!(allocs[2].0["PreviousAllocation"], allocs[1].id());
}

#[test]
fn tasks_keep_running_through_sigterm_and_sigkill_of_the_agent() {
    let mut agent = Agent::start("");
    agent.submit(&Job::service("isolated", IDLE).hcl());
    agent.submit(&Job::service("raw", IDLE).raw().hcl());
    let pids =
        |agent: &Agent| ["isolated", "raw"].map(|job| agent.wait_for_alloc(job, "running").pid());
    let before = pids(&agent);

    for end in [Agent::terminate, Agent::kill] {
        end(&mut agent);
        assert!(before.iter().all(|pid| agent.machine.is_running(*pid)));
        agent.resume();
        assert_eq!(pids(&agent), before);
    }
    agent.assert_drains_clean();
}

#[test]
fn a_task_whose_supervisor_is_killed_does_not_live_on_beside_its_restart() {
    let agent = Agent::start("");
    agent.submit(&Job::service("job", IDLE).raw().in_group(QUICK_RESTARTS).hcl());
    let first = agent.wait_for_alloc("job", "running").pid();

    agent.machine.sh(&format!("kill -9 $(cut -d' ' -f4 /proc/{first}/stat)"));
    let alloc =
        agent.wait_for("job", |alloc| alloc.task("main")["Restarts"] == 1 && alloc.pid() != 0);
    assert!(alloc.has_event(&["Terminated", "lost"]), "{alloc:#?}");
    assert!(!agent.machine.is_running(first));
}

#[test]
fn a_second_agent_on_one_data_directory_is_refused_and_disturbs_nothing() {
    let agent = Agent::start("");

    Ran::of(&mut agent.command()).fails_with(&["another agent", "--data-dir"]);
    agent.submit(&Job::batch("job", "true").hcl());
    agent.wait_for_alloc("job", "complete");
}

#[test]
fn a_job_that_was_acknowledged_survives_a_kill_and_so_does_its_stop() {
    let mut agent = Agent::start("");
    agent.submit(&Job::service("job", IDLE).hcl());
    agent.kill();
    agent.resume();
    let pid = agent.wait_for_alloc("job", "running").pid();

    agent.cli(&["job", "stop", "--detach", "job"]).ok();
    agent.kill();
    agent.resume();
    agent.wait_for_alloc("job", "complete");
    wait_until(|| agent.machine.is_running(pid), |running| !running);
    assert_eq!(agent.allocs("job").len(), 1);
}
