//! An embedder's own WIT interfaces.
//!
//! Values cross by way of serde, so that no type of wasmtime's is part of the library's API.

use std::any::type_name;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use futures::future::BoxFuture;
use piton_runtime::Extension;
use piton_runtime::capability::extension::{
    Caller, Function, Resolved, ResolvedTask, ResolvedVolume,
};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::handle::WeakAgent;

type Untyped =
    dyn Fn(HookContext, Value) -> BoxFuture<'static, Result<Value, String>> + Send + Sync;

/// A WIT interface of your own, through which hooks call your program.
///
/// Only a hook whose block grants it, by its name without the version, may import it. One that
/// holds only types need not be offered or granted. `docs/embedding.md` has an example.
///
/// | WIT | Rust, through serde |
/// |---|---|
/// | Numbers, `bool`, `char`, `string`, `list`, `tuple`, `option`, `result` | Their like. Within an option, `none` and a float that is not finite become `None`. |
/// | `record`; `variant` and `enum` | A struct; an enum. Give either `#[serde(rename_all = "kebab-case")]`. |
/// | `flags` | A `Vec` of the names that are set |
/// | `borrow<task>` | [`TaskHandle`] |
/// | `borrow<staged-volume>`, and `borrow<volume>` of `piton:hook/csi` | [`VolumeHandle`] |
///
/// No other resource can cross, and none can be returned. A call's arguments hold up to 8 MiB, in
/// which each element of a list counts as about 50 bytes. A value that does not fit fails the hook's
/// call, with the reason.
#[derive(Clone)]
#[must_use]
pub struct Interface {
    name: String,
    functions: Vec<(String, Arc<Untyped>)>,
}

impl Interface {
    /// `name` is the one that hooks import, as in `acme:inventory/lookup@1.0.0`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), functions: Vec::new() }
    }

    /// Adds a function, which takes its arguments as one tuple.
    ///
    /// Its future runs on the agent's runtime, so it must not block. It is dropped if the hook's
    /// call ends first, as at the hook's timeout. A shutdown drops the function itself.
    pub fn function<Arguments, Output>(
        mut self,
        name: impl Into<String>,
        function: impl Fn(HookContext, Arguments) -> Output + Send + Sync + 'static,
    ) -> Self
    where
        Arguments: DeserializeOwned,
        Output: Future<Output: Serialize> + Send + 'static,
    {
        let untyped = move |context, arguments| -> BoxFuture<'static, _> {
            let called = serde_json::from_value(arguments).map(|it| function(context, it));
            // Serde's own message would quote the argument, which may be a secret.
            let called = called.map_err(|_| format!("the host takes {}", type_name::<Arguments>()));
            Box::pin(
                async move { serde_json::to_value(called?.await).map_err(|it| it.to_string()) },
            )
        };
        self.functions.push((name.into(), Arc::new(untyped)));
        self
    }

    /// The result works for as long as what is added to `kept` lives.
    pub(crate) fn bind(
        self,
        agent: &Arc<OnceLock<WeakAgent>>,
        kept: &mut Vec<Arc<Function>>,
    ) -> Extension {
        let functions = self.functions.into_iter().map(|(name, function)| {
            let agent = agent.clone();
            let bound: Arc<Function> = Arc::new(move |caller, arguments| {
                function(
                    HookContext::new(caller, agent.get().cloned().unwrap_or_default()),
                    arguments,
                )
            });
            kept.push(bound.clone());
            (name, Arc::downgrade(&bound))
        });
        Extension { name: self.name, functions: functions.collect() }
    }
}

impl fmt::Debug for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Interface").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Which call of which hook is calling an [`Interface`]. The host fills it in, so a hook cannot lie.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct HookContext {
    /// The label of the hook's block.
    pub hook: String,
    /// The point that the hook is at, such as `prestart`.
    pub point: String,
    /// The namespace of the job or the volume that the call is for, if it is for one.
    pub namespace: Option<String>,
    /// The id of the job that the call is for, if it is for one.
    pub job: Option<String>,
    /// The id of the allocation that the call is for, if it is for one.
    pub allocation: Option<String>,
    /// The task that the call is for, if it is for one.
    pub task: Option<String>,
    /// The agent, in that namespace. It is not there yet while [`Builder::open`](crate::Builder::open) loads the hooks.
    pub agent: WeakAgent,
}

impl HookContext {
    fn new(caller: Caller, agent: WeakAgent) -> Self {
        let Caller { hook, point, namespace, job, allocation, task } = caller;
        let agent = WeakAgent { namespace: namespace.clone().unwrap_or_default(), ..agent };
        Self { hook, point: point.to_string(), namespace, job, allocation, task, agent }
    }
}

/// A `borrow<task>` that a hook has passed, as the host found it then. It is a task of the
/// [caller's allocation](HookContext::allocation).
#[derive(Debug, Clone)]
pub struct TaskHandle(ResolvedTask);

impl TaskHandle {
    /// Its name in the job.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// As the host sees it, while it runs.
    pub fn pid(&self) -> Option<u32> {
        self.0.pid
    }

    /// The directory of its cgroup for `cpu`, `memory` or `pids`, while it runs with limits. With
    /// version 2 of cgroups they are one directory, and version 1 has `cpuacct` too.
    pub fn cgroup(&self, controller: &str) -> Option<&Path> {
        self.0.cgroups.get(controller).map(AsRef::as_ref)
    }
}

/// A volume's handle that a hook has passed, as the host found it then.
#[derive(Debug, Clone)]
pub struct VolumeHandle(ResolvedVolume);

impl VolumeHandle {
    /// The namespace that its id belongs to.
    pub fn namespace(&self) -> &str {
        &self.0.key.namespace
    }

    /// As its volume file gives it.
    pub fn id(&self) -> &str {
        &self.0.key.id
    }

    /// Where its plugin has staged it, if it has.
    pub fn staging_path(&self) -> Option<&Path> {
        self.0.staging_path.as_deref()
    }

    /// The block device that holds it and nothing else, if it is staged and has one.
    pub fn device(&self) -> Option<&Path> {
        self.0.device.as_deref()
    }
}

impl<'de> Deserialize<'de> for TaskHandle {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Resolved::deserialize(deserializer)? {
            Resolved::Task(task) => Ok(Self(task)),
            Resolved::Volume(_) => Err(D::Error::custom("expected a task, not a volume")),
        }
    }
}

impl<'de> Deserialize<'de> for VolumeHandle {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Resolved::deserialize(deserializer)? {
            Resolved::Volume(volume) => Ok(Self(volume)),
            Resolved::Task(_) => Err(D::Error::custom("expected a volume, not a task")),
        }
    }
}
