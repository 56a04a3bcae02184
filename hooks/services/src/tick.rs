//! One round over an owner's services: the checks that are due, and what follows from them.

use std::collections::BTreeMap;

use piton_hook::hook_resources::{self, Change, Expectation, Scope};
use piton_hook::{Result, call, task_control};
use piton_hook_common::clock::{millis, now_ms, wake_by};
use piton_hook_common::discovery::{CheckResult, Status};
use piton_hook_common::memo;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::block::Check;
use crate::consul::Consul;
use crate::owner::{Instance, Owner};
use crate::probe;
use crate::progress::Progress;

/// With their redirects and Consul's calls, these fit in the requests that one call may make.
const STEPS_PER_TICK: usize = 12;
/// How soon to look whether a group's tasks have started, beside the wake that each start asks for.
const IDLE_PAUSE_MS: u64 = 5000;

#[derive(Default, Serialize, Deserialize)]
struct Memo {
    /// By `<registration's id>/<number>`.
    checks: BTreeMap<String, Progress>,
    /// By the registration's id.
    in_consul: BTreeMap<String, InConsul>,
}

#[derive(Default, Serialize, Deserialize)]
struct InConsul {
    due_ms: u64,
    is_registered: bool,
    /// What it was registered as.
    is_canary: bool,

    /// The last one that became an event.
    problem: Option<String>,
}

struct Round<'a> {
    owner: &'a Owner<'a>,
    consul: Option<&'a Consul>,
    memo: Memo,
    steps: usize,
    next_ms: Option<u64>,
    /// What each check says of the owner's health, once it has settled.
    verdicts: Vec<Option<Result<(), String>>>,
    /// Whether no check holds a deployment back.
    is_deployable: bool,
}

pub fn run(owner: &Owner, consul: Option<&Consul>) -> Result {
    let memo = memo::load(&owner.memo_name())?.unwrap_or_default();
    let mut round = Round {
        owner,
        consul,
        memo,
        steps: 0,
        next_ms: None,
        verdicts: Vec::new(),
        is_deployable: true,
    };
    let node = hook_resources::read_at(Scope::Node)?;
    for mut instance in owner.instances()? {
        // One that has been deregistered stays so.
        let Some(entry) = node.get(&instance.key)? else { continue };
        let ran = round.check(&mut instance)?;
        let change = Change::json(&instance.key, &instance.registration)?;
        let unchanged = Expectation { key: instance.key.clone(), version: Some(entry.version) };
        if change.value == Some(entry.value)
            || hook_resources::commit_at(Scope::Node, &[unchanged], &[change])?
        {
            round.tell_consul(&instance, &ran)?;
        }
    }
    memo::save(&owner.memo_name(), &round.memo)?;
    let failing = round.verdicts.iter().flatten().find(|verdict| verdict.is_err());
    let all_pass = round.verdicts.iter().all(Option::is_some);
    if !round.verdicts.is_empty() {
        report(owner, failing.cloned().or(all_pass.then_some(Ok(()))), round.is_deployable)?;
    }
    round.next_ms.map_or(Ok(()), |time| wake_by(owner.scope(), time))
}

/// Without a verdict, it says that one is to come.
pub fn report(owner: &Owner, verdict: Option<Result<(), String>>, is_deployable: bool) -> Result {
    let reason = verdict.clone().map_or(Some("its checks have yet to pass".into()), Result::err);
    let value = json!({ "healthy": verdict.map(|it| it.is_ok()), "deployable": is_deployable, "reason": reason });
    hook_resources::put_json_at(owner.scope(), &hook_resources::own_key("health"), &value)
}

impl Round<'_> {
    fn take_step(&mut self, due_ms: u64) -> bool {
        let is_due = due_ms <= now_ms() && self.steps < STEPS_PER_TICK;
        self.steps += usize::from(is_due);
        is_due
    }

    fn come_back_by(&mut self, time_ms: u64) {
        self.next_ms = Some(self.next_ms.map_or(time_ms, |other| other.min(time_ms)));
    }

    /// Returns the numbers of the checks that ran.
    fn check(&mut self, instance: &mut Instance) -> Result<Vec<usize>> {
        let mut ran = Vec::new();
        for (index, check) in instance.service.checks.iter().enumerate() {
            let key = format!("{}/{index}", instance.registration.id);
            let tasks = self.owner.running(check.task.as_deref());
            let started_ms = tasks.iter().map(|(_, started)| *started).max();
            let earlier = self.memo.checks.remove(&key);
            let has_stopped = started_ms.is_none()
                && earlier.as_ref().is_some_and(|it| it.started_ms.is_some() || it.is_settled);
            let mut progress = earlier
                .filter(|it| it.started_ms == started_ms)
                .unwrap_or_else(|| Progress::new(check, started_ms));
            // The clock may have been set back.
            progress.due_ms = progress.due_ms.min(now_ms() + millis(check.interval));
            if started_ms.is_none() {
                progress.due_ms = now_ms() + IDLE_PAUSE_MS;
                progress.output = "its task is not running".into();
                progress.is_settled = has_stopped;
                progress.status = if has_stopped { Status::Critical } else { progress.status };
            } else if self.take_step(progress.due_ms) {
                progress.note(check, probe::run(self.owner, check, self.consul), now_ms());
                ran.push(index);
                if progress.calls_for_restart(check, now_ms()) {
                    restart(&tasks, check, &progress);
                }
            }
            let Progress { status, ref output, is_settled, due_ms, .. } = progress;
            let why = || {
                format!(
                    "check {:?} of service {:?}: {output}",
                    check.name, instance.registration.name
                )
            };
            let is_undecided = !is_settled || (status != Status::Passing && output.is_empty());
            self.is_deployable &=
                check.tolerated == Status::Critical || !is_undecided && status <= check.tolerated;
            self.verdicts.push(
                (!is_undecided)
                    .then(|| if status == Status::Passing { Ok(()) } else { Err(why()) }),
            );
            instance.registration.checks[index] =
                CheckResult { name: check.name.clone(), status, output: output.clone() };
            self.come_back_by(due_ms);
            self.memo.checks.insert(key, progress);
        }
        Ok(ran)
    }

    /// Consul may be down, or may have lost what it was told. No task is held up for that.
    fn tell_consul(&mut self, instance: &Instance, ran: &[usize]) -> Result {
        let Some(consul) = self.consul.filter(|_| instance.service.provider == "consul") else {
            return Ok(());
        };
        let it = &instance.registration;
        let mut state = self.memo.in_consul.remove(&it.id).unwrap_or_default();
        let is_canary = self.owner.facts.canary;
        if state.is_canary != is_canary {
            state = InConsul::default();
        }
        if self.take_step(state.due_ms) {
            // Consul may have been configured since the start.
            crate::owe_deregistration(self.owner, &it.id)?;
            let problem = consul
                .register(self.owner, instance, state.is_registered)
                .err()
                .map(|it| it.to_string());
            if let Some(why) = problem.as_ref().filter(|_| problem != state.problem) {
                call::event(&format!("service {:?} is not in Consul yet: {why}", it.name));
            }
            state = InConsul {
                due_ms: now_ms() + consul.refresh_ms(),
                is_registered: problem.is_none(),
                is_canary,
                problem,
            };
        }
        for index in
            ran.iter().filter(|index| !self.owner.is_for_consul(&instance.service.checks[**index]))
        {
            state.is_registered =
                state.is_registered && consul.report(&it.id, *index, &it.checks[*index]).is_ok();
        }
        self.come_back_by(state.due_ms);
        self.memo.in_consul.insert(it.id.clone(), state);
        Ok(())
    }
}

fn restart(tasks: &[(&str, u64)], check: &Check, progress: &Progress) {
    let reason = format!("check {:?} keeps failing: {}", check.name, progress.output);
    // A task that has exited meanwhile needs no restart, and the agent reports a refusal.
    tasks.iter().for_each(|(task, _)| _ = task_control::restart_task(task, &reason, true));
}
