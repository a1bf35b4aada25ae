"""A p-value from two sketches alone.

If both sides share a law, the unbiased MMD² is a weighted sum of chi-squared variables, the
weights being the eigenvalues of the features' covariance (Gretton et al., 2009). The sketch does
not hold that covariance, so it is taken from points drawn from a quick mixture fitted to it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr, stdtr

from sketchcore.arrays import Floats, Integers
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

# Low frequencies vary most, and in one statistic they would drown a change in fine structure.
BANDS = 3
GRAM_POINTS = 400
GRAM_FEATURES = 1400
# For the features, the means and the second moments. In a wide table, only the moments see
# every direction.
LEVEL_SHARES = (0.9, 0.09, 0.01)
# About the most that float32 leaves in a mean feature.
ROUNDING = 1e-6
# The most by which whole waves make a feature's squared modulus pass 1, and so hide its variance.
HIDDEN_SPREAD = 1.5e-3

SURROGATE_COMPONENTS = 13
FITTED_FEATURES = 512
SURROGATE_POINTS = 3200
# Shells with no more than this share of the rows are far rows, and would distort the mixture.
TAIL_SHARE = 0.05

SMALLEST_P = 1e-300


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The eigenvalues of the covariance of `size` features, each divided by `size`."""

    eigenvalues: Floats
    trace: float
    size: int
    repeats: float = 0.0  # The chance that two rows coincide, beyond what the mixture shows.

    @classmethod
    def cautious(cls, pooled: Sums) -> Spectrum:
        """Put all the variance in one direction, which has the heaviest tail and needs no fit."""
        trace = min(1.0, max(ROUNDING, discrepancy.spread(pooled) + HIDDEN_SPREAD))
        return cls(np.array([trace]), trace, len(pooled.features))

    @classmethod
    def of(cls, pooled: Sums, gram: Floats, repeats: float) -> Spectrum:
        """Take the shape from some points' Gram matrix, and the trace from the sketch."""
        gram_trace, cautious = float(np.trace(gram)), cls.cautious(pooled)
        if gram_trace < ROUNDING:  # Whatever varies was too rare to be drawn.
            return cautious
        # Without its diagonal, the Gram matrix gives unbiased sums of powers of the eigenvalues.
        hollow = (gram + gram_trace / len(gram) ** 2) * (1 - np.eye(len(gram)))
        eigenvalues = np.linalg.eigvalsh(hollow) * cautious.trace / gram_trace
        return replace(cautious, eigenvalues=eigenvalues, repeats=repeats)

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
        statistic = discrepancy.unbiased_squared_mmd(first, second)
        hidden = HIDDEN_SPREAD * (1 / (first.count - 1) + 1 / (second.count - 1))
        return self.law(first, second).tail(statistic - hidden - ROUNDING**2)


@dataclass(frozen=True, eq=False)
class NullLaw:
    """How samples from one law vary: at all frequencies, and in each band of them."""

    spec: Spec
    whole: Spectrum
    bands: Sequence[tuple[Integers, Spectrum]]

    @classmethod
    def of(cls, spec: Spec, pooled: Sums) -> NullLaw:
        rng, omega = np.random.default_rng(0), spec.frequencies.matrix
        drawn, weights = _surrogate_points(spec, pooled, rng)
        repeats = _unexplained_energy(spec, pooled, drawn, weights)
        points = rng.choice(drawn, GRAM_POINTS, replace=False, p=weights / weights.sum())
        bands = np.array_split(np.argsort(np.linalg.norm(omega, axis=1)), min(BANDS, spec.size))
        grams = [_gram(points, omega[rng.permutation(band)[:GRAM_FEATURES]]) for band in bands]
        return cls(
            spec,
            Spectrum.of(pooled, np.mean(grams, axis=0), repeats),
            [
                (band, Spectrum.of(_within(pooled, band), gram, repeats))
                for band, gram in zip(bands, grams, strict=True)
            ],
        )

    def p_value(self, first: Sums, second: Sums) -> float:
        """Join the bands by the Cauchy rule (Liu & Xie, 2020), and the moments by Šidák's."""
        by_band = [
            spectrum.p_value(_within(first, band), _within(second, band))
            for band, spectrum in self.bands
        ]
        # The cap keeps one band's p-value near 1 from cancelling another's near 0.
        score = np.mean(1 / np.tan(math.pi * np.minimum(by_band, 0.95)))
        of_features = math.atan2(1, score) / math.pi
        of_means = mean_p_values(first, second).min()
        of_products = _product_p_value(self.spec, first, second)
        parts = zip((of_features, of_means, of_products), LEVEL_SHARES, strict=True)
        return min(adjusted(p_value, 1 / share) for p_value, share in parts)

    def effect_floor(self, first: Sums, second: Sums, level: float) -> float:
        squared = self.whole.law(first, second).quantile(level)
        return float(discrepancy.relative(squared, first, second))


def _within(sums: Sums, band: Integers) -> Sums:
    return replace(sums, features=sums.features[band])


def _gram(points: Floats, omega: Floats) -> Floats:
    """Return the inner products of the points' centred features, over the number of points."""
    turns = points @ omega.T / math.tau
    phases = ((turns - np.rint(turns)) * math.tau).astype(np.float32)
    features = np.hstack([np.cos(phases), np.sin(phases)])
    features -= features.mean(axis=0)
    return np.asarray(features @ features.T, np.float64) / (len(omega) * len(points))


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
    tests = max(1, int(discrepancy.varies(first, second).sum()))
    return np.array([adjusted(tail, tests) for tail in tails.tolist()])


def _product_p_value(spec: Spec, first: Sums, second: Sums) -> float:
    """Limit the chance that a random split moves any second moment this far, by Bernstein.

    The sketch has no fourth moments, so the range stands in for them, and the test is cautious.
    """
    if first.extent is None or second.extent is None:
        return 1.0
    small = min(first.moments, second.moments, key=lambda moments: moments.count)
    both = first.moments + second.moments
    ends = (
        np.concatenate([first.extent, second.extent]) - spec.encoding.centre
    ) / spec.encoding.scale
    radii = np.abs(ends - both.mean).max(axis=0) + 1e-9 * (1 + np.abs(both.mean))
    # In units of its radius, every coordinate and every product of two lies in [−1, 1].
    small, both = (each.rescaled(1 / radii, -both.mean / radii) for each in (small, both))
    gaps = np.abs(small.covariance + np.outer(small.mean, small.mean) - both.covariance)
    variances = np.minimum.outer(np.diag(both.covariance), np.diag(both.covariance))
    exponent = small.count * (gaps**2 / (2 * variances + 4 * gaps / 3 + 1e-9)).max()
    width = max(1, int(discrepancy.varies(first, second).sum()))
    return min(1.0, width * (width + 1) * math.exp(-exponent))


def _surrogate_points(spec: Spec, pooled: Sums, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Draw weighted points from a small mixture with about these sums."""
    moments = pooled.usable_moments
    for level in sorted(pooled.shells, reverse=True):
        if moments.count - pooled.shells[level].count < (1 - TAIL_SHARE) * pooled.count:
            break
        moments = moments - pooled.shells[level].moments
    varying = np.diag(moments.scatter) > 1e-14 * np.diag(pooled.usable_moments.scatter)
    chosen = rng.permutation(spec.size)[:FITTED_FEATURES]
    feature_set = FeatureSet(
        Frequencies.of(spec.frequencies.matrix[chosen]),
        pooled.features[chosen] / moments.count,
        pooled.noise.features / moments.count**2,
    )
    frame = Frame.of(
        moments.mean, moments.covariance * np.outer(varying, varying), spec.frequencies
    )
    mixture = grow_mixture(Target(moments.count, frame, [feature_set]), SURROGATE_COMPONENTS, rng)
    support = Support.of(spec.encoding, pooled.extent)
    return draw_points(mixture, frame, support, SURROGATE_POINTS, rng)


def _unexplained_energy(spec: Spec, pooled: Sums, points: Floats, weights: Floats) -> float:
    """Return the energy that the points miss at high frequencies, where only repeated rows show."""
    lengths = np.linalg.norm(spec.frequencies.matrix, axis=1)
    highest = np.argsort(-lengths)[: min(spec.size // 3 + 1, FITTED_FEATURES)]
    features = FourierOperator(Frequencies.of(spec.frequencies.matrix[highest]), points).mean(
        weights
    )
    missed = np.mean(np.abs(pooled.mean_features[highest] - features) ** 2)
    noise = discrepancy.noise_energy(pooled) * (1 + 3 / math.sqrt(len(highest)))
    return max(0.0, float(missed - 1 / pooled.count - noise - weights @ weights))


@dataclass(frozen=True, eq=False)
class ChiSquares:
    """Σ weights·(χ²(degrees) − degrees), plus a centred normal with a positive variance.

    Its tail is found by the saddlepoint method (Kuonen, 1999).
    """

    weights: Floats
    degrees: Floats
    normal_variance: float

    @cached_property
    def deviation(self) -> float:
        return math.sqrt(2 * self.degrees @ self.weights**2 + self.normal_variance)

    def tail(self, value: float) -> float:
        """Return the chance of `value` or more."""
        doubled, weighted = self.weights * 2, self.degrees * self.weights**2 * 2

        def gap(slope: float) -> float:  # The value of `_at`, in a third of the time.
            return slope * (float(weighted @ (1 / (1 - slope * doubled))) + variance) - value

        variance = self.normal_variance
        return self._at(self._solve(gap))[1]

    def quantile(self, tail: float) -> float:
        """Return the value that is exceeded with this chance."""
        return self._at(self._solve(lambda slope: tail - self._at(slope)[1]))[0]

    def _solve(self, rising: Callable[[float], float]) -> float:
        far = 1e4 / self.deviation
        low = -1 / (1 / far - 2 * self.weights.min(initial=0))
        high = 1 / (1 / far + 2 * self.weights.max(initial=0))
        if (is_low := rising(low) >= 0) or rising(high) <= 0:
            return float(low if is_low else high)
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
