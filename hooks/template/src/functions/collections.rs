//! Functions over lists, maps and strings as sequences.

use super::numbers;
use crate::value::{Result, Value};

const MAX_LOOP_ROUNDS: i64 = 100_000;

pub fn length(value: &Value) -> Result {
    size(value).map(Value::count)
}

fn size(value: &Value) -> Result<usize> {
    match value {
        Value::String(bytes) => Ok(bytes.len()),
        Value::List(items) => Ok(items.len()),
        Value::Map(map) => Ok(map.entries.len()),
        other => other.unexpected("a string, a list or a map"),
    }
}

pub fn index(value: Value, key: &Value) -> Result {
    let length = size(&value)?;
    let found = match &value {
        Value::Map(map) => Some(map.entries.get(key.text()?).unwrap_or(&map.zero).clone()),
        Value::List(items) => items.get(position(key)?).cloned(),
        _ => value.bytes()?.get(position(key)?).map(|byte| Value::Int((*byte).into())),
    };
    found.ok_or_else(|| format!("the index is out of range for a length of {length}"))
}

pub fn slice(value: &Value, start: Option<&Value>, end: Option<&Value>) -> Result {
    let length = size(value)?;
    let range = start.map_or(Ok(0), position)?..end.map_or(Ok(length), position)?;
    let part = match value {
        Value::List(items) => items.get(range).map(|items| Value::List(items.into())),
        _ => value.bytes()?.get(range).map(Value::string),
    };
    part.ok_or_else(|| format!("the bounds are out of range for a length of {length}"))
}

fn position(value: &Value) -> Result<usize> {
    Ok(value.int()?.try_into().unwrap_or(usize::MAX))
}

/// `loop END` or `loop START END`. A bound may be a string, since variables are.
pub fn sequence(arguments: &[Value]) -> Result {
    let bound =
        |value: &Value| value.int().or_else(|_| numbers::parse(value.text()?, "an integer"));
    let (start, end) = match arguments {
        [start, end] => (bound(start)?, bound(end)?),
        _ => (0, bound(&arguments[0])?),
    };
    if end.saturating_sub(start) > MAX_LOOP_ROUNDS {
        return Err(format!("it makes at most {MAX_LOOP_ROUNDS} rounds"));
    }
    Ok(Value::List((start..end).map(Value::Int).collect()))
}

/// Whether a list has this item, or a string this part.
pub fn holds(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::List(items), Value::Int(_) | Value::Float(_) | Value::String(_)) => {
            items.contains(part)
        }
        (Value::String(whole), Value::String(part)) => {
            part.is_empty() || whole.windows(part.len()).any(|window| window == &**part)
        }
        _ => false,
    }
}

/// How many of the parts `whole` holds, and how many there are.
pub fn count_in(parts: &Value, whole: &Value) -> Result<(usize, usize)> {
    let parts = parts.list()?;
    Ok((parts.iter().filter(|part| holds(whole, part)).count(), parts.len()))
}
