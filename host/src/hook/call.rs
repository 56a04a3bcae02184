//! The host's side of one call.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use wasmtime::component::ResourceTable;
use wasmtime_wasi::WasiCtx;
use wasmtime_wasi_http::WasiHttpCtx;

use super::Hooks;
use super::grant::Need;
use super::host::Error;
use super::host::files::Root;
use super::host::http::Outgoing;
use super::host::output::Output;
use super::limits::{Limiter, MAX_HANDLES, MAX_HEAVY_HANDLES, MAX_OUTPUT_BYTES, clip};
use super::load::Hook;
use super::outputs::Outputs;
use super::point::Point;
use super::scope::{AllocScope, Subject, TaskScope};
use crate::report::{Event, EventKind, Spans};
use crate::spec::secret::{Secret, Secrets, redact};
use crate::volumes::Wake;

/// One call of a hook: the data of its wasmtime store.
pub struct HookCall {
    pub(super) hooks: Arc<Hooks>,
    pub(super) hook: Arc<Hook>,
    pub(super) point: Point,
    pub(super) subject: Subject,
    pub(super) attempt: u32,
    /// Whether nobody waits for this call, so that nobody could use its outputs.
    pub(super) in_background: bool,
    pub(super) effects: Effects,
    /// What may end the wait early, if the hook answers "retry".
    pub(super) wakes: Vec<Wake>,
    pub(super) spans: Spans,
    /// Text that must not appear in anything that this call reports.
    pub(super) hidden: Vec<Secret>,
    pub(super) output: Output,
    pub(super) roots: Vec<Root>,
    pub(super) holds_volume: bool,
    pub(super) ran_command: bool,
    pub(super) heavy_handles: u32,
    pub(super) table: ResourceTable,
    pub(super) limiter: Limiter,
    pub(super) wasi: WasiCtx,
    pub(super) http: (WasiHttpCtx, Outgoing),
    last_refusal: Option<String>,
}

/// What a call asked for, which counts only if it succeeds.
#[derive(Default)]
pub struct Effects {
    pub outputs: Outputs,
    pub state: Option<Option<Bytes>>,
    pub tick: Option<Duration>,
    pub credentials: Secrets,
}

impl HookCall {
    pub(super) fn new(
        hooks: &Arc<Hooks>,
        hook: &Arc<Hook>,
        (point, subject): (Point, &Subject),
        roots: Vec<Root>,
        (wasi, output): (WasiCtx, Output),
    ) -> Self {
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_HANDLES);
        Self {
            hooks: hooks.clone(),
            hook: hook.clone(),
            point,
            subject: subject.clone(),
            attempt: 0,
            in_background: false,
            effects: Effects::default(),
            wakes: Vec::new(),
            spans: Spans::default(),
            hidden: Vec::new(),
            output,
            roots,
            holds_volume: false,
            ran_command: false,
            heavy_handles: 0,
            table,
            limiter: Limiter::new(hook.definition.memory_bytes),
            wasi,
            http: (WasiHttpCtx::new(), Outgoing::new(hook.clone(), hooks.runtime.http.clone())),
            last_refusal: None,
        }
    }

    /// A hook's words, made fit to store and show.
    pub(super) fn presentable(&self, text: &str) -> String {
        // Searching it would take long, and cutting it first could leave part of a secret.
        if text.len() > 2 * MAX_OUTPUT_BYTES && !self.hidden.is_empty() {
            return format!("(a text of {} bytes, which is too long to show)", text.len());
        }
        clip(&redact(text, &self.hidden))
    }

    pub(super) fn report(&self, kind: EventKind, message: String) {
        self.hooks.report(&self.hook, &self.subject, Event::new(kind, message));
    }

    /// Reports a refusal, even if the hook goes on as if nothing had happened.
    pub(super) fn refusal(&mut self, why: impl std::fmt::Display) -> String {
        let why = self.presentable(&why.to_string());
        if self.last_refusal.as_ref() != Some(&why) && self.output.charge(why.len()).is_ok() {
            let message =
                format!("hook \"{}\" was refused at {}: {why}", self.hook.name(), self.point);
            self.report(EventKind::HookRefused, message);
            self.last_refusal = Some(why.clone());
        }
        why
    }

    pub(super) fn refuse<T>(&mut self, why: impl std::fmt::Display) -> Result<T, Error> {
        Err(Error::Failed(self.refusal(why)))
    }

    pub(super) fn require(&mut self, need: Need) -> Result<(), Error> {
        if need.is_met_by(&self.hook.definition.grants) { Ok(()) } else { self.refuse(need) }
    }

    pub(super) fn alloc(&mut self) -> Result<Arc<AllocScope>, Error> {
        match self.subject.alloc() {
            Some(alloc) => Ok(alloc.clone()),
            None => self.refuse("this point has no allocation"),
        }
    }

    pub(super) fn task(&mut self) -> Result<Arc<TaskScope>, Error> {
        match self.subject.task() {
            Some(task) => Ok(task.clone()),
            None => self.refuse("this point has no task"),
        }
    }

    /// The task, at the one point where it can still be given something.
    pub(super) fn starting_task(&mut self) -> Result<Arc<TaskScope>, Error> {
        if self.point != Point::Prestart || self.in_background {
            return self
                .refuse("variables and mounts are set at prestart, and not in the background");
        }
        self.task()
    }

    /// Counts a handle that keeps much host memory alive.
    pub(super) fn add_heavy_handle(&mut self) -> wasmtime::Result<()> {
        self.heavy_handles += 1;
        if self.heavy_handles > MAX_HEAVY_HANDLES {
            wasmtime::bail!("it holds more than {MAX_HEAVY_HANDLES} snapshots and command outputs");
        }
        Ok(())
    }
}
