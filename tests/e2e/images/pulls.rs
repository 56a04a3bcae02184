//! Pulling, its failures, and collecting what is no longer used.

use piton_testing::image::{TestImage, digest};
use piton_testing::layer::Layer;
use piton_testing::proxy::{Action, Proxy};
use piton_testing::registry::{PASSWORD, TestRegistry, USERNAME, encoded_login};

use super::{container, output, stored, versioned};
use crate::harness::{Agent, Job, wait_until};

const SHOW: &str = "cat /version";

#[track_caller]
fn assert_fails(agent: &Agent, name: &str, image: &str, config: &str, words: &[&str]) {
    let alloc = agent.run_job(&container(&Job::batch(name, SHOW), image, config), "failed");
    assert!(alloc.has_event(&[&["Start Failed"], words].concat()), "{:#?}", alloc.events());
    assert_no_image(agent);
}

#[track_caller]
fn assert_no_image(agent: &Agent) {
    assert_eq!(["images", "names"].map(|part| stored(agent, part)), [0, 0]);
    assert_eq!(agent.machine.sh("find data/images/tmp -type f -size +0"), "");
}

#[test]
fn a_failed_pull_says_why_and_leaves_no_half_image() {
    let Some(registry) = TestRegistry::start() else { return };
    let (image, proxy) = (versioned("whole"), Proxy::start(&registry.address));
    let name = registry.push("app:1", &image).replace(&registry.address, &proxy.address);
    let (layer, agent) = (digest(&image.layers[0].blob), Agent::start(""));

    assert_fails(
        &agent,
        "tag",
        &name.replace("app:1", "app:2"),
        "",
        &["app:2", "the registry has no"],
    );
    proxy.on(&layer, || Action::Corrupt);
    assert_fails(&agent, "digest", &name, "", &[&name, "wrong digest", &layer]);
    proxy.on(&layer, || Action::Cut(1000));
    assert_fails(&agent, "cut", &name, "", &[&name, "the connection to", "failed"]);
    proxy.on("/manifests/", || Action::Corrupt);
    let pinned = name.replace("app:1", &format!("app@{}", digest(&image.manifest())));
    assert_fails(&agent, "manifest", &pinned, "", &["wrong digest"]);

    proxy.rule(|_| Action::Pass);
    assert_eq!(output(&agent, "mended", &pinned, "", SHOW), "whole");
}

#[test]
fn a_layer_that_climbs_out_or_unpacks_too_far_is_refused() {
    let agent = Agent::start("images { max_layer_bytes = \"1MiB\" }");
    let archive = |name, layer| TestImage::of([layer]).write_oci_archive(&agent.machine.path(name));
    let climbs = archive("climbs.tar", Layer::new().file("../../../../../escaped", 0o644, "x"));
    assert_fails(&agent, "climbs", &climbs, "", &["cannot unpack layer", "escaped"]);
    let large = archive("large.tar", Layer::new().file("large", 0o644, vec![0; 2 << 20]));
    assert_fails(&agent, "large", &large, "", &["raise `images { max_layer_bytes }`"]);
    assert_eq!(agent.machine.sh("find . -name escaped"), "");
}

#[test]
fn a_private_image_needs_a_login_from_the_job_or_from_dockers_config() {
    let Some(registry) = TestRegistry::start_private() else { return };
    let image = registry.push("app:1", &versioned("private"));
    let agent = Agent::start("images { docker_config = \"config.json\" }");
    agent.machine.write("config.json", "{}");
    let auth = |password| format!("auth {{\nusername = {USERNAME:?}\npassword = {password:?}\n}}");
    assert_fails(&agent, "none", &image, "", &["denied access"]);
    assert_fails(&agent, "wrong", &image, &auth("wrong-password"), &["denied access"]);
    assert_eq!(output(&agent, "right", &image, &auth(PASSWORD), SHOW), "private");

    let other = agent.run_job(&container(&Job::batch("other", SHOW), &image, ""), "failed");
    assert!(other.has_event(&["denied access"]), "the cache let another job in: {other:#?}");
    let logins = serde_json::json!({ "auths": { &registry.address: { "auth": encoded_login() } } });
    agent.machine.write("config.json", logins.to_string());
    assert_eq!(output(&agent, "from-file", &image, "", SHOW), "private");
    let shown = agent.log() + &agent.json(&["alloc", "status"]).to_string();
    assert!(!shown.contains(PASSWORD) && !shown.contains("wrong-password"));
}

#[test]
fn a_pull_that_kill_9_cut_short_leaves_no_half_image_and_is_made_again() {
    let Some(registry) = TestRegistry::start() else { return };
    let (image, proxy) = (versioned("whole"), Proxy::start(&registry.address));
    let name = registry.push("app:1", &image).replace(&registry.address, &proxy.address);
    let (layer, mut agent) = (digest(&image.layers[1].blob), Agent::start(""));
    proxy.on(&layer, || Action::Stall(100));
    agent.submit(&container(&Job::batch("job", "busybox cat /version"), &name, ""));
    proxy.wait_for(&layer);
    wait_until(|| stored(&agent, "layers"), |whole| *whole == 1);
    agent.kill();
    assert_eq!(["images", "names"].map(|part| stored(&agent, part)), [0, 0]);

    proxy.rule(|_| Action::Pass);
    agent.resume();
    let alloc = agent.wait_for_alloc("job", "complete");
    assert_eq!(agent.logs(&alloc), "whole");
    assert_eq!(proxy.requests(&digest(&image.layers[0].blob)).len(), 1);
    assert!(alloc.has_event(&["Downloading Image"]), "{alloc:#?}");
    assert_eq!(agent.machine.sh("find data/images/tmp -type f -size +0"), "");
}

#[test]
fn one_pull_serves_all_tasks_and_only_force_pull_asks_again_about_a_version() {
    let Some(registry) = TestRegistry::start() else { return };
    let (image, proxy) = (versioned("1"), Proxy::start(&registry.address));
    let name = registry.push("app:1", &image).replace(&registry.address, &proxy.address);
    let agent = Agent::start("");
    agent.run_job(
        &container(&Job::batch("many", SHOW).in_group("count = 4"), &name, ""),
        "complete",
    );
    registry.push("app:1", &versioned("2"));
    assert_eq!(output(&agent, "cached", &name, "", SHOW), "1");
    assert_eq!(proxy.requests("/manifests/").len(), 1);
    assert_eq!(output(&agent, "forced", &name, "force_pull = true", SHOW), "2");
    assert_eq!(proxy.requests(&digest(&image.layers[0].blob)).len(), 1);
}

#[test]
fn gc_removes_only_the_layers_that_no_task_uses() {
    let mut agent = Agent::start("");
    let [kept, unused] =
        ["kept", "unused"].map(|it| versioned(it).write_oci_archive(&agent.machine.path(it)));
    let alloc =
        agent.run_job(&container(&Job::service("kept", "exec sleep 1000"), &kept, ""), "running");
    output(&agent, "unused", &unused, "", SHOW);
    assert_eq!(stored(&agent, "layers"), 3);
    agent.kill();
    agent.resume();
    assert_eq!(agent.json(&["system", "gc"])["ImageLayers"], 1);
    assert_eq!(stored(&agent, "layers"), 2);
    assert_eq!(agent.cli(&["alloc", "exec", alloc.id(), "cat", "/version"]).ok(), "kept");
    agent.stop("kept");
    assert_eq!(agent.json(&["system", "gc"])["ImageLayers"], 2);
    assert_eq!(stored(&agent, "layers"), 0);
    agent.assert_drains_clean();
}
