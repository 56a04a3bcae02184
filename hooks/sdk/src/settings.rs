//! Reads a hook's config and its blocks into the hook's own types.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_path_to_error::Segment;

use crate::{Error, Result, Validation, call};

/// Reads the `config` of this hook's block. An error names the field.
///
/// Give `T` `#[serde(deny_unknown_fields)]`, so that a misspelt setting is an error too.
pub fn config<T: DeserializeOwned>() -> Result<T> {
    parse_config(&call::config())
}

/// Does what [`config`] does with the given JSON, so that a test needs no agent.
pub fn parse_config<T: DeserializeOwned>(json: &str) -> Result<T> {
    // By way of a value, so that errors cite no line and column of a text that nobody wrote.
    let value: serde_json::Value = serde_json::from_str(json)?;
    serde_path_to_error::deserialize(value).map_err(|error| match error.path().iter().next() {
        Some(_) => Error::failed(format!("config.{}: {}", error.path(), error.inner())),
        None => Error::failed(format!("config: {}", error.inner())),
    })
}

/// For the `validate` point of a hook that has no settings.
pub fn no_config() -> Result {
    match call::config().strip_prefix("{\"").and_then(|rest| rest.split('"').next()) {
        Some(name) => Err(format!("config.{name}: this hook takes no settings").into()),
        None => Ok(()),
    }
}

impl Validation {
    /// Reads the block that is being checked, if it is not the config's turn. An error gets the line
    /// of the setting that it is about.
    pub fn parse_block<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let Some(block) = self.block() else { return Ok(None) };
        let value: serde_json::Value = serde_json::from_str(&block.body)?;
        serde_path_to_error::deserialize(value).map(Some).map_err(|error| {
            let path = error.path().iter().map(|segment| match segment {
                Segment::Seq { index } => index.to_string(),
                other => other.to_string(),
            });
            self.point_at(&Vec::from_iter(path));
            Error::failed(error)
        })
    }

    /// An error that gets the line of this setting of the block.
    pub fn refuse<T>(&self, setting: &str, message: impl fmt::Display) -> Result<T> {
        self.point_at(&[setting.to_owned()]);
        Err(Error::failed(message))
    }
}

/// An inner block that may be given once or several times. Mark its field `#[serde(default)]`.
#[derive(Debug, Clone, PartialEq)]
pub struct Repeated<T>(pub Vec<T>);

impl<T> Default for Repeated<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Repeated<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Blocks<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for Blocks<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a block")
            }

            fn visit_map<A: MapAccess<'de>>(self, one: A) -> Result<Vec<T>, A::Error> {
                Ok(vec![T::deserialize(MapAccessDeserializer::new(one))?])
            }

            fn visit_seq<A: SeqAccess<'de>>(self, all: A) -> Result<Vec<T>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(all))
            }
        }
        deserializer.deserialize_any(Blocks(PhantomData)).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Config {
        ids: Vec<u32>,
    }

    #[test]
    fn a_config_error_names_the_field() {
        let error = |json| parse_config::<Config>(json).unwrap_err().to_string();
        assert_eq!(
            error(r#"{"ids": [1, "x"]}"#),
            r#"config.ids[1]: invalid type: string "x", expected u32"#
        );
        assert_eq!(error(r#"{"id": 1}"#), "config.id: unknown field `id`, expected `ids`");
        assert_eq!(error("{}"), "config: missing field `ids`");
        assert_eq!(parse_config(r#"{"ids": [7]}"#), Ok(Config { ids: vec![7] }));
    }

    #[test]
    fn a_repeated_block_is_a_list_however_many_there_are() {
        let count = |json| parse_config::<Repeated<Config>>(json).map(|blocks| blocks.0.len());
        assert_eq!(
            (count(r#"{"ids": []}"#), count(r#"[{"ids": []}, {"ids": []}]"#)),
            (Ok(1), Ok(2))
        );
    }
}
