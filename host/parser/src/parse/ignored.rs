//! What Nomad's jobs, groups and tasks ask of a cluster, and why each is ignored or refused.

use super::block::Block;
use crate::error::{Problem, Result};

pub const ONE_NODE: &str = "there is only one node to choose from";
pub const NO_SECRET_BLOCK: &str = "remove it, and read the secret in a template";

/// The blocks for a cluster's scheduler and Consul, which groups and tasks both take.
pub fn blocks(block: &mut Block) -> Result<()> {
    block.ignore(&["affinity"], ONE_NODE);
    block.ignore(&["scaling"], "there is no autoscaler");
    block.one("consul", |block| {
        for name in ["namespace", "partition", "cluster"] {
            block.only_as(name, &["default"], "remove it; the agent's config names one Consul")?;
        }
        block.warn(block.at, "`consul` is ignored", "tasks get no token for Consul");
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
