"""What the cells of one cube prove about the rows that meet a condition."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.questions.conditions import (
    MAYBE,
    NO,
    YES,
    Condition,
    Test,
    ValueTest,
    all_of,
    evaluate,
    is_present,
)
from sketchcore.questions.limits import UNLIMITED, Limits, Ranges
from sketchcore.sketching import HIGHEST, LOWEST, ROWS, SCATTER, SUM, Column, Cube


class CubeCounts:
    """A cube's filled cells. Each method takes the parts of a conjunction."""

    def __init__(
        self,
        cube: Cube,
        layers: Sequence[tuple[Integers, Floats]],
        columns: Sequence[Column],
        level_truth: Callable[[ValueTest], Integers],
    ) -> None:
        (cells, (self.rows, *_)), *others = layers
        self.cube, self._columns, self._level_truth = cube, columns, level_truth
        self.keys = {key.column: key for key in cube.keys}
        self.codes = dict(zip(self.keys, cube.codes(cells), strict=True))
        self._figures = {at: np.zeros((5, len(cells))) for at in cube.numbers}
        for figures, (own, values) in zip(self._figures.values(), others, strict=True):
            figures[:, np.searchsorted(cells, own)] = values
        self.ends, self._truth = cache(self._ends), cache(self._test_truth)

    def _ends(self, at: int) -> Floats:
        """Return the first and the last float that a number's key can have in each cell."""
        edges = np.array(self.keys[at].edges)
        floors = np.column_stack([edges, np.nextafter(edges, np.inf)]).ravel()
        ceilings = np.column_stack([np.nextafter(edges, -np.inf), edges]).ravel()
        ends = np.array([np.r_[-np.inf, floors, np.nan], np.r_[ceilings, np.inf, np.nan]])
        return ends[:, self.codes[at]]

    def _test_truth(self, test: Test) -> Integers:
        if not isinstance(test, ValueTest) or test.column not in self.keys:
            return np.array(MAYBE)
        if self.keys[test.column].edges is None:
            return self._level_truth(test)[self.codes[test.column]].astype(np.int8)
        return test.across(*self.ends(test.column)).astype(np.int8)

    def _chosen(self, parts: Sequence[Condition], at: int | None) -> tuple[Floats, Floats]:
        """Return the fewest and most chosen rows in each cell, of those that have a number."""
        rows = self.rows
        if at is not None and at in self._figures:
            rows, parts = self._figures[at][ROWS], [p for p in parts if p != is_present(at)]
        truth = evaluate(all_of(parts), self._truth)
        return rows * (truth == YES), rows * (truth != NO)

    def table(
        self, columns: Sequence[int], numbers: Mapping[int, Floats], bins: Mapping[int, Integers]
    ) -> tuple[Integers, Floats]:
        """Return the cell of some other rows in the table of a few keys, and each cell's count."""
        joint = np.zeros(len(self.rows) + len(bins[columns[0]]), np.int64)
        for at in columns:
            key, own = self.keys[at], self.codes[at]
            theirs = key.locate(numbers[at]) if at in numbers else bins[at]
            joint = (joint << key.bits) + np.append(own, theirs) % key.size(self._columns)
        cells, places = np.unique(joint, return_inverse=True)
        ours, theirs = np.split(places, [len(self.rows)])
        return theirs, np.bincount(ours, self.rows, len(cells)).astype(float)

    def limits(self, parts: Sequence[Condition]) -> Limits:
        at = next((at for at in self._figures if is_present(at) in parts), None)
        return Limits(*(float(each.sum()) for each in self._chosen(parts, at)))

    def figures(self, at: int, parts: Sequence[Condition], depth: int) -> Floats | None:
        """Return the first few of a number's figures, if the cells settle which rows are chosen."""
        if at not in self._figures or self.cube.depth < depth:
            return None
        fewest, most = self._chosen(parts, at)
        if not np.array_equal(fewest, most):
            return None
        own = self._figures[at][:, most > 0]
        with np.errstate(over="ignore", invalid="ignore"):
            found = own.sum(axis=1)
            found[SCATTER] += own[ROWS] @ (own[SUM] / own[ROWS] - found[SUM] / found[ROWS]) ** 2
        found[LOWEST:] = own[LOWEST].min(initial=np.inf), own[HIGHEST].max(initial=-np.inf)
        # A file holds a sum that has overflowed as the largest float.
        is_finite = np.all(np.abs(found[: min(depth, LOWEST)]) < 1e300)
        return found[:depth] if is_finite else None

    def span(self, at: int, parts: Sequence[Condition]) -> Limits:
        """Return limits on a number's values in the chosen rows."""
        if at not in self._figures or self.cube.depth <= HIGHEST:
            return UNLIMITED
        own = self._figures[at][:, self._chosen(parts, at)[1] > 0]
        return Limits(own[LOWEST].min(), own[HIGHEST].max()) if own.size else UNLIMITED

    def values(self, at: int, parts: Sequence[Condition]) -> Ranges | None:
        """Return how many chosen rows have each value of a number, if the cells tell."""
        if at not in self.keys:
            return None
        (fewest, most), (floors, ceilings) = self._chosen(parts, None), self.ends(at)
        chosen = (most > 0) & ~np.isnan(floors)
        if np.any(chosen & ((fewest < most) | (floors < ceilings))):
            return None
        values, places = np.unique(floors[chosen], return_inverse=True)
        counts = np.bincount(places, most[chosen]).astype(float)
        return Ranges(counts, counts, values, values)
