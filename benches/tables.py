"""Figures, as the tables that `docs/performance.md` shows."""

import statistics
from collections.abc import Sequence

# The header comes first.
Table = list[list[str]]


def shown(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def summary(samples: Sequence[float]) -> str:
    if len(samples) == 1:
        return shown(samples[0])
    return f"{shown(statistics.median(samples))} ({shown(min(samples))} to {shown(max(samples))})"


def markdown(table: Table) -> str:
    header, *rows = table
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
