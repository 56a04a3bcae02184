//! What images and their jobs expect of a container.

use piton_testing::image::TestImage;
use piton_testing::layer::Layer;
use serde_json::json;

use super::*;
use crate::harness::needs_root;

const PRIVILEGED: &str = "tasks {\nallow_privileged = true\nallow_host_binds = true\n}";

/// A batch job's container, in the host's network.
fn on_host(agent: &Agent, job: &Job, config: &str) -> String {
    boxed(agent, job, &format!("network_mode = \"host\"\n{config}"))
}

/// Each case has a container's settings, a script and what that prints.
#[track_caller]
fn assert_prints(agent: &Agent, cases: &[(&str, &str, &str)]) {
    for (at, (config, script, shown)) in cases.iter().enumerate() {
        let job = Job::batch(&format!("case{at}"), script).in_task("resources { memory = 64 }");
        assert_eq!(
            output(agent, &on_host(agent, &job, config)).trim_end(),
            *shown,
            "{config} {script}"
        );
    }
}

#[test]
fn a_container_finds_what_docker_would_give_it() {
    if !needs_root("cgroups") {
        return;
    }
    let agent = Agent::start("");
    let tmpfs = "mount {\ntype = \"tmpfs\"\ntarget = \"/t\"\ntmpfs_options { size = 1048576 }\n}";
    let nested = "volumes = [\"local:/a:ro\", \"secrets:/a/b/c\"]";
    #[rustfmt::skip]
    assert_prints(&agent, &[
        ("", "echo $$", "1"),
        ("init = false", "echo $$", "1"),
        ("init = true", "echo $$", "2"),
        ("", "cd /sys/fs/cgroup; cat memory.max 2>/dev/null || cat memory/memory.limit_in_bytes", "67108864"),
        ("", "test $HOSTNAME = $(hostname) -a $HOSTNAME = $(cat /etc/hostname) && echo same", "same"),
        ("", "grep -c '^proc /proc ' /etc/mtab; grep -c ' /dev/mqueue mqueue' /proc/mounts", "1\n1"),
        ("volumes = [\"local/data:/data\"]", "touch /data/f; ls /local/data", "f"),
        (nested, "touch /a/b/c/f; ls /secrets; touch /a/g 2>&1 || true", "f\ntouch: /a/g: Read-only file system"),
        ("ulimit { nofile = \"100:200\" }", "ulimit -Sn; ulimit -Hn", "100\n200"),
        ("sysctl = { \"kernel.msgmax\" = \"4096\" }", "cat /proc/sys/kernel/msgmax", "4096"),
        ("shm_size = 2097152", "df -k /dev/shm | awk 'END { print $2 }'", "2048"),
        (tmpfs, "df -k /t | awk 'END { print $1, $2 }'", "tmpfs 1024"),
        ("tty = true", "test -t 1 && echo terminal", "terminal"),
        ("security_opt = [\"no-new-privileges\"]", "grep NoNewPrivs /proc/self/status", "NoNewPrivs:\t1"),
    ]);
    agent.assert_drains_clean();
}

#[test]
fn what_reaches_the_host_needs_allow_privileged() {
    if !needs_root("a privileged container") {
        return;
    }
    let mut agent = Agent::start("");
    agent.machine.sh("mount -t tmpfs shm /dev/shm; touch /dev/shm/of-host");
    let ipc = agent.machine.sh("readlink /proc/self/ns/ipc");
    let cases = [
        ("pid_mode = \"host\"", "ps | grep -c '[p]iton agent'", "1"),
        (
            "ipc_mode = \"host\"",
            "readlink /proc/self/ns/ipc; ls /dev/shm",
            &*format!("{ipc}of-host"),
        ),
        (
            "security_opt = [\"seccomp=unconfined\"]",
            "grep Seccomp: /proc/self/status",
            "Seccomp:\t0",
        ),
        ("privileged = true", "ls /dev/shm; echo own", "own"),
    ];
    let outside = "sysctl = { \"net.core.somaxconn\" = \"77\" }";
    for config in cases.iter().map(|case| case.0).chain([outside]) {
        submit(&agent, &on_host(&agent, &Job::batch("job", "true"), config))
            .fails_with(&["allow_privileged"]);
    }
    agent.terminate();
    agent.configure(PRIVILEGED);
    agent.resume();
    assert_prints(&agent, &cases);

    agent.terminate();
    agent.configure(&format!(
        "{PRIVILEGED}\nhook \"policy\" {{\nconfig = {{ privileged = false }}\n}}"
    ));
    agent.resume();
    for config in cases.iter().map(|case| case.0).chain([outside]) {
        submit(&agent, &on_host(&agent, &Job::batch("job", "true"), config))
            .fails_with(&["policy", "privileged"]);
    }
    agent.assert_drains_clean();
}

#[test]
fn a_sysctl_of_a_containers_own_network_needs_no_permission() {
    let Some(agent) = networked("") else { return };
    let job = Job::batch("job", "cat /proc/sys/net/core/somaxconn");
    let job = boxed(&agent, &job, "sysctl = { \"net.core.somaxconn\" = \"77\" }");
    assert_eq!(output(&agent, &job), "77\n");
    assert_ne!(agent.machine.sh("cat /proc/sys/net/core/somaxconn"), "77\n");
}

#[test]
fn an_images_volume_is_writable_and_a_named_one_outlasts_its_job() {
    let agent = Agent::start("");
    let image = TestImage::of([Layer::busybox(), Layer::new().file("db/seed", 0o644, "seed\n")]);
    let image = image.settings(json!({ "Volumes": { "/db": {} } }));
    let image = image.write_oci_archive(&agent.machine.path("db.tar"));
    let run = |id, config: &str| {
        let job = Job::batch(id, "echo run >> /db/seed; cat /db/seed; ! touch /other 2>/dev/null");
        output(
            &agent,
            &crate::images::container(&job, &image, &format!("readonly_rootfs = true\n{config}")),
        )
    };
    assert_eq!([run("a", ""), run("b", "")], ["seed\nrun\n"; 2]);
    let named = "mount {\ntype = \"volume\"\nsource = \"db\"\ntarget = \"/db\"\n}";
    assert_eq!(run("c", named), "seed\nrun\n");
    agent.cli(&["job", "stop", "--purge", "c"]).ok();
    agent.cli(&["system", "gc"]).ok();
    assert_eq!(run("d", named), "seed\nrun\nrun\n");
}

#[test]
fn a_plugin_may_bind_the_hosts_root_and_mount_through_it() {
    if !needs_root("a privileged container") {
        return;
    }
    let agent = Agent::start(PRIVILEGED);
    let config = "privileged = true\nipc_mode = \"host\"\ninit = true\nmount {\ntype = \"bind\"\nsource = \"/\"\n\
        target = \"/host\"\nbind_options { propagation = \"rslave\" }\n}";
    let job = Job::service("plugin", IDLE)
        .in_task("csi_plugin {\nid = \"p\"\ntype = \"node\"\nhealth_timeout = \"1h\"\n}");
    agent.submit(&on_host(&agent, &job, config));
    let plugin = agent.wait_for("plugin", |it| it.task("main")["State"] == "running");
    // As democratic-csi does: the host's own `mount`, on the path that the plugin was told.
    let script = format!(
        "cd {:?}/*; mkdir stage; chroot /host mount -t tmpfs none $PWD/stage; touch stage/file",
        agent.data("csi/mnt")
    );
    exec(&agent, &plugin, &script).ok();
    assert!(agent.machine.mounts().iter().any(|it| it.ends_with("/stage")));
    assert_eq!(agent.machine.sh("find data/csi/mnt -name file | wc -l"), "1\n");
}

#[test]
fn small_inputs_mean_what_they_mean_to_nomad() {
    let agent = Agent::start("");
    let job = Job::batch("job", "echo $A $B $C $NOMAD_META_k; test $P = $NOMAD_PORT_my_http -a $P = $Q -a $P -gt 0")
        .in_job("meta = { k = \"first\", k = \"last\", a-b = \"dash\" }")
        .in_group("network {\nport \"my-http\" {}\n}")
        .in_task(
            "env {\nA = \"${NOMAD_META_a-b}\"\nB = \"${NOMAD_META_a_b}\"\nC = uuidv5(\"dns\", \"example.com\")\n\
             P = \"${NOMAD_PORT_my-http}\"\nQ = \"${NOMAD_PORT_my_http}\"\n}",
        );
    assert_eq!(output(&agent, &job.hcl()), "dash dash cfbff0d1-9375-5685-968c-48ce8b15ae17 last\n");

    let facts = ["cpu.totalcompute", "cpu.usablecompute", "unique.storage.bytesfree"];
    let env = facts.iter().enumerate().map(|(at, name)| format!("F{at} = \"${{attr.{name}}}\"\n"));
    let job = Job::batch("facts", "test $F0 -gt 0 -a $F1 -gt 0 -a $F2 -gt 0");
    agent.run_job(&job.in_task(&format!("env {{\n{}}}", String::from_iter(env))).hcl(), "complete");

    if needs_root("another user") {
        let job = Job::batch("user", "echo $USER $LOGNAME").in_task("user = \"daemon\"");
        assert_eq!(output(&agent, &job.hcl()), "daemon daemon\n");
    }
}

#[test]
fn a_stored_job_keeps_the_hosts_network_and_its_init_through_an_upgrade() {
    let Some(old) = crate::harness::previous_release() else { return };
    let mut agent = Agent::start_with(old, Machine::new(), "");
    let job = Job::service("job", "echo up $$ $(readlink /proc/self/ns/net); exec sleep 1000")
        .in_task("service { name = \"web\" }");
    let alloc = serve(&agent, &boxed(&agent, &job, ""));
    let first = agent.logs(&alloc);
    agent.terminate();
    agent.binary = crate::harness::binary();
    agent.resume();
    assert_eq!(agent.alloc(alloc.id()).pid(), alloc.pid());
    agent.cli(&["alloc", "restart", alloc.id()]).ok();
    agent.wait_for_log(&alloc, &first.repeat(2));
    assert!(agent.cli(&["job", "status", "job"]).ok().contains("network_mode"));
}
