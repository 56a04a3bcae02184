//! Services and their checks, as the agent keeps them.

use super::*;

const PORT: &str = "network {\nport \"http\" {}\n}";

/// A service `web` on the port `http`, with one check of these settings.
pub fn checked(check: &str) -> String {
    format!(
        "service {{\nname = \"web\"\nport = \"http\"\ntags = [\"v-${{NOMAD_JOB_ID}}\"]\n\
         check {{\nname = \"probe\"\ninterval = \"100ms\"\ntimeout = \"5s\"\n{check}\n}}\n}}"
    )
}

#[track_caller]
fn wait_for_status(agent: &Agent, status: &str) -> Value {
    let holds = |all: &Vec<Value>| all.len() == 1 && all[0]["Status"] == status;
    wait_until(|| instances(agent, "web"), holds).remove(0)
}

#[test]
fn each_kind_of_check_follows_its_task_also_after_kill_9() {
    let mut agent = Agent::start("");
    let script =
        "type = \"script\"\ncommand = \"/bin/cat\"\nargs = [\"/local/index.html\", \"/local/ok\"]";
    let serve_if_ok = "echo > /local/index.html; echo up; \
        while sleep 0.05; do test -e /local/ok || continue; \
        busybox httpd -f -p $NOMAD_PORT_http -h /local & while test -e /local/ok; do sleep 0.05; done; \
        kill $!; done";
    let kinds = [
        ("type = \"tcp\"", "critical"),
        ("type = \"http\"\npath = \"/ok\"", "critical"),
        (script, "warning"),
    ];
    for (check, failing) in kinds {
        let job = Job::service("job", serve_if_ok).in_group(PORT).in_task(&checked(check));
        let alloc = serve(&agent, &job.hcl());
        wait_for_status(&agent, failing);
        exec(&agent, &alloc, "touch /local/ok").ok();
        let listed = wait_for_status(&agent, "passing");
        assert_eq!(
            format!("{}:{}", listed["Address"].as_str().unwrap(), listed["Port"]),
            published(&agent, &alloc)
        );
        assert_eq!(listed["Tags"][0], "v-job");
        assert!(agent.cli(&["service", "list"]).ok().contains("1/1"));

        agent.kill();
        agent.resume();
        exec(&agent, &alloc, "rm /local/ok").ok();
        wait_for_status(&agent, failing);
        assert!(agent.cli(&["service", "info", "web"]).ok().contains("probe"));
        agent.stop("job");
        agent.cli(&["service", "info", "web"]).fails_with(&["no service"]);
    }
    agent.assert_drains_clean();
}

#[test]
fn a_groups_check_reaches_into_its_bridge_by_either_address() {
    let Some(agent) = networked("") else { return };
    let network = "network {\nmode = \"bridge\"\nport \"http\" { to = 8080 }\n}";
    for (mode, start) in [("host", "127.0.0.1"), ("alloc", "172.26.80.")] {
        let mode = format!("address_mode = {mode:?}\n");
        let service = checked(&format!("{mode}type = \"http\"\npath = \"/\""));
        let service = service.replacen("name =", &format!("{mode}name ="), 1);
        serve(&agent, &Job::service("job", SERVE).in_group(network).in_group(&service).hcl());
        let listed = wait_for_status(&agent, "passing");
        assert!(listed["Address"].as_str().unwrap().starts_with(start), "{listed}");
        agent.stop("job");
    }
}

#[test]
fn a_check_that_keeps_failing_restarts_its_task_until_the_restarts_are_used_up() {
    let agent = Agent::start("");
    let check = checked("type = \"tcp\"\ncheck_restart {\nlimit = 2\ngrace = \"100ms\"\n}");
    let job = |id| {
        Job::service(id, IDLE)
            .in_group(PORT)
            .in_group("restart {\nattempts = 1\ndelay = \"0s\"\nmode = \"fail\"\n}")
    };
    for job in [job("of-task").in_task(&check), job("of-group").in_group(&check)] {
        let alloc = agent.run_job(&job.hcl(), "failed");
        assert!(alloc.has_event(&["\"probe\" keeps failing"]), "{:#?}", alloc.events());
        assert_eq!(alloc.task("main")["Restarts"], 1);
    }
    assert_eq!(instances(&agent, "web"), Vec::<Value>::new());
}

#[test]
fn a_service_is_gone_before_the_shutdown_delay_and_its_task_serves_on() {
    let agent = Agent::start("");
    let (service, delay) = (checked("type = \"tcp\""), "shutdown_delay = \"1h\"");
    let job = |id| Job::service(id, SERVE).in_group(PORT);
    for (id, job) in [
        ("of-task", job("of-task").in_task(&service).in_task(delay)),
        ("of-group", job("of-group").in_group(&service).in_group(delay)),
    ] {
        let alloc = serve(&agent, &job.hcl());
        let address = published(&agent, &alloc);
        wait_for_status(&agent, "passing");
        agent.cli(&["job", "stop", "--detach", id]).ok();
        wait_until(|| instances(&agent, "web"), Vec::is_empty);
        assert_eq!(page(&address, "/").unwrap(), format!("{id}\n"));
    }
}

#[test]
fn a_template_follows_the_instances_that_pass_with_no_consul() {
    let Some(agent) = networked("") else { return };
    let text = "{{ range service \"web\" }}{{ .Address }}:{{ .Port }}{{ end }}\
        /{{ range services }}{{ .Name }}{{ end }}/{{ range $tag, $_ := service \"web\" | byTag }}{{ $tag }}{{ end }}";
    let job = Job::service("proxy", IDLE).in_task(&template(text, "change_mode = \"noop\""));
    let proxy = serve(&agent, &boxed(&agent, &job, "init = true"));
    wait_for_file(&agent, &proxy, "//");

    let service = checked("type = \"http\"\npath = \"/\"");
    let web = serve(&agent, &Job::service("job", SERVE).in_group(PORT).in_task(&service).hcl());
    // In the container, the host's loopback would be its own.
    let address = published(&agent, &web).replace("127.0.0.1", "172.26.80.1");
    wait_for_file(&agent, &proxy, &format!("{address}/web/v-job"));
    assert_eq!(exec(&agent, &proxy, &format!("wget -qO- {address}")).ok(), "job\n");
    exec(&agent, &web, "rm /local/index.html").ok();
    wait_for_file(&agent, &proxy, "/web/");
    agent.stop("job");
    wait_for_file(&agent, &proxy, "//");
}

#[test]
fn a_groups_check_does_not_count_while_only_a_sidecar_runs() {
    let agent = Agent::start("");
    let check = checked("type = \"tcp\"\ncheck_restart {\nlimit = 1\ngrace = \"1s\"\n}");
    let job = Job::service("job", SERVE)
        .in_group(PORT)
        .in_group(&check)
        .task("side", IDLE, "lifecycle {\nhook = \"prestart\"\nsidecar = true\n}")
        .task("slow", "sleep 2", "lifecycle { hook = \"prestart\" }");
    let alloc = serve(&agent, &job.hcl());
    assert_eq!(alloc.task("side")["Restarts"], 0);
}

#[test]
fn a_sensitive_variable_in_a_service_or_an_artifact_is_in_no_listing_or_event() {
    let agent = Agent::start("");
    let variable = "variable \"word\" {\ndefault = \"hunter2\"\nsensitive = true\n}\n";
    let service = checked("type = \"http\"\npath = \"/${var.word}\"").replace("v-", "${var.word}-");
    let job = Job::service("job", SERVE).in_group(PORT).in_task(&service);
    let alloc = serve(&agent, &(variable.to_owned() + &job.hcl()));
    let listed = wait_for_status(&agent, "critical");
    assert_eq!(listed["Tags"], serde_json::json!(["<redacted>-job"]));
    wait_for_event(&agent, &alloc, &["404"]);

    let artifact = "artifact { source = \"http://127.0.0.1:1/${var.word}\" }";
    let job = Job::batch("fetch", "true").in_task(artifact);
    let failed = agent.run_job(&(variable.to_owned() + &job.hcl()), "failed");
    let commands = [
        &["service", "info", "web"][..],
        &["hook", "resources"],
        &["alloc", "status", alloc.id()],
        &["alloc", "status", failed.id()],
    ];
    let shown = commands.map(|it| agent.cli(it).ok()).concat() + &agent.log();
    assert!(!shown.contains("hunter"), "{shown}");
}

#[test]
fn a_command_that_follows_a_job_does_not_repeat_an_earlier_healthy() {
    let agent = Agent::start("");
    let job = Job::service("job", SERVE).in_group(PORT).in_task(&checked("type = \"tcp\""));
    let alloc = serve(&agent, &job.hcl());
    wait_until(|| agent.json(&["alloc", "status", alloc.id()]), |it| it["Health"] == "healthy");
    let printed = agent.cli(&["job", "stop", "job"]).ok();
    assert!(printed.contains("Released") && !printed.contains("Healthy"), "{printed}");
}
