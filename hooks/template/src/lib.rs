//! Renders a task's `template` blocks, in Go's template language: before each start, and again when
//! what they read changes.

mod env_file;
mod functions;
mod language;
mod live;
mod render;
mod sources;
mod validate;
mod value;
mod written;

use std::path::Path;

use piton_hook::{Result, Task, task_env};

use render::{Rendered, Template};
use sources::{Env, Sources};
use written::Written;

piton_hook::export!(validate = validate::run, prestart = prestart, tick = live::tick);

fn prestart(task: &Task) -> Result {
    // Read once, so that no template depends on the variables that another one sets.
    let mut env = Env::default();
    for task_env::Variable { name, value, secret } in task_env::read()? {
        match (secret, value) {
            (false, Some(value)) => _ = env.plain.insert(name, value),
            (_, value) => _ = env.secret.insert(name, value),
        }
    }
    let (sources, mut written, mut start) =
        (Sources::new(task, &env), Written::load(task), live::Start::default());
    for (number, template) in Template::all(task)?.iter().enumerate() {
        let rendered = template.blamed(template.render(task, &sources))?;
        template.blamed(deliver(template, &rendered, &mut written))?;
        start.note(number, template, &rendered);
    }
    written.save()?;
    let refresh_ms = sources.refresh_ms.get();
    start.save(task, env, refresh_ms)
}

fn deliver(template: &Template, rendered: &Rendered, written: &mut Written) -> Result {
    // Not even a secret's digest may be stored, and a tick may have rewritten a live template.
    let is_plain = !rendered.is_secret && rendered.inputs.is_none();
    if !(is_plain && written.note(&rendered.bytes) && Path::new(&template.path).exists()) {
        template.write(&rendered.bytes)?;
    }
    if template.block.env {
        let set = if rendered.is_secret { task_env::set_secret } else { task_env::set };
        for (name, value) in env_file::parse(str::from_utf8(&rendered.bytes)?)? {
            set(&name, &value)?;
        }
    }
    Ok(())
}
