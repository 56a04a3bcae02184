//! The image directory as the first release leaves it. The names in here never change.

use serde_json::json;

use super::*;

#[test]
fn a_cache_of_the_first_release_serves_its_images_and_keeps_their_layers() {
    let node = Node::new();
    let hex = |text: &str| digest(text.as_bytes()).replace("sha256:", "");
    let (base, top) = (digest(b"base"), digest(b"top"));
    let config = json!({ "rootfs": { "diff_ids": [base, top] } }).to_string();
    let id = digest(config.as_bytes());
    let below = digest(format!("{} {base}", digest(b"")).as_bytes());
    // Nothing listens there, so only the cache can answer.
    let reference = "127.0.0.1:0/app:1";
    for (path, content) in [
        (format!("layers/{}/base", hex("base")), ""),
        (format!("layers/{}.stacked/top", hex(&format!("{below} {top}"))), ""),
        (format!("images/{}", hex(&config)), &config),
        (format!("names/{}", hex(&format!(r#"["{reference}",null]"#))), &id),
    ] {
        let path = node.path("images").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    assert_eq!(node.collect(&[&id], Duration::ZERO), 0);
    assert_eq!(contents(&node.get(reference).unwrap()), ["base", "top"]);
}
