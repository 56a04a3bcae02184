//! Where a task is to run.

use std::path::PathBuf;

use piton_spec::job::Job;
use piton_state::data_dir::AllocDir;

use crate::node::Node;

/// What the placer of a managed allocation has set up for one run.
#[derive(Clone)]
pub struct Provided {
    pub stdout: PathBuf,
    pub stderr: PathBuf,
    pub network_namespace: Option<PathBuf>,
    /// The text of the task's `/etc/resolv.conf`, if not the host's.
    pub resolv_conf: Option<String>,
}

#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub node: &'a Node,
    /// With only the task's group.
    pub job: &'a Job,
    pub dir: &'a AllocDir,
    pub provided: Option<&'a Provided>,
}
