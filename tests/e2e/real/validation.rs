//! What `job validate` accepts can start.

use super::*;

fn offline(machine: &Machine, job: &str, flags: &[&str]) -> Ran {
    machine.write("job.hcl", job);
    let mut command = machine.piton(&["job", "validate"]);
    Ran::of(command.env("PITON_ADDR", "unix:///nowhere").args(flags).arg("job.hcl"))
}

#[test]
fn every_problem_of_a_file_has_a_line_that_starts_with_error() {
    let job = Job::batch("job", "true")
        .in_config("colour = 1")
        .in_task("kill_timeout = \"soon\"")
        .in_task("artifact { source = \"git::x\" }")
        .in_task(&template("{{ plugin \"x\" }}", ""))
        .in_group("service {\nconnect {\nsidecar_service {}\n}\n}");
    let refused = offline(&Machine::new(), &job.hcl(), &[]).fails_with(&[]);
    let errors: Vec<_> = refused.stderr.lines().filter(|it| it.starts_with("Error")).collect();
    for word in ["colour", "soon", "source", "plugin", "connect"] {
        assert!(errors.iter().any(|line| line.contains(word)), "{word} in {errors:#?}");
    }
    assert_eq!(errors.len(), 5, "{errors:#?}");
}

#[test]
fn what_depends_on_the_node_is_a_warning_until_there_is_a_node() {
    let agent = Agent::start("");
    let working = serve(&agent, &Job::service("job", IDLE).hcl());
    let job = || Job::service("job", IDLE);
    let cases = [
        (job().in_task("vault {}").hcl(), "vault"),
        (job().in_group("network {\nport \"p\" { host_network = \"lan\" }\n}").hcl(), "lan"),
        (job().in_group("network { mode = \"cni/lab\" }").hcl(), "network"),
        (boxed(&agent, &job(), "network_mode = \"host\"\nprivileged = true"), "allow_privileged"),
        (job().in_task(&template("{{ key \"k\" }}", "")).hcl(), "Consul"),
    ];
    for (job, word) in cases {
        let alone = offline(&agent.machine, &job, &[]);
        assert!(alone.stderr.starts_with("Warning") && alone.stderr.contains(word), "{alone:#?}");
        alone.ok();
        offline(&agent.machine, &job, &["--config", "agent.hcl"]).fails_with(&["Error", word]);
        agent.with_file(&["job", "validate"], &job).fails_with(&["Error", word]);
        submit(&agent, &job).fails_with(&["Error", word]);
    }
    assert_eq!(agent.wait_for_alloc("job", "running").pid(), working.pid());
}

#[test]
fn a_job_in_json_as_nomad_writes_it_runs() {
    let Some(machine) = Machine::with_network().filter(|_| crate::harness::has_program("nomad"))
    else {
        return;
    };
    let agent = Agent::start_on(machine, "");
    agent.cli(&["var", "put", "nomad/jobs/job", "key=value"]).ok();
    let text = "{{ with nomadVar \"nomad/jobs/job\" }}{{ .key }} ${NOMAD_JOB_ID}{{ end }}";
    let job = Job::service("job", SERVE)
        .in_group("network {\nmode = \"bridge\"\nport \"http\" { to = 8080 }\n}")
        .in_group(&super::services::checked("type = \"http\"\npath = \"/out\""))
        .in_task(&template(text, ""));
    agent.machine.write("job.hcl", job.hcl());
    agent.machine.sh("nomad job run -output job.hcl > job.json");
    agent.cli(&["job", "run", "job.json"]).ok();
    let alloc = agent.wait_for_alloc("job", "running");
    wait_until(|| instances(&agent, "web"), |all| all.iter().any(|it| it["Status"] == "passing"));
    assert_eq!(page(&published(&agent, &alloc), "/out").unwrap(), "value ${NOMAD_JOB_ID}");
}
