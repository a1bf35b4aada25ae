"""A p-value from two sketches alone.

If both sides share a law, the unbiased MMD² is a weighted sum of chi-squared variables, the
weights being the eigenvalues of the features' covariance (Gretton et al., 2009). The sketch does
not hold that covariance, so it is taken from points drawn from a quick mixture fitted to it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtr

from sketchcore.arrays import Floats
from sketchcore.comparison import discrepancy
from sketchcore.comparison.chi_squares import SMALLEST_P, ChiSquares
from sketchcore.decoding.drawing import Support, draw_points
from sketchcore.decoding.growth import grow_mixture
from sketchcore.decoding.target import Frame, Target, View
from sketchcore.decoding.waves import Waves
from sketchcore.sketching.frequencies import Frequencies
from sketchcore.sketching.spec import Spec
from sketchcore.sketching.sums import Sums

COMPONENTS = 13
FITTED_FEATURES = 512
GRAM_FEATURES = 4096
POINTS = 400
# Shells with no more than this share of the rows are far rows, and would distort the mixture.
TAIL_SHARE = 0.05
# The part of the level that goes to the test of the means, which see every direction.
MEANS_WEIGHT = 0.1
# About the most that float32 leaves in a mean feature.
ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class Null:
    """How the mean features of samples from one law vary."""

    eigenvalues: Floats
    trace: float
    size: int
    repeats: float = 0.0  # The chance that two rows coincide, beyond what the mixture shows.

    @classmethod
    def cautious(cls, spec: Spec, pooled: Sums) -> Null:
        """Put all the variance in one direction, which has the heaviest tail and needs no fit."""
        trace = min(1.0, max(ROUNDING, discrepancy.spread(pooled)))
        return cls(np.array([trace]), trace, spec.size)

    @classmethod
    def of(cls, spec: Spec, pooled: Sums) -> Null:
        rng = np.random.default_rng(0)
        drawn, weights = _stand_ins(spec, pooled, rng)
        points = rng.choice(drawn, POINTS, replace=False, p=weights / weights.sum())
        turns = points @ rng.permutation(spec.frequencies.matrix)[:GRAM_FEATURES].T / math.tau
        phases = ((turns - np.rint(turns)) * math.tau).astype(np.float32)
        features = np.hstack([np.cos(phases), np.sin(phases)])
        features -= features.mean(axis=0)
        gram = (features @ features.T).astype(np.float64) / (phases.shape[1] * POINTS)
        shown, cautious = float(np.trace(gram)), cls.cautious(spec, pooled)
        if shown < ROUNDING:  # Whatever varies was too rare to be drawn.
            return cautious
        # Without its diagonal, the Gram matrix gives unbiased sums of powers of the eigenvalues.
        gram += np.diag(gram).mean() / POINTS
        np.fill_diagonal(gram, 0)
        return replace(
            cautious,
            eigenvalues=np.linalg.eigvalsh(gram) * cautious.trace / shown,
            repeats=_unexplained(spec, pooled, drawn, weights),
        )

    def law(self, first: Sums, second: Sums) -> ChiSquares:
        """Return the law of the unbiased MMD² between two such samples, with their noise."""
        n, m = first.count, second.count
        sampling = math.sqrt(1 / (n * (n - 1)) + 1 / (m * (m - 1)) + 2 / (n * m))
        per_feature = (first.noise.features / n**2 + second.noise.features / m**2) / self.size
        of_count = (first.noise.count / n**2 + second.noise.count / m**2) * (1 - self.trace)
        crossed = 4 * (1 / n + 1 / m) * (per_feature * self.trace + of_count * self.eigenvalues[-1])
        # Among k equally likely rows two coincide with chance 1/k, and k eigenvalues are 1/k.
        others = [sampling * self.repeats, of_count, per_feature]
        degrees = [1 / self.repeats if self.repeats else 0, 1, 2 * self.size]
        return ChiSquares(
            np.append(sampling * self.eigenvalues, others),
            np.append(np.ones(len(self.eigenvalues)), degrees),
            crossed + 4 * ROUNDING**4,
        )

    def p_value(self, first: Sums, second: Sums) -> float:
        """Join the tests of the features and of the means, by a weighted Šidák rule."""
        statistic = discrepancy.unbiased_squared_mmd(first, second)
        of_features = self.law(first, second).tail(statistic - ROUNDING**2)
        of_means = mean_p_values(first, second).min()
        return min(
            adjusted(of_features, 1 / (1 - MEANS_WEIGHT)), adjusted(of_means, 1 / MEANS_WEIGHT)
        )

    def effect_floor(self, first: Sums, second: Sums, level: float) -> float:
        return discrepancy.relative(self.law(first, second).quantile(level), first, second)


def adjusted(p_value: float, tests: float) -> float:
    """Return the chance that the least of this many independent p-values is as small."""
    return max(SMALLEST_P, -math.expm1(tests * math.log1p(-p_value))) if p_value < 1 else 1.0


def mean_p_values(first: Sums, second: Sums) -> Floats:
    """Return a t-test of each coordinate's mean, adjusted for their number."""
    apart = discrepancy.mean_variances(first) + discrepancy.mean_variances(second)
    within = np.diag(first.usable_moments.scatter + second.usable_moments.scatter)
    pooled = within / (first.count + second.count - 2) * (1 / first.count + 1 / second.count)
    pooled += discrepancy.mean_noise(first) + discrepancy.mean_noise(second)
    # Far rows fool Welch's variance if the small side has none, and the pooled one if it has.
    variance = np.maximum(apart, pooled) + (1e-12 * first.moments.mean) ** 2 + 1e-24
    scores = np.abs(first.moments.mean - second.moments.mean) / np.sqrt(variance)
    tails = 2 * stdtr(min(first.count, second.count) - 1, -scores)
    return np.array([adjusted(tail, len(tails)) for tail in tails])


def _unexplained(spec: Spec, pooled: Sums, points: Floats, weights: Floats) -> float:
    """Return the energy that the points miss at high frequencies, where only repeated rows show."""
    lengths = np.linalg.norm(spec.frequencies.matrix, axis=1)
    highest = np.argsort(-lengths)[: min(spec.size // 3 + 1, FITTED_FEATURES)]
    shown = Waves(Frequencies.of(spec.frequencies.matrix[highest]), points).mean(weights)
    missed = np.mean(np.abs(pooled.mean_features[highest] - shown) ** 2)
    noise = discrepancy.noise_energy(pooled) * (1 + 3 / math.sqrt(len(highest)))
    return max(0.0, float(missed - 1 / pooled.count - noise - weights @ weights))


def _stand_ins(spec: Spec, pooled: Sums, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Draw weighted points from a small mixture with about these sums."""
    moments = pooled.usable_moments
    for level in sorted(pooled.shells, reverse=True):
        if moments.count - pooled.shells[level].count < (1 - TAIL_SHARE) * pooled.count:
            break
        moments = moments - pooled.shells[level].moments
    varying = np.diag(moments.scatter) > 1e-14 * np.diag(pooled.usable_moments.scatter)
    chosen = rng.permutation(spec.size)[:FITTED_FEATURES]
    view = View(
        Frequencies.of(spec.frequencies.matrix[chosen]),
        pooled.features[chosen] / moments.count,
        pooled.noise.features / moments.count**2,
    )
    frame = Frame.of(
        moments.mean, moments.covariance * np.outer(varying, varying), spec.frequencies
    )
    mixture = grow_mixture(Target(moments.count, frame, [view]), COMPONENTS, rng)
    support = Support.of(spec.encoding, pooled.extent)
    return draw_points(mixture, frame, support, 8 * POINTS, rng)
