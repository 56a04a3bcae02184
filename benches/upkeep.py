"""The processor time of an agent whose allocations only run, wait, or are checked."""

import json
import subprocess
import time

import jobs
from agents import Piton
from compare import SETTLE_S
from system import IDLE, cpu_s, wait
from tables import Table, shown

RUNNING = 1000
WAITING = 3000
CHECKS = 1000
PORT = 18000
SERVICE = f"""
service {{
  name     = "web"
  provider = "nomad"
  address  = "127.0.0.1"
  port     = "{PORT}"
  check {{
    type     = "http"
    path     = "/health"
    interval = "10s"
    timeout  = "2s"
  }}
}}"""


def percent_of_a_core(seconds: float) -> float:
    before = cpu_s()
    time.sleep(seconds)
    return (cpu_s() - before) / seconds * 100


def running(agent: Piton) -> float:
    agent.prepare(jobs.job("job", IDLE, count=RUNNING))()
    wait(lambda: agent.is_deployed("job"), 1)
    time.sleep(SETTLE_S)
    percent = percent_of_a_core(20)
    agent.stop("job")
    return percent


def waiting(agent: Piton) -> float:
    """Over as long as the `csi` hook waits when nothing wakes it."""
    agent.prepare(jobs.job("job", IDLE, count=WAITING, volume="missing"))()
    wait(lambda: all(it["WaitingFor"] for it in agent.allocs("job")), 0.5)
    time.sleep(SETTLE_S)
    percent = percent_of_a_core(120)
    agent.stop("job")
    return percent


def checking(agent: Piton) -> float:
    def passing() -> int:
        instances = json.loads(agent.cli("service", "info", "--json", "web"))
        return sum(it["Status"] == "passing" for it in instances)

    (agent.folder / "health").touch()
    serve = ["/bin/busybox", "httpd", "-f", "-p", f"127.0.0.1:{PORT}", "-h", str(agent.folder)]
    server = subprocess.Popen(serve)
    try:
        agent.prepare(jobs.job("job", IDLE, count=CHECKS, in_task=SERVICE))()
        wait(lambda: agent.running("job") == CHECKS and passing() == CHECKS, 1)
        wait(lambda: agent.is_deployed("job"), 1)
        time.sleep(SETTLE_S)
        percent = percent_of_a_core(30)
        agent.stop("job")
    finally:
        server.terminate()
        server.wait()
    return percent


def upkeep(agent: Piton) -> Table:
    return [
        ["Load", "% of a core"],
        [f"{RUNNING:,} tasks run", shown(running(agent))],
        [f"{WAITING:,} allocations wait for a volume", shown(waiting(agent))],
        [f"{CHECKS:,} HTTP checks, every 10 s", shown(checking(agent))],
    ]
