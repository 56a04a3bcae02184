//! What layers unpack to, and what they cannot do.

use std::ffi::CString;
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::process::Command;

use piton_spec::job::TaskConfig;
use piton_testing::image::Compression;
use piton_testing::layer::MODIFIED;
use piton_testing::namespace::{in_private_mounts, skip};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use serde_json::json;
use tar::EntryType;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::blob::Blob;
use crate::digest::Digest;
use crate::overlay::Overlay;
use crate::unpack::{Limits, Packed};

/// Mounts the image, which needs two layers or more, and looks at the result.
fn inspect(source: &TestImage, look: impl FnOnce(&Path, &Image)) {
    let node = Node::new();
    let (image, root) = (node.load(source).unwrap(), node.path("root"));
    let lower: Vec<_> = image.layers().iter().rev().map(|it| it.display().to_string()).collect();
    let rootless = if Overlay::detect() == Overlay::Rootless { ",userxattr" } else { "" };
    let options = CString::new(format!("lowerdir={}{rootless}", lower.join(":"))).unwrap();
    fs::create_dir(&root).unwrap();
    mount("overlay", &root, "overlay", MountFlags::RDONLY, options.as_c_str()).unwrap();
    look(&root, &image);
    unmount(&root, UnmountFlags::DETACH).unwrap();
}

fn stat(path: PathBuf) -> fs::Metadata {
    fs::symlink_metadata(path).unwrap()
}

fn mode(path: PathBuf) -> u32 {
    stat(path).mode() & 0o7777
}

fn xattr(path: PathBuf, name: &str) -> Option<Vec<u8>> {
    let mut value = [0; 64];
    rustix::fs::getxattr(path, name, &mut value).ok().map(|length| value[..length].to_vec())
}

fn files(names: &[&str]) -> Layer {
    names.iter().fold(Layer::new(), |layer, name| layer.file(name, 0o644, ""))
}

#[test]
fn a_busybox_image_runs_its_own_command() {
    in_private_mounts(|| {
        let source = TestImage::of([Layer::busybox(), Layer::new().file("etc/motd", 0o644, "hi")])
            .settings(json!({ "Entrypoint": ["/bin/cat"], "Cmd": ["/etc/motd"] }));
        inspect(&source, |root, image| {
            let argv = image.process(&TaskConfig::default()).unwrap().argv;
            let output = Command::new("/bin/busybox").arg("chroot").arg(root).args(argv).output();
            assert_eq!(output.unwrap().stdout, b"hi");
        });
    });
}

#[test]
fn whiteouts_hide_lower_files_but_none_of_their_own_layer() {
    in_private_mounts(|| {
        let lower = files(&["gone", "kept", "tree/old", "opaque/old", "before/old", "after/old"]);
        let upper = files(&[
            ".wh.gone",
            ".wh.tree",
            "opaque/new",
            "opaque/.wh..wh..opq",
            ".wh.before",
            "before/new",
            "after/new",
            ".wh.after",
            "own",
            ".wh.own",
        ]);
        inspect(&TestImage::of([lower, upper]), |root, _| {
            assert_eq!(Vec::from_iter(names(root)), ["after", "before", "kept", "opaque", "own"]);
            for dir in ["opaque", "before", "after"] {
                assert_eq!(Vec::from_iter(names(&root.join(dir))), ["new"], "{dir}");
            }
        });
    });
}

#[test]
fn an_opaque_root_drops_the_layers_below() {
    let node = Node::new();
    let image = node.load(&TestImage::of([files(&["old"]), files(&[".wh..wh..opq", "new"])]));
    assert_eq!(contents(&image.unwrap()), ["new"]);
}

#[test]
fn an_implicit_directory_keeps_the_mode_of_each_images_own_lower_layer() {
    in_private_mounts(|| {
        let node = Node::new();
        for lower_mode in [0o1777, 0o750] {
            let lower = Layer::new().xattr("user.note", "n").dir("tmp", lower_mode);
            let image = node.load(&TestImage::of([lower, files(&["tmp/new/file"])])).unwrap();
            let top = &image.layers()[1];
            assert_eq!((mode(top.join("tmp")), mode(top.join("tmp/new"))), (lower_mode, 0o755));
            assert_eq!(xattr(top.join("tmp"), "user.note").unwrap(), b"n");
        }
    });
}

#[test]
fn hard_links_reach_files_of_their_own_and_of_lower_layers() {
    in_private_mounts(|| {
        let lower = || Layer::new().dir("bin", 0o755).file("bin/tool", 0o4755, "tool");
        let upper = files(&["own"]).hard_link("twin", "./own").hard_link("alias", "/bin/tool");
        inspect(&TestImage::of([lower(), upper]), |root, _| {
            assert_eq!(stat(root.join("twin")).ino(), stat(root.join("own")).ino());
            assert_eq!(fs::read(root.join("alias")).unwrap(), b"tool");
            assert_eq!(mode(root.join("alias")), 0o4755);
        });
        for deletion in [".wh.bin", "bin/.wh.tool", "bin/.wh..wh..opq"] {
            let link = Layer::new().hard_link("alias", "bin/tool");
            let source = TestImage::of([lower(), files(&[deletion]), link]);
            refused(Node::new().load(&source), "a file that the image does not have");
        }
    });
}

#[test]
fn modes_times_and_attributes_are_kept_but_devices_and_overlay_marks_are_not() {
    in_private_mounts(|| {
        let long = format!("dir/{}", "n".repeat(120));
        let layer = Layer::new()
            .xattr("trusted.overlay.opaque", "y")
            .xattr("user.overlay.redirect", "/etc")
            .dir("dir", 0o555)
            .file("dir/padded", 0o644, "odd length")
            .xattr("user.binary", "\n\n\0=\n")
            .file(&long, 0o640, "")
            .special(EntryType::Fifo, "dir/fifo", 0o600)
            .special(EntryType::Block, "disk", 0o666)
            .special(EntryType::Char, "tty", 0o666);
        let node = Node::new();
        let root = node.load(&TestImage::of([layer])).unwrap().layers().remove(0);
        assert_eq!(Vec::from_iter(names(&root)), ["dir"]);
        for (name, expected) in [("dir", 0o555), (&long, 0o640), ("dir/fifo", 0o600)] {
            assert_eq!(mode(root.join(name)), expected, "{name}");
            assert_eq!(stat(root.join(name)).mtime(), i64::from(MODIFIED), "{name}");
        }
        assert!(stat(root.join("dir/fifo")).file_type().is_fifo());
        assert_eq!(xattr(root.join(long), "user.binary").unwrap(), b"\n\n\0=\n");
        assert_eq!(xattr(root.join("dir"), "trusted.overlay.opaque"), None);
        assert_eq!(xattr(root.join("dir"), "user.overlay.redirect"), None);
        assert_eq!(mode(node.path("images/layers")), 0o700);
    });
}

#[test]
fn owners_and_capabilities_are_kept_as_far_as_the_agent_can_set_them() {
    // Version 2, effective, CAP_NET_BIND_SERVICE.
    let capability = [[1, 0, 0, 2], [0, 4, 0, 0], [0; 4], [0; 4], [0; 4]].concat();
    let layer = Layer::new()
        .owned_by(999, 998)
        .dir("dir", 0o700)
        .xattr("security.capability", &capability)
        .file("dir/tool", 0o6755, "")
        .symlink("dir/link", "tool");
    let node = Node::new();
    let root = node.load(&TestImage::of([layer])).unwrap().layers().remove(0);
    assert_eq!(mode(root.join("dir/tool")), 0o6755);
    if Overlay::detect() == Overlay::Rootless {
        return skip("giving files to other users needs root");
    }
    for found in ["dir", "dir/tool", "dir/link"].map(|name| stat(root.join(name))) {
        assert_eq!((found.uid(), found.gid()), (999, 998));
    }
    assert_eq!(xattr(root.join("dir/tool"), "security.capability"), Some(capability));
}

#[test]
fn a_layer_writes_nothing_outside_its_directory() {
    let (node, outside) = (Node::new(), tempfile::tempdir().unwrap());
    let (out, victim) = (outside.path().to_str().unwrap(), outside.path().join("victim"));
    fs::write(&victim, "intact").unwrap();
    let state = || {
        let times = [stat(outside.path().into()), stat(victim.clone())];
        (names(outside.path()), times.map(|it| (it.ctime(), it.ctime_nsec(), it.nlink())))
    };
    let before = state();
    let (climb, victim_path) = (format!("{}{out}", "../".repeat(20)), victim.to_str().unwrap());
    let door = |to: &str| Layer::new().symlink("door", to);

    for (layer, why) in [
        (files(&[&format!("{climb}/new")]), "leads out of the layer"),
        (Layer::new().hard_link("link", &format!("{climb}/victim")), "leads out of the layer"),
        (Layer::new().hard_link("link", victim_path), "does not have"),
        (door(out).hard_link("link", "door/victim"), "does not have"),
        (files(&[".wh..."]), "whiteout of no file"),
        (door("door").file("door/new", 0o644, ""), "symbolic links"),
    ] {
        refused(node.load(&TestImage::of([layer])), why);
        node.assert_empty();
    }
    for layer in [files(&[victim_path]), door(out), door(&climb)] {
        let layer = layer.file("door/victim", 0o777, "changed").file("door/.wh.other", 0, "");
        let root = node.load(&TestImage::of([layer])).unwrap().layers().remove(0);
        assert!(root.join(&victim_path[1..]).is_file());
    }
    for layers in [
        vec![door(victim_path).file("door", 0o777, "changed")],
        vec![door(out).dir("door", 0o777)],
        vec![door(victim_path).hard_link("link", "door")],
        vec![Layer::new().dir("door", 0o555).symlink("door", out).file("door/new", 0o644, "")],
        vec![door(out), files(&["door/victim"])],
    ] {
        node.load(&TestImage::of(layers)).unwrap();
    }
    refused(
        node.load(&TestImage::of([door(out), Layer::new().hard_link("l", "door/victim")])),
        "l:",
    );
    assert_eq!(state(), before);
}

#[test]
fn a_layer_that_unpacks_past_the_limit_is_refused() {
    let node = Node::with(|images| images.config.max_layer_bytes = 1 << 20);
    let zeros = |bytes| {
        TestImage::default().layer(Layer::new().file("a", 0o644, vec![0; bytes]), Compression::Zstd)
    };
    assert!(!refused(node.load(&zeros(1 << 20)), "more than 1048576 bytes").is_recoverable());
    node.assert_empty();
    node.load(&zeros(1 << 19)).unwrap();
}

#[test]
fn unpacking_stops_at_too_many_entries_at_a_huge_header_and_when_cancelled() {
    let unpack = |layer: Layer, cancel: bool| {
        let (tar, dir) = (layer.finish(), tempfile::tempdir().unwrap());
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&tar).unwrap();
        let blob = Blob::new(Arc::new(file), 0, tar.len() as u64);
        let limits = Limits { bytes: u64::MAX, entries: 3, cancelled: CancellationToken::new() };
        if cancel {
            limits.cancelled.cancel();
        }
        let packed = Packed { blob, unchecked_digest: None, diff_id: Digest::of(tar) };
        packed.unpack(&dir.path().join("layer"), &[], Overlay::detect(), &limits)
    };
    unpack(files(&["a", "b", "c"]), false).unwrap();
    refused(unpack(files(&["a", "b", "c", "d"]), false), "more than 3 entries");
    refused(unpack(files(&["a/b/c/d", "e"]), false), "more than 3 entries");
    refused(unpack(files(&[&"n".repeat(2 << 20)]), false), "a header is larger");
    refused(unpack(files(&["a"]), true), "cancelled");
}
