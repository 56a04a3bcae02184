"""Piton and Nomad's client, each as a node of a server that runs apart from it."""

import subprocess
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from statistics import median

import jobs
from agents import CHECKOUT, PITON, Nomad
from compare import HUNDRED, IDLE_MEMORY, SETTLE_S, TASK_MEMORY, time_to_ring
from system import IDLE, Doorbell, agent_processes, cpu_s, pss_mib, wait
from tables import Table, shown, summary

QUIET_S = 30
NODES_AT_ONCE = 50
# The share of the machine's memory that is left free.
SPARE_MEMORY = 0.25


class Server(Nomad):
    def command(self) -> list[str]:
        own = self.folder / "server.hcl"
        # All nodes have one address here.
        own.write_text("limits { rpc_max_conns_per_client = 0 }\n")
        shared = f"-config={CHECKOUT}/examples/cluster/server.hcl"
        return ["nomad", "agent", shared, f"-config={own}", f"-data-dir={self.data_dir}"]

    def is_ready(self) -> bool:
        try:
            return any(it["State"] == "active" for it in self.http("GET", "operator/keyring/keys"))
        except OSError:
            return False

    def ready_nodes(self) -> int:
        return sum(node["Status"] == "ready" for node in self.http("GET", "nodes"))

    def wait_for_nodes(self, count: int) -> None:
        wait(lambda: self.ready_nodes() == count, 0.2)

    def own_process(self) -> list[Path]:
        return [Path(f"/proc/{self.process.pid}")]

    def others(self) -> list[Path]:
        return [it for it in agent_processes() if it not in self.own_process()]


def piton_node(folder: Path, number: int = 0) -> list[str]:
    config = folder / "node.hcl"
    if not config.exists():
        config.write_text('cluster { servers = ["127.0.0.1"] }\ntasks { allow_raw_exec = true }\n')
    dirs = [f"--data-dir={folder}/node-{number}", f"--cache-dir={folder}/cache"]
    return [str(PITON), "agent", f"--config={config}", *dirs]


def nomad_client(folder: Path) -> list[str]:
    own = folder / "client.hcl"
    own.write_text('ports { http = 5000 }\nclient { servers = ["127.0.0.1"] }\n')
    configs = [f"-config={CHECKOUT}/benches/nomad.hcl", f"-config={own}"]
    return ["nomad", "agent", *configs, f"-data-dir={folder}/client"]


@contextmanager
def running(command: list[str]) -> Iterator[None]:
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        yield
    finally:
        process.terminate()
        process.wait()


def one_round(server: Server, node: list[str]) -> dict[str, float]:
    with running(node):
        server.wait_for_nodes(1)
        time.sleep(SETTLE_S)
        idle, bell = pss_mib(server.others()), Doorbell(server.folder / "bell")
        job = jobs.job("many", f"echo > {bell.path}; {IDLE}", count=100)
        start_ms = time_to_ring(server, job, bell, 100)
        wait(lambda: server.running("many") == 100)
        time.sleep(SETTLE_S)
        each = (pss_mib(server.others()) - idle) / 100
        server.stop("many")
    return {IDLE_MEMORY: idle, TASK_MEMORY: each, HUNDRED: start_ms}


def side_by_side(
    fresh: Callable[[type[Server]], AbstractContextManager[Server]], rounds: int
) -> Table:
    samples: dict[tuple[int, str], list[float]] = defaultdict(list)
    kinds: list[Callable[[Path], list[str]]] = [piton_node, nomad_client]
    for kind, node in list(enumerate(kinds)) * rounds:
        with fresh(Server) as server:
            for figure, value in one_round(server, node(server.folder)).items():
                samples[kind, figure].append(value)
    table = [["Figure", "Piton", "Nomad's client", "Ratio"]]
    for figure in (IDLE_MEMORY, TASK_MEMORY, HUNDRED):
        ours, theirs = samples[0, figure], samples[1, figure]
        table.append(
            [figure, summary(ours), summary(theirs), f"1/{median(theirs) / median(ours):.1f}"]
        )
    return table


def has_memory_to_spare() -> bool:
    sizes = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    return int(sizes["MemAvailable:"]) > SPARE_MEMORY * int(sizes["MemTotal:"])


def at_rest(server: Server) -> list[float]:
    """The memory and the percentage of a core: of the server, and of all the nodes."""
    both = [server.own_process(), server.others()]
    before = [cpu_s(it) for it in both]
    time.sleep(QUIET_S)
    used = [100 * (cpu_s(it) - then) / QUIET_S for it, then in zip(both, before, strict=True)]
    return [pss_mib(both[0]), used[0], pss_mib(both[1]), used[1]]


def many_nodes(server: Server, most: int) -> Table:
    with ExitStack() as nodes:
        # The first one compiles the hooks for all.
        nodes.enter_context(running(piton_node(server.folder)))
        server.wait_for_nodes(1)
        alone, count = at_rest(server), 1
        while count < most and has_memory_to_spare():
            for number in range(count, min(count + NODES_AT_ONCE, most)):
                nodes.enter_context(running(piton_node(server.folder, number)))
                count += 1
            server.wait_for_nodes(count)
        each = [(it - one) / (count - 1) for it, one in zip(at_rest(server), alone, strict=True)]
        ready = server.ready_nodes()
    costs = ["Server: MiB", "Server: % of a core", "Node: MiB", "Node: % of a core"]
    return [["Nodes ready", *costs], [f"{ready:,} of {count:,}", *map(shown, each)]]
