//! The real lifecycle, catalog and `csi` and `volume` components, under seeded faults. The clock,
//! the driver, the store and the plugin are fakes.
//!
//! After each move the agent runs, on one thread, until it can do no more by itself. Then the seed
//! picks the next move, so a seed replays its schedule exactly. `PITON_SIM_SEEDS=A..B` picks the
//! seeds, and `PITON_SIM_TRACE=1` prints every schedule.
//!
//! The plugin makes directories instead of mounts, and a timeout is an error that it sends while it
//! goes on working.
#![allow(clippy::unwrap_used, reason = "a helper fails its test by panicking")]

mod checks;
mod clock;
mod disk;
mod driver;
mod managed;
mod moves;
mod plugin;
mod scenario;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use piton_runtime::Engine;
use piton_testing::namespace::in_private_mounts;
use world::World;

const QUICK_SEEDS: Range<u64> = 0..64;

/// The fake clock stands still while the agent is busy, so only real time ends an agent that spins.
const HANG_LIMIT: Duration = Duration::from_secs(120);

/// The promise that was broken, if any.
type Verdict = Result<(), String>;

/// What happened in one schedule.
#[derive(Debug, Default, PartialEq)]
struct Trace {
    lines: Vec<String>,
    /// How often each kind of move was made.
    moves: BTreeMap<&'static str, u64>,
}

fn engine() -> Arc<Engine> {
    piton_os::sync::BLOCK_IN_PLACE.set(true);
    Arc::new(Engine::without_preemption(&[]).unwrap())
}

fn play(seed: u64, engine: &Arc<Engine>) -> (Trace, Verdict) {
    let (_playing, ended) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        if ended.recv_timeout(HANG_LIMIT) == Err(mpsc::RecvTimeoutError::Timeout) {
            eprintln!("PITON_SIM_SEEDS={seed}..{} fails: the agent spins", seed + 1);
            std::process::exit(1);
        }
    });
    let mut world = World::new(seed, engine.clone());
    let verdict = world.play();
    (std::mem::take(&mut world.trace), verdict)
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("PITON_SIM_SEEDS").ok()?;
    let parse = || text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    Some(parse().filter(|it| !it.is_empty()).expect("PITON_SIM_SEEDS must look like 7..8"))
}

#[test]
fn volumes_stay_safe_and_end_clean_under_random_faults() {
    in_private_mounts(|| {
        let seeds = chosen_seeds().unwrap_or(QUICK_SEEDS);
        let (engine, mut moves, mut failed) = (engine(), BTreeMap::<_, u64>::new(), Vec::new());
        for seed in seeds.clone() {
            let (trace, verdict) = play(seed, &engine);
            if verdict.is_err() && failed.is_empty()
                || std::env::var_os("PITON_SIM_TRACE").is_some()
            {
                eprintln!("{}", trace.lines.join("\n"));
            }
            if let Err(broken) = verdict {
                eprintln!("PITON_SIM_SEEDS={seed}..{} fails: {broken}", seed + 1);
                failed.push(seed);
            }
            trace
                .moves
                .into_iter()
                .for_each(|(kind, count)| *moves.entry(kind).or_default() += count);
            if (seed + 1) % 500 == 0 || seed + 1 == seeds.end {
                let (done, total) = (seeds.start..seed + 1, moves.values().sum::<u64>());
                eprintln!("seeds {done:?}: {} failed, {total} moves: {moves:?}", failed.len());
            }
        }
        assert!(failed.is_empty(), "these seeds fail: {failed:?}");
    });
}

#[test]
fn a_seed_gives_the_same_trace_twice() {
    in_private_mounts(|| {
        let engine = engine();
        let mut earlier = None;
        for seed in 0..12 {
            let first = play(seed, &engine);
            assert_eq!(first, play(seed, &engine), "seed {seed}");
            assert_ne!(Some(&first), earlier.as_ref());
            earlier = Some(first);
        }
    });
}
