//! Hooks from a registry.

use piton_testing::image::digest;
use piton_testing::registry::TestRegistry;
use serde_json::json;

use crate::harness::{Agent, Job, Machine, Ran, in_checkout};

#[test]
fn a_pushed_hook_is_pinned_by_digest_and_loads_offline() {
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
}
