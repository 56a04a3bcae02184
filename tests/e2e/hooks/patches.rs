//! Documents, and patches to jobs and launches.

use serde_json::json;

use super::{IDLE, WRITER, assert_event, create_volume, explorer, run, submit};
use crate::harness::{Agent, Job};

const ANYTHING: &str = "grant { patch_job = [\"*\"] }";

#[test]
fn documents_match_their_schema_and_hold_no_secret() {
    let shown = json!([
        ["document", "job", "/group/group/volume"],
        ["document", "job", "/group/group/task/main/resources"],
        ["document", "allocation", "/job_version"],
        ["document", "allocation", "/previous/job_version"],
        ["document", "node", "/meta"],
        ["document", "launch", "/argv"],
    ]);
    let actions = json!({
        "mutate": [["document", "job", "/group/group/task/image/config"]],
        "prestart": shown,
        "poststart": [["document", "usage", "/tasks/main"]],
        "postrun": [["document", "allocation", "/tasks/main/last_exit"]],
    });
    let agent = Agent::start(&(explorer("d", "", actions) + "node { meta = { rack = 4 } }"));
    create_volume(&agent, "data", "local");
    let job = |script| {
        let job = Job::service("d", script)
            .volume("data", WRITER)
            .in_group("network {\nport \"http\" {}\n}");
        job.in_task("template {\ndata = \"x\"\ndestination = \"local/x\"\n}\nconstraint {\nattribute = \"a\"\nvalue = \"a\"\n}")
    };
    let with_flag = |job: Job| {
        job.hcl().replace(
            "attachment_mode",
            "mount_options { mount_flags = [\"nosuid\"] }\nattachment_mode",
        )
    };
    agent.run_job(&with_flag(job(IDLE)), "running");
    let alloc =
        agent.run_job(&with_flag(job("echo ${NOMAD_ALLOC_INDEX}; sleep 1; exit 3")), "failed");
    for words in [
        r#""source":"data""#,
        r#""cpu":100,"memory":300"#,
        "prestart document: 1",
        "prestart document: 0",
        r#"{"rack":"4"}"#,
        r#"["/bin/sh","-c","echo 0; sleep 1; exit 3"]"#,
        r#""memory_bytes":"#,
        r#""code":3"#,
    ] {
        assert_event(&alloc, &[words]);
    }

    let image = "task \"image\" {\ndriver = \"docker\"\nconfig {\nnetwork_mode = \"host\"\nimage = \"127.0.0.1:1/none\"\n\
        volumes = [\"local:/x\"]\nauth {\nusername = \"u\"\npassword = \"hunter2\"\n}\n}\n}";
    submit(&agent, &Job::batch("d2", "true").in_group(image).in_group("count = 0")).ok();
    let log = agent.log();
    assert!(
        log.contains("127.0.0.1:1/none") && !log.contains("hunter2") && !log.contains("nosuid")
    );
}

#[test]
fn a_patched_job_is_judged_like_a_file() {
    let main = "group.group.task.main";
    let patch = |path: &str, value| json!({ "mutate": [["patch-job", "set", path, value]] });
    let container = json!({ "driver": "docker", "config": { "image": "x", "privileged": true, "network_mode": "host" } });
    let host_task = json!({ "driver": "raw_exec", "config": { "command": "id" } });
    let secret = json!({ "mutate": [["mark-secret", "hunter2"], ["patch-job", "set", "meta.a", "hunter2"]] });
    let cases = [
        ("priv", ANYTHING, patch("group.group.task.x", container), "allow_privileged"),
        ("raw", ANYTHING, patch("group.group.task.x", host_task), "allow_raw_exec"),
        ("root", ANYTHING, patch(&format!("{main}.user"), json!("root")), "allow_privileged"),
        (
            "user",
            ANYTHING,
            patch(&format!("{main}.user"), json!("daemon")),
            "hook \"policy\" refused",
        ),
        (
            "bundled",
            ANYTHING,
            patch(&format!("{main}.config.bundled"), json!(true)),
            "unknown setting \"bundled\"",
        ),
        (
            "small",
            ANYTHING,
            patch(&format!("{main}.resources.memory"), json!(1)),
            "`memory` is out of range",
        ),
        ("moved", ANYTHING, patch("namespace", json!("other")), "id or namespace"),
        ("block", ANYTHING, patch("backup", json!({ "evry": "1h" })), "unknown field `evry`"),
        ("secret", ANYTHING, secret, "may not hold a secret"),
        ("none", "", patch("meta.a", json!("b")), "grant { patch_job = [\"meta.a\"] }"),
        (
            "above",
            "grant { patch_job = [\"meta.a\"] }",
            patch("meta", json!({})),
            "may not change that part",
        ),
    ];
    let hooks: String = cases
        .iter()
        .map(|(name, grant, actions, _)| explorer(name, grant, actions.clone()))
        .collect();
    let rest = "tasks { allow_raw_exec = false }\nhook \"policy\" {\nconfig = { users = { deny = [\"daemon\"] } }\n}";
    let agent = Agent::start(&(hooks + rest));
    for (name, .., words) in &cases {
        submit(&agent, &Job::batch(name, "true")).fails_with(&[words]);
    }
    assert_eq!(agent.json(&["job", "status"]), json!([]));
}

#[test]
fn conflicts_are_named_and_status_shows_who_changed_what() {
    let (env, args) = ("group.group.task.main.env.A", "group.group.task.main.config.args");
    let grant = |rest| {
        format!("grant {{\npatch_job = [\"group\"]\npatch_launch = [\"rlimits\"]\n{rest}\n}}")
    };
    let first = json!({
        "mutate": [["patch-job", "set", env, "first"], ["patch-job", "append", args, ["zero"]]],
        "prestart": [["patch-launch", "set", "rlimits.nofile", { "soft": 99, "hard": 99 }]],
    });
    let sets = json!({ "mutate": [["patch-job", "set", env, "second"]] });
    let adds = json!({ "mutate": [["patch-job", "fill", env, "second"], ["patch-job", "append", args, ["one"]]] });
    let limits = json!({ "prestart": [["patch-launch", "remove", "rlimits.nofile", null]] });
    let agent = Agent::start(
        &[
            explorer("j", &grant(""), first),
            explorer("j-sets", &grant(""), sets.clone()),
            explorer("j-wins", &grant("override = true"), sets),
            explorer("j-adds", &grant(""), adds),
            explorer("j-limits", &grant(""), limits),
        ]
        .concat(),
    );
    let job = |id| Job::batch(id, "echo $A $0 $1 $(ulimit -n)");
    submit(&agent, &job("j-sets")).fails_with(&[env, "as hook \"j\" did", "override = true"]);
    assert_eq!(agent.logs(&run(&agent, &job("j-wins"), "complete")), "second zero 99\n");
    assert_event(&run(&agent, &job("j-limits"), "failed"), &["rlimits.nofile, as hook \"j\" did"]);

    let alloc = run(&agent, &job("j-adds"), "complete");
    assert_eq!(agent.logs(&alloc), "first zero one 99\n");
    let patch =
        |hook, operation, path| json!({ "Hook": hook, "Operation": operation, "Path": path });
    assert_eq!(
        agent.json(&["job", "status", "j-adds"])["Patches"],
        json!([
            patch("j", "set", env),
            patch("j", "append", args),
            patch("j-adds", "append", args)
        ])
    );
    assert_eq!(alloc.task("main")["Patches"], json!([patch("j", "set", "rlimits.nofile")]));
}

#[test]
fn a_launch_takes_only_what_its_grants_name() {
    let actions = json!({ "prestart": [
        ["patch-launch?", "prepend", "argv", ["/bin/false"]],
        ["patch-launch?", "set", "rlimits.core", { "soft": 0, "hard": 0 }],
        ["patch-launch?", "set", "devices./dev/x", "/dev/kmsg"],
        ["patch-launch?", "set", "devices./dev/x", "/dev/z/../kmsg"],
        ["patch-launch?", "set", "devices./dev/x", "/etc/passwd"],
        ["patch-launch", "set", "devices./dev/x", "/dev/zero"],
    ]});
    let grant =
        "grant {\npatch_launch = [\"rlimits.nofile\"]\ndevices = [\"/dev/z*\", \"/etc/passwd\"]\n}";
    let agent = Agent::start(&explorer("l", grant, actions));
    let alloc = run(&agent, &Job::batch("l", "head -c 3 /dev/x | wc -c"), "complete");
    assert_eq!(agent.logs(&alloc), "3\n");
    for words in [
        "patch_launch = [\"argv\"]",
        "patch_launch = [\"rlimits.core\"]",
        "devices = [\"/dev/kmsg\"]",
        "contains `..`",
        "is not a device",
    ] {
        assert_event(&alloc, &["Hook Refused", words]);
    }
}
