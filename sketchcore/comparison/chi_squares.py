"""The upper tail of a weighted sum of chi-squared variables, by saddlepoint (Kuonen, 1999)."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from sketchcore.arrays import Floats

SMALLEST_P = 1e-300


@dataclass(frozen=True, eq=False)
class ChiSquares:
    """Σ weights·(χ²(degrees) − degrees), plus a centred normal with a positive variance."""

    weights: Floats
    degrees: Floats
    normal_variance: float

    @property
    def deviation(self) -> float:
        return math.sqrt(2 * self.degrees @ self.weights**2 + self.normal_variance)

    def tail(self, value: float) -> float:
        """Return the chance of `value` or more."""
        return self._at(self._solve(lambda slope: self._at(slope)[0] - value))[1]

    def quantile(self, tail: float) -> float:
        """Return the value that is exceeded with this chance."""
        return self._at(self._solve(lambda slope: tail - self._at(slope)[1]))[0]

    def _solve(self, rising: Callable[[float], float]) -> float:
        far = 1e4 / self.deviation
        low = -1 / (1 / far - 2 * self.weights.min(initial=0))
        high = 1 / (1 / far + 2 * self.weights.max(initial=0))
        if rising(low) >= 0 or rising(high) <= 0:
            return float(low if rising(low) >= 0 else high)
        return float(brentq(rising, low, high, xtol=1e-9 / self.deviation))

    def _at(self, slope: float) -> tuple[float, float]:
        """Return the value whose saddlepoint is `slope`, and the tail there."""
        # The formula is 0/0 at the mean, and smooth around it.
        slope = math.copysign(max(abs(slope), 1e-3 / self.deviation), slope)
        shrunk = 2 * slope * self.weights
        normal = self.normal_variance * slope
        cumulant = -self.degrees @ (np.log1p(-shrunk) + shrunk) / 2 + normal * slope / 2
        value = self.degrees @ (self.weights * shrunk / (1 - shrunk)) + normal
        curvature = 2 * self.degrees @ (self.weights / (1 - shrunk)) ** 2 + self.normal_variance
        root = math.copysign(math.sqrt(2 * (slope * value - cumulant)), slope)
        score = root + math.log(slope * math.sqrt(curvature) / root) / root
        return float(value), max(SMALLEST_P, float(ndtr(-score)))
