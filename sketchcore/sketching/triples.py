"""How far each triple of columns departs from its pairs, and the cubes that a spec keeps unasked.

A triple's departure is Pearson's χ² for each row, against the table that iterative proportional
fitting makes of its three pairs. It is the mean square of the relative error in a cell's count.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations, product

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching.bins import Binning
from sketchcore.sketching.cubes import Cube, CubeKey, number_place
from sketchcore.sketching.layout import FEW_ROWS, FEW_VALUES
from sketchcore.tables import Block

# So many of the first columns are measured, each on so many bins. Finer ones told no more.
MOST_COLUMNS, SIDE, MOST_ROWS = 32, 8, 12_000
FITTING_ROUNDS = 4
# A spec writes a departure of 2^(k − 9) as the digit k, none as 0, and one that is not known so:
NOT_MEASURED = "-"
# That is taken to be this, which about one triple in five exceeds.
UNKNOWN_DEPARTURE = 0.1
LEAST_DEPARTURE = 0.01
# What the cubes may add to a file, and how many figures they may add to for each row of a pass.
TRIPLE_BYTES, MOST_TRIPLES, MOST_WEIGHED = 4500, 2, 400
SPREAD_BYTES, MOST_SPREADS, FEW_LEVELS = 2500, 32, 8
CELL_BYTES, WHOLE_SUM_BYTES, FIGURE_BYTES = 2, 4, 7


def departure(digits: str, triple: Sequence[int], unknown: float = UNKNOWN_DEPARTURE) -> float:
    """Read an ascending triple's departure. Those of the first columns come first."""
    place = sum(math.comb(at, 1 + rank) for rank, at in enumerate(triple))
    digit = digits[place : place + 1]
    return 2.0 ** (int(digit) - 9) * (digit != "0") if "0" <= digit <= "9" else unknown


def departures(binning: Binning, pilot: Block) -> str:
    """Return a digit for each triple of a pilot's columns."""
    rows = pilot.take(slice(None, None, -(-len(pilot) // MOST_ROWS)))
    codes = binning.codes(rows, once=True)[:MOST_COLUMNS]
    bins = [_few_bins(own, at in binning.numbers) for at, own in enumerate(codes)]
    triples = sorted(combinations(range(len(bins)), 3), key=lambda each: each[::-1])
    half = np.random.default_rng(0).integers(2, size=len(rows))
    tables, pair, rest = np.empty((len(triples), 2 * SIDE**3), np.float32), (0, 0), half
    for table, (a, b, c) in zip(tables, triples, strict=True):
        if (b, c) != pair:
            pair, rest = (b, c), ((half * SIDE + bins[c]) * SIDE + bins[b]) * SIDE
        table[:] = np.bincount(rest + bins[a], minlength=len(table))
    halves = tables.T.reshape(2, SIDE, SIDE, SIDE, len(triples)).copy()
    fitted, margins = np.ones_like(halves), [halves.sum(k, keepdims=True) for k in (1, 2, 3)]
    for _ in range(FITTING_ROUNDS):
        for axis, margin in enumerate(margins, 1):
            fitted *= margin / fitted.sum(axis, keepdims=True).clip(1e-9)
    # Two halves of the rows share none of what chance gives.
    gaps = (halves - fitted).prod(axis=0) / (fitted.mean(axis=0) + 0.5)
    found = gaps.sum(axis=(0, 1, 2)) / (len(rows) / 2)
    digits, varies = np.rint(9 + np.log2(found.clip(2.0**-9, 1))), [np.ptp(each) for each in bins]
    return "".join(
        str(int(digit)) if all(varies[at] for at in triple) else NOT_MEASURED
        for digit, triple in zip(digits.tolist(), triples, strict=True)
    )


def _few_bins(codes: Integers, is_number: bool) -> Integers:
    """Join a number's bins in runs of equal count, and deal a category's levels out in turn."""
    counts = np.bincount(codes)
    if is_number and np.count_nonzero(counts) > SIDE:
        bins = ((np.cumsum(counts) - counts / 2) / len(codes) * SIDE).astype(int).clip(0, SIDE - 1)
    else:
        bins = np.argsort(np.argsort(-counts, kind="stable")) % SIDE
    return np.asarray(bins[codes])


def usual_cubes(binning: Binning, pilot: Block, digits: str, groups: int) -> list[Cube]:
    """Return the numbers' spreads by the smallest keys, and the worst triples for their size."""
    columns = binning.columns[:MOST_COLUMNS]
    plain = {
        at: pilot.numbers[:, number_place(columns, at)]
        for at, column in enumerate(columns)
        if column.levels is None and not (column.time or column.embedding)
    }
    keys = {at: CubeKey(column=at) for at, each in enumerate(columns) if each.levels is not None}
    for at, values in plain.items():
        if len(np.unique(values[:500])) <= FEW_VALUES:
            distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
            if len(distinct) <= FEW_VALUES and counts.min(initial=FEW_ROWS) >= FEW_ROWS:
                keys[at] = CubeKey(column=at, edges=tuple(distinct.tolist()))
    codes = {at: key.codes(columns, pilot).astype(int) + 2 for at, key in keys.items()}
    codes = {at: own for at, own in codes.items() if np.ptp(own)}
    spreads = _spreads(codes, plain, SPREAD_BYTES / groups)
    triples = _triples(codes, plain, digits, TRIPLE_BYTES / groups) if digits else ()
    return [
        *(Cube(keys=(keys[at],), numbers=numbers, depth=5) for at, numbers in spreads),
        *(Cube(keys=tuple(keys[at] for at in own), numbers=numbers) for own, numbers in triples),
    ]


def _spreads(
    codes: dict[int, Integers], plain: dict[int, Floats], room: float
) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yield the keys of fewest values, categories first, each with all the other numbers."""
    figures, cells = 0, {at: np.count_nonzero(np.bincount(own)) for at, own in codes.items()}
    for at in sorted(codes, key=lambda at: (at in plain, cells[at])):
        numbers = tuple(sorted(plain.keys() - {at}))
        size = cells[at] * len(numbers) * 3 * FIGURE_BYTES
        if 0 < size <= room and cells[at] <= FEW_LEVELS and figures + len(numbers) <= MOST_SPREADS:
            room, figures = room - size, figures + len(numbers)
            yield at, numbers


def _triples(
    codes: dict[int, Integers], plain: dict[int, Floats], digits: str, room: float
) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    """Yield two or three keys and any number, by the departures that they settle for their size."""
    unsettled = {
        triple: departure(digits, triple, unknown=0)
        for triple in combinations(sorted({*codes, *plain}), 3)
    }

    def worth(keys: tuple[int, ...], numbers: tuple[int, ...]) -> float:
        return sum(unsettled[each] for each in combinations(sorted(keys + numbers), 3))

    @cache
    def cells(keys: tuple[int, ...]) -> int:
        """Estimate those that all the rows fill: each with one row stands for an unseen one too."""
        joint = sum(codes[at][:MOST_ROWS] << 10 * rank for rank, at in enumerate(keys))
        counts = np.unique(joint, return_counts=True)[1]
        return len(counts) + int(np.count_nonzero(counts == 1))

    widths: dict[tuple[int, ...], int] = {(): 0}
    for at in plain.keys() - codes.keys():
        widths[at,] = FIGURE_BYTES if np.any(plain[at][:500] % 1 > 0) else WHOLE_SUM_BYTES
    every = product([keys for size in (2, 3) for keys in combinations(sorted(codes), size)], widths)
    sizes = {
        (keys, numbers): cells(keys) * (CELL_BYTES * (1 + len(numbers)) + widths[numbers])
        for keys, numbers in sorted(every, key=lambda each: -worth(*each))[:MOST_WEIGHED]
    }
    for _ in range(MOST_TRIPLES):
        fitting = [
            each for each in sizes if sizes[each] <= room and worth(*each) >= LEAST_DEPARTURE
        ]
        if fitting:
            keys, numbers = max(fitting, key=lambda each: worth(*each) / sizes[each] ** 0.25)
            yield keys, numbers
            room -= sizes[keys, numbers]
            unsettled |= dict.fromkeys(combinations(sorted(keys + numbers), 3), 0)
