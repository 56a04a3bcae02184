//! The `NAME=value` lines of a template with `env = true`. Errors never show a value.

use std::collections::BTreeMap;
use std::str::Chars;

/// The last line for a name wins.
pub fn parse(text: &str) -> Result<BTreeMap<String, String>, String> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1u32..);
    lines
        .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
        .map(|(line, number)| {
            variable(line).map_err(|cause| format!("line {number} of the result: {cause}"))
        })
        .collect()
}

fn variable(line: &str) -> Result<(String, String), &'static str> {
    let (name, rest) = line.split_once('=').ok_or("expected NAME=value")?;
    let name = name.trim_end();
    let name = name.strip_prefix("export ").unwrap_or(name);
    if !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_./".contains(c))
    {
        return Err(
            "a name starts with a letter or `_`, and holds letters, digits, `_`, `.` and `/`",
        );
    }
    Ok((name.to_owned(), value(rest.trim_start())?))
}

/// Bare, single-quoted and double-quoted pieces, joined, up to a comment.
fn value(text: &str) -> Result<String, &'static str> {
    let mut value = String::new();
    let mut length_without_padding = 0;
    let mut quote = None;
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (_, ..' ') => return Err("a value holds a control character; pass it through toJSON"),
            (None, '#') => {
                value.truncate(length_without_padding);
                break;
            }
            (None, '"' | '\'') => quote = Some(c),
            (Some(open), _) if open == c => quote = None,
            (None, ' ') => value.push(c),
            (Some('"'), '\\') => {
                value.push(escape(&mut chars).ok_or("a backslash starts no JSON escape")?);
                length_without_padding = value.len();
            }
            _ => {
                value.push(c);
                length_without_padding = value.len();
            }
        }
    }
    if quote.is_some() { Err("a quote is not closed") } else { Ok(value) }
}

/// A JSON escape, after its backslash.
fn escape(chars: &mut Chars) -> Option<char> {
    let rest = chars.as_str();
    // One letter, one UTF-16 unit, or a surrogate pair.
    [1, 5, 11].into_iter().find_map(|length| {
        let (escape, after) = rest.split_at_checked(length)?;
        let c = serde_json::from_str(&format!("\"\\{escape}\"")).ok()?;
        *chars = after.chars();
        Some(c)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_comments_and_padding_work_as_in_nomad() {
        for (line, value) in [
            ("A=", ""),
            ("  export A = b c  # d\r\n", "b c"),
            ("A=é#d", "é"),
            (r#"A="b #\n\u00e9\ud83d\ude00 " # c"#, "b #\né😀 "),
            (r#"A='\n"'b\n"c""#, r#"\n"b\nc"#),
            ("# A=a\n\nA=b\nA=c=d", "c=d"),
        ] {
            assert_eq!(parse(line), Ok(BTreeMap::from([("A".into(), value.into())])), "{line}");
        }
    }

    #[test]
    fn a_bad_line_is_named_without_its_value() {
        for line in ["hush", "=hush", "1=hush", "A-B=hush", "A='hush", r#"A="\qhush""#, "A=hush\ta"]
        {
            let error = parse(&format!("OK=1\n{line}")).unwrap_err();
            assert!(error.starts_with("line 2 ") && !error.contains("hush"), "{error}");
        }
    }

    #[test]
    fn any_text_survives_being_written_as_json() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let pick = |_| if random.bool() { random.char(..'\u{80}') } else { random.char(..) };
            let text: String = (0..8).map(pick).collect();
            let line = format!("A={} # comment", serde_json::to_string(&text).unwrap());
            assert_eq!(parse(&line).unwrap()["A"], text);
        }
    }
}
