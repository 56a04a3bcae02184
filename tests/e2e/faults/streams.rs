//! A cut stream never looks whole, and a whole one ends.

use std::io::Write;
use std::process::Stdio;

use rustix::process::Signal;

use super::*;

#[test]
fn a_command_whose_input_is_cut_never_sees_it_end() {
    let mut agent = Agent::start("");
    let alloc = agent.run_job(&Job::service("job", IDLE).hcl(), "running");
    let file = |name: &str| format!("data/alloc/{}/main/local/{name}", alloc.id());
    for round in 0..24 {
        let script = format!("cd /local; echo > up{round}; while read x; do :; done; echo > whole");
        let mut exec = agent.client(&["alloc", "exec", alloc.id(), "sh", "-c", &script]);
        let mut client = exec.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut input = client.stdin.take().unwrap();
        input.write_all(b"half\n").unwrap();
        wait_until(|| agent.machine.read(file(&format!("up{round}"))), |it| !it.is_empty());
        match round % 4 {
            0 => agent.kill(),
            1 => agent.machine.signal(&client, Signal::TERM),
            _ => agent.machine.signal(&client, Signal::KILL),
        }
        wait_until(
            || agent.machine.processes(),
            |all| all.iter().all(|it| !it.1.starts_with("sh -c cd")),
        );
        drop(input);
        assert!(!client.wait().unwrap().success());
        if round % 4 == 0 {
            agent.resume();
        }
    }
    let unreadable = std::fs::File::open("/").unwrap();
    let mut exec =
        agent.client(&["alloc", "exec", alloc.id(), "sh", "-c", "cat; echo > /local/whole"]);
    Ran::of(exec.stdin(unreadable)).fails_with(&["cannot read the input"]);
    assert_eq!(agent.machine.read(file("whole")), "");
}

#[test]
fn exec_returns_when_its_command_has_ended() {
    let agent = Agent::start("");
    let id = agent.run_job(&Job::service("job", IDLE).hcl(), "running").id().to_owned();
    let piton = crate::harness::binary();
    let exec = |input: &str, rest: &str| {
        let exec = format!("timeout 100 {piton:?} alloc exec --address unix://data/piton.sock");
        agent.machine.sh(&format!("printf '{input}' | {exec} {rest}"))
    };
    assert_eq!(exec("", &format!("{id} sh -c 'sleep 1000 & seq 100000' | tail -1")), "100000\n");
    exec("", &format!("{id} sh -c 'yes &' >/dev/null"));
    assert_eq!(exec("abc", &format!("-t {id} cat")), "abcabc");
    assert_eq!(exec("a\\n", &format!("-t {id} sh -c 'cat; cat'")), "a\r\na\r\n");
}
