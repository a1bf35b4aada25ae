"""Maximum mean discrepancy from mean features (Gretton et al., 2012; Vayer & Gribonval, 2021)."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from sketchcore.arrays import Complexes, Flags, Floats, Integers
from sketchcore.sketching import Sketch, Spec, Sums

# "estimate" is for sums that leave out skipped rows.
Kind = Literal["exact", "estimate", "noisy"]


@dataclass(frozen=True)
class Variances:
    features: Floats
    count: Floats


@dataclass(frozen=True)
class Stack:
    """Several tables' features, counts and noise, whose effect sizes are then found at once."""

    features: Complexes
    count: Floats
    noise: Variances


def without_cells(sums: Sums) -> Sums:
    """Leave out the sums that no discrepancy needs, which are the slowest to add."""
    return replace(sums, crosstabs=None, target_sums=None, profile=None, local=None)


def distance_coordinates(spec: Spec) -> Integers:
    """Return the coordinates on which distances are measured: a named kernel's, if there is one."""
    return (
        np.flatnonzero(spec.frequencies.base.any(axis=0)) if spec.kernel else spec.encoding.metric
    )


def mean_weights(spec: Spec) -> Floats:
    """Return each coordinate's β in the kernel's term β·x·y."""
    weights = np.zeros(len(spec.encoding.names))
    weights[distance_coordinates(spec)] = spec.kernel.mean_weight if spec.kernel else 0
    return weights


def varies(first: Sums, second: Sums) -> Flags:
    """Return the coordinates that are not the same in every row of both sides."""
    ours, theirs = first.moments, second.moments
    has_spread = (np.diag(ours.scatter) != 0) | (np.diag(theirs.scatter) != 0)
    return np.asarray(has_spread | (ours.mean != theirs.mean))


def squared_gaps(first: Sums, second: Sums) -> Floats:
    """Return |Δz|² at each frequency. Their mean is the squared MMD."""
    return np.abs(first.mean_features - second.mean_features) ** 2


def energy(sums: Sums | Stack) -> Any:
    """Return the mean of |z|²: the kernel's mean over all pairs of rows, plus any noise."""
    return _mean_square(sums.features) / sums.count**2


def _mean_square(values: Complexes) -> Any:
    return np.vecdot(values, values).real / values.shape[-1]


def noise_energy(sums: Sums | Stack) -> Any:
    """Return what privacy noise adds to `energy`, through the features and through the count."""
    noise = sums.noise
    if not np.count_nonzero(noise.features + noise.count):
        return 0.0
    direct = 2 * noise.features / sums.count**2
    return direct + noise.count / sums.count**2 * np.clip(energy(sums) - direct, 0, 1)


def spread(sums: Sums | Stack) -> Any:
    """Return the variance of a feature across rows, averaged over frequencies."""
    return 1 - energy(sums) + noise_energy(sums)


def chance_gap(sums: Sums | Stack) -> Any:
    """Return the expected squared MMD between a sketch and the population of its rows."""
    return spread(sums) / (sums.count - 1) + noise_energy(sums)


def squared_mmd(first: Sums, second: Sums, weights: Floats | float = 0.0) -> float:
    gap = first.moments.mean - second.moments.mean
    return float(_feature_gap(first, second) + (weights * gap) @ gap)


def _feature_gap(first: Sums | Stack, second: Sums | Stack) -> Any:
    ours, theirs = (np.asarray(1 / side.count)[..., None] for side in (first, second))
    gaps = np.ascontiguousarray(first.features, complex).view(float) * ours
    gaps -= np.ascontiguousarray(second.features, complex).view(float) * theirs
    return _mean_square(gaps.view(complex))


def unbiased_squared_mmd(first: Sums, second: Sums, weights: Floats | float = 0.0) -> float:
    """Return the estimate of the populations' squared MMD whose mean is right."""
    chance = chance_gap(first) + chance_gap(second)
    if np.any(weights):
        chance += float((weights * (mean_variances(first) + mean_variances(second))).sum())
    return float(squared_mmd(first, second, weights) - chance)


def mean_variances(sums: Sums) -> Floats:
    """Return the variance of each coordinate's mean, over samples and over privacy noise."""
    return np.diag(sums.usable_moments.covariance) / (sums.count - 1) + mean_noise(sums)


def mean_noise(sums: Sums) -> Floats:
    mean = sums.moments.mean
    return (sums.noise.on_first(len(mean)) + sums.noise.count * mean**2) / sums.count**2


def effect_size(first: Sums | Stack, second: Sums | Stack) -> Any:
    chance = chance_gap(first) + chance_gap(second)
    return relative(_feature_gap(first, second) - chance, first, second)


def relative(squared: Any, first: Sums | Stack, second: Sums | Stack) -> Any:
    """Return an MMD as a share of what it would be if the two sides did not overlap at all."""
    # No table's energy is below that of its rows with themselves, nor seen below the noise.
    apart = 0.0
    for side in (first, second):
        noise = noise_energy(side)
        apart += np.maximum(energy(side) - noise, np.maximum(1 / side.count, noise / 10))
    effects = np.sqrt(np.maximum(0.0, squared) / apart)
    return effects if effects.ndim else float(effects)


def kind_of(*sketches: Sketch) -> Kind:
    """Say whether figures from these sketches are those of their whole tables."""
    if any(part.noise for sketch in sketches for part in sketch.parts.values()):
        return "noisy"
    return "exact" if all(sketch.is_whole for sketch in sketches) else "estimate"


def standard_error(first: Sums, second: Sums, weights: Floats | float = 0.0) -> float:
    """Return the MMD's standard error over draws of independent frequencies."""
    gaps, mmd = squared_gaps(first, second), math.sqrt(squared_mmd(first, second, weights))
    return float(gaps.std(ddof=1) / math.sqrt(len(gaps)) / (2 * mmd)) if mmd else 0.0


def root_mean_limit(mean: float, size: int, failure: float, largest: float = 4.0) -> float:
    """Return an upper limit on √E t, from the mean of `size` independent t in [0, largest].

    It inverts the lower-tail inequality for non-negative variables (Maurer, 2003).
    """
    margin = math.sqrt(largest * math.log(1 / failure) / (2 * size))
    return margin + math.sqrt(margin**2 + mean)


def sample_term(count: int, failure: float) -> float:
    """Return a limit on the MMD between independent rows and their population (McDiarmid)."""
    return (1 + math.sqrt(2 * math.log(1 / failure))) / math.sqrt(count)
