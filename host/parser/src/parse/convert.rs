//! From a setting's value to the type of its field.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;
use piton_spec::id::{
    ExternalId, GroupName, HookName, InvalidId, JobId, Namespace, PluginId, TaskName, VolumeId,
};
use piton_spec::secret::Secret;
use piton_spec::units::{self, UnitError};
use piton_spec::{config, hook, job, signal, volume};
use serde_json::Value;
use strum::VariantNames;

use crate::error::{Problem, one_of, quoted};
use crate::lang::value::{self, Mismatch};

/// Why a value does not fit, before it is known whose value it is.
pub struct Invalid {
    cause: String,
    fix: String,
}

impl Invalid {
    pub fn new(cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause: cause.into(), fix: fix.into() }
    }

    pub fn at(self, at: usize, name: &str) -> Problem {
        Problem::new(at, format!("invalid `{name}`: {}", self.cause), self.fix)
    }
}

impl From<Mismatch> for Invalid {
    fn from(Mismatch { expected, found }: Mismatch) -> Self {
        Self::new(format!("it is {found}"), format!("use {expected}"))
    }
}

impl From<UnitError> for Invalid {
    fn from(UnitError { cause, fix }: UnitError) -> Self {
        Self::new(cause, fix)
    }
}

impl From<InvalidId> for Invalid {
    fn from(InvalidId { kind, text, rule }: InvalidId) -> Self {
        Self::new(format!("{} is not a valid {kind}", quoted(&text)), rule)
    }
}

pub trait FromValue: Sized {
    fn from_value(value: &Value) -> Result<Self, Invalid>;

    /// What to show after `name = ` when the setting is missing.
    fn example() -> String {
        "\"…\"".into()
    }
}

impl FromValue for String {
    fn from_value(value: &Value) -> Result<Self, Invalid> {
        match value::text(value)? {
            text if text.contains('\0') => {
                Err(Invalid::new("it holds a NUL character", "remove it"))
            }
            text => Ok(text),
        }
    }
}

impl FromValue for bool {
    fn from_value(value: &Value) -> Result<Self, Invalid> {
        Ok(value::boolean(value)?)
    }
}

impl FromValue for i64 {
    fn from_value(value: &Value) -> Result<Self, Invalid> {
        Ok(value::integer(value)?)
    }
}

impl<T: FromValue> FromValue for Vec<T> {
    fn from_value(value: &Value) -> Result<Self, Invalid> {
        let item = |(index, item)| {
            T::from_value(item).map_err(|Invalid { cause, fix }| {
                Invalid::new(format!("at index {index}, {cause}"), fix)
            })
        };
        value::list(value)?.iter().enumerate().map(item).collect()
    }
}

/// Marks an enum that `keywords!` declared, and that a setting holds.
pub trait Keyword: FromStr + VariantNames {}

impl<K: Keyword> FromValue for K {
    fn from_value(value: &Value) -> Result<Self, Invalid> {
        let word = String::from_value(value)?;
        let cause = || format!("{} is not supported", quoted(&word));
        word.parse().map_err(|_| Invalid::new(cause(), one_of(&word, K::VARIANTS)))
    }

    fn example() -> String {
        format!("\"{}\"", K::VARIANTS.join("\" | \""))
    }
}

impl Keyword for config::LogFormat {}
impl Keyword for config::LogLevel {}
impl Keyword for hook::Access {}
impl Keyword for hook::OnFailure {}
impl Keyword for job::DelayFunction {}
impl Keyword for job::JobKind {}
impl Keyword for job::LifecycleHook {}
impl Keyword for job::Operator {}
impl Keyword for job::PluginKind {}
impl Keyword for job::Propagation {}
impl Keyword for job::RestartMode {}
impl Keyword for piton_spec::launcher::PayloadRule {}
impl Keyword for piton_spec::update::HealthCheck {}
impl Keyword for volume::AccessMode {}
impl Keyword for volume::AttachmentMode {}

/// A list, where one string stands for a list of one.
#[derive(Default)]
pub struct Strings(pub Vec<String>);

impl FromValue for Strings {
    fn from_value(value: &Value) -> Result<Self, Invalid> {
        match value {
            Value::String(_) => Ok(Self(vec![String::from_value(value)?])),
            _ => Vec::from_value(value).map(Self),
        }
    }
}

/// A size with a unit.
#[derive(Default)]
pub struct Bytes(pub u64);

pub struct Signal(pub i32);

macro_rules! from_text {
    ($($target:ty: $convert:expr;)*) => {$(
        impl FromValue for $target {
            fn from_value(value: &Value) -> Result<Self, Invalid> {
                let convert: fn(String) -> Result<Self, Invalid> = $convert;
                convert(String::from_value(value)?)
            }
        }
    )*};
}

from_text! {
    Secret: |text| Ok(Secret::new(text));
    Duration: |text| Ok(units::parse_duration(&text)?);
    Bytes: |text| Ok(Bytes(units::parse_bytes(&text)?));
    Signal: |text| signal::parse(&text).map(Signal).map_err(|_| not_a("a signal", &text, signal::FIX));
    IpAddr: |text| text.parse().map_err(|_| not_a("an IP address", &text, "write it as in \"10.0.0.5\""));
    IpNet: |text| text.parse().map_err(|_| not_a("a range of addresses", &text, "write it as in \"10.0.0.0/8\""));
    SocketAddr: |text| text.parse().map_err(|_| {
        not_a("an IP address and port", &text, "write it as in \"127.0.0.1:9464\"")
    });
    Namespace: |text| Ok(Self::new(text)?);
    JobId: |text| Ok(Self::new(text)?);
    GroupName: |text| Ok(Self::new(text)?);
    TaskName: |text| Ok(Self::new(text)?);
    VolumeId: |text| Ok(Self::new(text)?);
    ExternalId: |text| Ok(Self::new(text)?);
    PluginId: |text| Ok(Self::new(text)?);
    HookName: |text| Ok(Self::new(text)?);
}

fn not_a(kind: &str, text: &str, fix: &str) -> Invalid {
    Invalid::new(format!("{} is not {kind}", quoted(text)), fix)
}
