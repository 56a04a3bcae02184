//! Whether the agent is draining.

use parking_lot::Mutex;
use piton_lifecycle::{Error, Result};
use piton_os::boot_id;
use piton_state::store::{Batch, Record, Store, StoreError};
use serde::{Deserialize, Serialize};

/// The agent is draining for as long as this is stored.
#[derive(Serialize, Deserialize)]
pub struct DrainRecord {
    /// If set, it holds only while this is the [`boot_id`].
    #[serde(default)]
    pub boot: Option<String>,
}

impl DrainRecord {
    pub fn holds(&self) -> bool {
        self.boot.as_ref().is_none_or(|boot| *boot == boot_id())
    }
}

const KEY: &str = "drain";

impl Record for DrainRecord {
    const TABLE: &'static str = "drain";

    fn key(&self) -> String {
        KEY.into()
    }
}

pub struct Draining {
    pub store: Store,
    /// Locked while its record is queued, so that the two change in the same order.
    pub is_on: Mutex<bool>,
}

impl Draining {
    pub fn is_on(&self) -> bool {
        *self.is_on.lock()
    }

    pub fn refuse_if_on(&self) -> Result<()> {
        let why = "the agent is draining; end that with `piton system drain --disable`";
        if self.is_on() { Err(Error::Refused(why.into())) } else { Ok(()) }
    }

    /// The future resolves once it is on disk.
    pub fn set(
        &self,
        record: Option<DrainRecord>,
    ) -> impl Future<Output = Result<(), StoreError>> + use<> {
        let mut is_on = self.is_on.lock();
        *is_on = record.is_some();
        self.store.commit(match &record {
            Some(record) => Batch::of(record),
            None => Batch::default().delete::<DrainRecord>(KEY),
        })
    }
}
