//! A task's limits on CPU, memory and processes.

use piton_driver::{Controller, CpuCap, Limits};
use piton_spec::facts::NodeFacts;
use piton_spec::job::{DEFAULT_CPU_PERIOD, Task};

/// Room for a busy JVM's threads, and far below what would stall the machine.
const DEFAULT_PROCESSES: u32 = 4096;

pub fn bytes(mb: u64) -> u64 {
    mb.saturating_mul(1 << 20)
}

/// `mhz` is the task's share of the processors.
pub fn of(task: &Task, mhz: u64, facts: &NodeFacts) -> Limits {
    let (resources, container) = (&task.resources, task.config.container.as_ref());
    let cpu_cap = match (resources.cores, container.and_then(|it| it.cpu_cap_period)) {
        (Some(cores), period) => {
            let period = period.unwrap_or(DEFAULT_CPU_PERIOD);
            Some(CpuCap { time: period * cores, period })
        }
        (None, Some(period)) => {
            Some(CpuCap { time: period.mul_f64(mhz as f64 / facts.core_mhz as f64), period })
        }
        (None, None) => None,
    };
    let processes = task.config.pids_limit.unwrap_or(DEFAULT_PROCESSES);
    Limits {
        cpu_shares: mhz,
        cpu_cap,
        memory_bytes: bytes(resources.memory_mb),
        memory_max_bytes: task.memory_max_mb().map(bytes),
        processes: Some(processes).filter(|most| *most > 0 && task.driver.is_isolated()),
    }
}

/// The limits that the job sets itself, each with the settings that can set it.
pub fn stated(task: &Task) -> impl Iterator<Item = (Controller, &'static str)> {
    let (stated, container) = (task.resources.stated, task.config.container.as_ref());
    let cpu = stated.cpu || container.is_some_and(|it| it.cpu_cap_period.is_some());
    let memory = stated.memory || container.is_some_and(|it| it.memory_hard_limit_mb.is_some());
    let processes = task.config.pids_limit.is_some_and(|most| most > 0);
    [
        cpu.then_some((Controller::Cpu, "`cpu` or `cores`")),
        memory.then_some((Controller::Memory, "`memory`")),
        processes.then_some((Controller::Pids, "`pids_limit`")),
    ]
    .into_iter()
    .flatten()
}
