//! The languages that files are written in, evaluated down to a tree of plain values.
//!
//! `hcl-edit` reads HCL2's syntax. Evaluation is done here, because it has to keep positions, leave
//! runtime references alone, and stop at a budget.

mod body;
mod budget;
mod eval;
mod files;
mod functions;
pub mod loose;
mod operators;
mod parts;
mod sensitive;
mod syntax;
mod template;
mod traversal;
mod types;
pub mod value;
mod variables;
mod whitespace;

pub use eval::Evaluator;
pub use files::Files;
pub use parts::split_long_objects;
use serde_json::Value;
pub use syntax::parse;
pub use variables::Assignments;

use crate::error::Result;
use crate::source::SourceFile;

/// A block that is read as JSON gains a level of nesting for each label.
const MAX_LABELS: usize = 4;

/// An attribute or a block, with every expression and `dynamic` block expanded.
#[derive(Debug, Clone, PartialEq)]
pub struct Item {
    pub name: String,
    pub labels: Vec<String>,
    /// The byte offset of the name.
    pub at: usize,
    pub content: Content,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Content {
    Value(Value),
    Body(Vec<Item>),
}

impl Item {
    pub fn attribute(name: impl Into<String>, at: usize, value: Value) -> Self {
        Self { name: name.into(), labels: Vec::new(), at, content: Content::Value(value) }
    }

    /// Whether it, or anything inside it, starts at one of these places.
    pub fn holds_any(&self, places: &std::collections::BTreeSet<usize>) -> bool {
        places.contains(&self.at)
            || matches!(&self.content, Content::Body(items) if items.iter().any(|it| it.holds_any(places)))
    }

    /// One item for each map, if it is a list of maps and so stands for several blocks.
    pub fn spread(self) -> Vec<Self> {
        match self.content {
            Content::Value(Value::Array(list))
                if !list.is_empty() && list.iter().all(Value::is_object) =>
            {
                list.into_iter().map(|map| Self::attribute(&self.name, self.at, map)).collect()
            }
            _ => vec![self],
        }
    }
}

/// The byte offset at which a piece of syntax starts.
pub fn position(syntax: &impl hcl_edit::Span) -> usize {
    syntax.span().map_or(0, |span| span.start)
}

/// Evaluates an HCL2 file that has no variables, reads no files and holds no runtime references.
pub fn constants(text: &str) -> Result<Vec<Item>> {
    Evaluator::constant().body(&parse(text)?)
}

/// JSON is told from HCL by its opening brace.
pub fn is_json(text: &str) -> bool {
    text.trim_start().starts_with('{')
}

/// The normalised file as the HCL2 parser takes it.
pub fn in_parts(file: &SourceFile) -> SourceFile {
    match is_json(&file.text) {
        true => file.clone(),
        false => SourceFile::new(&file.name, split_long_objects(&file.text)),
    }
}
