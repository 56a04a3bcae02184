//! Turns a component into machine code, once.
//!
//! A child process does the work, since a large guest leaves hundreds of megabytes behind.

use std::hash::{Hash, Hasher};
use std::io::{Read, Write};
use std::path::Path;
use std::process::Stdio;

use bytes::Bytes;
use tokio::io::AsyncWriteExt;
use wasmtime::component::Component;
use wasmtime::{Engine, bail, format_err};

use super::component::check_header;
use super::draft::Draft;
use super::engine::{Runtime, compiler_config};
use crate::sync::blocking;

/// The `argv[0]` under which this executable is the compiler.
pub const COMPILER_NAME: &str = "piton-compile";

/// Reads a component from stdin, and writes its machine code to stdout.
pub fn compiler_main(_: Vec<String>) -> i32 {
    let compile = || -> wasmtime::Result<()> {
        let mut component = Vec::new();
        std::io::stdin().read_to_end(&mut component)?;
        let code = Engine::new(&compiler_config())?.precompile_component(&component)?;
        let mut stdout = std::io::stdout();
        Ok(stdout.write_all(&code).and_then(|()| stdout.flush())?)
    };
    compile().map_or_else(|error| write!(std::io::stderr(), "{error:#}").map_or(2, |()| 1), |()| 0)
}

/// Loads a component's machine code from the cache, compiling it first if need be.
pub async fn load(
    Runtime { engine, compiling, .. }: &Runtime,
    cache_dir: &Path,
    digest: &str,
    component: &Bytes,
) -> wasmtime::Result<Component> {
    check_header(component).map_err(wasmtime::Error::msg)?;
    let mut compatibility = std::hash::DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut compatibility);
    let path = cache_dir.join(format!("{digest}-{:016x}.cwasm", compatibility.finish()));
    // SAFETY: only the agent's user can write to the cache, and a file appears there whole, by
    // rename, as the output of `compiler_main`. It is never changed afterwards.
    let cached = || unsafe { Component::deserialize_file(engine, &path) };
    let _turn = compiling.lock().await;
    if let Ok(component) = cached() {
        return Ok(component);
    }
    if let Err(error) = compile_to(&path, component).await {
        // The disk may be full, and the agent must still start. A bad component fails again here.
        tracing::debug!(%error, "compiling a hook in the agent's own process");
        let (engine, component) = (engine.clone(), component.clone());
        let compiled = blocking(move || Component::new(&engine, component)).await;
        return compiled.map_err(|error| error.context("it is truncated or invalid"));
    }
    cached()
}

async fn compile_to(path: &Path, component: &[u8]) -> wasmtime::Result<()> {
    let code = Draft::new(path)?;
    let mut compiler = tokio::process::Command::new("/proc/self/exe")
        .arg0(COMPILER_NAME)
        .stdin(Stdio::piped())
        .stdout(code.file().try_clone()?)
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let mut input =
        compiler.stdin.take().ok_or_else(|| format_err!("the compiler has no input"))?;
    input.write_all(component).await?;
    drop(input);
    let output = compiler.wait_with_output().await?;
    if !output.status.success() {
        bail!("{}", String::from_utf8_lossy(&output.stderr));
    }
    Ok(blocking(move || code.finish()).await?)
}
