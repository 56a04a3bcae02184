//! `fetch`: the requests of [`http`] in one call, and with errors in words.

use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use http_body_util::{BodyDataStream, BodyExt, Full};
use piton_spec::units::format_duration;
use tokio::time::timeout;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi_http::{DEFAULT_FORBIDDEN_HEADERS, WasiBody};

use super::{Capability, bindings, http};
use crate::call::{HookCall, Reply};
use crate::types::{Error, Pairs};

bindings! {
    fetch = "import piton:hook/fetch@1.0.0;",
    imports: {
        "piton:hook/fetch.send": async | trappable,
        "piton:hook/fetch.[method]response.read": async | trappable,
        default: trappable,
    },
    with: { "piton:hook/types": crate::types::wit, "piton:hook/fetch.response": super::Response },
}

pub struct Fetch;

impl Capability for Fetch {
    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }
}

pub struct Response {
    status: u16,
    headers: Pairs,
    body: BodyDataStream<WasiBody>,
    server: Server,
}

/// Errors name it, and never a path, where tokens are often kept.
struct Server {
    authority: String,
    timeout: Duration,
}

impl Server {
    fn broke_off(&self, error: &wasmtime_wasi_http::Error) -> Error {
        Error::Recoverable(format!("{}: {}", self.authority, http::cause(error)))
    }

    fn is_late(&self) -> Error {
        Error::Recoverable(format!(
            "{}: no answer within {}",
            self.authority,
            format_duration(self.timeout)
        ))
    }
}

fn request(
    method: &str,
    url: &str,
    headers: Pairs,
    body: Vec<u8>,
) -> Result<::http::Request<WasiBody>, String> {
    let url = reqwest::Url::parse(url).map_err(|why| format!("a URL is malformed: {why}"))?;
    if !["http", "https"].contains(&url.scheme()) {
        return Err("a URL must start with http:// or https://".into());
    } else if !url.username().is_empty() || url.password().is_some() {
        return Err("a URL may not hold a login; send an Authorization header".into());
    }
    let mut request = ::http::Request::builder().method(method).uri(url.as_str());
    // The host frames the request, and names the server that the gate has judged.
    let is_hosts = |name: &str| {
        let mut own = DEFAULT_FORBIDDEN_HEADERS.into_iter().chain([::http::header::CONTENT_LENGTH]);
        own.any(|own| name.eq_ignore_ascii_case(own.as_str()))
    };
    for (name, value) in headers.into_iter().filter(|(name, _)| !is_hosts(name)) {
        request = request.header(name, value);
    }
    if !body.is_empty() || !["GET", "HEAD"].contains(&method) {
        request = request.header(::http::header::CONTENT_LENGTH, body.len());
    }
    let body = Full::new(Bytes::from(body)).map_err(|never| match never {}).boxed_unsync();
    request.body(body).map_err(|why| format!("the request is malformed: {why}"))
}

async fn send(
    call: &mut HookCall,
    request: ::http::Request<WasiBody>,
    limit: Duration,
) -> Result<Response, Error> {
    let authority = request.uri().authority().map(ToString::to_string).unwrap_or_default();
    let server = Server { authority, timeout: limit };
    match timeout(limit, http::send(call, request)).await.map_err(|_| server.is_late())? {
        Ok(response) => Ok(Response {
            status: response.status().as_u16(),
            headers: http::joined(response.headers()),
            body: response.into_body().into_data_stream(),
            server,
        }),
        Err(wasmtime_wasi_http::Error::HttpRequestDenied) => {
            let why = http::take_refusals(call).pop();
            call.refuse(why.as_deref().unwrap_or("it has made too many HTTP requests"))
        }
        Err(error) => Err(server.broke_off(&error)),
    }
}

impl wit::Host for HookCall {
    async fn send(
        &mut self,
        method: String,
        url: String,
        headers: Pairs,
        body: Vec<u8>,
        timeout_ms: u32,
    ) -> Reply<Resource<Response>> {
        let response = match request(&method, &url, headers, body) {
            Ok(request) => send(self, request, Duration::from_millis(timeout_ms.into())).await,
            Err(why) => Err(Error::Failed(why)),
        };
        self.hand_over(response)
    }
}

impl wit::HostResponse for HookCall {
    super::getters!(Response, |response| {
        status -> u16 = response.status;
        headers -> Pairs = response.headers.clone();
    });

    async fn read(&mut self, response: Resource<Response>) -> Reply<Vec<u8>> {
        let Response { body, server, .. } = self.table.get_mut(&response)?;
        loop {
            return Ok(match timeout(server.timeout, body.next()).await {
                Ok(Some(Ok(part))) if part.is_empty() => continue,
                Ok(Some(Ok(part))) => Ok(part.into()),
                Ok(None) => Ok(Vec::new()),
                Ok(Some(Err(error))) => Err(server.broke_off(&error)),
                Err(_) => Err(server.is_late()),
            });
        }
    }
}
