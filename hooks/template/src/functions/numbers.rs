//! Comparison, arithmetic, and reading numbers from text.

use std::str::FromStr;

use crate::value::{Result, Value};

pub fn is_equal(left: &Value, right: &Value) -> Result<bool> {
    match (left, right) {
        (Value::Nil, _) | (_, Value::Nil) => Ok(left == right),
        (Value::List(_) | Value::Map(_), _) => incomparable(left, right),
        _ if left.kind() == right.kind() => Ok(left == right),
        _ => incomparable(left, right),
    }
}

pub fn equals_any(value: &Value, others: &[Value]) -> Result<bool> {
    others.iter().try_fold(false, |found, other| Ok(found || is_equal(value, other)?))
}

pub fn is_less(left: &Value, right: &Value) -> Result<bool> {
    match (left, right) {
        (Value::Int(left), Value::Int(right)) => Ok(left < right),
        (Value::Float(left), Value::Float(right)) => Ok(left < right),
        (Value::String(left), Value::String(right)) => Ok(left < right),
        _ => incomparable(left, right),
    }
}

fn incomparable(left: &Value, right: &Value) -> Result<bool> {
    Err(format!("cannot compare {} with {}", left.kind(), right.kind()))
}

/// The second argument is the left operand, so that `5 | subtract 2` is 3.
pub fn arithmetic(
    arguments: &[Value],
    on_ints: fn(i64, i64) -> Option<i64>,
    on_floats: fn(f64, f64) -> f64,
) -> Result {
    let float = |value: &Value| match value {
        Value::Int(int) => Ok(*int as f64),
        Value::Float(float) => Ok(*float),
        other => other.unexpected("a number"),
    };
    match (&arguments[1], &arguments[0]) {
        (Value::Int(left), Value::Int(right)) => checked(on_ints(*left, *right)),
        (left, right) => Ok(Value::Float(on_floats(float(left)?, float(right)?))),
    }
}

pub fn checked(result: Option<i64>) -> Result {
    result.map(Value::Int).ok_or_else(|| "division by zero, or a result beyond 64 bits".to_owned())
}

/// The empty string is zero, so that a variable may be unset.
pub fn parse<T: FromStr + Default>(text: &str, wanted: &str) -> Result<T> {
    if text.is_empty() {
        return Ok(T::default());
    }
    text.parse().map_err(|_| format!("{text:?} is not {wanted}"))
}

pub fn parse_unsigned(text: &str) -> Result<i64> {
    let wanted = "an integer from 0 to 2^63 - 1";
    parse::<u64>(text, wanted)?.try_into().map_err(|_| format!("{text:?} is not {wanted}"))
}

pub fn parse_bool(text: &str) -> Result<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Ok(true),
        "" | "0" | "f" | "F" | "false" | "False" | "FALSE" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}
