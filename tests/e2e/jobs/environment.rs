//! What a task is given: variables, directories, ports, users, limits and logs.

use super::IDLE;
use crate::harness::{Agent, Job, Machine, needs_root, wait_until};

fn output_of(agent: &Agent, job: Job) -> String {
    agent.submit(&job.hcl());
    agent.logs(&agent.wait_for_alloc("job", "complete"))
}

#[test]
fn a_task_gets_nomads_variables_with_runtime_references_expanded() {
    let script = "echo $NOMAD_ALLOC_NAME $NOMAD_TASK_DIR $NOMAD_META_my_key $NOMAD_META_TIER $WHERE ${NOMAD_DC}";
    let job = Job::batch("job", script)
        .in_job("meta {\nmy-key = \"job\"\ntier = \"job\"\n}")
        .in_group("meta { tier = \"group\" }")
        .in_task("env { WHERE = \"${attr.kernel.name}/${meta.rack}/${NOMAD_ALLOC_INDEX}\" }");
    let agent = Agent::start("node {\ndatacenter = \"east\"\nmeta { rack = \"r1\" }\n}");

    assert_eq!(output_of(&agent, job), "job.group[0] /local job group linux/r1/0 east\n");
}

#[test]
fn an_exec_task_sees_neither_the_agents_files_nor_its_processes() {
    let agent = Agent::start("");
    let script = format!(
        "test ! -e {} && ! touch /usr/x 2>/dev/null && ! grep -qa 'agen[t].hcl' /proc/[0-9]*/cmdline \
         && touch /alloc/data/a /local/b /secrets/c /tmp/d && stat -f -c %T /secrets",
        agent.data("").display()
    );

    assert_eq!(output_of(&agent, Job::batch("job", &script)), "tmpfs\n");
}

#[test]
fn exec_runs_as_nobody_unless_the_task_names_a_user() {
    if needs_root("another user") {
        let agent = Agent::start("");
        assert_eq!(output_of(&agent, Job::batch("job", "id -un")), "nobody\n");
        let job = Job::batch("job", "id -un; touch $NOMAD_TASK_DIR/mine")
            .raw()
            .in_task("user = \"daemon\"");
        assert_eq!(output_of(&agent, job), "daemon\n");
    }
}

#[test]
fn raw_exec_can_be_turned_off() {
    let agent = Agent::start("tasks { allow_raw_exec = false }");
    let job = Job::batch("job", "true").raw().hcl();

    agent.with_file(&["job", "run"], &job).fails_with(&["raw_exec", "allow_raw_exec = true"]);
    assert_eq!(agent.json(&["job", "status"]), serde_json::json!([]));
}

#[test]
fn a_host_volume_is_mounted_and_stays_read_only_if_the_config_says_so() {
    let machine = Machine::new();
    machine.sh("mkdir -m 777 shared; echo hello > shared/file");
    let config = format!(
        "host_volume \"shared\" {{\npath = {:?}\nread_only = true\n}}",
        machine.path("shared")
    );
    let agent = Agent::start_on(machine, &config);
    let job = |source: &str| {
        Job::batch("job", "cat /v/file; touch /v/new 2>/dev/null || echo read-only")
            .in_group(&format!("volume \"v\" {{\ntype = \"host\"\nsource = {source:?}\n}}"))
            .in_task(&Job::mount("v"))
    };

    assert_eq!(output_of(&agent, job("shared")), "hello\nread-only\n");
    agent.with_file(&["job", "run"], &job("other").hcl()).fails_with(&["host_volume \"other\""]);
}

#[test]
fn a_later_host_mount_reaches_only_the_task_that_asked_for_propagation() {
    let machine = Machine::new();
    machine.sh("mkdir -m 777 shared shared/late");
    let config = format!("host_volume \"shared\" {{ path = {:?} }}", machine.path("shared"));
    let agent = Agent::start_on(machine, &config);
    let mount = |at, mode| {
        format!(
            "volume_mount {{\nvolume = \"v\"\ndestination = {at:?}\npropagation_mode = {mode:?}\n}}"
        )
    };
    let script = "echo up; until test -e /private/go; do sleep 0.02; done; ls /follows/late/* /private/late/* 2>/dev/null; true";
    let job = Job::batch("job", script)
        .in_group("volume \"v\" {\ntype = \"host\"\nsource = \"shared\"\n}")
        .in_task(&mount("/follows", "host-to-task"))
        .in_task(&mount("/private", "private"));
    agent.submit(&job.hcl());
    agent.wait_for_log(&agent.wait_for_alloc("job", "running"), "up");

    agent.machine.sh("mount -t tmpfs none shared/late; touch shared/late/new shared/go");
    assert_eq!(agent.logs(&agent.wait_for_alloc("job", "complete")), "up\n/follows/late/new\n");
}

#[test]
fn a_runtime_reference_cannot_lead_a_mount_or_a_volume_id_astray() {
    let agent = Agent::start("host_volume \"tmp\" { path = \"/tmp\" }");
    let job = |source: &str, destination: &str| {
        let job = Job::batch("job", "true")
            .in_job("meta { up = \"../x\" }")
            .in_group(&format!("volume \"v\" {{\ntype = \"host\"\nsource = {source:?}\n}}"))
            .in_task(&format!(
                "volume_mount {{\nvolume = \"v\"\ndestination = {destination:?}\n}}"
            ));
        agent.with_file(&["job", "run", "--detach"], &job.hcl())
    };

    job("tmp", "/a/${NOMAD_META_up}").fails_with(&["mount destination", ".."]);
    job("${NOMAD_META_up}", "/a").fails_with(&["source of volume", "slash"]);
    job("tmp", "/${NOMAD_NO_SUCH}").fails_with(&["unknown variable"]);
    job("tmp", "/${NOMAD_TASK_NAME}").ok();
}

#[test]
fn each_allocation_gets_ports_of_its_own() {
    let agent = Agent::start("");
    let job = Job::service("web", &format!("echo $NOMAD_ADDR_http; {IDLE}"));
    agent.submit(&job.in_group("count = 2\nnetwork {\nport \"http\" {}\n}").hcl());

    let allocs = agent.allocs("web");
    let ports: Vec<_> =
        allocs.iter().map(|alloc| alloc.0["Ports"]["http"].as_u64().unwrap()).collect();
    assert_ne!(ports[0], ports[1]);
    assert_eq!(agent.wait_for_log(&allocs[1], "\n"), format!("127.0.0.1:{}\n", ports[1]));
}

#[test]
fn a_job_waits_for_a_static_port_until_its_holder_stops() {
    let agent = Agent::start("");
    let job =
        |id| Job::service(id, IDLE).in_group("network {\nport \"db\" { static = 15432 }\n}").hcl();
    agent.submit(&job("first"));
    agent.with_file(&["job", "run", "--detach"], &job("second"));

    let status = agent.json(&["job", "status", "second"]);
    assert!(
        status["TaskGroups"][0]["Unplaced"].as_str().unwrap().contains("port 15432"),
        "{status:#}"
    );
    agent.stop("first");
    agent.wait_for_alloc("second", "running");
}

#[test]
fn a_constraint_that_this_node_fails_leaves_the_job_pending_with_the_reason() {
    let agent = Agent::start("");
    let constraint = "constraint {\nattribute = \"${attr.kernel.name}\"\nvalue = \"windows\"\n}";
    let ran = agent.with_file(&["job", "run"], &Job::service("job", IDLE).in_job(constraint).hcl());

    assert!(ran.code != Some(0) && format!("{ran:?}").contains("windows"), "{ran:#?}");
    assert_eq!(agent.json(&["job", "status", "job"])["Status"], "pending");
    assert!(agent.allocs("job").is_empty());
}

#[test]
fn a_task_over_its_memory_limit_is_reported_as_out_of_memory() {
    if needs_root("a cgroup") {
        let agent = Agent::start("");
        agent.submit(
            &Job::batch("job", "exec tail /dev/zero").in_task("resources { memory = 16 }").hcl(),
        );

        let alloc = agent.wait_for_alloc("job", "failed");
        assert!(alloc.has_event(&["Out Of Memory", "raise `memory`"]), "{alloc:#?}");
    }
}

#[test]
fn logs_rotate_while_the_agent_is_down() {
    let mut agent = Agent::start("");
    let script =
        "until test -e /alloc/data/go; do sleep 0.02; done; head -c 3500000 /dev/zero; echo end";
    agent.submit(
        &Job::batch("job", script).in_task("logs {\nmax_files = 2\nmax_file_size = 1\n}").hcl(),
    );
    let dir = format!("data/alloc/{}/alloc", agent.wait_for_alloc("job", "running").id());
    agent.kill();

    agent.machine.sh(&format!("touch {dir}/data/go"));
    wait_until(
        || agent.machine.read(format!("{dir}/logs/main.stdout.3")).ends_with("end\n"),
        |done| *done,
    );
    assert_eq!(
        agent.machine.sh(&format!("cd {dir}/logs; ls *.stdout.*")),
        "main.stdout.2\nmain.stdout.3\n"
    );
}

#[test]
fn a_template_renders_files_and_variables_before_the_start() {
    let templates = r#"
        template {
          data        = "{{ env \"NOMAD_JOB_ID\" | toUpper }} on {{ env \"attr.kernel.name\" }}\n"
          destination = "local/conf/app.txt"
          perms       = "0604"
        }
        template {
          data        = "FROM_TEMPLATE={{ add 1 2 }}"
          destination = "secrets/vars.env"
          env         = true
        }"#;
    let script = "cat /local/conf/app.txt; stat -c %a /local/conf/app.txt; echo $FROM_TEMPLATE";

    assert_eq!(
        output_of(&Agent::start(""), Job::batch("job", script).in_task(templates)),
        "JOB on linux\n604\n3\n"
    );
}
