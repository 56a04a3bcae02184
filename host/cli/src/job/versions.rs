//! `piton job plan`, `inspect` and `history`.

use piton_api::proto::api::{FieldDiff, GroupUpdates, JobPlan, JobVersion};
use serde_json::{Value, json};

use crate::client::Options;
use crate::failure::{Failure, Outcome};
use crate::files::JobFile;
use crate::out::{self, Stream};
use crate::page::{Cell, Page, Style, row};
use crate::units;

/// Nomad's exit codes for a plan.
const HAS_CHANGES: u8 = 1;
const NO_PLAN: u8 = 255;

pub async fn plan(file: Outcome<JobFile>, verbose: bool, options: &Options) -> Outcome {
    let asked = async { Outcome::Ok(options.connect().await?.plan_job(file?.request).await?) };
    let plan = asked.await.map_err(|failure| {
        failure.to_string().lines().for_each(|line| Stream::Stderr.note(&format!("Error: {line}")));
        Failure::Exit(NO_PLAN)
    })?;
    let plan = plan.into_inner();
    out::warn(&plan.warnings);
    options.show(&plan, |page, plan| draw_plan(page, plan, verbose))?;
    let starts_or_stops =
        |it: &GroupUpdates| it.place + it.stop + it.destructive_update + it.canary > 0;
    if plan.task_groups.values().any(starts_or_stops) {
        Err(Failure::Exit(HAS_CHANGES))
    } else {
        Ok(())
    }
}

fn draw_plan(page: &mut Page, plan: &JobPlan, verbose: bool) {
    let id = &plan.id;
    page.line(&match plan.current_version {
        None => format!("Job {id:?} is new"),
        Some(version) if plan.diff.is_empty() => {
            format!("Job {id:?} is the same as version {version}")
        }
        Some(version) => format!("Job {id:?} differs from version {version}"),
    });
    if verbose || plan.current_version.is_some() {
        draw_diff(page, &plan.diff);
    }
    page.heading("Allocations");
    let rows = plan.task_groups.iter().map(|(name, it)| {
        row![
            name,
            it.place,
            it.destructive_update,
            it.canary,
            it.in_place_update,
            it.stop,
            it.ignore,
            &it.unplaced
        ]
    });
    let header = [
        "Group",
        "Create",
        "Replace",
        "Canaries",
        "Update in place",
        "Stop",
        "Keep",
        "Not placed because",
    ];
    page.table(header, rows, "None");
}

fn draw_diff(page: &mut Page, diff: &[FieldDiff]) {
    for FieldDiff { r#type, name, old, new, .. } in diff {
        let (line, style) = match &**r#type {
            "Added" => (format!("+ {name}: {new}"), Style::Green),
            "Deleted" => (format!("- {name}: {old}"), Style::Red),
            _ if old.is_empty() => (format!("~ {name}"), Style::Yellow),
            _ => (format!("~ {name}: {old} => {new}"), Style::Yellow),
        };
        page.cell(Cell::styled(&line, style));
    }
}

/// All that are kept, or the one that is asked for.
async fn versions(id: String, only: Option<u64>, options: &Options) -> Outcome<Vec<JobVersion>> {
    let reply = options.connect().await?.get_job_versions(options.named(id)).await?;
    let mut versions = reply.into_inner().versions;
    versions.retain(|it| only.is_none_or(|only| it.version == only));
    if versions.is_empty() {
        let why = "that version is not kept; `piton job history` lists those that are";
        return Err(tonic::Status::not_found(why).into());
    }
    Ok(versions)
}

fn definition(version: &JobVersion) -> Outcome<Value> {
    serde_json::from_str(&version.definition).map_err(Failure::other)
}

pub async fn inspect(id: String, version: Option<u64>, options: &Options) -> Outcome {
    let job = definition(&versions(id, version, options).await?[0])?;
    out::print_json(&if options.json { job } else { json!({ "Job": job }) }, true)
}

pub async fn history(id: String, version: Option<u64>, diffs: bool, options: &Options) -> Outcome {
    let versions = versions(id, version, options).await?;
    if options.json {
        return out::print_json(
            &versions.iter().map(definition).collect::<Outcome<Vec<_>>>()?,
            true,
        );
    }
    options.show(&versions, |page, versions| {
        if !diffs {
            let rows =
                versions.iter().map(|it| row![it.version, it.stable, units::time(it.submit_time)]);
            return page.table(["Version", "Stable", "Submitted"], rows, "None");
        }
        for it in versions {
            let stable = if it.stable { ", stable" } else { "" };
            page.heading(&format!(
                "Version {} ({}{stable})",
                it.version,
                units::time(it.submit_time)
            ));
            draw_diff(page, &it.diff);
        }
    })
}
