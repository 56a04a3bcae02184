//! One connection to one server, on which either side opens streams.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::Poll;

use piton_spec::config::ClusterTls;
use piton_volumes::Connection;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::sync::{mpsc, oneshot};
use tokio_util::compat::{Compat, FuturesAsyncReadCompatExt, TokioAsyncReadCompatExt};
use tokio_util::sync::CancellationToken;

use super::codec;

const TLS: u8 = 0x04;
const MULTIPLEXED: u8 = 0x06;

/// Each task that reads variables keeps one open.
const MAX_STREAMS: usize = 1 << 16;

pub type Stream = BufReader<Compat<yamux::Stream>>;

#[derive(Clone)]
pub struct Session {
    pub address: String,
    /// Cancelling it ends the connection, and the connection's end cancels it.
    pub ended: CancellationToken,
    wanted: mpsc::UnboundedSender<oneshot::Sender<Stream>>,
}

impl Session {
    /// The streams that the server opens go to `calls`.
    pub async fn connect(
        address: &str,
        tls: Option<(&ClusterTls, &str)>,
        calls: mpsc::UnboundedSender<Stream>,
        ended: CancellationToken,
    ) -> io::Result<Self> {
        let tcp = TcpStream::connect(address).await?;
        tcp.set_nodelay(true)?;
        let mut socket: Box<dyn Connection> = match tls {
            Some((files, region)) => Box::new(handshake(tcp, files, region).await?),
            None => Box::new(tcp),
        };
        codec::write(&mut socket, &[MULTIPLEXED]).await?;

        let mut config = yamux::Config::default();
        config.set_max_connection_receive_window(None).set_max_num_streams(MAX_STREAMS);
        let connection = yamux::Connection::new(socket.compat(), config, yamux::Mode::Client);
        let (wanted, asked) = mpsc::unbounded_channel();
        let end = ended.clone().drop_guard();
        tokio::spawn(ended.clone().run_until_cancelled_owned(async move {
            let _end = end;
            if let Err(error) = drive(connection, asked, calls).await {
                tracing::warn!(%error, "the connection to a server has failed");
            }
        }));
        Ok(Self { address: address.into(), ended, wanted })
    }

    pub async fn open(&self) -> io::Result<Stream> {
        let (sender, stream) = oneshot::channel();
        _ = self.wanted.send(sender);
        stream.await.map_err(|_| io::Error::other("the connection has ended"))
    }
}

/// The files are read each time, so that certificates can be renewed.
async fn handshake(
    mut tcp: TcpStream,
    files: &ClusterTls,
    region: &str,
) -> io::Result<impl Connection + use<>> {
    let config = piton_tls::mutual_config(&files.ca_file, &files.cert_file, &files.key_file)
        .map_err(io::Error::other)?;
    let name = format!("server.{region}.nomad").try_into().map_err(io::Error::other)?;
    tcp.write_all(&[TLS]).await?;
    tokio_rustls::TlsConnector::from(Arc::new(config)).connect(name, tcp).await
}

async fn drive(
    mut connection: yamux::Connection<Compat<Box<dyn Connection>>>,
    mut asked: mpsc::UnboundedReceiver<oneshot::Sender<Stream>>,
    calls: mpsc::UnboundedSender<Stream>,
) -> yamux::Result<()> {
    let (mut waiting, buffered) =
        (VecDeque::new(), |stream: yamux::Stream| BufReader::with_capacity(2048, stream.compat()));
    poll_fn(|cx| {
        while let Poll::Ready(Some(sender)) = asked.poll_recv(cx) {
            waiting.push_back(sender);
        }
        while !waiting.is_empty()
            && let Poll::Ready(stream) = connection.poll_new_outbound(cx)?
        {
            _ = waiting.pop_front().map(|sender| sender.send(buffered(stream)));
        }
        while let Some(stream) = std::task::ready!(connection.poll_next_inbound(cx)) {
            _ = calls.send(buffered(stream?));
        }
        Poll::Ready(Ok(()))
    })
    .await
}
