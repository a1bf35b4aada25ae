"""Drawing paired frequencies, in bands from coarse to fine."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.sketching.frequencies import Frequencies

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
    own = np.diag(covariance)
    even = _along(np.eye(width), own)
    # Every other band leans towards the thin directions, on which likelihoods depend.
    leaning = _along(axes, variances, (variances + 0.01) ** -0.25)
    # Sums of two columns' frequencies show each column and pair sharply, where a projection
    # of many columns would be blurred.
    finest = partial(_columns, width, 0.8 / _typical(own)) if width > 3 else even
    return _draw(size, _radii(own), [even, leaning], finest, rng)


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
