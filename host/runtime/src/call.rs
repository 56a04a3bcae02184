//! The host's side of one call, which every capability builds on.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, OnceLock, Weak};

use bytes::Bytes;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use piton_spec::config::CniConfig;
use piton_spec::facts::NodeFacts;
use piton_spec::hook::Grants;
use piton_spec::secret::{Secret, Secrets, redact};
use piton_state::data_dir::DataDir;
use piton_state::report::{Bus, Event, EventKind, Spans};
use piton_state::store::Store;
use piton_volumes::{Catalog, ClaimOwner, Credentials, VolumeError, Wake};
use wasmtime::component::{Resource, ResourceTable};

use crate::captures::Captures;
use crate::component::Description;
use crate::definition::Definition;
use crate::directory::Directory;
use crate::grant::Grant;
use crate::ledger::Ledger;
use crate::limits::{Limiter, MAX_HANDLES, MAX_HEAVY_HANDLES, MAX_OUTPUT_BYTES, MAX_WAKES, clip};
use crate::output::Output;
use crate::outputs::Outputs;
use crate::point::Point;
use crate::question::{Peers, Question};
use crate::resources::{MAX_VALUE_BYTES, Resources};
use crate::select;
use crate::subject::{AllocScope, Subject, TaskScope};
use crate::submission::JobPatch;
use crate::tape::{Stubs, Tape};
use crate::types::{Error, Retry};
use crate::variables::Variables;
use crate::wakes::{WakeBook, WakeRequest, Wakes};

/// How much text one call may mark as secret.
const MAX_HIDDEN: usize = 1024;
const MAX_HIDDEN_BYTES: usize = 2 << 20;

/// What a host function gives the guest. The outer error traps the guest, and is for broken limits
/// and bad handles. The inner one is the guest's to handle, and is where refusals go.
pub type Reply<T, E = Error> = wasmtime::Result<Result<T, E>>;

/// What hooks reach, beyond the subject that they are called for.
pub struct Services {
    pub catalog: Arc<Catalog>,
    pub claims: Arc<dyn ClaimOwner>,
    pub bus: Bus,
    pub store: Store,
    pub facts: Arc<NodeFacts>,
    /// The placer that owns the jobs and their claims, unless that is Piton's own.
    pub other_placer: Option<&'static str>,
    /// Whether that placer orders each run of each task.
    pub is_managed: bool,
    /// Set where variables and services are a cluster's.
    pub directory: OnceLock<Arc<dyn Directory>>,
    /// Whether there is no agent, and files are only checked.
    pub is_offline: bool,
    pub data_dir: DataDir,
    pub cni: CniConfig,
    /// Set as soon as there is a registry.
    pub peers: OnceLock<Weak<dyn Peers>>,
    pub node_resources: Arc<Resources>,
    pub variables: Variables,
    pub wake_book: Arc<WakeBook>,
    pub node_wakes: Wakes,
    pub debts: Arc<Ledger>,
    pub captures: Captures,
    /// Set if this node runs a test case.
    pub stubs: OnceLock<Arc<Stubs>>,
    /// What capabilities keep from one call to the next.
    pub shared: Mutex<States>,
}

/// One value of each type, so that a capability's state needs no field outside its module.
#[derive(Default)]
pub struct States(Vec<Box<dyn Any + Send>>);

impl States {
    pub fn get<T: Any + Send + Default>(&mut self) -> &mut T {
        self.get_or(T::default)
    }

    pub fn get_or<T: Any + Send>(&mut self, make: impl FnOnce() -> T) -> &mut T {
        if self.find::<T>().is_none() {
            self.0.push(Box::new(make()));
        }
        self.find().expect("it has just been added")
    }

    pub fn find<T: Any>(&mut self) -> Option<&mut T> {
        self.0.iter_mut().find_map(|state| state.downcast_mut())
    }
}

/// Calls the points that lie inside a CSI step.
pub trait Nested: Credentials {
    /// Returns the secrets that the hooks supplied. An error holds the step back.
    fn call(&self, point: Point, subject: Subject) -> BoxFuture<'_, Result<Secrets, VolumeError>>;
}

/// Whose resources or tick are meant.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Task,
    Allocation,
    Node,
}

/// Which call is made.
#[derive(Clone)]
pub struct Request {
    pub point: Point,
    pub subject: Subject,
    /// How many times the hook has answered "retry" to it.
    pub attempt: u32,
    /// Whether nobody waits for this call, so that nobody could use its outputs.
    pub in_background: bool,
    /// Without it, the call can reach no plugin.
    pub nested: Option<Arc<dyn Nested>>,
    /// Set at `query`.
    pub question: Option<Arc<Question>>,
}

impl Request {
    /// A first attempt that somebody waits for, and that takes no CSI step.
    pub fn new(point: Point, subject: Subject) -> Self {
        Self { point, subject, attempt: 0, in_background: false, nested: None, question: None }
    }
}

/// One call of a hook: the data of its wasmtime store.
pub struct HookCall {
    pub services: Arc<Services>,
    pub hook: Arc<Definition>,
    pub description: Arc<Description>,
    pub request: Request,
    pub effects: Effects,
    /// What may end the wait early, if the hook answers "retry".
    pub wakes: Vec<Wake>,
    pub spans: Spans,
    pub output: Output,
    pub tape: Tape,
    pub table: ResourceTable,
    pub limiter: Limiter,
    /// Each capability's own.
    pub states: States,
    /// Text that must not appear in anything that this call reports.
    hidden: Vec<Secret>,
    heavy_handles: u32,
    last_refusal: Option<String>,
    /// The latest refusal that WASI could not put into words for the hook.
    pub wordless_refusal: Option<String>,
}

/// What a call asked for, which counts only if it succeeds.
#[derive(Default)]
pub struct Effects {
    pub outputs: Outputs,
    pub state: Option<Option<Bytes>>,
    pub ticks: BTreeMap<Scope, WakeRequest>,
    pub job_patch: Option<JobPatch>,
    pub credentials: Secrets,
}

impl HookCall {
    pub fn new(
        services: Arc<Services>,
        hook: Arc<Definition>,
        description: Arc<Description>,
        request: Request,
    ) -> Self {
        let mut table = ResourceTable::new();
        table.set_max_capacity(MAX_HANDLES);
        Self {
            limiter: Limiter::new(hook.memory_bytes),
            tape: Tape::new(services.stubs.get().cloned()),
            services,
            hook,
            description,
            request,
            effects: Effects::default(),
            wakes: Vec::new(),
            spans: Spans::default(),
            output: Output::default(),
            table,
            states: States::default(),
            hidden: Vec::new(),
            heavy_handles: 0,
            last_refusal: None,
            wordless_refusal: None,
        }
    }

    pub fn subject(&self) -> &Subject {
        &self.request.subject
    }

    pub fn grants(&self) -> &Grants {
        &self.hook.grants
    }

    /// Keeps this text out of whatever the call reports from now on.
    pub fn hide(&mut self, text: &str) -> wasmtime::Result<()> {
        if self.hidden.iter().all(|hidden| hidden.expose() != text) {
            self.hidden.push(Secret::new(text));
        }
        let bytes: usize = self.hidden.iter().map(|hidden| hidden.expose().len()).sum();
        if self.hidden.len() > MAX_HIDDEN || bytes > MAX_HIDDEN_BYTES {
            self.hidden.truncate(MAX_HIDDEN);
            wasmtime::bail!("it marked more text as secret than one call may");
        }
        Ok(())
    }

    pub fn has_secrets(&self) -> bool {
        !self.hidden.is_empty()
    }

    pub fn redact(&self, text: &str) -> String {
        redact(text, &self.hidden)
    }

    /// Also hides the job's sensitive values. Those may be stored, since the job is.
    pub fn redact_for_display(&self, text: &str) -> String {
        let job = self.subject().job();
        redact(text, self.hidden.iter().chain(job.iter().flat_map(|job| &job.sensitive)))
    }

    /// Whether these bytes hold anything that is hidden so far.
    pub fn reveals_secret(&self, bytes: &[u8]) -> bool {
        !self.hidden.is_empty() && {
            let text = String::from_utf8_lossy(bytes);
            self.redact(&text) != text
        }
    }

    pub fn check_storable(&mut self, bytes: &[u8]) -> Result<(), Error> {
        // A longer value is refused for its size anyway, and searching it would take long.
        if bytes.len() <= MAX_VALUE_BYTES && self.reveals_secret(bytes) {
            return self.refuse("it may not store a secret; fetch it again in each call");
        }
        Ok(())
    }

    /// A hook's words, made fit to store and show.
    pub fn presentable(&self, text: &str) -> String {
        // Searching a long text would take long, and cutting it first could leave part of a secret.
        let is_sensitive = || self.subject().job().is_some_and(|job| !job.sensitive.is_empty());
        if text.len() > 2 * MAX_OUTPUT_BYTES && (self.has_secrets() || is_sensitive()) {
            return format!("(a text of {} bytes, which is too long to show)", text.len());
        }
        clip(&self.redact_for_display(text))
    }

    pub fn report(&self, kind: EventKind, message: String) {
        self.subject().report(&self.services.bus, &self.hook.name, Event::new(kind, message));
    }

    /// Reports a refusal, even if the hook goes on as if nothing had happened.
    pub fn refusal(&mut self, why: impl Display) -> String {
        let mut why = self.presentable(&why.to_string());
        // A `grant` block would take the default ones away.
        if self.hook.has_default_grants {
            why = why.replace(": grant {", ": add_grant {");
        }
        if self.last_refusal.as_ref() != Some(&why) && self.output.charge(why.len()).is_ok() {
            let (hook, point) = (&self.hook.name, self.request.point);
            let message = format!("hook \"{hook}\" was refused at {point}: {why}");
            self.report(EventKind::HookRefused, message);
            self.last_refusal = Some(why.clone());
        }
        why
    }

    /// As [`HookCall::refusal`], where the hook gets only an error code.
    pub fn refuse_without_words(&mut self, why: impl Display) {
        self.wordless_refusal = Some(self.refusal(why));
    }

    pub fn last_refusal(&self) -> Option<&str> {
        self.last_refusal.as_deref()
    }

    pub fn refuse<T>(&mut self, why: impl Display) -> Result<T, Error> {
        Err(Error::Failed(self.refusal(why)))
    }

    pub fn require(&mut self, grant: &Grant) -> Result<(), Error> {
        grant.check(self.grants()).or_else(|why| self.refuse(why))
    }

    pub fn alloc(&mut self) -> Result<Arc<AllocScope>, Error> {
        let alloc = self.subject().alloc().cloned();
        alloc.map_or_else(|| self.refuse("this point has no allocation"), Ok)
    }

    pub fn task(&mut self) -> Result<Arc<TaskScope>, Error> {
        let task = self.subject().task().cloned();
        task.map_or_else(|| self.refuse("this point has no task"), Ok)
    }

    /// Any task of the call's allocation that the hook selects.
    pub fn task_named(&mut self, name: &str) -> Result<Arc<TaskScope>, Error> {
        let mut tasks = self.alloc()?.task_scopes();
        tasks.retain(|it| {
            *it.spec.name == *name
                && select::job_matches(&self.hook.select, &it.spec.job, Some(&it.spec))
        });
        tasks
            .pop()
            .map_or_else(|| self.refuse(format_args!("it selects no task {name:?} here")), Ok)
    }

    /// The task, at the one point where it can still be given something.
    pub fn starting_task(&mut self) -> Result<Arc<TaskScope>, Error> {
        if self.request.point != Point::Prestart || self.request.in_background {
            return self
                .refuse("variables and mounts are set at prestart, as is the launch, and not in the background");
        }
        self.task()
    }

    /// Refuses what would outlast a call that only checks something.
    pub fn require_lasting(&mut self) -> Result<(), Error> {
        match self.subject() {
            Subject::None | Subject::Validation(_) => {
                self.refuse("this point can store and owe nothing")
            }
            _ => Ok(()),
        }
    }

    /// Lets this end the wait early, if the hook answers "retry".
    pub fn wake_on(&mut self, wake: impl IntoIterator<Item = Wake>) {
        self.wakes.extend(wake.into_iter().take(MAX_WAKES.saturating_sub(self.wakes.len())));
    }

    /// Gives the guest a handle to what a function made, or the function's error.
    pub fn hand_over<T: Send + 'static, E>(&mut self, made: Result<T, E>) -> Reply<Resource<T>, E> {
        Ok(match made {
            Ok(value) => Ok(self.table.push(value)?),
            Err(error) => Err(error),
        })
    }

    pub fn hand_over_all<T: Send + 'static>(
        &mut self,
        values: impl IntoIterator<Item = T>,
    ) -> wasmtime::Result<Vec<Resource<T>>> {
        Ok(values.into_iter().map(|value| self.table.push(value)).collect::<Result<_, _>>()?)
    }

    /// As [`HookCall::hand_over`], for a handle that keeps much host memory alive.
    pub fn hand_over_heavy<T: Send + 'static>(
        &mut self,
        made: Result<T, Error>,
    ) -> Reply<Resource<T>> {
        self.heavy_handles += u32::from(made.is_ok());
        if self.heavy_handles > MAX_HEAVY_HANDLES {
            wasmtime::bail!("it holds more than {MAX_HEAVY_HANDLES} snapshots and command outputs");
        }
        self.hand_over(made)
    }

    pub fn drop_heavy<T: 'static>(&mut self, handle: Resource<T>) -> wasmtime::Result<()> {
        self.table.delete(handle)?;
        self.heavy_handles -= 1;
        Ok(())
    }
}

/// For an obstacle that passes, such as a full disk. The timer only backs up the call's wakes.
pub fn try_later(reason: impl Display) -> Error {
    Error::Retry(Retry { reason: reason.to_string(), delay_ms: 2000 })
}

pub fn not_running() -> Error {
    Error::Failed("the task is not running".into())
}
