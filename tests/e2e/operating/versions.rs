//! `job plan`, `inspect`, `history`, `revert` and `restart`.

use serde_json::json;

use super::*;
use crate::images::container;

#[test]
fn a_plan_shows_the_difference_and_what_would_be_replaced_and_changes_nothing() {
    let agent = Agent::start("");
    let plan = |job: Job| agent.with_file(&["job", "plan"], &job.hcl());
    let counts = |job: Job| {
        let shown = agent.with_file(&["job", "plan", "--json"], &job.hcl()).stdout;
        let group = shown.parse::<Value>().unwrap()["TaskGroups"]["group"].take();
        ["Place", "DestructiveUpdate", "Canary", "InPlaceUpdate", "Stop", "Ignore"]
            .map(|it| group[it].as_u64().unwrap())
    };
    assert_eq!(counts(web(0, 2, "")), [2, 0, 0, 0, 0, 0]);
    agent.cli(&["job", "status", "web"]).fails_with(&["no job"]);
    deploy(&agent, &web(0, 2, "").hcl()).ok();

    assert!(plan(web(0, 2, "")).ok().contains("is the same as version 0"));
    let changed = plan(web(1, 2, ""));
    assert_eq!(changed.code, Some(1));
    assert!(
        changed.stdout.contains("~ group.group.task.main.env.V: \"v0\" => \"v1\"\n"),
        "{changed:#?}"
    );
    assert_eq!(counts(web(0, 2, "")), [0, 0, 0, 0, 0, 2]);
    assert_eq!(counts(web(1, 3, "canary = 1")), [1, 2, 1, 0, 0, 0]);
    assert_eq!(counts(web(0, 1, "")), [0, 0, 0, 1, 1, 0]);
    assert_eq!(plan(web(0, 2, "colour = 1")).code, Some(255));
    assert_eq!(versions_of(&agent.allocs("web")), [0, 0]);
}

#[test]
fn history_is_bounded_outlasts_kill_9_and_keeps_the_last_version_that_worked() {
    let mut agent = Agent::start("");
    deploy(&agent, &web(0, 1, "").hcl()).ok();
    for version in 1..=8 {
        agent.submit(&web(version, 1, "min_healthy_time = \"50s\"").hcl());
    }
    agent.kill();
    agent.resume();
    let history = agent.json(&["job", "history", "web"]);
    let kept = Value::from_iter(
        history.as_array().unwrap().iter().map(|it| json!([it["Version"], it["Stable"]])),
    );
    assert_eq!(
        kept,
        json!([[8, false], [7, false], [6, false], [5, false], [4, false], [0, true]])
    );
    assert!(agent.cli(&["job", "history", "-p", "web"]).ok().contains("\"v7\" => \"v8\""));
    agent.cli(&["job", "revert", "web", "1"]).fails_with(&["version 1 is not kept"]);
    agent.cli(&["job", "revert", "web", "8"]).fails_with(&["is the current one"]);

    let inspected: Value =
        agent.cli(&["job", "inspect", "-version=5", "web"]).ok().parse().unwrap();
    let (job, group) = (&inspected["Job"], &inspected["Job"]["TaskGroups"][0]);
    assert_eq!(
        json!([job["ID"], job["Type"], group["Name"], group["Count"]]),
        json!(["web", "service", "group", 1])
    );
    assert_eq!(group["Update"]["MinHealthyTime"], 50_000_000_000_u64);
    assert_eq!(
        json!([group["Tasks"][0]["Env"], group["Tasks"][0]["Config"]["command"]]),
        json!([{ "V": "v5" }, "/bin/sh"])
    );

    agent.cli(&["job", "stop", "--purge", "web"]).ok();
    agent.submit(&web(0, 1, "").hcl());
    agent.terminate();
    agent.resume();
    assert_eq!(agent.json(&["job", "history", "web"]).as_array().unwrap().len(), 1);
}

#[test]
fn no_view_of_a_version_shows_a_secret() {
    let agent = Agent::start("");
    let job = |secret: &str| {
        let job = Job::service("web", IDLE)
            .in_job(&format!("meta {{ api_token = {secret:?} }}"))
            .in_group("count = 0")
            .volume("db", "single-node-writer")
            .in_task(&format!("env {{\nDB_PASSWORD = {secret:?}\nURL = \"pg://me:{secret}@db\"\n}}"))
            .in_task(&format!("artifact {{\nsource = \"http://h/f?sig={secret}\"\nheaders {{ X = {secret:?} }}\n}}"));
        let hcl = container(
            &job,
            "app:1",
            &format!("auth {{\nusername = \"me\"\npassword = {secret:?}\n}}"),
        );
        hcl.replace(
            "type = \"csi\"",
            &format!("type = \"csi\"\nmount_options {{ mount_flags = [\"{secret}\"] }}"),
        )
    };
    agent.submit(&job("hunter2"));
    let plan = agent.with_file(&["job", "plan"], &job("hunter3")).ok();
    for name in ["auth.password", "mount_flags", "DB_PASSWORD", "api_token"] {
        assert!(plan.contains(name), "{name} in {plan}");
    }
    agent.submit(&job("hunter3"));
    let inspected = agent.cli(&["job", "inspect", "web"]).ok();
    deploy(&agent, &inspected).fails_with(&["has hidden this value"]);
    let commands =
        [&["history", "-p"][..], &["history", "--json"], &["inspect"], &["status", "--json"]];
    let shown = commands.map(|it| agent.cli(&[&["job"], it, &["web"]].concat()).ok());
    assert!(
        shown.iter().chain([&plan, &agent.log()]).all(|it| !it.contains("hunter")),
        "{shown:#?}{plan}"
    );
}

#[test]
fn a_sensitive_variable_is_hidden_under_any_name_and_reaches_the_task() {
    let agent = Agent::start("");
    let job = |value: &str| {
        let job = Job::batch("web", "echo $GREETING").in_job("meta { note = var.words[0] }");
        let job = job.in_task("env { GREETING = \"hello ${var.words[0]}\" }").hcl();
        format!("variable \"words\" {{\ndefault = [{value:?}]\nsensitive = true\n}}\n{job}")
    };
    let alloc = agent.run_job(&job("hunter2"), "complete");
    assert_eq!(agent.logs(&alloc), "hello hunter2\n");
    let plan = agent.with_file(&["job", "plan"], &job("hunter3")).stdout;
    assert!(plan.contains("hello <redacted>"), "{plan}");
    agent.submit(&job("hunter3"));
    let commands = [&["history", "-p"][..], &["inspect"], &["status", "--json"]];
    let mut shown = commands.map(|it| agent.cli(&[&["job"], it, &["web"]].concat()).ok()).concat();
    shown += &agent.cli(&["alloc", "status", "--json", alloc.id()]).ok();
    let missing =
        job("").replace("/bin/sh", "/bin/${var.words[0]}").replace("default = [\"\"]", "");
    let refused = agent.with_file(
        &["job", "run", "--wait", "-var", "words=hunter${4}"],
        &missing.replace("words[0]", "words"),
    );
    assert!(refused.stderr.contains("/bin/<redacted>"), "{refused:#?}");
    shown += &(refused.stderr + &agent.cli(&["job", "inspect", "web"]).ok() + &agent.log());
    assert!(!(shown.clone() + &plan).contains("hunter"), "{shown}{plan}");
}

#[test]
fn a_value_that_is_marked_later_is_hidden_in_earlier_versions_and_in_the_agents_remarks() {
    let agent = Agent::start("");
    let job = |sensitive: bool| {
        let job = Job::service("web", "sleep 600").in_job("priority = var.number");
        let job = job.in_group("constraint {\nattribute = \"${meta.rack}\"\nvalue = var.word\n}");
        let variable = |(name, value)| {
            format!("variable \"{name}\" {{\ndefault = {value}\nsensitive = {sensitive}\n}}\n")
        };
        [("word", "\"hunter2\""), ("number", "77")].map(variable).concat() + &job.hcl()
    };
    agent.with_file(&["job", "run", "--detach"], &job(false)).ok();
    let submitted = agent.with_file(&["job", "run", "--detach"], &job(true));
    assert!(submitted.stderr.contains("<redacted>"), "{submitted:#?}");
    let commands = [&["history", "--json"][..], &["inspect", "--version", "0"], &["status"]];
    let shown = commands.map(|it| agent.cli(&[&["job"], it, &["web"]].concat()).ok()).concat();
    assert!(shown.contains(r#""Priority": "<redacted>""#), "{shown}");
    assert!(!(shown.clone() + &submitted.stderr).contains("hunter"), "{shown}");
}

#[test]
fn a_revert_is_judged_like_a_submission() {
    let agent = Agent::start("");
    deploy(&agent, &web(0, 1, "").raw().hcl()).ok();
    deploy(&agent, &web(1, 1, "").hcl()).ok();
    agent.configure("hook \"policy\" {\nconfig = { drivers = { allow = [\"exec\"] } }\n}");
    agent.cli(&["hook", "reload"]).ok();
    agent.cli(&["job", "revert", "web", "0"]).fails_with(&["policy", "raw_exec"]);
}

#[test]
fn a_restart_takes_one_allocation_at_a_time() {
    let agent = Agent::start("");
    deploy(&agent, &web(0, 2, "").task("side", IDLE, "").hcl()).ok();
    let restarts = |task| {
        Vec::from_iter(holders(&agent, "web").iter().map(|it| it.task(task)["Restarts"].clone()))
    };
    agent.cli(&["job", "restart", "web"]).ok();
    let time = |alloc: &Alloc, kind: &str| {
        let events = alloc.0["Events"].as_array().unwrap().iter().filter(|it| it["Type"] == kind);
        Vec::from_iter(events.map(|it| it["Time"].as_i64().unwrap()))
    };
    let before = holders(&agent, "web");
    assert!(time(&before[0], "Started").last() < time(&before[1], "Killing").first());
    agent.cli(&["job", "restart", "-batch-size=100%", "-task", "side", "web"]).ok();
    assert_eq!([restarts("main"), restarts("side")], [[1, 1], [2, 2]]);
    agent
        .cli(&["job", "restart", "--task", "none", "web"])
        .fails_with(&["no running task \"none\""]);

    agent.cli(&["job", "restart", "--reschedule", "web"]).ok();
    let after = holders(&agent, "web");
    assert!(
        after.len() == 2
            && after.iter().all(|it| it.0["Up"] == true && !ids(&before).contains(&it.id()))
    );
}
