//! `csi`: the single steps of a volume's life.

use std::sync::Arc;

use wasmtime::component::Resource;

use super::wit::csi as wit;
use super::wit::csi::StepError;
use super::{Alloc, Answer, HookCall};
use crate::hook::grant::Need;
use crate::hook::point::Point;
use crate::spec::volume::Capability;
use crate::sync::{Unpoisoned, uninterrupted};
use crate::volumes::{self, ClaimRequest, ClaimStep, Lane, Locked, Presence, Usage, VolumeError};

/// How many reasons to wake one retry keeps.
const MAX_WAKES: usize = 64;

#[derive(Clone)]
pub struct LockedVolume {
    /// Shared with the step in flight, which keeps the lock even if the call ends first.
    locked: Arc<Locked>,
    alloc: Alloc,
    label: String,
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

impl HookCall {
    pub(super) fn step_error(&mut self, error: VolumeError) -> StepError {
        let (error, wake) = match error {
            VolumeError::Refused(why) | VolumeError::NotFound(why) => {
                (StepError::Refused(self.refusal(why)), None)
            }
            VolumeError::Busy(why, wake) => (StepError::Busy(why), wake),
            VolumeError::Store(_) | VolumeError::Io(_) => {
                (StepError::Busy(error.to_string()), None)
            }
            VolumeError::Plugin { code, message } => {
                let status = wit::Status { code: code as u32, message };
                // The plugin may be restarting, or being replaced by one that works.
                (StepError::Plugin(status), Some(self.hooks.services.catalog.plugins.next_change()))
            }
        };
        self.wakes.extend(wake.filter(|_| self.wakes.len() < MAX_WAKES));
        error
    }

    fn csi_alloc(&mut self) -> Result<Alloc, VolumeError> {
        let refuse = |why: String| Err(VolumeError::Refused(why));
        match self.subject.alloc() {
            _ if !Need::Csi.is_met_by(&self.hook.definition.grants) => {
                refuse(Need::Csi.to_string())
            }
            Some(alloc) if self.point != Point::Credentials => Ok(alloc.clone()),
            _ => refuse("there are no CSI steps at this point".into()),
        }
    }

    fn lock_volume(&mut self, label: String) -> Result<LockedVolume, VolumeError> {
        let alloc = self.csi_alloc()?;
        if self.holds_volume {
            return Err(VolumeError::Refused(
                "a call locks one volume at a time; drop the other".into(),
            ));
        }
        let group = alloc.group();
        let key = group.volumes.get(&label).and_then(|it| group.job.header.csi_volume(it));
        let key = key.ok_or_else(|| {
            VolumeError::Refused(format!("the group has no CSI volume {label:?}"))
        })?;
        let lane = if alloc.condition.locked().ended { Lane::Release } else { Lane::Setup };
        let locked = Arc::new(self.hooks.services.catalog.try_lock(&key, lane)?);
        self.holds_volume = true;
        Ok(LockedVolume { locked, alloc, label })
    }

    async fn take_step(
        &mut self,
        volume: &Resource<LockedVolume>,
        step: Step,
    ) -> Answer<(), StepError> {
        let LockedVolume { locked, alloc, .. } = self.table.get(volume)?.clone();
        let caller = self.hooks.caller(Some(alloc.clone()), self.spans.clone());
        let outcome = uninterrupted(async move {
            let _claiming = match step {
                Step::Claim(_) => Some(alloc.steps.claiming.read().await),
                _ => None,
            };
            check_timing(&alloc, &step)?;
            let id = &alloc.id;
            // Every retry repeats these two, so their success says nothing of the last error.
            let is_call = !matches!(step, Step::Claim(_) | Step::Advance(_));
            let is_unpublish = matches!(step, Step::Unpublish);
            let outcome = match step {
                Step::Claim(request) => locked.claim(request).await,
                Step::Attach => locked.attach(id, &caller, &alloc.steps.unwanted).await,
                Step::Stage => locked.stage(id, &caller).await,
                Step::Publish => locked.publish(id, &caller).await,
                Step::Expand => locked.expand(id, &caller).await,
                Step::Advance(step) => locked.advance(id, step),
                Step::Unpublish => locked.unpublish(id, &caller).await,
                Step::Unstage => locked.unstage(id, &caller).await,
                Step::Detach => locked.detach(id, &caller).await,
                Step::Free => locked.free(id).await,
            };
            if let Err(VolumeError::Plugin { code: tonic::Code::DataLoss, message }) = &outcome
                && is_unpublish
            {
                _ = alloc.steps.data_loss.set(message.clone());
            }
            if is_call || outcome.is_err() {
                locked.set_last_error(id, outcome.as_ref().err().map(ToString::to_string));
            }
            outcome
        });
        Ok(outcome.await.map_err(|error| self.step_error(error)))
    }

    /// The request for this volume, if every volume that comes before it is claimed.
    fn claim_request(&self, volume: &LockedVolume) -> Result<ClaimRequest, VolumeError> {
        let LockedVolume { alloc, label, .. } = volume;
        let claimed = alloc.claimed(&self.hooks.services.catalog);
        let mut earlier = alloc.csi_volumes().into_iter().take_while(|(_, other)| other != label);
        if let Some((_, skipped)) = earlier.find(|(_, other)| !claimed.contains(other)) {
            return Err(VolumeError::Refused(format!(
                "volume {skipped:?} must be claimed before {label:?}"
            )));
        }
        let group = alloc.group();
        let request = group.volumes.get(label);
        let (request, csi) =
            request.and_then(|it| Some((it, it.csi.clone()?))).ok_or_else(|| {
                VolumeError::Refused(format!("the group has no CSI volume {label:?}"))
            })?;
        let capability =
            Capability { access_mode: csi.access_mode, attachment_mode: csi.attachment_mode };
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
        &self,
        volume: &Resource<LockedVolume>,
        read: impl FnOnce(&volumes::Volume, &Alloc, &crate::spec::id::NodeId) -> T,
    ) -> wasmtime::Result<T> {
        let volume = self.table.get(volume)?;
        Ok(read(&*volume.locked.volume()?, &volume.alloc, &self.hooks.services.catalog.node))
    }
}

/// No volume is taken from a process that may be using it, and none is set up for a dead one.
fn check_timing(alloc: &Alloc, step: &Step) -> Result<(), VolumeError> {
    let is_setup =
        matches!(step, Step::Claim(_) | Step::Attach | Step::Stage | Step::Publish | Step::Expand);
    match (is_setup, alloc.condition.locked().ended) {
        (true, true) => Err(VolumeError::Refused("the allocation has ended".into())),
        (false, false) => Err(VolumeError::Refused(
            "a release begins only after the allocation's processes have exited, at postrun".into(),
        )),
        _ => Ok(()),
    }
}

impl wit::Host for HookCall {
    async fn lock(&mut self, label: String) -> Answer<Resource<LockedVolume>, StepError> {
        let volume = self.lock_volume(label).map_err(|error| self.step_error(error));
        self.hand_over(volume)
    }

    async fn claimed(&mut self) -> Answer<Vec<String>, StepError> {
        let claimed = self.csi_alloc().map(|alloc| alloc.claimed(&self.hooks.services.catalog));
        Ok(claimed.map_err(|error| self.step_error(error)))
    }
}

type Handle = Resource<LockedVolume>;

/// Writes the methods that each take one step.
macro_rules! steps {
    ($($method:ident = $step:ident),*) => {$(
        async fn $method(&mut self, volume: Handle) -> Answer<(), StepError> {
            self.take_step(&volume, Step::$step).await
        }
    )*};
}

impl wit::HostVolume for HookCall {
    steps!(attach = Attach, stage = Stage, publish = Publish, expand = Expand);
    steps!(unpublish = Unpublish, unstage = Unstage, detach = Detach, free = Free);

    async fn claim(&mut self, volume: Handle) -> Answer<(), StepError> {
        match self.claim_request(self.table.get(&volume)?) {
            Ok(request) => self.take_step(&volume, Step::Claim(request)).await,
            Err(error) => Ok(Err(self.step_error(error))),
        }
    }

    async fn advance(&mut self, volume: Handle, step: wit::ClaimStep) -> Answer<(), StepError> {
        let step = match step {
            wit::ClaimStep::Taken => ClaimStep::Taken,
            wit::ClaimStep::Unpublishing => ClaimStep::Unpublishing,
            wit::ClaimStep::NodeDetached => ClaimStep::NodeDetached,
            wit::ClaimStep::ControllerDetached => ClaimStep::ControllerDetached,
        };
        self.take_step(&volume, Step::Advance(step)).await
    }

    async fn step(&mut self, volume: Handle) -> wasmtime::Result<Option<wit::ClaimStep>> {
        self.inspect(&volume, |volume, alloc, _| {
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
            self.inspect(&volume, |volume, alloc, node| volume.other_users(node, &alloc.id))?;
        Ok(count.try_into().unwrap_or(u32::MAX))
    }

    async fn attachment(&mut self, volume: Handle) -> wasmtime::Result<wit::Presence> {
        self.inspect(&volume, |volume, _, node| presence(volume.attachment(node)))
    }

    async fn staging(&mut self, volume: Handle) -> wasmtime::Result<wit::Presence> {
        self.inspect(&volume, |volume, _, node| presence(volume.staging(node)))
    }

    async fn publication(&mut self, volume: Handle) -> wasmtime::Result<wit::Presence> {
        self.inspect(&volume, |volume, alloc, _| presence(volume.publication(&alloc.id)))
    }

    async fn owes_expansion(&mut self, volume: Handle) -> wasmtime::Result<bool> {
        self.inspect(&volume, |volume, _, _| volume.owes_node_expansion)
    }

    async fn needs_attach(&mut self, volume: Handle) -> Answer<bool, StepError> {
        let needed = self.table.get(&volume)?.locked.needs_attach();
        Ok(needed.map_err(|error| self.step_error(error)))
    }

    async fn needs_stage(&mut self, volume: Handle) -> Answer<bool, StepError> {
        let needed = self.table.get(&volume)?.locked.needs_stage();
        Ok(needed.map_err(|error| self.step_error(error)))
    }

    async fn drop(&mut self, volume: Handle) -> wasmtime::Result<()> {
        self.table.delete(volume)?;
        self.holds_volume = false;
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
