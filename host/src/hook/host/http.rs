//! Outgoing `wasi:http`, to the addresses of the `http` grant.
//!
//! No redirect is followed and no proxy is used, so each request that leaves has been checked.

use std::sync::{Arc, OnceLock};

use http_body_util::{BodyExt, Limited};
use wasmtime_wasi_http::{
    Error, RequestOptions, WasiBody, WasiHttpCtxView, WasiHttpHooks, WasiHttpView,
};

use super::HookCall;
use crate::hook::grant::Need;
use crate::hook::limits::{MAX_HTTP_BODY_BYTES, MAX_HTTP_REQUESTS};
use crate::hook::load::Hook;
use crate::sync::blocking;

type SharedClient = Arc<OnceLock<Result<reqwest::Client, String>>>;
type Io = Box<dyn Future<Output = Result<(), Error>> + Send>;

pub struct Outgoing {
    hook: Arc<Hook>,
    /// Made on first use, since loading the certificates takes time and memory.
    client: SharedClient,
    requests: u32,
    refusals: Vec<String>,
}

impl Outgoing {
    pub fn new(hook: Arc<Hook>, client: SharedClient) -> Self {
        Self { hook, client, requests: 0, refusals: Vec::new() }
    }

    pub fn take_refusals(&mut self) -> Vec<String> {
        std::mem::take(&mut self.refusals)
    }

    /// The URL that will be fetched, which is also the one that is checked.
    fn permit(&mut self, uri: &http::Uri) -> Result<reqwest::Url, Error> {
        let url =
            reqwest::Url::parse(&uri.to_string()).map_err(|_| Error::HttpRequestUriInvalid)?;
        let address = url.host_str().zip(url.port_or_known_default());
        let (host, port) = address.ok_or(Error::HttpRequestUriInvalid)?;
        let need = Need::Http { host, port };
        self.requests = self.requests.saturating_add(1);
        if self.requests > MAX_HTTP_REQUESTS {
            if self.requests == MAX_HTTP_REQUESTS + 1 {
                self.refusals
                    .push(format!("a call makes at most {MAX_HTTP_REQUESTS} HTTP requests"));
            }
            return Err(Error::HttpRequestDenied);
        }
        if !need.is_met_by(&self.hook.definition.grants) {
            self.refusals.push(need.to_string());
            return Err(Error::HttpRequestDenied);
        }
        Ok(url)
    }
}

impl WasiHttpHooks for Outgoing {
    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Io,
    ) -> Box<dyn Future<Output = Result<(http::Response<WasiBody>, Io), Error>> + Send> {
        let (url, client) = (self.permit(request.uri()), self.client.clone());
        Box::new(async move {
            let response = send(client, url?, request);
            let response = match options.and_then(|options| options.first_byte_timeout) {
                Some(limit) => tokio::time::timeout(limit, response).await,
                None => Ok(response.await),
            };
            let response = response.map_err(|_| Error::ConnectionReadTimeout)??;
            Ok((response, Box::new(async { Ok(()) }) as Io))
        })
    }
}

async fn send(
    client: SharedClient,
    url: reqwest::Url,
    request: http::Request<WasiBody>,
) -> Result<http::Response<WasiBody>, Error> {
    let client = blocking(move || client.get_or_init(new_client).clone()).await;
    let client = client.map_err(|cause| Error::InternalError(Some(cause)))?;
    let (head, body) = request.into_parts();
    // Sent whole, with a length, since simple webhook receivers do not read chunks.
    let body = Limited::new(body, MAX_HTTP_BODY_BYTES).collect().await;
    let body = body.map_err(|_| Error::HttpRequestBodySize(None))?.to_bytes();
    let response = client.request(head.method, url).headers(head.headers).body(body).send().await;
    let response = http::Response::from(response.map_err(|error| classify(&error))?);
    Ok(response.map(|body| body.map_err(|error| classify(&error)).boxed_unsync()))
}

fn new_client() -> Result<reqwest::Client, String> {
    let client = reqwest::Client::builder()
        .tls_backend_preconfigured(crate::tls::client_config(true).map_err(|it| it.to_string())?)
        .redirect(reqwest::redirect::Policy::none())
        .no_proxy()
        .pool_max_idle_per_host(0);
    client.build().map_err(|error| error.to_string())
}

/// The cause without the URL, which may hold a secret.
fn classify(error: &reqwest::Error) -> Error {
    let causes = std::iter::successors(std::error::Error::source(error), |it| it.source());
    let Some(cause) = causes.last() else { return Error::HttpProtocolError };
    match cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind) {
        Some(std::io::ErrorKind::ConnectionRefused) => Error::ConnectionRefused,
        Some(std::io::ErrorKind::TimedOut) => Error::ConnectionTimeout,
        _ => Error::InternalError(Some(cause.to_string())),
    }
}

impl WasiHttpView for HookCall {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { ctx: &mut self.http.0, hooks: &mut self.http.1, table: &mut self.table }
    }
}
