"""Runs the benchmarks and prints Markdown tables. `scripts/bench` starts it."""

import argparse
import os
import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import alone
import authoring
import chart
import cluster
import commits
import compare
import images
import runtimes
import sandbox
import upkeep
from agents import CHECKOUT, Agent, Nomad, Piton
from system import cgroups, wait
from tables import Table, markdown, summary

A = TypeVar("A", bound=Agent)


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder on a real disk, so that syncs count. Mounts and empty cgroups go with it."""
    before = cgroups()
    with tempfile.TemporaryDirectory(prefix="bench-", dir="/var/tmp") as folder:
        os.chmod(folder, 0o755)
        subprocess.run(["mount", "--bind", "--make-rshared", folder, folder], check=True)
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)
    for cgroup in sorted(cgroups() - before, reverse=True):
        if "/nomad" in cgroup or "/libpod" in cgroup:
            with suppress(OSError):
                os.rmdir(cgroup)


@contextmanager
def fresh(kind: type[A]) -> Iterator[A]:
    with scratch() as folder:
        agent = kind(folder / "agent")
        agent.start()
        try:
            wait(agent.is_ready)
            yield agent
        finally:
            agent.process.terminate()
            agent.process.wait()


def side_by_side(rounds: int) -> Table:
    samples: dict[tuple[str, str], list[float]] = defaultdict(list)
    kinds: list[type[Agent]] = [Piton, Nomad]
    for kind in kinds * rounds:
        with fresh(kind) as agent:
            for figure, values in compare.one_round(agent).items():
                samples[kind.name, figure] += values
    table, bars = [["Figure", "Piton", "Nomad", "Ratio"]], []
    for figure in compare.FIGURES:
        ours, theirs = samples["Piton", figure], samples["Nomad", figure]
        ratio = statistics.median(theirs) / statistics.median(ours)
        table.append([figure, summary(ours), summary(theirs), f"1/{ratio:.1f}"])
        bars.append((figure, ratio))
    (CHECKOUT / "docs/performance.svg").write_text(chart.draw(bars))
    return table


def on_piton(measure: Callable[[Piton], Table]) -> Table:
    with fresh(Piton) as agent:
        return measure(agent)


def many_nodes(most: int) -> Table:
    with fresh(cluster.Server) as server:
        return cluster.many_nodes(server, most)


def main() -> None:
    parts: dict[str, Callable[[], Table]] = {
        "compare": lambda: side_by_side(args.rounds),
        "runtimes": lambda: on_piton(runtimes.side_by_side),
        "cluster": lambda: cluster.side_by_side(fresh, args.rounds),
        "nodes": lambda: many_nodes(args.nodes),
        "hooks": lambda: on_piton(alone.hook_calls),
        "edits": lambda: on_piton(lambda agent: authoring.edits(agent.folder)),
        "images": lambda: on_piton(images.images),
        "sandbox": lambda: on_piton(sandbox.sandbox),
        "commits": lambda: on_piton(commits.commits),
        "scale": lambda: on_piton(lambda agent: alone.scale(agent, args.allocations, False)),
        "volumes": lambda: on_piton(lambda agent: alone.scale(agent, args.allocations, True)),
        "upkeep": lambda: on_piton(upkeep.upkeep),
        "churn": lambda: on_piton(alone.churn),
    }
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; all by default"
    )
    parser.add_argument(
        "--rounds", type=int, default=3, help="how often compare and cluster are repeated"
    )
    parser.add_argument("--nodes", type=int, default=10_000, help="the most nodes that are started")
    parser.add_argument(
        "--allocations", type=int, default=10_000, help="the largest size in scale and volumes"
    )
    args = parser.parse_args()
    if unknown := set(args.parts) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    for name in args.parts or parts:
        print(f"\n## {name}\n\n{markdown(parts[name]())}", flush=True)


if __name__ == "__main__":
    main()
