//! Which capabilities and system calls an isolated task gets.

use std::io;

use piton_os::{Context, IdMap};
use piton_spec::job::Security;
use rustix::io::Errno;
use rustix::thread::{self, CapabilitySet as Set, CapabilitySets};

use super::seccomp::Filter;
use super::user::User;
use crate::{Isolation, Privileges, Root, StartError};

/// Docker's default without `NET_RAW`, as in Nomad.
const DEFAULT: Set = Set::AUDIT_WRITE
    .union(Set::CHOWN)
    .union(Set::DAC_OVERRIDE)
    .union(Set::FOWNER)
    .union(Set::FSETID)
    .union(Set::KILL)
    .union(Set::MKNOD)
    .union(Set::NET_BIND_SERVICE)
    .union(Set::SETFCAP)
    .union(Set::SETGID)
    .union(Set::SETPCAP)
    .union(Set::SETUID)
    .union(Set::SYS_CHROOT);

pub struct Granted {
    /// What root gets, and the most that any process of the task can gain.
    bound: Set,
    /// What another user gets.
    ambient: Set,
    no_new_privileges: bool,
    /// Whether it asked for any capability. Within a user namespace, one would not reach the host.
    pub has_added: bool,
    filter: Option<Filter>,
}

impl Granted {
    pub fn new(isolation: &Isolation) -> Result<Self, StartError> {
        let own = thread::capabilities(None).context("read the agent's capabilities")?.permitted;
        let (bound, added) = match &isolation.privileges {
            Privileges::Full => (own, own),
            Privileges::Default { add, drop, .. } => {
                let ((add_all, added), (drop_all, dropped)) = (parse(add)?, parse(drop)?);
                if let Some((name, _)) = (added - own).iter_names().next() {
                    let why = format!("cannot add the capability {name}: the agent lacks it");
                    return Err(StartError::Invalid(why));
                }
                let base = match (add_all, drop_all) {
                    (true, _) => own,
                    (false, true) => Set::empty(),
                    (false, false) => DEFAULT & own,
                };
                let bound = (base - dropped) | added;
                (bound, if add_all { bound } else { added })
            }
        };
        // Images rely on setuid programs, and Docker gives a user other than root no capability.
        // A task on the host's directories must not use the host's setuid programs.
        let host = matches!(isolation.root, Root::HostSystem);
        let security = match isolation.privileges {
            Privileges::Default { security, .. } => {
                Security { no_new_privileges: host || security.no_new_privileges, ..security }
            }
            Privileges::Full => Security { unconfined: true, no_new_privileges: false },
        };
        Ok(Self {
            bound,
            ambient: if host { added } else { Set::empty() },
            no_new_privileges: security.no_new_privileges,
            has_added: !added.is_empty(),
            filter: (!security.unconfined).then(|| Filter::new(bound)).transpose()?,
        })
    }

    /// Becomes `user`, where there is more than one, and keeps only what is granted.
    pub fn apply(&self, user: Option<&User>, ids: IdMap) -> io::Result<()> {
        let (held, ambient) = if user.is_none_or(User::is_root) {
            (self.bound, Set::empty())
        } else {
            (self.ambient, self.ambient)
        };
        self.filter.as_ref().map(Filter::install).transpose()?;
        // With a single id the task stays root, and `execve` gives root its whole bounding set.
        limit_bounding_set(if ids == IdMap::Single { held } else { self.bound })?;
        if let Some(user) = user.filter(|_| ids != IdMap::Single) {
            thread::set_keep_capabilities(true)?;
            user.assume()?;
        }
        let sets = CapabilitySets { effective: held, permitted: held, inheritable: ambient };
        thread::set_capabilities(None, sets)?;
        for capability in ambient.iter() {
            thread::configure_capability_in_ambient_set(capability, true)?;
        }
        if self.no_new_privileges {
            thread::set_no_new_privs(true)?;
        }
        Ok(())
    }
}

/// Goes by number, so that capabilities newer than this code are dropped too.
fn limit_bounding_set(kept: Set) -> io::Result<()> {
    let all = (0..u64::BITS).map(|number| Set::from_bits_retain(1 << number));
    for capability in all.filter(|capability| !kept.contains(*capability)) {
        match thread::remove_capability_from_bounding_set(capability) {
            Err(Errno::INVAL) => break,
            result => result?,
        }
    }
    Ok(())
}

/// Whether adding this capability leaves a task within the default sandbox. Without an image, its
/// user would hold it over the host's files.
pub fn is_harmless(name: &str, has_image: bool) -> bool {
    let harmless = if has_image { DEFAULT } else { Set::NET_BIND_SERVICE };
    parse(&[name.to_owned()]).is_ok_and(|(all, set)| !all && harmless.contains(set))
}

/// Whether the list says "all", and the capabilities that it names.
fn parse(names: &[String]) -> Result<(bool, Set), StartError> {
    let (mut all, mut set) = (false, Set::empty());
    for name in names {
        match name.to_ascii_uppercase().trim_start_matches("CAP_") {
            "ALL" => all = true,
            upper => {
                set |= Set::from_name(upper).ok_or_else(|| {
                    let fix = "use a name from capabilities(7), such as \"net_admin\"";
                    StartError::Invalid(format!("{name:?} is not a capability; {fix}"))
                })?;
            }
        }
    }
    Ok((all, set))
}
