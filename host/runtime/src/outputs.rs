//! The variables, the mounts and the changes to its launch that hooks give a task.

use std::collections::BTreeMap;
use std::path::PathBuf;

use piton_driver::Mount;
use piton_spec::id::HookName;
use piton_spec::job::Vars;
use piton_spec::secret::Secret;

use crate::launch_patch::LaunchPatch;

#[derive(Debug, Clone)]
pub enum EnvValue {
    Plain(String),
    Secret(Secret),
}

impl EnvValue {
    pub fn expose(&self) -> &str {
        match self {
            Self::Plain(value) => value,
            Self::Secret(value) => value.expose(),
        }
    }
}

/// Each with the hook that it came from.
#[derive(Debug, Clone, Default)]
pub struct Outputs {
    pub env: BTreeMap<String, (HookName, EnvValue)>,
    /// By destination, which puts a mount before those that lie inside it.
    pub mounts: BTreeMap<PathBuf, (HookName, Mount)>,
    /// Set once a hook has patched it. A call's own includes what earlier hooks did.
    pub launch: Option<Box<LaunchPatch>>,
}

impl Outputs {
    pub fn is_empty(&self) -> bool {
        self.env.is_empty() && self.mounts.is_empty() && self.launch.is_none()
    }

    pub fn secrets(&self) -> Vec<Secret> {
        let secret = |(_, value): &(_, EnvValue)| match value {
            EnvValue::Secret(secret) => Some(secret.clone()),
            EnvValue::Plain(_) => None,
        };
        self.env.values().filter_map(secret).collect()
    }

    /// The variables that may be stored and shown.
    pub fn plain_env(&self) -> Vars {
        let plain = self.env.iter().filter(|(_, (_, value))| matches!(value, EnvValue::Plain(_)));
        plain.map(|(name, (_, value))| (name.clone(), value.expose().to_owned())).collect()
    }
}
