//! Plain HTTP for a port that anyone on the machine can reach, so connections are few and short.

use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::socket::ACCEPT_RETRY;

pub async fn serve_http(
    listener: TcpListener,
    router: Router,
    max_connections: usize,
    max_connection_time: Duration,
) -> ! {
    let mut connections = JoinSet::new();
    loop {
        if connections.len() >= max_connections {
            connections.join_next().await;
        }
        let Ok((peer, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let service = TowerToHyperService::new(router.clone());
        let serving =
            http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(peer), service);
        connections.spawn(tokio::time::timeout(max_connection_time, serving));
    }
}
