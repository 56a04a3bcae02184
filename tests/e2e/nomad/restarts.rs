//! Tasks outlive the driver and Nomad.

use rustix::process::Signal;
use serde_json::json;

use super::cluster::{Alloc, Cluster, task};
use crate::harness::{previous_release, probe, wait_until};

const ONCE: &str = "restart { attempts = 0 }\nreschedule { attempts = 0 }";

#[test]
fn tasks_keep_their_pids_and_exit_codes_through_crashes_restarts_and_a_bad_config() {
    let Some(mut cluster) = Cluster::with_server() else { return };
    let put = json!({ "do": "put", "key": "kept", "value": "from prerun" });
    let get = json!({ "do": "get", "key": "kept", "report": true });
    let hooks =
        probe("probe", "", json!({ "*": [{ "do": "event" }], "prerun": [put], "exited": [get] }));
    cluster.add_client("a", &hooks, "");
    cluster.wait_for_driver("a", "Healthy");

    // Each exits with its number, at SIGUSR1.
    let codes = [11, 12, 13, 14];
    let group = |code| {
        let script = format!("trap 'echo bye; exit {code}' USR1; echo up; sleep 7002 & wait");
        format!("group \"{code}\" {{\n{ONCE}\n{}}}\n", task("t", &script, ""))
    };
    cluster.submit("wait", &format!("type = \"batch\"\n{}", codes.map(group).concat()));
    let of = |code: u32| move |alloc: &Alloc| alloc.0["TaskGroup"] == *code.to_string();
    let allocs = codes.map(|code| cluster.wait_for("wait", |it| of(code)(it) && it.is_running()));
    allocs.iter().for_each(|alloc| drop(cluster.wait_for_output(alloc, "t", "up")));
    let pids = |cluster: &Cluster| codes.map(|code| cluster.pids(&format!("exit {code}")));
    let before = pids(&cluster);
    assert!(before.iter().all(|pids| pids.len() == 1), "{before:?}");
    let end = |cluster: &Cluster, index: usize| {
        assert_eq!(pids(cluster)[index..], before[index..]);
        cluster.machine.sh(&format!("kill -USR1 {}", before[index][0]));
        wait_until(|| pids(cluster), |now| now[index].is_empty());
    };
    let arrives = |cluster: &Cluster, index: usize| {
        let code = codes[index];
        let alloc = cluster.wait_for("wait", |it| of(code)(it) && it.0["ClientStatus"] == "failed");
        assert!(alloc.events().contains(&format!("Terminated: Exit Code: {code}\n")), "{alloc:?}");
        cluster.wait_for_output(&alloc, "t", "up\nbye\n");
    };
    let last = &allocs[3];
    let wait_for_restores = |cluster: &Cluster, count| {
        let restores = || cluster.said("a", last).iter().filter(|it| *it == "restore").count();
        wait_until(restores, |seen| *seen == count);
    };

    let driver = cluster.pids("nomad-driver");
    cluster.machine.sh(&format!("kill -9 {}", driver[0]));
    wait_for_restores(&cluster, 1);
    end(&cluster, 0);
    arrives(&cluster, 0);

    // The driver outlives this one, and Nomad finds it again.
    let driver = cluster.pids("nomad-driver");
    cluster.end("a", Signal::KILL);
    end(&cluster, 1);
    cluster.resume("a");
    arrives(&cluster, 1);
    assert_eq!(cluster.pids("nomad-driver"), driver);

    cluster.end("a", Signal::INT);
    wait_until(|| cluster.pids("nomad-driver"), Vec::is_empty);
    end(&cluster, 2);
    cluster.resume("a");
    arrives(&cluster, 2);
    wait_for_restores(&cluster, 2);

    cluster.end("a", Signal::INT);
    assert_eq!(cluster.said("a", last).last().unwrap(), "shutdown");
    cluster.machine.write("a/hooks.hcl", r#"hook "typo" { source = "builtin:nothing" }"#);
    let lock = std::fs::File::open(cluster.machine.path("a/piton/agent.lock")).unwrap();
    lock.lock().unwrap();
    cluster.resume("a");
    assert_eq!(cluster.wait_for_driver("a", "already using the data directory")["Healthy"], false);
    drop(lock);
    assert_eq!(cluster.wait_for_driver("a", "cannot load hook \"typo\"")["Healthy"], false);
    cluster.machine.write("a/hooks.hcl", hooks);
    assert_eq!(cluster.wait_for_driver("a", "Healthy")["Healthy"], true);
    end(&cluster, 3);
    arrives(&cluster, 3);
    let said = cluster.said("a", last);
    assert!(said.contains(&"get: from prerun".into()), "{said:?}");
    assert_eq!(
        said.iter().filter(|it| it.starts_with("prerun") || it.starts_with("prestart")).count(),
        2
    );
}

#[test]
fn a_driver_that_crashes_after_the_kill_signal_goes_on_from_there() {
    let Some(mut cluster) = Cluster::with_server() else { return };
    cluster.add_client("a", &probe("probe", "", json!({ "*": [{ "do": "event" }] })), "");
    cluster.wait_for_driver("a", "Healthy");
    // It outlasts the first signal, and exits at the second.
    let script = "trap 'echo >> /local/signals' INT; echo up
                  until [ $(cat /local/signals | wc -l) -ge 2 ]; do sleep 1 & wait $!; done";
    cluster.submit("slow", &task("t", script, "kill_timeout = \"30s\""));
    let alloc = cluster.wait_for_status("slow", "running");
    cluster.wait_for_output(&alloc, "t", "up");

    let driver = cluster.pids("nomad-driver")[0];
    cluster.nomad(&["job", "stop", "-detach", "slow"]).ok();
    let signals = format!("a/nomad/alloc/{}/t/local/signals", alloc.id());
    wait_until(|| cluster.machine.read(&signals), |text| !text.is_empty());
    cluster.machine.sh(&format!("kill -9 {driver}"));
    cluster.wait_for_status("slow", "complete");
    let said = cluster.said("a", &alloc);
    assert_eq!(said.iter().filter(|it| it.starts_with("task-pre-kill")).count(), 1, "{said:?}");
}

#[test]
fn a_task_that_the_previous_release_started_goes_on_to_its_end() {
    let Some(previous) = previous_release() else { return };
    let Some(mut cluster) = Cluster::with_server() else { return };
    cluster.machine.sh(&format!("mv plugins/piton new; ln -s {previous:?} plugins/piton"));
    let put = json!({ "do": "put", "key": "kept", "value": "from prerun" });
    let get = json!({ "do": "get", "key": "kept", "report": true });
    let actions = json!({ "*": [{ "do": "event" }], "prerun": [put], "exited": [get] });
    cluster.add_client("a", &probe("probe", "", actions), "");
    cluster.wait_for_driver("a", "Healthy");
    cluster.submit("old", &task("t", "echo up; exec sleep 7006", ""));
    let alloc = cluster.wait_for_status("old", "running");
    cluster.wait_for_output(&alloc, "t", "up");
    let said = |cluster: &Cluster, last: &str| {
        wait_until(|| cluster.said("a", &alloc), |said| said.last().is_some_and(|it| it == last))
    };
    let (pids, before) = (cluster.pids("sleep 7006"), said(&cluster, "poststart task=t").len());

    cluster.end("a", Signal::INT);
    wait_until(|| cluster.pids("nomad-driver"), Vec::is_empty);
    cluster.machine.sh("mv new plugins/piton");
    cluster.resume("a");
    said(&cluster, "restore");
    cluster.wait_for_driver("a", "Healthy");
    assert_eq!(cluster.pids("sleep 7006"), pids);
    cluster.nomad(&["job", "stop", "-detach", "old"]).ok();
    let since = [
        "shutdown",
        "restore",
        "task-pre-kill task=t",
        "exited task=t code=130",
        "get: from prerun",
        "stop task=t code=130",
        "postrun",
    ];
    assert_eq!(said(&cluster, "postrun")[before..], since);
}
