//! Which of a group's tasks may run, and which must stop. Nothing here does I/O.

use piton_spec::job::{Group, LifecycleHook, Task};

use crate::state::{AllocPhase, AllocState, TaskPhase};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Directive {
    /// It may not start yet. If it is running, it goes on.
    Wait,
    Run,
    Stop,
}

fn hook(task: &Task) -> Option<LifecycleHook> {
    task.lifecycle.map(|lifecycle| lifecycle.hook)
}

pub fn is_poststop(task: &Task) -> bool {
    hook(task) == Some(LifecycleHook::Poststop)
}

pub fn is_sidecar(task: &Task) -> bool {
    task.lifecycle.is_some_and(|lifecycle| lifecycle.sidecar) && !is_poststop(task)
}

/// The leader stops first, then ordinary tasks, then sidecars. Poststop tasks outlast them all.
fn stop_rank(task: &Task) -> u8 {
    match task {
        _ if is_poststop(task) => 3,
        _ if task.leader => 0,
        _ if is_sidecar(task) => 2,
        _ => 1,
    }
}

fn phase<'a>(state: &'a AllocState, task: &Task) -> &'a TaskPhase {
    state.tasks.get(&task.name).map_or(&TaskPhase::Dead, |task| &task.phase)
}

/// Whether the allocation is on its way out: stopped, failed, or with its work done.
pub fn is_ending(group: &Group, state: &AllocState) -> bool {
    let is_dead = |task: &Task| *phase(state, task) == TaskPhase::Dead;
    let is_done = || {
        let mut main = group.tasks.iter().filter(|task| !is_sidecar(task) && !is_poststop(task));
        group.tasks.iter().any(|task| task.leader && is_dead(task)) || main.all(is_dead)
    };
    state.stop.is_some() || state.failure.is_some() || (!state.is_managed && is_done())
}

/// Whether some task may yet start, so that the allocation must be prepared.
pub fn expects_a_start(group: &Group, state: &AllocState) -> bool {
    if state.is_managed {
        return state.tasks.values().any(|task| task.start_limit().is_some());
    }
    let due = |task| is_poststop(task) && *phase(state, task) != TaskPhase::Dead;
    !is_ending(group, state) || (state.phase == AllocPhase::Running && group.tasks.iter().any(due))
}

pub fn directive(group: &Group, state: &AllocState, task: &Task) -> Directive {
    use Directive::{Run, Stop, Wait};
    let run_if = |its_turn: bool| if its_turn && state.is_ready { Run } else { Wait };
    let all = |which: &dyn Fn(&Task) -> bool, are: &dyn Fn(&Task, &TaskPhase) -> bool| {
        group.tasks.iter().filter(|it| which(it)).all(|it| are(it, phase(state, it)))
    };
    if state.forced {
        return Stop;
    } else if state.is_managed {
        let order = state.tasks.get(&task.name).and_then(|task| task.order.as_ref());
        let is_wanted = order.is_some_and(|it| it.kill.is_none() && it.problem.is_none());
        return if is_wanted && !is_ending(group, state) { run_if(true) } else { Stop };
    } else if is_ending(group, state) {
        let earlier = |other: &Task| stop_rank(other) < stop_rank(task);
        let its_turn = all(&earlier, &|_, phase| *phase == TaskPhase::Dead);
        return match (is_poststop(task), phase(state, task).has_process()) {
            // There is nothing to clean up after, and the task would lack its volumes.
            (true, _) if state.phase < AllocPhase::Running => Stop,
            (true, _) => run_if(its_turn),
            (false, true) if !its_turn || !state.may_kill => Wait,
            (false, _) => Stop,
        };
    }
    let is_up = |phase: &TaskPhase| matches!(phase, TaskPhase::Running | TaskPhase::Dead);
    let is_prepared = || {
        all(&|it| hook(it) == Some(LifecycleHook::Prestart), &|it, phase| {
            if is_sidecar(it) { is_up(phase) } else { *phase == TaskPhase::Dead }
        })
    };
    let has_main = group.tasks.iter().any(|it| hook(it).is_none());
    match hook(task) {
        Some(LifecycleHook::Prestart) => run_if(true),
        Some(LifecycleHook::Poststart) if has_main => {
            run_if(all(&|it| hook(it).is_none(), &|_, it| is_up(it)))
        }
        None | Some(LifecycleHook::Poststart) => run_if(is_prepared()),
        Some(LifecycleHook::Poststop) => Wait,
    }
}

#[cfg(test)]
mod tests {
    use piton_spec::id::{GroupName, TaskName};
    use piton_spec::job::{DriverKind, JobKind, Lifecycle};

    use super::Directive::{Run, Stop, Wait};
    use super::TaskPhase::{Dead, Pending, Running};
    use super::*;

    /// The directives for a prestart task, a prestart sidecar, a leader, an ordinary task, a
    /// poststart task and a poststop task, in that order.
    fn directives(phases: [TaskPhase; 6], change: impl Fn(&mut AllocState)) -> Vec<Directive> {
        use LifecycleHook::{Poststart, Poststop, Prestart};
        let hooks = [Some(Prestart), Some(Prestart), None, None, Some(Poststart), Some(Poststop)];
        let task = |(at, hook): (usize, Option<LifecycleHook>)| Task {
            lifecycle: hook.map(|hook| Lifecycle { hook, sidecar: at == 1 }),
            leader: at == 2,
            ..Task::minimal(
                TaskName::new(at.to_string()).unwrap(),
                DriverKind::Exec,
                JobKind::Batch,
            )
        };
        let tasks = hooks.into_iter().enumerate().map(task).collect();
        let group = Group::minimal(GroupName::new("g").unwrap(), JobKind::Batch, tasks);
        let mut state = AllocState {
            phase: AllocPhase::Running,
            may_kill: true,
            is_ready: true,
            ..AllocState::new(&group)
        };
        state.tasks.values_mut().zip(phases).for_each(|(task, phase)| task.phase = phase);
        change(&mut state);
        group.tasks.iter().map(|task| directive(&group, &state, task)).collect()
    }

    fn fail(state: &mut AllocState) {
        state.failure = Some("why".into());
    }

    #[test]
    fn main_tasks_wait_for_prestart_tasks_to_finish_and_sidecars_to_run() {
        let after =
            |init, sidecar| directives([init, sidecar, Pending, Pending, Pending, Pending], |_| ());
        assert_eq!(after(Running, Running), [Run, Run, Wait, Wait, Wait, Wait]);
        assert_eq!(after(Dead, Pending)[2], Wait);
        assert_eq!(after(Dead, Running)[2..], [Run, Run, Wait, Wait]);
    }

    #[test]
    fn the_leader_stops_first_then_ordinary_tasks_then_sidecars_and_poststop_runs_last() {
        let all = directives([Dead, Running, Running, Running, Running, Pending], fail);
        assert_eq!(all[1..], [Wait, Stop, Wait, Wait, Wait]);
        let leaderless = directives([Dead, Running, Dead, Running, Running, Pending], |_| ());
        assert_eq!(leaderless[1..], [Wait, Stop, Stop, Stop, Wait]);
        assert_eq!(directives([Dead, Running, Dead, Dead, Dead, Pending], |_| ())[1], Stop);
        assert_eq!(directives([Dead, Dead, Dead, Dead, Dead, Pending], |_| ())[5], Run);
    }

    #[test]
    fn nothing_runs_if_prerun_never_finished() {
        let unprepared =
            |state: &mut AllocState| (fail(state), state.phase = AllocPhase::Preparing).0;
        assert_eq!(directives([const { Pending }; 6], unprepared), [Stop; 6]);
    }
}
