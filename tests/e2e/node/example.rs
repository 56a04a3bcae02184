//! `examples/cluster`, with the files of `examples/stack` as they are.

use rustix::process::Signal;

use crate::harness::{binary, in_checkout, wait_until};
use crate::nomad::cluster::{Cluster, get};
use crate::real::stack::wait_for_stack;

#[test]
fn one_command_starts_a_cluster_and_the_stack_runs_on_it() {
    let Some(mut cluster) = Cluster::empty() else { return };
    let [own, stack] = ["examples/cluster", "examples/stack"].map(in_checkout);
    cluster.machine.sh(&format!("mkdir examples; cp -r {own:?} {stack:?} examples"));
    let path = format!("export PATH={:?}:$PATH\n", binary().parent().unwrap());
    let readme = cluster
        .machine
        .read("examples/cluster/README.md")
        .replace("/var/tmp/", &cluster.machine.path("").display().to_string());
    let mut commands = readme.lines().filter_map(|line| line.strip_prefix("    "));

    cluster.launch(
        "up",
        &format!("{path}exec {}", commands.next().unwrap().strip_prefix("sudo ").unwrap()),
    );
    wait_until(|| cluster.log("up"), |log| log.contains("The cluster is up"));
    assert_eq!(get("nodes").unwrap().as_array().unwrap().len(), 2);
    let mut commands: Vec<_> = commands.collect();
    let drain = commands.pop().unwrap();
    cluster.machine.sh(&format!("{path}{}", commands.join("\n")));
    wait_for_stack("Hello from a variable", 1);
    cluster.machine.sh(drain);
    wait_for_stack("Hello from a variable", 2);

    cluster.end("up", Signal::TERM);
    wait_until(|| cluster.machine.processes(), Vec::is_empty);
    assert_eq!(
        cluster.machine.mounts().iter().filter(|it| !it.ends_with("var-lib")).count(),
        0,
        "{:?}",
        cluster.machine.mounts()
    );
}
