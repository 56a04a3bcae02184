//! Parameterized jobs.

use super::*;

fn report(settings: &str) -> String {
    Job::batch("report", "echo $NOMAD_META_user $NOMAD_META_size; cksum < /local/in/data || true")
        .in_job(&format!("meta {{ size = \"usual\" }}\nparameterized {{\n{settings}\n}}"))
        .in_task("dispatch_payload { file = \"in/data\" }")
        .hcl()
}

const KEYS: &str = "meta_required = [\"user\"]\nmeta_optional = [\"size\"]";

fn dispatch(agent: &Agent, args: &[&str]) -> Ran {
    agent.cli(&[&["job", "dispatch"], args].concat())
}

#[test]
fn a_child_gets_its_meta_and_its_payload_byte_for_byte() {
    let mut agent = Agent::start("");
    assert!(deploy(&agent, &report(KEYS)).ok().contains("job dispatch"));
    agent.machine.write("payload", Vec::from_iter((0..=255).cycle().take(16 << 10)));
    agent.kill();
    agent.resume();
    dispatch(
        &agent,
        &["--wait", "-meta", "user=a b", "--id-prefix-template=x", "report", "payload"],
    )
    .ok();
    let sum = agent.machine.sh("cksum < payload");
    assert_eq!(agent.cli(&["alloc", "logs", "--job", "report"]).ok(), format!("a b usual\n{sum}"));
    assert!(children(&agent, "report")[0].starts_with("report/dispatch-x-"));
    dispatch(&agent, &["--wait", "--meta", "user=c", "--meta", "size=big", "report"]).ok();
    assert_eq!(agent.cli(&["alloc", "logs", "--job", "report"]).ok(), "c big\n");
    agent.assert_drains_clean();
}

#[test]
fn a_repeat_with_the_same_token_launches_nothing_also_after_kill_9() {
    let mut agent = Agent::start("");
    agent.submit(&report(""));
    let with = |agent: &Agent, token| {
        agent.json(&["job", "dispatch", "--detach", "--idempotency-token", token, "report"])
    };
    let first = with(&agent, "a");
    agent.kill();
    agent.resume();
    assert_eq!(with(&agent, "a")["DispatchedJobID"], first["DispatchedJobID"]);
    assert_ne!(with(&agent, "b")["DispatchedJobID"], first["DispatchedJobID"]);
    assert_eq!(children(&agent, "report").len(), 2);
}

#[test]
fn a_dispatch_that_breaks_the_jobs_rules_is_refused() {
    let agent = Agent::start("");
    agent.machine.write("small", "x");
    agent.machine.write("large", vec![0; (16 << 10) + 1]);
    #[rustfmt::skip]
    let cases = [
        (KEYS, &["report"][..], "--meta user=VALUE"),
        (KEYS, &["--meta", "user=a", "--meta", "other=b", "report"], "no meta key \"other\""),
        (KEYS, &["--meta", "user=${NOMAD_META_size}", "report"], "send it as the payload"),
        ("payload = \"required\"", &["report"], "needs a payload"),
        ("payload = \"forbidden\"", &["report", "small"], "takes no payload"),
        ("", &["report", "large"], "16384 bytes"),
        ("", &["report", "missing"], "cannot read"),
        ("", &["--id-prefix-template", "../x", "report"], "slash"),
    ];
    for (settings, args, why) in cases {
        agent.submit(&report(settings));
        dispatch(&agent, args).fails_with(&[why]);
    }
    agent.stop("report");
    dispatch(&agent, &["report"]).fails_with(&["is stopped"]);
    assert_eq!(children(&agent, "report"), Vec::<String>::new());
    deploy(&agent, &report("").replace("in/data", "../../../x")).fails_with(&["dispatch_payload"]);
}

#[test]
fn a_hook_that_selects_a_job_is_called_for_its_children() {
    let actions =
        serde_json::json!({ "prestart": [{ "do": "fail", "message": "it was selected" }] });
    let agent =
        Agent::start(&crate::harness::probe("guard", "select { job = \"report\" }", actions));
    agent.submit(&report(""));
    dispatch(&agent, &["report"]).fails_with(&["it was selected"]);
}
