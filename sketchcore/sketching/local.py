"""Moment-weighted features, from which local moments are read (Takhanov, section 4.1)."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from sketchcore.arrays import Complexes, Floats, Integers
from sketchcore.errors import SpecError
from sketchcore.records import Record
from sketchcore.sketching.frequencies import Frequencies

TILE = 128
# In more dimensions no point has rows near it, and densities leave the range of a float.
MAX_WIDTH = 16
BANDWIDTHS = (1e-3, 1e3)


class LocalFeatures(Record):
    """Sums of g(u)·exp(−iω·u) for g = 1, then each u_k, then each u_k², up to some order.

    Each order has a bandwidth τ, and the frequencies take turns to come from each N(0, I/τ²).
    """

    bandwidths: tuple[Annotated[float, Field(ge=BANDWIDTHS[0], le=BANDWIDTHS[1])], ...] = Field(
        min_length=1, max_length=3
    )
    frequencies: Frequencies

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.frequencies.bands or self.frequencies.width > MAX_WIDTH:
            raise ValueError(
                f"local moments need independent frequencies, at most {MAX_WIDTH} wide"
            )
        return self

    @classmethod
    def draw(
        cls, bandwidths: tuple[float, ...], size: int, width: int, rng: np.random.Generator
    ) -> LocalFeatures:
        if width > MAX_WIDTH:
            raise SpecError(
                f"Local moments work with at most {MAX_WIDTH} coordinates, and this spec has "
                f"{width}. Choose fewer columns."
            )
        if not BANDWIDTHS[0] <= min(bandwidths) <= max(bandwidths) <= BANDWIDTHS[1]:
            raise SpecError(
                "The bandwidths of local moments are in standard deviations. Give each between "
                f"{BANDWIDTHS[0]:g} and {BANDWIDTHS[1]:g}."
            )
        base = rng.standard_normal((size, width)) / np.resize(bandwidths, (size, 1))
        return cls(bandwidths=bandwidths, frequencies=Frequencies.of(base))

    @property
    def orders(self) -> Integers:
        """The order of each moment."""
        return np.append(0, np.arange(1, len(self.bandwidths)).repeat(self.frequencies.width))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.orders), self.frequencies.size

    @cached_property
    def windows(self) -> Floats:
        """Each order's blur exp(−τ²‖ω‖²/2), orders x size."""
        squared_lengths = (self.frequencies.matrix**2).sum(axis=1)
        return np.asarray(np.exp(-np.outer(np.square(self.bandwidths), squared_lengths) / 2))

    @cached_property
    def quadrature(self) -> Floats:
        """Weights a for which Σ a·h(ω) estimates (2π)^−d ∫ h(ω) dω, by importance sampling."""
        counts = np.bincount(np.arange(self.frequencies.size) % len(self.bandwidths))
        heights = (math.tau * np.square(self.bandwidths)) ** (self.frequencies.width / 2)
        return np.asarray(1 / ((counts * heights) @ self.windows + 1e-150))

    def sum_features(self, points: Floats) -> Complexes:
        """Sum over points given as coordinates x rows."""
        sums, base = np.zeros(self.shape, np.complex128), self.frequencies.base
        for start in range(0, points.shape[1], TILE):
            tile = points[:, start : start + TILE]
            powers = [tile**order for order in range(1, len(self.bandwidths))]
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
