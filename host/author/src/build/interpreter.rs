//! A hook in Python or JavaScript is an interpreter with the SDK and the libraries loaded, and then
//! the hook's script. An edit of the script reuses the first part, and so its machine code too.

use piton_runtime::component::SCRIPT_SECTION;
use sha2::{Digest, Sha256};

use super::folder::{DRAFT, Folder, section};
use crate::Result;
use crate::project::WIT;

pub const INTERPRETER: &str = "generated/kept/interpreter.wasm";

/// `make` writes [`INTERPRETER`]. It runs only if one of its `inputs` has changed.
pub fn with_script(
    folder: &Folder,
    inputs: &[&[u8]],
    make: impl FnOnce() -> Result,
    script: &str,
) -> Result {
    let mut digest = Sha256::new();
    for input in WIT.iter().map(|(_, text)| text.as_bytes()).chain(inputs.iter().copied()) {
        digest.update(Sha256::digest(input));
    }
    folder.once(INTERPRETER, &digest.finalize(), make)?;
    folder.write(DRAFT, [folder.read(INTERPRETER)?, section(SCRIPT_SECTION, script)].concat())
}
