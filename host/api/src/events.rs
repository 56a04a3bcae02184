//! The calls that follow events.

use futures::stream;
use piton_state::report::{Delivery, Reader};

use crate::error::{ErrorKind, Result};
use crate::handle::covers;
use crate::proto::api::Event;
use crate::{Agent, Updates, status};

impl Agent {
    /// The events from now on, each once it is on disk. The stream ends after the last event of a
    /// shutdown.
    ///
    /// The agent never waits for a reader. One that falls further behind than the config's
    /// `max_events` gets an event of type `Lagged`, which says which numbers it has missed.
    pub fn events(&self) -> Updates<Event> {
        let bus = &self.node().bus;
        self.deliver(bus.stored_after(bus.latest()))
    }

    /// Like [`Agent::events`], from the one after this `number`, whichever agent on the data
    /// directory published it. The first has the number 1.
    pub fn events_after(&self, number: u64) -> Result<Updates<Event>> {
        let bus = &self.node().bus;
        match bus.latest() {
            latest if number > latest => Err(ErrorKind::Invalid.because(format!(
                "there is no event {number}, and the latest is {latest}; if the data directory was replaced, start after 0"
            ))),
            _ => Ok(self.deliver(bus.stored_after(number))),
        }
    }

    /// The stream does not keep the agent alive.
    pub(crate) fn deliver(&self, reader: Reader) -> Updates<Event> {
        Updates::new(stream::unfold((reader, self.namespace.clone()), async |(mut reader, own)| {
            let event = loop {
                match reader.next().await? {
                    Delivery::Missed { first, last } => break status::hooks::lagged(first, last),
                    Delivery::Event { number, event } => {
                        if event.job.as_ref().is_none_or(|job| covers(&own, &job.namespace)) {
                            break Event { number, ..status::hooks::event(&event) };
                        }
                    }
                }
            };
            Some((event, (reader, own)))
        }))
    }
}
