//! The ticks that hooks wait for, and the record that carries them over a restart.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, select_all};
use parking_lot::Mutex;
use piton_spec::id::{AllocId, HookName, TaskName};
use piton_state::store::{Batch, Record, Store};
use piton_volumes::Wake;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tokio::time::{Instant, sleep, sleep_until};

use crate::limits::MIN_DELAY;

/// The key of the node's record. An allocation's is its id, and a task's `<id>/<name>`.
const NODE: &str = "node";

/// Each hook with the time of its tick, or with none if a restart makes it due at once.
type Times = BTreeMap<HookName, Option<SystemTime>>;

#[derive(Serialize, Deserialize)]
pub struct SavedWakes {
    key: String,
    hooks: Times,
}

impl Record for SavedWakes {
    const TABLE: &'static str = "wakes";

    fn key(&self) -> String {
        self.key.clone()
    }
}

/// What is stored of all the node's wakes.
pub struct WakeBook {
    store: Store,
    saved: Mutex<BTreeMap<String, Times>>,
}

impl WakeBook {
    pub fn new(store: Store, saved: Vec<SavedWakes>) -> Arc<Self> {
        let saved = Mutex::new(saved.into_iter().map(|it| (it.key, it.hooks)).collect());
        Arc::new(Self { store, saved })
    }

    pub fn of_node(self: &Arc<Self>) -> Wakes {
        self.open(NODE.into())
    }

    pub fn of_alloc(self: &Arc<Self>, id: &AllocId) -> Wakes {
        self.open(id.to_string())
    }

    pub fn of_task(self: &Arc<Self>, id: &AllocId, task: &TaskName) -> Wakes {
        self.open(format!("{id}/{task}"))
    }

    /// Removes the records of an allocation that has ended, and of its tasks.
    pub fn forget(&self, id: &AllocId) {
        let mut saved = self.saved.lock();
        let own = saved.range(id.to_string()..).map(|(key, _)| key.clone());
        for key in Vec::from_iter(own.take_while(|key| key.split('/').next() == Some(id))) {
            saved.remove(&key);
            self.store.commit_later(Batch::default().delete::<SavedWakes>(key));
        }
    }

    fn open(self: &Arc<Self>, key: String) -> Wakes {
        let restored = |(hook, at): (HookName, Option<_>)| {
            let after = at.is_none().then_some(Duration::ZERO);
            (hook, Pending::new(WakeRequest { after, at, watches: Vec::new() }))
        };
        let times = self.saved.lock().get(&key).cloned().unwrap_or_default();
        let pending = Mutex::new(times.into_iter().map(restored).collect());
        Wakes { book: self.clone(), key, pending, requested: Notify::new() }
    }

    /// Says whether the record changed. A hook that keeps asking for a delay writes nothing.
    fn save(&self, key: &str, hooks: Times) -> bool {
        let mut saved = self.saved.lock();
        if saved.get(key).map_or(hooks.is_empty(), |before| *before == hooks) {
            return false;
        }
        self.store.commit_later(if hooks.is_empty() {
            saved.remove(key);
            Batch::default().delete::<SavedWakes>(key)
        } else {
            saved.insert(key.into(), hooks.clone());
            Batch::of(&SavedWakes { key: key.into(), hooks })
        });
        true
    }
}

/// The first of these that comes true brings the tick. It has at least one.
#[derive(Default)]
pub struct WakeRequest {
    pub after: Option<Duration>,
    pub at: Option<SystemTime>,
    pub watches: Vec<Wake>,
}

impl WakeRequest {
    pub fn after(delay: Duration) -> Self {
        Self { after: Some(delay), ..Self::default() }
    }
}

pub struct Pending {
    pub made: Instant,
    stored: Option<SystemTime>,
    due: Shared<BoxFuture<'static, ()>>,
}

impl Pending {
    fn new(WakeRequest { after, at, mut watches }: WakeRequest) -> Arc<Self> {
        let (made, stored) = (Instant::now(), at.filter(|_| after.is_none() && watches.is_empty()));
        let due = async move {
            sleep_until(made + MIN_DELAY).await;
            watches
                .extend(after.map(|it| Box::pin(sleep(it.saturating_sub(made.elapsed()))) as Wake));
            watches.extend(at.map(|at| Box::pin(wall_clock_reaches(at)) as Wake));
            select_all(watches).await;
        };
        Arc::new(Self { made, stored, due: due.boxed().shared() })
    }

    pub async fn due(&self) {
        self.due.clone().await;
    }
}

/// The wall clock may fall behind the timer's.
async fn wall_clock_reaches(time: SystemTime) {
    while let Ok(left) = time.duration_since(SystemTime::now()) {
        sleep(left.saturating_add(MIN_DELAY)).await;
    }
}

/// The ticks that are wanted of one task, one allocation or the node.
pub struct Wakes {
    book: Arc<WakeBook>,
    key: String,
    pending: Mutex<BTreeMap<HookName, Arc<Pending>>>,
    requested: Notify,
}

impl Wakes {
    pub fn is_empty(&self) -> bool {
        self.pending.lock().is_empty()
    }

    pub fn clear(&self) {
        if !self.is_empty() {
            self.change(BTreeMap::clear);
        }
    }

    /// Replaces the hook's earlier request, and says whether that has yet to reach the disk. One that
    /// was made after this call `began` still holds, since this call could not know of it.
    pub(crate) fn request(
        &self,
        hook: &HookName,
        mut request: WakeRequest,
        began: Instant,
    ) -> bool {
        let is_new = self.change(|pending| {
            let meanwhile = pending.get(hook).filter(|it| it.made > began);
            request.watches.extend(meanwhile.map(|it| Box::pin(it.due.clone()) as Wake));
            pending.insert(hook.clone(), Pending::new(request));
        });
        self.requested.notify_waiters();
        is_new
    }

    /// Ends or renews the request that was `served`, unless its hook has made another since.
    pub(crate) fn finish(
        &self,
        hook: &HookName,
        served: &Arc<Pending>,
        again: Option<WakeRequest>,
    ) {
        self.change(|pending| {
            if pending.get(hook).is_some_and(|latest| Arc::ptr_eq(latest, served)) {
                pending.remove(hook);
                pending.extend(again.map(|again| (hook.clone(), Pending::new(again))));
            }
        });
    }

    pub(crate) fn pending(&self, hook: &HookName) -> Option<Arc<Pending>> {
        self.pending.lock().get(hook).cloned()
    }

    pub(crate) fn next_request(&self) -> Notified<'_> {
        self.requested.notified()
    }

    pub(crate) async fn until_any(&self) {
        let requested = self.next_request();
        if self.is_empty() {
            requested.await;
        }
    }

    fn change(&self, change: impl FnOnce(&mut BTreeMap<HookName, Arc<Pending>>)) -> bool {
        let mut pending = self.pending.lock();
        change(&mut pending);
        self.book
            .save(&self.key, pending.iter().map(|(hook, it)| (hook.clone(), it.stored)).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_wake_that_was_asked_for_during_a_call_outlasts_that_calls_own() {
        let (store, _queue) = Store::with_queue("unused".as_ref());
        let (wakes, hook) =
            (WakeBook::new(store, Vec::new()).of_node(), HookName::new("h").unwrap());
        let began = Instant::now() - Duration::from_millis(1);
        wakes.request(&hook, WakeRequest::after(Duration::ZERO), Instant::now());
        wakes.request(&hook, WakeRequest::after(Duration::from_hours(1)), began);
        let pending = wakes.pending(&hook).unwrap();
        tokio::time::timeout(Duration::from_secs(60), pending.due()).await.unwrap();
    }
}
