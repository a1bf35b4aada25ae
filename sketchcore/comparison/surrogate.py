"""A quick, rough stand-in for a sketch's rows: enough to say how their features vary."""

from __future__ import annotations

import math

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.comparison import discrepancy
from sketchcore.decoding import (
    FeatureSet,
    FourierOperator,
    Frame,
    Support,
    Target,
    draw_points,
    grow_mixture,
)
from sketchcore.sketching import Frequencies, Spec, Sums

COMPONENTS = 13
FITTED_FEATURES = 512
POINTS = 3200
# Shells with no more than this share of the rows are far rows, and would distort the mixture.
TAIL_SHARE = 0.05


def stand_ins(spec: Spec, pooled: Sums, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Draw weighted points from a small mixture with about these sums."""
    moments = pooled.usable_moments
    for level in sorted(pooled.shells, reverse=True):
        if moments.count - pooled.shells[level].count < (1 - TAIL_SHARE) * pooled.count:
            break
        moments = moments - pooled.shells[level].moments
    varying = np.diag(moments.scatter) > 1e-14 * np.diag(pooled.usable_moments.scatter)
    chosen = rng.permutation(spec.size)[:FITTED_FEATURES]
    view = FeatureSet(
        Frequencies.of(spec.frequencies.matrix[chosen]),
        pooled.features[chosen] / moments.count,
        pooled.noise.features / moments.count**2,
    )
    frame = Frame.of(
        moments.mean, moments.covariance * np.outer(varying, varying), spec.frequencies
    )
    mixture = grow_mixture(Target(moments.count, frame, [view]), COMPONENTS, rng)
    support = Support.of(spec.encoding, pooled.extent)
    return draw_points(mixture, frame, support, POINTS, rng)


def unexplained_energy(spec: Spec, pooled: Sums, points: Floats, weights: Floats) -> float:
    """Return the energy that the points miss at high frequencies, where only repeated rows show."""
    lengths = np.linalg.norm(spec.frequencies.matrix, axis=1)
    highest = np.argsort(-lengths)[: min(spec.size // 3 + 1, FITTED_FEATURES)]
    shown = FourierOperator(Frequencies.of(spec.frequencies.matrix[highest]), points).mean(weights)
    missed = np.mean(np.abs(pooled.mean_features[highest] - shown) ** 2)
    noise = discrepancy.noise_energy(pooled) * (1 + 3 / math.sqrt(len(highest)))
    return max(0.0, float(missed - 1 / pooled.count - noise - weights @ weights))
