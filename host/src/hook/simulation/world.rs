//! One schedule's machine, and what the runner and the plugin supervisor would do on it.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures::FutureExt;
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio::task::{JoinHandle, unconstrained};

use super::agent::{Agent, Progress};
use super::model::{Call, Model, Role};
use super::plugin::{Arrival, Parked, Process};
use super::scenario::{Scenario, Use};
use super::{Trace, Verdict};
use crate::hook::answer::Answer;
use crate::hook::invoke::Attempt;
use crate::hook::{AllocScope, Hooks, Point, Subject};
use crate::store::Batch;
use crate::sync::Unpoisoned;
use crate::volumes::{Expected, VolumeError, Wake};

/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(300);

/// A lock can hold one stale wake-up, and a call may try two locks.
const MAX_CALLS_AT_ONCE: u32 = 4;

pub struct World {
    pub rng: Rng,
    pub scenario: Scenario,
    pub trace: Trace,
    pub dir: TempDir,
    /// One for each plugin.
    pub models: Vec<Model>,
    pub processes: Vec<Process>,
    pub parked: Vec<Parked>,
    pub allocs: Vec<Alloc>,
    agent: Option<Agent>,
    arrivals: (mpsc::UnboundedSender<Arrival>, mpsc::UnboundedReceiver<Arrival>),
}

pub struct Alloc {
    pub scope: Arc<AllocScope>,
    pub progress: Progress,
    /// Whether its task runs, which no crash of the agent changes.
    pub running: bool,
    /// Whether it was told to stop or its task exited, neither of which a crash loses.
    pub stopped: bool,
    /// Whether the plugin gave its current call an error on which CSI says to give up.
    pub may_fail: bool,
    pub call: Option<JoinHandle<Answer>>,
    /// What would end its wait early.
    wakes: Vec<Wake>,
}

impl Alloc {
    /// The point that the runner would call next.
    pub fn due(&self) -> Option<Point> {
        match self.progress {
            _ if self.call.is_some() => None,
            Progress { released: true, .. } => None,
            Progress { ended: true, .. } => Some(Point::Postrun),
            Progress { prepared, .. } => (!prepared).then_some(Point::Prerun),
        }
    }
}

impl World {
    pub async fn new(seed: u64, hooks: Option<Arc<Hooks>>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let scenario = Scenario::new(&mut rng);
        let dir = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
        let (mut agent, _) = Agent::open(dir.path(), hooks, false).await;
        let (mut models, mut processes) = (Vec::new(), Vec::new());
        for (plugin, offer) in scenario.plugins.iter().enumerate() {
            models.push(Model::default());
            models[plugin].features = offer.features.clone();
            processes.extend(offer.roles.iter().map(|role| Process::new(plugin, *role)));
        }
        let allocs = scenario.jobs.iter().enumerate().map(|(index, (job, _))| Alloc {
            scope: agent.scope(index, job),
            progress: Progress { index, ..Progress::default() },
            running: false,
            stopped: false,
            may_fail: false,
            call: None,
            wakes: Vec::new(),
        });
        let (allocs, agent) = (allocs.collect(), Some(agent));
        let trace = Trace { lines: scenario.describe(), ..Trace::default() };
        let (parked, arrivals) = (Vec::new(), mpsc::unbounded_channel());
        let mut world =
            Self { rng, scenario, trace, dir, models, processes, parked, allocs, agent, arrivals };
        world.expect_plugins();
        for process in 0..world.processes.len() {
            world.revive(process).await;
        }
        world.register_volumes().await;
        world
    }

    pub fn agent(&self) -> &Agent {
        self.agent.as_ref().unwrap()
    }

    pub async fn finish(mut self) -> (Trace, Arc<Hooks>) {
        let hooks = self.kill_agent().await;
        for process in &mut self.processes {
            process.kill().await;
        }
        (self.trace, hooks)
    }

    async fn register_volumes(&mut self) {
        for index in 0..self.scenario.volumes.len() {
            let disk = &self.scenario.volumes[index];
            self.models[disk.plugin].add_volume(&disk.spec.id, disk.spec.context.clone());
            let (catalog, spec) = (self.agent().catalog().clone(), disk.spec.clone());
            let caller = self.agent().hooks.operator();
            self.without_faults(catalog.register(spec, &caller)).await.unwrap();
        }
    }

    fn expect_plugins(&self) {
        let mut expected = BTreeMap::<_, Expected>::new();
        for process in &self.processes {
            let counts = expected.entry(process.plugin_id()).or_default();
            match process.role {
                Role::Node => counts.nodes += 1,
                Role::Controller => counts.controllers += 1,
                Role::Monolith => counts.monoliths += 1,
            }
        }
        self.agent().catalog().plugins.expect(expected);
    }

    /// Starts a plugin's process if it is down, and has the agent find it healthy.
    pub async fn revive(&mut self, index: usize) {
        let mut candidate = self.processes[index].candidate(self.agent().catalog());
        let process = &mut self.processes[index];
        if !process.is_up() {
            let dir = candidate.socket_dir(crate::data_dir::SocketUser::BehindTheGate).unwrap();
            process.start(index, &dir, self.arrivals.0.clone());
        }
        process.probed = true;
        if candidate.is_registered() {
            return candidate.set_unhealthy(None);
        }
        let role = process.role;
        let register = async {
            candidate.read_identity().await?;
            candidate.read_controller().await?;
            if role != Role::Controller {
                candidate.read_node().await?;
            }
            candidate.register()
        };
        self.without_faults(register).await.unwrap();
    }

    async fn without_faults<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                output = &mut work => return output,
                Some(arrival) = self.arrivals.1.recv() => {
                    let model = &mut self.models[self.processes[arrival.process].plugin];
                    Parked::new(arrival, None, model).reply(model);
                }
            }
        }
    }

    /// Calls again at once if what the hook waits for has already happened, as the runner would.
    pub async fn call_hook(&mut self, index: usize) -> Verdict {
        for _ in 0..MAX_CALLS_AT_ONCE {
            self.call_hook_once(index).await?;
            let woken = |wake: Wake| unconstrained(wake).now_or_never().is_some();
            if !self.allocs[index].wakes.drain(..).any(woken) {
                return Ok(());
            }
        }
        Err(format!("a{index} wakes itself, and spins"))
    }

    async fn call_hook_once(&mut self, index: usize) -> Verdict {
        let (hooks, alloc) = (self.agent().hooks.clone(), &mut self.allocs[index]);
        let (point, subject) = (alloc.due().unwrap(), Subject::Alloc(alloc.scope.clone()));
        (alloc.may_fail, alloc.wakes) = (false, Vec::new());
        alloc.call = Some(tokio::spawn(async move {
            let attempt = Attempt { number: 0, in_background: false };
            hooks.invoke(&hooks.list()[0], point, &subject, attempt).await
        }));
        self.run_hook(index).await
    }

    /// Lets the agent act on the end of a CSI call.
    pub async fn resume(&mut self, alloc: Option<usize>, call: &Call) -> Verdict {
        if let Some(alloc) = alloc {
            return self.run_hook(alloc).await;
        }
        // The hook's call is gone, so the end of its step shows only in the volume's lock.
        let disk = self.scenario.volumes.iter().find(|disk| call.is_for(&disk.spec.id)).unwrap();
        while let Err(VolumeError::Busy(_, Some(wake))) =
            self.agent().catalog().try_lock(&disk.spec.key(), crate::volumes::Lane::Setup)
        {
            tokio::time::timeout(PATIENCE, wake).await.map_err(|_| "a lock is never freed")?;
        }
        Ok(())
    }

    /// Runs a hook's call until it answers or is parked.
    async fn run_hook(&mut self, index: usize) -> Verdict {
        let answer = tokio::select! {
            answer = self.allocs[index].call.as_mut().unwrap() => answer.unwrap(),
            Some(arrival) = self.arrivals.1.recv() => {
                let model = &mut self.models[self.processes[arrival.process].plugin];
                let parked = Parked::new(arrival, Some(index), model);
                let Call { kind, volume_id, .. } = &parked.call;
                self.trace.lines.push(format!("    a{index} calls {kind:?} {volume_id}"));
                self.parked.push(parked);
                return Ok(());
            }
            () = tokio::time::sleep(PATIENCE) => return Err(format!("a{index} hangs")),
        };
        let crowded = self.may_deadlock(index);
        let alloc = &mut self.allocs[index];
        alloc.call = None;
        let said = match answer {
            Answer::Retry { reason, wakes, .. } => {
                alloc.wakes = wakes;
                format!("waits: {reason}")
            }
            Answer::Done(_) if alloc.progress.ended => {
                self.update(index, |progress| progress.released = true);
                "is released".into()
            }
            Answer::Done(_) => {
                alloc.running = true;
                self.update(index, |progress| progress.prepared = true);
                "runs".into()
            }
            Answer::Failed { cause, .. }
                if (alloc.may_fail || crowded && cause.contains("wait for more"))
                    && !alloc.running
                    && !alloc.progress.ended =>
            {
                self.update(index, |progress| progress.ended = true);
                format!("fails: {cause}")
            }
            Answer::Failed { cause, detail, .. } => {
                return Err(format!("a{index} fails for no good reason: {cause}{detail}"));
            }
        };
        self.trace.lines.push(format!("    a{index} {said}"));
        Ok(())
    }

    /// Whether it uses a plugin with a volume limit, while some allocation that has yet to run
    /// needs several volumes. Only then can waits form a ring, which one of them must leave.
    fn may_deadlock(&self, index: usize) -> bool {
        let Scenario { plugins, volumes, jobs } = &self.scenario;
        let limited = |used: &Use| plugins[volumes[used.volume].plugin].features.max_volumes > 0;
        let mut waiting =
            self.allocs.iter().zip(jobs).filter(|(it, _)| !it.running && !it.progress.ended);
        jobs[index].1.iter().any(limited) && waiting.any(|(_, (_, uses))| uses.len() > 1)
    }

    pub async fn stop(&mut self, index: usize) {
        self.drop_call(index).await;
        (self.allocs[index].running, self.allocs[index].stopped) = (false, true);
        self.update(index, |progress| progress.ended = true);
    }

    async fn drop_call(&mut self, index: usize) {
        if let Some(call) = self.allocs[index].call.take() {
            call.abort();
            _ = call.await;
        }
        self.parked.iter_mut().for_each(|parked| _ = parked.alloc.take_if(|it| *it == index));
    }

    fn update(&mut self, index: usize, change: impl FnOnce(&mut Progress)) {
        change(&mut self.allocs[index].progress);
        let Alloc { scope, progress, .. } = &self.allocs[index];
        scope.condition.locked().ended = progress.ended;
        self.agent().catalog().set_leaving(&scope.id, progress.ended && !progress.released);
        self.agent().store().commit_later(Batch::of(progress));
    }

    async fn kill_agent(&mut self) -> Arc<Hooks> {
        for index in 0..self.allocs.len() {
            self.drop_call(index).await;
        }
        let hooks = self.agent.take().unwrap().kill().await;
        for parked in &mut self.parked {
            parked.abandon(None, &mut self.models[self.processes[parked.process].plugin]);
        }
        hooks
    }

    /// Kills the agent, and with it the whole host if `reboot` is set. Then the agent starts again.
    pub async fn crash(&mut self, reboot: bool) {
        let hooks = self.kill_agent().await;
        if reboot {
            for parked in self.parked.drain(..) {
                let model = &mut self.models[self.processes[parked.process].plugin];
                parked.fail(None, model);
            }
            for process in &mut self.processes {
                process.kill().await;
            }
            self.models.iter_mut().for_each(Model::reboot);
            self.allocs.iter_mut().for_each(|alloc| alloc.running = false);
        }
        let (agent, saved) = Agent::open(self.dir.path(), Some(hooks), reboot).await;
        self.agent = Some(agent);
        self.processes.iter_mut().for_each(|process| process.probed = false);
        self.expect_plugins();
        for (index, (job, _)) in self.scenario.jobs.iter().enumerate() {
            let alloc = &mut self.allocs[index];
            alloc.scope = self.agent.as_mut().unwrap().scope(index, job);
            let saved = saved.iter().find(|it| it.index == index).cloned();
            alloc.progress = saved.unwrap_or(Progress { index, ..Progress::default() });
        }
        for index in 0..self.allocs.len() {
            let stopped = self.allocs[index].stopped;
            self.update(index, |progress| progress.ended |= stopped);
        }
    }
}
