//! Layers unpack as `umoci` unpacks them, whichever program wrote them.

use piton_testing::image::{Compression, TestImage};
use piton_testing::layer::Layer;

use super::*;
use crate::images::output;

const MAKE_TREES: &str = r#"
    mkdir -p lower/t/{gone,kept,opaque/inner,was-dir} upper/t/{kept,opaque/inner,new,was-file}
    cd lower/t
    for it in gone/a kept/a kept/b opaque/a opaque/inner/a was-dir/a was-file; do echo old > $it; done
    cd ../../upper/t
    touch .wh.gone kept/.wh.a opaque/.wh.a opaque/inner/.wh.a opaque/.wh..wh..opq new/.wh.never was-dir
    echo text > file; ln file twin; ln -s file link; mkfifo pipe; echo > "é $(printf %0120d 0)"
    ln -s "$(printf %0150d 0)" far; mkdir -m 1770 sticky
    echo tool > setuid; chown 1000680000:1000680001 setuid; chmod 6755 setuid
    setfattr -n user.a -v 0x0a000a setuid
    truncate -s 200M holes; echo a | dd of=holes bs=1M seek=7 conv=notrunc 2>/dev/null
    cd ../..
    find lower upper -exec touch -h -d '2020-01-02 03:04:05.25' {} +
    touch -d 1960-01-01 upper/t/kept/.wh.a
"#;

const LIST: &str = r#"cd t; find . -mindepth 1 | sort | while read -r it; do
    stat -c '%N %F %a %u %g %y' "$it"
    if [ -f "$it" ]; then stat -c '%s %h' "$it"; head -c 8000000 "$it" | md5sum; fi
done"#;

const PYTHON: &str = "python3 -c 'import sys, tarfile
with tarfile.open(sys.argv[1], \"w\") as tar: tar.add(\"t\", filter=lambda it: None if \"holes\" in it.name else it)' OUT";

#[test]
fn whole_trees_agree_with_umocis() {
    if !needs_root("owners in layers") {
        return;
    }
    let agent = Agent::start("");
    let machine = &agent.machine;
    if Ran::of(machine.command("which").args(["umoci", "bsdtar", "setfattr"])).code != Some(0) {
        return crate::harness::skip("comparing layers needs umoci, libarchive-tools and attr");
    }
    Ran::of(machine.command("bash").args(["-ec", MAKE_TREES])).ok();
    let writers = [
        "tar --format=gnu --exclude=holes -cf OUT t",
        "tar --format=posix --sparse --xattrs -cf OUT t",
        "tar --format=posix --sparse --sparse-version=0.1 --sort=name -cf OUT t",
        "bsdtar -cf OUT t",
        PYTHON,
    ];
    for (number, writer) in writers.into_iter().enumerate() {
        let mut image = TestImage::of([Layer::busybox()]);
        for tree in ["lower", "upper"] {
            machine.sh(&format!("cd {tree}; {}", writer.replace("OUT", "../layer.tar")));
            image = image.tar(std::fs::read(machine.path("layer.tar")).unwrap(), Compression::Gzip);
        }
        let name = image.write_oci_archive(&machine.path(&format!("{number}.tar")));
        machine.write("list", LIST);
        let expected = machine.sh(&format!(
            "mkdir oci; tar -C oci -xf {number}.tar
             sed -i 's/\"digest\"/\"annotations\":{{\"org.opencontainers.image.ref.name\":\"x\"}},&/' oci/index.json
             umoci raw unpack --image oci:x root; chroot root /bin/sh < list; rm -r oci root"
        ));
        assert!(expected.contains("6755 1000680000") && !expected.contains("gone"), "{expected}");
        let found = output(&agent, &format!("job{number}"), &name, "", &format!("({LIST}) 2>&1"));
        assert_eq!(found, expected, "{writer}");
    }
    // `umoci` cannot read this kind.
    machine.sh("tar -C upper --format=gnu --sparse -cf layer.tar t/holes");
    let sparse = std::fs::read(machine.path("layer.tar")).unwrap();
    let image = TestImage::of([Layer::busybox()]).tar(sparse, Compression::None);
    let name = image.write_oci_archive(&machine.path("sparse.tar"));
    let sum = output(&agent, "sparse", &name, "", "md5sum < t/holes");
    assert_eq!(sum, machine.sh("md5sum < upper/t/holes"));
    let most_kib = machine.sh("find data/images -name holes -printf '%k\\n' | sort -n | tail -1");
    assert!(most_kib.trim().parse::<u32>().unwrap() < 100);
    let values = machine.sh("getfattr -e hex -d $(find data/images -name setuid) 2>/dev/null");
    assert_eq!(values.matches("user.a=0x0a000a").count(), 2, "{values}");
}

#[test]
fn a_layer_without_its_last_padding_runs_and_a_cut_or_xz_one_is_refused() {
    let agent = Agent::start("");
    let image = |name: &str, tar: &[u8]| {
        let image = TestImage::of([Layer::busybox()]).tar(tar.into(), Compression::None);
        image.write_oci_archive(&agent.machine.path(name))
    };
    let tar = Layer::new().file("last", 0o644, "words").finish();
    assert_eq!(output(&agent, "bare", &image("bare", &tar[..517]), "", "cat /last"), "words");
    for (name, bytes, words) in [
        ("cut", &tar[..515], "ends in the middle"),
        ("xz", b"\xfd7zXZ\0\0\x04", "compressed with xz"),
    ] {
        let job = crate::images::container(&Job::batch(name, "true"), &image(name, bytes), "");
        assert!(agent.run_job(&job, "failed").has_event(&[words]));
    }
}
