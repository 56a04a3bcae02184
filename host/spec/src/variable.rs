//! A variable: a few secret values under one path.

use serde::{Deserialize, Serialize};

use crate::id::Namespace;
use crate::secret::Secrets;
use crate::wording::quoted;

const MAX_PATH_BYTES: usize = 128;
/// Of all its keys and values.
const MAX_ITEM_BYTES: usize = 64 << 10;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub namespace: Namespace,
    pub path: String,
    pub items: Secrets,
}

impl Variable {
    pub fn check(&self) -> Result<(), String> {
        check_path(&self.path)?;
        let bytes = self.items.iter().map(|(key, value)| key.len() + value.expose().len());
        if self.items.is_empty() {
            Err("a variable needs an item; add one as KEY=VALUE".into())
        } else if self.items.contains_key("") {
            Err("an item has no key; write it as KEY=VALUE".into())
        } else if bytes.sum::<usize>() > MAX_ITEM_BYTES {
            let most = MAX_ITEM_BYTES >> 10;
            Err(format!("a variable holds at most {most} KiB; spread its items over several"))
        } else {
            Ok(())
        }
    }
}

pub fn check_path(path: &str) -> Result<(), String> {
    let is_plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "-_~/".contains(c));
    let fix = if !is_plain || path.len() > MAX_PATH_BYTES || path.split('/').any(str::is_empty) {
        "use up to 128 letters, digits, `-`, `_` and `~`, with single slashes between its parts"
    } else if path.split('/').next() == Some("nomad") && path.split('/').nth(1) != Some("jobs") {
        "under nomad/, use nomad/jobs or a path beneath that"
    } else {
        return Ok(());
    };
    Err(format!("{} is not a variable's path; {fix}", quoted(path)))
}
