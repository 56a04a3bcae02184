//! An allocation's directories.

use piton_spec::id::TaskName;
use piton_state::data_dir::AllocDir;

use super::*;

#[test]
fn secrets_are_a_bounded_tmpfs_that_goes_while_data_stays_and_moves_on() {
    scenario(async || {
        let bench = Bench::new();
        let web = TaskName::new("web").unwrap();
        let tasks = [(web.clone(), 1)];
        let [old, new] =
            ["old", "new"].map(|name| AllocDir::new(bench.dir.join("alloc").join(name)));
        old.create(&tasks).unwrap();
        let task = old.task(&web);
        let dirs =
            [(old.shared(), "/alloc"), (task.local(), "/local"), (task.secrets(), "/secrets")];
        let script =
            "touch /alloc/data/a /local/b /secrets/c && ! head -c 2000000 /dev/zero >/secrets/d";
        let launch = bench.isolated(script, dirs.map(|(dir, at)| bind(&dir, at)).into());
        bench.output_of(Launch { user: Some("nobody".into()), ..launch }).await;

        old.create(&tasks).unwrap();
        assert!(task.secrets().join("c").exists());
        old.release().unwrap();
        assert!(
            !os::is_mount_point(&task.secrets()).unwrap() && !task.secrets().join("c").exists()
        );

        new.create(&tasks).unwrap();
        for _ in 0..2 {
            new.inherit(&old).unwrap();
            old.remove().unwrap();
        }
        assert!(new.shared().join("data/a").exists() && new.task(&web).local().join("b").exists());
        new.remove().unwrap();
        assert!(!old.root().exists() && !new.root().exists());
    });
}

#[test]
fn a_symlink_in_place_of_a_shared_directory_is_replaced_and_not_followed() {
    let temp = tempfile::tempdir().unwrap();
    let alloc = AllocDir::new(temp.path().join("alloc"));
    alloc.create(&[]).unwrap();
    fs::remove_dir(alloc.logs()).unwrap();
    std::os::unix::fs::symlink(temp.path(), alloc.logs()).unwrap();
    alloc.create(&[]).unwrap();
    assert!(alloc.logs().symlink_metadata().unwrap().is_dir());
}
