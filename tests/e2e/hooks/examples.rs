//! The Rust hooks of `examples/hooks`, installed as their cases install them.

use std::net::TcpListener;

use piton_testing::http::Message;
use serde_json::{Value, json};

use super::{IDLE, WRITER, assert_event, create_volume, debts, example_hook, run, submit};
use crate::harness::{Agent, Job, Machine, Ran, in_checkout, server, wait_until};

#[test]
fn each_passes_its_cases() {
    let (machine, mut count) = (Machine::new(), 0);
    for component in std::fs::read_dir(in_checkout("tests/fixtures/examples")).unwrap() {
        let component = component.unwrap().path();
        let source = in_checkout("examples/hooks").join(component.file_stem().unwrap());
        machine.write("tests.hcl", std::fs::read(source.join("tests.hcl")).unwrap());
        machine.write("hook.wasm", std::fs::read(&component).unwrap());
        Ran::of(&mut machine.piton(&["hook", "test", "tests.hcl"])).ok();
        count += 1;
    }
    assert_eq!(count, 7);
}

#[test]
fn scratch_gives_each_allocation_a_volume_that_ends_with_it() {
    let agent = Agent::start(&example_hook("scratch", ""));
    let job = Job::service("job", &format!("ls /scratch; touch /scratch/file && {IDLE}"))
        .in_group("count = 2");
    let job = job.in_task("user = \"nobody\"\nscratch { destination = \"/scratch\" }");
    assert_eq!(submit(&agent, &job).stderr, "");
    agent
        .allocs("job")
        .iter()
        .for_each(|alloc| assert_eq!(agent.wait_for_log(alloc, "up"), "up\n"));
    assert_eq!(agent.json(&["volume", "status"]).as_array().unwrap().len(), 2);
    assert!(submit(&agent, &job).ok().contains("is unchanged"));

    agent.assert_drains_clean();
    assert_eq!((agent.json(&["volume", "status"]), debts(&agent)), (json!([]), Vec::new()));
}

#[test]
fn health_follows_a_dynamic_port_into_status() {
    let agent = Agent::start(&example_hook("health", ""));
    let check =
        |label| format!("health {{\nport = {label:?}\npath = \"/ready\"\ninterval_ms = 20\n}}");
    let job = Job::service("web", IDLE).in_group("network {\nport \"http\" {}\n}");
    submit(&agent, &job.clone().in_task(&check("htp"))).fails_with(&["no such port"]);
    submit(&agent, &job.in_task(&check("http"))).ok();

    let alloc = agent.wait_for("web", |alloc| alloc.0["Health"] == "unhealthy");
    assert!(alloc.0["HealthReports"][0]["Reason"].as_str().unwrap().contains("connection refused"));
    let web = TcpListener::bind(format!("127.0.0.1:{}", alloc.0["Ports"]["http"])).unwrap();
    std::thread::spawn(move || {
        for client in web.incoming().flatten() {
            _ = Message::read(&client).and_then(|_| Message::response(200).write(&client, 0));
        }
    });
    agent.wait_for("web", |alloc| alloc.0["Health"] == "healthy" && alloc.has_event(&["Healthy"]));
    agent.stop("web");
    assert_eq!(agent.alloc(alloc.id()).0["Health"], "");
}

#[test]
fn wrap_starts_the_command_under_another_with_its_rlimit() {
    let agent = Agent::start(&example_hook("wrap", ""));
    let job = Job::batch("job", "nice; ulimit -Hc");
    let expected = format!("{}0\n", agent.machine.sh("nice -n 7 nice"));
    assert_eq!(agent.logs(&run(&agent, &job, "complete")), expected);
}

#[test]
fn billing_posts_the_true_usage_of_a_run_that_ended_with_no_agent() {
    let service = server(|_| Message::response(200));
    let mut agent = Agent::start(&example_hook("billing", &service.address));
    let go = agent.machine.path("go");
    let work = "$text = 'x' x 30e6; 1 while (times)[0] < 0.3";
    let script = format!(
        "until test -e {go:?}; do sleep 0.01; done; perl -e \"{}\"",
        work.replace('$', "\\$")
    );
    let alloc = run(&agent, &Job::batch("job", &script).raw(), "running");
    agent.kill();
    agent.machine.write("go", "");
    wait_until(|| agent.machine.is_running(alloc.pid()), |is_running| !is_running);
    wait_until(
        || agent.machine.processes(),
        |all| all.iter().all(|it| !it.1.starts_with("piton-")),
    );
    let resumed_ms: u64 = agent.machine.sh("date +%s%3N").trim().parse().unwrap();
    agent.resume();

    service.wait_for("/bills");
    let bill: Value = serde_json::from_slice(&service.requests("/bills")[0].body).unwrap();
    let number = |name: &str| bill[name].as_u64().unwrap();
    assert!(number("cpu_ms") >= 300 && number("peak_memory_bytes") >= 30_000_000, "{bill}");
    assert!(
        number("started_ms") < number("ended_ms") && number("ended_ms") <= resumed_ms,
        "{bill}"
    );
}

#[test]
fn volume_check_runs_between_the_csi_steps_and_can_hold_a_volume_back() {
    let machine = Machine::new();
    let log = machine.path("closed");
    let closes = format!(
        r#""/bin/sh", "-c", "(ls $1; echo $2) >> $0", {log:?}, "{{staging_path}}", "{{volume}}""#
    );
    let hook = example_hook("volume-check", "")
        .replace("\"/bin/sync\", \"--file-system\", \"{staging_path}\"", &closes);
    let agent = Agent::start_on(machine, &hook);
    create_volume(&agent, "data", "local");
    run(&agent, &Job::batch("breaks", "touch /data/damaged").volume("data", WRITER), "complete");
    assert_eq!(agent.machine.read("closed"), "damaged\ndata\n");

    let held = run(&agent, &Job::batch("held", "true").volume("data", WRITER), "failed");
    assert_event(&held, &["failed at post-stage", "`open` exited with code 1"]);
    assert_eq!(held.task("main")["StartTime"], 0);
    agent.assert_drains_clean();
}

#[test]
fn unpack_streams_an_archive_of_40_mb_in_a_fraction_of_that_memory() {
    let machine = Machine::new();
    machine.sh(
        "mkdir -p site/bin; head -c 40000000 /dev/urandom > site/bin/blob; chmod 755 site/bin/blob",
    );
    machine.sh("tar -C site -c . | gzip -1 > site.tar.gz");
    let archive = std::fs::read(machine.path("site.tar.gz")).unwrap();
    let files = server(move |it| {
        let length = if it.target() == "/cut" { 1 << 20 } else { archive.len() };
        Message::response(200).with_body(&archive[..length])
    });
    let hook = example_hook("unpack", &files.address)
        .replace("  grant {", "  memory = \"8MiB\"\n  grant {");
    let agent = Agent::start_on(machine, &hook);
    let job = |id| {
        let block = format!("unpack {{ url = \"http://{}/{id}\" }}", files.address);
        Job::batch(id, "test -x /local/bin/blob && cksum < /local/bin/blob").in_task(&block)
    };
    assert_eq!(
        agent.logs(&run(&agent, &job("whole"), "complete")),
        agent.machine.sh("cksum < site/bin/blob")
    );
    assert_event(&run(&agent, &job("cut"), "failed"), &["failed at prestart"]);
}
