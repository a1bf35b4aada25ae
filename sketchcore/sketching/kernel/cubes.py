"""The compiled loops that add rows to the cells of a cube."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching.kernel.compiling import LEAN, compiled

_GOLDEN, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)


@compiled(**LEAN)
def place_rows(
    codes: Integers, shifts: Integers, slots: Integers, found: Integers, places: Integers
) -> int:
    """List the rows' cells and their counts in `found`, and write each row's place among them.

    `shifts` has each key's row of `codes`, and its bits. `slots` is a hash table full of −1, whose
    size is a power of two with room to spare. Return the number of cells.
    """
    places[:] = 0
    for key in range(len(shifts)):
        own, bits = codes[shifts[key, 0]], shifts[key, 1]
        for i in range(len(places)):
            places[i] = (places[i] << bits) + own[i] + 2
    count, mask = 0, np.uint64(len(slots) - 1)
    for i in range(len(places)):
        cell = places[i]
        slot = np.uint64(cell) * _GOLDEN >> _HALF & mask
        while slots[slot] >= 0 and found[np.uint64(slots[slot]), 0] != cell:
            slot = slot + np.uint64(1) & mask
        if slots[slot] < 0:
            slots[slot], found[count, 0] = count, cell
            count += 1
        places[i] = place = np.uint64(slots[slot])
        found[place, 1] += 1
    return count


@compiled(**LEAN)
def sort_rows(places: Integers, starts: Integers, order: NDArray[np.uint32]) -> None:
    """List the rows cell by cell in `order`. Each cell's start moves on to its end."""
    for i in range(len(places)):
        place = np.uint64(places[i])
        order[np.uint64(starts[place])] = i
        starts[place] += 1


@compiled(**LEAN)
def sum_values(
    table: Floats, column: int, order: NDArray[np.uint32], ends: Integers, figures: Floats
) -> None:
    """Write each cell's count, sum, squares, lowest, highest and first of a column of `table[0]`.

    The sum and the squares are of the gaps from the first value, so that no digits cancel.
    """
    start = 0
    for cell in range(len(ends)):
        rows, total, squares, low, high, first = 0, 0.0, 0.0, math.inf, -math.inf, 0.0
        for at in range(start, ends[cell]):
            value = table[0, order[np.uint64(at)], column]
            if not low <= value <= high:
                if not math.isfinite(value):
                    continue
                first = first if rows else value
                low, high = min(low, value), max(high, value)
            rows, total, squares = rows + 1, total + (value - first), squares + (value - first) ** 2
        figures[cell, 0], figures[cell, 1], figures[cell, 2] = rows, total, squares
        figures[cell, 3], figures[cell, 4], figures[cell, 5] = low, high, first
        start = ends[cell]
