"""Sums of Fourier features: plain, and weighted by moments (Takhanov, section 4.1)."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sketchcore.arrays import Complexes, Floats, Integers
from sketchcore.sketching.frequencies import (
    TURN,
    WHOLE_AMPLITUDE,
    WHOLE_ERROR,
    LocalFeatures,
    whole_waves,
)
from sketchcore.sketching.noise import Noise
from sketchcore.sketching.spec import Spec
from sketchcore.sketching.statistics.base import (
    Batch,
    ReleasedSum,
    Statistic,
    StoredGroup,
    Totals,
)
from sketchcore.sketching.zipped_zarr import GroupReader
from sketchcore.tables import Block
from sketchcore.threads import single_threaded_blas

TILE = 128
# Where the waves are not whole already, a private release looks its cosines and sines up.
AMPLITUDE = 2**15 - 1
_RADIANS = np.arange(2**14) * math.tau / 2**14
CIRCLE = np.rint(AMPLITUDE * np.column_stack([np.cos(_RADIANS), np.sin(_RADIANS)])).astype(np.int16)
LARGEST_SQUARE = int((CIRCLE.astype(np.int64) ** 2).sum(axis=1).max())


def has_whole_waves(spec: Spec) -> bool:
    """Say whether the kernel takes a spec's main features as products of 16-bit integers."""
    return spec.version > 1 and bool(spec.frequencies.bands)


def feature_error(spec: Spec) -> float:
    """Return the most that whole waves move a row's feature, and so a mean of them; or 0."""
    return WHOLE_ERROR if has_whole_waves(spec) else 0.0


def _step(count: int) -> float:
    """Return the power of two to which a file rounds sums, so that files add up to 1e-6."""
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

    def result(self, label: str, totals: Totals) -> Complexes:
        return totals.kernel.features

    def arrays(self, value: Complexes, group: StoredGroup) -> dict[str, list[NDArray[Any]]]:
        if group.header.noise:  # Noise can be any number of steps.
            return {"noisy_features": [value.astype(np.complex64)]}
        return {"features": [to_steps(value, group.header.count)]}

    def read(self, file: GroupReader, group: StoredGroup) -> Complexes:
        size = self.spec.size
        if group.header.noise:
            return file.next_row("noisy_features", (size,), np.complex64).astype(np.complex128)
        return from_steps(file.next_integers("features", 2 * size), group.header.count)

    def check(self, value: Complexes, sums: Any) -> None:
        slack = 10 * (math.sqrt(sums.noise.features) + math.sqrt(sums.noise.count))
        if np.abs(value).max() > sums.count * (1.0001 + feature_error(self.spec)) + slack:
            raise ValueError("a mean feature is above 1 in modulus, which no rows could give")

    def released(self) -> list[ReleasedSum]:
        size, (largest_square, amplitude) = self.spec.size, self._wave
        sensitivity, unit = size * largest_square**self._factors, 1 / amplitude**self._factors
        return [ReleasedSum("features", 2 * size, sensitivity, share=0.65, unit=unit)]

    def integer_sums(self, block: Block, points: Floats) -> list[Integers]:
        from sketchcore.sketching.kernel.integers import sum_features, sum_whole_features

        if has_whole_waves(self.spec):
            return [sum_whole_features(self.spec.frequencies, points)]
        return [sum_features(self.spec.frequencies, points, CIRCLE)]

    def from_noisy(self, sums: Mapping[str, Integers], noise: Noise) -> Complexes:
        return np.asarray(sums["features"] / self._wave[1] ** self._factors).view(np.complex128)

    @cached_property
    def _wave(self) -> tuple[int, float]:
        """The largest cos² + sin² of a release's waves, and their amplitude."""
        if not has_whole_waves(self.spec):
            return LARGEST_SQUARE, AMPLITUDE
        return int(np.square(whole_waves(np.arange(TURN))).sum(axis=0).max()), WHOLE_AMPLITUDE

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
        encoding, at = self.spec.encoding, self._layout.positions
        # A row is near no point if it lacks a value, and none of its coordinates says so.
        names = [
            c.name for c in encoding.columns_at(at) if encoding.spans[c.name].stop - 1 not in at
        ]
        with single_threaded_blas():
            for label, members in batch.kept:
                rows = batch.points(members)
                rows = rows[np.ix_(~encoding.is_imputed(rows, names).any(axis=1), at)]
                points = np.ascontiguousarray(((rows - encoding.centre[at]) / encoding.scale[at]).T)
                self._sums[label] = local_features(self._layout, points) + self._sums.get(label, 0)

    def result(self, label: str, totals: Totals) -> Complexes:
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
