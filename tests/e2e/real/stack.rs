//! `examples/stack`, run as its README says.

use std::process::Stdio;

use rustix::process::Signal;

use super::*;
use crate::harness::in_checkout;

const PROXY: &str = "127.0.0.1:8080";

/// Waits until the proxy serves the page, with its variable, its volume and its artifact.
#[track_caller]
pub fn wait_for_stack(greeting: &str, starts: u32) {
    let words = [greeting.to_owned(), format!("started {starts} time")];
    let holds = |page: &String| words.iter().all(|word| page.contains(word));
    wait_until(|| page(PROXY, "/").unwrap_or_else(|error| error), holds);
    assert!(eventually(|| page(PROXY, "/style.css")).contains("font-family"));
}

#[test]
fn one_command_starts_the_stack() {
    let Some(machine) = Machine::with_network() else { return };
    machine.sh(&format!("mkdir examples; cp -r {:?} examples", in_checkout("examples/stack")));
    let readme = machine.read("examples/stack/README.md");
    let command = readme.lines().find_map(|it| it.trim().strip_prefix("sudo piton run ")).unwrap();
    let mut run = machine.piton(&["run", "--data-dir", "data"]);
    let mut run = run.args(command.split(' ')).stdout(Stdio::null()).spawn().unwrap();
    wait_for_stack("Hello from a variable", 1);

    let cli = |args: &[&str]| {
        let address = format!("unix://{}", machine.path("data/piton.sock").display());
        Ran::of(machine.piton(args).env("PITON_ADDR", address)).ok()
    };
    let listed: Value = serde_json::from_str(&cli(&["service", "info", "--json", "web"])).unwrap();
    cli(&["alloc", "restart", listed[0]["AllocID"].as_str().unwrap()]);
    wait_for_stack("Hello from a variable", 2);
    cli(&["var", "put", "--force", "nomad/jobs/stack", "greeting=Good day"]);
    wait_for_stack("Good day", 2);

    machine.signal(&run, Signal::INT);
    run.wait().unwrap();
    assert_eq!(machine.sh("ip -o link show type veth"), "");
    wait_until(|| machine.processes(), Vec::is_empty);
}
