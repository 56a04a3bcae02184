//! Limits that the kernel keeps for each process.

use std::collections::BTreeMap;
use std::io;

use piton_os::Context;
use rustix::process::{self, Resource};
use serde::{Deserialize, Serialize};

/// `None` is no limit.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Rlimit {
    pub soft: Option<u64>,
    pub hard: Option<u64>,
}

/// By the names of [`Rlimit::names`].
pub type Rlimits = BTreeMap<String, Rlimit>;

const RESOURCES: [(&str, Resource); 16] = [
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
}

/// Sets them for this process.
pub(crate) fn apply(limits: &Rlimits) -> io::Result<()> {
    for (name, resource) in RESOURCES {
        let Some(Rlimit { soft, hard }) = limits.get(name) else { continue };
        process::setrlimit(resource, process::Rlimit { current: *soft, maximum: *hard }).context(
            format_args!("set the rlimit {name}, which may be above what the agent can give"),
        )?;
    }
    Ok(())
}
