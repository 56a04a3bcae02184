"""The figures that are measured on Piton alone."""

import json
import os
import statistics
import time
from pathlib import Path

import authoring
import jobs
from agents import Piton
from compare import SETTLE_S, time_to_ring, time_to_usable
from system import IDLE, Doorbell, cgroups, cpu_s, pss_mib, timed_ms, wait
from tables import Table, shown, summary

CALLS = 2000
# Long enough to take in a probe of the plugin.
IDLE_S = 30


def spawn_us() -> float:
    def spawn() -> None:
        os.waitpid(os.posix_spawn("/bin/true", ["true"], {}), 0)

    return statistics.median(timed_ms(spawn) for _ in range(CALLS)) * 1000


def added_mib(agent: Piton, hook: Path) -> float:
    """What loading a component adds to an idle agent."""
    before = pss_mib()
    with (agent.folder / "agent.hcl").open("a") as config:
        config.write(f'hook "{hook.name}" {{ source = "{hook}/hook.wasm" }}\n')
    agent.cli("hook", "reload")
    return pss_mib() - before


def hook_calls(agent: Piton) -> Table:
    """The hook that `piton hook new` makes, in each language, through the real dispatcher."""
    table = [["Hook", "Call (µs)", "Spawning `/bin/true` (µs)", "Ratio", "Memory (MiB)"]]
    for language in ("rust", "c", "go", "js", "python"):
        hook = agent.folder / language
        authoring.hook("new", hook, "--lang", language)
        authoring.hook("build", hook)
        timed = authoring.hook("test", hook, "--bench", str(CALLS), "--json")
        call_us, baseline_us = json.loads(timed)[0]["MedianNanos"] / 1000, spawn_us()
        figures = call_us, baseline_us, call_us / baseline_us, added_mib(agent, hook)
        table.append([language, *map(shown, figures)])
    return table


def commits(agent: Piton) -> Table:
    """Durable commits from the submission until nothing more is written."""
    time_to_usable(agent, "plugin")
    for name in ["one", *(f"many[{index}]" for index in range(100))]:
        agent.create_volume(jobs.volume(name, "plugin"))
    table = [["Start of", "Commits", "Per allocation"]]
    for count, volume in ((1, ""), (100, ""), (1, "one"), (100, "many")):
        time.sleep(1)
        before = agent.commits()
        agent.prepare(jobs.job("job", IDLE, count=count, volume=volume))()
        wait(lambda count=count: agent.running("job") == count)  # type: ignore[misc]
        time.sleep(1)
        made = agent.commits() - before
        table.append(
            [f"{count}{' with a volume each' if volume else ''}", str(made), f"{made / count:.2f}"]
        )
        agent.stop("job")
    agent.stop("plugin")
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


def start_and_stop(agent: Piton, bell: Doorbell, count: int) -> list[float]:
    """One sample of each column of `scale`."""
    time.sleep(SETTLE_S)
    before = pss_mib()
    job = jobs.job("job", f"echo > /data/bell; {IDLE}", count=count, volume="data")
    start_ms = time_to_ring(agent, job, bell, count)
    time.sleep(SETTLE_S)
    memory_mib, cpu_before = pss_mib() - before, cpu_s()
    time.sleep(IDLE_S)
    idle_percent = (cpu_s() - cpu_before) / IDLE_S * 100
    stop_ms = timed_ms(lambda: agent.stop("job"))
    return [start_ms / count, memory_mib / count, stop_ms / count, idle_percent]


def scale(agent: Piton, rounds: int) -> Table:
    """100 and 1,000 `exec` allocations in turn, each with a volume."""
    bell = volumes_with_a_bell(agent, 1000)
    samples: dict[int, list[list[float]]] = {100: [], 1000: []}
    for count in [*samples] * rounds:
        samples[count].append(start_and_stop(agent, bell, count))
    agent.stop("plugin")
    each = ["Start, each (ms)", "Memory, each (MiB)", "Stop, each (ms)"]
    rows = [
        [str(count), *map(summary, zip(*taken, strict=True))] for count, taken in samples.items()
    ]
    return [["Allocations", *each, "Idle (% of a core)"], *rows]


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
