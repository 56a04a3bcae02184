//! Outgoing `wasi:http`, to the addresses that the call's [`Gate`] lets pass.
//!
//! No redirect is followed and no proxy is used, so each request that leaves has been checked.

mod taped;

use std::sync::{Arc, OnceLock};

use futures::{StreamExt, stream};
use http::header::{HOST, HeaderValue};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use piton_os::sync::blocking;
use wasmtime::component::Linker;
use wasmtime_wasi_http::{
    Error, RequestOptions, WasiBody, WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks, WasiHttpView,
};

pub use self::taped::{cause, joined};
use super::Capability;
use super::gate::{Denied, Gate, Route};
use crate::call::HookCall;
use crate::tape::Tape;

/// A body of unknown length is sent whole up to this size, since simple servers do not read chunks.
const MAX_WHOLE_BODY_BYTES: usize = 1 << 20;
const MAX_HTTP_REQUESTS: u32 = 64;

pub struct Http;

impl Capability for Http {
    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(linker)
    }

    fn finish(&self, call: &mut HookCall) {
        for why in take_refusals(call) {
            call.refusal(why);
        }
    }

    /// WASI has no words for why a request was denied.
    fn explain(&self, call: &mut HookCall, cause: &str, _: &str) -> Option<String> {
        call.last_refusal()
            .filter(|why| cause.contains("was denied") && why.contains(", so it may not"))
            .map(String::from)
    }
}

type Tls = Result<rustls::ClientConfig, String>;

/// Each part is made on first use, since that takes time and memory.
#[derive(Default)]
struct Shared {
    tls: OnceLock<Tls>,
    /// For plain HTTP to a host whose addresses the gate has not chosen.
    plain: OnceLock<Result<reqwest::Client, String>>,
}

type Request = http::Request<WasiBody>;
type Response = http::Response<WasiBody>;
type Io = Box<dyn Future<Output = Result<(), Error>> + Send>;

struct State {
    wasi: WasiHttpCtx,
    outgoing: Outgoing,
}

/// What a call has asked for its later requests.
#[derive(Clone, Default)]
pub struct Options {
    pub skips_verification: bool,
    pub host_header: Option<String>,
}

#[derive(Clone)]
struct Outgoing {
    gate: Gate,
    tape: Tape,
    shared: Arc<Shared>,
    options: Options,
    requests: u32,
    refusals: Arc<Mutex<Vec<String>>>,
}

impl Outgoing {
    fn deny<T>(&self, why: String) -> Result<T, Error> {
        self.refusals.lock().push(why);
        Err(Error::HttpRequestDenied)
    }

    /// Counts a request, and returns its sending.
    fn start(
        &mut self,
        request: Request,
    ) -> impl Future<Output = Result<Response, Error>> + Send + use<> {
        self.requests = self.requests.saturating_add(1);
        self.clone().send(request)
    }

    async fn send(self, request: Request) -> Result<Response, Error> {
        if self.requests == MAX_HTTP_REQUESTS + 1 {
            return self.deny(format!("a call makes at most {MAX_HTTP_REQUESTS} HTTP requests"));
        } else if self.requests > MAX_HTTP_REQUESTS {
            return Err(Error::HttpRequestDenied);
        }
        // The URL that is checked is the one that is fetched.
        let url = reqwest::Url::parse(&request.uri().to_string())
            .map_err(|_| Error::HttpRequestUriInvalid)?;
        let (host, port) =
            url.host_str().zip(url.port_or_known_default()).ok_or(Error::HttpRequestUriInvalid)?;
        let route = match self.gate.pass(host, port, self.tape.is_stubbed(taped::FUNCTION)).await {
            Ok(Route::Named) if self.options.host_header.is_some() => {
                return self
                    .deny("a host that its grant names is called by that name alone".into());
            }
            Ok(route) => Ok(route),
            Err(Denied::Unresolved(error)) => Err(Error::InternalError(Some(error.to_string()))),
            Err(Denied::Refused(why)) => return self.deny(why),
        };
        let (tape, shown) = (self.tape.clone(), url.to_string());
        taped::send(&tape, shown, request, |request| async {
            self.transmit(url, route?, request).await
        })
        .await
    }

    /// No client keeps a connection, so that nothing passes from one request to another.
    async fn client(&self, url: &reqwest::Url, route: Route) -> Result<reqwest::Client, String> {
        let builder = || {
            let builder = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
            builder.no_proxy().pool_max_idle_per_host(0)
        };
        let build = |builder: reqwest::ClientBuilder, tls: Tls| {
            builder.tls_backend_preconfigured(tls?).build().map_err(|it| it.to_string())
        };
        let unverified = || piton_tls::unverified_client_config().map_err(|it| it.to_string());
        let builder = match (route, url.domain()) {
            (Route::To(addresses), Some(name)) => builder().resolve_to_addrs(name, &addresses),
            _ if url.scheme() == "http" => {
                return self.shared.plain.get_or_init(|| build(builder(), unverified())).clone();
            }
            _ => builder(),
        };
        if url.scheme() != "https" || self.options.skips_verification {
            return build(builder, unverified());
        }
        let shared = self.shared.clone();
        let load = || piton_tls::client_config(true).map_err(|it| it.to_string());
        build(builder, blocking(move || shared.tls.get_or_init(load).clone()).await)
    }

    async fn transmit(
        self,
        url: reqwest::Url,
        route: Route,
        request: Request,
    ) -> Result<Response, Error> {
        let client = self.client(&url, route).await;
        let client = client.map_err(|cause| Error::InternalError(Some(cause)))?;
        let (mut head, body) = request.into_parts();
        if let Some(name) = self.options.host_header {
            head.headers
                .insert(HOST, HeaderValue::try_from(name).map_err(|_| Error::HttpProtocolError)?);
        }
        let has_length = head.headers.contains_key(http::header::CONTENT_LENGTH);
        let body = outgoing_body(body, has_length).await?;
        let response =
            client.request(head.method, url).headers(head.headers).body(body).send().await;
        let response = http::Response::from(response.map_err(|error| classify(&error))?);
        Ok(response.map(|body| body.map_err(|error| classify(&error)).boxed_unsync()))
    }
}

impl WasiHttpHooks for Outgoing {
    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Io,
    ) -> Box<dyn Future<Output = Result<(http::Response<WasiBody>, Io), Error>> + Send> {
        let sending = self.start(request);
        Box::new(async move {
            let response = match options.and_then(|options| options.first_byte_timeout) {
                Some(limit) => tokio::time::timeout(limit, sending).await,
                None => Ok(sending.await),
            };
            let response = response.map_err(|_| Error::ConnectionReadTimeout)??;
            Ok((response, Box::new(async { Ok(()) }) as Io))
        })
    }
}

async fn outgoing_body(body: WasiBody, has_length: bool) -> Result<reqwest::Body, Error> {
    let (mut rest, mut start) = (body.into_data_stream(), Vec::new());
    while !has_length && start.len() <= MAX_WHOLE_BODY_BYTES {
        match rest.next().await {
            Some(chunk) => start.extend_from_slice(&chunk?),
            None => return Ok(start.into()),
        }
    }
    let rest = rest.map(|chunk| chunk.map_err(|_| "the hook broke its request off"));
    Ok(reqwest::Body::wrap_stream(stream::iter([Ok(start.into())]).chain(rest)))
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

fn prepare(call: &mut HookCall) {
    if call.states.find::<State>().is_none() {
        let shared = call.services.shared.lock().get::<Arc<Shared>>().clone();
        let (options, refusals) = Default::default();
        let outgoing = Outgoing {
            gate: Gate::of(call),
            tape: call.tape.clone(),
            shared,
            options,
            requests: 0,
            refusals,
        };
        call.states.get_or(|| State { wasi: WasiHttpCtx::new(), outgoing });
    }
}

fn outgoing(call: &mut HookCall) -> &mut Outgoing {
    prepare(call);
    &mut call.states.find::<State>().expect("it has just been added").outgoing
}

pub fn options(call: &mut HookCall) -> &mut Options {
    &mut outgoing(call).options
}

/// If it is denied, [`take_refusals`] says why.
pub fn send(
    call: &mut HookCall,
    request: Request,
) -> impl Future<Output = Result<Response, Error>> + use<> {
    outgoing(call).start(request)
}

pub fn take_refusals(call: &mut HookCall) -> Vec<String> {
    let state = call.states.find::<State>();
    state.map(|state| std::mem::take(&mut *state.outgoing.refusals.lock())).unwrap_or_default()
}

impl WasiHttpView for HookCall {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        prepare(self);
        let State { wasi, outgoing } = self.states.find().expect("it has just been added");
        WasiHttpCtxView { ctx: wasi, hooks: outgoing, table: &mut self.table }
    }
}
