//! Sets the limits that the kernel keeps for each process.

use std::io;

use piton_os::{Context, IdMap};
use piton_spec::rlimit::{RESOURCES, Rlimit, Rlimits};
use rustix::process::{self, Resource};
use rustix::thread::{CapabilitySet, capabilities};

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

/// The first of these limits that the agent cannot give, with the most that it can.
pub fn out_of_reach(limits: &Rlimits) -> Option<(&'static str, u64)> {
    RESOURCES.into_iter().find_map(|(name, resource)| {
        let wanted = limits.get(name)?.hard.unwrap_or(u64::MAX);
        let can_raise = IdMap::current() == IdMap::Host
            && capabilities(None)
                .is_ok_and(|it| it.effective.contains(CapabilitySet::SYS_RESOURCE));
        let most = match (can_raise, resource) {
            (false, _) => process::getrlimit(resource).maximum?,
            (true, Resource::Nofile) => {
                std::fs::read_to_string("/proc/sys/fs/nr_open").ok()?.trim().parse().ok()?
            }
            (true, _) => return None,
        };
        (wanted > most).then_some((name, most))
    })
}
