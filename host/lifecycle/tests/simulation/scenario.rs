//! The plugins, volumes and jobs that a seed stands for.

use std::fmt::Write;
use std::sync::Arc;

use fastrand::Rng;
use piton_parser::{JobInputs, SourceFile, parse_job, parse_volume};
use piton_spec::job::Job;
use piton_spec::volume::{AccessMode, VolumeSpec};
use piton_testing::csi_model::{Features, Role};

pub struct Scenario {
    pub plugins: Vec<Offer>,
    pub volumes: Vec<Storage>,
    pub attach_concurrency: usize,
    /// One for each allocation.
    pub jobs: Vec<(Arc<Job>, Vec<Use>)>,
}

/// A plugin: what it can do, and the instances that its jobs run.
pub struct Offer {
    pub features: Features,
    pub roles: &'static [Role],
}

pub struct Storage {
    pub spec: VolumeSpec,
    pub plugin: usize,
}

/// A job's `volume` block.
#[derive(Debug, Clone)]
pub struct Use {
    pub label: String,
    pub volume: usize,
    pub mode: AccessMode,
    pub block: bool,
    pub read_only: bool,
}

/// Shared modes come up more often, since that is where allocations meet.
const MODES: [AccessMode; 8] = {
    use AccessMode::*;
    [
        SingleNodeReaderOnly,
        SingleNodeWriter,
        SingleNodeWriter,
        MultiNodeReaderOnly,
        MultiNodeSingleWriter,
        MultiNodeMultiWriter,
        MultiNodeMultiWriter,
        MultiNodeMultiWriter,
    ]
};

const MAX_VOLUMES_PER_JOB: usize = 2;

pub fn one_in(rng: &mut Rng, count: u32) -> bool {
    rng.u32(..count) == 0
}

impl Scenario {
    pub fn new(rng: &mut Rng) -> Self {
        let plugins: Vec<_> = (0..=usize::from(one_in(rng, 5))).map(|_| offer(rng)).collect();
        let (mut volumes, mut ways) = (Vec::new(), Vec::new());
        for index in 0..rng.usize(1..=3) {
            let count = 1 + usize::from(one_in(rng, 4));
            let mut own: Vec<_> =
                (0..count).map(|_| (MODES[rng.usize(..MODES.len())], one_in(rng, 5))).collect();
            own.dedup();
            let plugin = index % plugins.len();
            volumes.push(Storage { spec: volume(index, plugin, &own), plugin });
            ways.push(own);
        }
        let jobs = (0..rng.usize(2..=4)).map(|_| job(rng, &ways)).collect();
        Self { plugins, volumes, attach_concurrency: rng.usize(1..=3), jobs }
    }

    pub fn describe(&self) -> Vec<String> {
        let plugins = self.plugins.iter().enumerate().map(|(index, Offer { features, roles })| {
            let Features { attach, stage, max_volumes, .. } = features;
            format!("p{index}: {roles:?}, attach {attach}, stage {stage}, limit {max_volumes}")
        });
        let jobs = self.jobs.iter().enumerate().map(|(at, (_, uses))| format!("a{at}: {uses:?}"));
        plugins.chain(jobs).collect()
    }
}

fn offer(rng: &mut Rng) -> Offer {
    let roles: &[Role] = match rng.u32(..6) {
        0 => &[Role::Node],
        1 | 2 => &[Role::Node, Role::Controller],
        _ => &[Role::Monolith],
    };
    let features = Features {
        attach: roles != [Role::Node] && !one_in(rng, 4),
        stage: !one_in(rng, 4),
        publish_readonly: rng.bool(),
        single_node_multi_writer: rng.bool(),
        max_volumes: if one_in(rng, 3) { rng.usize(1..=2) } else { 0 },
        ..Features::default()
    };
    Offer { features, roles }
}

fn modes(mode: AccessMode, block: bool) -> String {
    let attachment = if block { "block-device" } else { "file-system" };
    format!("access_mode = \"{mode}\"\nattachment_mode = \"{attachment}\"\n")
}

fn volume(index: usize, plugin: usize, ways: &[(AccessMode, bool)]) -> VolumeSpec {
    let mut file = format!(
        "type = \"csi\"\nid = \"v{index}\"\nexternal_id = \"vendor-v{index}\"\n\
         plugin_id = \"p{plugin}\"\nsecrets {{\nkey = \"hunter2\"\n}}\n\
         context {{\npool = \"cold\"\n}}\n"
    );
    for (mode, block) in ways {
        writeln!(file, "capability {{\n{}}}", modes(*mode, *block)).unwrap();
    }
    parse_volume(&SourceFile::new("volume.hcl", file), &Default::default()).unwrap().value
}

fn job(rng: &mut Rng, ways: &[Vec<(AccessMode, bool)>]) -> (Arc<Job>, Vec<Use>) {
    // Shuffled, so that the order of the labels is not the order of the claims.
    let mut volumes: Vec<_> = (0..ways.len()).collect();
    rng.shuffle(&mut volumes);
    volumes.truncate(rng.usize(1..=MAX_VOLUMES_PER_JOB));
    let (mut blocks, mut uses) = (String::new(), Vec::new());
    for (at, volume) in volumes.into_iter().enumerate() {
        let (mode, block) = ways[volume][rng.usize(..ways[volume].len())];
        let (label, read_only) = (format!("data{at}"), mode.is_reader_only() || one_in(rng, 3));
        writeln!(
            blocks,
            "volume \"{label}\" {{\ntype = \"csi\"\nsource = \"v{volume}\"\n\
             read_only = {read_only}\n{}}}",
            modes(mode, block)
        )
        .unwrap();
        uses.push(Use { label, volume, mode, block, read_only });
    }
    let mount = |used: &Use| {
        format!("volume_mount {{\nvolume = {0:?}\ndestination = \"/{0}\"\n}}\n", used.label)
    };
    let body = format!(
        "driver = \"exec\"\nconfig {{ command = \"true\" }}\n{}",
        uses.iter().map(mount).collect::<String>()
    );
    writeln!(blocks, "task \"main\" {{\n{body}}}").unwrap();
    if one_in(rng, 3) {
        let hook = ["prestart", "poststop"][rng.usize(..2)];
        writeln!(blocks, "task {hook:?} {{\n{body}lifecycle {{ hook = {hook:?} }}\n}}").unwrap();
    }
    let restart = "restart {\nattempts = 1\ndelay = \"1s\"\nmode = \"fail\"\n}";
    let file = format!("job \"job\" {{\ngroup \"group\" {{\n{restart}\n{blocks}}}\n}}");
    let job = parse_job(&SourceFile::new("job.hcl", file), &JobInputs::default()).unwrap().value;
    (Arc::new(job), uses)
}
