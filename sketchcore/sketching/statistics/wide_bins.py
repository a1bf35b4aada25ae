"""Bins that hold rows from before an extension split them, and so stand for several."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sketchcore.sketching.spec import Spec
from sketchcore.sketching.statistics.base import Statistic, StoredGroup, Totals
from sketchcore.sketching.zipped_zarr import GroupReader

# For a column's position and one of its fine bins, the first and last bin that its rows may be in.
WideBins = Mapping[tuple[int, int], tuple[int, int]]


class WideBinStatistic(Statistic[WideBins]):
    name = "wide_bins"

    @staticmethod
    def is_kept(spec: Spec) -> bool:
        return bool(spec.lineage)

    def result(self, label: str, totals: Totals) -> WideBins:
        return {}

    @staticmethod
    def merge(first: WideBins, second: WideBins) -> WideBins:
        merged = dict(first)
        for key, (low, high) in second.items():
            ours = merged.get(key, (low, high))
            merged[key] = min(ours[0], low), max(ours[1], high)
        return merged

    def header(self, value: WideBins) -> dict[str, Any]:
        return {self.name: sorted((*key, *ends) for key, ends in value.items()) or None}

    def arrays(self, value: WideBins, group: StoredGroup) -> dict[str, Any]:
        return {}

    def read(self, file: GroupReader, group: StoredGroup) -> WideBins:
        return {(at, own): (low, high) for at, own, low, high in group.header.wide_bins or ()}

    def check(self, value: WideBins, sums: Any) -> None:
        coarse = self.spec.bins.coarse
        for (at, own), (low, high) in value.items():
            if not (0 <= at < len(coarse) and 0 <= low <= own <= high < len(coarse[at]) - 1):
                raise ValueError("a wide bin is not among its spec's bins")

    def nbytes(self, value: WideBins) -> int:
        return 200 * len(value)
