//! `csi`: the single steps of a volume's life.

mod stand_in;

use std::sync::Arc;

use piton_os::sync::uninterrupted;
use piton_spec::hook::{GrantForm, Grants};
use piton_spec::id::{NodeId, VolumeKey};
use piton_spec::volume::Capability as VolumeCapability;
use piton_volumes::{
    Caller, ClaimRequest, ClaimStep, Lane, Locked, Presence, StagedVolume, Usage, Volume,
    VolumeError, poll_again,
};
use wasmtime::component::{Linker, Resource};

use self::stand_in::StandIn;
use self::wit::StepError;
use super::context::Alloc;
use super::{Capability, bindings};
use crate::call::{HookCall, Nested, Reply};
use crate::grant::Grant;
use crate::point::Point;
use crate::subject::Subject;
use crate::tape::wire::{ToJson, Wire};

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
    /// Shared with the step in flight, which keeps the lock even if the call ends first. A test
    /// case has a [`StandIn`] instead.
    locked: Option<Arc<Locked>>,
    alloc: Alloc,
    caller: Caller,
    nested: Arc<dyn Nested>,
    label: String,
}

impl LockedVolume {
    pub(super) fn key(&self) -> Option<VolumeKey> {
        let group = self.alloc.group();
        group.job.header.csi_volume(group.volumes.get(&self.label)?)
    }

    pub(super) fn as_staged(&self) -> Option<StagedVolume> {
        self.locked.as_ref()?.as_staged(&self.alloc.id)
    }
}

enum Step {
    Claim(ClaimRequest),
    Attach,
    Stage,
    Publish,
    Expand,
    Advance(wit::ClaimStep),
    Unpublish,
    Unstage,
    Detach,
    Free,
}

pub(super) fn as_step_error(error: &VolumeError) -> StepError {
    match error {
        VolumeError::Refused(why) | VolumeError::NotFound(why) => StepError::Refused(why.clone()),
        VolumeError::Busy(why, _) => StepError::Busy(why.clone()),
        VolumeError::Store(_) | VolumeError::Io(_) => StepError::Busy(error.to_string()),
        VolumeError::Plugin { code, message } => {
            StepError::Plugin(wit::Status { code: *code as u32, message: message.clone() })
        }
    }
}

/// Also reports a refusal, and notes what may end a wait.
pub(super) fn step_error(call: &mut HookCall, error: VolumeError) -> StepError {
    let answer = as_step_error(&error);
    match error {
        VolumeError::Refused(why) | VolumeError::NotFound(why) => {
            return StepError::Refused(call.refusal(why));
        }
        VolumeError::Busy(_, wake) => call.wake_on([wake.unwrap_or_else(poll_again)]),
        // The plugin may be restarting, or being replaced by one that works.
        VolumeError::Plugin { .. } => call.wake_on([call.services.catalog.plugins.next_change()]),
        VolumeError::Store(_) | VolumeError::Io(_) => call.wake_on([poll_again()]),
    }
    answer
}

/// The allocation whose steps the call may take, and the hooks that are called inside them.
fn csi_alloc(call: &HookCall) -> Result<(Alloc, Arc<dyn Nested>), VolumeError> {
    GRANT.check(call.grants()).map_err(VolumeError::Refused)?;
    match (call.subject().alloc(), call.request.nested.clone()) {
        (Some(alloc), Some(nested)) => Ok((alloc.clone(), nested)),
        _ => Err(VolumeError::Refused("there are no CSI steps at this point".into())),
    }
}

fn lock_volume(call: &mut HookCall, label: String) -> Result<LockedVolume, StepError> {
    let (alloc, nested) = csi_alloc(call).map_err(|error| step_error(call, error))?;
    let caller = Caller { credentials: nested.clone(), spans: call.spans.clone() };
    if call.states.get::<State>().holds_volume {
        return Err(StepError::Refused(
            call.refusal("a call locks one volume at a time; drop the other"),
        ));
    }
    let group = alloc.group();
    let Some(key) = group.volumes.get(&label).and_then(|it| group.job.header.csi_volume(it)) else {
        return Err(StepError::Refused(
            call.refusal(format_args!("the group has no CSI volume {label:?}")),
        ));
    };
    let lane = if alloc.live.condition().ended { Lane::Release } else { Lane::Setup };
    let locked = (!call.tape.is_test())
        .then(|| call.services.claims.try_lock(&call.services.catalog, &key, lane))
        .transpose();
    let locked = locked.map(|it| it.map(Arc::new)).map_err(|error| step_error(call, error));
    let locked =
        call.tape.fact("csi.lock", &[("label", &label)], locked.clone().map(drop)).and(locked)?;
    call.states.get::<State>().holds_volume = true;
    Ok(LockedVolume { locked, alloc, caller, nested, label })
}

async fn take_step(
    call: &mut HookCall,
    function: &str,
    volume: &Handle,
    step: Step,
) -> Reply<(), StepError> {
    let volume = call.table.get(volume)?.clone();
    let next = if let Step::Advance(next) = step { Some(next) } else { None };
    let arguments: [(_, &dyn ToJson); _] = [("label", &volume.label), ("step", &next)];
    let exchange = call.tape.begin(function, &arguments[..1 + usize::from(next.is_some())]);
    let Some(locked) = volume.locked.clone() else {
        let timing = check_timing(&volume.alloc, &step).map_err(|error| step_error(call, error));
        let outcome = timing.and(exchange.or(async { Ok(()) }).await);
        StandIn::with(call, &volume.label, |it| it.follow(&step, &outcome));
        return Ok(outcome);
    };
    Ok(exchange.or(async { take_real_step(call, locked, volume, step).await }).await)
}

async fn take_real_step(
    call: &mut HookCall,
    locked: Arc<Locked>,
    volume: LockedVolume,
    step: Step,
) -> Result<(), StepError> {
    let LockedVolume { alloc, caller, nested, .. } = volume;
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
            Step::Advance(step) => locked.advance(id, claim_step(step)),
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
    outcome.await.map_err(|error| step_error(call, error))
}

/// The request for this volume, if every volume that comes before it is claimed.
fn claim_request(call: &HookCall, volume: &LockedVolume) -> Result<ClaimRequest, VolumeError> {
    let LockedVolume { alloc, label, .. } = volume;
    let claimed = claimed(call, alloc);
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

fn claimed(call: &HookCall, alloc: &Alloc) -> Vec<String> {
    if !call.tape.is_test() {
        return alloc.claimed(&call.services.catalog);
    }
    let labels = alloc.csi_volumes().into_iter().map(|(_, label)| label);
    labels.filter(|label| StandIn::with(call, label, |it| it.step.is_some())).collect()
}

/// Reads the volume's record, with the allocation's id and this node's, or else its stand-in.
fn inspect<T: Wire>(
    call: &HookCall,
    function: &str,
    volume: &Handle,
    read: impl FnOnce(&Volume, &Alloc, &NodeId) -> T,
    read_stand_in: fn(&mut StandIn) -> T,
) -> wasmtime::Result<T> {
    let LockedVolume { locked, alloc, label, .. } = call.table.get(volume)?;
    let known = match locked {
        Some(locked) => read(&*locked.volume()?, alloc, &call.services.catalog.node),
        None => StandIn::with(call, label, read_stand_in),
    };
    Ok(call.tape.fact(function, &[("label", label)], known))
}

/// A stand-in needs every step.
fn needs(
    call: &mut HookCall,
    function: &str,
    volume: &Handle,
    ask: fn(&Locked) -> Result<bool, VolumeError>,
) -> Reply<bool, StepError> {
    let LockedVolume { locked, label, .. } = call.table.get(volume)?;
    let (exchange, needed) =
        (call.tape.begin(function, &[("label", label)]), locked.as_deref().map_or(Ok(true), ask));
    Ok(exchange.or_else(|| needed.map_err(|error| step_error(call, error))))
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
        let volume = lock_volume(self, label);
        self.hand_over(volume)
    }

    async fn claimed(&mut self) -> Reply<Vec<String>, StepError> {
        let claimed = csi_alloc(self)
            .map(|(alloc, _)| self.tape.fact("csi.claimed", &[], claimed(self, &alloc)));
        Ok(claimed.map_err(|error| step_error(self, error)))
    }
}

type Handle = Resource<LockedVolume>;

/// Writes the methods that each take one step.
macro_rules! steps {
    ($($method:ident = $step:ident),*) => {$(
        async fn $method(&mut self, volume: Handle) -> Reply<(), StepError> {
            take_step(self, concat!("csi.", stringify!($method)), &volume, Step::$step).await
        }
    )*};
}

impl wit::HostVolume for HookCall {
    steps!(attach = Attach, stage = Stage, publish = Publish, expand = Expand);
    steps!(unpublish = Unpublish, unstage = Unstage, detach = Detach, free = Free);

    async fn claim(&mut self, volume: Handle) -> Reply<(), StepError> {
        // A repeat must not yield while it holds the lock: otherwise two allocations that each need
        // two volumes could keep sending each other back to the start.
        let locked @ LockedVolume { alloc, label, .. } = self.table.get(&volume)?;
        let is_held = match &locked.locked {
            Some(real) => {
                real.volume()?.claim(&alloc.id).is_some_and(|it| !it.is_unconfirmed)
                    && !alloc.live.condition().ended
            }
            None => false,
        };
        if is_held {
            return Ok(self.tape.fact("csi.claim", &[("label", label)], Ok(())));
        }
        match claim_request(self, locked) {
            Ok(request) => take_step(self, "csi.claim", &volume, Step::Claim(request)).await,
            Err(error) => Ok(Err(step_error(self, error))),
        }
    }

    async fn advance(&mut self, volume: Handle, step: wit::ClaimStep) -> Reply<(), StepError> {
        take_step(self, "csi.advance", &volume, Step::Advance(step)).await
    }

    async fn step(&mut self, volume: Handle) -> wasmtime::Result<Option<wit::ClaimStep>> {
        let read = |volume: &Volume, alloc: &Alloc, _: &NodeId| {
            volume.claim(&alloc.id).map(|claim| match claim.step {
                ClaimStep::Taken => wit::ClaimStep::Taken,
                ClaimStep::Unpublishing => wit::ClaimStep::Unpublishing,
                ClaimStep::NodeDetached => wit::ClaimStep::NodeDetached,
                ClaimStep::ControllerDetached => wit::ClaimStep::ControllerDetached,
            })
        };
        inspect(self, "csi.step", &volume, read, |it| it.step)
    }

    async fn other_users(&mut self, volume: Handle) -> wasmtime::Result<u32> {
        let count = |volume: &Volume, alloc: &Alloc, node: &NodeId| {
            volume.other_users(node, &alloc.id).try_into().unwrap_or(u32::MAX)
        };
        inspect(self, "csi.other-users", &volume, count, |_| 0)
    }

    async fn attachment(&mut self, volume: Handle) -> wasmtime::Result<wit::Presence> {
        inspect(
            self,
            "csi.attachment",
            &volume,
            |it, _, node| presence(it.attachment(node)),
            |it| it.attachment,
        )
    }

    async fn staging(&mut self, volume: Handle) -> wasmtime::Result<wit::Presence> {
        inspect(
            self,
            "csi.staging",
            &volume,
            |it, _, node| presence(it.staging(node)),
            |it| it.staging,
        )
    }

    async fn publication(&mut self, volume: Handle) -> wasmtime::Result<wit::Presence> {
        inspect(
            self,
            "csi.publication",
            &volume,
            |it, alloc, _| presence(it.publication(&alloc.id)),
            |it| it.publication,
        )
    }

    async fn owes_expansion(&mut self, volume: Handle) -> wasmtime::Result<bool> {
        inspect(self, "csi.owes-expansion", &volume, |it, _, _| it.owes_node_expansion, |_| false)
    }

    async fn needs_attach(&mut self, volume: Handle) -> Reply<bool, StepError> {
        needs(self, "csi.needs-attach", &volume, Locked::needs_attach)
    }

    async fn needs_stage(&mut self, volume: Handle) -> Reply<bool, StepError> {
        needs(self, "csi.needs-stage", &volume, Locked::needs_stage)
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

fn claim_step(step: wit::ClaimStep) -> ClaimStep {
    match step {
        wit::ClaimStep::Taken => ClaimStep::Taken,
        wit::ClaimStep::Unpublishing => ClaimStep::Unpublishing,
        wit::ClaimStep::NodeDetached => ClaimStep::NodeDetached,
        wit::ClaimStep::ControllerDetached => ClaimStep::ControllerDetached,
    }
}
