//! WASI's sockets, which no hook may use. They are refused in words, since WASI has only a code.

use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::p2::bindings::sockets::ip_name_lookup::ResolveAddressStream;
use wasmtime_wasi::p2::bindings::sockets::network::{ErrorCode, IpAddressFamily, Network};
use wasmtime_wasi::p2::{TcpSocket, UdpSocket};

use super::Capability;
use super::files::wasi;
use crate::call::HookCall;

const REFUSAL: &str = "it may not open a socket or look a name up; use its SDK's HTTP client, and \
                       add to its hook block: grant { http = [\"HOST:PORT\"] }";

pub struct Sockets;

impl Capability for Sockets {
    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        linker.allow_shadowing(true);
        wasi(linker, "sockets/tcp-create-socket")?
            .func_wrap("create-tcp-socket", |mut store, _: (IpAddressFamily,)| {
                refuse::<TcpSocket>(store.data_mut())
            })?;
        wasi(linker, "sockets/udp-create-socket")?
            .func_wrap("create-udp-socket", |mut store, _: (IpAddressFamily,)| {
                refuse::<UdpSocket>(store.data_mut())
            })?;
        wasi(linker, "sockets/ip-name-lookup")?.func_wrap(
            "resolve-addresses",
            |mut store, _: (Resource<Network>, String)| {
                refuse::<ResolveAddressStream>(store.data_mut())
            },
        )?;
        linker.allow_shadowing(false);
        Ok(())
    }
}

fn refuse<T: 'static>(call: &mut HookCall) -> wasmtime::Result<(Result<Resource<T>, ErrorCode>,)> {
    call.refuse_without_words(REFUSAL);
    Ok((Err(ErrorCode::AccessDenied),))
}
