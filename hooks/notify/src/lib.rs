//! Posts starts, exits and failures to a webhook, as JSON. Each notice is a debt until it is delivered.

use std::time::{SystemTime, UNIX_EPOCH};

use piton_hook::debts::{self, Due};
use piton_hook::http::Request;
use piton_hook::{Allocation, Debt, Error, Result, Task, call};
use piton_hook_common::settings::Timeout;
use serde::{Deserialize, Serialize};

piton_hook::export!(
    validate = |_| piton_hook::config::<Config>()?.url(|_| Ok(String::new())).map(drop),
    poststart = poststart,
    exited = exited,
    stop = stop,
    postrun = postrun,
    settle = post,
);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    url: Option<String>,
    url_secret: Option<String>,
    token_secret: Option<String>,
    events: Option<Vec<Event>>,
    #[serde(default)]
    timeout: Timeout,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Event {
    TaskStarted,
    TaskExited,
    TaskFailed,
    AllocationFailed,
}

#[derive(Serialize)]
struct Notice {
    /// The same for each delivery of one notice.
    id: String,
    event: Event,
    time_ms: u128,
    namespace: String,
    job: String,
    group: String,
    allocation: String,
    task: Option<String>,
    restarts: Option<u32>,
    exit: Option<Exit>,
    reason: Option<String>,
}

#[derive(Serialize)]
struct Exit {
    code: i32,
    signal: Option<i32>,
    out_of_memory: bool,
    requested: bool,
}

fn poststart(task: &Task) -> Result {
    record(Notice { exit: None, ..Notice::of_task(Event::TaskStarted, task) })
}

fn exited(task: &Task) -> Result {
    record(Notice::of_task(Event::TaskExited, task))
}

fn stop(task: &Task) -> Result {
    let reason @ Some(_) = task.failure() else { return Ok(()) };
    record(Notice { reason, ..Notice::of_task(Event::TaskFailed, task) })
}

fn postrun(allocation: &Allocation) -> Result {
    let reason @ Some(_) = allocation.failure() else { return Ok(()) };
    record(Notice { reason, ..Notice::of_allocation(Event::AllocationFailed, allocation) })
}

impl Notice {
    fn of_allocation(event: Event, allocation: &Allocation) -> Self {
        let job = allocation.job();
        Self {
            id: String::new(),
            event,
            time_ms: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis(),
            namespace: job.namespace(),
            job: job.id(),
            group: allocation.group().name(),
            allocation: allocation.id(),
            task: None,
            restarts: None,
            exit: None,
            reason: None,
        }
    }

    fn of_task(event: Event, task: &Task) -> Self {
        Self {
            task: Some(task.name()),
            restarts: Some(task.restarts()),
            exit: task.last_exit().map(|exit| Exit {
                code: exit.code(),
                signal: exit.signal(),
                out_of_memory: exit.out_of_memory(),
                requested: exit.requested(),
            }),
            ..Self::of_allocation(event, &task.allocation())
        }
    }
}

fn record(mut notice: Notice) -> Result {
    let mut name = serde_json::to_value(notice.event)?.as_str().unwrap_or_default().to_owned();
    name.extend(
        notice.task.iter().zip(notice.restarts).map(|(task, run)| format!("/{task}/{run}")),
    );
    if !piton_hook::config::<Config>()?.wants(notice.event) || debts::owed(&name).is_some() {
        return Ok(());
    }
    notice.id = format!("{}/{name}", notice.allocation);
    match debts::owe_json(&name, &notice, Due::Now) {
        // The agent has reported the refusal, and a failure at `poststart` could kill the task.
        Err(Error::Failed(_)) => Ok(()),
        outcome => outcome,
    }
}

fn post(notice: &Debt) -> Result {
    let config: Config = piton_hook::config()?;
    let mut request = Request::post(&config.url(call::secret)?)
        .header("content-type", "application/json")
        .body(notice.data())
        .timeout(config.timeout.0);
    if let Some(name) = &config.token_secret {
        request =
            request.header("authorization", &format!("Bearer {}", call::secret(name)?.trim()));
    }
    match request.send() {
        Ok(response) if response.is_success() => Ok(()),
        Ok(response) => {
            Err(Error::recoverable(format!("the webhook answered {}", response.status)))
        }
        Err(error) => Err(Error::recoverable(format!("the webhook was not reached: {error}"))),
    }
}

impl Config {
    fn wants(&self, event: Event) -> bool {
        self.events.as_ref().is_none_or(|events| events.contains(&event))
    }

    fn url(&self, secret: impl Fn(&str) -> Result<String>) -> Result<String> {
        match (&self.url, &self.url_secret) {
            (Some(url), None) if !url.starts_with("http://") && !url.starts_with("https://") => {
                Err("config.url: start it with `https://` or `http://`".into())
            }
            (Some(url), None) => Ok(url.clone()),
            (None, Some(name)) => Ok(secret(name)?.trim().to_owned()),
            _ => Err("config: set either `url` or `url_secret`".into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(json: &str) -> Config {
        piton_hook::parse_config(json).unwrap()
    }

    #[test]
    fn every_event_is_posted_unless_some_are_listed() {
        assert!(config("{}").wants(Event::TaskStarted));
        let failures = config(r#"{"events": ["task_failed"]}"#);
        assert!(failures.wants(Event::TaskFailed) && !failures.wants(Event::TaskStarted));
    }

    #[test]
    fn the_url_comes_from_exactly_one_place() {
        let url = |json| config(json).url(|name| Ok(format!("<{name}>\n"))).ok();
        assert_eq!(url(r#"{"url": "http://a"}"#).as_deref(), Some("http://a"));
        assert_eq!(url(r#"{"url": "127.0.0.1:9000"}"#), None);
        assert_eq!(url(r#"{"url_secret": "b"}"#).as_deref(), Some("<b>"));
        assert_eq!([url("{}"), url(r#"{"url": "a", "url_secret": "b"}"#)], [None, None]);
    }
}
