//! Values marked secret are never stored or shown.

use serde_json::{Value, json};

use super::{assert_event, assert_hidden, probe_for, run};
use crate::harness::{Agent, Job, Machine};

const SECRET: &str = "correct-horse-battery";

/// An agent whose probes each read the secret into `{last}` before every one of their actions.
fn agent_with(probes: &[(&str, Vec<Value>)]) -> Agent {
    let machine = Machine::new();
    machine.write("token", format!("{SECRET}\n"));
    let blocks = probes.iter().map(|(name, actions)| {
        let read = json!({ "do": "secret", "name": "token" });
        let actions: Vec<_> = actions.iter().flat_map(|action| [&read, action]).collect();
        let rest = "secret \"token\" { file = \"token\" }\ngrant { env = true }";
        probe_for(name, rest, json!({ "prestart": actions }))
    });
    Agent::start_on(machine, &format!("log_level = \"trace\"\n{}", blocks.collect::<String>()))
}

fn say(verb: &str) -> Value {
    json!({ "do": verb, "message": format!("{verb} <{{last}}>") })
}

#[test]
fn a_secret_reaches_the_task_and_nothing_else() {
    let mut actions = ["event", "log", "stdout", "stderr"].map(say).to_vec();
    actions.push(json!({ "do": "env", "name": "MARKED", "value": "{last}", "secret": true }));
    actions.push(json!({ "do": "env", "name": "URL", "value": "db://{last}@host" }));
    let agent = agent_with(&[("job", actions)]);
    let alloc = run(&agent, &Job::batch("job", "echo $MARKED $URL"), "complete");
    assert_eq!(agent.logs(&alloc), format!("{SECRET} db://{SECRET}@host\n"));
    assert_event(&alloc, &["event <<redacted>>"]);
    assert!(agent.log().contains("stderr <<redacted>>"));
    assert_hidden(&agent, &alloc, SECRET);
}

#[test]
fn a_secret_is_left_out_of_failures_and_reasons_to_wait() {
    let agent = agent_with(&["fail", "panic", "retry"].map(|verb| (verb, vec![say(verb)])));
    for verb in ["fail", "panic", "retry"] {
        agent.submit(&Job::batch(verb, "true").hcl());
        let shown = format!("{verb} <<redacted>>");
        let alloc = agent.wait_for(verb, |alloc| alloc.0.to_string().contains(&shown));
        assert_hidden(&agent, &alloc, SECRET);
    }
}

#[test]
fn text_that_a_hook_marks_is_hidden_too() {
    let actions = [
        json!({ "do": "mark-secret", "value": "derived" }),
        json!({ "do": "event", "message": "a derived key" }),
    ];
    let agent = agent_with(&[("job", actions.into())]);
    assert_event(&run(&agent, &Job::batch("job", "true"), "complete"), &["a <redacted> key"]);
}

#[test]
fn a_hook_cannot_store_a_secret() {
    let cases = [
        ("value", json!({ "do": "put", "key": "k", "value": "{last}" })),
        ("key", json!({ "do": "put", "key": "{last}" })),
        ("state", json!({ "do": "set-state", "value": "{last}" })),
    ];
    let agent = agent_with(&cases.clone().map(|(name, action)| (name, vec![action])));
    for (name, _) in cases {
        let alloc = run(&agent, &Job::batch(name, "true"), "failed");
        assert_event(&alloc, &["Hook Refused", "may not store a secret"]);
        assert_hidden(&agent, &alloc, SECRET);
    }
}
