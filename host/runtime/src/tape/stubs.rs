//! The answers that a test case gives in the world's place, and what it sees of a call.

use parking_lot::Mutex;
use piton_parser::cases::Stub;
use serde_json::{Map, Value};

use super::BAD_STUB;
use super::functions::Kind;
use super::wire::Outcome;

#[derive(Default)]
pub struct Stubs(Mutex<State>);

#[derive(Default)]
struct State {
    /// These come first.
    of_call: Vec<Stub>,
    of_case: Vec<Stub>,
    observed: Observed,
}

#[derive(Default)]
pub struct Observed {
    /// Each effect's function, with its arguments.
    pub effects: Vec<(String, Map<String, Value>)>,
    /// What is wrong with the stubs.
    pub faults: Vec<String>,
}

pub struct Stubbed {
    pub function: String,
    /// `None` if it never answers.
    pub outcome: Option<Outcome>,
}

impl Stubs {
    pub fn begin_case(&self, stubs: &[Stub]) {
        *self.0.lock() = State { of_case: stubs.into(), ..State::default() };
    }

    pub fn begin_call(&self, stubs: &[Stub]) {
        self.0.lock().of_call = stubs.into();
    }

    pub fn end_call(&self) -> Observed {
        std::mem::take(&mut self.0.lock().observed)
    }

    pub(super) fn has(&self, function: &str) -> bool {
        let state = self.0.lock();
        state.of_call.iter().chain(&state.of_case).any(|stub| stub.when.function == function)
    }

    pub(super) fn fault(&self, fault: String) {
        self.0.lock().observed.faults.push(fault);
    }

    pub(super) fn answer(
        &self,
        function: &str,
        kind: Kind,
        arguments: Map<String, Value>,
    ) -> Option<Stubbed> {
        // An embedder's function has nothing but stubs behind it.
        let must_match = kind == Kind::Effect && (self.has(function) || function.contains(':'));
        let State { of_call, of_case, observed } = &mut *self.0.lock();
        let matches =
            |stub: &&mut Stub| stub.times != Some(0) && stub.when.matches(function, &arguments);
        let outcome = match of_call.iter_mut().chain(of_case).find(matches) {
            Some(stub) => {
                stub.times = stub.times.map(|left| left - 1);
                Some(stub.outcome.clone())
            }
            None if must_match => {
                let arguments = Value::from(arguments.clone());
                observed
                    .faults
                    .push(format!("no stub {function:?} is left that matches {arguments}"));
                Some(Some(Err(BAD_STUB.into())))
            }
            None => None,
        };
        if kind != Kind::Fact {
            observed.effects.push((function.into(), arguments));
        }
        outcome.map(|outcome| Stubbed { function: function.into(), outcome })
    }
}
