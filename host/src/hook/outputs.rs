//! The variables and mounts that hooks give a task.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::driver::Mount;
use crate::spec::id::HookName;
use crate::spec::job::Vars;
use crate::spec::secret::Secret;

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
}

impl Outputs {
    pub fn is_empty(&self) -> bool {
        self.env.is_empty() && self.mounts.is_empty()
    }

    /// Takes in all of one call's outputs, or none if they conflict with an earlier hook's.
    pub fn absorb(&mut self, later: Self, may_override: bool) -> Result<(), String> {
        let variable = later
            .env
            .keys()
            .find_map(|name| Some((format!("set the variable {name}"), &self.env.get(name)?.0)));
        let mount = later.mounts.keys().find_map(|path| {
            Some((format!("mounted {}", path.display()), &self.mounts.get(path)?.0))
        });
        if let Some((what, earlier)) = variable.or(mount).filter(|_| !may_override) {
            return Err(format!(
                "it {what}, as hook \"{earlier}\" did before it; to let the later hook win, add to \
                 its hook block: grant {{ override = true }}"
            ));
        }
        self.env.extend(later.env);
        self.mounts.extend(later.mounts);
        Ok(())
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
