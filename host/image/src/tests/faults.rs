//! Pulls that go wrong.

use std::process::{Command, Stdio};

use futures::future::join_all;
use piton_testing::http::Message;

use super::*;

/// A node, and the reference and layer digest of a one-layer image.
fn setup(remote: &Remote) -> (Node, String, String) {
    let image = image_of(&["a"]);
    (Node::new(), remote.push("app:1", &image), layer_digest(&image, 0))
}

#[test]
fn a_missing_tag_or_digest_is_named_and_not_retried() {
    let Some(remote) = Remote::start() else { return };
    let (node, app, _) = setup(&remote);
    let error = refused(node.get(&format!("{app}0")), "app:10: the registry has no tag 10");
    assert!(!error.is_recoverable());
    assert_eq!(remote.proxy.requests("manifests/10").len(), 1);
    refused(node.get(&format!("{app}@{}", digest(b"other"))), "has no manifest sha256:");
    node.assert_empty();
}

#[test]
fn a_changed_manifest_config_or_layer_is_refused() {
    let Some(remote) = Remote::start() else { return };
    let (node, app, layer) = setup(&remote);
    for part in ["manifests", &digest(&image_of(&["a"]).config()), &layer] {
        remote.proxy.on(part, || Action::Corrupt);
        refused(node.get(&app), "wrong digest");
        node.assert_empty();
    }
}

#[test]
fn a_pinned_digest_beats_the_registrys_word() {
    let Some(remote) = Remote::start() else { return };
    let (node, app, _) = setup(&remote);
    let other = image_of(&["a"]).manifest();
    let reply = Message::response(200).with("docker-content-digest", &digest(&other));
    remote.proxy.on("manifests", move || Action::Reply(reply.clone().with_body(other.clone())));
    refused(node.get(&format!("{app}@{}", digest(b"wanted"))), "wrong digest");
}

#[test]
fn a_layer_cannot_take_another_layers_place_in_the_cache() {
    let Some(remote) = Remote::start() else { return };
    let (node, mut forged) = (Node::new(), image_of(&["forged"]));
    forged.layers[0].diff_id = layer_digest(&image_of(&["base"]), 0);
    refused(node.get(&remote.push("app:1", &forged)), "wrong digest");
    node.assert_empty();
}

#[test]
fn a_cut_download_resumes_where_it_stopped() {
    let Some(remote) = Remote::start() else { return };
    let (node, app, layer) = setup(&remote);
    remote.proxy.on(&layer, || Action::Cut(1500));
    assert_eq!(contents(&node.get(&app).unwrap()), ["a"]);
    assert_eq!(remote.proxy.requests(&layer)[1].header("range"), Some("bytes=1500-"));
}

#[test]
fn a_download_that_makes_headway_does_not_run_out_of_attempts() {
    let Some(remote) = Remote::start() else { return };
    let node = Node::with(|images| images.timeouts.attempts = 2);
    let source = TestImage::of([Layer::new().file("a", 0o644, vec![7; 3 << 20])]);
    let (app, layer) = (remote.push("app:1", &source), layer_digest(&source, 0));
    remote.proxy.on(&layer, || Action::Cut(1 << 20));
    assert_eq!(contents(&node.get(&app).unwrap()), ["a"]);
    assert_eq!(remote.proxy.requests(&layer).len(), 4);
}

#[test]
fn a_download_starts_over_if_the_registry_cannot_resume() {
    let Some(remote) = Remote::start() else { return };
    let (node, app, layer) = setup(&remote);
    let whole = Message::response(200).with_body(image_of(&["a"]).layers.remove(0).blob);
    let mut script = [Action::Cut(1500), Action::Reply(whole)].into_iter();
    remote.proxy.on(&layer, move || script.next().unwrap_or(Action::Cut(0)));
    assert_eq!(contents(&node.get(&app).unwrap()), ["a"]);
}

#[test]
fn everyone_who_waited_gets_the_one_failed_pulls_error() {
    let Some(remote) = Remote::start() else { return };
    let (node, app, layer) = setup(&remote);
    remote.proxy.on(&layer, || Action::Cut(10));
    let wanted = container(&app);
    for result in node.runtime.block_on(join_all((0..4).map(|_| node.images.get(&wanted, &drop)))) {
        assert!(refused(result, "the connection to 127.0.0.1").is_recoverable());
    }
    assert_eq!(remote.proxy.requests(&layer).len(), node.images.timeouts.attempts as usize);
    node.assert_empty();

    remote.proxy.rule(|_| Action::Pass);
    assert_eq!(contents(&node.get(&app).unwrap()), ["a"]);
}

#[test]
fn a_busy_registry_is_asked_again() {
    let Some(remote) = Remote::start() else { return };
    let (node, app, _) = setup(&remote);
    let mut script = [503, 429].into_iter().map(|it| Action::Reply(Message::response(it)));
    remote.proxy.rule(move |_| script.next().unwrap_or(Action::Pass));
    assert_eq!(contents(&node.get(&app).unwrap()), ["a"]);
}

#[test]
fn a_stalled_download_times_out() {
    let Some(remote) = Remote::start() else { return };
    let (_, app, layer) = setup(&remote);
    let node = Node::with(|images| {
        images.timeouts.attempts = 1;
        images.timeouts.stall_timeout = Duration::from_millis(300);
    });
    remote.proxy.on(&layer, || Action::Stall(10));
    assert!(refused(node.get(&app), "timed out").is_recoverable());
    node.assert_empty();
}

#[test]
fn a_registry_cannot_send_without_end() {
    let Some(remote) = Remote::start() else { return };
    let (node, app, layer) = setup(&remote);
    for part in ["manifests", &layer] {
        remote.proxy.on(part, || Action::Reply(Message::response(200).with_body(vec![0; 5 << 20])));
        refused(node.get(&app), "sent more than");
    }
}

#[test]
fn a_cancelled_pull_hands_over_to_whoever_waits() {
    let Some(remote) = Remote::start() else { return };
    let (node, app, layer) = setup(&remote);
    remote.proxy.on(&layer, || Action::Stall(10));
    let first = node.start(container(&app));
    remote.proxy.wait_for(&layer);
    node.assert_empty();
    remote.proxy.rule(|_| Action::Pass);
    let second = node.start(container(&app));
    first.abort();
    assert_eq!(contents(&node.runtime.block_on(second).unwrap().unwrap()), ["a"]);
    assert_eq!(node.count("tmp"), 0);
}

#[test]
fn a_killed_pull_leaves_no_half_image() {
    const VICTIM: &str = "PITON_TEST_PULL";
    if let Some((app, dir)) = std::env::var(VICTIM).unwrap_or_default().split_once(' ') {
        let images = open(Path::new(dir));
        let _unpacking = runtime().block_on(images.cache()).unwrap().scratch().unwrap();
        runtime().block_on(images.get(&container(app), &drop)).unwrap();
        return;
    }
    let Some(remote) = Remote::start() else { return };
    let (node, source) = (Node::new(), image_of(&["a", "b"]));
    let (app, top) = (remote.push("app:1", &source), layer_digest(&source, 1));
    remote.proxy.on(&top, || Action::Stall(10));
    let mut victim = Command::new("/proc/self/exe")
        .arg("a_killed_pull_leaves_no_half_image")
        .env(VICTIM, format!("{app} {}", node.dir.path().display()))
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    remote.proxy.wait_for(&top);
    victim.kill().unwrap();
    victim.wait().unwrap();
    assert_eq!((node.count("images"), node.count("names")), (0, 0));
    assert_ne!(node.count("tmp"), 0);

    remote.proxy.rule(|_| Action::Pass);
    assert_eq!(contents(&node.get(&app).unwrap()), ["a", "b"]);
    assert_eq!(node.count("tmp"), 0);
}
