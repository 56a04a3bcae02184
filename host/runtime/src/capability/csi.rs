//! `csi`: the single steps of a volume's life.

use std::sync::Arc;

use piton_os::sync::uninterrupted;
use piton_spec::hook::{GrantForm, Grants};
use piton_spec::id::{NodeId, VolumeKey};
use piton_spec::volume::Capability as VolumeCapability;
use piton_volumes::{
    Caller, ClaimRequest, ClaimStep, Lane, Locked, Presence, StagedVolume, Usage, Volume,
    VolumeError,
};
use wasmtime::component::{Linker, Resource};

use self::wit::StepError;
use super::context::Alloc;
use super::{Capability, bindings};
use crate::call::{HookCall, Nested, Reply};
use crate::grant::Grant;
use crate::point::Point;
use crate::subject::Subject;

pub const GRANT: Grant = Grant {
    name: "csi",
    form: GrantForm::Flag,
    allows: "take CSI steps",
    needed: "to take CSI steps",
    imports: &[("piton:hook/csi", &["lock", "claimed"])],
};

/// Such a hook's calls wait for plugins, so more of them may be in flight.
const MAX_CALLS: usize = 256;

bindings! {
    csi = "import piton:hook/csi@1.0.0;",
    imports: { default: async | trappable },
    with: { "piton:hook/csi.volume": super::LockedVolume },
}

pub(super) struct Csi;

impl Capability for Csi {
    fn grants(&self) -> &'static [Grant] {
        &[GRANT]
    }

    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }

    fn max_calls(&self, grants: &Grants) -> usize {
        if GRANT.is_in(grants) { MAX_CALLS } else { 0 }
    }
}

#[derive(Default)]
struct State {
    holds_volume: bool,
}

#[derive(Clone)]
pub struct LockedVolume {
    /// Shared with the step in flight, which keeps the lock even if the call ends first.
    locked: Arc<Locked>,
    alloc: Alloc,
    caller: Caller,
    nested: Arc<dyn Nested>,
    label: String,
}

impl LockedVolume {
    pub(super) fn key(&self) -> Option<VolumeKey> {
        Some(self.locked.volume().ok()?.spec.key())
    }

    pub(super) fn as_staged(&self) -> Option<StagedVolume> {
        self.locked.as_staged(&self.alloc.id)
    }
}

enum Step {
    Claim(ClaimRequest),
    Attach,
    Stage,
    Publish,
    Expand,
    Advance(ClaimStep),
    Unpublish,
    Unstage,
    Detach,
    Free,
}

pub(super) fn step_error(call: &mut HookCall, error: VolumeError) -> StepError {
    let (error, wake) = match error {
        VolumeError::Refused(why) | VolumeError::NotFound(why) => {
            (StepError::Refused(call.refusal(why)), None)
        }
        VolumeError::Busy(why, wake) => (StepError::Busy(why), wake),
        VolumeError::Store(_) | VolumeError::Io(_) => (StepError::Busy(error.to_string()), None),
        VolumeError::Plugin { code, message } => {
            let status = wit::Status { code: code as u32, message };
            // The plugin may be restarting, or being replaced by one that works.
            (StepError::Plugin(status), Some(call.services.catalog.plugins.next_change()))
        }
    };
    call.wake_on(wake);
    error
}

/// The allocation whose steps the call may take, and the hooks that are called inside them.
fn csi_alloc(call: &HookCall) -> Result<(Alloc, Arc<dyn Nested>), VolumeError> {
    GRANT.check(call.grants()).map_err(VolumeError::Refused)?;
    match (call.subject().alloc(), call.request.nested.clone()) {
        (Some(alloc), Some(nested)) => Ok((alloc.clone(), nested)),
        _ => Err(VolumeError::Refused("there are no CSI steps at this point".into())),
    }
}

fn lock_volume(call: &mut HookCall, label: String) -> Result<LockedVolume, VolumeError> {
    let (alloc, nested) = csi_alloc(call)?;
    let caller = Caller { credentials: nested.clone(), spans: call.spans.clone() };
    if call.states.get::<State>().holds_volume {
        return Err(VolumeError::Refused(
            "a call locks one volume at a time; drop the other".into(),
        ));
    }
    let group = alloc.group();
    let key = group.volumes.get(&label).and_then(|it| group.job.header.csi_volume(it));
    let key =
        key.ok_or_else(|| VolumeError::Refused(format!("the group has no CSI volume {label:?}")))?;
    let lane = if alloc.live.condition().ended { Lane::Release } else { Lane::Setup };
    let locked = Arc::new(call.services.catalog.try_lock(&key, lane)?);
    call.states.get::<State>().holds_volume = true;
    Ok(LockedVolume { locked, alloc, caller, nested, label })
}

async fn take_step(
    call: &mut HookCall,
    volume: &Resource<LockedVolume>,
    step: Step,
) -> Reply<(), StepError> {
    let LockedVolume { locked, alloc, caller, nested, .. } = call.table.get(volume)?.clone();
    let owner = call.services.claims.clone();
    let outcome = uninterrupted(async move {
        let _claiming = match step {
            Step::Claim(_) => Some(alloc.live.steps().claiming.read().await),
            _ => None,
        };
        check_timing(&alloc, &step)?;
        let id = &alloc.id;
        // Every retry repeats these two, so their success says nothing of the last error.
        let is_call = !matches!(step, Step::Claim(_) | Step::Advance(_));
        let is_unpublish = matches!(step, Step::Unpublish);
        let staged = match step {
            Step::Publish => locked.before_first_publication(id).map(|it| (Point::PostStage, it)),
            Step::Unstage => locked.before_unstaging(id).map(|it| (Point::PreUnstage, it)),
            _ => None,
        };
        if let Some((point, volume)) = staged {
            let called = nested.call(point, Subject::Staged(volume.into(), alloc.clone())).await;
            called.inspect_err(|error| locked.set_last_error(id, Some(error.to_string())))?;
            // A hook may take long, and the allocation may have ended meanwhile.
            check_timing(&alloc, &step)?;
        }
        let outcome = match step {
            Step::Claim(request) => owner.claim(&locked, request).await,
            Step::Attach => owner.attach(&locked, id, &caller, &alloc.live.steps().unwanted).await,
            Step::Stage => locked.stage(id, &caller).await,
            Step::Publish => locked.publish(id, &caller).await,
            Step::Expand => locked.expand(id, &caller).await,
            Step::Advance(step) => locked.advance(id, step),
            Step::Unpublish => locked.unpublish(id, &caller).await,
            Step::Unstage => locked.unstage(id, &caller).await,
            Step::Detach => owner.detach(&locked, id, &caller).await,
            Step::Free => owner.free(&locked, id).await,
        };
        if let Err(VolumeError::Plugin { code: piton_volumes::Code::DataLoss, message }) = &outcome
            && is_unpublish
        {
            _ = alloc.live.steps().data_loss.set(message.clone());
        }
        if is_call || outcome.is_err() {
            locked.set_last_error(id, outcome.as_ref().err().map(ToString::to_string));
        }
        outcome
    });
    Ok(outcome.await.map_err(|error| step_error(call, error)))
}

/// The request for this volume, if every volume that comes before it is claimed.
fn claim_request(call: &HookCall, volume: &LockedVolume) -> Result<ClaimRequest, VolumeError> {
    let LockedVolume { alloc, label, .. } = volume;
    let claimed = alloc.claimed(&call.services.catalog);
    let mut earlier = alloc.csi_volumes().into_iter().take_while(|(_, other)| other != label);
    if let Some((_, skipped)) = earlier.find(|(_, other)| !claimed.contains(other)) {
        return Err(VolumeError::Refused(format!(
            "volume {skipped:?} must be claimed before {label:?}"
        )));
    }
    let group = alloc.group();
    let request = group.volumes.get(label);
    let (request, csi) = request
        .and_then(|it| Some((it, it.csi.clone()?)))
        .ok_or_else(|| VolumeError::Refused(format!("the group has no CSI volume {label:?}")))?;
    let capability =
        VolumeCapability { access_mode: csi.access_mode, attachment_mode: csi.attachment_mode };
    Ok(ClaimRequest {
        alloc: alloc.id.clone(),
        job: group.job.header.key(),
        label: label.clone(),
        read_only: request.read_only,
        usage: Usage { capability, mount_options: csi.mount_options },
    })
}

/// Reads the volume's record, with the allocation's id and this node's.
fn inspect<T>(
    call: &HookCall,
    volume: &Resource<LockedVolume>,
    read: impl FnOnce(&Volume, &Alloc, &NodeId) -> T,
) -> wasmtime::Result<T> {
    let volume = call.table.get(volume)?;
    Ok(read(&*volume.locked.volume()?, &volume.alloc, &call.services.catalog.node))
}

/// No volume is taken from a process that may be using it, and none is set up for a dead one.
fn check_timing(alloc: &Alloc, step: &Step) -> Result<(), VolumeError> {
    let is_setup =
        matches!(step, Step::Claim(_) | Step::Attach | Step::Stage | Step::Publish | Step::Expand);
    match (is_setup, alloc.live.condition().ended) {
        (true, true) => Err(VolumeError::Refused("the allocation has ended".into())),
        (false, false) => Err(VolumeError::Refused(
            "a release begins only after the allocation's processes have exited, at postrun".into(),
        )),
        _ => Ok(()),
    }
}

impl wit::Host for HookCall {
    async fn lock(&mut self, label: String) -> Reply<Resource<LockedVolume>, StepError> {
        let volume = lock_volume(self, label).map_err(|error| step_error(self, error));
        self.hand_over(volume)
    }

    async fn claimed(&mut self) -> Reply<Vec<String>, StepError> {
        let claimed = csi_alloc(self).map(|(alloc, _)| alloc.claimed(&self.services.catalog));
        Ok(claimed.map_err(|error| step_error(self, error)))
    }
}

type Handle = Resource<LockedVolume>;

/// Writes the methods that each take one step.
macro_rules! steps {
    ($($method:ident = $step:ident),*) => {$(
        async fn $method(&mut self, volume: Handle) -> Reply<(), StepError> {
            take_step(self, &volume, Step::$step).await
        }
    )*};
}

impl wit::HostVolume for HookCall {
    steps!(attach = Attach, stage = Stage, publish = Publish, expand = Expand);
    steps!(unpublish = Unpublish, unstage = Unstage, detach = Detach, free = Free);

    async fn claim(&mut self, volume: Handle) -> Reply<(), StepError> {
        // A repeat must not yield while it holds the lock: otherwise two allocations that each need
        // two volumes could keep sending each other back to the start.
        let is_held = inspect(self, &volume, |volume, alloc, _| {
            volume.claim(&alloc.id).is_some() && !alloc.live.condition().ended
        });
        if is_held? {
            return Ok(Ok(()));
        }
        match claim_request(self, self.table.get(&volume)?) {
            Ok(request) => take_step(self, &volume, Step::Claim(request)).await,
            Err(error) => Ok(Err(step_error(self, error))),
        }
    }

    async fn advance(&mut self, volume: Handle, step: wit::ClaimStep) -> Reply<(), StepError> {
        let step = match step {
            wit::ClaimStep::Taken => ClaimStep::Taken,
            wit::ClaimStep::Unpublishing => ClaimStep::Unpublishing,
            wit::ClaimStep::NodeDetached => ClaimStep::NodeDetached,
            wit::ClaimStep::ControllerDetached => ClaimStep::ControllerDetached,
        };
        take_step(self, &volume, Step::Advance(step)).await
    }

    async fn step(&mut self, volume: Handle) -> wasmtime::Result<Option<wit::ClaimStep>> {
        inspect(self, &volume, |volume, alloc, _| {
            volume.claim(&alloc.id).map(|claim| match claim.step {
                ClaimStep::Taken => wit::ClaimStep::Taken,
                ClaimStep::Unpublishing => wit::ClaimStep::Unpublishing,
                ClaimStep::NodeDetached => wit::ClaimStep::NodeDetached,
                ClaimStep::ControllerDetached => wit::ClaimStep::ControllerDetached,
            })
        })
    }

    async fn other_users(&mut self, volume: Handle) -> wasmtime::Result<u32> {
        let count =
            inspect(self, &volume, |volume, alloc, node| volume.other_users(node, &alloc.id))?;
        Ok(count.try_into().unwrap_or(u32::MAX))
    }

    async fn attachment(&mut self, volume: Handle) -> wasmtime::Result<wit::Presence> {
        inspect(self, &volume, |volume, _, node| presence(volume.attachment(node)))
    }

    async fn staging(&mut self, volume: Handle) -> wasmtime::Result<wit::Presence> {
        inspect(self, &volume, |volume, _, node| presence(volume.staging(node)))
    }

    async fn publication(&mut self, volume: Handle) -> wasmtime::Result<wit::Presence> {
        inspect(self, &volume, |volume, alloc, _| presence(volume.publication(&alloc.id)))
    }

    async fn owes_expansion(&mut self, volume: Handle) -> wasmtime::Result<bool> {
        inspect(self, &volume, |volume, _, _| volume.owes_node_expansion)
    }

    async fn needs_attach(&mut self, volume: Handle) -> Reply<bool, StepError> {
        let needed = self.table.get(&volume)?.locked.needs_attach();
        Ok(needed.map_err(|error| step_error(self, error)))
    }

    async fn needs_stage(&mut self, volume: Handle) -> Reply<bool, StepError> {
        let needed = self.table.get(&volume)?.locked.needs_stage();
        Ok(needed.map_err(|error| step_error(self, error)))
    }

    async fn drop(&mut self, volume: Handle) -> wasmtime::Result<()> {
        self.table.delete(volume)?;
        self.states.get::<State>().holds_volume = false;
        Ok(())
    }
}

fn presence(presence: Presence) -> wit::Presence {
    match presence {
        Presence::Absent => wit::Presence::Absent,
        Presence::Uncertain => wit::Presence::Uncertain,
        Presence::Present => wit::Presence::Present,
    }
}
