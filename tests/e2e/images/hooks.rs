//! Hooks from a registry.

use piton_testing::image::{TestImage, digest};
use piton_testing::layer::Layer;
use piton_testing::registry::TestRegistry;
use serde_json::json;

use super::container;
use crate::harness::{Agent, Job, Machine, Ran, in_checkout, needs_root, volume_file};

#[test]
fn a_pushed_hook_is_pinned_by_digest_and_loads_offline_until_it_is_removed() {
    let Some(registry) = TestRegistry::start() else { return };
    let (machine, component) = (Machine::new(), in_checkout("tests/fixtures/probe.wasm"));
    let tag = format!("oci://{}/hooks/probe:1", registry.address);
    let printed =
        Ran::of(&mut machine.piton(&["hook", "push", component.to_str().unwrap(), &tag])).ok();
    let manifest = digest(&registry.get("hooks/probe", "manifests/1"));
    let pinned = tag.replace("probe:1", &format!("probe@{manifest}"));
    assert!(printed.contains(&pinned), "{printed}");

    let actions = json!({ "prestart": [{ "do": "event", "message": "from afar" }] });
    let block =
        |source: &str| format!("hook \"far\" {{\nsource = {source:?}\nconfig = {actions}\n}}");
    let mut agent = Agent::start_on(machine, &block(&pinned));
    let unknown = pinned.replace(&manifest, &digest(b"other"));
    for (source, reason) in [(&tag, "pinned by its digest"), (&unknown, "the registry has no")] {
        agent.configure(&block(source));
        agent.cli(&["hook", "reload"]).fails_with(&[reason]);
    }

    agent.cli(&["system", "gc"]).ok();
    agent.terminate();
    drop(registry);
    agent.configure(&block(&pinned));
    agent.resume();
    assert!(agent.run_job(&Job::batch("job", "true").hcl(), "complete").has_event(&["from afar"]));

    let copies = agent.machine.path("data/images/hooks");
    assert_eq!(std::fs::read_dir(&copies).unwrap().count(), 2);
    agent.configure("");
    agent.cli(&["hook", "reload"]).ok();
    agent.cli(&["system", "gc"]).ok();
    assert_eq!(std::fs::read_dir(&copies).unwrap().count(), 0);
}

#[test]
fn volume_owner_looks_a_name_up_in_the_image() {
    let Some(registry) = TestRegistry::start().filter(|_| needs_root("another user")) else {
        return;
    };
    let users =
        Layer::new().dir("etc", 0o755).file("etc/passwd", 0o644, "redis:x:4711:4712::/:/bin/sh\n");
    let image = registry.push("redis:1", &TestImage::of([Layer::busybox(), users]));
    let agent = Agent::start("hook \"volume-owner\" {\ngrant { volumes = \"write\" }\n}");
    agent
        .with_file(&["volume", "create"], &volume_file("data", "local", "single-node-writer", ""))
        .ok();
    let job = |name: &str| {
        let job = Job::batch(name, "stat -c %u:%g /data").volume("data", "single-node-writer");
        container(&job.in_task(&format!("user = {name:?}")), &image, "")
    };
    assert_eq!(agent.logs(&agent.run_job(&job("redis"), "complete")), "4711:4712\n");
    // The host has this one.
    assert!(agent.run_job(&job("daemon"), "failed").has_event(&["volume-owner", "daemon"]));
}
