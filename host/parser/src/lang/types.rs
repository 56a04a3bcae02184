//! The `type` of a variable.

use std::collections::BTreeMap;

use hcl_edit::expr::{Expression, ObjectKey};
use serde_json::Value;

use super::position;
use super::value::{self, Object};
use crate::error::{Problem, Result, quoted};

#[derive(Debug)]
pub(super) enum Type {
    Any,
    String,
    Number,
    Bool,
    List(Box<Type>),
    Set(Box<Type>),
    Map(Box<Type>),
    Tuple(Vec<Type>),
    Object(BTreeMap<String, Type>),
}

impl Type {
    pub fn parse(expr: &Expression) -> Result<Self> {
        let invalid = || {
            let fix = "write string, number, bool, any, list(T), set(T), map(T), tuple([…]) or \
                       object({…}), without quotes";
            Problem::new(position(expr), "this is not a type", fix)
        };
        let (name, argument) = match expr {
            Expression::Variable(name) => (name.as_str(), None),
            Expression::FuncCall(call) if call.args.len() == 1 => {
                (call.name.name.as_str(), call.args.get(0))
            }
            _ => return Err(invalid()),
        };
        Ok(match (name, argument) {
            ("any", None) => Self::Any,
            ("string", None) => Self::String,
            ("number", None) => Self::Number,
            ("bool", None) => Self::Bool,
            ("list", Some(item)) => Self::List(Self::parse(item)?.into()),
            ("set", Some(item)) => Self::Set(Self::parse(item)?.into()),
            ("map", Some(item)) => Self::Map(Self::parse(item)?.into()),
            ("tuple", Some(Expression::Array(items))) => {
                Self::Tuple(items.iter().map(Self::parse).collect::<Result<_>>()?)
            }
            ("object", Some(Expression::Object(fields))) => {
                let fields = fields.iter().map(|(key, field)| match key {
                    ObjectKey::Ident(name) => {
                        Ok((name.as_str().into(), Self::parse(field.expr())?))
                    }
                    ObjectKey::Expression(_) => Err(invalid()),
                });
                Self::Object(fields.collect::<Result<_>>()?)
            }
            _ => return Err(invalid()),
        })
    }

    /// The type of a variable that has only a default.
    pub fn of(default: &Value) -> Self {
        match default {
            Value::Null => Self::Any,
            Value::Bool(_) => Self::Bool,
            Value::Number(_) => Self::Number,
            Value::String(_) => Self::String,
            Value::Array(_) => Self::List(Self::Any.into()),
            Value::Object(_) => Self::Map(Self::Any.into()),
        }
    }

    /// Whether text from a command line is the value itself, and not an expression.
    pub fn takes_plain_text(&self) -> bool {
        matches!(self, Self::Any | Self::String | Self::Number | Self::Bool)
    }

    pub fn convert(&self, from: &Value) -> Result<Value, String> {
        let each = |item: &Self| -> Result<Vec<_>, String> {
            value::list(from)?.iter().map(|value| item.convert(value)).collect()
        };
        match self {
            _ if from.is_null() => Ok(Value::Null),
            Self::Any => Ok(from.clone()),
            Self::String => Ok(value::text(from)?.into()),
            Self::Number => value::to_number(from),
            Self::Bool => Ok(value::boolean(from)?.into()),
            Self::List(item) => each(item).map(Value::from),
            Self::Set(item) => each(item).map(value::set),
            Self::Map(item) => {
                let entries = value::object(from)?.iter();
                let entries = entries.map(|(key, value)| Ok((key.clone(), item.convert(value)?)));
                entries.collect::<Result<Object, _>>().map(Value::from)
            }
            Self::Tuple(types) => match value::list(from)? {
                items if items.len() == types.len() => {
                    types.iter().zip(items).map(|(kind, item)| kind.convert(item)).collect()
                }
                items => Err(format!("expected {} items, not {}", types.len(), items.len())),
            },
            Self::Object(fields) => {
                let map = value::object(from)?;
                let entries = fields.iter().map(|(name, kind)| match map.get(name) {
                    Some(value) => Ok((name.clone(), kind.convert(value)?)),
                    None => Err(format!("the key {} is missing", quoted(name))),
                });
                entries.collect::<Result<Object, _>>().map(Value::from)
            }
        }
    }
}
