//! The manual's commands can be run twice.

use crate::harness::{Machine, in_checkout};

#[test]
fn installing_the_unit_again_keeps_the_config() {
    let page = std::fs::read_to_string(in_checkout("docs/first-deployment.md")).unwrap();
    let script: Vec<_> = page.lines().filter(|line| line.contains("/etc/piton")).collect();
    let (machine, script) = (Machine::new(), script.join("\n").replace("/etc/piton", "etc/piton"));

    machine.sh(&script);
    assert_eq!(machine.sh("cat etc/piton/agent.hcl; stat -c %a etc/piton"), "700\n");
    machine.write("etc/piton/agent.hcl", "# mine\n");
    machine.sh(&script);
    assert_eq!(machine.read("etc/piton/agent.hcl"), "# mine\n");
}
