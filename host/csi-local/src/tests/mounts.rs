//! Attaching, staging and publishing, with real mounts.

use std::fs;
use std::io::ErrorKind;

use piton_os::is_mount_point;
use piton_testing::namespace::{in_private_mounts, mount_tmpfs};
use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

use super::*;

fn write_error(path: String) -> ErrorKind {
    fs::write(path, "").unwrap_err().kind()
}

#[test]
fn every_step_can_be_repeated_and_none_can_be_skipped() {
    in_private_mounts(|| {
        let rig = Rig::start(&std::env::temp_dir());
        let id = rig.create("data");
        assert_eq!(code(rig.stage(&id)), Code::FailedPrecondition);
        (0..2).for_each(|_| drop(rig.attach(&id, false).unwrap()));
        assert_eq!(code(rig.publish(&id, "a", shared(), false)), Code::FailedPrecondition);
        for _ in 0..2 {
            rig.stage(&id).unwrap();
            rig.publish(&id, "a", shared(), false).unwrap();
        }
        fs::write(rig.path("a/file"), "text").unwrap();
        assert_eq!(code(rig.unstage(&id)), Code::FailedPrecondition);
        assert_eq!(code(rig.detach(&id)), Code::FailedPrecondition);
        assert_eq!(code(rig.delete(&id)), Code::FailedPrecondition);
        for _ in 0..2 {
            rig.unpublish(&id, "a").unwrap();
            rig.unstage(&id).unwrap();
        }
        assert!(
            !fs::exists(rig.path("a")).unwrap() && !is_mount_point(&rig.dir.join(&id)).unwrap()
        );
        assert_eq!(code(rig.delete(&id)), Code::FailedPrecondition);
        assert_eq!(fs::read(rig.data(&id).join("file")).unwrap(), b"text");
        for _ in 0..2 {
            rig.detach(&id).unwrap();
            rig.delete(&id).unwrap();
        }
        assert!(!rig.data(&id).exists());
    });
}

#[test]
fn read_only_holds_however_it_is_asked_for() {
    in_private_mounts(|| {
        let rig = Rig::start(&std::env::temp_dir());
        let (id, sealed) = (rig.staged("data"), rig.create("sealed"));
        rig.attach(&sealed, true).unwrap();
        rig.stage(&sealed).unwrap();
        rig.publish(&sealed, "attachment", shared(), false).unwrap();
        rig.publish(&id, "field", shared(), true).unwrap();
        rig.publish(&id, "mode", capability(Mode::MultiNodeReaderOnly, &[]), false).unwrap();
        rig.publish(&id, "flag", capability(Mode::MultiNodeMultiWriter, &["ro"]), false).unwrap();
        rig.publish(&id, "writer", shared(), false).unwrap();
        for target in ["attachment", "field", "mode", "flag"] {
            assert_eq!(write_error(rig.path(target) + "/file"), ErrorKind::ReadOnlyFilesystem);
        }
        fs::write(rig.path("writer/file"), "").unwrap();
        assert_eq!(code(rig.publish(&id, "field", shared(), false)), Code::AlreadyExists);
    });
}

#[test]
fn in_a_user_namespace_read_only_works_and_locked_flags_stay() {
    in_private_mounts(|| {
        let dir = std::env::temp_dir();
        mount("tmpfs", &dir, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, None).unwrap();
        let mut command = command(&dir);
        // SAFETY: the child only makes system calls and allocates, which libc allows after a fork.
        unsafe { command.pre_exec(piton_testing::namespace::enter_new_user_namespace) };
        let rig = Rig::start_with(&dir, command);
        let id = rig.staged("data");
        let flags = capability(Mode::SingleNodeWriter, &["noatime", "noexec"]);
        rig.publish(&id, "a", flags, true).unwrap();

        let target = format!("/proc/{}/root{}", rig.process.id(), rig.path("a"));
        let expected = StatVfsMountFlags::RDONLY
            | StatVfsMountFlags::NOSUID
            | StatVfsMountFlags::NODEV
            | StatVfsMountFlags::NOEXEC;
        assert!(statvfs(target).unwrap().f_flag.contains(expected));
    });
}

#[test]
fn an_exclusive_mode_allows_one_target_also_across_a_restart() {
    in_private_mounts(|| {
        let exclusive = || capability(Mode::SingleNodeWriter, &[]);
        let rig = Rig::start(&std::env::temp_dir());
        let id = rig.staged("data");
        rig.publish(&id, "a", exclusive(), false).unwrap();
        drop(rig);
        let rig = Rig::start(&std::env::temp_dir());
        assert_eq!(code(rig.publish(&id, "b", exclusive(), false)), Code::FailedPrecondition);
        assert_eq!(code(rig.publish(&id, "b", shared(), false)), Code::FailedPrecondition);
        rig.unpublish(&id, "a").unwrap();
        rig.publish(&id, "b", exclusive(), false).unwrap();
    });
}

#[test]
fn mounts_that_a_reboot_took_block_nothing_and_are_made_again() {
    in_private_mounts(|| {
        let rig = Rig::start(&std::env::temp_dir());
        let id = rig.staged("data");
        for torn in [false, true] {
            rig.publish(&id, "a", capability(Mode::SingleNodeWriter, &[]), false).unwrap();
            for path in ["a", &id] {
                unmount(rig.path(path), UnmountFlags::empty()).unwrap();
            }
            if torn {
                fs::write(rig.data(&id).with_file_name("mounts.json"), "").unwrap();
            }
            assert_eq!(code(rig.publish(&id, "b", shared(), false)), Code::FailedPrecondition);
            rig.stage(&id).unwrap();
            rig.publish(&id, "b", shared(), false).unwrap();
            assert!(is_mount_point(&rig.dir.join("b")).unwrap());
            rig.unpublish(&id, "b").unwrap();
        }
    });
}

#[test]
fn another_volumes_mount_is_neither_covered_nor_removed() {
    in_private_mounts(|| {
        let rig = Rig::start(&std::env::temp_dir());
        let (first, second) = (rig.staged("first"), rig.staged("second"));
        rig.publish(&first, "a", shared(), false).unwrap();
        assert_eq!(code(rig.publish(&second, "a", shared(), false)), Code::FailedPrecondition);
        assert_eq!(code(rig.unpublish(&second, "a")), Code::FailedPrecondition);
        assert!(is_mount_point(&rig.dir.join("a")).unwrap());
    });
}

#[test]
fn a_full_disk_refuses_new_volumes_and_still_releases_and_deletes() {
    in_private_mounts(|| {
        let dir = std::env::temp_dir();
        mount_tmpfs(&dir.join("root"), "size=64k");
        let rig = Rig::start(&dir);
        let id = rig.staged("data");
        rig.publish(&id, "a", shared(), false).unwrap();
        fs::write(rig.path("a/large"), vec![1; 1 << 17]).unwrap_err();
        let stats = call!(
            rig,
            NodeClient.node_get_volume_stats,
            NodeGetVolumeStatsRequest { volume_id: id.clone(), volume_path: rig.path("a") }
        );
        let bytes = stats.unwrap().usage[0];
        assert_eq!((bytes.total, bytes.used, bytes.available), (1 << 16, 1 << 16, 0));
        assert_eq!(code(rig.create_with("more", |_| {})), Code::ResourceExhausted);
        assert_eq!(code(rig.snapshot("backup", &id)), Code::ResourceExhausted);
        rig.unpublish(&id, "a").unwrap();
        rig.unstage(&id).unwrap();
        rig.detach(&id).unwrap();
        rig.delete(&id).unwrap();
        rig.create("more");
    });
}

#[test]
fn the_node_confirms_an_expansion_only_after_the_controller() {
    in_private_mounts(|| {
        let rig = Rig::start(&std::env::temp_dir());
        let id = rig.staged("data");
        let on_node = || {
            call!(
                rig,
                NodeClient.node_expand_volume,
                NodeExpandVolumeRequest {
                    volume_id: id.clone(),
                    volume_path: rig.path(&id),
                    capacity_range: at_least(500),
                }
            )
        };
        assert_eq!(code(on_node()), Code::OutOfRange);
        for bytes in [500, 100] {
            let grown = call!(
                rig,
                ControllerClient.controller_expand_volume,
                ControllerExpandVolumeRequest {
                    volume_id: id.clone(),
                    capacity_range: at_least(bytes),
                }
            );
            let grown = grown.unwrap();
            assert_eq!((grown.capacity_bytes, grown.node_expansion_required), (500, true));
        }
        assert_eq!(on_node().unwrap().capacity_bytes, 500);
    });
}
