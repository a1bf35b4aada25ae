"""Exact counts in the cells of `Binning`, and the sums of a target's scores there."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching.noise import Noise
from sketchcore.sketching.spec import Spec
from sketchcore.sketching.statistics.base import (
    ReleasedSum,
    Statistic,
    StoredGroup,
    Totals,
)
from sketchcore.sketching.zipped_zarr import GroupReader
from sketchcore.tables import Block

# How a private release divides its budget, beside shares that add up to 1 for the other sums.
SHARE_FOR_NUMBERS, SHARE_FOR_CATEGORIES = 0.3, 20.0
HISTOGRAMS_PART = 0.15


def narrowed(cells: NDArray[Any]) -> Integers:
    """Return whole numbers in the smallest type that holds them, since most cells hold few rows."""
    largest = int(max(cells.max(initial=0), -int(cells.min(initial=0))))
    return cells.astype(np.min_scalar_type(-largest - 1))


class _CellStatistic(Statistic[Integers]):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        assert spec.binning is not None
        self._binning = spec.binning

    @property
    def _shape(self) -> tuple[int, ...]:
        return (self._binning.cells,)

    @staticmethod
    def merge(first: Integers, second: Integers) -> Integers:
        twice_as_wide = min(8, 2 * max(first.itemsize, second.itemsize))
        return narrowed(np.add(first, second, dtype=f"i{twice_as_wide}"))

    def arrays(self, value: Integers, group: StoredGroup) -> dict[str, list[Integers]]:
        return {self.name: [value.ravel()]}

    def read(self, file: GroupReader, group: StoredGroup) -> Integers:
        cells = file.next_integers(self.name, math.prod(self._shape), narrow=True)
        return narrowed(cells).reshape(self._shape)

    def _require_margins(self, cells: Integers) -> None:
        binning = self._binning
        rows, columns, bins = binning.margins
        tables = cells[binning.pair_starts[0] : binning.pair_starts[-1]]
        # Most cells of a small contribution are empty.
        filled = np.flatnonzero(tables != 0)
        rows, columns, tables = rows[filled], columns[filled], tables[filled].astype(np.float64)
        margins = np.bincount(rows, tables, len(bins)) + np.bincount(columns, tables, len(bins))
        totals = np.add.reduceat(cells[: binning.starts[-1]], binning.starts[:-1], dtype=np.float64)
        if np.ptp(totals) or np.any(margins != binning.coarse_histograms(cells)[bins]):
            raise ValueError("its cross-tabs disagree with each other")


class CrossTabStatistic(_CellStatistic):
    """A row adds 1 to one cell of each histogram and of each pair's table."""

    name = "crosstabs"

    @staticmethod
    def is_kept(spec: Spec) -> bool:
        return spec.crosstabs is not None

    def result(self, label: str, totals: Totals) -> Integers:
        assert totals.counts is not None
        return narrowed(totals.counts.cells[0])

    def check(self, value: Integers, sums: Any) -> None:
        noise = sums.noise
        slack = 10 * (math.sqrt(max(noise.histograms, noise.pairs)) + math.sqrt(noise.count))
        if value.min() < -slack or value.max() > sums.count + slack:
            raise ValueError("a cell of its cross-tabs holds more rows than it has, or under none")
        if not noise:
            self._require_margins(value)
            if self._binning.histogram(value, 0).sum(dtype=np.int64) != sums.count:
                raise ValueError("its cross-tabs disagree with its count")

    def released(self) -> list[ReleasedSum]:
        binning = self._binning
        categories = 1 - len(binning.numbers) / len(binning.columns)
        # Features serve numbers well and categories badly, so the more of those, the more is here.
        share = SHARE_FOR_NUMBERS * (SHARE_FOR_CATEGORIES / SHARE_FOR_NUMBERS) ** categories
        bins, tables = int(binning.starts[-1]), len(binning.pairs) + len(binning.layout.orders)
        part = HISTOGRAMS_PART if tables else 1
        histograms = ReleasedSum("histograms", bins, len(binning.columns), share * part)
        pairs = ReleasedSum("pairs", binning.cells - bins, tables, share * (1 - part))
        return [histograms, pairs] if tables else [histograms]

    def integer_sums(self, block: Block, points: Floats) -> list[Integers]:
        return [self._binning.count(block, np.ones(len(block))).astype(np.int64)]

    def from_noisy(self, sums: Mapping[str, Integers], noise: Noise) -> Integers:
        return narrowed(np.concatenate([sums[each.name] for each in self.released()]))


class TargetStatistic(_CellStatistic):
    """Scores x cells. With them, two columns' table also says how the target varies across it."""

    name = "target_sums"
    optional = True

    @staticmethod
    def is_kept(spec: Spec) -> bool:
        return spec.crosstabs is not None and bool(spec.crosstabs.scores)

    @property
    def _shape(self) -> tuple[int, ...]:
        return len(self._binning.scores), self._binning.cells

    def result(self, label: str, totals: Totals) -> Integers:
        assert totals.counts is not None
        return narrowed(totals.counts.cells[1:])

    def check(self, value: Integers, sums: Any) -> None:
        for cells, limits in zip(value, self._binning.score_limits, strict=True):
            if np.any(np.abs(cells) > np.abs(limits).max() * sums.crosstabs):
                raise ValueError("its target's sums disagree with its cross-tabs")
            self._require_margins(cells)
