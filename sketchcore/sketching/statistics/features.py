"""Sums of Fourier features: plain, and weighted by moments (Takhanov, section 4.1)."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from sketchcore.arrays import Complexes, Floats, Integers
from sketchcore.sketching.frequencies import LocalFeatures
from sketchcore.sketching.noise import Noise
from sketchcore.sketching.spec import Spec
from sketchcore.sketching.statistics.base import (
    Batch,
    GroupHeader,
    ReleasedSum,
    Statistic,
)
from sketchcore.sketching.zipped_zarr import GroupReader
from sketchcore.tables import Block
from sketchcore.threads import single_threaded_blas

if TYPE_CHECKING:
    from sketchcore.sketching.kernel.accumulators import KernelAccumulator

TILE = 128
# A private release looks its cosines and sines up, as whole numbers.
AMPLITUDE = 2**15 - 1
_RADIANS = np.arange(2**14) * math.tau / 2**14
CIRCLE = np.rint(AMPLITUDE * np.column_stack([np.cos(_RADIANS), np.sin(_RADIANS)])).astype(np.int16)
LARGEST_SQUARE = int((CIRCLE.astype(np.int64) ** 2).sum(axis=1).max())


class FeatureStatistic(Statistic[Complexes]):
    """The sum of exp(−iω·u) for each of the spec's frequencies."""

    name = "features"

    def result(self, label: str, kernel: KernelAccumulator) -> Complexes:
        return kernel.features

    def arrays(self, value: Complexes, noise: Noise) -> dict[str, list[Complexes]]:
        return {"features": [value.astype(self._stored_type)]}

    def read(self, file: GroupReader, group: GroupHeader) -> Complexes:
        return file.next_row("features", (self.spec.size,), self._stored_type).astype(np.complex128)

    @property
    def _stored_type(self) -> type:
        # The kernel works in float32, so the narrower type loses nothing that it knew.
        return np.complex128 if self.spec.version == 1 else np.complex64

    def check(self, value: Complexes, sums: Any) -> None:
        slack = 10 * (math.sqrt(sums.noise.features) + math.sqrt(sums.noise.count))
        if np.abs(value).max() > sums.count * 1.0001 + slack:
            raise ValueError("a mean feature is above 1 in modulus, which no rows could give")

    def released(self) -> list[ReleasedSum]:
        size, sensitivity = self.spec.size, self.spec.size * LARGEST_SQUARE**self._factors
        unit = 1 / AMPLITUDE**self._factors
        return [ReleasedSum("features", 2 * size, sensitivity, share=0.65, unit=unit)]

    def integer_sums(self, block: Block, points: Floats) -> list[Integers]:
        from sketchcore.sketching.kernel.integers import sum_features

        return [sum_features(self.spec.frequencies, points, CIRCLE)]

    def from_noisy(self, sums: Mapping[str, Integers], noise: Noise) -> Complexes:
        return np.asarray(sums["features"] / AMPLITUDE**self._factors).view(np.complex128)

    @property
    def _factors(self) -> int:
        """A paired feature is a product of two waves."""
        return 2 if self.spec.frequencies.bands else 1


class LocalStatistic(Statistic[Complexes]):
    """The sums that `LocalFeatures` describes, from which local moments are read."""

    name = "local"

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        assert spec.local is not None
        self._layout = spec.local
        self._sums: dict[str, Complexes] = {}

    @staticmethod
    def is_kept(spec: Spec) -> bool:
        return spec.local is not None

    def add(self, batch: Batch) -> None:
        spec = self.spec
        with single_threaded_blas():
            for label, members in batch.kept:
                points = np.ascontiguousarray(
                    ((batch.points[members] - spec.centre) / spec.scale).T
                )
                self._sums[label] = local_features(self._layout, points) + self._sums.get(label, 0)

    def result(self, label: str, kernel: KernelAccumulator) -> Complexes:
        return self._sums[label]

    def arrays(self, value: Complexes, noise: Noise) -> dict[str, list[Complexes]]:
        return {"local": [value]}

    def read(self, file: GroupReader, group: GroupHeader) -> Complexes:
        return file.next_row("local", self._layout.shape, np.complex128)

    def objection(self) -> str:
        return "it keeps local moments, which a release does not cover. Make it without them"


def local_features(layout: LocalFeatures, points: Floats) -> Complexes:
    """Sum over points given as coordinates x rows."""
    sums, base = np.zeros(layout.shape, np.complex128), layout.frequencies.base
    for start in range(0, points.shape[1], TILE):
        tile = points[:, start : start + TILE]
        powers = [tile**order for order in range(1, len(layout.bandwidths))]
        weights = np.concatenate([np.ones((1, tile.shape[1])), *powers])
        # Scaling each moment keeps far rows within float32.
        largest = np.abs(weights).max(axis=1, keepdims=True) + 1e-300
        narrow = (weights / largest).astype(np.float32)
        phases = tile.T.clip(-1e15, 1e15).astype(np.float32) @ base.T
        phases -= np.rint(phases)
        phases *= np.float32(math.tau)
        sums.real += largest * (narrow @ np.cos(phases))
        sums.imag -= largest * (narrow @ np.sin(phases))
    return sums
