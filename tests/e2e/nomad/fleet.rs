//! One server and two clients.

use serde_json::json;
use sha2::{Digest, Sha256};

use super::cluster::{Alloc, Cluster, task};
use crate::harness::{in_checkout, probe, wait_until};

/// Each `prestart` counts itself in a resource, which all the allocation's tasks share.
const STARTED: [&str; 8] = [
    "prerun",
    "prestart task=first",
    "get: 1",
    "poststart task=first",
    "exited task=first code=0",
    "prestart task=main",
    "get: 2",
    "poststart task=main",
];

#[test]
fn a_job_spreads_over_two_clients_and_a_drain_moves_it_with_its_hooks() {
    let Some(mut cluster) = Cluster::with_server() else { return };
    let count = json!({ "do": "increment", "key": "starts" });
    let report = json!({ "do": "get", "key": "starts", "report": true });
    let actions =
        json!({ "*": [{ "do": "event" }], "prestart": [count, report], "destroy": [report] });
    for client in ["a", "b"] {
        cluster.add_client(client, &probe("probe", "", actions.clone()), "");
    }
    for client in ["a", "b"] {
        cluster.wait_for_driver(client, "Healthy");
    }
    let digest = hex::encode(Sha256::digest(
        std::fs::read(in_checkout("tests/fixtures/probe.wasm")).unwrap(),
    ));
    let tasks = [
        task("first", "true", r#"lifecycle { hook = "prestart" }"#),
        task("main", "exec sleep 7001", ""),
        task("last", "true", r#"lifecycle { hook = "poststop" }"#),
    ];
    let body = format!(
        r#"constraint {{
          attribute = "${{attr.driver.piton.hook.probe}}"
          value     = "sha256:{digest}"
        }}
        spread {{ attribute = "${{node.unique.name}}" }}
        group "g" {{
          count = 2
          {}
        }}"#,
        tasks.concat()
    );
    cluster.submit("web", &body);
    let started_on = |client: &str, other_than: &str| {
        let alloc = cluster
            .wait_for("web", |it| it.node() == client && it.is_running() && it.id() != other_than);
        wait_until(|| cluster.said(client, &alloc), |said| *said == STARTED);
        alloc
    };
    let (on_a, on_b): (Alloc, Alloc) = (started_on("a", ""), started_on("b", ""));
    let cgroups_of_two = wait_until(|| cluster.cgroups.of_runs(), |count| *count > 0);

    let node = on_a.0["NodeID"].as_str().unwrap();
    cluster.nomad(&["node", "drain", "-enable", "-force", "-detach", "-yes", node]).ok();
    started_on("b", on_b.id());
    let said =
        wait_until(|| cluster.said("a", &on_a), |said| said.iter().any(|it| it == "postrun"));
    let ended = [
        "task-pre-kill task=main",
        "exited task=main code=130",
        "prestart task=last",
        "get: 3",
        "poststart task=last",
        "exited task=last code=0",
        "stop task=first code=0",
        "stop task=last code=0",
        "stop task=main code=130",
        "postrun",
    ];
    assert_eq!(said[STARTED.len()..], ended);
    wait_until(|| cluster.machine.sh("ls a/piton/run"), String::is_empty);
    assert_eq!((cluster.pids("sleep 7001").len(), cluster.cgroups.of_runs()), (2, cgroups_of_two));

    // Hook resources last until Nomad collects the allocation.
    wait_until(
        || (cluster.nomad(&["system", "gc"]).ok(), cluster.said("a", &on_a)).1,
        |said| said.ends_with(&["destroy".into(), "get: 3".into()]),
    );
    assert_eq!(cluster.said("b", &on_b), STARTED);
}
