//! Turns a task's limits into the values of cgroup files.

use std::path::{Path, PathBuf};

use super::Cgroup;
use crate::Limits;

/// The shortest quota that the kernel takes.
const MIN_QUOTA_MICROS: u128 = 1000;
const MIN_SHARES: u64 = 2;
const MAX_SHARES: u64 = 262_144;
const MAX_WEIGHT: u64 = 10_000;

/// In the order in which they must be written. A limit of zero is no limit.
pub fn for_limits(cgroup: &Cgroup, limits: &Limits) -> Vec<(PathBuf, String)> {
    let set = |value: &u64| *value > 0;
    let hard = Some(limits.memory_max_bytes.unwrap_or(limits.memory_bytes)).filter(set);
    let soft = limits.memory_max_bytes.map(|_| limits.memory_bytes).filter(set);
    let quota = limits.cpu_cap.map(|cap| cap.time.as_micros().max(MIN_QUOTA_MICROS));
    let period = limits.cpu_cap.map(|cap| cap.period.as_micros());
    let shares = Some(limits.cpu_shares).filter(set).map(|mhz| mhz.clamp(MIN_SHARES, MAX_SHARES));
    let weight = |shares| 1 + (shares - MIN_SHARES) * (MAX_WEIGHT - 1) / (MAX_SHARES - MIN_SHARES);
    let mut files = Files(Vec::new());
    match cgroup {
        Cgroup::V1 { memory, cpu, pids, .. } => {
            files.set(memory, "memory.limit_in_bytes", hard);
            files.set(memory, "memory.memsw.limit_in_bytes", hard);
            files.set(memory, "memory.soft_limit_in_bytes", soft);
            files.set(cpu, "cpu.shares", shares);
            files.set(cpu, "cpu.cfs_period_us", period);
            files.set(cpu, "cpu.cfs_quota_us", quota);
            pids.iter().for_each(|pids| files.set(pids, "pids.max", limits.processes));
        }
        Cgroup::V2 { dir, .. } => {
            files.set(dir, "memory.max", hard);
            files.set(dir, "memory.swap.max", hard.map(|_| 0));
            files.set(dir, "memory.low", soft);
            files.set(dir, "cpu.weight", shares.map(weight));
            files.set(
                dir,
                "cpu.max",
                quota.zip(period).map(|(quota, period)| format!("{quota} {period}")),
            );
            files.set(dir, "pids.max", limits.processes);
        }
    }
    files.0
}

struct Files(Vec<(PathBuf, String)>);

impl Files {
    fn set(&mut self, dir: &Path, name: &str, value: Option<impl ToString>) {
        self.0.extend(value.map(|value| (dir.join(name), value.to_string())));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::CpuCap;

    #[test]
    fn memory_max_makes_memory_a_soft_limit_on_version_2() {
        let cgroup = Cgroup::V2 { dir: PathBuf::new(), controllers: Vec::new() };
        let limits = Limits {
            cpu_shares: u64::MAX,
            cpu_cap: Some(CpuCap {
                time: Duration::from_millis(200),
                period: Duration::from_millis(100),
            }),
            memory_bytes: 10,
            memory_max_bytes: Some(20),
            processes: Some(7),
        };
        let expected = [
            ("memory.max", "20"),
            ("memory.swap.max", "0"),
            ("memory.low", "10"),
            ("cpu.weight", "10000"),
            ("cpu.max", "200000 100000"),
            ("pids.max", "7"),
        ];
        assert_eq!(
            for_limits(&cgroup, &limits),
            expected.map(|(file, value)| (file.into(), value.into()))
        );
    }
}
