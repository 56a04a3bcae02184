//! Limits that keep a small file from asking for much memory or time.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::error::{Problem, Result, refuse};

/// The most that one value may weigh.
const MAX_VALUE_BYTES: usize = 4 << 20;
/// The most that all of a file's values may weigh together, intermediate ones included.
const MAX_TOTAL_BYTES: usize = 32 << 20;
/// How deeply a value may nest. Values are copied and dropped by recursion.
const MAX_VALUE_DEPTH: usize = 64;
/// For what weight does not foresee, such as a slow regular expression.
const MAX_TIME: Duration = Duration::from_secs(20);

/// What a value weighs, apart from its contents.
pub const NODE_BYTES: usize = size_of::<Value>();
/// What a map's first tree node adds to that.
const MAP_BYTES: usize = 512;

pub struct Budget {
    spent_bytes: usize,
    started: Instant,
}

impl Budget {
    pub fn new() -> Self {
        Self { spent_bytes: 0, started: Instant::now() }
    }

    /// Once this has failed it always fails, so `try()` cannot get past it.
    pub fn spend(&mut self, at: usize, bytes: usize) -> Result<()> {
        self.spent_bytes = self.spent_bytes.saturating_add(bytes);
        if self.spent_bytes > MAX_TOTAL_BYTES || self.started.elapsed() > MAX_TIME {
            refuse!(at, "the file expands to too much", "use smaller loops and ranges");
        }
        Ok(())
    }

    pub fn spend_on(&mut self, at: usize, value: &Value) -> Result<()> {
        let Some(bytes) = weight(value, MAX_VALUE_DEPTH) else {
            refuse!(
                at,
                "this value is nested more than {MAX_VALUE_DEPTH} levels deep",
                "flatten it"
            );
        };
        self.spend(at, bytes)?;
        fits(bytes, 1).map_err(|cause| Problem::new(at, cause, "build a smaller one"))
    }
}

/// For functions that multiply their input, to ask before they allocate.
pub fn fits(count: usize, each_bytes: usize) -> Result<(), String> {
    if count.saturating_mul(each_bytes) > MAX_VALUE_BYTES {
        return Err(format!("the value is larger than {} MiB", MAX_VALUE_BYTES >> 20));
    }
    Ok(())
}

/// Roughly the memory that a value takes, for one that the budget has already admitted.
pub fn size(value: &Value) -> usize {
    weight(value, MAX_VALUE_DEPTH).unwrap_or(MAX_VALUE_BYTES)
}

fn weight(value: &Value, levels: usize) -> Option<usize> {
    let inner = |value| weight(value, levels.checked_sub(1)?);
    let contents = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(inner).sum::<Option<_>>()?,
        Value::Object(map) => {
            let entries = map.iter().map(|(key, value)| Some(key.len() + inner(value)?));
            MAP_BYTES + entries.sum::<Option<usize>>()?
        }
        _ => 0,
    };
    Some(NODE_BYTES + contents)
}
