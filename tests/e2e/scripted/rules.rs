//! How a test makes calls wait, fail or lose their reply.

use std::sync::Arc;

use tonic::Code;

use super::Shared;
use super::model::{Call, Kind, Logged};

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Action {
    HoldBefore,
    HoldAfter,
    Fail(Code, String),
    LoseReply,
    SayNo,
}

/// Picks calls. Without further settings, that is the next one of its kind.
///
/// The oldest matching rule takes a call. A call that the model refuses reaches no rule.
#[must_use = "a rule takes effect when it is given an action"]
pub struct When {
    shared: Arc<Shared>,
    filter: Filter,
}

struct Filter {
    kind: Kind,
    volume: Option<String>,
    skip: usize,
    times: usize,
}

pub(super) struct RuleState {
    filter: Filter,
    pub action: Action,
    pub released: bool,
    /// The calls that have got to where the action applies.
    pub reached: Vec<usize>,
}

impl RuleState {
    /// Counts a call against the rule, and says whether the action applies to it.
    pub fn takes(&mut self, call: &Call) -> bool {
        let filter = &mut self.filter;
        let matches = filter.times > 0
            && filter.kind == call.kind
            && filter.volume.as_ref().is_none_or(|name| call.is_for(name));
        let takes = matches && filter.skip == 0;
        filter.skip -= usize::from(matches && !takes);
        filter.times -= usize::from(takes);
        takes
    }
}

impl When {
    pub(super) fn new(shared: Arc<Shared>, kind: Kind) -> Self {
        Self { shared, filter: Filter { kind, volume: None, skip: 0, times: 1 } }
    }

    /// Only for the volume that was created under this name.
    pub fn volume(mut self, name: &str) -> Self {
        self.filter.volume = Some(name.into());
        self
    }

    /// Lets this many matching calls pass first.
    pub fn skip(mut self, calls: usize) -> Self {
        self.filter.skip = calls;
        self
    }

    pub fn times(mut self, calls: usize) -> Self {
        self.filter.times = calls;
        self
    }

    /// Until [`Rule::release`].
    pub fn always(self) -> Self {
        self.times(usize::MAX)
    }

    /// The call takes effect on release, even if its caller is gone by then. Until then, other
    /// calls on its volume get ABORTED. It ends without effect if the plugin's process dies.
    pub fn hold_before(self) -> Rule {
        self.then(Action::HoldBefore)
    }

    /// The call takes effect, and is answered on release.
    pub fn hold_after(self) -> Rule {
        self.then(Action::HoldAfter)
    }

    /// The call has no effect.
    pub fn fail(self, code: Code, message: &str) -> Rule {
        self.then(Action::Fail(code, message.into()))
    }

    /// The call takes effect, and its stream is reset.
    pub fn lose_reply(self) -> Rule {
        self.then(Action::LoseReply)
    }

    /// A Probe answers "not ready", and a validation confirms nothing.
    pub fn say_no(self) -> Rule {
        assert!(matches!(self.filter.kind, Kind::Probe | Kind::Validate), "only these can say no");
        self.then(Action::SayNo)
    }

    fn then(self, action: Action) -> Rule {
        let rule = RuleState { filter: self.filter, action, released: false, reached: Vec::new() };
        let index = self.shared.change(|state| {
            state.rules.push(rule);
            state.rules.len() - 1
        });
        Rule { shared: self.shared, index }
    }
}

/// A rule in force. Dropping this changes nothing.
pub struct Rule {
    shared: Arc<Shared>,
    index: usize,
}

impl Rule {
    /// Waits until a call has met the rule. After `hold_after` or `lose_reply`, it has taken effect.
    pub fn wait_until_reached(&self) -> Logged {
        self.wait_for_calls(1)
    }

    /// Waits until `count` calls have met the rule, and gives the last of them.
    pub fn wait_for_calls(&self, count: usize) -> Logged {
        self.shared.expect("a call to meet a rule", |state| {
            let id = state.rules[self.index].reached.get(count - 1)?;
            Some(state.model.log()[*id].clone())
        })
    }

    /// Ends the rule, lets held calls go on, and waits until they are over.
    pub fn release(&self) {
        self.shared.change(|state| {
            let rule = &mut state.rules[self.index];
            (rule.released, rule.filter.times) = (true, 0);
        });
        self.shared.expect("held calls to end", |state| {
            let mut calls = state.rules[self.index].reached.iter();
            calls.all(|id| state.model.log()[*id].outcome.is_some()).then_some(())
        });
    }
}
