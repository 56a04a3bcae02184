//! `connections`: what a hook can do, besides HTTP, at the addresses that it may reach.

use std::time::Duration;

use piton_spec::hook::GrantForm;
use piton_spec::interfaces;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout_at};
use wasmtime::component::Linker;

use super::gate::{Denied, Gate, HOSTS, OWN_PORTS, Route};
use super::{Capability, bindings, http};
use crate::call::{HookCall, Reply};
use crate::grant::Grant;
use crate::tape::wire::record;
use crate::types::Error;

const UNVERIFIED_TLS: Grant = Grant {
    name: "unverified_tls",
    form: GrantForm::Flag,
    allows: "accept any certificate",
    needed: "to accept any certificate",
    imports: &[("piton:hook/connections", &["skip-verification"])],
};

bindings! {
    connections = "import piton:hook/connections@1.0.0;",
    imports: { "piton:hook/connections.probe": async | trappable, default: trappable },
    with: { "piton:hook/types": crate::types::wit },
}

pub struct Connections;

impl Capability for Connections {
    fn grants(&self) -> &'static [Grant] {
        &[HOSTS, OWN_PORTS, UNVERIFIED_TLS]
    }

    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }
}

record!(wit::HostAddress { device, address, prefix });

async fn probe(call: &mut HookCall, host: String, port: u16, timeout_ms: u32) -> Result<(), Error> {
    let host =
        if host.contains(':') && !host.starts_with('[') { format!("[{host}]") } else { host };
    let deadline = Instant::now() + Duration::from_millis(timeout_ms.into());
    let late = |_| Error::Recoverable(format!("no answer within {timeout_ms} ms"));
    let (gate, is_stubbed) = (Gate::of(call), call.tape.is_stubbed("connections.probe"));
    let route =
        match timeout_at(deadline, gate.pass(&host, port, is_stubbed)).await.map_err(late)? {
            Ok(route) => Ok(route),
            Err(Denied::Unresolved(error)) => Err(error),
            Err(Denied::Refused(why)) => return call.refuse(why),
        };
    let connect = async {
        match route? {
            Route::Named => TcpStream::connect(format!("{host}:{port}")).await,
            Route::To(addresses) => TcpStream::connect(&addresses[..]).await,
        }
    };
    let connect = async {
        let connected = timeout_at(deadline, connect).await.map_err(late)?;
        connected.map(drop).map_err(|error| Error::Recoverable(format!("{host}:{port}: {error}")))
    };
    call.tape.begin("connections.probe", &[("host", &host), ("port", &port)]).or(connect).await
}

impl wit::Host for HookCall {
    async fn probe(&mut self, host: String, port: u16, timeout_ms: u32) -> Reply<()> {
        Ok(probe(self, host, port, timeout_ms).await)
    }

    fn skip_verification(&mut self, skip: bool) -> Reply<()> {
        let allowed = if skip { self.require(&UNVERIFIED_TLS) } else { Ok(()) };
        Ok(allowed.map(|()| http::options(self).skips_verification = skip))
    }

    fn set_host_header(&mut self, host: Option<String>) -> wasmtime::Result<()> {
        http::options(self).host_header = host;
        Ok(())
    }

    fn host_addresses(&mut self) -> wasmtime::Result<Vec<wit::HostAddress>> {
        let described = |it: interfaces::Interface| wit::HostAddress {
            device: it.name,
            address: it.address.to_string(),
            prefix: it.prefix,
        };
        Ok(self.tape.fact(
            "connections.host-addresses",
            &[],
            interfaces::list().into_iter().map(described).collect(),
        ))
    }
}
