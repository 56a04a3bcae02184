//! What `piton run` is asked to run: its paths, read and sorted by kind.

use std::path::{Path, PathBuf};

use piton_api::proto::api::PutVariableRequest;
use piton_parser::{FileKind, JobInputs, SourceFile, declared_variables, sniff};

use crate::failure::{Failure, Outcome};
use crate::files::{self, JobFile, Variables, VolumeFile};
use crate::var;

const EXTENSIONS: [&str; 3] = ["hcl", "nomad", "json"];

#[derive(Default)]
pub struct Plan {
    pub volumes: Vec<VolumeFile>,
    pub variables: Vec<PutVariableRequest>,
    pub jobs: Vec<JobFile>,
    /// About files in a folder that will not be used.
    pub warnings: Vec<String>,
}

impl Plan {
    pub fn read(
        paths: &[PathBuf],
        variables: &Variables,
        config: Option<&Path>,
        namespace: &str,
    ) -> Outcome<Self> {
        let flagged = variables.var_file.iter().map(AsRef::as_ref).chain(config);
        let flagged: Vec<_> = flagged.filter_map(|path| path.canonicalize().ok()).collect();
        let mut plan = Self::default();
        let mut jobs = Vec::new();
        for given in paths {
            let is_folder = given.is_dir();
            for path in if is_folder { list(given)? } else { vec![given.clone()] } {
                let file = files::read(&path)?;
                match sniff(&file) {
                    FileKind::Volume => plan.volumes.push(VolumeFile::parse(file, namespace)?),
                    FileKind::Variable => plan.variables.push(var::of_file(&file, namespace)?),
                    FileKind::Job => jobs.push((path, file)),
                    // The job parser says what is wrong with it.
                    _ if !is_folder => jobs.push((path, file)),
                    _ if path.canonicalize().is_ok_and(|path| flagged.contains(&path)) => {}
                    kind => plan.warnings.push(skipped(&path, kind)),
                }
            }
        }
        plan.add_jobs(jobs, &variables.read()?, namespace)?;
        if plan.volumes.is_empty() && plan.jobs.is_empty() {
            return Err(Failure::other(format!("there is no job or volume file in {paths:?}")));
        }
        Ok(plan)
    }

    /// The jobs share the `--var`s: each gets those that it declares, and some job must.
    fn add_jobs(
        &mut self,
        jobs: Vec<(PathBuf, SourceFile)>,
        inputs: &JobInputs,
        namespace: &str,
    ) -> Outcome {
        let declared: Vec<_> = jobs.iter().map(|(_, file)| declared_variables(file)).collect();
        for ((path, file), own) in jobs.into_iter().zip(&declared) {
            let mut inputs = inputs.clone();
            let others = |name: &String| declared.iter().any(|names| names.contains(name));
            inputs.vars.retain(|(name, _)| own.contains(name) || !others(name));
            self.jobs.push(JobFile::parse(file, &path, inputs, namespace)?);
        }
        Ok(())
    }
}

fn list(folder: &Path) -> Outcome<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let entries = entries.map_err(|e| Failure::other(format!("cannot list {folder:?}: {e}")))?;
    let shown =
        entries.iter().filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<_> = shown.map(std::fs::DirEntry::path).collect();
    paths.retain(|path| {
        path.is_file() && EXTENSIONS.iter().any(|wanted| path.extension() == Some(wanted.as_ref()))
    });
    paths.sort();
    Ok(paths)
}

fn skipped(path: &Path, kind: FileKind) -> String {
    let hint = match kind {
        FileKind::Config => "; to use it as the config, pass it with --config",
        FileKind::Vars => "; to use its variables, pass it with --var-file",
        _ => "",
    };
    format!("skipping {path:?}, which is neither a job nor a volume{hint}")
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    fn job(id: &str, variable: &str) -> String {
        let task = "task \"t\" {\ndriver = \"exec\"\nconfig { command = \"true\" }\n}";
        format!("variable {variable:?} {{}}\njob {id:?} {{\n{task}\n}}")
    }

    fn read(files: &[(&str, &str)], flags: &[&str]) -> Outcome<Plan> {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in files {
            std::fs::write(dir.path().join(name), text).unwrap();
        }
        let command = Variables::augment_args(clap::Command::new("run").no_binary_name(true));
        let variables = Variables::from_arg_matches(&command.get_matches_from(flags)).unwrap();
        Plan::read(&[dir.path().into()], &variables, None, "default")
    }

    #[test]
    fn each_job_gets_the_variables_that_it_declares_and_some_job_must() {
        let files = [("a.hcl", &*job("a", "x")), ("b.nomad", &job("b", "y"))];
        let plan = read(&files, &["--var=x=1", "--var=y=2"]).unwrap();
        let names = plan.jobs.iter().map(|job| Vec::from_iter(job.request.vars.keys()));
        assert_eq!(Vec::from_iter(names), [["x"], ["y"]]);

        let error = read(&files, &["--var=x=1", "--var=y=2", "--var=z=3"]).err().unwrap();
        assert!(error.to_string().contains("no variable \"z\""), "{error}");
    }

    #[test]
    fn a_folders_other_files_get_a_warning() {
        let job = &*job("a", "x");
        let files = [("a.hcl", job), (".b.hcl", job), ("c.txt", job), ("d.hcl", "gc {}")];
        let plan = read(&files, &["--var=x=1"]).unwrap();
        assert_eq!((plan.jobs.len(), plan.warnings.len()), (1, 1));
        assert!(plan.warnings[0].ends_with("pass it with --config"), "{:?}", plan.warnings);
    }
}
