"""Fourier features as whole numbers, so that their sums are exact in any order.

The plain kernel sums in float32, where taking out one row changes how every later row is rounded.
Here a row's features depend on that row alone, and nothing is rounded after them.
"""

from __future__ import annotations

import math

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching import Frequencies, compiled, features_of_products

AMPLITUDE = 2**15 - 1
ANGLES = 2**14
TILE_VALUES = 2**15

_RADIANS = np.arange(ANGLES) * math.tau / ANGLES
CIRCLE = np.rint(AMPLITUDE * np.column_stack([np.cos(_RADIANS), np.sin(_RADIANS)])).astype(np.int16)
LARGEST_SQUARE = int((CIRCLE.astype(np.int64) ** 2).sum(axis=1).max())


def feature_unit(frequencies: Frequencies) -> int:
    """Return the whole number that stands for 1. A paired feature is a product of two waves."""
    return AMPLITUDE**2 if frequencies.bands else AMPLITUDE


def squared_sensitivity(frequencies: Frequencies) -> int:
    """Return the largest squared norm that one row's features can have."""
    return frequencies.size * (LARGEST_SQUARE**2 if frequencies.bands else LARGEST_SQUARE)


def sum_features(frequencies: Frequencies, points: Floats) -> Integers:
    """Return the real and imaginary parts in turn, summed over coordinates x rows.

    With fewer than 2²² rows, every partial sum is a whole number that float64 holds exactly.
    """
    bands, base = frequencies.bands, frequencies.base.astype(np.float64) * ANGLES
    sets = base.reshape(2 * bands if bands else 1, -1, frequencies.width)
    both, tile = 2 * sets.shape[1], max(32, TILE_VALUES // len(base))
    total = np.zeros((bands, both, both) if bands else both)
    for start in range(0, points.shape[1], tile):
        some = np.ascontiguousarray(points[:, start : start + tile])
        waves = np.empty((len(sets), both, some.shape[1]))
        _look_up(some, sets, CIRCLE, waves)
        total += waves[0::2] @ waves[1::2].transpose(0, 2, 1) if bands else waves[0].sum(axis=1)
    features = (
        features_of_products(total) if bands else total[: both // 2] - 1j * total[both // 2 :]
    )
    return features.view(np.float64).astype(np.int64)


@compiled()  # No fast-math: a row's phase must not depend on its place in a vector.
def _look_up(points: Floats, sets: Floats, circle: Integers, waves: Floats) -> None:
    """Fill each set's waves with its cosines and then its sines."""
    count, side = points.shape[1], sets.shape[1]
    phases = np.empty(count)
    for at in range(len(sets)):
        for k in range(side):
            phases[:] = 0.5
            for j in range(len(points)):
                frequency, values = sets[at, k, j], points[j]
                for i in range(count):
                    phases[i] += frequency * values[i]
            cosines, sines = waves[at, k], waves[at, side + k]
            for i in range(count):
                angle = np.uint64(np.int64(np.floor(phases[i])) & (ANGLES - 1))
                cosines[i], sines[i] = circle[angle, 0], circle[angle, 1]
