//! What other local users reach of tasks, and what tasks reach of the agent.

use super::*;
use crate::harness::{Machine, binary, needs_root, probe, wait_until};

const TEMPLATE: &str = "template {\ndata = \"hidden\"\ndestination = \"secrets/key\"\n}";

#[test]
fn a_task_gets_only_the_agents_variables_that_the_config_lists() {
    let names = |config: &str, job: &Job| {
        let machine = Machine::new();
        machine.write("agent.hcl", config);
        machine.write("job.hcl", job.hcl());
        let mut run =
            machine.piton(&["run", "--data-dir", "data", "--config", "agent.hcl", "job.hcl"]);
        Ran::of(run.env("DATABASE_URL", "u").env("MYSQL_PWD", "p").env("APIKEY", "k")).ok()
    };
    let script = "tr '\\0' '\\n' < /proc/$$/environ | cut -d= -f1 | grep -v ^NOMAD_ | sort | xargs";
    for job in [Job::batch("job", script), Job::batch("job", script).raw()] {
        assert_eq!(names("", &job), "HOME LANG LOGNAME PATH USER\n");
        let listed = names("tasks { pass_env = [\"APIKEY\", \"UNSET\"] }", &job);
        assert_eq!(listed, "APIKEY HOME LANG LOGNAME PATH USER\n");
    }
}

#[test]
fn another_local_user_reaches_nothing_of_an_allocation_or_a_plugin() {
    if !needs_root("another user") {
        return;
    }
    let agent = Agent::start("");
    create(&agent, "v", "").ok();
    let alloc = agent
        .run_job(&Job::service("job", IDLE).in_task(TEMPLATE).volume("v", SINGLE).hcl(), "running");
    let dir = format!("data/alloc/{}", alloc.id());
    let socket = agent.machine.sh("echo data/csi/sock/*").trim().to_owned();
    for script in [
        format!("cat {dir}/main/secrets/key"),
        format!("cat {dir}/alloc/logs/main.stdout.0"),
        format!("touch {dir}/main/local/x"),
        format!("touch {dir}/alloc/data/x"),
        format!("mv {socket}/csi.sock {socket}/taken"),
    ] {
        as_user(&agent, 4242, &script).fails_with(&["Permission denied"]);
    }
}

#[test]
fn a_raw_exec_tasks_user_reaches_its_own_directories_and_no_others() {
    if !needs_root("another user") {
        return;
    }
    let agent = Agent::start("");
    create(&agent, "v", "").ok();
    let other = agent.run_job(&Job::service("other", IDLE).in_task(TEMPLATE).hcl(), "running");
    let script =
        "cat $NOMAD_SECRETS_DIR/key; touch $NOMAD_TASK_DIR/a $NOMAD_ALLOC_DIR/data/$USER && echo";
    let job = Job::service("job", &format!("{script} ' done'; {IDLE}")).raw();
    let plugin = "user = \"4243\"\ncsi_plugin {\nid = \"p\"\ntype = \"controller\"\n}";
    let listen = format!("touch $(echo $CSI_ENDPOINT | cut -c8-) && echo $CSI_ENDPOINT; {IDLE}");
    let job = job.in_task(TEMPLATE).in_task("user = \"4242\"").task("plugin", &listen, plugin);
    let alloc = agent.run_job(&job.hcl(), "running");
    let log = |task| {
        wait_until(|| agent.cli(&["alloc", "logs", alloc.id(), task]).ok(), |it| it.ends_with('\n'))
    };
    assert_eq!(log("main"), "hidden done\n");

    let endpoint = log("plugin").trim().replace("unix://", "");
    let bundled = agent.machine.sh("find data/csi/sock -name csi.sock").trim().to_owned();
    for (uid, path) in [
        (4244, format!("data/alloc/{}/main", alloc.id())),
        (4242, format!("data/alloc/{}/main", other.id())),
        (4242, endpoint),
        (4243, bundled),
    ] {
        as_user(&agent, uid, &format!("stat {path}")).fails_with(&["Permission denied"]);
    }
    agent.assert_drains_clean();
}

#[test]
fn a_host_process_that_is_nobody_too_cannot_look_into_a_task_whose_files_stay_nobodys() {
    if !needs_root("another user") {
        return;
    }
    let agent = Agent::start("");
    create(&agent, "v", "").ok();
    let script = format!("umask 077; echo data > /v/file; stat -c %u:%g /v/file; {IDLE}");
    let alloc = agent.run_job(&Job::service("job", &script).volume("v", SINGLE).hcl(), "running");
    assert_eq!(agent.wait_for_log(&alloc, "\n"), "65534:65534\n");
    for file in ["environ", "root/v/file"] {
        as_user(&agent, 65534, &format!("cat /proc/{}/{file}", alloc.pid()))
            .fails_with(&["Permission denied"]);
    }
    assert_eq!(
        agent.cli(&["alloc", "exec", alloc.id(), "cat", "/proc/2/root/v/file"]).ok(),
        "data\n"
    );
}

#[test]
fn an_exec_task_is_neither_root_nor_in_roots_group_unless_that_is_allowed() {
    if !needs_root("another user") {
        return;
    }
    let host = Machine::new();
    let fake = host.write("passwd", "daemon:x:0:0::/:/bin/sh\n");
    let agent = Agent::start(&format!("host_volume \"passwd\" {{ path = {fake:?} }}"));
    let job = |user: &str| Job::batch("job", "id -u; id -G").in_task(&format!("user = {user:?}"));
    assert_eq!(output(&agent, &job("4242")), "4242\n65534\n");
    assert_eq!(output(&agent, &job("4242").raw()), "4242\n65534\n");
    for user in ["root", "0", "00", "4242:0", "nobody:root", "nobody:shadow"] {
        submit(&agent, &job(user).hcl()).fails_with(&["that is root", "allow_privileged"]);
    }
    let from_file = "template {\ndata = \"WHO=root\"\ndestination = \"local/env\"\nenv = true\n}";
    let late = agent.run_job(&job("${WHO}").in_task(from_file).hcl(), "failed");
    assert!(late.has_event(&["Start Failed", "allow_privileged"]), "{:#?}", late.events());

    let covered = job("daemon")
        .in_group("volume \"v\" { source = \"passwd\" }")
        .in_task("volume_mount {\nvolume = \"v\"\ndestination = \"/etc/passwd\"\n}");
    assert_eq!(output(&agent, &covered), "1\n1\n");
}

#[test]
fn an_exec_task_sees_neither_the_config_nor_hooks_secrets_even_when_they_are_replaced() {
    let machine = Machine::new();
    machine.sh("mkdir -p etc/piton; cp /etc/passwd /etc/group etc; mount --bind etc /etc
         echo token > /etc/piton/other; echo token > /etc/token; echo public > /etc/public");
    let secrets = "secret \"a\" { file = \"/etc/token\" }\nsecret \"b\" { file = \"/etc/later\" }";
    machine.write("etc/agent.hcl", probe("p", secrets, serde_json::json!({})));
    machine.sh("ln -s /etc/agent.hcl agent.hcl");
    let agent = Agent::start_configured(binary(), machine);
    let alloc = agent.run_job(&Job::service("job", IDLE).hcl(), "running");
    agent.machine.sh("echo new > /etc/new; mv /etc/new /etc/token; echo new > /etc/later");

    let seen =
        agent.cli(&["alloc", "exec", alloc.id(), "sh", "-c", "find /etc -type f | sort | xargs"]);
    assert_eq!(seen.ok(), "/etc/group /etc/passwd /etc/public\n");
}

#[test]
fn a_setuid_program_does_not_become_a_helper_or_an_agent() {
    if !needs_root("a setuid program") {
        return;
    }
    let machine = Machine::new();
    machine.sh(&format!(
        "mkdir bin; mount -t tmpfs -o mode=755 tmpfs bin; install -m 4755 {:?} bin",
        binary()
    ));
    let run = |script: &str| {
        let mut command = machine.command("setpriv");
        Ran::of(command.args([
            "--reuid=4242",
            "--regid=4242",
            "--clear-groups",
            "bash",
            "-c",
            script,
        ]))
    };
    assert!(run("exec -a piton-csi-local bin/piton --help").ok().contains("nomad-driver"));
    run("bin/piton agent --data-dir data").fails_with(&["setuid"]);
}

#[test]
fn a_data_directory_in_which_another_user_has_planted_entries_is_refused() {
    if !needs_root("another user") {
        return;
    }
    let machine = Machine::new();
    machine.sh("mkdir -m 1777 data; mkdir data/alloc; chown 4242 data/alloc");
    machine.write("job.hcl", Job::batch("job", "true").hcl());
    Ran::of(&mut machine.piton(&["run", "--data-dir", "data", "job.hcl"]))
        .fails_with(&["belongs to another user"]);
}
