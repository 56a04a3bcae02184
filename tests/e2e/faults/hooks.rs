//! A hook that waits, lags or comes and goes harms nothing else.

use super::*;

#[test]
fn a_notice_that_waits_holds_up_no_restart_and_gives_up() {
    let forever = json!([{ "do": "retry", "message": "not yet" }]);
    let actions = json!({ "restore": forever, "alloc-update": forever });
    let mut agent = Agent::start(&probe("slow", "cleanup_wait = \"1h\"", actions.clone()));
    let job = Job::service("job", IDLE).in_group(ONCE_MORE);
    let pid = agent.run_job(&job.hcl(), "running").pid();
    agent.kill();
    agent.resume();
    agent.machine.sh(&format!("kill -9 {pid}"));
    agent.wait_for("job", |it| ![0, pid].contains(&it.pid()));

    agent.configure(&probe("slow", "cleanup_wait = \"100ms\"", actions));
    agent.cli(&["hook", "reload"]).ok();
    agent.submit(&job.in_job("priority = 7").hcl());
    agent.wait_for("job", |it| it.has_event(&["alloc-update", "still waiting after"]));
}

#[test]
fn a_slow_background_hook_drops_calls_and_holds_up_no_gc() {
    let rest = "background = true\ntimeout = \"1h\"";
    let agent = Agent::start(&probe("slow", rest, json!({ "exited": [{ "do": "sleep" }] })));
    let job = Job::batch("job", "exit 1").in_group("restart {\nattempts = 40\ndelay = \"1ms\"\n}");
    agent.run_job(&job.hcl(), "failed");
    let hooks = agent.json(&["hook", "list"]);
    let slow = hooks.as_array().unwrap().iter().find(|it| it["Name"] == "slow").unwrap();
    assert!(slow["Dropped"].as_u64().unwrap() > 0, "{slow}");
    assert_eq!(agent.json(&["system", "gc"])["Allocations"], 0);
}

#[test]
fn reloads_under_an_old_allocation_keep_only_what_may_still_clean_up() {
    let agent = Agent::start("");
    agent.run_job(&Job::service("job", IDLE).hcl(), "running");
    let pid = agent.pid();
    let mapped_after = |reloads: std::ops::Range<u32>| {
        for n in reloads {
            let actions = json!({ "postrun": [{ "do": "event", "message": format!("bye {n}") }] });
            agent.configure(&probe("hook", "", actions));
            agent.cli(&["hook", "reload"]).ok();
        }
        let maps = agent.machine.read(format!("/proc/{pid}/maps"));
        maps.lines().filter(|it| it.ends_with(".cwasm") && it.contains(" r-xp ")).count()
    };
    assert_eq!(mapped_after(0..2), mapped_after(2..20));
    agent.configure("");
    agent.cli(&["hook", "reload"]).ok();
    agent.stop("job");
    assert!(agent.wait_for_alloc("job", "complete").has_event(&["bye 19"]));
}

#[test]
fn a_tick_that_falls_due_while_its_hook_is_off_comes_when_it_is_back() {
    let ticking = |word: &str| {
        let tick = json!({ "do": "request-tick", "ms": 20 });
        let actions =
            json!({ "poststart": [tick], "tick": [{ "do": "event", "message": word }, tick] });
        probe("hook", "", actions)
    };
    let agent = Agent::start(&ticking("before"));
    agent.run_job(&Job::service("job", IDLE).hcl(), "running");
    agent.wait_for("job", |it| it.has_event(&["before"]));
    for config in [String::new(), ticking("after")] {
        agent.run_job(&Job::batch("pause", "sleep 0.1").hcl(), "complete");
        agent.configure(&config);
        agent.cli(&["hook", "reload"]).ok();
    }
    agent.wait_for("job", |it| it.has_event(&["after"]));
}

#[test]
fn a_compiler_that_is_killed_is_not_run_again_inside_the_agent() {
    let mut agent = Agent::start("");
    // A custom section makes it a component that no cache has.
    let mut component =
        std::fs::read(crate::harness::in_checkout("tests/fixtures/probe.wasm")).unwrap();
    component.extend([0, 37, 36].into_iter().chain(uuid::Uuid::new_v4().to_string().into_bytes()));
    agent.machine.write("new.wasm", component);
    agent.configure("hook \"new\" { source = \"new.wasm\" }");
    std::thread::scope(|scope| {
        let reload = scope.spawn(|| agent.cli(&["hook", "reload"]));
        let compiler = || agent.machine.processes().into_iter().find(|it| it.1 == "piton-compile");
        agent.machine.sh(&format!("kill -9 {}", wait_until(compiler, Option::is_some).unwrap().0));
        reload.join().unwrap().fails_with(&["its compiler ended", "SIGKILL"]);
    });
    agent.terminate();
}
