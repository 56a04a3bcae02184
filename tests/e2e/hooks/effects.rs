//! Snapshots, volumes, programs, an allocation's own ports, and large requests.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;

use piton_testing::http::Message;
use serde_json::json;

use super::{IDLE, WRITER, assert_event, create_volume, explorer, run};
use crate::harness::{Agent, Job, needs_root, server, volume_file, wait_until};

#[test]
fn a_hook_deletes_no_snapshot_or_volume_that_it_did_not_make() {
    let grant = "grant {\nsnapshots = true\ncreate_volumes = [\"local\"]\n}";
    let local = json!({ "plugin_id": "local" });
    let maker =
        json!({ "prerun": [["create-volume", "made", local], ["create-snapshot", "data", "own"]] });
    let thief = json!({ "postrun": [
        ["delete-volume?", "data"],
        ["delete-volume?", "made"],
        ["delete-snapshot?", "data", "own"],
        ["delete-snapshot?", "data", "operators"],
    ], "prerun": [
        ["create-volume?", "data", local],
        ["create-volume?", "made", { "plugin_id": "local", "name": "data" }],
        ["create-snapshot?", "unlisted", "x"],
    ]});
    let ungranted =
        json!({ "prerun": [["create-snapshot?", "data", "x"], ["create-volume?", "made", local]] });
    let hooks = [("s", grant, maker), ("s-", grant, thief), ("s--", "", ungranted)];
    let agent = Agent::start(
        &hooks.map(|(name, grant, it)| explorer(name, &format!("order = 5\n{grant}"), it)).concat(),
    );
    create_volume(&agent, "data", "local");
    agent.cli(&["volume", "snapshot", "create", "data", "operators"]).ok();

    let alloc = run(
        &agent,
        &Job::batch("s--", "true").volume("data", WRITER).volume("made", WRITER),
        "complete",
    );
    let refused = alloc
        .events()
        .into_iter()
        .filter(|it| it.starts_with("Hook Message") && it.contains("? refused"));
    assert_eq!(refused.count(), 9, "{:#?}", alloc.events());
    assert_event(&alloc, &["volume made exists, and this hook did not make it"]);
    assert_event(&alloc, &["grant { snapshots = true }"]);
    assert_event(&alloc, &["grant { create_volumes = [\"local\"] }"]);
    assert_eq!(agent.json(&["volume", "status"]).as_array().unwrap().len(), 2);
    assert_eq!(
        agent.json(&["volume", "snapshot", "list", "--plugin", "local"]).as_array().unwrap().len(),
        2
    );
    agent
        .with_file(&["volume", "create"], &volume_file("made", "local", WRITER, ""))
        .fails_with(&["hook \"s\" made"]);
}

#[test]
fn only_configured_programs_run_and_none_outlives_its_call() {
    let grant = r#"timeout = "2s"
        grant {
          programs = {
            echo = ["/bin/sh", "-c", "echo \"$1\" $(cat) $PITON_CRASH_FILE; sleep 1001 & exit 3", "sh", "{value}"]
            path = ["/bin/ls", "{staging_path}"]
            hang = ["/bin/sleep", "1002"]
          }
        }"#;
    let actions = json!({ "prerun": [
        ["program", "echo", "a; $(b)"],
        ["program?", "echo", "--option"],
        ["program?", "echo", "../up"],
        ["program?", "path", ""],
        ["program?", "/bin/id", ""],
        ["program", "hang", ""],
    ]});
    let agent = Agent::start(&explorer("p", grant, actions));
    let alloc = run(&agent, &Job::batch("p", "true"), "failed");
    assert_event(&alloc, &[r#"[3,"a; $(b) input\n"]"#]);
    for words in [
        "may not start with `-`",
        "only at post-stage",
        "grant { programs = { \"/bin/id\"",
        "timed out",
    ] {
        assert_event(&alloc, &[words]);
    }
    wait_until(
        || agent.machine.processes(),
        |all| all.iter().all(|(_, line)| !line.contains("sleep 100")),
    );
}

#[test]
fn a_program_gets_a_volumes_own_device_and_never_the_hosts_disk() {
    if !needs_root("a loop device") {
        return;
    }
    let grant = "grant {\nprograms = { show = [\"/bin/echo\", \"{device}\"] }\n}";
    let agent =
        Agent::start(&explorer("v", grant, json!({ "post-stage": [["program?", "show", ""]] })));
    create_volume(&agent, "plain", "local");
    agent
        .with_file(
            &["volume", "create"],
            &volume_file("disk", "local", WRITER, "capacity_max = \"16MiB\""),
        )
        .ok();
    let alloc = run(
        &agent,
        &Job::batch("v", "true").volume("plain", WRITER).volume("disk", WRITER),
        "complete",
    );
    assert_event(&alloc, &["[0,\"/dev/loop"]);
    assert_event(&alloc, &["refused: the volume has no device of its own"]);
}

#[test]
fn a_hook_reaches_its_allocations_ports_and_no_others() {
    let (own, others) = (server(|_| Message::response(200)), server(|_| Message::response(200)));
    let get = |address: &str| json!(["http?", format!("http://{address}/")]);
    let actions = json!({ "poststart": [get(&own.address), get(&others.address)], "postrun": [get(&own.address)] });
    let agent = Agent::start(
        &(explorer("o", "grant { own_ports = true }", actions.clone())
            + &explorer("none", "", actions)),
    );
    let with_port = |job: Job, address: &str, rest: &str| {
        let port = address.rsplit(':').next().unwrap();
        job.in_group(&format!("network {{\nport \"http\" {{\nstatic = {port}\n{rest}\n}}\n}}"))
    };
    let shared = "ignore_collision = true";
    run(&agent, &with_port(Job::service("neighbour", IDLE), &others.address, shared), "running");
    let alloc = run(&agent, &with_port(Job::batch("o", "true"), &own.address, ""), "complete");
    assert_event(&alloc, &["poststart http?: 200"]);
    assert_event(&alloc, &["postrun http? refused"]);
    run(&agent, &with_port(Job::batch("o-shared", "true"), &others.address, shared), "complete");
    let ungranted =
        run(&agent, &with_port(Job::batch("none", "true"), &own.address, ""), "complete");
    assert_event(&ungranted, &["grant { own_ports = true }"]);
    assert_eq!((own.requests("/").len(), others.requests("/").len()), (1, 0));
}

#[test]
fn a_request_streams_a_body_larger_than_the_hooks_memory() {
    const BYTES: u64 = 20 << 20;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let received = std::thread::spawn(move || [0; 2].map(|_| read_upload(&listener)));
    let upload = |length| json!(["upload", format!("http://{address}/"), BYTES, length]);
    let rest = format!("memory = \"8MiB\"\ntimeout = \"2m\"\ngrant {{ http = [\"{address}\"] }}");
    let agent = Agent::start(&explorer(
        "u",
        &rest,
        json!({ "prerun": [upload(Some(BYTES)), upload(None)] }),
    ));
    run(&agent, &Job::batch("u", "true"), "complete");
    assert_eq!(received.join().unwrap(), [BYTES; 2]);
}

/// Counts one request's body, whether it has a length or comes in chunks.
fn read_upload(listener: &TcpListener) -> u64 {
    let mut client = BufReader::new(listener.accept().unwrap().0);
    let head: Vec<_> =
        client.by_ref().lines().map(Result::unwrap).take_while(|it| !it.is_empty()).collect();
    let skip = |client: &mut BufReader<_>, bytes| {
        std::io::copy(&mut client.take(bytes), &mut std::io::sink()).unwrap()
    };
    let total = match head.iter().find_map(|line| line.strip_prefix("content-length: ")) {
        Some(length) => skip(&mut client, length.parse().unwrap()),
        None => std::iter::from_fn(|| {
            let size = u64::from_str_radix(&client.by_ref().lines().next()?.unwrap(), 16).unwrap();
            Some(skip(&mut client, size + 2) - 2).filter(|size| *size > 0)
        })
        .sum(),
    };
    client.get_mut().write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
    total
}
