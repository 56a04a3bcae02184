//! Pulls from a registry that works.

use std::sync::Mutex;

use piton_testing::image::{ARCHITECTURE, Compression};

use super::*;

#[test]
fn plain_gzip_and_zstd_layers_of_a_pinned_image_arrive_in_order() {
    let Some(remote) = Remote::start() else { return };
    let source = image_of(&["plain"])
        .layer(Layer::new().file("gzip", 0o644, "g"), Compression::Gzip)
        .layer(Layer::new().file("zstd", 0o644, "z"), Compression::Zstd);
    remote.push("app:1", &source);
    let node = Node::new();
    let pinned = format!("{}/app@{}", remote.proxy.address, digest(&source.manifest()));
    let image = node.get(&pinned).unwrap();
    assert_eq!(image.id(), digest(&source.config()));
    assert_eq!(contents(&image), ["plain", "gzip", "zstd"]);
    assert_eq!(fs::read(image.layers()[2].join("zstd")).unwrap(), b"z");
    assert_eq!(node.count("tmp"), 0);
}

#[test]
fn a_cached_image_needs_no_registry_and_reports_no_progress() {
    let Some(remote) = Remote::start() else { return };
    let (mut node, app) = (Node::new(), container(&remote.push("app:1", &image_of(&["a"]))));
    let lines = Mutex::new(Vec::new());
    let report = |line| lines.lock().unwrap().push(line);
    node.runtime.block_on(node.images.get(&app, &report)).unwrap();
    assert_eq!(lines.lock().unwrap().drain(..).next().unwrap(), "Pulling the image");

    drop(remote);
    node.restart();
    let image = node.runtime.block_on(node.images.get(&app, &report)).unwrap();
    assert_eq!((contents(&image), lines.into_inner().unwrap()), (vec!["a".into()], vec![]));
}

#[test]
fn force_pull_follows_a_moved_tag_and_fetches_only_new_layers() {
    let Some(remote) = Remote::start() else { return };
    let (node, old) = (Node::new(), image_of(&["base", "old"]));
    let app = remote.push("app:1", &old);
    node.get(&app).unwrap();
    remote.push("app:1", &image_of(&["base", "new"]));
    assert_eq!(contents(&node.get(&app).unwrap()), ["base", "old"]);

    let forced = node.get_as(Container { force_pull: true, ..container(&app) }).unwrap();
    assert_eq!(contents(&forced), ["base", "new"]);
    assert_eq!(node.get(&app).unwrap().id(), forced.id());
    assert_eq!(remote.proxy.requests(&layer_digest(&old, 0)).len(), 1);
}

#[test]
fn an_index_leads_to_this_machines_image() {
    let Some(registry) = TestRegistry::start() else { return };
    let (node, ours, other) = (Node::new(), image_of(&["ours"]), image_of(&["other"]));
    let both = registry.push_index("app:both", &[("mips64le", &other), (ARCHITECTURE, &ours)]);
    assert_eq!(contents(&node.get(&both).unwrap()), ["ours"]);
    let foreign = registry.push_index("app:foreign", &[("mips64le", &other)]);
    refused(node.get(&foreign), "only for: linux/mips64le");
}

#[test]
fn concurrent_pulls_fetch_each_manifest_and_each_shared_layer_once() {
    let Some(remote) = Remote::start() else { return };
    let (node, source) = (Node::new(), image_of(&["a", "b"]));
    // Opposite orders would deadlock if each image locked its layers from the bottom up.
    let apps = [remote.push("app:1", &source), remote.push("app:2", &image_of(&["b", "a"]))];
    let pulls = apps.iter().cycle().take(16).map(|app| node.start(container(app)));
    for (index, pull) in pulls.collect::<Vec<_>>().into_iter().enumerate() {
        let image = node.runtime.block_on(pull).unwrap().unwrap();
        assert_eq!(contents(&image), [["a", "b"], ["b", "a"]][index % 2]);
    }
    for part in ["manifests/1", "manifests/2", &layer_digest(&source, 0), &layer_digest(&source, 1)]
    {
        assert_eq!(remote.proxy.requests(part).len(), 1, "{part}");
    }
    assert_eq!(node.count("layers"), 2);
}

#[test]
fn a_layer_that_vanished_from_the_cache_is_pulled_again() {
    let Some(remote) = Remote::start() else { return };
    let (node, app) = (Node::new(), remote.push("app:1", &image_of(&["a", "b"])));
    fs::remove_dir_all(&node.get(&app).unwrap().layers()[0]).unwrap();
    assert_eq!(contents(&node.get(&app).unwrap()), ["a", "b"]);
}
