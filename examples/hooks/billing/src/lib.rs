//! Posts what each run of a task has used. Each bill arrives at least once, under one id.

use piton_hook::debts::{self, Due};
use piton_hook::http::Request;
use piton_hook::{Debt, Error, Result, Task, documents, hook_resources};

piton_hook::export!(
    validate = |_| piton_hook::config::<Config>().map(drop),
    exited = record,
    settle = post
);

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    url: String,
    /// Another hook's resource, which each bill gets as its `account`.
    account_from: Option<String>,
}

fn record(task: &Task) -> Result {
    let allocation = documents::allocation()?;
    let runs = &allocation.tasks[&task.name()];
    let exit = runs.last_exit.as_ref().ok_or("the task has not exited")?;
    let run = format!("{}/{}", task.name(), runs.restarts);
    let key = piton_hook::config::<Config>()?.account_from;
    let account = key.map(|key| hook_resources::get_json::<serde_json::Value>(&key)).transpose()?;
    let bill = serde_json::json!({
        "id": format!("{}/{run}", allocation.id),
        "job": task.allocation().job().id(),
        "account": account,
        "started_ms": runs.started_ms,
        "ended_ms": exit.time_ms,
        "cpu_ms": exit.cpu_ms,
        "peak_memory_bytes": exit.peak_memory_bytes,
    });
    debts::owe_json(&run, &bill, Due::Now)
}

fn post(bill: &Debt) -> Result {
    match Request::post(&piton_hook::config::<Config>()?.url).body(bill.data()).send()? {
        response if response.is_success() => Ok(()),
        response => Err(Error::recoverable(format!("the service answered {}", response.status))),
    }
}
