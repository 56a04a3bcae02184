//! Checks a task over HTTP on one of its allocation's ports, and shows the result in status.

use piton_hook::hook_resources::{self, Scope};
use piton_hook::http::Request;
use piton_hook::{Result, Validation, documents, wake};

piton_hook::export!(
    validate = validate,
    poststart = |_| wake::after(Scope::Task, 0),
    tick = |_| check()
);

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Check {
    port: String,
    path: String,
    interval_ms: Option<u64>,
}

fn validate(validation: &Validation) -> Result {
    let Some(check) = validation.parse_block::<Check>()? else { return piton_hook::no_config() };
    let group = validation.block().and_then(|block| block.group).unwrap_or_default();
    if !documents::job()?.group[&group].network.port.contains_key(&check.port) {
        return validation.refuse("port", "the group has no such port; add it to `network`");
    } else if !check.path.starts_with('/') {
        return validation.refuse("path", "the path must start with `/`");
    }
    Ok(())
}

fn check() -> Result {
    let (allocation, checks) = (documents::allocation()?, documents::blocks::<Check>("health")?);
    let health = checks.iter().try_for_each(|check| {
        let Check { port, path, .. } = &check.body;
        let url = format!("http://{}:{}{path}", allocation.address, allocation.ports[port]);
        match Request::get(&url).send() {
            Ok(response) if response.is_success() => Ok(()),
            Ok(response) => Err(format!("{path} answered {}", response.status)),
            Err(error) => Err(error.to_string()),
        }
    });
    hook_resources::set_health(Scope::Task, health)?;
    let interval = checks.iter().filter_map(|check| check.body.interval_ms).min();
    wake::after(Scope::Task, interval.unwrap_or(10_000))
}
