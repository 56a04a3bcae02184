//! What a call asks of the world outside the agent's runtime, and what it is answered.
//!
//! A capability checks its grant, and then passes the work through an [`Exchange`]. On an agent that
//! is recorded, in case the call fails. In a test case, a stub may answer in the world's place.

mod functions;
mod stubs;
pub mod wire;

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Map, Value};

pub use self::functions::{Function, Kind, Private, stub_syntax};
use self::stubs::Stubbed;
pub use self::stubs::{Observed, Stubs};
use self::wire::{Answer, MAX_DATA_BYTES, Outcome, ToJson};

/// What is recorded of one call.
const MAX_ENTRIES: usize = 256;
const MAX_BYTES: usize = 256 << 10;

#[derive(Clone)]
pub struct Tape {
    stubs: Option<Arc<Stubs>>,
    recording: Arc<Mutex<Recording>>,
}

#[derive(Default)]
pub struct Recording {
    pub entries: Vec<Entry>,
    /// Whether the call went on past the limits.
    pub is_cut: bool,
    bytes: usize,
}

pub struct Entry {
    pub function: String,
    /// The arguments that [`Function::keys`] names.
    pub keys: Map<String, Value>,
    /// `None` if the call ended first.
    pub outcome: Option<Outcome>,
    /// As much of an HTTP response as the hook has read.
    pub body: Vec<u8>,
}

impl Recording {
    fn has_room_for(&mut self, bytes: usize) -> bool {
        self.bytes = self.bytes.saturating_add(bytes);
        self.is_cut |= self.bytes > MAX_BYTES;
        !self.is_cut
    }
}

impl Tape {
    pub fn new(stubs: Option<Arc<Stubs>>) -> Self {
        Self { stubs, recording: Arc::default() }
    }

    /// Whether this is a test case.
    pub fn is_test(&self) -> bool {
        self.stubs.is_some()
    }

    /// Whether stubs stand in for all that this function would reach.
    pub fn is_stubbed(&self, function: &str) -> bool {
        self.stubs.as_ref().is_some_and(|stubs| stubs.has(function))
    }

    pub fn begin(&self, name: &str, arguments: &[(&str, &dyn ToJson)]) -> Exchange {
        let function = Function::named(name);
        let as_json = |(name, value): &(&str, &dyn ToJson)| (name.to_string(), value.to_json());
        let stubbed = self.stubs.as_ref().and_then(|stubs| {
            stubs.answer(name, function.kind, arguments.iter().map(as_json).collect())
        });
        let keys = arguments.iter().filter(|(name, _)| function.keys.contains(name));
        let keys: Map<_, _> = keys.map(as_json).collect();

        let mut recording = self.recording.lock();
        recording.is_cut |= recording.entries.len() >= MAX_ENTRIES;
        let place = recording.has_room_for(keys.values().map(weight).sum()).then(|| {
            let entry = Entry { function: name.into(), keys, outcome: None, body: Vec::new() };
            recording.entries.push(entry);
            recording.entries.len() - 1
        });
        Exchange { tape: self.clone(), place, stubbed }
    }

    /// Passes on what the host knows without asking anybody.
    pub fn fact<T: Answer>(&self, name: &str, arguments: &[(&str, &dyn ToJson)], known: T) -> T {
        self.begin(name, arguments).or_else(|| known)
    }

    pub fn take_recording(&self) -> Recording {
        std::mem::take(&mut self.recording.lock())
    }

    /// For a test case in which the last effect failed for want of a stub.
    pub fn advice(&self) -> Option<String> {
        let (stubs, recording) = (self.stubs.as_ref()?, self.recording.lock());
        let mut effects = recording.entries.iter().rev();
        let last = effects.find(|it| Function::named(&it.function).kind == Kind::Effect)?;
        (matches!(last.outcome, Some(Err(_))) && !stubs.has(&last.function))
            .then(|| format!("a case can answer that with `stub {:?} {{ … }}`", last.function))
    }
}

/// One use of a function, from its arguments to its answer.
#[must_use]
pub struct Exchange {
    tape: Tape,
    /// Of its entry, if there was room for one.
    place: Option<usize>,
    stubbed: Option<Stubbed>,
}

impl Exchange {
    /// Gives the stub's answer, or else the real one.
    pub fn or_else<T: Answer>(mut self, real: impl FnOnce() -> T) -> T {
        let answer = self.stubbed_answer().unwrap_or_else(real);
        self.record(|| answer.outcome());
        answer
    }

    /// As [`Exchange::or_else`]. `real` is not started if a stub answers.
    pub async fn or<T: Answer>(mut self, real: impl Future<Output = T>) -> T {
        self.hang_if_asked().await;
        let answer = match self.stubbed_answer() {
            Some(answer) => answer,
            None => real.await,
        };
        self.record(|| answer.outcome());
        answer
    }

    pub async fn hang_if_asked(&self) {
        if self.stubbed.as_ref().is_some_and(|it| it.outcome.is_none()) {
            std::future::pending().await
        }
    }

    fn stubbed_answer<T: Answer>(&mut self) -> Option<T> {
        self.read_stub(T::of)
            .or_else(|| self.stubbed.as_ref().and_then(|_| T::of(Err(BAD_STUB.into())).ok()))
    }

    /// Reads the stub's answer, if one matched. One that does not fit fails the case.
    pub fn read_stub<T>(&self, read: impl FnOnce(Outcome) -> Result<T, String>) -> Option<T> {
        let (stubs, Stubbed { function, outcome }) =
            self.tape.stubs.as_ref().zip(self.stubbed.as_ref())?;
        let answer =
            outcome.clone().ok_or_else(|| "this function never waits".into()).and_then(read);
        answer.map_err(|why| stubs.fault(format!("the stub {function:?} does not fit: {why}"))).ok()
    }

    pub fn is_stubbed(&self) -> bool {
        self.stubbed.is_some()
    }

    pub fn record(&self, outcome: impl FnOnce() -> Outcome) {
        let Some(place) = self.place else { return };
        let (outcome, mut recording) = (outcome(), self.tape.recording.lock());
        let (Ok(value) | Err(value)) = &outcome;
        if !recording.has_room_for(weight(value)) {
            // Without its answer, the entry would say that there was none.
            recording.entries.truncate(place);
        } else if let Some(entry) = recording.entries.get_mut(place) {
            entry.outcome = Some(outcome);
        }
    }

    pub fn record_body(&self, part: &[u8]) {
        let mut recording = self.tape.recording.lock();
        let Some(place) = self.place.filter(|place| *place < recording.entries.len()) else {
            return;
        };
        let fits = recording.entries[place].body.len() + part.len() <= MAX_DATA_BYTES;
        if recording.has_room_for(if fits { part.len() } else { usize::MAX }) {
            recording.entries[place].body.extend_from_slice(part);
        }
    }
}

/// What the hook is told where a stub does not fit, or none matches.
pub const BAD_STUB: &str = "the test case has no answer for this";

/// About the bytes that a value holds.
fn weight(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(weight).sum(),
            Value::Object(fields) => fields.iter().map(|(name, it)| name.len() + weight(it)).sum(),
            _ => 0,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recording_is_bounded_in_entries_and_in_bytes() {
        let recorded = |count, bytes| {
            let tape = Tape::new(None);
            for _ in 0..count {
                assert_eq!(
                    tape.fact("call.state", &[], Some(vec![b'a'; bytes])).unwrap().len(),
                    bytes
                );
            }
            let Recording { entries, is_cut, .. } = tape.take_recording();
            assert!(entries.iter().all(|entry| entry.outcome.is_some()));
            (entries.len(), is_cut)
        };
        assert_eq!(recorded(3, 1), (3, false));
        assert_eq!(recorded(1000, 1), (MAX_ENTRIES, true));
        assert_eq!(recorded(10, MAX_DATA_BYTES), (3, true));
    }
}
