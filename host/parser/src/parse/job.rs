//! A job file: its variables, and the `job` block.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use piton_spec::blocks::Level;
use piton_spec::id::{JobId, Namespace};
use piton_spec::job::{Job, JobHeader, JobKind, ReschedulePolicy};
use piton_spec::weight;

use super::block::{Block, read_items};
use super::group::{self, Inherited, MAX_ALLOCATIONS};
use super::ignored::{NO_SECRET_BLOCK, ONE_NODE};
use super::tally::{MAX_WARNINGS, Tally};
use super::{constraint, launcher, meta_blocks, nomad_json, owned, retry, update, verbatim};
use crate::SourceFile;
use crate::error::{FileError, Problem, Result, object, quoted, refuse};
use crate::lang::{self, Assignments, Content, Evaluator, Files, Item, loose};

/// Everything outside a job file that its meaning depends on.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct JobInputs {
    /// From `-var`. These win over the others.
    pub vars: Vec<(String, String)>,
    /// HCL or JSON. A later file wins over an earlier one.
    pub var_files: Vec<SourceFile>,
    /// From `NOMAD_VAR_*`, without the prefix. These win only over defaults.
    pub env_vars: Vec<(String, String)>,
    /// Where `file()` looks. With `None` it sees only `files`.
    pub base_dir: Option<PathBuf>,
    /// Contents for `file()`, by the path as the job writes it. These come before `base_dir`.
    pub files: BTreeMap<String, String>,
    /// For a job that names none.
    pub namespace: Namespace,
}

/// The values may be secrets.
impl std::fmt::Debug for JobInputs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("JobInputs").field("base_dir", &self.base_dir).finish_non_exhaustive()
    }
}

/// A job file with values in place of its expressions.
pub struct Evaluated {
    /// The text that positions refer to.
    pub file: SourceFile,
    /// Its `job` blocks.
    pub items: Vec<Item>,
    pub warnings: Vec<String>,
    /// Each setting whose expression failed, by its place.
    pub failures: Vec<(usize, Problem)>,
    /// What `file()` read.
    pub files: BTreeMap<String, String>,
}

pub fn evaluate_job(file: &SourceFile, inputs: &JobInputs) -> Result<Evaluated, FileError> {
    let mut evaluated = evaluate(file, inputs)?;
    if inputs.vars.iter().chain(&inputs.env_vars).any(|(_, text)| text.contains("${")) {
        let mut marked = inputs.clone();
        for (_, text) in marked.vars.iter_mut().chain(&mut marked.env_vars) {
            *text = verbatim::mark(text);
        }
        verbatim::escape(&mut evaluated.items, &evaluate(file, &marked)?.items, "");
    }
    let unfolded = evaluated.items.iter_mut().try_for_each(meta_blocks::unfold);
    unfolded.map_err(|problem| evaluated.file.error(problem))?;
    Ok(evaluated)
}

fn evaluate(file: &SourceFile, inputs: &JobInputs) -> Result<Evaluated, FileError> {
    let mut file = lang::in_parts(file);
    let located = |problem| file.error(problem);
    if lang::is_json(&file.text) {
        let items = vec![nomad_json::job(&file.text).map_err(located)?];
        if !inputs.vars.is_empty() || !inputs.var_files.is_empty() {
            return Err(FileError::whole(
                &file.name,
                "a job in JSON has no variables",
                "leave out -var and -var-file",
            ));
        }
        let (warnings, failures, files) = Default::default();
        return Ok(Evaluated { file, items, warnings, failures, files });
    }
    let body = lang::parse(&file.text).map_err(located)?;
    if body.get_blocks("job").next().is_none() && body.has_attribute("plugin_id") {
        let fix = "use `piton volume create` or `piton volume register`";
        return Err(FileError::whole(&file.name, "this is a volume file, not a job", fix));
    }
    let (given, base_dir) = (Some(&inputs.files), inputs.base_dir.as_deref());
    let mut evaluator = Evaluator::for_job(Files { given, base_dir, used: BTreeMap::new() });
    let warnings = declare(&mut evaluator, &body, &mut file, inputs)?;
    let items = body.get_blocks("job").map(|block| evaluator.block(block));
    let items = items.collect::<Result<_>>();
    file.sensitive = evaluator.sensitive.0;
    let items = items.map_err(|problem| file.error(problem))?;
    Ok(Evaluated {
        file,
        items,
        warnings,
        failures: evaluator.failures,
        files: evaluator.files.used,
    })
}

/// As much of the job as can be read. Its problems are left in `tally`.
pub fn read_job(items: Vec<Item>, namespace: &Namespace, tally: &Tally) -> Option<Job> {
    read_items(items, tally, |top| {
        top.one("job", |block| job(block, namespace))?
            .ok_or_else(|| top.missing("job", "add `job \"NAME\" { … }`"))
    })
}

/// Tells `file` the sensitive values, and returns warnings. Only `-var` must name a declared
/// variable, since jobs may share the rest.
fn declare<'a>(
    evaluator: &mut Evaluator<'a>,
    body: &'a hcl_edit::structure::Body,
    file: &mut SourceFile,
    inputs: &JobInputs,
) -> Result<Vec<String>, FileError> {
    let mut given = Assignments::default();
    for (name, text) in &inputs.env_vars {
        given.set_text(name, text, format!("NOMAD_VAR_{name}"));
    }
    let var_files = inputs.var_files.iter().map(|it| it.normalised().map(|it| lang::in_parts(&it)));
    let var_files = var_files.collect::<Result<Vec<_>, _>>()?;
    let mut from_files = Vec::new();
    for var_file in &var_files {
        let is_json = lang::is_json(&var_file.text);
        let items = if is_json { loose::parse } else { lang::constants }(&var_file.text);
        for item in items.map_err(|problem| var_file.error(problem))? {
            if !is_json && matches!(item.content, Content::Body(_)) {
                let cause = "a block does not belong in a variable file";
                return Err(var_file.error(Problem::new(item.at, cause, "write `NAME = VALUE`")));
            }
            let origin = format!("its value in {}", var_file.name);
            given.set_value(&item.name, loose::to_value(item.content), origin);
            from_files.push((var_file, item.name, item.at));
        }
    }
    for (name, text) in &inputs.vars {
        given.set_text(name, text, format!("`-var {name}`"));
    }
    let declared = evaluator.declare(body, &given);
    file.sensitive = evaluator.sensitive.0.clone();
    declared.map_err(|problem| file.error(problem))?;
    if let Some(problem) = inputs.vars.iter().find_map(|(name, _)| evaluator.undeclared(name, 0)) {
        return Err(FileError::whole(&file.name, problem.cause, problem.fix));
    }
    let unused = from_files.iter().filter_map(|(var_file, name, at)| {
        Some(var_file.locate(evaluator.undeclared(name, *at)?).to_string())
    });
    Ok(unused.take(MAX_WARNINGS).collect())
}

fn job(block: &mut Block, namespace: &Namespace) -> Result<Job> {
    let label: JobId = block.label()?;
    let blocks = owned::take(block, Level::Job)?;
    block.unsupported(&["multiregion"], "remove it")?;
    block.unsupported(&["secret"], NO_SECRET_BLOCK)?;
    block.ignore(&["affinity", "spread", "all_at_once", "node_pool", "region"], ONE_NODE);
    block.ignore(&["migrate"], ONE_NODE);
    block.ignore(&["ui"], "`piton ui` shows no description or links");
    block.ignore(&["consul_token", "vault_token"], "the agent uses the tokens in its own config");
    block.unsupported(&["consul_namespace", "vault_namespace"], "remove it")?;

    let id: JobId = block.get("id")?.unwrap_or(label);
    if id.parent().is_some() {
        object!(block, block.at, "a slash in a job's id is not supported", "remove it");
    }
    let header = JobHeader {
        name: block.get("name")?.unwrap_or_else(|| id.to_string()),
        namespace: block.get("namespace")?.unwrap_or_else(|| namespace.clone()),
        kind: block.get("type")?.unwrap_or(JobKind::Service),
        meta: block.map("meta")?,
        payload: None,
        id,
        blocks,
    };
    if header.name.chars().any(char::is_control) {
        object!(
            block,
            block.place("name"),
            "the job's name holds a control character",
            "remove it"
        );
    }
    let datacenters = block.get("datacenters")?.filter(|list: &Vec<_>| !list.is_empty());
    let priority = block.number("priority", 1..=100)?.unwrap_or(50);
    let constraints = block.each("constraint", constraint::read)?;

    let kind = header.kind;
    let reschedule = retry::reschedule(block, kind, ReschedulePolicy::default_for(kind))?;
    let periodic = block.one("periodic", |block| launcher::periodic(block, kind))?;
    let parameterized = block.one("parameterized", |block| launcher::parameterized(block, kind))?;
    let inherited = Inherited { kind, reschedule, update: update::read(block, kind, None)? };
    let mut groups = block.labelled("group", |name, block| group::read(name, block, &inherited))?;
    let named: BTreeSet<_> = groups.iter().map(|group| group.name.clone()).collect();
    groups.extend(block.labelled("task", |name, block| {
        let group = group::of_one_task(name, block, &inherited)?;
        if named.contains(&group.name) {
            let name = quoted(&group.name);
            refuse!(block.at, "a group is already called {name}", "put this task in a group");
        }
        Ok(group)
    })?);
    block.finish()?;
    if groups.is_empty() {
        return Err(block.missing("group", "add `group \"NAME\" { … }` with a task in it"));
    }
    if groups.iter().map(|group| u64::from(group.count)).sum::<u64>() > MAX_ALLOCATIONS.into() {
        refuse!(
            block.at,
            "the job has more than {MAX_ALLOCATIONS} allocations",
            "lower the counts"
        );
    }
    let datacenters = datacenters.unwrap_or_else(|| vec!["*".into()]);
    let job = Job {
        datacenters,
        priority,
        constraints,
        periodic,
        parameterized,
        ..Job::minimal(header, groups)
    };
    weight::check(&job).map_err(|(cause, fix)| Problem::new(block.at, cause, fix))?;
    Ok(job)
}
