//! Serves the metrics over HTTP.

use std::time::Duration;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use tokio::net::TcpListener;

use super::http::serve_http;
use crate::Agent;

/// Anyone who can reach the address can connect, so connections are few and short.
const MAX_CONNECTIONS: usize = 16;
const MAX_CONNECTION_TIME: Duration = Duration::from_secs(10);

const FORMAT: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(listener: TcpListener, agent: Agent) {
    let scrape = move || async move { ([(header::CONTENT_TYPE, FORMAT)], agent.metrics().await) };
    let elsewhere = (StatusCode::NOT_FOUND, "the metrics are at /metrics\n");
    let router = Router::new().route("/metrics", get(scrape)).fallback(elsewhere);
    serve_http(listener, router, MAX_CONNECTIONS, MAX_CONNECTION_TIME).await
}
