//! Go's string, character and number literals.

use std::str::Chars;

use crate::value::{Result, Value};

/// Reads the literal at the start of `text`, and gives what follows it too.
pub fn quoted(text: &str) -> Result<(Value, &str)> {
    const UNCLOSED: &str = "a quote is not closed";
    if let Some(raw) = text.strip_prefix('`') {
        let (content, after) = raw.split_once('`').ok_or(UNCLOSED)?;
        return Ok((Value::string(content.replace('\r', "")), after));
    }
    let mut chars = text.chars();
    let quote = chars.next().ok_or(UNCLOSED)?;
    let mut bytes = Vec::new();
    loop {
        match chars.next().filter(|c| *c != '\n').ok_or(UNCLOSED)? {
            c if c == quote => break,
            '\\' => escape(&mut chars, quote, &mut bytes).ok_or("a backslash starts no escape")?,
            c => bytes.extend(c.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
    let value = match (quote, bytes.as_slice()) {
        ('"', _) => Value::string(bytes),
        (_, [byte]) => Value::Int((*byte).into()),
        _ => match str::from_utf8(&bytes).map(str::parse::<char>) {
            Ok(Ok(c)) => Value::Int(u32::from(c).into()),
            _ => {
                return Err("single quotes hold one character; a string takes double quotes".into());
            }
        },
    };
    Ok((value, chars.as_str()))
}

fn escape(chars: &mut Chars, quote: char, bytes: &mut Vec<u8>) -> Option<()> {
    let digits = |chars: &mut Chars, start: u32, count: usize, radix: u32| {
        (0..count).try_fold(start, |sum, _| Some(sum * radix + chars.next()?.to_digit(radix)?))
    };
    let byte = match chars.next()? {
        'a' => 7,
        'b' => 8,
        't' => 9,
        'n' => 10,
        'v' => 11,
        'f' => 12,
        'r' => 13,
        'x' => digits(chars, 0, 2, 16)?,
        c @ '0'..='7' => digits(chars, c.to_digit(8)?, 2, 8)?,
        c @ ('u' | 'U') => {
            let c = char::from_u32(digits(chars, 0, if c == 'u' { 4 } else { 8 }, 16)?)?;
            bytes.extend(c.encode_utf8(&mut [0; 4]).bytes());
            return Some(());
        }
        c if c == '\\' || c == quote => c.into(),
        _ => return None,
    };
    bytes.push(byte.try_into().ok()?);
    Some(())
}

/// How many bytes at the start of `text` belong to a number, well formed or not.
pub fn number_length(text: &str) -> usize {
    // A sign may come first, and after an exponent's `e`.
    let mut previous = b'e';
    let belongs = |byte: &u8| {
        let may_be_sign = std::mem::replace(&mut previous, *byte).eq_ignore_ascii_case(&b'e');
        byte.is_ascii_alphanumeric()
            || b"._".contains(byte)
            || (may_be_sign && b"+-".contains(byte))
    };
    text.bytes().take_while(belongs).count()
}

pub fn number(text: &str) -> Result {
    let plain = text.replace('_', "").to_ascii_lowercase();
    let (sign, unsigned) = plain.split_at(usize::from(plain.starts_with(['+', '-'])));
    let int = |digits: &str, radix| i64::from_str_radix(&format!("{sign}{digits}"), radix).ok();
    let value = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => int(digits, 16).map(Value::Int),
        Some(("0o", digits)) => int(digits, 8).map(Value::Int),
        Some(("0b", digits)) => int(digits, 2).map(Value::Int),
        _ if unsigned.contains(['.', 'e']) => {
            plain.parse().ok().filter(|float: &f64| float.is_finite()).map(Value::Float)
        }
        _ => int(unsigned, if unsigned.starts_with('0') { 8 } else { 10 }).map(Value::Int),
    };
    value.ok_or_else(|| format!("{text:?} is not a 64-bit number"))
}
