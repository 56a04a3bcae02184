//! Creates, lists and deletes snapshots.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use piton_csi as csi;
use piton_os::sync::backoff;
use piton_spec::id::{Namespace, PluginId, VolumeKey};
use piton_spec::job::Vars;
use piton_spec::secret::Secrets;
use piton_spec::units::format_duration;
use piton_spec::volume::{Content, VolumeSpec};
use tokio::time::Instant;
use tonic::Code;

use crate::client::Rpc;
use crate::link::Link;
use crate::plugin::{ControllerCan, Role};
use crate::record::Phase;
use crate::requests::volume_id;
use crate::snapshot_names::{Cut, NamedSnapshot};
use crate::{Caller, Catalog, Result, SecretsRequest, VolumeError};

/// How often a listing starts over because the plugin no longer knows its page token.
const MAX_LISTING_RESTARTS: u32 = 3;

/// Bounds the memory that a plugin with endless pages can take.
const MAX_PAGES: usize = 10_000;

/// A snapshot whose reply was lost answers a repeat of its request only while it is this fresh.
const RESUME_WITHIN: Duration = Duration::from_secs(600);

pub struct SnapshotRequest {
    pub volume: VolumeKey,
    /// Repeating it resumes a request that did not finish, and is refused after one that did.
    pub name: String,
    pub parameters: Vars,
    /// Laid over the volume's own.
    pub secrets: Secrets,
}

impl Catalog {
    /// Cuts a new snapshot, and waits up to the call timeout for it to become ready to use.
    pub async fn create_snapshot(
        self: &Arc<Self>,
        request: SnapshotRequest,
        caller: &Caller,
    ) -> Result<csi::Snapshot> {
        let volume = self.get(&request.volume).ok_or_else(|| super::missing(&request.volume))?;
        let (plugin, name) = (&volume.spec.plugin_id, &request.name);
        let record = |cut: Option<&csi::Snapshot>, finished| {
            let (plugin, name, cut) = (plugin.clone(), name.clone(), cut.map(Cut::of));
            self.snapshot_names.save(NamedSnapshot {
                plugin,
                name,
                cut,
                finished,
                owner: None,
                source: Some(volume.spec.clone()),
            })
        };
        let earlier = self.snapshot_names.named(plugin, name);
        if let Some(owner) = earlier.as_ref().and_then(|it| it.owner.as_ref()) {
            let why = format!(
                "hook \"{}\" has a snapshot named {name:?}; choose another name",
                owner.hook
            );
            return Err(VolumeError::Refused(why));
        }
        let mut unnamed = Vec::new();
        let controller = self.plugins.serving(plugin, Role::Controller);
        let cut_by = SystemTime::now();
        // Only the bundled plugin is known to share the agent's clock.
        let old_if_before = match &earlier {
            None => controller.is_ok_and(|it| it.is_bundled()).then_some(cut_by),
            Some(unanswered) if unanswered.cut.is_none() => cut_by.checked_sub(RESUME_WITHIN),
            Some(_) => None,
        };
        if earlier.as_ref().is_none_or(|it| it.cut.is_none()) {
            if volume.has_unnamed_snapshots {
                let mut secrets = volume.spec.secrets.clone();
                secrets.extend(request.secrets.clone());
                let of_volume = csi::ListSnapshotsRequest {
                    source_volume_id: volume_id(&volume),
                    ..Default::default()
                };
                unnamed =
                    self.listing(plugin, of_volume, secrets, caller).await?.unwrap_or_default();
            }
            record(None, false).await?;
        }
        let snapshot = self.cut_until_ready(&request, caller).await.inspect_err(|error| {
            if earlier.is_none() && !error.leaves_doubt() {
                self.snapshot_names.forget(plugin, name);
            }
        })?;
        let is_old = earlier.is_some_and(|it| it.finished && it.cut == Some(Cut::of(&snapshot)))
            || unnamed.iter().any(|it| it.snapshot_id == snapshot.snapshot_id)
            || cut_at(&snapshot).zip(old_if_before).is_some_and(|(at, limit)| at < limit);
        record(Some(&snapshot), is_old || snapshot.ready_to_use).await?;
        if is_old {
            return Err(VolumeError::Refused(format!(
                "a snapshot named {name:?} exists, and holds earlier data; choose another name, or \
                 delete it with `piton volume snapshot delete {plugin} {}`",
                snapshot.snapshot_id
            )));
        }
        if !snapshot.ready_to_use {
            let (id, waited) = (&snapshot.snapshot_id, format_duration(self.config.call_timeout));
            let why = format!(
                "snapshot {id} was cut, but is not ready after {waited}; run the command again to \
                 go on waiting"
            );
            return Err(VolumeError::Busy(why, None));
        }
        Ok(snapshot)
    }

    pub(super) async fn cut_until_ready(
        self: &Arc<Self>,
        request: &SnapshotRequest,
        caller: &Caller,
    ) -> Result<csi::Snapshot> {
        let deadline = Instant::now() + self.config.call_timeout;
        let mut rounds = 0;
        loop {
            let snapshot = self.cut(request, caller).await?;
            if snapshot.ready_to_use || Instant::now() >= deadline {
                return Ok(snapshot);
            }
            // The volume's lock is free meanwhile: its users need not wait for the upload.
            tokio::time::sleep(backoff(rounds)).await;
            rounds += 1;
        }
    }

    pub(super) async fn cut(
        self: &Arc<Self>,
        request: &SnapshotRequest,
        caller: &Caller,
    ) -> Result<csi::Snapshot> {
        let locked = self.lock(&request.volume).await;
        let mut volume = Arc::unwrap_or_clone(locked.volume()?);
        if volume.phase != Phase::Ready {
            let why = format!("volume {} is still {}", volume.spec.id, volume.phase);
            return Err(VolumeError::Refused(why));
        }
        volume.spec.secrets.extend(request.secrets.clone());
        let can = ControllerCan::CreateDeleteSnapshot;
        let mut link = self.controller(&volume.spec.plugin_id, can, caller).await?.about(&volume);
        let request = csi::CreateSnapshotRequest {
            source_volume_id: volume_id(&volume),
            name: request.name.clone(),
            secrets: link.secrets::<csi::CreateSnapshotRequest>(&volume).await?,
            parameters: request.parameters.clone(),
        };
        link.call_with_retries(request).await?.snapshot.ok_or_else(|| VolumeError::Plugin {
            code: Code::Internal,
            message: "CreateSnapshot gave no snapshot".into(),
        })
    }

    /// The id of the snapshot that has this id, or was created here under this name.
    pub(super) fn snapshot_id(&self, plugin: &PluginId, given: String) -> String {
        let names = &self.snapshot_names;
        let known = names.with_id(plugin, &given).or_else(|| names.named(plugin, &given));
        known.and_then(|it| it.cut).map_or(given, |cut| cut.id)
    }

    pub fn snapshot_name(&self, plugin: &PluginId, id: &str) -> Option<String> {
        self.snapshot_names.with_id(plugin, id).map(|it| it.name)
    }

    /// A new volume with a snapshot's data, and the settings of `like` or of the snapshot's volume.
    pub fn restored_spec(
        &self,
        given: String,
        new: VolumeKey,
        like: Option<&VolumeKey>,
    ) -> Result<VolumeSpec> {
        let mut sources: Vec<_> =
            self.snapshot_names.called(&given).into_iter().filter_map(|it| it.source).collect();
        sources.retain(|spec| spec.namespace == new.namespace);
        let model = match (like, sources.pop()) {
            (Some(key), _) => self.get(key).ok_or_else(|| super::missing(key))?.spec.clone(),
            (None, Some(spec)) if sources.is_empty() => spec,
            (None, found) => {
                let why = if found.is_some() {
                    "several plugins have a"
                } else {
                    "this namespace knows of no"
                };
                return Err(VolumeError::NotFound(format!(
                    "{why} snapshot {given:?}; check the name, or give a volume of its plugin with --like"
                )));
            }
        };
        let content = Some(Content::Snapshot(self.snapshot_id(&model.plugin_id, given)));
        // Repeating a restore that did not finish resumes it.
        if self.get(&new).is_some_and(|it| it.phase == Phase::Ready || it.spec.content != content) {
            return Err(VolumeError::Refused(format!("volume {} exists; choose a new id", new.id)));
        }
        let VolumeKey { namespace, id } = new;
        Ok(VolumeSpec {
            id,
            namespace,
            name: None,
            external_id: None,
            content,
            context: Vars::new(),
            ..model
        })
    }

    /// Every snapshot, once each, however the plugin's pages overlap.
    pub async fn list_snapshots(
        &self,
        plugin: &PluginId,
        secrets: Secrets,
        caller: &Caller,
    ) -> Result<Vec<csi::Snapshot>> {
        let link = self.controller(plugin, ControllerCan::ListSnapshots, caller).await?;
        link.list(csi::ListSnapshotsRequest::default(), secrets).await
    }

    /// The snapshots that pass a filter. `None` if the plugin cannot list them.
    async fn listing(
        &self,
        plugin: &PluginId,
        filter: csi::ListSnapshotsRequest,
        secrets: Secrets,
        caller: &Caller,
    ) -> Result<Option<Vec<csi::Snapshot>>> {
        let link = self.controller(plugin, ControllerCan::CreateDeleteSnapshot, caller).await?;
        if !link.instance.controller_can(ControllerCan::ListSnapshots) {
            return Ok(None);
        }
        link.list(filter, secrets).await.map(Some)
    }

    /// Destroys the snapshot of this id or name. A plugin answers "done" for any text, so one that
    /// was not made here is first looked for.
    pub async fn delete_snapshot(
        &self,
        plugin: &PluginId,
        given: String,
        secrets: Secrets,
        caller: &Caller,
    ) -> Result<()> {
        let names = &self.snapshot_names;
        let known = names.with_id(plugin, &given).or_else(|| names.named(plugin, &given));
        let known = known.and_then(|it| Some((it.name, it.cut?.id)));
        let snapshot_id = known.as_ref().map_or(&given, |(_, id)| id).clone();
        let mut existed = known.is_some();
        if !existed {
            let filter =
                csi::ListSnapshotsRequest { snapshot_id: given.clone(), ..Default::default() };
            if let Some(found) = self.listing(plugin, filter, secrets.clone(), caller).await? {
                existed = found.iter().any(|it| it.snapshot_id == given);
                if !existed {
                    return Err(VolumeError::NotFound(format!(
                        "plugin {plugin} has no snapshot {given:?}; `piton volume snapshot list \
                         --plugin {plugin}` shows the ids"
                    )));
                }
            }
        }
        self.destroy_snapshot(plugin, snapshot_id, secrets, caller).await?;
        if let Some((name, _)) = known {
            names.forget(plugin, &name);
        }
        if existed {
            return Ok(());
        }
        Err(VolumeError::NotFound(format!(
            "no snapshot {given:?} was made here, and plugin {plugin} cannot list its own. If that \
             was a snapshot's id, it is deleted now; check that at the provider"
        )))
    }

    pub(super) async fn destroy_snapshot(
        &self,
        plugin: &PluginId,
        snapshot_id: String,
        secrets: Secrets,
        caller: &Caller,
    ) -> Result<()> {
        let mut link = self.controller(plugin, ControllerCan::CreateDeleteSnapshot, caller).await?;
        let secrets = plugin_secrets::<csi::DeleteSnapshotRequest>(&mut link, secrets).await?;
        link.call_with_retries(csi::DeleteSnapshotRequest { snapshot_id, secrets }).await.map(drop)
    }
}

fn cut_at(snapshot: &csi::Snapshot) -> Option<SystemTime> {
    snapshot.creation_time.filter(|time| time.seconds > 0)?.try_into().ok()
}

impl Link {
    async fn list(
        mut self,
        filter: csi::ListSnapshotsRequest,
        secrets: Secrets,
    ) -> Result<Vec<csi::Snapshot>> {
        let secrets = plugin_secrets::<csi::ListSnapshotsRequest>(&mut self, secrets).await?;
        // No page size is asked for, since some plugins then cut the list and give no token.
        let mut request = csi::ListSnapshotsRequest { secrets, ..filter };
        let (mut snapshots, mut tokens, mut restarts) = (BTreeMap::new(), BTreeSet::new(), 0);
        loop {
            let page = match self.client.call(request.clone()).await {
                Err(error)
                    if error.code() == Some(Code::Aborted) && restarts < MAX_LISTING_RESTARTS =>
                {
                    restarts += 1;
                    tokens.clear();
                    request.starting_token.clear();
                    continue;
                }
                page => page?,
            };
            let entries = page.entries.into_iter().filter_map(|entry| entry.snapshot);
            snapshots.extend(entries.map(|snapshot| (snapshot.snapshot_id.clone(), snapshot)));
            if page.next_token.is_empty() {
                return Ok(snapshots.into_values().collect());
            }
            if !tokens.insert(page.next_token.clone()) || tokens.len() > MAX_PAGES {
                let message = format!("the pages of plugin {}'s snapshots never end", self.plugin);
                return Err(VolumeError::Plugin { code: Code::Internal, message });
            }
            request.starting_token = page.next_token;
        }
    }
}

/// The secrets for a call that is about no one volume.
async fn plugin_secrets<R: Rpc>(link: &mut Link, given: Secrets) -> Result<Vars> {
    let request = SecretsRequest {
        method: R::METHOD,
        plugin: link.plugin.clone(),
        namespace: Namespace::default(),
        volume: None,
        parameters: Vars::new(),
    };
    link.secrets_over(given, request).await
}
