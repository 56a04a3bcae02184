//! The `update` block. A group's is laid over its job's.

use piton_spec::job::JobKind;
use piton_spec::update::UpdatePolicy;

use super::block::Block;
use super::ignored::ONE_NODE;
use crate::error::{Problem, Result};

/// The most that `max_parallel` or `canary` can matter for.
const MAX_COUNT: u32 = 10_000;

pub fn read(
    parent: &mut Block,
    kind: JobKind,
    inherited: Option<UpdatePolicy>,
) -> Result<Option<UpdatePolicy>> {
    if kind.runs_to_completion() {
        parent.ignore(&["update"], "a batch job is replaced at once");
    }
    let own = parent.one("update", |block| {
        let mut policy = inherited.clone().unwrap_or_default();
        policy.max_parallel =
            block.number("max_parallel", 0..=u32::MAX)?.unwrap_or(policy.max_parallel);
        policy.canary = block.number("canary", 0..=MAX_COUNT)?.unwrap_or(policy.canary);
        block.set("health_check", &mut policy.health_check)?;
        block.set("min_healthy_time", &mut policy.min_healthy_time)?;
        block.set("healthy_deadline", &mut policy.healthy_deadline)?;
        block.set("progress_deadline", &mut policy.progress_deadline)?;
        block.set("auto_promote", &mut policy.auto_promote)?;
        block.set("auto_revert", &mut policy.auto_revert)?;
        // Nomad spaces the nodes of a system job by it.
        block.take("stagger");
        if kind.is_system() && policy.canary > 0 {
            block.warn(block.place("canary"), "`canary` is ignored in a system job", ONE_NODE);
            (policy.canary, policy.auto_promote) = (0, false);
        }
        Ok(policy)
    })?;
    Ok(own.or(inherited))
}

/// Judges the policy that a group ends up with.
pub fn check(group: &Block, policy: Option<&UpdatePolicy>) {
    let Some(policy) = policy.filter(|it| it.max_parallel > 0) else { return };
    let UpdatePolicy { min_healthy_time, healthy_deadline, progress_deadline, .. } = *policy;
    let object = |cause, fix| group.object(Problem::new(group.place("update"), cause, fix));
    if policy.auto_promote && policy.canary == 0 {
        object("`auto_promote` has no canary to promote", "set `canary`, or remove it");
    }
    if min_healthy_time >= healthy_deadline {
        object("`min_healthy_time` is not below `healthy_deadline`", "raise `healthy_deadline`");
    }
    if !progress_deadline.is_zero() && healthy_deadline >= progress_deadline {
        object("`healthy_deadline` is not below `progress_deadline`", "raise `progress_deadline`");
    }
}
