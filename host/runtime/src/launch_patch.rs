//! What hooks change in one start of a task: its command line, rlimits, devices and network.

use std::collections::BTreeMap;
use std::path::PathBuf;

use piton_driver::{Authority, Mount};
use piton_spec::job::Propagation;
use piton_spec::patch::{Change, Operation};
use piton_spec::rlimit::Rlimits;

#[derive(Debug, Clone, Default)]
pub struct LaunchPatch {
    /// These wait for the launch, since a container's command line comes from its image.
    pub argv: Vec<(Operation, Vec<String>)>,
    pub rlimits: Rlimits,
    /// The host's files, by where the task sees them.
    pub devices: BTreeMap<PathBuf, PathBuf>,
    pub hostname: Option<String>,
    pub files: BTreeMap<PathBuf, String>,
    pub network_namespace: Option<PathBuf>,
    pub changes: Vec<Change>,
}

impl LaunchPatch {
    /// The grant that lists a device is the operator's own permission for it.
    pub fn device_mounts(&self) -> impl Iterator<Item = Mount> {
        self.devices.iter().map(|(inside, on_host)| Mount {
            source: on_host.clone(),
            subpath: PathBuf::new(),
            destination: inside.clone(),
            read_only: false,
            propagation: Propagation::Private,
            authority: Authority::Operator,
        })
    }

    pub fn patched_argv(&self, argv: Vec<String>) -> Vec<String> {
        self.argv.iter().fold(argv, |argv, (operation, words)| match operation {
            Operation::Prepend => [&words[..], &argv].concat(),
            Operation::Append => [&argv[..], words].concat(),
            Operation::Fill if !argv.is_empty() => argv,
            Operation::Set | Operation::Fill | Operation::Remove => words.clone(),
        })
    }
}
