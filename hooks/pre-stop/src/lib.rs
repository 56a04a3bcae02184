//! Runs a command in a task, or makes an HTTP call, before the task gets its kill signal.

use piton_hook::http::Request;
use piton_hook::{Result, Task, task_exec};
use piton_hook_common::settings::Timeout;
use piton_hook_common::text;
use serde::Deserialize;

piton_hook::export!(validate = |_| validate(), task_pre_kill = task_pre_kill);

const MAX_STDERR_SHOWN_BYTES: usize = 512;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    #[serde(default)]
    command: Vec<String>,
    http: Option<Http>,
    #[serde(default)]
    timeout: Timeout,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Http {
    url: String,
    method: Option<String>,
}

fn validate() -> Result {
    let config: Config = piton_hook::config()?;
    if config.command.is_empty() == config.http.is_none() {
        return Err("config: set either `command` or `http`".into());
    }
    Ok(())
}

fn task_pre_kill(task: &Task) -> Result {
    let config: Config = piton_hook::config()?;
    match &config.http {
        Some(http) => request(task, http, config.timeout),
        None => run(task, &config.command, config.timeout),
    }
}

fn run(task: &Task, command: &[String], timeout: Timeout) -> Result {
    let argv: Vec<String> = command.iter().map(|word| task.expand(word)).collect();
    let output = task_exec::run(&argv, timeout.0.as_millis().try_into().unwrap_or(u32::MAX))?;
    if output.code() == 0 {
        return Ok(());
    }
    let mut stderr = output.stderr();
    let tail = stderr.split_off(stderr.len().saturating_sub(MAX_STDERR_SHOWN_BYTES));
    let tail = String::from_utf8_lossy(&tail);
    Err(format!("the command exited with code {}, and said {:?}", output.code(), tail.trim())
        .into())
}

fn request(task: &Task, http: &Http, timeout: Timeout) -> Result {
    let url = expand_url(&http.url, |text| task.expand(text))?;
    let method = http.method.as_deref().unwrap_or("GET").to_ascii_uppercase();
    let response = Request::new(&method, &url).timeout(timeout.0).send()?;
    if !response.is_success() {
        return Err(format!("the HTTP call was answered with status {}", response.status).into());
    }
    Ok(())
}

/// A job chooses the values, so none may reach beyond the part of the URL that it stands in.
fn expand_url(url: &str, expand: impl Fn(&str) -> String) -> Result<String> {
    let value_of = |name: &str| -> Result<String> {
        let reference = format!("${{{name}}}");
        let value = expand(&reference);
        if value == reference {
            return Err(format!("config.http.url: the task has no {reference}").into());
        }
        Ok(value)
    };
    let (scheme, rest) = url.split_once("://").ok_or("config.http.url: it lacks http://")?;
    let (host, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let host = text::fill(host, "${", value_of)?;
    if host.contains(['/', '?', '#']) {
        return Err(format!("config.http.url: {host:?} is not a host and port").into());
    }
    let path = text::fill(path, "${", |name| match value_of(name)?.as_str() {
        "." | ".." => Err(format!("config.http.url: ${{{name}}} may not be `.` or `..`").into()),
        value => Ok(text::percent_encode(value)),
    })?;
    Ok(format!("{scheme}://{host}{path}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(url: &str) -> Result<String> {
        expand_url(url, |text| {
            text.replace("${ADDR}", "127.0.0.1:80")
                .replace("${NAME}", "a/b?c")
                .replace("${UP}", "..")
        })
    }

    #[test]
    fn values_stay_in_their_part_of_the_url() {
        let url = expanded("http://${ADDR}/drain/${NAME}?who=${NAME}").unwrap();
        assert_eq!(url, "http://127.0.0.1:80/drain/a%2Fb%3Fc?who=a%2Fb%3Fc");
        assert!(expanded("http://${NAME}/drain").is_err());
        assert!(expanded("http://${ADDR}/${UP}/drain").is_err());
    }

    #[test]
    fn an_unknown_name_is_an_error() {
        let error = expanded("http://${PORT}/").unwrap_err();
        assert_eq!(error.to_string(), "config.http.url: the task has no ${PORT}");
    }
}
