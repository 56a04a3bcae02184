//! Things that are followed, each by a task of its own.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use piton_lifecycle::Node;
use piton_volumes::Wake;
use tokio::sync::watch;

/// An error says why there is no answer yet, and resolves when there may be.
pub type Answer<T> = Result<T, (String, Wake)>;

pub struct Feeds<K, T>(Mutex<BTreeMap<K, Feed<T>>>);

impl<K, T> Default for Feeds<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

#[derive(Clone)]
pub struct Feed<T>(watch::Sender<Result<T, String>>);

impl<T> Feed<T> {
    /// What was once ready stays so, since old news is better than none.
    pub fn show(&self, outcome: Result<T, String>) {
        self.0.send_if_modified(|state| {
            let is_news = state.as_ref().is_err_and(|why| outcome.as_ref().err() != Some(why));
            if is_news {
                *state = outcome;
            }
            is_news
        });
    }
}

impl<K: Ord + Clone + Send + 'static, T: Clone + Send + Sync + 'static> Feeds<K, T> {
    /// Runs `follow` unless it runs already. The feed goes when that returns.
    pub fn get<F: Future<Output = ()> + Send + 'static>(
        self: &Arc<Self>,
        node: &Node,
        key: K,
        what: &str,
        follow: impl FnOnce(Feed<T>) -> F,
    ) -> Answer<T> {
        let mut state = match self.0.lock().entry(key.clone()) {
            Entry::Occupied(feed) => feed.get().0.subscribe(),
            Entry::Vacant(place) => {
                let feed = place.insert(Feed(watch::Sender::new(Err(format!(
                    "fetching the cluster's {what}"
                )))));
                let (this, following) = (self.clone(), follow(feed.clone()));
                let state = feed.0.subscribe();
                node.spawn(async move {
                    following.await;
                    this.0.lock().remove(&key);
                });
                state
            }
        };
        let now = state.borrow_and_update().clone();
        now.map_err(|why| (why, Box::pin(async move { _ = state.changed().await }) as Wake))
    }
}
