//! `piton alloc`.

use piton_api::LogPosition;
use piton_api::proto::api::{
    Allocation, AllocationRef, Exit, LogsRequest, Patch, Resources, RestartRequest, SignalRequest,
    TaskState,
};
use piton_driver::logs::Piece;

use crate::client::Options;
use crate::failure::{Failure, Outcome, exit};
use crate::of_job::OfJob;
use crate::out::{self, Stream, TaskOutput};
use crate::page::{Cell, Page, row};
use crate::{confirm, debt, exec, units, waterfall};

/// How many lines `--tail` prints without `-n`.
const DEFAULT_TAIL_LINES: u32 = 10;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List allocations, or show one with its tasks and events
    #[command(after_help = "Examples:\n  piton alloc status\n  piton alloc status 5f3a")]
    Status {
        /// The allocation's id, or a unique prefix
        id: Option<String>,
    },
    /// Print a task's output
    #[command(after_help = "Examples:
  piton alloc logs 5f3a
  piton alloc logs --job web
  piton alloc logs -f -n 20 --stderr 5f3a web")]
    Logs {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        of_job: OfJob,
        /// Print stderr instead of stdout
        #[arg(long)]
        stderr: bool,
        /// Keep printing until the task has ended
        #[arg(short, long)]
        follow: bool,
        /// Start 10 lines before the end
        #[arg(long)]
        tail: bool,
        /// Start this many lines before the end
        #[arg(short = 'n', value_name = "LINES")]
        lines: Option<u32>,
        /// Start at a position that --json has printed, or at 0:0
        #[arg(long, value_name = "POSITION", conflicts_with_all = ["tail", "lines"])]
        from: Option<LogPosition>,
    },
    /// Run a command inside a task, and exit with its status
    Exec(exec::Args),
    /// Send a signal to one task, or to all that run
    #[command(after_help = "Example:\n  piton alloc signal -s SIGHUP 5f3a09c1 web")]
    Signal {
        #[command(flatten)]
        target: Target,
        /// The signal's name
        #[arg(short, long, default_value = "SIGKILL")]
        signal: String,
    },
    /// Restart one task, or all that run
    #[command(after_help = "Example:\n  piton alloc restart 5f3a09c1")]
    Restart(Target),
    /// Stop an allocation, and have another take its place
    #[command(after_help = "Example:\n  piton alloc stop 5f3a09c1")]
    Stop {
        /// The allocation's id, or 8 characters of it
        id: String,
    },
    /// Show the data that an allocation's hooks share
    #[command(after_help = "Example:\n  piton alloc resources 5f3a")]
    Resources {
        /// The allocation's id, or a unique prefix
        id: String,
    },
    /// Draw an allocation's hook and CSI calls as a waterfall
    #[command(after_help = "Example:\n  piton alloc trace 5f3a")]
    Trace {
        /// The allocation's id, or a unique prefix
        id: String,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// The allocation's id, or a unique prefix; signal and restart want 8 characters
    id: String,
    /// The task's name
    task: Option<String>,
    /// The same, as a flag
    #[arg(long = "task", value_name = "TASK", conflicts_with = "task")]
    task_flag: Option<String>,
}

impl Target {
    fn split(self) -> (String, String) {
        (self.id, self.task.or(self.task_flag).unwrap_or_default())
    }
}

pub async fn run(command: Command, options: &Options) -> Outcome {
    let mut client = options.connect().await?;
    match command {
        Command::Status { id: None } => {
            let list = client.list_allocations(options.list()).await?.into_inner();
            options.show(&list.allocations, |page, allocs| draw_list(page, allocs))
        }
        Command::Status { id: Some(id) } => {
            options.show(client.get_allocation(AllocationRef { id }).await?.get_ref(), draw)
        }
        Command::Logs { target, of_job, stderr, follow, tail, lines, from } => {
            let (id, task) = target.split();
            let alloc_id = of_job.resolve(id, &task, &mut client, options).await?;
            let tail_lines = lines.or(tail.then_some(DEFAULT_TAIL_LINES));
            let mut position = from.map(String::from).unwrap_or_default();
            let request =
                LogsRequest { alloc_id, task, stderr, follow, tail_lines, from: position.clone() };
            let mut chunks = client.read_logs(request).await?.into_inner();
            let mut output = TaskOutput::new(Stream::Stdout);
            let mut outcome = Ok(());
            while let Some(chunk) = chunks.message().await? {
                let before = std::mem::replace(&mut position, chunk.position.clone());
                if chunk.gap {
                    Stream::Stderr.note(&format!(
                        "Error: from {before} to {position}, {}",
                        Piece::GAP_ADVICE
                    ));
                    outcome = Err(Failure::Exit(exit::FAILED));
                }
                if options.json {
                    out::print_json(&chunk, false)
                } else {
                    output.write(&chunk.data)
                }?;
            }
            outcome
        }
        Command::Exec(args) => exec::run(args, client, options).await,
        Command::Signal { target, signal } => {
            let (alloc_id, task) = target.split();
            let alloc_id = confirm::allocation(&mut client, "Signal", alloc_id).await?;
            let message = format!("Sent {signal}");
            client.signal(SignalRequest { alloc_id, task, signal }).await?;
            options.done(&message)
        }
        Command::Restart(target) => {
            let (alloc_id, task) = target.split();
            let alloc_id = confirm::allocation(&mut client, "Restart", alloc_id).await?;
            client.restart(RestartRequest { alloc_id, task }).await?;
            options.done("Restarting")
        }
        Command::Stop { id } => {
            let id = confirm::allocation(&mut client, "Stop", id).await?;
            client.stop_allocation(AllocationRef { id }).await?;
            options.done("Stopping")
        }
        Command::Resources { id } => {
            let resources = client.get_resources(AllocationRef { id }).await?.into_inner();
            options.show(&resources, draw_resources)
        }
        Command::Trace { id } => {
            let trace = client.get_trace(AllocationRef { id }).await?.into_inner();
            options.show(&trace.spans, |page, spans| waterfall::draw(page, spans))
        }
    }
}

/// What most needs saying about an allocation, in one line.
pub fn remark(alloc: &Allocation) -> String {
    let mut waits = alloc.task_states.values().map(|task| &task.waiting_for);
    let wait = Some(&alloc.waiting_for).filter(|reason| !reason.is_empty());
    match wait.or_else(|| waits.find(|reason| !reason.is_empty())) {
        Some(reason) => format!("waiting: {reason}"),
        None if !alloc.released && alloc.finish_time != 0 => "waiting: its release".into(),
        None if !alloc.released && alloc.desired_status == "stop" => {
            let running = alloc.task_states.iter().filter(|(_, task)| task.state == "running");
            let names: Vec<_> = running.map(|(name, _)| &**name).collect();
            match names.is_empty() {
                true => "waiting: its tasks; `job stop --force` ends them".into(),
                false => format!("waiting: {} to exit; `job stop --force` kills", names.join(", ")),
            }
        }
        None if !alloc.failure.is_empty() => {
            alloc.failure.lines().next().unwrap_or_default().to_owned()
        }
        None if let Some((name, task)) =
            alloc.task_states.iter().find(|(_, task)| task.failing) =>
        {
            let what = task
                .last_exit
                .map_or("did not start".into(), |it| format!("exited with {}", describe(it)));
            match task.next_start_time {
                0 => format!("task {name:?} {what}, and has just started again"),
                next => format!("task {name:?} {what}, and starts again {}", units::relative(next)),
            }
        }
        None if let Some(report) =
            alloc.health_reports.iter().find(|it| !it.healthy && !it.starting) =>
        {
            format!("unhealthy: {}", report.reason)
        }
        None => match (alloc.debts.iter().find(|it| !it.last_error.is_empty()), &*alloc.health) {
            (Some(debt), _) => format!("owes {}: {}", debt.name, debt.last_error),
            (None, health) => health.into(),
        },
    }
}

pub fn draw_list(page: &mut Page, allocs: &[Allocation]) {
    let rows = allocs.iter().map(|alloc| {
        row![
            units::short(&alloc.id),
            &alloc.name,
            format!("{}{}", alloc.job_version, if alloc.canary { " (canary)" } else { "" }),
            &alloc.desired_status,
            Cell::status(&alloc.client_status),
            units::relative(alloc.create_time),
            remark(alloc),
        ]
    });
    let header = ["ID", "Name", "Version", "Desired", "Status", "Created", "Remark"];
    page.table(header, rows, "No allocations");
}

fn draw(page: &mut Page, alloc: &Allocation) {
    page.fields([
        row!["ID", &alloc.id],
        row!["Name", &alloc.name],
        row!["Namespace", &alloc.namespace],
        row!["Job", format!("{} (version {})", alloc.job_id, alloc.job_version)],
        row!["Desired", &alloc.desired_status],
        row!["Status", Cell::status(&alloc.client_status)],
        row!["Health", &alloc.health],
        row!["Released", alloc.released],
        row!["Waiting", &alloc.waiting_for],
        row!["Failure", &alloc.failure],
        row!["Ports", units::pairs(&alloc.ports)],
        row!["Created", units::time(alloc.create_time)],
        row!["Finished", units::time(alloc.finish_time)],
        row!["Replaces", units::short(&alloc.previous_allocation)],
        row!["Replaced by", units::short(&alloc.next_allocation)],
        row!["Replacement due", units::relative(alloc.reschedule_time)],
    ]);
    for (name, task) in &alloc.task_states {
        page.heading(&format!("Task {name:?}"));
        draw_task(page, task);
        draw_patches(page, &task.patches);
    }
    if !alloc.health_reports.is_empty() {
        page.heading("Health");
        let rows =
            alloc.health_reports.iter().map(|it| row![&it.hook, &it.task, it.healthy, &it.reason]);
        page.table(["Hook", "Task", "Healthy", "Reason"], rows, "None");
    }
    if !alloc.debts.is_empty() {
        page.heading("Debts");
        debt::draw_list(page, &alloc.debts);
    }
    page.heading("Recent events");
    let rows = alloc.events.iter().flat_map(|event| {
        // A hook's failure comes with its stderr and backtrace, which read best line by line.
        let mut lines = event.message.lines();
        let first = lines.next().unwrap_or_default();
        let first = row![units::time(event.time), &event.task, &event.r#type, first];
        std::iter::once(first).chain(lines.map(|line| row!["", "", "", line]))
    });
    page.table(["Time", "Task", "Type", "Message"], rows, "None");
}

pub fn draw_task(page: &mut Page, task: &TaskState) {
    let stderr = task
        .last_stderr
        .lines()
        .enumerate()
        .map(|(at, line)| row![if at == 0 { "Last stderr" } else { "" }, line]);
    let lifecycle = task.lifecycle.as_ref().map(|lifecycle| {
        format!("{}{}", lifecycle.hook, if lifecycle.sidecar { " sidecar" } else { "" })
    });
    page.fields(
        [
            row![
                "State",
                Cell::status(if task.failed {
                    "failed"
                } else if task.failing {
                    "failing"
                } else {
                    &task.state
                })
            ],
            row!["Waiting", &task.waiting_for],
            row!["Lifecycle", lifecycle.unwrap_or_default()],
            row!["PID", if task.pid == 0 { String::new() } else { task.pid.to_string() }],
            row!["Restarts", task.restarts],
            row!["Started", units::time(task.start_time)],
            row!["Finished", units::time(task.finish_time)],
            row!["Last exit", task.last_exit.map(describe).unwrap_or_default()],
            row!["Next attempt", units::relative(task.next_start_time)],
            row![
                "Output dropped",
                if task.dropped_bytes == 0 {
                    String::new()
                } else {
                    format!("{} bytes", task.dropped_bytes)
                }
            ],
        ]
        .into_iter()
        .chain(stderr),
    );
}

pub fn draw_patches(page: &mut Page, patches: &[Patch]) {
    if !patches.is_empty() {
        page.heading("Changed by hooks");
        let rows = patches.iter().map(|patch| row![&patch.hook, &patch.operation, &patch.path]);
        page.table(["Hook", "Operation", "Path"], rows, "None");
    }
}

fn describe(exit: Exit) -> String {
    match exit {
        Exit { lost: true, .. } => "unknown, since its supervisor vanished".into(),
        Exit { oom_killed: true, code, .. } => format!("code {code}, out of memory"),
        Exit { timed_out: true, code, .. } => format!("code {code}, killed at its kill_timeout"),
        Exit { signal: 0, code, .. } => format!("code {code}"),
        Exit { signal, code, .. } => format!("code {code}, signal {signal}"),
    }
}

pub fn draw_resources(page: &mut Page, resources: &Resources) {
    let rows = resources.entries.iter().map(|entry| {
        let value = match str::from_utf8(&entry.value) {
            Ok(text) => text.to_owned(),
            Err(_) => format!("0x{}", hex::encode(&entry.value)),
        };
        let of = if entry.holder.is_empty() { &entry.task } else { units::short(&entry.holder) };
        row![&entry.key, of, entry.version, entry.value.len(), value]
    });
    page.table(["Key", "Of", "Version", "Bytes", "Value"], rows, "No hook resources");
}
