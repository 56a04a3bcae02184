//! What an allocation and the machine use. Nothing is measured until someone asks.

use std::time::{Duration, Instant, SystemTime};

use futures::future::join_all;
use piton_driver::Process;
use serde_json::{Value, json};

use super::request::{Outcome, Request};
use crate::context::Context;
use crate::rpc::codec::unix_nanos;

/// The use of processors is that between two looks this far apart.
const SAMPLE_TIME: Duration = Duration::from_millis(250);

pub async fn of_allocation(cx: &Context, request: &Request) -> Outcome<Value> {
    let alloc = request.held(cx)?.alloc.clone();
    let mut names = Vec::from_iter(alloc.state().tasks.keys().map(ToString::to_string));
    names.retain(|name| request.task().is_none_or(|only| only == name));
    let running =
        names.into_iter().filter_map(|name| Some((alloc.process(Some(&name)).ok()?, name)));
    let samples: Vec<_> =
        running.map(|(process, name)| async { Some((name, sample(process).await?)) }).collect();
    let tasks: Vec<_> = join_all(samples).await.into_iter().flatten().collect();

    let now = unix_nanos(SystemTime::now());
    let usage = |(bytes, cores): (u64, f64)| {
        json!({
            "MemoryStats": { "RSS": bytes, "Usage": bytes, "Measured": ["RSS", "Usage"] },
            "CpuStats": { "Percent": cores * 100.0, "TotalTicks": cores * cx.node.facts.core_mhz as f64, "Measured": ["Percent"] },
        })
    };
    let total = tasks.iter().fold((0, 0.0), |sum, (_, it)| (sum.0 + it.0, sum.1 + it.1));
    let tasks = tasks
        .into_iter()
        .map(|(name, it)| (name, json!({ "ResourceUsage": usage(it), "Timestamp": now })));
    Ok(
        json!({ "Stats": { "ResourceUsage": usage(total), "Tasks": Value::from_iter(tasks), "Timestamp": now } }),
    )
}

/// Its bytes of memory, and how many cores it keeps busy.
async fn sample(process: Process) -> Option<(u64, f64)> {
    let (before, began) = (process.stats().await.ok()?, Instant::now());
    tokio::time::sleep(SAMPLE_TIME).await;
    let after = process.stats().await.ok()?;
    Some((
        after.memory_bytes,
        after.cpu_time.saturating_sub(before.cpu_time).div_duration_f64(began.elapsed()),
    ))
}

pub async fn of_host(cx: &Context) -> Value {
    let before = processor_times();
    tokio::time::sleep(SAMPLE_TIME).await;
    let cores = before.into_iter().zip(processor_times()).map(|((name, before), (_, after))| {
        let spent: Vec<_> = after.iter().zip(before).map(|(after, before)| after.saturating_sub(before)).collect();
        let percent = |columns: &[usize]| 100.0 * columns.iter().filter_map(|at| spent.get(*at)).sum::<u64>() as f64 / spent.iter().sum::<u64>().max(1) as f64;
        let busy = percent(&[0, 1, 2, 5, 6, 7]);
        let ticks = busy / 100.0 * cx.node.facts.core_mhz as f64;
        json!({ "CPU": name, "User": percent(&[0, 1]), "System": percent(&[2, 5, 6]), "Idle": percent(&[3, 4]), "Total": busy, "TotalPercent": busy, "TotalTicks": ticks })
    });
    let cores: Vec<_> = cores.collect();

    let memory = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let bytes = |name| {
        memory
            .lines()
            .find_map(|line| {
                line.strip_prefix(name)?.trim_end_matches("kB").trim().parse::<u64>().ok()
            })
            .unwrap_or(0)
            << 10
    };
    let (total, available) = (bytes("MemTotal:"), bytes("MemAvailable:"));
    let disk = disk(cx);
    json!({ "HostStats": {
        "Memory": { "Total": total, "Available": available, "Used": total.saturating_sub(available), "Free": bytes("MemFree:") },
        "CPUTicksConsumed": cores.iter().filter_map(|it| it["TotalTicks"].as_f64()).sum::<f64>(),
        "CPU": cores,
        "DiskStats": Vec::from_iter(&disk),
        "AllocDirStats": disk,
        "Uptime": piton_driver::Lease::now().as_secs(),
        "Timestamp": unix_nanos(SystemTime::now()),
    } })
}

/// Each core with its user, nice, system, idle, iowait, irq, softirq and steal times.
fn processor_times() -> Vec<(String, Vec<u64>)> {
    let text = std::fs::read_to_string("/proc/stat").unwrap_or_default();
    let lines = text
        .lines()
        .filter_map(|line| line.split_once(' '))
        .filter(|(name, _)| name.starts_with("cpu") && *name != "cpu");
    lines
        .map(|(name, times)| (name.into(), times.split(' ').take(8).flat_map(str::parse).collect()))
        .collect()
}

fn disk(cx: &Context) -> Option<Value> {
    let root = cx.node.data_dir.root();
    let it = rustix::fs::statvfs(root).ok()?;
    let percent_used =
        |free: u64, all: u64| 100.0 * all.saturating_sub(free) as f64 / all.max(1) as f64;
    let bytes = |blocks: u64| blocks.saturating_mul(it.f_frsize);
    Some(json!({
        "Device": "data_dir", "Mountpoint": root.to_string_lossy(),
        "Size": bytes(it.f_blocks), "Used": bytes(it.f_blocks.saturating_sub(it.f_bfree)), "Available": bytes(it.f_bavail),
        "UsedPercent": percent_used(it.f_bfree, it.f_blocks), "InodesUsedPercent": percent_used(it.f_ffree, it.f_files),
    }))
}
