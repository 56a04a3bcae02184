//! Rust, whose compiler makes components.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::PathBuf;

use piton_os::Context;
use serde::Deserialize;
use serde_json::Value;

use super::folder::{DRAFT, Folder, Tool};
use crate::{AuthorError, Result};

const RUSTUP: &str = "install Rust from https://rustup.rs";
const CARGO: Tool = Tool::new("cargo", RUSTUP);
const RUSTC: Tool = Tool::new("rustc", RUSTUP);
const TARGET: [&str; 2] = ["--target", "wasm32-wasip2"];

#[derive(Deserialize)]
struct Metadata {
    workspace_root: String,
    target_directory: PathBuf,
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
}

pub fn build(folder: &Folder) -> Result {
    if !libraries(folder, &TARGET)?.is_dir() {
        let install = "rustup target add wasm32-wasip2";
        return Err(AuthorError::Missing { what: "Rust's wasm32-wasip2 target", install });
    }
    let _lock = take_target_directory(folder)?;
    let format = "--message-format=json-render-diagnostics";
    let messages = folder.run(CARGO, ["build", "--release", format].iter().chain(&TARGET))?;
    // The project's own crate is built last.
    let component = messages.lines().rev().find_map(|line| {
        let message: Value = serde_json::from_str(line).ok()?;
        let mut files = message.get("filenames")?.as_array()?.iter().filter_map(Value::as_str);
        files.find(|file| file.ends_with(".wasm")).map(PathBuf::from)
    });
    let component = component.ok_or_else(|| {
        AuthorError::invalid("cargo made no component; set crate-type = [\"cdylib\"] in [lib]")
    })?;
    folder.write(DRAFT, folder.read(component)?)
}

/// Cargo cannot tell apart two projects whose packages have the same names, and would take one's
/// build for the other's. So a file names the project that last used the directory.
fn take_target_directory(folder: &Folder) -> Result<File> {
    let Metadata { workspace_root, target_directory, packages } =
        folder.run_for_json(CARGO, &["metadata", "--no-deps", "--format-version=1"])?;
    let path = target_directory.join("piton-project");
    let (mut last, open) = (String::new(), || {
        fs::create_dir_all(&target_directory)?;
        File::options().read(true).append(true).create(true).open(&path)
    });
    let mut file = open().context(format_args!("open {path:?}"))?;
    file.lock()?;
    file.read_to_string(&mut last)?;
    if last != workspace_root {
        if target_directory.join(TARGET[1]).exists() {
            let own = packages.iter().flat_map(|package| ["--package", &package.name]);
            folder.show(
                CARGO,
                ["clean", "--quiet", "--release"].into_iter().chain(TARGET).chain(own),
            )?;
        }
        file.set_len(0)?;
        file.write_all(workspace_root.as_bytes())?;
    }
    Ok(file)
}

/// Where Rust keeps a target's standard library, installed or not.
pub fn libraries(folder: &Folder, target: &[&str]) -> Result<PathBuf> {
    Ok(folder.run(RUSTC, ["--print", "target-libdir"].iter().chain(target))?.trim_end().into())
}
