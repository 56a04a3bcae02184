//! Outgoing `wasi:http`, to the addresses of the `http` grant and to the allocation's own ports.
//!
//! No redirect is followed and no proxy is used, so each request that leaves has been checked.

use std::sync::{Arc, OnceLock};

use futures::{StreamExt, stream};
use http_body_util::BodyExt;
use piton_os::sync::blocking;
use piton_spec::hook::GrantForm;
use piton_spec::job::Port;
use wasmtime::component::Linker;
use wasmtime_wasi_http::{
    Error, RequestOptions, WasiBody, WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks, WasiHttpView,
};

use super::Capability;
use crate::call::HookCall;
use crate::definition::Definition;
use crate::grant::Grant;
use crate::subject::AllocScope;

const GRANT: Grant = Grant {
    name: "http",
    form: GrantForm::Names { example: "HOST:PORT", check: check_host },
    allows: "call that address",
    needed: "for each host that it calls",
    imports: &[("wasi:http/outgoing-handler", &[])],
};

const OWN_PORTS: Grant = Grant {
    name: "own_ports",
    form: GrantForm::Flag,
    allows: "call its allocation's ports",
    needed: "to call its allocation's ports",
    imports: GRANT.imports,
};

/// A body of unknown length is sent whole up to this size, since simple servers do not read chunks.
const MAX_WHOLE_BODY_BYTES: usize = 1 << 20;
const MAX_HTTP_REQUESTS: u32 = 64;

pub struct Http;

impl Capability for Http {
    fn grants(&self) -> &'static [Grant] {
        &[GRANT, OWN_PORTS]
    }

    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        wasmtime_wasi_http::p2::add_only_http_to_linker_async(linker)
    }

    fn finish(&self, call: &mut HookCall) {
        let refusals = call.states.find::<State>().map(|state| &mut state.outgoing.refusals);
        for why in refusals.map(std::mem::take).unwrap_or_default() {
            call.refusal(why);
        }
    }
}

fn check_host(entry: &str) -> Result<(), (&'static str, &'static str)> {
    if entry.is_empty() || entry.contains(['/', '@', ' ']) {
        return Err((
            "is not a host",
            "write \"HOST\" or \"HOST:PORT\", without a scheme or a path",
        ));
    }
    Ok(())
}

/// An entry is `host:port`, or a bare host for ports 80 and 443. `*.` stands for any subdomain.
fn allows(entry: &str, host: &str, port: u16) -> bool {
    let with_port =
        entry.rsplit_once(':').and_then(|(host, port)| Some((host, port.parse().ok()?)));
    let (pattern, ports) = with_port.map_or((entry, [80, 443]), |(host, port)| (host, [port; 2]));
    let (pattern, host) = (pattern.to_ascii_lowercase(), host.to_ascii_lowercase());
    let subdomains = pattern.strip_prefix('*').filter(|suffix| suffix.starts_with('.'));
    ports.contains(&port) && subdomains.map_or(host == pattern, |suffix| host.ends_with(suffix))
}

/// A port that others may share is not the allocation's alone, and nor is any once it has ended.
fn is_own_port(alloc: &AllocScope, host: &str, port: u16) -> bool {
    let (ports, host) = (alloc.live.placement().ports, host.trim_matches(['[', ']']));
    let is_it = |it: &Port| ports.get(&it.label) == Some(&port) && !it.ignore_collision;
    [alloc.facts.address(), "127.0.0.1"].contains(&host)
        && alloc.group().ports.iter().any(is_it)
        && !alloc.live.condition().ended
}

type SharedClient = Arc<OnceLock<Result<reqwest::Client, String>>>;
type Io = Box<dyn Future<Output = Result<(), Error>> + Send>;

struct State {
    wasi: WasiHttpCtx,
    outgoing: Outgoing,
}

struct Outgoing {
    hook: Arc<Definition>,
    alloc: Option<Arc<AllocScope>>,
    /// Made on first use, since loading the certificates takes time and memory.
    client: SharedClient,
    requests: u32,
    refusals: Vec<String>,
}

impl Outgoing {
    /// The URL that will be fetched, which is also the one that is checked.
    fn permit(&mut self, uri: &http::Uri) -> Result<reqwest::Url, Error> {
        let url =
            reqwest::Url::parse(&uri.to_string()).map_err(|_| Error::HttpRequestUriInvalid)?;
        let address = url.host_str().zip(url.port_or_known_default());
        let (host, port) = address.ok_or(Error::HttpRequestUriInvalid)?;
        self.requests = self.requests.saturating_add(1);
        if self.requests > MAX_HTTP_REQUESTS {
            if self.requests == MAX_HTTP_REQUESTS + 1 {
                self.refusals
                    .push(format!("a call makes at most {MAX_HTTP_REQUESTS} HTTP requests"));
            }
            return Err(Error::HttpRequestDenied);
        }
        let (grants, covers) = (&self.hook.grants, |entry: &str| allows(entry, host, port));
        let granted = GRANT.check_entry(grants, &format!("{host}:{port}"), covers).or_else(|why| {
            let is_own = self.alloc.as_ref().is_some_and(|alloc| is_own_port(alloc, host, port));
            if is_own { OWN_PORTS.check(grants) } else { Err(why) }
        });
        if let Err(why) = granted {
            self.refusals.push(why);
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
    let has_length = head.headers.contains_key(http::header::CONTENT_LENGTH);
    let body = outgoing_body(body, has_length).await?;
    let response = client.request(head.method, url).headers(head.headers).body(body).send().await;
    let response = http::Response::from(response.map_err(|error| classify(&error))?);
    Ok(response.map(|body| body.map_err(|error| classify(&error)).boxed_unsync()))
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

fn new_client() -> Result<reqwest::Client, String> {
    let client = reqwest::Client::builder()
        .tls_backend_preconfigured(piton_tls::client_config(true).map_err(|it| it.to_string())?)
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
        let State { wasi, outgoing } = self.states.get_or(|| {
            let client = self.services.shared.lock().get::<SharedClient>().clone();
            let alloc = self.request.subject.alloc().cloned();
            let outgoing = Outgoing {
                hook: self.hook.clone(),
                alloc,
                client,
                requests: 0,
                refusals: Vec::new(),
            };
            State { wasi: WasiHttpCtx::new(), outgoing }
        });
        WasiHttpCtxView { ctx: wasi, hooks: outgoing, table: &mut self.table }
    }
}

#[cfg(test)]
mod tests {
    use super::allows;

    #[test]
    fn an_http_grant_covers_only_its_host_and_port() {
        assert!(allows("vault.test:8200", "Vault.test", 8200));
        assert!(!allows("vault.test:8200", "vault.test", 443));
        assert!(allows("vault.test", "vault.test", 443));
        assert!(!allows("vault.test", "vault.test", 8200));
        assert!(allows("*.corp.test", "a.corp.test", 80));
        assert!(!allows("*.corp.test", "evilcorp.test", 80));
        assert!(allows("[::1]:8200", "[::1]", 8200));
        assert!(allows("[::1]", "[::1]", 80));
    }
}
