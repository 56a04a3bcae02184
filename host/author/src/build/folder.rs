//! A project's folder, and the tools that run in it.
//!
//! Every tool is given fixed, relative names, so that the folder's own name never becomes an argument.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use piton_os::{Context, if_found};
use serde::de::DeserializeOwned;
use wasm_encoder::{ComponentSection, CustomSection};

use crate::{AuthorError, Result};

/// Holds what a build makes on its way.
pub const GENERATED: &str = "generated";
/// What stays there from one build to the next.
const KEPT: [&str; 3] = ["bindings", "kept", "libraries"];
/// The component, until it has been checked.
pub const DRAFT: &str = "generated/hook.wasm";

#[derive(Clone, Copy)]
pub struct Tool {
    pub program: &'static str,
    pub install: &'static str,
    pub env: &'static [(&'static str, &'static str)],
}

impl Tool {
    pub const fn new(program: &'static str, install: &'static str) -> Self {
        Self { program, install, env: &[] }
    }
}

pub const WIT_BINDGEN: Tool =
    Tool::new("wit-bindgen", "cargo install --locked wit-bindgen-cli@0.61.1");

pub struct Folder {
    /// Absolute.
    pub dir: PathBuf,
}

impl Folder {
    pub fn prepare(dir: &Path) -> Result<Self> {
        let folder = Self { dir: std::path::absolute(dir)? };
        let generated = dir.join(GENERATED);
        fs::create_dir_all(generated.join("kept")).context(format_args!("create {generated:?}"))?;
        for entry in fs::read_dir(&generated)? {
            let name = entry?.file_name();
            if KEPT.iter().all(|kept| name != *kept) {
                folder.remove(Path::new(GENERATED).join(name))?;
            }
        }
        Ok(folder)
    }

    pub fn has(&self, name: &str) -> bool {
        self.dir.join(name).exists()
    }

    pub fn read(&self, name: impl AsRef<Path>) -> Result<Vec<u8>> {
        let path = self.dir.join(name);
        Ok(fs::read(&path).context(format_args!("read {path:?}"))?)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result {
        let path = self.dir.join(name);
        let write = || {
            path.parent()
                .map(fs::create_dir_all)
                .transpose()
                .and_then(|_| fs::write(&path, contents))
        };
        Ok(write().context(format_args!("write {path:?}"))?)
    }

    pub fn rename(&self, from: &str, to: &str) -> Result {
        let to = self.dir.join(to);
        Ok(fs::rename(self.dir.join(from), &to).context(format_args!("write {to:?}"))?)
    }

    pub fn remove(&self, name: impl AsRef<Path>) -> Result {
        let path = self.dir.join(name);
        let removed =
            if path.is_dir() { fs::remove_dir_all(&path) } else { fs::remove_file(&path) };
        Ok(if_found(removed).map(drop).context(format_args!("remove {path:?}"))?)
    }

    /// Does `work` unless it last succeeded with the same `inputs`, and its `output` is still there.
    pub fn once(&self, output: &str, inputs: &[u8], work: impl FnOnce() -> Result) -> Result {
        let stamp =
            format!("{GENERATED}/kept/{}.inputs", output.rsplit('/').next().unwrap_or(output));
        if self.has(output) && self.read(&stamp).is_ok_and(|last| last == inputs) {
            return Ok(());
        }
        self.remove(&stamp)?;
        work()?;
        self.write(&stamp, inputs)
    }

    /// The project's own npm packages and Python environment come before `PATH`.
    pub fn find(&self, Tool { program, install, .. }: Tool) -> Result<PathBuf> {
        let own = ["node_modules/.bin", ".venv/bin"].map(|dir| self.dir.join(dir));
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut places =
            own.into_iter().chain(std::env::split_paths(&path)).map(|it| it.join(program));
        let found = places
            .find(|it| it.is_file())
            .ok_or(AuthorError::Missing { what: program, install })?;
        Ok(std::path::absolute(found)?)
    }

    /// Runs a tool, and returns its stdout. Its stderr is ours.
    pub fn run(&self, tool: Tool, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<String> {
        self.run_to(tool, args, Stdio::piped(), Stdio::inherit())
    }

    pub fn run_for_json<T: DeserializeOwned>(&self, tool: Tool, args: &[&str]) -> Result<T> {
        let printed = serde_json::from_str(&self.run(tool, args)?);
        printed.map_err(|error| {
            AuthorError::Invalid(format!("cannot read what {} printed: {error}", tool.program))
        })
    }

    /// Runs a tool with all its output on our stderr, since our stdout may be JSON.
    pub fn show(&self, tool: Tool, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Result {
        self.run_to(tool, args, std::io::stderr().into(), Stdio::inherit()).map(drop)
    }

    /// For a tool that lists on its stderr all that it does. That is shown only if it fails.
    pub fn run_quietly(&self, tool: Tool, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Result {
        self.run_to(tool, args, Stdio::null(), Stdio::piped()).map(drop)
    }

    fn run_to(
        &self,
        tool: Tool,
        args: impl IntoIterator<Item: AsRef<OsStr>>,
        stdout: Stdio,
        stderr: Stdio,
    ) -> Result<String> {
        let mut command = Command::new(self.find(tool)?);
        command.args(args).envs(tool.env.iter().copied()).current_dir(&self.dir);
        command.stdout(stdout).stderr(stderr);
        let output = command.output().context(format_args!("run {}", tool.program))?;
        if !output.status.success() {
            std::io::stderr().write_all(&output.stderr)?;
            return Err(AuthorError::ToolFailed { program: tool.program, status: output.status });
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// A custom section, ready to follow a component.
pub fn section(name: &str, text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    CustomSection { name: name.into(), data: text.as_bytes().into() }
        .append_to_component(&mut bytes);
    bytes
}
