//! A fixture hook that exports every point and does what its config says, right or wrong.
//!
//! The config maps points, named as in the WIT, to lists of actions. The list under `"*"` runs
//! first at every point.
//!
//! ```json
//! { "*": [{ "do": "event" }],
//!   "prestart": [{ "do": "read-file", "path": "/local/a", "go_on": true },
//!                { "do": "env", "name": "A", "value": "{last}" }] }
//! ```
//!
//! # Fields of every action
//!
//! | Field | Meaning |
//! |---|---|
//! | `go_on` | An error becomes the event `<action> refused: <message>`, and the list goes on. |
//! | `report` | The result becomes the event `<action>: <result>`. |
//! | `expect` | The call fails unless the result is this text. |
//! | `task` | The action is skipped, except for the task of this name. |
//!
//! `<action>` is the `step` if there is one, and otherwise the `do`. In `message`, `key`, `keys`,
//! `value`, `path` and `url`, these are filled in: `{point}`, `{hook}`, `{task}`, `{code}`,
//! `{attempt}`, and `{last}`, which is the previous action's result or error. A key without a `/`
//! is one of the hook's own.
//!
//! # Actions
//!
//! `message` defaults to a line such as `exited task=web code=3 attempt=1`, which leaves out the
//! parts that do not apply, and attempt 0.
//!
//! | `do` | Fields | What it does, and its result |
//! |---|---|---|
//! | `event`, `log`, `stdout`, `stderr` | `message` | Says the message there. |
//! | `fail`, `recoverable`, `panic` | `message` | Ends the call that way. |
//! | `retry` | `message`, `ms` (10), and `count`, `path` or `key` | Answers `retry`: `count` times, until the file or the resource exists, or for ever. |
//! | `spin`, `exhaust-memory`, `overflow-stack` | | Never returns. |
//! | `sleep` | `ms` (for ever) | Blocks in a host call. |
//! | `flood` | `name`, `count` (for ever) | Sends 1 KiB lines to `stdout`, `stderr`, `log` or `event`. |
//! | `leak-handles` | `count` (for ever) | Takes snapshots and drops none. |
//! | `describe` | | What the task or the CSI call says of itself, as JSON. |
//! | `env` | `name`, `value`, `secret` | Sets a variable. |
//! | `secret` | `name` | The value of a `secret` block. |
//! | `mark-secret` | `value` | Marks it. |
//! | `mount` | `source`, `name`, `subpath`, `destination`, `read_only` | `source` is `volume` or `granted`, with the label or path in `name`. |
//! | `get`, `put`, `delete` | `key`, `value` | One resource. A missing one reads as `<none>`. |
//! | `keys` | | The readable keys, joined by commas. |
//! | `increment` | `key` or `keys`, `count` (1) | Adds 1 to all the keys in one compare-and-swap, `count` times. |
//! | `commit` | `keys`, `count` (1) | Gives all the keys one new value in one commit, `count` times. |
//! | `check-equal` | `keys`, `count` (1) | Fails if the keys differ in any of `count` snapshots. |
//! | `get-state`, `set-state`, `clear-state` | `value` | Private state. None reads as `<none>`. |
//! | `read-file`, `write-file` | `path`, `value` | Through WASI. |
//! | `get-owner` | `path` | `uid:gid:mode`, the mode in octal. |
//! | `set-mode` | `path`, `value` | `value` is octal. |
//! | `http` | `url`, `follow`, `ms` (5000) | `GET`, following redirects itself if asked: `<status> <body>`. |
//! | `exec` | `argv`, `ms` (5000) | `<code> <stdout><stderr>`. |
//! | `signal` | `name` | |
//! | `restart` | `message` | |
//! | `request-tick` | `ms` (0) | |
//! | `supply` | `name` | Adds a secret to the CSI call, whose value is the call's name. |
//! | `csi` | `step`, `label` | See below. |
//! | `endpoint` | | The address of the task's plugin. |
//!
//! With `put` and `set-state`, `count` repeats the value, to make a large one. With `put` and `env`,
//! `copies` writes that many more, with a number after the key or the name.
//!
//! A `csi` step is `claimed`, `step`, `publish`, `unpublish`, `unstage`, `advance-node-detached`,
//! `detach` or `free`. The first that needs it locks `label`, until the end of the call.

mod action;
mod describe;
mod misbehave;
mod perform;
mod resources;
mod volumes;

use std::collections::BTreeMap;

use piton_hook::csi::Volume;
use piton_hook::{Result, Task, VolumeCall, call};

use action::Action;

macro_rules! points {
    ($($subject:expr => $($point:ident)+;)+) => {
        const POINTS: &[&str] = &[$($(stringify!($point)),+),+];
        piton_hook::export!($($(
            $point = |subject| run(stringify!($point), $subject(subject))
        ),+),+);
    };
}

points! {
    Subject::other => admit prerun restore alloc_update task_restart alloc_pre_kill postrun destroy shutdown;
    Subject::Task => prestart poststart tick task_update task_pre_kill exited stop;
    Subject::VolumeCall => credentials;
}

#[derive(Clone, Copy)]
enum Subject<'a> {
    Task(&'a Task),
    VolumeCall(&'a VolumeCall),
    /// A job or an allocation, which no action reads.
    Other,
}

impl Subject<'_> {
    fn other<T>(_: &T) -> Self {
        Self::Other
    }
}

/// One call, and what its actions hand on to each other.
struct Probe<'a> {
    point: String,
    subject: Subject<'a>,
    last: String,
    lock: Option<Volume>,
}

fn run(point: &str, subject: Subject) -> Result {
    let point = point.replace('_', "-");
    let actions = actions_for(&point, piton_hook::config()?)?;
    let mut probe = Probe { point, subject, last: String::new(), lock: None };
    for mut action in actions {
        if action.task.is_some() && action.task != probe.fact("task") {
            continue;
        }
        action.fill(|name| probe.fact(name));
        let name = action.step.clone().unwrap_or_else(|| action.verb.clone());
        probe.last = match probe.perform(&action) {
            Ok(result) if action.report => {
                call::event(&format!("{name}: {result}"));
                result
            }
            Ok(result) => result,
            Err(error) if action.go_on => {
                call::event(&format!("{name} refused: {error}"));
                error.to_string()
            }
            Err(error) => return Err(error),
        };
        if let Some(expected) = action.expect.filter(|expected| *expected != probe.last) {
            return Err(format!("{name} gave {:?}, not {expected:?}", probe.last).into());
        }
    }
    Ok(())
}

fn actions_for(point: &str, mut config: BTreeMap<String, Vec<Action>>) -> Result<Vec<Action>> {
    let is_point = |key: &str| POINTS.iter().any(|known| known.replace('_', "-") == key);
    if let Some(key) = config.keys().find(|key| *key != "*" && !is_point(key)) {
        return Err(format!("config: {key:?} is not a point").into());
    }
    Ok(["*", point].iter().filter_map(|key| config.remove(*key)).flatten().collect())
}

impl Probe<'_> {
    /// A placeholder's value, if it has one at this point.
    fn fact(&self, name: &str) -> Option<String> {
        Some(match (name, self.subject) {
            ("point", _) => self.point.clone(),
            ("hook", _) => call::name(),
            ("attempt", _) => call::attempt().to_string(),
            ("last", _) => self.last.clone(),
            ("task", Subject::Task(task)) => task.name(),
            ("code", Subject::Task(task)) => task.last_exit()?.code().to_string(),
            _ => return None,
        })
    }

    fn message(&self, action: &Action) -> String {
        action.message.clone().unwrap_or_else(|| {
            let parts = ["task", "code", "attempt"]
                .iter()
                .filter_map(|name| Some(format!(" {name}={}", self.fact(name)?)))
                .filter(|part| part != " attempt=0");
            self.point.clone() + &parts.collect::<String>()
        })
    }

    fn task(&self) -> Result<&Task> {
        match self.subject {
            Subject::Task(task) => Ok(task),
            _ => Err(format!("{} has no task", self.point).into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verbs(point: &str, json: &str) -> Result<Vec<String>> {
        let actions = actions_for(point, piton_hook::parse_config(json)?)?;
        Ok(actions.into_iter().map(|action| action.verb).collect())
    }

    #[test]
    fn the_shared_actions_run_before_those_of_the_point() {
        let json = r#"{"task-pre-kill": [{"do": "fail"}], "*": [{"do": "log"}]}"#;
        assert_eq!(verbs("task-pre-kill", json).unwrap(), ["log", "fail"]);
        assert_eq!(verbs("stop", json).unwrap(), ["log"]);
    }

    #[test]
    fn a_misspelt_point_or_field_is_an_error() {
        assert!(verbs("stop", r#"{"pre-start": []}"#).is_err());
        assert!(verbs("stop", r#"{"stop": [{"do": "log", "mesage": ""}]}"#).is_err());
    }
}
