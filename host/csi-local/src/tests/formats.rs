//! What other versions of the plugin have written. The texts of a released format never change.

use std::fs;

use piton_testing::namespace::in_private_mounts;
use serde_json::json;

use super::*;

const ID: &str = "vol-data-0d6eb03cc557f6ae";

#[test]
fn a_published_volume_of_format_1_is_taken_over() {
    in_private_mounts(|| {
        let rig = Rig::start(&std::env::temp_dir());
        let dir = rig.dir.join("root/volumes").join(ID);
        fs::create_dir_all(dir.join("data")).unwrap();
        let record = json!({
            "version": 1, "name": "data", "capacity_bytes": 7, "source": null,
            "ownership": { "mode": 0o750, "uid": null, "gid": null },
            "created": { "secs_since_epoch": 1, "nanos_since_epoch": 2 },
        });
        let mounts = json!({
            rig.path(ID): ["Staging", { "shared": true, "flags": 0 }],
            rig.path("a"): ["Target", { "shared": false, "flags": 1 }],
        });
        let attachment = json!({ "node_id": "local", "read_only": false });
        for (name, value) in [("record", record), ("mounts", mounts), ("attachment", attachment)] {
            fs::write(dir.join(name).with_extension("json"), value.to_string()).unwrap();
        }
        for path in [rig.path(ID), rig.path("a")] {
            fs::create_dir(&path).unwrap();
            rustix::mount::mount_bind(dir.join("data"), path).unwrap();
        }

        let parameters = [("mode".into(), "750".into())].into();
        let volume = rig.create_with("data", |request| request.parameters = parameters).unwrap();
        assert_eq!((&*volume.volume_id, volume.capacity_bytes), (ID, 7));
        assert_eq!(code(rig.attach(ID, true)), Code::AlreadyExists);
        rig.stage(ID).unwrap();
        rig.publish(ID, "a", capability(Mode::SingleNodeWriter, &[]), true).unwrap();
        assert_eq!(code(rig.publish(ID, "b", shared(), false)), Code::FailedPrecondition);
    });
}

#[test]
fn a_volume_of_a_later_format_is_neither_used_nor_deleted() {
    let temp = tempfile::tempdir().unwrap();
    let rig = Rig::start(temp.path());
    let id = rig.create("data");
    fs::write(rig.data(&id).with_file_name("record.json"), r#"{"version": 1000}"#).unwrap();
    for refusal in [rig.attach(&id, false).unwrap_err(), rig.delete(&id).unwrap_err()] {
        assert!(refusal.message().contains("has format 1000"), "{refusal}");
    }
    assert!(rig.data(&id).is_dir());
}
