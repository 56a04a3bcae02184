//! `piton var`, and who may read a variable.

use super::*;

fn reading(id: &str, path: &str) -> Job {
    let text = format!("{{{{ with nomadVar {path:?} }}}}{{{{ .key }}}}{{{{ end }}}}");
    Job::batch(id, "cat /local/out").in_task(&template(&text, ""))
}

#[test]
fn a_variable_outlasts_kill_9_and_only_get_shows_its_values() {
    let mut agent = Agent::start("");
    agent.machine.write("value", "two\nlines-hunter2");
    agent.cli(&["var", "put", "a/b", "user=hunter2", "text=@value"]).ok();
    agent.cli(&["var", "put", "a/b", "user=x"]).fails_with(&["exists", "--force"]);
    agent.cli(&["var", "put", "--check-index", "77", "a/b", "user=x"]).fails_with(&["index"]);
    agent.kill();
    agent.resume();
    assert_eq!(agent.cli(&["var", "get", "--item", "text", "a/b"]).ok(), "two\nlines-hunter2");
    assert_eq!(agent.json(&["var", "get", "a/b"])["Items"]["user"], "hunter2");
    agent.cli(&["var", "get", "--namespace", "other", "a/b"]).fails_with(&["a/b"]);
    let refused = agent.cli(&["var", "put", "bad path", "k=hunter2"]).fails_with(&["path"]);
    let listed = [agent.cli(&["var", "list"]).ok(), agent.json(&["var", "list"]).to_string()];
    assert!(listed.iter().all(|it| it.contains("a/b")));
    let others = [agent.log(), refused.stderr, agent.json(&["hook", "resources"]).to_string()];
    assert!(listed.iter().chain(&others).all(|it| !it.contains("hunter2")));
    agent.cli(&["var", "purge", "a/b"]).ok();
    agent.cli(&["var", "get", "a/b"]).fails_with(&["a/b"]);
}

#[test]
fn a_task_reads_the_variables_of_its_own_job_group_and_task() {
    let agent = Agent::start("");
    for end in ["", "/job", "/job/group", "/job/group/main"] {
        let path = format!("nomad/jobs{end}");
        agent.cli(&["var", "put", &path, &format!("key=at{end}")]).ok();
        assert_eq!(output(&agent, &reading("job", &path).hcl()), format!("at{end}"));
    }
    for path in ["nomad/jobs/other", "nomad/jobs/job/group/side", "shared/db"] {
        agent.cli(&["var", "put", path, "key=hunter2"]).ok();
        submit(&agent, &reading("job", path).hcl()).fails_with(&[path, "add_grant"]);
    }
    // A path that is known only at the start is judged then.
    let hidden =
        reading("late", "PATH").hcl().replace("\\\"PATH\\\"", "(print \\\"shared/\\\" \\\"db\\\")");
    let failed = agent.run_job(&hidden, "failed");
    assert!(failed.has_event(&["shared/db"]) && !failed.0.to_string().contains("hunter2"));
}

#[test]
fn the_config_can_open_more_paths_and_a_start_waits_for_its_variable() {
    let agent = Agent::start("hook \"template\" {\nadd_grant { variables = [\"shared/*\"] }\n}");
    agent.cli(&["var", "put", "--namespace", "other", "shared/db", "key=foreign"]).ok();
    agent.submit(&reading("job", "shared/db").hcl());
    agent.wait_for("job", |it| it.status() == "pending" && it.has_event(&["shared/db"]));
    agent.cli(&["var", "put", "shared/db", "key=own"]).ok();
    assert_eq!(agent.logs(&agent.wait_for_alloc("job", "complete")), "own");
}
