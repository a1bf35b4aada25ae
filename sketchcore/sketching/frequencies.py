"""The frequencies of a spec: how they are drawn, stored and summed over points."""

from __future__ import annotations

import base64
import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from sketchcore.arrays import Complexes, Floats, Integers
from sketchcore.errors import SpecError
from sketchcore.records import Record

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

    def spread(self, coordinates: Integers, width: int) -> Frequencies:
        """Return these frequencies on some of `width` coordinates, and zero on the others."""
        base = np.zeros((len(self.base), width), np.float32)
        base[:, coordinates] = self.base
        if self.width < min(width, MAX_RANK + 1):
            # Any frequencies near the drawn ones serve as well, and short ones compress.
            base.view(np.uint32)[:] &= 0xFFFF0000
        return Frequencies.of(base.astype(np.float64) * math.tau, self.bands)

    def on(self, coordinates: Integers) -> Frequencies:
        """Return the components on some coordinates, to the bit."""
        return self.with_base(self.base[:, coordinates])

    def with_base(self, base: Floats) -> Frequencies:
        turns = base64.b64encode(base.astype("<f4").tobytes()).decode()
        return Frequencies(width=base.shape[1], bands=self.bands, turns=turns)

    def scaled(self, factor: float) -> Frequencies:
        return Frequencies.of(self.base.astype(np.float64) * math.tau * factor, self.bands)


def features_of_products(products: Floats) -> Complexes:
    """Apply the angle-sum identities to each band's [cos; sin] [cos; sin]ᵀ."""
    side = products.shape[1] // 2
    cc, cs = products[:, :side, :side], products[:, :side, side:]
    sc, ss = products[:, side:, :side], products[:, side:, side:]
    features = np.empty((len(products), 2, side, side), np.complex128)
    features.real[:, 0], features.imag[:, 0] = cc - ss, -sc - cs
    features.real[:, 1], features.imag[:, 1] = cc + ss, cs - sc
    return features.ravel()


# Format 2 takes paired waves as whole numbers: "whole waves". A phase is rounded to a part of a
# turn, and its cosine is an odd quintic in 16-bit fixed point, fitted to have no bias at its peak.
TURN = 2**16
QUINTIC = (-12854, 21020, -9396)
WHOLE_AMPLITUDE = 4092.8741
# A wave is within 3.4e-4 of its place on the circle, and a feature is a product of two.
WHOLE_ERROR = 7e-4


def whole_waves(angles: Integers) -> tuple[Integers, Integers]:
    """Return the cosines and sines that the kernel gives, for angles in parts of a `TURN`."""

    def times(a: Integers, b: Integers | int) -> Integers:
        return np.asarray((a * b + 2**14) >> 15)

    phases = np.array([angles, angles - TURN // 4], np.int64)
    x = np.abs((phases + TURN // 2) % TURN - TURN // 2) - TURN // 4
    square = times(x, x)
    cosines, sines = times(times(times(square, QUINTIC[2]) + QUINTIC[1], square) + QUINTIC[0], x)
    return cosines, sines


# Features cannot resolve more directions than this; the exact moments describe the rest.
MAX_RANK = 24
SHELL_SIZE = 288
SHELL_RADII = (0.15, 6.0)

Directions = Callable[[int, np.random.Generator], Floats]


def main_frequencies(
    size: int, width: int, known: Floats | None, rng: np.random.Generator
) -> Frequencies:
    """Draw at least `size` frequencies, given the standardised covariance where it is `known`."""
    covariance = np.eye(width) if known is None else known + 1e-6 * np.eye(width)
    variances, axes = np.linalg.eigh(covariance)
    if width > MAX_RANK:
        if known is not None:
            variances, axes = variances[-MAX_RANK:], axes[:, -MAX_RANK:]
        even = _along(axes, variances)
        return _draw(size, _radii(variances), [even], even, rng)
    diagonal = np.diag(covariance)
    even = _along(np.eye(width), diagonal)
    # Every other band leans towards the thin directions, on which likelihoods depend.
    leaning = _along(axes, variances, (variances + 0.01) ** -0.25)
    # Sums of two columns' frequencies show each column and pair sharply, where a projection
    # of many columns would be blurred.
    finest = partial(_columns, width, 0.8 / _typical(diagonal)) if width > 3 else even
    return _draw(size, _radii(diagonal), [even, leaning], finest, rng)


def shell_frequencies(width: int, rng: np.random.Generator) -> Frequencies:
    even = partial(_orthogonal, np.eye(width))
    return _draw(SHELL_SIZE, SHELL_RADII, [even], even, rng)


def _draw(
    size: int,
    radii: tuple[float, float],
    in_turn: Sequence[Directions],
    finest: Directions,
    rng: np.random.Generator,
) -> Frequencies:
    layouts = [(bands, math.ceil(math.sqrt(size / (2 * bands)))) for bands in range(4, 9)]
    bands, side = min(layouts, key=lambda layout: layout[0] * layout[1] ** 2)
    kinds = [*(in_turn[band % len(in_turn)] for band in range(bands - 1)), finest]
    # Equal lengths would repeat frequencies when there are few directions to choose from.
    lengths = np.exp(rng.uniform(-0.5, 0.5, (bands, 2 * side, 1)))
    lengths *= np.geomspace(*radii, bands)[:, None, None] / math.sqrt(2)
    base = lengths * np.array([kind(2 * side, rng) for kind in kinds])
    return Frequencies.of(np.concatenate(base), bands)


def _radii(variances: Floats) -> tuple[float, float]:
    """Return the lowest and highest band, in radians per standard deviation.

    Below the first, features only repeat the moments or, in few directions, each other. The more
    directions really vary, the more a projection blurs fine structure, and the sooner high
    frequencies see nothing.
    """
    rank = np.searchsorted(np.cumsum(np.sort(variances)[::-1]), 0.97 * variances.sum()) + 1
    lowest = max(min(1.2, 0.6 * rank**0.25), min(3, 5 / rank**1.1))
    return lowest, float(np.clip(32 / rank**0.7, 4.5, 24))


def _typical(variances: Floats) -> float:
    """Return the root mean variance, or 1 if nothing varied in the pilot."""
    return math.sqrt(variances.mean()) if variances.mean() > 1e-4 else 1.0


def _along(axes: Floats, variances: Floats, stretch: Floats | float = 1.0) -> Directions:
    """Return directions among stretched axes, whose phases have a mean variance of 1."""
    return partial(_orthogonal, axes * stretch / _typical(variances * stretch**2))


def _orthogonal(axes: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Draw unit combinations of the axes, orthogonal in runs."""
    rank = axes.shape[1]
    runs = [
        np.linalg.qr(rng.standard_normal((rank, min(rank, count))))[0].T
        for _ in range(0, count, rank)
    ]
    return np.asarray(np.concatenate(runs)[:count] @ axes.T)


def _columns(width: int, length: float, count: int, rng: np.random.Generator) -> Floats:
    """Draw directions along single columns, each in turn."""
    order = np.concatenate([rng.permutation(width) for _ in range(0, count, width)])
    return np.asarray(length * np.eye(width)[order[:count]])


# In more dimensions no point has rows near it, and densities leave the range of a float.
MAX_LOCAL_WIDTH = 16
BANDWIDTHS = (1e-3, 1e3)


class LocalFeatures(Record):
    """Sums of g(u)·exp(−iω·u) for g = 1, then each u_k, then each u_k², up to some order.

    Each order has a bandwidth τ, and the frequencies take turns to come from each N(0, I/τ²).
    """

    bandwidths: tuple[Annotated[float, Field(ge=BANDWIDTHS[0], le=BANDWIDTHS[1])], ...] = Field(
        min_length=1, max_length=3
    )
    frequencies: Frequencies
    coordinates: tuple[Annotated[int, Field(ge=0)], ...] | None = Field(
        default=None, description="Those of the encoding that u holds; by default all."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(self.positions) != self.frequencies.width:
            raise ValueError("the frequencies of the local moments do not match their coordinates")
        if self.frequencies.bands or self.frequencies.width > MAX_LOCAL_WIDTH:
            raise ValueError(
                f"local moments need independent frequencies, at most {MAX_LOCAL_WIDTH} wide"
            )
        return self

    @classmethod
    def draw(
        cls, bandwidths: tuple[float, ...], size: int, at: Integers, rng: np.random.Generator
    ) -> LocalFeatures:
        if (width := len(at)) > MAX_LOCAL_WIDTH:
            raise SpecError(
                f"Local moments work with at most {MAX_LOCAL_WIDTH} coordinates, and this spec has "
                f"{width}. Choose fewer columns."
            )
        if not BANDWIDTHS[0] <= min(bandwidths) <= max(bandwidths) <= BANDWIDTHS[1]:
            raise SpecError(
                "The bandwidths of local moments are in standard deviations. Give each between "
                f"{BANDWIDTHS[0]:g} and {BANDWIDTHS[1]:g}."
            )
        base = rng.standard_normal((size, width)) / np.resize(bandwidths, (size, 1))
        return cls(bandwidths=bandwidths, frequencies=Frequencies.of(base), coordinates=at.tolist())

    @property
    def positions(self) -> Integers:
        return np.array(self.coordinates or range(self.frequencies.width))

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
