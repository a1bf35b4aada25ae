"""Moment-weighted features, from which local moments are read (Takhanov, section 4.1)."""

from __future__ import annotations

import numpy as np
from pydantic import Field, PositiveFloat

from sketchcore.arrays import Complexes, Floats
from sketchcore.records import Record
from sketchcore.sketching.frequencies import Frequencies


class LocalFeatures(Record):
    """Sums of g(u)·exp(−iω·u) for g = 1, then each u_k, then each u_k², up to some order."""

    bandwidths: tuple[PositiveFloat, ...] = Field(min_length=1, max_length=3)
    frequencies: Frequencies

    @classmethod
    def draw(
        cls, bandwidths: tuple[float, ...], size: int, width: int, rng: np.random.Generator
    ) -> LocalFeatures:
        base = rng.standard_normal((size, width)) / min(bandwidths)
        return cls(bandwidths=bandwidths, frequencies=Frequencies.of(base))

    @property
    def shape(self) -> tuple[int, int]:
        return 1 + (len(self.bandwidths) - 1) * self.frequencies.width, self.frequencies.size

    def sum_features(self, points: Floats) -> Complexes:
        """Sum over points given as coordinates x rows."""
        sums = np.zeros(self.shape, np.complex128)
        for start in range(0, points.shape[1], 512):
            tile = points[:, start : start + 512]
            powers = [tile**order for order in range(1, len(self.bandwidths))]
            weights = np.concatenate([np.ones((1, tile.shape[1])), *powers])
            phases = tile.T @ self.frequencies.matrix.T
            sums += weights @ np.cos(phases) - 1j * (weights @ np.sin(phases))
        return sums
