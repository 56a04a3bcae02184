//! Limits that the kernel keeps for each process.

use std::collections::BTreeMap;

use rustix::process::Resource;
use serde::{Deserialize, Serialize};

/// `None` is no limit.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Rlimit {
    pub soft: Option<u64>,
    pub hard: Option<u64>,
}

/// By the names of [`Rlimit::names`].
pub type Rlimits = BTreeMap<String, Rlimit>;

pub const RESOURCES: [(&str, Resource); 16] = [
    ("as", Resource::As),
    ("core", Resource::Core),
    ("cpu", Resource::Cpu),
    ("data", Resource::Data),
    ("fsize", Resource::Fsize),
    ("locks", Resource::Locks),
    ("memlock", Resource::Memlock),
    ("msgqueue", Resource::Msgqueue),
    ("nice", Resource::Nice),
    ("nofile", Resource::Nofile),
    ("nproc", Resource::Nproc),
    ("rss", Resource::Rss),
    ("rtprio", Resource::Rtprio),
    ("rttime", Resource::Rttime),
    ("sigpending", Resource::Sigpending),
    ("stack", Resource::Stack),
];

impl Rlimit {
    /// As `prlimit` and Docker spell them.
    pub fn names() -> [&'static str; 16] {
        RESOURCES.map(|(name, _)| name)
    }

    /// Reads Docker's `SOFT[:HARD]`, where -1 is no limit.
    pub fn parse(text: &str) -> Option<Self> {
        let bound = |text: &str| match text.trim() {
            "-1" | "unlimited" => Some(None),
            number => number.parse().ok().map(Some),
        };
        let (soft, hard) = text.split_once(':').unwrap_or((text, text));
        let limit = Self { soft: bound(soft)?, hard: bound(hard)? };
        (limit.soft.unwrap_or(u64::MAX) <= limit.hard.unwrap_or(u64::MAX)).then_some(limit)
    }
}
