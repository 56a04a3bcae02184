//! Which network each task is in. Making those networks is up to a hook.

use crate::job::{Group, Task};
use crate::network::{Dns, NetworkMode};

/// Whose network a task is in.
#[derive(Debug, Clone, PartialEq)]
pub enum Attachment {
    Host,
    Group,
    Own(NetworkMode),
}

impl Group {
    pub fn attachment(&self, task: &Task) -> Attachment {
        let has_network = self.network.mode != NetworkMode::Host;
        match task.config.container.as_ref().map(|it| &it.network.mode) {
            Some(Some(NetworkMode::Host)) => Attachment::Host,
            None | Some(None | Some(NetworkMode::Bridge)) if has_network => Attachment::Group,
            Some(mode) => Attachment::Own(mode.clone().unwrap_or(NetworkMode::Bridge)),
            None => Attachment::Host,
        }
    }

    /// Whether the task has anything but the host's network, name and resolver.
    pub fn needs_network(&self, task: &Task) -> bool {
        let has_own_settings = task.config.container.iter().map(|it| &it.network).any(|it| {
            it.hostname.is_some() || it.dns != Dns::default() || !it.extra_hosts.is_empty()
        });
        self.attachment(task) != Attachment::Host
            || has_own_settings
            || (task.driver.is_isolated() && self.network.dns != Dns::default())
    }

    pub fn is_off_hosts_network(&self) -> bool {
        self.tasks.iter().all(|task| self.attachment(task) != Attachment::Host)
    }
}
