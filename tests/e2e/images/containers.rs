//! What a container gets from its image, its job and the agent's config.

use piton_testing::http::Message;
use piton_testing::image::{ARCHITECTURE, Compression, TestImage};
use piton_testing::layer::{Layer, MODIFIED};
use piton_testing::registry::TestRegistry;
use serde_json::json;
use tar::EntryType;

use super::{container, output, versioned};
use crate::harness::{Agent, Job, eventually, needs_root};

fn archive(agent: &Agent) -> String {
    versioned("1").write_oci_archive(&agent.machine.path("image.tar"))
}

#[test]
fn the_images_settings_apply_unless_the_job_overrides_them() {
    let Some(registry) = TestRegistry::start().filter(|_| needs_root("an image's user")) else {
        return;
    };
    let show = "#!/bin/sh\necho $0 $* / $COLOUR $SHAPE $(id -u) $PWD\n";
    let layer = Layer::new().file("show", 0o755, show).symlink("other", "show");
    let settings = json!({
        "Entrypoint": ["/show", "entry"], "Cmd": ["cmd"], "Env": ["COLOUR=red", "SHAPE=round"],
        "User": "nobody", "WorkingDir": "/tmp",
    });
    let image =
        registry.push("app:1", &TestImage::of([Layer::busybox(), layer]).settings(settings));
    let agent = Agent::start("");
    #[rustfmt::skip]
    let cases = [
        ("", "", "/show entry cmd / red round 65534 /tmp"),
        ("args = [\"${NOMAD_TASK_NAME}\"]", "", "/show entry main / red round 65534 /tmp"),
        ("command = \"a\"\nargs = [\"b\"]", "", "/show entry a b / red round 65534 /tmp"),
        ("entrypoint = [\"/other\"]", "", "/other / red round 65534 /tmp"),
        ("entrypoint = []\ncommand = \"/other\"", "", "/other / red round 65534 /tmp"),
        ("work_dir = \"/etc\"", "user = \"root\"\nenv {\nCOLOUR = \"blue\"\n}", "/show entry cmd / blue round 0 /etc"),
    ];
    for (at, (config, in_task, shown)) in cases.into_iter().enumerate() {
        let job = container(&Job::batch(&format!("case{at}"), "").in_task(in_task), &image, config);
        let driver = format!("{:?}", ["docker", "podman", "oci"][at % 3]);
        let alloc = agent.run_job(&job.replace("\"docker\"", &driver), "complete");
        assert_eq!(agent.logs(&alloc).trim_end(), shown, "{config}");
    }
    agent.assert_drains_clean();
}

#[test]
fn the_kill_signal_is_the_jobs_or_the_images_or_sigterm_also_after_a_restart() {
    let mut agent = Agent::start("");
    let plain = archive(&agent);
    let image = versioned("1").settings(json!({ "StopSignal": "SIGUSR1" }));
    let image = image.write_oci_archive(&agent.machine.path("usr1.tar"));
    let script = "for s in TERM USR1 USR2; do trap \"echo $s; exit\" $s; done; echo up; while sleep 0.05; do :; done";
    let cases =
        [("TERM", &plain, ""), ("USR1", &image, ""), ("USR2", &image, "kill_signal = \"SIGUSR2\"")];
    for (name, image, in_task) in cases {
        let job = container(&Job::service(name, script).in_task(in_task), image, "");
        agent.wait_for_log(&agent.run_job(&job, "running"), "up");
    }
    agent.kill();
    agent.resume();
    for (name, ..) in cases {
        agent.stop(name);
        assert_eq!(agent.logs(&agent.allocs(name)[0]), format!("up\n{name}\n"));
    }
}

#[test]
fn layers_stack_alike_from_a_registry_and_from_both_kinds_of_archive() {
    let Some(registry) = TestRegistry::start().filter(|_| needs_root("a layer's owners")) else {
        return;
    };
    let lower = Layer::new().dir("d", 0o755).file("d/gone", 0o644, "").owned_by(7, 8);
    let lower =
        lower.xattr("user.note", "x").file("d/file", 0o640, "kept").hard_link("d/link", "d/file");
    let upper =
        Layer::new().file("d/.wh.gone", 0o644, "").special(EntryType::Char, "d/device", 0o666);
    let image = TestImage::of([Layer::busybox()])
        .layer(lower, Compression::Gzip)
        .layer(upper, Compression::Zstd);
    let agent = Agent::start("");
    let sources = [
        image.write_oci_archive(&agent.machine.path("oci.tar")),
        image.write_docker_archive(&agent.machine.path("docker.tar")),
        registry.push_index("app:1", &[("s390x", &versioned("other")), (ARCHITECTURE, &image)]),
    ];
    for (at, source) in sources.iter().enumerate() {
        // What one container writes, the next does not see.
        let script = "ls /d; stat -c '%u:%g %a %h %Y' /d/link; touch /d/written";
        let shown = output(&agent, &format!("case{at}"), source, "", script);
        assert_eq!(shown, format!("file\nlink\n7:8 640 2 {MODIFIED}\n"), "{source}");
    }
}

#[test]
fn a_container_is_confined_as_its_config_says() {
    let agent = Agent::start("");
    let image = archive(&agent);
    let caps = "grep CapBnd /proc/self/status | cut -f2";
    let writes = "for d in / /local /alloc /in; do touch $d/new 2>/dev/null && echo $d; done; true";
    let bind = "mount {\ntype = \"bind\"\nsource = \"local\"\ntarget = \"/in\"\nreadonly = true\n}";
    #[rustfmt::skip]
    let cases = [
        ("", caps, "00000000a80405fb\n"),
        ("cap_drop = [\"all\"]\ncap_add = [\"chown\"]", caps, "0000000000000001\n"),
        ("", "wc -c </proc/keys; grep -c ' /proc/sys .* ro,' /proc/mounts", "0\n1\n"),
        (bind, writes, "/\n/local\n/alloc\n"),
        ("readonly_rootfs = true\nvolumes = [\"local:/in\"]", writes, "/local\n/alloc\n/in\n"),
    ];
    for (at, (config, script, shown)) in cases.into_iter().enumerate() {
        assert_eq!(output(&agent, &format!("case{at}"), &image, config, script), shown, "{config}");
    }
}

#[test]
fn privileges_and_host_binds_are_refused_until_the_config_allows_them() {
    let mut agent = Agent::start("");
    let (image, file) = (archive(&agent), agent.machine.write("host/file", "from the host\n"));
    let dir = file.parent().unwrap().display();
    let (mounts, reads) =
        ("mount -t tmpfs none /tmp && echo mounted", "cat /in/file; ! touch /in/new");
    let devices = "devices = [{ host_path = \"/dev/zero\", container_path = \"/dev/disk0\" }]";
    let (short, climbs) =
        (format!("volumes = [\"{dir}:/in:ro\"]"), "volumes = [\"../../../../host:/in:ro\"]");
    let cases = [
        ("privileged = true", "allow_privileged", mounts, "mounted\n"),
        ("cap_add = [\"sys_admin\"]", "allow_privileged", mounts, "mounted\n"),
        (devices, "allow_privileged", "head -c 3 /dev/disk0", "\0\0\0"),
        (&short, "allow_host_binds", reads, "from the host\n"),
        ("volumes = [\"..:/in:ro\"]", "allow_host_binds", "ls /in", "alloc\nmain\n"),
        (climbs, "allow_host_binds", reads, "from the host\n"),
    ];
    for (config, setting, script, _) in cases {
        let job = container(&Job::batch("job", script), &image, config);
        agent
            .with_file(&["job", "run", "--detach"], &job)
            .fails_with(&[&format!("{setting} = true")]);
    }
    let template = format!("data = \"NOMAD_DIR={dir}\"\ndestination = \"local/env\"\nenv = true");
    let late = Job::batch("late", reads).in_task(&format!("template {{\n{template}\n}}"));
    let alloc =
        agent.run_job(&container(&late, &image, "volumes = [\"${NOMAD_DIR}:/in\"]"), "failed");
    assert!(alloc.has_event(&["allow_host_binds = true"]), "{alloc:#?}");

    agent.terminate();
    agent.configure("tasks {\nallow_privileged = true\nallow_host_binds = true\n}");
    agent.resume();
    for (at, (config, _, script, shown)) in cases.into_iter().enumerate() {
        assert_eq!(output(&agent, &format!("case{at}"), &image, config, script), shown, "{config}");
    }
}

#[test]
fn a_symlink_in_place_of_a_task_directory_leads_neither_hooks_nor_mounts_out() {
    let agent = Agent::start("");
    let (image, outside) = (archive(&agent), agent.machine.write("outside/private", ""));
    let outside = outside.parent().unwrap().display();
    let script =
        format!("ls /local; mv /task/local /task/old; ln -s {outside} /task/local; exit 1");
    let template = "template {\ndestination = \"local/rendered\"\ndata = \"x\"\n}";
    for (name, in_task, listed) in [("mounts", "", ""), ("hooks", template, "rendered\nrendered\n")]
    {
        let policy = "restart {\nattempts = 1\ndelay = \"10ms\"\nmode = \"fail\"\n}";
        let job = Job::batch(name, &script).in_group(policy).in_task(in_task);
        let alloc = agent.run_job(&container(&job, &image, "volumes = [\".:/task\"]"), "failed");
        assert_eq!(alloc.task("main")["Restarts"], 1);
        assert_eq!(agent.logs(&alloc), listed);
        assert_eq!(agent.machine.sh("ls outside"), "private\n");
    }
}

#[test]
fn in_the_hosts_network_a_port_is_the_same_inside_and_out() {
    let agent = Agent::start("");
    let image = archive(&agent);
    let job = |port: &str| {
        let job = Job::service("web", "exec httpd -f -h / -p $NOMAD_ADDR_http");
        let network = format!("network {{\nport \"http\" {{\n{port}\n}}\n}}");
        container(&job.in_group(&network), &image, "ports = [\"http\"]")
    };
    assert!(agent.with_file(&["job", "validate"], &job("to = 80")).stderr.contains("is ignored"));
    let address =
        format!("127.0.0.1:{}", agent.run_job(&job("to = 80"), "running").0["Ports"]["http"]);
    let get = || Message::request("GET", "/version").send(&address);
    assert_eq!(eventually(get).body, b"1");
}
