//! A file's text, and the guard that every parser runs under.

use std::io::{self, Read};
use std::path::Path;
use std::{fmt, thread};

use piton_spec::secret::Secret;
use piton_spec::wording::redact_quoted;

use crate::error::{Diagnostic, FileError, Problem};

/// The largest job, volume, variable or config file, and the largest that `file()` reads.
pub const MAX_FILE_BYTES: usize = 1 << 20;

/// Parsing recurses to a bounded depth, but further than a caller's stack may reach. Only the
/// pages that are touched cost memory.
const PARSER_STACK_BYTES: usize = 64 << 20;

/// The text of a job, volume, variable or config file.
#[derive(Clone, PartialEq, Eq)]
pub struct SourceFile {
    /// What messages call the file.
    pub name: String,
    /// HCL or JSON.
    pub text: String,
    /// The values of a job's sensitive variables, which no remark about the file may quote.
    pub(crate) sensitive: Vec<Secret>,
}

/// What a file says, with remarks on the parts that have no effect.
#[derive(Debug, Clone, PartialEq)]
pub struct Parsed<T> {
    pub value: T,
    pub warnings: Vec<String>,
}

impl SourceFile {
    /// Text that did not come from this machine's disk.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { name: name.into(), text: text.into(), sensitive: Vec::new() }
    }

    /// Reads a file of at most 1 MiB, in UTF-8 or as its byte order mark says.
    pub fn read(path: &Path) -> Result<Self, FileError> {
        Self::read_from(path.display().to_string(), std::fs::File::open(path))
    }

    pub fn read_from(name: String, file: io::Result<impl Read>) -> Result<Self, FileError> {
        let bytes = read_bytes(&name, file)?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        let file = Self::new(name, text);
        match file.text.find(char::REPLACEMENT_CHARACTER).filter(|_| is_malformed) {
            Some(at) => Err(file.error(Problem::new(at, "this is not UTF-8 text", SAVE_AS_UTF8))),
            None => Ok(file),
        }
    }

    /// The same file without a byte order mark, and with every line ending in a line feed.
    pub(crate) fn normalised(&self) -> Result<Self, FileError> {
        check_size(&self.name, self.text.len())?;
        if let Some(at) = self.text.find('\0') {
            return Err(self.error(Problem::new(at, "this is a NUL, as in UTF-16", SAVE_AS_UTF8)));
        }
        // Among line feeds, a lone carriage return is part of a string.
        let line_end = if self.text.contains('\n') { "\r\n" } else { "\r" };
        let mut text = self.text.trim_start_matches('\u{feff}').replace(line_end, "\n");
        if !text.ends_with('\n') {
            text.push('\n');
        }
        Ok(Self::new(&self.name, text))
    }

    /// Runs a parser on the normalised file, where neither its depth nor a panic can hurt the caller.
    pub(crate) fn guarded<T: Send>(
        &self,
        parse: impl FnOnce(&Self) -> Result<T, FileError> + Send,
    ) -> Result<T, FileError> {
        let file = self.normalised()?;
        self.isolated(|| parse(&file))
    }

    /// As [`SourceFile::guarded`], for a later step of parsing this file.
    pub(crate) fn isolated<T: Send>(
        &self,
        parse: impl FnOnce() -> Result<T, FileError> + Send,
    ) -> Result<T, FileError> {
        let failed = |cause: String, fix| FileError::whole(&self.name, cause, fix);
        thread::scope(|scope| {
            thread::Builder::new()
                .name("parser".into())
                .stack_size(PARSER_STACK_BYTES)
                .spawn_scoped(scope, parse)
                .map_err(|e| failed(format!("cannot start the parser: {e}"), "try again"))?
                .join()
                .map_err(|_| failed("the parser failed".into(), "please report this as a bug"))?
        })
    }

    pub(crate) fn locate(&self, Problem { at, cause, fix }: Problem) -> Diagnostic {
        let before = &self.text[..self.text.floor_char_boundary(at)];
        let line = before.matches('\n').count() + 1;
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        let [cause, fix] = [cause, fix].map(|text| redact_quoted(&text, &self.sensitive));
        Diagnostic { file: self.name.clone(), line, column, cause, fix }
    }

    pub(crate) fn error(&self, problem: Problem) -> FileError {
        self.locate(problem).into()
    }

    /// The inverse of [`SourceFile::locate`].
    pub(crate) fn offset_of(&self, remark: &Diagnostic) -> Option<usize> {
        let start = self
            .text
            .split_inclusive('\n')
            .take(remark.line.checked_sub(1)?)
            .map(str::len)
            .sum::<usize>();
        Some(start + self.text[start..].char_indices().nth(remark.column.checked_sub(1)?)?.0)
    }

    /// In the order of the file.
    pub(crate) fn locate_all(&self, mut problems: Vec<Problem>) -> Vec<Diagnostic> {
        problems.sort_by_key(|problem| problem.at);
        problems.into_iter().map(|problem| self.locate(problem)).collect()
    }
}

/// The text may hold secrets.
impl fmt::Debug for SourceFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SourceFile").field("name", &self.name).finish_non_exhaustive()
    }
}

pub(crate) fn read_bytes(name: &str, file: io::Result<impl Read>) -> Result<Vec<u8>, FileError> {
    let mut bytes = Vec::new();
    file.and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)).map_err(
        |e| FileError::whole(name, format!("cannot read the file: {e}"), "check the path"),
    )?;
    check_size(name, bytes.len()).map(|()| bytes)
}

const SAVE_AS_UTF8: &str = "save the file as UTF-8";

fn check_size(name: &str, bytes: usize) -> Result<(), FileError> {
    if bytes > MAX_FILE_BYTES {
        let cause = format!("the file is larger than {} MiB", MAX_FILE_BYTES >> 20);
        return Err(FileError::whole(name, cause, "keep large data in a volume or an image"));
    }
    Ok(())
}
