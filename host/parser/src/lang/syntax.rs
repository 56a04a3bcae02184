//! HCL2's syntax, with errors that people can act on.

use hcl_edit::structure::Body;

use crate::error::{Problem, Result, refuse};

/// `hcl-edit` compares each key of an object with all the others, so their number needs a bound
/// for the objects that are not cut into parts. It bounds nesting and operator chains itself.
const MAX_ASSIGNMENTS: usize = 20_000;

pub fn parse(text: &str) -> Result<Body> {
    let added = text.matches(super::parts::PART_KEY).count().min(MAX_ASSIGNMENTS / 50);
    if let Some((at, _)) = text.match_indices(['=', ':']).nth(MAX_ASSIGNMENTS + added) {
        refuse!(
            at,
            "the file has more than {MAX_ASSIGNMENTS} `=` and `:` signs",
            "move large data to a file of its own, and read it with file()",
        );
    }
    let mut body = hcl_edit::parser::parse_body(text).map_err(|error| explain(text, &error))?;
    super::whitespace::tidy(&mut body, text);
    Ok(body)
}

fn explain(text: &str, error: &hcl_edit::parser::Error) -> Problem {
    let at = text.floor_char_boundary(error.location().offset());
    let (before, after) = text.split_at(at);
    let line = before.rsplit('\n').next().unwrap_or_default();
    let message = error.message();
    let (cause, fix) = if let Some(quote) = unclosed_quote(text, at) {
        return Problem::new(
            quote,
            "this string is not closed",
            "end it with `\"` on the same line",
        );
    } else if after.starts_with(['\'', '“', '”', '‘', '’']) {
        ("this is the wrong kind of quote", "put text in plain double quotes")
    } else if after.starts_with(|c: char| c.is_whitespace() && !c.is_ascii()) {
        ("this is a special kind of space", "replace it with a plain space")
    } else if message.contains("redefined") {
        ("this name is set twice", "remove one of them")
    } else if message.contains("nesting depth") {
        ("this is nested more than 64 levels deep", "flatten it")
    } else if message.contains("chained binary") {
        ("this expression has more than 128 operators", "split it into locals")
    } else if message.contains("escape sequence") {
        ("this escape sequence is not known", "write `\\\\` for a backslash")
    } else if line.contains("<<") && message.ends_with("expected newline") {
        ("a heredoc's marker must end its line", "remove what follows it, spaces included")
    } else if after.starts_with(|c: char| c.is_control() && !c.is_whitespace()) {
        ("this is a control character", "remove it")
    } else if message.contains("heredoc end") {
        ("a heredoc is not closed", "end it with its marker on a line of its own")
    } else if line.rsplit_once("${").is_some_and(|(_, inside)| !inside.contains('}')) {
        ("`${…}` does not hold a valid expression", "write `$${` to pass it on to a shell")
    } else if after.trim().is_empty() && message.contains("`}`") {
        ("the file ends inside a block", "add the missing `}`")
    } else if after.starts_with(',') && message.contains("newline") {
        ("commas do not separate the settings of a block", "put each on a line of its own")
    } else if after.starts_with('{') && line.contains('{') && message.ends_with("`=`") {
        ("a block on one line cannot hold another", "put the inner one on a line of its own")
    } else if after.starts_with('"') && line.trim().is_empty() && message.contains("block body") {
        ("a name in a block cannot be quoted", "remove the quotes, or write `NAME = { … }`")
    } else {
        let (found, expected) = message.split_once("expected ").unwrap_or((message, ""));
        let fix = match expected {
            "" | "token" => "check the quotes, commas and brackets up to here".into(),
            _ if found.contains("expression") => "write a value, such as \"text\" or 1".into(),
            "`]`" => "expected `,` or `]`".into(),
            _ => format!("expected {expected}"),
        };
        return Problem::new(at, "syntax error", fix);
    };
    Problem::new(at, cause, fix)
}

/// `hcl-edit` lets a string run on over lines, so a forgotten quote is noticed far too late. This
/// finds the first line up to `limit` that ends inside a string.
fn unclosed_quote(text: &str, limit: usize) -> Option<usize> {
    let (mut start, mut closer) = (0, None::<&str>);
    for line in text.split_inclusive('\n') {
        if start > limit {
            break;
        }
        if let Some(word) = closer {
            closer = closer.filter(|_| !line.trim_end().ends_with(word));
        } else {
            let (mut open, mut escaped) = (None, false);
            for (at, c) in line.char_indices() {
                let rest = &line[at..];
                match c {
                    _ if escaped => escaped = false,
                    '\\' => escaped = true,
                    '"' => open = open.xor(Some(at)),
                    _ if open.is_some() => {}
                    _ if c == '#' || rest.starts_with("//") => break,
                    _ if rest.starts_with("/*") || rest.starts_with("<<") => {
                        let marker = rest.trim_start_matches(['<', '-']).trim();
                        closer = if c == '<' { Some(marker) } else { Some("*/") };
                        closer = closer.filter(|_| !rest.contains("*/"));
                        break;
                    }
                    _ => {}
                }
            }
            // An interpolation may go on over several lines, which this cannot follow.
            match open {
                Some(_) if line.matches("${").count() > line.matches('}').count() => return None,
                Some(at) => return Some(start + at),
                None => {}
            }
        }
        start += line.len();
    }
    None
}
