//! A case's `stub` blocks, and a call's `called` list.

use serde_json::{Map, Value};

use super::json;
use crate::cases::{Pattern, Stub, StubSyntax};
use crate::error::{Result, quoted, refuse, suggest};
use crate::parse::block::Block;

pub fn read_all(block: &mut Block, syntax: &[StubSyntax]) -> Result<Vec<Stub>> {
    block.each("stub", |block| read(block, syntax))
}

fn read(block: &mut Block, syntax: &[StubSyntax]) -> Result<Stub> {
    let function = block.label()?;
    let arguments = match json(block, "when")? {
        Some(Value::Object(arguments)) => arguments,
        None => Map::new(),
        Some(_) => {
            refuse!(block.place("when"), "`when` is not a map", "write `when = {{ NAME = VALUE }}`")
        }
    };
    let when = pattern(block.at, function, arguments, &Vec::from_iter(syntax))?;
    let outcome = match (json(block, "returns")?, json(block, "error")?, block.or_default("hangs")?)
    {
        (returns, None, false) => Some(Ok(returns.unwrap_or_default())),
        (None, Some(error), false) => Some(Err(error)),
        (None, None, true) => None,
        _ => {
            refuse!(block.at, "a stub has one answer", "keep one of `returns`, `error` and `hangs`")
        }
    };
    Ok(Stub { when, outcome, times: block.number("times", 1..=u32::MAX)? })
}

pub fn called(block: &mut Block, syntax: &[StubSyntax]) -> Result<Option<Vec<Pattern>>> {
    let Some(list) = json(block, "called")? else { return Ok(None) };
    let (at, effects) =
        (block.place("called"), Vec::from_iter(syntax.iter().filter(|it| it.is_effect)));
    let read = |item| match item {
        Value::String(function) => pattern(at, function, Map::new(), &effects),
        Value::Object(mut arguments)
            if let Some(Value::String(function)) = arguments.get("function").cloned() =>
        {
            arguments.remove("function");
            pattern(at, function, arguments, &effects)
        }
        _ => refuse!(
            at,
            "an entry of `called` names no function",
            "write \"NAME\", or `{{ function = \"NAME\", … }}`"
        ),
    };
    let Value::Array(list) = list else {
        refuse!(at, "`called` is not a list", "put it in `[…]`")
    };
    list.into_iter().map(read).collect::<Result<_>>().map(Some)
}

fn pattern(
    at: usize,
    function: String,
    arguments: Map<String, Value>,
    known: &[&StubSyntax],
) -> Result<Pattern> {
    let name = quoted(&function);
    match known.iter().find(|it| it.function == function) {
        Some(StubSyntax { arguments: taken, .. }) => {
            if let Some(other) = arguments.keys().find(|it| !taken.contains(&it.as_str())) {
                let taken = if taken.is_empty() { "none".into() } else { taken.join(", ") };
                let other = quoted(other);
                refuse!(at, "{name} has no argument {other}", "it has {taken}");
            }
        }
        // Only the hook's own type tells what an embedder's function takes.
        None if function.contains(':')
            && function.contains('.')
            && !function.contains('@')
            && !function.starts_with("piton:") => {}
        None => {
            let otherwise = "see docs/hook-testing.md, and write an embedder's as in \"acme:keys/service.fetch\"";
            let fix = suggest(&function, known.iter().map(|it| it.function), otherwise);
            refuse!(at, "there is no function {name} here", "{fix}");
        }
    }
    Ok(Pattern { function, arguments })
}
