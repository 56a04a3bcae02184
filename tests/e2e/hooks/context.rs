//! What a hook is told, in the parts that no shipped hook reads.

use serde_json::{Value, json};

use super::{WRITER, assert_event, probe_for, resource, run};
use crate::harness::{Agent, Job, probe, volume_file};

#[test]
fn a_task_comes_with_its_job_and_with_meta_in_layers() {
    let actions = json!([{ "do": "describe" }, { "do": "put", "key": "seen", "value": "{last}" }]);
    let agent = Agent::start(&probe("probe", "", json!({ "prestart": actions })));
    let job = Job::batch("job", "true")
        .in_job("name = \"Nightly\"\nmeta {\na = \"job\"\nb = \"job\"\n}")
        .in_group("meta {\nb = \"group\"\n}")
        .in_task("meta {\na = \"task\"\n}");
    let seen = resource(&agent, &run(&agent, &job, "complete"), "probe/seen").unwrap();
    let expected = json!({
        "allocation": { "name": "job.group[0]", "index": 0 },
        "job": { "name": "Nightly", "kind": "batch", "meta": [["a", "job"], ["b", "job"]] },
        "group": { "count": 1, "meta": [["a", "job"], ["b", "group"]] },
        "task": {
            "meta": [["a", "task"], ["b", "group"]],
            "command": "/bin/sh",
            "args": ["-c", "true"],
            "image": null,
        },
    });
    assert_eq!(seen.parse::<Value>().unwrap(), expected);
}

#[test]
fn a_volume_comes_with_its_parameters_and_its_claims_step() {
    let actions = json!({
        "credentials": [{ "do": "describe", "report": true }],
        "prerun": [{ "do": "csi", "step": "step", "label": "data", "report": true }],
    });
    let agent = Agent::start(&probe_for("job", "grant { csi = true }", actions));
    let volume = volume_file("data", "local", WRITER, "parameters { mode = \"0777\" }");
    agent.with_file(&["volume", "create"], &volume).ok();
    let alloc = run(&agent, &Job::batch("job", "true").volume("data", WRITER), "complete");
    assert_event(&alloc, &[r#"{"method":"NodeStageVolume","parameters":[["mode","0777"]]}"#]);
    assert_event(&alloc, &["step: ", "Taken"]);
}
