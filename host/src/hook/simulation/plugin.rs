//! The model plugin behind real sockets. Each call waits inside it until the schedule says more.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::UnixListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tonic::{Code, Status};

use super::model::{Answer, Call, CallId, Effect, Found, Instance, Model, Role};
use super::wire;
use crate::os;
use crate::report::Spans;
use crate::spec::id::{AllocId, PluginId, TaskName};
use crate::spec::job::PluginKind;
use crate::volumes::{Candidate, Catalog, InstanceKey};

/// One task of a plugin's job. All of a plugin's tasks share one [`Model`].
pub struct Process {
    pub plugin: usize,
    pub role: Role,
    /// Whether the agent has seen it answer, since either of them started.
    pub probed: bool,
    listener: Option<JoinHandle<()>>,
}

pub struct Arrival {
    pub process: usize,
    call: Call,
    body: Vec<u8>,
    caller: oneshot::Sender<Result<Vec<u8>, Status>>,
}

impl Process {
    pub fn new(plugin: usize, role: Role) -> Self {
        Self { plugin, role, probed: false, listener: None }
    }

    pub fn plugin_id(&self) -> PluginId {
        PluginId::new(format!("p{}", self.plugin)).unwrap()
    }

    pub fn candidate(&self, catalog: &Arc<Catalog>) -> Candidate {
        let kind = match self.role {
            Role::Node => PluginKind::Node,
            Role::Controller => PluginKind::Controller,
            Role::Monolith => PluginKind::Monolith,
        };
        let (alloc, task) = (AllocId::new(&*self.plugin_id()), TaskName::new(kind.to_string()));
        let key = InstanceKey { alloc: alloc.unwrap(), task: task.unwrap() };
        Candidate::new(catalog.clone(), (self.plugin_id(), kind), key, None, Spans::default())
    }

    pub fn is_up(&self) -> bool {
        self.listener.is_some()
    }

    pub fn start(&mut self, process: usize, dir: &Path, arrivals: mpsc::UnboundedSender<Arrival>) {
        let socket = dir.join(crate::data_dir::CsiDir::SOCKET);
        os::if_found(fs::remove_file(&socket)).unwrap();
        let listener = UnixListener::bind(&*os::short_socket_path(&socket).unwrap()).unwrap();
        let instance = Instance { role: self.role, ..Instance::default() };
        let service = hyper::service::service_fn(move |request| {
            let (arrivals, instance) = (arrivals.clone(), instance.clone());
            async move {
                let (path, authority, body) = wire::request(request).await?;
                let call = Call { instance, authority, ..wire::decode(&path, &body).unwrap() };
                let (caller, reply) = oneshot::channel();
                _ = arrivals.send(Arrival { process, call, body, caller });
                // An error resets the stream.
                wire::response(reply.await.map_err(std::io::Error::other)?)
            }
        });
        self.listener = Some(tokio::spawn(async move {
            loop {
                let stream = TokioIo::new(listener.accept().await.unwrap().0);
                let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
                tokio::spawn(server.serve_connection(stream, service.clone()));
            }
        }));
    }

    /// Its socket stays behind, and refuses connections.
    pub async fn kill(&mut self) {
        self.probed = false;
        if let Some(listener) = self.listener.take() {
            listener.abort();
            _ = listener.await;
        }
    }
}

/// A call inside the plugin.
pub struct Parked {
    pub process: usize,
    pub call: Call,
    /// The allocation whose hook call waits for it, unless a stop ended that call.
    pub alloc: Option<usize>,
    /// Set once the plugin has refused it or carried it out.
    pub outcome: Option<Result<Answer, Status>>,
    id: CallId,
    body: Vec<u8>,
    caller: Option<oneshot::Sender<Result<Vec<u8>, Status>>>,
}

impl Parked {
    pub fn new(arrival: Arrival, alloc: Option<usize>, model: &mut Model) -> Self {
        let Arrival { process, call, body, caller } = arrival;
        let target = Path::new(&call.target_path);
        let found = Found {
            staging_dir: Path::new(&call.staging_path).is_dir(),
            target_parent: target.parent().is_some_and(Path::is_dir),
            target: target.exists(),
        };
        let (id, verdict) = model.begin(call.clone(), found);
        Self {
            process,
            call,
            alloc,
            outcome: verdict.err().map(Err),
            id,
            body,
            caller: Some(caller),
        }
    }

    pub fn has_caller(&self) -> bool {
        self.caller.is_some()
    }

    /// Carries the call out, unless that is settled.
    pub fn apply(&mut self, model: &mut Model) {
        self.outcome.get_or_insert_with(|| {
            match model.effect(self.id)? {
                Some(Effect::Mount { path, block: true, .. }) => fs::write(path, "")?,
                Some(Effect::Mount { path, .. }) => fs::create_dir_all(path)?,
                Some(Effect::Unmount { path, remove: true }) => {
                    os::if_found(fs::remove_file(&path).or_else(|_| fs::remove_dir(&path)))?;
                }
                _ => {}
            }
            model.apply(self.id)
        });
    }

    /// Carries the call out, and tells the truth.
    pub fn reply(mut self, model: &mut Model) {
        self.apply(model);
        let encode = |answer| wire::encode(&self.call, &self.body, answer, &model.features);
        let reply = self.outcome.take().unwrap().map(encode);
        model.end(self.id, reply.as_ref().map_or_else(Status::code, |_| Code::Ok));
        self.caller.map(|caller| caller.send(reply));
    }

    /// Ends the call where it stands: with this code, or else by resetting the stream.
    pub fn fail(mut self, code: Option<Code>, model: &mut Model) {
        self.abandon(code, model);
        model.end(self.id, code.unwrap_or(Code::Unavailable));
    }

    /// The caller goes away, while the plugin goes on working.
    pub fn abandon(&mut self, code: Option<Code>, model: &mut Model) {
        model.abandon(self.id, model.log().len());
        self.alloc = None;
        if let (Some(caller), Some(code)) = (self.caller.take(), code) {
            _ = caller.send(Err(Status::new(code, "injected")));
        }
    }
}
