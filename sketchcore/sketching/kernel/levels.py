"""The compiled loops for columns of labels: the moments of indicators, and hashes of text."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching.kernel.loops import LEAN, compiled

_FNV_START, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_MIX = np.uint64(0xFF51AFD7ED558CCD), np.uint64(0xC4CEB9FE1A85EC53)
_SHIFT = np.uint64(33)


@compiled(**LEAN)
def add_indicators(
    table: Floats,
    levels: Integers,
    positions: Integers,
    scaling: Floats,
    room: tuple[Floats, Integers],
    sums: Floats,
    pairs: Integers,
    gap_squares: Floats,
) -> None:
    """Add each row's numbers to the sums of its indicators, and 1 to each pair of those.

    Indicator j says that the number j is missing, and `levels` has each category's indicator. Only
    the indicators that are 1 cost anything. `pairs` gets each pair in one of its two orders.
    """
    values, active = room
    width = len(values)
    for row in positions:
        count = 0
        for j in range(width):
            values[j] = (table[0, row, j] - scaling[0, j]) * scaling[1, j]
            if not math.isfinite(values[j]):
                values[j], active[count] = 0.0, j
                count += 1
        for at in range(count):
            for j in range(width):
                gap_squares[active[at], j] += values[j] * values[j]
        for at in range(len(levels)):
            active[count] = levels[at, row]
            count += 1
        for at in range(count):
            one = active[at]
            for j in range(width):
                sums[one, j] += values[j]
            for other in range(at + 1):
                pairs[one, active[other]] += 1


@compiled(**LEAN)
def hash_texts(text: NDArray[np.uint8], ends: Integers, hashes: NDArray[np.uint64]) -> None:
    """Hash strings by FNV-1a and MurmurHash3's finaliser. Files and stores depend on the result."""
    for at in range(len(hashes)):
        state = _FNV_START
        for place in range(ends[at], ends[at + 1]):
            state = (state ^ np.uint64(text[place])) * _FNV_PRIME
        for factor in _MIX:
            state = (state ^ (state >> _SHIFT)) * factor
        hashes[at] = state ^ (state >> _SHIFT)
