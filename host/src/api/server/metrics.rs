//! Prometheus metrics, read from the same statuses that the API serves.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt::{Display, Write};
use std::time::Duration;

use http::{Method, Request, Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::socket::ACCEPT_RETRY;
use crate::Agent;
use crate::proto::api::Hook;

/// Anyone who can reach the address can connect, so connections are few and short.
const MAX_CONNECTIONS: usize = 16;
const MAX_CONNECTION_TIME: Duration = Duration::from_secs(10);

pub async fn serve(listener: TcpListener, agent: Agent) {
    let mut connections = JoinSet::new();
    loop {
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((peer, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let agent = agent.in_namespace("*");
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(respond(&request, &agent)))
        });
        let serving =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(peer), service);
        connections.spawn(tokio::time::timeout(MAX_CONNECTION_TIME, serving));
    }
}

fn respond<B>(request: &Request<B>, agent: &Agent) -> Response<String> {
    let (status, body) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => (StatusCode::OK, render(agent)),
        (_, "/metrics") => (StatusCode::METHOD_NOT_ALLOWED, "use GET\n".into()),
        _ => (StatusCode::NOT_FOUND, "the metrics are at /metrics\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let format = header::HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(header::CONTENT_TYPE, format);
    response
}

/// Prometheus's text format.
#[derive(Default)]
struct Text(String);

impl Text {
    /// A name that ends in `_total` is a counter.
    fn metric<'a, const N: usize>(
        &mut self,
        (name, help): (&str, &str),
        labels: [&str; N],
        samples: impl IntoIterator<Item = ([&'a str; N], impl Display)>,
    ) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP piton_{name} {help}\n# TYPE piton_{name} {kind}");
        for (values, number) in samples {
            let pairs = labels.iter().zip(values).map(|(label, value)| {
                let value = value.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
                format!("{label}=\"{value}\"")
            });
            let _ = writeln!(
                self.0,
                "piton_{name}{{{}}} {number}",
                pairs.collect::<Vec<_>>().join(",")
            );
        }
    }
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

fn render(agent: &Agent) -> String {
    let mut text = Text::default();
    text.metric(("build_info", "Always 1."), ["version"], [([env!("CARGO_PKG_VERSION")], 1)]);
    let commits = [([], agent.node().store.commits())];
    text.metric(("store_commits_total", "Durable commits to the state file."), [], commits);
    jobs(&mut text, agent);
    volumes(&mut text, agent);
    hooks(&mut text, &agent.hooks());
    text.0
}

fn jobs(text: &mut Text, agent: &Agent) {
    let jobs = agent.jobs();
    let counts = tally(&["pending", "running", "dead"], jobs.iter().map(|job| &*job.status));
    text.metric(("jobs", "Jobs."), ["status"], counts);

    let allocs = || jobs.iter().flat_map(|job| &job.allocations);
    let statuses = allocs().map(|alloc| &*alloc.client_status);
    let counts = tally(&["pending", "running", "complete", "failed"], statuses);
    text.metric(("allocations", "Allocations."), ["status"], counts);

    let mut restarts = BTreeMap::<_, u64>::new();
    for alloc in allocs().filter(|alloc| !alloc.released) {
        for (name, task) in &alloc.task_states {
            let labels = [&*alloc.namespace, &alloc.job_id, &alloc.task_group, name];
            *restarts.entry(labels).or_default() += u64::from(task.restarts);
        }
    }
    // Prometheus keeps the label `job` for itself.
    let labels = ["namespace", "job_id", "group", "task"];
    text.metric(("task_restarts", "Restarts within live allocations."), labels, restarts);
}

fn volumes(text: &mut Text, agent: &Agent) {
    let volumes = agent.volumes();
    let counts = tally(&["creating", "ready", "deleting"], volumes.iter().map(|it| &*it.state));
    text.metric(("volumes", "Volumes."), ["state"], counts);

    let steps = volumes.iter().flat_map(|volume| &volume.claims).map(|claim| &*claim.step);
    let counts = tally(&["taken", "unpublishing", "node-detached", "controller-detached"], steps);
    text.metric(("volume_claims", "Claims on volumes."), ["step"], counts);

    let failing = volumes.iter().map(|volume| {
        let failing = volume.claims.iter().filter(|claim| !claim.last_error.is_empty());
        ([&*volume.namespace, &volume.id], failing.count())
    });
    let about = ("volume_claims_failing", "Claims whose latest step failed.");
    text.metric(about, ["namespace", "volume"], failing);

    let plugins = agent.plugins();
    let instances = plugins.iter().flat_map(|it| {
        let controllers =
            ([&*it.id, "controller"], it.controllers_healthy, it.controllers_expected);
        [controllers, ([&it.id, "node"], it.nodes_healthy, it.nodes_expected)]
    });
    let healthy = instances.clone().map(|(labels, healthy, _)| (labels, healthy));
    let expected = instances.map(|(labels, _, expected)| (labels, expected));
    let labels = ["plugin", "service"];
    text.metric(("plugin_instances_healthy", "Instances that answer probes."), labels, healthy);
    text.metric(("plugin_instances_expected", "Instances that jobs ask for."), labels, expected);
}

fn hooks(text: &mut Text, hooks: &[Hook]) {
    let mut metric = |about, value: fn(&Hook) -> f64| {
        text.metric(about, ["hook"], hooks.iter().map(|hook| ([&*hook.name], value(hook))));
    };
    metric(("hook_calls_total", "Calls of a hook."), |hook| hook.calls as f64);
    metric(("hook_failures_total", "Calls that failed."), |hook| hook.failures as f64);
    metric(("hook_dropped_total", "Calls that a full queue dropped."), |hook| hook.dropped as f64);
    metric(("hook_seconds_total", "Time in its calls."), |hook| hook.total_latency as f64 / 1e9);
    metric(("hook_max_seconds", "Its longest call."), |hook| hook.max_latency as f64 / 1e9);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_a_sample() {
        let mut text = Text::default();
        text.metric(("x_total", "Help."), ["id"], [(["a\"} 9\n\\"], 1)]);
        let expected = "# HELP piton_x_total Help.\n# TYPE piton_x_total counter\n";
        assert_eq!(text.0, format!("{expected}{}\n", r#"piton_x_total{id="a\"} 9\n\\"} 1"#));
    }
}
