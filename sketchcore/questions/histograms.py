"""A number's histogram in bars of one width, for drawing. The sketch's own bins are uneven."""

from __future__ import annotations

import math

import numpy as np
from pydantic import Field

from sketchcore.questions.limits import Ranges
from sketchcore.records import Record

BARS = 32
# A tail is cut off here if it is longer than all the rest, which it would squeeze into a few bars.
TAIL = 0.005


class ColumnHistogram(Record):
    """Estimated counts: a bin of the sketch that spans several bars is spread evenly over them."""

    edges: list[float] = Field(description="One more than the bars. Far tails lie outside them.")
    counts: list[int] = Field(description="A bar of fewer rows than `min_rows` is 0.")


def even_histogram(ranges: Ranges, min_rows: int) -> ColumnHistogram | None:
    """Return the histogram of a whole column, unless its values have no finite range."""
    floors, ceilings = ranges.closed_ends()
    with np.errstate(over="ignore", invalid="ignore"):
        if not len(floors) or not np.isfinite(ceilings.max() - floors.min()):
            return None
    low, high = float(floors.min()), float(ceilings.max())
    first, last = map(ranges.interpolated_quantile, (TAIL, 1 - TAIL))
    if last > first:
        low = first if first - low > last - first else low
        high = last if high - last > last - first else high
    is_point = floors == ceilings
    are_whole = is_point.any() and np.all(floors[is_point] % 1 == 0) and high - low < 2**40
    if are_whole and (is_point.all() or high - low > BARS):
        # Each bar takes as many whole numbers as the next, or they would look like a comb.
        low, high = math.floor(low) - 0.5, math.ceil(high) + 0.5
        width = math.ceil((high - low) / BARS)
        edges = low + width * np.arange(math.ceil((high - low) / width) + 1)
    else:
        edges = np.linspace(low, high, BARS + 1 if high > low else 2)
    spans = np.where(is_point, 1, ceilings - floors)
    below = np.where(is_point, edges[:, None] > floors, (edges[:, None] - floors) / spans)
    below[-1, is_point] = floors[is_point] <= edges[-1]
    counts = np.diff(np.rint(below.clip(0, 1) @ ranges.most)).astype(np.int64)
    return ColumnHistogram(edges=edges.tolist(), counts=(counts * (counts >= min_rows)).tolist())
