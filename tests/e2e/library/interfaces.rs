//! An embedder's interfaces, with the example daemon's hooks as their callers.

use std::path::Path;
use std::sync::mpsc;

use piton::config::{Config, Hook, OnFailure};
use piton::{Builder, HookContext, Interface, TaskHandle};
use piton_testing::namespace::in_private_mounts_async;

use super::{agent_in, job, output};
use crate::harness::{in_checkout, needs_root};

const KEYS: &str = "acme:keys/service@1.0.0";

fn with_task_key(dir: &Path, on_failure: OnFailure) -> Builder {
    let hook = Hook::new().on_failure(on_failure).grant("interfaces", ["acme:keys/service"]);
    let builder = agent_in(dir).config(Config::new().hook("task-key", hook));
    builder.hook_file("task-key", in_checkout("examples/daemon/hooks/task-key.wasm"))
}

#[test]
fn a_missing_interface_is_named_and_stops_no_agent_whose_hook_may_fail() {
    in_private_mounts_async(async || {
        let dir = tempfile::tempdir().unwrap();
        let both = |name| {
            Interface::new(name)
                .function("fetch", async |_, ()| ())
                .function("audit", async |_, ()| ())
        };
        for (offered, expected) in [
            (
                Interface::new("acme:other/one"),
                "imports acme:keys/service@1.0.0, which this program does not offer",
            ),
            (
                Interface::new(KEYS).function("fetch", async |_, ()| ()),
                "the function audit of acme:keys/service",
            ),
            (both("acme:keys/service@2.0.0"), "this program offers acme:keys/service@2.0.0"),
        ] {
            let error = with_task_key(dir.path(), OnFailure::Fail)
                .interface(offered)
                .start()
                .await
                .unwrap_err()
                .to_string();
            assert!(error.contains("hook \"task-key\"") && error.contains(expected), "{error}");
        }

        let agent = with_task_key(dir.path(), OnFailure::Ignore).start().await.unwrap();
        agent.submit(job(1, "echo ran")).await.unwrap();
        assert_eq!(output(&agent).await, "ran\n");
        agent.reload_hooks().await.unwrap();
        let events = agent.allocations().remove(0).events;
        assert!(
            events.iter().any(|it| it.r#type == "Hook Failed" && it.message.contains(KEYS)),
            "{events:#?}"
        );
        agent.shutdown().await;
    });
}

#[test]
fn a_function_knows_its_caller_and_the_tasks_cgroup() {
    if !needs_root("a cgroup") {
        return;
    }
    in_private_mounts_async(async || {
        let dir = tempfile::tempdir().unwrap();
        let (note, noted) = mpsc::channel();
        let keys = Interface::new(KEYS).function("fetch", async |_, ()| ()).function(
            "audit",
            move |caller: HookContext, (task,): (TaskHandle,)| {
                let members =
                    std::fs::read_to_string(task.cgroup("memory").unwrap().join("cgroup.procs"));
                let status = caller.agent.upgrade().unwrap().job("j").unwrap();
                note.send((caller, task, members.unwrap(), status.namespace)).unwrap();
                async {}
            },
        );
        let agent =
            with_task_key(dir.path(), OnFailure::Ignore).interface(keys).start().await.unwrap();
        agent.in_namespace("blue").submit(job(1, "exec sleep 600")).await.unwrap();
        let noted = tokio::task::spawn_blocking(move || noted.recv()).await.unwrap();
        let id = agent.in_namespace("blue").allocations().remove(0).id;
        agent.drain().await.unwrap();
        agent.shutdown().await;

        let (caller, task, members, namespace) = noted.unwrap();
        assert_eq!((&*caller.hook, &*caller.point, &*namespace), ("task-key", "poststart", "blue"));
        let names =
            [caller.namespace, caller.job, caller.allocation, caller.task].map(Option::unwrap);
        assert_eq!(names, ["blue", "j", &id, task.name()]);
        assert!(members.lines().any(|pid| pid.parse().ok() == task.pid()), "{members}");
    });
}
