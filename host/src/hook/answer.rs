//! How a call ended, in words that are fit to store and show.

use std::time::Duration;

use wasmtime::{Trap, WasmBacktrace};

use super::call::{Effects, HookCall};
use super::host::{self, Error};
use super::limits::{clip, clip_start};
use crate::spec::secret::redact;
use crate::spec::units::format_duration;
use crate::volumes::Wake;

pub enum Answer {
    Done(Effects),
    Retry {
        reason: String,
        delay: Duration,
        wakes: Vec<Wake>,
    },
    /// `detail` holds the guest's stderr and backtrace, if there are any.
    Failed {
        cause: String,
        detail: String,
        recoverable: bool,
    },
}

#[derive(Debug, thiserror::Error)]
#[error("it timed out after {}; raise `timeout` in its hook block if it needs longer", format_duration(*.0))]
pub struct TimedOut(pub Duration);

pub fn answer(call: &mut HookCall, outcome: wasmtime::Result<Result<(), Error>>) -> Answer {
    for why in call.http.1.take_refusals() {
        call.refusal(why);
    }
    let [stdout, stderr] = call.output.take().map(|text| redact(&text, &call.hidden));
    if !stdout.is_empty() || !stderr.is_empty() {
        tracing::info!(stdout, stderr, "hook output");
    }
    let mut detail = String::new();
    if !stderr.trim().is_empty() {
        detail = format!("\nstderr:\n{}", clip_start(stderr.trim_end()));
    }
    let (cause, recoverable) = match outcome {
        Ok(Ok(())) => return Answer::Done(std::mem::take(&mut call.effects)),
        Ok(Err(Error::Retry(retry))) => {
            let delay = Duration::from_millis(retry.delay_ms.into());
            let wakes = std::mem::take(&mut call.wakes);
            return Answer::Retry { reason: call.presentable(&retry.reason), delay, wakes };
        }
        Ok(Err(Error::Failed(cause))) => (cause, false),
        Ok(Err(Error::Recoverable(cause))) => (cause, true),
        Err(error) => {
            if let Some(backtrace) = error.downcast_ref::<WasmBacktrace>() {
                detail += &format!("\n{}", clip(&backtrace.to_string()));
            }
            let cause = match error.downcast_ref::<Trap>() {
                Some(Trap::StackOverflow) => "it overflowed its stack".into(),
                Some(trap) => format!("it trapped: {trap}"),
                None => error.root_cause().to_string(),
            };
            (cause, error.is::<TimedOut>())
        }
    };
    let mut cause = call.presentable(&cause);
    // WASI answers a path that was not granted as it does a missing file, so the hook cannot know.
    // But a path that a command names is the task's, and no grant bears on it.
    if let Some(need) = host::files::missing_grant(&[&cause, &stderr], &call.hook.definition.grants)
        && !cause.contains("grant {")
        && !call.ran_command
    {
        cause += &format!(" (if it needs that path: {need})");
    }
    Answer::Failed { cause, detail, recoverable }
}
