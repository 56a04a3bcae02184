//! A run's use of CPU and memory, in Nomad's units.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::{Stream, stream};
use piton_lifecycle::ManagedRun;

use crate::proto::driver::StatsReply;
use crate::proto::driver::stats_reply::{Cpu, Memory, Sample, Usage, cpu, memory};

const MIN_INTERVAL: Duration = Duration::from_millis(100);

/// The first sample comes at once and covers the run so far. The last comes before its end.
pub fn samples(
    run: Arc<ManagedRun>,
    interval: Duration,
    core_mhz: f64,
) -> impl Stream<Item = StatsReply> {
    let start = (run.started().unwrap_or_else(SystemTime::now), Duration::ZERO, Duration::ZERO);
    stream::unfold(start, move |(earlier, used_earlier, pause)| {
        let run = run.clone();
        async move {
            tokio::time::sleep(pause).await;
            let (stats, now) = (run.process()?.stats().await.ok()?, SystemTime::now());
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
