//! Snapshots. The plugin keeps their records, so the catalog has none.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;
use tonic::Code;

use super::client::Rpc;
use super::link::Link;
use super::plugin::ControllerCan;
use super::record::Phase;
use super::requests::volume_id;
use super::{Caller, Catalog, Result, SecretsRequest, VolumeError};
use crate::proto::csi;
use crate::spec::id::{Namespace, PluginId, VolumeKey};
use crate::spec::job::Vars;
use crate::spec::secret::Secrets;
use crate::sync::backoff;

/// How often a listing starts over because the plugin no longer knows its page token.
const MAX_LISTING_RESTARTS: u32 = 3;

/// Bounds the memory that a plugin with endless pages can take.
const MAX_PAGES: usize = 10_000;

pub struct SnapshotRequest {
    pub volume: VolumeKey,
    /// Repeating a request with the same name gives the same snapshot.
    pub name: String,
    pub parameters: Vars,
    /// Laid over the volume's own.
    pub secrets: Secrets,
}

impl Catalog {
    /// Cuts a snapshot, and waits up to the call timeout for it to become ready to use.
    pub async fn create_snapshot(
        self: &Arc<Self>,
        request: SnapshotRequest,
        caller: &Caller,
    ) -> Result<csi::Snapshot> {
        let deadline = Instant::now() + self.config.call_timeout;
        let mut rounds = 0;
        loop {
            let snapshot = self.cut(&request, caller).await?;
            if snapshot.ready_to_use || Instant::now() >= deadline {
                return Ok(snapshot);
            }
            // The volume's lock is free meanwhile: its users need not wait for the upload.
            tokio::time::sleep(backoff(rounds)).await;
            rounds += 1;
        }
    }

    async fn cut(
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
        link.insist(request).await?.snapshot.ok_or_else(|| VolumeError::Plugin {
            code: Code::Internal,
            message: "CreateSnapshot gave no snapshot".into(),
        })
    }

    /// Every snapshot, once each, however the plugin's pages overlap.
    pub async fn list_snapshots(
        &self,
        plugin: &PluginId,
        secrets: Secrets,
        caller: &Caller,
    ) -> Result<Vec<csi::Snapshot>> {
        let mut link = self.controller(plugin, ControllerCan::ListSnapshots, caller).await?;
        let secrets = plugin_secrets::<csi::ListSnapshotsRequest>(&mut link, secrets).await?;
        // No page size is asked for, since some plugins then cut the list and give no token.
        let mut request = csi::ListSnapshotsRequest { secrets, ..Default::default() };
        let (mut snapshots, mut tokens, mut restarts) = (BTreeMap::new(), BTreeSet::new(), 0);
        loop {
            let page = match link.client.call(request.clone()).await {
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
                let message = format!("the pages of plugin {plugin}'s snapshots never end");
                return Err(VolumeError::Plugin { code: Code::Internal, message });
            }
            request.starting_token = page.next_token;
        }
    }

    pub async fn delete_snapshot(
        &self,
        plugin: &PluginId,
        snapshot_id: String,
        secrets: Secrets,
        caller: &Caller,
    ) -> Result<()> {
        let mut link = self.controller(plugin, ControllerCan::CreateDeleteSnapshot, caller).await?;
        let secrets = plugin_secrets::<csi::DeleteSnapshotRequest>(&mut link, secrets).await?;
        link.insist(csi::DeleteSnapshotRequest { snapshot_id, secrets }).await.map(drop)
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
