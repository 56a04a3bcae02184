//! The functions that a template can call:  Go's own, and consul-template's.

mod collections;
mod encoding;
pub mod format;
mod grouping;
mod json;
mod numbers;
pub mod sockaddr;
mod strings;
mod time;

use base64::engine::general_purpose::{STANDARD, URL_SAFE};

use crate::value::{Result, Value};

#[derive(Clone, Copy)]
pub enum Function {
    /// The arguments have been counted, so it may index them.
    Pure(fn(&[Value]) -> Result),
    /// It also gets the value of the variable that its first argument names.
    Env(fn(Option<String>, &[Value]) -> Result),
    /// It gives the first argument of this truth without evaluating the others, or else the last.
    StopsAt(bool),
    ExecuteTemplate,
    /// It reads something that can change.
    Source,
    NotSupported,
}

/// The least and the most arguments.
#[derive(Clone, Copy)]
pub struct Arity(usize, usize);

const ANY: usize = usize::MAX;

impl Arity {
    pub fn check(self, given: usize) -> Result<()> {
        let wanted = match self {
            Self(least, most) if (least..=most).contains(&given) => return Ok(()),
            Self(least, ANY) => format!("at least {least}"),
            Self(least, most) if least == most => least.to_string(),
            Self(least, most) => format!("{least} to {most}"),
        };
        Err(format!("it takes {wanted} argument(s), and got {given}"))
    }
}

const LEFT_OUT: &str = "byMeta byPort caLeaf caRoots call connect explodeMap exportedServices file \
    hmacSHA256Hex importedServices mergeMap mergeMapWithOverride parseYAML partitions peerings \
    pkiCert plugin scratch toYAML writeToFile";

pub fn find(name: &str) -> Option<(Arity, Function)> {
    let is_in = |names: &str| names.split(' ').any(|other| other == name);
    Some(match name {
        "and" => (Arity(1, ANY), Function::StopsAt(false)),
        "or" => (Arity(1, ANY), Function::StopsAt(true)),
        "executeTemplate" => (Arity(1, 2), Function::ExecuteTemplate),
        "env" => {
            (Arity(1, 1), Function::Env(|value, _| Ok(Value::string(value.unwrap_or_default()))))
        }
        "envOrDefault" => (Arity(2, 2), Function::Env(env_or_default)),
        "mustEnv" => (Arity(1, 1), Function::Env(must_env)),
        "key" | "keyExists" | "ls" | "safeLs" | "tree" | "safeTree" | "secrets" | "nomadVar"
        | "nomadVarExists" => (Arity(1, 1), Function::Source),
        "keyOrDefault" => (Arity(2, 2), Function::Source),
        "services" | "node" | "nodes" | "datacenters" | "nomadServices" | "nomadVarList"
        | "nomadVarListSafe" => (Arity(0, 1), Function::Source),
        "service" | "secret" | "nomadService" => (Arity(1, ANY), Function::Source),
        _ if is_in(LEFT_OUT) || name.starts_with("sprig_") || name.starts_with("spew_") => {
            (Arity(0, ANY), Function::NotSupported)
        }
        _ => {
            let (least, most, function) = pure(name)?;
            (Arity(least, most), Function::Pure(function))
        }
    })
}

fn env_or_default(value: Option<String>, arguments: &[Value]) -> Result {
    let default = arguments[1].text()?;
    Ok(Value::string(value.as_deref().unwrap_or(default)))
}

fn must_env(value: Option<String>, arguments: &[Value]) -> Result {
    let name = arguments[0].text()?;
    let value = value.filter(|value| !value.is_empty());
    value.map(Value::string).ok_or_else(|| format!("the variable {name:?} is empty or not set"))
}

type Signature = (usize, usize, fn(&[Value]) -> Result);

#[rustfmt::skip]
fn pure(name: &str) -> Option<Signature> {
    use Value::Bool;
    use collections::{count_in, holds};
    use numbers::{arithmetic, is_equal, is_less};

    Some(match name {
        "not" => (1, 1, |a| Ok(Bool(!a[0].is_true()))),
        "eq" => (2, ANY, |a| numbers::equals_any(&a[0], &a[1..]).map(Bool)),
        "ne" => (2, 2, |a| Ok(Bool(!is_equal(&a[0], &a[1])?))),
        "lt" => (2, 2, |a| Ok(Bool(is_less(&a[0], &a[1])?))),
        "le" => (2, 2, |a| Ok(Bool(!is_less(&a[1], &a[0])?))),
        "gt" => (2, 2, |a| Ok(Bool(is_less(&a[1], &a[0])?))),
        "ge" => (2, 2, |a| Ok(Bool(!is_less(&a[0], &a[1])?))),

        "len" => (1, 1, |a| collections::length(&a[0])),
        "index" => (1, ANY, |a| a[1..].iter().try_fold(a[0].clone(), collections::index)),
        "slice" => (1, 3, |a| collections::slice(&a[0], a.get(1), a.get(2))),
        "loop" => (1, 2, collections::sequence),
        "in" => (2, 2, |a| Ok(Bool(holds(&a[0], &a[1])))),
        "contains" => (2, 2, |a| Ok(Bool(holds(&a[1], &a[0])))),
        "containsAll" => (2, 2, |a| count_in(&a[0], &a[1]).map(|(held, all)| Bool(held == all))),
        "containsAny" => (2, 2, |a| count_in(&a[0], &a[1]).map(|(held, _)| Bool(held > 0))),
        "containsNone" => (2, 2, |a| count_in(&a[0], &a[1]).map(|(held, _)| Bool(held == 0))),
        "containsNotAll" => (2, 2, |a| count_in(&a[0], &a[1]).map(|(held, all)| Bool(held < all))),

        "print" => (0, ANY, |a| Ok(Value::string(format::print(a)))),
        "println" => (0, ANY, |a| Ok(Value::string(format::println(a)))),
        "printf" => (1, ANY, |a| format::printf(a[0].text()?, &a[1..]).map(Value::string)),
        "html" => (0, ANY, |a| Ok(encoding::html(&format::shown(a)))),
        "js" => (0, ANY, |a| Ok(encoding::javascript(&format::shown(a)))),
        "urlquery" => (0, ANY, |a| Ok(encoding::url_query(&format::shown(a)))),

        "toLower" => (1, 1, |a| Ok(Value::string(a[0].text()?.to_lowercase()))),
        "toUpper" => (1, 1, |a| Ok(Value::string(a[0].text()?.to_uppercase()))),
        "toTitle" => (1, 1, |a| Ok(strings::title(a[0].text()?))),
        "trimSpace" => (1, 1, |a| Ok(Value::string(a[0].text()?.trim()))),
        "trim" => (2, 2, |a| Ok(strings::trim(a[0].text()?, a[1].text()?))),
        "trimPrefix" => (2, 2, |a| Ok(a[1].bytes()?.strip_prefix(a[0].bytes()?).map_or(a[1].clone(), Value::string))),
        "trimSuffix" => (2, 2, |a| Ok(a[1].bytes()?.strip_suffix(a[0].bytes()?).map_or(a[1].clone(), Value::string))),
        "replaceAll" => (3, 3, |a| Ok(Value::string(a[2].text()?.replace(a[0].text()?, a[1].text()?)))),
        "regexMatch" => (2, 2, |a| Ok(Bool(strings::regex(&a[0])?.is_match(a[1].text()?)))),
        "regexReplaceAll" => (3, 3, |a| Ok(Value::string(&*strings::regex(&a[0])?.replace_all(a[2].text()?, a[1].text()?)))),
        "indent" => (2, 2, |a| strings::indent(a[0].int()?, a[1].text()?)),
        "join" => (2, 2, |a| strings::join(a[0].bytes()?, a[1].list()?)),
        "split" => (2, 2, |a| Ok(strings::split(a[0].text()?, a[1].text()?))),
        "splitToMap" => (3, 3, |a| Ok(strings::split_to_map(a[0].text()?, a[1].text()?, a[2].text()?))),

        "parseBool" => (1, 1, |a| numbers::parse_bool(a[0].text()?).map(Bool)),
        "parseInt" => (1, 1, |a| numbers::parse(a[0].text()?, "an integer").map(Value::Int)),
        "parseUint" => (1, 1, |a| numbers::parse_unsigned(a[0].text()?).map(Value::Int)),
        "parseFloat" => (1, 1, |a| numbers::parse(a[0].text()?, "a number").map(Value::Float)),
        "add" => (2, 2, |a| arithmetic(a, i64::checked_add, |x, y| x + y)),
        "subtract" => (2, 2, |a| arithmetic(a, i64::checked_sub, |x, y| x - y)),
        "multiply" => (2, 2, |a| arithmetic(a, i64::checked_mul, |x, y| x * y)),
        "divide" => (2, 2, |a| arithmetic(a, i64::checked_div, |x, y| x / y)),
        "modulo" => (2, 2, |a| numbers::checked(a[1].int()?.checked_rem(a[0].int()?))),
        "minimum" => (2, 2, |a| arithmetic(a, |x, y| Some(x.min(y)), f64::min)),
        "maximum" => (2, 2, |a| arithmetic(a, |x, y| Some(x.max(y)), f64::max)),

        "parseJSON" => (1, 1, |a| json::parse(a[0].text()?)),
        "toJSON" => (1, 1, |a| json::compact(&a[0]).map(json::escape_html).map(Value::string)),
        "toJSONPretty" => (1, 1, |a| json::pretty(&a[0]).map(json::escape_html).map(Value::string)),
        "toUnescapedJSON" => (1, 1, |a| json::compact(&a[0]).map(Value::string)),
        "toUnescapedJSONPretty" => (1, 1, |a| json::pretty(&a[0]).map(Value::string)),

        "base64Encode" => (1, 1, |a| encoding::to_base64(&STANDARD, &a[0])),
        "base64Decode" => (1, 1, |a| encoding::from_base64(&STANDARD, &a[0])),
        "base64URLEncode" => (1, 1, |a| encoding::to_base64(&URL_SAFE, &a[0])),
        "base64URLDecode" => (1, 1, |a| encoding::from_base64(&URL_SAFE, &a[0])),
        "sha256Hex" => (1, 1, |a| Ok(encoding::sha256_hex(a[0].bytes()?))),

        "md5sum" => (1, 1, |a| Ok(encoding::md5_hex(a[0].bytes()?))),
        "toTOML" => (1, 1, |a| json::toml(&a[0]).map(Value::string)),

        "byTag" => (1, 1, |a| grouping::by_tag(a[0].list()?)),
        "byKey" => (1, 1, |a| grouping::by_key(a[0].list()?)),
        "explode" => (1, 1, |a| grouping::explode(a[0].list()?)),
        "timestamp" => (0, 1, |a| time::now(a.first().map(Value::text).transpose()?)),
        "sockaddr" => (1, 1, |a| sockaddr::of_host(a[0].text()?)),
        _ => return None,
    })
}
