//! A run's use of CPU and memory, in Nomad's units.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::{Stream, stream};

use super::proto::base::plugin_config::{Core, Cpus};
use super::proto::driver::StatsReply;
use super::proto::driver::stats_reply::{Cpu, Memory, Sample, Usage, cpu, memory};
use super::run::Run;

const MIN_INTERVAL: Duration = Duration::from_millis(100);

/// The first sample comes at once and covers the run so far. The last comes before its end.
pub fn samples(run: Arc<Run>, interval: Duration, core_mhz: f64) -> impl Stream<Item = StatsReply> {
    let start = (run.process.started_at(), Duration::ZERO, Duration::ZERO);
    stream::unfold(start, move |(earlier, used_earlier, pause)| {
        let run = run.clone();
        async move {
            tokio::time::sleep(pause).await;
            let (stats, now) = (run.process.stats().await.ok()?, SystemTime::now());
            let elapsed = now.duration_since(earlier).unwrap_or_default().max(MIN_INTERVAL);
            let cores = stats.cpu_time.saturating_sub(used_earlier).div_duration_f64(elapsed);
            let cpu = Cpu {
                mhz: cores * core_mhz,
                percent: cores * 100.0,
                measured: vec![cpu::Field::Mhz.into(), cpu::Field::Percent.into()],
            };
            let measured = vec![memory::Field::Usage.into()];
            let memory = Memory { measured, usage_bytes: stats.memory_bytes };
            let usage = Some(Usage { cpu: Some(cpu), memory: Some(memory) });
            let sample = Some(Sample { id: run.id.clone(), at: Some(now.into()), usage });
            Some((StatsReply { sample }, (now, stats.cpu_time, interval.max(MIN_INTERVAL))))
        }
    })
}

/// The node's compute, shared out among its cores.
pub fn core_mhz(cpus: &Cpus) -> f64 {
    let speed = |core: &Core| {
        [core.max_mhz, core.base_mhz].into_iter().find(|mhz| *mhz > 0).unwrap_or(core.guessed_mhz)
    };
    let total = match cpus.configured_total_mhz {
        0 => cpus.cores.iter().map(speed).fold(0, u64::saturating_add),
        configured => configured,
    };
    let each = total.checked_div(cpus.cores.len() as u64).and_then(|it| u32::try_from(it).ok());
    each.unwrap_or_default().into()
}
