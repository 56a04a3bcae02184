//! Calls made for an operator's command, which waits a little and then says what to do.

use std::time::Duration;

use piton_os::sync::backoff;
use piton_spec::id::PluginId;
use tokio::time::{Instant, timeout_at};
use tonic::Code;

use crate::client::Rpc;
use crate::link::Link;
use crate::plugin::{ControllerCan, Role};
use crate::{Caller, Catalog, Result, VolumeError};

/// How long an operator's command waits for a plugin whose job is starting.
const PLUGIN_TIMEOUT: Duration = Duration::from_secs(30);

/// How often an operator's call is repeated while the plugin says that it is occupied.
const MAX_REPEATS: u32 = 6;

impl Catalog {
    /// Connects to a controller that has a capability.
    pub(super) async fn controller(
        &self,
        plugin: &PluginId,
        can: ControllerCan,
        caller: &Caller,
    ) -> Result<Link> {
        self.await_plugin(plugin, Role::Controller).await?;
        let link = self.link(plugin, Role::Controller, caller).await?;
        link.require(can).map(|()| link)
    }

    pub(super) async fn await_plugin(&self, plugin: &PluginId, role: Role) -> Result<()> {
        let deadline = Instant::now() + PLUGIN_TIMEOUT;
        loop {
            let (why, wake) = match self.plugins.serving(plugin, role) {
                Err(VolumeError::Busy(why, Some(wake))) => (why, wake),
                outcome => return outcome.map(drop),
            };
            let expected = self.plugins.expected(plugin);
            if expected.as_ref().is_some_and(|it| it.failure.is_some()) {
                return Err(VolumeError::Busy(why, None));
            }
            let coming = expected.is_some_and(|it| match role {
                Role::Node => it.nodes + it.monoliths > 0,
                Role::Controller => it.controllers + it.monoliths > 0,
            });
            let woken = self.closed.run_until_cancelled(timeout_at(deadline, wake));
            if !coming || !matches!(woken.await, Some(Ok(()))) {
                let why = format!("{why}; check the id in `piton plugin status`, and run its job");
                return Err(VolumeError::Busy(why, None));
            }
        }
    }
}

impl Link {
    pub(super) fn require(&self, can: ControllerCan) -> Result<()> {
        if self.instance.controller_can(can) {
            return Ok(());
        }
        let (plugin, can) = (&self.plugin, can.as_str_name());
        Err(VolumeError::Refused(format!(
            "that is not supported by plugin {plugin}: it lacks {can}"
        )))
    }

    /// Calls on an operator's behalf: repeats while the plugin is occupied, and names the fix.
    pub(super) async fn call_with_retries<R: Rpc>(&self, request: R) -> Result<R::Reply> {
        let mut repeats = 0;
        loop {
            match self.client.call(request.clone()).await {
                Err(VolumeError::Plugin { code: Code::Aborted | Code::Unavailable, .. })
                    if repeats < MAX_REPEATS =>
                {
                    tokio::time::sleep(backoff(repeats)).await;
                    repeats += 1;
                }
                // Its own messages name the fix.
                Err(error) if self.instance.is_bundled() && !error.leaves_doubt() => {
                    return Err(error);
                }
                Err(VolumeError::Plugin { code, message }) => {
                    let message = format!("{message}; {}", fix(code));
                    return Err(VolumeError::Plugin { code, message });
                }
                outcome => return outcome,
            }
        }
    }
}

fn fix(code: Code) -> &'static str {
    match code {
        Code::InvalidArgument => "correct the request's source, parameters or capabilities",
        Code::NotFound => {
            "check that it exists, and is named (as in external_id) by the plugin's own id"
        }
        Code::AlreadyExists => "that name is taken with other settings, so change either",
        Code::PermissionDenied | Code::Unauthenticated => "correct the secrets or their rights",
        Code::ResourceExhausted => "raise the quota or change the topology, then try again",
        Code::FailedPrecondition => "remove what still uses or depends on it, then try again",
        Code::OutOfRange => "choose a capacity that the plugin supports",
        Code::Unimplemented => "the plugin cannot do this",
        _ => "the outcome is unknown, so run the command again",
    }
}
