//! What a hook says of itself.

use std::time::Duration;

use crate::blocks::BlockKind;
use crate::hook::{Grants, OnFailure};

/// The custom section of a component that holds its manifest's text.
pub const SECTION: &str = "piton-manifest";

/// A hook without a manifest has the default one.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Manifest {
    pub name: Option<String>,
    pub version: Option<String>,
    pub summary: Option<String>,
    /// This and the next four are defaults for its `hook` block.
    pub order: Option<i32>,
    pub on_failure: Option<OnFailure>,
    pub timeout: Option<Duration>,
    pub cleanup_wait: Option<Duration>,
    pub memory_bytes: Option<u64>,
    /// Advice for the operator. It grants nothing.
    pub wants: Grants,
    pub blocks: Vec<BlockKind>,
    /// Whether it is compiled and called only where one of its blocks appears.
    pub only_with_blocks: bool,
}
