//! Go, by way of wit-bindgen and a core module.

use std::fs;

use super::core_module::{self, WASM_TOOLS};
use super::folder::{Folder, Tool, WIT_BINDGEN};
use super::world::{self, Export, WIT_DIR, pascal, snake};
use crate::Result;

const GO: Tool = Tool {
    env: &[("GOOS", "wasip1"), ("GOARCH", "wasm"), ("GOWORK", "off")],
    ..Tool::new("go", "install Go 1.25 or later from https://go.dev/dl")
};
/// The package of the bindings, and its directory.
const BINDINGS: &str = "piton/internal/wit";
const BINDINGS_DIR: &str = "generated/piton/internal/wit";
const CORE: &str = "generated/core.wasm";

pub fn build(folder: &Folder) -> Result {
    [GO, WIT_BINDGEN, WASM_TOOLS].into_iter().try_for_each(|tool| folder.find(tool).map(drop))?;
    let exports = world::write(folder, &functions(folder)?, pascal)?;
    folder.run_quietly(
        WIT_BINDGEN,
        ["go", WIT_DIR, "--format=false", "--pkg-name", BINDINGS, "--out-dir", BINDINGS_DIR],
    )?;

    // `-mod=mod` fetches what go.mod lists, and writes go.sum.
    let packages = folder.run(GO, ["list", "-mod=mod", "-buildvcs=false", "-deps", "."])?;
    let module = packages.lines().last().unwrap_or_default();
    for export in &exports {
        folder.write(
            &format!("{BINDINGS_DIR}/export_piton_hook_{}/run.go", snake(export.point)),
            glue(module, export),
        )?;
    }
    let mut main = format!("package main\n\nimport _ \"{BINDINGS}/wit_exports\"\n");
    if packages.lines().any(|package| package == "net/http") {
        main += "import _ \"piton/transport\"\n";
    }
    folder.write("generated/piton/internal/main/main.go", main + "\nfunc main() {}\n")?;

    let options = [
        "-mod=mod",
        "-buildvcs=false",
        "-trimpath",
        "-buildmode=c-shared",
        "-ldflags=-checklinkname=0",
    ];
    folder
        .show(GO, ["build"].iter().chain(&options).chain(&["-o", CORE, "piton/internal/main"]))?;
    core_module::adapt(folder, CORE, WIT_DIR)
}

/// Those at the top level of the package, which `gofmt` starts a line with.
fn functions(folder: &Folder) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(&folder.dir)? {
        let file = entry?.file_name().to_string_lossy().into_owned();
        if file.ends_with(".go") && !file.ends_with("_test.go") && !file.starts_with(['.', '_']) {
            let text = String::from_utf8_lossy(&folder.read(&file)?).into_owned();
            let found = text
                .lines()
                .filter_map(|line| line.trim_start().strip_prefix("func ")?.split_once('('));
            names.extend(found.map(|(name, _)| name.trim().to_owned()));
        }
    }
    Ok(names)
}

/// The package in which the bindings look for a point.
fn glue(module: &str, Export { point, subject, interface }: &Export) -> String {
    let (package, function) = (snake(*point), pascal(*point));
    format!(
        "package export_piton_hook_{package}

import (
	hook {module:?}
	\"piton\"
	\"piton/internal/points\"
	raw \"{BINDINGS}/piton_hook_{interface}\"
)

func Run(subject *raw.{subject}) points.Answer {{
	return points.Run[piton.{subject}]({module:?}, hook.{function}, subject)
}}
"
    )
}
