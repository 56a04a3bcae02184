//! Cgroups of a cluster's own. Nomad makes its cgroups under fixed names at the top of each
//! hierarchy and never removes them, so the machine is shown a child as that top.

use std::fs;
use std::path::{Path, PathBuf};

use crate::harness::{Machine, eventually};

/// Drop it after the machine.
pub struct Cgroups(Vec<PathBuf>);

impl Cgroups {
    pub fn confine(machine: &Machine) -> Self {
        let name = machine.path("").file_name().unwrap().to_owned();
        let tops = machine.sh("findmnt --noheadings --list --output TARGET --types cgroup,cgroup2");
        let mut cgroups = Self(Vec::new());
        for top in tops.lines().map(Path::new) {
            let own = top.join(&name);
            cgroups.0.push(own.clone());
            create(&own);
            // In version 2, a cgroup whose children have limits can hold no process itself.
            create(&own.join("agent"));
            machine.sh(&format!("mount --bind {own:?} {top:?}"));
        }
        cgroups
    }

    /// A script that moves its shell into them, on the machine.
    pub fn enter(&self) -> String {
        let procs = self.0.iter().map(|own| own.with_file_name("agent/cgroup.procs"));
        procs.map(|procs| format!("echo 0 > {procs:?}; ")).collect()
    }

    /// How many cgroups Piton has for runs, over all hierarchies.
    pub fn of_runs(&self) -> usize {
        let is_run = |dir: &PathBuf| dir.parent().is_some_and(|it| it.ends_with("piton"));
        self.0.iter().flat_map(|own| deepest_first(own)).filter(is_run).count()
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        for dir in self.0.iter().flat_map(|own| deepest_first(own)) {
            eventually(|| fs::remove_dir(&dir));
        }
    }
}

/// A version 1 cpuset takes no process until it has CPUs and memory.
fn create(dir: &Path) {
    fs::create_dir(dir).unwrap();
    for file in ["cpuset.cpus", "cpuset.mems"].into_iter().filter(|_| dir.join("tasks").exists()) {
        if let Ok(inherited) = fs::read(dir.with_file_name(file)) {
            fs::write(dir.join(file), inherited).unwrap();
        }
    }
}

fn deepest_first(dir: &Path) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(dir) else { return Vec::new() };
    entries.flatten().flat_map(|entry| deepest_first(&entry.path())).chain([dir.into()]).collect()
}
