"""Running moments and features, in which a category costs its column and not its levels.

The frequencies see the numbers and a few indicators. Every indicator's moments are sums and counts
by level, which take one addition for each column of a row.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.sketching.frequencies import Frequencies
from sketchcore.sketching.kernel.accumulators import KernelAccumulators
from sketchcore.sketching.moments import Moments
from sketchcore.sketching.spec import Spec
from sketchcore.sketching.statistics.base import KernelTotals
from sketchcore.sketching.statistics.features import has_whole_waves
from sketchcore.tables import Block


class _Plan(NamedTuple):
    """Indicators are numbered with each number's missing one first, and then the levels."""

    coordinates: Integers  # Of each indicator; -1 where the spec has no such coordinate.
    first_levels: Integers  # The indicator of each category's first level.
    seen: Flags  # Of each indicator.
    frequencies: Frequencies  # On the numbers, and then on the indicators that are seen.


@lru_cache(maxsize=8)
def _plan(spec_key: _ByFingerprint) -> _Plan:
    spec = spec_key.spec
    encoding, measured = spec.encoding, spec.encoding.measured
    runs = [measured + 1 if encoding.imputes else np.full(len(measured), -1)]
    runs += [encoding.positions([column.name]) for column in encoding.categories]
    coordinates = np.concatenate(runs)
    is_seen = np.asarray(spec.frequencies.base.any(axis=0))
    is_seen[coordinates[coordinates >= 0][:1]] |= not len(measured)  # The kernel needs a column.
    seen = is_seen[coordinates] & (coordinates >= 0)
    dense = np.append(measured, coordinates[seen])
    first_levels = np.cumsum([len(run) for run in runs])[:-1]
    return _Plan(coordinates, first_levels, seen, spec.frequencies.on(dense))


class _ByFingerprint:
    """A spec as a key, since hashing one whole takes as long as sketching a small table."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    def __hash__(self) -> int:
        return hash(self.spec.fingerprint)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByFingerprint) and other.spec.fingerprint == self.spec.fingerprint


class RunningTotals:
    """The totals of each label that has a usable row."""

    def __init__(self, spec: Spec) -> None:
        self._encoding, self._plan = spec.encoding, _plan(_ByFingerprint(spec))
        plan, at = self._plan, spec.encoding.measured
        self.kernels = KernelAccumulators(
            plan.frequencies,
            spec.encoding.centre[at],
            spec.encoding.scale[at],
            whole=has_whole_waves(spec),
            ones=int(plan.seen.sum()),
        )
        self._indicators = self.kernels.indicators(
            plan.first_levels, plan.seen, fills=spec.encoding.imputes
        )

    def add(
        self,
        block: Block,
        levels: Integers,
        groups: Iterable[tuple[str, Integers]],
        squared_norms: Floats,
    ) -> Integers:
        """Add the rows of each group, and return the positions of those that lack a value.

        A row that is added gets its squared distance from the centre, as the shells measure it.
        """
        encoding, numbers = self._encoding, self._numbers(block)
        if encoding.categories and not encoding.imputes:
            known = np.all([block.labels[c.name].codes >= 0 for c in encoding.categories], axis=0)
            groups = ((label, positions[known[positions]]) for label, positions in groups)
        indicators = self._indicators._replace(levels=levels, filled=np.zeros(len(block), bool))
        self.kernels.add(numbers, groups, squared_norms, indicators)
        gaps = np.flatnonzero(indicators.filled | np.isnan(squared_norms))
        self._measure_as_shells(squared_norms, numbers, gaps)
        return gaps

    def _numbers(self, block: Block) -> Floats:
        columns = self._encoding.numbers
        if not any(column.knee for column in columns):
            return block.numbers
        return np.array([c.transform(v) for c, v in zip(columns, block.numbers.T, strict=True)]).T

    def _measure_as_shells(self, squared_norms: Floats, numbers: Floats, gaps: Integers) -> None:
        """Turn the norms of the numbers into ones that no extension of the spec changes."""
        encoding = self._encoding
        if encoding.categories:
            squared_norms += sum(not column.added for column in encoding.categories)
        if len(gaps):
            counted = [not (column.added or column.aside) for column in encoding.numbers]
            squared_norms[gaps] += (~np.isfinite(numbers[gaps][:, counted])).sum(axis=1)
        for column, values in zip(encoding.numbers, numbers.T, strict=True):
            if column.aside and np.any(values != np.float64(column.centre)):
                with np.errstate(over="ignore", invalid="ignore"):
                    squares = ((values - np.float64(column.centre)) / column.scale) ** 2
                squared_norms -= np.where(np.isfinite(squares), squares, 0)

    def totals(self, label: str) -> KernelTotals:
        """Return a label's totals on all the encoding's coordinates."""
        kernel, at, size = self.kernels[label], self._encoding.measured, len(self._encoding.names)
        count, width = kernel.count, len(at)
        mean, scatter, extent = np.zeros(size), np.zeros((size, size)), np.zeros((2, size))
        mean[at], extent[:, at] = kernel.mean, kernel.extent
        scatter[np.ix_(at, at)] = kernel.scatter
        sums = kernel.indicator_sums
        assert sums is not None
        if len(used := np.flatnonzero(np.diag(sums.pairs))):
            places, pairs = self._plan.coordinates[used], sums.pairs[np.ix_(used, used)]
            rows = np.diag(pairs)
            mean[places], extent[:, places] = rows / count, [rows == count, rows > 0]
            crossed = sums.sums[used, :width] - np.outer(rows, mean[at])
            crossed[:, np.diag(scatter)[at] == 0] = crossed[rows == count] = 0  # Not even rounding.
            scatter[np.ix_(places, at)], scatter[np.ix_(at, places)] = crossed, crossed.T
            both = pairs + pairs.T - np.diag(rows)
            scatter[np.ix_(places, places)] = both - np.outer(rows, rows / count)
        gap_squares = sums.gap_squares[:, :width].T.copy()
        return KernelTotals(Moments(count, mean, scatter), extent, kernel.features, gap_squares)
