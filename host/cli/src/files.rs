//! Reads job and volume files, with all that they refer to on this machine.

use std::path::{Path, PathBuf};

use piton_api::proto::api::{File, SubmitJobRequest, VolumeRequest};
use piton_parser::{JobInputs, JobText, SourceFile};
use piton_spec::id::Namespace;
use piton_spec::volume::VolumeSpec;

use crate::failure::Outcome;
use crate::flags::key_values;

#[derive(clap::Args)]
pub struct Variables {
    /// Set a job's variable; may be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    var: Vec<String>,
    /// Read variables from an HCL or JSON file; may be repeated
    #[arg(long, value_name = "FILE")]
    pub var_file: Vec<PathBuf>,
}

impl Variables {
    pub fn read(&self) -> Outcome<JobInputs> {
        let env_vars = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.to_str()?.strip_prefix("NOMAD_VAR_")?.into(), value.into_string().ok()?))
        });
        Ok(JobInputs {
            vars: key_values("var", &self.var)?.into_iter().collect(),
            var_files: self.var_file.iter().map(|path| read(path)).collect::<Outcome<_>>()?,
            env_vars: env_vars.collect(),
            ..JobInputs::default()
        })
    }
}

/// Reads a file, or stdin for `-`.
pub fn read(path: &Path) -> Outcome<SourceFile> {
    if path != Path::new("-") {
        return Ok(SourceFile::read(path)?);
    }
    Ok(SourceFile::read_from("<stdin>".into(), Ok(std::io::stdin()))?)
}

fn for_sending(SourceFile { name, text, .. }: SourceFile) -> File {
    File { name, text }
}

/// Only who knows the hooks can check it further.
pub struct JobFile {
    pub text: JobText,
    pub request: SubmitJobRequest,
}

impl JobFile {
    pub fn read(path: &Path, variables: &Variables, namespace: &str) -> Outcome<Self> {
        Self::parse(read(path)?, path, variables.read()?, namespace)
    }

    /// `path` is where the file came from, since `file()` looks beside it.
    pub fn parse(
        file: SourceFile,
        path: &Path,
        mut inputs: JobInputs,
        namespace: &str,
    ) -> Outcome<Self> {
        inputs.base_dir = path.parent().map(Into::into);
        inputs.namespace = Namespace::new(namespace)?;
        let (text, files) = JobText::evaluate(&file, &inputs)?;
        let request = SubmitJobRequest {
            file: Some(for_sending(file)),
            namespace: namespace.into(),
            env_vars: inputs.env_vars.into_iter().collect(),
            var_files: inputs.var_files.into_iter().map(for_sending).collect(),
            vars: inputs.vars.into_iter().collect(),
            files,
        };
        Ok(Self { text, request })
    }
}

pub struct VolumeFile {
    pub volume: VolumeSpec,
    pub request: VolumeRequest,
}

impl VolumeFile {
    pub fn parse(file: SourceFile, namespace: &str) -> Outcome<Self> {
        let volume = piton_parser::parse_volume(&file, &Namespace::new(namespace)?)?.value;
        let request = VolumeRequest { file: Some(for_sending(file)), namespace: namespace.into() };
        Ok(Self { volume, request })
    }
}
