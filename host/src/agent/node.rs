//! Takes over a data directory, and sets up the services that allocations share.

use std::fs::{DirBuilder, File, Permissions, TryLockError};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::saved::{NodeRecord, Saved, Work, state_file};
use super::{AgentError, Result};
use crate::driver::Driver;
use crate::hook::{Hooks, Interface, Services};
use crate::image::Images;
use crate::os::{self, Context};
use crate::report::Bus;
use crate::runner::Node;
use crate::spec::config::Config;
use crate::spec::facts::NodeFacts;
use crate::spec::id::NodeId;
use crate::store::Store;
use crate::sync::{Unpoisoned, blocking};
use crate::volumes::Catalog;

pub struct Options {
    pub data_dir: PathBuf,
    pub config: Config,
    /// Where compiled hooks are kept, if not in the data directory. Agents may share one.
    pub cache_dir: Option<PathBuf>,
    pub interfaces: Vec<Interface>,
}

/// A node's services, and the lock that keeps other agents out of its data directory.
pub struct OwnedNode {
    pub node: Arc<Node>,
    lock: Mutex<Option<File>>,
}

impl OwnedNode {
    /// `misfit` says what the directory holds that is not the caller's to resume. That is refused
    /// before anything changes: collecting images would take them from under the other's tasks.
    pub async fn open(
        options: Options,
        misfit: fn(&Work) -> Option<&'static str>,
    ) -> Result<(Self, Work)> {
        let Options { data_dir, config, cache_dir, interfaces } = options;
        let (data_dir, lock, mut saved, store) = blocking(move || -> Result<_> {
            let (data_dir, lock) = take_directory(&data_dir)?;
            let file = state_file(&data_dir);
            let saved = Saved::read(&file)?;
            if let Some(what) = misfit(&saved.work) {
                return Err(AgentError::Refused(format!("{} holds {what}", data_dir.display())));
            }
            Ok((data_dir, lock, saved, Store::open(&file)?))
        })
        .await?;
        let id = saved.node.as_ref().map_or_else(NodeId::random, |node| node.id.clone());
        let record = NodeRecord { id: id.clone(), epoch: os::boot_epoch() };
        let rebooted = (saved.node.as_ref() != Some(&record)).then(|| saved.note_reboot(&record));

        let (bus, facts) = (Bus::default(), Arc::new(NodeFacts::detect(&config, &id)));
        let records = (saved.volumes, saved.plugins);
        let catalog =
            Catalog::new(store.clone(), id, data_dir.join("csi"), config.csi.clone(), records);
        let images = Arc::new(Images::new(data_dir.join("images"), config.images.clone()));
        let services = Services {
            store: store.clone(),
            catalog: catalog.clone(),
            images: images.clone(),
            bus: bus.clone(),
            components_dir: data_dir.join("hooks"),
            cache_dir: cache_dir.unwrap_or_else(|| data_dir.join("hooks")),
        };
        let set_up = async {
            if let Some(batch) = rebooted {
                store.commit(batch).await?;
            }
            let hooks = Hooks::new(services, &interfaces)?;
            hooks.restore(&config.hooks, saved.hooks.unwrap_or_default()).await?;
            Ok(hooks)
        };
        let hooks = match set_up.await {
            Ok(hooks) => hooks,
            Err(error) => {
                // The file must be closed before the lock goes.
                store.close().await;
                return Err(error);
            }
        };
        // Without this only plugins in containers fail, and they say so.
        if let Err(error) = catalog.share_mounts() {
            tracing::warn!(%error, "mounts of isolated CSI plugins will not reach the agent");
        }
        let (driver, closing, tasks) = (Driver::new(), Default::default(), Default::default());
        let node = Node {
            data_dir,
            config,
            facts,
            store,
            bus,
            catalog,
            images,
            hooks,
            driver,
            closing,
            tasks,
        };
        if let Some(why) = node.driver.limits_unavailable() {
            tracing::warn!(why, "tasks run without CPU and memory limits");
        }
        Ok((Self { node: Arc::new(node), lock: Mutex::new(Some(lock)) }, saved.work))
    }

    /// Ends the node's own work. Hooks can still be called.
    pub async fn halt(&self) {
        self.node.closing.cancel();
        self.node.catalog.close();
        self.node.tasks.close();
        self.node.tasks.wait().await;
    }

    /// Follows [`OwnedNode::halt`].
    pub async fn close(&self) {
        self.node.hooks.finish_background().await;
        self.node.store.close().await;
        let mut lock = self.lock.locked();
        if lock.is_some() {
            self.node.catalog.unshare_mounts();
        }
        *lock = None;
    }
}

/// Creates the directory, and locks it. Returns its absolute path.
fn take_directory(dir: &Path) -> Result<(PathBuf, File)> {
    // Tasks of other users pass through it to their own directories, but cannot list it.
    let create = |dir: &Path, mode| {
        if dir.is_dir() {
            return Ok(());
        }
        // The mode is set apart, so that the umask has no say in it.
        let created = DirBuilder::new().recursive(true).mode(mode).create(dir);
        let created =
            created.and_then(|()| std::fs::set_permissions(dir, Permissions::from_mode(mode)));
        created.context(format_args!("create {}", dir.display()))
    };
    create(dir, 0o711).map_err(|error| {
        std::io::Error::new(error.kind(), format!("{error}; choose another with --data-dir"))
    })?;
    let dir = dir.canonicalize()?;
    if dir.to_str().is_none() {
        return Err(AgentError::Invalid(format!(
            "{dir:?} is not UTF-8; choose another data directory"
        )));
    }
    let path = dir.join("agent.lock");
    let lock = File::options().write(true).create(true).truncate(false).mode(0o600).open(&path);
    let lock = lock.context(format_args!("open {}", path.display()))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => AgentError::Refused(format!(
            "another agent is already using the data directory {}; stop it, or choose another \
             with --data-dir",
            dir.display()
        )),
        TryLockError::Error(error) => error.into(),
    })?;
    create(&dir.join("alloc"), 0o711)?;
    create(&dir.join("run"), 0o700)?;
    Ok((dir, lock))
}
