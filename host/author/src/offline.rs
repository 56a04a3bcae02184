//! A node with hooks and nothing else, in a temporary directory: for checking files with no agent.

use std::sync::Arc;

use piton_lifecycle::{Node, Parts, Saved};
use piton_os::Context;
use piton_runtime::Engine;
use piton_spec::config::Config;
use piton_spec::hook::HookSpec;
use piton_state::data_dir::DataDir;
use piton_state::store::Store;
use tempfile::TempDir;

use crate::{AuthorError, Result, cache};

pub struct Offline {
    pub node: Arc<Node>,
    _dir: TempDir,
}

impl Offline {
    /// Loads the config's hooks as an agent's start would.
    pub async fn new(config: Config) -> Result<Self> {
        Self::on(Arc::new(Engine::new(&[])?), config).await
    }

    pub(crate) async fn on(engine: Arc<Engine>, config: Config) -> Result<Self> {
        let dir = TempDir::with_prefix("piton-hook-test-").context("make a temporary directory")?;
        let data_dir = DataDir::at(dir.path());
        let store = Store::open(&data_dir.state_file()).map_err(AuthorError::invalid)?;
        let mut parts = Parts { is_offline: true, ..Parts::new(data_dir, config, store, engine) };
        parts.cache_dir = cache::directory().unwrap_or(parts.cache_dir);
        let (node, _) =
            Node::assemble(parts, Saved::default()).await.map_err(AuthorError::invalid)?;
        Ok(Self { node, _dir: dir })
    }

    pub async fn close(self) {
        self.node.close().await;
    }
}

/// These blocks, with those that turn every other default hook off.
pub(crate) fn only(blocks: &[HookSpec]) -> Vec<HookSpec> {
    let unnamed = |it: &HookSpec| blocks.iter().all(|block| block.name != it.name);
    let off = piton_runtime::default_hooks().into_iter().filter(unnamed);
    off.map(|hook| HookSpec { enabled: false, ..hook }).chain(blocks.iter().cloned()).collect()
}
