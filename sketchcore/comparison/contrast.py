"""Both sides as two sets of weights on the same points.

Two decodes differ even for equal sketches. Reweighting their union to each sketch in turn makes
the decoder's error common to both sides, so that it cancels in their difference.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.comparison import discrepancy
from sketchcore.decoding import FeatureSet, Frame, Target, WeightedPoints, calibrate
from sketchcore.sketching import Sketch, Spec, Sums

POINTS = 8000
# Independent frequencies are held as a points x features matrix, which must fit in memory.
MAX_FEATURE_VALUES = 2**23
# Privacy noise in a feature is shared among about this many, when a share of rows is read off.
NOISE_DILUTION = 10


@dataclass(frozen=True, eq=False)
class Contrast:
    """Standardised points, and each side's weights, 2 x points, which sum to 1."""

    spec: Spec
    sides: tuple[Sums, Sums]
    points: Floats
    weights: Floats

    @classmethod
    def of(
        cls,
        first: Sketch,
        second: Sketch,
        clouds: Sequence[WeightedPoints],
        rng: np.random.Generator,
    ) -> Contrast:
        spec, sides = first.spec, (first.pooled, second.pooled)
        count = POINTS if spec.frequencies.bands else max(1000, MAX_FEATURE_VALUES // spec.size)
        ours, theirs = (cloud.thinned(min(POINTS, count), rng) for cloud in clouds)
        points = np.concatenate([ours.points, theirs.points])
        if ours.exact and theirs.exact:
            own = np.repeat(np.eye(2), [len(ours.points), len(theirs.points)], axis=1)
            return cls(spec, sides, points, own * np.concatenate([ours.shares, theirs.shares]))
        prior = np.concatenate([ours.shares, theirs.shares]) / 2 + 1e-300
        weights = [calibrate(_target(spec, side), points, prior) for side in sides]
        return cls(spec, sides, points, np.array(weights))

    @property
    def chance(self) -> float:
        """The variance of the gap in the mean of a function whose own variance is 1."""
        return sum(
            1 / side.count + discrepancy.noise_energy(side) / NOISE_DILUTION for side in self.sides
        )


def _target(spec: Spec, sums: Sums) -> Target:
    moments, noise = sums.usable_moments, sums.noise
    frame = Frame.of(moments.mean, moments.covariance, spec.frequencies)
    view = FeatureSet(spec.frequencies, sums.mean_features, noise.features / sums.count**2)
    return Target(sums.count, frame, [view], noise.second / sums.count**2)
