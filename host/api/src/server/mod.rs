//! Serves an agent's gRPC API and metrics until it shuts down.

mod exec;
mod grpc;
pub mod http;
mod metrics;
mod socket;
mod status;

use std::io;
use std::time::Duration;

use futures::StreamExt;
use piton_os::Context;
use tokio::net::TcpListener;

use crate::Agent;
use crate::proto::api::DESCRIPTORS;
use crate::proto::api::agent_server::AgentServer;

/// A job, with its variable files and the files that it reads.
const MAX_REQUEST_BYTES: usize = 32 << 20;
/// How long calls in flight may take to answer after a shutdown has begun.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(1);

/// Returns once both listen.
pub async fn start(agent: &Agent) -> io::Result<()> {
    let (closing, tasks) = (agent.node().closing.clone(), &agent.shared.servers);
    if let Some(address) = agent.node().config.metrics_address {
        let listener = TcpListener::bind(address).await;
        let listener = listener.context(format_args!("listen on the metrics_address {address}"))?;
        tracing::info!(address = %listener.local_addr()?, "serving metrics");
        let serving = metrics::serve(listener, agent.clone());
        tasks.spawn(closing.clone().run_until_cancelled_owned(serving));
    }

    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<AgentServer<Agent>>().await;
    let reflection = tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET);
    let router = tonic::transport::Server::builder()
        .add_service(AgentServer::new(agent.clone()).max_decoding_message_size(MAX_REQUEST_BYTES))
        .add_service(health)
        .add_service(reflection.build_v1().map_err(io::Error::other)?);

    let path = agent.node().data_dir.socket();
    let connections = socket::connections(socket::bind(&path)?).map(Ok::<_, io::Error>);
    tasks.spawn(async move {
        let serving = router.serve_with_incoming_shutdown(connections, closing.cancelled());
        let overdue = async {
            closing.cancelled().await;
            // One that stays is replaced by the next start.
            let _ = std::fs::remove_file(&path);
            tokio::time::sleep(SHUTDOWN_GRACE).await;
        };
        tokio::select! {
            biased;
            () = overdue => {}
            served = serving => {
                if let Err(error) = served {
                    tracing::error!(%error, "the API has stopped");
                }
            }
        }
    });
    Ok(())
}
