//! Canaries and their promotion.

use super::*;
use crate::harness::volume_file;

#[track_caller]
fn wait_for_promotion(agent: &Agent, version: u64) -> Value {
    wait_for_deployment(agent, version, |it| {
        it["StatusDescription"].as_str().unwrap().contains("job promote web")
    })
}

#[test]
fn a_canary_runs_beside_the_old_version_until_it_is_promoted_also_after_kill_9() {
    let mut agent = Agent::start("");
    let service = "service {\nname = \"web\"\ntags = [\"live\"]\ncanary_tags = [\"trial\"]\n}";
    let job = |version| web(version, 2, "canary = 1").in_group(service).hcl();
    let tags = |agent: &Agent| {
        let all = agent.json(&["service", "info", "web"]);
        let mut tags: Vec<_> =
            all.as_array().unwrap().iter().map(|it| it["Tags"][0].to_string()).collect();
        tags.sort();
        tags.concat().replace('"', " ")
    };
    deploy(&agent, &job(0)).ok();
    agent.cli(&["job", "promote", "web"]).fails_with(&["no such deployment is running"]);
    let old = holders(&agent, "web");
    agent.submit(&job(1));
    wait_for_promotion(&agent, 1);
    agent.kill();
    agent.resume();
    wait_for_promotion(&agent, 1);
    let mut all = holders(&agent, "web");
    let canary = all.pop().unwrap();
    assert_eq!((ids(&all), &canary.0["Canary"]), (ids(&old), &Value::Bool(true)));
    assert_eq!(tags(&agent), " live  live  trial ");

    assert!(agent.cli(&["job", "promote", "web"]).ok().contains("is deployed"));
    let new = holders(&agent, "web");
    assert_eq!((versions_of(&new), new[0].pid()), (vec![1, 1], canary.pid()));
    wait_until(|| tags(&agent), |tags| tags == " live  live ");
}

#[test]
fn healthy_canaries_are_promoted_by_themselves_and_broken_ones_harm_nothing() {
    let agent = Agent::start("");
    let job = |version| web(version, 1, "canary = 1\nauto_promote = true").hcl();
    deploy(&agent, &job(0)).ok();
    deploy(&agent, &job(1)).ok();
    let working = holders(&agent, "web");
    assert_eq!(versions_of(&working), [1]);
    deploy(&agent, &job(2).replace("/bin/sh", "/missing"))
        .fails_with(&["version 2 failed", "revert web 1"]);
    assert_eq!(ids(&holders(&agent, "web")), ids(&working));
}

#[test]
fn only_a_healthy_canary_is_promoted_and_a_deployment_can_be_failed() {
    let agent = Agent::start("");
    deploy(&agent, &web(0, 1, "").hcl()).ok();
    let old = holders(&agent, "web");
    agent.submit(&web(1, 1, "canary = 1\nauto_revert = true\nmin_healthy_time = \"50s\"").hcl());
    let id = wait_for_deployment(&agent, 1, |_| true)["ID"].as_str().unwrap()[..8].to_owned();
    agent.cli(&["deployment", "promote", &id]).fails_with(&["0 of 1 healthy canaries"]);
    assert!(agent.cli(&["deployment", "list"]).ok().contains(&id));
    agent.cli(&["deployment", "fail", &id]).ok();
    wait_for_deployment(&agent, 2, |it| it["Status"] == "successful");
    assert_eq!(ids(&holders(&agent, "web")), ids(&old));
    assert!(agent.cli(&["deployment", "status", &id]).ok().contains("the operator failed it"));
}

#[test]
fn an_old_allocation_that_fails_beside_a_canary_comes_back_in_its_own_version() {
    let agent = Agent::start("");
    let retried =
        "reschedule {\ndelay = \"10ms\"\ndelay_function = \"constant\"\nunlimited = true\n}";
    let job = |version| web(version, 1, "canary = 1").in_group(retried).hcl();
    deploy(&agent, &job(0)).ok();
    let old = holders(&agent, "web").remove(0);
    agent.submit(&job(1));
    wait_for_promotion(&agent, 1);
    agent.cli(&["alloc", "signal", old.id()]).ok();
    let stand_in =
        agent.wait_for("web", |it| it.0["PreviousAllocation"] == old.id() && it.0["Up"] == true);
    assert_eq!(agent.cli(&["alloc", "exec", stand_in.id(), "sh", "-c", "echo $V"]).ok(), "v0\n");
    agent.cli(&["job", "promote", "web"]).ok();
    assert_eq!(versions_of(&holders(&agent, "web")), [1]);
}

#[test]
fn an_update_whose_canary_could_never_start_is_refused_before_anything_stops() {
    let Some(machine) = Machine::with_network() else { return };
    let agent = Agent::start_on(machine, "");
    agent
        .with_file(&["volume", "create"], &volume_file("db", "local", "single-node-writer", ""))
        .ok();
    type Change = fn(Job) -> Job;
    let cases: [(Change, &str); 3] = [
        (|job| job.in_group("network {\nport \"p\" { static = 8080 }\n}"), "port 8080"),
        (|job| job.volume("db", "single-node-writer"), "volume db"),
        (|job| job.in_group("ephemeral_disk { sticky = true }"), "sticky"),
    ];
    for (with, obstacle) in cases {
        let first = deploy(&agent, &with(web(0, 1, "canary = 1")).hcl());
        assert!(first.stderr.contains("will be refused"), "{first:#?}");
        let old = holders(&agent, "web");
        for command in ["validate", "plan", "run"] {
            let next = with(web(1, 1, "canary = 1")).hcl();
            agent.with_file(&["job", command], &next).fails_with(&[obstacle, "canary = 0"]);
        }
        assert_eq!(ids(&holders(&agent, "web")), ids(&old));
        agent.stop("web");
    }

    deploy(&agent, &web(0, 1, "").hcl()).ok();
    let _taken = std::net::TcpListener::bind("127.0.0.1:8080").unwrap();
    deploy(&agent, &cases[0].0(web(1, 1, "")).hcl()).fails_with(&["port 8080 is in use"]);
}

#[test]
fn a_canary_that_has_crashed_since_its_verdict_is_not_promoted_and_no_count_falls_before() {
    let agent = Agent::start("");
    let patient = "restart {\nattempts = 1\ndelay = \"10m\"\n}";
    deploy(&agent, &web(0, 2, "").in_group(patient).hcl()).ok();
    agent.submit(&web(1, 1, "canary = 1").in_group(patient).hcl());
    wait_for_promotion(&agent, 1);
    let all = holders(&agent, "web");
    assert_eq!(versions_of(&all), [0, 0, 1]);
    agent.cli(&["alloc", "signal", all[2].id()]).ok();
    wait_for_deployment(&agent, 1, |it| it["TaskGroups"]["group"]["HealthyAllocs"] == 0);
    agent.cli(&["job", "promote", "web"]).fails_with(&["0 of 1 healthy canaries"]);
}
