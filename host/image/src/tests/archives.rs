//! Images from files.

use piton_testing::image::gzip;

use super::*;

#[test]
fn both_formats_give_the_same_image_with_a_repeated_layer_listed_once() {
    let source = image_of(&["a", "b", "a"]);
    for write in [TestImage::write_oci_archive, TestImage::write_docker_archive] {
        let node = Node::new();
        let image = node.get(&write(&source, &node.path("image.tar"))).unwrap();
        assert_eq!(image.id(), digest(&source.config()));
        assert_eq!(contents(&image), ["b", "a"]);
    }
}

#[test]
fn a_compressed_archive_is_read() {
    let (node, source) = (Node::new(), image_of(&["a"]));
    let path = node.path("image.tar.gz");
    let reference = source.write_docker_archive(&path);
    fs::write(&path, gzip(&fs::read(&path).unwrap())).unwrap();
    assert_eq!(contents(&node.get(&reference).unwrap()), ["a"]);
}

#[test]
fn a_rewritten_archive_is_noticed() {
    let node = Node::new();
    for name in ["a", "b"] {
        let reference = image_of(&[name]).write_oci_archive(&node.path("image.tar"));
        assert_eq!(contents(&node.get(&reference).unwrap()), [name]);
    }
}

#[test]
fn a_damaged_archive_is_refused() {
    for write in [TestImage::write_oci_archive, TestImage::write_docker_archive] {
        let node = Node::new();
        let path = node.path("image.tar");
        let reference = write(&TestImage::of([Layer::new().file("a", 0o644, "mark")]), &path);
        let mut bytes = fs::read(&path).unwrap();
        let mark = bytes.windows(4).position(|window| window == b"mark").unwrap();
        bytes[mark] ^= 1;
        fs::write(&path, bytes).unwrap();
        refused(node.get(&reference), "wrong digest");
        node.assert_empty();
    }
}

#[test]
fn a_relative_path_is_refused() {
    for image in ["oci-archive:app.tar", "docker-archive:./app.tar", "oci-archive:"] {
        assert!(!refused(Node::new().get(image), "must be absolute").is_recoverable());
    }
}

#[test]
fn the_wrong_kind_of_file_is_explained() {
    let node = Node::new();
    let docker = image_of(&["a"]).write_docker_archive(&node.path("image.tar"));
    refused(node.get(&docker.replace("docker-archive", "oci-archive")), "has no index.json");
    assert!(!refused(node.get(&format!("{docker}x")), "No such file").is_recoverable());
    refused(node.get(&docker.replace("image.tar", "")), "must be a tar file");
    refused(node.get(&docker.replace("image.tar", "config.json")), "not a valid tar file");
    refused(node.load(&TestImage::default()), "has 0 layers");
    let endless_name = Layer::new().file(&"n".repeat(17 << 20), 0o644, "");
    fs::write(node.path("image.tar"), endless_name.finish()).unwrap();
    refused(node.get(&docker), "its headers exceed");
}
