//! Finds where on this machine the agent may create cgroups.

use std::path::{Path, PathBuf};
use std::{fs, io};

use piton_os::{self as os, Context, IdMap, MountEntry};
use rustix::fs::{Access, access, getxattr};
use sha2::{Digest, Sha256};

use super::{Cgroup, Controller, PARENT, enable, write};

/// A version 2 cgroup cannot both hold processes and limit its children, so the agent and its
/// supervisors live in this child of the cgroup that was delegated to them.
const LEAF: &str = "agent";

const ADVICE: &str = "run the agent as root, or in a systemd unit or scope with Delegate=yes";

/// The cgroup below which the runs' cgroups go.
pub struct Layout(pub(crate) Cgroup);

impl Layout {
    pub fn discover() -> Result<Self, String> {
        find().map(Self).map_err(|error| format!("{error}; {ADVICE}"))
    }

    pub fn offers(&self, controller: Controller) -> Result<(), String> {
        let name = controller.name();
        let is_there = match &self.0 {
            Cgroup::V1 { pids, .. } => controller != Controller::Pids || pids.is_some(),
            Cgroup::V2 { controllers, .. } => controllers.iter().any(|it| it == name),
        };
        if is_there {
            return Ok(());
        }
        Err(format!("the agent's cgroup has no {name} controller; {ADVICE}"))
    }

    pub fn cgroup(&self, run_dir: &Path) -> Cgroup {
        let digest = Sha256::digest(run_dir.as_os_str().as_encoded_bytes());
        let below = |dir: &PathBuf| dir.join(PARENT).join(hex::encode(&digest[..12]));
        match &self.0 {
            Cgroup::V1 { memory, cpu, cpuacct, pids } => Cgroup::V1 {
                memory: below(memory),
                cpu: below(cpu),
                cpuacct: below(cpuacct),
                pids: pids.as_ref().map(below),
            },
            Cgroup::V2 { dir, controllers } => {
                Cgroup::V2 { dir: below(dir), controllers: controllers.clone() }
            }
        }
    }
}

fn find() -> io::Result<Cgroup> {
    let membership = fs::read_to_string("/proc/self/cgroup").context("read the agent's cgroup")?;
    let table = os::mount_table()?;
    let locate = |controller: &str| {
        locate(&membership, &table, controller)
            .ok_or_else(|| io::Error::other("the cpu and memory cgroups are not mounted"))
    };
    if locate("memory").is_ok() {
        let own = |controller| locate(controller).and_then(|(_, own)| writable(own));
        return Ok(Cgroup::V1 {
            memory: own("memory")?,
            cpu: own("cpu")?,
            cpuacct: own("cpuacct")?,
            pids: own("pids").ok(),
        });
    }
    let (top, own) = locate("")?;
    let parent = own.parent().filter(|_| own != top && own.ends_with(LEAF));
    // Before version 254, systemd cannot restart a service whose cgroup limits its children.
    let is_service = own.extension().is_some_and(|it| it == "service");
    if is_service && let Ok(cgroup) = share_out(&top) {
        return Ok(cgroup);
    }
    let delegated = parent.or((own == top || is_delegated(&own)).then_some(&own));
    match delegated {
        Some(dir) => take_over(dir).or_else(|error| share_out(&top).map_err(|_| error)),
        None => share_out(&top),
    }
}

/// Where a controller's hierarchy is mounted, and this process's cgroup in it. Version 2 is "".
fn locate(membership: &str, table: &[MountEntry], controller: &str) -> Option<(PathBuf, PathBuf)> {
    let lists = |list: &str| list.split(',').any(|name| name == controller);
    let own = membership.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        lists(controllers).then_some(Path::new(path))
    })?;
    table.iter().rev().find_map(|mount| {
        let matches = match &*mount.file_system {
            "cgroup" => lists(&mount.options),
            other => other == "cgroup2" && controller.is_empty(),
        };
        let inside = own.strip_prefix(&mount.root).ok().filter(|_| matches)?;
        Some((mount.point.clone(), mount.point.join(inside)))
    })
}

fn writable(dir: PathBuf) -> io::Result<PathBuf> {
    access(&dir, Access::WRITE_OK).context(format_args!("create cgroups in {dir:?}"))?;
    Ok(dir)
}

/// systemd marks what it delegates. Without root, whatever can be written to was delegated.
fn is_delegated(dir: &Path) -> bool {
    let marked = |name| getxattr(dir, name, &mut [0_u8; 8]).is_ok();
    IdMap::current() != IdMap::Host || marked("trusted.delegate") || marked("user.delegate")
}

/// Like [`share_out`], but first steps aside if the agent itself is what stands in the way.
fn take_over(dir: &Path) -> io::Result<Cgroup> {
    // The root of the whole hierarchy is exempt from the rule, and has no type.
    let members = fs::read_to_string(dir.join("cgroup.procs"))?;
    if !members.is_empty() && dir.join("cgroup.type").exists() {
        if members.trim() != std::process::id().to_string() {
            return Err(io::Error::other(format!("other processes share the cgroup {dir:?}")));
        }
        let leaf = dir.join(LEAF);
        fs::create_dir_all(&leaf).context(format_args!("create the cgroup {leaf:?}"))?;
        write(&leaf.join("cgroup.procs"), "0")?;
    }
    share_out(dir)
}

/// Makes the memory controller, and those for cpu and pids if they are there, usable below `dir`.
fn share_out(dir: &Path) -> io::Result<Cgroup> {
    let dir = writable(dir.into())?;
    let offered = fs::read_to_string(dir.join("cgroup.controllers"))?;
    let wanted =
        offered.split_whitespace().filter(|name| matches!(*name, "cpu" | "memory" | "pids"));
    let controllers: Vec<_> = wanted.map(String::from).collect();
    if !controllers.iter().any(|name| name == "memory") {
        return Err(io::Error::other(format!("the cgroup {dir:?} has no memory controller")));
    }
    enable(&dir, &controllers)?;
    Ok(Cgroup::V2 { dir, controllers })
}

#[cfg(test)]
mod tests {
    use piton_testing::namespace::{in_private_mounts, skip};

    use super::*;

    fn own_unified_cgroup() -> Option<(PathBuf, PathBuf)> {
        locate(&fs::read_to_string("/proc/self/cgroup").unwrap(), &os::mount_table().unwrap(), "")
    }

    #[test]
    fn the_agent_steps_out_of_a_delegated_cgroup_but_moves_nobody_else() {
        in_private_mounts(|| {
            let usable = own_unified_cgroup().filter(|(top, _)| writable(top.clone()).is_ok());
            let Some((top, before)) = usable else {
                return skip("delegating a cgroup needs root and cgroups version 2");
            };
            let unit = top.join(format!("piton-test-{}", std::process::id()));
            fs::create_dir(&unit).unwrap();
            write(&unit.join("cgroup.procs"), "0").unwrap();

            let mut other = std::process::Command::new("sleep").arg("600").spawn().unwrap();
            let crowded = (take_over(&unit).is_err(), own_unified_cgroup().unwrap().1);
            other.kill().unwrap();
            other.wait().unwrap();
            let offered = fs::read_to_string(unit.join("cgroup.controllers")).unwrap();
            let alone = (take_over(&unit).is_ok(), own_unified_cgroup().unwrap().1);

            write(&before.join("cgroup.procs"), "0").unwrap();
            super::super::remove_dir(&unit).unwrap();
            assert_eq!(crowded, (true, unit.clone()));
            assert_eq!(alone, (offered.contains("memory"), unit.join(LEAF)));
        });
    }
}
