"""What the kernel says about processes, and ways to wait for them."""

import os
import select
import time
from collections.abc import Callable
from pathlib import Path

WAIT_TIMEOUT_S = 600
TASK = b"/bin/busybox\0"
IDLE = "exec /bin/busybox sleep 100000"


def wait(holds: Callable[[], bool], every_s: float = 0.02) -> None:
    deadline = time.monotonic() + WAIT_TIMEOUT_S
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError("the agent never got there")
        time.sleep(every_s)


def timed_ms(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) * 1000


def agent_processes() -> list[Path]:
    """Every process of this PID namespace but the benchmark itself and the tasks."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            line = (process / "cmdline").read_bytes()
        except OSError:
            continue
        if line and not line.startswith(TASK) and int(process.name) not in (1, os.getpid()):
            found.append(process)
    return found


def pss_mib(processes: list[Path] | None = None) -> float:
    """The proportional set size of these, or else of the agent and all its helpers."""
    total_kib = 0
    for process in processes or agent_processes():
        for line in (process / "smaps_rollup").read_text().splitlines():
            if line.startswith("Pss:"):
                total_kib += int(line.split()[1])
    return total_kib / 1024


def cpu_s(processes: list[Path] | None = None) -> float:
    """The processor time that they have used, in ended threads too."""
    # This is the id that `clock_getcpuclockid` gives, which Python lacks.
    return sum(
        time.clock_gettime(~int(process.name) << 3 | 2)
        for process in processes or agent_processes()
    )


def cgroups() -> set[str]:
    return {folder for folder, _, _ in os.walk("/sys/fs/cgroup")}


class Doorbell:
    """A FIFO that tasks write a line to, so that their start is noticed without polling."""

    def __init__(self, path: Path) -> None:
        self.path = path
        os.mkfifo(path)
        path.chmod(0o666)
        self.fd = os.open(path, os.O_RDWR)

    def wait(self, rings: int = 1) -> None:
        while rings > 0:
            if not select.select([self.fd], [], [], WAIT_TIMEOUT_S)[0]:
                raise TimeoutError("a task never started")
            rings -= len(os.read(self.fd, rings))
