//! Several servers, secured ones, and one that talks nonsense.

use std::io::{Read, Write};
use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::Value;

use super::fleet::{Fleet, IDLE, RAW_EXEC, task};
use crate::harness::{Agent, Ran, eventually, in_checkout, wait_until};
use crate::nomad::cluster::get;

#[test]
fn a_deployment_outlasts_the_death_of_the_leader() {
    let Some(mut fleet) = Fleet::empty() else { return };
    for number in 0..3 {
        fleet.add_server(number, "server {\nbootstrap_expect = 3\nserver_join {\nretry_join = [\"10.9.0.1:4648\"]\nretry_interval = \"1s\"\n}\n}");
    }
    fleet.wait_for_leader();
    // It is told only of the first server.
    fleet.add_node("a", "", "");
    let version = |word: &str| {
        let task = task("main", &format!("echo {word}; {IDLE}"), "");
        format!("group \"web\" {{\ncount = 3\nupdate {{ min_healthy_time = \"2s\" }}\n{task}}}")
    };
    let deployment = |address: &str| {
        let ran = Ran::of(fleet.command("nomad").args([
            "operator",
            "api",
            "-address",
            address,
            "/v1/job/web/deployment",
        ]));
        serde_json::from_str::<Value>(&ran.stdout).unwrap_or_default()
    };
    fleet.submit("web", &version("one"));
    wait_until(|| deployment("http://127.0.0.1:4646"), |it| it["Status"] == "successful");

    // So the node loses its own server too.
    let peers = get("operator/raft/configuration").unwrap();
    let own = peers["Servers"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["Address"] == "10.9.0.1:4647")
        .unwrap();
    eventually(|| {
        fleet.nomad(&[
            "operator",
            "raft",
            "transfer-leadership",
            "-peer-id",
            own["ID"].as_str().unwrap(),
        ]);
        get("status/leader")
            .and_then(|it| if it == "10.9.0.1:4647" { Ok(()) } else { Err(it.to_string()) })
    });
    fleet.submit("web", &version("two"));
    let is_halfway = |it: &Value| {
        it["JobVersion"] == 1 && it["TaskGroups"]["web"]["HealthyAllocs"].as_u64() >= Some(1)
    };
    assert_eq!(wait_until(|| deployment("http://127.0.0.1:4646"), is_halfway)["Status"], "running");
    fleet.signal("server-0", Signal::KILL);
    wait_until(
        || deployment("http://127.0.0.1:4656"),
        |it| it["JobVersion"] == 1 && it["Status"] == "successful",
    );
    assert_eq!(fleet.pids("busybox sleep").len(), 3);
}

#[test]
fn tls_acls_and_an_introduction_token_work_and_the_node_makes_its_own_checks() {
    let Some(mut fleet) = Fleet::empty() else { return };
    fleet
        .machine
        .sh("nomad tls ca create; nomad tls cert create -server; nomad tls cert create -client");
    let dir = fleet.machine.path("").display().to_string();
    let files = |role: &str| {
        format!(
            "ca_file = \"{dir}nomad-agent-ca.pem\"\ncert_file = \"{dir}global-{role}-nomad.pem\"\nkey_file = \"{dir}global-{role}-nomad-key.pem\""
        )
    };
    let server = "server {\nbootstrap_expect = 1\nclient_introduction { enforcement = \"strict\" }\n}\nacl { enabled = true }";
    fleet.add_server(
        0,
        &format!(
            "{server}\ntls {{\nrpc = true\nverify_server_hostname = true\n{}\n}}",
            files("server")
        ),
    );
    let secret = |ran: Ran| {
        serde_json::from_str::<Value>(&ran.stdout)
            .ok()
            .and_then(|it| it["SecretID"].as_str().map(String::from))
            .ok_or(ran)
    };
    let root = eventually(|| secret(fleet.nomad(&["acl", "bootstrap", "-json"])));
    let nomad = |fleet: &Fleet, token: &str, line: &str| {
        Ran::of(fleet.command("nomad").args(line.split(' ')).env("NOMAD_TOKEN", token))
    };
    let capabilities = |more: &str| {
        format!(
            "namespace \"default\" {{ capabilities = [\"list-jobs\", \"read-job\", {more}] }}\nnode {{ policy = \"read\" }}"
        )
    };
    for (name, more) in [
        ("anonymous", ""),
        ("exec", "\"alloc-exec\", \"read-fs\""),
        ("node-exec", "\"alloc-node-exec\""),
    ] {
        fleet.machine.write("policy.hcl", capabilities(more));
        nomad(&fleet, &root, &format!("acl policy apply {name} policy.hcl")).ok();
    }
    nomad(&fleet, &root, "acl role create -name admins -policy node-exec").ok();
    let user = secret(nomad(&fleet, &root, "acl token create -json -policy exec")).unwrap();
    let admin =
        secret(nomad(&fleet, &root, "acl token create -json -policy exec -role-name admins"))
            .unwrap();

    let hook = "hook \"template\" {\nadd_grant { variables = [\"shared/*\"] }\n}";
    fleet.start_node(
        "a",
        &format!("introduction_token_file = \"token\"\ntls {{\n{}\n}}", files("client")),
        &format!("{RAW_EXEC}\n{hook}"),
    );
    wait_until(
        || fleet.log("a"),
        |log| log.contains("give `introduction_token_file` a valid token"),
    );
    let token =
        wait_until(|| nomad(&fleet, &root, "node intro create -json"), |ran| ran.code == Some(0))
            .stdout;
    fleet.machine.write(
        "a/token",
        format!("{}\r\n", serde_json::from_str::<Value>(&token).unwrap()["JWT"].as_str().unwrap()),
    );
    fleet.wait_for_node("a", "ready");

    nomad(&fleet, &root, "var put nomad/jobs/both word=own").ok();
    nomad(&fleet, &root, "var put shared/other word=foreign").ok();
    let data = r#"{{ (nomadVar "nomad/jobs/both").word }} {{ nomadVarExists "shared/other" }} {{ len (nomadService "none") }}"#;
    let template = format!(
        "template {{\ndata = {data:?}\ndestination = \"local/page\"\n}}\nservice {{\nname = \"boxed\"\nprovider = \"nomad\"\n}}"
    );
    let tasks =
        task("boxed", IDLE, &template) + &task("raw", IDLE, "").replace("\"exec\"", "\"raw_exec\"");
    fleet.machine.write("both.hcl", format!("job \"both\" {{\ngroup \"both\" {{\n{tasks}}}\n}}"));
    nomad(&fleet, &root, "job run -detach both.hcl").ok();
    let is_up = |it: &Value| {
        ["boxed", "raw"].iter().all(|task| it["TaskStates"][task]["State"] == "running")
    };
    let alloc = fleet.wait_for("both", |it| is_up(&it.0));
    assert_eq!(
        nomad(&fleet, &user, &format!("alloc fs {} boxed/local/page", alloc.id())).ok(),
        "own false 0"
    );
    fleet.wait_for_words(&["service", "list"], "boxed");

    let exec = |fleet: &Fleet, token: &str, task: &str| {
        nomad(
            fleet,
            token,
            &format!("alloc exec -t=false -task {task} {} /bin/busybox true", alloc.id()),
        )
    };
    exec(&fleet, &user, "boxed").ok();
    exec(&fleet, "", "boxed").fails_with(&["Permission denied"]);
    exec(&fleet, &user, "raw").fails_with(&["Permission denied"]);
    exec(&fleet, &admin, "raw").ok();

    // A node that is known needs no token.
    std::fs::remove_file(fleet.machine.path("a/token")).unwrap();
    fleet.end("a", Signal::TERM);
    fleet.resume_node("a");
    wait_until(|| exec(&fleet, &root, "raw"), |ran| ran.code == Some(0));
    nomad(&fleet, &root, "job stop -purge -detach both").ok();
    nomad(&fleet, &root, "system gc").ok();
    wait_until(|| fleet.pids("busybox sleep"), Vec::is_empty);
    assert!(
        !fleet.log("a").contains("eyJ") && !fleet.log("a").contains("is tested"),
        "{}",
        fleet.log("a")
    );
}

#[test]
fn nonsense_from_a_server_harms_nothing() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let agent = Agent::start(&format!(
        "cluster {{\nservers = [\"{}\"]\ndown_after = \"1s\"\n}}",
        listener.local_addr().unwrap()
    ));
    let mut random = fastrand::Rng::with_seed(20);
    // A data frame of yamux that opens a stream.
    let frame = |stream: u32, body: &[u8]| {
        [
            &[0, 0, 0, 1],
            &stream.to_be_bytes(),
            &u32::try_from(body.len()).unwrap().to_be_bytes(),
            body,
        ]
        .concat()
    };
    let method = |name: &str| {
        [
            b"\x01\x81\xadServiceMethod",
            &[0xa0 + u8::try_from(name.len()).unwrap()][..],
            name.as_bytes(),
        ]
        .concat()
    };
    for mut socket in listener.incoming().take(4).map(Result::unwrap) {
        socket.read_exact(&mut [0; 1]).unwrap();
        for stream in (2..400).step_by(2) {
            let start = match stream % 8 {
                0 => method("FileSystem.List"),
                2 => method("CSI.ControllerDetachVolume"),
                4 => vec![5],
                _ => vec![1],
            };
            _ = socket.write_all(&frame(
                stream,
                &[start, (0..40).map(|_| random.u8(..)).collect()].concat(),
            ));
        }
        _ = socket.write_all(&frame(400, &[method("No.Such"), vec![0x80]].concat()));
        let mut answers = Vec::new();
        _ = socket.read_to_end(&mut answers);
        assert!(String::from_utf8_lossy(&answers).contains("does not support \"No.Such\""));
    }
    agent.cli(&["job", "status"]).ok();
    assert!(!agent.log().contains("panic"), "{}", agent.log());
}

const NODES_FIXTURE: &str = "tests/fixtures/node-state-v2.tar.gz";

#[test]
fn a_nodes_state_of_format_2_opens_whole() {
    let Some(mut fleet) = Fleet::empty() else { return };
    fleet.machine.sh(&format!("tar --no-same-owner -xpzf {:?}", in_checkout(NODES_FIXTURE)));
    // There is no server, so all that it knows comes from its directory.
    fleet.start_node("a", "", "");
    let logs = || fleet.piton("a", &["alloc", "logs", "--job", "kept"]).stdout;
    wait_until(logs, |log| log == "run\nrun\n");
}

/// Run it once for each new format, under a new name. The fixtures of released formats never change.
#[test]
#[ignore = "it writes the fixture"]
fn write_the_nodes_state_fixture() {
    let mut fleet = Fleet::with_server().unwrap();
    fleet.add_node("a", "", "");
    fleet.submit(
        "kept",
        &format!("group \"g\" {{\n{}}}", task("t", &format!("echo run; {IDLE}"), "")),
    );
    wait_until(
        || fleet.piton("a", &["alloc", "logs", "--job", "kept"]).stdout,
        |log| log == "run\n",
    );
    fleet.end("a", Signal::TERM);
    fleet.machine.reboot();
    fleet.machine.sh(&format!(
        "tar --numeric-owner --exclude=a/data/hooks -czf {:?} a/data",
        in_checkout(NODES_FIXTURE)
    ));
}
