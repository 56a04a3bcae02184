//! The calls that the gRPC API offers and the library does not.

use std::time::Duration;

use piton_driver::{ExecRequest, ExecSession};
use piton_spec::id::{PluginId, TaskName};
use piton_spec::job::Vars;
use piton_spec::secret::Secrets;
use piton_spec::signal;
use piton_volumes::SnapshotRequest;

use crate::allocations::task_of;
use crate::error::{Error, ErrorKind, Result};
use crate::proto::api::{
    Allocation, Collected, Debt, Job, Plugin, Resources, Snapshot, Span, Volume, VolumeResponse,
};
use crate::status::{self, count};
use crate::{Agent, prefix};

const DETACH_RISK: &str = "detaching frees a claim even if the plugin does not confirm that the \
    volume is unmounted and detached. The storage may stay attached to this machine, writes that \
    were not flushed may be lost, and a second user could then corrupt it. A release resumes by \
    itself once its plugin works, so look at `piton volume status` first. To accept the risk, add \
    --force";

fn refused(why: impl std::fmt::Display) -> Error {
    ErrorKind::Refused.because(why)
}

impl Agent {
    pub(super) fn find_job(&self, wanted: &str) -> Result<Job> {
        if let Ok(job) = self.job(wanted).or_else(|_| self.remains(&self.key(wanted)?)) {
            return Ok(job);
        }
        let mut views = self.shared.core.table.jobs();
        let namespace = self.namespace()?;
        views.retain(|view| view.record.job.header.namespace == namespace);
        let view = prefix::find("job", wanted, views, |view| &view.record.job.header.id)?;
        Ok(status::jobs::job(&view))
    }

    pub(super) fn find_volume(&self, wanted: &str) -> Result<Volume> {
        self.namespace()?;
        prefix::find("volume", wanted, self.volumes(), |volume| &volume.id)
    }

    pub(super) fn find_plugin(&self, wanted: &str) -> Result<Plugin> {
        prefix::find("plugin", wanted, self.plugins(), |plugin| &plugin.id)
    }

    /// Those of purged jobs too.
    pub(crate) fn allocations(&self) -> Vec<Allocation> {
        let mut allocs = self.shared.core.table.allocs();
        allocs.retain(|alloc| self.covers(&alloc.placement().job.header.namespace));
        allocs.iter().map(|alloc| self.describe(alloc)).collect()
    }

    pub(super) fn resources(&self, alloc: &str) -> Result<Resources> {
        Ok(status::hooks::resources(&self.alloc(alloc)?.scope().resources.snapshot()))
    }

    pub(super) fn node_resources(&self) -> Resources {
        status::hooks::resources(&self.node().hooks.services().node_resources.snapshot())
    }

    /// Oldest first.
    pub(crate) fn debts(&self) -> Vec<Debt> {
        let mut debts: Vec<_> = self.node().debts().all().iter().map(status::hooks::debt).collect();
        debts.sort_by_key(|debt| debt.create_time);
        debts
    }

    pub(super) async fn write_off(&self, id: &str) -> Result<Debt> {
        let ledger = self.core()?.node.debts();
        let found = ledger.all().into_iter().find(|it| it.debt.id == id).ok_or_else(|| {
            ErrorKind::NotFound.because(format!(
                "there is no debt {id:?}; `piton debt list` shows their whole ids"
            ))
        })?;
        ledger
            .write_off(&found.debt)
            .await
            .map_err(piton_lifecycle::Error::from)
            .map_err(Error::of)?;
        Ok(status::hooks::debt(&found))
    }

    pub(crate) fn trace(&self, alloc: &str) -> Result<Vec<Span>> {
        let mut spans = self.alloc(alloc)?.scope().journal.spans();
        spans.sort_by_key(|span| span.start);
        Ok(spans.iter().map(status::hooks::span).collect())
    }

    pub(super) async fn exec_in(
        &self,
        alloc: &str,
        task: &str,
        request: ExecRequest,
    ) -> Result<ExecSession> {
        let alloc = self.alloc(alloc)?;
        let process = alloc.process(Some(&task_of(&alloc, task)?)).map_err(refused)?;
        process.exec(request).await.map_err(refused)
    }

    pub(super) async fn signal_tasks(&self, alloc: &str, task: &str, name: &str) -> Result<()> {
        let number = signal::parse(name).map_err(|why| ErrorKind::Invalid.because(why))?;
        let alloc = self.alloc(prefix::whole_alloc_id(alloc)?)?;
        alloc.signal(one_or_all(&alloc, task)?.as_deref(), number).await.map_err(refused)
    }

    pub(super) fn restart_tasks(&self, alloc: &str, task: &str) -> Result<()> {
        let alloc = self.alloc(prefix::whole_alloc_id(alloc)?)?;
        alloc.restart(one_or_all(&alloc, task)?.as_deref()).map_err(refused)
    }

    /// Returns the steps that the plugin did not confirm.
    pub(super) async fn detach(&self, id: &str, alloc: &str, force: bool) -> Result<Vec<String>> {
        let (core, key) = (self.core()?, self.key(id)?);
        let holders = core
            .volumes
            .get(&key)
            .map_err(Error::of)?
            .claims
            .iter()
            .map(|claim| claim.alloc.clone())
            .collect();
        let only = (!alloc.is_empty())
            .then(|| prefix::find("claim", prefix::whole_alloc_id(alloc)?, holders, |id| id));
        let only = only.transpose()?;
        if !force {
            return Err(refused(DETACH_RISK));
        }
        core.volumes.detach(key, only).await.map_err(Error::of)
    }

    pub(super) async fn take_snapshot(
        &self,
        volume: &str,
        name: String,
        parameters: Vars,
        secrets: Secrets,
    ) -> Result<Snapshot> {
        let request =
            SnapshotRequest { volume: self.key(volume)?, name: name.clone(), parameters, secrets };
        let snapshot = self.core()?.volumes.create_snapshot(request).await.map_err(Error::of)?;
        Ok(status::volumes::snapshot(snapshot, Some(name)))
    }

    pub(super) async fn snapshots(&self, plugin: &str, secrets: Secrets) -> Result<Vec<Snapshot>> {
        let plugin = PluginId::new(plugin).map_err(Error::of)?;
        let all = self
            .core()?
            .volumes
            .list_snapshots(plugin.clone(), secrets)
            .await
            .map_err(Error::of)?;
        let names = Vec::from_iter(
            all.iter().map(|it| self.node().catalog.snapshot_name(&plugin, &it.snapshot_id)),
        );
        Ok(all
            .into_iter()
            .zip(names)
            .map(|(it, name)| status::volumes::snapshot(it, name))
            .collect())
    }

    pub(super) async fn restore(
        &self,
        snapshot: String,
        id: &str,
        like: Option<String>,
    ) -> Result<VolumeResponse> {
        let like = like.map(|id| self.key(&id)).transpose()?;
        let spec = self.node().catalog.restored_spec(snapshot, self.key(id)?, like.as_ref());
        let spec = spec.map_err(piton_lifecycle::Error::from).map_err(Error::of)?;
        Ok(self.respond(&*self.core()?.volumes.create(spec).await.map_err(Error::of)?, Vec::new()))
    }

    pub(super) async fn destroy_snapshot(
        &self,
        plugin: &str,
        id: String,
        secrets: Secrets,
    ) -> Result<()> {
        self.core()?
            .volumes
            .delete_snapshot(PluginId::new(plugin).map_err(Error::of)?, id, secrets)
            .await
            .map_err(Error::of)
    }

    pub(super) async fn end_drain(&self) -> Result<()> {
        self.core()?.drain.end().await.map_err(piton_lifecycle::Error::from).map_err(Error::of)
    }

    pub(crate) async fn collect(&self, images_unused_for: Duration) -> Result<Collected> {
        let removed = self.core()?.collector.collect_now(images_unused_for).await;
        if let [first, others @ ..] = &removed.failures[..] {
            let more = if others.is_empty() {
                String::new()
            } else {
                format!(" (and {} more)", others.len())
            };
            return Err(
                ErrorKind::Internal.because(format!("{first}{more}; all else was collected"))
            );
        }
        Ok(Collected {
            allocations: count(removed.allocs),
            jobs: count(removed.jobs),
            claims: count(removed.claims),
            plugins: count(removed.plugins),
            image_layers: count(removed.layers),
        })
    }
}

fn one_or_all(alloc: &piton_lifecycle::Allocation, task: &str) -> Result<Option<TaskName>> {
    (!task.is_empty()).then(|| task_of(alloc, task)).transpose()
}
