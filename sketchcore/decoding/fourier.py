"""The features of many fixed points, as a linear map that is cheap to apply and to transpose."""

from __future__ import annotations

import math

import numpy as np

from sketchcore.arrays import Complexes, Floats
from sketchcore.sketching import Frequencies, features_of_products

TILE = 512


class FourierOperator:
    """Paired frequencies never form the points x features matrix, which makes them far faster."""

    def __init__(self, frequencies: Frequencies, points: Floats) -> None:
        self._paired = frequencies.bands is not None
        self._tiles = []
        for start in range(0, len(points), TILE):
            turns = frequencies.base @ points[start : start + TILE].T
            phases = ((turns - np.rint(turns)) * math.tau).astype(np.float32)
            phases = phases.reshape(frequencies.bands or 1, 1 + self._paired, -1, turns.shape[1])
            # Axes: left or right, band, [cos; sin], point.
            waves = np.concatenate([np.cos(phases), np.sin(phases)], axis=2)
            self._tiles.append(np.ascontiguousarray(waves.swapaxes(0, 1)))

    def mean(self, weights: Floats) -> Complexes:
        """Return Σ_i weights_i · exp(−iω·x_i) for each frequency."""
        shares = np.split(weights.astype(np.float32), range(TILE, len(weights), TILE))
        pairs = zip(self._tiles, shares, strict=True)
        if self._paired:
            products = [(left * share) @ right.swapaxes(1, 2) for (left, right), share in pairs]
            return features_of_products(np.sum(products, axis=0, dtype=np.float64))
        sums = np.sum([tile[0, 0] @ share for tile, share in pairs], axis=0, dtype=np.float64)
        cosines, sines = np.split(sums, 2)
        return np.asarray(cosines - 1j * sines)

    def combine(self, coefficients: Complexes) -> Floats:
        """Return Re Σ_j conj(coefficients_j) · exp(−iω_j·x) at each point."""
        narrow = coefficients.astype(np.complex64)
        if not self._paired:
            stacked = np.concatenate([narrow.real, -narrow.imag])
            return np.concatenate([stacked @ tile[0, 0] for tile in self._tiles])
        _, bands, both, _ = self._tiles[0].shape
        sums, gaps = narrow.reshape(bands, 2, both // 2, both // 2).swapaxes(0, 1)
        plus, minus = gaps + sums, gaps - sums
        form = np.block([[plus.real, minus.imag], [-plus.imag, minus.real]])
        return np.concatenate(
            [np.einsum("ban,ban->n", left, form @ right) for left, right in self._tiles]
        )
