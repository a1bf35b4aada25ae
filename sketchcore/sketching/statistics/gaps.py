"""Each number's sum of squares over the rows that lack another, for exact correlations."""

from __future__ import annotations

from typing import Any

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.sketching.spec import Spec
from sketchcore.sketching.statistics.base import Statistic, StoredGroup, Totals
from sketchcore.sketching.zipped_zarr import GroupReader


class GapStatistic(Statistic[Floats]):
    """Entry (i, j) sums the square of the standardised number i where the number j is missing."""

    name = "gap_squares"
    optional = True

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._shape = (len(spec.encoding.numbers),) * 2

    @staticmethod
    def is_kept(spec: Spec) -> bool:
        return spec.version > 2 and spec.encoding.imputes and len(spec.encoding.numbers) > 1

    def result(self, label: str, totals: Totals) -> Floats:
        return totals.kernel.gap_squares

    def arrays(self, value: Floats, group: StoredGroup) -> dict[str, list[Floats]]:
        return {self.name: [value]}

    def read(self, file: GroupReader, group: StoredGroup) -> Floats:
        return file.next_row(self.name, self._shape, np.float64)

    def check(self, value: Floats, sums: Any) -> None:
        at, moments = self.spec.encoding.measured, sums.moments
        squares = np.diag(moments.scatter)[at] + moments.count * moments.mean[at] ** 2
        if value.min() < 0 or (not sums.noise and np.any(1.001 * squares + 1e-9 < value.T)):
            raise ValueError("its sums over the rows with gaps are ones that no rows could give")
