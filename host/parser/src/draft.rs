//! A job file on its way to a job: evaluated, read, and perhaps patched and read again.

use std::collections::BTreeMap;
use std::sync::Arc;

use piton_spec::id::Namespace;
use piton_spec::job::Job;
use piton_spec::patch::Operation;
use serde_json::{Map, Value};

use crate::error::{FileError, Problem};
use crate::lang::{Content, Item};
use crate::parse::{self, JobInputs, Owned};
use crate::patch::{Parent, Patch, group_lone_tasks};
use crate::source::{Parsed, SourceFile};

/// Reads and checks a job file that has no hook's blocks.
pub fn parse_job(file: &SourceFile, inputs: &JobInputs) -> Result<Parsed<Job>, FileError> {
    let JobDraft { job, warnings, .. } = JobDraft::parse(file, inputs, Owned::default())?;
    Ok(Parsed { value: Arc::unwrap_or_clone(job), warnings })
}

/// A job file whose expressions have their values. Nothing is checked yet beyond those.
#[derive(Clone)]
pub struct JobText {
    file: Arc<SourceFile>,
    /// Its `job` blocks.
    items: Vec<Item>,
    namespace: Namespace,
    warnings: Vec<String>,
}

impl JobText {
    /// Also returns the files that the job read. With those as [`JobInputs::files`], it evaluates to
    /// the same without a disk.
    pub fn evaluate(
        file: &SourceFile,
        inputs: &JobInputs,
    ) -> Result<(Self, BTreeMap<String, String>), FileError> {
        file.guarded(|file| Self::evaluate_here(file, inputs))
    }

    fn evaluate_here(
        file: &SourceFile,
        inputs: &JobInputs,
    ) -> Result<(Self, BTreeMap<String, String>), FileError> {
        let parse::Evaluated { file, items, warnings, files } = parse::evaluate_job(file, inputs)?;
        Ok((
            Self { file: file.into(), items, namespace: inputs.namespace.clone(), warnings },
            files,
        ))
    }

    /// A job in the shape of its document.
    pub fn from_json(object: Map<String, Value>) -> Self {
        let content = Content::Body(Parent::Job.items(object, 0));
        let item = Item { name: "job".into(), labels: vec!["job".into()], at: 0, content };
        Self::of(SourceFile::new("", ""), item)
    }

    pub(crate) fn of(file: SourceFile, job: Item) -> Self {
        let (namespace, warnings) = Default::default();
        Self { file: file.into(), items: vec![job], namespace, warnings }
    }

    /// Blocks.
    pub fn read(self, owned: Owned) -> Result<JobDraft, FileError> {
        self.file.clone().isolated(|| self.read_here(owned))
    }

    fn read_here(self, owned: Owned) -> Result<JobDraft, FileError> {
        let file = self.file.clone();
        self.check(owned).map_err(|problem| file.error(problem))
    }

    pub(crate) fn check(self, owned: Owned) -> Result<JobDraft, Problem> {
        let (Parsed { value: job, mut warnings }, written) =
            parse::read_job(&self.file, self.items.clone(), &self.namespace, owned.clone())?;
        warnings.extend(self.warnings.clone());
        Ok(JobDraft { job: job.into(), warnings, text: self, owned, written })
    }

    /// Changes the job block, and says whether that made a difference.
    pub fn patch(
        &mut self,
        operation: Operation,
        path: &[String],
        value: Value,
    ) -> Result<bool, String> {
        let Some(Item { content: Content::Body(job), at, .. }) = self.items.first_mut() else {
            return Err("there is no job".into());
        };
        group_lone_tasks(job);
        Patch { operation, value, at: *at }.apply(job, Parent::Job, path)
    }
}

/// A job that has been checked, with the text that it came from.
#[derive(Clone)]
pub struct JobDraft {
    pub job: Arc<Job>,
    pub warnings: Vec<String>,
    pub text: JobText,
    pub owned: Owned,
    /// In the order of [`Job::blocks`].
    written: Vec<Item>,
}

impl JobDraft {
    /// Evaluates and reads a job file. It blocks.
    pub fn parse(file: &SourceFile, inputs: &JobInputs, owned: Owned) -> Result<Self, FileError> {
        file.guarded(|file| JobText::evaluate_here(file, inputs)?.0.read_here(owned))
    }

    /// A remark with the file and line of a setting in one of [`Job::blocks`], or of what is nearest.
    pub fn remark(&self, block: usize, path: &[String], text: &str) -> String {
        let at = self.written.get(block).map_or(0, |item| position(item, path));
        self.text.file.locate(Problem::new(at, text, "")).to_string()
    }
}

fn position(item: &Item, path: &[String]) -> usize {
    let (Content::Body(items), [name, rest @ ..]) = (&item.content, path) else { return item.at };
    let named: Vec<_> = items.iter().filter(|inner| inner.name == *name).collect();
    let index = rest.first().and_then(|it| it.parse::<usize>().ok()).filter(|it| *it < named.len());
    let Some(inner) = named.get(index.unwrap_or(0)) else { return item.at };
    let rest = rest.get(usize::from(index.is_some()) + inner.labels.len()..);
    position(inner, rest.unwrap_or_default())
}
