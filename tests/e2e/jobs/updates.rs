//! New versions of a job, drains and garbage collection.

use serde_json::json;

use super::IDLE;
use crate::harness::{Agent, Job, wait_until};

#[test]
fn an_unchanged_job_changes_nothing_and_a_changed_one_replaces_its_allocation() {
    let agent = Agent::start("");
    let job = |word: &str| Job::service("job", &format!("echo {word}; {IDLE}")).hcl();
    agent.submit(&job("one"));
    let first = agent.wait_for_alloc("job", "running");
    agent.submit(&job("one"));
    assert_eq!(agent.json(&["job", "status", "job"])["Version"], 0);

    agent.submit(&job("two"));
    let second = agent.wait_for_alloc("job", "running");
    agent.wait_for_log(&second, "two");
    let first = agent.alloc(first.id());
    assert_eq!((first.status(), &first.0["NextAllocation"]), ("complete", &json!(second.id())));
    assert!(first.0["FinishTime"].as_i64() <= second.task("main")["StartTime"].as_i64());
}

#[test]
fn a_new_count_leaves_the_other_allocations_running() {
    let agent = Agent::start("");
    let scale = |count: usize| {
        agent.submit(&Job::service("job", IDLE).in_group(&format!("count = {count}")).hcl());
        let live = || {
            agent
                .allocs("job")
                .into_iter()
                .filter(|it| it.status() != "complete")
                .collect::<Vec<_>>()
        };
        let all_up = |allocs: &Vec<crate::harness::Alloc>| {
            allocs.len() == count && allocs.iter().all(|it| it.status() == "running")
        };
        wait_until(live, all_up).iter().map(|alloc| alloc.pid()).collect::<Vec<_>>()
    };

    let two = scale(2);
    assert_eq!(scale(3)[..2], two);
    assert_eq!(scale(1), two[..1]);
}

#[test]
fn a_completed_batch_job_runs_again_only_when_it_is_submitted() {
    let mut agent = Agent::start("");
    let job = Job::batch("job", "true").hcl();
    agent.submit(&job);
    agent.wait_for_alloc("job", "complete");

    agent.kill();
    agent.resume();
    assert_eq!(agent.allocs("job").len(), 1);
    agent.submit(&job);
    assert_eq!(agent.allocs("job").len(), 2);
}

#[test]
fn forced_gc_removes_what_is_finished_and_nothing_else() {
    let agent = Agent::start("");
    agent.submit(&Job::batch("done", "true").hcl());
    let half = "test $NOMAD_ALLOC_INDEX = 0 || exec sleep 1000";
    agent.submit(&Job::batch("half", half).in_group("count = 2").hcl());
    let done = agent.wait_for_alloc("done", "complete");
    wait_until(|| agent.allocs("half"), |allocs| allocs[0].0["Released"] == true);

    agent.cli(&["system", "gc"]).ok();
    agent.cli(&["job", "status", "done"]).fails_with(&["no job"]);
    assert!(!agent.data("alloc").join(done.id()).exists());
    // Without its record, the allocation that completed would be run again.
    assert_eq!(agent.allocs("half").len(), 2);
}

#[test]
fn gc_runs_by_itself() {
    let agent = Agent::start("gc {\ninterval = \"1s\"\nkeep_for = \"1s\"\n}");
    agent.submit(&Job::batch("job", "true").hcl());

    wait_until(|| agent.json(&["alloc", "status"]), |allocs| *allocs == json!([]));
    assert_eq!(agent.json(&["job", "status"]), json!([]));
    assert_eq!(agent.machine.sh("find data/alloc data/run -mindepth 1"), "");
}

#[test]
fn a_drain_stops_everything_and_refuses_new_jobs_until_it_is_ended() {
    let agent = Agent::start("");
    agent.submit(&Job::service("job", IDLE).hcl());
    let first = agent.wait_for_alloc("job", "running");

    agent.assert_drains_clean();
    agent.with_file(&["job", "run"], &Job::batch("other", "true").hcl()).fails_with(&["draining"]);
    agent.cli(&["system", "drain", "--disable"]).ok();
    agent.wait_for("job", |alloc| alloc.id() != first.id() && alloc.status() == "running");
}

#[test]
fn a_batch_job_that_a_drain_interrupted_outlasts_gc_and_runs_again() {
    let agent = Agent::start("");
    agent.submit(&Job::batch("job", IDLE).hcl());
    let first = agent.wait_for_alloc("job", "running");

    agent.assert_drains_clean();
    agent.cli(&["system", "drain", "--disable"]).ok();
    agent.wait_for("job", |alloc| alloc.id() != first.id() && alloc.status() == "running");
}

#[test]
fn a_new_version_that_cannot_be_placed_leaves_the_old_one_running() {
    let agent = Agent::start("node { datacenter = \"east\" }");
    agent.submit(&Job::service("job", IDLE).hcl());
    agent.wait_for_alloc("job", "running");

    agent.submit(&Job::service("job", IDLE).in_job("datacenters = [\"eats\"]").hcl());
    assert_eq!(agent.allocs("job")[0].0["DesiredStatus"], "run");
}

#[test]
fn two_groups_can_trade_static_ports() {
    let agent = Agent::start("");
    let job = |ports: [u16; 2]| {
        let group = |(name, port)| {
            format!(
                "group {name:?} {{\nnetwork {{\nport \"p\" {{ static = {port} }}\n}}\n\
                 task \"main\" {{\ndriver = \"exec\"\n\
                 config {{\ncommand = \"sleep\"\nargs = [\"1000\"]\n}}\n}}\n}}\n"
            )
        };
        let groups: String = ["a", "b"].into_iter().zip(ports).map(group).collect();
        format!("job \"job\" {{\n{groups}}}\n")
    };
    agent.submit(&job([15001, 15002]));
    agent.submit(&job([15002, 15001]));

    let is_new = |it: &&crate::harness::Alloc| it.0["JobVersion"] == 1 && it.status() == "running";
    wait_until(|| agent.allocs("job"), |allocs| allocs.iter().filter(is_new).count() == 2);
}
