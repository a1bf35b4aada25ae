"""Sums of Fourier features: plain, and weighted by moments (Takhanov, section 4.1)."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from sketchcore.arrays import Complexes, Floats, Integers
from sketchcore.sketching.frequencies import LocalFeatures
from sketchcore.sketching.noise import Noise
from sketchcore.sketching.spec import Spec
from sketchcore.sketching.statistics.base import (
    Batch,
    ReleasedSum,
    Statistic,
    StoredGroup,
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


def _step(count: int) -> float:
    """Return the power of two to which format 2 rounds sums: about the kernel's own error."""
    return 2.0 ** (count.bit_length() - 23)


def to_steps(features: Complexes, count: int) -> Integers:
    """Return the real and imaginary parts in turn, as whole steps."""
    parts = np.ascontiguousarray(features, np.complex128).view(np.float64)
    return np.rint(parts / _step(count)).astype(np.int64)


def from_steps(steps: Integers, count: int) -> Complexes:
    return np.asarray(steps * _step(count)).view(np.complex128)


class FeatureStatistic(Statistic[Complexes]):
    """The sum of exp(−iω·u) for each of the spec's frequencies."""

    name = "features"

    def result(self, label: str, kernel: KernelAccumulator) -> Complexes:
        return kernel.features

    def arrays(self, value: Complexes, group: StoredGroup) -> dict[str, list[NDArray[Any]]]:
        if self.spec.version == 1:
            return {"features": [value]}
        if group.header.noise:  # Noise can be any number of steps.
            return {"noisy_features": [value.astype(np.complex64)]}
        return {"features": [to_steps(value, group.header.count)]}

    def read(self, file: GroupReader, group: StoredGroup) -> Complexes:
        size = self.spec.size
        if self.spec.version == 1:
            return file.next_row("features", (size,), np.complex128).copy()
        if group.header.noise:
            return file.next_row("noisy_features", (size,), np.complex64).astype(np.complex128)
        return from_steps(file.next_integers("features", 2 * size), group.header.count)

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

    def arrays(self, value: Complexes, group: StoredGroup) -> dict[str, list[Complexes]]:
        return {"local": [value]}

    def read(self, file: GroupReader, group: StoredGroup) -> Complexes:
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
