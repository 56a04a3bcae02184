"""A cached image's start under Piton, Podman and bare crun."""

import json
import shutil
import statistics
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import jobs
from agents import Piton
from compare import SETTLE_S, time_to_ring
from images import Registry
from system import IDLE, Doorbell, pss_mib, timed_ms
from tables import Table, shown, summary

STARTS = 20
RUNNING = 30
SCRIPT = f"echo > /bells/bell; {IDLE}"
COMMAND = ["/bin/busybox", "sh", "-c", SCRIPT]


def run(*command: object, cwd: Path | None = None) -> None:
    quiet = subprocess.DEVNULL
    subprocess.run(list(map(str, command)), cwd=cwd, check=True, stdin=quiet, stdout=quiet)


def time_command(bell: Doorbell, *command: object) -> float:
    """Until the container rings. The command may return later."""
    started = []

    def start() -> None:
        started.append(subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL))
        bell.wait()

    took = timed_ms(start)
    if started[0].wait() != 0:
        raise RuntimeError(f"{command} failed")
    return took


class Containers:
    """Piton's. Each runtime starts containers that ring the bell, and clears them all away."""

    def __init__(self, agent: Piton, image: str, bell: Doorbell) -> None:
        self.agent, self.image, self.bell = agent, image, bell
        self.names: list[str] = []

    def start_ms(self, is_on_host: bool) -> float:
        self.names.append(f"job-{len(self.names)}")
        config = f'volumes = ["{self.bell.path.parent}:/bells"]\n'
        config += jobs.HOST_NETWORK if is_on_host else ""
        job = jobs.job(self.names[-1], SCRIPT, image=self.image, config=config)
        return time_to_ring(self.agent, job, self.bell)

    def clear(self) -> None:
        while self.names:
            # Its `sleep` is PID 1, and would ignore a gentler signal.
            self.agent.cli("job", "stop", "--force", self.names.pop())


class Podman:
    def __init__(self, folder: Path, image: str, bell: Doorbell) -> None:
        self.image, self.bell = image, bell
        # There is no systemd in here, and everything stays in the benchmark's own folder.
        self.podman = ["podman", "--cgroup-manager=cgroupfs", "--events-backend=file"]
        self.podman += ["--runtime=crun", f"--root={folder}/store", f"--runroot=/run/{folder.name}"]
        run(*self.podman, "pull", "--quiet", "--tls-verify=false", image)

    def start_ms(self, is_on_host: bool) -> float:
        options = ["--detach", "--pull=never", f"--volume={self.bell.path.parent}:/bells"]
        # Its default limits can be above the hard ones, which not every root may raise.
        options += ["--ulimit=host", "--memory=64m", *(["--network=host"] if is_on_host else [])]
        return time_command(self.bell, *self.podman, "run", *options, self.image, *COMMAND)

    def clear(self) -> None:
        run(*self.podman, "rm", "--all", "--force", "--time=0")


class Crun:
    """Its root is a plain folder, and it has no seccomp filter and no network of its own."""

    def __init__(self, bundle: Path, bell: Doorbell) -> None:
        self.bundle, self.bell = bundle, bell
        (bundle / "rootfs/bin").mkdir(parents=True)
        shutil.copy("/bin/busybox", bundle / "rootfs/bin")
        run("crun", "spec", cwd=bundle)
        spec = json.loads((bundle / "config.json").read_text())
        spec["process"] |= {"terminal": False, "args": COMMAND}
        spec["mounts"].append(
            {"destination": "/bells", "source": str(bell.path.parent), "options": ["bind"]}
        )
        namespaces = spec["linux"]["namespaces"]
        spec["linux"]["namespaces"] = [it for it in namespaces if it["type"] != "network"]
        (bundle / "config.json").write_text(json.dumps(spec))

    def start_ms(self, is_on_host: bool) -> float:
        return time_command(self.bell, "crun", "run", "--detach", "--bundle", self.bundle, "bench")

    def clear(self) -> None:
        run("crun", "delete", "--force", "bench")


def memory_mib(start: Callable[[bool], float]) -> float:
    """What each of many containers adds beside a first one."""
    start(True)
    time.sleep(SETTLE_S)
    before = pss_mib()
    for _ in range(RUNNING):
        start(True)
    time.sleep(SETTLE_S)
    return (pss_mib() - before) / RUNNING


def side_by_side(agent: Piton) -> Table:
    # crun refuses cgroups v1 with v2 beside them. This mount namespace is the benchmark's own.
    if Path("/sys/fs/cgroup/unified").is_mount():
        run("umount", "/sys/fs/cgroup/unified")
    (agent.folder / "bells").mkdir()
    bell = Doorbell(agent.folder / "bells/bell")
    image = Registry(agent.folder / "registry").add("small", 0)
    runtimes: dict[str, Containers | Podman | Crun] = {
        "Piton": Containers(agent, image, bell),
        "Podman": Podman(agent.folder / "podman", image, bell),
        "crun": Crun(agent.folder / "crun", bell),
    }
    samples: dict[tuple[str, bool], list[float]] = defaultdict(list)
    for is_on_host in (True, False):
        for _ in range(1 + STARTS):
            for name, runtime in runtimes.items():
                if is_on_host or name != "crun":
                    samples[name, is_on_host].append(runtime.start_ms(is_on_host))
                    runtime.clear()
    table = [["Figure", *runtimes, "Piton over Podman"]]
    for is_on_host, network in ((True, "the host's network"), (False, "the default network")):
        # The first start of each pulls, compiles or makes a bridge.
        times = [samples[name, is_on_host][1:] for name in runtimes]
        ratio = statistics.median(times[1]) / statistics.median(times[0])
        cells = [summary(it) if it else "" for it in times]
        table.append([f"First instruction, on {network} (ms)", *cells, f"1/{ratio:.1f}"])
    added = []
    for name in ("Piton", "Podman"):
        added.append(memory_mib(runtimes[name].start_ms))
        runtimes[name].clear()
    ratio = added[1] / added[0]
    table.append(["Memory added by each (MiB)", *map(shown, added), "", f"1/{ratio:.1f}"])
    return table
