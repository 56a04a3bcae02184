//! Starting, signalling and ending tasks.

use futures::FutureExt;

use super::*;

#[test]
fn a_task_reports_its_output_and_exit_code() {
    scenario(async || {
        let bench = Bench::new();
        for mut launch in bench.both("echo $GREETING $PWD; echo oops >/dev/stderr; exit 3") {
            launch.env.insert("GREETING".into(), "héllo".into());
            launch.work_dir = "/usr".into();
            launch.user = Some("nobody".into());
            let process = bench.driver.start(launch.clone()).await.unwrap();
            let (exit, again) = tokio::join!(process.wait(), process.wait());
            assert_eq!((exit.code, exit.signal, exit.lost), (3, None, false));
            assert_eq!(exit, again);
            assert_eq!(text(&launch, LogStream::Stdout).await, "héllo /usr\n");
            assert_eq!(text(&launch, LogStream::Stderr).await, "oops\n");
            process.signal(libc::SIGTERM).await.unwrap();
            assert!(!bench.driver.start(launch.clone()).await.err().unwrap().is_recoverable());
            for _ in 0..2 {
                bench.driver.destroy(&launch.run_dir).await.unwrap();
                assert!(!launch.run_dir.exists());
            }
        }
    });
}

#[test]
fn a_task_gets_its_signal_while_every_turn_to_ask_a_supervisor_is_taken() {
    scenario(async || {
        let bench = Bench::new();
        let process = bench.start_until_output(&bench.raw("echo up; exec sleep 600")).await;
        let next_turn = || tokio::task::unconstrained(connections::for_request()).now_or_never();
        let turns: Vec<_> = std::iter::from_fn(next_turn).collect();
        process.signal(libc::SIGTERM).await.unwrap();
        drop(turns);
        let exit = process.terminate(libc::SIGCONT, std::time::Duration::from_secs(10)).await;
        assert_eq!(exit.signal, Some(libc::SIGTERM));
    });
}

#[test]
fn a_task_without_handlers_dies_of_its_signal_and_takes_its_children_along() {
    scenario(async || {
        let bench = Bench::new();
        for launch in bench.both("(setsid sleep 600 &); echo up; exec sleep 600") {
            let process = bench.start_until_output(&launch).await;
            let all = descendants(parent_of(process.pid()));
            assert!(all.len() >= 2);
            assert!(process.stats().await.unwrap().memory_bytes > 0);
            assert!(process.signal(0).await.is_err());
            process.signal(libc::SIGTERM).await.unwrap();
            let exit = process.wait().await;
            assert_eq!((exit.code, exit.signal), (143, Some(libc::SIGTERM)));
            assert!(!all.into_iter().any(is_alive));
        }
    });
}

#[test]
fn a_task_inherits_no_signal_state_and_no_descriptors() {
    scenario(async || {
        let bench = Bench::new();
        let _leaked = rustix::io::dup(std::io::stderr()).unwrap();
        for mut launch in bench.both("") {
            launch.program = "grep".into();
            launch.argv = ["grep", "^Sig[BI]", "/proc/self/status"].map(String::from).into();
            let zero = "0".repeat(16);
            assert_eq!(
                bench.output_of(launch).await,
                format!("SigBlk:\t{zero}\nSigIgn:\t{zero}\n")
            );
        }
        for launch in bench.both("ls /proc/$$/fd; ulimit -n") {
            assert_eq!(bench.output_of(launch).await, "0\n1\n2\n1024\n");
        }
    });
}

#[test]
fn what_cannot_start_says_why() {
    scenario(async || {
        let bench = Bench::new();
        type Spoil = fn(&mut Launch);
        let cases: [(Spoil, &str); 7] = [
            (|launch| launch.program = "no-such-program".into(), "not in the task's PATH"),
            (|launch| launch.program = "/no/such".into(), "no such file"),
            (|launch| launch.program = "/etc/passwd".into(), "permission denied"),
            (|launch| launch.program = "\u{1}".repeat(9000), "name too long"),
            (|launch| launch.user = Some("no-such-user".into()), "no user \"no-such-user\""),
            (|launch| launch.work_dir = "/no/such".into(), "working directory"),
            (|launch| launch.argv.push("a\0b".into()), "NUL"),
        ];
        for (spoil, expected) in cases {
            for mut launch in bench.both("true") {
                let good = launch.clone();
                spoil(&mut launch);
                let error = bench.refusal(launch).await;
                assert!(error.to_string().contains(expected) && !error.is_recoverable(), "{error}");
                bench.output_of(good).await;
            }
        }
    });
}

#[test]
fn a_task_on_the_host_can_be_this_program_under_another_name() {
    scenario(async || {
        let bench = Bench::new();
        let mut launch = bench.raw("");
        launch.program = "/proc/self/exe".into();
        launch.argv = ["another-name", "--help"].map(String::from).into();
        assert!(bench.output_of(launch).await.contains("Usage: another-name"));
    });
}

#[test]
fn output_can_go_to_a_fifo_or_a_file() {
    scenario(async || {
        let bench = Bench::new();
        let (stdout, stderr) = (bench.dir.join("fifo"), bench.dir.join("file"));
        rustix::fs::mkfifoat(rustix::fs::CWD, &stdout, 0o600.into()).unwrap();
        let mut launch = bench.isolated("echo out; echo err >&2", Vec::new());
        launch.output = Output::Paths { stdout: stdout.clone(), stderr: stderr.clone() };
        let (process, read) = tokio::join!(bench.driver.start(launch), tokio::fs::read(stdout));
        process.unwrap().wait().await;
        assert_eq!((read.unwrap(), fs::read(stderr).unwrap()), (b"out\n".into(), b"err\n".into()));
    });
}

#[test]
fn a_task_joins_the_network_namespace_that_it_is_given() {
    scenario(async || {
        let bench = Bench::new();
        let holder = bench.raw("exec unshare -n sh -c 'echo up; exec sleep 600'");
        let pid = bench.start_until_output(&holder).await.pid();
        let namespace = PathBuf::from(format!("/proc/{pid}/ns/net"));
        for mut launch in bench.both("readlink /proc/self/ns/net") {
            launch.network_namespace = Some(namespace.clone());
            let seen = bench.output_of(launch).await;
            assert_eq!(Path::new(seen.trim()), fs::read_link(&namespace).unwrap());
        }
        bench.driver.destroy(&holder.run_dir).await.unwrap();
        assert!(!is_alive(pid));
    });
}
