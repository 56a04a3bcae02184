//! What an allocation is to run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::env;
use crate::spec::config::NodeConfig;
use crate::spec::facts::NodeFacts;
use crate::spec::id::{AllocId, PluginId, VolumeId};
use crate::spec::job::{Group, Job, check_destination};
use crate::store::Record;

/// What all the versions of a job share, and a job of the same name after a purge does not.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Lineage(u64);

impl Lineage {
    pub fn random() -> Self {
        Self(fastrand::u64(1..))
    }
}

/// It is stored apart from the allocation's state, which changes far more often.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Placement {
    pub id: AllocId,
    pub index: u32,
    /// The job with only this allocation's group, as [`Placement::resolve`] gives it.
    pub job: Arc<Job>,
    pub job_version: u64,
    #[serde(default)]
    pub lineage: Lineage,
    pub ports: BTreeMap<String, u16>,
    pub previous: Option<AllocId>,
    /// When its latest forerunners failed and were rescheduled, oldest first.
    pub reschedules: Vec<SystemTime>,
    /// The hook registry's generation.
    pub generation: u64,
    pub created: SystemTime,
}

impl Record for Placement {
    const TABLE: &'static str = "placements";

    fn key(&self) -> String {
        self.id.to_string()
    }
}

impl Placement {
    pub fn group(&self) -> &Group {
        &self.job.groups[0]
    }

    /// The job as this allocation would run it: with one group, and with `${…}` and `per_alloc`
    /// applied to whatever names a volume, a mount point or a plugin.
    pub fn resolve(
        &self,
        job: &Job,
        group: &Group,
        facts: &NodeFacts,
        node: &NodeConfig,
    ) -> Result<Job, String> {
        let mut resolved = group.clone();
        let shared = env::of_alloc(self, (&job.header, group), facts, node);
        let mut sources = Vec::new();
        for (label, volume) in &mut resolved.volumes {
            volume.source = facts.expand(&volume.source, &shared);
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
            let vars = env::of_task(shared.clone(), task, None, facts);
            let expand_path = |field: &str, path: &mut String| -> Result<(), String> {
                let field = format!("the {field} of task {:?}", &*task.name);
                let expanded = checked(&field, &facts.expand(path, &vars), check_destination)?;
                *path = expanded.to_string_lossy().into_owned();
                Ok(())
            };
            for mount in &mut task.volume_mounts {
                expand_path("mount destination", &mut mount.destination)?;
            }
            if let Some(plugin) = &mut task.csi_plugin {
                expand_path("mount_dir", &mut plugin.mount_dir)?;
                expand_path("stage_publish_base_dir", &mut plugin.stage_publish_base_dir)?;
                plugin.id = facts.expand(&plugin.id, &vars);
                checked("the csi_plugin's id", &plugin.id, |it| PluginId::new(it))?;
            }
        }
        Ok(Job {
            header: job.header.clone(),
            datacenters: job.datacenters.clone(),
            priority: job.priority,
            constraints: job.constraints.clone(),
            groups: vec![resolved],
        })
    }

    /// Whether this allocation's tasks would run just the same under a resolved job.
    pub fn runs_same_as(&self, other: &Job) -> bool {
        let (own, same_group) = (self.group(), |other: &Group, own: &Group| {
            let unseen = Group {
                count: own.count,
                constraints: own.constraints.clone(),
                reschedule: own.reschedule.clone(),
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
