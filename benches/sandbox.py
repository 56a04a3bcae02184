"""What the default sandbox adds to a start."""

import statistics

import jobs
from agents import Piton
from alone import volumes_with_a_bell
from compare import time_to_ring
from system import IDLE
from tables import Table

STARTS = 100
# A task with an added capability gets no user namespace.
OPEN = 'security_opt = ["seccomp=unconfined"]\npids_limit = -1\ncap_add = ["net_raw"]'


def sandbox(agent: Piton) -> Table:
    bell = volumes_with_a_bell(agent, 1)

    def start_ms(config: str) -> float:
        job = jobs.job("job", f"echo > /data/bell; {IDLE}", volume="data[0]", config=config)
        took = time_to_ring(agent, job, bell)
        agent.cli("job", "stop", "job")
        return took

    pairs = [(start_ms(""), start_ms(OPEN)) for _ in range(STARTS)]
    strict, opened = (statistics.median(times) for times in zip(*pairs, strict=True))
    agent.stop("plugin")
    return [
        ["Defaults (ms)", "All turned off (ms)", "Added (ms)"],
        [f"{strict:.1f}", f"{opened:.1f}", f"{strict - opened:.1f}"],
    ]
