//! An agent with the scripted plugin, and what volume tests ask of the two.

use std::ops::{Deref, DerefMut};

use serde_json::Value;

use crate::harness::{Agent, Alloc, Job, Machine, Ran, volume_file, wait_until};
use crate::scripted::{Features, Kind, Logged, Role, Script};

/// The plugin's id, and its job's.
pub const PLUGIN: &str = "disks";

pub struct Rig {
    /// First, so that it is dropped while its directory exists.
    pub script: Script,
    agent: Agent,
}

impl Deref for Rig {
    type Target = Agent;

    fn deref(&self) -> &Agent {
        &self.agent
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Agent {
        &mut self.agent
    }
}

impl Rig {
    /// No job runs the plugin yet.
    pub fn bare(machine: Machine, config: &str) -> Self {
        let script = Script::new(machine.path("script"));
        Self { script, agent: Agent::start_on(machine, config) }
    }

    /// The plugin runs as a monolith.
    pub fn start(config: &str, features: impl FnOnce(&mut Features)) -> Self {
        let rig = Self::bare(Machine::new(), config);
        rig.script.configure(features);
        rig.run_plugin(PLUGIN, Role::Monolith);
        rig
    }

    /// The plugin runs, and has these volumes.
    pub fn with(volumes: &[&str], mode: &str) -> Self {
        Self::configured("", volumes, mode)
    }

    pub fn configured(config: &str, volumes: &[&str], mode: &str) -> Self {
        let rig = Self::start(config, |_| ());
        volumes.iter().for_each(|id| _ = rig.create(id, mode, "").ok());
        rig
    }

    /// Starts an instance under this job id, and waits until it serves.
    #[track_caller]
    pub fn run_plugin(&self, job: &str, role: Role) -> Alloc {
        self.submit(&self.script.job(job, PLUGIN, role));
        let alloc = self.wait_for_alloc(job, "running");
        self.wait_until_serving(&alloc, role);
        alloc
    }

    #[track_caller]
    pub fn wait_until_serving(&self, alloc: &Alloc, role: Role) {
        let role = if role == Role::Controller { "Controllers" } else { "Nodes" };
        let serves = |it: &Value| it["AllocID"] == alloc.id() && it["Healthy"] == true;
        wait_until(|| self.plugin(), |it| it[role].as_object().unwrap().values().any(serves));
    }

    #[track_caller]
    pub fn plugin(&self) -> Value {
        self.json(&["plugin", "status", PLUGIN])
    }

    /// The `ID`s that `piton <noun> status` lists.
    #[track_caller]
    pub fn ids(&self, noun: &str) -> Vec<String> {
        let list = self.json(&[noun, "status"]);
        list.as_array().unwrap().iter().map(|it| it["ID"].as_str().unwrap().into()).collect()
    }

    pub fn create(&self, id: &str, mode: &str, rest: &str) -> Ran {
        self.with_file(&["volume", "create"], &volume_file(id, PLUGIN, mode, rest))
    }

    pub fn register(&self, id: &str, mode: &str, rest: &str) -> Ran {
        self.with_file(&["volume", "register"], &volume_file(id, PLUGIN, mode, rest))
    }

    #[track_caller]
    pub fn volume(&self, id: &str) -> Value {
        self.json(&["volume", "status", id])
    }

    /// The allocations that have claimed a volume.
    #[track_caller]
    pub fn claims(&self, id: &str) -> Vec<String> {
        let volume = self.volume(id);
        let claims = volume["Claims"].as_array().unwrap().iter();
        claims.map(|it| it["AllocID"].as_str().unwrap().into()).collect()
    }

    /// Waits until the volume's first claim has failed with these words, and returns the claim.
    #[track_caller]
    pub fn wait_for_claim_error(&self, id: &str, words: &str) -> Value {
        let has_failed = |it: &Value| it["LastError"].as_str().is_some_and(|it| it.contains(words));
        wait_until(|| self.volume(id)["Claims"][0].clone(), has_failed)
    }

    /// Submits a job, and waits until its task `main` runs.
    #[track_caller]
    pub fn run(&self, job: &Job) -> Alloc {
        let id = self.launch(job);
        self.wait_for_alloc(&id, "running");
        self.wait_for(&id, |alloc| alloc.pid() != 0)
    }

    /// Submits a job, and waits until it has ended in this way and is released.
    #[track_caller]
    pub fn run_to(&self, status: &str, job: &Job) -> Alloc {
        self.wait_for_alloc(&self.launch(job), status)
    }

    /// Submits a job, and waits until it is shown to wait for something with these words.
    #[track_caller]
    pub fn run_until_waiting(&self, job: &Job, words: &str) -> Alloc {
        self.wait_until_waiting(&self.launch(job), words)
    }

    /// Submits a job, and returns its id.
    #[track_caller]
    pub fn launch(&self, job: &Job) -> String {
        let hcl = job.hcl();
        self.submit(&hcl);
        hcl.split('"').nth(1).unwrap().into()
    }

    #[track_caller]
    pub fn wait_until_waiting(&self, job: &str, words: &str) -> Alloc {
        self.wait_for(job, |alloc| {
            let tasks = alloc.0["TaskStates"].as_object().unwrap().values();
            tasks.chain([&alloc.0]).any(|it| it["WaitingFor"].as_str().unwrap().contains(words))
        })
    }

    #[track_caller]
    pub fn begin_stop(&self, job: &str) {
        self.cli(&["job", "stop", "--detach", job]).ok();
    }

    /// Runs a [`super::slow_stopper`] until it is in the middle of stopping.
    #[track_caller]
    pub fn run_until_stopping(&self, job: &Job, volume: &str) -> Alloc {
        let alloc = self.run(job);
        self.wait_for_file(volume, "up");
        self.begin_stop(alloc.0["JobID"].as_str().unwrap());
        self.wait_for_file(volume, "stopping");
        alloc
    }

    #[track_caller]
    pub fn gc(&self) -> Value {
        self.json(&["system", "gc"])
    }

    /// A file of a volume, as the storage has it, or nothing if it is missing.
    pub fn read(&self, volume: &str, file: &str) -> String {
        std::fs::read_to_string(self.script.data_dir(volume).join(file)).unwrap_or_default()
    }

    pub fn write(&self, volume: &str, file: &str, text: &str) {
        std::fs::write(self.script.data_dir(volume).join(file), text).unwrap();
    }

    #[track_caller]
    pub fn wait_for_file(&self, volume: &str, file: &str) {
        wait_until(|| self.read(volume, file), |text| !text.is_empty());
    }

    /// The calls that took effect on a volume since its creation.
    pub fn steps(&self, volume: &str) -> Vec<Kind> {
        self.script.steps(volume).into_iter().filter(|kind| *kind != Kind::Create).collect()
    }

    /// Every call of a kind, whatever became of it.
    pub fn calls(&self, kind: Kind) -> Vec<Logged> {
        self.script.calls().into_iter().filter(|call| call.kind == kind).collect()
    }

    /// `kill -9`, and a new start.
    pub fn restart(&mut self) {
        self.kill();
        self.resume();
    }

    /// The task has the same PID, its claim and its publication, and its writes reach the storage.
    #[track_caller]
    pub fn assert_unharmed(&self, alloc: &Alloc, volume: &str) {
        assert_eq!(self.alloc(alloc.id()).pid(), alloc.pid());
        assert!(self.claims(volume).iter().any(|claim| claim == alloc.id()));
        let stored = self.script.volume(volume).unwrap();
        assert!(!stored.publications.is_empty(), "{stored:#?}");
        let mounts = self.machine.mounts();
        assert!(stored.publications.keys().all(|path| mounts.contains(path)), "{mounts:#?}");
        let word = uuid::Uuid::new_v4();
        let write = format!("echo {word} > /{volume}/alive");
        self.cli(&["alloc", "exec", alloc.id(), "/bin/sh", "-c", &write]).ok();
        assert_eq!(self.read(volume, "alive"), format!("{word}\n"));
    }

    /// Stops everything. No duty was broken, and nothing is left on either side.
    #[track_caller]
    pub fn finish(self) {
        self.assert_drains_clean();
        self.script.assert_clean();
    }

    /// Edits the state file of an agent that is down.
    pub fn edit_state(&self, edit: impl FnOnce(&redb::WriteTransaction)) {
        let database = redb::Database::open(self.data("state.redb")).unwrap();
        let transaction = database.begin_write().unwrap();
        edit(&transaction);
        transaction.commit().unwrap();
    }

    /// Removes one record from each of these tables, while the agent is down.
    pub fn lose_records(&self, tables: &[&str], key: &str) {
        self.edit_state(|state| {
            for name in tables {
                let table = redb::TableDefinition::<&str, &[u8]>::new(name);
                assert!(state.open_table(table).unwrap().remove(key).unwrap().is_some(), "{name}");
            }
        });
    }
}
