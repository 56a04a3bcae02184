//! Python, by way of componentize-py.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::Deserialize;
use serde_json::json;

use super::folder::{DRAFT, Folder, GENERATED, Tool};
use super::interpreter::{self, INTERPRETER};
use super::world::{self, WIT_DIR, pascal, snake};
use crate::Result;
use crate::project::{COMPONENT_FILE, Language, MANIFEST_FILE};

const COMPONENTIZE: Tool = Tool::new(
    "componentize-py",
    "python3 -m venv .venv && .venv/bin/pip install componentize-py==0.25.1, in the hook's folder",
);
const PYTHON: Tool = Tool::new("python3", "install Python 3.11 or later");
const SCAN: &str = include_str!("../../../../sdk/python/scan.py");
const LIBRARIES: &str = "generated/libraries";
/// For editors and type checkers. The component gets its own.
const BINDINGS: &str = "generated/bindings";
const REQUIREMENTS: &str = "requirements.txt";

/// What `scan.py` tells of `hook.py`.
#[derive(Deserialize)]
struct Script {
    text: String,
    functions: Vec<String>,
    /// The modules that it imports at its top, and the others.
    needed: Vec<String>,
    wanted: Vec<String>,
}

pub fn build(folder: &Folder) -> Result {
    let componentize = folder.find(COMPONENTIZE)?;
    let requirements = install_libraries(folder)?;
    let Script { text, functions, needed, wanted } =
        folder.run_for_json(PYTHON, &["-I", "-c", SCAN, LIBRARIES])?;
    let mut entry = format!(
        "import piton\nfrom piton._points import export\nfrom piton._preload import preload\npreload({}, {})\n",
        json!(needed),
        json!(wanted)
    );
    for it in world::write(folder, &functions, snake)? {
        entry += &format!(
            "{} = export({:?}, piton.{})\n",
            pascal(it.point),
            snake(it.point),
            it.subject
        );
    }
    folder.write("generated/piton_entry.py", &entry)?;

    let mut others = Vec::new();
    read_other_files(folder, Path::new(""), &mut others)?;
    let mut inputs = vec![componentize.as_os_str().as_bytes(), &requirements, entry.as_bytes()];
    inputs.extend(Language::Python.sdk().iter().map(|(_, text)| text.as_bytes()));
    inputs.extend(others.iter().map(Vec::as_slice));
    let make = || {
        folder.remove(BINDINGS)?;
        folder.run(COMPONENTIZE, ["--wit-path", WIT_DIR, "bindings", BINDINGS])?;
        let paths = ["-p", ".", "-p", GENERATED, "-p", LIBRARIES];
        let command =
            ["--quiet", "--wit-path", WIT_DIR, "componentize", "piton_entry", "-o", INTERPRETER];
        folder.show(COMPONENTIZE, command.into_iter().chain(paths))
    };
    interpreter::with_script(folder, &inputs, make, &text)
}

pub fn build_own_world(folder: &Folder) -> Result {
    folder.run(COMPONENTIZE, ["--wit-path", "wit", "bindings", GENERATED])?;
    folder.show(COMPONENTIZE, ["--quiet", "--wit-path", "wit", "componentize", "hook", "-o", DRAFT])
}

/// Returns what it went by.
fn install_libraries(folder: &Folder) -> Result<Vec<u8>> {
    let mut wanted: Vec<String> =
        folder.run_for_json(PYTHON, &["-I", "-c", SCAN, "--dependencies"])?;
    let listed = if folder.has(REQUIREMENTS) { folder.read(REQUIREMENTS)? } else { Vec::new() };
    let inputs = [wanted.join("\n").as_bytes(), &listed].concat();
    let is_comment = |line: &[u8]| line.trim_ascii().first().is_none_or(|first| *first == b'#');
    if !listed.split(|byte| *byte == b'\n').all(is_comment) {
        wanted.push(format!("--requirement={REQUIREMENTS}"));
    }
    folder.once(LIBRARIES, &inputs, || {
        folder.remove(LIBRARIES)?;
        fs::create_dir(folder.dir.join(LIBRARIES))?;
        if wanted.is_empty() {
            return Ok(());
        }
        let pip = ["-I", "-m", "pip", "install", "--quiet", "--no-compile", "--target", LIBRARIES];
        folder.show(PYTHON, pip.into_iter().chain(wanted.iter().map(String::as_str)))
    })?;
    Ok(inputs)
}

/// The name and the contents of each file that a module of the project may import or read.
fn read_other_files(folder: &Folder, dir: &Path, found: &mut Vec<Vec<u8>>) -> Result {
    let mut entries = fs::read_dir(folder.dir.join(dir))?.collect::<Result<Vec<_>, _>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let (name, path) = (entry.file_name(), dir.join(entry.file_name()));
        let is_pitons = ["hook.py", "tests.hcl", GENERATED, MANIFEST_FILE, COMPONENT_FILE]
            .iter()
            .any(|it| path == Path::new(it));
        let is_tools = name.as_bytes().starts_with(b".")
            || name == "__pycache__"
            || entry.path().join("pyvenv.cfg").exists();
        if is_pitons || is_tools {
            continue;
        } else if entry.file_type()?.is_dir() {
            read_other_files(folder, &path, found)?;
        } else if entry.path().is_file() {
            found.extend([folder.read(&path)?, path.as_os_str().as_bytes().into()]);
        }
    }
    Ok(())
}
