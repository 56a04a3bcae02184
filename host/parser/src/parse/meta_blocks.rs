//! Hooks' blocks that are written as text in `meta`, since Nomad refuses blocks that it does not know.

use std::collections::BTreeMap;

use piton_spec::blocks::Level;
use serde_json::Value;

use super::owned::is_reserved;
use crate::error::{Problem, Result, refuse};
use crate::lang::{self, Content, Evaluator, Files, Item};

const KEY: &str = "piton_blocks";

/// Hooks own these too, but servers must see them to judge a job.
const NOMADS: [&str; 4] = ["artifact", "dispatch_payload", "service", "vault"];

/// Puts them beside the `meta` of a job, and of its groups and tasks.
pub fn unfold(parent: &mut Item) -> Result<()> {
    let (level, Content::Body(items)) = (&*parent.name, &mut parent.content) else { return Ok(()) };
    let level = match level {
        "job" => Level::Job,
        "group" => Level::Group,
        "task" => Level::Task,
        _ => return Ok(()),
    };
    items.iter_mut().try_for_each(unfold)?;
    let written: Vec<_> =
        items.iter_mut().filter(|it| it.name == "meta").filter_map(take).collect();
    for (at, text) in written {
        let within = |it: Problem| Problem::new(at, format!("in `{KEY}`: {}", it.cause), it.fix);
        for mut block in read(&text, level).map_err(within)? {
            move_to(&mut block, at);
            items.push(block);
        }
    }
    Ok(())
}

fn take(meta: &mut Item) -> Option<(usize, Value)> {
    match &mut meta.content {
        Content::Value(map) => Some((meta.at, map.as_object_mut()?.remove(KEY)?)),
        Content::Body(items) => {
            let item = items.remove(items.iter().position(|it| it.name == KEY)?);
            Some((item.at, lang::loose::to_value(item.content)))
        }
    }
}

fn read(text: &Value, level: Level) -> Result<Vec<Item>> {
    let Some(text) = text.as_str() else {
        refuse!(0, "it is not text", "write the blocks in a heredoc")
    };
    let (body, none) = (lang::parse(&format!("{text}\n"))?, BTreeMap::new());
    let mut evaluator =
        Evaluator::for_job(Files { given: Some(&none), base_dir: None, used: BTreeMap::new() });
    let items = evaluator.body(&body)?;
    if let Some((_, problem)) = evaluator.failures.pop() {
        return Err(problem);
    }
    for Item { name, content, .. } in &items {
        if matches!(content, Content::Value(_))
            || is_reserved(level, name)
            || NOMADS.contains(&&**name)
        {
            refuse!(0, "`{name}` is not a block of a user's hook", "write it in the job itself");
        }
    }
    Ok(items)
}

fn move_to(item: &mut Item, at: usize) {
    item.at = at;
    if let Content::Body(items) = &mut item.content {
        items.iter_mut().for_each(|inner| move_to(inner, at));
    }
}
