"""The compiled inner loops. Points are coordinates x rows, so that loops run along rows."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from sketchcore.arrays import Floats

TILE = 256
FREQUENCY_TILE = 64
# Coefficients in r² of cos(2πr) and sin(2πr)/r on [−½, ½]; the errors are 1.2e-8 and 9.6e-8.
COSINE = np.array(
    [1, -19.7392058, 64.9391622, -85.4507696, 60.1719063, -25.9814603, 6.5458914], np.float32
)
SINE = np.array(
    [6.28318282, -41.3414214, 81.5961838, -76.5801003, 41.2053937, -12.2712605], np.float32
)
# Beyond this a float32 phase has no fractional part; the cap only keeps it finite.
LARGEST = 1e15

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(*fastmath: str) -> Callable[[Function], Function]:
    def compile_lazily(function: Function) -> Function:
        options: dict[str, Any] = {"nogil": True, "fastmath": set(fastmath), "error_model": "numpy"}
        try:
            return cast(Function, numba.njit(cache=True, **options)(function))
        except RuntimeError:  # A read-only installation has nowhere to cache.
            return cast(Function, numba.njit(**options)(function))

    return compile_lazily


@compiled("contract")
def standardise(
    rows: Floats, centre: Floats, inverse_scale: Floats, points: Floats, squared_norms: Floats
) -> None:
    """Fill `points` from rows x coordinates. A row with a non-finite value gets such a norm."""
    count, width = rows.shape
    squared_norms[:] = 0.0
    for start in range(0, count, TILE):
        length = min(TILE, count - start)
        norms = squared_norms[start : start + length]
        for j in range(width):
            source, target = rows[start : start + length, j], points[j, start : start + length]
            for i in range(length):
                value = (source[i] - centre[j]) * inverse_scale[j]
                target[i] = value
                norms[i] += value * value


@compiled("reassoc", "contract")
def centre_in_place(points: Floats, mean: Floats) -> None:
    """Write each coordinate's mean and subtract it."""
    width, count = points.shape
    for j in range(width):
        # Starting from a real value keeps a constant column's variance at exactly zero.
        values, first, total = points[j], points[j, 0], 0.0
        for i in range(count):
            total += values[i] - first
        mean[j] = first + total / count
        middle = mean[j]
        for i in range(count):
            values[i] -= middle


@compiled("contract")
def _narrow(points: Floats, start: int, tile: Floats) -> None:
    for j in range(tile.shape[0]):
        source, target = points[j, start:], tile[j]
        for i in range(len(target)):
            target[i] = max(-LARGEST, min(LARGEST, source[i]))


@compiled("contract")
def _wave(turns: np.float32) -> tuple[np.float32, np.float32]:
    """Return the cosine and sine of 2π·turns, by minimax polynomials on one period."""
    r = turns - np.rint(turns)
    s = r * r
    cosine, sine = COSINE[6], SINE[5]
    for power in range(5, -1, -1):
        cosine = cosine * s + COSINE[power]
    for power in range(4, -1, -1):
        sine = sine * s + SINE[power]
    return cosine, sine * r


@compiled("contract")
def _cos_sin(turns: Floats, cosines: Floats, sines: Floats) -> None:
    for i in range(len(turns)):
        cosines[i], sines[i] = _wave(turns[i])


@compiled("contract")
def paired_products(points: Floats, base: Floats, products: Floats) -> None:
    """Add U Vᵀ to each band's `products`, U and V being [cos; sin] of its left and right phases.

    `base` holds float32 frequencies in turns: band after band, the left set and then the right.
    """
    width, count = points.shape
    bands, both, _ = products.shape
    narrowed = np.empty(width * TILE, np.float32)
    turns = np.empty(len(base) * TILE, np.float32)
    waves = np.empty(2 * both * TILE, np.float32)
    product = np.empty((both, both), np.float32)
    for start in range(0, count, TILE):
        length = min(TILE, count - start)
        tile = narrowed[: width * length].reshape(width, length)
        _narrow(points, start, tile)
        np.dot(base, tile, turns[: len(base) * length].reshape(len(base), length))
        n = both // 2 * length
        left = waves[: 2 * n].reshape(both, length)
        right = waves[2 * n : 4 * n].reshape(both, length)
        for band in range(bands):
            for side in range(2):
                source, target = (2 * band + side) * n, 2 * side * n
                _cos_sin(turns[source : source + n], waves[target:], waves[target + n :])
            np.dot(left, right.T, product)
            for a in range(both):
                for b in range(both):
                    products[band, a, b] += product[a, b]


@compiled("reassoc", "contract")
def direct_sums(points: Floats, base: Floats, sums: Floats) -> None:
    """Add the cosine and the sine of each frequency's phase, over all points, to `sums`."""
    width, count = points.shape
    narrowed = np.empty(width * TILE, np.float32)
    buffer = np.empty(FREQUENCY_TILE * TILE, np.float32)
    for start in range(0, count, TILE):
        length = min(TILE, count - start)
        tile = narrowed[: width * length].reshape(width, length)
        _narrow(points, start, tile)
        for first in range(0, len(base), FREQUENCY_TILE):
            some = base[first : first + FREQUENCY_TILE]
            turns = buffer[: len(some) * length].reshape(len(some), length)
            np.dot(some, tile, turns)
            for j in range(len(some)):
                cosines = sines = np.float32(0)
                for i in range(length):
                    cosine, sine = _wave(turns[j, i])
                    cosines += cosine
                    sines += sine
                sums[0, first + j] += cosines
                sums[1, first + j] += sines
