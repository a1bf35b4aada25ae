"""Fourier features as whole numbers, so that their sums are exact in any order.

In a float32 sum, taking out one row changes how every later row is rounded. Here a row's features
depend on that row alone, and nothing is rounded after them. The plain kernel's whole waves are like
that already. Format 1 and independent frequencies have their waves looked up in a table.
"""

from __future__ import annotations

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching.frequencies import Frequencies, features_of_products
from sketchcore.sketching.kernel.accumulators import KernelAccumulators
from sketchcore.sketching.kernel.compiling import compiled

TILE_VALUES = 2**15


def sum_whole_features(frequencies: Frequencies, points: Floats) -> Integers:
    """Return the real and imaginary parts in turn, summed over coordinates x rows."""
    kernel, count = KernelAccumulators(frequencies, 0.0, 1.0, whole=True), points.shape[1]
    if not kernel.add(points.T, [("", np.arange(count))], np.empty(count)):
        return np.zeros(2 * frequencies.size, np.int64)
    return kernel[""].raw_features.view(np.float64).astype(np.int64)


def sum_features(frequencies: Frequencies, points: Floats, circle: Integers) -> Integers:
    """Return the real and imaginary parts in turn, summed over coordinates x rows.

    `circle` tabulates the cosine and sine at even angles, of which there are a power of two.
    With fewer than 2²² rows, every partial sum is a whole number that float64 holds exactly.
    """
    bands, base = frequencies.bands, frequencies.base.astype(np.float64) * len(circle)
    sets = base.reshape(2 * bands if bands else 1, -1, frequencies.width)
    both, tile = 2 * sets.shape[1], max(32, TILE_VALUES // len(base))
    total = np.zeros((bands, both, both) if bands else both)
    for start in range(0, points.shape[1], tile):
        some = np.ascontiguousarray(points[:, start : start + tile])
        waves = np.empty((len(sets), both, some.shape[1]))
        _look_up(some, sets, circle, waves)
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
                angle = np.uint64(np.int64(np.floor(phases[i])) & (len(circle) - 1))
                cosines[i], sines[i] = circle[angle, 0], circle[angle, 1]
