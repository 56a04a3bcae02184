//! The model plugin, behind real gRPC in memory. Each call waits in it until the schedule says more.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::{fs, io};

use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use piton_os as os;
use piton_spec::id::{AllocId, PluginId, TaskName};
use piton_spec::job::PluginKind;
use piton_state::report::Spans;
use piton_testing::csi_model::{Answer, Call, CallId, Effect, Found, Instance, Model, Role};
use piton_testing::csi_wire as wire;
use piton_volumes::{Candidate, Catalog, Connection, Connector, InstanceKey};
use tokio::sync::oneshot;
use tonic::{Code, Status};

#[derive(Default)]
pub struct Sockets {
    /// A process owns its listener, so its death refuses connections and breaks the open ones.
    listeners: Mutex<BTreeMap<PathBuf, Weak<Listener>>>,
    arrivals: Arc<Mutex<Vec<Arrival>>>,
}

struct Listener {
    process: usize,
    role: Role,
}

impl Sockets {
    pub fn take_arrivals(&self) -> Vec<Arrival> {
        std::mem::take(&mut self.arrivals.lock())
    }
}

#[async_trait::async_trait]
impl Connector for Sockets {
    async fn connect(&self, socket: &Path) -> io::Result<Box<dyn Connection>> {
        let (listener, arrivals) = (self.listeners.lock()[socket].clone(), self.arrivals.clone());
        listener.upgrade().ok_or(io::ErrorKind::ConnectionRefused)?;
        let service = hyper::service::service_fn(move |request| {
            let (listener, arrivals) = (listener.clone(), arrivals.clone());
            // An error resets the stream.
            async move {
                let (path, authority, body) = wire::request(request).await?;
                let Listener { process, role } =
                    *listener.upgrade().ok_or(io::ErrorKind::BrokenPipe)?;
                let instance = Instance { role, ..Instance::default() };
                let call = Call { instance, authority, ..wire::decode(&path, &body).unwrap() };
                let (caller, reply) = oneshot::channel();
                arrivals.lock().push(Arrival { process, call, body, caller });
                wire::response(reply.await.map_err(io::Error::other)?)
            }
        });
        let (ours, theirs) = tokio::io::duplex(64 << 10);
        let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        tokio::spawn(server.serve_connection(TokioIo::new(ours), service));
        Ok(Box::new(theirs))
    }
}

/// One task of a plugin's job. All of a plugin's tasks share one [`Model`].
pub struct Process {
    pub plugin: usize,
    pub role: Role,
    /// Whether the agent has seen it answer, since either of them started.
    pub probed: bool,
    listener: Option<Arc<Listener>>,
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
        Candidate::new(catalog.clone(), self.plugin_id(), kind, key, None, Spans::default())
    }

    pub fn is_up(&self) -> bool {
        self.listener.is_some()
    }

    pub fn start(&mut self, process: usize, socket: PathBuf, sockets: &Sockets) {
        let listener = self.listener.insert(Arc::new(Listener { process, role: self.role }));
        sockets.listeners.lock().insert(socket, Arc::downgrade(listener));
    }

    pub fn kill(&mut self) {
        self.probed = false;
        self.listener = None;
    }
}

/// A call inside the plugin.
pub struct Parked {
    pub process: usize,
    pub call: Call,
    /// Set once the plugin has refused it or carried it out.
    pub outcome: Option<Result<Answer, Status>>,
    id: CallId,
    body: Vec<u8>,
    caller: Option<oneshot::Sender<Result<Vec<u8>, Status>>>,
}

impl Parked {
    pub fn new(arrival: Arrival, model: &mut Model) -> Self {
        let Arrival { process, call, body, caller } = arrival;
        let target = Path::new(&call.target_path);
        let found = Found {
            staging_dir: Path::new(&call.staging_path).is_dir(),
            target_parent: target.parent().is_some_and(Path::is_dir),
            target: target.exists(),
        };
        let (id, verdict) = model.begin(call.clone(), found);
        Self { process, call, outcome: verdict.err().map(Err), id, body, caller: Some(caller) }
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
        if let (Some(caller), Some(code)) = (self.caller.take(), code) {
            _ = caller.send(Err(Status::new(code, "injected")));
        }
    }
}
