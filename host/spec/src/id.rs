//! One type for each kind of id, so that they cannot be mixed up.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Text that cannot serve as the id it was meant to be.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a valid {kind}: {rule}")]
pub struct InvalidId {
    pub kind: &'static str,
    pub text: String,
    pub rule: &'static str,
}

/// The longest id, in bytes. It is also CSI's limit on strings.
const MAX_ID_BYTES: usize = 128;

type Rule = fn(&str) -> Result<(), &'static str>;

/// For ids that the operator chooses. Each is safe to print, and safe as one path component.
fn name(text: &str) -> Result<(), &'static str> {
    if text.is_empty() || text.len() > MAX_ID_BYTES {
        Err("use 1 to 128 bytes")
    } else if text.contains(['/', '\\']) || text == "." || text == ".." {
        Err("it must not contain a slash or be \".\" or \"..\"")
    } else if text.chars().any(char::is_control) {
        Err("it must not contain control characters")
    } else {
        Ok(())
    }
}

/// A job that another has launched has that one's id, a slash, and a suffix.
fn job_id(text: &str) -> Result<(), &'static str> {
    match text.rsplit_once('/') {
        Some((parent, suffix)) if text.len() <= 3 * MAX_ID_BYTES && is_of_a_launch(suffix) => {
            name(suffix).and(job_id(parent))
        }
        _ => name(text),
    }
}

fn is_of_a_launch(suffix: &str) -> bool {
    suffix.starts_with("periodic-") || suffix.starts_with("dispatch-")
}

/// A task's directory sits beside the allocation's shared one, which is called `alloc`.
fn task_name(text: &str) -> Result<(), &'static str> {
    if text == "alloc" { Err("\"alloc\" is reserved; choose another name") } else { name(text) }
}

/// For ids that a storage vendor chooses. They are only ever sent back to the plugin.
fn opaque(text: &str) -> Result<(), &'static str> {
    if text.is_empty() { Err("it must not be empty") } else { Ok(()) }
}

macro_rules! ids {
    ($($(#[$doc:meta])* $id:ident, $kind:literal, $rule:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $id(Arc<str>);

        impl $id {
            /// Checks the text against the rule for this kind of id.
            pub fn new(text: impl Into<String>) -> Result<Self, InvalidId> {
                let text = text.into();
                match ($rule as Rule)(&text) {
                    Ok(()) => Ok(Self(text.into())),
                    Err(rule) => Err(InvalidId { kind: $kind, text, rule }),
                }
            }
        }

        impl TryFrom<String> for $id {
            type Error = InvalidId;

            fn try_from(text: String) -> Result<Self, InvalidId> {
                Self::new(text)
            }
        }

        impl std::ops::Deref for $id {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl std::borrow::Borrow<str> for $id {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $id {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

ids! {
    /// Keeps jobs and volumes of the same id apart.
    Namespace, "namespace", name;
    /// A job, within its namespace.
    JobId, "job id", job_id;
    /// A group, within its job.
    GroupName, "group name", name;
    /// A task, within its group.
    TaskName, "task name", task_name;
    /// One placement of a group.
    AllocId, "allocation id", name;
    /// An agent.
    NodeId, "node id", name;
    /// The operator's name for a volume, within its namespace. Plugins never see it.
    VolumeId, "volume id", name;
    /// The storage vendor's name for a volume.
    ExternalId, "external id", opaque;
    /// A CSI plugin, however many instances serve it.
    PluginId, "plugin id", name;
    /// An installed hook.
    HookName, "hook name", name;
}

impl Default for Namespace {
    fn default() -> Self {
        Self("default".into())
    }
}

impl AllocId {
    pub const SHORT_LENGTH: usize = 8;

    pub fn random() -> Self {
        Self(uuid::Uuid::new_v4().to_string().into())
    }

    /// As tables show it.
    pub fn short(&self) -> &str {
        self.0.get(..Self::SHORT_LENGTH).unwrap_or(&self.0)
    }
}

impl JobId {
    /// The job that launched this one.
    pub fn parent(&self) -> Option<Self> {
        self.rsplit_once('/').map(|(parent, _)| Self(parent.into()))
    }

    /// The id that a job file gave it, which is safe as one path component. Hooks know it by this.
    pub fn written(&self) -> &str {
        self.split('/').next().unwrap_or(self)
    }
}

impl NodeId {
    pub fn random() -> Self {
        Self(uuid::Uuid::new_v4().to_string().into())
    }
}

/// An id together with the namespace that makes it unique.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Namespaced<T> {
    pub namespace: Namespace,
    pub id: T,
}

/// A namespace cannot hold a slash, so this form is unique and serves as the store's key.
impl<T: fmt::Display> fmt::Display for Namespaced<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.id)
    }
}

pub type JobKey = Namespaced<JobId>;
pub type VolumeKey = Namespaced<VolumeId>;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_that_could_leave_a_directory_are_refused() {
        for text in ["", ".", "..", "../x", "a/b", "a\\b", "a\0b", "a\x1b[2J", &"x".repeat(129)] {
            assert!(VolumeId::new(text).is_err(), "{text:?}");
        }
        assert!(VolumeId::new("données[0]").is_ok());
    }

    #[test]
    fn stored_ids_are_checked_when_read() {
        assert!(serde_json::from_str::<TaskName>("\"../x\"").is_err());
        assert!(serde_json::from_str::<TaskName>("\"alloc\"").is_err());
    }
}
