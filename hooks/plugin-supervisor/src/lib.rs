//! Looks after tasks with a `csi_plugin` block: prepares, probes, registers and restarts them.

mod health;

use piton_hook::plugins::{self, Instance};
use piton_hook::spec::{CsiPlugin, Propagation};
use piton_hook::{Result, Task, call, task_control, task_env};

use health::Verdict;

piton_hook::export!(
    validate = |_| piton_hook::no_config(),
    prestart = |task| supervise(task, prepare),
    poststart = |task| supervise(task, start_probing),
    tick = |task| supervise(task, check),
    task_pre_kill = |task| supervise(task, outlast_consumers),
    exited = |task| supervise(task, deregister),
    stop = |task| supervise(task, deregister),
);

const ENDPOINT_VARIABLE: &str = "CSI_ENDPOINT";

/// Leaves ordinary tasks alone.
fn supervise(task: &Task, step: fn(&Task, &CsiPlugin, &Instance) -> Result) -> Result {
    let Some(plugin) = task.spec().csi_plugin() else { return Ok(()) };
    step(task, &plugin, &plugins::open()?)
}

fn prepare(task: &Task, plugin: &CsiPlugin, instance: &Instance) -> Result {
    let endpoint = instance.endpoint()?;
    if !task.env().iter().any(|(name, _)| name == ENDPOINT_VARIABLE) {
        task_env::set(ENDPOINT_VARIABLE, &endpoint)?;
    }
    if !task.isolated() {
        return Ok(());
    }
    instance.socket_directory()?.mount("", &plugin.mount_dir(), false, Propagation::Private)?;
    if serves_node(plugin) {
        // What the plugin mounts there must reach the host, and from there the consumers.
        let base = plugin.stage_publish_base_dir();
        instance.mount_directory()?.mount("", &base, false, Propagation::Bidirectional)?;
        // The agent reports why it withholds them, and not every plugin needs them.
        if let Ok(devices) = instance.devices() {
            devices.mount("", "/dev", false, Propagation::Private)?;
        }
    }
    Ok(())
}

fn start_probing(task: &Task, _: &CsiPlugin, _: &Instance) -> Result {
    task.request_tick(0);
    Ok(())
}

fn check(task: &Task, plugin: &CsiPlugin, instance: &Instance) -> Result {
    let problem = put_in_service(plugin, instance).err().map(|error| error.to_string());
    // If the process has exited meanwhile, `exited` is on its way.
    let Some(uptime_ms) = task.uptime_ms() else { return Ok(()) };

    let registered = instance.registered();
    let since_ms = unhealthy_since((registered && problem.is_some()).then_some(uptime_ms))?;
    match health::judge(
        problem,
        registered,
        uptime_ms.saturating_sub(since_ms),
        plugin.health_timeout_ms(),
    ) {
        Verdict::ProbeAgain { delay_ms } => task.request_tick(delay_ms),
        Verdict::Unhealthy { reason, delay_ms } => {
            instance.set_unhealthy(&reason);
            task.request_tick(delay_ms);
        }
        Verdict::Restart { reason } => task_control::restart(&reason, true)?,
    }
    Ok(())
}

/// The private state is the uptime at which a registered plugin turned unhealthy.
fn unhealthy_since(unhealthy_at_ms: Option<u64>) -> Result<u64> {
    let before = call::state().and_then(|bytes| Some(u64::from_le_bytes(bytes.try_into().ok()?)));
    let since = unhealthy_at_ms.map(|now| before.unwrap_or(now).min(now));
    if since != before {
        call::set_state(since.map(u64::to_le_bytes).as_ref().map(|bytes| &bytes[..]))?;
    }
    Ok(since.unwrap_or(0))
}

fn put_in_service(plugin: &CsiPlugin, instance: &Instance) -> Result {
    if !instance.probe()? {
        return Err("the plugin says that it is not ready".into());
    }
    if instance.registered() {
        instance.set_healthy();
        return Ok(());
    }
    instance.read_identity()?;
    if plugin.kind() != "node" {
        instance.read_controller()?;
    }
    if serves_node(plugin) {
        instance.read_node()?;
    }
    Ok(instance.register()?)
}

/// A plugin that stops for good waits until its consumers have released their volumes. One that
/// restarts or is replaced does not, since its successor can do that.
fn outlast_consumers(task: &Task, _: &CsiPlugin, instance: &Instance) -> Result {
    let allocation = task.allocation();
    if allocation.stopping() && !allocation.replaced() {
        instance.check_unneeded()?;
    }
    Ok(())
}

fn deregister(_: &Task, _: &CsiPlugin, instance: &Instance) -> Result {
    Ok(instance.deregister()?)
}

fn serves_node(plugin: &CsiPlugin) -> bool {
    plugin.kind() != "controller"
}
