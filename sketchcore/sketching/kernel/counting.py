"""The compiled loops that put rows into bins and add them to cells."""

from __future__ import annotations

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching.kernel.loops import compiled

TILE = 1024


@compiled()
def find_bins(values: Floats, edges: Floats, missing: int, codes: Integers) -> None:
    """Write each value's fine bin. A tile's searches advance together, so their loads overlap."""
    below = np.empty(TILE, np.uint32)
    for start in range(0, len(values), TILE):
        tile, out = values[start : start + TILE], codes[start : start + TILE]
        below[:] = 0
        step = len(edges) >> 1
        while step:
            probes = edges[step - 1 :]
            for i in range(len(tile)):
                below[i] += step * (probes[below[i]] < tile[i])
            step >>= 1
        for i in range(len(tile)):
            code = 2 * below[i] + (edges[below[i]] == tile[i])
            out[i] = code if np.isfinite(tile[i]) else missing


@compiled()
def add_cells(
    cells: Floats,
    codes: Integers,
    rows: Integers,
    weights: Floats,
    coarse: Integers,
    starts: Integers,
    sides: Integers,
    pairs: Integers,
    pair_starts: Integers,
) -> None:
    """Add a tile of rows to one table at a time, so that the table stays in the nearest cache."""
    tile_bins, tile_weights = np.empty((len(codes), TILE), np.uint16), np.empty(TILE)
    for start in range(0, len(rows), TILE):
        tile = rows[start : start + TILE]
        for i in range(len(tile)):
            tile_weights[i] = weights[tile[i]]
        for column in range(len(codes)):
            histogram, coarse_of = cells[starts[column] :], coarse[starts[column] :]
            fine, bins = codes[column], tile_bins[column]
            for i in range(len(tile)):
                code = np.uint16(fine[np.uint64(tile[i])])
                histogram[code] += tile_weights[i]
                bins[i] = coarse_of[code]
        for pair in range(len(pairs)):
            first, second = tile_bins[pairs[pair, 0]], tile_bins[pairs[pair, 1]]
            table, side = cells[pair_starts[pair] :], np.uint64(sides[pairs[pair, 1]])
            for i in range(len(tile)):
                table[first[i] * side + second[i]] += tile_weights[i]


@compiled()
def add_profile(
    values: Floats,
    codes: Integers,
    rows: Integers,
    numbers: Integers,
    starts: Integers,
    origins: Floats,
    histograms: Floats,
    offsets: Floats,
    figures: Floats,
) -> None:
    """Add some rows to every histogram, and their numbers to their offsets and figures."""
    for column in range(len(codes)):
        histogram, fine = histograms[starts[column] :], codes[column]
        for row in rows:
            histogram[np.uint16(fine[np.uint64(row)])] += 1
    for at, column in enumerate(numbers):
        start = starts[column]
        _add_values(values[at], codes[column], rows, origins[start:], offsets[start:], figures[at])


@compiled()
def _add_values(
    values: Floats,
    codes: Integers,
    rows: Integers,
    origins: Floats,
    offsets: Floats,
    figures: Floats,
) -> None:
    """The figures are the count, mean, scatter, lowest and highest of the finite values."""
    count, first, total, low, high = 0, 0.0, 0.0, figures[3], figures[4]
    for row in rows:
        value, code = values[np.uint64(row)], np.uint16(codes[np.uint64(row)])
        if np.isfinite(value):
            # Starting from a real value keeps a constant column's variance at exactly zero.
            first = first if count else value
            count, total = count + 1, total + (value - first)
            low, high = min(low, value), max(high, value)
            offsets[code] += value - origins[code]
    if not count:
        return
    mean, scatter = first + total / count, 0.0
    for row in rows:
        value = values[np.uint64(row)]
        if np.isfinite(value):
            scatter += (value - mean) ** 2
    gap, share = mean - figures[1], count / (figures[0] + count)
    figures[2] += scatter + gap * share * figures[0] * gap
    figures[0], figures[1] = figures[0] + count, figures[1] + gap * share
    figures[3], figures[4] = low, high


@compiled()
def read_cells(
    cells: Floats,
    codes: Integers,
    totals: Floats,
    coarse: Integers,
    starts: Integers,
    sides: Integers,
    pairs: Integers,
    pair_starts: Integers,
) -> None:
    """Add up the entries of each row's cells: the transpose of `add_cells`."""
    tile_bins = np.empty((len(codes), TILE), np.uint16)
    for start in range(0, len(totals), TILE):
        tile = totals[start : start + TILE]
        for column in range(len(codes)):
            histogram, coarse_of = cells[starts[column] :], coarse[starts[column] :]
            fine, bins = codes[column, start:], tile_bins[column]
            for i in range(len(tile)):
                tile[i] += histogram[np.uint16(fine[i])]
                bins[i] = coarse_of[np.uint16(fine[i])]
        for pair in range(len(pairs)):
            first, second = tile_bins[pairs[pair, 0]], tile_bins[pairs[pair, 1]]
            table, side = cells[pair_starts[pair] :], np.uint64(sides[pairs[pair, 1]])
            for i in range(len(tile)):
                tile[i] += table[first[i] * side + second[i]]
