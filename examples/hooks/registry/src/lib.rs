//! Lists each running task in an outside registry, and always takes it off again.

use std::time::Duration;

use piton_hook::debts::{self, Due};
use piton_hook::hook_resources::Scope;
use piton_hook::http::Request;
use piton_hook::{Debt, Error, Result, Task, documents, wake};

piton_hook::export!(
    validate = |_| piton_hook::config::<Config>().map(drop),
    // As a tick, so that a registry which is down holds nothing up.
    poststart = |_| wake::after(Scope::Task, 0),
    tick = register,
    settle = deregister,
);

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    url: String,
}

fn register(task: &Task) -> Result {
    let (config, allocation) = (piton_hook::config::<Config>()?, documents::allocation()?);
    let place = allocation.tasks.keys().position(|name| *name == task.name()).unwrap_or_default();
    // Each run has its own entry, so that no late removal takes away the next run's.
    let entry = format!("{}-{place}-{}", allocation.id, task.restarts());
    let url = format!("{}/{entry}", config.url);
    debts::owe_json(&entry, &url, Due::TaskExit)?;

    let body = serde_json::json!({ "name": allocation.name, "ports": allocation.ports });
    match Request::new("PUT", &url).body(body.to_string()).send()? {
        response if response.is_success() => Ok(()),
        response => Err(Error::retry(
            format!("the registry answered {}", response.status),
            Duration::from_secs(1),
        )),
    }
}

fn deregister(debt: &Debt) -> Result {
    match Request::new("DELETE", &debt.json::<String>()?).send()?.status {
        200..300 | 404 => Ok(()),
        status => Err(Error::recoverable(format!("the registry answered {status}"))),
    }
}
