"""The compiled moves of rows between bins, which `search.py` prepares and repeats.

Each lowers Σ gap² / variance over all cells, plus a cost for each value's distance from its anchor.
Costs are given for a unit of the row's weight.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching import LEAN, compiled, inner
from sketchcore.sketching import vectors as v

# A cell's entries: its gap times its weight, and that weight. Then the same two for each score of
# the target, and the score's true mean there.
PULL, WEIGHT, MEAN = range(3)
# A bin's ends: standardised, and in the table's units. All are NaN for a level, and for "missing".
LOW, HIGH, FLOOR, CEILING = range(4)
# What holds a row's value: its anchor, how far it may go from that and from the centre, and the
# least and most that it may be in the table's units.
ANCHOR, REACH, RADIUS, LEAST, MOST = range(5)
DISORDER_COST = 20.0
# A coarse bin is looked into if it is at most this much worse, since its fine bins may be wanted.
SLACK = 0.05


class Rows(NamedTuple):
    """A row's keys are its fine bins and then its coarse bins. A table is indexed by two keys."""

    keys: Integers
    weights: Floats
    scores: Floats  # Fine bins of the target x scores.
    target: int  # Any column if there are no scores.


class ColumnView(NamedTuple):
    """One column's bins, and the tables that it is in, turned so that vectors run along it."""

    column: int
    partners: Integers  # For each table: the other column's key, and the table's first row.
    first_cell: int  # Of the histogram.
    choices: Integers  # The fine bins that hold rows.
    choice_starts: Integers  # Where each coarse bin's begin.
    fine_ends: Floats
    coarse_ends: Floats
    scored_tables: Integers  # For the target, the tables that it is not in.


@inner
def _cell(tables: Integers, table: int, keys: Integers, row: int) -> int:
    """A table is given by its first cell, a key, that key's stride, and another key."""
    first, second = v.item(keys, row, tables[table, 1]), v.item(keys, row, tables[table, 3])
    return int(tables[table, 0] + first * tables[table, 2] + second)


@inner
def _penalty(ends: Floats, at: int, holds: Floats, row: int, stiffness: float) -> float:
    """Return the cost of a bin's distance from a row's anchor: infinite if it is out of reach."""
    low, high, anchor = v.item(ends, at, LOW), v.item(ends, at, HIGH), v.item(holds, ANCHOR, row)
    if np.isnan(low) or np.isnan(anchor):
        distance, stretch = 1.0, abs(anchor)
    else:
        distance = stretch = max(low - anchor, anchor - high, 0.0)
    if stretch > v.item(holds, REACH, row) or max(low, -high) > v.item(holds, RADIUS, row):
        return np.inf
    is_above = v.item(ends, at, FLOOR) > v.item(holds, MOST, row)
    is_below = v.item(ends, at, CEILING) < v.item(holds, LEAST, row)
    return float(stiffness * distance + DISORDER_COST * (is_above | is_below))


@compiled("contract", **LEAN)
def move_column(
    view: ColumnView,
    tables: Floats,
    cells: Floats,
    rows: Rows,
    holds: Floats,
    homes: Integers,
    noise: Floats,
    scratch: Floats,
    stiffness: float,
    first_row: int,
) -> None:
    """Give each row in turn the best bin of one column. Its bin in `homes` costs no distance.

    All coarse bins are weighed at once, and then the fine bins of the row's own and the best other.
    """
    keys, scores, entries, lanes = rows.keys, rows.scores, cells.shape[1], tables.shape[1]
    fine_key, coarse_key = view.column, view.column + keys.shape[1] // 2
    count, is_scored = scores.shape[1], len(view.scored_tables) > 0
    for step in range(len(keys)):
        row = step + first_row - len(keys) * (step + first_row >= len(keys))
        weight, own, own_coarse = rows.weights[row], keys[row, fine_key], keys[row, coarse_key]
        label = keys[row, rows.target]
        for k in range(0, lanes, v.SINGLES):
            pull = curvature = v.zeros(tables)
            for table in range(len(view.partners)):
                at = (
                    view.partners[table, 1] + v.item(keys, row, view.partners[table, 0])
                ) * entries
                pull, curvature = (
                    pull + v.load(tables, at, k),
                    curvature + v.load(tables, at + 1, k),
                )
                for score in range(count):
                    here = at + 2 + 3 * score
                    below = v.load(tables, here + MEAN, k) - v.item(scores, label, score)
                    pull = pull - below * v.load(tables, here + PULL, k)
                    curvature = v.fma(below * below, v.load(tables, here + WEIGHT, k), curvature)
            luck = v.load(noise, 0, (row * 37 & 4095) + k)
            v.store(scratch, 0, k, v.fma(curvature, weight, pull + pull) + luck)
            v.store(scratch, 1, k, curvature)
        scratch[0, own_coarse] -= 2 * weight * scratch[1, own_coarse]  # The row is there already.

        # A new value of the target changes the scores' sums in the cells that the row stays in.
        for score in range(count * is_scored):
            slope = bend = 0.0
            for table in range(len(view.scored_tables)):
                cell = _cell(view.scored_tables, table, keys, row)
                slope += v.item(cells, cell, 2 + 3 * score + PULL)
                bend += v.item(cells, cell, 2 + 3 * score + WEIGHT)
            scratch[2, score], scratch[3, score] = 2 * slope, weight * bend

        stay = 0.0 if own == homes[row] else _penalty(view.fine_ends, own, holds, row, stiffness)
        stay, other = min(stay, 1e3), own_coarse
        lowest = scratch[0, own_coarse] + stay + SLACK
        # Any bin that holds rows beats one that holds none.
        lowest += 1e3 * (v.item(cells, view.first_cell + own, WEIGHT) > 10)
        for coarse in range(len(view.coarse_ends)):
            cost = v.item(scratch, 0, coarse)
            if cost < lowest or is_scored:
                start, stop = view.choice_starts[coarse], view.choice_starts[coarse + 1]
                if start == stop or coarse == own_coarse:
                    continue
                if not view.choices[start] <= homes[row] <= view.choices[stop - 1]:
                    cost += _penalty(view.coarse_ends, coarse, holds, row, stiffness)
                for score in range(count * is_scored):
                    rise = scores[view.choices[(start + stop) // 2], score] - scores[label, score]
                    cost += rise * (scratch[2, score] + rise * scratch[3, score])
                if cost < lowest:
                    lowest, other = cost, coarse

        best, best_coarse = own, own_coarse
        crowding = stay + _cost(cells, view.first_cell + own, scores, label, -weight)
        lowest, is_content = scratch[0, own_coarse] + crowding, crowding < 0 and not is_scored
        for turn in range(0 + is_content, 1 + (other != own_coarse)):
            coarse = other if turn else own_coarse
            for choice in range(view.choice_starts[coarse], view.choice_starts[coarse + 1]):
                code = view.choices[choice]
                cost = v.item(scratch, 0, coarse)
                cost += _cost(cells, view.first_cell + code, scores, label, weight)
                for score in range(count * is_scored):
                    rise = v.item(scores, code, score) - v.item(scores, label, score)
                    cost += rise * (scratch[2, score] + rise * scratch[3, score])
                if cost < lowest and code != own:
                    if code != homes[row]:
                        cost += _penalty(view.fine_ends, code, holds, row, stiffness)
                    if cost < lowest:
                        lowest, best, best_coarse = cost, code, coarse
        if best == own:
            continue

        for turn in range(2):
            code, coarse = (best, best_coarse) if turn else (own, own_coarse)
            mass = weight if turn else -weight
            _add(cells, view.first_cell + code, scores, label, mass)
            for table in range(len(view.partners) * (best_coarse != own_coarse)):
                at = (
                    view.partners[table, 1] + v.item(keys, row, view.partners[table, 0])
                ) * entries
                v.add_to(tables, at + PULL, coarse, mass * v.item(tables, at + WEIGHT, coarse))
                for score in range(count):
                    here = at + 2 + 3 * score
                    above = v.item(scores, label, score) - v.item(tables, here + MEAN, coarse)
                    change = mass * above * v.item(tables, here + WEIGHT, coarse)
                    v.add_to(tables, here + PULL, coarse, change)
        for score in range(count * is_scored):
            rise = weight * (scores[best, score] - scores[own, score])
            for table in range(len(view.scored_tables)):
                cell, here = _cell(view.scored_tables, table, keys, row), 2 + 3 * score
                v.add_to(cells, cell, here + PULL, rise * v.item(cells, cell, here + WEIGHT))
        keys[row, fine_key], keys[row, coarse_key] = best, best_coarse


@inner
def _cost(cells: Floats, cell: int, scores: Floats, label: int, weight: float) -> float:
    """Return the cost of entering a cell or, with the weight negated, of being in it."""
    cost = 2 * v.item(cells, cell, PULL) + weight * v.item(cells, cell, WEIGHT)
    for score in range(scores.shape[1]):
        here = 2 + 3 * score
        above = v.item(scores, label, score) - v.item(cells, cell, here + MEAN)
        pull, firmness = v.item(cells, cell, here + PULL), v.item(cells, cell, here + WEIGHT)
        cost += above * (2 * pull + weight * above * firmness)
    return float(cost)


@inner
def _add(cells: Floats, cell: int, scores: Floats, label: int, mass: float) -> None:
    v.add_to(cells, cell, PULL, mass * v.item(cells, cell, WEIGHT))
    for score in range(scores.shape[1]):
        here = 2 + 3 * score
        above = v.item(scores, label, score) - v.item(cells, cell, here + MEAN)
        v.add_to(cells, cell, here + PULL, mass * above * v.item(cells, cell, here + WEIGHT))


@compiled("contract", **LEAN)
def copy_rows(
    tables: Integers, cells: Floats, rows: Rows, offers: Integers, costs: Floats, sources: Integers
) -> None:
    """For each offer of a row and a donor, copy the donor over the row if that pays its cost.

    Columns that fix one another cannot be mended one at a time (Zhang et al., PrivSyn, 2021).
    """
    keys, scores = rows.keys, rows.scores
    for offer in range(len(offers)):
        row, donor, cost = offers[offer, 0], offers[offer, 1], costs[offer]
        weight, old, new = rows.weights[row], keys[row, rows.target], keys[donor, rows.target]
        for table in range(len(tables)):
            left, entered = _cell(tables, table, keys, row), _cell(tables, table, keys, donor)
            # Within one cell, the row has to leave before the cost of entering is known.
            cost -= _cost(cells, left, scores, old, -weight)
            if left == entered:
                _add(cells, left, scores, old, -weight)
            cost += _cost(cells, entered, scores, new, weight)
            if left == entered:
                _add(cells, left, scores, old, weight)
        if cost < 0:
            for table in range(len(tables)):
                _add(cells, _cell(tables, table, keys, row), scores, old, -weight)
                _add(cells, _cell(tables, table, keys, donor), scores, new, weight)
            for key in range(keys.shape[1]):
                keys[row, key] = keys[donor, key]
            sources[row] = sources[donor]
