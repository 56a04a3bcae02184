//! The cluster's servers, as one party to call.

use std::collections::VecDeque;
use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use piton_spec::config::{ClusterConfig, ClusterTls};
use piton_spec::id::NodeId;
use piton_spec::secret::Secret;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::session::{Session, Stream};
use super::{CALLS, codec};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a server may hold a query. It adds up to a sixteenth.
const QUERY_TIME: Duration = Duration::from_secs(300);
/// A server's words are stored and shown.
const MAX_ERROR_CHARS: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum RpcError {
    /// The call may have had its effect.
    #[error("{0}")]
    NoAnswer(String),
    #[error("{0}")]
    Answered(String),
}

impl RpcError {
    pub fn says(&self, words: &str) -> bool {
        matches!(self, Self::Answered(answer) if answer.contains(words))
    }
}

pub struct Servers {
    configured: Vec<String>,
    tls: Option<ClusterTls>,
    region: String,
    /// The next one to try comes first.
    known: Mutex<VecDeque<String>>,
    session: Mutex<Option<Session>>,
    connecting: tokio::sync::Mutex<()>,
    calls: mpsc::UnboundedSender<Stream>,
    node: OnceLock<(NodeId, Secret)>,
    /// What servers from 1.11 on give a node to use in place of its secret.
    pub identity: Mutex<Option<Secret>>,
    pub closed: CancellationToken,
}

impl Servers {
    /// The receiver gets each stream that a server opens.
    pub fn new(config: &ClusterConfig, region: &str) -> (Self, mpsc::UnboundedReceiver<Stream>) {
        let (calls, called) = mpsc::unbounded_channel();
        let mut known = config.servers.clone();
        fastrand::shuffle(&mut known);
        let (session, connecting, node, identity, closed) = Default::default();
        let (configured, tls, known) =
            (config.servers.clone(), config.tls.clone(), Mutex::new(known.into()));
        (
            Self {
                configured,
                tls,
                region: region.into(),
                known,
                session,
                connecting,
                calls,
                node,
                identity,
                closed,
            },
            called,
        )
    }

    /// Says who is calling. It comes before any call.
    pub fn introduce(&self, id: NodeId, secret: Secret) {
        _ = self.node.set((id, secret));
    }

    pub fn node_id(&self) -> &str {
        self.node.get().map_or("", |(id, _)| id)
    }

    pub fn secret(&self) -> &str {
        self.node.get().map_or("", |(_, secret)| secret.expose())
    }

    /// Takes the servers' own list of their addresses. Those in the config are never forgotten.
    pub fn learn(&self, mut current: Vec<String>) {
        current.extend(self.configured.clone());
        fastrand::shuffle(&mut current);
        let mut known = self.known.lock();
        known.retain(|address| current.contains(address));
        for address in current {
            if !known.contains(&address) {
                known.push_front(address);
            }
        }
    }

    /// Has the next call go to the next server. Calls in flight fail.
    pub fn move_on(&self) {
        self.session.lock().take().inspect(|session| session.ended.cancel());
    }

    pub fn call<A: Serialize>(&self, method: &'static str, arguments: A) -> Call<'_, A> {
        let token = self.identity.lock().as_ref().map_or(self.secret(), Secret::expose).to_owned();
        let request = Request {
            region: &self.region,
            auth_token: token,
            namespace: "",
            min_query_index: 0,
            max_query_time: 0,
            arguments,
        };
        Call { servers: self, method, request, timeout: CALL_TIMEOUT }
    }

    async fn session(&self) -> Result<Session, RpcError> {
        let _connecting = self.connecting.lock().await;
        if let Some(session) = self.session.lock().clone().filter(|it| !it.ended.is_cancelled()) {
            return Ok(session);
        }
        let address = {
            let mut known = self.known.lock();
            let step = known.len().min(1);
            known.rotate_left(step);
            known.back().cloned().unwrap_or_default()
        };
        let tls = self.tls.as_ref().map(|files| (files, &*self.region));
        let connect =
            Session::connect(&address, tls, self.calls.clone(), self.closed.child_token());
        let session =
            timeout(CONNECT_TIMEOUT, connect).await.unwrap_or_else(|late| Err(late.into()));
        let session = session.map_err(|error| {
            RpcError::NoAnswer(format!("cannot reach the server {address}: {error}"))
        })?;
        *self.session.lock() = Some(session.clone());
        Ok(session)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Request<'a, A> {
    region: &'a str,
    auth_token: String,
    namespace: &'a str,
    min_query_index: u64,
    max_query_time: u64,
    #[serde(flatten)]
    arguments: A,
}

/// It is made with the node's own token, and answered by the leader.
#[must_use]
pub struct Call<'a, A> {
    servers: &'a Servers,
    method: &'static str,
    request: Request<'a, A>,
    timeout: Duration,
}

impl<'a, A: Serialize> Call<'a, A> {
    pub fn token(mut self, token: &str) -> Self {
        self.request.auth_token = token.into();
        self
    }

    pub fn namespace(mut self, namespace: &'a str) -> Self {
        self.request.namespace = namespace;
        self
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Has the answer wait until its index is above this, unless that is 0.
    pub fn after(mut self, index: u64) -> Self {
        if index > 0 {
            (self.request.min_query_index, self.request.max_query_time) =
                (index, QUERY_TIME.as_secs() * 1_000_000_000);
            self.timeout += QUERY_TIME;
        }
        self
    }

    pub async fn send<T: DeserializeOwned>(self) -> Result<T, RpcError> {
        let Self { servers, method, request, .. } = self;
        let header = json!({ "ServiceMethod": method, "Seq": 0 });
        let message = [vec![CALLS], codec::encode(&header), codec::encode(&request)].concat();
        let answer = timeout(self.timeout, async {
            let session = servers.session().await?;
            let answer = session.ended.run_until_cancelled(exchange(&session, &message)).await;
            answer.unwrap_or_else(|| Err(io::Error::other("the connection has ended"))).map_err(
                |error| {
                    RpcError::NoAnswer(format!(
                        "the server {} did not answer {method}: {error}",
                        session.address
                    ))
                },
            )
        });
        let late =
            || RpcError::NoAnswer(format!("no server answered {method} in {:?}", self.timeout));
        let (header, body) = servers
            .closed
            .run_until_cancelled(answer)
            .await
            .and_then(Result::ok)
            .ok_or_else(late)??;
        match header["Error"].as_str().filter(|it| !it.is_empty()) {
            Some(error) => Err(RpcError::Answered(error.chars().take(MAX_ERROR_CHARS).collect())),
            None if header["ServiceMethod"] != method => {
                Err(RpcError::NoAnswer(format!("what answered {method} is not a Nomad server")))
            }
            None => codec::decode(body).map_err(RpcError::NoAnswer),
        }
    }
}

async fn exchange(session: &Session, message: &[u8]) -> io::Result<(Value, Value)> {
    let mut stream = session.open().await?;
    codec::write(&mut stream, message).await?;
    let answer = (codec::read(&mut stream).await?, codec::read(&mut stream).await?);
    _ = stream.shutdown().await;
    Ok(answer)
}
