//! An allocation's job, as a document that the parser reads back.

use piton_spec::job::Job;
use serde_json::{Value, json};

use crate::document;

/// It holds no more than the job's document, and so no secret that the agent knows of.
pub fn as_written(job: &Job) -> Value {
    let mut job = document::job(job);
    for group in values(&mut job["group"]) {
        // The allocation's sources have their index already, and no other allocation could share them.
        if values(&mut group["volume"]).any(|volume| volume["per_alloc"] == true) {
            group["count"] = 1.into();
        }
        values(&mut group["volume"]).for_each(|volume| tidy(volume, &["per_alloc"]));
        values(&mut group["network"]["port"]).for_each(|port| tidy(port, &["task", "task_label"]));
        ["dns", "cni"].iter().for_each(|name| tidy(&mut group["network"][name], &[]));
        tidy(&mut group["network"], &[]);
        for task in values(&mut group["task"]) {
            // Each driver takes only its own settings, even at their defaults.
            if let Some(config) = task["config"].as_object_mut() {
                let is_mode = |name: &str| ["pid_mode", "ipc_mode"].contains(&name);
                config.retain(|name, value| {
                    *value != false && !(is_mode(name) && *value == "private")
                });
            }
            ["config", "resources"].iter().for_each(|name| tidy(&mut task[name], &[]));
            tidy(task, &[]);
        }
        tidy(group, &[]);
    }
    tidy(&mut job, &[]);
    job
}

fn values(map: &mut Value) -> impl Iterator<Item = &mut Value> {
    map.as_object_mut().into_iter().flat_map(|map| map.values_mut())
}

/// Removes these settings, and those that say nothing.
fn tidy(block: &mut Value, names: &[&str]) {
    let is_empty = |name: &str, value: &Value| {
        value.is_null() || *value == json!({}) || (*value == json!([]) && name != "entrypoint")
    };
    if let Some(settings) = block.as_object_mut() {
        settings.retain(|name, value| !names.contains(&name.as_str()) && !is_empty(name, value));
    }
}

#[cfg(test)]
mod tests {
    use std::path::{Path, PathBuf};

    use piton_parser::cases::{CaseJob, Syntax};
    use piton_parser::{JobDraft, JobInputs, Owned, SourceFile, parse_cases};

    use super::*;
    use crate::captures::hcl::Writer;

    fn job_files(dir: &Path) -> Vec<PathBuf> {
        let paths = std::fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path());
        let is_job = |path: &Path| {
            ["/job.hcl", ".nomad.hcl"].iter().any(|it| path.to_str().unwrap().ends_with(it))
        };
        paths.flat_map(|path| if is_job(&path) { vec![path] } else { job_files(&path) }).collect()
    }

    #[test]
    fn each_group_of_each_example_is_read_back_the_same() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        let files = ["examples", "tests/fixtures", "host/parser/src/testdata/valid"]
            .map(|dir| job_files(&root.join(dir)));
        let drafts = files.iter().flatten().filter_map(|path| {
            JobDraft::parse(&SourceFile::read(path).unwrap(), &JobInputs::default(), Owned::All)
                .ok()
        });
        let mut count = 0;
        for JobDraft { job, .. } in drafts {
            for group in &job.groups {
                let written = as_written(&Job { groups: vec![group.clone()], ..Job::clone(&job) });
                let mut file = Writer::default();
                file.block("hook", Some("a"), |_| ());
                file.block("case", Some("a"), |case| {
                    case.setting("job_document", &written);
                    case.block("call", Some("stop"), |_| ());
                });
                let syntax = Syntax { points: &["stop"], grants: &[], stubs: &[] };
                let cases = parse_cases(&SourceFile::new("", &file.text), &root, &syntax);
                let cases = cases.unwrap_or_else(|error| panic!("{error} in {}", file.text));
                assert!(
                    matches!(&cases.value[0].job, CaseJob::Captured(it) if as_written(&it.job) == written),
                    "{written}"
                );
                count += 1;
            }
        }
        assert!(count >= 5, "{count}");
    }
}
