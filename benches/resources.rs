//! Times a read of hook resources under `ArcSwap`, which the agent uses, beside two locks.
//!
//! A read is what a hook's `read` and `get` do on the host: take a snapshot of the map, and look up
//! one key. The busy writer copies the map and swaps it in, with no wait for the disk.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::time::Instant;

use arc_swap::ArcSwap;
use bytes::Bytes;

type Map = Arc<BTreeMap<String, Bytes>>;

const BATCHES: usize = 20_000;
const READS_PER_BATCH: u32 = 100;

/// The mean time of a read in the median batch, and in the batch at the 99th percentile.
fn nanos_per_read(
    read: &(impl Fn() -> Map + Sync),
    write: Option<&(dyn Fn(Map) + Sync)>,
) -> String {
    let done = AtomicBool::new(false);
    let mut batches = std::thread::scope(|scope| {
        scope.spawn(|| {
            while let Some(write) = write.filter(|_| !done.load(Ordering::Relaxed)) {
                write(Arc::new(BTreeMap::clone(&read())));
            }
        });
        let batch = |_| {
            let start = Instant::now();
            (0..READS_PER_BATCH).for_each(|_| _ = black_box(read().get(black_box("hook/3"))));
            (start.elapsed() / READS_PER_BATCH).as_nanos()
        };
        let batches: Vec<_> = (0..BATCHES).map(batch).collect();
        done.store(true, Ordering::Relaxed);
        batches
    });
    batches.sort_unstable();
    format!("{} ({})", batches[BATCHES / 2], batches[BATCHES * 99 / 100])
}

fn report(name: &str, read: impl Fn() -> Map + Sync, write: impl Fn(Map) + Sync) {
    println!("{name}\t{}\t{}", nanos_per_read(&read, None), nanos_per_read(&read, Some(&write)));
}

fn main() {
    let map: Map =
        Arc::new((0..8).map(|key| (format!("hook/{key}"), Bytes::from(vec![0; 200]))).collect());
    println!("Cell\tNo writer (ns)\tBusy writer (ns)");
    let swap = ArcSwap::new(map.clone());
    report("`ArcSwap`", || swap.load_full(), |map| swap.store(map));
    let mutex = Mutex::new(map.clone());
    let lock = || mutex.lock().unwrap_or_else(PoisonError::into_inner);
    // The old map is freed after the lock is let go, as `ArcSwap` frees it outside of any.
    report("`Mutex`", || lock().clone(), |mut map| std::mem::swap(&mut *lock(), &mut map));
    let shared = RwLock::new(map);
    let read = || shared.read().unwrap_or_else(PoisonError::into_inner).clone();
    let write = || shared.write().unwrap_or_else(PoisonError::into_inner);
    report("`RwLock`", read, |mut map| std::mem::swap(&mut *write(), &mut map));
}
