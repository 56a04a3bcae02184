//! Whether an allocation works, and the verdict on that which a deployment waits for.

use std::future::pending;
use std::time::SystemTime;

use piton_runtime::health::{self, Report};
use piton_spec::job::Group;
use piton_spec::units::format_duration;
use piton_spec::update::{HealthCheck, UpdatePolicy};
use piton_state::report::EventKind;
use tokio::time::{sleep, timeout};

use crate::context::Context;
use crate::order::{is_poststop, is_sidecar};
use crate::state::{AllocPhase, AllocState, TaskPhase, Verdict};

/// A task that should be running or done by now, and is not.
pub fn lacking_task(group: &Group, state: &AllocState) -> Option<String> {
    let is_up = |task: &&piton_spec::job::Task| match state.tasks.get(&task.name) {
        Some(it) if it.failure.is_some() => false,
        Some(it) if it.phase == TaskPhase::Dead => state.stop.is_none(),
        Some(it) if task.lifecycle.is_some() && !is_sidecar(task) => it.started.is_some(),
        it => it.is_some_and(|it| it.phase == TaskPhase::Running),
    };
    let task = group.tasks.iter().filter(|task| !is_poststop(task)).find(|task| !is_up(task))?;
    Some(format!("task {:?} is not running", &*task.name))
}

/// While it works, the number of restarts that tells this stretch from a later one.
fn condition(alloc: &Context, check: HealthCheck) -> Result<u64, String> {
    let mut reports = health::reports(&alloc.scope);
    reports.retain(|report| check == HealthCheck::Checks && !report.lets_deploy);
    let (placement, state) = (alloc.placement(), alloc.state());
    let objection = |Report { hook, reason, .. }: Report| format!("hook \"{hook}\" says: {reason}");
    match lacking_task(placement.group(), &state).or(reports.pop().map(objection)) {
        Some(why) => Err(why),
        None => Ok(state.tasks.values().map(|task| u64::from(task.restarts)).sum()),
    }
}

async fn until_changed(alloc: &Context, policy: &UpdatePolicy, stretch: Option<u64>) {
    let (mut states, mut reports) = (alloc.states(), alloc.scope.health_changes.subscribe());
    while condition(alloc, policy.health_check).ok() == stretch {
        tokio::select! { _ = states.changed() => {} _ = reports.changed() => {} }
    }
}

async fn until_it_has_worked(alloc: &Context, policy: &UpdatePolicy) {
    let look = || condition(alloc, policy.health_check).ok();
    // One that was healthy under an earlier version of its job need not prove that again.
    if look().is_some() && alloc.state().verdict.as_ref().is_some_and(|it| it.objection.is_none()) {
        return;
    }
    loop {
        let stretch = look();
        let enough = async {
            if stretch.is_some() { sleep(policy.min_healthy_time).await } else { pending().await }
        };
        tokio::select! { biased; () = until_changed(alloc, policy, stretch) => {} () = enough => return }
    }
}

/// A good verdict is withdrawn if the allocation stops working. A bad one is final.
pub async fn keep_judging(alloc: &Context, policy: &UpdatePolicy, judged: impl Fn()) {
    let version = alloc.placement().job_version;
    loop {
        let known = alloc.state().verdict.clone().filter(|it| it.job_version == version);
        let verdict = match known {
            Some(Verdict { objection: Some(_), .. }) => return,
            Some(_) => {
                if let Ok(stretch) = condition(alloc, policy.health_check) {
                    until_changed(alloc, policy, Some(stretch)).await;
                }
                None
            }
            None => Some(judge(alloc, policy).await),
        };
        let (kind, news) = match verdict.as_ref().map(|it| it.objection.as_deref()) {
            Some(Some(why)) => (EventKind::Unhealthy, why),
            Some(None) => (EventKind::Deployment, "it counts as healthy"),
            None => (EventKind::Deployment, "it no longer counts as healthy"),
        };
        alloc.journal().note(None, kind, news);
        alloc.update(|state| {
            state.doubted = verdict.is_none().then(SystemTime::now).or(state.doubted);
            state.verdict = verdict;
        });
        judged();
    }
}

/// The deadline runs once the allocations that it replaces are out of its way.
async fn judge(alloc: &Context, policy: &UpdatePolicy) -> Verdict {
    let job_version = alloc.placement().job_version;
    alloc.until(|state| state.phase > AllocPhase::Placed).await;
    let outcome = timeout(policy.healthy_deadline, until_it_has_worked(alloc, policy)).await;
    let objection = outcome.err().map(|_| {
        let waits = alloc
            .placement()
            .group()
            .tasks
            .iter()
            .map(|it| Some(&it.name))
            .chain([None])
            .find_map(|task| alloc.journal().waiting(task));
        let brief = || format!("it never worked for {}", format_duration(policy.min_healthy_time));
        let why = waits.or(condition(alloc, policy.health_check).err()).unwrap_or_else(brief);
        format!("not healthy within {}: {why}", format_duration(policy.healthy_deadline))
    });
    Verdict { job_version, at: SystemTime::now(), objection }
}
