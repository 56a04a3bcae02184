//! What the blocks of one file add up to.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use piton_spec::blocks::BlockKind;

use crate::SourceFile;
use crate::error::{Diagnostic, MAX_PROBLEMS, Problem, quoted};

/// A `dynamic` block could otherwise bury the reader in them.
pub const MAX_WARNINGS: usize = 100;

/// Which blocks are kept for hooks. Any other unknown block is an error.
#[derive(Debug, Clone, PartialEq)]
pub enum Owned {
    Only(Vec<BlockKind>),
    /// For a first look at a job, before its hooks are known.
    All,
}

impl Owned {
    pub(super) fn levels_of(&self, name: &str) -> Vec<String> {
        let Self::Only(kinds) = self else { return Vec::new() };
        let levels = kinds.iter().filter(|kind| kind.name == name).map(|kind| kind.level);
        BTreeSet::from_iter(levels).iter().map(ToString::to_string).collect()
    }
}

impl Default for Owned {
    fn default() -> Self {
        Self::Only(Vec::new())
    }
}

#[derive(Default)]
pub struct Tally {
    pub owned: Owned,
    /// The places of the settings that have no value, since their expressions failed.
    pub unevaluated: BTreeSet<usize>,
    pub patterns: Cell<usize>,
    /// Set within a driver's `config`. Nomad validates a file without looking there, so what is
    /// refused there is valid to Nomad.
    pub is_in_config: Cell<bool>,
    problems: RefCell<Vec<Problem>>,
    warnings: RefCell<Vec<Problem>>,
    /// The blocks that could not be read, as messages name them.
    left_out: RefCell<BTreeSet<String>>,
}

impl Tally {
    pub fn new(owned: Owned, unevaluated: BTreeSet<usize>) -> Self {
        Self { owned, unevaluated, ..Self::default() }
    }

    pub fn report(&self, mut problem: Problem) {
        if self.is_in_config.get() && !problem.cause.contains("not supported") {
            problem.cause += ", which is not supported";
        }
        keep(&self.problems, problem, MAX_PROBLEMS);
    }

    pub fn warn(&self, warning: Problem) {
        keep(&self.warnings, warning, MAX_WARNINGS);
    }

    pub fn leave_out(&self, what: &str) {
        self.left_out.borrow_mut().insert(what.into());
    }

    /// Whether a labelled block may be missing only since it, or one of `around`, could not be read.
    pub fn may_hold(&self, name: &str, label: &str, around: &[&str]) -> bool {
        let left_out = self.left_out.borrow();
        left_out.contains(&format!("{name} {}", quoted(label)))
            || around.iter().chain([&name]).any(|name| left_out.contains(*name))
    }

    /// The problems, and the warnings.
    pub fn into_remarks(self, file: &SourceFile) -> (Vec<Diagnostic>, Vec<String>) {
        let warnings = file.locate_all(self.warnings.take());
        (file.locate_all(self.problems.take()), warnings.iter().map(ToString::to_string).collect())
    }
}

fn keep(list: &RefCell<Vec<Problem>>, problem: Problem, most: usize) {
    let mut list = list.borrow_mut();
    if list.len() < most && !list.contains(&problem) {
        list.push(problem);
    }
}
