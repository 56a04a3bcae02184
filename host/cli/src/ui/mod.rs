//! `piton ui`: serves a read-only web view, and lets only its own address and token in.

mod data;

use std::io::Write;
use std::net::Ipv4Addr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use piton_api::serve_http;
use sha2::{Digest, Sha256};
use tokio::net::TcpListener;

use crate::client::Options;
use crate::failure::{Failure, Outcome};

/// Any local user can connect, so connections are few and short.
const MAX_CONNECTIONS: usize = 64;
const MAX_CONNECTION_TIME: Duration = Duration::from_secs(15);

const TOKEN_DIGITS: usize = 32;

const FILES: [(&str, &str, &str); 6] = [
    ("", "text/html; charset=utf-8", include_str!("files/index.html")),
    ("style.css", "text/css", include_str!("files/style.css")),
    ("main.js", "text/javascript", include_str!("files/main.js")),
    ("dom.js", "text/javascript", include_str!("files/dom.js")),
    ("parts.js", "text/javascript", include_str!("files/parts.js")),
    ("pages.js", "text/javascript", include_str!("files/pages.js")),
];

const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  piton ui\n  piton ui --port 4680 --token-file ~/.piton-ui")]
pub struct Args {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long)]
    port: Option<u16>,
    /// Keep the token in this file, so that bookmarks outlast this command
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
}

pub async fn run(args: Args, options: &Options) -> Outcome {
    let fresh = uuid::Uuid::new_v4().simple().to_string();
    let token = args.token_file.map_or(Ok(fresh.clone()), |path| kept_token(&path, fresh))?;
    let port = args.port.unwrap_or(0);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener
        .map_err(|error| Failure::Other(format!("cannot listen on port {port}: {error}")))?;
    let source = Arc::new(data::Source::new(options.clone()));

    let mut router = data::routes(&token).with_state(source.clone());
    for (name, kind, text) in FILES {
        let file = move || std::future::ready(([(header::CONTENT_TYPE, kind)], text));
        router = router.route(&format!("/{token}/{name}"), get(file));
    }
    let guard = middleware::from_fn_with_state(Sha256::digest(&token).to_vec(), guard);
    let address = format!("http://{}/{token}/", listener.local_addr().map_err(Failure::other)?);
    options.show(&serde_json::json!({ "Address": address }), |page, _| page.line(&address))?;
    tokio::select! {
        never = serve_http(listener, router.layer(guard), MAX_CONNECTIONS, MAX_CONNECTION_TIME) => never,
        never = source.keep_sampling() => never,
    }
}

fn kept_token(path: &Path, fresh: String) -> Outcome<String> {
    let created = std::fs::File::options().write(true).create_new(true).mode(0o600).open(path);
    let token = match created {
        Ok(mut file) => file.write_all(fresh.as_bytes()).map(|()| fresh),
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
            std::fs::read_to_string(path)
        }
        Err(error) => Err(error),
    };
    let token = token.map_err(|error| Failure::Other(format!("cannot use {path:?}: {error}")))?;
    match token.trim() {
        token
            if token.len() >= TOKEN_DIGITS && token.chars().all(|c| c.is_ascii_alphanumeric()) =>
        {
            Ok(token.into())
        }
        _ => Err(Failure::Other(format!(
            "{path:?} holds no token; name a file that does not exist yet"
        ))),
    }
}

/// The `Host` keeps out a page whose own name was made to resolve to loopback. Its port may be a tunnel's.
async fn guard(State(digest): State<Vec<u8>>, request: Request, next: Next) -> Response {
    let host =
        request.headers().get(header::HOST).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map_or(host, |it| it.0);
    // Digests are compared, so that the time taken tells nothing of the token.
    let has_token = Sha256::digest(request.uri().path().split('/').nth(1).unwrap_or_default())[..]
        == digest[..];
    let mut response = match ["127.0.0.1", "localhost"].contains(&name) && has_token {
        true => next.run(request).await,
        false => {
            (StatusCode::FORBIDDEN, "Open the address that `piton ui` printed.\n").into_response()
        }
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
