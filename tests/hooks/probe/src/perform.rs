//! Carries out one action. An unknown one panics, so that no test takes a typo for a refusal.

use std::fs;
use std::io::Write;
use std::time::Duration;

use piton_hook::call::{self, Level};
use piton_hook::hook_resources::{self, Change};
use piton_hook::http::Request;
use piton_hook::{Error, Result, ownership, plugins, task_control, task_env, task_exec};

use crate::action::Action;
use crate::{Probe, Subject, describe, misbehave, resources, volumes};

const DEFAULT_TIMEOUT_MS: u32 = 5000;
const DEFAULT_RETRY_MS: u32 = 10;
const MAX_REDIRECTS: u32 = 5;

impl Probe<'_> {
    pub fn perform(&mut self, action: &Action) -> Result<String> {
        let Action { name, path, .. } = action;
        let step = action.step.as_deref().unwrap_or_default();
        Ok(match action.verb.as_str() {
            "describe" => match self.subject {
                Subject::VolumeCall(call) => describe::volume_call(call).to_string(),
                _ => describe::task(self.task()?).to_string(),
            },
            "secret" => call::secret(name)?,
            "get" => text(resources::get(&action.key)?),
            "keys" => hook_resources::read()?.keys().join(","),
            "get-state" => text(call::state()),
            "read-file" => text(Some(fs::read(path)?)),
            "get-owner" => {
                let ownership::Permissions { uid, gid, mode } = ownership::get(path)?;
                format!("{uid}:{gid}:{mode:o}")
            }
            "http" => http_get(action)?,
            "exec" => {
                let output = task_exec::run(&action.argv, action.ms.unwrap_or(DEFAULT_TIMEOUT_MS))?;
                format!(
                    "{} {}",
                    output.code(),
                    text(Some([output.stdout(), output.stderr()].concat()))
                )
            }
            "csi" => volumes::csi_step(step, &action.label, &mut self.lock)?,
            "endpoint" => plugins::open()?.endpoint()?,
            "overflow-stack" => misbehave::overflow_stack(0).to_string(),
            _ => self.perform_without_result(action).map(|()| String::new())?,
        })
    }

    fn perform_without_result(&self, action: &Action) -> Result {
        let Action { name, value, key, path, .. } = action;
        let message = || self.message(action);
        match action.verb.as_str() {
            channel @ ("event" | "log" | "stdout" | "stderr") => say(channel, &message())?,
            "fail" => return Err(Error::Failed(message())),
            "recoverable" => return Err(Error::Recoverable(message())),
            "panic" => panic!("{}", message()),
            "retry" if wait_is_over(action)? => {}
            "retry" => return Err(Error::retry(message(), duration(action, DEFAULT_RETRY_MS))),

            "spin" => misbehave::spin(),
            "exhaust-memory" => misbehave::exhaust_memory(),
            "sleep" => std::thread::sleep(duration(action, u32::MAX)),
            "flood" => misbehave::flood(action)?,
            "leak-handles" => misbehave::leak_handles(action)?,

            "env" => {
                let set = if action.secret { task_env::set_secret } else { task_env::set };
                action.with_copies(name).try_for_each(|name| set(&name, value))?;
            }
            "mark-secret" => call::mark_secret(value),
            "mount" => volumes::mount(action)?,

            "put" => resources::put(action)?,
            "delete" => hook_resources::commit(&[Change::delete(&resources::full_key(key))])?,
            "increment" => resources::increment(action)?,
            "commit" => resources::commit(action, &message())?,
            "check-equal" => resources::check_equal(action)?,
            "set-state" => call::set_state(Some(&action.repeated_value()))?,
            "clear-state" => call::set_state(None)?,

            "connect" => drop(std::net::TcpStream::connect(&action.url)?),
            "write-file" => fs::write(path, value)?,
            "set-mode" => ownership::set_mode(path, u32::from_str_radix(value, 8)?)?,

            "signal" => task_control::signal(name)?,
            "restart" => task_control::restart(&message(), false)?,
            "request-tick" => self.task()?.request_tick(action.ms.unwrap_or(0)),
            "supply" => match self.subject {
                Subject::VolumeCall(call) => call.supply(name, &call.method())?,
                _ => panic!("{} has no CSI call", self.point),
            },
            other => panic!("{other:?} is not an action"),
        }
        Ok(())
    }
}

pub fn say(channel: &str, message: &str) -> Result {
    match channel {
        "event" => call::event(message),
        "log" => call::log(Level::Info, message),
        "stdout" => writeln!(std::io::stdout(), "{message}")?,
        "stderr" => writeln!(std::io::stderr(), "{message}")?,
        other => panic!("{other:?} is not a channel"),
    }
    Ok(())
}

fn wait_is_over(action: &Action) -> Result<bool> {
    Ok(action.count.is_some_and(|count| call::attempt() >= count)
        || (!action.path.is_empty() && fs::metadata(&action.path).is_ok())
        || (!action.key.is_empty() && resources::get(&action.key)?.is_some()))
}

fn http_get(action: &Action) -> Result<String> {
    let mut url = action.url.clone();
    for _ in 0..=MAX_REDIRECTS {
        let response = Request::get(&url).timeout(duration(action, DEFAULT_TIMEOUT_MS)).send()?;
        match response.header("location") {
            Some(location) if action.follow && !response.is_success() => {
                location.clone_into(&mut url)
            }
            _ => return Ok(format!("{} {}", response.status, text(Some(response.body)))),
        }
    }
    Err("too many redirects".into())
}

fn duration(action: &Action, default_ms: u32) -> Duration {
    Duration::from_millis(action.ms.unwrap_or(default_ms).into())
}

fn text(bytes: Option<Vec<u8>>) -> String {
    bytes.map_or("<none>".to_owned(), |bytes| String::from_utf8_lossy(&bytes).into_owned())
}
