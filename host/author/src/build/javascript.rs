//! JavaScript and TypeScript, by way of esbuild and componentize-js.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;

use piton_parser::SourceFile;
use serde_json::{Value, json};

use super::folder::{DRAFT, Folder, Tool};
use super::interpreter::{self, INTERPRETER};
use super::world::{self, WIT_DIR, camel};
use crate::{AuthorError, Result};

const INSTALL: &str = "npm install --save-dev --prefix . @bytecodealliance/componentize-js@0.19.3 \
                       @bytecodealliance/preview2-shim@0.17.5 esbuild@0.28.2, in the hook's folder";
const COMPONENTIZE: Tool = Tool::new("componentize-js", INSTALL);
const ESBUILD: Tool = Tool::new("esbuild", INSTALL);
const NPM: Tool = Tool::new("npm", "install Node.js 20 or later");

/// What the interpreter's engine can read.
const BUNDLE: [&str; 3] = ["--bundle", "--target=es2023", "--log-level=warning"];
/// Leaves the SDK and the libraries to the interpreter, whatever a `tsconfig.json` says of paths.
const SCRIPT_ALONE: [&str; 2] = ["--packages=external", "--external:piton"];
const ENTRY: &str = "generated/entry.js";
const PRELOADED: &str = "generated/preloaded.js";
const OUTLINE: &str = "generated/outline.json";

pub fn build(folder: &Folder, source: &str) -> Result {
    let (componentize, _) = (folder.find(COMPONENTIZE)?, folder.find(ESBUILD)?);
    install_libraries(folder)?;
    let esbuild = |args: &[&str]| folder.run(ESBUILD, BUNDLE.iter().chain(args));
    let (imports, functions) = outline(folder, source)?;
    let options = [source, "--format=cjs", "--sourcemap=inline", "--sources-content=false"];
    let mut script = esbuild(&[&options[..], &SCRIPT_ALONE].concat())?;

    let mut entry = String::from(
        "import { point } from './piton/points.ts';\nimport * as piton from 'piton';\nconst modules = {};\n",
    );
    for ((name, is_required), at) in imports.iter().map(|(name, it)| (json!(name), *it)).zip(0..) {
        entry += &match is_required {
            true => format!(
                "const module{at} = require({name});\nmodules[{name}] = () => module{at};\n"
            ),
            false => format!(
                "import * as module{at} from {name};\nmodules[{name}] = () => ({{ ...module{at}, __esModule: true }});\n"
            ),
        };
        // For Node, esbuild would take the whole module to be its default export.
        script = script
            .replace(&format!("__toESM(require({name}), 1)"), &format!("__toESM(require({name}))"));
    }
    for it in world::write(folder, &functions, camel)? {
        entry += &format!(
            "export const {0} = point({0:?}, piton.{1}, modules);\n",
            camel(it.point),
            it.subject
        );
    }
    folder.write(ENTRY, entry)?;
    let preloaded = esbuild(&[
        ENTRY,
        "--format=esm",
        "--external:piton:*",
        "--alias:piton=./generated/piton/index.ts",
    ])?;
    let make = || {
        folder.write(PRELOADED, &preloaded)?;
        folder.show(COMPONENTIZE, [PRELOADED, "--wit", WIT_DIR, "--out", INTERPRETER])
    };
    interpreter::with_script(
        folder,
        &[componentize.as_os_str().as_bytes(), preloaded.as_bytes()],
        make,
        &script,
    )
}

pub fn build_own_world(folder: &Folder) -> Result {
    folder.show(COMPONENTIZE, ["hook.js", "--wit", "wit", "--out", DRAFT])
}

/// The packages that the hook's own files import, each with whether one does so by `require`, and
/// the names that it exports.
fn outline(folder: &Folder, source: &str) -> Result<(BTreeMap<String, bool>, Vec<String>)> {
    let options = [
        source,
        "--format=esm",
        "--outfile=generated/outline.js",
        &format!("--metafile={OUTLINE}"),
    ];
    folder.show(
        ESBUILD,
        BUNDLE.iter().chain(&options).chain(&SCRIPT_ALONE).chain(&["--log-level=error"]),
    )?;
    let outline: Value =
        serde_json::from_slice(&folder.read(OUTLINE)?).map_err(AuthorError::invalid)?;
    let items = |list: &str| {
        outline["outputs"]["generated/outline.js"][list].as_array().into_iter().flatten()
    };
    let mut imports = BTreeMap::new();
    for (name, import) in items("imports").filter_map(|it| Some((it["path"].as_str()?, it))) {
        *imports.entry(name.into()).or_default() |= import["kind"] == "require-call";
    }
    Ok((imports, items("exports").filter_map(Value::as_str).map(String::from).collect()))
}

fn install_libraries(folder: &Folder) -> Result {
    if !folder.has("package.json") {
        return Ok(());
    }
    let package =
        serde_json::from_str::<Value>(&SourceFile::read(&folder.dir.join("package.json"))?.text);
    let package = package
        .map_err(|error| AuthorError::Invalid(format!("package.json is not JSON: {error}")))?;
    if package["dependencies"].as_object().is_none_or(|all| all.is_empty()) {
        return Ok(());
    }
    let install = ["install", "--prefix", ".", "--no-audit", "--no-fund", "--loglevel=error"];
    folder.once("node_modules", package["dependencies"].to_string().as_bytes(), || {
        folder.show(NPM, install)
    })
}
