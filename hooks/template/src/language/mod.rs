//! Go's `text/template` language: scanned into tokens, parsed into a tree, and evaluated.

mod calls;
mod evaluate;
mod literal;
mod parse;
mod scan;
#[cfg(test)]
mod tests;
mod tree;

use std::fmt;

pub use calls::Call;

use crate::value::{self, Value};

pub struct Options<'a> {
    /// What opens an action.
    pub open: &'a str,
    /// What closes an action.
    pub close: &'a str,
    /// Whether a missing map key is an error.
    pub strict: bool,
    pub world: &'a dyn World,
}

/// What a template reads.
pub trait World {
    fn env(&self, name: &str) -> value::Result<Option<String>>;
    /// Calls a function that reads something which can change. Its arguments have been counted.
    fn read(&self, function: &str, arguments: &[Value]) -> value::Result;
    /// Whether any value so far may be secret.
    fn has_given_secret(&self) -> bool;
}

#[derive(Debug, PartialEq)]
pub struct Error {
    pub line: usize,
    cause: String,
}

impl Error {
    fn at(line: usize, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into() }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {}: {}", self.line, self.cause)
    }
}

pub fn render(source: &str, options: &Options) -> Result<Vec<u8>, Error> {
    evaluate::run(&document(source, options.open, options.close)?, options)
}

/// Each call of a function in a template, whether or not a rendering would reach it.
pub fn calls<'a>(source: &'a str, open: &'a str, close: &'a str) -> Result<Vec<Call<'a>>, Error> {
    Ok(calls::of(&document(source, open, close)?))
}

fn document<'a>(
    source: &'a str,
    open: &'a str,
    close: &'a str,
) -> Result<tree::Document<'a>, Error> {
    let open = if open.is_empty() { "{{" } else { open };
    let close = if close.is_empty() { "}}" } else { close };
    parse::document(scan::tokens(source, open, close)?)
}
