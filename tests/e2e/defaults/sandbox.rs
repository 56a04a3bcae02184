//! The seccomp filter, the limit on processes, and the host's devices.

use super::*;
use crate::harness::needs_root;

/// A script that makes each call with these arguments, and prints `ok` or the error's number.
fn calls(calls: &[(i64, &str)]) -> String {
    let call = |(number, arguments): &(i64, &str)| {
        format!("perl -e 'print syscall({number}, {arguments}) < 0 ? 0 + $! : q(ok), q( )'")
    };
    calls.iter().map(call).collect::<Vec<_>>().join("; ")
}

#[test]
fn the_filter_refuses_what_docker_refuses_and_a_capability_unlocks_only_its_own_calls() {
    let agent = Agent::start(PRIVILEGED);
    let new_user = libc::CLONE_NEWUSER.to_string();
    let script = calls(&[
        (libc::SYS_unshare, &new_user),
        // The other flag makes the call invalid, so that no child comes of it.
        (libc::SYS_clone, &format!("{new_user} | {}, 0, 0, 0, 0", libc::CLONE_FS)),
        (libc::SYS_clone3, "0, 0"),
        (libc::SYS_keyctl, "9999"),
        (libc::SYS_io_uring_setup, "0, 0"),
        (libc::SYS_personality, "0x40000"),
        (libc::SYS_personality, "0xffffffff"),
        (libc::SYS_socket, &format!("{}, 9999, 0", libc::AF_VSOCK)),
        (libc::SYS_socket, &format!("{}, 1, 0", libc::AF_UNIX)),
        (libc::SYS_get_mempolicy, "0, 0, 0, 0, 9999"),
        (9999, "0"),
    ]);
    let results = |config: &str| output(&agent, &Job::batch("job", &script).in_config(config));
    assert_eq!(results(""), "1 1 38 1 1 1 ok 1 ok 1 38 ");
    assert!(results("cap_add = [\"sys_admin\"]").starts_with("ok 22 22 1 1 1 "));
    assert!(results("security_opt = [\"seccomp=unconfined\"]").contains(" ok ok 22 ok "));

    let alloc = agent.run_job(&Job::service("service", IDLE).hcl(), "running");
    assert_eq!(agent.cli(&["alloc", "exec", alloc.id(), "sh", "-c", &script]).ok(), results(""));
}

#[test]
fn a_task_has_a_limit_on_processes_and_is_told_when_it_meets_it() {
    if !needs_root("a limit") {
        return;
    }
    let agent = Agent::start("");
    let limit = |config: &str| {
        agent.run_job(&Job::service("job", IDLE).in_config(config).hcl(), "running");
        let read =
            |cgroup: &std::path::PathBuf| std::fs::read_to_string(cgroup.join("pids.max")).ok();
        let limit = agent.machine.cgroups().iter().find_map(read);
        agent.stop("job");
        limit
    };
    assert_eq!(limit("").as_deref(), Some("4096\n"));
    assert_eq!(limit("pids_limit = -1").as_deref(), Some("max\n"));

    let job =
        Job::batch("bomb", "for i in $(seq 50); do sleep 1000 & done").in_config("pids_limit = 10");
    let alloc = agent.run_job(&job.hcl(), "failed");
    assert!(alloc.has_event(&["Out Of Processes", "raise `pids_limit`"]), "{:#?}", alloc.events());
}

#[test]
fn a_csi_plugin_block_gives_devices_only_if_the_config_allows_it() {
    let plugin = "csi_plugin {\nid = \"p\"\ntype = \"node\"\n}";
    let job = Job::batch("job", "stat -c %d /dev").in_task(plugin);
    let hosts =
        format!("{}\n", std::os::unix::fs::MetadataExt::dev(&std::fs::metadata("/dev").unwrap()));
    let agent = Agent::start("");
    let alloc = agent.run_job(&job.hcl(), "complete");
    assert_ne!(agent.logs(&alloc), hosts);
    assert!(alloc.has_event(&["none of the host's devices", "allow_privileged"]), "{alloc:#?}");
    submit(&Agent::start("tasks { allow_raw_exec = false }"), &job.hcl())
        .fails_with(&["node plugin", "allow_privileged"]);

    let grant =
        "hook \"plugin-supervisor\" {\ngrant {\nplugins = true\nenv = true\nmounts = true\n}\n}";
    for config in [PRIVILEGED, grant] {
        assert_eq!(output(&Agent::start(config), &job), hosts);
    }
}

#[test]
fn an_exec_task_gets_no_capability_over_the_hosts_files() {
    let agent = Agent::start("");
    let adding =
        |name: &str| Job::batch("job", "echo ran").in_config(&format!("cap_add = [{name:?}]"));
    for name in ["dac_override", "CAP_SETUID", "setgid", "chown", "all"] {
        submit(&agent, &adding(name).hcl()).fails_with(&[name, "allow_privileged"]);
    }
    assert_eq!(output(&agent, &adding("net_bind_service")), "ran\n");
}
