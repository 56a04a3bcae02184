//! Which directories a call may reach.

use std::path::{Path, PathBuf};

use cap_std::fs::Dir;

use super::mounts::volume_source;
use crate::hook::Hooks;
use crate::hook::grant::Need;
use crate::hook::load::Hook;
use crate::hook::scope::Subject;
use crate::spec::hook::{Access, Grants};

const VOLUMES: &str = "/volumes/";
const TASK_DIRS: [&str; 3] = ["/local", "/secrets", "/alloc"];

/// A directory, under the name by which the guest knows it.
#[derive(Clone)]
pub struct Root {
    pub guest: String,
    pub access: Access,
    /// A directory that no task can replace.
    base: PathBuf,
    /// A task that mounts `base` can put a symlink here.
    subpath: &'static str,
}

impl Root {
    pub fn open(&self) -> std::io::Result<Dir> {
        Dir::open_ambient_dir(&self.base, cap_std::ambient_authority())?.open_dir(self.subpath)
    }
}

impl Hooks {
    /// A task's points see its own directories and the volumes that it mounts. An allocation's see
    /// `/alloc` and all the group's volumes. A volume that is not published is left out.
    pub(in crate::hook) fn roots(&self, hook: &Hook, subject: &Subject) -> Vec<Root> {
        let (grants, mut roots) = (&hook.definition.grants, Vec::new());
        let Some(alloc) = subject.alloc() else { return roots };
        if let Some(access) = grants.files {
            let mut add = |base: &Path, subpath| {
                roots.push(Root {
                    guest: format!("/{subpath}"),
                    access,
                    base: base.into(),
                    subpath,
                });
            };
            add(alloc.dir.root(), "alloc");
            if let Some(task) = subject.task_name().map(|name| alloc.dir.task(name)) {
                add(task.root(), "local");
                add(task.root(), "secrets");
            }
        }
        if let Some(granted) = grants.volumes {
            let group = alloc.group();
            let mounted = |label: &&String| {
                subject.task().is_none_or(|task| {
                    task.spec.volume_mounts.iter().any(|it| it.volume == **label)
                })
            };
            for label in group.volumes.keys().filter(mounted) {
                if let Ok(source) = volume_source(&self.services.catalog, alloc, label) {
                    let access = if source.read_only { Access::Read } else { granted };
                    roots.push(Root {
                        guest: format!("{VOLUMES}{label}"),
                        access,
                        base: source.path,
                        subpath: ".",
                    });
                }
            }
        }
        roots
    }
}

/// The grant that a path lies under, if any does.
pub fn need_for(path: &str, access: Access) -> Option<Need<'static>> {
    if path.starts_with(VOLUMES) {
        return Some(Need::Volumes(access));
    }
    TASK_DIRS.iter().any(|dir| Path::new(path).starts_with(dir)).then_some(Need::Files(access))
}

/// A grant that the hook lacks, for a path that its failure mentions.
pub fn missing_grant(texts: &[&str], grants: &Grants) -> Option<Need<'static>> {
    let words = texts.iter().flat_map(|text| text.split([' ', '\n', '"', '\'', ':', '(']));
    words.filter_map(|word| need_for(word, Access::Write)).find(|need| !need.is_met_by(grants))
}
