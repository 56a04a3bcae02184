//! An upgrade in place from the previous release, under running tasks.

use super::storage::{assert_prods_data_stays_prods, in_prod_db};
use super::*;
use crate::harness::{Machine, binary, needs_root, previous_release, wait_until};

#[test]
fn tasks_keep_their_processes_and_later_restart_on_their_data_behind_closed_gates() {
    let Some(old) = previous_release().filter(|_| needs_root("another user")) else { return };
    let mut agent = Agent::start_with(old, Machine::new(), "");
    create(&agent, "v", "capacity_max = \"16MiB\"").ok();
    create(&agent, "db", "namespace = \"prod\"").ok();
    in_prod_db(&agent, "touch /db/file");
    let script = format!(
        "umask 077; echo run >> /v/runs; echo $(cat /v/runs) $(grep -c Seccomp:.2 /proc/self/status); {IDLE}"
    );
    let job = Job::service("job", &script)
        .volume("v", SINGLE)
        .in_task("resources { memory = 300 }")
        .hcl();
    let alloc = agent.run_job(&job, "running");
    agent.wait_for_log(&alloc, "run 0\n");
    let snapshot = agent.json(&["volume", "snapshot", "create", "v", "old"])["ID"].take();
    let beat = "while echo >> $NOMAD_TASK_DIR/beats; do sleep 0.05; done";
    let raw =
        agent.run_job(&Job::service("raw", beat).raw().in_task("user = \"4242\"").hcl(), "running");
    let root =
        agent.run_job(&Job::service("root", IDLE).in_task("user = \"root\"").hcl(), "running");
    let read_log = format!("cat data/alloc/{}/alloc/logs/main.stdout.0", alloc.id());
    as_user(&agent, 4243, &read_log).ok();

    agent.terminate();
    agent.binary = binary();
    agent.resume();
    for before in [&alloc, &raw, &root] {
        assert_eq!(agent.alloc(before.id()).pid(), before.pid());
    }
    as_user(&agent, 4243, &read_log).fails_with(&["Permission denied"]);
    let beats = || agent.machine.read(format!("data/alloc/{}/main/local/beats", raw.id())).len();
    let so_far = beats();
    wait_until(beats, |now| *now > so_far + 1);
    assert!(agent.alloc(root.id()).has_event(&["Job Refused", "next start", "allow_privileged"]));
    assert!(submit(&agent, &job).ok().contains("is unchanged"));

    agent.cli(&["volume", "snapshot", "create", "v", "old"]).fails_with(&["holds earlier data"]);
    create(&agent, "new", "capacity_max = \"16MiB\"").ok();
    let overflow = in_volume(&agent, "new", "! head -c 17M /dev/zero 2>&1 > big");
    assert!(overflow.contains("No space left"), "the old plugin still serves");
    create(&agent, "restored", &format!("snapshot_id = {snapshot}")).ok();
    assert_eq!(in_volume(&agent, "restored", "cat runs"), "run\n");
    assert_prods_data_stays_prods(&agent);

    agent.cli(&["alloc", "restart", alloc.id()]).ok();
    agent.wait_for_log(&alloc, "run run 1\n");
    agent.assert_drains_clean();
}

#[test]
fn a_crash_leaves_a_migration_whole_or_absent_and_the_old_release_says_which() {
    let Some(old) = previous_release() else { return };
    for (crash_at, is_migrated) in [("0", false), ("1", true)] {
        let mut agent = Agent::start_with(old.clone(), Machine::new(), "");
        agent.run_job(&Job::batch("job", "echo ran").hcl(), "complete");
        agent.terminate();
        agent.binary = binary();
        agent.machine.write("crash", crash_at);
        Ran::of(&mut agent.command());
        assert!(agent.machine.read("crash").contains("migration"));

        agent.binary = old.clone();
        if is_migrated {
            Ran::of(&mut agent.command()).fails_with(&["has format 2", "newer Piton"]);
        } else {
            agent.resume();
            agent.terminate();
        }
        agent.binary = binary();
        agent.resume();
        assert_eq!(agent.logs(&agent.wait_for_alloc("job", "complete")), "ran\n");
    }
}
