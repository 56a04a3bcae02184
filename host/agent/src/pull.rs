//! Pulls a new version's images while the old one still runs.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use piton_lifecycle::{Node, Placement, Prefetched};

use tokio::sync::oneshot;

#[derive(Debug, PartialEq)]
pub enum Pulled {
    Yes,
    NotYet,
    No(String),
}

/// It is only in memory, since pulling again finds what is cached.
#[derive(Default)]
pub struct Pull(Mutex<Option<Attempt>>);

struct Attempt {
    version: u64,
    outcome: Arc<OnceLock<Result<Prefetched, String>>>,
    /// Dropping it ends the pull.
    _wanted: oneshot::Sender<()>,
}

impl Pull {
    /// Begins to pull, unless it has for this version. `ended` is called when that has.
    pub fn ensure(
        &self,
        node: &Arc<Node>,
        version: u64,
        placements: impl Iterator<Item = Result<Placement, String>>,
        ended: impl FnOnce() + Send + 'static,
    ) -> Pulled {
        let mut attempt = self.0.lock();
        if attempt.as_ref().is_none_or(|it| it.version != version) {
            let placements: Vec<_> = placements.collect();
            if placements.is_empty() {
                *attempt = None;
                return Pulled::Yes;
            }
            let ((_wanted, unwanted), outcome) =
                (oneshot::channel(), Arc::<OnceLock<_>>::default());
            *attempt = Some(Attempt { version, outcome: outcome.clone(), _wanted });
            let own = node.clone();
            let pull = async move {
                let mut images = Prefetched::default();
                for placement in placements {
                    images.add(&own, &placement?).await?;
                }
                Ok(images)
            };
            node.spawn(async move {
                tokio::select! {
                    _ = unwanted => {}
                    pulled = pull => {
                        _ = outcome.set(pulled);
                        ended();
                    }
                }
            });
        }
        match attempt.as_ref().and_then(|it| it.outcome.get()) {
            Some(Ok(_)) => Pulled::Yes,
            Some(Err(why)) => Pulled::No(format!("the old version runs on, since {why}")),
            None => Pulled::NotYet,
        }
    }

    pub fn forget(&self) {
        *self.0.lock() = None;
    }
}
