//! The wasmtime engine, its pool of instances, and the clock that interrupts guests.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::Thread;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};
use wasmtime::component::{Component, Linker};
use wasmtime::{Enabled, InstanceAllocationStrategy, PoolingAllocationConfig, Store};

use crate::call::HookCall;
use crate::capability::extension::Extension;
use crate::capability::{self};
use crate::compile::{self, compiler_config};
use crate::error::LoadError;
use crate::limits::{
    MAX_ARGUMENT_BYTES, MAX_CALLS, MAX_CORE_INSTANCES, MAX_MEMORIES, MAX_TABLE_ELEMENTS, MAX_TABLES,
};
use crate::throttle::Throttle;

/// How long a guest runs before it has to yield.
const TIME_SLICE: Duration = Duration::from_millis(5);

pub struct Engine {
    pub(crate) linker: Linker<HookCall>,
    pub(crate) extensions: Vec<Extension>,
    /// The pool's slots. A call waits for one here, instead of failing to instantiate.
    pub(crate) slots: Semaphore,
    /// By digest.
    components: Mutex<BTreeMap<String, Arc<OnceCell<Component>>>>,
    /// Held during a compile, since one compiler uses every core.
    compiler: tokio::sync::Mutex<()>,
    clock: Arc<Clock>,
    clock_thread: Option<Thread>,
}

fn pool() -> PoolingAllocationConfig {
    let mut pool = PoolingAllocationConfig::new();
    pool.total_component_instances(MAX_CALLS)
        .total_stacks(MAX_CALLS)
        .total_core_instances(MAX_CALLS * MAX_CORE_INSTANCES)
        .total_memories(MAX_CALLS * MAX_MEMORIES)
        .total_tables(MAX_CALLS * MAX_TABLES)
        .max_tables_per_module(MAX_TABLES)
        .max_memories_per_module(MAX_MEMORIES)
        .table_elements(MAX_TABLE_ELEMENTS)
        // A few slots keep their pages, and are reset by hand: that saves most of a call's cost.
        .max_unused_warm_slots(16)
        .linear_memory_keep_resident(4 << 20)
        .table_keep_resident(64 << 10)
        .pagemap_scan(Enabled::Auto);
    pool
}

impl Engine {
    pub fn new(interfaces: &[Extension]) -> Result<Self, LoadError> {
        let mut engine = Self::without_preemption(interfaces)?;
        let (clock, ticked) = (engine.clock.clone(), engine.linker.engine().clone());
        let thread = std::thread::Builder::new().name("piton-hook-clock".into());
        let thread = thread.spawn(move || clock.run(&ticked)).map_err(LoadError::engine)?;
        engine.clock_thread = Some(thread.thread().clone());
        Ok(engine)
    }

    /// Never interrupts a guest, so that real time has no say in the order of calls.
    pub fn without_preemption(interfaces: &[Extension]) -> Result<Self, LoadError> {
        let link = || -> wasmtime::Result<_> {
            let mut pooled = compiler_config();
            pooled.allocation_strategy(InstanceAllocationStrategy::Pooling(pool()));
            let engine = wasmtime::Engine::new(&pooled).or_else(|error| {
                tracing::info!(%error, "no room for the pool of hook instances; allocating on demand");
                wasmtime::Engine::new(&compiler_config())
            })?;
            let mut linker = Linker::new(&engine);
            capability::ALL.iter().try_for_each(|capability| capability.link(&mut linker))?;
            interfaces.iter().try_for_each(|interface| interface.add_to_linker(&mut linker))?;
            Ok(linker)
        };
        Ok(Self {
            linker: link().map_err(LoadError::engine)?,
            extensions: interfaces.into(),
            slots: Semaphore::new(MAX_CALLS as usize),
            components: Default::default(),
            compiler: Default::default(),
            clock: Arc::default(),
            clock_thread: None,
        })
    }

    pub(crate) async fn compile(
        &self,
        cache_dir: &Path,
        digest: &str,
        bytes: &Bytes,
    ) -> wasmtime::Result<Component> {
        let cell = self.components.lock().entry(digest.into()).or_default().clone();
        let load = || compile::load(self.linker.engine(), &self.compiler, cache_dir, digest, bytes);
        cell.get_or_try_init(load).await.cloned()
    }

    pub(crate) fn forget_components_except(&self, digests: &BTreeSet<&str>) {
        self.components.lock().retain(|digest, _| digests.contains(&**digest));
    }

    pub(crate) fn store(&self, call: HookCall) -> Store<HookCall> {
        let mut store = Store::new(self.linker.engine(), call);
        store.limiter(|call| &mut call.limiter);
        store.set_hostcall_fuel(MAX_ARGUMENT_BYTES);
        store.set_epoch_deadline(1);
        store.epoch_deadline_async_yield_and_update(1);
        store
    }

    /// Runs a guest with the clock ticking, so that it yields at the end of each time slice.
    pub(crate) async fn time_slice<T>(
        &self,
        throttle: &Throttle,
        guest: impl Future<Output = T>,
    ) -> T {
        struct Counted<'a>(&'a Clock);
        impl Drop for Counted<'_> {
            fn drop(&mut self) {
                self.0.calls.fetch_sub(1, SeqCst);
            }
        }
        let guest = std::pin::pin!(guest);
        let Some(thread) = &self.clock_thread else { return guest.await };
        self.clock.calls.fetch_add(1, SeqCst);
        let _counted = Counted(&self.clock);
        if !self.clock.wanted.swap(true, SeqCst) {
            thread.unpark();
        }
        throttle.run(guest).await
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.clock.ended.store(true, SeqCst);
        self.clock_thread.iter().for_each(Thread::unpark);
    }
}

#[derive(Default)]
struct Clock {
    calls: AtomicUsize,
    /// Whether a call began since the last tick. It spares a burst of calls a wake-up each.
    wanted: AtomicBool,
    ended: AtomicBool,
}

impl Clock {
    fn run(&self, engine: &wasmtime::Engine) {
        while !self.ended.load(SeqCst) {
            if self.wanted.swap(false, SeqCst) || self.calls.load(SeqCst) > 0 {
                std::thread::sleep(TIME_SLICE);
                engine.increment_epoch();
            } else {
                std::thread::park();
            }
        }
    }
}
