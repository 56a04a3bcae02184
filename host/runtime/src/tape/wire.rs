//! The host's values as a test case writes them. What a case leaves out is empty, zero or false.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::types::{Error, Retry};

/// Longer data is not recorded.
pub const MAX_DATA_BYTES: usize = 64 << 10;
const TOO_LONG: &str = "<too long to record>";

/// What a function returns, or its error.
pub type Outcome = Result<Value, Value>;

pub trait ToJson: Sync {
    fn to_json(&self) -> Value;
}

pub trait Wire: ToJson + Sized {
    fn from_json(json: Value) -> Result<Self, String>;
}

/// All that a function can give.
pub trait Answer: Sized {
    fn outcome(&self) -> Outcome;
    fn of(outcome: Outcome) -> Result<Self, String>;
}

impl<T: Wire> Answer for T {
    fn outcome(&self) -> Outcome {
        Ok(self.to_json())
    }

    fn of(outcome: Outcome) -> Result<Self, String> {
        T::from_json(outcome.map_err(|_| "this function cannot fail")?)
    }
}

impl<T: Wire, E: Wire> Answer for Result<T, E> {
    fn outcome(&self) -> Outcome {
        self.as_ref().map(T::to_json).map_err(E::to_json)
    }

    fn of(outcome: Outcome) -> Result<Self, String> {
        outcome.map_or_else(|error| E::from_json(error).map(Err), |it| T::from_json(it).map(Ok))
    }
}

fn plain<T: DeserializeOwned + Default>(json: Value) -> Result<T, String> {
    let read = serde_json::from_value::<Option<T>>(json);
    read.map(Option::unwrap_or_default).map_err(|error| error.to_string())
}

macro_rules! plain {
    ($($type:ty),*) => {$(
        impl ToJson for $type {
            fn to_json(&self) -> Value {
                json!(self)
            }
        }

        impl Wire for $type {
            fn from_json(json: Value) -> Result<Self, String> {
                plain(json)
            }
        }
    )*};
}

plain!((), bool, u16, u32, u64, i32, (u32, u32), Value);

impl ToJson for &str {
    fn to_json(&self) -> Value {
        json!(self)
    }
}

impl ToJson for String {
    fn to_json(&self) -> Value {
        json!(self)
    }
}

/// Any other value stands for its JSON.
impl Wire for String {
    fn from_json(json: Value) -> Result<Self, String> {
        Ok(match json {
            Value::String(text) => text,
            Value::Null => Self::new(),
            other => other.to_string(),
        })
    }
}

impl ToJson for Vec<u8> {
    fn to_json(&self) -> Value {
        data(self)
    }
}

impl Wire for Vec<u8> {
    fn from_json(json: Value) -> Result<Self, String> {
        match base64_in(&json) {
            Some(text) => {
                STANDARD.decode(text).map_err(|error| format!("its base64 is wrong: {error}"))
            }
            None => String::from_json(json).map(String::into_bytes),
        }
    }
}

/// Text where it is that, and otherwise `{ base64 = "…" }`.
pub fn data(bytes: &[u8]) -> Value {
    if bytes.len() > MAX_DATA_BYTES {
        return TOO_LONG.into();
    }
    str::from_utf8(bytes).map_or_else(|_| json!({ "base64": STANDARD.encode(bytes) }), Value::from)
}

pub fn base64_in(json: &Value) -> Option<&str> {
    json.as_object().filter(|fields| fields.len() == 1)?.get("base64")?.as_str()
}

impl<T: ToJson> ToJson for Option<T> {
    fn to_json(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::to_json)
    }
}

impl<T: Wire> Wire for Option<T> {
    fn from_json(json: Value) -> Result<Self, String> {
        (!json.is_null()).then(|| T::from_json(json)).transpose()
    }
}

impl<T: ToJson> ToJson for Vec<T> {
    fn to_json(&self) -> Value {
        self.iter().map(T::to_json).collect()
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn from_json(json: Value) -> Result<Self, String> {
        plain::<Vec<Value>>(json)?.into_iter().map(T::from_json).collect()
    }
}

impl<T: ToJson> ToJson for Vec<(String, T)> {
    fn to_json(&self) -> Value {
        self.iter().map(|(name, value)| (name, value.to_json())).collect()
    }
}

impl<T: Wire> Wire for Vec<(String, T)> {
    fn from_json(json: Value) -> Result<Self, String> {
        let fields = fields(json)?.into_iter();
        fields.map(|(name, value)| Ok((name, T::from_json(value)?))).collect()
    }
}

pub fn fields(json: Value) -> Result<serde_json::Map<String, Value>, String> {
    plain(json)
}

/// The name and the value of a variant's case. Text alone is the first case's.
pub fn case(json: Value, first: &str) -> (String, Value) {
    match json {
        Value::Object(fields) if fields.len() == 1 => fields.into_iter().next().unwrap_or_default(),
        Value::String(_) => (first.into(), json),
        _ => Default::default(),
    }
}

/// Makes a struct an object with these fields.
macro_rules! record {
    ($type:ty { $($field:ident),* }) => {
        impl $crate::tape::wire::ToJson for $type {
            fn to_json(&self) -> serde_json::Value {
                let fields = [$((stringify!($field), $crate::tape::wire::ToJson::to_json(&self.$field))),*];
                fields.into_iter().collect()
            }
        }

        impl $crate::tape::wire::Wire for $type {
            fn from_json(json: serde_json::Value) -> Result<Self, String> {
                let mut fields = $crate::tape::wire::fields(json)?;
                let read = Self {$(
                    $field: $crate::tape::wire::Wire::from_json(fields.remove(stringify!($field)).unwrap_or_default())
                        .map_err(|why| format!("`{}`: {why}", stringify!($field)))?
                ),*};
                match fields.keys().next() {
                    Some(name) => Err(format!("it has no `{name}`, only {}", stringify!($($field),*))),
                    None => Ok(read),
                }
            }
        }
    };
}

/// Makes an enum one of these names.
macro_rules! names {
    ($type:ty { $($case:ident = $name:literal),* }) => {
        impl $crate::tape::wire::ToJson for $type {
            fn to_json(&self) -> serde_json::Value {
                match self { $(Self::$case => $name.into()),* }
            }
        }

        impl $crate::tape::wire::Wire for $type {
            fn from_json(json: serde_json::Value) -> Result<Self, String> {
                match json.as_str() {
                    $(Some($name) => Ok(Self::$case),)*
                    _ => Err(format!("use one of {}", stringify!($($name),*))),
                }
            }
        }
    };
}

pub(crate) use {names, record};

record!(Retry { reason, delay_ms });

impl ToJson for Error {
    fn to_json(&self) -> Value {
        match self {
            Self::Failed(why) => json!(why),
            Self::Recoverable(why) => json!({ "recoverable": why }),
            Self::Retry(retry) => json!({ "retry": retry.to_json() }),
        }
    }
}

impl Wire for Error {
    fn from_json(json: Value) -> Result<Self, String> {
        let (name, value) = case(json, "failed");
        match &*name {
            "failed" => Wire::from_json(value).map(Self::Failed),
            "recoverable" => Wire::from_json(value).map(Self::Recoverable),
            "retry" => Wire::from_json(value).map(Self::Retry),
            _ => {
                Err("an error is text, { recoverable = TEXT } or { retry = { reason = TEXT } }"
                    .into())
            }
        }
    }
}
