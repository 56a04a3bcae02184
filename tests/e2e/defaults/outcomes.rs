//! What exit code 0 and the word `complete` stand for.

use std::time::{SystemTime, UNIX_EPOCH};

use super::*;
use crate::harness::{Machine, binary, wait_until};

#[test]
fn a_finished_batch_job_runs_again_with_all_its_groups_and_a_running_one_does_not() {
    let agent = Agent::start("");
    let runs = agent.machine.path("runs");
    let job = Job::batch("backup", &format!("echo $NOMAD_ALLOC_INDEX >> {runs:?}")).raw();
    for count in [1, 1, 1, 2] {
        let job = job.clone().in_group(&format!("count = {count}"));
        agent.with_file(&["job", "run", "--wait"], &job.hcl()).ok();
    }
    assert_eq!(agent.machine.sh("sort runs | tr -d '\\n'"), "00001");

    let long = Job::batch("long", IDLE).hcl();
    agent.run_job(&long, "running");
    assert!(submit(&agent, &long).ok().contains("is unchanged"));
}

#[test]
fn a_prefix_stops_nothing_unless_a_person_confirms_it() {
    let agent = Agent::start("");
    agent.run_job(&Job::service("web", IDLE).hcl(), "running");
    let db = agent.run_job(&Job::service("web-db", IDLE).hcl(), "running");
    agent.cli(&["job", "stop", "--purge", "web"]).ok();

    let again =
        agent.cli(&["job", "stop", "--purge", "web"]).fails_with(&["\"web-db\"", "whole id"]);
    assert_eq!(again.code, Some(3));
    for verb in ["signal", "restart"] {
        agent.cli(&["alloc", verb, &db.id()[..7]]).fails_with(&["only a prefix"]);
    }
    let at_terminal = |answer: &str| {
        let stop = format!("{} job stop --address unix://data/piton.sock web", binary().display());
        agent.machine.sh(&format!("echo {answer} | script -qc '{stop}' /dev/null"))
    };
    assert!(at_terminal("n").contains("Stop job \"web-db\"? [y/N]"));
    assert_eq!(agent.wait_for_alloc("web-db", "running").pid(), db.pid());
    assert!(at_terminal("y").contains("is stopped"));
}

#[test]
fn a_task_that_ends_while_the_agent_is_down_has_its_true_times() {
    let mut agent = Agent::start("");
    let go = agent.machine.path("go");
    let job = Job::batch("job", &format!("until [ -e {go:?} ]; do sleep 0.05; done")).raw();
    agent.run_job(&job.hcl(), "running");
    agent.kill();
    agent.machine.write("go", "");
    wait_until(|| agent.machine.processes(), Vec::is_empty);
    let ended_by = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_nanos();
    agent.resume();

    let alloc = agent.wait_for_alloc("job", "complete");
    let events = alloc.0["Events"].as_array().unwrap();
    let terminated = events.iter().find(|event| event["Type"] == "Terminated").unwrap();
    for time in [&alloc.task("main")["FinishTime"], &alloc.0["FinishTime"], &terminated["Time"]] {
        assert!((1..ended_by).contains(&time.as_u64().unwrap().into()), "{alloc:#?}");
    }
}

#[test]
fn a_kill_timeout_is_honoured_or_refused_and_a_kill_at_its_end_shows() {
    let mut agent = Agent::start("");
    let job = |id, trap: &str, timeout: &str| {
        let job =
            Job::service(id, &format!("trap '{trap}' INT; echo up; while :; do sleep 0.05; done"));
        job.in_task(&format!("kill_timeout = {timeout:?}")).hcl()
    };
    let stopped = |id, trap, timeout| {
        agent.wait_for_log(&agent.run_job(&job(id, trap, timeout), "running"), "up");
        agent.stop(id);
        agent.wait_for_alloc(id, "complete")
    };
    let patient = stopped("patient", "exit", "2m");
    assert!(patient.has_event(&["SIGKILL follows in 2m"]), "{:#?}", patient.events());
    assert_eq!(patient.task("main")["LastExit"]["TimedOut"], false);
    let deaf = stopped("deaf", "", "100ms");
    assert!(deaf.has_event(&["Kill Timeout", "raise its kill_timeout"]), "{:#?}", deaf.events());
    assert!(agent.cli(&["alloc", "status", deaf.id()]).ok().contains("killed at its kill_timeout"));

    agent.terminate();
    agent.configure("tasks { max_kill_timeout = \"1m\" }");
    agent.resume();
    submit(&agent, &job("patient", "exit", "2m")).fails_with(&["2m", "max_kill_timeout"]);
}

#[test]
fn a_sticky_disk_outlasts_a_drain_and_gc_but_not_a_purge() {
    let agent = Agent::start("");
    let script = format!("echo run >> /alloc/data/runs; cat /alloc/data/runs; echo end; {IDLE}");
    let job = Job::service("job", &script).in_group("ephemeral_disk { sticky = true }").hcl();
    let runs = || agent.wait_for_log(&agent.wait_for_alloc("job", "running"), "end");
    agent.submit(&job);
    assert_eq!(runs(), "run\nend\n");

    agent.cli(&["system", "drain"]).ok();
    agent.cli(&["system", "gc"]).ok();
    agent.cli(&["system", "drain", "--disable"]).ok();
    agent.wait_for("job", |alloc| alloc.status() == "running");
    assert_eq!(runs(), "run\nrun\nend\n");
    assert_eq!(agent.json(&["system", "gc"])["Allocations"], 1);

    agent.cli(&["job", "stop", "--purge", "job"]).ok();
    agent.submit(&job);
    assert_eq!(runs(), "run\nend\n");
}

#[test]
fn a_drain_goes_on_through_a_crash_and_holds_until_it_is_ended() {
    let mut agent = Agent::start("");
    let script = "trap 'echo stopping' INT; echo up; until [ -e /local/go ]; do sleep 0.05; done";
    let alloc = agent
        .run_job(&Job::service("job", script).in_task("kill_timeout = \"1h\"").hcl(), "running");
    agent.wait_for_log(&alloc, "up");
    let mut drain =
        agent.client(&["system", "drain"]).stderr(std::process::Stdio::null()).spawn().unwrap();
    agent.wait_for_log(&alloc, "stopping");
    agent.kill();
    assert!(!drain.wait().unwrap().success());
    agent.machine.sh(&format!("touch data/alloc/{}/main/local/go", alloc.id()));

    for end in [Agent::terminate, Agent::kill] {
        agent.resume();
        submit(&agent, &Job::batch("new", "true").hcl()).fails_with(&["is draining"]);
        assert_eq!(agent.wait_for_alloc("job", "complete").id(), alloc.id());
        end(&mut agent);
    }
    agent.resume();
    agent.cli(&["system", "drain", "--disable"]).ok();
    agent.kill();
    agent.resume();
    agent.wait_for("job", |new| new.id() != alloc.id() && new.status() == "running");
}

#[test]
fn a_restart_keeps_an_edited_template_unless_the_job_or_a_new_result_says_otherwise() {
    let agent = Agent::start("");
    let second_run = |id, render: bool, source: &str, change: &str| {
        let script = format!(
            "[ -e /local/ran ] && exec sh -c 'cat /local/f; echo $A'; touch /local/ran; \
             echo A=edited > /local/f; {change}; exit 1"
        );
        let template = format!(
            "template {{\n{source}\ndestination = \"local/f\"\nenv = true\nperms = \"666\"\n}}"
        );
        let job = Job::batch(id, &script).in_task(&template);
        let restart =
            format!("restart {{\nattempts = 1\ndelay = \"1ms\"\nrender_templates = {render}\n}}");
        let before = "lifecycle { hook = \"prestart\" }";
        let job = job.in_group(&restart).task("first", "echo A=one > /alloc/data/source", before);
        let alloc = agent.run_job(&job.hcl(), "complete");
        agent.cli(&["alloc", "logs", alloc.id(), "main"]).ok()
    };
    let (data, source) = ("data = \"A=one\\n\"", "source = \"alloc/data/source\"");
    assert_eq!(second_run("kept", false, data, ":"), "A=edited\none\n");
    assert_eq!(second_run("asked", true, data, ":"), "A=one\none\n");
    assert_eq!(second_run("removed", false, data, "rm /local/f"), "A=one\none\n");
    assert_eq!(
        second_run("changed", false, source, "echo A=two > /alloc/data/source"),
        "A=two\ntwo\n"
    );
}

#[test]
fn a_write_that_would_not_outlast_a_restart_fails() {
    let agent = Agent::start(PRIVILEGED);
    let script = "mkdir /var 2>&1; echo 2>&1 > /file; touch /tmp/a /local/a /alloc/a";
    let shown = output(&agent, &Job::batch("job", script).in_task("user = \"root\""));
    assert_eq!(shown.matches("Read-only file system").count(), 2, "{shown}");
}

#[test]
fn a_job_is_refused_while_a_hook_that_it_needs_is_off() {
    let agent = Agent::start("");
    let template = "template {\ndata = \"x\"\ndestination = \"local/f\"\n}";
    let plugin = "csi_plugin {\nid = \"p\"\ntype = \"controller\"\n}";
    let templated = Job::service("job", IDLE).in_task(template);
    let running = agent.run_job(&templated.hcl(), "running");
    for (hook, setting, job) in [
        ("volume", "enabled = false", Job::batch("new", "true").volume("v", SINGLE)),
        ("csi", "enabled = false", Job::batch("new", "true").volume("v", SINGLE)),
        ("plugin-supervisor", "enabled = false", Job::service("new", IDLE).in_task(plugin)),
        ("template", "select { job = \"other\" }", templated.clone()),
        ("template", "enabled = false", templated),
    ] {
        agent.configure(&format!("hook {hook:?} {{\n{setting}\n}}"));
        agent.cli(&["hook", "reload"]).ok();
        submit(&agent, &job.hcl()).fails_with(&[&format!("hook {hook:?}"), "config"]);
    }
    agent.cli(&["alloc", "restart", running.id()]).ok();
    agent.wait_for("job", |alloc| alloc.has_event(&["Start Failed", "`template` needs the hook"]));
}

#[test]
fn without_cgroups_a_stated_limit_is_refused_and_a_default_one_is_not() {
    let machine = Machine::new();
    machine.sh("mount -t tmpfs -o ro tmpfs /sys/fs/cgroup");
    let agent = Agent::start_on(machine, "");
    let job = Job::batch("job", "echo ran");
    for (job, setting) in [
        (job.clone().in_task("resources { memory = 300 }"), "`memory`"),
        (job.clone().in_task("resources { cores = 1 }"), "`cores`"),
        (job.clone().in_config("pids_limit = 50"), "`pids_limit`"),
    ] {
        submit(&agent, &job.hcl()).fails_with(&[setting, "cannot be enforced", "Delegate=yes"]);
    }
    assert_eq!(output(&agent, &job.in_task("resources { secrets = 2 }")), "ran\n");
}

#[test]
fn a_static_port_goes_to_several_allocations_only_if_the_job_says_so() {
    let agent = Agent::start("");
    let job = |port: &str| {
        let network =
            format!("count = 2\nnetwork {{\nport \"p\" {{\nstatic = 4711\n{port}\n}}\n}}");
        Job::service("job", IDLE).in_group(&network).hcl()
    };
    submit(&agent, &job("")).fails_with(&["cannot all have port 4711"]);
    agent.with_file(&["job", "run"], &job("ignore_collision = true")).ok();
    assert_eq!(agent.allocs("job").len(), 2);
}

#[test]
fn a_reload_fails_for_settings_that_need_a_restart_and_still_swaps_the_hooks() {
    let agent = Agent::start("");
    agent.configure("tasks { allow_raw_exec = false }\nhook \"template\" { enabled = false }");
    agent.cli(&["hook", "reload"]).fails_with(&["not in effect", "restart the agent"]);
    assert!(!agent.cli(&["hook", "list"]).ok().contains("template"));
}

#[test]
fn without_root_a_raw_task_runs_as_the_agents_user_or_is_refused() {
    let machine = Machine::new();
    let run = |user: &str| {
        let job = Job::batch("job", "echo ran").raw().in_task(&format!("user = {user:?}"));
        machine.write("job.hcl", job.hcl());
        let mut run = machine.command("unshare");
        run.args(["--map-user=1000", "--map-group=1000", "--keep-caps"]).arg(binary());
        Ran::of(run.args(["run", "--data-dir", "data", "job.hcl"]))
    };
    run("nobody").fails_with(&["\"nobody\"", "remove `user`"]);
    assert_eq!(run("1000").ok(), "ran\n");
}

#[test]
fn a_sticky_disk_outlasts_an_allocation_that_could_not_take_it() {
    let agent = Agent::start("");
    let job = |script: &str| Job::batch("job", script).in_group("ephemeral_disk { sticky = true }");
    agent.run_job(&job("echo kept > /alloc/data/file").hcl(), "complete");
    // Nothing can be moved out of a mount of its own.
    agent.machine.sh("cd data/alloc; mount --bind * *");
    agent.run_job(&job("true").hcl(), "failed");
    agent.machine.sh("umount data/alloc/* 2>/dev/null || true");
    assert_eq!(output(&agent, &job("cat /alloc/data/file")), "kept\n");
}
