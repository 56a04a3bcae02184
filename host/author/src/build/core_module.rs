//! A core module for WASI preview 1, which is what most compilers make.

use wasi_preview1_component_adapter_provider::WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER;

use super::folder::{DRAFT, Folder, Tool};
use crate::Result;

pub const WASM_TOOLS: Tool = Tool::new("wasm-tools", "cargo install --locked wasm-tools@1.258.0");
/// Its name tells wasm-tools what it stands for.
const ADAPTER: &str = "generated/wasi_snapshot_preview1.wasm";
const TYPED: &str = "generated/typed.wasm";

/// Makes it a component of the world in `wit_dir`.
pub fn adapt(folder: &Folder, module: &str, wit_dir: &str) -> Result {
    folder.write(ADAPTER, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER)?;
    folder.show(WASM_TOOLS, ["component", "embed", wit_dir, module, "-o", TYPED])?;
    // The agent validates it as it compiles it.
    folder.show(
        WASM_TOOLS,
        ["component", "new", TYPED, "--skip-validation", "--adapt", ADAPTER, "-o", DRAFT],
    )
}
