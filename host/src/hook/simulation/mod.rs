//! The real catalog, store and `csi` component against a model plugin, under seeded faults.
//!
//! Only one hook call runs at a time, until it answers or is parked inside the plugin. Then the
//! seed picks the next move, so a seed replays its schedule exactly. `PITON_SIM_SEEDS=A..B` picks
//! the seeds, and `PITON_SIM_TRACE=1` prints every schedule.
//!
//! The plugin makes directories instead of mounts, and a timeout is an error that it sends while it
//! goes on working. No clock decides anything.

mod agent;
mod checks;
#[expect(dead_code, reason = "the end-to-end tests use the rest")]
#[path = "../../../../tests/e2e/scripted/model/mod.rs"]
mod model;
mod moves;
mod plugin;
mod scenario;
#[path = "../../../../tests/e2e/scripted/wire.rs"]
mod wire;
mod world;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::Hooks;
use crate::proto::csi;
use world::World;

const QUICK_SEEDS: Range<u64> = 0..64;

/// The promise that was broken, if any.
type Verdict = Result<(), String>;

/// What happened in one schedule.
#[derive(Debug, Default, PartialEq)]
struct Trace {
    lines: Vec<String>,
    /// How often each kind of move was made.
    moves: BTreeMap<&'static str, u64>,
}

/// Plays one schedule. `hooks` passes the engine and the compiled hook on to the next.
async fn play(seed: u64, hooks: &mut Option<Arc<Hooks>>) -> (Trace, Verdict) {
    let mut world = World::new(seed, hooks.take()).await;
    let verdict = world.play().await;
    let (trace, reusable) = world.finish().await;
    *hooks = Some(reusable);
    (trace, verdict)
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("PITON_SIM_SEEDS").ok()?;
    let parse = || text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    Some(parse().filter(|it| !it.is_empty()).expect("PITON_SIM_SEEDS must look like 7..8"))
}

#[tokio::test]
async fn volumes_stay_safe_and_end_clean_under_random_faults() {
    let seeds = chosen_seeds().unwrap_or(QUICK_SEEDS);
    let (mut hooks, mut moves, mut failed) = (None, BTreeMap::<_, u64>::new(), Vec::new());
    for seed in seeds.clone() {
        let (trace, verdict) = play(seed, &mut hooks).await;
        if verdict.is_err() && failed.is_empty() || std::env::var_os("PITON_SIM_TRACE").is_some() {
            println!("{}", trace.lines.join("\n"));
        }
        if let Err(broken) = verdict {
            println!("PITON_SIM_SEEDS={seed}..{} fails: {broken}", seed + 1);
            failed.push(seed);
        }
        trace.moves.into_iter().for_each(|(kind, count)| *moves.entry(kind).or_default() += count);
        if (seed + 1) % 500 == 0 || seed + 1 == seeds.end {
            let (done, total) = (seeds.start..seed + 1, moves.values().sum::<u64>());
            println!("seeds {done:?}: {} failed, {total} moves: {moves:?}", failed.len());
        }
    }
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}

#[tokio::test]
async fn a_seed_gives_the_same_trace_twice() {
    let mut hooks = None;
    let mut earlier = None;
    for seed in 0..6 {
        let first = play(seed, &mut hooks).await;
        assert_eq!(first, play(seed, &mut hooks).await, "seed {seed}");
        assert_ne!(Some(&first), earlier.as_ref());
        earlier = Some(first);
    }
}
