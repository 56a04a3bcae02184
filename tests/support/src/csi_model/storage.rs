//! The plugin's state, and what each call does to it.

use std::collections::{BTreeMap, BTreeSet};

use tonic::Status;

use super::call::{Call, Capability, Effect, Features, Kind, Map};

#[derive(Debug, Clone, Default)]
pub struct Volume {
    pub id: String,
    pub capacity_bytes: i64,
    pub context: Map,
    /// Empty if every node reaches it.
    pub topology: Map,
    pub attachment: Option<Attachment>,
    pub staging: Option<Staging>,
    /// By target path.
    pub publications: BTreeMap<String, Publication>,
    pub node_expansion_owed: bool,
}

#[derive(Debug, Clone)]
pub struct Attachment {
    /// Differs for each attachment, so that a stale one is noticed.
    pub publish_context: Map,
    pub secrets: Map,
    pub readonly: bool,
    /// Whether a caller was told that it succeeded.
    pub confirmed: bool,
}

#[derive(Debug, Clone)]
pub struct Staging {
    pub path: String,
    /// Whether a caller was told that it succeeded.
    pub confirmed: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Publication {
    pub capabilities: Vec<Capability>,
    pub readonly: bool,
}

#[derive(Debug, Clone)]
pub struct Snapshot {
    pub id: String,
    pub source_volume_id: String,
    pub size_bytes: i64,
    /// It is ready when this is zero.
    pub polls_left: u32,
}

/// The part of a response that depends on the state.
#[derive(Debug, Clone)]
pub enum Answer {
    Done,
    /// An unready Probe, or capabilities that are not confirmed.
    No,
    Volume(Volume),
    Snapshot(Snapshot),
    Snapshots(Vec<Snapshot>, String),
}

#[derive(Debug, Clone, Default)]
pub struct Storage {
    pub volumes: BTreeMap<String, Volume>,
    pub snapshots: BTreeMap<String, Snapshot>,
    /// Every id that the plugin has given out, also of what is deleted.
    pub(super) issued: BTreeSet<String>,
    /// Targets that the plugin may have created itself. They outlast a reboot.
    pub(super) own_targets: BTreeSet<String>,
    attachments_made: u64,
}

type Applied = Result<(Answer, Option<Effect>), Status>;

impl Storage {
    pub(super) fn apply(&mut self, call: &Call, features: &Features) -> Applied {
        let done = |effect| Ok((Answer::Done, effect));
        match call.kind {
            Kind::Create => self.create(call, features),
            Kind::Delete => {
                done(self.volumes.remove(&call.volume_id).map(|old| Effect::Erase { id: old.id }))
            }
            Kind::Detach => {
                if let Some(volume) = self.volumes.get_mut(&call.volume_id) {
                    volume.attachment = None;
                }
                done(None)
            }
            Kind::CreateSnapshot => self.create_snapshot(call, features),
            Kind::DeleteSnapshot => done(
                self.snapshots.remove(&call.snapshot_id).map(|old| Effect::Erase { id: old.id }),
            ),
            Kind::ListSnapshots => {
                let passes = |filter: &str, value: &str| filter.is_empty() || filter == value;
                let wanted = self.snapshots.values().filter(|snapshot| {
                    passes(&call.snapshot_id, &snapshot.id)
                        && passes(&call.source_volume_id, &snapshot.source_volume_id)
                });
                let (snapshots, token) = page(wanted, call, features)?;
                Ok((Answer::Snapshots(snapshots, token), None))
            }
            _ if call.volume_id.is_empty() => done(None),
            _ => self.change_volume(call, features),
        }
    }

    fn create(&mut self, call: &Call, features: &Features) -> Applied {
        if call.is_block() && !features.block {
            return Err(Status::invalid_argument("this plugin has no block volumes"));
        }
        if let Some(volume) = self.volumes.get(&call.volume_id) {
            if volume.capacity_bytes < call.required_bytes {
                return Err(Status::already_exists("a smaller volume has that name"));
            }
            return Ok((Answer::Volume(volume.clone()), None));
        }
        let (from, source_bytes) = if !call.snapshot_id.is_empty() {
            let snapshot = self.snapshots.get(&call.snapshot_id).ok_or_else(not_found)?;
            (Some(snapshot.id.clone()), snapshot.size_bytes)
        } else if !call.source_volume_id.is_empty() {
            let volume = self.volumes.get(&call.source_volume_id).ok_or_else(not_found)?;
            (Some(volume.id.clone()), volume.capacity_bytes)
        } else {
            (None, 0)
        };
        let wish = call.preferred.first().or(call.requisite.first());
        let volume = Volume {
            id: call.volume_id.clone(),
            capacity_bytes: size_within(call, source_bytes)?,
            context: [("pool".into(), format!("pool-of-{}", call.name))].into(),
            topology: wish.unwrap_or(&features.topology).clone(),
            ..Volume::default()
        };
        Ok((Answer::Volume(volume.clone()), Some(self.add(volume, from))))
    }

    pub(super) fn add(&mut self, volume: Volume, from: Option<String>) -> Effect {
        let id = volume.id.clone();
        self.issued.insert(id.clone());
        self.volumes.insert(id.clone(), volume);
        Effect::Make { id, from }
    }

    fn create_snapshot(&mut self, call: &Call, features: &Features) -> Applied {
        if let Some(snapshot) = self.snapshots.get_mut(&call.snapshot_id) {
            if snapshot.source_volume_id != call.source_volume_id {
                return Err(Status::already_exists("a snapshot of another volume has that name"));
            }
            snapshot.polls_left = snapshot.polls_left.saturating_sub(1);
            return Ok((Answer::Snapshot(snapshot.clone()), None));
        }
        let source = self.volumes.get(&call.source_volume_id).ok_or_else(not_found)?;
        let snapshot = Snapshot {
            id: call.snapshot_id.clone(),
            source_volume_id: source.id.clone(),
            size_bytes: source.capacity_bytes,
            polls_left: features.snapshot_polls,
        };
        let effect = Effect::Make { id: snapshot.id.clone(), from: Some(source.id.clone()) };
        self.snapshots.insert(snapshot.id.clone(), snapshot.clone());
        Ok((Answer::Snapshot(snapshot), Some(effect)))
    }

    fn change_volume(&mut self, call: &Call, features: &Features) -> Applied {
        let volume = self.volumes.get_mut(&call.volume_id).ok_or_else(not_found)?;
        let (id, block) = (volume.id.clone(), call.is_block());
        let (staging, target) = (call.staging_path.clone(), call.target_path.clone());
        let mut effect = None;
        match call.kind {
            Kind::Validate if block && !features.block => return Ok((Answer::No, None)),
            Kind::Attach => {
                self.attachments_made += 1;
                let device = format!("/dev/scripted{}", self.attachments_made);
                volume.attachment.get_or_insert(Attachment {
                    publish_context: [("device".into(), device)].into(),
                    secrets: call.secrets.clone(),
                    readonly: call.readonly,
                    confirmed: false,
                });
            }
            Kind::Stage => {
                volume.staging.get_or_insert(Staging { path: staging.clone(), confirmed: false });
                effect =
                    (!block).then_some(Effect::Mount { id, path: staging, block, readonly: false });
            }
            Kind::Unstage => {
                volume.staging = None;
                effect = Some(Effect::Unmount { path: staging, remove: false });
            }
            Kind::Publish => {
                let readonly = call.readonly
                    || call.capabilities.iter().any(Capability::is_reader_only)
                    || volume.attachment.as_ref().is_some_and(|attachment| attachment.readonly);
                volume.publications.insert(target.clone(), Publication::of(call));
                effect = Some(Effect::Mount { id, path: target, block, readonly });
            }
            Kind::Unpublish => {
                volume.publications.remove(&target);
                self.own_targets.remove(&target);
                effect = Some(Effect::Unmount { path: target, remove: true });
            }
            Kind::ControllerExpand => {
                volume.capacity_bytes = size_within(call, volume.capacity_bytes)?;
                volume.node_expansion_owed = features.node_expansion;
            }
            Kind::NodeExpand => {
                volume.capacity_bytes = volume.capacity_bytes.max(call.required_bytes);
                volume.node_expansion_owed = false;
            }
            _ => {}
        }
        Ok((Answer::Volume(volume.clone()), effect))
    }
}

impl Volume {
    /// What the orchestrator has yet to undo, last step first.
    pub fn uses(&self) -> Vec<String> {
        let published = self.publications.keys().map(|path| format!("published at {path}"));
        let staged = self.staging.iter().map(|staging| format!("staged at {}", staging.path));
        published.chain(staged).chain(self.attachment.iter().map(|_| "attached".into())).collect()
    }

    pub(super) fn is_staged_at(&self, path: &str) -> bool {
        self.staging.as_ref().is_some_and(|staging| staging.path == path)
    }

    pub(super) fn is_mounted_at(&self, path: &str) -> bool {
        self.is_staged_at(path) || self.publications.contains_key(path)
    }
}

impl Publication {
    pub(super) fn of(call: &Call) -> Self {
        Self { capabilities: call.capabilities.clone(), readonly: call.readonly }
    }
}

fn not_found() -> Status {
    Status::not_found("the scripted plugin has no such volume or snapshot")
}

fn size_within(call: &Call, floor_bytes: i64) -> Result<i64, Status> {
    let size_bytes = call.required_bytes.max(floor_bytes);
    if call.limit_bytes > 0 && size_bytes > call.limit_bytes {
        return Err(Status::out_of_range(format!("the volume needs {size_bytes} bytes")));
    }
    Ok(size_bytes)
}

fn page<'a>(
    entries: impl Iterator<Item = &'a Snapshot>,
    call: &Call,
    features: &Features,
) -> Result<(Vec<Snapshot>, String), Status> {
    let start = match call.token.strip_prefix("from-").map(str::parse) {
        Some(Ok(start)) => start,
        _ if call.token.is_empty() => 0,
        _ => return Err(Status::aborted("the plugin gave out no such token")),
    };
    let size = [call.max_entries, features.page_size].into_iter().filter(|size| *size > 0).min();
    let mut rest = entries.skip(start).cloned();
    let page: Vec<_> = rest.by_ref().take(size.unwrap_or(usize::MAX)).collect();
    let token = rest.next().map(|_| format!("from-{}", start + page.len()));
    Ok((page, token.unwrap_or_default()))
}
