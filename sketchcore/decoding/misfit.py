"""The compiled error of a mixture's features, with its gradient.

A feature's frequency is α ± β, so its phase needs only the sines of α·μ and β·μ, and its variance
is |Fᵀα|² + |Fᵀβ|² ± 2 Fᵀα·Fᵀβ for a covariance F Fᵀ. Vectors run across the components.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sketchcore.arrays import Complexes, Floats, aligned_empty
from sketchcore.sketching import LEAN, compiled, inner
from sketchcore.sketching import vectors as v

# The planes of `waves`, which has a row for each base frequency.
COSINE, SINE, HALF_VARIANCE, BY_LOG_HEIGHT = range(4)


class FeatureMisfit:
    """Σ weight · |envelope · feature − wanted|² over one set of frequencies.

    `base` holds the base frequencies in radians, and the other arrays have an entry for a feature.
    """

    def __init__(
        self, base: Floats, bands: int | None, wanted: Complexes, weights: Floats, envelope: Floats
    ) -> None:
        aims = np.array([wanted.real, -wanted.imag, weights, envelope])
        if bands:
            side = len(base) // (2 * bands)
            aims = aims.reshape(4, bands, 2, side, side)
        else:  # Unpaired frequencies are one band with β = 0, whose differences count for nothing.
            base = np.vstack([base, np.zeros(base.shape[1])])
            aims = np.stack([aims, 0 * aims], axis=1)[:, None, :, :, None]
        self._base = base.astype(np.float32)
        self._room: list[Floats] = []
        self._aims = np.ascontiguousarray(aims.transpose(1, 3, 4, 2, 0), np.float32)

    def __call__(self, weights: Floats, shapes: Floats) -> tuple[float, Floats, Floats]:
        """Return the error, its gradient in the weights, and that in each shape over its weight.

        The arrays are as `Mixture.across` makes them. The next call overwrites the first gradient.
        """
        base, lanes = self._base, len(weights)
        if not self._room or self._room[0].shape[1:] != shapes.shape[1:]:
            across = len(base), *shapes.shape[1:]
            sizes = across, across, (4, len(base), lanes), (5, lanes)
            self._room = [aligned_empty(size) for size in sizes]
        loadings, slopes, waves, terms = self._room
        np.matmul(base, shapes.reshape(len(shapes), -1), out=loadings.reshape(len(base), -1))
        np.cos(loadings[:, 0], out=waves[COSINE])
        np.sin(loadings[:, 0], out=waves[SINE])
        slopes.fill(0)
        error = _add_slopes(self._aims, weights[None], waves, loadings, terms, slopes)
        return error, terms[4], (base.T @ slopes.reshape(len(base), -1)).reshape(shapes.shape)


@inner
def _exp(x: Any) -> Any:
    """Return exp(x) for x ≤ 0, within 10⁻⁶. The floor keeps float32 out of the slow subnormals."""
    x = v.greater(x, -25.0) * (1 / 32)
    x = v.fma(v.fma(v.fma(v.fma(x, 1 / 24, 1 / 6), x, 0.5), x, 1.0), x, 1.0)
    for _ in range(5):
        x = x * x
    return x


@compiled(**LEAN)
def _add_slopes(
    aims: Floats,
    weights: Floats,
    waves: Floats,
    loadings: Floats,
    terms: Floats,
    slopes: Floats,
) -> float:
    """Return the error. A pair's residuals need no other pair's, so one pass gives its slopes.

    A base frequency's first loading is its phase. The weights' gradient ends in `terms[4]`.
    """
    bands, lefts, rights = aims.shape[:3]
    cosines, sines = waves[COSINE], waves[SINE]
    halves, by_height = waves[HALF_VARIANCE], waves[BY_LOG_HEIGHT]
    rows, depth, lanes = loadings.shape
    for a in range(rows):
        for k in range(0, lanes, v.SINGLES):
            square = v.zeros(terms)
            v.store(by_height, a, k, square)
            v.store(terms, 4, k, square)
            for at in range(1, depth):
                square = v.fma(v.load(loadings[a], at, k), v.load(loadings[a], at, k), square)
            v.store(halves, a, k, square * 0.5)
    error = 0.0
    for band, i, j in np.ndindex(bands, lefts, rights):
        a, b = band * (lefts + rights) + i, band * (lefts + rights) + lefts + j
        left, right, by_left, by_right = loadings[a], loadings[b], slopes[a], slopes[b]
        plus_cos = plus_sin = minus_cos = minus_sin = v.zeros(terms)
        for k in range(0, lanes, v.SINGLES):
            cross = v.zeros(terms)
            for at in range(1, depth):
                cross = v.fma(v.load(left, at, k), v.load(right, at, k), cross)
            level = (v.load(halves, a, k) + v.load(halves, b, k)) * -1.0
            plus, minus = _exp(level - cross), _exp(level + cross)
            cos_a, sin_a = v.load(cosines, a, k), v.load(sines, a, k)
            cc, cs = cos_a * v.load(cosines, b, k), cos_a * v.load(sines, b, k)
            sc, ss = sin_a * v.load(cosines, b, k), sin_a * v.load(sines, b, k)
            v.store(terms, 0, k, plus * (cc - ss))
            v.store(terms, 1, k, plus * (sc + cs))
            v.store(terms, 2, k, minus * (cc + ss))
            v.store(terms, 3, k, minus * (sc - cs))
            weight = v.load(weights, 0, k)
            plus_cos = v.fma(v.load(terms, 0, k), weight, plus_cos)
            plus_sin = v.fma(v.load(terms, 1, k), weight, plus_sin)
            minus_cos = v.fma(v.load(terms, 2, k), weight, minus_cos)
            minus_sin = v.fma(v.load(terms, 3, k), weight, minus_sin)
        plus_error, plus_x, plus_y = _pull(
            aims[band, i, j, 0], v.total(plus_cos), v.total(plus_sin)
        )
        error += plus_error
        minus_error, minus_x, minus_y = _pull(
            aims[band, i, j, 1], v.total(minus_cos), v.total(minus_sin)
        )
        error += minus_error
        for k in range(0, lanes, v.SINGLES):
            plus_cos, plus_sin = v.load(terms, 0, k), v.load(terms, 1, k)
            minus_cos, minus_sin = v.load(terms, 2, k), v.load(terms, 3, k)
            plus = v.fma(plus_cos, plus_x, plus_sin * plus_y)
            minus = v.fma(minus_cos, minus_x, minus_sin * minus_y)
            v.add_to(by_height, a, k, plus + minus)
            v.add_to(by_height, b, k, plus + minus)
            cross = minus - plus
            plus = v.fma(plus_cos, plus_y, plus_sin * -plus_x)
            minus = v.fma(minus_cos, minus_y, minus_sin * -minus_x)
            v.add_to(by_left, 0, k, plus + minus)
            v.add_to(by_right, 0, k, plus - minus)
            for at in range(1, depth):
                v.store(by_left, at, k, v.fma(v.load(right, at, k), cross, v.load(by_left, at, k)))
                v.store(by_right, at, k, v.fma(v.load(left, at, k), cross, v.load(by_right, at, k)))
    for a in range(rows):
        for k in range(0, lanes, v.SINGLES):
            # Each feature has added its slope to both of its base frequencies.
            v.add_to(terms, 4, k, v.load(by_height, a, k) * 0.5)
            fall = v.load(by_height, a, k) * -1.0
            for at in range(1, depth):
                v.add_to(slopes[a], at, k, v.load(loadings[a], at, k) * fall)
    return error


@inner
def _pull(aim: Floats, cosine: float, sine: float) -> tuple[float, float, float]:
    """Return one feature's error, and its slopes in the mean cosine and sine."""
    x, y = aim[3] * cosine - aim[0], aim[3] * sine - aim[1]
    pull = (aim[2] + aim[2]) * aim[3]
    return aim[2] * (x * x + y * y), pull * x, pull * y
