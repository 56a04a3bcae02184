//! Printing values as Go's `fmt` does.
//!
//! Where Go would write a complaint such as `%!d(string=a)` into the result, this fails instead.

use super::encoding;
use crate::value::{Result, Value};

const MAX_WIDTH: usize = 1000;

/// What stands between a `%` and the end of its verb.
#[derive(Default)]
struct Directive<'a> {
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
    verb: char,
}

fn plain(value: &Value) -> Vec<u8> {
    // `%v` suits every value.
    Directive { verb: 'v', ..Directive::default() }.apply(value).unwrap_or_default()
}

/// A space goes between two neighbours if neither is a string.
pub fn print(values: &[Value]) -> Vec<u8> {
    let mut output = Vec::new();
    let mut after_string = true;
    for value in values {
        let is_string = matches!(value, Value::String(_));
        if !is_string && !after_string {
            output.push(b' ');
        }
        output.extend(plain(value));
        after_string = is_string;
    }
    output
}

/// What an action writes, and what the escapers work on.
pub fn shown(values: &[Value]) -> Vec<u8> {
    let or_notice = |value: &Value| match value {
        Value::Nil => Value::string("<no value>"),
        _ => value.clone(),
    };
    print(&values.iter().map(or_notice).collect::<Vec<_>>())
}

pub fn println(values: &[Value]) -> Vec<u8> {
    let mut output = values.iter().map(plain).collect::<Vec<_>>().join(&b' ');
    output.push(b'\n');
    output
}

pub fn printf(mut format: &str, values: &[Value]) -> Result<Vec<u8>> {
    let mut values = values.iter();
    let mut output = Vec::new();
    while let Some((text, rest)) = format.split_once('%') {
        output.extend(text.bytes());
        let (directive, rest) = Directive::parse(rest)?;
        match directive.verb {
            '%' => output.push(b'%'),
            verb => output
                .extend(directive.apply(values.next().ok_or(format!("%{verb} has no value"))?)?),
        }
        format = rest;
    }
    if values.next().is_some() {
        return Err("there are more values than verbs".into());
    }
    output.extend(format.bytes());
    Ok(output)
}

impl<'a> Directive<'a> {
    fn parse(text: &'a str) -> Result<(Self, &'a str)> {
        let take = |text: &'a str, set: &str| {
            text.split_at(text.find(|c| !set.contains(c)).unwrap_or(text.len()))
        };
        let number = |text: &'a str| match take(text, "0123456789") {
            ("", rest) => Ok((0, rest)),
            (digits, rest) => match digits.parse() {
                Ok(number @ ..=MAX_WIDTH) => Ok((number, rest)),
                _ => Err(format!("a width or a precision is at most {MAX_WIDTH}")),
            },
        };
        let (flags, rest) = take(text, "+-# 0");
        let (width, rest) = number(rest)?;
        let (precision, rest) = match rest.strip_prefix('.') {
            Some(rest) => number(rest).map(|(precision, rest)| (Some(precision), rest))?,
            None => (None, rest),
        };
        let mut chars = rest.chars();
        let verb = chars.next().ok_or("the format ends before its verb")?;
        if !"%vsqdxXobctfFeEgG".contains(verb)
            || (flags.contains('#') && !"xXob".contains(verb))
            || (flags.contains('+') && verb == 'q')
        {
            return Err(format!("%{flags}{verb} is not supported"));
        }
        Ok((Self { flags, width, precision, verb }, chars.as_str()))
    }

    fn apply(&self, value: &Value) -> Result<Vec<u8>> {
        let enclose =
            |open: &str, items: Vec<Vec<u8>>| [open.as_bytes(), &items.join(&b' '), b"]"].concat();
        Ok(match (value, self.verb) {
            (Value::List(items), _) => {
                enclose("[", items.iter().map(|item| self.apply(item)).collect::<Result<_>>()?)
            }
            (Value::Map(map), _) => {
                let entry = |(key, value)| {
                    Ok([self.apply(&Value::string(key))?, self.apply(value)?].join(&b':'))
                };
                enclose("map[", map.entries.iter().map(entry).collect::<Result<_>>()?)
            }
            (Value::Nil, 'v') => self.pad("", b"<nil>"),
            (Value::Bool(value), 'v' | 't') => self.pad("", value.to_string().as_bytes()),
            (Value::Int(int), 'v' | 'd' | 'x' | 'X' | 'o' | 'b') => self.int(*int),
            (Value::Int(int), 'c') => {
                let c = u32::try_from(*int).ok().and_then(char::from_u32);
                self.pad("", c.unwrap_or(char::REPLACEMENT_CHARACTER).to_string().as_bytes())
            }
            (Value::Float(float), 'v' | 'f' | 'F' | 'e' | 'E' | 'g' | 'G') => self.float(*float),
            (Value::String(bytes), 'v' | 's') => self.pad("", self.shorten(bytes)),
            (Value::String(bytes), 'q') => {
                self.pad("", encoding::quote(self.shorten(bytes)).as_bytes())
            }
            (Value::String(_), 'x' | 'X') if self.flags.contains(['#', ' ']) => {
                return Err(format!("%{}{} is not supported for a string", self.flags, self.verb));
            }
            (Value::String(bytes), 'x' | 'X') => {
                let bytes = self.precision.and_then(|length| bytes.get(..length)).unwrap_or(bytes);
                self.pad("", self.cased(hex::encode(bytes)).as_bytes())
            }
            (_, verb) => {
                return Err(format!("%{}{verb} cannot print a {}", self.flags, value.kind()));
            }
        })
    }

    fn int(&self, int: i64) -> Vec<u8> {
        let size = int.unsigned_abs();
        if size == 0 && self.precision == Some(0) {
            return vec![b' '; self.width];
        }
        let (prefix, digits) = match self.verb {
            'x' | 'X' => ("0x", format!("{size:x}")),
            'o' => ("0", format!("{size:o}")),
            'b' => ("0b", format!("{size:b}")),
            _ => ("", size.to_string()),
        };
        let sign = self.sign(int < 0);
        let fills = self.flags.contains('0') && !self.flags.contains('-');
        let least =
            self.precision.unwrap_or(if fills { self.width.saturating_sub(sign.len()) } else { 0 });
        let digits = format!("{digits:0>least$}");
        let is_marked = self.flags.contains('#') && !(prefix == "0" && digits.starts_with('0'));
        let text = self.cased(format!("{sign}{}{digits}", if is_marked { prefix } else { "" }));
        // The zeros are in place, so any other padding is spaces.
        Directive { flags: &self.flags.replace('0', ""), ..*self }.pad("", text.as_bytes())
    }

    fn float(&self, float: f64) -> Vec<u8> {
        let size = float.abs();
        let digits = match self.verb.to_ascii_lowercase() {
            _ if float.is_nan() => return self.pad("", b"NaN"),
            _ if float.is_infinite() => {
                return self.pad(if float < 0.0 { "-" } else { "+" }, b"Inf");
            }
            'f' => format!("{size:.*}", self.precision.unwrap_or(6)),
            'e' => {
                let (mantissa, exponent) = scientific(size, Some(self.precision.unwrap_or(6)));
                format!("{mantissa}e{exponent:+03}")
            }
            _ => general(size, self.precision),
        };
        self.pad(self.sign(float.is_sign_negative()), self.cased(digits).as_bytes())
    }

    fn sign(&self, is_negative: bool) -> &'static str {
        match is_negative {
            true => "-",
            false if self.flags.contains('+') && self.verb != 'v' => "+",
            false if self.flags.contains(' ') => " ",
            false => "",
        }
    }

    fn cased(&self, text: String) -> String {
        if self.verb.is_ascii_uppercase() { text.to_ascii_uppercase() } else { text }
    }

    /// At most `precision` characters.
    fn shorten<'b>(&self, bytes: &'b [u8]) -> &'b [u8] {
        let mut starts = (0..bytes.len()).filter(|at| starts_character(bytes[*at]));
        self.precision.and_then(|count| starts.nth(count)).map_or(bytes, |end| &bytes[..end])
    }

    fn pad(&self, sign: &str, body: &[u8]) -> Vec<u8> {
        let length = sign.len() + body.iter().filter(|byte| starts_character(**byte)).count();
        let padding = |byte| vec![byte; self.width.saturating_sub(length)];
        if self.flags.contains('-') {
            [sign.as_bytes(), body, &padding(b' ')].concat()
        } else if self.flags.contains('0') {
            [sign.as_bytes(), &padding(b'0'), body].concat()
        } else {
            [&padding(b' '), sign.as_bytes(), body].concat()
        }
    }
}

fn starts_character(byte: u8) -> bool {
    byte & 0xc0 != 0x80
}

/// The mantissa with this many decimals, or as few as identify the number, and the exponent.
fn scientific(size: f64, decimals: Option<usize>) -> (String, i32) {
    let text =
        decimals.map_or_else(|| format!("{size:e}"), |decimals| format!("{size:.decimals$e}"));
    let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    (mantissa.to_owned(), exponent.parse().unwrap_or(0))
}

/// `%g`: no trailing zeros, and an exponent only for large and small numbers.
fn general(size: f64, significant: Option<usize>) -> String {
    let significant = significant.map(|digits| digits.max(1));
    let (mantissa, exponent) = scientific(size, significant.map(|digits| digits - 1));
    let without_zeros = |text: &str| match text.contains('.') {
        true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => text.to_owned(),
    };
    let is_large = usize::try_from(exponent).is_ok_and(|power| power >= significant.unwrap_or(6));
    match significant {
        _ if is_large || exponent < -4 => format!("{}e{exponent:+03}", without_zeros(&mantissa)),
        None => size.to_string(),
        Some(digits) => {
            let decimals = (digits - 1).saturating_add_signed(-exponent as isize);
            without_zeros(&format!("{size:.decimals$}"))
        }
    }
}
