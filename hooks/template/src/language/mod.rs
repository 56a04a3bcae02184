//! Go's `text/template` language: scanned into tokens, parsed into a tree, and evaluated.

mod evaluate;
mod literal;
mod parse;
mod scan;
#[cfg(test)]
mod tests;
mod tree;

use std::fmt;

pub struct Options<'a> {
    /// What opens an action.
    pub open: &'a str,
    /// What closes an action.
    pub close: &'a str,
    /// Whether a missing map key is an error.
    pub strict: bool,
    /// What `env` reads.
    pub env: &'a dyn Fn(&str) -> Option<String>,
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
    let open = if options.open.is_empty() { "{{" } else { options.open };
    let close = if options.close.is_empty() { "}}" } else { options.close };
    evaluate::run(&parse::document(scan::tokens(source, open, close)?)?, options)
}
