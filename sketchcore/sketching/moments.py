"""Count, mean and scatter, merged without cancellation (Chan, Golub & LeVeque, 1979)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sketchcore.arrays import Floats


@dataclass(frozen=True, eq=False)
class Moments:
    """The first two moments of some rows. `scatter` sums (x − mean)(x − mean)ᵀ."""

    count: int
    mean: Floats
    scatter: Floats

    @classmethod
    def of(cls, points: Floats) -> Moments:
        """Return the moments of a rows x coordinates array."""
        # Starting from a real row keeps a constant column's variance at exactly zero.
        mean = points[0] + (points - points[0]).mean(axis=0)
        centred = points - mean
        return cls(len(points), mean, centred.T @ centred)

    @property
    def covariance(self) -> Floats:
        return self.scatter / self.count

    def __add__(self, other: Moments) -> Moments:
        return self._joined(other, 1)

    def __sub__(self, other: Moments) -> Moments:
        """Return the moments of the rows that remain when those of `other` are taken out."""
        return self._joined(other, -1)

    def _joined(self, other: Moments, sign: int) -> Moments:
        count = self.count + sign * other.count
        share = sign * other.count / count
        gap = other.mean - self.mean
        between = np.outer(gap, gap) * (self.count * share)
        return Moments(
            count, self.mean + gap * share, self.scatter + sign * other.scatter + between
        )

    def rescaled(self, scale: Floats | float, shift: Floats | float = 0.0) -> Moments:
        """Return the moments of x * scale + shift."""
        return Moments(self.count, self.mean * scale + shift, self.scatter * np.outer(scale, scale))
