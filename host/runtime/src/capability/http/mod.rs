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
use super::gate::{Barred, Gate, Passage};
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

/// Made on first use, since loading the certificates takes time and memory.
type SharedTls = Arc<OnceLock<Result<rustls::ClientConfig, String>>>;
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
    tls: SharedTls,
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
        let passage = match self.gate.pass(host, port, self.tape.is_stubbed(taped::FUNCTION)).await
        {
            Ok(Passage::Named) if self.options.host_header.is_some() => {
                return self
                    .deny("a host that its grant names is called by that name alone".into());
            }
            Ok(passage) => Ok(passage),
            Err(Barred::Unresolved(error)) => Err(Error::InternalError(Some(error.to_string()))),
            Err(Barred::Refused(why)) => return self.deny(why),
        };
        let (tape, shown) = (self.tape.clone(), url.to_string());
        taped::send(&tape, shown, request, |request| async {
            self.transmit(url, passage?, request).await
        })
        .await
    }

    async fn transmit(
        self,
        url: reqwest::Url,
        passage: Passage,
        request: Request,
    ) -> Result<Response, Error> {
        let mut client =
            reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy();
        if let (Passage::To(addresses), Some(host)) = (passage, url.host_str()) {
            client = client.resolve_to_addrs(host, &addresses);
        }
        let tls = match (url.scheme(), self.options.skips_verification) {
            ("https", false) => {
                let load = || piton_tls::client_config(true).map_err(|it| it.to_string());
                blocking(move || self.tls.get_or_init(load).clone()).await
            }
            _ => piton_tls::unverified_client_config().map_err(|it| it.to_string()),
        };
        let client = tls.and_then(|tls| {
            client.tls_backend_preconfigured(tls).build().map_err(|it| it.to_string())
        });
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
        let tls = call.services.shared.lock().get::<SharedTls>().clone();
        let (options, refusals) = Default::default();
        let outgoing = Outgoing {
            gate: Gate::of(call),
            tape: call.tape.clone(),
            tls,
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
