"""Each column on its own, in the table's units, over the values that are present."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching.spec import Spec
from sketchcore.sketching.statistics.base import (
    Statistic,
    StoredGroup,
    Totals,
)
from sketchcore.sketching.statistics.crosstabs import CrossTabStatistic, narrowed
from sketchcore.sketching.statistics.extremes import RangeStatistic
from sketchcore.sketching.zipped_zarr import GroupReader

if TYPE_CHECKING:
    from sketchcore.sketching.statistics.counters import CountedCells

_LARGEST = float(np.finfo(np.float64).max)


@dataclass(frozen=True, eq=False)
class Profile:
    """The histograms of some rows, and the figures of each of their numeric columns.

    The scatter of values too large to square is the largest float. `extent` and `offsets` can show
    real values, so they are None unless the spec has extremes.
    """

    histograms: Integers  # Laid out as in `Binning`.
    counts: Floats
    mean: Floats
    scatter: Floats
    extent: Floats | None  # The lowest and highest values. With none, the lowest is the higher.
    offsets: Floats | None  # For each fine bin, the sum of value − `Binning.origins`.

    def __add__(self, other: Profile) -> Profile:
        counts = self.counts + other.counts
        share = other.counts / np.maximum(counts, 1)
        extent = offsets = None
        with np.errstate(over="ignore", invalid="ignore"):
            gap = other.mean - self.mean
            mean = self.mean + gap * share
            scatter = self.scatter + other.scatter + gap * share * self.counts * gap
            if self.offsets is not None and other.offsets is not None:
                offsets = _bounded(self.offsets + other.offsets)
        if self.extent is not None and other.extent is not None:
            extent = RangeStatistic.merge(self.extent, other.extent)
        histograms = CrossTabStatistic.merge(self.histograms, other.histograms)
        return Profile(histograms, counts, *_finite(mean, scatter), extent, offsets)


def _finite(mean: Floats, scatter: Floats) -> tuple[Floats, Floats]:
    return _bounded(mean), _bounded(scatter, _LARGEST)


def _bounded(values: Floats, nan: float = 0.0) -> Floats:
    return values if np.isfinite(values).all() else np.nan_to_num(values, nan=nan)


class ProfileStatistic(Statistic[Profile]):
    """The moments cover complete rows, filled in and on a log scale. These do none of that."""

    name = "profile"
    optional = True

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        assert spec.binning is not None
        self._binning = spec.binning

    @staticmethod
    def is_kept(spec: Spec) -> bool:
        return spec.crosstabs is not None

    def result(self, label: str, totals: Totals) -> Profile:
        assert totals.counts is not None
        return self.of(totals.counts)

    def of(self, totals: CountedCells) -> Profile:
        starts = self._binning.starts
        counts, mean, scatter, *extent = totals.figures.T.copy()
        offsets = np.nan_to_num(totals.offsets)
        offsets[starts[1:] - 1] = 0
        extremes = (np.array(extent), offsets) if self.spec.extremes else (None, None)
        histograms = narrowed(totals.cells[0, : starts[-1]])
        return Profile(histograms, counts, *_finite(mean, scatter), *extremes)

    def arrays(
        self, value: Profile, group: StoredGroup | None = None
    ) -> dict[str, list[NDArray[Any]]]:
        figures = [value.mean, value.scatter]
        if value.extent is not None and value.offsets is not None:
            figures += [*value.extent, value.offsets]
        # A group's histograms are in its cross-tabs. Skipped rows have no group.
        histograms = [] if group else [value.histograms]
        return {"histograms": histograms, "profile": [np.concatenate(figures)]}

    def nbytes(self, value: Profile) -> int:
        return sum(field.nbytes for field in vars(value).values() if field is not None)

    def read(self, file: GroupReader, group: StoredGroup | None = None) -> Profile:
        binning, width = self._binning, len(self._binning.numbers)
        if group and group.crosstabs is not None:
            histograms = narrowed(group.crosstabs[: binning.starts[-1]])
        else:
            histograms = narrowed(file.next_integers("histograms", binning.starts[-1]))
        counts = [binning.histogram(histograms, at)[:-1].sum(dtype=float) for at in binning.numbers]
        length = 4 * width + len(histograms) if self.spec.extremes else 2 * width
        stored = file.next_row("profile", (length,), np.float64)
        mean, scatter, extent, offsets = np.split(stored, [width, 2 * width, 4 * width])
        extremes = (extent.reshape(2, width), offsets) if self.spec.extremes else (None, None)
        return Profile(histograms, np.array(counts), mean, scatter, *extremes)

    def check(self, value: Profile, sums: Any) -> None:
        self.rows_in(value)

    def rows_in(self, value: Profile) -> int:
        """Return how many rows a profile covers. Raise ValueError if no rows could give it."""
        totals = np.add.reduceat(value.histograms, self._binning.starts[:-1], dtype=np.float64)
        possible = value.histograms.min() >= 0 and not np.ptp(totals) and np.all(value.scatter >= 0)
        if value.extent is not None:
            low, mean, high = np.array([value.extent[0], value.mean, value.extent[1]]) / 4
            slack = 1e-9 * (np.abs(low) + np.abs(high))
            inside = (low - slack <= mean) & (mean <= high + slack)
            possible &= np.all(inside | (value.counts == 0) | (value.scatter == _LARGEST))
        if not possible:
            raise ValueError("a column's own figures are ones that no rows could give")
        return int(totals[0])
