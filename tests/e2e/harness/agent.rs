//! `piton agent` on a machine, and the command line as its client.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering};

use rustix::process::Signal;
use serde_json::Value;

use super::{Machine, Ran, binary, eventually, wait_until};

/// Its data directory is `data`, its config `agent.hcl` and its log `agent.log`.
pub struct Agent {
    process: Option<Child>,
    files: AtomicU32,
    pub machine: Machine,
    /// What the next start runs. Its clients are always the binary under test.
    pub binary: PathBuf,
}

/// An allocation as `alloc status --json` showed it.
#[derive(Debug, Clone)]
pub struct Alloc(pub Value);

impl Agent {
    pub fn start(config: &str) -> Self {
        Self::start_on(Machine::new(), config)
    }

    pub fn start_on(machine: Machine, config: &str) -> Self {
        Self::start_with(binary(), machine, config)
    }

    pub fn start_with(binary: PathBuf, machine: Machine, config: &str) -> Self {
        machine.write("agent.hcl", with_replacements(config));
        Self::start_configured(binary, machine)
    }

    /// For a machine that has its `agent.hcl` already.
    pub fn start_configured(binary: PathBuf, machine: Machine) -> Self {
        let mut agent = Self { process: None, files: AtomicU32::new(0), machine, binary };
        agent.resume();
        agent
    }

    /// Rewrites the config, for the next start or reload.
    pub fn configure(&self, config: &str) {
        self.machine.write("agent.hcl", with_replacements(config));
    }

    /// The command that starts the agent. A debug build crashes where the file `crash` says.
    pub fn command(&self) -> Command {
        let mut agent = self.machine.command(&self.binary);
        agent.args(["agent", "--config", "agent.hcl", "--data-dir", "data"]);
        agent.env("PITON_CRASH_FILE", self.machine.path("crash"));
        agent
    }

    /// Starts the agent again, and waits until it serves.
    #[track_caller]
    pub fn resume(&mut self) {
        assert!(self.has_exited(), "the agent is still running");
        let log =
            File::options().create(true).append(true).open(self.machine.path("agent.log")).unwrap();
        self.process =
            Some(self.command().stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
        eventually(|| match self.cli(&["hook", "list"]) {
            Ran { code: Some(0), .. } => Ok(()),
            _ if self.has_exited() => panic!("the agent exited"),
            ran => Err(ran),
        });
    }

    pub fn has_exited(&mut self) -> bool {
        self.process.take_if(|process| process.try_wait().unwrap().is_some());
        self.process.is_none()
    }

    /// Its PID on the machine.
    pub fn pid(&self) -> u64 {
        let mut processes = self.machine.processes().into_iter();
        processes.find(|(_, line)| line.contains("piton agent")).unwrap().0
    }

    /// Starts it again from a shell script, in which `PITON` stands for its command.
    pub fn restart_within(&mut self, script: &str) {
        self.terminate();
        let script = script.replace("PITON", &format!("{:?} \"$@\"", self.binary));
        self.binary = self.machine.write("wrapper", format!("#!/bin/bash\n{script}"));
        self.machine.sh("chmod +x wrapper");
        self.resume();
    }

    pub fn signal(&self, signal: Signal) {
        self.machine.signal(self.process.as_ref().unwrap(), signal);
    }

    /// `kill -9`
    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.process.take().unwrap().wait().unwrap();
    }

    /// SIGTERM, which must end the agent cleanly.
    pub fn terminate(&mut self) {
        self.signal(Signal::TERM);
        assert!(self.process.take().unwrap().wait().unwrap().success());
    }

    /// Writes until the agent has crashed, since a countdown cannot be called off safely. Says
    /// whether it was still alive.
    pub fn use_up_countdown(&mut self) -> bool {
        let put = |_: &u32| {
            let item = format!("key={}", self.files.fetch_add(1, Ordering::Relaxed));
            self.cli(&["var", "put", "--force", "spare", &item]).code == Some(0)
        };
        let writes = (0..10_000).take_while(put).count();
        wait_until(|| self.has_exited(), |exited| *exited);
        writes > 0
    }

    /// Ends every process and mount. [`Agent::resume`] comes next.
    pub fn reboot(&mut self) {
        self.machine.reboot();
        self.process.take().map(|mut process| process.wait().unwrap());
    }

    pub fn data(&self, relative: &str) -> PathBuf {
        self.machine.path("data").join(relative)
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.machine.path("agent.log")).unwrap_or_default()
    }

    /// A client command, not yet run.
    pub fn client(&self, args: &[&str]) -> Command {
        let mut client = self.machine.piton(args);
        client.env("PITON_ADDR", format!("unix://{}", self.data("piton.sock").display()));
        client
    }

    pub fn cli(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.client(args))
    }

    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.cli(&[args, &["--json"]].concat()).ok()).unwrap()
    }

    /// Runs a command whose last argument is a new file with this text.
    pub fn with_file(&self, args: &[&str], text: &str) -> Ran {
        let name = format!("files/{}.hcl", self.files.fetch_add(1, Ordering::Relaxed));
        self.machine.write(&name, text);
        self.cli(&[args, &[&name]].concat())
    }

    #[track_caller]
    pub fn submit(&self, job: &str) {
        self.with_file(&["job", "run", "--detach"], job).ok();
    }

    /// Stops a job, and waits until it is released.
    #[track_caller]
    pub fn stop(&self, job: &str) {
        self.cli(&["job", "stop", "--detach", job]).ok();
        wait_until(|| self.allocs(job), |allocs| allocs.iter().all(|it| it.0["Released"] == true));
    }

    /// A job's allocations, oldest first.
    #[track_caller]
    pub fn allocs(&self, job: &str) -> Vec<Alloc> {
        let job = self.json(&["job", "status", job]);
        let mut allocs: Vec<_> =
            job["Allocations"].as_array().unwrap().iter().cloned().map(Alloc).collect();
        allocs.sort_by_key(|alloc| alloc.0["CreateTime"].as_i64());
        allocs
    }

    #[track_caller]
    pub fn alloc(&self, id: &str) -> Alloc {
        Alloc(self.json(&["alloc", "status", id]))
    }

    /// Waits until the job's newest allocation satisfies `holds`.
    #[track_caller]
    pub fn wait_for(&self, job: &str, holds: impl Fn(&Alloc) -> bool) -> Alloc {
        let newest = || self.allocs(job).pop().map(|alloc| self.alloc(alloc.id()));
        wait_until(newest, |alloc| alloc.as_ref().is_some_and(&holds)).unwrap()
    }

    /// Waits until the job's newest allocation is `running`, or is `complete` or `failed` and has
    /// been released. If it ends in another way, the test fails at once.
    #[track_caller]
    pub fn wait_for_alloc(&self, job: &str, status: &str) -> Alloc {
        let alloc = self.wait_for(job, |it| {
            it.0["Released"] == true || (status == "running" && it.status() == status)
        });
        assert_eq!(alloc.status(), status, "{alloc:#?}");
        alloc
    }

    /// Submits a job, and then does as [`Agent::wait_for_alloc`].
    #[track_caller]
    pub fn run_job(&self, job: &str, status: &str) -> Alloc {
        let submitted = self.with_file(&["job", "run", "--detach", "--json"], job).ok();
        self.wait_for_alloc(submitted.parse::<Value>().unwrap()["ID"].as_str().unwrap(), status)
    }

    /// The stdout of an allocation's only task.
    #[track_caller]
    pub fn logs(&self, alloc: &Alloc) -> String {
        self.cli(&["alloc", "logs", alloc.id()]).ok()
    }

    #[track_caller]
    pub fn wait_for_log(&self, alloc: &Alloc, text: &str) -> String {
        wait_until(|| self.logs(alloc), |logs| logs.contains(text))
    }

    /// Drains and collects, and checks that no claim, mount, process or directory is left.
    #[track_caller]
    pub fn assert_drains_clean(&self) {
        self.cli(&["system", "drain"]).ok();
        self.cli(&["system", "gc"]).ok();
        self.assert_nothing_is_left();
    }

    /// A run's directory goes only after its cgroup.
    #[track_caller]
    pub fn assert_nothing_is_left(&self) {
        let volumes = self.json(&["volume", "status"]);
        let unclaimed = |it: &Value| it["CurrentReaders"] == 0 && it["CurrentWriters"] == 0;
        assert!(volumes.as_array().unwrap().iter().all(unclaimed), "{volumes:#}");
        assert_eq!(
            self.machine.sh(
                "cd data; find run memos net/*/ csi/sock csi/user csi/mnt/* -mindepth 1 2>/dev/null || true"
            ),
            ""
        );
        let mounts = self.machine.mounts();
        assert!(mounts.iter().all(|mount| !mount.contains("/data/")), "{mounts:#?}");
        let is_agent = |(_, line): &(u64, String)| {
            ["piton agent", "piton-spawner", "consul agent", "vault server"]
                .iter()
                .any(|it| line.contains(it))
        };
        wait_until(|| self.machine.processes(), |processes| processes.iter().all(is_agent));
    }
}

/// `PITON_TEST_CSI_HOOK` names a component to take the place of `csi`, unless a test has its own.
fn with_replacements(config: &str) -> String {
    match std::env::var("PITON_TEST_CSI_HOOK") {
        Ok(source) if !config.contains("hook \"csi\"") => {
            format!("{config}\nhook \"csi\" {{\nsource = {source:?}\ngrant {{ csi = true }}\n}}\n")
        }
        _ => config.into(),
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            self.machine.reboot();
            _ = process.wait();
        }
        let log = self.log();
        if std::thread::panicking() {
            eprintln!(
                "--- the agent's log\n{}",
                &log[log.ceil_char_boundary(log.len().saturating_sub(12_000))..]
            );
        } else {
            // A guest's panic appears too, but only inside a quoted field.
            let panics = log
                .lines()
                .filter(|line| line.starts_with("thread '") && line.contains("panicked"));
            assert_eq!(panics.count(), 0, "{log}");
        }
    }
}

impl Alloc {
    pub fn id(&self) -> &str {
        self.0["ID"].as_str().unwrap()
    }

    pub fn status(&self) -> &str {
        self.0["ClientStatus"].as_str().unwrap()
    }

    pub fn task(&self, name: &str) -> &Value {
        &self.0["TaskStates"][name]
    }

    /// The PID of the task that [`super::Job`] makes.
    pub fn pid(&self) -> u64 {
        self.0["TaskStates"]["main"].as_object().and_then(|task| task.get("PID")?.as_u64()).unwrap()
    }

    /// Each event as `Type: message`.
    pub fn events(&self) -> Vec<String> {
        let text = |event: &Value, field: &str| event[field].as_str().unwrap().to_owned();
        let events = self.0["Events"].as_array().unwrap().iter();
        events.map(|event| format!("{}: {}", text(event, "Type"), text(event, "Message"))).collect()
    }

    /// Whether one event has all these words.
    pub fn has_event(&self, words: &[&str]) -> bool {
        self.events().iter().any(|event| words.iter().all(|word| event.contains(word)))
    }
}
