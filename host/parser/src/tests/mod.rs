//! Tests that go through whole files.

mod expressions;
mod files;
mod invalid;
mod jobs;
mod limits;

use piton_spec::hook::{GrantForm, GrantSyntax};
use piton_spec::job::Job;
use piton_spec::volume::VolumeSpec;

use super::{FileError, JobInputs, Parsed, SourceFile, parse_job, parse_volume};

const GRANTS: &[GrantSyntax] = &[GrantSyntax { name: "volumes", form: GrantForm::Access }];

const JOB: &str = include_str!("../testdata/valid/job.hcl");
const VOLUME: &str = include_str!("../testdata/valid/volume.hcl");
const VOLUME_JSON: &str = include_str!("../testdata/valid/volume.json");
const CONFIG: &str = include_str!("../testdata/valid/config.hcl");

const TASK: &str = "task \"t\" {\ndriver = \"exec\"\nconfig { command = \"true\" }\n}";

fn file(text: &str) -> SourceFile {
    SourceFile::new("f.hcl", text)
}

fn job(text: &str) -> Result<Parsed<Job>, FileError> {
    parse_job(&file(text), &JobInputs::default())
}

fn volume(text: &str) -> Result<Parsed<VolumeSpec>, FileError> {
    parse_volume(&file(text), &Default::default())
}

/// A job whose `meta.value` is the expression, as JSON.
fn job_around(preamble: &str, expr: &str) -> SourceFile {
    file(&format!(
        "{preamble}\njob \"j\" {{\nmeta = {{ value = jsonencode({expr}\n) }}\n{TASK}\n}}"
    ))
}

fn eval_with(preamble: &str, expr: &str, inputs: &JobInputs) -> Result<String, FileError> {
    Ok(parse_job(&job_around(preamble, expr), inputs)?.value.header.meta["value"].clone())
}

fn eval(expr: &str) -> Result<String, FileError> {
    eval_with("", expr, &JobInputs::default())
}
