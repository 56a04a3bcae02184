//! Nothing gets stuck, cut short or exhausted.

mod cost;
mod hooks;
mod layers;
mod machines;
mod registries;
mod stops;
mod streams;

use serde_json::json;

use crate::harness::{Agent, Job, Machine, Ran, needs_root, probe, wait_until};

const IDLE: &str = "exec sleep 1000";
const ONCE_MORE: &str = "restart {\nattempts = 1\ndelay = \"1ms\"\n}";
