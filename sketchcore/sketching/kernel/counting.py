"""The compiled loops that put rows into bins and add them to cells."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching.kernel import vectors as v
from sketchcore.sketching.kernel.compiling import LEAN, compiled, inner
from sketchcore.sketching.kernel.loops import gather
from sketchcore.sketching.kernel.vectors import DOUBLES, SINGLES

TILE = 4096
# The rows whose values are in hand at once.
STRIP = 1024
# The rows whose places in four tables are in hand at once, beside those tables in the cache.
PLACES = 256


class CountingLayout(NamedTuple):
    """A `Binning` as arrays. The fields from `centres` to `below` have a row for each number.

    A value's slot is the top 16 bits of value − centre in float32. There are 128 to a doubling, so
    few hold more than one edge.
    """

    tables: tuple[Integers, ...]  # `Binning.arrays`
    numbers: Integers
    categories: Integers
    centres: Floats
    edges: Floats  # Followed by infinity, and then by NaN.
    below: NDArray[np.uint8]  # For each slot, the number of edges in slots of lower values.
    origins: Floats
    orders: Integers  # Pairs of places among the numbers.
    scored: Integers
    scores: Integers


class Tile(NamedTuple):
    """Room for some rows, which run along the last axis."""

    fine: Integers
    coarse: Integers
    places: Integers  # In the vector of cells: one row, with `PLACES` for each of four tables.
    weights: NDArray[Any]


class Strip(NamedTuple):
    """Room for the numbers of some rows."""

    values: Floats  # With a spare row.
    narrow: Floats  # One number less its centre, in float32.
    halves: Integers  # The same memory as uint16.


@compiled(**LEAN)
def count_rows(
    table: Floats,
    levels: Integers,
    positions: Integers,
    layout: CountingLayout,
    tile: Tile,
    strip: Strip,
    cells: Integers,
    offsets: Floats,
    figures: Floats,
) -> None:
    """Add the rows at `positions`, whose numbers are in `table[0]`, to some totals.

    `levels` has the fine bins of the categories. `cells` has the counts, then each score's sums.
    """
    coarse, starts, sides, pairs, pair_starts = layout.tables
    values, exceptions = strip.values, cells[0, pair_starts[-1] :]
    for start in range(0, len(positions), TILE):
        chosen = positions[start : start + TILE]
        for first in range(0, len(chosen), STRIP):
            count = min(STRIP, len(chosen) - first)
            gather(table[0], chosen[first : first + count], values)
            for at in range(len(layout.numbers)):
                _add_figures(values, at, count, figures[at])
                column, rows = layout.numbers[at], slice(first, first + count)
                _locate(
                    strip, layout, at, tile.fine[column, rows], tile.coarse[column, rows], offsets
                )
            for at in range(len(layout.orders)):
                lower, upper = values[layout.orders[at, 0]], values[layout.orders[at, 1]]
                found = 0
                for i in range(count):
                    found += (lower[i] > upper[i]) & (lower[i] < math.inf)
                exceptions[at] += found
        for at in range(len(levels)):
            column = layout.categories[at]
            _place_codes(levels, at, chosen, tile, column, coarse[starts[column] :])
        for at in range(len(layout.scores)):
            for i in range(len(chosen)):
                v.keep_rolled()
                score = 0
                for column in layout.scored:
                    score += v.item(
                        layout.scores, at, starts[column] + v.item(tile.fine, column, i)
                    )
                v.store(tile.weights, 1 + at, i, score)
        _add_tile(cells, tile, len(chosen), starts, sides, pairs, pair_starts)


@inner
def _add_figures(values: Floats, at: int, rows: int, figures: Floats) -> None:
    """Merge in the count, mean, scatter, lowest and highest of one column's finite values.

    The others become +∞, which lies in the bin of missing values.
    """
    count, source = float(rows), at
    while True:
        # Starting from a real value keeps a constant column's variance at exactly zero.
        first = v.item(values, source, 0)
        total = squares = v.join(v.zeros(values), v.zeros(values))
        low = high = total + first
        for i in range(0, rows, 2 * DOUBLES):
            v.keep_rolled()
            value = v.join(v.load(values, source, i), v.load(values, source, i + DOUBLES))
            low, high = v.lesser(value, low), v.greater(value, high)
            total, squares = total + (value - first), v.fma(value - first, value - first, squares)
        if source != at or np.isfinite(v.total(total)):
            break
        count, source = _set_aside_gaps(values, at, rows), len(values) - 1
    if count:
        shift = v.total(total) / count
        gap, share = first + shift - figures[1], count / (figures[0] + count)
        scatter = abs(v.total(squares) - count * shift * shift)
        figures[2] += scatter + gap * share * figures[0] * gap
        figures[0], figures[1] = figures[0] + count, figures[1] + gap * share
        figures[3], figures[4] = min(figures[3], v.least(low)), max(figures[4], v.greatest(high))


@inner
def _set_aside_gaps(values: Floats, at: int, rows: int) -> float:
    """Copy a column to the spare row, with its first finite value in the gaps; count the rest."""
    found = 0
    while found < rows and not np.isfinite(v.item(values, at, found)):
        found += 1
    first, absent = v.item(values, at, found), v.zeros(values)
    v.store(values, at, rows, v.join(absent, absent) + first)
    for i in range(0, rows + 2 * DOUBLES - rows % DOUBLES, DOUBLES):
        v.keep_rolled()
        value = v.load(values, at, i)
        absent = absent + v.finite_or(value - value, 1.0)
        v.store(values, len(values) - 1, i, v.finite_or(value, first))
        v.store(values, at, i, v.finite_or(value, math.inf))
    return float(rows - v.total(absent)) if found < rows else 0.0


@inner
def _locate(
    strip: Strip, layout: CountingLayout, at: int, fine: Integers, bins: Integers, offsets: Floats
) -> None:
    """Write one number's fine and coarse bins, and add its values to their offsets."""
    values, edges, centre = strip.values[at], layout.edges[at], layout.centres[at]
    start = layout.tables[1][layout.numbers[at]]
    origins, own, coarse = layout.origins[start:], offsets[start:], layout.tables[0][start:]
    for i in range(0, len(fine), DOUBLES):
        v.keep_rolled()
        v.store(strip.narrow, 0, i, v.load(strip.values, at, i) - centre)
    for i in range(len(fine)):
        value, below = values[i], np.uintp(v.item(layout.below, at, strip.halves[2 * i + 1]))
        while edges[below + np.uintp(1)] <= value:
            v.keep_rolled()
            below += np.uintp(1)
        code = below + below + np.uintp(edges[below] < value) + np.uintp(edges[below] <= value)
        fine[i], bins[i] = code, coarse[code]
        own[code] += value - origins[code]


@inner
def _add_tile(
    cells: NDArray[Any],
    tile: Tile,
    rows: int,
    starts: Integers,
    sides: Integers,
    pairs: Integers,
    pair_starts: Integers,
) -> None:
    """Add each row of the tile's weights to that row of `cells`.

    Four tables at a time fit the nearest cache, and keep the processor busy if rows repeat a cell.
    """
    columns = len(sides)
    for group in range(0, columns + len(pairs), 4):
        tables = min(4, columns + len(pairs) - group)
        for first in range(0, rows, PLACES):
            count = min(PLACES, rows - first)
            for table in range(group, group + tables):
                if table < columns:
                    codes, a, b, start, side = tile.fine, table, table, starts[table], 0
                else:
                    a, b = v.item(pairs, table - columns, 0), v.item(pairs, table - columns, 1)
                    codes, start, side = tile.coarse, pair_starts[table - columns], sides[b]
                for i in range(0, count, 2 * SINGLES):
                    v.keep_rolled()
                    x, y = v.load(codes, a, first + i), v.load(codes, b, first + i)
                    place = v.widen(x) * side + v.widen(y) + start
                    v.store(tile.places, 0, (table - group) * PLACES + i, place)
            for at in range(len(cells)):
                totals, weights = cells[at], tile.weights[at, first : first + count]
                if tables == 4:
                    _add_to_four(totals, tile.places, weights)
                    continue
                for own in range(0, tables * PLACES, PLACES):
                    for i in range(count):
                        v.keep_rolled()
                        totals[v.item(tile.places, 0, own + i)] += weights[i]


@inner
def _place_codes(
    codes: Integers, at: int, chosen: Integers, tile: Tile, column: int, coarse: Integers
) -> None:
    """Copy the chosen rows' fine bins from `codes[at]` to a column, with their coarse bins."""
    for i in range(len(chosen)):
        v.keep_rolled()
        code = np.uint16(v.item(codes, at, chosen[i]))
        v.store(tile.fine, column, i, code)
        v.store(tile.coarse, column, i, coarse[code])


@inner
def _add_to_four(totals: NDArray[Any], places: Integers, weights: NDArray[Any]) -> None:
    """Read a row's places before adding: a load may wait for every earlier store's address."""
    for i in range(len(weights)):
        v.keep_rolled()
        a, b = v.item(places, 0, i), v.item(places, 0, i + PLACES)
        c, d = v.item(places, 0, i + 2 * PLACES), v.item(places, 0, i + 3 * PLACES)
        weight = weights[i]
        totals[a] += weight
        totals[b] += weight
        totals[c] += weight
        totals[d] += weight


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
    """Add the weight of each of some rows, which are given by their fine bins, to its cells."""
    bins = np.empty((2, len(codes), TILE), np.uint16)
    tile = Tile(bins[0], bins[1], np.empty((1, 4 * PLACES), np.uint32), np.empty((1, TILE)))
    for start in range(0, len(rows), TILE):
        chosen = rows[start : start + TILE]
        for i in range(len(chosen)):
            tile.weights[0, i] = weights[chosen[i]]
        for column in range(len(codes)):
            _place_codes(codes, column, chosen, tile, column, coarse[starts[column] :])
        totals = cells.reshape(1, -1)
        _add_tile(totals, tile, len(chosen), starts, sides, pairs, pair_starts)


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
