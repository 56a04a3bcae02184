//! One schedule's machine, with the real lifecycle on it. The world is also the placer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use piton_driver::Exit;
use piton_lifecycle::{Allocation, Node, Parts, Placement, Saved, SharedGroup, Stop};
use piton_runtime::{Engine, default_hooks};
use piton_spec::config::Config;
use piton_spec::hook::HookSpec;
use piton_spec::id::AllocId;
use piton_state::data_dir::{CsiDir, DataDir, SocketUser};
use piton_state::store::Batch;
use piton_testing::csi_model::{Call, Model, Role};
use piton_volumes::{Expected, LocalClaims};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::disk::Disk;
use crate::driver::FakeDriver;
use crate::plugin::{Parked, Process, Sockets};
use crate::scenario::Scenario;
use crate::{Trace, clock};

/// A timeout is an error that the plugin sends, so the client's own must not come first.
const NEVER: Duration = Duration::from_secs(24 * 3600);

pub struct World {
    pub rng: Rng,
    pub scenario: Scenario,
    pub trace: Trace,
    pub disk: Disk,
    pub driver: Arc<FakeDriver>,
    /// One for each plugin.
    pub models: Vec<Model>,
    pub processes: Vec<Process>,
    pub parked: Vec<Parked>,
    /// One for each job.
    pub slots: Vec<Slot>,
    /// Whether a plugin has given an error on which CSI says to give up.
    pub had_fatal_error: bool,
    sockets: Arc<Sockets>,
    engine: Arc<Engine>,
    boots: u32,
    agent: Option<Agent>,
    dir: TempDir,
}

/// Dropping its runtime ends all its work at once, as `kill -9` does.
struct Agent {
    runtime: Runtime,
    node: Option<Arc<Node>>,
}

#[derive(Default)]
pub struct Slot {
    /// `None` until it is placed.
    pub alloc: Option<Arc<Allocation>>,
    /// The placer's own record, which no crash loses.
    pub is_stopped: bool,
}

impl World {
    pub fn new(seed: u64, engine: Arc<Engine>) -> Self {
        // The lifecycle takes the jitter of restarts from this thread's generator.
        fastrand::seed(seed);
        let mut rng = Rng::with_seed(seed);
        let scenario = Scenario::new(&mut rng);
        let (mut models, mut processes) = (Vec::new(), Vec::new());
        for (plugin, offer) in scenario.plugins.iter().enumerate() {
            models.push(Model::default());
            models[plugin].features = offer.features.clone();
            processes.extend(offer.roles.iter().map(|role| Process::new(plugin, *role)));
        }
        let mut world = Self {
            trace: Trace { lines: scenario.describe(), ..Trace::default() },
            slots: scenario.jobs.iter().map(|_| Slot::default()).collect(),
            rng,
            scenario,
            disk: Disk::default(),
            driver: Arc::default(),
            models,
            processes,
            parked: Vec::new(),
            had_fatal_error: false,
            sockets: Arc::default(),
            engine,
            boots: 0,
            agent: None,
            dir: TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap(),
        };
        world.start_agent();
        (0..world.processes.len()).for_each(|process| world.revive(process));
        (0..world.scenario.volumes.len()).for_each(|volume| world.register(volume));
        world
    }

    pub fn node(&self) -> &Arc<Node> {
        self.agent.as_ref().unwrap().node.as_ref().unwrap()
    }

    fn runtime(&self) -> &Runtime {
        &self.agent.as_ref().unwrap().runtime
    }

    /// Lets this much time pass, and returns when the agent can do no more by itself.
    pub fn run_for(&mut self, time: Duration) {
        clock::advance(time);
        self.runtime().block_on(async { tokio::time::sleep(time).await });
        self.disk.receive();
        for arrival in self.sockets.take_arrivals() {
            let model = &mut self.models[self.processes[arrival.process].plugin];
            let parked = Parked::new(arrival, model);
            let Call { kind, volume_id, .. } = &parked.call;
            // A question about the plugin itself changes nothing.
            if volume_id.is_empty() {
                parked.reply(model);
            } else {
                self.trace.lines.push(format!("    the agent calls {kind:?} {volume_id}"));
                self.parked.push(parked);
            }
        }
    }

    pub fn settle(&mut self) {
        self.run_for(Duration::from_millis(1));
    }

    /// Runs work to its end. `serve` gives it what it needs of the disk and the plugins.
    fn finish<T: Send + 'static>(
        &mut self,
        work: impl Future<Output = T> + Send + 'static,
        serve: fn(&mut Self),
    ) -> T {
        let work = self.runtime().spawn(work);
        while !work.is_finished() {
            self.settle();
            serve(self);
        }
        self.runtime().block_on(work).unwrap()
    }

    fn serve_disk(&mut self) {
        self.disk.write();
        self.disk.acknowledge_from(0);
    }

    fn start_agent(&mut self) {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().start_paused(true).build().unwrap();
        self.agent = Some(Agent { runtime, node: None });
        let (store, mut contents) = self.disk.open();
        let is_used = |hook: &HookSpec| ["csi", "volume"].contains(&&*hook.name);
        let hooks = default_hooks().into_iter().filter(|hook| !is_used(hook));
        let mut config = Config::default();
        config.hooks.extend(hooks.map(|hook| HookSpec { enabled: false, ..hook }));
        config.csi.call_timeout = NEVER;
        config.csi.attach_concurrency = self.scenario.attach_concurrency;
        let parts = Parts {
            data_dir: DataDir::at(self.dir.path()),
            config,
            cache_dir: std::env::current_exe().unwrap().with_file_name("hook-cache"),
            store,
            engine: self.engine.clone(),
            driver: self.driver.clone(),
            connector: self.sockets.clone(),
            claims: Arc::new(LocalClaims),
            clock: clock::now,
            boot_epoch: self.boots.to_string(),
            is_offline: false,
            other_placer: None,
            is_managed: false,
        };
        let saved = Saved::take(&mut contents).unwrap();
        let assemble = async move {
            let (node, saved) = Node::assemble(parts, saved).await.unwrap();
            // A compile takes real time, so none may be left for the middle of a schedule.
            node.hooks.check_all().await.unwrap();
            (node, saved)
        };
        let (node, saved) = self.finish(assemble, Self::serve_disk);
        self.agent.as_mut().unwrap().node = Some(node);
        self.expect_plugins();
        let mut saved: BTreeMap<_, _> =
            saved.into_iter().map(|it| (it.placement.id.clone(), it)).collect();
        for index in 0..self.slots.len() {
            let restored = saved.remove(&alloc_id(index));
            restored.into_iter().for_each(|it| self.start(index, Allocation::new(self.node(), it)));
        }
    }

    pub fn place(&mut self, index: usize) {
        let (job, _) = &self.scenario.jobs[index];
        let group = SharedGroup::of(job, &job.groups[0]);
        let placement = Placement { id: alloc_id(index), ..Placement::new(group, 0, 0) };
        self.disk.apply(placement.put(Batch::of(&*placement.shared)));
        self.start(index, Allocation::new(self.node(), placement));
    }

    fn start(&mut self, index: usize, alloc: Arc<Allocation>) {
        self.slots[index].alloc = Some(alloc.clone());
        if self.slots[index].is_stopped {
            self.stop(index);
        }
        let _entered = self.runtime().enter();
        alloc.start(Vec::new(), || ());
    }

    pub fn stop(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        slot.is_stopped = true;
        slot.alloc.as_ref().unwrap().stop(Stop { reason: "the schedule".into(), next: None });
    }

    fn register(&mut self, index: usize) {
        let volume = &self.scenario.volumes[index];
        self.models[volume.plugin].add_volume(&volume.spec.id, volume.spec.context.clone());
        let (node, spec) = (self.node().clone(), volume.spec.clone());
        let register =
            async move { node.catalog.register(spec, &node.dispatcher.operator()).await };
        let serve = |world: &mut Self| {
            world.serve_disk();
            for parked in std::mem::take(&mut world.parked) {
                let plugin = world.processes[parked.process].plugin;
                parked.reply(&mut world.models[plugin]);
            }
        };
        self.finish(register, serve).unwrap();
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
        self.node().catalog.plugins.expect(expected);
    }

    /// Starts a plugin's process if it is down, and has the agent find it healthy.
    pub fn revive(&mut self, index: usize) {
        let mut candidate = self.processes[index].candidate(&self.node().catalog);
        let process = &mut self.processes[index];
        if !process.is_up() {
            let socket =
                candidate.socket_dir(SocketUser::BehindTheGate).unwrap().join(CsiDir::SOCKET);
            process.start(index, socket, &self.sockets);
        }
        process.probed = true;
        if candidate.is_registered() {
            return candidate.set_unhealthy(None);
        }
        let role = process.role;
        let register = async move {
            candidate.read_identity().await?;
            candidate.read_controller().await?;
            if role != Role::Controller {
                candidate.read_node().await?;
            }
            candidate.register()
        };
        self.finish(register, |_| ()).unwrap();
    }

    /// Kills the agent, and with it the whole host if `reboot` is set. Then the agent starts again.
    pub fn crash(&mut self, reboot: bool) {
        self.agent = None;
        for parked in &mut self.parked {
            parked.abandon(None, &mut self.models[self.processes[parked.process].plugin]);
        }
        if reboot {
            for parked in self.parked.drain(..) {
                let model = &mut self.models[self.processes[parked.process].plugin];
                parked.fail(None, model);
            }
            self.processes.iter_mut().for_each(Process::kill);
            self.models.iter_mut().for_each(Model::reboot);
            self.driver.running().iter().for_each(|process| process.end(Exit::lost()));
            self.boots += 1;
        }
        self.processes.iter_mut().for_each(|process| process.probed = false);
        self.start_agent();
    }
}

impl Drop for World {
    /// A schedule that fails may leave tasks' secrets mounted.
    fn drop(&mut self) {
        let allocs = self.slots.iter().flat_map(|slot| &slot.alloc);
        allocs.for_each(|alloc| alloc.scope().dir.release().unwrap());
    }
}

fn alloc_id(index: usize) -> AllocId {
    AllocId::new(format!("a{index}")).unwrap()
}
