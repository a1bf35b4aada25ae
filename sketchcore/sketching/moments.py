"""Count, mean and scatter, merged without cancellation (Chan, Golub & LeVeque, 1979)."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching.noise import Noise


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

    def where_present(self, values: Integers, flags: Integers) -> Moments:
        """Return means over the rows that have a value, and covariances over those that have both.

        Each coordinate in `values` is 0 in the rows where its one of `flags` is 1. A figure that
        rests on no row is NaN.
        """
        mean, covariance = self.mean.copy(), self.covariance
        absent = np.zeros((len(mean), len(mean)))  # Its columns pick each coordinate's flag.
        absent[flags, values] = 1
        present, crossed = 1 - mean @ absent, covariance @ absent
        both = np.outer(present, present) + absent.T @ crossed
        both[both * self.count < 0.5] = np.nan
        # Entry (i, j) is the mean of i over the rows that have both.
        means = (np.outer(mean, present) - crossed) / both
        paired = (covariance + np.outer(mean, mean)) / both - means * means.T
        mean[values] = np.diag(means)[values]
        covariance[values], covariance[:, values] = paired[values], paired[:, values]
        return Moments(self.count, mean, covariance * self.count)

    def repaired(self, noise: Noise, unseen: Integers) -> Moments:
        """Return nearby moments that rows could have, in which the `unseen` coordinates are zero.

        Noise hides any variance below its own size, so no other direction gets less than that.
        """
        count, mean, width = self.count, self.mean, len(self.mean)
        box = noise.clipping.box if noise.clipping else np.array([[-np.inf], [np.inf]])
        mean = mean.clip(*box)
        mean[unseen] = 0
        scatter = self.scatter + count * (np.outer(self.mean, self.mean) - np.outer(mean, mean))
        blur = np.sqrt(np.diag(noise.on_scatter(mean)))
        scatter[unseen] = scatter[:, unseen] = blur[unseen] = 0
        noisy = np.ix_(blur > 0, blur > 0)
        units = np.sqrt(np.outer(blur, blur))[noisy]
        values, vectors = np.linalg.eigh(scatter[noisy] / units)
        scatter[noisy] = (vectors * np.maximum(values, 1)) @ vectors.T * units
        diagonal, widest = np.diag(scatter), count * (np.ptp(box, axis=0) / 2) ** 2
        shrink = np.sqrt(np.divide(widest, diagonal, out=np.ones(width), where=diagonal > widest))
        scatter *= np.outer(shrink, shrink)
        return Moments(count, mean, (scatter + scatter.T) / 2)
