//! Nothing is granted by default, and no grant reaches further than it says.

use piton_testing::http::Message;
use serde_json::{Value, json};

use super::{IDLE, assert_event, probe_for, resource, run};
use crate::harness::{Agent, Job, Machine, probe, server, wait_until};

const HOST_VOLUME: &str = "volume \"data\" {\ntype = \"host\"\nsource = \"data\"\n}";

/// A machine with the host volume `data`, and that volume's block.
fn machine_with_volume() -> (Machine, String) {
    let machine = Machine::new();
    machine.write("volume/file", "in the volume");
    (machine, "host_volume \"data\" {\npath = \"volume\"\n}\n".into())
}

fn with_volume(job: Job) -> Job {
    job.in_group(HOST_VOLUME).in_task(&Job::mount("data"))
}

#[test]
fn the_line_that_a_refusal_prints_allows_what_was_refused() {
    let (machine, volume) = machine_with_volume();
    let (path, web) = (machine.path("volume"), server(|_| Message::response(200).with_body("hi")));
    let (host_paths, http) =
        (format!("host_paths = [{path:?}]"), format!("http = [{:?}]", web.address));
    let url = format!("http://{}/", web.address);
    #[rustfmt::skip]
    let cases = [
        ("env = true", "prestart", json!({ "do": "env", "name": "A", "value": "1" })),
        ("mounts = true", "prestart", json!({ "do": "mount", "source": "volume", "name": "data", "destination": "/again" })),
        (&host_paths, "prestart", json!({ "do": "mount", "source": "granted", "name": path, "destination": "/again" })),
        ("files = \"read\"", "prestart", json!({ "do": "get-owner", "path": "/local" })),
        ("files = \"write\"", "prestart", json!({ "do": "set-mode", "path": "/local", "value": "755" })),
        ("volumes = \"read\"", "prestart", json!({ "do": "get-owner", "path": "/volumes/data/file" })),
        ("volumes = \"write\"", "prestart", json!({ "do": "set-mode", "path": "/volumes/data/file", "value": "644" })),
        (&http, "prestart", json!({ "do": "http", "url": url, "expect": "200 hi" })),
        ("resources = [\"writer\"]", "prestart", json!({ "do": "get", "key": "writer/key", "expect": "value" })),
        ("csi = true", "prerun", json!({ "do": "csi", "step": "claimed" })),
        ("exec = true", "poststart", json!({ "do": "exec", "argv": ["cat", "/data/file"], "expect": "0 in the volume" })),
        ("signal = true", "poststart", json!({ "do": "signal", "name": "SIGCONT" })),
        ("restart = true", "poststart", json!({ "do": "restart" })),
    ];
    let writer =
        probe("writer", "", json!({ "prerun": [{ "do": "put", "key": "key", "value": "value" }] }));
    let config = |allowed: bool| {
        let blocks = cases.iter().enumerate().map(|(at, (line, point, action))| {
            let given = if **line == host_paths { "mounts = true" } else { "" };
            let grant = format!("grant {{\n{given}\n{}\n}}", if allowed { line } else { "" });
            let done = json!({ "do": "put", "key": "done", "value": "yes" });
            probe_for(&format!("case{at}"), &grant, json!({ *point: [action, done] }))
        });
        format!("{volume}{writer}{}", blocks.collect::<String>())
    };
    let agent = Agent::start_on(machine, &config(false));
    let job = |at: usize| with_volume(Job::service(&format!("case{at}"), IDLE));
    for (at, (line, point, _)) in cases.iter().enumerate() {
        agent.submit(&job(at).hcl());
        let alloc = agent.wait_for_alloc(&format!("case{at}"), "failed");
        let refused = format!("Hook Refused: hook \"case{at}\" was refused at {point}");
        assert_event(&alloc, &[&refused, &format!("grant {{ {line} }}")]);
    }
    assert!(web.requests("").is_empty());

    agent.configure(&config(true));
    agent.cli(&["hook", "reload"]).ok();
    for (at, (line, ..)) in cases.iter().enumerate() {
        let name = format!("case{at}");
        agent.submit(&job(at).in_job("meta {\nround = 2\n}").hcl());
        let alloc = agent.wait_for(&name, |it| it.0["JobVersion"] == 1);
        wait_until(|| resource(&agent, &alloc, &format!("{name}/done")), Option::is_some);
        match *line {
            "restart = true" => drop(agent.wait_for(&name, |it| it.task("main")["Restarts"] != 0)),
            _ => assert!(!agent.wait_for_alloc(&name, "running").has_event(&["Hook Refused"])),
        }
        agent.stop(&name);
    }
}

#[test]
fn only_a_hook_with_the_plugins_grant_reaches_a_plugin_task() {
    let actions = json!({ "prestart": [{ "do": "endpoint", "report": true }] });
    let blocks = probe_for("refused", "", actions.clone())
        + &probe_for("allowed", "grant { plugins = true }", actions);
    let agent = Agent::start(&blocks);
    let job = |name| {
        Job::service(name, IDLE).in_task("csi_plugin {\nid = \"p\"\ntype = \"controller\"\n}")
    };
    assert_event(&run(&agent, &job("refused"), "failed"), &["grant { plugins = true }"]);
    assert_event(&run(&agent, &job("allowed"), "running"), &["endpoint: unix://"]);
}

/// Actions that each leave an event, whether they succeed or are refused.
fn reported(actions: Vec<Value>) -> Value {
    let report = |mut action: Value| {
        (action["go_on"], action["report"]) = (true.into(), true.into());
        action
    };
    actions.into_iter().map(report).collect()
}

#[test]
fn no_path_leads_out_of_a_granted_directory() {
    let (machine, volume) = machine_with_volume();
    let outside = machine.write("outside", "private");
    machine.sh("chmod 600 outside; ln -s ../outside volume/relative; ln -s $PWD/outside volume/absolute; ln -s .. volume/up");
    let paths = ["../outside", "relative", "absolute", "up/outside"]
        .map(|it| format!("/volumes/data/{it}"));
    let others = ["/local/../../../../../outside".to_owned(), outside.display().to_string()];
    let tries = paths.iter().chain(&others).flat_map(|path| {
        ["read-file", "write-file", "set-mode"]
            .map(|verb| json!({ "do": verb, "path": path, "value": "777" }))
    });
    let mount = |subpath: &str| json!({ "do": "mount", "source": "volume", "name": "data", "subpath": subpath, "destination": "/out" });
    let tries: Vec<_> = tries.chain([mount("../outside"), mount("/etc")]).collect();
    let count = tries.len();
    let inside =
        json!([{ "do": "read-file", "path": "/volumes/data/file", "expect": "in the volume" }]);
    let grant = "grant {\nfiles = \"write\"\nvolumes = \"write\"\nmounts = true\n}";
    let blocks = [
        volume,
        probe_for("paths", grant, json!({ "prerun": inside, "prestart": reported(tries) })),
        probe_for("mounts", grant, json!({ "prestart": [mount("up")] })),
    ];
    let agent = Agent::start_on(machine, &blocks.concat());

    let alloc = run(&agent, &with_volume(Job::batch("paths", "true")), "complete");
    let mut said = alloc.events();
    said.retain(|event| event.starts_with("Hook Message"));
    assert!(said.len() == count && said.iter().all(|it| it.contains(" refused: ")), "{said:#?}");
    assert_eq!(agent.machine.sh("stat -c %a outside; cat outside"), "600\nprivate");

    let alloc = run(&agent, &with_volume(Job::batch("mounts", "cat /out/outside")), "failed");
    assert_event(&alloc, &["Start Failed", "cannot mount \"up\": it leads out"]);
}

#[test]
fn a_grant_to_read_does_not_write() {
    let (machine, volume) = machine_with_volume();
    let write = |path: &str| json!({ "do": "write-file", "path": path, "value": "changed" });
    let tries = reported(vec![write("/volumes/data/file"), write("/local/file")]);
    let grant = "grant {\nfiles = \"read\"\nvolumes = \"read\"\n}";
    let agent =
        Agent::start_on(machine, &(volume + &probe("reader", grant, json!({ "prestart": tries }))));
    let alloc =
        run(&agent, &with_volume(Job::batch("job", "ls /local; cat /data/file")), "complete");
    assert_eq!(agent.logs(&alloc), "in the volume");
}

#[test]
fn a_port_that_was_not_granted_is_reached_neither_directly_nor_by_redirect() {
    let other = server(|_| Message::response(200));
    let other_url = format!("http://{}/", other.address);
    let location = other_url.clone();
    let granted = server(move |_| Message::response(302).with("location", &location));
    let granted_url = format!("http://{}/", granted.address);
    let get = |name, action: Value| {
        let grant = format!("grant {{ http = [{:?}] }}", granted.address);
        probe_for(name, &grant, json!({ "prestart": [action] }))
    };
    let blocks = [
        get("direct", json!({ "do": "http", "url": other_url })),
        get("follows", json!({ "do": "http", "url": granted_url, "follow": true })),
        get("stays", json!({ "do": "http", "url": granted_url, "expect": "302 " })),
    ];
    let agent = Agent::start(&blocks.concat());
    for name in ["direct", "follows"] {
        let alloc = run(&agent, &Job::batch(name, "true"), "failed");
        let line = format!("grant {{ http = [{:?}] }}", other.address);
        assert_event(&alloc, &[&format!("hook \"{name}\" was refused"), &line]);
    }
    run(&agent, &Job::batch("stays", "true"), "complete");
    assert_eq!((granted.requests("").len(), other.requests("").len()), (2, 0));
}
