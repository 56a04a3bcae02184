//! The wasmtime engine, its pool of instances, and the clock that interrupts guests.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread::Thread;
use std::time::Duration;

use tokio::sync::Semaphore;
use wasmtime::component::Linker;
use wasmtime::{Config, Enabled, Engine, InstanceAllocationStrategy, PoolingAllocationConfig};

use super::call::HookCall;
use super::extension::Interface;
use super::host;
use super::limits::{MAX_CALLS, MAX_CORE_INSTANCES, MAX_MEMORIES, MAX_TABLE_ELEMENTS, MAX_TABLES};

/// How long a guest runs before it has to yield.
const TIME_SLICE: Duration = Duration::from_millis(5);

pub struct Runtime {
    pub engine: Engine,
    pub linker: Linker<HookCall>,
    /// The pool's slots. A call waits for one here, instead of failing to instantiate.
    pub slots: Semaphore,
    /// One compiler runs at a time: it uses every core, and blocks often share a component.
    pub compiling: tokio::sync::Mutex<()>,
    pub http: Arc<OnceLock<Result<reqwest::Client, String>>>,
    clock: Arc<Clock>,
    clock_thread: Thread,
}

/// The settings that machine code depends on, which the compiling process must share.
pub fn compiler_config() -> Config {
    let mut config = Config::new();
    config.epoch_interruption(true).concurrency_support(false).native_unwind_info(false);
    config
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

impl Runtime {
    pub fn new(interfaces: &[Interface]) -> wasmtime::Result<Self> {
        let mut pooled = compiler_config();
        pooled.allocation_strategy(InstanceAllocationStrategy::Pooling(pool()));
        let engine = Engine::new(&pooled).or_else(|error| {
            tracing::info!(%error, "no room for the pool of hook instances; allocating on demand");
            Engine::new(&compiler_config())
        })?;
        let mut linker = Linker::new(&engine);
        host::add_to_linker(&mut linker)?;
        interfaces.iter().try_for_each(|interface| interface.add_to_linker(&mut linker))?;

        let clock = Arc::<Clock>::default();
        let ticking = (clock.clone(), engine.clone());
        let thread = std::thread::Builder::new().name("piton-hook-clock".into());
        let clock_thread = thread.spawn(move || ticking.0.run(&ticking.1))?.thread().clone();
        let slots = Semaphore::new(MAX_CALLS as usize);
        let (compiling, http) = Default::default();
        Ok(Self { engine, linker, slots, compiling, http, clock, clock_thread })
    }

    /// Keeps the clock ticking until the guard is dropped.
    pub fn keep_time(&self) -> impl Drop + use<'_> {
        struct Guard<'a>(&'a Clock);
        impl Drop for Guard<'_> {
            fn drop(&mut self) {
                self.0.calls.fetch_sub(1, SeqCst);
            }
        }
        self.clock.calls.fetch_add(1, SeqCst);
        if !self.clock.wanted.swap(true, SeqCst) {
            self.clock_thread.unpark();
        }
        Guard(&self.clock)
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.clock.ended.store(true, SeqCst);
        self.clock_thread.unpark();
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
    fn run(&self, engine: &Engine) {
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
