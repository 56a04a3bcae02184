"""The figures that are measured on both agents."""

import time
from collections import defaultdict

import jobs
from agents import PITON, Agent
from system import IDLE, Doorbell, pss_mib, timed_ms, wait

TASK_MEMORY = "Memory added by each running task (MiB)"
IDLE_MEMORY = "Idle memory (MiB)"
FIRST_INSTRUCTION = "Submit to first instruction (ms)"
FIRST_WRITE = "Submit to first write on a CSI volume (ms)"
PLUGIN = "Submit a plugin until it is usable (ms)"
HUNDRED = "Start 100 allocations (ms)"
RECOVERY = "Serve again after kill -9, 100 tasks (ms)"

FIGURES = [TASK_MEMORY, IDLE_MEMORY, FIRST_INSTRUCTION, FIRST_WRITE, PLUGIN, HUNDRED, RECOVERY]
STARTS_PER_ROUND = 5
SETTLE_S = 2

Samples = dict[str, list[float]]


def time_to_ring(agent: Agent, job: str, bell: Doorbell, rings: int = 1) -> float:
    submit = agent.prepare(job)

    def start() -> None:
        submit()
        bell.wait(rings)

    return timed_ms(start)


def time_to_usable(agent: Agent, plugin_id: str) -> float:
    submit = agent.prepare(jobs.plugin(plugin_id, PITON, agent.data_dir))

    def start() -> None:
        submit()
        wait(lambda: agent.plugin_is_usable(plugin_id), 0.005)

    return timed_ms(start)


def time_to_recover(agent: Agent, job: str, count: int) -> float:
    def recover() -> None:
        agent.start()
        wait(lambda: agent.running(job) == count, 0.005)

    agent.kill()
    return timed_ms(recover)


def one_round(agent: Agent) -> Samples:
    """Measures an agent that has just started on an empty data directory."""
    samples: Samples = defaultdict(list)
    time.sleep(SETTLE_S)
    samples[IDLE_MEMORY].append(pss_mib())
    bell = Doorbell(agent.folder / "bell")
    ring = f"echo > {bell.path}; {IDLE}"
    for number in range(STARTS_PER_ROUND):
        name = f"first-{number}"
        samples[FIRST_INSTRUCTION].append(time_to_ring(agent, jobs.job(name, ring), bell))
        agent.stop(name)

    samples[PLUGIN].append(time_to_usable(agent, "plugin"))
    agent.create_volume(jobs.volume("data", "plugin"))
    on_volume = Doorbell(next(agent.folder.glob("plugin/volumes/*/data")) / "bell")
    for number in range(STARTS_PER_ROUND):
        name = f"write-{number}"
        job = jobs.job(name, f"echo > /data/bell; {IDLE}", volume="data")
        samples[FIRST_WRITE].append(time_to_ring(agent, job, on_volume))
        agent.stop(name)
    agent.stop("plugin")

    time.sleep(SETTLE_S)
    before = pss_mib()
    samples[HUNDRED].append(time_to_ring(agent, jobs.job("many", ring, count=100), bell, 100))
    wait(lambda: agent.running("many") == 100)
    time.sleep(SETTLE_S)
    samples[TASK_MEMORY].append((pss_mib() - before) / 100)
    samples[RECOVERY].append(time_to_recover(agent, "many", 100))
    wait(agent.is_ready)
    agent.stop("many")
    return samples
