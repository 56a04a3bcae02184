//! What an isolated task sees, and how mounts travel.

use std::os::unix::fs::symlink;

use piton_testing::namespace::mount_tmpfs;

use super::*;

#[test]
fn a_task_sees_the_system_read_only_and_nothing_else_of_the_host() {
    scenario(async || {
        let bench = Bench::new();
        let script = "echo $$ /proc/[0-9]*; ls -d /home /root /var /run/user 2>/dev/null
            for file in /usr/x /etc/x /proc/sys/kernel/hostname /sys/kernel/x; do
                test -w $file -o -w ${file%/x} && echo $file is writable; done
            cat /proc/keys /proc/timer_list 2>/dev/null; ls /proc/1/root/ 2>/dev/null
            echo x >/dev/shm/x >/dev/null && head -c 3 /dev/zero | wc -c
            mknod /node c 1 5 2>/dev/null; head -c 1 /node 2>/dev/null | wc -c";
        assert_eq!(
            bench.output_of(bench.isolated(script, Vec::new())).await,
            "2 /proc/1 /proc/2\n3\n0\n"
        );
    });
}

#[test]
fn capabilities_are_dockers_without_net_raw_unless_changed() {
    scenario(async || {
        let bench = Bench::new();
        let with = |user: &str, add: &[&str], drop: &[&str]| {
            let mut launch = bench.isolated("grep CapEff /proc/self/status | cut -f2", Vec::new());
            let list = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
            isolation(&mut launch).privileges = Privileges::Default {
                add: list(add),
                drop: list(drop),
                security: Default::default(),
            };
            Launch { user: Some(user.into()), ..launch }
        };
        for (launch, expected) in [
            (with("root", &[], &[]), 0xa804_05fb_u64),
            (with("root", &["net_admin"], &["CAP_CHOWN"]), 0xa804_15fa),
            (with("root", &["kill"], &["ALL"]), 0x20),
            (with("nobody", &[], &[]), 0),
            (with("nobody", &["net_bind_service"], &[]), 0x400),
        ] {
            assert_eq!(bench.output_of(launch).await, format!("{expected:016x}\n"));
        }
        assert!(!bench.refusal(with("root", &["flying"], &[])).await.is_recoverable());
    });
}

#[test]
fn mounts_nest_in_any_order_and_read_only_reaches_the_mounts_below() {
    scenario(async || {
        let bench = Bench::new();
        let (outer, inner) = (bench.folder("outer"), bench.folder("inner"));
        mount_tmpfs(&inner.join("below"), "mode=777");
        fs::write(inner.join("file"), "content\n").unwrap();
        let mounts = vec![
            Mount { read_only: true, ..bind(&inner, "/data/a/inner") },
            Mount { subpath: "file".into(), ..bind(&inner, "/etc/piton-test/new/file") },
            bind(&outer, "/../data"),
            bind("/dev".as_ref(), "/dev"),
        ];
        let script = "cat /etc/piton-test/new/file; echo new >/data/new; test -s /etc/passwd &&
            ! touch /data/a/inner/x && ! touch /data/a/inner/below/x && ! touch /etc/x >/dev/null";
        assert_eq!(bench.output_of(bench.isolated(script, mounts)).await, "content\n");
        assert!(outer.join("new").exists() && !Path::new("/etc/piton-test").exists());
    });
}

#[test]
fn neither_a_subpath_nor_a_destination_leads_out() {
    scenario(async || {
        let bench = Bench::new();
        let (volume, outside) = (bench.folder("volume"), bench.folder("outside"));
        symlink(&outside, volume.join("link")).unwrap();
        for subpath in ["..", "../outside", "link", "/etc"] {
            let mount = Mount { subpath: subpath.into(), ..bind(&volume, "/v") };
            let error = bench.refusal(bench.isolated("true", vec![mount])).await;
            assert!(error.to_string().contains("leads out of"), "{error}");
        }
        let mounts = vec![bind(&volume, "/v"), bind(&volume, "/v/link/made")];
        bench.output_of(bench.isolated("test -L /v/link/made/link", mounts)).await;
        assert!(!outside.join("made").exists());
        for destination in ["/", "/x/..", "/proc/1/cwd/x"] {
            bench.refusal(bench.isolated("true", vec![bind(&volume, destination)])).await;
        }
    });
}

#[test]
fn mounts_travel_as_their_propagation_says() {
    scenario(async || {
        let bench = Bench::new();
        let dir = bench.folder("shared");
        let modes = [
            (Propagation::Private, "/private"),
            (Propagation::HostToTask, "/follows"),
            (Propagation::Bidirectional, "/both"),
        ];
        let mounts = modes.map(|(propagation, at)| Mount { propagation, ..bind(&dir, at) });
        let mut launch = bench.isolated("echo up; exec sleep 600", mounts.into());
        isolation(&mut launch).privileges = Privileges::Full;
        assert!(bench.refusal(launch.clone()).await.to_string().contains("make-rshared"));

        os::make_shared(&bench.dir).unwrap();
        let nested =
            vec![Mount { propagation: modes[2].0, ..bind(&dir, "/a") }, bind(&dir, "/a/b")];
        assert!(
            bench.refusal(bench.isolated("true", nested)).await.to_string().contains("on the host")
        );

        let process = bench.start_until_output(&launch).await;
        mount_tmpfs(&dir.join("host"), "size=1m");
        fs::write(dir.join("host/file"), "").unwrap();
        assert_eq!(
            run_in(&process, "ls /*/host/file").await,
            "/both/host/file\n/follows/host/file\n"
        );
        let publish =
            "for at in private follows both; do mkdir /$at/$at; mount -t tmpfs t /$at/$at; done";
        assert_eq!(run_in(&process, publish).await, "");
        bench.driver.destroy(&launch.run_dir).await.unwrap();
        let arrived = modes.map(|(_, at)| os::is_mount_point(&dir.join(&at[1..])).unwrap());
        assert_eq!(arrived, [false, false, true]);
    });
}

#[test]
fn a_data_directory_below_a_system_directory_is_hidden_and_its_volumes_are_not_held() {
    scenario(async || {
        mount_tmpfs("/usr/local".as_ref(), "mode=755");
        let bench = Bench::at("/usr/local/piton".into());
        os::make_shared(&bench.dir).unwrap();
        mount_tmpfs(&bench.dir.join("others-volume"), "size=1m");
        let script = "ls -A /usr/local/piton; ! grep others-volume /proc/self/mountinfo";
        assert_eq!(bench.output_of(bench.isolated(script, Vec::new())).await, "");
        assert!(os::is_mount_point(&bench.dir.join("others-volume")).unwrap());
    });
}
