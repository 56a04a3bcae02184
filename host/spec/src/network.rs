//! What a job says of its networks and ports.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::id::TaskName;
use crate::interpolate::Vars;

/// A group's `network` block, without its ports.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Network {
    pub mode: NetworkMode,
    pub hostname: Option<String>,
    pub dns: Dns,
    pub cni_args: Vars,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NetworkMode {
    #[default]
    Host,
    Bridge,
    None,
    /// With the name of a CNI network.
    Cni(String),
}

impl FromStr for NetworkMode {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match (text, text.strip_prefix("cni/")) {
            ("host" | "", _) => Ok(Self::Host),
            ("bridge", _) => Ok(Self::Bridge),
            ("none", _) => Ok(Self::None),
            (_, Some(name)) if !name.is_empty() => Ok(Self::Cni(name.into())),
            _ => Err(()),
        }
    }
}

impl fmt::Display for NetworkMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("host"),
            Self::Bridge => f.write_str("bridge"),
            Self::None => f.write_str("none"),
            Self::Cni(name) => write!(f, "cni/{name}"),
        }
    }
}

/// An empty list leaves the host's setting.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Dns {
    pub servers: Vec<String>,
    pub searches: Vec<String>,
    pub options: Vec<String>,
}

/// What a container's `config` says of its network.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerNetwork {
    /// Without one it is in its group's network, or else in a bridge network of its own.
    pub mode: Option<NetworkMode>,
    /// The labels of the group's ports that it publishes.
    pub ports: Vec<String>,
    pub hostname: Option<String>,
    pub dns: Dns,
    /// Each as `NAME:ADDRESS`.
    pub extra_hosts: Vec<String>,
}

impl ContainerNetwork {
    pub fn of_host() -> Self {
        Self { mode: Some(NetworkMode::Host), ..Self::default() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub label: String,
    /// `None` asks for a free port from the dynamic range.
    pub fixed: Option<u16>,
    /// Whether other allocations may have the same static port.
    #[serde(default)]
    pub ignore_collision: bool,
    /// The port within a network other than the host's, if it differs from the host's port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host_network: Option<String>,
    /// Set if a task's `resources` declare it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub of_task: Option<TaskPort>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TaskPort {
    pub task: TaskName,
    /// As written. The port's own label differs if another port has this one.
    pub label: String,
}

impl Port {
    /// The label by which a task knows it, where that is the task's own.
    pub fn label_in(&self, task: &TaskName) -> Option<&str> {
        self.of_task.as_ref().filter(|it| it.task == *task).map(|it| &*it.label)
    }
}
