//! Creating, listing, copying and deleting.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, FileTypeExt, MetadataExt, lchown, symlink};

use volume_content_source::{SnapshotSource, Type as Source, VolumeSource};

use super::super::request::set_mode;
use super::super::store::Purpose;
use super::*;

fn copy_of(source: Source) -> impl FnOnce(&mut CreateVolumeRequest) {
    |request| request.volume_content_source = Some(VolumeContentSource { r#type: Some(source) })
}

fn parameter(key: &str, value: &str) -> impl FnOnce(&mut CreateVolumeRequest) {
    |request| request.parameters = [(key.into(), value.into())].into()
}

#[test]
fn creating_again_gives_the_same_volume_unless_the_request_differs() {
    let temp = tempfile::tempdir().unwrap();
    let rig = Rig::start(temp.path());
    let sized = |bytes| rig.create_with("data", |request| request.capacity_range = at_least(bytes));
    let volume = sized(100).unwrap();
    assert_eq!(volume.capacity_bytes, 100);
    assert_eq!(sized(50).unwrap(), volume);
    assert_eq!(code(sized(200)), Code::AlreadyExists);
    assert_eq!(code(sized(-1)), Code::InvalidArgument);
    assert_eq!(code(rig.create_with("data", parameter("mode", "700"))), Code::AlreadyExists);
}

#[test]
fn a_new_volume_is_open_to_all_unless_parameters_say_otherwise() {
    let temp = tempfile::tempdir().unwrap();
    let rig = Rig::start(temp.path());
    let mode = |id: &str| rig.data(id).metadata().unwrap().mode() & 0o7777;
    assert_eq!(mode(&rig.create("open")), 0o777);
    assert_eq!(mode(&rig.create_with("own", parameter("mode", "2750")).unwrap().volume_id), 0o2750);
    for (key, value) in [("mode", "999"), ("mode", "17777"), ("uid", "-1"), ("size", "1")] {
        assert_eq!(code(rig.create_with("bad", parameter(key, value))), Code::InvalidArgument);
    }
}

#[test]
fn block_volumes_and_unknown_flags_are_refused_without_showing_the_flag() {
    let temp = tempfile::tempdir().unwrap();
    let rig = Rig::start(temp.path());
    let block =
        VolumeCapability { access_type: Some(AccessType::Block(Default::default())), ..shared() };
    for capability in [block, capability(Mode::SingleNodeWriter, &["ro,password=hunter2"])] {
        let refusal =
            rig.create_with("data", |request| request.volume_capabilities = vec![capability]);
        let refusal = refusal.unwrap_err();
        assert_eq!(refusal.code(), Code::InvalidArgument);
        assert!(
            refusal.message().contains("not supported") && !refusal.message().contains("hunter2")
        );
    }
}

#[test]
fn names_and_ids_stay_inside_the_root() {
    let temp = tempfile::tempdir().unwrap();
    let rig = Rig::start(temp.path());
    let names = ["../../x", "/", "..", "a\0b", "a/b", "a_b", &"é".repeat(300)];
    let ids = names.map(|name| rig.create(name));
    for id in ["..", "../volumes", &format!("{}/data", ids[0]), "vol-/../..-0000000000000000"] {
        rig.delete(id).unwrap();
        assert_eq!(code(rig.attach(id, false)), Code::NotFound);
    }
    assert_eq!(fs::read_dir(rig.path("root/volumes")).unwrap().count(), names.len());
    assert!(ids.iter().all(|id| rig.data(id).is_dir()));
}

#[test]
fn paging_goes_on_after_the_last_volume_of_a_page_is_deleted() {
    let temp = tempfile::tempdir().unwrap();
    let rig = Rig::start(temp.path());
    let ids = ["a", "b", "c", "d"].map(|name| rig.create(name));
    let page = |token: &str| {
        call!(
            rig,
            ControllerClient.list_volumes,
            ListVolumesRequest { max_entries: 2, starting_token: token.into() }
        )
    };
    let first = page("").unwrap();
    rig.delete(&ids[1]).unwrap();
    let second = page(&first.next_token).unwrap();
    assert_eq!(second.next_token, "");
    let entries = first.entries.into_iter().chain(second.entries);
    assert_eq!(entries.map(|entry| entry.volume.unwrap().volume_id).collect::<Vec<_>>(), ids);
    assert_eq!(code(page("nonsense")), Code::Aborted);
}

#[test]
fn a_call_in_flight_holds_up_only_its_own_volume() {
    let temp = tempfile::tempdir().unwrap();
    let rig = Rig::start(temp.path());
    let (busy, copied) = (rig.create("busy"), rig.create("copied"));
    let lock = |id, purpose| rig.store().lock(&Id::parse(Kind::Volume, id).unwrap(), purpose);
    let locks = [lock(&busy, Purpose::Call).unwrap(), lock(&copied, Purpose::CopyData).unwrap()];
    assert_eq!(code(rig.attach(&busy, false)), Code::Aborted);
    assert_eq!(code(rig.delete(&copied)), Code::Aborted);
    rig.snapshot("second copy", &copied).unwrap();
    rig.attach(&copied, false).unwrap();
    drop(locks);
    // A child that another test is starting shares the locks until its exec.
    eventually(|| rig.attach(&busy, false).ok());
}

#[test]
fn restores_and_clones_are_exact_and_follow_no_link() {
    let temp = tempfile::tempdir().unwrap();
    let rig = Rig::start(temp.path());
    let id =
        rig.create_with("data", |request| request.capacity_range = at_least(9)).unwrap().volume_id;
    let data = rig.data(&id);
    fs::create_dir(data.join("dir")).unwrap();
    fs::write(data.join("dir/file"), "text").unwrap();
    fs::hard_link(data.join("dir/file"), data.join("twin")).unwrap();
    fs::write(rig.path("outside"), "private").unwrap();
    symlink(rig.path("outside"), data.join("link")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, data.join("pipe"), 0o640.into()).unwrap();
    let sparse = File::create(data.join("sparse")).unwrap();
    sparse.write_all_at(b"middle", 1 << 29).unwrap();
    sparse.set_len(1 << 30).unwrap();
    if rustix::process::geteuid().is_root() {
        lchown(data.join("twin"), Some(12), Some(34)).unwrap();
        lchown(data.join("link"), Some(56), Some(78)).unwrap();
    }
    set_mode(&data.join("twin"), 0o4750).unwrap();
    set_mode(&data.join("dir"), 0o1770).unwrap();
    let note = |root: &Path| {
        let mut value = [0];
        rustix::fs::getxattr(root.join("twin"), "user.note", &mut value).ok().map(|_| value)
    };
    let _ =
        rustix::fs::setxattr(data.join("twin"), "user.note", b"x", rustix::fs::XattrFlags::empty());
    let facts = |root: &Path| {
        let stat = ["", "dir", "dir/file", "twin", "link", "pipe", "sparse", "../../../../outside"]
            .map(|name| {
                let stat = root.join(name).symlink_metadata().unwrap();
                (stat.mode(), stat.uid(), stat.gid(), stat.nlink(), stat.modified().unwrap())
            });
        (stat, note(root))
    };
    let before = facts(&data);

    let clone =
        rig.create_with("clone", copy_of(Source::Volume(VolumeSource { volume_id: id.clone() })));
    let snapshot_id = rig.snapshot("backup", &id).unwrap().snapshot_id;
    fs::write(data.join("twin"), "changed").unwrap();
    rig.delete(&id).unwrap();
    let restored =
        rig.create_with("restored", copy_of(Source::Snapshot(SnapshotSource { snapshot_id })));
    for volume in [clone.unwrap(), restored.unwrap()] {
        let copy = rig.data(&volume.volume_id);
        assert_eq!(volume.capacity_bytes, 9);
        assert_eq!(facts(&copy), before);
        assert_eq!(fs::read(copy.join("twin")).unwrap(), b"text");
        assert_eq!(fs::read_link(copy.join("link")).unwrap(), Path::new(&rig.path("outside")));
        assert!(copy.join("pipe").metadata().unwrap().file_type().is_fifo());
        let (sparse, mut middle) = (File::open(copy.join("sparse")).unwrap(), [0; 6]);
        sparse.read_exact_at(&mut middle, 1 << 29).unwrap();
        let stat = sparse.metadata().unwrap();
        assert_eq!((&middle, stat.len()), (b"middle", 1 << 30));
        assert!(stat.blocks() < 1 << 14);
    }
}

#[test]
fn a_path_that_is_longer_than_the_kernel_takes_at_once_is_copied() {
    let temp = tempfile::tempdir().unwrap();
    let rig = Rig::start(temp.path());
    let id = rig.create("data");
    let descend = |root: &Path, make: bool| {
        let name = "d".repeat(200);
        (0..30).fold(File::open(root).unwrap().into(), |dir: std::os::fd::OwnedFd, _| {
            if make {
                rustix::fs::mkdirat(&dir, &name, 0o755.into()).unwrap();
            }
            rustix::fs::openat(&dir, &name, rustix::fs::OFlags::RDONLY, 0.into()).unwrap()
        })
    };
    rustix::fs::symlinkat("target", descend(&rig.data(&id), true), "link").unwrap();

    let source = Source::Volume(VolumeSource { volume_id: id });
    let clone = rig.create_with("clone", copy_of(source)).unwrap().volume_id;
    let link = rustix::fs::readlinkat(descend(&rig.data(&clone), false), "link", []).unwrap();
    assert_eq!(link.to_bytes(), b"target");
}

#[test]
fn a_copy_that_fails_leaves_nothing() {
    let temp = tempfile::tempdir().unwrap();
    let rig = Rig::start(temp.path());
    let id = rig.create("data");
    fs::create_dir_all(rig.data(&id).join("d/".repeat(300))).unwrap();
    assert!(rig.snapshot("deep", &id).unwrap_err().message().contains("directories deep"));
    for dir in ["root/snapshots", "root/scratch"] {
        assert_eq!(fs::read_dir(rig.path(dir)).unwrap().count(), 0);
    }
}
