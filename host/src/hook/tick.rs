//! The `tick` point, which each hook asks for at times of its own.

use std::sync::Arc;

use tokio::time::Instant;

use super::Hooks;
use super::answer::Answer;
use super::dispatch::{MIN_DELAY, keep};
use super::invoke::Attempt;
use super::point::Point;
use super::scope::{Subject, TaskScope};
use crate::spec::id::HookName;
use crate::sync::{Unpoisoned, backoff};

impl Hooks {
    /// Makes the ticks that hooks ask for, for as long as the task's process runs. `changed` is
    /// told when the set of hooks that wait for one differs.
    pub async fn tick(self: &Arc<Self>, task: &Arc<TaskScope>, changed: impl Fn()) -> ! {
        let mut told = task.ticking();
        loop {
            let (requested, swapped) = (task.requested.notified(), self.swapped.notified());
            let requested = async {
                tokio::select! { () = requested => {} () = swapped => {} }
            };
            if told != task.ticking() {
                told = task.ticking();
                changed();
            }
            let mut ticks = task.live.locked().ticks.clone();
            if !ticks.is_empty() {
                // The tick of a hook that is off waits for it to come back.
                let hooks = self.hooks_for(Point::Tick, &Subject::of_task(task));
                ticks.retain(|name, _| hooks.iter().any(|hook| hook.name() == name));
            }
            match ticks.into_iter().min_by_key(|(_, due)| *due) {
                None => requested.await,
                Some((name, due)) if due <= Instant::now() => {
                    self.tick_once(task, &name, due).await
                }
                Some((_, due)) => _ = tokio::time::timeout_at(due, requested).await,
            }
        }
    }

    /// Unlike other points, a tick that must wait gives way, so that it holds up no other tick.
    async fn tick_once(self: &Arc<Self>, task: &Arc<TaskScope>, name: &HookName, due: Instant) {
        let subject = Subject::of_task(task);
        let mut again = Some(MIN_DELAY);
        if let Some(hook) =
            self.hooks_for(Point::Tick, &subject).iter().find(|it| it.name() == name)
        {
            let attempt = Attempt { number: 0, in_background: false };
            let fail = |cause, detail: &str| {
                self.fail(hook, (Point::Tick, &subject), cause, detail, true);
                Some(backoff(u32::MAX))
            };
            again = match self.invoke(hook, Point::Tick, &subject, attempt).await {
                Answer::Done(effects) => match keep(hook, &subject, effects).await {
                    Ok(()) => None,
                    Err((cause, _)) => fail(cause, ""),
                },
                Answer::Retry { delay, .. } => Some(delay.max(MIN_DELAY)),
                Answer::Failed { cause, detail, .. } => fail(cause, &detail),
            };
        }
        let ticks = &mut task.live.locked().ticks;
        if ticks.get(name) == Some(&due) {
            match again {
                Some(delay) => ticks.insert(name.clone(), Instant::now() + delay),
                None => ticks.remove(name),
            };
        }
    }
}
