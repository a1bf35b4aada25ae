"""The compiled loop that adds rows to the cells of a cube."""

from __future__ import annotations

import math

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching.kernel.compiling import LEAN, compiled

_GOLDEN, _HALF = np.uint64(0x9E3779B97F4A7C15), np.uint64(32)
_SUM, _SQUARES, _LOWEST, _HIGHEST, _FIRST = map(np.uint64, range(1, 6))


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
def add_values(table: Floats, column: int, places: Integers, figures: Floats) -> None:
    """Add a column of `table[0]` to its cells' count, sum, squares, lowest, highest and first.

    The sum and the squares are of the gaps from the first value, so that no digits cancel. The
    lowest begins as +∞, and the highest as −∞.
    """
    for i in range(len(places)):
        value, at = table[0, i, column], np.uint64(places[i]) * np.uint64(6)
        if not figures[at + _LOWEST] <= value <= figures[at + _HIGHEST]:
            if not math.isfinite(value):
                continue
            if not figures[at]:
                figures[at + _FIRST] = value
            figures[at + _LOWEST] = min(figures[at + _LOWEST], value)
            figures[at + _HIGHEST] = max(figures[at + _HIGHEST], value)
        gap = value - figures[at + _FIRST]
        figures[at] += 1
        figures[at + _SUM] += gap
        figures[at + _SQUARES] += gap * gap
