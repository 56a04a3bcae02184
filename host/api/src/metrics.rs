//! Prometheus metrics, read from the same statuses that the API serves.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};

use crate::Agent;
use crate::proto::api::{Hook, TaskUsage};

impl Agent {
    /// The metrics of every namespace, as OpenMetrics text.
    pub async fn metrics(&self) -> String {
        let agent = self.in_namespace("*");
        render(&agent, &agent.usage().await)
    }
}

type Labels = Vec<(&'static str, String)>;

/// Registers a metric with one sample for each set of values of its `labels`.
fn add<'a, M: Default, V, const N: usize>(
    registry: &mut Registry,
    name: &str,
    help: &str,
    labels: [&'static str; N],
    samples: impl IntoIterator<Item = ([&'a str; N], V)>,
    set: fn(&M, V),
) where
    Family<Labels, M>: Metric,
{
    let family = Family::<Labels, M>::default();
    for (values, number) in samples {
        let labels = labels.into_iter().zip(values.map(String::from)).collect();
        set(&family.get_or_create(&labels), number);
    }
    registry.register(name, help, family);
}

fn gauge(metric: &Gauge<u64, AtomicU64>, value: u64) {
    metric.set(value);
}

fn counter(metric: &Counter, value: u64) {
    metric.inc_by(value);
}

/// Every one of `words` is there, so that a count falls to zero instead of vanishing.
fn tally<'a>(
    words: &[&'a str],
    seen: impl Iterator<Item = &'a str>,
) -> BTreeMap<[&'a str; 1], u64> {
    let mut counts: BTreeMap<_, _> = words.iter().map(|word| ([*word], 0)).collect();
    seen.for_each(|word| *counts.entry([word]).or_default() += 1);
    counts
}

fn render(agent: &Agent, usage: &[TaskUsage]) -> String {
    let registry = &mut Registry::with_prefix("piton");
    add(registry, "build_info", "Always 1", ["version"], [([env!("CARGO_PKG_VERSION")], 1)], gauge);
    let commits = [([], agent.node().store.commits())];
    add(registry, "store_commits", "Durable commits to the state file", [], commits, counter);
    jobs(registry, agent);
    tasks(registry, usage);
    volumes(registry, agent);
    hooks(registry, &agent.hooks());
    encode(registry)
}

fn encode(registry: &Registry) -> String {
    let mut text = String::new();
    _ = prometheus_client::encoding::text::encode(&mut text, registry);
    text
}

fn jobs(registry: &mut Registry, agent: &Agent) {
    let jobs = agent.jobs();
    let counts = tally(&["pending", "running", "dead"], jobs.iter().map(|job| &*job.status));
    add(registry, "jobs", "Jobs", ["status"], counts, gauge);

    let allocs = || jobs.iter().flat_map(|job| &job.allocations);
    let statuses = allocs().map(|alloc| &*alloc.client_status);
    let counts = tally(&["pending", "running", "complete", "failed"], statuses);
    add(registry, "allocations", "Allocations", ["status"], counts, gauge);

    let mut restarts = BTreeMap::<_, u64>::new();
    for alloc in allocs().filter(|alloc| !alloc.released) {
        for (name, task) in &alloc.task_states {
            let labels = [&*alloc.namespace, &alloc.job_id, &alloc.task_group, name];
            *restarts.entry(labels).or_default() += u64::from(task.restarts);
        }
    }
    // Prometheus keeps the label `job` for itself.
    let labels = ["namespace", "job_id", "group", "task"];
    add(registry, "task_restarts", "Restarts within live allocations", labels, restarts, gauge);
}

fn tasks(registry: &mut Registry, usage: &[TaskUsage]) {
    let labels = ["namespace", "job_id", "group", "task", "alloc_id"];
    let of = |figure: fn(&TaskUsage) -> u64| {
        usage.iter().map(move |it| {
            ([&*it.namespace, &it.job_id, &it.task_group, &it.task, &it.alloc_id], figure(it))
        })
    };
    let seconds = |metric: &Counter<f64>, nanos: u64| _ = metric.inc_by(nanos as f64 / 1e9);
    add(
        registry,
        "task_cpu_seconds",
        "Processor time of its run",
        labels,
        of(|it| it.cpu_time.unsigned_abs()),
        seconds,
    );
    add(registry, "task_memory_bytes", "Memory in use", labels, of(|it| it.memory_bytes), gauge);
    add(
        registry,
        "task_memory_limit_bytes",
        "The most that it may use",
        labels,
        of(|it| it.memory_limit_bytes),
        gauge,
    );
    let is_well = of(|it| matches!(&*it.health, "healthy" | "running").into());
    add(registry, "task_healthy", "1 if it runs and no hook objects", labels, is_well, gauge);
}

fn volumes(registry: &mut Registry, agent: &Agent) {
    let volumes = agent.volumes();
    let counts = tally(&["creating", "ready", "deleting"], volumes.iter().map(|it| &*it.state));
    add(registry, "volumes", "Volumes", ["state"], counts, gauge);

    let steps = volumes.iter().flat_map(|volume| &volume.claims).map(|claim| &*claim.step);
    let counts = tally(&["taken", "unpublishing", "node-detached", "controller-detached"], steps);
    add(registry, "volume_claims", "Claims on volumes", ["step"], counts, gauge);

    let failing = volumes.iter().map(|volume| {
        let failing = volume.claims.iter().filter(|claim| !claim.last_error.is_empty());
        ([&*volume.namespace, &volume.id], failing.count() as u64)
    });
    let help = "Claims whose latest step failed";
    add(registry, "volume_claims_failing", help, ["namespace", "volume"], failing, gauge);

    let plugins = agent.plugins();
    let instances = plugins.iter().flat_map(|it| {
        let controllers =
            ([&*it.id, "controller"], it.controllers_healthy, it.controllers_expected);
        [controllers, ([&it.id, "node"], it.nodes_healthy, it.nodes_expected)]
    });
    let healthy = instances.clone().map(|(labels, healthy, _)| (labels, healthy.into()));
    let expected = instances.map(|(labels, _, expected)| (labels, expected.into()));
    let labels = ["plugin", "service"];
    add(
        registry,
        "plugin_instances_healthy",
        "Instances that answer probes",
        labels,
        healthy,
        gauge,
    );
    add(
        registry,
        "plugin_instances_expected",
        "Instances that jobs ask for",
        labels,
        expected,
        gauge,
    );
}

fn hooks(registry: &mut Registry, hooks: &[Hook]) {
    let counts = |of: fn(&Hook) -> u64| hooks.iter().map(move |hook| ([&*hook.name], of(hook)));
    add(registry, "hook_calls", "Calls of a hook", ["hook"], counts(|it| it.calls), counter);
    add(
        registry,
        "hook_failures",
        "Calls that failed",
        ["hook"],
        counts(|it| it.failures),
        counter,
    );
    let help = "Calls that a full queue dropped";
    add(registry, "hook_dropped", help, ["hook"], counts(|it| it.dropped), counter);

    let seconds =
        |of: fn(&Hook) -> i64| hooks.iter().map(move |it| ([&*it.name], of(it) as f64 / 1e9));
    let total = |metric: &Counter<f64>, value| _ = metric.inc_by(value);
    add(
        registry,
        "hook_seconds",
        "Time in its calls",
        ["hook"],
        seconds(|it| it.total_latency),
        total,
    );
    let longest = |metric: &Gauge<f64, AtomicU64>, value| _ = metric.set(value);
    add(
        registry,
        "hook_max_seconds",
        "Its longest call",
        ["hook"],
        seconds(|it| it.max_latency),
        longest,
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_a_sample() {
        let mut registry = Registry::default();
        add(&mut registry, "x", "Help", ["id"], [(["a\"} 9\n\\"], 1)], counter);
        let samples = encode(&registry);
        let samples: Vec<_> = samples.lines().filter(|line| !line.starts_with('#')).collect();
        assert_eq!(samples, [r#"x_total{id="a\"} 9\n\\"} 1"#]);
    }
}
