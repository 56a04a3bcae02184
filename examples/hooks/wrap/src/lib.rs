//! Starts each task under another program, and lets it write no core dump.

use piton_hook::Result;
use piton_hook::patches::{self, Operation};

piton_hook::export!(validate = |_| piton_hook::config::<Config>().map(drop), prestart = |_| wrap());

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    /// It must exist where the task runs: for a container, in its image.
    wrapper: Vec<String>,
}

fn wrap() -> Result {
    patches::launch(Operation::Prepend, &["argv"], &piton_hook::config::<Config>()?.wrapper)?;
    patches::launch(
        Operation::Set,
        &["rlimits", "core"],
        &serde_json::json!({ "soft": 0, "hard": 0 }),
    )?;
    Ok(())
}
