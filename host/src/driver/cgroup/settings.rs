//! Turns a task's limits into the values of cgroup files.

use std::path::PathBuf;

use super::Cgroup;
use crate::driver::Limits;

/// The kernel's default period for CPU quotas.
const PERIOD_MICROS: u64 = 100_000;
const MIN_SHARES: u64 = 2;
const MAX_SHARES: u64 = 262_144;
const MAX_WEIGHT: u64 = 10_000;

/// In the order in which they must be written. A limit of zero is no limit.
pub fn for_limits(cgroup: &Cgroup, limits: &Limits) -> Vec<(PathBuf, u64)> {
    let set = |value: &u64| *value > 0;
    let hard = Some(limits.memory_max_bytes.unwrap_or(limits.memory_bytes)).filter(set);
    let soft = limits.memory_max_bytes.map(|_| limits.memory_bytes).filter(set);
    let quota = limits.cores.map(|cores| u64::from(cores) * PERIOD_MICROS).filter(set);
    let shares = Some(limits.cpu_shares).filter(set).map(|mhz| mhz.clamp(MIN_SHARES, MAX_SHARES));
    let weight = |shares| 1 + (shares - MIN_SHARES) * (MAX_WEIGHT - 1) / (MAX_SHARES - MIN_SHARES);
    let files = match cgroup {
        Cgroup::V1 { memory, cpu, .. } => [
            (memory.join("memory.limit_in_bytes"), hard),
            (memory.join("memory.memsw.limit_in_bytes"), hard),
            (memory.join("memory.soft_limit_in_bytes"), soft),
            (cpu.join("cpu.shares"), shares),
            (cpu.join("cpu.cfs_quota_us"), quota),
        ],
        Cgroup::V2 { dir, .. } => [
            (dir.join("memory.max"), hard),
            (dir.join("memory.swap.max"), hard.map(|_| 0)),
            (dir.join("memory.low"), soft),
            (dir.join("cpu.weight"), shares.map(weight)),
            (dir.join("cpu.max"), quota),
        ],
    };
    files.into_iter().filter_map(|(file, value)| Some((file, value?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_max_makes_memory_a_soft_limit_on_version_2() {
        let cgroup = Cgroup::V2 { dir: PathBuf::new(), controllers: Vec::new() };
        let limits = Limits {
            cpu_shares: u64::MAX,
            cores: Some(2),
            memory_bytes: 10,
            memory_max_bytes: Some(20),
        };
        let expected = [
            ("memory.max", 20),
            ("memory.swap.max", 0),
            ("memory.low", 10),
            ("cpu.weight", 10_000),
            ("cpu.max", 200_000),
        ];
        assert_eq!(
            for_limits(&cgroup, &limits),
            expected.map(|(file, value)| (file.into(), value))
        );
    }
}
