//! What a job controls is bounded.

use redb::{ReadableDatabase, ReadableTable, ReadableTableMetadata};

use super::*;

/// A `meta` block whose last value is its first, 2^25 times.
fn doubling(first: &str) -> String {
    let double = |it: &[u8]| {
        format!("{} = \"${{NOMAD_META_{1}}}${{NOMAD_META_{1}}}\"\n", it[1] as char, it[0] as char)
    };
    let chain: String = Vec::from_iter(b'a'..=b'z').windows(2).map(double).collect();
    format!("meta {{\na = {first:?}\n{chain}}}")
}

#[test]
fn a_stored_job_that_would_exhaust_the_agent_fails_alone() {
    let mut agent = Agent::start("");
    let other = agent.run_job(&Job::service("other", IDLE).hcl(), "running");
    agent.run_job(&Job::service("job", IDLE).in_job(&doubling("")).hcl(), "running");
    agent.terminate();
    let state = redb::Database::open(agent.data("state.redb")).unwrap();
    let edit = state.begin_write().unwrap();
    for name in ["jobs", "groups"] {
        let mut table = edit.open_table(redb::TableDefinition::<&str, &[u8]>::new(name)).unwrap();
        let rows = table.iter().unwrap().flatten();
        let rows: Vec<_> =
            rows.map(|(key, it)| (key.value().to_owned(), it.value().to_vec())).collect();
        for (key, value) in rows {
            let value = String::from_utf8(value).unwrap().replace(r#""a":"""#, r#""a":"xx""#);
            table.insert(&*key, value.as_bytes()).unwrap();
        }
    }
    edit.commit().unwrap();
    drop(state);

    agent.resume();
    assert!(agent.wait_for_alloc("job", "failed").has_event(&["more than 2 MiB"]));
    assert_eq!(agent.wait_for_alloc("other", "running").pid(), other.pid());
    agent.assert_drains_clean();
}

#[test]
fn references_that_double_are_refused_by_validate_under_a_cap_on_memory() {
    let (machine, bomb) = (Machine::new(), doubling(&"x".repeat(200)));
    let wide = format!("env {{ A = \"{}\" }}", "x".repeat(500_000));
    let job = Job::service("job", IDLE);
    for (job, words) in [
        (job.clone().in_job(&bomb), "more than 2 MiB"),
        (job.clone().in_task(&bomb), "more than 2 MiB"),
        (job.in_task(&wide).in_group("count = 1000"), "more than 256 MiB"),
    ] {
        machine.write("job.hcl", job.hcl());
        let mut validate = machine.command("prlimit");
        validate.arg("--as=1000000000").arg(crate::harness::binary());
        Ran::of(validate.args(["job", "validate", "job.hcl"])).fails_with(&["job.hcl:1", words]);
    }
}

#[test]
fn a_groups_template_is_held_and_stored_once_and_forgotten_with_it() {
    let mut agent = Agent::start("");
    let template =
        format!("template {{\ndata = \"{}\"\ndestination = \"local/f\"\n}}", "x".repeat(500_000));
    // Each allocation has a volume of its own, and waits for it.
    let job = Job::service("job", IDLE).volume("v", "single-node-writer").in_task(&template);
    let job = job
        .in_group("count = 400")
        .hcl()
        .replace("type = \"csi\"", "type = \"csi\"\nper_alloc = true");
    agent.submit(&job);
    agent.kill();
    agent.resume();
    let last = agent.allocs("job").into_iter().find(|it| it.0["Name"] == "job.group[399]").unwrap();
    wait_until(|| agent.alloc(last.id()), |it| it.has_event(&["no volume v[399]"]));
    assert!(std::fs::metadata(agent.data("state.redb")).unwrap().len() < 40 << 20);
    let pid = agent.pid();
    let kib = agent.machine.sh(&format!("awk '/RssAnon/ {{ print $2 }}' /proc/{pid}/status"));
    assert!(kib.trim().parse::<u64>().unwrap() < 150_000, "{kib}");

    agent.cli(&["job", "stop", "--purge", "job"]).ok();
    agent.cli(&["system", "gc"]).ok();
    agent.terminate();
    let state = redb::Database::open(agent.data("state.redb")).unwrap();
    let groups =
        state.begin_read().unwrap().open_table(redb::TableDefinition::<&str, &[u8]>::new("groups"));
    assert_eq!(groups.unwrap().len().unwrap(), 0);
}

#[test]
fn an_agent_whose_log_nobody_reads_serves_on_and_ends() {
    let mut agent = Agent::start("");
    agent.configure("log_level = \"debug\"");
    agent.restart_within("mkfifo unread; exec PITON 2<>unread");
    agent.submit(&Job::batch("job", "true").in_group("count = 100").hcl());
    wait_until(|| agent.json(&["job", "status", "job"]), |job| job["Status"] == "dead");
    agent.terminate();
}
