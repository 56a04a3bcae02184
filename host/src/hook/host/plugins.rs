//! `plugins`: the CSI plugin that a task runs.

use std::io;
use std::path::{Path, PathBuf};

use wasmtime::component::Resource;

use super::mounts::Source;
use super::wit::csi::StepError;
use super::wit::plugins as wit;
use super::{Answer, Error, HookCall};
use crate::data_dir::{CsiDir, SocketUser};
use crate::driver::Authority;
use crate::hook::grant::Need;
use crate::os::MAX_SOCKET_PATH_BYTES;
use crate::spec::id::PluginId;
use crate::volumes::{Candidate, InstanceKey, VolumeError};

pub struct PluginTask {
    candidate: Candidate,
    /// Where an isolated task sees the socket's directory.
    socket_dir_in_task: Option<PathBuf>,
    socket_user: SocketUser,
    /// The bundled plugin can listen on a path of any length.
    takes_long_paths: bool,
}

type Handle = Resource<PluginTask>;

impl HookCall {
    fn open_plugin(&mut self) -> Result<PluginTask, Error> {
        self.require(Need::Plugins)?;
        let task = self.task()?;
        let Some(plugin) = &task.spec.csi_plugin else {
            return self.refuse("the task has no csi_plugin block");
        };
        let id = PluginId::new(&*plugin.id).map_err(|error| Error::Failed(error.to_string()))?;
        let key = InstanceKey { alloc: task.alloc.id.clone(), task: task.spec.name.clone() };
        let in_task =
            |path: &str| task.spec.driver.is_isolated().then(|| Path::new("/").join(path));
        let (catalog, spans) = (self.hooks.services.catalog.clone(), self.spans.clone());
        let base_dir = in_task(&plugin.stage_publish_base_dir);
        Ok(PluginTask {
            candidate: Candidate::new(catalog, (id, plugin.kind), key, base_dir, spans),
            socket_dir_in_task: in_task(&plugin.mount_dir),
            socket_user: match task.spec.user {
                Some(_) if !task.spec.driver.is_isolated() => SocketUser::OnTheHost,
                _ => SocketUser::BehindTheGate,
            },
            takes_long_paths: task.spec.config.bundled,
        })
    }

    fn candidate(&mut self, plugin: &Handle) -> wasmtime::Result<&mut Candidate> {
        Ok(&mut self.table.get_mut(plugin)?.candidate)
    }

    fn directory(
        &mut self,
        path: io::Result<PathBuf>,
        authority: Authority,
    ) -> Answer<Resource<Source>> {
        let source = path.map(|path| Source { path, read_only: false, authority });
        self.hand_over(source.map_err(recoverable))
    }

    /// Any job can have a `csi_plugin` block, so a default hook mounts on the job's word.
    fn authority(&self, of_job: Authority) -> Authority {
        if self.hook.definition.has_default_grants { of_job } else { Authority::Operator }
    }

    fn step_answer<T>(&mut self, outcome: Result<T, VolumeError>) -> Answer<T, StepError> {
        Ok(outcome.map_err(|error| self.step_error(error)))
    }
}

fn recoverable(error: io::Error) -> Error {
    Error::Recoverable(error.to_string())
}

impl PluginTask {
    fn endpoint(&self) -> Result<String, Error> {
        let on_host = self.candidate.socket_dir(self.socket_user).map_err(recoverable)?;
        let socket = self.socket_dir_in_task.as_ref().unwrap_or(&on_host).join(CsiDir::SOCKET);
        if socket.as_os_str().len() > MAX_SOCKET_PATH_BYTES && !self.takes_long_paths {
            return Err(Error::Failed(format!(
                "the socket {} passes Linux's limit of {MAX_SOCKET_PATH_BYTES} bytes; use a shorter \
                 data directory, or run the plugin under exec or docker",
                socket.display()
            )));
        }
        Ok(format!("unix://{}", socket.display()))
    }
}

impl wit::Host for HookCall {
    async fn open(&mut self) -> Answer<Handle> {
        let plugin = self.open_plugin();
        self.hand_over(plugin)
    }
}

impl wit::HostInstance for HookCall {
    async fn endpoint(&mut self, plugin: Handle) -> Answer<String> {
        Ok(self.table.get(&plugin)?.endpoint())
    }

    async fn socket_directory(&mut self, plugin: Handle) -> Answer<Resource<Source>> {
        let PluginTask { candidate, socket_user, .. } = self.table.get(&plugin)?;
        let path = candidate.socket_dir(*socket_user);
        self.directory(path, Authority::Operator)
    }

    async fn mount_directory(&mut self, plugin: Handle) -> Answer<Resource<Source>> {
        let path = self.candidate(&plugin)?.mount_dir();
        self.directory(path, self.authority(Authority::JobPlugin))
    }

    async fn devices(&mut self, _: Handle) -> Answer<Resource<Source>> {
        let authority = self.authority(Authority::JobDevices);
        let is_allowed = self.subject.alloc().is_some_and(|alloc| alloc.facts.allows_privileged());
        // The policy would refuse the whole task. Told now, the hook can start it without them.
        if authority != Authority::Operator && !is_allowed {
            return Ok(self.refuse(
                "the plugin gets none of the host's devices; to allow that, set in the agent's \
                 config: tasks { allow_privileged = true }",
            ));
        }
        self.directory(Ok("/dev".into()), authority)
    }

    async fn probe(&mut self, plugin: Handle) -> Answer<bool, StepError> {
        let outcome = self.candidate(&plugin)?.probe().await;
        self.step_answer(outcome)
    }

    async fn read_identity(&mut self, plugin: Handle) -> Answer<(), StepError> {
        let outcome = self.candidate(&plugin)?.read_identity().await;
        self.step_answer(outcome)
    }

    async fn read_controller(&mut self, plugin: Handle) -> Answer<(), StepError> {
        let outcome = self.candidate(&plugin)?.read_controller().await;
        self.step_answer(outcome)
    }

    async fn read_node(&mut self, plugin: Handle) -> Answer<(), StepError> {
        let outcome = self.candidate(&plugin)?.read_node().await;
        self.step_answer(outcome)
    }

    async fn register(&mut self, plugin: Handle) -> Answer<(), StepError> {
        let outcome = match self.subject.task().and_then(|task| task.process()) {
            Some(_) => self.candidate(&plugin)?.register(),
            None => Err(VolumeError::Refused("the task is not running".into())),
        };
        self.step_answer(outcome)
    }

    async fn registered(&mut self, plugin: Handle) -> wasmtime::Result<bool> {
        Ok(self.candidate(&plugin)?.is_registered())
    }

    async fn set_healthy(&mut self, plugin: Handle) -> wasmtime::Result<()> {
        self.candidate(&plugin).map(|candidate| candidate.set_unhealthy(None))
    }

    async fn set_unhealthy(&mut self, plugin: Handle, reason: String) -> wasmtime::Result<()> {
        let reason = self.presentable(&reason);
        self.candidate(&plugin).map(|candidate| candidate.set_unhealthy(Some(reason)))
    }

    async fn deregister(&mut self, plugin: Handle) -> Answer<(), StepError> {
        self.candidate(&plugin)?.deregister();
        Ok(Ok(()))
    }

    async fn check_unneeded(&mut self, plugin: Handle) -> Answer<(), StepError> {
        let outcome = self.candidate(&plugin)?.check_unneeded();
        self.step_answer(outcome)
    }

    async fn drop(&mut self, plugin: Handle) -> wasmtime::Result<()> {
        Ok(self.table.delete(plugin).map(drop)?)
    }
}
