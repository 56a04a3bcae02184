//! Paths, durations and sizes that several blocks read, with checks beyond their type.

use std::path::{Path, PathBuf};
use std::time::Duration;

use piton_spec::interpolate::has_reference;
use piton_spec::job::destination_path;

use super::block::Block;
use super::convert::{Bytes, Invalid};
use crate::error::{Result, refuse};

/// The largest size in megabytes, 1 PiB. In bytes it is far from overflowing.
pub const MAX_MB: u64 = 1 << 30;

/// A path on the host. A relative one starts from `base`.
pub fn path(block: &mut Block, name: &'static str, base: &Path) -> Result<Option<PathBuf>> {
    block.get::<String>(name)?.map(|text| resolve(&text, base, block, name)).transpose()
}

pub fn resolve(text: &str, base: &Path, block: &Block, name: &str) -> Result<PathBuf> {
    let at = block.place(name);
    if text.is_empty() {
        refuse!(at, "`{name}` is empty", "give a path, or remove it");
    }
    if text == "~" || text.starts_with("~/") {
        refuse!(at, "`~` is not expanded in `{name}`", "write the whole path");
    }
    Ok(base.join(text).components().collect())
}

/// A duration that must not be zero.
pub fn period(block: &mut Block, name: &'static str) -> Result<Option<Duration>> {
    match block.get(name)? {
        Some(Duration::ZERO) => refuse!(block.place(name), "`{name}` is zero", "use a longer time"),
        period => Ok(period),
    }
}

/// A size that must not be tiny, as it would be if its unit had been forgotten.
pub fn size(block: &mut Block, name: &'static str) -> Result<Option<u64>> {
    const MIN_BYTES: u64 = 64 << 10;
    match block.get(name)? {
        Some(Bytes(..MIN_BYTES)) => {
            refuse!(block.place(name), "`{name}` is below 64KiB", "add a unit, as in \"64MiB\"")
        }
        size => Ok(size.map(|Bytes(bytes)| bytes)),
    }
}

/// A path in a task. One with runtime references stays as written, and is checked again later.
pub fn destination(text: String, block: &Block, name: &str) -> Result<String> {
    let path = destination_path(&text)
        .map_err(|(cause, fix)| Invalid::new(cause, fix).at(block.place(name), name))?;
    Ok(if has_reference(&text) { text } else { path })
}
