"""The figures that are measured on both agents."""

import socket
import time
from collections import defaultdict

import jobs
from agents import PITON, Agent
from system import IDLE, Doorbell, pss_mib, timed_ms, wait

TASK_MEMORY = "Memory added by each running task (MiB)"
IDLE_MEMORY = "Idle memory (MiB)"
USED_MEMORY = "Idle memory after ten jobs (MiB)"
FIRST_INSTRUCTION = "Submit to first instruction (ms)"
FIRST_WRITE = "Submit to first write on a CSI volume (ms)"
PLUGIN = "Submit a plugin until it is usable (ms)"
HUNDRED = "Start 100 allocations (ms)"
RECOVERY = "Serve again after kill -9, 100 tasks (ms)"
BRIDGE = "Submit to first answer on a bridge's port (ms)"
TEMPLATE = "Change a variable until its file has it (ms)"

FIGURES = [
    TASK_MEMORY,
    IDLE_MEMORY,
    USED_MEMORY,
    FIRST_INSTRUCTION,
    FIRST_WRITE,
    PLUGIN,
    HUNDRED,
    RECOVERY,
    BRIDGE,
    TEMPLATE,
]
STARTS_PER_ROUND = 5
# Piton counts as idle by then.
SETTLE_S = 7
DEPLOYMENT_S = 10
PORT = 18080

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


def answers(port: int) -> bool:
    try:
        # A packet that meets a network half made is lost, so no attempt may last.
        with socket.create_connection(("127.0.0.1", port), timeout=0.005) as connection:
            connection.sendall(b"GET / HTTP/1.0\r\n\r\n")
            return connection.recv(4) == b"HTTP"
    except OSError:
        return False


def time_to_answer(agent: Agent, name: str, port: int) -> float:
    network = f'network {{\nmode = "bridge"\nport "http" {{\nstatic = {port}\nto = 80\n}}\n}}'
    submit = agent.prepare(jobs.job(name, "exec /bin/busybox httpd -f", in_group=network))

    def start() -> None:
        submit()
        wait(lambda: answers(port), 0.002)

    return timed_ms(start)


def times_to_rewrite(agent: Agent, bell: Doorbell) -> list[float]:
    """The template asks for no pause. Without its `wait` block, Nomad would pause for 5 s."""
    path = "nomad/jobs/rendering"
    template = f"""
template {{
  destination = "local/value"
  change_mode = "noop"
  data        = "{{{{ with nomadVar \\"{path}\\" }}}}{{{{ .value }}}}{{{{ end }}}}"
  wait {{
    min = "0s"
    max = "0s"
  }}
}}"""
    agent.put_variable(path, "first")
    time_to_ring(
        agent, jobs.job("rendering", f"echo > {bell.path}; {IDLE}", in_task=template), bell
    )
    file = next(agent.data_dir.glob("alloc*/*/task/local/value"))

    def change(value: str) -> float:
        def rewrite() -> None:
            agent.put_variable(path, value)
            wait(lambda: file.read_text() == value, 0.0005)

        time.sleep(0.5)
        return timed_ms(rewrite)

    times = [change(str(number)) for number in range(STARTS_PER_ROUND)]
    agent.stop("rendering")
    return times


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
    samples[USED_MEMORY].append(before)
    samples[HUNDRED].append(time_to_ring(agent, jobs.job("many", ring, count=100), bell, 100))
    wait(lambda: agent.running("many") == 100)
    # By then its deployment has ended.
    time.sleep(DEPLOYMENT_S)
    time.sleep(SETTLE_S)
    samples[TASK_MEMORY].append((pss_mib() - before) / 100)
    samples[RECOVERY].append(time_to_recover(agent, "many", 100))
    wait(agent.is_ready)
    agent.stop("many")

    for number in range(STARTS_PER_ROUND):
        samples[BRIDGE].append(time_to_answer(agent, f"bridged-{number}", PORT + number))
        agent.stop(f"bridged-{number}")
    samples[TEMPLATE] = times_to_rewrite(agent, bell)
    return samples
