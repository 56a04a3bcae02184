//! All the node's debts, from when they are recorded until they are settled or written off.
//!
//! Each change reaches the store's queue under the ledger's lock, so that the disk gets them in order.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use piton_spec::id::{AllocId, HookName, TaskName};
use piton_state::report::{Bus, Event, EventKind};
use piton_state::store::{Batch, Store, StoreError};
use piton_volumes::Wake;
use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;

use crate::debt::{Debt, Due};
use crate::subject::{AllocScope, Subject};

/// Of one hook, in one allocation or in the node.
const MAX_DEBTS: usize = 1024;

/// By allocation, and then by hook and name.
type Books = BTreeMap<Option<AllocId>, BTreeMap<(HookName, String), Open>>;

struct Open {
    debt: Arc<Debt>,
    /// `None` until its allocation has been restored.
    alloc: Option<Weak<AllocScope>>,
    /// How many calls that recorded it have yet to end.
    holds: u32,
    /// Set while a loop repeats it. Telling it cuts that loop's pause short.
    worker: Option<Arc<Notify>>,
    is_settling: bool,
    attempts: u32,
    last_error: Option<String>,
}

pub struct DebtStatus {
    pub debt: Arc<Debt>,
    pub attempts: u32,
    pub last_error: Option<String>,
}

pub enum OweError {
    Refused(String),
    /// The debt that it would replace is being settled.
    Settling(Wake),
}

/// A debt that has fallen due, and what tells its loop that it has changed.
pub struct Assignment {
    pub debt: Arc<Debt>,
    pub changed: Arc<Notify>,
}

pub struct Ledger {
    store: Store,
    bus: Bus,
    books: Mutex<Books>,
    assign: mpsc::UnboundedSender<Assignment>,
    assignments: tokio::sync::Mutex<mpsc::UnboundedReceiver<Assignment>>,
    /// Told when an attempt ends, or a debt goes.
    progress: Arc<Notify>,
}

/// Keeps a debt from being settled while its effect may still be under way.
pub struct Hold(Arc<Ledger>, Arc<Debt>);

impl Drop for Hold {
    fn drop(&mut self) {
        self.0.with(&self.1, |open| {
            open.holds -= 1;
            self.0.offer(open);
        });
    }
}

impl Open {
    fn new(debt: Debt, alloc: Option<Weak<AllocScope>>) -> Self {
        let debt = Arc::new(debt);
        Self {
            debt,
            alloc,
            holds: 0,
            worker: None,
            is_settling: false,
            attempts: 0,
            last_error: None,
        }
    }

    fn status(&self) -> DebtStatus {
        DebtStatus {
            debt: self.debt.clone(),
            attempts: self.attempts,
            last_error: self.last_error.clone(),
        }
    }
}

fn key(debt: &Debt) -> (HookName, String) {
    (debt.hook.clone(), debt.name.clone())
}

/// What the lifecycle and the operator do with it.
impl Ledger {
    /// The debts of an allocation that `will_be_restored` wait for [`Ledger::attach`].
    pub fn new(
        store: Store,
        bus: Bus,
        saved: Vec<Debt>,
        will_be_restored: impl Fn(&AllocId) -> bool,
    ) -> Arc<Self> {
        let (assign, assignments) = mpsc::unbounded_channel();
        let (books, progress) = Default::default();
        let ledger = Self { store, bus, books, assign, assignments: assignments.into(), progress };
        for mut debt in saved {
            let is_ownerless = !debt.alloc.as_ref().is_some_and(&will_be_restored);
            if is_ownerless {
                debt.due = Due::Now;
            }
            let mut open = Open::new(debt, is_ownerless.then(Weak::new));
            ledger.offer(&mut open);
            ledger
                .books
                .lock()
                .entry(open.debt.alloc.clone())
                .or_default()
                .insert(key(&open.debt), open);
        }
        Arc::new(ledger)
    }

    pub fn attach(&self, alloc: &Arc<AllocScope>) {
        let mut books = self.books.lock();
        let book = books.get_mut(&Some(alloc.id.clone())).into_iter();
        let mut debts: Vec<_> = book.flat_map(BTreeMap::values_mut).collect();
        debts.sort_by_key(|open| open.debt.recorded);
        for open in debts {
            open.alloc = Some(Arc::downgrade(alloc));
            self.offer(open);
        }
    }

    /// Makes due the debts that waited for this task's exit or, with none, all of the allocation's.
    pub fn make_due(&self, alloc: &AllocId, task: Option<&TaskName>) {
        let mut books = self.books.lock();
        for open in books.get_mut(&Some(alloc.clone())).into_iter().flat_map(BTreeMap::values_mut) {
            let is_meant = task.is_none_or(|task| open.debt.due == Due::TaskExit(task.clone()));
            if is_meant && !open.debt.is_due() {
                Arc::make_mut(&mut open.debt).due = Due::CalledIn;
                self.store.commit_later(Batch::of(&*open.debt));
                self.offer(open);
            }
        }
    }

    /// Waits for the debts that were called in, each for at most its `cleanup_wait`.
    pub async fn await_cleanups(&self, alloc: &AllocScope) {
        let (began, wait) = (Instant::now(), alloc.journal.wait(None));
        loop {
            let progress = self.progress.notified();
            let cleanups = self.of(&alloc.id).into_iter().filter(|it| it.debt.due == Due::CalledIn);
            let Some(longest) = cleanups.max_by_key(|it| it.debt.cleanup_wait) else { return };
            let left = longest.debt.cleanup_wait.saturating_sub(began.elapsed());
            if left == Duration::ZERO {
                return;
            }
            if let Some(why) = longest.last_error {
                wait.show(format!("{}: {}: {why}", longest.debt.hook, longest.debt.name));
            }
            _ = tokio::time::timeout(left, progress).await;
        }
    }

    /// Waits until the allocation has no debt.
    pub async fn await_none(&self, alloc: &AllocId) {
        loop {
            let progress = self.progress.notified();
            if !self.has_any(alloc) {
                return;
            }
            progress.await;
        }
    }

    pub fn has_any(&self, alloc: &AllocId) -> bool {
        self.books.lock().contains_key(&Some(alloc.clone()))
    }

    pub fn of(&self, alloc: &AllocId) -> Vec<DebtStatus> {
        let books = self.books.lock();
        books
            .get(&Some(alloc.clone()))
            .into_iter()
            .flat_map(BTreeMap::values)
            .map(Open::status)
            .collect()
    }

    pub fn all(&self) -> Vec<DebtStatus> {
        self.books.lock().values().flat_map(BTreeMap::values).map(Open::status).collect()
    }

    /// Gives a debt up, and leaves an event that says what may be left behind.
    pub async fn write_off(&self, debt: &Debt) -> Result<(), StoreError> {
        let alloc = self.alloc_of(debt);
        self.remove(debt);
        self.store.commit(Batch::default()).await?;
        let message = format!("{:?} will not be cleaned up", debt.name);
        let subject = alloc.map_or(Subject::Node, Subject::Alloc);
        subject.report(&self.bus, &debt.hook, Event::new(EventKind::WrittenOff, message));
        Ok(())
    }
}

/// What hooks' calls do with it.
impl Ledger {
    /// Queues the debt for the disk. `settled` is the debt that the call itself is settling, if any.
    pub fn owe(
        self: &Arc<Self>,
        mut debt: Debt,
        alloc: Option<&Arc<AllocScope>>,
        settled: Option<&Debt>,
    ) -> Result<Hold, OweError> {
        let mut books = self.books.lock();
        let book = books.entry(debt.alloc.clone()).or_default();
        if !debt.is_due() && alloc.is_some_and(|alloc| alloc.live.condition().ended) {
            debt.due = Due::CalledIn;
        }
        let from = (Bound::Included((debt.hook.clone(), String::new())), Bound::Unbounded);
        let count = book.range(from).take_while(|((hook, _), _)| *hook == debt.hook).count();
        match book.get(&key(&debt)) {
            Some(open) if open.is_settling && settled.is_none_or(|it| it.id != open.debt.id) => {
                return Err(OweError::Settling(Box::pin(self.progress.clone().notified_owned())));
            }
            Some(open) => debt.id.clone_from(&open.debt.id),
            None if count >= MAX_DEBTS => {
                return Err(OweError::Refused(format!(
                    "a hook has at most {MAX_DEBTS} debts in one place"
                )));
            }
            None => {}
        }
        self.store.commit_later(Batch::of(&debt));
        let alloc = Some(alloc.map_or_else(Weak::new, Arc::downgrade));
        let open = book.entry(key(&debt)).or_insert_with(|| Open::new(debt.clone(), alloc));
        open.debt = Arc::new(debt);
        open.holds += 1;
        self.bus.changed();
        Ok(Hold(self.clone(), open.debt.clone()))
    }

    pub(crate) fn named(
        &self,
        alloc: Option<AllocId>,
        hook: &HookName,
        name: String,
    ) -> Option<Arc<Debt>> {
        Some(self.books.lock().get(&alloc)?.get(&(hook.clone(), name))?.debt.clone())
    }

    pub(crate) fn remove(&self, debt: &Debt) {
        let mut books = self.books.lock();
        let Some(book) = books.get_mut(&debt.alloc) else { return };
        let removed =
            book.extract_if(key(debt)..=key(debt), |_, open| open.debt.id == debt.id).next();
        removed.and_then(|(_, open)| open.worker).iter().for_each(|worker| worker.notify_one());
        if book.is_empty() {
            books.remove(&debt.alloc);
        }
        self.store.commit_later(Batch::default().delete::<Debt>(&debt.id));
        self.progress.notify_waiters();
        self.bus.changed();
    }

    pub(crate) fn debtors(&self) -> BTreeSet<HookName> {
        self.books.lock().values().flat_map(BTreeMap::keys).map(|(hook, _)| hook.clone()).collect()
    }
}

/// An attempt at a debt, as it stands now.
pub struct Attempt {
    pub status: DebtStatus,
    pub alloc: Option<Arc<AllocScope>>,
}

/// What the loops that settle debts do with it.
impl Ledger {
    pub(crate) async fn next_assignment(&self) -> Option<Assignment> {
        self.assignments.lock().await.recv().await
    }

    pub(crate) fn alloc_of(&self, debt: &Debt) -> Option<Arc<AllocScope>> {
        self.with(debt, |open| open.alloc.as_ref()?.upgrade()).flatten()
    }

    /// With `None` the debt's loop must end: the debt is gone, or gets a new loop when it is due again.
    pub(crate) fn begin_attempt(&self, debt: &Debt) -> Option<Attempt> {
        let begin = |open: &mut Open| {
            open.is_settling = open.debt.is_due() && open.holds == 0;
            open.worker.take_if(|_| !open.is_settling);
            let alloc = open.alloc.as_ref().and_then(Weak::upgrade);
            open.is_settling.then(|| Attempt { status: open.status(), alloc })
        };
        self.with(debt, begin).flatten()
    }

    pub(crate) fn note_failure(&self, debt: &Debt, why: String) {
        self.with(debt, |open| {
            open.is_settling = false;
            open.attempts = open.attempts.saturating_add(1);
            open.last_error = Some(why);
        });
        self.progress.notify_waiters();
        self.bus.changed();
    }

    /// Has it repeated, if it is ready for that.
    fn offer(&self, open: &mut Open) {
        if !open.debt.is_due() || open.holds > 0 || open.alloc.is_none() || open.is_settling {
            return;
        }
        match &open.worker {
            Some(worker) => worker.notify_one(),
            None => {
                let changed = open.worker.insert(Arc::default()).clone();
                _ = self.assign.send(Assignment { debt: open.debt.clone(), changed });
            }
        }
    }

    fn with<T>(&self, debt: &Debt, work: impl FnOnce(&mut Open) -> T) -> Option<T> {
        let mut books = self.books.lock();
        let open = books.get_mut(&debt.alloc)?.get_mut(&key(debt));
        open.filter(|open| open.debt.id == debt.id).map(work)
    }
}
