"""How often a start waits for the disk, and what that costs where a sync is slow."""

import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

import jobs
from agents import Piton
from alone import volumes_with_a_bell
from compare import time_to_ring
from system import IDLE, wait
from tables import Table, shown

SLOW_SYNC_US = 5000
SAMPLES = 5


@contextmanager
def slow_syncs(agent: Piton) -> Iterator[None]:
    """Has strace hold up each sync of the thread that writes the state file."""
    threads = Path(f"/proc/{agent.process.pid}/task").iterdir()
    writer = next(it for it in threads if (it / "comm").read_text() == "piton-store\n")
    delay = ["--trace=fdatasync", f"--inject=fdatasync:delay_exit={SLOW_SYNC_US}"]
    strace = subprocess.Popen(["strace", "-qq", "-o", os.devnull, *delay, "-p", writer.name])
    try:
        wait(lambda: "TracerPid:\t0\n" not in (writer / "status").read_text())
        yield
    finally:
        strace.terminate()
        strace.wait()


def commits(agent: Piton) -> Table:
    bell = volumes_with_a_bell(agent, 100)

    def start(count: int, has_volumes: bool) -> tuple[float, float]:
        """The commits until nothing more is written, and the time until every task runs."""
        volume = "" if not has_volumes else "data" if count > 1 else "data[0]"
        script = f"echo > {'/data/bell' if volume else bell.path}; {IDLE}"
        time.sleep(0.6)
        before = agent.commits()
        took = time_to_ring(agent, jobs.job("job", script, count=count, volume=volume), bell, count)
        time.sleep(0.6)
        made = agent.commits() - before
        agent.stop("job")
        return made, took

    table = [["Start of", "Commits", "Time (ms)", "Commits, 5 ms each", "Time (ms)"]]
    for count, has_volumes in ((1, False), (100, False), (1, True), (100, True)):
        row = [f"{count}{' with a volume each' if has_volumes else ''}"]
        for disk in (nullcontext(), slow_syncs(agent)):
            with disk:
                samples = [start(count, has_volumes) for _ in range(SAMPLES)]
            row += [shown(statistics.median(it)) for it in zip(*samples, strict=True)]
        table.append(row)
    agent.stop("plugin")
    return table
