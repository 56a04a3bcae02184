//! Component values as the JSON that serde makes of the matching Rust types, and back.

use piton_spec::secret::REDACTED;
use serde::Deserialize;
use serde_json::{Value, json};
use wasmtime::component::{ResourceAny, Type, Val};
use wasmtime::{Result, bail, format_err};

/// The handles among some values, in the order in which [`all_to_json`] meets them.
pub fn handles(values: &[Val]) -> Vec<ResourceAny> {
    fn collect(value: &Val, found: &mut Vec<ResourceAny>) {
        match value {
            Val::Resource(handle) => found.push(*handle),
            Val::List(items) | Val::Tuple(items) => items.iter().for_each(|it| collect(it, found)),
            Val::Record(fields) => fields.iter().for_each(|(_, it)| collect(it, found)),
            Val::Variant(_, it) | Val::Option(it) | Val::Result(Ok(it) | Err(it)) => {
                it.iter().for_each(|it| collect(it, found))
            }
            _ => {}
        }
    }
    let mut found = Vec::new();
    values.iter().for_each(|value| collect(value, &mut found));
    found
}

/// Gives what stands for each handle in turn.
type Handles<'a> = &'a mut dyn Iterator<Item = Value>;

pub fn all_to_json(values: &[Val], handles: Handles) -> Result<Value> {
    values.iter().map(|value| to_json(value, handles)).collect()
}

fn to_json(value: &Val, handles: Handles) -> Result<Value> {
    let mut payload = |value: &Option<Box<Val>>| {
        value.as_deref().map_or(Ok(Value::Null), |it| to_json(it, handles))
    };
    Ok(match value {
        Val::Bool(it) => json!(it),
        Val::S8(it) => json!(it),
        Val::U8(it) => json!(it),
        Val::S16(it) => json!(it),
        Val::U16(it) => json!(it),
        Val::S32(it) => json!(it),
        Val::U32(it) => json!(it),
        Val::S64(it) => json!(it),
        Val::U64(it) => json!(it),
        Val::Float32(it) => json!(it),
        Val::Float64(it) => json!(it),
        Val::Char(it) => json!(it),
        Val::String(text) | Val::Enum(text) | Val::Variant(text, None) => json!(text),
        Val::Flags(names) => json!(names),
        Val::List(items) | Val::Tuple(items) => all_to_json(items, handles)?,
        Val::Record(fields) => fields
            .iter()
            .map(|(name, it)| Ok((name, to_json(it, handles)?)))
            .collect::<Result<_>>()?,
        Val::Variant(case, it) => json!({ case: payload(it)? }),
        Val::Option(it) => payload(it)?,
        Val::Result(Ok(it)) => json!({ "Ok": payload(it)? }),
        Val::Result(Err(it)) => json!({ "Err": payload(it)? }),
        Val::Resource(_) => handles.next().unwrap_or_default(),
        _ => bail!("only plain values can be passed"),
    })
}

/// A result or a case's payload, which a type may lack.
pub fn payload_from_json(json: &Value, kind: Option<Type>) -> Result<Option<Box<Val>>> {
    match kind {
        Some(kind) => Ok(Some(Box::new(from_json(json, &kind)?))),
        None if json.is_null() => Ok(None),
        None => bail!("it expects no value where the host gives one"),
    }
}

/// No error quotes the value, which may be a secret.
fn from_json(json: &Value, kind: &Type) -> Result<Val> {
    if json == REDACTED && !matches!(kind, Type::String | Type::Option(_)) {
        return from_json(&left_out(kind), kind);
    }
    Ok(match kind {
        Type::Bool => Val::Bool(plain(json)?),
        Type::S8 => Val::S8(plain(json)?),
        Type::U8 => Val::U8(plain(json)?),
        Type::S16 => Val::S16(plain(json)?),
        Type::U16 => Val::U16(plain(json)?),
        Type::S32 => Val::S32(plain(json)?),
        Type::U32 => Val::U32(plain(json)?),
        Type::S64 => Val::S64(plain(json)?),
        Type::U64 => Val::U64(plain(json)?),
        Type::Float32 => Val::Float32(plain(json)?),
        Type::Float64 => Val::Float64(plain(json)?),
        Type::Char => Val::Char(plain(json)?),
        Type::String => Val::String(plain(json)?),
        Type::Enum(cases) => Val::Enum(one_of(plain(json)?, cases.names())?),
        Type::Flags(flags) => {
            let set = plain::<Vec<&str>>(json)?.into_iter().map(|it| one_of(it, flags.names()));
            Val::Flags(set.collect::<Result<_>>()?)
        }
        Type::List(list) => {
            let kind = list.ty();
            Val::List(items(json)?.iter().map(|it| from_json(it, &kind)).collect::<Result<_>>()?)
        }
        Type::Tuple(tuple) => {
            if items(json)?.len() != tuple.types().len() {
                bail!("it expects a tuple of {}", tuple.types().len());
            }
            let parts = items(json)?.iter().zip(tuple.types());
            Val::Tuple(parts.map(|(it, kind)| from_json(it, &kind)).collect::<Result<_>>()?)
        }
        Type::Record(record) => {
            let fields = record.fields().map(|field| match json.get(field.name) {
                Some(it) => Ok((field.name.to_owned(), from_json(it, &field.ty)?)),
                None => bail!("it expects a record with the field {:?}", field.name),
            });
            Val::Record(fields.collect::<Result<_>>()?)
        }
        Type::Variant(variant) => {
            let (name, it) = case(json)?;
            let kind = variant.cases().find(|case| case.name == name).and_then(|case| case.ty);
            let name = one_of(name, variant.cases().map(|case| case.name))?;
            Val::Variant(name, payload_from_json(it, kind)?)
        }
        Type::Option(option) => {
            Val::Option(payload_from_json(json, (!json.is_null()).then(|| option.ty()))?)
        }
        Type::Result(result) => Val::Result(match case(json)? {
            ("Ok", it) => Ok(payload_from_json(it, result.ok())?),
            ("Err", it) => Err(payload_from_json(it, result.err())?),
            _ => bail!("it expects a result"),
        }),
        _ => bail!("only plain values can be returned"),
    })
}

/// What stands for an answer that a capture has left out.
fn left_out(kind: &Type) -> Value {
    match kind {
        Type::Bool => json!(false),
        Type::Char => json!('?'),
        Type::List(_) | Type::Flags(_) => json!([]),
        Type::Tuple(tuple) => tuple.types().map(|_| REDACTED).collect(),
        Type::Record(record) => record.fields().map(|field| (field.name, REDACTED)).collect(),
        Type::Enum(cases) => json!(cases.names().next()),
        Type::Variant(variant) => {
            variant.cases().take(1).map(|case| (case.name, case.ty.map(|_| REDACTED))).collect()
        }
        Type::Result(result) => json!({ "Ok": result.ok().map(|_| REDACTED) }),
        _ => json!(0),
    }
}

fn one_of<'a>(name: &str, names: impl Iterator<Item = &'a str>) -> Result<String> {
    let names: Vec<_> = names.collect();
    if !names.contains(&name) {
        bail!("it expects one of {}", names.join(", "));
    }
    Ok(name.into())
}

fn plain<'a, T: Deserialize<'a>>(json: &'a Value) -> Result<T> {
    T::deserialize(json).map_err(|_| format_err!("it expects {}", std::any::type_name::<T>()))
}

fn items(json: &Value) -> Result<&Vec<Value>> {
    json.as_array().ok_or_else(|| format_err!("it expects a list or a tuple"))
}

/// The name and the payload of an enum's case.
fn case(json: &Value) -> Result<(&str, &Value)> {
    match (json, json.as_object().and_then(|fields| fields.iter().next())) {
        (Value::String(name), _) => Ok((name, &Value::Null)),
        (_, Some((name, payload))) => Ok((name, payload)),
        _ => bail!("it expects a variant or a result"),
    }
}

#[cfg(test)]
mod tests {
    use serde::Serialize;
    use wasmtime::component::Component;
    use wasmtime::component::types::ComponentItem;

    use super::*;

    const TYPES: &str = r#"(component
      (type $colour (enum "dark-red" "blue"))
      (import "colour" (type $c (eq $colour)))
      (type $shape (variant (case "dot") (case "line" u64)))
      (import "shape" (type $s (eq $shape)))
      (type $rights (flags "read" "write"))
      (import "rights" (type $r (eq $rights)))
      (type $thing (record
        (field "numbers" (tuple s8 u16 s64 f64 bool char))
        (field "main-colour" (option $c))
        (field "shapes" (list $s))
        (field "rights" $r)
        (field "outcomes" (list (result (error string))))))
      (import "thing" (type $t (eq $thing)))
      (import "take" (func (param "it" $t))))"#;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename_all = "kebab-case")]
    enum Colour {
        DarkRed,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename_all = "kebab-case")]
    enum Shape {
        Dot,
        Line(u64),
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename_all = "kebab-case")]
    struct Thing {
        numbers: (i8, u16, i64, f64, bool, char),
        main_colour: Option<Colour>,
        shapes: Vec<Shape>,
        rights: Vec<String>,
        outcomes: Vec<Result<(), String>>,
    }

    fn thing(main_colour: Option<Colour>) -> Thing {
        Thing {
            numbers: (-1, 2, i64::MIN, 0.5, true, 'é'),
            main_colour,
            shapes: vec![Shape::Dot, Shape::Line(u64::MAX)],
            rights: vec!["write".into()],
            outcomes: vec![Ok(()), Err("no".into())],
        }
    }

    fn thing_type() -> Type {
        let engine = wasmtime::Engine::default();
        let component = Component::new(&engine, wat::parse_str(TYPES).unwrap()).unwrap();
        match component.component_type().get_import(&engine, "take").unwrap().ty {
            ComponentItem::ComponentFunc(take) => take.params().next().unwrap().1,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn every_plain_type_crosses_both_ways() {
        for thing in [thing(None), thing(Some(Colour::DarkRed))] {
            let value = from_json(&json!(thing), &thing_type()).unwrap();
            assert_eq!(
                Thing::deserialize(to_json(&value, &mut std::iter::empty()).unwrap()).unwrap(),
                thing
            );
        }
    }

    #[test]
    fn a_value_that_does_not_fit_is_explained_and_not_quoted() {
        let error = |field: &str, value| {
            let mut json = json!(thing(None));
            json[field] = value;
            from_json(&json, &thing_type()).unwrap_err().to_string()
        };
        assert_eq!(error("shapes", json!([{ "line": "hunter2" }])), "it expects u64");
        assert_eq!(error("numbers", json!([1])), "it expects a tuple of 6");
        assert_eq!(error("outcomes", json!(["hunter2"])), "it expects a result");
        assert!(error("outcomes", json!([{ "Ok": 1 }])).contains("expects no value"));
        assert_eq!(error("shapes", json!(["hunter2"])), "it expects one of dot, line");
        assert_eq!(error("main-colour", json!("hunter2")), "it expects one of dark-red, blue");
        assert_eq!(error("rights", json!(["hunter2"])), "it expects one of read, write");
    }
}
