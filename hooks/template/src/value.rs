//! The data that templates work on.

use std::collections::BTreeMap;
use std::rc::Rc;

/// A failure's cause. The evaluator adds the line.
pub type Result<T = Value> = std::result::Result<T, String>;

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    /// `nil`, JSON's `null`, or a missing key.
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// As in Go, a string is any bytes: `base64Decode` is how a job writes a binary file.
    String(Rc<[u8]>),
    List(Rc<[Value]>),
    Map(Rc<Map>),
}

#[derive(Debug, PartialEq)]
pub struct Map {
    pub entries: BTreeMap<String, Value>,
    /// What a missing key gives: the empty string in a map of strings, and otherwise nil.
    pub zero: Value,
    /// What a field gives that is no key, as a Go method does.
    pub methods: BTreeMap<String, Value>,
}

impl Map {
    pub fn of(entries: BTreeMap<String, Value>, zero: Value) -> Value {
        Value::Map(Rc::new(Self { entries, zero, methods: BTreeMap::new() }))
    }
}

/// Whole numbers stay whole, as in Go's own types.
impl From<serde_json::Value> for Value {
    fn from(json: serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Self::Nil,
            Json::Bool(value) => Self::Bool(value),
            Json::Number(number) => number
                .as_i64()
                .map(Self::Int)
                .or(number.as_f64().map(Self::Float))
                .unwrap_or(Self::Nil),
            Json::String(text) => Self::string(text),
            Json::Array(items) => Self::List(items.into_iter().map(Self::from).collect()),
            Json::Object(object) => {
                Map::of(object.into_iter().map(|(key, it)| (key, it.into())).collect(), Self::Nil)
            }
        }
    }
}

impl Value {
    pub fn string(bytes: impl AsRef<[u8]>) -> Self {
        Self::String(bytes.as_ref().into())
    }

    pub fn count(count: usize) -> Self {
        Self::Int(count.try_into().unwrap_or(i64::MAX))
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::Nil => false,
            Self::Bool(value) => *value,
            Self::Int(value) => *value != 0,
            Self::Float(value) => *value != 0.0,
            Self::String(bytes) => !bytes.is_empty(),
            Self::List(items) => !items.is_empty(),
            Self::Map(map) => !map.entries.is_empty(),
        }
    }

    /// The type's name, as Go prints it where it has one.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Nil => "nil",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Float(_) => "float64",
            Self::String(_) => "string",
            Self::List(_) => "list",
            Self::Map(_) => "map",
        }
    }

    pub fn unexpected<T>(&self, wanted: &str) -> Result<T> {
        Err(format!("expected {wanted}, found {}", self.kind()))
    }

    pub fn bytes(&self) -> Result<&[u8]> {
        match self {
            Self::String(bytes) => Ok(bytes),
            _ => self.unexpected("a string"),
        }
    }

    pub fn text(&self) -> Result<&str> {
        str::from_utf8(self.bytes()?).map_err(|_| "expected text, found binary data".to_owned())
    }

    pub fn int(&self) -> Result<i64> {
        match self {
            Self::Int(value) => Ok(*value),
            _ => self.unexpected("an int"),
        }
    }

    pub fn list(&self) -> Result<&[Value]> {
        match self {
            Self::List(items) => Ok(items),
            _ => self.unexpected("a list"),
        }
    }
}
