//! The commands of the operators' pages, as they are written.

use crate::harness::{Agent, Job, Machine, binary, in_checkout};

/// It stands in for systemd, which `scripts/test-systemd` tests the unit with.
const SYSTEMCTL: &str = r#"systemctl() {
  if [ $1 = stop ]; then kill $agent; wait $agent; return; fi
  piton agent >>agent.log 2>&1 &
  agent=$!
  until piton hook list >/dev/null 2>&1; do kill -0 $agent; sleep 0.1; done
}"#;

fn commands(page: &str) -> String {
    let text = std::fs::read_to_string(in_checkout(page)).unwrap();
    text.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect()
}

#[test]
fn a_volume_and_the_agent_are_backed_up_and_restored() {
    let Some(machine) = Machine::with_network() else { return };
    let shown = machine.sh(&format!(
        "mkdir -p examples target/release backups bin; cp -r {:?} examples; ln -s {:?} target/release; cp target/release/piton bin
        mount --bind backups /var/backups; mount --bind bin /usr/local/bin; PATH=/usr/local/bin:$PATH
        {SYSTEMCTL}
        systemctl start piton
        {}
        piton job run --wait restored.nomad.hcl; piton alloc logs --job notes
        piton system drain; systemctl stop piton",
        in_checkout("examples/quickstart"),
        binary(),
        commands("docs/backups.md")
    ));
    assert!(shown.contains("remembers 3 run(s)"), "{shown}");
}

#[test]
fn the_first_commands_of_troubleshooting_show_why_a_task_failed() {
    let agent = Agent::start("");
    agent.run_job(&Job::batch("web", "echo no such table >&2; exit 3").hcl(), "failed");
    let page = commands("docs/troubleshooting.md");
    let shown: Vec<_> =
        page.lines().map(|line| agent.cli(&Vec::from_iter(line.split(' ').skip(1))).ok()).collect();
    assert!(shown[0].contains("exit code 3") && shown[0].contains("no such table"), "{}", shown[0]);
}
