//! `hook-resources`: the data that an allocation's hooks share.

use std::sync::Arc;

use wasmtime::component::Resource;

use super::wit::hook_resources as wit;
use super::wit::types::Retry;
use super::{Answer, Error, HookCall};
use crate::hook::grant::Need;
use crate::hook::resources::{CommitError, SavedResources, owner};

pub type Snapshot = Arc<SavedResources>;

impl HookCall {
    /// The grant that reading a key needs, unless the key is this hook's own.
    fn need_to_read<'a>(&self, key: &'a str) -> Option<Need<'a>> {
        owner(key).filter(|owner| **owner != **self.hook.name()).map(Need::Resources)
    }

    fn require_readable(&mut self, key: &str) -> Result<(), Error> {
        self.need_to_read(key).map_or(Ok(()), |need| self.require(need))
    }

    async fn commit_if(
        &mut self,
        expected: Vec<wit::Expectation>,
        changes: Vec<wit::Change>,
    ) -> Result<bool, Error> {
        let alloc = self.alloc()?;
        // A version tells something of a key, so expecting one counts as reading it.
        expected.iter().try_for_each(|it| self.require_readable(&it.key))?;
        for change in &changes {
            self.check_storable(change.key.as_bytes())?;
            self.check_storable(change.value.as_deref().unwrap_or_default())?;
        }
        let expected = expected.into_iter().map(|it| (it.key, it.version)).collect();
        let changes = changes.into_iter().map(|it| (it.key, it.value.map(Into::into))).collect();
        match alloc.resources.commit(self.hook.name(), expected, changes).await {
            Ok(made) => Ok(made),
            Err(CommitError::Refused(why)) => self.refuse(why),
            // A full disk passes, and the allocation can go on from here when it does.
            Err(CommitError::Store(error)) => {
                Err(Error::Retry(Retry { reason: error.to_string(), delay_ms: 2000 }))
            }
        }
    }
}

impl wit::Host for HookCall {
    fn read(&mut self) -> Answer<Resource<Snapshot>> {
        let snapshot = self.alloc().map(|alloc| alloc.resources.snapshot());
        if snapshot.is_ok() {
            self.add_heavy_handle()?;
        }
        self.hand_over(snapshot)
    }

    async fn commit(&mut self, changes: Vec<wit::Change>) -> Answer<()> {
        Ok(self.commit_if(Vec::new(), changes).await.map(drop))
    }

    async fn compare_and_swap(
        &mut self,
        expected: Vec<wit::Expectation>,
        changes: Vec<wit::Change>,
    ) -> Answer<bool> {
        Ok(self.commit_if(expected, changes).await)
    }
}

impl wit::HostSnapshot for HookCall {
    fn get(&mut self, snapshot: Resource<Snapshot>, key: String) -> Answer<Option<wit::Entry>> {
        let readable = self.require_readable(&key);
        let entry = self.table.get(&snapshot)?.entries.get(&key);
        Ok(readable.map(|()| {
            entry.map(|it| wit::Entry { value: it.value.0.to_vec(), version: it.version })
        }))
    }

    fn keys(&mut self, snapshot: Resource<Snapshot>) -> wasmtime::Result<Vec<String>> {
        let grants = &self.hook.definition.grants;
        let readable = |key: &&String| self.need_to_read(key).is_none_or(|it| it.is_met_by(grants));
        Ok(self.table.get(&snapshot)?.entries.keys().filter(readable).cloned().collect())
    }

    fn drop(&mut self, snapshot: Resource<Snapshot>) -> wasmtime::Result<()> {
        self.table.delete(snapshot)?;
        self.heavy_handles -= 1;
        Ok(())
    }
}
