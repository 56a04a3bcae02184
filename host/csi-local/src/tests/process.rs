//! Starting, stopping and crashing.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use super::*;

#[test]
fn a_signal_ends_it_cleanly_and_removes_a_socket_of_any_length() {
    let temp = tempfile::tempdir().unwrap();
    let dir = temp.path().join("d".repeat(150));
    fs::create_dir(&dir).unwrap();
    for signal in [Signal::TERM, Signal::INT] {
        let mut rig = Rig::start(&dir);
        kill_process(Pid::from_child(&rig.process), Signal::PIPE).unwrap();
        rig.create("data");
        kill_process(Pid::from_child(&rig.process), signal).unwrap();
        assert!(rig.process.wait().unwrap().success());
        assert!(!dir.join("csi.sock").exists());
    }
}

#[test]
fn a_live_socket_or_another_file_is_not_replaced() {
    let temp = tempfile::tempdir().unwrap();
    let rig = Rig::start(temp.path());
    fs::write(rig.path("file"), "kept").unwrap();
    for endpoint in ["csi.sock", "file"] {
        let second =
            command(temp.path()).args(["--endpoint", &rig.path(endpoint)]).output().unwrap();
        assert_eq!(second.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&second.stderr).contains("choose another endpoint"));
    }
    assert_eq!(fs::read(rig.path("file")).unwrap(), b"kept");
}

#[test]
fn after_a_crash_volumes_remain_and_half_made_ones_are_swept() {
    let temp = tempfile::tempdir().unwrap();
    let id = Rig::start(temp.path()).create("data");
    let half = temp.path().join("root/scratch").join(Id::for_name(Kind::Volume, "half").as_str());
    fs::create_dir_all(half.join("data/part")).unwrap();

    let rig = Rig::start(temp.path());
    let list = call!(rig, ControllerClient.list_volumes, ListVolumesRequest {}).unwrap();
    let ids: Vec<_> =
        list.entries.into_iter().map(|entry| entry.volume.unwrap().volume_id).collect();
    assert_eq!(ids, [id]);
    eventually(|| (!half.exists()).then_some(()));
}

#[test]
fn a_damaged_record_is_named_and_its_data_is_left_alone() {
    let temp = tempfile::tempdir().unwrap();
    let rig = Rig::start(temp.path());
    let data = rig.data(&rig.create("data"));
    fs::write(data.join("file"), "kept").unwrap();
    fs::write(data.with_file_name("record.json"), "{").unwrap();
    assert!(rig.create_with("data", |_| {}).unwrap_err().message().contains("record.json"));
    fs::remove_file(data.with_file_name("record.json")).unwrap();
    assert_eq!(code(rig.create_with("data", |_| {})), Code::Internal);
    assert_eq!(fs::read(data.join("file")).unwrap(), b"kept");
}
