"""The rows for a query: a sketch's own, or those kept for one that it resembles.

A query rakes its rows to the exact tables of its columns, so all that it takes from them is how
three or more columns go together. Another sketch's rows may stand in if they pass three checks.

1. Weighted to this sketch's histograms, they keep enough effective points and match its features.
2. That weighting changes no triple of the query's columns by more than their pairs explain.
3. No cell of the query's tables has far more rows than it had in the other sketch.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import numpy as np

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.decoding.caches import (
    cached_on,
    current_audience,
    current_files,
    digest,
    keep,
    kept,
    sketch_digest,
)
from sketchcore.decoding.crosstabs import as_points
from sketchcore.decoding.points import decode_both
from sketchcore.decoding.rows import DecodedRows, block_of
from sketchcore.decoding.target import FourierOperator
from sketchcore.sketching import Sketch, Spec, Sums

RAKING_ROUNDS = 4
FEWEST_POINTS, LEAST_SHARE = 300, 0.03
JUDGED_POINTS = 5000
# Each is a squared gap, as a multiple of what chance would give.
MOST_IN_FEATURES, MOST_IN_TRIPLES = 1.5, 2.0
# A cell may have this many times the rows that it had, with those of one point added.
MOST_CROWDING = 3.0
TRIPLE_SIDE = 4


def decode_rows(sketch: Sketch, columns: Sequence[int], *, grouped: bool, seed: int) -> DecodedRows:
    """Return rows from which to estimate figures about some columns."""
    key = "rows", grouped, seed
    kind = digest(sketch.spec.fingerprint, current_audience.get(), *key)[:16]

    def name() -> str:
        return f"{kind}-{sketch.count}-{sketch_digest(sketch)}"

    def decode() -> DecodedRows:
        both = decode_both(sketch, grouped=grouped, seed=seed)
        blocks = [sketch.spec.decode(points.points) for points in both]
        parts = sketch.parts.values() if grouped else [sketch.pooled]
        rows = DecodedRows(
            np.hstack([block.numbers.T for block in blocks]),
            np.hstack([sketch.spec.bins.codes(block, once=True) for block in blocks]),
            np.concatenate([points.codes for points in both]),
            np.concatenate([points.weights for points in both]),
            np.repeat([False, True], list(map(len, blocks))),
            np.array([each for sums in parts if (each := sums.crosstabs) is not None]),
            both[0].labels,
            both[0].verdict,
        )
        if not sketch.pooled.noise:
            keep(name, rows.to_bytes)
        return rows

    if not sketch.pooled.noise:
        if own := cached_on(sketch, key, lambda: kept(name, DecodedRows.from_bytes)):
            return own
        if current_audience.get() is not None and sketch.pooled.crosstabs is not None:
            loans: dict[str, list[_Loan]] = cached_on(sketch, "loans", dict)
            if not loans.get(kind):
                loans[kind] = list(_loans(sketch, kind, grouped))
            for loan in loans[kind]:
                if all(part.serves(columns) for part in loan.parts):
                    return loan.rows
    return cached_on(sketch, key, decode)


@dataclass(frozen=True, eq=False)
class _Part:
    """The borrowed points for one group's sums, or for the pool's."""

    spec: Spec
    sums: Sums
    numbers: Floats
    codes: Integers
    weights: Floats  # As they were decoded.
    raked: Floats  # To every histogram of the sums.
    is_crowded: Flags  # For each cell.

    @classmethod
    def of(cls, spec: Spec, sums: Sums, rows: DecodedRows, group: int | None) -> _Part:
        chosen = slice(None) if group is None else rows.groups == group
        binning, codes = spec.bins, rows.codes[:, chosen]
        coarse = [of.take(own) for of, own in zip(binning.coarse, codes, strict=True)]
        cells = binning.coarse_histograms(np.asarray(sums.crosstabs))
        histograms, raked = np.split(cells, np.cumsum(binning.sides)[:-1]), rows.weights[chosen]
        for _ in range(RAKING_ROUNDS):
            for bins, wanted in zip(coarse, histograms, strict=True):
                present = np.bincount(bins, raked, len(wanted))
                raked = raked * (wanted / np.maximum(present, 1e-100)).take(bins)
        weights = rows.weights[chosen]
        had = rows.cells[group or 0] + max(1.0, float(weights.mean()))
        growth = max(1.0, 2 * sums.count / float(weights.sum()))
        is_crowded = np.asarray(sums.crosstabs) > MOST_CROWDING * growth * had
        return cls(spec, sums, rows.numbers[:, chosen], codes, weights, raked, is_crowded)

    def resembles(self, feature_error: float) -> bool:
        """Say whether the raked points are many, and as near to the features as they were."""
        effective = _effective(self.raked)
        if effective < max(FEWEST_POINTS, LEAST_SHARE * _effective(self.weights)):
            return False
        marks = (np.arange(JUDGED_POINTS) + 0.5) / JUDGED_POINTS * self.raked.sum()
        drawn, repeats = np.unique(self.raked.cumsum()[:-1].searchsorted(marks), return_counts=True)
        block = block_of(self.spec.bins, self.numbers[:, drawn].T, self.codes[:, drawn])
        operator = FourierOperator(self.spec.frequencies, as_points(self.spec, block))
        wanted = self.sums.features / self.sums.count
        gaps, squares = operator.mean(repeats / JUDGED_POINTS) - wanted, np.abs(wanted) ** 2
        chance = (1 - squares).sum() * (1 / _effective(repeats) + 1 / self.sums.count)
        allowed = MOST_IN_FEATURES * (chance + feature_error**2 * squares.sum())
        return bool(np.vdot(gaps, gaps).real <= allowed)

    def serves(self, columns: Sequence[int]) -> bool:
        """Say whether the points fill some columns' tables, and their triples need no weighting."""
        binning, cells = self.spec.bins, np.asarray(self.sums.crosstabs)
        pairs = {pair: binning.table(self.is_crowded, *pair) for pair in combinations(columns, 2)}
        tables = [*pairs.values(), *(binning.histogram(self.is_crowded, at) for at in columns)]
        if any(table is not None and table.any() for table in tables):
            return False
        # Runs of bins with about equal rows, so that the cells of three columns are well filled.
        runs = {}
        for at in columns:
            rows = binning.histogram(cells, at) / self.sums.count
            of_bin = ((rows.cumsum() - rows / 2) * TRIPLE_SIDE).astype(int).clip(0, TRIPLE_SIDE - 1)
            runs[at] = of_bin.take(self.codes[at])
        lacking = [pair for pair, table in pairs.items() if table is None]
        joints = [*lacking, *combinations(columns, 3)]
        return all(self._shift([runs[at] for at in each]) <= MOST_IN_TRIPLES for each in joints)

    def _shift(self, runs: list[Integers]) -> float:
        """Return χ² over its mean by chance, between the raked and the plain points' joint tables.

        The plain table is first given the other's margins, as a query would give it the true ones.
        """
        shape = (TRIPLE_SIDE,) * len(runs)
        cell_of = np.ravel_multi_index(runs, shape)
        plain, raked = (
            np.bincount(cell_of, each / each.sum(), math.prod(shape)).reshape(shape)
            for each in (self.weights, self.raked)
        )
        for axis in list(range(len(runs))) * 2 * RAKING_ROUNDS:
            plain *= raked.sum(axis, keepdims=True) / (plain.sum(axis, keepdims=True) + 1e-100)
        points = _effective(self.raked)
        squares = (points * (plain - raked)) ** 2 / (points * (plain + raked) / 2 + 2)
        freedom = math.prod(len(set(each.tolist())) - 1 for each in np.nonzero(raked))
        return float(squares.sum() / (freedom + 3))


@dataclass(frozen=True, eq=False)
class _Loan:
    rows: DecodedRows
    parts: list[_Part]


def _loans(sketch: Sketch, kind: str, grouped: bool) -> Iterator[_Loan]:
    """Yield the first that fits of two kept coresets: the nearest in its count, and the largest."""
    files = current_files.get()
    names = [name for name in (files.names() if files else ()) if name.startswith(kind)]
    counts = {name: int(name.split("-")[1]) for name in reversed(names)}
    nearest = sorted(counts, key=lambda name: abs(math.log(counts[name] / sketch.count)))
    largest = sorted(counts, key=lambda name: -counts[name])
    for name in dict.fromkeys(nearest[:1] + largest[:1]):
        rows = kept(partial(str, name), DecodedRows.from_bytes)
        if rows and (loan := _loan(sketch, rows, grouped)):
            yield loan
            return


def _loan(sketch: Sketch, rows: DecodedRows, grouped: bool) -> _Loan | None:
    labels = list(sketch.parts)
    if not grouped:
        parts = [_Part.of(sketch.spec, sketch.pooled, rows, None)]
    else:
        if not set(labels) <= set(rows.labels):
            return None
        parts, groups, weights = [], np.full(len(rows.groups), -1), rows.weights.copy()
        for group, (label, sums) in enumerate(sketch.parts.items()):
            parts.append(_Part.of(sketch.spec, sums, rows, theirs := rows.labels.index(label)))
            groups[chosen := rows.groups == theirs] = group
            weights[chosen] *= 2 * sums.count / weights[chosen].sum()
        rows = replace(rows, groups=groups, weights=weights, labels=labels).take(groups >= 0)
    if not all(part.resembles(rows.verdict.feature_error or 0) for part in parts):
        return None
    left = min(_effective(part.raked) / _effective(part.weights) for part in parts)
    return _Loan(replace(rows, borrowed=max(0.0, 1 - left)), parts)


def _effective(weights: Floats | Integers) -> float:
    """Return how many equal points these weights are worth (Kish, 1965)."""
    return float(weights.sum() ** 2 / (weights @ weights + 1e-300))
