//! Runs a language's toolchain, which turns a project into a component.
//!
//! Every tool runs in the project's folder and is given fixed, relative names, so that the folder's
//! own name never becomes an argument.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use piton_os::{Context, if_found};
use piton_parser::{SourceFile, parse_manifest};
use piton_runtime::capability::grant_syntax;
use piton_spec::manifest;
use serde_json::Value;
use wasm_encoder::{ComponentSection, CustomSection};

use crate::project::{COMPONENT_FILE, Language, MANIFEST_FILE, WIT_DEPENDENCY, write_wit};
use crate::{AuthorError, Inspection, Result};

/// Holds what a build makes on its way. Each build starts it afresh.
const GENERATED: &str = "generated";
/// The component, until it has been checked.
const DRAFT: &str = "generated/hook.wasm";

const RUST_TARGET: &str = "wasm32-wasip2";

/// A program, and how to install it.
#[derive(Clone, Copy)]
struct Tool(&'static str, &'static str);

const RUSTUP: &str = "install Rust from https://rustup.rs";
const CARGO: Tool = Tool("cargo", RUSTUP);
const RUSTC: Tool = Tool("rustc", RUSTUP);
const COMPONENTIZE_PY: Tool = Tool(
    "componentize-py",
    "python3 -m venv .venv && .venv/bin/pip install componentize-py==0.25.1, in the hook's folder",
);
const COMPONENTIZE_JS: Tool = Tool(
    "componentize-js",
    "npm install --prefix . @bytecodealliance/componentize-js@0.19.3 \
     @bytecodealliance/preview2-shim@0.17.5, in the hook's folder",
);
const CLANG: Tool = Tool("clang", "apt install clang lld wasi-libc libclang-rt-dev-wasm32");
const WIT_BINDGEN: Tool = Tool("wit-bindgen", "cargo install --locked wit-bindgen-cli@0.61.1");
const COMPONENT_LD: Tool =
    Tool("wasm-component-ld", "install Rust or wasi-sdk, which both ship it");

/// Builds the project in a folder. A failed build leaves the previous component as it was.
pub fn build(dir: &Path) -> Result<(PathBuf, Inspection)> {
    let language = Language::of(dir)?;
    let project = Project { dir: std::path::absolute(dir)? };
    let generated = dir.join(GENERATED);
    if_found(fs::remove_dir_all(&generated)).context(format_args!("remove {generated:?}"))?;
    fs::create_dir(&generated).context(format_args!("create {generated:?}"))?;
    if !matches!(language, Language::Rust) && !dir.join(WIT_DEPENDENCY).exists() {
        write_wit(&dir.join(WIT_DEPENDENCY))?;
    }
    let manifest = manifest_section(dir)?;
    match language {
        Language::Rust => project.rust(),
        Language::Python => project.python(),
        Language::Js => project.javascript(),
        Language::C => project.c(),
    }?;
    let (draft, component) = (dir.join(DRAFT), dir.join(COMPONENT_FILE));
    let bytes = [fs::read(&draft).context(format_args!("read {draft:?}"))?, manifest].concat();
    let inspection = Inspection::of(&bytes)?;
    fs::write(&draft, bytes).context(format_args!("write {draft:?}"))?;
    fs::rename(&draft, &component).context(format_args!("write {component:?}"))?;
    Ok((component, inspection))
}

/// The project's manifest, checked and ready to follow a component. It is empty if there is none.
fn manifest_section(dir: &Path) -> Result<Vec<u8>> {
    let (path, mut bytes) = (dir.join(MANIFEST_FILE), Vec::new());
    if path.exists() {
        let file = SourceFile::read(&path)?;
        parse_manifest(&file, &grant_syntax())?;
        let section =
            CustomSection { name: manifest::SECTION.into(), data: file.text.as_bytes().into() };
        section.append_to_component(&mut bytes);
    }
    Ok(bytes)
}

/// A source file of the project that has changed since the last build.
pub fn newer_source(dir: &Path) -> Option<PathBuf> {
    let modified = |path: &Path| path.metadata().and_then(|it| it.modified()).ok();
    let built = modified(&dir.join(COMPONENT_FILE))?;
    let is_source = |path: &Path| {
        path.ends_with(MANIFEST_FILE)
            || path.extension().is_some_and(|it| {
                ["rs", "py", "js", "c", "h", "wit"].iter().any(|known| it == *known)
            })
    };
    let folders = [dir.to_owned(), dir.join("src"), dir.join("wit")].map(fs::read_dir);
    let mut files = folders.into_iter().flatten().flatten().flatten().map(|entry| entry.path());
    files.find(|path| is_source(path) && modified(path) > Some(built))
}

struct Project {
    /// Absolute.
    dir: PathBuf,
}

impl Project {
    fn rust(&self) -> Result {
        if !self.rust_libraries(&["--target", RUST_TARGET])?.is_dir() {
            let install = "rustup target add wasm32-wasip2";
            return Err(AuthorError::Missing { what: "Rust's wasm32-wasip2 target", install });
        }
        let format = "--message-format=json-render-diagnostics";
        let messages = self.run(CARGO, ["build", "--release", "--target", RUST_TARGET, format])?;
        // Only Cargo knows the target directory. The project's own crate is built last.
        let component = messages.lines().rev().find_map(|line| {
            let message: Value = serde_json::from_str(line).ok()?;
            let mut files = message.get("filenames")?.as_array()?.iter().filter_map(Value::as_str);
            files.find(|file| file.ends_with(".wasm")).map(PathBuf::from)
        });
        let component = component.ok_or_else(|| {
            AuthorError::invalid("cargo made no component; set crate-type = [\"cdylib\"] in [lib]")
        })?;
        fs::copy(&component, self.dir.join(DRAFT)).context(format_args!("copy {component:?}"))?;
        Ok(())
    }

    fn python(&self) -> Result {
        // The component gets its own bindings. These are for editors and type checkers.
        self.run(COMPONENTIZE_PY, ["--wit-path", "wit", "bindings", GENERATED])?;
        self.show(
            COMPONENTIZE_PY,
            ["--quiet", "--wit-path", "wit", "componentize", "hook", "-o", DRAFT],
        )
    }

    fn javascript(&self) -> Result {
        self.show(COMPONENTIZE_JS, ["hook.js", "--wit", "wit", "--out", DRAFT])
    }

    fn c(&self) -> Result {
        self.find(CLANG)?;
        let mut linker = OsString::from("-fuse-ld=");
        linker.push(self.find(COMPONENT_LD).or_else(|missing| {
            let beside = self.rust_libraries(&[]).map(|dir| dir.with_file_name("bin"));
            beside.map(|dir| dir.join(COMPONENT_LD.0)).ok().filter(|it| it.is_file()).ok_or(missing)
        })?);
        self.run(
            WIT_BINDGEN,
            ["c", "wit", "--rename-world=hook", "--autodrop-borrows=yes", "--out-dir", GENERATED],
        )?;
        // With a plain -Os, clang runs any wasm-opt that it finds, which cannot read a component.
        let flags = "--target=wasm32-wasi -mexec-model=reactor -Xclang -Os -Wall -Wextra -Werror -Igenerated \
                     -Wl,--strip-debug generated/hook.c generated/hook_component_type.o -o";
        let mut args: Vec<_> = flags.split(' ').chain([DRAFT]).map(OsString::from).collect();
        args.push(linker);
        for entry in fs::read_dir(&self.dir)? {
            let source = Path::new(".").join(entry?.file_name());
            args.extend((source.extension() == Some("c".as_ref())).then(|| source.into()));
        }
        self.show(CLANG, args).map_err(|error| {
            // It prints the bare name of a file that it cannot find.
            match self.run(CLANG, ["--target=wasm32-wasi", "-print-file-name=libc.a"]) {
                Ok(path) if path.starts_with('/') => error,
                _ => AuthorError::Missing { what: "WASI's C library", install: CLANG.1 },
            }
        })
    }

    /// Where Rust keeps a target's standard library, installed or not.
    fn rust_libraries(&self, target: &[&str]) -> Result<PathBuf> {
        Ok(self.run(RUSTC, ["--print", "target-libdir"].iter().chain(target))?.trim_end().into())
    }

    /// The project's own npm packages and Python environment come before `PATH`.
    fn find(&self, Tool(what, install): Tool) -> Result<PathBuf> {
        let own = ["node_modules/.bin", ".venv/bin"].map(|dir| self.dir.join(dir));
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut places =
            own.into_iter().chain(std::env::split_paths(&path)).map(|it| it.join(what));
        let found = places.find(|it| it.is_file()).ok_or(AuthorError::Missing { what, install })?;
        Ok(std::path::absolute(found)?)
    }

    /// Runs a tool, and returns its stdout. Its stderr is ours.
    fn run(&self, tool: Tool, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Result<String> {
        self.run_to(tool, args, Stdio::piped())
    }

    /// Runs a tool with all its output on our stderr, since our stdout may be JSON.
    fn show(&self, tool: Tool, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Result {
        self.run_to(tool, args, std::io::stderr().into()).map(drop)
    }

    fn run_to(
        &self,
        tool: Tool,
        args: impl IntoIterator<Item: AsRef<OsStr>>,
        stdout: Stdio,
    ) -> Result<String> {
        let mut command = Command::new(self.find(tool)?);
        command.args(args).current_dir(&self.dir).stdout(stdout).stderr(Stdio::inherit());
        let output = command.output().context(format_args!("run {}", tool.0))?;
        if !output.status.success() {
            return Err(AuthorError::ToolFailed { program: tool.0, status: output.status });
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn only_a_source_that_is_newer_than_the_component_makes_it_stale() {
        let dir = tempfile::tempdir().unwrap();
        let write = |name: &str, second| {
            let file = fs::File::create(dir.path().join(name)).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(second)).unwrap();
        };
        write("hook.c", 1);
        write(COMPONENT_FILE, 2);
        write("tests.hcl", 3);
        assert_eq!(newer_source(dir.path()), None);
        write("hook.c", 3);
        assert_eq!(newer_source(dir.path()), Some(dir.path().join("hook.c")));
    }
}
