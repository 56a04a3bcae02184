//! Tells each task which region it runs in.

use piton_hook::{Result, Task, task_env};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    region: String,
}

fn prestart(_task: &Task) -> Result {
    let config: Config = piton_hook::config()?;
    task_env::set("REGION", &config.region)
}

piton_hook::export!(prestart = prestart);
