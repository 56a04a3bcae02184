//! Whose allocations an agent runs: its own planner's, or a cluster's.

use std::sync::Arc;

use piton_agent::JobView;
use piton_cluster::Member;
use piton_lifecycle::{Allocation, Node, Options, Result};
use piton_spec::id::JobKey;

pub enum Placer {
    Own(Box<piton_agent::Agent>),
    Cluster(Member),
}

impl Placer {
    pub async fn open(options: Options) -> Result<Self> {
        Ok(match options.config.cluster.clone() {
            Some(config) => Self::Cluster(Member::open(options, config).await?),
            None => Self::Own(piton_agent::Agent::open(options).await?.into()),
        })
    }

    pub async fn resume(&self) {
        match self {
            Self::Own(agent) => agent.resume().await,
            Self::Cluster(member) => member.resume(),
        }
    }

    pub fn is_resumed(&self) -> bool {
        match self {
            Self::Own(agent) => agent.is_resumed(),
            Self::Cluster(member) => member.is_resumed(),
        }
    }

    pub async fn shutdown(&self, end_drain: bool) {
        match self {
            Self::Own(agent) => agent.shutdown(end_drain).await,
            Self::Cluster(member) => member.shutdown().await,
        }
    }

    pub fn node(&self) -> &Arc<Node> {
        match self {
            Self::Own(agent) => &agent.node,
            Self::Cluster(member) => member.node(),
        }
    }

    pub fn own(&self) -> Option<&piton_agent::Agent> {
        match self {
            Self::Own(agent) => Some(agent),
            Self::Cluster(_) => None,
        }
    }

    /// By job, and then oldest first.
    pub fn allocs(&self) -> Vec<Arc<Allocation>> {
        match self {
            Self::Own(agent) => agent.table.allocs(),
            Self::Cluster(member) => member.allocs(),
        }
    }

    /// Of a cluster's jobs, the parts that are on this node.
    pub fn jobs(&self) -> Vec<JobView> {
        if let Self::Own(agent) = self {
            return agent.table.jobs();
        }
        let allocs = self.allocs();
        allocs
            .chunk_by(|one, other| key(one) == key(other))
            .filter_map(|it| JobView::of_allocations(it.into()))
            .collect()
    }

    pub fn job(&self, wanted: &JobKey) -> Option<JobView> {
        match self {
            Self::Own(agent) => agent.table.job(wanted),
            Self::Cluster(member) => JobView::of_allocations(
                member.allocs().into_iter().filter(|it| key(it) == *wanted).collect(),
            ),
        }
    }
}

fn key(alloc: &Allocation) -> JobKey {
    alloc.placement().job.header.key()
}
