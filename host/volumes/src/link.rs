//! A connection to the instance that serves a plugin, with the secrets for its calls.

use std::path::Path;

use piton_spec::id::PluginId;
use piton_spec::job::Vars;
use piton_spec::secret::Secrets;

use crate::client::{Client, MAX_KEPT_REPLY_BYTES, Rpc};
use crate::plugin::{Instance, Role};
use crate::{Caller, Catalog, Result, SecretsRequest, Volume, VolumeError, or_poll};

pub struct Link {
    pub instance: Instance,
    pub client: Client,
    pub plugin: PluginId,
    pub role: Role,
    caller: Caller,
}

impl Catalog {
    pub async fn link(&self, plugin: &PluginId, role: Role, caller: &Caller) -> Result<Link> {
        let wake = self.plugins.next_change();
        let instance = self.plugins.serving(plugin, role)?;
        let socket = self.dir.socket(&instance.key.alloc, &instance.key.task);
        let (timeout, closed) = (self.config.call_timeout, self.closed.clone());
        match Client::connect(self.connector.clone(), socket, timeout, closed, caller.spans.clone())
            .await
        {
            Ok(client) => {
                Ok(Link { instance, client, plugin: plugin.clone(), role, caller: caller.clone() })
            }
            Err(cause) => {
                let why = format!("the {role} of plugin {plugin} does not answer: {cause}");
                Err(VolumeError::Busy(why, Some(or_poll(wake))))
            }
        }
    }
}

impl Link {
    /// Keeps the volume's secrets and mount flags out of this connection's errors.
    pub fn about(mut self, volume: &Volume) -> Self {
        let in_use = volume.usage.iter().map(|usage| &usage.mount_options);
        let flags = in_use.chain([&volume.spec.mount_options]).flat_map(|it| &it.mount_flags);
        self.client.hide(flags.chain(volume.spec.secrets.values()).cloned());
        self
    }

    /// The secrets for one call about a volume: its file's, and those that hooks supply.
    pub async fn secrets<R: Rpc>(&mut self, volume: &Volume) -> Result<Vars> {
        let request = SecretsRequest {
            method: R::METHOD,
            plugin: self.plugin.clone(),
            namespace: volume.spec.namespace.clone(),
            volume: Some(volume.spec.id.clone()),
            parameters: volume.spec.parameters.clone(),
        };
        self.secrets_over(volume.spec.secrets.clone(), request).await
    }

    pub async fn secrets_over(
        &mut self,
        mut base: Secrets,
        request: SecretsRequest,
    ) -> Result<Vars> {
        base.extend(self.caller.credentials.supply(request).await?);
        self.client.hide(base.values().cloned());
        Ok(base.into_iter().map(|(key, value)| (key, value.expose().to_owned())).collect())
    }

    pub fn oversized(&self, method: &str, bytes: usize) -> VolumeError {
        VolumeError::Refused(format!(
            "plugin {} answered {method} with {bytes} bytes, and at most {MAX_KEPT_REPLY_BYTES} \
             are kept; have it return a smaller context",
            self.plugin
        ))
    }

    /// A path within the plugin's mount directory, as this instance sees it.
    pub fn path(&self, relative: impl AsRef<Path>) -> String {
        self.instance.base_dir.join(relative).to_string_lossy().into_owned()
    }
}
