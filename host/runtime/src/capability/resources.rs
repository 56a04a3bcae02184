//! `hook-resources`: the data that hooks share, at each scope.

use std::collections::BTreeMap;
use std::sync::Arc;

use piton_spec::hook::GrantForm;
use piton_spec::id::TaskName;
use piton_spec::secret::REDACTED;
use piton_state::report::{Event, EventKind};
use piton_volumes::Wake;
use serde_json::Value;
use wasmtime::component::{Linker, Resource};

use super::{Capability, bindings};
use crate::call::{HookCall, Reply, Scope, try_later};
use crate::captures::Inputs;
use crate::grant::Grant;
use crate::limits::MAX_WAKES;
use crate::point::Point;
use crate::resources::{
    Commit, CommitError, Entry, MAX_KEY_BYTES, Resources, SavedResources, owner,
};
use crate::tape::wire::{Answer, data};
use crate::types::Error;
use crate::variables::StoredVariable;
use crate::{health, services};

const GRANT: Grant = Grant {
    name: "resources",
    form: GrantForm::Names { example: "HOOK", check: |_| Ok(()) },
    allows: "read that hook's resources",
    needed: "only to read another hook's keys",
    imports: &[("piton:hook/hook-resources", &["[method]snapshot.get", "[method]snapshot.keys"])],
};

/// Of each scope.
const MAX_CAPTURED_BYTES: usize = 128 << 10;

bindings! {
    hook_resources = "import piton:hook/hook-resources@1.0.0;",
    imports: {
        "piton:hook/hook-resources.commit": async | trappable,
        "piton:hook/hook-resources.compare-and-swap": async | trappable,
        "piton:hook/hook-resources.commit-at": async | trappable,
        "piton:hook/hook-resources.lease": async | trappable,
        default: trappable,
    },
    with: {
        "piton:hook/types": crate::types::wit,
        "piton:hook/hook-resources.snapshot": super::Snapshot,
    },
}

pub struct HookResources;

#[async_trait::async_trait]
impl Capability for HookResources {
    fn grants(&self) -> &'static [Grant] {
        &[GRANT]
    }

    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }

    async fn capture(&self, call: &mut HookCall, inputs: &mut Inputs) {
        let Some(Seen { first, variables }) = call.states.find().map(std::mem::take) else {
            return;
        };
        for (setting, Snapshot { of, seen }) in first {
            let mut bytes = 0;
            let entries = seen
                .of(of.task.as_ref())
                .iter()
                .filter(|(key, _)| check_readable(call, key).is_ok());
            let entries = entries.take_while(|(key, entry)| {
                bytes += key.len() + entry.value.0.len();
                bytes <= MAX_CAPTURED_BYTES
            });
            inputs.stored.insert(
                setting.into(),
                entries.map(|(key, entry)| (key, data(&entry.value.0))).collect(),
            );
        }
        if !variables.is_empty() {
            let hidden = |names: Vec<String>| {
                Value::from_iter(names.into_iter().map(|name| (name, REDACTED)))
            };
            let variables = variables.into_iter().map(|(path, names)| (path, hidden(names)));
            inputs.stored.insert("variables".into(), variables.collect());
        }
    }
}

/// What a call has read, in case it fails.
#[derive(Default)]
struct Seen {
    /// Its first snapshot of each scope, by the setting of a case that stands for it.
    first: BTreeMap<&'static str, Snapshot>,
    /// The names of their items, by path.
    variables: BTreeMap<String, Vec<String>>,
}

/// Whether a call may read a key, or else why not.
pub type MayRead = fn(&HookCall, &str) -> Result<(), String>;

/// One scope's map, or one namespace's variables.
#[derive(Clone)]
struct Map {
    resources: Arc<Resources>,
    task: Option<TaskName>,
    /// What the keys of those variables start with, which the hook does not see.
    variables_under: Option<String>,
    may_read: MayRead,
}

impl Map {
    fn whole_key(&self, key: &str) -> String {
        format!("{}{key}", self.variables_under.as_deref().unwrap_or_default())
    }
}

#[derive(Clone)]
pub struct Snapshot {
    of: Map,
    seen: Arc<SavedResources>,
}

impl Snapshot {
    pub fn of_variables(resources: Arc<Resources>, namespace: &str, may_read: MayRead) -> Self {
        let variables_under = Some(format!("{namespace}/"));
        Self {
            seen: resources.snapshot(),
            of: Map { resources, task: None, variables_under, may_read },
        }
    }
}

/// Refuses a scope that the call's point does not have.
pub fn scope_of(call: &mut HookCall, scope: wit::Scope) -> Result<Scope, Error> {
    match scope {
        wit::Scope::Task => call.task().map(|_| Scope::Task),
        wit::Scope::Allocation => call.alloc().map(|_| Scope::Allocation),
        wit::Scope::Node => Ok(Scope::Node),
    }
}

fn map_at(call: &mut HookCall, scope: wit::Scope) -> Result<Map, Error> {
    Ok(match scope_of(call, scope)? {
        Scope::Node => Map {
            resources: call.services.node_resources.clone(),
            task: None,
            variables_under: None,
            may_read: check_readable,
        },
        scope => {
            let task = call.subject().task_name().filter(|_| scope == Scope::Task).cloned();
            Map {
                resources: call.alloc()?.resources.clone(),
                task,
                variables_under: None,
                may_read: check_readable,
            }
        }
    })
}

/// A hook's own keys need no grant.
fn check_readable(call: &HookCall, key: &str) -> Result<(), String> {
    match owner(key).filter(|owner| **owner != *call.hook.name) {
        Some(owner) => GRANT.check_entry(call.grants(), owner, |it| it == owner || it == "*"),
        None => Ok(()),
    }
}

fn require_readable(call: &mut HookCall, key: &str) -> Result<(), Error> {
    check_readable(call, key).or_else(|why| call.refuse(why))
}

async fn commit_if(
    call: &mut HookCall,
    scope: wit::Scope,
    expected: Vec<wit::Expectation>,
    changes: Vec<wit::Change>,
    is_lease: bool,
) -> Result<bool, Error> {
    let Map { resources, task, .. } = map_at(call, scope)?;
    call.require_lasting()?;
    let lessee = is_lease.then(|| call.alloc()).transpose()?;
    // A version tells something of a key, so expecting one counts as reading it.
    expected.iter().try_for_each(|it| require_readable(call, &it.key))?;
    for change in &changes {
        call.check_storable(change.key.as_bytes())?;
        call.check_storable(change.value.as_deref().unwrap_or_default())?;
    }
    let has_health =
        scope != wit::Scope::Node && changes.iter().any(|it| health::reporter(&it.key).is_some());
    let health_before = call.subject().alloc().filter(|_| has_health).map(|it| health::reports(it));
    let commit = Commit {
        hook: call.hook.name.clone(),
        task,
        expected: expected.into_iter().map(|it| (it.key, it.version)).collect(),
        changes: changes.into_iter().map(|it| (it.key, it.value.map(Into::into))).collect(),
        alloc: call.subject().alloc().map(|alloc| alloc.id.clone()),
        lease: lessee.map(|alloc| Box::new(move || alloc.live.condition().ended) as _),
    };
    // A stub can hold a commit back. One that it lets pass is really made.
    let exchange = call.tape.begin("hook-resources.commit", &[]);
    let made = match exchange.read_stub(Answer::of) {
        None | Some(Ok(true)) => resources.commit(commit).await.or_else(|error| match error {
            CommitError::Refused(why) => call.refuse(why),
            // A full disk passes, and the allocation can go on from here when it does.
            CommitError::Store(error) => Err(try_later(error)),
        }),
        Some(stubbed) => stubbed,
    };
    exchange.record(|| made.outcome());
    let made = made?;
    health_before.iter().for_each(|before| announce_health(call, before));
    Ok(made)
}

/// A change between healthy and unhealthy is an event.
fn announce_health(call: &HookCall, before: &[health::Report]) {
    let Some(alloc) = call.subject().alloc() else { return };
    for report in health::reports(alloc).into_iter().filter(|it| it.hook == *call.hook.name) {
        let is_same = |it: &health::Report| {
            (&it.hook, &it.task, it.is_healthy) == (&report.hook, &report.task, report.is_healthy)
        };
        if let Some(is_healthy) = report.is_healthy.filter(|_| !before.iter().any(is_same)) {
            let kind = if is_healthy { EventKind::Healthy } else { EventKind::Unhealthy };
            let event = Event::new(kind, report.reason).of_task(report.task.as_ref());
            alloc.journal.record(Event { hook: Some(call.hook.name.clone()), ..event });
        }
    }
    alloc.health_changes.send_replace(());
    alloc.journal.changed();
}

fn entry(call: &mut HookCall, snapshot: &Resource<Snapshot>, key: &str) -> Reply<Option<Entry>> {
    let Snapshot { of, seen } = call.table.get(snapshot)?.clone();
    if let Err(why) = (of.may_read)(call, key) {
        return Ok(call.refuse(why));
    }
    let entry = seen.of(of.task.as_ref()).get(&of.whole_key(key)).cloned();
    if let Some(variable) = of.variables_under.and(entry.as_ref()).and_then(StoredVariable::of) {
        variable.items.values().try_for_each(|item| call.hide(item.expose()))?;
        call.states
            .get::<Seen>()
            .variables
            .insert(key.into(), variable.items.into_keys().collect());
    }
    Ok(Ok(entry))
}

/// In a cluster, watching a service has it followed. A snapshot from before that lacks the other nodes' instances.
fn follow_services(call: &mut HookCall, seen: &SavedResources, key: &str) -> Result<(), Error> {
    let asked =
        call.services.directory.get().zip(call.subject().alloc()).zip(services::watched_by(key));
    let (why, wake): (_, Wake) =
        match asked.map(|((directory, alloc), name)| directory.services(&alloc.id, name)) {
            Some(Err(pending)) => pending,
            Some(Ok(since)) if since > seen.version => {
                ("the cluster's services have just arrived".into(), Box::pin(async {}))
            }
            _ => return Ok(()),
        };
    call.wake_on([wake]);
    Err(try_later(why))
}

fn watch(call: &mut HookCall, Snapshot { of, seen }: Snapshot, key: String) -> Result<(), Error> {
    if (owner(&key).is_none() && of.variables_under.is_none()) || key.len() > MAX_KEY_BYTES {
        return call.refuse(format_args!(
            "a key to watch starts with `<hook>/`, and has at most {MAX_KEY_BYTES} bytes"
        ));
    }
    // Being woken tells nothing of which variable changed.
    if of.variables_under.is_none() {
        require_readable(call, &key)?;
    }
    if call.wakes.len() >= MAX_WAKES {
        return call
            .refuse(format_args!("a call watches at most {MAX_WAKES} keys; end one with `*`"));
    }
    if Arc::ptr_eq(&of.resources, &call.services.node_resources) {
        follow_services(call, &seen, &key)?;
    }
    let changed = || of.resources.watch(&seen, of.task.clone(), of.whole_key(&key));
    call.wake_on([changed()]);
    let (scope, tick) = match (call.subject().task(), call.subject().alloc()) {
        (Some(_), _) => (Scope::Task, Point::Tick),
        (None, Some(_)) => (Scope::Allocation, Point::AllocTick),
        (None, None) => (Scope::Node, Point::NodeTick),
    };
    if call.description.points.contains_key(&tick) {
        call.effects.ticks.entry(scope).or_default().watches.push(changed());
    }
    Ok(())
}

impl wit::Host for HookCall {
    fn read(&mut self) -> Reply<Resource<Snapshot>> {
        self.read_at(wit::Scope::Allocation)
    }

    fn read_at(&mut self, scope: wit::Scope) -> Reply<Resource<Snapshot>> {
        let snapshot = map_at(self, scope).map(|of| Snapshot { seen: of.resources.snapshot(), of });
        let setting = match scope {
            wit::Scope::Task => "task_resources",
            wit::Scope::Allocation => "resources",
            wit::Scope::Node => "node_resources",
        };
        if let Ok(snapshot) = &snapshot {
            self.states.get::<Seen>().first.entry(setting).or_insert_with(|| snapshot.clone());
        }
        self.hand_over_heavy(snapshot)
    }

    async fn commit(&mut self, changes: Vec<wit::Change>) -> Reply<()> {
        Ok(self.compare_and_swap(Vec::new(), changes).await?.map(drop))
    }

    async fn compare_and_swap(
        &mut self,
        expected: Vec<wit::Expectation>,
        changes: Vec<wit::Change>,
    ) -> Reply<bool> {
        self.commit_at(wit::Scope::Allocation, expected, changes).await
    }

    async fn commit_at(
        &mut self,
        scope: wit::Scope,
        expected: Vec<wit::Expectation>,
        changes: Vec<wit::Change>,
    ) -> Reply<bool> {
        Ok(commit_if(self, scope, expected, changes, false).await)
    }

    async fn lease(&mut self, changes: Vec<wit::Change>) -> Reply<bool> {
        Ok(commit_if(self, wit::Scope::Node, Vec::new(), changes, true).await)
    }
}

impl wit::HostSnapshot for HookCall {
    fn get(&mut self, snapshot: Resource<Snapshot>, key: String) -> Reply<Option<wit::Entry>> {
        let found = entry(self, &snapshot, &key)?;
        Ok(found.map(|found| {
            found.map(|it| wit::Entry { value: it.value.0.to_vec(), version: it.version })
        }))
    }

    fn holder(&mut self, snapshot: Resource<Snapshot>, key: String) -> Reply<Option<String>> {
        let holder = entry(self, &snapshot, &key)?.map(|found| Some(found?.holder?.to_string()));
        Ok(holder.map(|holder| self.tape.fact("hook-resources.holder", &[("key", &key)], holder)))
    }

    fn watch(&mut self, snapshot: Resource<Snapshot>, key: String) -> Reply<()> {
        let snapshot = self.table.get(&snapshot)?.clone();
        Ok(watch(self, snapshot, key))
    }

    fn keys(&mut self, snapshot: Resource<Snapshot>) -> wasmtime::Result<Vec<String>> {
        let Snapshot { of, seen } = self.table.get(&snapshot)?;
        let start = of.whole_key("");
        let keys = seen.of(of.task.as_ref()).keys().filter_map(|key| key.strip_prefix(&start));
        Ok(keys.filter(|key| (of.may_read)(self, key).is_ok()).map(String::from).collect())
    }

    fn drop(&mut self, snapshot: Resource<Snapshot>) -> wasmtime::Result<()> {
        self.drop_heavy(snapshot)
    }
}
