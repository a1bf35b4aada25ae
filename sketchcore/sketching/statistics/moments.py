"""The exact count, mean and scatter of a group's rows."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.sketching.moments import Moments
from sketchcore.sketching.noise import Noise, standard_box
from sketchcore.sketching.statistics.base import (
    ReleasedSum,
    Statistic,
    StoredGroup,
    Totals,
)
from sketchcore.sketching.zipped_zarr import GroupReader
from sketchcore.tables import Block

# The length of the longest row on the grid of a private release.
GRID = 2**15
# In standard deviations. Long before this, the noise on the moments would drown them.
MAX_REACH = 1e6


class MomentStatistic(Statistic[Moments]):
    """A private release rounds each row to a grid within the spec's bounds."""

    name = "moments"

    def result(self, label: str, totals: Totals) -> Moments:
        return totals.kernel.moments

    def header(self, value: Moments) -> dict[str, Any]:
        return {"count": value.count}

    def arrays(self, value: Moments, group: StoredGroup) -> dict[str, list[NDArray[Any]]]:
        return self.rows_of(value, exact=not group.header.noise)

    def rows_of(self, value: Moments, *, exact: bool) -> dict[str, list[NDArray[Any]]]:
        counted = self._counted(exact=exact)
        counts = value.scatter + value.count * np.outer(value.mean, value.mean)
        return {
            "mean": [value.mean],
            "scatter": [np.where(counted, 0, value.scatter)[self._upper]],
            "indicator_counts": [np.rint(counts[counted]).astype(np.int64)]
            if counted.any()
            else [],
        }

    def read(self, file: GroupReader, group: StoredGroup) -> Moments:
        return self.read_counted(file, group.header.count, exact=not group.header.noise)

    def read_counted(self, file: GroupReader, count: int, *, exact: bool) -> Moments:
        width = len(self._upper)
        mean, scatter = file.next_row("mean", (width,), np.float64), np.zeros((width, width))
        scatter[self._upper] = file.next_row("scatter", (width * (width + 1) // 2,), np.float64)
        if (counted := self._counted(exact=exact)).any():
            counts = file.next_integers("indicator_counts", int(counted.sum()))
            with np.errstate(over="ignore"):  # `check` refuses such a mean.
                scatter[counted] = counts - (count * np.outer(mean, mean))[counted]
        return Moments(count, mean, scatter + np.triu(scatter, 1).T)

    def _counted(self, *, exact: bool) -> Flags:
        """Return the entries that a file stores as counts of rows, which compress far better."""
        is_indicator = np.full(len(self._upper), exact)
        is_indicator[self.spec.encoding.measured] = False
        return np.asarray(self._upper & np.outer(is_indicator, is_indicator))

    def check(self, value: Moments, sums: Any) -> None:
        if max(np.abs(value.mean).max(), np.sqrt(np.abs(value.covariance).max())) > 1e141:
            raise ValueError("its moments are too large to merge")
        if sums.noise:
            return
        spread = np.sqrt(np.abs(np.diag(value.covariance))) + 1e-9 * np.abs(value.mean) + 1e-100
        correlation = value.covariance / np.outer(spread, spread)
        try:
            np.linalg.cholesky(correlation + 1e-4 * np.eye(len(spread)))
        except np.linalg.LinAlgError:
            raise ValueError("its covariance is one that no rows could give") from None

    def nbytes(self, value: Moments) -> int:
        return value.mean.nbytes + value.scatter.nbytes

    def objection(self) -> str | None:
        box = standard_box(self.spec.encoding)
        if box is not None and np.abs(box).max() <= MAX_REACH:
            return None
        return (
            f"a column has no bounds within {MAX_REACH:,.0f} standard deviations of its centre. "
            "Declare narrower ranges, or mark its sentinels missing"
        )

    def released(self) -> list[ReleasedSum]:
        width, step = len(self._steps), float(self._steps.max())
        squared_length = int(self._per_column(self.limits**2).sum())
        return [
            ReleasedSum("count", 1, 1, share=0.03),
            ReleasedSum("first", width, squared_length, share=0.07, unit=step),
            ReleasedSum("second", width**2, squared_length**2, share=0.25, unit=step**2),
        ]

    def integer_sums(self, block: Block, points: Floats) -> list[Integers]:
        steps, limits = np.where(self._steps > 0, self._steps, 1)[:, None], self.limits[:, None]
        # Clipping once more, on the grid, makes the limits hold whatever was rounded before.
        grid = np.rint(points / steps).clip(-limits, limits)
        sums = [grid.shape[1]], grid.sum(axis=1), (grid @ grid.T).ravel()
        return [np.array(each, np.int64) for each in sums]

    def from_noisy(self, sums: Mapping[str, Integers], noise: Noise) -> Moments:
        steps, count = self._steps, int(sums["count"][0]) + noise.padding
        mean = sums["first"] * steps / count
        second = sums["second"].reshape(len(steps), -1) * np.outer(steps, steps)
        return Moments(count, mean, (second + second.T) / 2 - count * np.outer(mean, mean))

    @cached_property
    def limits(self) -> Floats:
        """How many grid steps each coordinate's reach is given.

        Steps in proportion to √reach minimise the summed variance of the noise on the moments.
        """
        length = self._per_column(self._reach).sum() or 1
        return np.asarray(np.maximum(1, np.floor(GRID * np.sqrt(self._reach / length))))

    @cached_property
    def _steps(self) -> Floats:
        """The size of each coordinate's grid step, in standardised units."""
        return self._reach / self.limits

    @cached_property
    def _reach(self) -> Floats:
        box = standard_box(self.spec.encoding)
        assert box is not None
        return np.asarray(np.abs(box).max(axis=0))

    @cached_property
    def _upper(self) -> Flags:
        return ~np.tri(len(self.spec.encoding.names), k=-1, dtype=bool)

    def _per_column(self, values: Floats) -> Floats:
        """Take each column's largest value: a row is non-zero in only one of its coordinates."""
        return np.array([values[span].max() for span in self.spec.encoding.spans.values()])
