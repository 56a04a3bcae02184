//! What an allocation is to run.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use piton_runtime::{PlacementFacts, Predecessor};
use piton_spec::config::NodeConfig;
use piton_spec::facts::NodeFacts;
use piton_spec::id::{AllocId, PluginId, VolumeId};
use piton_spec::interpolate::Room;
use piton_spec::job::{Group, Job, Vars, check_destination};
use piton_spec::weight;
use piton_state::store::{Batch, Record};
use serde::{Deserialize, Serialize};

use crate::env;

/// What all the versions of a job share, and a job of the same name after a purge does not.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Lineage(u64);

impl Lineage {
    /// For a placer that numbers its jobs itself.
    pub fn numbered(number: u64) -> Self {
        Self(number)
    }

    pub fn random() -> Self {
        Self(fastrand::u64(1..))
    }
}

/// A job with only one of its groups. That group's allocations hold it and store it once.
#[derive(Debug, Serialize, Deserialize)]
pub struct SharedGroup {
    pub key: String,
    pub job: Arc<Job>,
    #[serde(skip)]
    verdict: OnceLock<Result<(), String>>,
}

impl SharedGroup {
    /// Only what an earlier release stored can fail this, since the parser checks the same.
    fn check_weight(&self) -> Result<(), String> {
        let check = || weight::check(&self.job).map_err(|(cause, fix)| format!("{cause}; {fix}"));
        self.verdict.get_or_init(check).clone()
    }

    pub fn of(job: &Job, group: &Group) -> Arc<Self> {
        let job = Arc::new(Job {
            datacenters: job.datacenters.clone(),
            priority: job.priority,
            constraints: job.constraints.clone(),
            sensitive: job.sensitive.clone(),
            ..Job::minimal(job.header.clone(), vec![group.clone()])
        });
        Arc::new(Self { key: uuid::Uuid::new_v4().to_string(), job, verdict: OnceLock::new() })
    }

    /// The job with an allocation's own [`names`].
    fn with_names(&self, own: Vec<String>) -> Arc<Job> {
        if own.is_empty() {
            return self.job.clone();
        }
        let mut job = Job::clone(&self.job);
        job.groups.iter_mut().flat_map(names).zip(own).for_each(|(name, own)| *name = own);
        if job == *self.job { self.job.clone() } else { Arc::new(job) }
    }
}

impl Record for SharedGroup {
    const TABLE: &'static str = "groups";

    fn key(&self) -> String {
        self.key.clone()
    }
}

/// All that [`Placement::resolve`] changes. The order is stored.
fn names(group: &mut Group) -> impl Iterator<Item = &mut String> {
    let of_tasks = group.tasks.iter_mut().flat_map(|task| {
        let plugin = task.csi_plugin.iter_mut();
        let plugin =
            plugin.flat_map(|it| [&mut it.id, &mut it.mount_dir, &mut it.stage_publish_base_dir]);
        task.volume_mounts.iter_mut().map(|mount| &mut mount.destination).chain(plugin)
    });
    group.volumes.values_mut().map(|volume| &mut volume.source).chain(of_tasks)
}

/// It is stored apart from the allocation's state, which changes far more often.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Placement<G = Arc<SharedGroup>, J = Arc<Job>> {
    pub id: AllocId,
    pub index: u32,
    pub shared: G,
    /// The shared group's job, as [`Placement::resolve`] gives it.
    pub job: J,
    pub job_version: u64,
    #[serde(default)]
    pub lineage: Lineage,
    pub ports: BTreeMap<String, u16>,
    /// Of the ports that are published on one address alone.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub addresses: BTreeMap<String, IpAddr>,
    pub previous: Option<AllocId>,
    /// The version of the job that `previous` ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous_version: Option<u64>,
    /// Set until it is promoted. So long it runs beside the allocation of its index.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_canary: bool,
    /// When its latest forerunners failed and were rescheduled, oldest first.
    pub reschedules: Vec<SystemTime>,
    /// The hook registry's generation.
    pub generation: u64,
    pub created: SystemTime,
    /// Whether its tasks may run only while it has a lease, which its placer renews.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_fenced: bool,
    /// Set if the placer orders each run of each task, and keeps the allocation's directory here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub managed_dir: Option<PathBuf>,
}

/// Has its group's key, and of its job only the [`names`], or none if they are the group's.
pub type SavedPlacement = Placement<String, Vec<String>>;

impl<G, J> Placement<G, J> {
    fn with<H, K>(self, shared: H, job: K) -> Placement<H, K> {
        Placement {
            id: self.id,
            index: self.index,
            shared,
            job,
            job_version: self.job_version,
            lineage: self.lineage,
            ports: self.ports,
            addresses: self.addresses,
            previous: self.previous,
            previous_version: self.previous_version,
            is_canary: self.is_canary,
            reschedules: self.reschedules,
            generation: self.generation,
            created: self.created,
            is_fenced: self.is_fenced,
            managed_dir: self.managed_dir,
        }
    }
}

impl SavedPlacement {
    pub fn restore(mut self, shared: Arc<SharedGroup>) -> Placement {
        let job = shared.with_names(std::mem::take(&mut self.job));
        self.with(shared, job)
    }
}

impl Record for SavedPlacement {
    const TABLE: &'static str = "placements";

    fn key(&self) -> String {
        self.id.to_string()
    }
}

impl Placement {
    /// A first allocation of a group, with no ports yet, and not resolved.
    pub fn new(shared: Arc<SharedGroup>, index: u32, generation: u64) -> Self {
        Self {
            id: AllocId::random(),
            index,
            job: shared.job.clone(),
            shared,
            job_version: 0,
            lineage: Lineage::default(),
            ports: BTreeMap::new(),
            addresses: BTreeMap::new(),
            previous: None,
            previous_version: None,
            is_canary: false,
            reschedules: Vec::new(),
            generation,
            created: SystemTime::now(),
            is_fenced: false,
            managed_dir: None,
        }
    }

    /// What hooks are told of it.
    pub fn facts(&self) -> PlacementFacts {
        PlacementFacts {
            job_version: self.job_version,
            lineage: format!("{:016x}", self.lineage.0),
            ports: self.ports.clone(),
            addresses: self.addresses.clone(),
            previous: self
                .previous
                .clone()
                .map(|id| Predecessor { id, job_version: self.previous_version }),
            is_canary: self.is_canary,
            created: self.created,
        }
    }

    pub fn is_managed(&self) -> bool {
        self.managed_dir.is_some()
    }

    /// What is stored of the job lacks whatever its placer may have filled in from a secret.
    pub(crate) fn with_managed_job(&self, job: Job) -> Self {
        let mut stored = job.clone();
        for task in stored.groups.iter_mut().flat_map(|group| &mut group.tasks) {
            task.config.args.clear();
            if let Some(container) = &mut task.config.container {
                container.auth = None;
                container.entrypoint = None;
            }
        }
        let (key, verdict) = (self.id.to_string(), OnceLock::new());
        let shared = SharedGroup { key, job: Arc::new(stored), verdict };
        self.clone().with(Arc::new(shared), Arc::new(job))
    }

    /// The variables that all its tasks share.
    pub fn env(&self, facts: &NodeFacts, node: &NodeConfig) -> Result<Vars, String> {
        self.shared.check_weight()?;
        env::of_alloc(self.identity(), &self.job, facts, node)
    }

    fn identity(&self) -> env::Identity<'_> {
        let Self { id, index, ports, addresses, .. } = self;
        env::Identity { id, index: *index, ports, addresses }
    }

    pub fn group(&self) -> &Group {
        &self.job.groups[0]
    }

    /// Adds it to a batch. Its shared group must be stored no later.
    pub fn put(&self, batch: Batch) -> Batch {
        let own = match Arc::ptr_eq(&self.job, &self.shared.job) {
            true => Vec::new(),
            false => names(&mut self.group().clone()).map(std::mem::take).collect(),
        };
        batch.put(&self.clone().with(self.shared.key.clone(), own))
    }

    /// The same allocation in this group, with `${…}` and `per_alloc` applied to whatever names a
    /// volume, a mount point or a plugin.
    pub fn resolve(
        &self,
        source: &Arc<SharedGroup>,
        facts: &NodeFacts,
        node: &NodeConfig,
    ) -> Result<Self, String> {
        source.check_weight()?;
        let (mut resolved, mut room) = (source.job.groups[0].clone(), Room::default());
        let shared = env::of_alloc(self.identity(), &source.job, facts, node)?;
        let mut sources = Vec::new();
        for (label, volume) in &mut resolved.volumes {
            volume.source = facts.expand(&volume.source, &shared, &mut room)?;
            if volume.per_alloc {
                volume.source += &format!("[{}]", self.index);
            }
            let field = format!("the source of volume {label:?}");
            checked(&field, &volume.source, |it| VolumeId::new(it))?;
            if volume.csi.is_some() {
                if sources.contains(&volume.source) {
                    return Err(format!(
                        "{field} is that of another block; mount that one twice instead"
                    ));
                }
                sources.push(volume.source.clone());
            }
        }
        for task in &mut resolved.tasks {
            let vars = env::of_task(shared.clone(), &source.job.groups[0], task, None, facts)?;
            let mut expand_path = |field: &str, path: &mut String| -> Result<(), String> {
                let field = format!("the {field} of task {:?}", &*task.name);
                let expanded =
                    checked(&field, &facts.expand(path, &vars, &mut room)?, check_destination)?;
                *path = expanded.to_string_lossy().into_owned();
                Ok(())
            };
            for mount in &mut task.volume_mounts {
                expand_path("mount destination", &mut mount.destination)?;
            }
            if let Some(plugin) = &mut task.csi_plugin {
                expand_path("mount_dir", &mut plugin.mount_dir)?;
                expand_path("stage_publish_base_dir", &mut plugin.stage_publish_base_dir)?;
                plugin.id = facts.expand(&plugin.id, &vars, &mut room)?;
                checked("the csi_plugin's id", &plugin.id, |it| PluginId::new(it))?;
            }
        }
        let job = source.with_names(names(&mut resolved).map(std::mem::take).collect());
        Ok(self.clone().with(source.clone(), job))
    }

    /// Whether this allocation's tasks would run just the same under a resolved job.
    pub fn runs_same_as(&self, other: &Job) -> bool {
        let (own, same_group) = (self.group(), |other: &Group, own: &Group| {
            let unseen = Group {
                count: own.count,
                constraints: own.constraints.clone(),
                reschedule: own.reschedule.clone(),
                update: own.update.clone(),
                ..other.clone()
            };
            unseen == *own
        });
        self.job.header == other.header && other.groups.iter().all(|other| same_group(other, own))
    }
}

/// A name that was left unexpanded would quietly become a path or an id of its own.
fn checked<T, E: std::fmt::Display>(
    field: &str,
    text: &str,
    check: impl Fn(&str) -> Result<T, E>,
) -> Result<T, String> {
    if text.contains("${") {
        return Err(format!(
            "{field} is {text:?}, which names an unknown variable; correct the name"
        ));
    }
    check(text).map_err(|why| format!("{field}: {why}"))
}
