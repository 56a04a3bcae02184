//! The command line, and what an operator watches the agent with.

use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, ChildStdout, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{Agent, Alloc, Job, Machine, Ran, needs_root, probe, volume_file};

const PITON: &str = env!("CARGO_BIN_EXE_piton");

fn running(agent: &Agent, script: &str) -> Alloc {
    agent.submit(&Job::service("job", script).in_task("env { WHO = \"task\" }").hcl());
    agent.wait_for_alloc("job", "running")
}

fn spawn(agent: &Agent, args: &[&str]) -> (Child, Lines<BufReader<ChildStdout>>) {
    let mut child = agent.client(args).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    (child, lines)
}

#[test]
fn a_bad_file_is_reported_with_its_name_line_cause_and_fix() {
    let agent = Agent::start("");
    agent.machine.write("bad.hcl", Job::batch("job", "true").hcl().replace("driver", "drivr"));
    agent.machine.write("volume.hcl", volume_file("../x", "local", "single-node-writer", ""));

    for command in ["validate", "run"] {
        agent.cli(&["job", command, "bad.hcl"]).fails_with(&["bad.hcl:", "drivr", "driver"]);
    }
    agent.cli(&["volume", "create", "volume.hcl"]).fails_with(&["volume.hcl:2", "slash"]);
}

#[test]
fn variables_and_files_reach_the_job_and_nomads_flags_work() {
    let agent = Agent::start("");
    let variables =
        "variable \"a\" {}\nvariable \"b\" {}\nvariable \"c\" { default = \"unset\" }\n";
    let job = Job::batch("job", "echo ${var.a} ${var.b} ${var.c} ${file(NAME)}")
        .hcl()
        .replace("NAME", "\"note\"");
    agent.machine.write("job.hcl", format!("\u{feff}{variables}{job}").replace('\n', "\r\n"));
    agent.machine.write("vars.hcl", "b = \"from-file\"");
    agent.machine.write("note", "née");

    let mut run =
        agent.client(&["job", "run", "-detach", "-var", "a=flag", "-var-file=vars.hcl", "job.hcl"]);
    Ran::of(run.env("NOMAD_VAR_c", "env")).ok();
    assert_eq!(agent.logs(&agent.wait_for_alloc("job", "complete")), "flag from-file env née\n");
    assert!(agent.cli(&["job", "status", "-json"]).ok().starts_with('['));
}

#[test]
fn job_run_says_what_it_waits_for_and_wait_exits_with_the_jobs_status() {
    let agent = Agent::start("");
    agent
        .machine
        .write("job.hcl", Job::batch("job", "exit 9").volume("late", "single-node-writer").hcl());
    let (mut run, mut lines) = spawn(&agent, &["job", "run", "--wait", "job.hcl"]);

    assert!(lines.any(|line| line.unwrap().contains("there is no volume late")));
    agent
        .with_file(&["volume", "create"], &volume_file("late", "local", "single-node-writer", ""))
        .ok();
    lines.for_each(drop);
    assert_eq!(run.wait().unwrap().code(), Some(9));
}

#[test]
fn following_a_job_tells_no_events_of_an_earlier_run() {
    let agent = Agent::start("");
    let run = || agent.with_file(&["job", "run", "--wait"], &Job::batch("job", "true").hcl()).ok();

    for _ in 0..2 {
        assert_eq!(run().matches("Terminated").count(), 1);
    }
    assert_eq!(agent.json(&["job", "stop", "--purge", "job"])["ID"], "job");
}

#[test]
fn exit_codes_tell_usage_a_missing_thing_and_a_missing_agent_apart() {
    let mut agent = Agent::start("");
    assert_eq!(agent.cli(&["job", "frobnicate"]).code, Some(2));
    assert_eq!(agent.cli(&["alloc", "exec", "--json", "ffff", "true"]).code, Some(2));
    assert_eq!(agent.cli(&["alloc", "status", "ffff"]).code, Some(3));
    agent.terminate();
    assert_eq!(agent.cli(&["job", "status"]).fails_with(&["piton agent"]).code, Some(4));
}

#[test]
fn logs_follow_a_signalled_task_to_its_end() {
    let agent = Agent::start("");
    let alloc = running(&agent, "trap 'echo hup; exit' HUP; echo up; while :; do sleep 0.02; done");
    let (mut logs, mut lines) = spawn(&agent, &["alloc", "logs", "-f", &alloc.id()[..6]]);

    assert_eq!(lines.next().unwrap().unwrap(), "up");
    agent.cli(&["alloc", "signal", "-s", "HUP", alloc.id()]).ok();
    assert_eq!(lines.map(Result::unwrap).collect::<Vec<_>>(), ["hup"]);
    assert!(logs.wait().unwrap().success());
}

#[test]
fn exec_runs_inside_the_task_with_stdin_and_on_request_a_terminal() {
    let agent = Agent::start("");
    let alloc = running(&agent, "exec sleep 1000");
    let input = std::fs::File::open(agent.machine.write("input", "typed\n")).unwrap();

    let script = "read line; echo $line in $WHO; test -d /local && ! test -t 0 && exit 5";
    let ran =
        Ran::of(agent.client(&["alloc", "exec", alloc.id(), "sh", "-c", script]).stdin(input));
    assert_eq!((ran.code, &*ran.stdout), (Some(5), "typed in task\n"));

    // `script` gives the client a terminal.
    let exec = format!(
        "stty rows 31 cols 97; {PITON} alloc exec --address unix://$PWD/data/piton.sock {} stty size",
        alloc.id()
    );
    let mut terminal = agent.machine.command("script");
    let mut terminal = terminal
        .args(["-qec", &exec, "/dev/null"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let _open_until_the_end = terminal.stdin.take();
    let shown = String::from_utf8(terminal.wait_with_output().unwrap().stdout).unwrap();
    assert!(shown.contains("31 97"), "{shown:?}");
}

#[test]
fn text_from_a_hook_cannot_drive_the_terminal_or_forge_a_log_line() {
    let message = "a\u{1b}[2Jb\nforged";
    let agent = Agent::start(&probe(
        "loud",
        "",
        json!({ "prerun": [{ "do": "event", "message": message }] }),
    ));
    let alloc = running(&agent, "exec sleep 1000");

    let status = agent.cli(&["alloc", "status", alloc.id()]).ok();
    assert!(status.contains("[2Jb") && !status.contains('\u{1b}'), "{status}");
    assert!(!agent.log().contains('\u{1b}') && !agent.log().contains("\nforged"));
}

#[test]
fn a_reader_that_stalls_holds_nothing_up_and_is_told_what_it_missed() {
    let flood = json!({ "prerun": [{ "do": "flood", "name": "event", "count": 50 }] });
    let agent = Agent::start(&format!(
        "log_level = \"error\"\ngc {{ max_events = 1000 }}\n{}",
        probe("loud", "timeout = \"5m\"", flood)
    ));
    let mut events = agent.client(&["events", "--json"]);
    let mut events = events.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut notes = BufReader::new(events.stderr.take().unwrap()).lines();
    assert_eq!(notes.next().unwrap().unwrap(), "Waiting for events");

    agent
        .with_file(
            &["job", "run", "--wait"],
            &Job::batch("job", "true").raw().in_group("count = 100").hcl(),
        )
        .ok();
    // There are more than 5,000.
    let mut lines = BufReader::new(events.stdout.as_mut().unwrap()).lines().take(5000);
    assert!(lines.any(|line| line.unwrap().parse::<Value>().unwrap()["Type"] == "Lagged"));
    agent.machine.signal(&events, Signal::KILL);
    events.wait().unwrap();
}

#[test]
fn metrics_and_a_json_log_show_hooks_and_csi_calls() {
    let agent = Agent::start(
        "metrics_address = \"127.0.0.1:0\"\nlog_format = \"json\"\nlog_level = \"debug\"",
    );
    let logged = |text: &str| -> Value {
        agent.log().lines().find(|line| line.contains(text)).unwrap().parse().unwrap()
    };
    let address = logged("serving metrics")["address"].as_str().unwrap().to_owned();
    agent
        .with_file(&["volume", "create"], &volume_file("v", "local", "single-node-writer", ""))
        .ok();
    agent.submit(&Job::service("job", "exec sleep 1000").volume("v", "single-node-writer").hcl());
    agent.wait_for_alloc("job", "running");

    let (mut scrape, mut metrics) = (TcpStream::connect(address).unwrap(), String::new());
    scrape.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    scrape.read_to_string(&mut metrics).unwrap();
    for line in ["piton_allocations{status=\"running\"} 2", "piton_volume_claims{step=\"taken\"} 1"]
    {
        assert!(metrics.contains(line), "{line} in {metrics}");
    }
    let record = logged("NodeStageVolume");
    let spans = record["spans"].to_string();
    assert!(
        spans.contains("\"job\":\"job\"") && spans.contains("\"point\":\"prerun\""),
        "{record:#}"
    );
}

#[test]
fn another_user_cannot_use_the_socket_even_if_its_mode_is_loosened() {
    let agent = Agent::start("");
    assert_eq!(agent.data("piton.sock").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    if needs_root("becoming another user") {
        agent
            .machine
            .sh(&format!("chmod 666 data/piton.sock; touch piton; mount --bind {PITON:?} piton"));
        let mut client = agent.machine.command("setpriv");
        client.args(["--reuid=65534", "./piton", "job", "status", "--address"]);
        Ran::of(client.arg(format!("unix://{}", agent.data("piton.sock").display())))
            .fails_with(&["connection to the agent was lost"]);
        assert!(agent.log().contains("refused a connection from another user"));
    }
}

#[test]
fn completions_and_help_need_no_agent() {
    let machine = Machine::new();
    assert!(Ran::of(&mut machine.piton(&["completions", "bash"])).ok().contains("snapshot"));
    assert!(Ran::of(&mut machine.piton(&["job", "run", "--help"])).ok().contains("Examples:"));
}
