//! `format` and `formatlist`, with Go's verbs.

use serde_json::Value;

use super::text::json;
use super::{Args, Function, Outcome};
use crate::lang::budget::fits;
use crate::lang::value::{boolean, float, integer, text};

/// The largest width or precision.
const MAX_WIDTH: usize = 4096;

pub(super) const ALL: &[Function] = &[
    ("format(spec, values...)", |a| {
        Ok(format(&a.text(0)?, &a.from(1).iter().collect::<Vec<_>>())?.into())
    }),
    ("formatlist(spec, values...)", format_list),
];

/// Lists are walked together, and other values are repeated.
fn format_list(args: &Args) -> Outcome {
    let (spec, values) = (args.text(0)?, args.from(1));
    let mut lengths = values.iter().filter_map(|value| Some(value.as_array()?.len()));
    let rows = lengths.next().unwrap_or(1);
    if lengths.any(|length| length != rows) {
        return Err("the lists differ in length".into());
    }
    fits(rows, spec.len() + values.len())?;
    let mut bytes = 0;
    let row = |index: usize| {
        let cells: Vec<_> = values.iter().map(|value| value.get(index).unwrap_or(value)).collect();
        let line = format(&spec, &cells)?;
        bytes += line.len();
        fits(bytes, 1).map(|()| line)
    };
    (0..rows).map(row).collect()
}

fn format(spec: &str, values: &[&Value]) -> Outcome<String> {
    let (mut out, mut rest) = (String::new(), spec);
    let (mut next, mut used) = (0, 0);
    while let Some((literal, after)) = rest.split_once('%') {
        out.push_str(literal);
        let end = after.find(|c: char| c == '%' || c.is_ascii_alphabetic());
        let (options, tail) = after.split_at(end.ok_or("a `%` has no verb")?);
        let verb;
        (verb, rest) = tail.split_at(1);
        if verb == "%" {
            out.push('%');
            continue;
        }
        let options = Options::parse(options).ok_or("a verb's width or index is invalid")?;
        let index = options.index.unwrap_or(next);
        out += &options.apply(verb, values.get(index).ok_or("there are too few values")?)?;
        fits(out.len(), 1)?;
        next = index + 1;
        used = used.max(next);
    }
    if used < values.len() { Err("there are too many values".into()) } else { Ok(out + rest) }
}

/// What stands between `%` and the verb: `-08.2[1]`.
struct Options<'a> {
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
    index: Option<usize>,
}

impl<'a> Options<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (text, index) = match text.split_once('[') {
            Some((text, index)) => {
                (text, Some(index.strip_suffix(']')?.parse::<usize>().ok()?.checked_sub(1)?))
            }
            None => (text, None),
        };
        let sizes = text.trim_start_matches(['-', '+', '0', ' ', '#']);
        let size = |digits: &str| match digits {
            "" => Some(0),
            _ => digits.parse().ok().filter(|size| *size <= MAX_WIDTH),
        };
        let (width, precision) = match sizes.split_once('.') {
            Some((width, precision)) => (size(width)?, Some(size(precision)?)),
            None => (size(sizes)?, None),
        };
        Some(Self { flags: text.strip_suffix(sizes)?, width, precision, index })
    }

    fn apply(&self, verb: &str, value: &Value) -> Outcome<String> {
        let magnitude = || integer(value).map(i64::unsigned_abs);
        let body = match verb {
            "v" if self.flags.contains('#') => json(value),
            "v" => text(value).unwrap_or_else(|_| json(value)),
            "s" => text(value)?.chars().take(self.precision.unwrap_or(usize::MAX)).collect(),
            "q" => json(&text(value)?.into()),
            "t" => boolean(value)?.to_string(),
            "d" => magnitude()?.to_string(),
            "b" => format!("{:b}", magnitude()?),
            "o" => format!("{:o}", magnitude()?),
            "x" => format!("{:x}", magnitude()?),
            "X" => format!("{:X}", magnitude()?),
            "f" => format!("{:.*}", self.precision.unwrap_or(6), float(value)?.abs()),
            _ => return Err(format!("the verb %{verb} is not supported")),
        };
        let sign = match verb {
            "v" | "s" | "q" | "t" => "",
            _ if float(value)? < 0.0 => "-",
            _ if self.flags.contains('+') => "+",
            _ if self.flags.contains(' ') => " ",
            _ => "",
        };
        let gap = self.width.saturating_sub(sign.len() + body.chars().count());
        Ok(if self.flags.contains('-') {
            format!("{sign}{body}{}", " ".repeat(gap))
        } else if self.flags.contains('0') {
            format!("{sign}{}{body}", "0".repeat(gap))
        } else {
            format!("{}{sign}{body}", " ".repeat(gap))
        })
    }
}
