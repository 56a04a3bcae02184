//! Snapshots a group's volumes before each new version of its job starts, and keeps the latest few.
//!
//! A key of the node's resources says what last ran on a volume. So a reschedule, a reboot or a job
//! that is run again unchanged takes no second snapshot, and a version whose snapshot failed never
//! starts without one.

use std::hash::{DefaultHasher, Hasher};
use std::time::Duration;

use piton_hook::hook_resources::{self, Change, Scope};
use piton_hook::{Allocation, Error, Result, Validation, call, documents, storage};
use serde::Deserialize;

piton_hook::export!(validate = validate, prerun = prerun, alloc_update = alloc_update);

const MAX_KEEP: usize = 100;
/// Well within what the node's resources hold for one hook.
const MAX_MARKS: usize = 2048;
const MAX_KEY_BYTES: usize = 120;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Block {
    #[serde(default = "three")]
    keep: usize,
    /// Labels. By default, every CSI volume that the group may write.
    volumes: Option<Vec<String>>,
}

fn three() -> usize {
    3
}

fn validate(validation: &Validation) -> Result {
    let (Some(written), Some(block)) = (validation.block(), validation.parse_block::<Block>()?)
    else {
        return piton_hook::no_config().and(validation.require_grant("snapshots"));
    };
    // Now, and not once the old version has been stopped.
    validation.require_grant("snapshots")?;
    let group = &documents::job()?.group[&written.group.clone().unwrap_or_default()];
    let is_csi = |label: &String| group.volume.get(label).is_some_and(|it| it.r#type == "csi");
    if !written.labels.is_empty() {
        Err("it takes no name; list the labels of volumes in `volumes`".into())
    } else if documents::json::blocks().iter().filter(|it| it.group == written.group).count() > 1 {
        Err("the group has it twice; keep one".into())
    } else if !(1..=MAX_KEEP).contains(&block.keep) {
        validation.refuse("keep", format_args!("`keep` is out of range; use 1 to {MAX_KEEP}"))
    } else if let Some(label) = block.volumes.iter().flatten().find(|label| !is_csi(label)) {
        validation.refuse(
            "volumes",
            format_args!("the group has no CSI volume {label:?}; name a block's label"),
        )
    } else if !group
        .volume
        .iter()
        .any(|(label, it)| is_csi(label) && block.covers(label, it.read_only))
    {
        Err("the group has no CSI volume to snapshot; add one, or remove this block".into())
    } else {
        Ok(())
    }
}

impl Block {
    fn covers(&self, label: &String, read_only: bool) -> bool {
        self.volumes.as_ref().map_or(!read_only, |labels| labels.contains(label))
    }
}

/// What one allocation is to snapshot.
struct Plan {
    job: String,
    /// The snapshot's name.
    name: String,
    /// Of the job with this group. Versions that share it need no snapshot between them.
    digest: String,
    is_first_version: bool,
    keep: usize,
    /// Each label, with the key of its mark.
    volumes: Vec<(String, String)>,
}

impl Plan {
    fn of(allocation: &Allocation) -> Result<Self> {
        let block =
            documents::blocks::<Block>("snapshot")?.pop().ok_or("the group has no block")?.body;
        let (facts, job) = (documents::allocation()?, allocation.job());
        let mut requests = allocation.group().volumes();
        // A volume that is named after this allocation has had no earlier version.
        requests.retain(|it| {
            it.kind() == "csi"
                && block.covers(&it.label(), it.read_only())
                && !it.source().contains(&facts.id[..8])
        });
        let volumes = requests.iter().map(|request| {
            let key = [job.namespace(), job.id(), facts.group.clone(), request.source()].join("/");
            let tail = key.ceil_char_boundary(key.len().saturating_sub(MAX_KEY_BYTES));
            (request.label(), hook_resources::own_key(&key[tail..]))
        });
        let mut hasher = DefaultHasher::new();
        hasher.write(documents::json::job()?.as_bytes());
        Ok(Self {
            name: format!("{}@v{}-{}", job.id(), facts.job_version, &facts.job_lineage[..8]),
            digest: format!("{:x}", hasher.finish()),
            job: job.id(),
            is_first_version: facts.job_version == 0,
            keep: block.keep,
            volumes: volumes.collect(),
        })
    }

    /// Records that this version has run on the volumes.
    fn mark(&self) -> Result {
        let marks = hook_resources::read_at(Scope::Node)?;
        let mut keys = marks.keys();
        keys.retain(|key| key.starts_with(&hook_resources::own_key("")));
        if keys.len() > MAX_MARKS {
            keys.sort_by_cached_key(|key| marks.get(key).ok().flatten().map(|entry| entry.version));
            let oldest: Vec<_> =
                keys[..MAX_MARKS / 8].iter().map(|key| Change::delete(key)).collect();
            hook_resources::commit_at(Scope::Node, &[], &oldest)?;
        }
        self.volumes
            .iter()
            .try_for_each(|(_, key)| hook_resources::put_json_at(Scope::Node, key, &self.digest))
    }

    /// Deletes this job's snapshots of a volume that are older than the ones to keep.
    fn prune(&self, label: &str) -> Result {
        let mut own = storage::snapshots(label)?;
        own.retain(|it| it.name.rsplit_once('@').is_some_and(|(job, _)| job == self.job));
        let ready = own.iter().enumerate().filter(|(_, it)| it.id.is_some());
        let first_kept = ready.map(|(at, _)| at).nth_back(self.keep - 1).unwrap_or(0);
        for old in &own[..first_kept] {
            storage::delete_snapshot(label, &old.name)?;
            call::event(&format!("volume {label:?} no longer keeps its snapshot of {}", old.name));
        }
        Ok(())
    }
}

fn prerun(allocation: &Allocation) -> Result {
    let (plan, marks) = (Plan::of(allocation)?, hook_resources::read_at(Scope::Node)?);
    let mut due = Vec::new();
    for (label, key) in &plan.volumes {
        // A first version follows another only if its job was purged.
        if marks.get_json::<String>(key)?.map_or(!plan.is_first_version, |last| last != plan.digest)
        {
            due.push(label);
        }
    }
    // All are waited for first, so that the snapshots show one moment.
    for label in &due {
        if let Some(user) = storage::users(label)?.iter().find(|it| it.leaving && !it.read_only) {
            let why =
                format!("allocation {} has yet to release volume {label:?}", &user.allocation[..8]);
            return Err(Error::retry(why, Duration::from_secs(2)));
        }
    }
    for label in due {
        let id = storage::create_snapshot(label, &plan.name)
            .map_err(|error| error.context(format_args!("the snapshot of volume {label:?}")))?;
        call::event(&format!("volume {label:?} has the snapshot {id}"));
        if let Err(error) = plan.prune(label) {
            call::event(&format!("volume {label:?} keeps its older snapshots for now: {error}"));
        }
    }
    plan.mark()
}

/// A version that keeps its allocation starts nothing, and needs no snapshot later.
fn alloc_update(allocation: &Allocation) -> Result {
    Plan::of(allocation)?.mark()
}
