//! `plugins`: the CSI plugin that a task runs.

use std::io;
use std::path::{Path, PathBuf};

use futures::TryFutureExt;
use piton_driver::Authority;
use piton_os::MAX_SOCKET_PATH_BYTES;
use piton_spec::hook::GrantForm;
use piton_spec::id::PluginId;
use piton_state::data_dir::{CsiDir, SocketUser};
use piton_volumes::{Candidate, InstanceKey, VolumeError};
use wasmtime::component::{Linker, Resource};

use super::csi::wit::StepError;
use super::csi::{as_step_error, step_error};
use super::mounts::MountSource;
use super::{Capability, bindings};
use crate::call::{HookCall, Reply};
use crate::grant::Grant;
use crate::types::Error;

pub const GRANT: Grant = Grant {
    name: crate::select::PLUGINS_GRANT,
    form: GrantForm::Flag,
    allows: "manage CSI plugins",
    needed: "to manage CSI plugins",
    imports: &[("piton:hook/plugins", &["open"])],
};

bindings! {
    plugins = "import piton:hook/plugins@1.0.0;",
    imports: { default: async | trappable },
    with: {
        "piton:hook/types": crate::types::wit,
        "piton:hook/spec": crate::capability::spec::wit,
        "piton:hook/task-mounts": crate::capability::mounts::wit,
        "piton:hook/csi": crate::capability::csi::wit,
        "piton:hook/plugins.instance": super::PluginTask,
    },
}

pub(super) struct Plugins;

impl Capability for Plugins {
    fn grants(&self) -> &'static [Grant] {
        &[GRANT]
    }

    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }
}

pub struct PluginTask {
    candidate: Candidate,
    /// Where an isolated task sees the socket's directory.
    socket_dir_in_task: Option<PathBuf>,
    socket_user: SocketUser,
    /// The bundled plugin can listen on a path of any length.
    takes_long_paths: bool,
}

type Handle = Resource<PluginTask>;

fn open_plugin(call: &mut HookCall) -> Result<PluginTask, Error> {
    call.require(&GRANT)?;
    let task = call.task()?;
    let Some(plugin) = &task.spec.csi_plugin else {
        return call.refuse("the task has no csi_plugin block");
    };
    let id = PluginId::new(&*plugin.id).map_err(|error| Error::Failed(error.to_string()))?;
    let key = InstanceKey { alloc: task.alloc.id.clone(), task: task.spec.name.clone() };
    let in_task = |path: &str| task.spec.driver.is_isolated().then(|| Path::new("/").join(path));
    let (catalog, spans) = (call.services.catalog.clone(), call.spans.clone());
    // One that binds the host's root runs the host's own programs, which know only the host's paths.
    let uses_hosts_paths =
        task.spec.config.container.as_ref().is_some_and(|it| it.binds_hosts_root());
    let base_dir = in_task(&plugin.stage_publish_base_dir).filter(|_| !uses_hosts_paths);
    Ok(PluginTask {
        candidate: Candidate::new(catalog, id, plugin.kind, key, base_dir, spans),
        socket_dir_in_task: in_task(&plugin.mount_dir),
        socket_user: match task.spec.user {
            Some(_) if !task.spec.driver.is_isolated() => SocketUser::OnTheHost,
            _ => SocketUser::BehindTheGate,
        },
        takes_long_paths: task.spec.config.bundled,
    })
}

fn candidate<'a>(call: &'a mut HookCall, plugin: &Handle) -> wasmtime::Result<&'a mut Candidate> {
    Ok(&mut call.table.get_mut(plugin)?.candidate)
}

fn directory(
    call: &mut HookCall,
    path: io::Result<PathBuf>,
    authority: Authority,
) -> Reply<Resource<MountSource>> {
    let source = path.map(|path| MountSource { path, read_only: false, authority });
    call.hand_over(source.map_err(recoverable))
}

/// Any job can have a `csi_plugin` block, so a default hook mounts on the job's word.
fn authority(call: &HookCall, of_job: Authority) -> Authority {
    if call.hook.has_default_grants { of_job } else { Authority::Operator }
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
    async fn open(&mut self) -> Reply<Handle> {
        let plugin = open_plugin(self);
        self.hand_over(plugin)
    }
}

/// Writes the methods that each call the plugin.
macro_rules! calls {
    ($($method:ident -> $result:ty = $function:literal),*) => {$(
        async fn $method(&mut self, plugin: Handle) -> Reply<$result, StepError> {
            let (exchange, candidate) = (self.tape.begin($function, &[]), candidate(self, &plugin)?);
            let mut failure = None;
            let call = candidate.$method().map_err(|error| as_step_error(failure.insert(error)));
            let answer = exchange.or(call).await;
            Ok(failure.map_or(answer, |error| Err(step_error(self, error))))
        }
    )*};
}

impl wit::HostInstance for HookCall {
    async fn endpoint(&mut self, plugin: Handle) -> Reply<String> {
        Ok(self.table.get(&plugin)?.endpoint())
    }

    async fn socket_directory(&mut self, plugin: Handle) -> Reply<Resource<MountSource>> {
        let PluginTask { candidate, socket_user, .. } = self.table.get(&plugin)?;
        let path = candidate.socket_dir(*socket_user);
        directory(self, path, Authority::Operator)
    }

    async fn mount_directory(&mut self, plugin: Handle) -> Reply<Resource<MountSource>> {
        let path = candidate(self, &plugin)?.mount_dir();
        directory(self, path, authority(self, Authority::JobPlugin))
    }

    async fn devices(&mut self, _: Handle) -> Reply<Resource<MountSource>> {
        let authority = authority(self, Authority::JobDevices);
        let is_allowed =
            self.subject().alloc().is_some_and(|alloc| alloc.facts.allows_privileged());
        // The policy would refuse the whole task. Told now, the hook can start it without them.
        if authority != Authority::Operator && !is_allowed {
            return Ok(self.refuse(
                "the plugin gets none of the host's devices; to allow that, set in the agent's \
                 config: tasks { allow_privileged = true }",
            ));
        }
        directory(self, Ok("/dev".into()), authority)
    }

    calls!(
        probe -> bool = "plugins.probe",
        read_identity -> () = "plugins.read-identity",
        read_controller -> () = "plugins.read-controller",
        read_node -> () = "plugins.read-node"
    );

    async fn register(&mut self, plugin: Handle) -> Reply<(), StepError> {
        let is_running = self.subject().task().is_some_and(|task| task.live.process().is_some());
        let exchange = self.tape.begin("plugins.register", &[]);
        let outcome = match is_running {
            true => candidate(self, &plugin)?.register(),
            false => Err(VolumeError::Refused("the task is not running".into())),
        };
        Ok(exchange.or_else(|| outcome.map_err(|error| step_error(self, error))))
    }

    async fn registered(&mut self, plugin: Handle) -> wasmtime::Result<bool> {
        let is_registered = candidate(self, &plugin)?.is_registered();
        Ok(self.tape.fact("plugins.registered", &[], is_registered))
    }

    async fn set_healthy(&mut self, plugin: Handle) -> wasmtime::Result<()> {
        let exchange = self.tape.begin("plugins.set-healthy", &[]);
        candidate(self, &plugin).map(|candidate| exchange.or_else(|| candidate.set_unhealthy(None)))
    }

    async fn set_unhealthy(&mut self, plugin: Handle, reason: String) -> wasmtime::Result<()> {
        let reason = self.presentable(&reason);
        let exchange = self.tape.begin("plugins.set-unhealthy", &[("reason", &reason)]);
        candidate(self, &plugin)
            .map(|candidate| exchange.or_else(|| candidate.set_unhealthy(Some(reason))))
    }

    async fn deregister(&mut self, plugin: Handle) -> Reply<(), StepError> {
        let (exchange, candidate) =
            (self.tape.begin("plugins.deregister", &[]), candidate(self, &plugin)?);
        Ok(exchange.or_else(|| {
            candidate.deregister();
            Ok(())
        }))
    }

    async fn check_unneeded(&mut self, plugin: Handle) -> Reply<(), StepError> {
        let outcome = candidate(self, &plugin)?.check_unneeded();
        let exchange = self.tape.begin("plugins.check-unneeded", &[]);
        Ok(exchange.or_else(|| outcome.map_err(|error| step_error(self, error))))
    }

    async fn drop(&mut self, plugin: Handle) -> wasmtime::Result<()> {
        Ok(self.table.delete(plugin).map(drop)?)
    }
}
