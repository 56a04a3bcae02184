//! A job file on its way to a job: evaluated, read, and perhaps patched and read again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use piton_spec::blocks::Level;
use piton_spec::id::Namespace;
use piton_spec::job::{Group, Job, Task};
use piton_spec::patch::Operation;
use piton_spec::placed::{Block, PlacedBlock};
use serde_json::{Map, Value};

use crate::error::{Diagnostic, FileError, Problem};
use crate::lang::{Content, Item};
use crate::parse::{self, JobInputs, Owned, Tally};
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
    /// Each setting whose expression failed, by its place.
    failures: Vec<(usize, Problem)>,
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
        let parse::Evaluated { file, items, warnings, failures, files } =
            parse::evaluate_job(file, inputs)?;
        Ok((
            Self {
                file: file.into(),
                items,
                namespace: inputs.namespace.clone(),
                warnings,
                failures,
            },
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
        let (namespace, warnings, failures) = Default::default();
        Self { file: file.into(), items: vec![job], namespace, warnings, failures }
    }

    /// Blocks.
    pub fn read(self, owned: Owned) -> Result<JobDraft, FileError> {
        self.read_despite_problems(owned)?.whole()
    }

    /// Fails only if nothing is left of the job, so that hooks can add their problems to the
    /// draft's. It blocks.
    pub fn read_despite_problems(self, owned: Owned) -> Result<JobDraft, FileError> {
        self.file.clone().isolated(|| self.read_here(owned))
    }

    pub(crate) fn read_here(self, owned: Owned) -> Result<JobDraft, FileError> {
        let tally = Tally::new(owned.clone(), self.unevaluated());
        self.failures.iter().for_each(|(_, problem)| tally.report(problem.clone()));
        let job = parse::read_job(self.items.clone(), &self.namespace, &tally);
        let (problems, mut warnings) = tally.into_remarks(&self.file);
        warnings.extend(self.warnings.clone());
        match job.map(|job| Job { sensitive: self.file.sensitive.clone(), ..job }) {
            Some(job) => Ok(JobDraft { job: job.into(), problems, warnings, text: self, owned }),
            None => FileError::check(problems).and(Err(parse::block::unreadable(&self.file))),
        }
    }

    fn unevaluated(&self) -> BTreeSet<usize> {
        self.failures.iter().map(|(at, _)| *at).collect()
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
    /// If there is any, `job` lacks parts of the file and must not run.
    pub problems: Vec<Diagnostic>,
    pub warnings: Vec<String>,
    pub text: JobText,
    pub owned: Owned,
}

impl JobDraft {
    /// Evaluates and reads a job file. It blocks.
    pub fn parse(file: &SourceFile, inputs: &JobInputs, owned: Owned) -> Result<Self, FileError> {
        Self::parse_despite_problems(file, inputs, owned)?.whole()
    }

    /// As [`JobText::read_despite_problems`].
    pub fn parse_despite_problems(
        file: &SourceFile,
        inputs: &JobInputs,
        owned: Owned,
    ) -> Result<Self, FileError> {
        file.guarded(|file| JobText::evaluate_here(file, inputs)?.0.read_here(owned))
    }

    pub(crate) fn whole(mut self) -> Result<Self, FileError> {
        FileError::check(std::mem::take(&mut self.problems)).map(|()| self)
    }

    /// A remark with the file and line of a setting in one of [`Job::blocks`], or of what is nearest.
    pub fn remark(&self, block: usize, path: &[String], text: &str) -> Diagnostic {
        let blocks = self.job.blocks();
        let at = blocks.get(block).zip(self.text.items.first()).map_or(0, |(placed, job)| {
            let earlier = blocks[..block].iter().filter(|other| other.is_beside(placed)).count();
            position(self.written(job, placed, earlier), path)
        });
        self.text.file.locate(Problem::new(at, text, ""))
    }

    /// A remark with the file and line of a task, or of its group or its job.
    pub fn remark_on(&self, group: Option<&Group>, task: Option<&Task>, text: &str) -> Diagnostic {
        let at = self.text.items.first().map_or(0, |job| written_parent(job, group, task).at);
        self.text.file.locate(Problem::new(at, text, ""))
    }

    /// `earlier` counts the blocks of its name that come before it in its parent.
    fn written<'a>(&self, job: &'a Item, placed: &PlacedBlock, earlier: usize) -> &'a Item {
        let mut parent = written_parent(job, placed.group, placed.task);
        if placed.level == Level::Resources {
            parent = inner(parent, "resources").next().unwrap_or(parent);
        }
        let unevaluated = self.text.unevaluated();
        let found = match placed.block {
            Block::Network if placed.task.is_some() => inner(parent, "config").next(),
            Block::Owned(block) => {
                inner(parent, &block.name).filter(|it| !it.holds_any(&unevaluated)).nth(earlier)
            }
            _ => inner(parent, placed.name()).nth(earlier),
        };
        found.unwrap_or(parent)
    }
}

fn written_parent<'a>(job: &'a Item, group: Option<&Group>, task: Option<&Task>) -> &'a Item {
    let labelled = |parent: &'a Item, name, label: Option<&str>| {
        inner(parent, name)
            .find(|it| it.labels.first().map(String::as_str) == label)
            .unwrap_or(parent)
    };
    let group = labelled(job, "group", group.map(|it| &*it.name));
    labelled(group, "task", task.map(|it| &*it.name))
}

fn inner<'a>(parent: &'a Item, name: &str) -> impl Iterator<Item = &'a Item> {
    let items = match &parent.content {
        Content::Body(items) => &items[..],
        Content::Value(_) => &[],
    };
    items.iter().filter(move |item| item.name == name)
}

fn position(item: &Item, path: &[String]) -> usize {
    let (Content::Body(items), [name, rest @ ..]) = (&item.content, path) else { return item.at };
    let named: Vec<_> = items.iter().filter(|inner| inner.name == *name).collect();
    let index = rest.first().and_then(|it| it.parse::<usize>().ok()).filter(|it| *it < named.len());
    let Some(inner) = named.get(index.unwrap_or(0)) else { return item.at };
    let rest = rest.get(usize::from(index.is_some()) + inner.labels.len()..);
    position(inner, rest.unwrap_or_default())
}
