//! Writes the payload of a dispatch to the file that a task's `dispatch_payload` block names.

use base64::prelude::{BASE64_STANDARD, Engine};
use piton_hook::{Result, Task, Validation, documents};
use piton_hook_common::block::{Fields, read};
use piton_hook_common::file::{self, Access};
use piton_hook_common::paths;
use serde::Deserialize;
use serde_json::Value;

piton_hook::export!(validate = validate, prestart = prestart);

const ACCESS: Access = Access { mode: 0o644, uid: None, gid: None };

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NoConfig {}

fn path(block: &mut Fields, expand: &dyn Fn(&str) -> String) -> String {
    let Some(file) = block.text("file").filter(|file| !file.is_empty()) else {
        block.missing("file", "add its name within local/");
        return String::new();
    };
    let path = paths::resolve(&format!("local/{file}"), expand);
    path.map_err(|why| block.refuse("file", why)).unwrap_or_default()
}

fn validate(validation: &Validation) -> Result {
    let Some(block) = validation.block() else {
        return piton_hook::config::<NoConfig>().map(drop);
    };
    read(serde_json::from_str(&block.body)?, |it| path(it, &str::to_owned)).report(validation);
    validation.require_grant("files")
}

fn prestart(task: &Task) -> Result {
    let Some(payload) = documents::job()?.payload else { return Ok(()) };
    let payload = BASE64_STANDARD.decode(payload).map_err(|_| "the payload is not base64")?;
    for block in documents::blocks::<Value>("dispatch_payload")? {
        let path = read(block.body, |it| path(it, &|text| task.expand(text))).or_fail()?;
        file::replace(&path, &payload, ACCESS)?;
    }
    Ok(())
}
