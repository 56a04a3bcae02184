//! Functions over strings, and encodings.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use piton_spec::constraint::compile_regex;
use serde_json::Value;
use sha2::{Digest as _, Sha256, Sha512};
use uuid::Uuid;

use super::{Args, Function, Outcome, texts};
use crate::lang::budget::{NODE_BYTES, fits};

/// Finding every match of a pattern can take quadratic time.
const MAX_REGEX_INPUT_BYTES: usize = 64 << 10;

pub(super) const ALL: &[Function] = &[
    ("lower(text)", |a| Ok(a.text(0)?.to_lowercase().into())),
    ("upper(text)", |a| Ok(a.text(0)?.to_uppercase().into())),
    ("title(text)", title),
    ("chomp(text)", |a| Ok(a.text(0)?.trim_end_matches(['\r', '\n']).into())),
    ("trimspace(text)", |a| Ok(a.text(0)?.trim().into())),
    ("trim(text, characters)", |a| {
        let characters: std::collections::BTreeSet<_> = a.text(1)?.chars().collect();
        Ok(a.text(0)?.trim_matches(|c| characters.contains(&c)).into())
    }),
    ("trimprefix(text, prefix)", |a| {
        let text = a.text(0)?;
        Ok(text.strip_prefix(&a.text(1)?).unwrap_or(&text).into())
    }),
    ("trimsuffix(text, suffix)", |a| {
        let text = a.text(0)?;
        Ok(text.strip_suffix(&a.text(1)?).unwrap_or(&text).into())
    }),
    ("strlen(text)", |a| Ok(a.text(0)?.chars().count().into())),
    ("strrev(text)", |a| Ok(a.text(0)?.chars().rev().collect::<String>().into())),
    ("substr(text, offset, length)", substr),
    ("split(separator, text)", split),
    ("join(separator, lists...)", |a| {
        let (separator, parts) = (a.text(0)?, texts(&a.lists(1)?.concat())?);
        fits(parts.len(), separator.len())?;
        Ok(parts.join(&separator).into())
    }),
    ("replace(text, old, new)", |a| replace(&a.text(0)?, &a.text(1)?, &a.text(2)?)),
    ("regex_replace(text, pattern, new)", regex_replace),
    ("indent(spaces, text)", |a| {
        fits(a.count(0)?, 1)?;
        replace(&a.text(1)?, "\n", &format!("\n{}", " ".repeat(a.count(0)?)))
    }),
    ("basename(path)", |a| {
        let path = a.text(0)?;
        Ok(std::path::Path::new(&path).file_name().and_then(|n| n.to_str()).unwrap_or(&path).into())
    }),
    ("dirname(path)", |a| {
        Ok(match a.text(0)?.rsplit_once('/') {
            None => ".".into(),
            Some(("", _)) => "/".into(),
            Some((directory, _)) => directory.into(),
        })
    }),
    ("tostring(value)", |a| Ok(a.text(0)?.into())),
    ("jsonencode(value)", |a| Ok(json(a.get(0)).into())),
    ("jsondecode(text)", |a| {
        serde_json::from_str(&a.text(0)?).map_err(|e| format!("invalid JSON on line {}", e.line()))
    }),
    ("base64encode(text)", |a| Ok(BASE64_STANDARD.encode(a.text(0)?).into())),
    ("base64decode(text)", |a| {
        let bytes = BASE64_STANDARD.decode(a.text(0)?.replace(['\r', '\n'], ""));
        let text = String::from_utf8(bytes.map_err(|_| "this is not Base64")?);
        Ok(text.map_err(|_| "the result is not UTF-8")?.into())
    }),
    ("urlencode(text)", |a| Ok(a.text(0)?.bytes().map(url_byte).collect::<String>().into())),
    ("md5(text)", |a| Ok(hex::encode(md5::Md5::digest(a.text(0)?)).into())),
    ("sha1(text)", |a| Ok(hex::encode(sha1::Sha1::digest(a.text(0)?)).into())),
    ("sha256(text)", |a| Ok(hex::encode(Sha256::digest(a.text(0)?)).into())),
    ("sha512(text)", |a| Ok(hex::encode(Sha512::digest(a.text(0)?)).into())),
    ("uuidv5(namespace, name)", uuid_v5),
    ("uuidv4()", |_| Ok(Uuid::new_v4().to_string().into())),
];

/// JSON as Go writes it, so that a job gives the same bytes here as under Nomad.
pub(super) fn json(value: &Value) -> String {
    value.to_string().replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026")
}

fn uuid_v5(args: &Args) -> Outcome {
    let namespace = match args.text(0)?.as_str() {
        "dns" => Uuid::NAMESPACE_DNS,
        "url" => Uuid::NAMESPACE_URL,
        "oid" => Uuid::NAMESPACE_OID,
        "x500" => Uuid::NAMESPACE_X500,
        other => other.parse().map_err(|_| "the namespace is not dns, url, oid, x500 or a UUID")?,
    };
    let hash = sha1::Sha1::new().chain_update(namespace).chain_update(args.text(1)?).finalize();
    Ok(uuid::Builder::from_sha1_bytes(std::array::from_fn(|at| hash[at]))
        .into_uuid()
        .to_string()
        .into())
}

fn title(args: &Args) -> Outcome {
    let (mut titled, mut in_word) = (String::new(), false);
    for c in args.text(0)?.chars() {
        if in_word {
            titled.push(c);
        } else {
            titled.extend(c.to_uppercase());
        }
        in_word = c.is_alphanumeric() || c == '_';
    }
    Ok(titled.into())
}

/// A negative offset counts from the end, and a negative length takes the rest.
fn substr(args: &Args) -> Outcome {
    let (text, offset) = (args.text(0)?, args.integer(1)?);
    let distance = usize::try_from(offset.unsigned_abs()).unwrap_or(usize::MAX);
    let start = if offset < 0 { text.chars().count().saturating_sub(distance) } else { distance };
    let length = usize::try_from(args.integer(2)?).unwrap_or(usize::MAX);
    Ok(text.chars().skip(start).take(length).collect::<String>().into())
}

fn split(args: &Args) -> Outcome {
    let (separator, text) = (args.text(0)?, args.text(1)?);
    let parts = text.split(&separator).filter(|part| !(part.is_empty() && separator.is_empty()));
    fits(parts.clone().count(), NODE_BYTES)?;
    Ok(parts.collect())
}

fn replace(text: &str, old: &str, new: &str) -> Outcome {
    fits(text.matches(old).count(), new.len())?;
    Ok(text.replace(old, new).into())
}

fn regex_replace(args: &Args) -> Outcome {
    let (text, new) = (args.text(0)?, args.text(2)?);
    let regex = compile_regex(&args.text(1)?).ok_or("the pattern is invalid or too large")?;
    if text.len() > MAX_REGEX_INPUT_BYTES {
        return Err(format!("the text is longer than {} KiB", MAX_REGEX_INPUT_BYTES >> 10));
    }
    // Each `$` can stand for a whole match, and the matches together are no longer than the text.
    fits(new.matches('$').count(), text.len())?;
    fits(regex.find_iter(&text).count(), new.len())?;
    Ok(regex.replace_all(&text, new).into())
}

fn url_byte(byte: u8) -> String {
    match byte {
        b' ' => "+".into(),
        _ if byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte) => char::from(byte).into(),
        _ => format!("%{byte:02X}"),
    }
}
