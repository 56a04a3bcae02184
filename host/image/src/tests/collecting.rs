//! Garbage collection.

use piton_testing::namespace::{in_private_mounts, mount_tmpfs};

use super::*;

const NOW: Duration = Duration::ZERO;
const HOUR: Duration = Duration::from_secs(3600);

#[test]
fn only_layers_that_no_used_image_needs_are_removed() {
    let node = Node::new();
    let running = node.load(&image_of(&["base", "running"])).unwrap().id().to_owned();
    let held = node.load(&image_of(&["base", "held"])).unwrap();
    node.load(&image_of(&["base", "unused"])).unwrap();

    assert_eq!(node.collect(&[], HOUR), 0);
    assert_eq!(node.collect(&[&running], NOW), 1);
    assert_eq!(contents(&held), ["base", "held"]);
    drop(held);
    assert_eq!(node.collect(&[&running], NOW), 1);
    assert_eq!(node.collect(&[], NOW), 2);
    node.assert_empty();
}

#[test]
fn an_image_ages_from_when_it_was_last_seen_in_use() {
    let node = Node::new();
    let id = node.load(&image_of(&["a"])).unwrap().id().to_owned();
    let record = node.path("images/images").join(id.trim_start_matches("sha256:"));
    let long_ago = std::time::SystemTime::now() - 2 * HOUR;
    let backdate = || fs::File::open(&record).unwrap().set_modified(long_ago).unwrap();

    backdate();
    node.collect(&[&id], HOUR);
    node.collect(&[], HOUR);
    assert_eq!(node.count("images"), 1);
    backdate();
    node.collect(&[], HOUR);
    assert_eq!(node.count("images"), 0);
}

#[test]
fn collection_works_on_a_full_disk() {
    in_private_mounts(|| {
        let node = Node::new();
        mount_tmpfs(&node.path("images"), "nr_inodes=64");
        node.load(&image_of(&["a"])).unwrap();
        let fill = |number| fs::create_dir(node.path(&format!("images/filler{number}")));
        assert!((0..64).map(fill).any(|made| made.is_err()));
        assert_eq!(node.collect(&[], NOW), 1);
        node.assert_empty();
    });
}

#[test]
fn a_pull_in_progress_keeps_the_layers_that_it_builds_on() {
    let Some(remote) = Remote::start() else { return };
    let (node, source) = (Node::new(), image_of(&["base", "top"]));
    node.load(&image_of(&["base"])).unwrap();
    let top = layer_digest(&source, 1);
    remote.proxy.on(&top, || Action::Stall(10));
    let pull = node.start(container(&remote.push("app:1", &source)));
    remote.proxy.wait_for(&top);
    assert_eq!(node.collect(&[], NOW), 0);

    pull.abort();
    node.runtime.block_on(pull).unwrap_err();
    assert_eq!(node.collect(&[], NOW), 1);
    node.assert_empty();
}

#[test]
fn an_image_is_whole_however_collection_interleaves_with_getting_it() {
    let node = Node::new();
    let reference = image_of(&["a", "b"]).write_oci_archive(&node.path("image.tar"));
    std::thread::scope(|scope| {
        let user = scope.spawn(|| {
            (0..10).for_each(|_| assert_eq!(contents(&node.get(&reference).unwrap()), ["a", "b"]));
        });
        while !user.is_finished() {
            node.collect(&[], NOW);
        }
    });
}
