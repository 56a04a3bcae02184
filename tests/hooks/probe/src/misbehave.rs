//! Actions that the agent's limits must stop.

use std::hint::black_box;

use piton_hook::{Result, hook_resources};

use crate::action::Action;
use crate::perform::say;

pub fn spin() -> ! {
    loop {
        black_box(());
    }
}

pub fn exhaust_memory() -> ! {
    loop {
        black_box(vec![1u8; 1 << 20].leak());
    }
}

/// The work after the call keeps the optimiser from making a loop of it.
pub fn overflow_stack(depth: u64) -> u64 {
    if depth == u64::MAX { depth } else { black_box(overflow_stack(black_box(depth + 1))) }
}

pub fn flood(action: &Action) -> Result {
    let line = "x".repeat(1023);
    action.rounds().try_for_each(|_| say(&action.name, &line))
}

pub fn leak_handles(action: &Action) -> Result {
    action.rounds().try_for_each(|_| hook_resources::read().map(std::mem::forget))
}
