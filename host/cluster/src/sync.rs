//! Brings the node's allocations in line with the leader's list.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use piton_lifecycle::{Allocation, Placement, Stop};
use piton_spec::id::AllocId;
use piton_state::report::{Event, EventKind};
use piton_state::store::Batch;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::assignment::{Assignment, Sent, is_single_writer};
use crate::context::Context;
use crate::guard;
use crate::job::{self, Reviewed};
use crate::roster::{Declined, Held};
use crate::rpc::codec;

/// Each comes with its whole job.
const FETCHED_AT_ONCE: usize = 128;

type Failure = Box<dyn std::error::Error + Send + Sync>;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    /// Each with the index of the servers' latest change to it.
    #[serde(default)]
    allocs: BTreeMap<AllocId, u64>,
    index: u64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Fetched {
    allocs: Vec<Value>,
}

pub async fn run(cx: Arc<Context>) {
    let (mut seen, mut index, mut failures) = (BTreeMap::new(), 0, 0);
    cx.until(|it| it.heard.is_some()).await;
    loop {
        match round(&cx, &mut seen, index).await {
            Ok(latest) => {
                (index, failures) = (latest.max(1), 0);
                cx.standing.send_if_modified(|it| !std::mem::replace(&mut it.is_synced, true));
            }
            Err(error) => {
                if failures == 0 {
                    tracing::warn!(%error, "cannot follow the servers' allocations for now");
                }
                index = 0;
                cx.pause(&mut failures).await;
            }
        }
    }
}

async fn list(cx: &Context, after: u64) -> Result<Listed, Failure> {
    let request = json!({ "NodeID": cx.servers.node_id(), "SecretID": cx.servers.secret() });
    Ok(cx.servers.call("Node.GetClientAllocs", request).after(after).send().await?)
}

async fn round(
    cx: &Arc<Context>,
    seen: &mut BTreeMap<AllocId, u64>,
    after: u64,
) -> Result<u64, Failure> {
    let mut listed = list(cx, after).await?;
    let missing = |listed: &Listed| {
        let mut all = cx.roster.all();
        all.retain(|it| {
            !listed.allocs.contains_key(it.alloc.id()) && !it.has_vanished.load(Ordering::SeqCst)
        });
        all
    };
    if !missing(&listed).is_empty() {
        // A node that the servers do not know gets an empty list too.
        let known: Value = cx
            .servers
            .call("Node.GetNode", json!({ "NodeID": cx.servers.node_id() }))
            .send()
            .await?;
        if known["Node"]["ID"] != cx.servers.node_id() {
            cx.beat_now.notify_one();
            return Err("the servers do not know the node".into());
        }
        listed = list(cx, 0).await?;
        for held in missing(&listed) {
            held.has_vanished.store(true, Ordering::SeqCst);
            held.alloc.stop(Stop { reason: "the servers no longer have it".into(), next: None });
        }
    }

    seen.retain(|id, _| listed.allocs.contains_key(id));
    let changed: Vec<_> =
        listed.allocs.iter().filter(|(id, index)| seen.get(*id) != Some(index)).collect();
    let mut intake = Intake { cx, reviews: BTreeMap::new() };
    for chunk in changed.chunks(FETCHED_AT_ONCE) {
        let ids = BTreeSet::from_iter(chunk.iter().map(|(id, _)| *id));
        let request = json!({ "AllocIDs": ids });
        let Fetched { mut allocs } = cx.servers.call("Alloc.GetAllocs", request).send().await?;
        allocs.retain(|it| ids.iter().any(|id| it["ID"] == ***id));
        if allocs.len() != ids.len() {
            return Err("some allocations were deleted while they were fetched".into());
        }
        intake.take(allocs).await?;
        seen.extend(chunk.iter().map(|(id, index)| ((*id).clone(), **index)));
    }
    Ok(listed.index)
}

struct Intake<'a> {
    cx: &'a Arc<Context>,
    /// Each group is read once, however many allocations it has.
    reviews: BTreeMap<String, Result<Reviewed, String>>,
}

/// What is to be stored for one allocation, and then done.
struct Change {
    sent: Sent,
    assignment: Assignment,
    /// Unless it stays as it is.
    placement: Option<Placement>,
    warnings: Vec<String>,
}

impl Intake<'_> {
    async fn take(&mut self, allocs: Vec<Value>) -> Result<(), Failure> {
        let Context { node, roster, .. } = &**self.cx;
        let (mut groups, mut changes) = (roster.groups.lock().await, Vec::new());
        for alloc in allocs {
            let id: AllocId = codec::decode(alloc["ID"].clone())?;
            let change = match (codec::decode::<Sent>(alloc), roster.get(&id)) {
                (Ok(sent), Some(held)) => self.of_held(&held, sent).await,
                (Ok(sent), None) => self.of_new(id, sent).await,
                (Err(why), Some(held)) => (object(&held, why), None).1,
                (Err(why), None) => (self.decline(id, &Sent::default(), Some(why)), None).1,
            };
            changes.extend(change);
        }
        if changes.is_empty() {
            return Ok(());
        }
        let (mut batch, mut stored) = (Batch::default(), BTreeSet::new());
        for Change { assignment, placement, .. } in &changes {
            batch = batch.put(assignment);
            let Some(placement) = placement else { continue };
            if stored.insert(placement.shared.key.clone()) {
                batch = batch.put(&*placement.shared);
            }
            batch = placement.put(batch);
        }
        groups.append(&mut stored);
        node.store.commit(batch).await?;
        changes.into_iter().for_each(|change| self.apply(change));
        node.bus.changed();
        Ok(())
    }

    async fn of_new(&mut self, id: AllocId, sent: Sent) -> Option<Change> {
        if sent.is_finished() {
            return None;
        } else if sent.desired_status != "run" {
            self.decline(id, &sent, None);
            return None;
        }
        let Context { node, config, .. } = &**self.cx;
        let placed = self.review(&sent).await.and_then(|Reviewed { group, warnings }| {
            let is_fenced = config.fencing && group.job.groups.iter().any(is_single_writer);
            let blank = Placement {
                id: id.clone(),
                is_fenced,
                ..Placement::new(group.clone(), sent.index(), node.hooks.generation())
            };
            Ok((job::place(node, blank, &group, &sent)?, warnings))
        });
        let (placement, warnings) =
            placed.map_err(|why| self.decline(id.clone(), &sent, Some(why))).ok()?;
        Some(Change {
            assignment: Assignment::of(id, &sent),
            placement: Some(placement),
            warnings,
            sent,
        })
    }

    async fn of_held(&mut self, held: &Held, sent: Sent) -> Option<Change> {
        let (alloc, old) = (&held.alloc, held.alloc.placement());
        held.has_vanished.store(false, Ordering::SeqCst);
        held.tokens.lock().clone_from(&sent.signed_identities);
        if sent.desired_status != "run" || sent.is_finished() {
            stop(alloc, &sent);
        }
        if alloc.is_ending() {
            return None;
        }
        let mut placement = None;
        let is_canary = sent.deployment_status["Canary"] == true;
        if sent.version() != (old.lineage, old.job_version) {
            let reviewed = self.review(&sent).await;
            match reviewed
                .and_then(|it| job::place(&self.cx.node, Placement::clone(&old), &it.group, &sent))
            {
                Ok(moved) => (placement, *held.objection.lock()) = (Some(moved), None),
                Err(why) => object(held, why),
            }
        } else if is_canary != old.is_canary {
            placement = Some(Placement { is_canary, ..Placement::clone(&old) });
        }
        let assignment = Assignment::of(alloc.id().clone(), &sent);
        (placement.is_some() || assignment != *held.assignment.lock()).then_some(Change {
            sent,
            assignment,
            placement,
            warnings: Vec::new(),
        })
    }

    fn apply(&self, Change { sent, assignment, placement, warnings }: Change) {
        let Context { node, roster, .. } = &**self.cx;
        match (roster.get(&assignment.id), placement) {
            (Some(held), placement) => {
                *held.assignment.lock() = assignment;
                placement.into_iter().for_each(|it| held.alloc.move_to(it));
                // Its lease may be shorter now.
                self.cx.beat_now.notify_one();
            }
            (None, Some(placement)) => {
                let held = roster.add(Allocation::new(node, placement), assignment);
                *held.tokens.lock() = sent.signed_identities;
                warnings
                    .into_iter()
                    .for_each(|it| held.alloc.scope().journal.note(None, EventKind::Received, it));
                node.spawn(guard::run(self.cx.clone(), held));
            }
            (None, None) => {}
        }
    }

    async fn review(&mut self, sent: &Sent) -> Result<Reviewed, String> {
        let job = &sent.job;
        let key = json!([
            job["Namespace"],
            job["ID"],
            job["CreateIndex"],
            job["Version"],
            sent.task_group
        ])
        .to_string();
        if let Some(known) = self.reviews.get(&key) {
            return known.clone();
        }
        let reviewed = job::review(&self.cx.node, sent).await;
        self.reviews.insert(key, reviewed.clone());
        reviewed
    }

    fn decline(&self, id: AllocId, sent: &Sent, failure: Option<String>) {
        let Context { node, roster, .. } = &**self.cx;
        if let Some(why) = &failure {
            let event = Event::new(EventKind::JobRefused, format!("{}: {why}", sent.name));
            node.bus.publish(Arc::new(Event { alloc: Some(id.clone()), ..event }));
        }
        roster
            .declined
            .lock()
            .insert(id, Declined { tasks: sent.task_names(), at: SystemTime::now(), failure });
        node.bus.changed();
    }
}

fn stop(alloc: &Allocation, sent: &Sent) {
    if sent.desired_transition["NoShutdownDelay"] == true && !alloc.has_ended() {
        alloc.hurry();
    }
    let reason = Some(&*sent.desired_description)
        .filter(|it| !it.is_empty())
        .unwrap_or("the servers have stopped it");
    alloc.stop(Stop { reason: reason.into(), next: AllocId::new(&*sent.next_allocation).ok() });
    // Its claims may be another's already.
    if sent.client_status == "lost" && is_single_writer(alloc.placement().group()) {
        alloc.force();
    }
}

/// It runs on as it is, and the deployment hears that it is unhealthy.
fn object(held: &Held, why: String) {
    let why = format!("it cannot be updated in place: {why}");
    held.alloc.scope().journal.note(None, EventKind::Unhealthy, &why);
    *held.objection.lock() = Some((SystemTime::now(), why));
}
