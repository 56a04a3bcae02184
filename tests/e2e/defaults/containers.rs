//! A container runs the image and the settings that its job names, and stays in its allocation.

use piton_testing::http::Message;
use piton_testing::proxy::{Action, Proxy};
use piton_testing::registry::TestRegistry;

use super::*;
use crate::harness::needs_root;
use crate::images::{container, output, versioned};

/// An agent with this config, and the name of a busybox image in a registry.
fn with_image(config: &str) -> Option<(Agent, String, TestRegistry)> {
    let registry = TestRegistry::start()?;
    Some((Agent::start(config), registry.push("app:1", &versioned("1")), registry))
}

#[test]
fn latest_follows_the_registry_and_falls_back_on_the_cache_with_an_event() {
    let Some(registry) = TestRegistry::start() else { return };
    let (proxy, agent) = (Proxy::start(&registry.address), Agent::start(""));
    let push = |version| {
        registry.push("app:latest", &versioned(version)).replace(&registry.address, &proxy.address)
    };
    let image = push("old");
    assert_eq!(output(&agent, "first", &image, "", "cat /version"), "old");
    push("new");
    assert_eq!(
        output(&agent, "second", image.trim_end_matches(":latest"), "", "cat /version"),
        "new"
    );

    proxy.rule(|_| Action::Reply(Message::response(503)));
    let alloc =
        agent.run_job(&container(&Job::batch("third", "cat /version"), &image, ""), "complete");
    assert_eq!(agent.logs(&alloc), "new");
    assert!(alloc.has_event(&["Stale Image", "503"]), "{:#?}", alloc.events());
}

#[test]
fn dockers_own_settings_take_effect_or_are_refused() {
    let Some((agent, image, _registry)) = with_image("").filter(|_| needs_root("a limit")) else {
        return;
    };
    let job = |id, script, config| {
        container(&Job::batch(id, script).in_task("resources { memory = 32 }"), &image, config)
    };
    let greedy = "dd if=/dev/zero of=/dev/null bs=100M count=1";
    agent.run_job(&job("roomy", greedy, "memory_hard_limit = 256"), "complete");
    assert!(agent.run_job(&job("tight", greedy, ""), "failed").has_event(&["Out Of Memory"]));
    assert_eq!(
        output(&agent, "score", &image, "oom_score_adj = 500", "cat /proc/self/oom_score_adj"),
        "500\n"
    );
    let input = "readlink /proc/self/fd/0 | cut -c1-5";
    assert_eq!(output(&agent, "input", &image, "interactive = true", input), "pipe:\n");

    let capped = "cpu_hard_limit = true\ncpu_cfs_period = 50000";
    agent.run_job(&job("capped", IDLE, capped), "running");
    let quota = |cgroup: &std::path::PathBuf| {
        let read = |name| std::fs::read_to_string(cgroup.join(name)).ok();
        read("cpu.max").or_else(|| {
            Some(read("cpu.cfs_quota_us")?.replace('\n', " ") + &read("cpu.cfs_period_us")?)
        })
    };
    let quota = agent.machine.cgroups().iter().find_map(quota).unwrap();
    let (time, period) = quota.trim().split_once(' ').unwrap();
    assert!(period == "50000" && (1000..=5000).contains(&time.parse::<i64>().unwrap()), "{quota}");

    for (config, words) in [
        ("memory_hard_limit = 16", "below `memory`"),
        ("logging { type = \"syslog\" }", "not supported"),
        ("memory_swap = \"1g\"", "not supported"),
        ("security_opt = [\"seccomp=/etc/profile.json\"]", "not supported"),
    ] {
        submit(&agent, &job("refused", "true", config)).fails_with(&[words]);
    }
}

#[test]
fn a_pull_keeps_to_its_timeout_and_may_do_without_unreadable_logins() {
    let Some((agent, image, _registry)) = with_image("images { docker_config = \"broken.json\" }")
    else {
        return;
    };
    agent.machine.write("broken.json", "{");
    let failed = |id, image: &str, config| {
        agent.run_job(&container(&Job::batch(id, "true"), image, config), "failed")
    };
    assert!(failed("strict", &image, "").has_event(&["not a valid Docker config"]));
    assert_eq!(output(&agent, "soft", &image, "auth_soft_fail = true", "cat /version"), "1");

    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let image = format!("{}/app:1", silent.local_addr().unwrap());
    let config = "auth_soft_fail = true\nimage_pull_timeout = \"100ms\"";
    assert!(failed("slow", &image, config).has_event(&["Start Failed", "image_pull_timeout"]));
}

#[test]
fn a_container_is_filtered_and_lacks_net_raw_unless_it_is_allowed_more() {
    let Some((mut agent, image, _registry)) = with_image("") else { return };
    let show = "grep -E '^(CapEff|Seccomp|NoNewPrivs):' /proc/self/status | cut -f2 | xargs";
    assert_eq!(output(&agent, "plain", &image, "", show), "00000000a80405fb 0 2\n");
    let tighter = "security_opt = [\"no-new-privileges:true\"]";
    assert_eq!(output(&agent, "tighter", &image, tighter, show), "00000000a80405fb 1 2\n");
    let looser = ["cap_add = [\"net_raw\"]", "security_opt = [\"seccomp=unconfined\"]"];
    for config in looser {
        submit(&agent, &container(&Job::batch("job", show), &image, config))
            .fails_with(&["allow_privileged"]);
    }
    agent.terminate();
    agent.configure(PRIVILEGED);
    agent.resume();
    assert_eq!(
        output(&agent, "looser", &image, &looser.join("\n"), show),
        "00000000a80425fb 0 0\n"
    );
}

#[test]
fn an_image_archive_is_a_host_bind() {
    let agent = Agent::start("tasks { allow_raw_exec = false }");
    let image = versioned("1").write_oci_archive(&agent.machine.path("image.tar"));
    submit(&agent, &container(&Job::batch("job", "true"), &image, ""))
        .fails_with(&["allow_host_binds"]);

    let from_file =
        "template {\ndata = \"IMAGE=ARCHIVE\"\ndestination = \"local/env\"\nenv = true\n}";
    let job = Job::batch("late", "true").in_task(&from_file.replace("ARCHIVE", &image));
    let alloc =
        agent.run_job(&container(&job, "IMAGE", "").replace("\"IMAGE\"", "\"${IMAGE}\""), "failed");
    assert!(alloc.has_event(&["Start Failed", "allow_host_binds"]), "{:#?}", alloc.events());
}

/// A job whose task `first` runs before `main`, each in a container with its own binds.
fn two_containers(image: &str, first: (&str, &str), main: (&str, &str)) -> String {
    let config = format!(
        "image = {image:?}\ncommand = \"sh\"\nargs = [\"-c\", {:?}]\nvolumes = [{:?}]",
        first.0, first.1
    );
    let task = format!(
        "task \"first\" {{\ndriver = \"docker\"\nlifecycle {{ hook = \"prestart\" }}\nconfig {{\nnetwork_mode = \"host\"\n{config}\n}}\n}}"
    );
    container(
        &Job::batch("job", main.0).in_group(&task),
        image,
        &format!("volumes = [{:?}]", main.1),
    )
}

#[test]
fn a_bind_is_judged_by_where_it_leads_after_interpolation() {
    let Some((agent, image, _registry)) = with_image("") else { return };
    agent.machine.write("outside/file", "the host's");
    let first = ("mkdir '/main/$''{x}'", "../main:/main");
    let main = ("cat /outside/file", "${x}/../../../../../outside:/outside");
    let alloc = agent.run_job(&two_containers(&image, first, main), "failed");
    assert!(alloc.has_event(&["Start Failed", "allow_host_binds"]), "{:#?}", alloc.events());
}

#[test]
fn a_device_file_that_one_task_makes_stays_shut_when_another_binds_it() {
    let Some((agent, image, _registry)) = with_image("").filter(|_| needs_root("mknod")) else {
        return;
    };
    let first = ("mknod /alloc/device c 1 5", "local:/unused");
    let main = ("head -c 1 /device 2>&1 || true", "../alloc/device:/device");
    let alloc = agent.run_job(&two_containers(&image, first, main), "complete");
    assert!(agent.cli(&["alloc", "logs", alloc.id(), "main"]).ok().contains("Permission denied"));
}

#[test]
fn a_host_user_with_a_containers_id_cannot_look_into_it() {
    let Some((agent, image, _registry)) = with_image("").filter(|_| needs_root("another user"))
    else {
        return;
    };
    let job = Job::service("job", IDLE).in_task("user = \"1000:1000\"");
    let pid = agent.run_job(&container(&job, &image, ""), "running").pid();
    as_user(&agent, 1000, &format!("ls /proc/{pid}/root/secrets"))
        .fails_with(&["Permission denied"]);
}
