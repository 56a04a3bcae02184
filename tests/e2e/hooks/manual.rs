//! The examples of `docs/shipped-hooks.md`. The tests of each hook run its example.

use super::{listed, run};
use crate::harness::{Agent, Job, in_checkout};

/// Each HCL example, with the heading that it stands under.
fn examples() -> Vec<(String, String)> {
    let page = std::fs::read_to_string(in_checkout("docs/shipped-hooks.md")).unwrap();
    let sections = page.split("\n## ").flat_map(|section| {
        let heading = section.lines().next().unwrap();
        let blocks = section.split("```hcl\n").skip(1);
        blocks.map(move |block| (heading.into(), block.split("```").next().unwrap().into()))
    });
    sections.collect()
}

/// The example under a heading, with the test's own server and token file.
pub fn example(heading: &str, address: &str) -> String {
    let (_, example) = examples().into_iter().find(|(other, _)| other == heading).unwrap();
    let example = example.replace("127.0.0.1:8200", address).replace("127.0.0.1:9000", address);
    example.replace("/etc/piton/", "")
}

#[test]
fn every_hook_block_loads_as_it_is_written() {
    let blocks = examples().into_iter().map(|(_, block)| block).filter(|it| it.starts_with("hook"));
    let agent = Agent::start(&blocks.collect::<String>());
    let names = listed(&agent);
    assert_eq!(names[..2], ["snapshot", "devices"]);
    assert_eq!(
        names[7..14],
        ["owner", "drain", "secrets", "storage-login", "notify", "policy", "defaults"]
    );
}

#[test]
fn the_template_example_sets_variables() {
    let agent = Agent::start("node { name = \"n1\" }");
    let job = Job::batch("job", "echo $HOST $WORKERS").in_task(&example("template", ""));
    let alloc = run(&agent, &job.in_task("meta {\ncores = 3\n}"), "complete");
    assert_eq!(agent.logs(&alloc), "n1 12\n");
}
