//! HCL1 and JSON, which Nomad's volume files are written in. One lenient grammar covers both.
//!
//! Names may be quoted, `=` may be `:`, commas are optional, and `${…}` is plain text.

use serde_json::Value;

use super::value::{self, Object};
use super::{Content, Item, MAX_LABELS};
use crate::error::{Result, refuse};

const MAX_DEPTH: usize = 64;

pub fn parse(text: &str) -> Result<Vec<Item>> {
    let mut parser = Parser { text, rest: text, depth: 0 };
    let items = if parser.eat('{') { parser.body(Some('}')) } else { parser.body(None) }?;
    if parser.peek().is_some() {
        refuse!(parser.at(), "there is text after the last `}}`", "remove it");
    }
    Ok(items)
}

/// The value of an attribute, or a block as a map. Labels nest, and repeated blocks make a list.
pub fn to_value(content: Content) -> Value {
    let items = match content {
        Content::Value(value) => return value,
        Content::Body(items) => items,
    };
    let mut map = Object::new();
    for item in items {
        let wrap = |inner, label| Object::from_iter([(label, inner)]).into();
        let value = item.labels.into_iter().rev().fold(to_value(item.content), wrap);
        match map.get_mut(&item.name) {
            Some(Value::Array(earlier)) => earlier.push(value),
            Some(earlier) => *earlier = vec![earlier.take(), value].into(),
            None => drop(map.insert(item.name, value)),
        }
    }
    map.into()
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn at(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    /// The next character that is not space or comment.
    fn peek(&mut self) -> Option<char> {
        loop {
            self.rest = self.rest.trim_start();
            let end = match self.rest.as_bytes() {
                [b'#', ..] | [b'/', b'/', ..] => "\n",
                [b'/', b'*', ..] => "*/",
                _ => return self.rest.chars().next(),
            };
            match self.rest.split_once(end) {
                Some((_, rest)) => self.rest = rest,
                None => return self.rest.chars().next(),
            }
        }
    }

    fn eat(&mut self, wanted: char) -> bool {
        let found = self.peek() == Some(wanted);
        if found {
            self.rest = &self.rest[wanted.len_utf8()..];
        }
        found
    }

    fn word(&mut self) -> &'a str {
        let end = self.rest.find(|c: char| !c.is_alphanumeric() && !"_-.+/".contains(c));
        let end = end.unwrap_or(self.rest.len());
        let word = &self.rest[..end];
        let end = word.find("//").unwrap_or(end);
        let word;
        (word, self.rest) = self.rest.split_at(end);
        word
    }

    /// Reads elements up to `closer`, or to the end of the file.
    fn sequence<T>(
        &mut self,
        closer: Option<char>,
        element: fn(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let opened = self.at().saturating_sub(1);
        if self.depth >= MAX_DEPTH {
            refuse!(opened, "this is nested more than {MAX_DEPTH} levels deep", "flatten it");
        }
        self.depth += 1;
        let mut elements = Vec::new();
        loop {
            match (closer, self.peek()) {
                (None, None) => break,
                (Some(closer), None) => {
                    refuse!(opened, "this bracket is not closed", "add the missing `{closer}`")
                }
                (Some(closer), _) if self.eat(closer) => break,
                _ => elements.push(element(self)?),
            }
            self.eat(',');
        }
        self.depth -= 1;
        Ok(elements)
    }

    fn body(&mut self, closer: Option<char>) -> Result<Vec<Item>> {
        self.sequence(closer, Self::item)
    }

    fn item(&mut self) -> Result<Item> {
        let at = self.at();
        let Some(name) = self.name()? else {
            refuse!(at, "syntax error", "expected a name, as in `name = \"value\"`");
        };
        let mut labels = Vec::new();
        if !(self.eat('=') || self.eat(':')) {
            while labels.len() < MAX_LABELS
                && let Some(label) = self.name()?
            {
                labels.push(label);
            }
            if self.peek() != Some('{') {
                refuse!(at, "syntax error", "follow this name with `=` or `{{`");
            }
        }
        Ok(Item { name, labels, at, content: self.content()? })
    }

    fn name(&mut self) -> Result<Option<String>> {
        if self.peek() == Some('"') {
            return self.string().map(Some);
        }
        Ok(Some(self.word().to_owned()).filter(|word| !word.is_empty()))
    }

    fn content(&mut self) -> Result<Content> {
        if self.eat('{') {
            return self.body(Some('}')).map(Content::Body);
        }
        let at = self.at();
        let value = if self.eat('[') {
            self.sequence(Some(']'), |this| this.content().map(to_value))?.into()
        } else if self.rest.starts_with('"') {
            self.string()?.into()
        } else if let Some(rest) = self.rest.strip_prefix("<<") {
            self.heredoc(rest)?.into()
        } else {
            match self.word() {
                "true" => true.into(),
                "false" => false.into(),
                "null" => Value::Null,
                word => match value::to_number(&word.into()) {
                    Ok(number) => number,
                    Err(_) => refuse!(at, "this is not a value", "put text in plain double quotes"),
                },
            }
        };
        Ok(Content::Value(value))
    }

    fn string(&mut self) -> Result<String> {
        let (at, mut escaped) = (self.at(), false);
        let end = self.rest.char_indices().skip(1).find(|(_, c)| {
            let ends = *c == '\n' || (*c == '"' && !escaped);
            escaped = *c == '\\' && !escaped;
            ends
        });
        let Some((end, '"')) = end else {
            refuse!(at, "this string is not closed", "end it with `\"` on the same line");
        };
        let literal;
        (literal, self.rest) = self.rest.split_at(end + 1);
        match serde_json::from_str(&literal.replace('\t', "\\t")) {
            Ok(text) => Ok(text),
            Err(_) => refuse!(
                at,
                "this string holds an unknown escape sequence or a control character",
                "write `\\\\` for a backslash",
            ),
        }
    }

    /// With `<<-`, each line loses the indentation of the closing marker.
    fn heredoc(&mut self, after_arrows: &'a str) -> Result<String> {
        let at = self.at();
        let (opener, body) = after_arrows.split_once('\n').unwrap_or_default();
        let marker = opener.trim_start_matches('-').trim();
        let mut length = 0;
        for line in body.split_inclusive('\n') {
            if !marker.is_empty() && line.trim() == marker {
                let width = if opener.starts_with('-') { line.find(marker) } else { None };
                let indent = &line[..width.unwrap_or(0)];
                self.rest = &body[length + line.len()..];
                let lines = body[..length].split_inclusive('\n');
                return Ok(lines.map(|line| line.strip_prefix(indent).unwrap_or(line)).collect());
            }
            length += line.len();
        }
        refuse!(at, "this heredoc is not closed", "end it with its marker on a line of its own")
    }
}
