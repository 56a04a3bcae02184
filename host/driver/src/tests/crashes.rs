//! The agent, the spawner or a supervisor dies, or the disk fills up.

use std::task::Poll;

use super::*;
use crate::record::{Begun, Record, Started};

#[test]
fn a_task_outlives_its_agent_and_its_exit_code_is_kept() {
    scenario(async || {
        for isolated in [false, true] {
            let bench = Bench::at(std::env::temp_dir().join(isolated.to_string()));
            let script = "trap 'echo bye; exit 7' USR1; echo up; sleep 600 & wait";
            let launch = bench.both(script)[usize::from(isolated)].clone();
            let pid = bench.start_until_output(&launch).await.pid();
            drop(bench);

            let adopted = Supervisors::default().adopt(&launch.run_dir).await.unwrap().unwrap();
            assert_eq!(adopted.pid(), pid);
            drop(adopted);
            // A signal to the supervisor is passed on.
            let supervisor = parent_of(pid);
            let usr1 = rustix::process::Signal::USR1;
            rustix::process::kill_process(procfs::to_pid(supervisor).unwrap(), usr1).unwrap();
            until_dead(supervisor).await;

            let ended = Supervisors::default().adopt(&launch.run_dir).await.unwrap().unwrap();
            assert_eq!((ended.pid(), ended.wait().await.code), (pid, 7));
            assert_eq!(text(&launch, LogStream::Stdout).await, "up\nbye\n");
        }
    });
}

#[test]
fn a_killed_spawner_is_replaced() {
    scenario(async || {
        let bench = Bench::new();
        bench.output_of(bench.raw("true")).await;
        let [spawner] = procfs::children(std::process::id())[..] else { panic!("no spawner") };
        kill(spawner);
        assert_eq!(bench.output_of(bench.isolated("echo again", Vec::new())).await, "again\n");
    });
}

#[test]
fn a_killed_supervisor_leaves_no_process_even_with_no_agent_to_notice() {
    scenario(async || {
        let bench = Bench::new();
        for launch in bench.both("(setsid sleep 600 &); echo up; exec sleep 600") {
            let process = bench.start_until_output(&launch).await;
            let supervisor = parent_of(process.pid());
            let all = descendants(supervisor);
            kill(supervisor);
            for pid in all {
                until_dead(pid).await;
            }
            assert!(process.wait().await.lost);
            assert!(bench.driver.adopt(&launch.run_dir).await.unwrap().unwrap().wait().await.lost);
        }
    });
}

#[test]
fn a_start_abandoned_at_any_step_runs_the_task_once_or_not_at_all() {
    scenario(async || {
        let mut outcomes = std::collections::BTreeSet::new();
        for steps in 1.. {
            let bench = Bench::at(std::env::temp_dir().join(format!("{steps}")));
            let launch = bench.raw("echo ran");
            let mut start = Box::pin(bench.driver.start(launch.clone()));
            let mut left = steps;
            let finished = std::future::poll_fn(|cx| match start.as_mut().poll(cx) {
                Poll::Ready(_) => Poll::Ready(true),
                Poll::Pending if left == 1 => Poll::Ready(false),
                Poll::Pending => {
                    left -= 1;
                    Poll::Pending
                }
            });
            let finished = finished.await;
            drop(start);
            drop(bench);
            let adopted = Supervisors::default().adopt(&launch.run_dir).await.unwrap();
            if let Some(process) = &adopted {
                assert_eq!(process.wait().await.code, 0);
            }
            let expected = if adopted.is_some() { "ran\n" } else { "" };
            assert_eq!(text(&launch, LogStream::Stdout).await, expected);
            outcomes.insert(adopted.is_some());
            if finished {
                break;
            }
        }
        assert_eq!(outcomes.len(), 2);
    });
}

#[test]
fn a_process_that_got_a_lost_tasks_pid_is_left_alone() {
    scenario(async || {
        let bench = Bench::new();
        let mut bystander = std::process::Command::new("sleep").arg("600").spawn().unwrap();
        let same = procfs::ProcessId::of(procfs::to_pid(bystander.id()).unwrap());
        let earlier = procfs::ProcessId { start_ticks: same.start_ticks - 1, ..same };
        for (boot, task) in [("before the reboot".into(), same), (os::boot_id(), earlier)] {
            let run_dir = bench.raw("").run_dir;
            fs::create_dir_all(&run_dir).unwrap();
            let record = Record::claim(&run_dir).unwrap().unwrap();
            record.write(&Begun { boot, supervisor: task, cgroup: None }).unwrap();
            record
                .write(&Started { task, init: None, at: std::time::SystemTime::now(), protocol: 1 })
                .unwrap();
            drop(record);
            let process = bench.driver.adopt(&run_dir).await.unwrap().unwrap();
            process.kill().await;
            assert!(process.wait().await.lost);
            bench.driver.destroy(&run_dir).await.unwrap();
            assert!(is_alive(bystander.id()));
        }
        bystander.kill().unwrap();
        bystander.wait().unwrap();
    });
}

#[test]
fn a_full_disk_refuses_new_tasks_and_costs_a_running_one_only_its_output() {
    scenario(async || {
        piton_testing::namespace::mount_tmpfs(&std::env::temp_dir().join("data"), "size=256k");
        let bench = Bench::new();
        let launch = bench.raw("head -c 5000000 /dev/zero && exit 9");
        assert_eq!(bench.driver.start(launch.clone()).await.unwrap().wait().await.code, 9);
        let adopted = bench.driver.adopt(&launch.run_dir).await.unwrap().unwrap();
        assert_eq!(adopted.wait().await.code, 9);
        let error = bench.refusal(bench.raw("true")).await;
        assert!(error.is_recoverable() && error.to_string().contains("No space"), "{error}");
    });
}

#[test]
fn a_run_that_hangs_in_its_start_can_be_destroyed() {
    scenario(async || {
        let bench = Bench::new();
        let (stdout, stderr) = (bench.dir.join("read"), bench.dir.join("unread"));
        for fifo in [&stdout, &stderr] {
            rustix::fs::mkfifoat(rustix::fs::CWD, fifo, 0o600.into()).unwrap();
        }
        let output = Output::Paths { stdout: stdout.clone(), stderr };
        let launch = Launch { output, ..bench.isolated("true", Vec::new()) };
        tokio::select! {
            _ = bench.driver.start(launch.clone()) => panic!("nobody reads its errors"),
            opened = tokio::fs::File::open(stdout) => drop(opened.unwrap()),
        }
        let supervisor = RunDir::new(&launch.run_dir).read::<Begun>().unwrap().unwrap().supervisor;
        bench.driver.destroy(&launch.run_dir).await.unwrap();
        assert!(!is_alive(supervisor.pid) && !launch.run_dir.exists());
    });
}
