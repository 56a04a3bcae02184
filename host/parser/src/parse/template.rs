//! A task's `template` blocks.

use std::collections::BTreeSet;
use std::time::Duration;

use piton_spec::job::Template;
use piton_spec::keywords;

use super::block::Block;
use super::convert::Signal;
use crate::error::{Problem, Result, quoted, refuse};

keywords! {
    /// What Nomad does when a template's result changes. Here none changes while its task runs.
    ChangeMode { Noop = "noop", Restart = "restart", Signal = "signal", Script = "script" }
}

impl super::convert::Keyword for ChangeMode {}

/// Each directory that a template may use, and the ways that job files spell it.
const DIRECTORIES: [(&str, &[&str]); 3] = [
    ("local", &["local", "${NOMAD_TASK_DIR}"]),
    ("secrets", &["secrets", "${NOMAD_SECRETS_DIR}"]),
    ("alloc", &["alloc", "../alloc", "${NOMAD_ALLOC_DIR}"]),
];

/// The highest user or group id. The one above it means "no change" to the kernel.
const MAX_OWNER: u32 = u32::MAX - 1;

pub fn all(task: &mut Block) -> Result<Vec<Template>> {
    let mut taken = BTreeSet::new();
    task.each("template", |block| {
        let template = read(block)?;
        if !taken.insert(template.destination.clone()) {
            let (at, shown) = (block.place("destination"), quoted(&template.destination));
            refuse!(at, "two templates write {shown}", "give each its own destination");
        }
        Ok(template)
    })
}

fn read(block: &mut Block) -> Result<Template> {
    // These say how to react to a change, so with no changes they are all kept to.
    block.get::<ChangeMode>("change_mode")?;
    block.get::<Signal>("change_signal")?;
    block.get::<Duration>("splay")?;
    block.get::<Duration>("vault_grace")?;
    block.get::<bool>("once")?;
    block.one("wait", |block| Ok(block.rest()))?;
    block.one("change_script", |block| {
        if block.or_default("run_on_first_render")? {
            let at = block.place("run_on_first_render");
            return Err(Problem::unsupported(at, "`run_on_first_render`", "use a poststart task"));
        }
        Ok(block.rest())
    })?;

    let mut delimiter = |name, default: &str| -> Result<String> {
        Ok(block.get(name)?.filter(|text: &String| !text.is_empty()).unwrap_or(default.into()))
    };
    let template = Template {
        left_delimiter: delimiter("left_delimiter", "{{")?,
        right_delimiter: delimiter("right_delimiter", "}}")?,
        data: block.get::<String>("data")?.map(Into::into),
        source: block.get("source")?.map(|text| path(text, block, "source")).transpose()?,
        destination: path(block.require("destination")?, block, "destination")?,
        env: block.or_default("env")?,
        perms: perms(block)?,
        uid: block.number("uid", 0..=MAX_OWNER)?,
        gid: block.number("gid", 0..=MAX_OWNER)?,
        error_on_missing_key: block.or_default("error_on_missing_key")?,
    };
    block.finish()?;
    if template.data.is_some() == template.source.is_some() {
        refuse!(block.at, "a template needs either `data` or `source`", "set exactly one of them");
    }
    Ok(template)
}

fn perms(block: &mut Block) -> Result<u32> {
    let Some(text) = block.get::<String>("perms")? else { return Ok(0o644) };
    match u32::from_str_radix(&text, 8) {
        Ok(mode) if mode <= 0o7777 => Ok(mode),
        _ => refuse!(block.place("perms"), "`perms` is not a file mode", "write it as in \"0644\""),
    }
}

/// Respells a path so that it starts with `local/`, `secrets/` or `alloc/`.
fn path(text: String, block: &Block, name: &str) -> Result<String> {
    let at = block.place(name);
    let parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let tidy = parts.join("/");
    let inside = DIRECTORIES.iter().find_map(|(directory, spellings)| {
        let rest =
            spellings.iter().find_map(|start| tidy.strip_prefix(start)?.strip_prefix('/'))?;
        (!rest.split('/').any(|part| part == "..")).then(|| format!("{directory}/{rest}"))
    });
    inside.ok_or_else(|| {
        let what = format!("the template {name} {}", quoted(&text));
        Problem::unsupported(at, what, "name a file under local/, secrets/ or alloc/, without `..`")
    })
}
