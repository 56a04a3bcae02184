//! One lock for each digest, which exists only while someone holds it or waits for it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::digest::Digest;

/// The value passes from each holder to those who were already waiting.
#[derive(Default)]
pub struct Locks<T>(Mutex<BTreeMap<Digest, Weak<Mutex<T>>>>);

impl<T: Default> Locks<T> {
    pub async fn lock(&self, key: Digest) -> OwnedMutexGuard<T> {
        let mut locks = self.0.lock().await;
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(key, Arc::downgrade(&lock));
        drop(locks);
        lock.lock_owned().await
    }
}
