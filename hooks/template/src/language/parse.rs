//! Builds the tree from the tokens.

use std::collections::BTreeMap;

use super::Error;
use super::scan::Token;
use super::tree::{Arm, Command, Document, Kind, Node, Operand, Pipeline, Term};
use crate::functions;

/// Of blocks and parentheses together. It keeps the parser within its stack.
const MAX_NESTING: usize = 50;

type Result<T> = std::result::Result<T, Error>;

pub fn document(mut tokens: Vec<(usize, Token<'_>)>) -> Result<Document<'_>> {
    tokens.reverse();
    let mut parser = Parser { tokens, line: 1, depth: 0, in_range: false, named: BTreeMap::new() };
    let body = parser.nodes()?;
    if !parser.tokens.is_empty() {
        return parser.unexpected("text or an action");
    }
    Ok(Document { body, named: parser.named })
}

struct Parser<'a> {
    /// The next one is last.
    tokens: Vec<(usize, Token<'a>)>,
    /// The line of the token that was taken last.
    line: usize,
    depth: usize,
    in_range: bool,
    named: BTreeMap<String, Vec<Node<'a>>>,
}

impl<'a> Parser<'a> {
    /// Parses to the end of the input, or up to the word `end` or `else`.
    fn nodes(&mut self) -> Result<Vec<Node<'a>>> {
        let mut nodes = Vec::new();
        while let Some(token) = self.next() {
            let line = self.line;
            let kind = match (token, self.peek(0)) {
                (Token::Text(text), _) => Kind::Text(text),
                (_, Some(Token::Word("end" | "else"))) => break,
                (_, Some(Token::Word("define"))) if self.depth == 0 => {
                    self.next();
                    let name = self.name()?;
                    self.expect_close()?;
                    self.define(name, line)?;
                    continue;
                }
                _ => self.action()?,
            };
            nodes.push(Node { line, kind });
        }
        Ok(nodes)
    }

    fn action(&mut self) -> Result<Kind<'a>> {
        let line = self.line;
        let keyword = ["if", "with", "range", "template", "block", "break", "continue", "define"]
            .into_iter()
            .find(|word| self.take(&Token::Word(word)));
        let kind = match keyword {
            None => Kind::Action(self.pipeline(1)?),
            Some(word @ ("if" | "with")) => return self.choice(word, line),
            Some("range") => return self.range(line),
            Some("template") => {
                let name = self.name()?;
                let has_dot = self.peek(0) != Some(&Token::Close);
                Kind::Template { name, dot: has_dot.then(|| self.pipeline(1)).transpose()? }
            }
            Some("block") => {
                let (name, dot) = (self.name()?, Some(self.pipeline(1)?));
                self.expect_close()?;
                self.define(name.clone(), line)?;
                return Ok(Kind::Template { name, dot });
            }
            Some("break") if self.in_range => Kind::Break,
            Some("continue") if self.in_range => Kind::Continue,
            Some("define") => return self.fail("`define` may not stand inside another block"),
            Some(word) => return self.fail(format!("`{word}` may stand only inside `range`")),
        };
        self.expect_close()?;
        Ok(kind)
    }

    fn choice(&mut self, keyword: &'static str, line: usize) -> Result<Kind<'a>> {
        let mut arms = vec![self.arm(1, self.in_range)?];
        while self.peek(1) == Some(&Token::Word(keyword)) && self.take(&Token::Word("else")) {
            self.next();
            arms.push(self.arm(1, self.in_range)?);
        }
        Ok(Kind::Choice { sets_dot: keyword == "with", arms, otherwise: self.otherwise(line)? })
    }

    fn range(&mut self, line: usize) -> Result<Kind<'a>> {
        Ok(Kind::Range { arm: self.arm(2, true)?, otherwise: self.otherwise(line)? })
    }

    fn arm(&mut self, max_variables: usize, in_range: bool) -> Result<Arm<'a>> {
        let subject = self.pipeline(max_variables)?;
        self.expect_close()?;
        Ok(Arm { subject, body: self.body(in_range)? })
    }

    /// The `else` part, if there is one, and the `end` of the block that began on `line`.
    fn otherwise(&mut self, line: usize) -> Result<Vec<Node<'a>>> {
        let mut nodes = Vec::new();
        if self.take(&Token::Word("else")) {
            self.expect_close()?;
            nodes = self.body(self.in_range)?;
        }
        self.end(line)?;
        Ok(nodes)
    }

    fn define(&mut self, name: String, line: usize) -> Result<()> {
        let body = self.body(false)?;
        self.end(line)?;
        if self.named.get(&name).is_some_and(|earlier| !earlier.is_empty()) {
            return Err(Error::at(line, format!("the template {name:?} is defined twice")));
        }
        self.named.insert(name, body);
        Ok(())
    }

    fn body(&mut self, in_range: bool) -> Result<Vec<Node<'a>>> {
        let outer = std::mem::replace(&mut self.in_range, in_range);
        let nodes = self.nested(Self::nodes);
        self.in_range = outer;
        nodes
    }

    fn end(&mut self, line: usize) -> Result<()> {
        if self.tokens.is_empty() {
            return Err(Error::at(line, "this block lacks its `end`"));
        }
        self.expect(&Token::Word("end"), "`end`")?;
        self.expect_close()
    }

    fn pipeline(&mut self, max_variables: usize) -> Result<Pipeline<'a>> {
        let mut variables = Vec::new();
        let mut mark = ",";
        while let (
            ",",
            Some(&Token::Variable(name)),
            Some(&Token::Mark(next @ ("," | "=" | ":="))),
        ) = (mark, self.peek(0), self.peek(1))
        {
            variables.push(name);
            mark = next;
            self.next();
            self.next();
        }
        if variables.len() > max_variables || (mark == "," && !variables.is_empty()) {
            return self.fail("`:=` and `=` take one variable, or two in `range`");
        }
        let mut commands = vec![self.command(false)?];
        while self.take(&Token::Mark("|")) {
            commands.push(self.command(true)?);
        }
        Ok(Pipeline { variables, declares: mark == ":=", commands })
    }

    fn command(&mut self, is_piped_to: bool) -> Result<Command<'a>> {
        let head = self.operand()?;
        let line = self.line;
        let mut arguments = Vec::new();
        while !matches!(self.peek(0), Some(Token::Close | Token::Mark("|" | ")"))) {
            arguments.push(self.operand()?);
        }
        if (is_piped_to || !arguments.is_empty()) && !matches!(head.term, Term::Function(_)) {
            return Err(Error::at(line, "only a function takes arguments"));
        }
        Ok(Command { line, head, arguments })
    }

    fn operand(&mut self) -> Result<Operand<'a>> {
        let term = match self.peek(0).cloned() {
            Some(Token::Dot) => Term::Dot,
            Some(Token::Literal(value)) => Term::Literal(value),
            Some(Token::Variable(name)) => Term::Variable(name),
            Some(Token::Word(name)) if functions::find(name).is_some() => Term::Function(name),
            Some(Token::Word(name)) => {
                self.next();
                return self.fail(format!("there is no function {name:?}"));
            }
            Some(Token::Mark("(")) => {
                self.next();
                let pipeline = self.nested(|parser| parser.pipeline(1))?;
                if self.peek(0) != Some(&Token::Mark(")")) {
                    return self.unexpected("`)`");
                }
                Term::Group(pipeline)
            }
            _ => return self.unexpected("a value"),
        };
        self.next();
        let mut fields = Vec::new();
        while let Some(&Token::Field(name)) = self.peek(0) {
            fields.push(name);
            self.next();
        }
        Ok(Operand { term, fields })
    }

    fn name(&mut self) -> Result<String> {
        if let Some(Token::Literal(value)) = self.peek(0)
            && let Ok(name) = value.text().map(str::to_owned)
        {
            self.next();
            return Ok(name);
        }
        self.unexpected("a template's name in quotes")
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth == MAX_NESTING {
            return self.fail(format!("blocks and parentheses nest more than {MAX_NESTING} deep"));
        }
        self.depth += 1;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    fn peek(&self, ahead: usize) -> Option<&Token<'a>> {
        self.tokens.iter().nth_back(ahead).map(|(_, token)| token)
    }

    fn next(&mut self) -> Option<Token<'a>> {
        let (line, token) = self.tokens.pop()?;
        self.line = line;
        Some(token)
    }

    fn take(&mut self, token: &Token) -> bool {
        self.peek(0) == Some(token) && self.next().is_some()
    }

    fn expect(&mut self, token: &Token, description: &str) -> Result<()> {
        if self.take(token) { Ok(()) } else { self.unexpected(description) }
    }

    fn expect_close(&mut self) -> Result<()> {
        self.expect(&Token::Close, "the end of the action")
    }

    fn unexpected<T>(&mut self, wanted: &str) -> Result<T> {
        let found = match self.next() {
            Some(Token::Word(text) | Token::Variable(text) | Token::Mark(text)) => {
                format!("`{text}`")
            }
            Some(Token::Close) => "the end of the action".to_owned(),
            _ => "a value".to_owned(),
        };
        self.fail(format!("expected {wanted}, found {found}"))
    }

    fn fail<T>(&self, cause: impl Into<String>) -> Result<T> {
        Err(Error::at(self.line, cause))
    }
}
