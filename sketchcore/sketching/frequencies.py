"""The frequencies of a spec: how they are drawn, stored and summed over points."""

from __future__ import annotations

import base64
import math
from functools import cached_property
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from sketchcore.arrays import Complexes, Floats
from sketchcore.records import Record

if TYPE_CHECKING:
    from sketchcore.sketching.tally import Tallies

MAX_SIZE = 65_536

KernelName = Literal["gaussian", "laplace", "matern", "sliced"]


class Kernel(Record):
    """A named kernel on standardised coordinates (Vayer & Gribonval, 2021, section 2)."""

    name: KernelName
    bandwidth: float = Field(gt=0)
    nu: float | None = Field(default=None, gt=0, description="The smoothness, for Matérn.")
    mean_weight: float = Field(default=0.0, ge=0, description="β in κ(x, y) + β x·y.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.name == "matern") != (self.nu is not None):
            raise ValueError("nu goes with the matern kernel, and with no other")
        return self

    def draw(self, size: int, width: int, rng: np.random.Generator) -> Floats:
        """Draw independent frequencies from the kernel's spectral law."""
        draws = rng.standard_normal((size, width))
        if self.name == "laplace":
            draws /= np.abs(rng.standard_normal((size, 1)))
        elif self.name == "sliced":  # Of the one-dimensional Laplace kernel.
            draws *= rng.standard_cauchy((size, 1)) / np.linalg.norm(draws, axis=1, keepdims=True)
        elif self.nu is not None:
            draws /= np.sqrt(rng.chisquare(2 * self.nu, (size, 1)) / (2 * self.nu))
        return draws / self.bandwidth


class Frequencies(Record):
    """Base frequencies. With `bands`, the features are at their sums and differences.

    Each band then has a left set α and a right set β. Its features come in the order: every
    α_a + β_b, then every α_a − β_b, with b running fastest.
    """

    width: int = Field(ge=1)
    bands: int | None = Field(default=None, ge=1, le=64)
    turns: str = Field(description="Rows of little-endian float32, in cycles per unit, as base64.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not np.isfinite(self.base).all():
            raise ValueError("the frequencies are not finite")
        if not len(self.base) or (self.bands and len(self.base) % (2 * self.bands)):
            raise ValueError("the frequencies do not fill their bands")
        if self.size > MAX_SIZE:
            raise ValueError(f"there are more than {MAX_SIZE:,} frequencies")
        return self

    @classmethod
    def of(cls, base: Floats, bands: int | None = None) -> Frequencies:
        """Store base frequencies given in radians per unit."""
        turns = (base / math.tau).astype("<f4").tobytes()
        return cls(width=base.shape[1], bands=bands, turns=base64.b64encode(turns).decode())

    @cached_property
    def base(self) -> Floats:
        """The base frequencies in cycles per unit, as the kernel takes them."""
        stored = np.frombuffer(base64.b64decode(self.turns, validate=True), "<f4")
        return stored.astype(np.float32).reshape(-1, self.width)

    @property
    def size(self) -> int:
        """The number of complex features."""
        return len(self.base) ** 2 // (2 * self.bands) if self.bands else len(self.base)

    @cached_property
    def matrix(self) -> Floats:
        """Every frequency ω in radians per unit, size x width. Its feature is exp(−iω·u)."""
        base = self.base.astype(np.float64) * math.tau
        if not self.bands:
            return base
        sides = base.reshape(self.bands, 2, -1, self.width)
        left, right = sides[:, 0, :, None], sides[:, 1, None]
        return np.stack([left + right, left - right], axis=1).reshape(-1, self.width)

    def scaled(self, factor: float) -> Frequencies:
        return Frequencies.of(self.base.astype(np.float64) * math.tau * factor, self.bands)

    def tallies(self, centre: Floats | float = 0.0, scale: Floats | float = 1.0) -> Tallies:
        """Start summing over (row − centre) / scale. This is what first imports Numba."""
        from sketchcore.sketching.tally import Tallies

        return Tallies(self, centre, scale)


def features_of_products(products: Floats) -> Complexes:
    """Apply the angle-sum identities to each band's [cos; sin] [cos; sin]ᵀ."""
    side = products.shape[1] // 2
    cc, cs = products[:, :side, :side], products[:, :side, side:]
    sc, ss = products[:, side:, :side], products[:, side:, side:]
    features = np.empty((len(products), 2, side, side), np.complex128)
    features.real[:, 0], features.imag[:, 0] = cc - ss, -sc - cs
    features.real[:, 1], features.imag[:, 1] = cc + ss, cs - sc
    return features.ravel()
