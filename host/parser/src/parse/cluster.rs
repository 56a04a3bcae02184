//! What Nomad's jobs, groups and tasks ask of a cluster, and why each is ignored or refused.

use super::block::Block;
use crate::error::{Problem, Result};

pub const ONE_NODE: &str = "there is only one node to choose from";
pub const NO_ROLLOUT: &str = "a changed job replaces its allocations at once";
pub const NO_VAULT: &str = "remove it, and fetch secrets with the `secrets` hook";

/// The blocks for a cluster's scheduler and service discovery, which groups and tasks both take.
pub fn blocks(block: &mut Block) -> Result<()> {
    block.ignore(&["affinity"], ONE_NODE);
    block.ignore(&["scaling"], "there is no autoscaler");
    block.ignore(&["consul"], "Consul is not used, and tasks get no token for it");
    block.each("service", |service| {
        service.unsupported(&["connect"], "remove it, and reach services by their host ports")?;
        service.rest();
        service.warn(service.at, "`service` is ignored", "nothing is registered or health-checked");
        Ok(())
    })?;
    Ok(())
}

pub fn identity(block: &mut Block) -> Result<()> {
    if block.or_default::<bool>("env")? | block.or_default::<bool>("file")? {
        return Err(Problem::unsupported(block.at, "giving a task an `identity`", "remove it"));
    }
    block.rest();
    block.warn(block.at, "`identity` is ignored", "no workload identities are issued");
    Ok(())
}
