//! Jobs as text.

use piton_api::proto::api::{Job, TaskGroup};

use crate::page::{Cell, Page, row};
use crate::{alloc, deployment, units};

/// How many failing tasks a job's status explains.
const MAX_FAILING: usize = 3;

fn status(job: &Job) -> Cell {
    let mut holders = job.allocations.iter().filter(|alloc| alloc.desired_status == "run");
    match &*job.status {
        word if job.stop => format!("{word} (stopped)").into(),
        "dead" if holders.any(|alloc| alloc.client_status == "failed") => "dead (failed)".into(),
        word => Cell::status(word),
    }
}

fn kind(job: &Job) -> String {
    let launches = [(job.periodic, "/periodic"), (job.parameterized_job, "/parameterized")];
    launches.iter().filter(|it| it.0).fold(job.r#type.clone(), |kind, it| kind + it.1)
}

pub fn draw_list(page: &mut Page, jobs: &[Job]) {
    let rows = jobs.iter().map(|job| {
        let sum = |of: fn(&TaskGroup) -> u32| {
            job.task_groups.iter().map(|it| u64::from(of(it))).sum::<u64>()
        };
        let share = |of| match job.periodic || job.parameterized_job {
            true => String::new(),
            false => format!("{}/{}", sum(of), sum(|it| it.count)),
        };
        let latest = job.deployments.first().filter(|it| it.job_version == job.version);
        row![
            &job.id,
            &job.namespace,
            kind(job),
            status(job),
            share(|it| it.running),
            share(|it| it.healthy),
            sum(|it| it.restarts),
            Cell::status(latest.map_or("", |it| &it.status)),
            units::relative(job.submit_time),
        ]
    });
    let header = [
        "ID",
        "Namespace",
        "Type",
        "Status",
        "Running",
        "Healthy",
        "Restarts",
        "Deployment",
        "Submitted",
    ];
    page.table(header, rows, "No jobs");
}

pub fn draw(page: &mut Page, job: &Job, children: &[Job]) {
    page.fields([
        row!["ID", &job.id],
        row!["Name", &job.name],
        row!["Namespace", &job.namespace],
        row!["Type", kind(job)],
        row!["Version", job.version],
        row!["Status", status(job)],
        row!["Submitted", units::time(job.submit_time)],
        row!["Launched by", &job.parent_id],
        row!["Next launch", units::time(job.next_launch_time)],
    ]);
    alloc::draw_patches(page, &job.patches);
    if job.periodic || job.parameterized_job {
        page.heading("Launches");
        return draw_list(page, children);
    }
    page.heading("Groups");
    let rows = job
        .task_groups
        .iter()
        .map(|it| row![&it.name, it.count, it.running, it.healthy, it.restarts, &it.unplaced]);
    page.table(
        ["Name", "Count", "Running", "Healthy", "Restarts", "Not placed because"],
        rows,
        "None",
    );
    if let Some(latest) = job.deployments.first() {
        page.heading("Latest deployment");
        deployment::draw(page, latest);
    }
    page.heading("Allocations");
    alloc::draw_list(page, &job.allocations);

    let holders = job.allocations.iter().rev().filter(|alloc| alloc.desired_status == "run");
    let tasks = holders.flat_map(|alloc| alloc.task_states.iter().map(move |task| (alloc, task)));
    for (alloc, (name, task)) in tasks.filter(|(_, (_, task))| task.failing).take(MAX_FAILING) {
        page.heading(&format!("Failing: task {name:?} of {}", units::short(&alloc.id)));
        alloc::draw_task(page, task);
    }
}
