//! `hook-resources`: the data that an allocation's hooks share.

use std::sync::Arc;

use piton_spec::hook::GrantForm;
use wasmtime::component::{Linker, Resource};

use super::{Capability, bindings};
use crate::call::{HookCall, Reply};
use crate::grant::Grant;
use crate::resources::{CommitError, SavedResources, owner};
use crate::types::{Error, Retry};

const GRANT: Grant = Grant {
    name: "resources",
    form: GrantForm::Names { example: "HOOK", check: |_| Ok(()) },
    allows: "read that hook's resources",
    needed: "only to read another hook's keys",
    imports: &[("piton:hook/hook-resources", &["[method]snapshot.get", "[method]snapshot.keys"])],
};

bindings! {
    hook_resources = "import piton:hook/hook-resources@1.0.0;",
    imports: {
        "piton:hook/hook-resources.commit": async | trappable,
        "piton:hook/hook-resources.compare-and-swap": async | trappable,
        default: trappable,
    },
    with: {
        "piton:hook/types": crate::types::wit,
        "piton:hook/hook-resources.snapshot": super::Snapshot,
    },
}

pub struct HookResources;

impl Capability for HookResources {
    fn grants(&self) -> &'static [Grant] {
        &[GRANT]
    }

    fn link(&self, linker: &mut Linker<HookCall>) -> wasmtime::Result<()> {
        link(linker)
    }
}

pub type Snapshot = Arc<SavedResources>;

/// A hook's own keys need no grant.
fn check_readable(call: &HookCall, key: &str) -> Result<(), String> {
    match owner(key).filter(|owner| **owner != *call.hook.name) {
        Some(owner) => GRANT.check_entry(call.grants(), owner, |it| it == owner || it == "*"),
        None => Ok(()),
    }
}

fn require_readable(call: &mut HookCall, key: &str) -> Result<(), Error> {
    check_readable(call, key).or_else(|why| call.refuse(why))
}

async fn commit_if(
    call: &mut HookCall,
    expected: Vec<wit::Expectation>,
    changes: Vec<wit::Change>,
) -> Result<bool, Error> {
    let alloc = call.alloc()?;
    // A version tells something of a key, so expecting one counts as reading it.
    expected.iter().try_for_each(|it| require_readable(call, &it.key))?;
    for change in &changes {
        call.check_storable(change.key.as_bytes())?;
        call.check_storable(change.value.as_deref().unwrap_or_default())?;
    }
    let expected = expected.into_iter().map(|it| (it.key, it.version)).collect();
    let changes = changes.into_iter().map(|it| (it.key, it.value.map(Into::into))).collect();
    match alloc.resources.commit(&call.hook.name, expected, changes).await {
        Ok(made) => Ok(made),
        Err(CommitError::Refused(why)) => call.refuse(why),
        // A full disk passes, and the allocation can go on from here when it does.
        Err(CommitError::Store(error)) => {
            Err(Error::Retry(Retry { reason: error.to_string(), delay_ms: 2000 }))
        }
    }
}

impl wit::Host for HookCall {
    fn read(&mut self) -> Reply<Resource<Snapshot>> {
        let snapshot = self.alloc().map(|alloc| alloc.resources.snapshot());
        self.hand_over_heavy(snapshot)
    }

    async fn commit(&mut self, changes: Vec<wit::Change>) -> Reply<()> {
        Ok(commit_if(self, Vec::new(), changes).await.map(drop))
    }

    async fn compare_and_swap(
        &mut self,
        expected: Vec<wit::Expectation>,
        changes: Vec<wit::Change>,
    ) -> Reply<bool> {
        Ok(commit_if(self, expected, changes).await)
    }
}

impl wit::HostSnapshot for HookCall {
    fn get(&mut self, snapshot: Resource<Snapshot>, key: String) -> Reply<Option<wit::Entry>> {
        let readable = require_readable(self, &key);
        let entry = self.table.get(&snapshot)?.entries.get(&key);
        Ok(readable.map(|()| {
            entry.map(|it| wit::Entry { value: it.value.0.to_vec(), version: it.version })
        }))
    }

    fn keys(&mut self, snapshot: Resource<Snapshot>) -> wasmtime::Result<Vec<String>> {
        let readable = |key: &&String| check_readable(self, key).is_ok();
        Ok(self.table.get(&snapshot)?.entries.keys().filter(readable).cloned().collect())
    }

    fn drop(&mut self, snapshot: Resource<Snapshot>) -> wasmtime::Result<()> {
        self.drop_heavy(snapshot)
    }
}
