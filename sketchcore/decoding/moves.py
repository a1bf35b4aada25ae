"""The compiled search that moves rows between bins until they reproduce the cross-tabs.

It lowers Σ gap² / variance over all cells, plus a cost for each value's distance from where it
began. Copying a whole row over another follows Zhang et al. (PrivSyn, 2021): columns that fix one
another cannot be mended one at a time.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching import compiled

# A cell's entries: its gap and that gap's weight, and then these three for each of the scores.
GAP, WEIGHT = 0, 1
SCORE_GAP, SCORE_WEIGHT, SCORE_MEAN = 2, 3, 4
COPY_COST = 2.0  # As a distance.


class Tables(NamedTuple):
    """A row's keys are its fine bins and then its coarse bins. A table is indexed by two keys."""

    layout: Integers  # For each table: its first cell, a key, that key's stride, and another key.
    touching: Integers  # The tables that each column is in, laid end to end.
    touching_starts: Integers
    cells: Floats
    scores: Floats  # Fine bins of the target x scores.
    target: int  # Any column if there are no scores.


class Columns(NamedTuple):
    """Each array but `starts` and `orders` has an entry for every fine bin of every column."""

    starts: Integers
    coarse: Integers
    choices: Integers  # A column's bins that hold rows, and then −1.
    choice_counts: Integers
    places: Integers  # Each bin's place among the choices.
    low: Floats  # Standardised ends. Both are NaN for a level, and for "missing".
    high: Floats
    orders: Integers  # Pairs of columns for which a ≤ b in every row.
    floor: Floats  # The ends in the table's units.
    ceiling: Floats


class Rows(NamedTuple):
    keys: Integers
    weights: Floats
    sources: Integers  # The starting point that each row descends from.
    layer_ends: Integers  # Rows lie by layer, and are copied only within their own.
    start_bins: Integers  # These are indexed by source.
    start_values: Floats
    reach: Floats  # How far a value may go from its start, and from the centre.


@compiled("contract", "reassoc", inline="always")
def _change(
    tables: Tables, chosen: Integers, old: Integers, new: Integers, weight: float, apply: bool
) -> float:
    """Return how the objective changes in some tables if a row takes new keys, or make it so."""
    cells, index, change = tables.cells, tables.layout, 0.0
    was, now = old[tables.target], new[tables.target]
    for table in chosen:
        first, stride, second = index[table, 1], index[table, 2], index[table, 3]
        left = np.uint32(index[table, 0] + old[first] * stride + old[second])
        entered = np.uint32(index[table, 0] + new[first] * stride + new[second])
        if left != entered:
            if apply:
                cells[left, GAP] -= weight
                cells[entered, GAP] += weight
            change += weight * (weight - 2 * cells[left, GAP]) * cells[left, WEIGHT]
            change += weight * (weight + 2 * cells[entered, GAP]) * cells[entered, WEIGHT]
        for score in range(tables.scores.shape[1]):
            at = 3 * score
            lost = weight * (tables.scores[was, score] - cells[left, at + SCORE_MEAN])
            gained = weight * (tables.scores[now, score] - cells[entered, at + SCORE_MEAN])
            if left == entered:
                lost, gained = 0.0, gained - lost
            if apply:
                cells[left, at + SCORE_GAP] -= lost
                cells[entered, at + SCORE_GAP] += gained
            change += (
                lost * (lost - 2 * cells[left, at + SCORE_GAP]) * cells[left, at + SCORE_WEIGHT]
            )
            change += (
                gained
                * (gained + 2 * cells[entered, at + SCORE_GAP])
                * cells[entered, at + SCORE_WEIGHT]
            )
    return change


@compiled(inline="always")
def _distance(columns: Columns, rows: Rows, source: int, column: int, code: int) -> float:
    """Return how far a bin is from a value's start: infinite if it is out of reach."""
    if code == rows.start_bins[source, column]:
        return 0.0
    at, start = columns.starts[column] + code, rows.start_values[source, column]
    low, high = columns.low[at], columns.high[at]
    if max(low, -high) > rows.reach[source, 1]:
        return np.inf
    if np.isnan(low) or np.isnan(start):
        return 1.0 if not abs(start) > rows.reach[source, 0] else np.inf
    distance = max(low - start, start - high, 0.0)
    return float(distance) if distance <= rows.reach[source, 0] else np.inf


@compiled(inline="always")
def _disorders(columns: Columns, keys: Integers) -> int:
    count = 0
    for a, b in columns.orders:
        count += (
            columns.floor[columns.starts[a] + keys[a]]
            > columns.ceiling[columns.starts[b] + keys[b]]
        )
    return count


@compiled(inline="always")
def _proposal(columns: Columns, rows: Rows, row: int, column: int, draw: int) -> int:
    """Return a nearby bin, the bin of a row from the same part of the mixture, or any bin."""
    start, count, code = (
        columns.starts[column],
        columns.choice_counts[column],
        rows.keys[row, column],
    )
    kind, draw = draw & 7, draw >> 3
    if kind < 4 and not np.isnan(columns.low[start + code]):
        step = 1 + (draw >> 1) % (1 << (kind + 1))
        place = columns.places[start + code] + (step if draw & 1 else -step)
        return int(columns.choices[start + min(max(place, 0), count - 1)])
    if kind < 7:
        return int(rows.keys[(row + (draw & 255 if kind & 1 else draw)) % len(rows.keys), column])
    return int(columns.choices[start + draw % count])


@compiled("contract", "reassoc")
def sweep(
    tables: Tables, columns: Columns, rows: Rows, order: Integers, stiffness: float, seed: int
) -> None:
    """Offer each row a new bin in each column, and then a copy of another row in its place."""
    width, state = len(columns.choice_counts), np.uint64(seed)
    new, every = rows.keys[0].copy(), np.arange(len(tables.layout)).astype(np.int32)
    for row in order:
        old, source, weight = rows.keys[row], rows.sources[row], rows.weights[row]
        new[:] = old
        moved = 0.0
        for column in range(width + 1):
            # Knuth's MMIX generator, of which only the high bits are good.
            state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            draw: Any = np.int64(state >> np.uint64(34))
            if column == width:
                layer = np.searchsorted(rows.layer_ends[1:], row, side="right")
                first, stop = rows.layer_ends[layer], rows.layer_ends[layer + 1]
                donor = first + draw % (stop - first)
                new[:], chosen, further = rows.keys[donor], every, COPY_COST - moved
            else:
                donor, code = row, _proposal(columns, rows, row, column, draw)
                distance = _distance(columns, rows, source, column, code)
                before = min(_distance(columns, rows, source, column, old[column]), 1e3)
                moved += before
                if code == old[column] or distance == np.inf:
                    continue
                new[column], new[width + column] = (
                    code,
                    columns.coarse[columns.starts[column] + code],
                )
                chosen = tables.touching[
                    tables.touching_starts[column] : tables.touching_starts[column + 1]
                ]
                if column == tables.target and tables.scores.shape[1]:
                    chosen = every
                elif new[width + column] == old[width + column]:
                    chosen = chosen[:1]  # Only the histogram changes.
                further = distance - before
            cost = stiffness * further + 20 * (_disorders(columns, new) - _disorders(columns, old))
            if _change(tables, chosen, old, new, weight, False) + weight * cost < 0:
                _change(tables, chosen, old, new, weight, True)
                old[:], rows.sources[row] = new, rows.sources[donor]
            elif column < width:
                new[column], new[width + column] = old[column], old[width + column]
