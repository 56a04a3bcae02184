//! A hook's file of test cases.

mod captured;
mod stub;

use std::collections::BTreeMap;
use std::path::Path;

use piton_spec::hook::HookSpec;
use piton_spec::id::TaskName;
use piton_spec::job::{Job, Vars};
use serde_json::Value;

use crate::cases::{
    Call, Case, CaseJob, Contents, Exit, Expectation, Method, Outcome, Question, Stub, Syntax,
    VolumeCall,
};
use crate::draft::{JobDraft, JobText};
use crate::error::{FileError, Problem, Result, quoted, refuse, suggest};
use crate::lang::{self, Evaluator, Files, loose};
use crate::parse::Owned;
use crate::parse::block::{Block, read_file};
use crate::parse::convert::{Bytes, FromValue, Keyword, Signal};
use crate::parse::{JobInputs, hook};
use crate::{Parsed, SourceFile};

/// For the cases of a file that gives no job.
const DEFAULT_JOB: &str = r#"job "example" {
  group "app" {
    task "main" {
      driver = "exec"
      config { command = "/bin/true" }
    }
  }
}"#;

impl Keyword for Method {}
impl Keyword for Outcome {}

/// What a case takes from the top of its file.
struct Shared<'a> {
    base_dir: &'a Path,
    syntax: &'a Syntax<'a>,
    stubs: Vec<Stub>,
    hooks: Vec<HookSpec>,
    job: JobDraft,
    file: &'a SourceFile,
}

/// Reads and checks test cases. Relative paths start from `base_dir`.
pub fn parse_cases(
    file: &SourceFile,
    base_dir: &Path,
    syntax: &Syntax,
) -> Result<Parsed<Vec<Case>>, FileError> {
    let default_job = SourceFile::new("the default job", DEFAULT_JOB);
    let default_job = JobDraft::parse(&default_job, &JobInputs::default(), Owned::All)?;
    file.guarded(|file| {
        let body = lang::parse(&file.text).map_err(|problem| file.error(problem))?;
        let items =
            Evaluator::for_job(Files::default()).body(&body).map_err(|it| file.error(it))?;
        read_file(file, items, |top| {
            let hooks = top
                .labelled("hook", |name, block| hook::read(name, block, base_dir, syntax.grants))?;
            let shared = Shared {
                base_dir,
                syntax,
                stubs: stub::read_all(top, syntax.stubs)?,
                hooks,
                file,
                job: job(top, file)?.unwrap_or(default_job),
            };
            let cases = top.labelled("case", |name, block| case(name, block, &shared))?;
            if cases.is_empty() {
                return Err(top.missing("case", "add `case \"NAME\" { call \"POINT\" { … } }`"));
            }
            Ok(cases)
        })
    })
}

fn job(block: &mut Block, file: &SourceFile) -> Result<Option<JobDraft>> {
    let Some(item) = block.take_one("job")? else { return Ok(None) };
    let at = item.at;
    let draft = JobText::of(file.clone(), item).read_here(Owned::All).and_then(JobDraft::whole);
    let draft = draft.map_err(|error| {
        Problem::new(file.offset_of(&error).unwrap_or(at), &error.cause, &error.fix)
    })?;
    if draft.job.groups.len() != 1 {
        return Err(Problem::new(
            at,
            "a case has one allocation, so its job has one group",
            "keep one",
        ));
    }
    Ok(Some(draft))
}

fn case(name: String, block: &mut Block, shared: &Shared) -> Result<Case> {
    let mut hooks = shared.hooks.clone();
    block.labelled("hook", |name, block| {
        let own = hook::read(name, block, shared.base_dir, shared.syntax.grants)?;
        match hooks.iter_mut().find(|hook| hook.name == own.name) {
            Some(hook) => overlay(hook, own, block),
            None => hooks.push(own),
        }
        Ok(())
    })?;
    let (parsed, job) = match (job(block, shared.file)?, captured::job(block)?) {
        (Some(_), Some(_)) => {
            refuse!(block.at, "a case has one job", "keep `job` or `job_document`")
        }
        (_, Some(draft)) => (draft.job.clone(), CaseJob::Captured(draft)),
        (written, None) => {
            let JobDraft { job, text, .. } = written.unwrap_or_else(|| shared.job.clone());
            (job, CaseJob::Written(text))
        }
    };
    let calls = block.each("call", |block| call(block, &parsed, shared.syntax))?;
    if calls.is_empty() {
        return Err(block.missing("call", "add `call \"POINT\" { … }`"));
    }
    let index = block.number("index", 0..=u32::MAX)?.unwrap_or_default();
    let (resources, files) = (contents(block, "resources")?, contents(block, "files")?);
    let task_resources = contents(block, "task_resources")?;
    let node_resources = contents(block, "node_resources")?;
    let variables = variables(block)?;
    let stubs = [stub::read_all(block, shared.syntax.stubs)?, shared.stubs.clone()].concat();
    block.finish()?;
    if hooks.is_empty() {
        return Err(block.missing("hook", "add `hook \"NAME\" { source = \"hook.wasm\" }`"));
    }
    Ok(Case {
        name,
        hooks,
        job,
        index,
        resources,
        task_resources,
        node_resources,
        variables,
        stubs,
        files,
        calls,
    })
}

/// Replaces each setting that a case's own block gives.
fn overlay(hook: &mut HookSpec, own: HookSpec, block: &Block) {
    macro_rules! settings {
        ($($name:literal: $field:ident),*) => {
            let HookSpec { name: _, has_default_grants: _, $($field),* } = own;
            $(if block.had($name) {
                hook.$field = $field;
            })*
        };
    }
    settings! {
        "enabled": enabled, "source": source, "order": order, "on_failure": on_failure,
        "timeout": timeout, "cleanup_wait": cleanup_wait, "memory": memory_bytes,
        "background": background, "select": select, "grant": grants, "add_grant": added_grants, "config": config,
        "secret": secrets
    }
}

fn call(block: &mut Block, job: &Job, syntax: &Syntax) -> Result<Call> {
    let points = syntax.points;
    let point: String = block.label()?;
    if !points.contains(&point.as_str()) {
        let fix = suggest(&point, points.iter().copied(), "see wit/points.wit");
        refuse!(block.at, "there is no such point", "{fix}");
    }
    let wanted: Option<TaskName> = block.get("task")?;
    let mut tasks = job.groups.iter().flat_map(|group| &group.tasks).map(|task| &task.name);
    let Some(task) = tasks.find(|name| wanted.as_ref().is_none_or(|it| it == *name)) else {
        let name = quoted(&job.header.id);
        refuse!(block.place("task"), "job {name} has no such task", "name one of its tasks");
    };
    let question = block.one("question", |block| {
        let (asker, text) = (or_example(block, "asker")?, json(block, "text")?.unwrap_or_default());
        Ok(Question { asker, text, is_for_task: wanted.is_some() })
    })?;
    if question.is_some() != (point == "query") {
        refuse!(
            block.at,
            "a call of `query`, and no other, has a question",
            "write `question {{ text = … }}` there"
        );
    }
    Ok(Call {
        point,
        question,
        label: block.get("label")?,
        debt: block.one("debt", |block| {
            Ok((block.require("name")?, json(block, "data")?.unwrap_or_default()))
        })?,
        stubs: stub::read_all(block, syntax.stubs)?,
        task: task.clone(),
        exit: block.one("exit", exit)?,
        restarts: block.number("restarts", 0..=u32::MAX)?.unwrap_or_default(),
        volume_call: VolumeCall {
            method: block.get("method")?.unwrap_or(Method::NodePublishVolume),
            plugin: or_example(block, "plugin")?,
            volume: or_example(block, "volume")?,
            parameters: block.map("parameters")?,
        },
        wait: block.or_default("wait")?,
        expect: Expectation {
            outcome: block.get("outcome")?.unwrap_or(Outcome::Ok),
            error: block.get("error")?,
            env: whole(block, "env")?,
            mounts: whole(block, "mounts")?,
            credentials: whole(block, "credentials")?,
            resources: contents(block, "resources")?,
            task_resources: contents(block, "task_resources")?,
            node_resources: contents(block, "node_resources")?,
            documents: contents(block, "documents")?,
            debts: block.get("debts")?,
            files: contents(block, "files")?,
            events: block.get("events")?,
            tick: block.get("tick")?,
            called: stub::called(block, syntax.stubs)?,
            answer: json(block, "answer")?,
        },
    })
}

fn exit(block: &mut Block) -> Result<Exit> {
    let signal = block.get("signal")?.map(|Signal(number)| number);
    Ok(Exit {
        code: block.number("code", 0..=255)?.unwrap_or(signal.map_or(0, |it| 128 + it)),
        signal,
        out_of_memory: block.or_default("out_of_memory")?,
        requested: block.or_default("requested")?,
        cpu_time: block.or_default("cpu_time")?,
        peak_memory_bytes: block.or_default::<Bytes>("peak_memory")?.0,
    })
}

fn or_example<T: FromValue>(block: &mut Block, name: &'static str) -> Result<T> {
    let example = T::from_value(&"example".into()).map_err(|it| it.at(block.at, name));
    block.get(name)?.map_or(example, Ok)
}

/// An empty map differs from none: it says that there is nothing.
fn whole(block: &mut Block, name: &'static str) -> Result<Option<Vars>> {
    let map = block.map(name)?;
    Ok(block.had(name).then_some(map))
}

fn contents(block: &mut Block, name: &'static str) -> Result<Contents> {
    Ok(match block.one(name, |block| Ok(block.rest()))? {
        Some(Value::Object(map)) => map.into_iter().collect(),
        _ => Contents::new(),
    })
}

/// A setting of any type.
fn json(block: &mut Block, name: &'static str) -> Result<Option<Value>> {
    Ok(block.take_one(name)?.map(|item| loose::to_value(item.content)))
}

fn variables(block: &mut Block) -> Result<BTreeMap<String, Vars>> {
    let all = contents(block, "variables")?.into_iter().collect();
    serde_json::from_value(all).map_err(|_| {
        Problem::new(
            block.place("variables"),
            "a variable is a map of texts",
            "write `variables = { PATH = { NAME = \"VALUE\" } }`",
        )
    })
}
