"""The exact count, mean and scatter of a group's rows."""

from __future__ import annotations

from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sketchcore.arrays import Flags
from sketchcore.sketching.moments import Moments
from sketchcore.sketching.statistics.base import (
    Statistic,
    StoredGroup,
    Totals,
)
from sketchcore.sketching.zipped_zarr import GroupReader
from sketchcore.threads import single_threaded_blas

_THREADED_FROM = 32  # OpenBLAS factors a smaller matrix on one thread.


class MomentStatistic(Statistic[Moments]):
    name = "moments"

    def result(self, label: str, totals: Totals) -> Moments:
        return totals.kernel.moments

    def header(self, value: Moments) -> dict[str, Any]:
        return {"count": value.count}

    def arrays(self, value: Moments, group: StoredGroup) -> dict[str, list[NDArray[Any]]]:
        return self.rows_of(value, exact=not group.header.noise)

    def rows_of(self, value: Moments, *, exact: bool) -> dict[str, list[NDArray[Any]]]:
        counted = self._counted[exact]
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
        if (counted := self._counted[exact]).any():
            counts = file.next_integers("indicator_counts", int(counted.sum()))
            with np.errstate(over="ignore"):  # `check` refuses such a mean.
                scatter[counted] = counts - (count * np.outer(mean, mean))[counted]
        return Moments(count, mean, scatter + np.triu(scatter, 1).T)

    @cached_property
    def _counted(self) -> dict[bool, Flags]:
        """The entries that a file of exact sums stores as counts, which compress far better."""
        is_indicator = np.ones(len(self._upper), bool)
        is_indicator[self.spec.encoding.measured] = False
        counted = self._upper & np.outer(is_indicator, is_indicator)
        return {True: counted, False: np.zeros_like(counted)}

    def check(self, value: Moments, sums: Any) -> None:
        covariance = value.covariance
        if max(np.abs(value.mean).max(), np.sqrt(np.abs(covariance).max())) > 1e141:
            raise ValueError("its moments are too large to merge")
        if sums.noise:
            return
        spread = np.sqrt(np.abs(np.diag(covariance))) + 1e-9 * np.abs(value.mean) + 1e-100
        correlation = covariance / np.outer(spread, spread)
        is_wide = len(spread) >= _THREADED_FROM
        try:
            # On a busy machine, BLAS's threads wait for each other 100 times as long as this takes.
            with single_threaded_blas(numpy_only=True) if is_wide else nullcontext():
                np.linalg.cholesky(correlation + 1e-4 * np.eye(len(spread)))
        except np.linalg.LinAlgError:
            raise ValueError("its covariance is one that no rows could give") from None

    def nbytes(self, value: Moments) -> int:
        return value.mean.nbytes + value.scatter.nbytes

    @cached_property
    def _upper(self) -> Flags:
        return ~np.tri(len(self.spec.encoding.names), k=-1, dtype=bool)
