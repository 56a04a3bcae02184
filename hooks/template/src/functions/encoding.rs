//! Escapes, base64 and hashes.

use base64::Engine;
use base64::engine::GeneralPurpose;
use piton_hook_common::text::percent_encode;
use sha2::{Digest, Sha256};

use crate::value::{Result, Value};

pub fn html(text: &[u8]) -> Value {
    escape(text, |c| match c {
        '"' | '\'' => format!("&#{};", u32::from(c)),
        '&' => "&amp;".into(),
        '<' => "&lt;".into(),
        '>' => "&gt;".into(),
        '\0' => char::REPLACEMENT_CHARACTER.into(),
        _ => c.into(),
    })
}

pub fn javascript(text: &[u8]) -> Value {
    escape(text, |c| match c {
        '\\' | '\'' | '"' => format!("\\{c}"),
        _ if "<>&=".contains(c) || !is_printable(c) => format!("\\u{:04X}", u32::from(c)),
        _ => c.into(),
    })
}

pub fn url_query(text: &[u8]) -> Value {
    Value::string(percent_encode(text).replace("%20", "+"))
}

/// A Go string literal.
pub fn quote(bytes: &[u8]) -> String {
    let mut quoted = String::from('"');
    for chunk in bytes.utf8_chunks() {
        quoted.extend(chunk.valid().chars().map(|c| match c {
            '"' | '\\' => format!("\\{c}"),
            '\x07'..='\r' => format!("\\{}", char::from(b"abtnvfr"[c as usize - 7])),
            _ if is_printable(c) => c.into(),
            ..='\x7f' => format!("\\x{:02x}", u32::from(c)),
            _ => format!("\\u{:04x}", u32::from(c)),
        }));
        quoted.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    quoted + "\""
}

fn is_printable(c: char) -> bool {
    c == ' ' || !(c.is_control() || c.is_whitespace())
}

fn escape(text: &[u8], escaped: fn(char) -> String) -> Value {
    Value::string(String::from_utf8_lossy(text).chars().map(escaped).collect::<String>())
}

pub fn to_base64(alphabet: &GeneralPurpose, value: &Value) -> Result {
    Ok(Value::string(alphabet.encode(value.bytes()?)))
}

/// Line breaks are skipped.
pub fn from_base64(alphabet: &GeneralPurpose, value: &Value) -> Result {
    let decoded = alphabet.decode(value.text()?.replace(['\r', '\n'], ""));
    decoded.map(Value::string).map_err(|cause| format!("bad base64: {cause}"))
}

pub fn sha256_hex(bytes: &[u8]) -> Value {
    Value::string(hex::encode(Sha256::digest(bytes)))
}

pub fn md5_hex(bytes: &[u8]) -> Value {
    Value::string(hex::encode(md5::Md5::digest(bytes)))
}
