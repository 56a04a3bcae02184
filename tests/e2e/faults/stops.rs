//! A stop always ends.

use super::*;

const POSTSTOP: &str = "lifecycle { hook = \"poststop\" }";

#[test]
fn a_failing_poststop_task_runs_out_of_attempts_and_a_hanging_one_yields_to_force() {
    let agent = Agent::start("");
    let policy =
        "restart {\nattempts = 1\ndelay = \"20ms\"\ninterval = \"1h\"\nmode = \"delay\"\n}";
    let failing = Job::service("failing", IDLE).task("after", "exit 1", POSTSTOP).in_group(policy);
    agent.run_job(&failing.hcl(), "running");
    agent.stop("failing");
    assert_eq!(agent.wait_for_alloc("failing", "failed").task("after")["Restarts"], 1);

    agent.run_job(&Job::service("hanging", IDLE).task("after", IDLE, POSTSTOP).hcl(), "running");
    agent.cli(&["job", "stop", "--detach", "hanging"]).ok();
    agent.wait_for("hanging", |it| it.task("after")["State"] == "running");
    assert!(agent.cli(&["alloc", "status"]).ok().contains("waiting: after to exit"));
    agent.cli(&["job", "stop", "--force", "hanging"]).ok();
    agent.assert_drains_clean();
}

#[test]
fn a_stopped_supervisor_is_woken_and_its_task_gets_its_signal() {
    let mut agent = Agent::start("");
    for (id, restart) in [("first", false), ("second", true)] {
        let job = Job::service(id, "trap 'echo bye; exit' INT; echo up; sleep 1000 & wait");
        let alloc = agent.run_job(&job.in_task("kill_timeout = \"1h\"").hcl(), "running");
        agent.wait_for_log(&alloc, "up");
        agent.machine.sh(&format!("kill -STOP $(cut -d' ' -f4 /proc/{}/stat)", alloc.pid()));
        if restart {
            agent.kill();
            agent.resume();
        }
        agent.stop(id);
        assert_eq!(agent.logs(&alloc), "up\nbye\n");
    }
    agent.assert_drains_clean();
}

#[test]
fn a_task_is_stopped_though_its_files_vanish_under_a_running_agent() {
    let agent = Agent::start("");
    let alloc = agent.run_job(&Job::service("job", IDLE).hcl(), "running");
    agent.machine.sh("rm -r data/run/*");
    agent.stop("job");
    assert!(!agent.machine.is_running(alloc.pid()));
}

#[test]
fn a_start_that_hangs_on_a_mount_holds_up_nothing_and_is_stopped() {
    if !needs_root("a mount that never answers") {
        return;
    }
    let machine = Machine::new();
    let config = format!("host_volume \"hung\" {{ path = {:?} }}", machine.path("hung/inside"));
    let mut agent = Agent::start_on(machine, &config);
    let mount = "mkdir hung; exec 7<>/dev/fuse; \
                 mount -i -t fuse -o fd=7,rootmode=40000,user_id=0,group_id=0,allow_other hung hung; \
                 sleep 1000 >/dev/null 2>&1 & echo $!";
    let holder = agent.machine.sh(mount);
    let volume = "volume \"v\" {\ntype = \"host\"\nsource = \"hung\"\n}";
    let stuck = |id| Job::service(id, IDLE).in_group(volume).in_task(&Job::mount("v")).hcl();
    let inits =
        |agent: &Agent| agent.machine.processes().iter().filter(|it| it.1 == "piton-init").count();
    agent.submit(&stuck("adopted"));
    wait_until(|| inits(&agent), |count| *count == 1);
    agent.terminate();
    agent.resume();
    agent.submit(&stuck("new"));
    wait_until(|| inits(&agent), |count| *count == 2);
    agent.run_job(&Job::batch("other", "true").hcl(), "complete");
    agent.cli(&["system", "drain"]).ok();
    agent.machine.sh(&format!("kill {holder}"));
    agent.assert_drains_clean();
}

#[test]
fn an_agent_with_fewer_descriptors_than_tasks_stops_them_and_says_what_to_raise() {
    let mut agent = Agent::start("");
    agent.with_file(&["job", "run"], &Job::service("job", IDLE).in_group("count = 120").hcl()).ok();
    agent.restart_within("ulimit -n 100; exec PITON");
    agent.stop("job");
    assert!(agent.log().contains("raise LimitNOFILE"));
    assert!(agent.allocs("job").iter().all(|it| it.status() == "complete"));
    agent.assert_drains_clean();
}

#[test]
fn directories_that_a_task_removed_are_made_again() {
    let agent = Agent::start("tasks { allow_privileged = true }");
    let script =
        "if [ -e /local/ran ]; then ls /alloc; else touch /local/ran; rm -rf /alloc/*; exit 1; fi";
    let job = Job::batch("job", script).in_task("user = \"root\"").in_group(ONCE_MORE);
    assert_eq!(agent.logs(&agent.run_job(&job.hcl(), "complete")), "data\nlogs\ntmp\n");
}

#[test]
fn a_job_that_keeps_the_disk_full_is_stopped_and_collected_after_a_clean_restart() {
    let machine = Machine::new();
    machine.sh("mkdir data; mount -t tmpfs -o size=24m,mode=711 tmpfs data");
    let mut agent = Agent::start_on(machine, "");
    let fill = "while :; do cat /dev/zero >> /local/fill 2>/dev/null; done";
    agent.run_job(&Job::service("job", fill).hcl(), "running");
    wait_until(|| agent.machine.sh("stat -f -c %a data"), |free| free == "0\n");
    for _ in 0..2 {
        agent.terminate();
        agent.resume();
    }
    agent.cli(&["job", "stop", "job"]).ok();
    agent.cli(&["system", "gc"]).ok();
    agent.run_job(&Job::batch("next", "true").hcl(), "complete");
}

#[test]
fn the_bundled_plugin_starts_on_a_full_disk_to_delete_a_volume() {
    let machine = Machine::new();
    machine.sh("mkdir data; mount -t tmpfs -o size=24m,mode=711 tmpfs data");
    let agent = Agent::start_on(machine, "");
    let file = crate::harness::volume_file("v", "local", "single-node-writer", "");
    agent.with_file(&["volume", "create"], &file).ok();
    agent.cli(&["job", "stop", "piton-csi-local"]).ok();
    agent.machine.sh("cd data/csi-local/volumes/*/data; ! cat /dev/zero > fill");
    agent.cli(&["volume", "delete", "v"]).ok();
    agent.run_job(&Job::batch("next", "true").hcl(), "complete");
}

#[test]
fn a_template_that_meets_a_full_disk_names_the_space_and_follows_the_restart_policy() {
    let agent = Agent::start("");
    let job = Job::batch("job", "true")
        .in_task("template {\ndata = \"x\"\ndestination = \"secrets/f\"\n}")
        .in_task("resources { secrets = 1 }")
        .task(
            "first",
            "until [ -e /alloc/go ]; do sleep 0.05; done",
            "lifecycle { hook = \"prestart\" }",
        )
        .in_group("restart {\nattempts = 1000\ndelay = \"50ms\"\n}");
    let dir = format!("data/alloc/{}", agent.run_job(&job.hcl(), "running").id());
    agent.machine.sh(&format!("! cat /dev/zero > {dir}/main/secrets/fill; touch {dir}/alloc/go"));
    agent.wait_for("job", |it| it.has_event(&["Restarting", "no space is left"]));
    agent.machine.sh(&format!("rm {dir}/main/secrets/fill"));
    agent.wait_for_alloc("job", "complete");
}

#[test]
fn a_drain_for_a_shutdown_ends_with_the_reboot_and_an_operators_does_not() {
    let mut agent = Agent::start("");
    let first = agent.run_job(&Job::service("job", IDLE).hcl(), "running");
    agent.cli(&["system", "drain", "--until-reboot"]).ok();
    agent.kill();
    agent.resume();
    let other = Job::batch("other", "true").hcl();
    agent.with_file(&["job", "run"], &other).fails_with(&["draining"]);
    agent.reboot();
    agent.resume();
    agent.wait_for("job", |it| it.id() != first.id() && it.status() == "running");

    agent.cli(&["system", "drain"]).ok();
    agent.cli(&["system", "drain", "--until-reboot"]).ok();
    agent.reboot();
    agent.resume();
    agent.with_file(&["job", "run"], &other).fails_with(&["draining"]);
}
