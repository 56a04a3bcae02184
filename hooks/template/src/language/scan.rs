//! Splits a template into text and the tokens of its actions. Trimming and comments end here.

use super::{Error, literal};
use crate::value::Value;

const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];

#[derive(Debug, Clone, PartialEq)]
pub enum Token<'a> {
    Text(&'a str),
    Open,
    Close,
    Word(&'a str),
    Variable(&'a str),
    Dot,
    /// `.name`, directly after what it is a field of.
    Field(&'a str),
    Literal(Value),
    /// One of `|`, `(`, `)`, `,`, `=` and `:=`.
    Mark(&'a str),
}

/// Each token comes with its line.
pub fn tokens<'a>(
    source: &'a str,
    open: &str,
    close: &str,
) -> Result<Vec<(usize, Token<'a>)>, Error> {
    let mut scanner = Scanner { rest: source, line: 1, close, tokens: Vec::new() };
    while let Some((text, action)) = scanner.rest.split_once(open) {
        let trims = action.strip_prefix('-').is_some_and(|rest| rest.starts_with(SPACE));
        scanner.text(if trims { text.trim_end_matches(SPACE) } else { text });
        scanner.skip(text.len() + open.len());
        let line = scanner.line;
        scanner.skip(if trims { "- ".len() } else { 0 });
        scanner.action(line)?;
    }
    scanner.text(scanner.rest);
    Ok(scanner.tokens)
}

struct Scanner<'a, 'd> {
    rest: &'a str,
    line: usize,
    close: &'d str,
    tokens: Vec<(usize, Token<'a>)>,
}

impl<'a> Scanner<'a, '_> {
    fn text(&mut self, text: &'a str) {
        if !text.is_empty() {
            self.push(Token::Text(text));
        }
    }

    fn action(&mut self, first_line: usize) -> Result<(), Error> {
        if let Some(comment) = self.rest.strip_prefix("/*") {
            let length =
                comment.find("*/").ok_or(Error::at(first_line, "a comment is not closed"))?;
            self.skip(length + "/**/".len());
            return if self.closes() {
                Ok(())
            } else {
                Err(Error::at(self.line, format!("expected {} right after a comment", self.close)))
            };
        }
        self.push(Token::Open);
        let mut follows_operand = false;
        loop {
            let line = self.line;
            if self.closes() {
                self.tokens.push((line, Token::Close));
                return Ok(());
            }
            match self.rest.chars().next() {
                None => {
                    return Err(Error::at(
                        first_line,
                        format!("an action lacks its {}", self.close),
                    ));
                }
                Some(c) if SPACE.contains(&c) => {
                    self.skip(1);
                    follows_operand = false;
                }
                Some(c) => {
                    let token = self.token(c).map_err(|cause| Error::at(line, cause))?;
                    match (&token, follows_operand) {
                        (Token::Field(_), false) => self.push(Token::Dot),
                        (Token::Field(_) | Token::Mark(_), _) | (_, false) => {}
                        _ => {
                            return Err(Error::at(
                                line,
                                format!("unexpected {c:?}; is a space missing?"),
                            ));
                        }
                    }
                    follows_operand = !matches!(token, Token::Mark(mark) if mark != ")");
                    self.tokens.push((line, token));
                }
            }
        }
    }

    /// Takes the closing delimiter if it is next, and the space after it if it has a trim marker.
    fn closes(&mut self) -> bool {
        let marked = self.rest.strip_prefix(SPACE).and_then(|rest| rest.strip_prefix('-'));
        let trimmed =
            marked.and_then(|rest| Some(rest.strip_prefix(self.close)?.trim_start_matches(SPACE)));
        let Some(after) = trimmed.or(self.rest.strip_prefix(self.close)) else { return false };
        self.skip(self.rest.len() - after.len());
        true
    }

    fn token(&mut self, first: char) -> Result<Token<'a>, String> {
        let second = self.rest.chars().nth(1).unwrap_or(' ');
        Ok(match first {
            '|' | '(' | ')' | ',' | '=' => Token::Mark(self.skip(1)),
            ':' if second == '=' => Token::Mark(self.skip(2)),
            '"' | '`' | '\'' => {
                let (value, after) = literal::quoted(self.rest)?;
                self.skip(self.rest.len() - after.len());
                Token::Literal(value)
            }
            '$' => Token::Variable(self.name(1)),
            '.' if !second.is_ascii_digit() => match self.name(1).trim_start_matches('.') {
                "" => Token::Dot,
                name => Token::Field(name),
            },
            '0'..='9' | '.' | '+' | '-' => {
                Token::Literal(literal::number(self.skip(literal::number_length(self.rest)))?)
            }
            _ if is_in_name(first) => match self.name(0) {
                "true" => Token::Literal(Value::Bool(true)),
                "false" => Token::Literal(Value::Bool(false)),
                "nil" => Token::Literal(Value::Nil),
                word => Token::Word(word),
            },
            _ => return Err(format!("unexpected {first:?} in an action")),
        })
    }

    /// Takes a sigil of this length, and the name after it.
    fn name(&mut self, sigil_bytes: usize) -> &'a str {
        let after = self.rest[sigil_bytes..].trim_start_matches(is_in_name);
        self.skip(self.rest.len() - after.len())
    }

    fn skip(&mut self, bytes: usize) -> &'a str {
        let (skipped, rest) = self.rest.split_at(bytes);
        self.line += skipped.matches('\n').count();
        self.rest = rest;
        skipped
    }

    fn push(&mut self, token: Token<'a>) {
        self.tokens.push((self.line, token));
    }
}

fn is_in_name(c: char) -> bool {
    c == '_' || c.is_alphanumeric()
}
