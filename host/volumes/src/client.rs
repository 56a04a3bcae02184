//! Calls to one plugin instance.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hyper_util::rt::TokioIo;
use piton_os as os;
use piton_spec::secret::{Secret, redact};
use piton_state::report::{Span, Spans};
use piton_state::store::crash;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};
use tracing::Instrument;

use crate::{Result, VolumeError};

/// A plugin's words are cut to this many characters, since they are stored and shown.
const MAX_MESSAGE_CHARS: usize = 1000;

/// The most that is stored of one reply. CSI itself allows 4 KiB for each map.
pub const MAX_KEPT_REPLY_BYTES: usize = 64 << 10;

/// A CSI request, with the call that takes it.
pub trait Rpc: prost::Message + Clone + 'static {
    const METHOD: &'static str;
    const PATH: &'static str;
    type Reply: prost::Message + Default + 'static;
}

macro_rules! rpcs {
    ($($service:literal $method:literal: $request:ident -> $reply:ident;)*) => {$(
        impl Rpc for piton_csi::$request {
            const METHOD: &'static str = $method;
            const PATH: &'static str = concat!("/csi.v1.", $service, "/", $method);
            type Reply = piton_csi::$reply;
        }
    )*};
}

rpcs! {
    "Identity" "Probe": ProbeRequest -> ProbeResponse;
    "Identity" "GetPluginInfo": GetPluginInfoRequest -> GetPluginInfoResponse;
    "Identity" "GetPluginCapabilities": GetPluginCapabilitiesRequest -> GetPluginCapabilitiesResponse;
    "Controller" "ControllerGetCapabilities": ControllerGetCapabilitiesRequest -> ControllerGetCapabilitiesResponse;
    "Controller" "CreateVolume": CreateVolumeRequest -> CreateVolumeResponse;
    "Controller" "DeleteVolume": DeleteVolumeRequest -> DeleteVolumeResponse;
    "Controller" "ValidateVolumeCapabilities": ValidateVolumeCapabilitiesRequest -> ValidateVolumeCapabilitiesResponse;
    "Controller" "ControllerPublishVolume": ControllerPublishVolumeRequest -> ControllerPublishVolumeResponse;
    "Controller" "ControllerUnpublishVolume": ControllerUnpublishVolumeRequest -> ControllerUnpublishVolumeResponse;
    "Controller" "ControllerExpandVolume": ControllerExpandVolumeRequest -> ControllerExpandVolumeResponse;
    "Controller" "ListVolumes": ListVolumesRequest -> ListVolumesResponse;
    "Controller" "CreateSnapshot": CreateSnapshotRequest -> CreateSnapshotResponse;
    "Controller" "DeleteSnapshot": DeleteSnapshotRequest -> DeleteSnapshotResponse;
    "Controller" "ListSnapshots": ListSnapshotsRequest -> ListSnapshotsResponse;
    "Node" "NodeGetCapabilities": NodeGetCapabilitiesRequest -> NodeGetCapabilitiesResponse;
    "Node" "NodeGetInfo": NodeGetInfoRequest -> NodeGetInfoResponse;
    "Node" "NodeStageVolume": NodeStageVolumeRequest -> NodeStageVolumeResponse;
    "Node" "NodeUnstageVolume": NodeUnstageVolumeRequest -> NodeUnstageVolumeResponse;
    "Node" "NodePublishVolume": NodePublishVolumeRequest -> NodePublishVolumeResponse;
    "Node" "NodeUnpublishVolume": NodeUnpublishVolumeRequest -> NodeUnpublishVolumeResponse;
    "Node" "NodeExpandVolume": NodeExpandVolumeRequest -> NodeExpandVolumeResponse;
}

/// Opens connections to plugins' sockets. The simulation's are in memory.
#[async_trait::async_trait]
pub trait Connector: Send + Sync {
    async fn connect(&self, socket: &Path) -> io::Result<Box<dyn Connection>>;
}

pub trait Connection: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Connection for T {}

pub struct UnixSockets;

#[async_trait::async_trait]
impl Connector for UnixSockets {
    async fn connect(&self, socket: &Path) -> io::Result<Box<dyn Connection>> {
        Ok(Box::new(UnixStream::connect(&*os::short_socket_path(socket)?).await?))
    }
}

/// A connection, made for one step and then dropped. So no state outlives a plugin's restart, and
/// a plugin that is down is found out before anything is recorded as uncertain.
pub struct Client {
    channel: Channel,
    timeout: Duration,
    closed: CancellationToken,
    spans: Spans,
    /// What the plugin has been told, and must not repeat in an error.
    hidden: Vec<Secret>,
    pub max_reply_bytes: usize,
}

impl Client {
    pub async fn connect(
        connector: Arc<dyn Connector>,
        socket: PathBuf,
        timeout: Duration,
        closed: CancellationToken,
        spans: Spans,
    ) -> io::Result<Self> {
        let connector = tower::service_fn(move |_| {
            let (connector, socket) = (connector.clone(), socket.clone());
            async move { connector.connect(&socket).await.map(TokioIo::new) }
        });
        // Some plugins check the authority, so it is a valid host name and never the socket's path.
        let endpoint = Endpoint::from_static("http://localhost").connect_timeout(timeout);
        let channel = endpoint.connect_with_connector(connector).await.map_err(|error| {
            let causes =
                std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
            io::Error::other(causes.last().map(ToString::to_string).unwrap_or_default())
        })?;
        Ok(Self { channel, timeout, closed, spans, hidden: Vec::new(), max_reply_bytes: 4 << 20 })
    }

    pub async fn call<R: Rpc>(&self, request: R) -> Result<R::Reply> {
        let (start, clock) = (SystemTime::now(), Instant::now());
        let sent = tokio::time::timeout(self.timeout, self.send(request));
        let span = tracing::info_span!("csi", method = R::METHOD);
        let reply = match self.closed.run_until_cancelled(sent).instrument(span.clone()).await {
            Some(Ok(reply)) => reply,
            Some(Err(_)) => {
                Err(Status::deadline_exceeded(format!("no answer in {:?}", self.timeout)))
            }
            None => Err(Status::unavailable("the agent is shutting down")),
        };
        let (duration, outcome) = (clock.elapsed(), if reply.is_ok() { "ok" } else { "failed" });
        tracing::debug!(parent: &span, ?duration, outcome, "CSI call");
        let (name, children) = (R::METHOD, Vec::new());
        self.spans.push(Span { name, hook: None, task: None, start, duration, outcome, children });
        reply.map_err(|status| self.error(R::METHOD, &status, duration))
    }

    async fn send<R: Rpc>(&self, message: R) -> Result<R::Reply, Status> {
        let mut grpc = tonic::client::Grpc::new(self.channel.clone())
            .max_decoding_message_size(self.max_reply_bytes);
        grpc.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
        let mut request = tonic::Request::new(message);
        request.set_timeout(self.timeout);
        crash::point(format_args!("before {}", R::METHOD));
        let codec = tonic_prost::ProstCodec::default();
        let reply = grpc.unary(request, PathAndQuery::from_static(R::PATH), codec).await;
        crash::point(format_args!("after {}", R::METHOD));
        reply.map(tonic::Response::into_inner)
    }

    /// Keeps these out of the errors of later calls.
    pub fn hide(&mut self, secrets: impl IntoIterator<Item = Secret>) {
        self.hidden.extend(secrets);
    }

    /// A plugin's words, made fit to store and show.
    pub fn redact(&self, words: &str) -> String {
        redact(words, &self.hidden).chars().take(MAX_MESSAGE_CHARS).collect()
    }

    fn error(&self, method: &str, status: &Status, took: Duration) -> VolumeError {
        // tonic reports the deadline that it enforces itself as a cancellation.
        let timed_out = status.code() == Code::Cancelled && took >= self.timeout;
        let code = match status.code() {
            _ if timed_out => Code::DeadlineExceeded,
            // It gives this code for a reply that is too long, too, and that call has taken effect.
            Code::OutOfRange if status.message().contains("decoded message length") => {
                Code::Internal
            }
            code => code,
        };
        let words = self.redact(status.message());
        VolumeError::Plugin { code, message: format!("{method} failed with {code:?}: {words}") }
    }
}
