//! A CSI volume in a test case, and the words in which a case writes its answers.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Step;
use super::wit::{ClaimStep, Presence, Status, StepError};
use crate::call::HookCall;
use crate::tape::wire::{ToJson, Wire, case, names, record};

/// It has no plugin and no other user, and only remembers which steps have succeeded.
pub struct StandIn {
    pub step: Option<ClaimStep>,
    pub attachment: Presence,
    pub staging: Presence,
    pub publication: Presence,
}

impl StandIn {
    const UNUSED: Self = Self {
        step: None,
        attachment: Presence::Absent,
        staging: Presence::Absent,
        publication: Presence::Absent,
    };

    pub fn with<T>(call: &HookCall, label: &str, work: impl FnOnce(&mut Self) -> T) -> T {
        let mut shared = call.services.shared.lock();
        work(shared.get::<BTreeMap<String, Self>>().entry(label.into()).or_insert(Self::UNUSED))
    }

    pub(super) fn follow(&mut self, step: &Step, outcome: &Result<(), StepError>) {
        let (effect, made) = match step {
            Step::Attach => (&mut self.attachment, Presence::Present),
            Step::Stage => (&mut self.staging, Presence::Present),
            Step::Publish => (&mut self.publication, Presence::Present),
            Step::Unpublish => (&mut self.publication, Presence::Absent),
            Step::Unstage => (&mut self.staging, Presence::Absent),
            Step::Detach => (&mut self.attachment, Presence::Absent),
            _ if outcome.is_err() => return,
            Step::Claim(_) => return self.step = self.step.or(Some(ClaimStep::Taken)),
            Step::Advance(next) => return self.step = Some(*next),
            Step::Free => return self.step = None,
            Step::Expand => return,
        };
        match outcome {
            Ok(()) => *effect = made,
            Err(StepError::Plugin(_)) => *effect = Presence::Uncertain,
            Err(_) => {}
        }
    }
}

names!(Presence { Absent = "absent", Uncertain = "uncertain", Present = "present" });
names!(ClaimStep {
    Taken = "taken",
    Unpublishing = "unpublishing",
    NodeDetached = "node-detached",
    ControllerDetached = "controller-detached"
});
record!(Status { code, message });

impl ToJson for StepError {
    fn to_json(&self) -> Value {
        match self {
            Self::Refused(why) => json!(why),
            Self::Busy(why) => json!({ "busy": why }),
            Self::Plugin(status) => json!({ "plugin": status.to_json() }),
        }
    }
}

impl Wire for StepError {
    fn from_json(json: Value) -> Result<Self, String> {
        let (name, value) = case(json, "refused");
        match &*name {
            "refused" => Wire::from_json(value).map(Self::Refused),
            "busy" => Wire::from_json(value).map(Self::Busy),
            "plugin" => Wire::from_json(value).map(Self::Plugin),
            _ => Err("a step's error is text, { busy = TEXT } or { plugin = { code = N, message = TEXT } }".into()),
        }
    }
}
