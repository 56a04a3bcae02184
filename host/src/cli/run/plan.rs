//! What `piton run` is asked to run: its paths, read, checked and sorted by kind.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::cli::failure::{Failure, Outcome};
use crate::cli::files::{self, JobFile, Variables, VolumeFile};
use crate::spec::{FileKind, JobInputs, SourceFile, declared_variables, sniff};

const EXTENSIONS: [&str; 3] = ["hcl", "nomad", "json"];

#[derive(Default)]
pub struct Plan {
    /// Jobs with a `csi_plugin` block.
    pub plugins: Vec<JobFile>,
    pub volumes: Vec<VolumeFile>,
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
                    FileKind::Job => jobs.push((path, file)),
                    // The job parser says what is wrong with it.
                    _ if !is_folder => jobs.push((path, file)),
                    _ if path.canonicalize().is_ok_and(|path| flagged.contains(&path)) => {}
                    kind => plan.warnings.push(skipped(&path, kind)),
                }
            }
        }
        plan.add_jobs(jobs, &variables.read()?, namespace)?;
        if plan.plugins.is_empty() && plan.volumes.is_empty() && plan.jobs.is_empty() {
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
        let mut keys = BTreeSet::new();
        for ((path, file), own) in jobs.into_iter().zip(&declared) {
            let mut inputs = inputs.clone();
            let others = |name: &String| declared.iter().any(|names| names.contains(name));
            inputs.vars.retain(|(name, _)| own.contains(name) || !others(name));
            let job = JobFile::parse(file, &path, inputs, namespace)?;
            if !keys.insert(job.job.header.key()) {
                let id = &*job.job.header.id;
                return Err(Failure::other(format!("{path:?} defines job {id:?} a second time")));
            }
            let mut tasks = job.job.groups.iter().flat_map(|group| &group.tasks);
            let is_plugin = tasks.any(|task| task.csi_plugin.is_some());
            if is_plugin { &mut self.plugins } else { &mut self.jobs }.push(job);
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
