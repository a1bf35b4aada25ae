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
    scores: Floats  # Rows x scores.


class ColumnView(NamedTuple):
    """One column's bins, and the tables that it is in, turned so that vectors run along it."""

    column: int
    partners: Integers  # For each table: the other column's key, and the table's first row.
    first_cell: int  # Of the histogram.
    choices: Integers  # The fine bins that hold rows.
    choice_starts: Integers  # Where each coarse bin's begin.
    fine_ends: Floats
    coarse_ends: Floats
    scores: Floats  # Fine bins x scores: what each bin adds to a row's.
    scored_tables: Integers  # If that is anything, the tables that the column is not in.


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
    offered: Floats,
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
        for k in range(0, lanes, v.SINGLES):
            pull = curvature = v.zeros(tables)
            for table in range(len(view.partners)):
                at = _turned(view, table, keys, row) * entries
                pull, curvature = (
                    pull + v.load(tables, at, k),
                    curvature + v.load(tables, at + 1, k),
                )
                for score in range(count):
                    here = at + 2 + 3 * score
                    below = v.load(tables, here + MEAN, k) - v.item(scores, row, score)
                    pull = pull - below * v.load(tables, here + PULL, k)
                    curvature = v.fma(below * below, v.load(tables, here + WEIGHT, k), curvature)
            luck = v.load(noise, 0, (row * 37 & 4095) + k)
            v.store(scratch, 0, k, v.fma(curvature, weight, pull + pull) + luck)
            v.store(scratch, 1, k, curvature)
        scratch[0, own_coarse] -= 2 * weight * scratch[1, own_coarse]  # The row is there already.
        for score in range(count * is_scored):
            _weigh_rise(view, tables, cells, rows, row, score, scratch)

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
                middle = view.choices[(start + stop) // 2]
                for score in range(count * is_scored):
                    rise = v.item(view.scores, middle, score) - v.item(view.scores, own, score)
                    cost += _cost_of_rise(scratch, score, coarse, rise)
                if (
                    cost < lowest
                    and not view.choices[start] <= homes[row] <= view.choices[stop - 1]
                ):
                    cost += _penalty(view.coarse_ends, coarse, holds, row, stiffness)
                if cost < lowest:
                    lowest, other = cost, coarse

        best, best_coarse = own, own_coarse
        crowding = stay + _cost(cells, view.first_cell + own, scores, row, -weight)
        lowest, is_content = scratch[0, own_coarse] + crowding, crowding < 0 and not is_scored
        for score in range(count):
            offered[0, score] = scores[row, score]
        for turn in range(0 + is_content, 1 + (other != own_coarse)):
            coarse = other if turn else own_coarse
            for choice in range(view.choice_starts[coarse], view.choice_starts[coarse + 1]):
                code = view.choices[choice]
                cost = v.item(scratch, 0, coarse)
                for score in range(count * is_scored):
                    rise = v.item(view.scores, code, score) - v.item(view.scores, own, score)
                    cost += _cost_of_rise(scratch, score, coarse, rise)
                    offered[0, score] = v.item(scores, row, score) + rise
                cost += _cost(cells, view.first_cell + code, offered, 0, weight)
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
            for score in range(count * is_scored * turn):
                rise, here = view.scores[best, score] - view.scores[own, score], 2 + 3 * score
                scores[row, score] += rise
                for table in range(len(view.scored_tables) * (rise != 0)):
                    cell = _cell(view.scored_tables, table, keys, row)
                    change = weight * rise * v.item(cells, cell, here + WEIGHT)
                    v.add_to(cells, cell, here + PULL, change)
            _add(cells, view.first_cell + code, scores, row, mass)
            for table in range(len(view.partners) * (is_scored or best_coarse != own_coarse)):
                at = _turned(view, table, keys, row) * entries
                v.add_to(tables, at + PULL, coarse, mass * v.item(tables, at + WEIGHT, coarse))
                for score in range(count):
                    here = at + 2 + 3 * score
                    above = v.item(scores, row, score) - v.item(tables, here + MEAN, coarse)
                    change = mass * above * v.item(tables, here + WEIGHT, coarse)
                    v.add_to(tables, here + PULL, coarse, change)
        keys[row, fine_key], keys[row, coarse_key] = best, best_coarse


@inner
def _turned(view: ColumnView, table: int, keys: Integers, row: int) -> int:
    """Return the line of a turned table along which a row moves."""
    return int(view.partners[table, 1] + v.item(keys, row, view.partners[table, 0]))


@inner
def _weigh_rise(
    view: ColumnView,
    tables: Floats,
    cells: Floats,
    rows: Rows,
    row: int,
    score: int,
    scratch: Floats,
) -> None:
    """Write the slope and the bend, in each coarse bin, of the cost of a rise in a row's score.

    It changes the score's sum in the cells that the row stays in, and in those that it enters.
    """
    keys, weight, here = rows.keys, rows.weights[row], 2 + 3 * score
    staying = stiffness = np.float32(0)
    for table in range(len(view.scored_tables)):
        cell = _cell(view.scored_tables, table, keys, row)
        staying += v.item(cells, cell, here + PULL)
        stiffness += v.item(cells, cell, here + WEIGHT)
    for k in range(0, tables.shape[1], v.SINGLES):
        slope, bend, entry = v.zeros(tables) + staying, v.zeros(tables) + stiffness, v.zeros(tables)
        for table in range(len(view.partners)):
            at = _turned(view, table, keys, row) * cells.shape[1] + here
            firmness = v.load(tables, at + WEIGHT, k)
            below = v.load(tables, at + MEAN, k) - v.item(rows.scores, row, score)
            slope, bend = slope + v.load(tables, at + PULL, k), bend + firmness
            entry = entry - below * firmness
        v.store(scratch, here, k, v.fma(entry, weight, slope))
        v.store(scratch, here + 1, k, bend * weight)
        v.store(scratch, here + 2, k, slope)
    own = keys[row, view.column + keys.shape[1] // 2]
    scratch[here, own] = scratch[here + 2, own]  # The row is there already.


@inner
def _cost_of_rise(scratch: Floats, score: int, coarse: int, rise: float) -> float:
    slope, bend = v.item(scratch, 2 + 3 * score, coarse), v.item(scratch, 3 + 3 * score, coarse)
    return float(rise * (slope + slope + rise * bend))


@inner
def _cost(cells: Floats, cell: int, scores: Floats, row: int, weight: float) -> float:
    """Return the cost of entering a cell or, with the weight negated, of being in it."""
    cost = 2 * v.item(cells, cell, PULL) + weight * v.item(cells, cell, WEIGHT)
    for score in range(scores.shape[1]):
        here = 2 + 3 * score
        above = v.item(scores, row, score) - v.item(cells, cell, here + MEAN)
        pull, firmness = v.item(cells, cell, here + PULL), v.item(cells, cell, here + WEIGHT)
        cost += above * (2 * pull + weight * above * firmness)
    return float(cost)


@inner
def _add(cells: Floats, cell: int, scores: Floats, row: int, mass: float) -> None:
    v.add_to(cells, cell, PULL, mass * v.item(cells, cell, WEIGHT))
    for score in range(scores.shape[1]):
        here = 2 + 3 * score
        above = v.item(scores, row, score) - v.item(cells, cell, here + MEAN)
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
        weight = rows.weights[row]
        for table in range(len(tables)):
            left, entered = _cell(tables, table, keys, row), _cell(tables, table, keys, donor)
            # Within one cell, the row has to leave before the cost of entering is known.
            cost -= _cost(cells, left, scores, row, -weight)
            if left == entered:
                _add(cells, left, scores, row, -weight)
            cost += _cost(cells, entered, scores, donor, weight)
            if left == entered:
                _add(cells, left, scores, row, weight)
        if cost < 0:
            for table in range(len(tables)):
                _add(cells, _cell(tables, table, keys, row), scores, row, -weight)
                _add(cells, _cell(tables, table, keys, donor), scores, donor, weight)
            for key in range(keys.shape[1]):
                keys[row, key] = keys[donor, key]
            for score in range(scores.shape[1]):
                scores[row, score] = scores[donor, score]
            sources[row] = sources[donor]
