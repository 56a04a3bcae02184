//! The driver, with real processes and mounts.

mod commands;
mod crashes;
mod directories;
mod formats;
mod images;
mod isolation;
mod limits;
mod logs;
mod processes;
mod rootless;

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use piton_os::{self as os, IdMap};
use piton_spec::job::Propagation;
use piton_testing::namespace::in_private_mounts_async as scenario;
use tokio::io::AsyncReadExt;
use tokio_util::sync::CancellationToken;

use super::logs::{Piece, Reading, follow};
use super::run::{Found, RunDir};
use super::*;

/// A data directory and a driver. It lives in the scenario's own `TMPDIR`, which outlasts it.
struct Bench {
    driver: Supervisors,
    dir: PathBuf,
    runs: Cell<u32>,
}

impl Bench {
    fn new() -> Self {
        Self::at(std::env::temp_dir().join("data"))
    }

    fn at(dir: PathBuf) -> Self {
        fs::create_dir_all(dir.join("logs")).unwrap();
        Self { driver: Supervisors::default(), dir, runs: Cell::new(0) }
    }

    /// A directory that any task can write to.
    fn folder(&self, name: &str) -> PathBuf {
        let dir = self.dir.join(name);
        fs::create_dir_all(&dir).unwrap();
        rustix::fs::chmod(&dir, 0o777.into()).unwrap();
        dir
    }

    fn raw(&self, script: &str) -> Launch {
        let number = self.runs.replace(self.runs.get() + 1).to_string();
        Launch {
            fence: None,
            // Longer than a socket's path may be.
            run_dir: self.dir.join("run").join("a".repeat(110)).join("task").join(&number),
            program: "sh".into(),
            argv: ["sh", "-c", script].map(String::from).into(),
            env: [("PATH".into(), "/usr/sbin:/usr/bin:/sbin:/bin".into())].into(),
            work_dir: "/".into(),
            user: None,
            isolation: None,
            network_namespace: None,
            limits: None,
            rlimits: Default::default(),
            oom_score_adj: None,
            interactive: false,
            tty: false,
            output: Output::Rotated {
                dir: self.dir.join("logs"),
                name: number,
                max_files: 10,
                max_file_bytes: 1 << 20,
                piped: false,
            },
        }
    }

    fn isolated(&self, script: &str, mounts: Vec<Mount>) -> Launch {
        let privileges =
            Privileges::Default { add: Vec::new(), drop: Vec::new(), security: Default::default() };
        let isolation = Isolation {
            root: Root::HostSystem,
            read_only_root: false,
            mounts,
            privileges,
            data_dir: self.dir.clone(),
            hidden: Vec::new(),
            ..Isolation::default()
        };
        Launch { isolation: Some(isolation), ..self.raw(script) }
    }

    fn both(&self, script: &str) -> [Launch; 2] {
        [self.raw(script), self.isolated(script, Vec::new())]
    }

    /// Starts a task, and waits until it has printed something.
    async fn start_until_output(&self, launch: &Launch) -> Process {
        let process = self.driver.start(launch.clone()).await.unwrap();
        pin!(log(launch, LogStream::Stdout, CancellationToken::new()))
            .next()
            .await
            .unwrap()
            .unwrap();
        process
    }

    /// Runs a task that must succeed, and returns what it printed.
    async fn output_of(&self, launch: Launch) -> String {
        let exit = self.driver.start(launch.clone()).await.unwrap().wait().await;
        let (stdout, stderr) =
            (text(&launch, LogStream::Stdout).await, text(&launch, LogStream::Stderr).await);
        self.driver.destroy(&launch.run_dir).await.unwrap();
        assert_eq!(exit.code, 0, "{stdout}{stderr}");
        stdout
    }

    async fn refusal(&self, launch: Launch) -> StartError {
        let error = self.driver.start(launch.clone()).await.err().unwrap();
        assert!(self.driver.adopt(&launch.run_dir).await.unwrap().is_none());
        error
    }
}

fn bind(source: &Path, destination: &str) -> Mount {
    Mount {
        source: source.into(),
        subpath: PathBuf::new(),
        destination: destination.into(),
        read_only: false,
        propagation: Propagation::Private,
        authority: Authority::Operator,
    }
}

fn isolation(launch: &mut Launch) -> &mut Isolation {
    launch.isolation.as_mut().unwrap()
}

fn log(
    launch: &Launch,
    stream: LogStream,
    until: CancellationToken,
) -> impl futures::Stream<Item = std::io::Result<Piece>> + use<> {
    let Output::Rotated { dir, name, .. } = &launch.output else { panic!("no log") };
    pieces(dir, name, stream, Reading::Whole, until)
}

fn cancelled() -> CancellationToken {
    let token = CancellationToken::new();
    token.cancel();
    token
}

async fn collect(log: impl futures::Stream<Item = std::io::Result<Piece>>) -> String {
    let data = |piece| match piece {
        Piece::Data(data) => data,
        Piece::Gap => "<gap>".into(),
    };
    String::from_utf8(log.map_ok(data).try_collect::<Vec<_>>().await.unwrap().concat()).unwrap()
}

async fn text(launch: &Launch, stream: LogStream) -> String {
    collect(log(launch, stream, cancelled())).await
}

fn shell(script: &str) -> ExecRequest {
    ExecRequest { argv: ["sh", "-c", script].map(String::from).into(), tty: None }
}

/// Runs a script inside a task, and returns its output and its errors.
async fn run_in(process: &Process, script: &str) -> String {
    let mut session = process.exec(shell(script)).await.unwrap();
    let mut output = String::new();
    session.stdout.read_to_string(&mut output).await.unwrap();
    session.stderr.read_to_string(&mut output).await.unwrap();
    session.control.wait().await.unwrap();
    output
}

fn parent_of(pid: u32) -> u32 {
    os::read_stat(pid).unwrap().ppid.try_into().unwrap()
}

fn descendants(pid: u32) -> Vec<u32> {
    procfs::children(pid)
        .into_iter()
        .flat_map(|child| [vec![child], descendants(child)].concat())
        .collect()
}

fn kill(pid: u32) {
    let process = procfs::ProcessId::of(procfs::to_pid(pid).unwrap());
    process.signal(rustix::process::Signal::KILL);
    assert!(process.ends_within(Duration::from_secs(60)));
}

fn is_alive(pid: u32) -> bool {
    os::read_stat(pid).is_some_and(|stat| stat.state != 'Z')
}

async fn until_dead(pid: u32) {
    if let Some(process) = procfs::open(pid) {
        wire::register(process).unwrap().readable().await.unwrap().retain_ready();
    }
}

/// False, after saying so, if the test cannot run.
fn has_real_root(test: &str) -> bool {
    let root = IdMap::current() == IdMap::Host;
    if !root {
        piton_testing::namespace::skip(&format!("{test} needs root"));
    }
    root
}

fn pieces(
    dir: &Path,
    name: &str,
    stream: LogStream,
    reading: Reading,
    until: CancellationToken,
) -> impl futures::Stream<Item = std::io::Result<Piece>> + use<> {
    futures::TryStreamExt::map_ok(follow(dir, name, stream, reading, until), |(piece, _)| piece)
}
