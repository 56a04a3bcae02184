//! `piton top`.

use std::collections::BTreeMap;
use std::time::Duration;

use piton_api::proto::api::{ListRequest, TaskUsage};
use serde::Serialize;

use crate::client::{Client, Options};
use crate::failure::Outcome;
use crate::out::Stream;
use crate::page::{Cell, Page, row};
use crate::units;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[J";

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  piton top\n  piton top --namespace=* --sort cpu --json")]
pub struct Args {
    /// What the tasks that come first use most of
    #[arg(long, default_value = "memory", value_parser = ["memory", "cpu"])]
    sort: String,
}

#[derive(Serialize)]
pub struct Sample {
    #[serde(flatten)]
    pub usage: TaskUsage,
    /// Of one core, since the sample before.
    #[serde(rename = "CpuPercent")]
    pub cpu_percent: f64,
}

/// Turns processor times into rates.
#[derive(Default)]
pub struct Sampler(BTreeMap<(String, String), (i64, i64)>);

impl Sampler {
    pub async fn next(&mut self, client: &mut Client, of: ListRequest) -> Outcome<Vec<Sample>> {
        let (tasks, earlier) =
            (client.list_usage(of).await?.into_inner().tasks, std::mem::take(&mut self.0));
        let sample = |usage: TaskUsage| {
            let key = (usage.alloc_id.clone(), usage.task.clone());
            let rate = |(time, cpu_time): &(i64, i64)| {
                // A new run counts from zero.
                let used = if usage.cpu_time < *cpu_time {
                    usage.cpu_time
                } else {
                    usage.cpu_time - cpu_time
                };
                (1000.0 * used as f64 / (usage.time - time).max(1) as f64).round() / 10.0
            };
            let cpu_percent = earlier.get(&key).map_or(0.0, rate);
            self.0.insert(key, (usage.time, usage.cpu_time));
            Sample { usage, cpu_percent }
        };
        Ok(tasks.into_iter().map(sample).collect())
    }
}

/// It prints once, unless it draws on a terminal.
pub async fn run(args: Args, options: &Options) -> Outcome {
    let (mut client, mut sampler) = (options.connect().await?, Sampler::default());
    sampler.next(&mut client, options.list()).await?;
    tokio::time::sleep(FIRST_PAUSE).await;
    loop {
        let mut samples = sampler.next(&mut client, options.list()).await?;
        samples.sort_by_key(|it| std::cmp::Reverse(it.usage.memory_bytes));
        if args.sort == "cpu" {
            samples.sort_by(|one, other| other.cpu_percent.total_cmp(&one.cpu_percent));
        }
        if options.json || !Stream::Stdout.is_terminal() {
            return options.show(&samples, |page, all| draw(page, all, usize::MAX));
        }
        let height = rustix::termios::tcgetwinsize(std::io::stdout()).map_or(0, |size| size.ws_row);
        Stream::Stdout.write(CLEAR_SCREEN)?;
        let rows = if height == 0 { usize::MAX } else { height.saturating_sub(3).into() };
        options.show(&samples, |page, all| draw(page, all, rows))?;
        tokio::time::sleep(PAUSE).await;
    }
}

fn draw(page: &mut Page, all: &[Sample], most_rows: usize) {
    let size = |bytes| bytesize::ByteSize(bytes).to_string();
    let cpu = all.iter().fold(0.0, |sum, it| sum + it.cpu_percent);
    let memory = size(all.iter().map(|it| it.usage.memory_bytes).sum());
    page.line(&format!("{} tasks, {cpu:.1}% of a core, {memory}", all.len()));
    let rows = all.iter().take(most_rows).map(|Sample { usage: it, cpu_percent }| {
        let share = (100 * it.memory_bytes).checked_div(it.memory_limit_bytes).unwrap_or(0);
        row![
            &it.job_id,
            units::short(&it.alloc_id),
            &it.task,
            format!("{cpu_percent:.1}%"),
            format!("{} / {} ({share}%)", size(it.memory_bytes), size(it.memory_limit_bytes)),
            it.restarts,
            Cell::status(&it.health),
        ]
    });
    page.table(
        ["Job", "Allocation", "Task", "CPU", "Memory", "Restarts", "Health"],
        rows,
        "No task runs",
    );
}
