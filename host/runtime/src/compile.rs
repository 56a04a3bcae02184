//! Turns a component into machine code, once.
//!
//! A child process does the work, since a large guest leaves hundreds of megabytes behind.

use std::hash::{Hash, Hasher};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::{fs, io};

use bytes::Bytes;
use piton_os::Draft;
use piton_os::sync::blocking;
use rustix::fs::StatVfsMountFlags;
use tokio::io::AsyncWriteExt;
use wasmtime::component::Component;
use wasmtime::{Config, Engine, bail, format_err};

/// The `argv[0]` under which this executable is the compiler.
const COMPILER_NAME: &str = "piton-compile";
piton_os::helper!(COMPILER_NAME, compiler_main);

/// Its exit codes.
const INVALID: i32 = 1;
const NO_ROOM: i32 = 2;

/// The settings that machine code depends on, which the agent and the compiler must share.
pub fn compiler_config() -> Config {
    let mut config = Config::new();
    config.epoch_interruption(true).concurrency_support(false).native_unwind_info(false);
    config
}

/// Reads a component from stdin, and writes its machine code to stdout.
fn compiler_main(_: Vec<String>) -> i32 {
    let compile = || -> wasmtime::Result<Vec<u8>> {
        let mut component = Vec::new();
        std::io::stdin().read_to_end(&mut component)?;
        Engine::new(&compiler_config())?.precompile_component(&component)
    };
    let mut stdout = std::io::stdout();
    match compile() {
        Ok(code) => stdout.write_all(&code).and_then(|()| stdout.flush()).map_or(NO_ROOM, |()| 0),
        Err(error) => {
            _ = write!(std::io::stderr(), "{error:#}");
            INVALID
        }
    }
}

/// Loads a component's machine code from the cache, compiling it first if need be. Only that
/// waits for its turn at the `compiler`.
pub async fn load(
    engine: &Engine,
    compiler: &tokio::sync::Mutex<()>,
    cache_dir: &Path,
    digest: &str,
    component: &Bytes,
) -> wasmtime::Result<Component> {
    let mut compatibility = std::hash::DefaultHasher::new();
    engine.precompile_compatibility_hash().hash(&mut compatibility);
    let path = cache_dir.join(format!("{digest}-{:016x}.cwasm", compatibility.finish()));
    let cached = || {
        let (engine, path) = (engine.clone(), path.clone());
        blocking(move || from_cache(&engine, &path))
    };
    if let Ok(component) = cached().await {
        return Ok(component);
    }
    let _turn = compiler.lock().await;
    match compile_to(&path, component).await {
        Ok(()) => cached().await,
        // The disk may be full, and the agent must still start.
        Err(error) if error.is::<io::Error>() => {
            tracing::warn!(%error, "cannot cache a hook, so it is compiled in the agent itself");
            let (engine, component) = (engine.clone(), component.clone());
            let compiled = blocking(move || Component::new(&engine, component)).await;
            compiled.map_err(|error| error.context("it is truncated or invalid"))
        }
        Err(error) => Err(error),
    }
}

fn from_cache(engine: &Engine, path: &Path) -> wasmtime::Result<Component> {
    if fs::read_to_string(checksum_file(path))? != checksum(path)? {
        bail!("its machine code in {path:?} is damaged");
    }
    let may_execute = !rustix::fs::statvfs(path)?.f_flag.contains(StatVfsMountFlags::NOEXEC);
    // SAFETY: only the agent's user can write to the cache. A file appears there whole, by rename,
    // as the output of `compiler_main`, and its checksum shows that it is still that.
    unsafe {
        match may_execute {
            true => Component::deserialize_file(engine, path),
            false => Component::deserialize(engine, fs::read(path)?),
        }
    }
}

fn checksum_file(code: &Path) -> PathBuf {
    code.with_added_extension("crc")
}

fn checksum(code: &Path) -> io::Result<String> {
    let mut reader = flate2::CrcReader::new(fs::File::open(code)?);
    io::copy(&mut reader, &mut io::sink())?;
    Ok(format!("{:08x}", reader.crc().sum()))
}

/// It fails with an [`io::Error`] where compiling in this process may still work.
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
    // If it has died, its status says why.
    _ = input.write_all(component).await;
    drop(input);
    let output = compiler.wait_with_output().await?;
    match output.status.code() {
        Some(0) => {}
        Some(NO_ROOM) => return Err(io::Error::from(io::ErrorKind::StorageFull).into()),
        Some(INVALID) => {
            bail!("it is truncated or invalid: {}", String::from_utf8_lossy(&output.stderr))
        }
        _ => bail!(
            "its compiler ended with {}; give the agent more memory, or use a smaller hook",
            output.status
        ),
    }
    let path = path.to_owned();
    Ok(blocking(move || {
        code.finish()?;
        Draft::new(&checksum_file(&path))?.with(checksum(&path)?.as_bytes())?.finish()
    })
    .await?)
}
