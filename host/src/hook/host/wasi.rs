//! WASI for one call: no arguments, no environment, no sockets, and only the granted directories.

use wasmtime_wasi::{FsPerms, WasiCtx, WasiCtxBuilder, WasiCtxView, WasiView};

use super::HookCall;
use super::files::Root;
use super::output::Output;
use crate::hook::limits::MAX_VALUE_BYTES;
use crate::spec::hook::Access;
use crate::sync::blocking;

pub async fn context(roots: &[Root]) -> wasmtime::Result<(WasiCtx, Output)> {
    if roots.iter().any(|root| root.guest.starts_with("/volumes/")) {
        // Opening a network volume can hang.
        let roots = roots.to_vec();
        return blocking(move || build(&roots)).await;
    }
    build(roots)
}

fn build(roots: &[Root]) -> wasmtime::Result<(WasiCtx, Output)> {
    let output = Output::default();
    let mut wasi = WasiCtxBuilder::new();
    wasi.stdout(output.stream(0)).stderr(output.stream(1));
    wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
    wasi.max_random_size(MAX_VALUE_BYTES as u64);
    // Block devices are not directories, and cleanup runs even if the directories were never made.
    for root in roots.iter().filter(|root| root.host.is_dir()) {
        let perms =
            if root.access == Access::Write { FsPerms::ReadWrite } else { FsPerms::ReadOnly };
        wasi.preopened_dir(&root.host, &root.guest, perms)
            .map_err(|error| error.context(format!("cannot open {}", root.guest)))?;
    }
    Ok((wasi.build(), output))
}

impl WasiView for HookCall {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}
