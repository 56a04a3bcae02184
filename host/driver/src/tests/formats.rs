//! What supervisors of the first release say and write. The texts in here never change.

use std::os::unix::fs::FileExt;

use rustix::net::{SocketFlags, SocketType, accept_with};
use serde_json::{Value, json};

use super::*;
use crate::record::Begun;
use crate::wire::Channel;

fn started() -> Value {
    json!({
        "task": { "pid": 12, "start_ticks": 3 },
        "init": { "pid": 11, "start_ticks": 2 },
        "at": { "secs_since_epoch": 1, "nanos_since_epoch": 2 },
    })
}

fn exit() -> Value {
    json!({
        "code": 137, "signal": 9, "out_of_memory": true, "lost": false,
        "at": { "secs_since_epoch": 3, "nanos_since_epoch": 4 },
    })
}

fn assert_exit(exit: &Exit) {
    assert_eq!(
        (exit.code, exit.signal, exit.out_of_memory, exit.lost),
        (137, Some(9), true, false)
    );
}

#[tokio::test]
async fn a_running_supervisor_of_the_first_release_is_adopted() {
    let run_dir = tempfile::tempdir().unwrap();
    let socket = run_dir.path().join("supervisor.sock");
    let listener = os::listen(&socket, SocketType::SEQPACKET).unwrap();
    rustix::io::ioctl_fionbio(&listener, false).unwrap();
    let supervisor = std::thread::spawn(move || {
        let answer = |expected: Value, fd_count: usize, reply: Value| {
            let client = Channel(accept_with(&listener, SocketFlags::CLOEXEC).unwrap());
            let (request, fds) = client.receive::<Value>().unwrap().unwrap();
            assert_eq!((request, fds.len()), (expected, fd_count));
            client.send(&reply, &[]).unwrap();
            (client, fds)
        };
        let (watcher, _) = answer(json!("Watch"), 0, json!({ "Running": started() }));
        answer(json!({ "Signal": 15 }), 0, json!("Done"));

        let request = json!({ "Exec": { "argv": ["x"], "tty": null } });
        let (client, _) = answer(request, 4, json!("Done"));
        client.send(&json!({ "CommandEnded": 4 }), &[]).unwrap();

        let request = json!({ "Exec": { "argv": ["x"], "tty": { "rows": 24, "cols": 80 } } });
        let (_, fds) = answer(request, 1, json!("Done"));
        let report = Channel(&fds[0]);
        for message in [json!({ "Ok": null }), json!({ "Err": { "Invalid": "refused" } })] {
            report.send(&message, &[]).unwrap();
        }
        watcher.send(&json!({ "Ended": exit() }), &[]).unwrap();
    });

    let process = Supervisors::default().adopt(run_dir.path()).await.unwrap().unwrap();
    assert_eq!(process.pid(), 12);
    process.signal(libc::SIGTERM).await.unwrap();
    let exec = |tty| process.exec(ExecRequest { argv: vec!["x".into()], tty });
    assert_eq!(exec(None).await.unwrap().control.wait().await.unwrap(), 4);
    let refusal = exec(Some(WindowSize { rows: 24, cols: 80 })).await.err();
    assert_eq!(refusal, Some(StartError::Invalid("refused".into())));
    assert_exit(&process.wait().await);
    supervisor.join().unwrap();
}

#[tokio::test]
async fn a_record_of_the_first_release_is_read() {
    let run_dir = tempfile::tempdir().unwrap();
    let run = RunDir::new(run_dir.path());
    let write = |cgroup: &Value, outcome: Value| {
        let begun =
            json!({ "boot": "b", "supervisor": { "pid": 10, "start_ticks": 1 }, "cgroup": cgroup });
        let record = fs::File::create(run_dir.path().join("record")).unwrap();
        for (offset, part) in [(0, begun), (4096, started()), (8192, outcome)] {
            record.write_all_at(part.to_string().as_bytes(), offset).unwrap();
        }
    };
    for cgroup in [
        json!({ "V1": { "memory": "/m", "cpu": "/c", "cpuacct": "/a" } }),
        json!({ "V2": { "dir": "/d", "controllers": ["memory"] } }),
    ] {
        write(&cgroup, json!({ "Ok": exit() }));
        assert!(run.read::<Begun>().unwrap().unwrap().cgroup.is_some());
        let Found::Ended(started, exit) = run.find().await.unwrap() else { panic!("{cgroup}") };
        assert_eq!(started.task.pid, 12);
        assert_exit(&exit);
    }
    for error in [
        json!({ "Program": { "program": "p", "why": "w" } }),
        json!({ "UnknownUser": { "kind": "user", "name": "n", "file": "f" } }),
        json!({ "Invalid": "i" }),
        json!({ "System": "s" }),
    ] {
        write(&Value::Null, json!({ "Err": error }));
        assert!(matches!(run.find().await.unwrap(), Found::Failed(_)), "{error}");
    }
}

#[test]
fn a_request_from_a_later_agent_does_the_task_no_harm() {
    scenario(async || {
        let bench = Bench::new();
        let launch = bench.raw("echo up; exec sleep 600");
        let process = bench.start_until_output(&launch).await;
        let later_field = json!({ "Exec": { "argv": [], "tty": null, "new": 1 } });
        for (request, answered) in [(json!({ "New": 1 }), false), (later_field, true)] {
            let socket = os::connect_to_supervisor(&launch.run_dir).unwrap();
            let channel = wire::AsyncChannel::new(Channel(socket)).unwrap();
            channel.send(&request, &[]).await.unwrap();
            assert_eq!(channel.reply().await.unwrap().is_some(), answered);
        }
        assert_eq!(run_in(&process, "echo alive").await, "alive\n");
        bench.driver.destroy(&launch.run_dir).await.unwrap();
    });
}
