"""Timing, and printing figures beside their targets."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Sequence


def seconds(action: Callable[[], object], repeats: int = 1) -> float:
    """Return the best wall time."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return min(times)


def verdict(claim: str, figure: float, low: float = -math.inf, high: float = math.inf) -> bool:
    """Print a figure beside its target, and say whether it is met."""
    met = low <= figure <= high
    ends = [f"at least {low:g}"] * (low > -math.inf) + [f"at most {high:g}"] * (high < math.inf)
    print(f"{'met   ' if met else 'MISSED'} {claim}: {figure:.5g} ({', '.join(ends)})", flush=True)
    return met


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table."""
    print()
    for row in (header, ["---"] * len(header), *rows):
        cells = (f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row)
        print(f"| {' | '.join(cells)} |")
    print(flush=True)
