//! The child jobs of periodic and parameterized jobs.

use std::sync::Arc;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use piton_lifecycle::{Error, Result};
use piton_os::sync::uninterrupted;
use piton_spec::id::{JobId, JobKey};
use piton_spec::job::{Job, Vars};
use piton_spec::launcher::{MAX_PAYLOAD_BYTES, Parameterized, PayloadRule};
use piton_state::report::EventKind;
use piton_state::store::Batch;

use crate::jobs::no_such_job;
use crate::local::LocalPlugin;
use crate::planner::{self, Planner};
use crate::record::JobRecord;
use crate::review::readmit;
use crate::table::{Entry, JobView};

pub struct Launches(pub(crate) Arc<Planner>);

#[derive(Default)]
pub struct Dispatch {
    pub meta: Vars,
    pub payload: Vec<u8>,
    pub idempotency_token: Option<String>,
    /// It goes into the child's id.
    pub id_prefix: Option<String>,
}

impl Launches {
    /// Launches a periodic job now, beside its schedule, and returns the child's id.
    pub async fn force(&self, key: JobKey) -> Result<JobId> {
        let planner = self.0.clone();
        uninterrupted(async move {
            let (entry, _changing) = planner.table.lock_entry(&key).await;
            let parent = launcher(&planner, &entry)?;
            let Some(periodic) =
                parent.job.periodic.as_ref().filter(|_| parent.job.parameterized.is_none())
            else {
                return Err(Error::Refused(format!(
                    "job {} is not periodic; dispatch or run it",
                    key.id
                )));
            };
            if let Some(child) = running_child(&planner, &key).filter(|_| periodic.prohibit_overlap)
            {
                return Err(Error::Refused(format!(
                    "job {child} still runs, and the job prohibits overlap; wait, or stop it"
                )));
            }
            let mut job = periodic_child(&parent.job, SystemTime::now(), "")?;
            if planner.table.job(&job.header.key()).is_some() || is_launch_time(&parent.job) {
                job = periodic_child(
                    &parent.job,
                    SystemTime::now(),
                    &format!("-{:08x}", fastrand::u32(..)),
                )?;
            }
            launch(&planner, &parent, job, None, Batch::default()).await
        })
        .await
    }

    /// Returns the child's id, and whether it is new.
    pub async fn dispatch(&self, key: JobKey, dispatch: Dispatch) -> Result<(JobId, bool)> {
        let planner = self.0.clone();
        uninterrupted(async move {
            let (entry, _changing) = planner.table.lock_entry(&key).await;
            let parent = launcher(&planner, &entry)?;
            let Some(rules) = &parent.job.parameterized else {
                return Err(Error::Refused(format!(
                    "job {} is not parameterized; give it that block",
                    key.id
                )));
            };
            check(rules, &dispatch).map_err(Error::Invalid)?;
            let Dispatch { meta, payload, idempotency_token: token, id_prefix } = dispatch;
            let is_it = |it: &JobView| token.is_some() && it.record.idempotency_token == token;
            if let Some(earlier) = planner.table.children(&key).into_iter().find(is_it) {
                return Ok((earlier.record.job.header.id.clone(), false));
            }
            let prefix = id_prefix.map(|it| it + "-").unwrap_or_default();
            let suffix = format!(
                "dispatch-{prefix}{}-{:08x}",
                seconds(SystemTime::now()),
                fastrand::u32(..)
            );
            let mut job = Job { parameterized: None, ..child(&parent.job, &suffix)? };
            job.header.meta.extend(meta);
            job.header.payload = (!payload.is_empty()).then(|| BASE64_STANDARD.encode(payload));
            Ok((launch(&planner, &parent, job, token, Batch::default()).await?, true))
        })
        .await
    }
}

fn launcher(planner: &Planner, entry: &Entry) -> Result<Arc<JobRecord>> {
    planner.draining.refuse_if_on()?;
    planner.node.store.check_space()?;
    match entry.record.load_full().ok_or_else(|| no_such_job(&entry.key))? {
        record if record.stopped => {
            Err(Error::Refused(format!("job {} is stopped; run it again first", entry.key.id)))
        }
        record => Ok(record),
    }
}

/// No message repeats a value.
fn check(
    rules: &Parameterized,
    Dispatch { meta, payload, id_prefix, .. }: &Dispatch,
) -> Result<(), String> {
    let allowed = || rules.meta_required.iter().chain(&rules.meta_optional);
    if let Some(key) = meta.keys().find(|key| !allowed().any(|it| it == *key)) {
        return Err(format!(
            "the job takes no meta key {key:?}; it takes {:?}",
            Vec::from_iter(allowed())
        ));
    } else if let Some(key) = rules.meta_required.iter().find(|key| !meta.contains_key(*key)) {
        return Err(format!("the job needs the meta key {key:?}; add --meta {key}=VALUE"));
    } else if let Some((key, _)) = meta
        .iter()
        .find(|(_, it)| it.contains('\0') || it.contains("${") || it.len() > MAX_PAYLOAD_BYTES)
    {
        return Err(format!(
            "the value of {key:?} is too long, or holds `${{` or a zero byte; send it as the payload"
        ));
    } else if id_prefix.as_ref().is_some_and(|it| it.contains('/')) {
        return Err("the id's prefix holds a slash; remove that".into());
    }
    match (rules.payload, payload.len()) {
        (PayloadRule::Required, 0) => {
            Err("the job needs a payload; name a file, or - for stdin".into())
        }
        (PayloadRule::Forbidden, 1..) => Err("the job takes no payload; leave it out".into()),
        (_, length) if length > MAX_PAYLOAD_BYTES => Err(format!(
            "the payload has more than {MAX_PAYLOAD_BYTES} bytes; send a URL for an artifact"
        )),
        _ => Ok(()),
    }
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs()
}

fn child(parent: &Job, suffix: &str) -> Result<Job> {
    let id = JobId::new(format!("{}/{suffix}", parent.header.id));
    let mut job = parent.clone();
    job.header.id = id.map_err(|error| Error::Invalid(error.to_string()))?;
    job.header.name = job.header.id.to_string();
    Ok(job)
}

fn periodic_child(parent: &Job, time: SystemTime, extra: &str) -> Result<Job> {
    Ok(Job { periodic: None, ..child(parent, &format!("periodic-{}{extra}", seconds(time)))? })
}

/// Whether the schedule has a launch in this very second, whose id a forced one must not take.
fn is_launch_time(job: &Job) -> bool {
    let now = SystemTime::now();
    let latest = job.periodic.as_ref().and_then(|it| it.latest(now).ok()?);
    latest.is_some_and(|time| seconds(time) + 1 >= seconds(now))
}

fn running_child(planner: &Planner, key: &JobKey) -> Option<JobId> {
    let running = planner.table.children(key).into_iter().find(|child| !child.is_dead());
    running.map(|child| child.record.job.header.id.clone())
}

/// Stores the child in one commit with `batch`. The caller holds its parent's lock.
async fn launch(
    planner: &Arc<Planner>,
    parent: &JobRecord,
    job: Job,
    idempotency_token: Option<String>,
    batch: Batch,
) -> Result<JobId> {
    let (key, job) = (job.header.key(), Arc::new(job));
    readmit(&planner.node, &job).await?;
    LocalPlugin(planner).start_if_used_by(&job).await?;
    let (entry, _changing) = planner.table.lock_entry(&key).await;
    let record = JobRecord {
        idempotency_token,
        ..JobRecord::first(job, parent.changes.clone(), SystemTime::now())
    };
    let is_periodic = record.job.periodic.is_some();
    let event = Some(planner::news(
        &parent.job.header.key(),
        EventKind::Launched,
        &format!("job {}", key.id),
    ));
    planner.commit(&entry, Some(Arc::new(record)), batch, event).await?;
    if is_periodic {
        planner.ask_to_reconcile(&key);
    }
    Ok(key.id)
}

/// Makes the latest launch that is due, which stands for any before it, and sets the timer for the next.
pub async fn launch_if_due(
    planner: &Arc<Planner>,
    entry: &Entry,
    record: &JobRecord,
) -> Result<()> {
    let (job, now) = (&record.job, SystemTime::now());
    let Some(periodic) = job.periodic.as_ref().filter(|_| job.parameterized.is_none()) else {
        return Ok(());
    };
    let until = record.launched_until.unwrap_or(now);
    periodic
        .next(now.max(until))
        .map_err(Error::Invalid)?
        .into_iter()
        .for_each(|next| planner.reconcile_by(entry, next));
    let Some(due) = periodic.latest(now).map_err(Error::Invalid)?.filter(|due| *due > until) else {
        return Ok(());
    };

    let next = Arc::new(JobRecord { launched_until: Some(due), ..record.clone() });
    let why = match running_child(planner, &entry.key).filter(|_| periodic.prohibit_overlap) {
        // The child may only seem to run, and have ended while the agent was away.
        Some(_) if due < *planner.able_since.lock() => return Ok(()),
        Some(child) => format!("job {child} still runs, and the job prohibits overlap"),
        None => {
            match launch(planner, record, periodic_child(job, due, "")?, None, Batch::of(&*next))
                .await
            {
                Ok(_) => {
                    entry.record.store(Some(next));
                    return Ok(());
                }
                Err(Error::Refused(why) | Error::Invalid(why)) => why,
                Err(error) => return Err(error),
            }
        }
    };
    let event = Some(planner::news(&entry.key, EventKind::NotLaunched, &why));
    planner.commit(entry, Some(next), Batch::default(), event).await
}
