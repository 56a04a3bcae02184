//! How a call ended, in words that are fit to store and show.

use std::time::Duration;

use piton_spec::units::format_duration;
use piton_volumes::Wake;
use wasmtime::{Trap, WasmBacktrace};

use crate::call::{Effects, HookCall};
use crate::capability;
use crate::limits::{clip, clip_start};
use crate::types::Error;

pub enum Answer {
    Done(Box<Effects>),
    Retry { reason: String, delay: Duration, wakes: Vec<Wake> },
    Failed(Fault),
}

pub struct Fault {
    pub cause: String,
    /// The guest's stderr and backtrace, if there are any.
    pub detail: String,
    pub recoverable: bool,
}

impl Fault {
    pub fn fatal(cause: String) -> Self {
        Self { cause, detail: String::new(), recoverable: false }
    }

    pub fn recoverable(cause: String) -> Self {
        Self { cause, detail: String::new(), recoverable: true }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it timed out after {}; raise `timeout` in its hook block if it needs longer", format_duration(*.0))]
pub struct TimedOut(pub Duration);

pub fn answer(call: &mut HookCall, outcome: wasmtime::Result<Result<(), Error>>) -> Answer {
    capability::ALL.iter().for_each(|capability| capability.finish(call));
    let [stdout, stderr] = call.output.take().map(|text| call.redact_for_display(&text));
    if !stdout.is_empty() || !stderr.is_empty() {
        tracing::info!(stdout, stderr, "hook output");
    }
    let mut detail = String::new();
    if !stderr.trim().is_empty() {
        detail = format!("\nstderr:\n{}", clip_start(stderr.trim_end()));
    }
    let (cause, recoverable) = match outcome {
        Ok(Ok(())) => return Answer::Done(std::mem::take(&mut call.effects).into()),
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
                Some(Trap::UnreachableCodeReached) if let Some(line) = last_words(&stderr) => {
                    format!("it aborted: {line}")
                }
                Some(trap) => format!("it trapped: {trap}"),
                None => error.root_cause().to_string(),
            };
            (cause, error.is::<TimedOut>())
        }
    };
    let mut cause = call.presentable(&cause);
    let remark = call.wordless_refusal.take().filter(|why| !cause.contains(why));
    let remark =
        remark.or_else(|| capability::ALL.iter().find_map(|it| it.explain(call, &cause, &stderr)));
    if let Some(remark) = remark.or_else(|| call.tape.advice()) {
        cause += &format!(" ({remark})");
    }
    Answer::Failed(Fault { cause, detail, recoverable })
}

/// A runtime prints why it gives up, perhaps adds a note on backtraces, and then traps.
fn last_words(stderr: &str) -> Option<String> {
    let mut lines = stderr.lines().map(str::trim);
    // Go follows its words with a trace, whose places are relative where they are the hook's own.
    if let Some(words) =
        lines.clone().find(|line| line.starts_with("panic: ") || line.starts_with("fatal error: "))
    {
        let place = lines.filter_map(|line| line.split(' ').next()).find(|it| {
            it.contains(".go:") && !it.starts_with(['/', '$']) && !it.starts_with("runtime/")
        });
        return Some(place.map_or(words.into(), |it| format!("{words} ({it})")));
    }
    lines.rfind(|line| !line.is_empty() && !line.starts_with("note: ")).map(Into::into)
}
