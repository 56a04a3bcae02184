//! What job files mean, and where they may run.

use std::time::Duration;

use piton_spec::config::Config;
use piton_spec::facts::NodeFacts;
use piton_spec::id::NodeId;
use piton_spec::job::{DriverKind, Group, JobKind, Propagation, RestartMode, Task};

use super::{CONFIG, GRANTS, JOB, TASK, file, job};
use crate::parse_config;

#[test]
fn a_bare_task_gets_a_group_and_nomads_defaults() {
    let job = job(&format!("job \"j\" {{\ntype = \"batch\"\n{TASK}\n}}")).unwrap().value;
    let (name, kind) = (job.groups[0].tasks[0].name.clone(), JobKind::Batch);
    let mut task = Task::minimal(name, DriverKind::Exec, kind);
    task.config.command = Some("true".into());
    assert_eq!((task.restart.attempts, task.resources.memory_mb), (3, 300));
    assert_eq!(job.groups, [Group::minimal("t".to_owned().try_into().unwrap(), kind, vec![task])]);
    assert_eq!((job.priority, &*job.datacenters[0], &*job.header.name), (50, "*", "j"));
}

#[test]
fn policies_are_inherited_field_by_field() {
    let job = job(JOB).unwrap().value;
    let restart = &job.groups[0].tasks[1].restart;
    assert_eq!((restart.attempts, restart.mode), (5, RestartMode::Delay));
    assert_eq!((restart.delay.as_secs(), restart.interval.as_secs()), (1, 1800));
    assert_eq!(job.groups[0].tasks[0].restart.delay.as_secs(), 15);
    for group in &job.groups {
        assert_eq!((group.reschedule.delay.as_secs(), group.reschedule.unlimited), (10, true));
    }
}

#[test]
fn runtime_references_outlive_parsing() {
    let job = job(JOB).unwrap().value;
    let [setup, server] = &job.groups[0].tasks[..] else { panic!() };
    let script = "echo grüß dich, WÖRLD ${NOMAD_ALLOC_INDEX} ${SHELL_VAR:-1}";
    assert_eq!(setup.config.args, ["-c", script, "8"]);
    assert_eq!(server.env["PORT"], "${NOMAD_PORT_http}");
    assert_eq!(server.volume_mounts[0].destination, "${NOMAD_ALLOC_DIR}/data");
    assert_eq!(job.constraints[0].attribute, "${attr.kernel.name}");
    assert_eq!(job.groups[1].tasks[0].csi_plugin.as_ref().unwrap().id, "disks-${node.datacenter}");
}

#[test]
fn a_container_task_keeps_its_settings_and_hides_its_secrets() {
    let parsed = job(JOB).unwrap();
    assert_eq!(parsed.warnings, [""; 0]);
    assert!(!format!("{parsed:?}").contains("hunter2"));
    let task = &parsed.value.groups[0].tasks[1];
    assert_eq!((task.kill_signal, task.kill_timeout), (Some(3), Duration::from_secs(90)));
    assert_eq!((task.resources.memory_mb, task.resources.memory_max_mb), (64, Some(128)));
    let container = task.config.container.as_ref().unwrap();
    let binds =
        container.binds.iter().map(|b| (&*b.source, &*b.target, b.read_only, b.propagation));
    assert_eq!(
        binds.collect::<Vec<_>>(),
        [
            ("secrets", "/run/keys", false, Propagation::Private),
            ("local/www", "/www", true, Propagation::HostToTask)
        ]
    );
    assert_eq!(container.devices[0].container_path, "/dev/fuse");
    assert_eq!(container.auth.as_ref().unwrap().password.expose(), "hunter2");
    let template = &task.templates[0];
    assert_eq!((&*template.destination, template.perms), ("local/www/index.html", 0o600));
    assert_eq!(template.data.as_deref(), Some("<h1>\n  {{ env \"PORT\" }}\n</h1>\n"));
}

#[test]
fn dynamic_blocks_nest_and_take_labels() {
    let text = r#"job "j" {
      dynamic "group" {
        for_each = { a = [80], b = [81, 82] }
        labels   = [group.key]
        content {
          network {
            dynamic "port" {
              for_each = group.value
              iterator = it
              labels   = ["${group.key}${it.key}"]
              content { static = it.value }
            }
          }
          TASK
        }
      }
    }"#;
    let job = job(&text.replace("TASK", TASK)).unwrap().value;
    let ports = job.groups.iter().flat_map(|group| &group.ports);
    let ports: Vec<_> = ports.map(|port| (&*port.label, port.fixed.unwrap())).collect();
    assert_eq!(ports, [("a0", 80), ("b0", 81), ("b1", 82)]);
}

#[test]
fn blocks_for_a_cluster_warn() {
    let text = format!(
        "job \"j\" {{\nmigrate {{}}\ngroup \"g\" {{\n  scaling {{ max = 1 }}\n{TASK}\n}}\n}}"
    );
    assert_eq!(
        job(&text).unwrap().warnings,
        [
            "f.hcl:2:1: `migrate` is ignored; there is only one node to choose from",
            "f.hcl:4:3: `scaling` is ignored; there is no autoscaler"
        ]
    );
}

#[test]
fn datacenters_and_constraints_are_judged_against_the_node() {
    let config = parse_config(&file(CONFIG), "/".as_ref(), GRANTS).unwrap().value;
    let unmet = |config: &Config, in_job: &str, in_group: &str| {
        let text = format!(
            "job \"j\" {{\n{in_job}\ngroup \"a\" {{\n{TASK}\n}}\ngroup \"b\" {{\n{in_group}\n{TASK}\n}}\n}}"
        );
        let job = job(&text).unwrap().value;
        NodeFacts::detect(config, &NodeId::random(), "/".as_ref()).unmet(&job, &job.groups[1])
    };
    let equals =
        |name, value| format!("constraint {{\nattribute = {name}\nvalue = \"{value}\"\n}}");
    let distinct = "constraint { distinct_hosts = true }";

    assert_eq!(unmet(&config, "datacenters = [\"eu-*\"]", &equals("meta.rack", "r7")), None);
    assert_eq!(unmet(&config, &equals("attr.kernel.name", "linux"), distinct), None);
    assert_eq!(unmet(&Config::default(), "datacenters = [\"us\"]", ""), None);
    for (in_job, in_group, reason) in [
        ("datacenters = [\"us\"]", "", "for datacenters [\"us\"], and this is \"eu-1\""),
        ("", &equals("meta.rack", "r8"), "\"${meta.rack} = r8\" is not met: this node has \"r7\""),
        ("", &equals("attr.driver.raw_exec", "1"), "does not have that attribute"),
        (distinct, "", "2 allocations would share this one node"),
    ] {
        let said = unmet(&config, in_job, in_group).unwrap();
        assert!(said.ends_with(reason), "{said}");
    }
}
