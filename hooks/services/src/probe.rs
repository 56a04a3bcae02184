//! Runs one check. What it reports holds nothing that the task wrote, which may be secret.

use piton_hook::http::{self, Request};
use piton_hook::{Result, connections, task_exec};
use piton_hook_common::clock::millis;
use piton_hook_common::discovery::Status;

use crate::block::{Check, Http, Probe};
use crate::consul::Consul;
use crate::owner::{Owner, authority};

const MAX_REDIRECTS: usize = 3;

/// With why it does not pass.
pub fn run(owner: &Owner, check: &Check, consul: Option<&Consul>) -> (Status, String) {
    attempt(owner, check, consul).unwrap_or_else(|error| (Status::Critical, error.to_string()))
}

fn attempt(owner: &Owner, check: &Check, consul: Option<&Consul>) -> Result<(Status, String)> {
    let timeout_ms = millis(check.timeout).try_into().unwrap_or(u32::MAX);
    let target = || -> Result<_> {
        let (host, port) = owner.locate(&check.endpoint, check.task.as_deref())?;
        // This hook may call Consul wherever that is, and a job may not borrow that.
        if consul.is_some_and(|it| it.port() == port) && !owner.is_own(check)? {
            return Err("it names Consul's port; check a port of the group instead".into());
        }
        Ok((host, port))
    };
    let (status, output) = match &check.probe {
        Probe::Tcp => {
            let (host, port) = target()?;
            connections::probe(&host, port, timeout_ms)
                .map(|()| (Status::Passing, String::new()))?
        }
        Probe::Http(http) => match answer(http, &authority(&target()?), check)? {
            200..400 => (Status::Passing, String::new()),
            code @ 429 => (Status::Warning, format!("it answered {code}")),
            code => (Status::Critical, format!("it answered {code}")),
        },
        Probe::Script(argv) => {
            match task_exec::run_in(check.task.as_deref().unwrap_or_default(), argv, timeout_ms)?
                .code()
            {
                0 => (Status::Passing, String::new()),
                1 => (Status::Warning, "exit code 1".into()),
                code => (Status::Critical, format!("exit code {code}")),
            }
        }
    };
    Ok((status, output))
}

/// A redirect is followed only within the service, and one that leaves it passes.
fn answer(http: &Http, authority: &str, check: &Check) -> Result<u16> {
    let (hosts, headers): (Vec<_>, Vec<_>) =
        http.headers.iter().partition(|(name, _)| name.eq_ignore_ascii_case("host"));
    connections::skip_verification(http.skips_verification)?;
    connections::set_host_header(
        hosts.first().and_then(|(_, values)| values.first()).map(String::as_str),
    );
    let (origin, mut path, mut redirects) =
        (format!("{}://{authority}", http.scheme), http.path.clone(), 0);
    loop {
        let request = Request::new(&http.method, &format!("{origin}{path}"))
            .body(&*http.body)
            .timeout(check.timeout);
        let pairs =
            headers.iter().flat_map(|(name, values)| values.iter().map(move |value| (name, value)));
        let response = pairs
            .fold(request, |request, (name, value)| request.header(name, value))
            .stream()
            .map_err(|error| match error {
                http::Error::Denied(host) => {
                    format!("it may not call {host}; the allocation's events say why").into()
                }
                other => piton_hook::Error::from(other),
            })?;
        let next = response.header("location").map(|it| it.strip_prefix(&origin).unwrap_or(it));
        match next.filter(|it| it.starts_with('/') && !it.starts_with("//")) {
            Some(next) if (300..400).contains(&response.status) && redirects < MAX_REDIRECTS => {
                path = next.into()
            }
            _ => return Ok(response.status),
        }
        redirects += 1;
    }
}
