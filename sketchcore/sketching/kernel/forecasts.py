"""The walks of `statistics/residuals.py`, compiled, for a process that reads or writes many files.

They must agree with those to the bit, so each sum is taken in the same order, with no fast-math.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching.kernel.loops import LEAN, compiled


class Path(NamedTuple):
    """The tables' cells in the order of the walk. `ends` cuts them into lines of one table each."""

    cells: Integers
    own_bin: Integers
    slot: Integers
    has_target: Integers
    ends: Integers


class Tape(NamedTuple):
    """Reading takes each class's next residual. Writing notes each cell's, and its class."""

    is_reading: bool
    values: Integers
    residuals: Integers
    cursors: Integers
    kinds: Integers


@compiled(inline="always")
def _reveal(tape: Tape, step: int, cell: int, forecast: float, kind: int) -> int:
    whole = np.int64(min(max(np.rint(forecast), -(2.0**53)), 2.0**53))
    if tape.is_reading:
        place = min(max(tape.cursors[kind], 0), len(tape.residuals) - 1)
        tape.values[cell] = whole + tape.residuals[place]
        tape.cursors[kind] += 1
    else:
        tape.residuals[step], tape.kinds[step] = tape.values[cell] - whole, kind
    return tape.values[cell]  # type: ignore[no-any-return]


@compiled(inline="always")
def _octave(size: float, most: int) -> int:
    """Return 0 for a size under 1, and one more for each doubling."""
    return min(max((int(np.float64(size).view(np.int64)) >> 52) - 1022, 0), most)


@compiled(**LEAN)
def walk_counts(
    path: Path, tape: Tape, margins: Floats, slots: Floats, fade: float, prior: float, most: int
) -> None:
    """`slots` has each slot's rows left, seen and expected, and room for its weight."""
    left, seen, expected, weights = slots[0], slots[1], slots[2], slots[3]
    start = 0
    for stop in path.ends:
        rows, remaining, weight = margins[path.own_bin[start]], 0.0, 0.0
        for slot in path.slot[start:stop]:
            weights[slot] = left[slot] * (seen[slot] + prior) / (expected[slot] + prior)
            remaining += left[slot]
            weight += weights[slot]
        kept = fade if rows > 0 else 1.0
        for step in range(start, stop):
            slot = path.slot[step]
            even = rows * left[slot] / max(remaining, 1.0)
            forecast = min(rows * weights[slot] / (weight + 1e-30), left[slot])
            kind = 0 if even == left[slot] else _octave(16 * forecast, most)
            count = max(_reveal(tape, step, path.cells[step], forecast, kind), 0)
            left[slot] = max(left[slot] - count, 0.0)
            seen[slot], expected[slot] = seen[slot] * kept + count, expected[slot] * kept + even
        start = stop


@compiled(**LEAN)
def walk_sums(
    path: Path, tape: Tape, margins: Floats, slots: Floats, sizes: Floats, half: int
) -> None:
    """`slots` has each slot's sum left and rows left, and room for its mean."""
    left, rows_left, means = slots[0], slots[1], slots[2]
    start = 0
    for stop in path.ends:
        count = expected = 0.0
        for step in range(start, stop):
            slot, rows = path.slot[step], sizes[path.cells[step]]
            means[slot] = left[slot] / max(rows_left[slot], 1.0)
            count += rows
            expected += rows * means[slot]
        count = max(count, 1.0)
        shift = (margins[path.own_bin[start]] - expected) / count
        for step in range(start, stop):
            slot, rows = path.slot[step], sizes[path.cells[step]]
            kind = _octave(rows, half - 1) + half * path.has_target[step]
            if rows == count or rows == rows_left[slot] or rows == 0:
                kind = 0
            left[slot] -= _reveal(tape, step, path.cells[step], rows * (means[slot] + shift), kind)
            rows_left[slot] -= rows
        start = stop
