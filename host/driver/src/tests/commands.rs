//! Commands that run inside a task.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::*;

const DESCRIBE: &str = "id; echo $MARK $PWD; cat /proc/self/cgroup; grep -E '^(Cap|NoNew)' \
                        /proc/self/status; readlink /proc/self/ns/*";

#[test]
fn a_command_has_the_surroundings_of_its_task() {
    scenario(async || {
        let bench = Bench::new();
        for mut launch in bench.both(&format!("echo \"$({DESCRIBE})\"; exec sleep 600")) {
            launch.env.insert("MARK".into(), "mark".into());
            launch.user = Some("nobody".into());
            launch.limits = Some(limits::limits(64));
            let process = bench.start_until_output(&launch).await;
            assert_eq!(run_in(&process, DESCRIBE).await, text(&launch, LogStream::Stdout).await);

            let mut session = process.exec(shell("cat; echo err >&2; exit 4")).await.unwrap();
            session.stdin.write_all(b"in ").await.unwrap();
            session.stdin.shutdown().await.unwrap();
            let mut output = String::new();
            session.stdout.chain(session.stderr).read_to_string(&mut output).await.unwrap();
            assert_eq!((&*output, session.control.wait().await.unwrap()), ("in err\n", 4));

            for argv in [vec![], vec!["no-such-program".into()]] {
                assert!(process.exec(ExecRequest { argv, tty: None }).await.is_err());
            }
            let running = process.exec(shell("sleep 600")).await.unwrap();
            bench.driver.destroy(&launch.run_dir).await.unwrap();
            assert_eq!(running.control.wait().await.unwrap(), 137);
            assert!(process.exec(shell("true")).await.is_err());
        }
    });
}

#[test]
fn a_terminal_has_a_name_and_follows_the_window() {
    scenario(async || {
        let bench = Bench::new();
        for mut launch in bench.both("echo up; exec sleep 600") {
            launch.user = Some("nobody".into());
            let process = bench.start_until_output(&launch).await;
            let tty = Some(WindowSize { rows: 24, cols: 80 });
            let request = ExecRequest { tty, ..shell("tty; stty size; cat; stty size </dev/tty") };
            let mut session = process.exec(request).await.unwrap();
            let mut lines = BufReader::new(session.stdout).lines();
            let mut line = async || lines.next_line().await.unwrap();
            assert!(line().await.unwrap().starts_with("/dev/pts/"));
            assert_eq!(line().await.unwrap(), "24 80");
            session.control.resize(WindowSize { rows: 50, cols: 132 });
            session.stdin.shutdown().await.unwrap();
            assert_eq!(line().await.unwrap(), "50 132");
            assert_eq!((line().await, session.control.wait().await.unwrap()), (None, 0));
            bench.driver.destroy(&launch.run_dir).await.unwrap();
        }
    });
}

#[test]
fn dropping_the_control_kills_the_command_and_not_the_task() {
    scenario(async || {
        let bench = Bench::new();
        let launch = bench.isolated("echo up; exec sleep 600", Vec::new());
        let process = bench.start_until_output(&launch).await;
        let mut session = process.exec(shell("sleep 600 & sleep 600")).await.unwrap();
        drop(session.control);
        session.stdout.read_to_end(&mut Vec::new()).await.unwrap();
        assert_eq!(run_in(&process, "echo alive").await, "alive\n");
        bench.driver.destroy(&launch.run_dir).await.unwrap();
    });
}

#[test]
fn fuzzed_messages_harm_neither_a_supervisor_nor_its_task() {
    use crate::wire::{Channel, Reply, Request};
    let samples = [
        r#""Watch""#,
        r#""EndInput""#,
        r#"{"Signal":0}"#,
        r#"{"Exec":{"argv":["true"],"tty":{"rows":1,"cols":2}}}"#,
        r#"{"Running":{"task":{"pid":1,"start_ticks":2},"init":null,"at":{"secs_since_epoch":1,"nanos_since_epoch":2}}}"#,
        r#"{"Dropped":7}"#,
    ];
    scenario(async || {
        let bench = Bench::new();
        let launch = bench.raw("echo up; exec sleep 6000");
        let process = bench.start_until_output(&launch).await;
        piton_testing::fuzz::run(&samples, |text| {
            let send = |to: &dyn std::os::fd::AsFd| rustix::io::write(to, text.as_bytes());
            let (ours, theirs) = Channel::pair().unwrap();
            if send(&ours).is_ok() {
                _ = theirs.receive::<Reply>();
            }
            if !matches!(serde_json::from_str(text), Ok(Request::Signal(1..))) {
                _ = os::connect_to_supervisor(&launch.run_dir).map(|socket| send(&socket));
            }
        });
        assert_eq!(run_in(&process, "echo alive").await, "alive\n");
    });
}
