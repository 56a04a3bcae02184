//! What is wrong with a file, where, and how to put it right.

use std::fmt::{self, Write as _};

pub(crate) use piton_spec::wording::{one_of, quoted, suggest, typo_distance};

/// A remark about a place in a file. It holds no excerpt, since any line may hold a secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Diagnostic {
    /// The name that the file was given.
    pub file: String,
    /// Counted from 1. Zero when the remark is about the whole file.
    pub line: usize,
    /// In characters, counted from 1.
    pub column: usize,
    /// What is wrong.
    pub cause: String,
    /// What to do about it.
    pub fix: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, column, cause, fix } = self;
        let place = if *line == 0 { String::new() } else { format!(":{line}:{column}") };
        let separator = if fix.is_empty() { "" } else { "; " };
        format!("{file}{place}: {cause}{separator}{fix}").chars().try_for_each(|c| {
            if c.is_control() { write!(f, "{}", c.escape_default()) } else { f.write_char(c) }
        })
    }
}

/// No more are shown, so that a file full of mistakes still gets a readable answer.
pub const MAX_PROBLEMS: usize = 20;

/// Why a file was refused. Each problem displays on a line, as `file:line:column: cause; fix`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileError {
    first: Box<Diagnostic>,
    rest: Vec<Diagnostic>,
}

impl FileError {
    pub(crate) fn whole(file: &str, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        let (cause, fix) = (cause.into(), fix.into());
        Diagnostic { file: file.into(), line: 0, column: 0, cause, fix }.into()
    }

    /// Fails if there is any problem.
    pub(crate) fn check(problems: impl IntoIterator<Item = Diagnostic>) -> Result<(), Self> {
        let mut problems = problems.into_iter();
        match problems.next() {
            Some(first) => Err(Self { first: first.into(), rest: problems.collect() }),
            None => Ok(()),
        }
    }
}

impl From<Diagnostic> for FileError {
    fn from(only: Diagnostic) -> Self {
        Self { first: only.into(), rest: Vec::new() }
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.first.fmt(f)?;
        self.rest.iter().try_for_each(|problem| write!(f, "\n{problem}"))
    }
}

impl std::error::Error for FileError {}

/// To the first problem.
impl std::ops::Deref for FileError {
    type Target = Diagnostic;

    fn deref(&self) -> &Diagnostic {
        &self.first
    }
}

/// A [`Diagnostic`] that knows only its byte offset so far.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Problem {
    pub at: usize,
    pub cause: String,
    pub fix: String,
}

pub(crate) type Result<T, E = Problem> = std::result::Result<T, E>;

impl Problem {
    pub fn new(at: usize, cause: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { at, cause: cause.into(), fix: fix.into() }
    }

    /// For a valid Nomad feature that Piton lacks. Users search for these very words.
    pub fn unsupported(at: usize, what: impl fmt::Display, fix: impl Into<String>) -> Self {
        Self::new(at, format!("{what} is not supported"), fix)
    }
}

/// Returns a [`Problem`], with its cause and fix given as format strings.
macro_rules! refuse {
    ($at:expr, $cause:literal, $fix:literal $(,)?) => {
        return Err($crate::error::Problem::new($at, format!($cause), format!($fix)))
    };
}

pub(crate) use refuse;

/// As [`refuse`], but the reading of `block` goes on.
macro_rules! object {
    ($block:expr, $at:expr, $cause:literal, $fix:literal $(,)?) => {
        $block.object($crate::error::Problem::new($at, format!($cause), format!($fix)))
    };
}
pub(crate) use object;
