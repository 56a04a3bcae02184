//! Keeps a running task's files up to date, and tells the task as its blocks ask.
//!
//! A file is written before the memo says so, and the memo names an action before that is taken. So
//! a crash can repeat either, and loses neither.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use piton_hook::hook_resources::Scope;
use piton_hook::{Error, Result, Task, call, task_control, task_exec, wake};
use piton_hook_common::clock::{millis, now_ms, wake_by};
use piton_hook_common::memo;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::render::{Rendered, Template};
use crate::sources::{Env, Sources};

/// How soon to try again after a failure that nothing is known to end.
const FAILURE_PAUSE_MS: u64 = 5000;

/// It is about one run of the task.
#[derive(Default, Serialize, Deserialize)]
pub struct Memo {
    pub env: Env,
    /// By each template's number.
    followed: BTreeMap<usize, Followed>,
    /// When each of these templates' `change_mode` is due.
    actions: BTreeMap<usize, u64>,
}

#[derive(Default, Serialize, Deserialize)]
struct Followed {
    inputs: Option<String>,
    output: String,
    /// Since when its file has been out of date.
    changed_ms: Option<u64>,
    /// The last one that became an event.
    problem: Option<String>,
}

/// What a start leaves for the ticks.
#[derive(Default)]
pub struct Start(Memo);

impl Start {
    pub fn note(&mut self, number: usize, template: &Template, rendered: &Rendered) {
        if rendered.inputs.is_some() && !template.block.once {
            self.0.followed.insert(number, Followed::of(rendered));
        }
        let script = template
            .block
            .change_script
            .as_ref()
            .filter(|_| template.block.change_mode == "script");
        if script.is_some_and(|it| it.run_on_first_render) {
            self.0.actions.insert(number, 0);
        }
    }

    pub fn save(self, task: &Task, env: Env, refresh_ms: Option<u64>) -> Result {
        let memo = Memo { env, ..self.0 };
        if memo.followed.is_empty() && memo.actions.is_empty() {
            return call::set_memo(&task.name(), None);
        }
        memo::save(&task.name(), &memo)?;
        let delays = refresh_ms.into_iter().chain(memo.actions.values().copied());
        delays.min().map_or(Ok(()), |delay| wake::after(Scope::Task, delay))
    }
}

impl Followed {
    fn of(rendered: &Rendered) -> Self {
        Self {
            inputs: rendered.inputs.clone(),
            output: hex::encode(Sha256::digest(&rendered.bytes)),
            ..Self::default()
        }
    }

    /// Says whether it wrote the file.
    fn update(&mut self, task: &Task, template: &Template, sources: &Sources) -> Result<bool> {
        let rendered = template.render(task, sources)?;
        let new = Self::of(&rendered);
        // A result may hold the time, so it counts only if what it read has changed.
        if new.inputs == self.inputs || new.output == self.output {
            *self = Self { output: std::mem::take(&mut self.output), ..new };
            return Ok(false);
        }
        let due_ms =
            *self.changed_ms.get_or_insert_with(now_ms) + duration_ms(&template.block.wait.min);
        if due_ms > now_ms() {
            return wake_by(Scope::Task, due_ms).map(|()| false);
        }
        template.rewrite(task, &rendered.bytes)?;
        *self = new;
        Ok(true)
    }
}

fn duration_ms(text: &str) -> u64 {
    text.parse::<jiff::SignedDuration>().map_or(0, |it| millis(it.unsigned_abs()))
}

pub fn tick(task: &Task) -> Result {
    let Some(mut memo) = memo::load::<Memo>(&task.name())? else { return Ok(()) };
    let (templates, sources) = (Template::all(task)?, Sources::new(task, &memo.env));
    for (number, followed) in &mut memo.followed {
        let Some(template) = templates.get(*number) else { continue };
        match template.blamed(followed.update(task, template, &sources)) {
            Ok(true) => {
                call::event(&format!("template {:?} has changed", template.block.destination));
                let splay_ms =
                    RandomState::new().hash_one(number) % (duration_ms(&template.block.splay) + 1);
                memo.actions.entry(*number).or_insert(now_ms() + splay_ms);
            }
            Ok(false) => {}
            Err(error) => {
                let pause_ms = if let Error::Retry(retry) = &error {
                    retry.delay_ms.into()
                } else {
                    FAILURE_PAUSE_MS
                };
                wake::after(Scope::Task, pause_ms)?;
                if followed.problem.replace(error.to_string()) != followed.problem {
                    call::event(&format!("{error}; the task keeps its last file"));
                }
            }
        }
    }
    sources.refresh_ms.get().map_or(Ok(()), |delay| wake::after(Scope::Task, delay))?;
    memo.actions.retain(|number, _| {
        templates.get(*number).is_some_and(|it| it.block.change_mode != "noop")
    });
    memo::save(&task.name(), &memo)?;

    match memo.actions.values().min() {
        Some(first) if *first > now_ms() => wake_by(Scope::Task, *first),
        // Those that are not due yet go along, so that changes which come together restart it once.
        Some(_) => {
            let changed: Vec<_> = std::mem::take(&mut memo.actions)
                .into_keys()
                .map(|number| &templates[number])
                .collect();
            // A restart is asked for in memory, so it stays noted until the next start.
            if act(task, &changed)? { Ok(()) } else { memo::save(&task.name(), &memo) }
        }
        None => Ok(()),
    }
}

/// Says whether the task is to restart.
fn act(task: &Task, changed: &[&Template]) -> Result<bool> {
    let with_mode = |mode: &'static str| {
        changed.iter().map(|it| &it.block).filter(move |it| it.change_mode == mode)
    };
    if task.allocation().stopping() {
        return Ok(false);
    } else if let Some(block) = with_mode("restart").next() {
        return task_control::restart(
            &format!("template {:?} has changed", block.destination),
            false,
        )
        .map(|()| true);
    }
    let signals = std::collections::BTreeSet::from_iter(
        with_mode("signal").filter_map(|it| it.change_signal.as_ref()),
    );
    signals.into_iter().try_for_each(|signal| task_control::signal(signal))?;
    for (block, script) in
        with_mode("script").filter_map(|it| Some((it, it.change_script.as_ref()?)))
    {
        let argv: Vec<_> = [&script.command]
            .into_iter()
            .chain(&script.args)
            .map(|word| task.expand(word))
            .collect();
        let outcome =
            task_exec::run(&argv, duration_ms(&script.timeout).try_into().unwrap_or(u32::MAX))
                .map(|it| it.code());
        let why = match outcome {
            Ok(0) => continue,
            Ok(code) => format!("exit code {code}"),
            Err(error) => error.to_string(),
        };
        let why = format!("the change_script of template {:?} failed: {why}", block.destination);
        if script.fail_on_error {
            return task_control::restart(&why, true).map(|()| true);
        }
        call::event(&why);
    }
    Ok(false)
}
