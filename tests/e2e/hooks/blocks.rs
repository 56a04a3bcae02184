//! Manifests, the blocks that hooks own, and the checking of configs and jobs.

use serde_json::json;

use super::manual::example;
use super::{assert_event, explorer, listed, run, submit};
use crate::harness::{Agent, Job, Machine, Ran, in_checkout};

const TYPO: &str = r#"job "b" {
  task "main" {
    driver = "exec"
    config { command = "/bin/true" }
    backup {
      every = "1h"
      target { url = "a" }
      target {
        urll = "b"
      }
    }
  }
}"#;

fn piton(machine: &Machine, args: &[&str]) -> Ran {
    Ran::of(machine.piton(args).env("PITON_ADDR", "unix:///nonexistent/piton.sock"))
}

#[test]
fn a_hook_gets_its_blocks_and_a_typo_in_one_gives_the_file_and_line() {
    let agent = Agent::start(&explorer("b", "", json!({ "prestart": [["blocks"]] })));
    agent.machine.write("typo.hcl", TYPO);
    let words = ["typo.hcl:9:9: invalid `backup`", "unknown field `urll`"];
    agent.cli(&["job", "validate", "typo.hcl"]).fails_with(&words);
    agent.cli(&["job", "run", "typo.hcl"]).fails_with(&words);
    piton(&agent.machine, &["job", "validate", "--config", "agent.hcl", "typo.hcl"])
        .fails_with(&words);
    piton(&agent.machine, &["run", "--config", "agent.hcl", "--data-dir", "own", "typo.hcl"])
        .fails_with(&words);
    piton(&agent.machine, &["job", "validate", "typo.hcl"])
        .fails_with(&["typo.hcl:5:5: unknown block \"backup\""]);

    let job = |id| Job::batch(id, "true").in_job("backup \"all\" { every = \"1d\" }");
    let other = job("b").task("other", "true", "backup { every = \"other\" }");
    let alloc = run(&agent, &other.in_task("backup { every = \"1h\" }"), "complete");
    assert_event(
        &alloc,
        &[r#"[[["all"],null,"{\"every\":\"1d\"}"],[[],"main","{\"every\":\"1h\"}"]]"#],
    );
    submit(&agent, &job("b").in_group("bakup {}")).fails_with(&["did you mean \"backup\"?"]);
    submit(&agent, &job("unselected"))
        .fails_with(&["`backup` needs the hook \"b\", which does not select"]);
}

#[test]
fn a_block_whose_hook_is_off_is_refused_and_only_warned_of_with_no_agent() {
    let agent = Agent::start(&explorer("b", "enabled = false", json!({})));
    let job = Job::batch("b", "true");
    submit(&agent, &job.clone().in_task("backup {}")).fails_with(&["hook \"b\", which is off"]);
    agent.machine.write("job.hcl", job.in_group("snapshot {}").hcl());
    let words = ["job.hcl:", "hook \"snapshot\", which is off", "snapshots = true"];
    agent.cli(&["job", "run", "job.hcl"]).fails_with(&words);
    agent.cli(&["job", "validate", "job.hcl"]).fails_with(&words);
    let offline = piton(&agent.machine, &["job", "validate", "--json", "job.hcl"]).ok();
    assert!(offline.contains("which is off"), "{offline}");
}

#[test]
fn a_manifest_is_read_without_compiling_and_a_lazy_hook_is_compiled_only_for_its_block() {
    let machine = Machine::new();
    let explorer = in_checkout("tests/fixtures/explorer.wasm");
    let mut inspect = machine.piton(&["hook", "inspect", "--json", explorer.to_str().unwrap()]);
    let found: serde_json::Value =
        Ran::of(inspect.env("PITON_CACHE_DIR", machine.path("cache"))).ok().parse().unwrap();
    assert_eq!((&found["Name"], &found["Version"]), (&json!("explorer"), &json!("1.2.3")));
    assert_eq!(found["Blocks"][1], json!({ "Name": "backup", "Level": "group" }));
    assert!(!machine.path("cache").exists());

    let mut agent = Agent::start_on(machine, &example("snapshot", ""));
    agent.restart_within("exec PITON --cache-dir cache");
    let compiled = || agent.machine.sh("ls cache/*.cwasm | wc -l");
    run(&agent, &Job::batch("plain", "true"), "complete");
    assert_eq!((compiled(), &agent.json(&["hook", "list"])[0]["Calls"]), ("0\n".into(), &json!(0)));
    submit(&agent, &Job::batch("b", "true").in_group("snapshot {}")).fails_with(&["no CSI volume"]);
    assert_eq!(compiled(), "1\n");
}

#[test]
fn each_shipped_hook_refuses_a_misspelt_setting_wherever_a_config_is_loaded() {
    let mut agent = Agent::start("");
    let before = listed(&agent);
    let hooks = std::fs::read_dir(in_checkout("hooks")).unwrap().map(|entry| entry.unwrap().path());
    let hooks: Vec<_> = hooks.filter(|dir| dir.join("manifest.hcl").exists()).collect();
    assert!(hooks.len() >= 17);
    for name in hooks.iter().map(|dir| dir.file_name().unwrap().to_str().unwrap()) {
        agent.configure(&format!("hook {name:?} {{\nconfig = {{ misspelt = 1 }}\n}}"));
        let words = [&*format!("hook \"{name}\""), "config.misspelt"];
        piton(&agent.machine, &["config", "validate", "agent.hcl"]).fails_with(&words);
        agent.cli(&["hook", "reload"]).fails_with(&words);
    }
    assert_eq!(listed(&agent), before);
    agent.terminate();
    Ran::of(&mut agent.command()).fails_with(&["config.misspelt"]);

    agent.configure(&example("defaults", "").replace("command =", "comand ="));
    piton(&agent.machine, &["config", "validate", "agent.hcl"])
        .fails_with(&["config.sidecars.shipper", "comand"]);
    agent.configure(&format!("data_dir = \"untouched\"\n{}", example("defaults", "")));
    assert!(piton(&agent.machine, &["config", "validate", "agent.hcl"]).ok().contains("defaults"));
    assert!(!agent.machine.path("untouched").exists());
}
