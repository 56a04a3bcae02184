//! WASI for one call: no arguments, no environment, no sockets, and only the granted directories.

use std::io::ErrorKind::{NotADirectory, NotFound};

use wasmtime_wasi::{FsPerms, WasiCtx, WasiCtxBuilder, WasiCtxView, WasiView};

use super::HookCall;
use super::files::Root;
use super::output::Output;
use crate::hook::limits::MAX_VALUE_BYTES;
use crate::os::fd_path;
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
    for root in roots {
        let cannot_open = || format!("cannot open {}", root.guest);
        let dir = match root.open() {
            // A block device is no directory, and cleanup runs even if none was ever made.
            Err(error) if matches!(error.kind(), NotADirectory | NotFound) => continue,
            dir => dir.map_err(|error| wasmtime::format_err!("{}: {error}", cannot_open()))?,
        };
        let perms =
            if root.access == Access::Write { FsPerms::ReadWrite } else { FsPerms::ReadOnly };
        wasi.preopened_dir(fd_path(&dir), &root.guest, perms)
            .map_err(|error| error.context(cannot_open()))?;
    }
    Ok((wasi.build(), output))
}

impl WasiView for HookCall {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.table }
    }
}
