//! Refuses jobs by driver, user, privilege or mount, and says why.

mod rules;

use piton_hook::spec::TaskSpec;
use piton_hook::{Job, Result};
use serde::Deserialize;

use rules::Rule;

piton_hook::export!(validate = |_| piton_hook::config::<Config>().map(drop), admit = admit);

/// No more are shown, so that a huge job still gets a readable answer.
const MAX_OBJECTIONS_SHOWN: usize = 10;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Config {
    drivers: Rule,
    users: Rule,
    privileged: Option<bool>,
    plugins: Rule,
    volumes: Rule,
    binds: Rule,
    destinations: Rule,
    reason: Option<String>,
}

fn admit(job: &Job) -> Result {
    let config: Config = piton_hook::config()?;
    let mut objections = Vec::new();
    for group in job.groups() {
        let place = format!("group {:?}", group.name());
        for volume in group.volumes() {
            let objection = config.volumes.on_volume(&volume.source());
            objections.extend(objection.map(|objection| format!("{place}: {objection}")));
        }
        for task in group.tasks() {
            let place = format!("{place}, task {:?}", task.name());
            objections
                .extend(judge(&config, &task).map(|objection| format!("{place}: {objection}")));
        }
    }
    if objections.is_empty() {
        return Ok(());
    }
    objections.truncate(MAX_OBJECTIONS_SHOWN);
    objections.extend(config.reason);
    Err(objections.join("; ").into())
}

fn judge(config: &Config, task: &TaskSpec) -> impl Iterator<Item = String> {
    let driver = task.driver();
    let too_privileged = config.privileged == Some(false) && task.privileged();
    let mut objections = vec![
        config.drivers.on_name("driver", &driver),
        config.users.on_user(task.user().as_deref(), &driver),
        too_privileged.then(|| "privileged, devices and added capabilities are not allowed".into()),
        task.csi_plugin().and_then(|plugin| config.plugins.on_name("CSI plugin", &plugin.id())),
    ];
    objections.extend(
        task.bind_sources().iter().map(|source| config.binds.on_path("bind source", source)),
    );
    for mount in task.volume_mounts() {
        let destination = format!("/{}", mount.destination().trim_start_matches('/'));
        objections.push(config.destinations.on_path("mount destination", &destination));
    }
    objections.into_iter().flatten()
}
