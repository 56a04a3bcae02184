//! HCL's conversions between values. No message here repeats a value, which may be a secret.

use serde_json::{Map, Value};

pub type Object = Map<String, Value>;

/// Above this, not every whole number is an `f64`.
const MAX_EXACT: f64 = 9_007_199_254_740_992.0;

/// A value of the wrong type.
#[derive(Debug, thiserror::Error)]
#[error("expected {expected}, not {found}")]
pub struct Mismatch {
    pub expected: &'static str,
    pub found: &'static str,
}

impl From<Mismatch> for String {
    fn from(mismatch: Mismatch) -> Self {
        mismatch.to_string()
    }
}

pub fn mismatch(expected: &'static str, value: &Value) -> Mismatch {
    let found = match value {
        Value::Null => "null",
        Value::Bool(_) => "a bool",
        Value::Number(number) if number.is_f64() => "a fraction",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    };
    Mismatch { expected, found }
}

pub fn text(value: &Value) -> Result<String, Mismatch> {
    match value {
        Value::String(text) => Ok(text.clone()),
        Value::Number(number) if number.is_f64() => Ok(float(value)?.to_string()),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        _ => Err(mismatch("a string", value)),
    }
}

pub fn boolean(value: &Value) -> Result<bool, Mismatch> {
    (value.as_bool().or_else(|| value.as_str()?.parse().ok()))
        .ok_or_else(|| mismatch("true or false", value))
}

pub fn float(value: &Value) -> Result<f64, Mismatch> {
    (value.as_f64().or_else(|| value.as_str()?.parse().ok()))
        .filter(|number| number.is_finite())
        .ok_or_else(|| mismatch("a number", value))
}

pub fn integer(value: &Value) -> Result<i64, Mismatch> {
    (value.as_i64().or_else(|| value.as_str()?.parse().ok()))
        .ok_or_else(|| mismatch("a whole number", value))
}

pub fn list(value: &Value) -> Result<&[Value], Mismatch> {
    value.as_array().map(Vec::as_slice).ok_or_else(|| mismatch("a list", value))
}

pub fn object(value: &Value) -> Result<&Object, Mismatch> {
    value.as_object().ok_or_else(|| mismatch("a map", value))
}

/// HCL has one type of number, so a whole result must equal the integer that it is.
#[expect(clippy::cast_possible_truncation, reason = "the number is whole and in range")]
pub fn number(number: f64) -> Result<Value, String> {
    if !number.is_finite() {
        Err("the result is not a finite number".into())
    } else if number.fract() == 0.0 && number.abs() <= MAX_EXACT {
        Ok((number as i64).into())
    } else {
        Ok(number.into())
    }
}

/// A number, from a number or from a string that spells one.
pub fn to_number(value: &Value) -> Result<Value, String> {
    integer(value).map(Value::from).or_else(|_| number(float(value)?))
}

/// Sets are lists that are sorted and hold nothing twice.
pub fn set(mut items: Vec<Value>) -> Value {
    items.sort_by_cached_key(|item| {
        (item.as_i64(), item.as_str().map_or_else(|| item.to_string(), String::from))
    });
    items.dedup();
    items.into()
}
