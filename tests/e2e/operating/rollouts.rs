//! Rolling updates.

use std::sync::atomic::{AtomicBool, Ordering};

use piton_testing::http::Message;
use piton_testing::proxy::{Action, Proxy};
use piton_testing::registry::TestRegistry;

use super::*;
use crate::harness::{eventually, skip, volume_file};
use crate::images::{container, versioned};

/// Two instances behind a check. Without a page, a version runs and answers 404.
fn site(page: Option<&str>) -> String {
    let write = page.map(|text| format!("echo {text} > /local/index.html;")).unwrap_or_default();
    let service = "service {\nname = \"web\"\nport = \"http\"\n\
        check {\ntype = \"http\"\npath = \"/\"\ninterval = \"200ms\"\ntimeout = \"10s\"\n}\n}";
    let deadline = if page.is_some() { "1m" } else { "3s" };
    let settings =
        format!("auto_revert = true\nmin_healthy_time = \"1s\"\nhealthy_deadline = {deadline:?}");
    Job::service("web", &format!("{write} exec busybox httpd -f -p $NOMAD_PORT_http -h /local"))
        .in_group("count = 2\nshutdown_delay = \"2s\"\nnetwork {\nport \"http\" {}\n}")
        .in_group(service)
        .in_group(&update(&settings))
        .hcl()
}

/// Passes each connection to the first instance that passes its check. Returns its address.
fn start_proxy(agent: &Agent) -> String {
    let text = "#!/bin/sh\n{{ range service \"web\" }}exec busybox nc {{ .Address }} {{ .Port }}\n{{ end }}";
    let template = format!(
        "template {{\ndestination = \"local/pass\"\nperms = \"755\"\nchange_mode = \"noop\"\ndata = {text:?}\n}}"
    );
    let job = Job::service("proxy", "exec busybox nc -ll -p $NOMAD_PORT_http -e /local/pass");
    let job = job.in_group("network {\nport \"http\" {}\n}").in_task(&template);
    format!("127.0.0.1:{}", agent.run_job(&job.hcl(), "running").0["Ports"]["http"])
}

fn get(address: &str) -> Result<String, String> {
    let reply = Message::request("GET", "/").send(address).map_err(|error| error.to_string())?;
    let body = String::from_utf8_lossy(&reply.body).trim().to_owned();
    if reply.is_success() { Ok(body) } else { Err(body) }
}

/// Ends the polling also if the test fails.
struct Done<'a>(&'a AtomicBool);

impl Drop for Done<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn no_request_fails_over_good_and_broken_rollouts_even_if_the_agent_is_killed() {
    let mut agent = Agent::start("");
    assert!(deploy(&agent, &site(Some("one"))).ok().contains("is deployed"));
    let (address, is_done) = (start_proxy(&agent), AtomicBool::new(false));
    eventually(|| get(&address));
    let log = agent.machine.path("agent.log");
    let agent_log_length = || std::fs::read_to_string(&log).unwrap().lines().count();
    let poll = || {
        let mut answers = Vec::new();
        while !is_done.load(Ordering::Relaxed) {
            answers.push(get(&address).map_err(|why| (why, agent_log_length())));
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        answers
    };
    let answers = std::thread::scope(|scope| {
        let (client, done) = (scope.spawn(poll), Done(&is_done));
        deploy(&agent, &site(Some("two"))).ok();
        let reverted = deploy(&agent, &site(None)).fails_with(&[
            "version 2 failed",
            "404",
            "back at version 1",
        ]);
        assert_eq!(reverted.code, Some(6));

        for (page, version, last) in [(Some("three"), 4, 4), (None, 5, 6)] {
            agent.submit(&site(page));
            // Once while the old allocation waits out its delay, and once while the new one is judged.
            agent.kill();
            agent.resume();
            let runs = |all: &Vec<Alloc>| {
                all.iter().any(|it| it.0["JobVersion"] == version && it.0["Up"] == true)
            };
            wait_until(|| agent.allocs("web"), runs);
            agent.kill();
            agent.resume();
            wait_for_deployment(&agent, last, |it| it["Status"] == "successful");
        }
        assert_eq!(get(&address).unwrap(), "three");
        drop(done);
        client.join().unwrap()
    });
    let failures: Vec<_> = answers.iter().filter_map(|it| it.as_ref().err()).collect();
    assert!(
        failures.is_empty(),
        "each with how many lines the log had: {failures:?}\n{}",
        agent.log()
    );
    let mut pages: Vec<_> = answers.into_iter().map(Result::unwrap).collect();
    pages.sort();
    pages.dedup();
    assert_eq!(pages, ["one", "three", "two"]);
    assert_eq!(versions_of(&holders(&agent, "web")), [6, 6]);
}

#[test]
fn no_more_than_max_parallel_are_down_and_a_service_rolls_without_an_update_block() {
    let agent = Agent::start("");
    deploy(&agent, &web(0, 5, "").hcl()).ok();
    agent.submit(
        &web(1, 5, "max_parallel = 2\nmin_healthy_time = \"5m\"\nhealthy_deadline = \"6m\"").hcl(),
    );
    assert_eq!(versions_of(&holders(&agent, "web")), [0, 0, 0, 1, 1]);

    let plain = |script| Job::service("plain", script).in_group("count = 2").hcl();
    assert!(deploy(&agent, &plain(IDLE)).ok().contains("has started"));
    wait_until(|| holders(&agent, "plain"), |all| all.iter().all(|it| it.0["Up"] == true));
    agent.submit(&plain("exec sleep 999"));
    assert_eq!(versions_of(&holders(&agent, "plain")), [0, 1]);

    deploy(&agent, &web(2, 5, "max_parallel = 0").hcl()).ok();
    assert_eq!(versions_of(&holders(&agent, "web")), [2; 5]);
    assert_eq!(wait_for_deployment(&agent, 1, |_| true)["Status"], "cancelled");
}

#[test]
fn a_broken_version_goes_no_further_and_its_failure_names_the_way_back() {
    let mut agent = Agent::start("");
    deploy(&agent, &web(0, 3, "").hcl()).ok();
    let before = holders(&agent, "web");
    let broken = web(1, 3, "").hcl().replace(IDLE, "exit 3").replace("100ms", "5s");
    let failed = deploy(&agent, &broken).fails_with(&["exit code 3", "piton job revert web 0"]);
    assert_eq!(failed.code, Some(6));
    agent.kill();
    agent.resume();
    assert_eq!(ids(&holders(&agent, "web")[..2]), ids(&before[1..]));
    assert!(agent.cli(&["job", "status"]).ok().contains("2/3"));

    assert!(agent.cli(&["job", "revert", "web", "0"]).ok().contains("is deployed"));
    let after = holders(&agent, "web");
    assert_eq!((ids(&after[..2]), versions_of(&after)), (ids(&before[1..]), vec![2; 3]));
}

#[test]
fn after_a_drain_a_version_that_failed_or_is_not_promoted_takes_no_further_place() {
    for (settings, command, versions) in
        [("", "/missing", [0, 0, 1]), ("canary = 1", "/bin/sh", [0, 0, 0])]
    {
        let mut agent = Agent::start("");
        deploy(&agent, &web(0, 3, "").hcl()).ok();
        agent.submit(&web(1, 3, settings).hcl().replace("/bin/sh", command));
        wait_for_deployment(&agent, 1, |it| {
            it["Status"] == "failed" || it["TaskGroups"]["group"]["HealthyAllocs"] == 1
        });
        agent.cli(&["system", "drain"]).ok();
        agent.cli(&["system", "gc"]).ok();
        agent.reboot();
        agent.resume();
        agent.cli(&["system", "drain", "--disable"]).ok();
        let ordinary = || {
            let mut all = holders(&agent, "web");
            all.retain(|it| it.0["Canary"] == false);
            all.sort_by_key(|it| it.0["JobVersion"].as_u64());
            all
        };
        let back = wait_until(ordinary, |all| all.len() == 3);
        assert_eq!(versions_of(&back), versions);
        agent.cli(&["alloc", "stop", back[0].id()]).ok();
        assert_eq!(versions_of(&ordinary()), versions);
    }
}

#[test]
fn an_allocation_that_fails_is_tried_again_until_the_progress_deadline() {
    let agent = Agent::start("");
    let retried =
        "reschedule {\ndelay = \"200ms\"\ndelay_function = \"constant\"\nunlimited = true\n}";
    let job = |script, settings| {
        let job = Job::service("web", script).raw().in_group(retried);
        job.in_group(&update(&format!("min_healthy_time = \"1s\"\n{settings}"))).hcl()
    };
    let mark = agent.machine.path("tried").display().to_string();
    let flaky = format!("test -e {mark} && {IDLE}; touch {mark}; exit 1");
    deploy(&agent, &job(&flaky, "")).ok();
    assert_eq!(agent.allocs("web").len(), 2);

    let deadlines = "healthy_deadline = \"2s\"\nprogress_deadline = \"3s\"";
    deploy(&agent, &job("exit 1", deadlines)).fails_with(&["version 1 failed", "exit code 1"]);
    assert!(versions_of(&agent.allocs("web")).iter().filter(|it| **it == 1).count() > 1);
    deploy(&agent, &job("exit 2", "progress_deadline = \"0s\"")).fails_with(&["exit code 2"]);
}

#[test]
fn health_is_what_the_job_says_it_is() {
    let agent = Agent::start("");
    let job = |version, health_check: &str, on_update: &str| {
        let settings = format!("healthy_deadline = \"3s\"\nhealth_check = {health_check:?}");
        let service = format!(
            "service {{\nport = \"p\"\ncheck {{\ntype = \"tcp\"\ninterval = \"1s\"\ntimeout = \"1s\"\n\
             on_update = {on_update:?}\n}}\n}}"
        );
        web(version, 1, &settings).in_group("network {\nport \"p\" {}\n}").in_task(&service).hcl()
    };
    deploy(&agent, &job(0, "checks", "require_healthy"))
        .fails_with(&["not healthy within 3s", "tcp-1"]);
    deploy(&agent, &job(1, "task_states", "require_healthy")).ok();
    deploy(&agent, &job(2, "checks", "ignore")).ok();

    let restarting = web(3, 1, "min_healthy_time = \"2s\"\nhealthy_deadline = \"3s\"")
        .in_group("restart {\nattempts = 100\ndelay = \"10ms\"\n}");
    deploy(&agent, &restarting.hcl().replace(IDLE, "sleep 0.3"))
        .fails_with(&["not healthy within 3s"]);
}

#[test]
fn the_old_version_runs_until_the_new_image_is_here_and_on_if_that_never_comes() {
    let Some(registry) = TestRegistry::start() else { return };
    let (agent, proxy) = (Agent::start(""), Proxy::start(&registry.address));
    let image = |tag: &str| format!("{}/app:{tag}", proxy.address);
    for tag in ["1", "2"] {
        registry.push(&format!("app:{tag}"), &versioned(tag));
    }
    let job = |tag, settings| container(&web(0, 1, settings), &image(tag), "");
    deploy(&agent, &job("1", "")).ok();
    let old = holders(&agent, "web").remove(0);

    for settings in ["", "max_parallel = 0"] {
        deploy(&agent, &job("missing", settings))
            .fails_with(&["old version runs on", "app:missing"]);
    }
    proxy.on("/blobs/", || Action::Stall(10));
    agent.submit(&job("2", ""));
    wait_for_deployment(&agent, 3, |it| it["StatusDescription"] == "its images are being pulled");
    assert_eq!(agent.allocs("web").iter().map(Alloc::pid).collect::<Vec<_>>(), [old.pid()]);

    agent.cli(&["job", "revert", "web", "0"]).ok();
    proxy.rule(|_| Action::Pass);
    deploy(&agent, &job("2", "")).ok();
    assert_eq!(agent.cli(&["alloc", "exec", "--job", "web", "cat", "/version"]).ok(), "2");
}

#[test]
fn a_single_writers_successor_starts_once_it_has_let_go() {
    let agent = Agent::start("");
    agent
        .with_file(&["volume", "create"], &volume_file("db", "local", "single-node-writer", ""))
        .ok();
    let script = "trap 'sleep 0.3; echo down $V >> /db/log; exit' INT; echo up $V >> /db/log; \
        while sleep 0.05; do :; done";
    for version in [0, 1] {
        let job =
            web(version, 1, "min_healthy_time = \"500ms\"").volume("db", "single-node-writer");
        deploy(&agent, &job.hcl().replace(IDLE, script)).ok();
    }
    assert_eq!(
        agent.cli(&["alloc", "exec", "--job", "web", "cat", "/db/log"]).ok(),
        "up v0\ndown v0\nup v1\n"
    );
}

#[test]
fn a_crash_at_any_write_of_a_failing_deployment_still_ends_in_one_revert() {
    if !cfg!(debug_assertions) {
        return skip("only debug builds have crash points");
    }
    let mut agent = Agent::start("");
    let good = web(0, 2, "auto_revert = true\nmin_healthy_time = \"0s\"").hcl();
    deploy(&agent, &good).ok();
    let spared = holders(&agent, "web");
    let broken = good.replace("/bin/sh", "/missing");
    for countdown in 0.. {
        let before = agent.json(&["job", "status", "web"])["Version"].as_u64().unwrap();
        agent.machine.write("crash", countdown.to_string());
        let got_through = deploy(&agent, &broken).code == Some(6);
        agent.use_up_countdown();
        agent.resume();
        if agent.json(&["job", "status", "web"])["Version"] != before {
            wait_for_deployment(&agent, before + 2, |it| it["Status"] == "successful");
            assert_eq!(versions_of(&holders(&agent, "web")), [before + 2; 2], "at {countdown}");
        }
        if got_through {
            assert!(countdown > 4, "it made only {countdown} writes");
            break;
        }
    }
    assert!(holders(&agent, "web").iter().any(|it| ids(&spared).contains(&it.id())));
}
