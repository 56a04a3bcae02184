"""The figures that are measured on Piton alone."""

import json
import os
import statistics
import time
from collections import defaultdict
from pathlib import Path

import authoring
import jobs
from agents import Piton
from compare import SETTLE_S, time_to_ring, time_to_usable
from system import IDLE, Doorbell, cgroups, pss_mib, timed_ms, wait
from tables import Table, shown, summary

CALLS = 500
ROUNDS = 5


def spawn_us() -> float:
    def spawn() -> None:
        os.waitpid(os.posix_spawn("/bin/true", ["true"], {}), 0)

    return statistics.median(timed_ms(spawn) for _ in range(CALLS)) * 1000


def added_mib(agent: Piton, hook: Path) -> float:
    """What loading a component adds to an idle agent."""
    time.sleep(SETTLE_S)
    before = pss_mib()
    with (agent.folder / "agent.hcl").open("a") as config:
        config.write(f'hook "{hook.name}" {{ source = "{hook}/hook.wasm" }}\n')
    agent.cli("hook", "reload")
    time.sleep(SETTLE_S)
    return pss_mib() - before


def call_us(hook: Path) -> float:
    timed = authoring.hook("test", hook, "--bench", str(CALLS), "--json")
    return float(json.loads(timed)[0]["MedianNanos"]) / 1000


def hook_calls(agent: Piton) -> Table:
    """The hook that `piton hook new` makes, in each language, through the real dispatcher."""
    table = [["Hook", "Call (µs)", "Spawning `/bin/true` (µs)", "Ratio", "Memory (MiB)"]]
    for language in ("rust", "c", "go", "js", "python"):
        hook = agent.folder / language
        authoring.hook("new", hook, "--lang", language)
        authoring.hook("build", hook)
        rounds = [(call_us(hook), spawn_us()) for _ in range(ROUNDS)]
        call, spawn = (statistics.median(it) for it in zip(*rounds, strict=True))
        figures = call, spawn, call / spawn, added_mib(agent, hook)
        table.append([language, *map(shown, figures)])
    return table


def volumes_with_a_bell(agent: Piton, count: int) -> Doorbell:
    """Starts the plugin, and creates volumes that all hold one doorbell."""
    time_to_usable(agent, "plugin")
    bell = Doorbell(agent.folder / "bell")
    for index in range(count):
        agent.create_volume(jobs.volume(f"data[{index}]", "plugin"))
    for volume in agent.folder.glob("plugin/volumes/*/data"):
        os.link(bell.path, volume / "bell")
    return bell


def start_and_stop(agent: Piton, bell: Doorbell, count: int, has_volumes: bool) -> list[float]:
    """One sample of each column of `scale`."""
    script = f"echo > {'/data/bell' if has_volumes else bell.path}; {IDLE}"
    job = jobs.job("job", script, count=count, volume="data" if has_volumes else "")
    time.sleep(SETTLE_S)
    before = pss_mib()
    start_ms = time_to_ring(agent, job, bell, count)
    wait(lambda: agent.is_deployed("job"), 2)
    time.sleep(SETTLE_S)
    memory_mib = pss_mib() - before
    stop_ms = timed_ms(lambda: agent.stop("job"))
    return [start_ms / count, memory_mib / count, stop_ms / count]


def scale(agent: Piton, most: int, has_volumes: bool) -> Table:
    """`raw_exec` allocations, or `exec` ones with a volume each. Only the smallest size is repeated."""
    bell = volumes_with_a_bell(agent, most if has_volumes else 0)
    # The first start compiles hooks.
    start_and_stop(agent, bell, 2, has_volumes)
    samples: dict[int, list[list[float]]] = defaultdict(list)
    for count in (100, 100, 100, min(1000, most), most):
        samples[count].append(start_and_stop(agent, bell, count, has_volumes))
    agent.stop("plugin")
    rows = [
        [f"{count:,}", *map(summary, zip(*taken, strict=True))] for count, taken in samples.items()
    ]
    return [["Allocations", "Start, each (ms)", "Memory, each (MiB)", "Stop, each (ms)"], *rows]


def churn(agent: Piton) -> Table:
    """10,000 `exec` allocations with a volume, started, stopped and collected 20 at a time."""
    bell = volumes_with_a_bell(agent, 20)
    table = [["Cycles", "Memory (MiB)", "Descriptors", "Mounts", "Cgroups", "State file (KiB)"]]
    for cycles in range(20, 10_001, 20):
        name = f"job-{cycles}"
        time_to_ring(
            agent, jobs.job(name, f"echo > /data/bell; {IDLE}", count=20, volume="data"), bell, 20
        )
        agent.stop(name)
        if cycles in (1000, 2500, 5000, 7500, 10_000):
            time.sleep(SETTLE_S)
            counts = [
                len(os.listdir(f"/proc/{agent.process.pid}/fd")),
                len(Path("/proc/self/mountinfo").read_text().splitlines()),
                sum("/piton/" in cgroup for cgroup in cgroups()),
                (agent.data_dir / "state.redb").stat().st_size // 1024,
            ]
            table.append([str(cycles), f"{pss_mib():.1f}", *map(str, counts)])
    agent.stop("plugin")
    return table
