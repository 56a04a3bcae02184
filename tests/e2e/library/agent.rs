//! An agent's start and end inside a program, and its calls.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use piton::config::{Config, Hook};
use piton::{Command, CommandOutput, Dispatch, ErrorKind, Interface, SnapshotOptions};
use piton_testing::namespace::in_private_mounts_async;
use serde_json::json;

use super::{agent_in, all, job, output, until_running, with_probe};
use crate::harness::{eventually, in_checkout, volume_file};

#[test]
fn whoever_subscribes_before_resuming_hears_of_every_task_that_ended_meanwhile() {
    in_private_mounts_async(async || {
        let dir = tempfile::tempdir().unwrap();
        let (data, gate) = (dir.path().join("data"), dir.path().join("gate"));
        let first = agent_in(&data).start().await.unwrap();
        first
            .submit(job(20, &format!("until test -e {gate:?}; do sleep 0.05; done")))
            .await
            .unwrap();
        let before = until_running(&first).await;
        first.shutdown().await;
        std::fs::write(gate, "").unwrap();
        for alloc in &before.allocations {
            let process = format!("/proc/{}", alloc.task_states["t"].pid);
            eventually(|| if std::fs::exists(&process).unwrap() { Err(&process) } else { Ok(()) });
        }

        let opened = agent_in(&data).open().await.unwrap();
        assert_eq!(opened.agent().job("j").unwrap().status, "running");
        assert_eq!(opened.agent().stop_job("j").await.unwrap_err().kind(), ErrorKind::Unavailable);
        let events = opened.agent().events();
        let second = opened.resume().await.unwrap();
        second.wait_for_job("j").await.unwrap();
        second.shutdown().await;

        let ended: Vec<_> =
            all(events).await.into_iter().filter(|it| it.r#type == "Terminated").collect();
        assert_eq!(ended.len(), 20);
        for alloc in &before.allocations {
            let run = ended.iter().find(|it| it.alloc_id == alloc.id).unwrap().run.unwrap();
            assert_eq!(run.start_time, alloc.task_states["t"].start_time);
            assert_eq!(run.exit.unwrap().code, 0);
        }
    });
}

#[test]
fn the_stream_ends_only_after_the_failures_of_a_shutdown() {
    in_private_mounts_async(async || {
        let dir = tempfile::tempdir().unwrap();
        let config = with_probe(
            Hook::new(),
            json!({ "shutdown": [{ "do": "fail", "message": "no goodbye" }] }),
        );
        let agent = agent_in(dir.path()).config(config).start().await.unwrap();
        agent.submit(job(20, "exec sleep 600")).await.unwrap();
        until_running(&agent).await;
        let reader = tokio::spawn(all(agent.events()));
        agent.shutdown().await;
        let events = reader.await.unwrap();

        let next = agent_in(dir.path()).start().await.unwrap();
        next.drain().await.unwrap();
        next.shutdown().await;
        assert_eq!(events.iter().filter(|it| it.message.contains("no goodbye")).count(), 20);
    });
}

/// Threads, descriptors, and KiB of address space.
fn footprint() -> [u64; 3] {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")).unwrap();
    let count = |dir| std::fs::read_dir(dir).unwrap().count() as u64;
    let own_threads = std::fs::read_dir("/proc/self/task").unwrap().flatten().filter(|thread| {
        // Tokio's pool for blocking work comes and goes by itself.
        std::fs::read_to_string(thread.path().join("comm")).is_ok_and(|it| !it.starts_with("tokio"))
    });
    [
        own_threads.count() as u64,
        count("/proc/self/fd"),
        size.trim_end_matches("kB").trim().parse().unwrap(),
    ]
}

#[test]
fn a_hundred_starts_and_shutdowns_leak_nothing_even_if_a_function_keeps_the_agent() {
    in_private_mounts_async(async || {
        let dir = tempfile::tempdir().unwrap();
        let mut after_warming_up = [0; 3];
        for round in 1..=100 {
            let kept = Arc::new(OnceLock::new());
            let held = kept.clone();
            let interface = Interface::new("acme:leak/keeper@1.0.0")
                .function("has", move |_, ()| std::future::ready(held.get().is_some()));
            let agent = agent_in(dir.path()).interface(interface).start().await.unwrap();
            kept.set(agent.clone()).unwrap();
            agent.submit(job(1, &format!("echo {round}"))).await.unwrap();
            agent.wait_for_job("j").await.unwrap();
            agent.shutdown().await;
            let weak = agent.downgrade();
            drop((agent, kept));
            assert!(weak.upgrade().is_none());
            if round == 5 {
                tokio::time::sleep(Duration::from_millis(200)).await;
                after_warming_up = footprint();
            }
        }
        let [threads, descriptors, kib] = after_warming_up;
        // One leaked pool of instances is terabytes. The allocator's arenas are 64 MiB each.
        eventually(|| match footprint() {
            now if now[0] <= threads && now[1] <= descriptors && now[2] <= kib + (512 << 10) => {
                Ok(())
            }
            now => Err((after_warming_up, now)),
        });
        eprintln!("after 5 rounds {after_warming_up:?}, after 100 {:?}", footprint());
    });
}

#[test]
fn an_agent_that_is_only_dropped_frees_its_directory_and_ends_its_streams() {
    in_private_mounts_async(async || {
        let dir = tempfile::tempdir().unwrap();
        let agent = agent_in(dir.path()).start().await.unwrap();
        agent.submit(job(1, "true")).await.unwrap();
        agent.wait_for_job("j").await.unwrap();
        let events = agent.events();
        drop(agent);
        all(events).await;
        let next = loop {
            match agent_in(dir.path()).start().await {
                Err(error) if error.kind() == ErrorKind::Refused => tokio::task::yield_now().await,
                started => break started.unwrap(),
            }
        };
        assert_eq!(next.job("j").unwrap().status, "dead");
        next.shutdown().await;
    });
}

#[test]
fn the_manual_names_every_signal_that_an_agent_handles() {
    in_private_mounts_async(async || {
        let handled = || {
            let status = std::fs::read_to_string("/proc/self/status").unwrap();
            let mask = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
            u64::from_str_radix(mask.trim(), 16).unwrap()
        };
        let (before, dir) = (handled(), tempfile::tempdir().unwrap());
        let agent = piton::Agent::builder(dir.path()).start().await.unwrap();
        agent.submit(job(1, "true")).await.unwrap();
        agent.wait_for_job("j").await.unwrap();
        agent.shutdown().await;

        let page = std::fs::read_to_string(in_checkout("docs/embedding.md")).unwrap();
        let known = [
            ("SIGILL", libc::SIGILL),
            ("SIGFPE", libc::SIGFPE),
            ("SIGSEGV", libc::SIGSEGV),
            ("SIGBUS", libc::SIGBUS),
            ("SIGCHLD", libc::SIGCHLD),
        ];
        let named = known.iter().filter(|(name, _)| page.contains(name));
        let named = named.fold(0, |mask, (_, number)| mask | 1 << (number - 1));
        assert_eq!(handled() & !before & !named, 0);
        assert_ne!(handled(), before);
    });
}

#[test]
fn a_hook_with_two_sources_is_refused() {
    in_private_mounts_async(async || {
        let dir = tempfile::tempdir().unwrap();
        let config = Config::new().hook("mine", Hook::new().source("builtin:policy"));
        let error = agent_in(dir.path()).config(config).hook("mine", []).start().await.unwrap_err();
        assert!(
            error.to_string().contains("\"mine\" has a component from the program and a `source`"),
            "{error}"
        );
    });
}

#[test]
fn a_variable_stays_text_wherever_the_job_puts_it() {
    in_private_mounts_async(async || {
        let text = r#"
            variable "team" {}
            job "j" {
              type = "batch"
              meta { team = var.team }
              task "t" {
                driver = "raw_exec"
                env = { UPPER = upper(var.team), HASH = base64encode(var.team), BOTH = "${var.team} ${NOMAD_TASK_NAME}" }
                template {
                  data        = var.team
                  destination = "local/team"
                }
                config {
                  command = "/bin/sh"
                  args    = ["-c", "echo \"$1|$NOMAD_META_team|$UPPER|$HASH|$BOTH|$(cat local/team)\"", "-", var.team]
                }
                resources { memory = 50 }
              }
            }"#;
        let dir = tempfile::tempdir().unwrap();
        let agent = agent_in(dir.path()).start().await.unwrap();
        agent
            .submit(piton::JobSource::from(text).var("team", "${node.unique.name}"))
            .await
            .unwrap();
        let printed = output(&agent).await;
        let status = agent.job("j").unwrap();
        agent.shutdown().await;

        let it = "${node.unique.name}";
        assert_eq!(
            printed,
            format!("{it}|{it}|${{NODE.UNIQUE.NAME}}|JHtub2RlLnVuaXF1ZS5uYW1lfQ==|{it} t|{it}\n")
        );
        let task = status.allocations[0].task_states["t"].task.as_ref().unwrap();
        assert_eq!((&*status.meta["team"], &*task.meta["team"]), (it, it));
        assert_eq!(task.resources.unwrap().memory_mb, 50);
        assert_eq!(&status.task_groups[0].tasks["t"], task);
    });
}

#[test]
fn a_running_task_can_be_entered_signalled_restarted_and_measured() {
    in_private_mounts_async(async || {
        let dir = tempfile::tempdir().unwrap();
        let agent = agent_in(dir.path()).start().await.unwrap();
        agent.submit(job(1, "exec sleep 600")).await.unwrap();
        let id = until_running(&agent).await.allocations[0].id.clone();

        let command = Command::new(["/bin/sh", "-c", "tr a-z A-Z; exit 3"]);
        let (input, outputs) = agent.exec(&id, "", command).await.unwrap();
        input.write("quiet").await;
        drop(input);
        let outputs: Vec<_> = all(outputs).await.into_iter().map(Result::unwrap).collect();
        let (usage, metrics) = (agent.usage().await, agent.metrics().await);

        let mut events = agent.events();
        agent.signal_allocation(&id, "t", "SIGCONT").await.unwrap();
        agent.restart_allocation(&id, "").unwrap();
        let mut seen = Vec::new();
        while seen.last().is_none_or(|it| it != "Started") {
            seen.push(events.next().await.unwrap().r#type);
        }
        agent.force_stop_job("j").await.unwrap();
        agent.wait_for_job("j").await.unwrap();
        agent.force_purge_job("j").await.unwrap();
        assert!(agent.jobs().is_empty());
        let collected = agent.collect_garbage().await.unwrap();
        agent.shutdown().await;

        assert_eq!(outputs, [CommandOutput::Stdout("QUIET".into()), CommandOutput::Exited(3)]);
        assert_eq!((&usage[0].alloc_id, collected.allocations), (&id, 1));
        assert!(metrics.contains("piton_allocations{status=\"running\"} 1"), "{metrics}");
        assert_eq!(seen, ["Signalled", "Killing", "Terminated", "Restarting", "Started"]);
    });
}

#[test]
fn snapshots_variables_and_dispatches_need_no_server() {
    in_private_mounts_async(async || {
        let dir = tempfile::tempdir().unwrap();
        let agent = agent_in(dir.path()).start().await.unwrap();
        agent.create_volume(&volume_file("data", "local", "single-node-writer", "")).await.unwrap();
        agent.create_snapshot("data", "monday", SnapshotOptions::new()).await.unwrap();
        agent.restore_snapshot("monday", "copy", None).await.unwrap();
        let listed = agent.snapshots("local", SnapshotOptions::new()).await.unwrap();
        let copy = agent.volume("cop").unwrap();

        agent.put_variable("team/key", [("a", "1")], Some(0)).await.unwrap();
        let clash = agent.put_variable("team/key", [("a", "2")], Some(0)).await.unwrap_err();

        let launcher = "job \"p\" {\ntype = \"batch\"\nparameterized { meta_required = [\"who\"] }\n\
            task \"t\" {\ndriver = \"raw_exec\"\nconfig { command = \"/bin/true\" }\n}\n}";
        let plan = agent.plan(launcher).await.unwrap();
        agent.submit(launcher).await.unwrap();
        let child = agent.dispatch_job("p", Dispatch::new().meta("who", "me")).await.unwrap();
        let child = agent.wait_for_job(&child.dispatched_job_id).await.unwrap();
        agent.drain().await.unwrap();
        agent.shutdown().await;

        assert_eq!((&*listed[0].name, &*copy.id), ("monday", "copy"));
        assert_eq!(
            (clash.kind(), &*agent.variable("team/key").unwrap().items["a"]),
            (ErrorKind::Refused, "1")
        );
        assert_eq!((plan.current_version, &*child.meta["who"]), (None, "me"));
    });
}
