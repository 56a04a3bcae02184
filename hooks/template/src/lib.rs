//! Renders a task's `template` blocks before each start, in Go's template language.

mod env_file;
mod functions;
mod language;
mod paths;
mod value;
mod written;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use piton_hook::spec::Template;
use piton_hook::{Result, Task, task_env};
use piton_hook_common::file::{self, Access};

use language::Options;
use written::Written;

piton_hook::export!(validate = |_| piton_hook::no_config(), prestart = prestart);

const MAX_SOURCE_BYTES: u64 = 1 << 20;

/// Stands for a cause, which may quote the source.
const SECRET_CAUSE: &str = "it cannot be rendered, and the cause is hidden since the source is under \
    secrets/; check that line's actions, or choose delimiters that it does not hold";

fn prestart(task: &Task) -> Result {
    let templates = task.spec().templates();
    if templates.is_empty() {
        return Ok(());
    }
    // Read once, so that no template depends on the variables that another one sets.
    let variables: BTreeMap<String, String> = task.env().into_iter().collect();
    let env = |name: &str| variables.get(name).cloned().or_else(|| node_fact(task, name));
    let mut written = Written::load(task);
    for template in &templates {
        render(task, template, &env, &mut written).map_err(|error| {
            error.context(format_args!("template {:?}", template.destination()))
        })?;
    }
    written.save()
}

fn node_fact(task: &Task, name: &str) -> Option<String> {
    let is_fact = ["attr.", "meta.", "node."].iter().any(|prefix| name.starts_with(prefix));
    if !is_fact || name.contains(['{', '}']) {
        return None;
    }
    let reference = format!("${{{name}}}");
    Some(task.expand(&reference)).filter(|value| *value != reference)
}

fn render(
    task: &Task,
    template: &Template,
    env: &dyn Fn(&str) -> Option<String>,
    written: &mut Written,
) -> Result {
    let resolve = |written: String| paths::resolve(&written, |text| task.expand(text));
    let destination = resolve(template.destination())?;
    let source = template.source().map(resolve).transpose()?;
    let text = match &source {
        Some(path) => {
            read(path).map_err(|error| error.context(format_args!("cannot read {path}")))?
        }
        None => template.data().unwrap_or_default(),
    };
    // Only a file can bring in anything that the job does not already show.
    let is_secret = source.is_some_and(|path| path.starts_with("/secrets/"));

    let (open, close) = template.delimiters();
    let strict = template.error_on_missing_key();
    let output = language::render(&text, &Options { open: &open, close: &close, strict, env })
        .map_err(|error| match is_secret {
            true => format!("line {}: {SECRET_CAUSE}", error.line),
            false => error.to_string(),
        })?;

    let access = Access { mode: template.perms(), uid: template.uid(), gid: template.gid() };
    // A secret is fetched anew for each start, and not even its digest may be stored.
    let is_there = !is_secret && written.note(&output) && Path::new(&destination).exists();
    if !is_there {
        file::replace(&destination, &output, access)?;
    }

    if template.env() {
        let set = if is_secret { task_env::set_secret } else { task_env::set };
        for (name, value) in env_file::parse(&String::from_utf8(output)?)? {
            set(&name, &value)?;
        }
    }
    Ok(())
}

fn read(path: &str) -> Result<String> {
    let mut bytes = Vec::new();
    let length = File::open(path)?.take(MAX_SOURCE_BYTES + 1).read_to_end(&mut bytes)?;
    if length as u64 > MAX_SOURCE_BYTES {
        return Err(format!("it is longer than {MAX_SOURCE_BYTES} bytes").into());
    }
    Ok(String::from_utf8(bytes)?)
}
