"""Running moments and features, in which a category costs its column and not its levels.

The kernel takes the numbers, and the few indicators that a frequency sees. Every indicator's
moments are sums and counts by level, which take one addition for each column of a row.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching.encoding import recode
from sketchcore.sketching.frequencies import Frequencies
from sketchcore.sketching.kernel.accumulators import KernelAccumulators, as_table
from sketchcore.sketching.kernel.levels import add_indicators
from sketchcore.sketching.moments import Moments
from sketchcore.sketching.spec import Spec
from sketchcore.sketching.statistics.base import KernelTotals
from sketchcore.sketching.statistics.features import has_whole_waves
from sketchcore.tables import Block, Labels


class _Plan(NamedTuple):
    """Indicators are numbered with each number's missing one first, and then the levels."""

    coordinates: Integers  # Of each indicator; -1 where the spec has no such coordinate.
    first_levels: Integers  # The indicator of each category's first level.
    seen: Integers  # The indicators that the kernel takes, after the numbers.
    frequencies: Frequencies
    scaling: Floats  # The centre and the scale of what the kernel takes.


@lru_cache(maxsize=8)
def _plan(spec_key: _ByFingerprint) -> _Plan:
    spec = spec_key.spec
    encoding, measured = spec.encoding, spec.encoding.measured
    runs = [measured + 1 if encoding.imputes else np.full(len(measured), -1)]
    runs += [encoding.positions([column.name]) for column in encoding.categories]
    coordinates = np.concatenate(runs)
    is_seen = np.asarray(spec.frequencies.base.any(axis=0))
    is_seen[coordinates[coordinates >= 0][:1]] |= not len(measured)  # The kernel needs a column.
    seen = np.flatnonzero(is_seen[coordinates] & (coordinates >= 0))
    dense = np.append(measured, coordinates[seen])
    scaling = np.array([encoding.centre[dense], encoding.scale[dense]])
    first_levels = np.cumsum([len(run) for run in runs])[:-1]
    return _Plan(coordinates, first_levels, seen, spec.frequencies.on(dense), scaling)


class _ByFingerprint:
    """A spec as a key, since hashing one whole takes as long as sketching a small table."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    def __hash__(self) -> int:
        return hash(self.spec.fingerprint)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByFingerprint) and other.spec.fingerprint == self.spec.fingerprint


class _IndicatorSums(NamedTuple):
    sums: Floats  # Indicators x numbers.
    pairs: Integers
    gap_squares: Floats


class RunningTotals:
    """The totals of each label that has a usable row."""

    def __init__(self, spec: Spec) -> None:
        self._encoding, self._plan = spec.encoding, _plan(_ByFingerprint(spec))
        plan, width = self._plan, len(spec.encoding.numbers)
        self.kernels = KernelAccumulators(
            plan.frequencies, *plan.scaling, whole=has_whole_waves(spec)
        )
        self._indicators: dict[str, _IndicatorSums] = {}
        self._scaling = np.array([plan.scaling[0, :width], 1 / plan.scaling[1, :width]])
        self._room = np.zeros(width), np.zeros(len(spec.inputs), np.intp)

    def add(
        self, block: Block, groups: Iterable[tuple[str, Integers]], squared_norms: Floats
    ) -> Integers:
        """Add the rows of each group, and return the positions of those that lack a value.

        A row that is added gets its squared distance from the centre, as the shells measure it.
        """
        encoding, plan = self._encoding, self._plan
        numbers, levels = self._numbers(block), self._levels(block)
        rows = self._dense(numbers, levels)
        members = []
        for label, positions in groups:
            self.kernels.add(rows, [(label, positions)], squared_norms)
            members.append((label, positions))
        lacking = np.isnan(squared_norms)
        gaps = np.flatnonzero(lacking)
        if len(gaps) and encoding.imputes:
            filled, norms = rows[gaps], np.full(len(gaps), np.nan)
            filled = np.where(np.isfinite(filled), filled, plan.scaling[0])
            for label, positions in members:
                own = np.searchsorted(gaps, positions[lacking[positions]])
                self.kernels.add(filled, [(label, own)], norms)
            squared_norms[gaps] = norms
        for label, positions in members if len(levels) or len(gaps) else ():
            # A complete row of numbers is 0 in every indicator.
            chosen = positions if len(levels) else positions[lacking[positions]]
            chosen = chosen[~np.isnan(squared_norms[chosen])] if len(gaps) else chosen
            if len(chosen):
                totals = self._indicator_sums(label)
                add_indicators(
                    as_table(numbers), levels, chosen, self._scaling, self._room, *totals
                )
        self._measure_as_shells(squared_norms, numbers, rows, gaps)
        return gaps

    def _numbers(self, block: Block) -> Floats:
        columns = self._encoding.numbers
        if not any(column.knee for column in columns):
            return block.numbers
        return np.array([c.transform(v) for c, v in zip(columns, block.numbers.T, strict=True)]).T

    def _levels(self, block: Block) -> Integers:
        """Return each category's indicator in each row: -1 for a gap that has none."""
        encoding = self._encoding
        levels = np.empty((len(encoding.categories), len(block)), np.int32)
        for row, column, first in zip(
            levels, encoding.categories, self._plan.first_levels, strict=True
        ):
            labels, known = block.labels[column.name], column.levels or ()
            places = first + recode(Labels(np.arange(len(labels.names)), labels.names), known)
            missing = first + len(known) + 1 if encoding.imputes else -1
            np.append(places, missing).astype(np.int32).take(labels.codes, out=row, mode="wrap")
        return levels

    def _dense(self, numbers: Floats, levels: Integers) -> Floats:
        """Return what the kernel takes. A row that it should leave out has a NaN."""
        plan, width = self._plan, numbers.shape[1]
        is_skipped = len(levels) > 0 and levels.min() < 0
        if not len(plan.seen) and not is_skipped:
            return numbers
        rows = np.empty((len(numbers), width + len(plan.seen)), order="F")
        rows[:, :width] = numbers
        for column, indicator in zip(rows.T[width:], plan.seen.tolist(), strict=True):
            if indicator < width:
                column[:] = ~np.isfinite(numbers[:, indicator])
            else:
                column[:] = (
                    levels[np.searchsorted(plan.first_levels, indicator, "right") - 1] == indicator
                )
        if is_skipped:
            rows[(levels < 0).any(axis=0), 0] = np.nan
        return rows

    def _measure_as_shells(
        self, squared_norms: Floats, numbers: Floats, rows: Floats, gaps: Integers
    ) -> None:
        """Turn the kernel's norms into ones that no extension of the spec changes."""
        encoding, width = self._encoding, numbers.shape[1]
        if encoding.categories or rows.shape[1] > width:
            ones = sum(not column.added for column in encoding.categories)
            squared_norms += ones - rows[:, width:].sum(axis=1)
        if len(gaps):
            counted = [not (column.added or column.aside) for column in encoding.numbers]
            squared_norms[gaps] += (~np.isfinite(numbers[gaps][:, counted])).sum(axis=1)
        for at, column in enumerate(encoding.numbers):
            if column.aside:
                with np.errstate(over="ignore", invalid="ignore"):
                    squares = ((numbers[:, at] - np.float64(column.centre)) / column.scale) ** 2
                squared_norms -= np.where(np.isfinite(squares), squares, 0)

    def _indicator_sums(self, label: str) -> _IndicatorSums:
        if label not in self._indicators:
            count, width = len(self._plan.coordinates), len(self._encoding.numbers)
            self._indicators[label] = _IndicatorSums(
                np.zeros((count, width)),
                np.zeros((count, count), np.int64),
                np.zeros((width, width)),
            )
        return self._indicators[label]

    def totals(self, label: str) -> KernelTotals:
        """Return a label's totals on all the encoding's coordinates."""
        kernel, at, size = self.kernels[label], self._encoding.measured, len(self._encoding.names)
        count, width = kernel.count, len(at)
        mean, scatter, extent = np.zeros(size), np.zeros((size, size)), np.zeros((2, size))
        mean[at], extent[:, at] = kernel.mean[:width], kernel.extent[:, :width]
        scatter[np.ix_(at, at)] = kernel.scatter[:width, :width]
        gap_squares: Floats = np.zeros((width, width))
        if sums := self._indicators.get(label):
            used = np.flatnonzero(np.diag(sums.pairs))
            places, pairs = self._plan.coordinates[used], sums.pairs[np.ix_(used, used)]
            rows = np.diag(pairs)
            mean[places], extent[:, places] = rows / count, [rows == count, rows > 0]
            crossed = sums.sums[used] - np.outer(rows, mean[at])
            crossed[:, np.diag(scatter)[at] == 0] = crossed[rows == count] = 0  # Not even rounding.
            scatter[np.ix_(places, at)], scatter[np.ix_(at, places)] = crossed, crossed.T
            both = pairs + pairs.T - np.diag(rows)
            scatter[np.ix_(places, places)] = both - np.outer(rows, rows / count)
            gap_squares = sums.gap_squares.T.copy()
        return KernelTotals(Moments(count, mean, scatter), extent, kernel.features, gap_squares)
