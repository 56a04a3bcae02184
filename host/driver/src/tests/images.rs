//! Tasks whose root is a stack of layers.

use std::os::unix::fs::symlink;

use super::*;

/// The layers hold no programs, so the host's are mounted in.
fn on_layers(bench: &Bench, script: &str, layers: Vec<PathBuf>) -> Launch {
    let dirs = ["/bin", "/lib", "/lib64", "/usr"].into_iter().filter(|dir| Path::new(dir).exists());
    let mounts = dirs.map(|dir| Mount { read_only: true, ..bind(dir.as_ref(), dir) });
    let mut launch = bench.isolated(script, mounts.collect());
    isolation(&mut launch).root = Root::Layers(layers);
    launch
}

/// The temporary directory may itself be an overlay, which cannot hold a writable layer.
fn bench_on_tmpfs() -> Bench {
    piton_testing::namespace::mount_tmpfs(&std::env::temp_dir().join("data"), "mode=755");
    Bench::new()
}

#[test]
fn upper_layers_win_and_writes_end_with_the_run() {
    scenario(async || {
        let bench = bench_on_tmpfs();
        let layers: Vec<_> =
            (0..60).map(|number| bench.folder(&format!("layer:{number},"))).collect();
        for (number, layer) in layers.iter().enumerate() {
            fs::write(layer.join("top"), format!("{number}\n")).unwrap();
        }
        fs::write(layers[0].join("deleted"), "").unwrap();
        let (whiteout, none) = (rustix::fs::FileType::CharacterDevice, rustix::fs::Mode::empty());
        rustix::fs::mknodat(rustix::fs::CWD, layers[1].join("deleted"), whiteout, none, 0).unwrap();

        let script = "cat /top; pwd; test ! -e /deleted && echo changed >/top";
        for _ in 0..2 {
            let launch =
                Launch { work_dir: "/new/dir".into(), ..on_layers(&bench, script, layers.clone()) };
            assert_eq!(bench.output_of(launch).await, "59\n/new/dir\n");
        }
        let mut launch = on_layers(&bench, "! touch /top && touch /dev/shm/x", layers);
        isolation(&mut launch).read_only_root = true;
        bench.output_of(launch).await;
    });
}

#[test]
fn an_image_has_its_own_users_and_the_hosts_name_resolution() {
    scenario(async || {
        let bench = bench_on_tmpfs();
        let (etc, outside) = (bench.folder("layer/etc"), bench.dir.join("outside"));
        fs::write(etc.join("passwd"), "app:x:1234:1234::/home/app:/bin/sh\n").unwrap();
        symlink(&outside, etc.join("hosts")).unwrap();
        let launch = |user: &str| Launch {
            user: Some(user.into()),
            ..on_layers(&bench, "echo $HOME; cat /etc/hosts", vec![bench.dir.join("layer")])
        };
        let hosts = fs::read_to_string("/etc/hosts").unwrap();
        assert_eq!(bench.output_of(launch("app")).await, format!("/home/app\n{hosts}"));
        assert!(!outside.exists());
        assert!(matches!(bench.refusal(launch("nobody")).await, StartError::UnknownUser { .. }));
    });
}

#[test]
fn an_image_may_have_as_many_layers_as_docker_allows() {
    scenario(async || {
        let bench = bench_on_tmpfs();
        let layers: Vec<_> =
            (0..127).map(|number| bench.folder(&format!("layer{number}"))).collect();
        fs::write(layers[0].join("bottom"), "found").unwrap();
        let release = rustix::system::uname().release().to_string_lossy().into_owned();
        let version: Vec<u32> = release.split('.').map_while(|part| part.parse().ok()).collect();
        if version < vec![6, 8] {
            return piton_testing::namespace::skip("127 layers need Linux 6.8");
        }
        assert_eq!(bench.output_of(on_layers(&bench, "cat /bottom", layers)).await, "found");
    });
}
