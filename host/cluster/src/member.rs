//! Opens a data directory as a cluster's node, sets it going, and shuts it down.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use piton_lifecycle::{Allocation, Collected, Error, Node, Options, PlacerSetup, Result};
use piton_os::sync::{blocking, uninterrupted};
use piton_spec::config::ClusterConfig;
use piton_spec::secret::Secret;
use piton_state::store::{Batch, Contents, Record};
use piton_volumes::DelegatedClaims;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use crate::assignment::{Assignment, Sent};
use crate::claims::Claims;
use crate::context::Context;
use crate::directory::{Followed, is_copy};
use crate::rpc::{Servers, Stream};
use crate::{calls, fingerprint, gc, guard, heartbeat, registrations, report, sync};

/// Marks a data directory as a cluster's.
#[derive(Serialize, Deserialize)]
struct Membership {
    /// With which the node proves its id.
    secret: Secret,
}

impl Record for Membership {
    const TABLE: &'static str = "membership";

    fn key(&self) -> String {
        "membership".into()
    }
}

/// An agent that is a node of a cluster.
pub struct Member {
    cx: Arc<Context>,
    /// Taken by [`Member::resume`].
    calls: Mutex<Option<mpsc::UnboundedReceiver<Stream>>>,
    is_shut_down: AtomicBool,
}

impl Member {
    /// Nothing happens to what the directory holds, and no server is called, until [`Member::resume`].
    pub async fn open(mut options: Options, config: ClusterConfig) -> Result<Self> {
        if let Some(tls) = &config.tls {
            piton_tls::mutual_config(&tls.ca_file, &tls.cert_file, &tls.key_file)
                .map_err(Error::Invalid)?;
        }
        if options.config.node.address.is_none() {
            let config = config.clone();
            options.config.node.address =
                Some(blocking(move || fingerprint::own_address(&config)).await);
        }
        let (servers, calls) = Servers::new(&config, &options.config.node.region);
        let servers = Arc::new(servers);
        let claims = Claims {
            servers: servers.clone(),
            timeout: options.config.csi.call_timeout.saturating_mul(2),
        };
        let placer = PlacerSetup {
            other: Some("Nomad"),
            is_managed: false,
            claims: Arc::new(DelegatedClaims(claims)),
            take: |it: &mut Contents| {
                Ok((it.take::<Membership>()?.pop(), it.take::<Assignment>()?))
            },
            owns: |(membership, _)| membership.is_some(),
            others: "the work of an agent or a driver that was in no cluster; choose another with --data-dir",
        };
        let (node, saved, (membership, assignments)) = Node::open(options, placer).await?;
        let membership = membership.unwrap_or_else(|| Membership {
            secret: Secret::new(uuid::Uuid::new_v4().to_string()),
        });
        node.store.commit(Batch::of(&membership)).await?;
        servers.introduce(node.catalog.node.clone(), membership.secret);

        let (roster, standing, beat_now) = Default::default();
        let cx = Arc::new(Context { node, config, servers, roster, standing, beat_now });
        let services = cx.node.hooks.services();
        _ = services.directory.set(Arc::new(Followed::new(&cx)));
        services.node_resources.remove(None, |key, _| is_copy(key)).await;
        let mut assignments: BTreeMap<_, _> =
            assignments.into_iter().map(|it| (it.id.clone(), it)).collect();
        for saved in saved {
            let id = saved.placement.id.clone();
            cx.roster.groups.lock().await.insert(saved.placement.shared.key.clone());
            let assignment =
                assignments.remove(&id).unwrap_or_else(|| Assignment::of(id, &Sent::default()));
            cx.roster.add(Allocation::new(&cx.node, saved), assignment);
        }
        Ok(Self { cx, calls: Some(calls).into(), is_shut_down: false.into() })
    }

    /// Adopts what runs, whether or not a server answers. Only the first call does anything.
    pub fn resume(&self) {
        let (Some(calls), cx) = (self.calls.lock().take(), &self.cx) else { return };
        cx.node.refill_reserve();
        cx.node.resume();
        cx.roster.all().into_iter().for_each(|held| cx.node.spawn(guard::run(cx.clone(), held)));
        cx.node.spawn(heartbeat::run(cx.clone()));
        cx.node.spawn(heartbeat::check_servers(cx.clone()));
        cx.node.spawn(sync::run(cx.clone()));
        cx.node.spawn(report::run(cx.clone()));
        cx.node.spawn(registrations::run(cx.clone()));
        cx.node.spawn(calls::serve(cx.clone(), calls));
        cx.node.spawn(gc::run(cx.clone()));
    }

    pub fn is_resumed(&self) -> bool {
        self.calls.lock().is_none()
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.cx.node
    }

    /// By job, and then oldest first.
    pub fn allocs(&self) -> Vec<Arc<Allocation>> {
        self.cx.roster.allocs()
    }

    /// Collects all that is finished, however young.
    pub async fn collect_now(&self, images_unused_for: Duration) -> Collected {
        let cx = self.cx.clone();
        uninterrupted(async move {
            gc::collect(&cx, |held| !gc::may_be_inherited(held), images_unused_for).await
        })
        .await
    }

    /// Leaves tasks running, and frees the data directory for the next agent.
    pub async fn shutdown(&self) {
        let is_first = !self.is_shut_down.swap(true, Ordering::SeqCst);
        self.cx.node.halt().await;
        self.cx.servers.closed.cancel();
        if is_first && self.is_resumed() {
            futures::future::join_all(self.allocs().iter().map(|alloc| alloc.announce_shutdown()))
                .await;
        }
        self.cx.node.close().await;
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.cx.node.closing.cancel();
        self.cx.servers.closed.cancel();
    }
}
