//! A task's `template` blocks.

use std::collections::BTreeSet;
use std::time::Duration;

use piton_spec::template::{ChangeMode, ChangeScript, OnChange, Template};

use super::block::Block;
use super::convert::{FromValue, Signal};
use crate::error::{Problem, Result, object, quoted, refuse};

impl super::convert::Keyword for ChangeMode {}

const SCRIPT_TIMEOUT: Duration = Duration::from_secs(5);
/// The highest user or group id. The one above it means "no change" to the kernel.
const MAX_OWNER: u32 = u32::MAX - 1;

pub fn all(task: &mut Block) -> Result<Vec<Template>> {
    let mut taken = BTreeSet::new();
    task.each("template", |block| {
        let template = read(block)?;
        if !taken.insert(template.destination.clone()) {
            let (at, shown) = (block.place("destination"), quoted(&template.destination));
            object!(block, at, "two templates write {shown}", "give each its own destination");
        }
        Ok(template)
    })
}

fn read(block: &mut Block) -> Result<Template> {
    let mut delimiter = |name, default: &str| -> Result<String> {
        Ok(block.get(name)?.filter(|text: &String| !text.is_empty()).unwrap_or(default.into()))
    };
    let template = Template {
        left_delimiter: delimiter("left_delimiter", "{{")?,
        right_delimiter: delimiter("right_delimiter", "}}")?,
        data: block.get::<String>("data")?.map(Into::into),
        source: block
            .get("source")?
            .filter(|text: &String| !text.is_empty())
            .map(|text| path(text, block, "source")),
        destination: path(block.require("destination")?, block, "destination"),
        env: block.or_default("env")?,
        perms: perms(block)?,
        uid: block.number("uid", 0..=MAX_OWNER)?,
        gid: block.number("gid", 0..=MAX_OWNER)?,
        error_on_missing_key: block.or_default("error_on_missing_key")?,
        on_change: on_change(block)?,
    };
    block.finish()?;
    if template.data.is_some() == template.source.is_some() {
        object!(
            block,
            block.at,
            "a template needs either `data` or `source`",
            "set exactly one of them"
        );
    }
    Ok(template)
}

fn on_change(block: &mut Block) -> Result<OnChange> {
    block.ignore(&["vault_grace"], "Nomad ignores it too");
    let mut change = OnChange::default();
    block.set("change_mode", &mut change.mode)?;
    block.set("splay", &mut change.splay)?;
    block.set("once", &mut change.once)?;
    let signal = block.get("change_signal")?.filter(|name: &String| !name.is_empty());
    let signal = signal.map(|name| {
        Signal::from_value(&name.into())
            .map_err(|it| it.at(block.place("change_signal"), "change_signal"))
    });
    change.signal = signal.and_then(|signal| block.or_report(signal)).map(|Signal(number)| number);
    change.script = block.one("change_script", |block| {
        Ok(ChangeScript {
            command: block.require("command")?,
            args: block.or_default("args")?,
            timeout: block
                .get("timeout")?
                .filter(|it: &Duration| !it.is_zero())
                .unwrap_or(SCRIPT_TIMEOUT),
            fail_on_error: block.or_default("fail_on_error")?,
            run_on_first_render: block.or_default("run_on_first_render")?,
        })
    })?;
    block.one("wait", |block| {
        // The file is written `min` after a change, which is never later than `max`.
        block.get::<Duration>("max")?;
        block.set("min", &mut change.wait)
    })?;
    match change.mode {
        ChangeMode::Signal if change.signal.is_none() => {
            block.object(block.missing("change_signal", "add one, such as \"SIGHUP\""))
        }
        ChangeMode::Script if change.script.is_none() => {
            block.object(block.missing("change_script", "add `change_script { command = \"…\" }`"))
        }
        _ => {}
    }
    Ok(change)
}

fn perms(block: &mut Block) -> Result<u32> {
    let Some(text) = block.get::<String>("perms")? else { return Ok(0o644) };
    match u32::from_str_radix(&text, 8) {
        Ok(mode) if mode <= 0o7777 => Ok(mode),
        _ => refuse!(block.place("perms"), "`perms` is not a file mode", "write it as in \"0644\""),
    }
}

/// Respells a path so that it starts from the task's directory, where `alloc/` is the shared one.
fn path(text: String, block: &Block, name: &str) -> String {
    // These start from the allocation's directory.
    const TASK: &str = "\0task";
    let mut written = text.split('/').filter(|part| !matches!(*part, "" | ".")).peekable();
    let start = written.next_if(|part| part.starts_with("${NOMAD_") && part.ends_with("_DIR}"));
    let mut parts = Some(match start {
        Some("${NOMAD_TASK_DIR}") => vec![TASK, "local"],
        Some("${NOMAD_SECRETS_DIR}") => vec![TASK, "secrets"],
        Some("${NOMAD_ALLOC_DIR}") => vec!["alloc"],
        other => [TASK].into_iter().chain(other).collect(),
    });
    for part in written {
        parts = parts.and_then(|mut parts| {
            if part == ".." {
                parts.pop()?;
            } else {
                parts.push(part);
            }
            Some(parts)
        });
    }
    let inside = match parts.as_deref() {
        Some([TASK, "local" | "secrets" | "alloc", _, ..]) => {
            parts.map(|parts| parts[1..].join("/"))
        }
        Some(whole @ ["alloc", _, ..]) => Some(whole.join("/")),
        Some([TASK, "local" | "secrets" | "alloc"]) => None,
        // Nomad reads such a source from the host.
        Some([TASK, _, ..]) if name == "source" && text.starts_with('/') => None,
        Some([TASK, rest @ ..]) if !rest.is_empty() => Some(rest.join("/")),
        _ => None,
    };
    let inside = inside.ok_or_else(|| {
        let what = format!("the template {name} {}", quoted(&text));
        Problem::unsupported(
            block.place(name),
            what,
            "name a file in the task's directory, or under alloc/",
        )
    });
    block.or_report(inside).unwrap_or(text)
}
