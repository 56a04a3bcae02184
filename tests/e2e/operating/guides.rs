//! The commands of the operators' pages, as they are written.

use crate::harness::{Agent, Job, Machine, binary, has_program, in_checkout, root_of_postgres};

/// It stands in for systemd, which `scripts/test-systemd` tests the unit with.
const SYSTEMCTL: &str = r#"systemctl() {
  case $1 in stop | restart) kill $agent; wait $agent; esac
  [ $1 != stop ] || return 0
  piton agent >>agent.log 2>&1 &
  agent=$!
  until piton hook list >/dev/null 2>&1; do kill -0 $agent; sleep 0.1; done
}"#;

fn commands(page: &str) -> String {
    let text = std::fs::read_to_string(in_checkout(page)).unwrap();
    text.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect()
}

#[test]
fn a_first_deployment_serves_throughout_its_update() {
    let Some(machine) = Machine::with_network().filter(|_| has_program("curl")) else { return };
    let Some(postgres) = root_of_postgres() else { return };
    let lower =
        if postgres == *"/" { "/usr".into() } else { format!("/usr:{}/usr", postgres.display()) };
    let visitor =
        "(while [ ! -e done ]; do curl -sS 127.0.0.1:8080 2>&1 || :; sleep 0.1; done >visits) &";
    let page = commands("docs/first-deployment.md")
        .replace("piton job plan", &format!("{visitor}\nvisitor=$!\npiton job plan"));
    machine.sh(&format!(
        "mkdir -p examples target/release layers; cp -r {:?} examples; cp -r {:?} .; ln -s {:?} target/release
        mount -t tmpfs tmpfs layers; mkdir layers/etc layers/work
        mount -t overlay -o lowerdir=/etc,upperdir=layers/etc,workdir=layers/work overlay /etc
        [ {lower} = /usr ] || mount -t overlay -o lowerdir={lower} overlay /usr
        mkdir -p bin /etc/systemd/system; mount --bind bin /usr/local/bin; PATH=/usr/local/bin:$PATH
        {SYSTEMCTL}
        trap 'touch done' EXIT
        {{ {page} }} >shown
        touch done; wait $visitor; piton system drain; systemctl stop piton; wait",
        in_checkout("examples/first-deployment"),
        in_checkout("packaging"),
        binary(),
    ));
    let shown = machine.read("shown");
    assert!(shown.contains("Hello, visitor 1\n") && shown.contains("Welcome, visitor"), "{shown}");
    let visits = machine.read("visits");
    assert!(visits.starts_with("Hello") && visits.contains("Welcome"), "{visits}");
    assert!(visits.lines().all(|line| line.contains(", visitor ")), "{visits}");
}

#[test]
fn the_vendors_files_are_valid() {
    let machine = Machine::new();
    let shown = machine.sh(&format!(
        "mkdir examples bin; cp -r {:?} examples; ln -s {:?} bin; PATH=$PWD/bin:$PATH\n{}",
        in_checkout("examples/hetzner"),
        binary(),
        commands("docs/vendor-plugin.md")
    ));
    assert!(shown.contains("Job \"hetzner\" is valid"), "{shown}");
    // The volume's file gets as far as its plugin.
    let volume = std::fs::read_to_string(in_checkout("examples/hetzner/db.volume.hcl")).unwrap();
    let agent = Agent::start_on(machine, "");
    agent.with_file(&["volume", "create"], &volume).fails_with(&["plugin hetzner is not ready"]);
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
