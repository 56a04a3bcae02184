//! The `restart` and `reschedule` blocks. Each is laid over the policy that it inherits.

use piton_spec::job::{DelayFunction, JobKind, ReschedulePolicy, RestartMode, RestartPolicy};
use piton_spec::units::format_duration;

use super::block::Block;
use crate::error::{Result, refuse};

pub fn restart(parent: &mut Block, mut policy: RestartPolicy) -> Result<RestartPolicy> {
    parent.one("restart", |block| {
        policy.attempts = block.number("attempts", 0..=u32::MAX)?.unwrap_or(policy.attempts);
        block.set("interval", &mut policy.interval)?;
        block.set("delay", &mut policy.delay)?;
        block.set("mode", &mut policy.mode)?;
        block.set("render_templates", &mut policy.render_templates)?;
        block.finish()?;
        let RestartPolicy { attempts, interval, delay, mode, .. } = policy;
        if mode == RestartMode::Delay && attempts == 0 {
            refuse!(block.at, "mode \"delay\" with 0 attempts is ambiguous", "use mode \"fail\"");
        }
        if attempts > 0 && (interval.is_zero() || delay.saturating_mul(attempts) > interval) {
            let (delay, interval) = (format_duration(delay), format_duration(interval));
            refuse!(
                block.at,
                "{attempts} attempts, {delay} apart, do not fit in an interval of {interval}",
                "lengthen `interval`, or lower `attempts` or `delay`",
            );
        }
        Ok(())
    })?;
    Ok(policy)
}

pub fn reschedule(
    parent: &mut Block,
    kind: JobKind,
    mut policy: ReschedulePolicy,
) -> Result<ReschedulePolicy> {
    if kind.is_system() {
        parent.ignore(&["reschedule"], "system jobs are not rescheduled");
    }
    parent.one("reschedule", |block| {
        policy.attempts = block.number("attempts", 0..=u32::MAX)?.unwrap_or(policy.attempts);
        block.set("interval", &mut policy.interval)?;
        block.set("delay", &mut policy.delay)?;
        block.set("delay_function", &mut policy.delay_function)?;
        block.set("max_delay", &mut policy.max_delay)?;
        block.set("unlimited", &mut policy.unlimited)?;
        block.finish()?;
        if policy.unlimited && policy.attempts > 0 {
            refuse!(
                block.at,
                "`attempts` has no meaning while `unlimited` is true",
                "set `unlimited = false`, or `attempts = 0`",
            );
        }
        if policy.attempts > 0 && policy.interval.is_zero() {
            return Err(block.missing("interval", "add the time in which attempts are counted"));
        }
        let grows = policy.delay_function != DelayFunction::Constant;
        if grows && (policy.unlimited || policy.attempts > 0) && policy.max_delay < policy.delay {
            refuse!(block.at, "`max_delay` is shorter than `delay`", "raise `max_delay`");
        }
        Ok(())
    })?;
    Ok(policy)
}
