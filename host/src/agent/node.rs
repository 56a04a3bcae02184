//! Takes over a data directory, and sets up the services that allocations share.

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rustix::process::{getegid, geteuid, getgid, getuid};

use super::saved::{NodeRecord, Saved, Work};
use super::{AgentError, Result};
use crate::data_dir::DataDir;
use crate::driver::{Controller, Driver};
use crate::hook::{Hooks, Interface, Services};
use crate::image::Images;
use crate::os;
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
        refuse_borrowed_privileges()?;
        let (data_dir, lock, mut saved, store) = blocking(move || -> Result<_> {
            let (data_dir, lock) = DataDir::lock(&data_dir)?;
            let file = data_dir.state_file();
            let mut saved = Saved::read(&file)?;
            if let Some(what) = misfit(&saved.work) {
                let dir = data_dir.root().display();
                return Err(AgentError::Refused(format!("{dir} holds {what}")));
            }
            data_dir.secure()?;
            if let Some(migration) = saved.work.other.migration.take() {
                Store::migrate(&file, &migration)?;
            }
            Ok((data_dir, lock, saved, Store::open(&file)?))
        })
        .await?;
        let id = saved.node.as_ref().map_or_else(NodeId::random, |node| node.id.clone());
        let record = NodeRecord { id: id.clone(), epoch: os::boot_epoch() };
        let rebooted = (saved.node.as_ref() != Some(&record)).then(|| saved.note_reboot(&record));

        let (bus, facts) = (Bus::default(), Arc::new(NodeFacts::detect(&config, &id)));
        let catalog =
            Catalog::new(store.clone(), id, data_dir.csi(), config.csi.clone(), saved.catalog);
        let images = Arc::new(Images::new(data_dir.images(), config.images.clone()));
        let services = Services {
            store: store.clone(),
            catalog: catalog.clone(),
            images: images.clone(),
            bus: bus.clone(),
            components_dir: data_dir.hooks(),
            cache_dir: cache_dir.unwrap_or_else(|| data_dir.hooks()),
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
        let controllers = [Controller::Memory, Controller::Cpu, Controller::Pids];
        if let Err(why) = controllers.into_iter().try_for_each(|it| node.driver.can_limit(it)) {
            tracing::warn!(why, "default limits do not apply, and jobs that set one are refused");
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

/// Such a program does not serve as Piton's helper processes, so its own `main` would run instead.
fn refuse_borrowed_privileges() -> Result<()> {
    let is_root_throughout = getuid().is_root() && geteuid().is_root() && getgid() == getegid();
    if !os::has_borrowed_privileges() || is_root_throughout {
        return Ok(());
    }
    Err(AgentError::Refused(
        "an agent cannot run in a program that is setuid or has file capabilities; start it as \
         root, or as an ordinary user without those"
            .into(),
    ))
}
