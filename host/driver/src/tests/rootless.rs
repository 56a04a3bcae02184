//! An ordinary user's agent comes back to its tasks and mounts.

use std::os::unix::process::CommandExt;

use piton_testing::namespace::{mount_tmpfs, this_test};

use super::*;

const STAGE: &str = "PITON_TEST_STAGE";
const NOBODY: u32 = 65534;

#[test]
fn an_agent_without_root_rejoins_the_namespaces_of_its_tasks() {
    let agent = || {
        let bench = Bench::new();
        let (volume, epoch) = (bench.dir.join("volume"), bench.dir.join("epoch"));
        let mut launch = bench.isolated("echo up; exec sleep 600", vec![bind(&volume, "/v")]);
        launch.user = Some("nobody".into());
        launch.limits = Some(limits::limits(64));
        let same_epoch = fs::read_to_string(&epoch).is_ok_and(|saved| saved == os::boot_epoch());
        let stage = std::env::var(STAGE).unwrap();
        assert_eq!([same_epoch, volume.join("file").exists()], [stage == "rejoin"; 2]);
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            if stage == "start" {
                mount_tmpfs(&volume, "size=1m");
                fs::write(volume.join("file"), "data").unwrap();
                fs::write(&epoch, os::boot_epoch()).unwrap();
                bench.start_until_output(&launch).await;
            } else if let Some(process) = bench.driver.adopt(&launch.run_dir).await.unwrap() {
                let seen = run_in(&process, "cat /v/file").await;
                bench.driver.destroy(&launch.run_dir).await.unwrap();
                assert_eq!(seen, "data");
            }
        });
    };
    if std::env::var_os(STAGE).is_some() {
        return agent();
    }
    let temp = tempfile::tempdir().unwrap();
    rustix::fs::chmod(temp.path(), 0o777.into()).unwrap();
    for stage in ["start", "rejoin", "afresh"] {
        let mut command = this_test(&agent, temp.path());
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        let data_dir = temp.path().join("data");
        let enter = move || {
            // Giving up root made this process's files in /proc root's.
            rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::Dumpable)?;
            piton_state::data_dir::enter_user_namespace(&data_dir).map_err(std::io::Error::other)
        };
        // SAFETY: the child only makes system calls and allocates, which libc allows after a fork.
        match unsafe { command.env(STAGE, stage).pre_exec(enter) }.output() {
            Err(_) if stage == "start" => {
                return piton_testing::namespace::skip("user namespaces are off");
            }
            output => piton_testing::namespace::assert_passed(&output.unwrap()),
        }
    }
}
