//! `networks`: an allocation's network namespaces, and the CNI plugins that the config names.

use std::fs::{self, File, TryLockError};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use piton_os::sync::{blocking, uninterrupted};
use piton_os::{DEFAULT_PATH, network};
use piton_spec::hook::GrantForm;
use piton_spec::id::AllocId;
use piton_spec::patch::{Change, Operation};
use piton_state::data_dir::Namespaces;
use rustix::fs::{MemfdFlags, memfd_create};
use tokio::process::Command;
use wasmtime::component::Linker;

use super::programs::wit::Output;
use super::{Capability, bindings, overrides, patches, programs};
use crate::call::{HookCall, Reply};
use crate::cni::{self, find_program};
use crate::grant::Grant;
use crate::subject::Subject;
use crate::types::{Error, Pairs};

const GRANT: Grant = Grant {
    name: "networks",
    form: GrantForm::Flag,
    allows: "make networks",
    needed: "to make network namespaces and run CNI plugins",
    imports: &[("piton:hook/networks", &[])],
};

const MAX_NAMESPACES: usize = 256;
const PLUGIN_TIMEOUT: Duration = Duration::from_secs(120);
/// How often to look whether a plugin that an earlier agent started has ended.
const LOCK_PAUSE: Duration = Duration::from_millis(20);

bindings! {
    networks = "import piton:hook/networks@1.0.0;",
    imports: { default: async | trappable },
    with: {
        "piton:hook/types": crate::types::wit,
        "piton:hook/programs": crate::capability::programs::wit,
    },
}

pub struct Networks;

impl Capability for Networks {
    fn grants(&self) -> &'static [Grant] {
        &[GRANT]
    }

    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }
}

/// The calls that wait for each plugin, by its name.
#[derive(Default)]
struct Queues(std::collections::BTreeMap<String, Arc<tokio::sync::Mutex<()>>>);

/// A debt may outlive its allocation.
fn owner(call: &mut HookCall) -> Result<(AllocId, Namespaces), Error> {
    call.require(&GRANT)?;
    let id = match call.subject() {
        Subject::Debt(debt, _) if let Some(id) = &debt.alloc => id.clone(),
        _ => call.alloc()?.id.clone(),
    };
    let namespaces = call.services.data_dir.namespaces(&id);
    Ok((id, namespaces))
}

fn recoverable(error: io::Error) -> Error {
    Error::Recoverable(error.to_string())
}

async fn create(call: &mut HookCall, name: String) -> Result<(), Error> {
    let ((_, namespaces), hook) = (owner(call)?, call.hook.name.clone());
    if call.alloc()?.live.condition().ended {
        return call.refuse("the allocation has ended, and gets no network");
    } else if namespaces.all().len() >= MAX_NAMESPACES {
        return call.refuse(format_args!("an allocation has at most {MAX_NAMESPACES} namespaces"));
    }
    // Not on another thread, where it could follow the cleanup of a call that was cut short.
    call.tape
        .begin("networks.create", &[("name", &name)])
        .or_else(|| namespaces.create(&hook, &name).map_err(recoverable))
}

fn join(call: &mut HookCall, name: &str) -> Result<(), Error> {
    let ((_, namespaces), task) = (owner(call)?, call.starting_task()?);
    let path = namespaces.find(&call.hook.name, name);
    call.tape.begin("networks.join", &[("name", &name)]).or_else(|| match path {
        Some(_) => Ok(()),
        None => call.refuse(format_args!("it has no namespace {name:?}")),
    })?;
    let mut patch = patches::launch_so_far(call, &task);
    let change = Change {
        hook: call.hook.name.clone(),
        operation: Operation::Set,
        path: vec!["network".into()],
    };
    overrides::check_change(&change, &patch.changes, call.grants())
        .or_else(|why| call.refuse(why))?;
    patch.changes.push(change);
    patch.network_namespace = path;
    call.effects.outputs.launch = Some(patch);
    Ok(())
}

fn find_plugin(call: &HookCall, name: &str) -> Result<PathBuf, Error> {
    let dirs = &call.services.cni.path;
    find_program(name, dirs).ok_or_else(|| {
        let dirs: Vec<_> = dirs.iter().map(|dir| dir.display().to_string()).collect();
        Error::Failed(format!("the CNI plugin {name:?} is not in {}", dirs.join(" or ")))
    })
}

fn configuration(dir: &Path, network: &str) -> Result<String, Error> {
    let mut remark = String::new();
    for file in cni::networks(dir) {
        match file {
            Ok(file) if file.name == network => return Ok(file.text),
            Ok(_) => {}
            Err(why) => remark = format!(" ({why})"),
        }
    }
    Err(Error::Failed(format!(
        "no file in {} describes the CNI network {network:?}{remark}",
        dir.display()
    )))
}

/// The lock stays with the plugin and its children, so that the next agent waits for them.
async fn run_alone(mut command: Command, lock: File, input: String) -> io::Result<Output> {
    while matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
        tokio::time::sleep(LOCK_PAUSE).await;
    }
    // A pipe would be cut short by the agent's death.
    let mut stdin = File::from(memfd_create("cni", MemfdFlags::CLOEXEC)?);
    stdin.write_all(input.as_bytes())?;
    stdin.rewind()?;
    command
        .stdin(stdin)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .current_dir("/")
        .process_group(0);
    let inherited = lock.try_clone()?;
    // SAFETY: this makes one system call, and touches no memory.
    unsafe {
        command.pre_exec(move || {
            Ok(rustix::io::fcntl_setfd(&inherited, rustix::io::FdFlags::empty())?)
        })
    };
    let output = programs::outcome(command.spawn()?, Vec::new()).await;
    // A daemon that it started must not keep it.
    lock.unlock().and(output)
}

impl wit::Host for HookCall {
    async fn create(&mut self, name: String) -> Reply<()> {
        Ok(create(self, name).await)
    }

    async fn exists(&mut self, name: String) -> Reply<bool> {
        Ok(owner(self).map(|(_, namespaces)| {
            self.tape.fact(
                "networks.exists",
                &[("name", &name)],
                namespaces.find(&self.hook.name, &name).is_some(),
            )
        }))
    }

    async fn delete(&mut self, name: String) -> Reply<()> {
        Ok(owner(self).and_then(|(_, namespaces)| {
            let exchange = self.tape.begin("networks.delete", &[("name", &name)]);
            exchange.or_else(|| namespaces.delete(&self.hook.name, &name).map_err(recoverable))
        }))
    }

    async fn join(&mut self, name: String) -> Reply<()> {
        Ok(join(self, &name))
    }

    async fn may_administer(&mut self) -> Reply<bool> {
        // Whoever checks a file need not be the user that the agent runs as.
        let may = self.services.is_offline || network::may_administer();
        Ok(self.require(&GRANT).map(|()| self.tape.fact("networks.may-administer", &[], may)))
    }

    async fn check_plugin(&mut self, plugin: String) -> Reply<()> {
        let found = find_plugin(self, &plugin).map(drop);
        Ok(self
            .require(&GRANT)
            .and_then(|()| self.tape.fact("networks.check-plugin", &[("plugin", &plugin)], found)))
    }

    async fn has_program(&mut self, name: String) -> Reply<bool> {
        let is_there = find_program(&name, DEFAULT_PATH.split(':')).is_some();
        Ok(self
            .require(&GRANT)
            .map(|()| self.tape.fact("networks.has-program", &[("name", &name)], is_there)))
    }

    async fn configuration(&mut self, network: String) -> Reply<String> {
        let dir = self.services.cni.config_dir.clone();
        Ok(match self.require(&GRANT) {
            Ok(()) => {
                let exchange = self.tape.begin("networks.configuration", &[("network", &network)]);
                exchange.or(async { blocking(move || configuration(&dir, &network)).await }).await
            }
            Err(refusal) => Err(refusal),
        })
    }

    async fn run_plugin(
        &mut self,
        plugin: String,
        command: String,
        namespace: String,
        device: String,
        args: Pairs,
        stdin: String,
    ) -> Reply<Output> {
        let (id, namespaces) = match owner(self) {
            Ok(owner) => owner,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let exchange = self.tape.begin(
            "networks.run-plugin",
            &[
                ("plugin", &plugin),
                ("command", &command),
                ("namespace", &namespace),
                ("device", &device),
                ("args", &args),
                ("stdin", &stdin),
            ],
        );
        let run = async {
            let program = find_plugin(self, &plugin)?;
            if self.services.is_offline {
                return self.refuse("no CNI plugin runs without an agent");
            } else if args
                .iter()
                .any(|(key, value)| key.contains(['=', ';']) || value.contains(';'))
            {
                return self.refuse("a CNI argument may not hold `;`, nor its name `=`");
            }
            let (services, hook) = (self.services.clone(), &self.hook.name);
            let args: Vec<_> = args.iter().map(|(key, value)| format!("{key}={value}")).collect();
            let mut run = Command::new(program);
            run.env_clear()
                .env("PATH", DEFAULT_PATH)
                .env("CNI_COMMAND", command)
                .env("CNI_IFNAME", device);
            run.env("CNI_CONTAINERID", format!("{id}-{}", Namespaces::digest(hook, &namespace)));
            run.env("CNI_NETNS", namespaces.find(hook, &namespace).unwrap_or_default());
            run.env("CNI_ARGS", args.join(";"));
            run.env("CNI_PATH", std::env::join_paths(&services.cni.path).unwrap_or_default());

            let lock = services.data_dir.plugin_lock(&plugin).map_err(recoverable)?;
            let queue =
                services.shared.lock().get::<Queues>().0.entry(plugin.clone()).or_default().clone();
            let turn = queue.lock_owned().await;
            let output = uninterrupted(async move {
                let _turn = turn;
                tokio::time::timeout(PLUGIN_TIMEOUT, run_alone(run, lock, stdin)).await?
            });
            output.await.map_err(|error| {
                Error::Recoverable(format!("cannot run the CNI plugin {plugin:?}: {error}"))
            })
        };
        Ok(exchange.or(run).await)
    }

    async fn is_port_free(&mut self, address: Option<String>, port: u16) -> Reply<bool> {
        Ok(self.require(&GRANT).and_then(|()| match address.map(|it| it.parse()).transpose() {
            Ok(address) => Ok(self.tape.fact(
                "networks.is-port-free",
                &[("port", &port)],
                network::is_port_free(address, port),
            )),
            Err(_) => self.refuse("a port's address must be an IP address"),
        }))
    }

    async fn resolver(&mut self, dns: wit::Dns, in_hosts_network: bool) -> Reply<String> {
        if let Err(refusal) = self.require(&GRANT) {
            return Ok(Err(refusal));
        }
        let exchange = self.tape.begin("networks.resolver", &[]);
        let text = async {
            let mut servers = dns.servers;
            // A file that is only checked may name anybody's hosts.
            for server in servers.iter_mut().filter(|_| !self.services.is_offline) {
                let address = tokio::net::lookup_host((&**server, 0))
                    .await
                    .ok()
                    .and_then(|mut all| all.next());
                let unknown = || {
                    Error::Recoverable(format!(
                        "the host cannot resolve the DNS server {server:?}; use its IP address"
                    ))
                };
                *server = address.ok_or_else(unknown)?.ip().to_string();
            }
            let read = |path: &str| fs::read_to_string(path).unwrap_or_default();
            Ok(network::resolver([&servers, &dns.searches, &dns.options], in_hosts_network, read))
        };
        Ok(exchange.or(text).await)
    }

    async fn hosts(&mut self) -> Reply<String> {
        Ok(self.require(&GRANT).map(|()| {
            self.tape.fact(
                "networks.hosts",
                &[],
                fs::read_to_string("/etc/hosts").unwrap_or_default(),
            )
        }))
    }
}
