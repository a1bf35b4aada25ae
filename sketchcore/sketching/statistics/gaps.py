"""Each number's sum of squares over the rows that lack another, for exact correlations."""

from __future__ import annotations

from typing import Any

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.sketching.spec import Spec
from sketchcore.sketching.statistics.base import Batch, Statistic, StoredGroup, Totals
from sketchcore.sketching.zipped_zarr import GroupReader
from sketchcore.threads import single_threaded_blas


class GapStatistic(Statistic[Floats]):
    """Entry (i, j) sums the square of the standardised number i where the number j is missing."""

    name = "gap_squares"
    optional = True

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._shape = (len(spec.encoding.numbers),) * 2
        self._sums: dict[str, Floats] = {}

    @staticmethod
    def is_kept(spec: Spec) -> bool:
        return spec.version > 2 and spec.encoding.imputes and len(spec.encoding.numbers) > 1

    def add(self, batch: Batch) -> None:
        encoding, at = self.spec.encoding, self.spec.encoding.measured
        for label, members in batch.by_group(batch.gaps) if len(batch.gaps) else ():
            points = batch.points(members)
            squares = ((points[:, at] - encoding.centre[at]) / encoding.scale[at]) ** 2
            with single_threaded_blas():
                self._sums[label] = squares.T @ points[:, at + 1] + self._sums.get(label, 0)

    def result(self, label: str, totals: Totals) -> Floats:
        return self._sums.get(label, np.zeros(self._shape))

    def arrays(self, value: Floats, group: StoredGroup) -> dict[str, list[Floats]]:
        return {self.name: [value]}

    def read(self, file: GroupReader, group: StoredGroup) -> Floats:
        return file.next_row(self.name, self._shape, np.float64)

    def check(self, value: Floats, sums: Any) -> None:
        at, moments = self.spec.encoding.measured, sums.moments
        squares = np.diag(moments.scatter)[at] + moments.count * moments.mean[at] ** 2
        if value.min() < 0 or (not sums.noise and np.any(1.001 * squares + 1e-9 < value.T)):
            raise ValueError("its sums over the rows with gaps are ones that no rows could give")
