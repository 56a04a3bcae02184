//! A CSI plugin as plain data, which notices every duty that its orchestrator breaks.
//!
//! It does no I/O. A call goes through [`Model::begin`], perhaps [`Model::apply`], and [`Model::end`].

mod call;
mod duties;
mod storage;

use std::collections::BTreeSet;
use std::ops::Deref;

pub use call::*;
pub use storage::*;
use tonic::{Code, Status};

/// A call's position in the log.
pub type CallId = usize;

/// A call, and what became of it.
#[derive(Debug, Clone)]
pub struct Logged {
    pub call: Call,
    pub applied: bool,
    /// `None` while it is in flight.
    pub outcome: Option<Code>,
    /// Set once its caller has left: the first call that came after that.
    gone_before: Option<CallId>,
}

impl Logged {
    pub fn caller_gone(&self) -> bool {
        self.gone_before.is_some()
    }
}

impl Deref for Logged {
    type Target = Call;

    fn deref(&self) -> &Call {
        &self.call
    }
}

#[derive(Debug, Default)]
pub struct Model {
    pub features: Features,
    storage: Storage,
    log: Vec<Logged>,
    in_flight: BTreeSet<CallId>,
    /// Each pair is a call, and one that arrived during it.
    overlaps: Vec<(CallId, CallId)>,
    broken: Vec<String>,
}

impl Model {
    /// Logs and checks a call. One that breaks a duty is refused, and so is one whose volume or
    /// snapshot is busy, even with a call that its caller gave up.
    pub fn begin(&mut self, call: Call, found: Found) -> (CallId, Result<(), Status>) {
        let id = self.log.len();
        let broken = duties::check(&call, found, &self.features, &self.storage);
        let busy = self.in_flight.iter().any(|other| same_subject(&self.log[*other], &call));
        let verdict = if !broken.is_empty() {
            Err(Status::failed_precondition(format!("broken CSI duty: {}", broken.join("; "))))
        } else if busy {
            Err(Status::aborted("another call is in flight"))
        } else {
            Ok(())
        };
        if call.kind == Kind::Publish && verdict.is_ok() {
            self.storage.own_targets.insert(call.target_path.clone());
        }
        self.broken.extend(broken.iter().map(|duty| format!("{}: {duty}", label(&call))));
        self.overlaps.extend(self.in_flight.iter().map(|other| (*other, id)));
        self.in_flight.insert(id);
        self.log.push(Logged { call, applied: false, outcome: None, gone_before: None });
        (id, verdict)
    }

    /// What has to happen on the machine before [`Self::apply`]. It changes nothing.
    pub fn effect(&self, id: CallId) -> Result<Option<Effect>, Status> {
        Ok(self.storage.clone().apply(&self.log[id], &self.features)?.1)
    }

    /// Makes a call take effect in the model.
    pub fn apply(&mut self, id: CallId) -> Result<Answer, Status> {
        let (answer, _) = self.storage.apply(&self.log[id], &self.features)?;
        self.log[id].applied = true;
        Ok(answer)
    }

    /// Records the code that the caller gets. A lost reply is any code but `Ok`.
    pub fn end(&mut self, id: CallId, code: Code) {
        self.in_flight.remove(&id);
        let logged = &mut self.log[id];
        logged.outcome = Some(code);
        let heard = code == Code::Ok && !logged.caller_gone();
        let Some(volume) = self.storage.volumes.get_mut(&logged.volume_id) else { return };
        match (logged.kind, &mut volume.attachment, &mut volume.staging) {
            (Kind::Attach, Some(attachment), _) => attachment.confirmed |= heard,
            (Kind::Stage, _, Some(staging)) => staging.confirmed |= heard,
            _ => {}
        }
    }

    /// The caller timed out or died, before call `next` began. Usually `next` is `log().len()`.
    pub fn abandon(&mut self, id: CallId, next: CallId) {
        self.log[id].gone_before.get_or_insert(next);
    }

    /// Adds a volume that was made outside the orchestrator, to be registered.
    pub fn add_volume(&mut self, name: &str, context: Map) -> Effect {
        let topology = self.features.topology.clone();
        self.storage
            .add(Volume { id: vendor_id(name), context, topology, ..Volume::default() }, None)
    }

    /// Mounts vanish. Attachments and directories stay.
    pub fn reboot(&mut self) {
        for volume in self.storage.volumes.values_mut() {
            volume.staging = None;
            volume.publications.clear();
        }
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    pub fn log(&self) -> &[Logged] {
        &self.log
    }

    /// Every broken duty so far.
    pub fn violations(&self) -> Vec<String> {
        let overlaps = self.live_overlaps().filter(|(first, second)| same_subject(first, second));
        let overlaps = overlaps.map(|(first, second)| {
            format!("{}: {:?} is still in flight", label(second), first.kind)
        });
        self.broken.iter().cloned().chain(overlaps).collect()
    }

    /// How often an attach or detach arrived during another. CSI allows it; some plugins do not.
    pub fn attach_overlaps(&self) -> usize {
        let attaches = |call: &Call| matches!(call.kind, Kind::Attach | Kind::Detach);
        self.live_overlaps().filter(|(first, second)| attaches(first) && attaches(second)).count()
    }

    /// Every attachment, staging and publication that exists.
    pub fn leftovers(&self) -> Vec<String> {
        let describe = |volume: &Volume| -> Vec<_> {
            volume.uses().iter().map(|how| format!("{} is {how}", volume.id)).collect()
        };
        self.storage.volumes.values().flat_map(describe).collect()
    }

    /// Overlaps in which the first caller was still waiting.
    fn live_overlaps(&self) -> impl Iterator<Item = (&Call, &Call)> {
        self.overlaps
            .iter()
            .filter(|(first, second)| {
                self.log[*first].gone_before.is_none_or(|next| *second < next)
            })
            .map(|(first, second)| (&self.log[*first].call, &self.log[*second].call))
    }
}

/// The volume or snapshot on which no second call may be in flight.
fn subject(call: &Call) -> &str {
    match call.kind {
        Kind::CreateSnapshot | Kind::DeleteSnapshot => &call.snapshot_id,
        _ => &call.volume_id,
    }
}

fn same_subject(first: &Call, second: &Call) -> bool {
    !subject(first).is_empty() && subject(first) == subject(second)
}

fn label(call: &Call) -> String {
    format!("{:?} {}", call.kind, subject(call)).trim_end().to_owned()
}
