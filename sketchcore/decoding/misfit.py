"""The compiled error of a mixture's features, with its gradient.

A feature's frequency is α ± β, so its phase needs only the sines of α·μ and β·μ, and its variance
is |Fᵀα|² + |Fᵀβ|² ± 2 Fᵀα·Fᵀβ for a covariance F Fᵀ. Vectors run across the components.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sketchcore.arrays import Complexes, Floats
from sketchcore.sketching import compiled
from sketchcore.sketching import vectors as v

# The planes of `waves` and of `slopes`.
COSINE, SINE, HALF_VARIANCE = range(3)
BY_PHASE, BY_LOG_HEIGHT = range(2)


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
        self._aims = np.ascontiguousarray(aims.transpose(1, 3, 4, 2, 0), np.float32)

    @staticmethod
    def across(values: Floats) -> Floats:
        """Return an array in float32, with its components last and padded to whole vectors."""
        padded = np.zeros((*values.shape[1:], len(values) + -len(values) % v.SINGLES), np.float32)
        padded[..., : len(values)] = values.transpose(*range(1, values.ndim), 0)
        return padded

    def __call__(
        self, weights: Floats, means: Floats, factors: Floats
    ) -> tuple[float, Floats, Floats, Floats]:
        """Return the error, and for each component its gradients divided by its weight.

        The arrays are as `across` makes them. The first gradient is in the weight's logarithm.
        """
        base, (rank, inner, lanes) = self._base, factors.shape
        phases = base @ means
        loadings = (base @ factors.reshape(rank, -1)).reshape(len(base), inner, lanes)
        waves = np.empty((3, *phases.shape), np.float32)
        np.cos(phases, out=waves[COSINE])
        np.sin(phases, out=waves[SINE])
        np.einsum("aik,aik->ak", loadings, loadings, out=waves[HALF_VARIANCE])
        waves[HALF_VARIANCE] /= 2
        slopes, by_loading = np.zeros_like(waves[:2]), np.zeros_like(loadings)
        terms = np.empty((4, lanes), np.float32)
        error = _add_slopes(self._aims, weights[None], waves, loadings, terms, slopes, by_loading)
        by_loading -= slopes[BY_LOG_HEIGHT, :, None] * loadings
        by_factor = (base.T @ by_loading.reshape(len(base), -1)).reshape(factors.shape)
        # Each feature has added its slope to both of its base frequencies.
        return error, slopes[BY_LOG_HEIGHT].sum(axis=0) / 2, base.T @ slopes[BY_PHASE], by_factor


@compiled(_nrt=False, forceinline=True)
def _exp(x: Any) -> Any:
    """Return exp(x) for x ≤ 0, within 10⁻⁶. The floor keeps float32 out of the slow subnormals."""
    x = v.greater(x, -25.0) * (1 / 32)
    x = v.fma(v.fma(v.fma(v.fma(x, 1 / 24, 1 / 6), x, 0.5), x, 1.0), x, 1.0)
    for _ in range(5):
        x = x * x
    return x


@compiled(_nrt=False)
def _add_slopes(
    aims: Floats,
    weights: Floats,
    waves: Floats,
    loadings: Floats,
    terms: Floats,
    slopes: Floats,
    by_loading: Floats,
) -> float:
    """Return the error. A pair's residuals need no other pair's, so one pass gives its slopes."""
    bands, lefts, rights = aims.shape[:3]
    cosines, sines, halves = waves[COSINE], waves[SINE], waves[HALF_VARIANCE]
    by_phase, by_height = slopes[BY_PHASE], slopes[BY_LOG_HEIGHT]
    inner, lanes = loadings.shape[1:]
    error = 0.0
    for band, i, j in np.ndindex(bands, lefts, rights):
        a, b = band * (lefts + rights) + i, band * (lefts + rights) + lefts + j
        left, right, by_left, by_right = loadings[a], loadings[b], by_loading[a], by_loading[b]
        plus_cos = plus_sin = minus_cos = minus_sin = v.zeros(terms)
        for k in range(0, lanes, v.SINGLES):
            cross = v.zeros(terms)
            for at in range(inner):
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
            v.add_to(by_phase, a, k, plus + minus)
            v.add_to(by_phase, b, k, plus - minus)
            for at in range(inner):
                v.store(by_left, at, k, v.fma(v.load(right, at, k), cross, v.load(by_left, at, k)))
                v.store(by_right, at, k, v.fma(v.load(left, at, k), cross, v.load(by_right, at, k)))
    return error


@compiled(_nrt=False, forceinline=True)
def _pull(aim: Floats, cosine: float, sine: float) -> tuple[float, float, float]:
    """Return one feature's error, and its slopes in the mean cosine and sine."""
    x, y = aim[3] * cosine - aim[0], aim[3] * sine - aim[1]
    pull = (aim[2] + aim[2]) * aim[3]
    return aim[2] * (x * x + y * y), pull * x, pull * y
