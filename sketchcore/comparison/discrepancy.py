"""Maximum mean discrepancy from mean features (Gretton et al., 2012; Vayer & Gribonval, 2021)."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Literal

import numpy as np

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.sketching import Sketch, Spec, Sums

# "estimate" is for sums that leave out skipped rows.
Kind = Literal["exact", "estimate", "noisy"]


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


def energy(sums: Sums) -> float:
    """Return the mean of |z|²: the kernel's mean over all pairs of rows, plus any noise."""
    return float(np.vdot(sums.features, sums.features).real / len(sums.features) / sums.count**2)


def noise_energy(sums: Sums) -> float:
    """Return what privacy noise adds to `energy`, through the features and through the count."""
    noise = sums.noise
    if not (noise.features or noise.count):
        return 0.0
    direct = 2 * noise.features / sums.count**2
    return direct + noise.count / sums.count**2 * min(1.0, max(0.0, energy(sums) - direct))


def spread(sums: Sums) -> float:
    """Return the variance of a feature across rows, averaged over frequencies."""
    return 1 - energy(sums) + noise_energy(sums)


def chance_gap(sums: Sums) -> float:
    """Return the expected squared MMD between a sketch and the population of its rows."""
    return spread(sums) / (sums.count - 1) + noise_energy(sums)


def squared_mmd(first: Sums, second: Sums, weights: Floats | float = 0.0) -> float:
    gap = first.moments.mean - second.moments.mean
    gaps = first.features * (1 / first.count) - second.features * (1 / second.count)
    return float(np.vdot(gaps, gaps).real / len(gaps) + (weights * gap) @ gap)


def unbiased_squared_mmd(first: Sums, second: Sums, weights: Floats | float = 0.0) -> float:
    """Return the estimate of the populations' squared MMD whose mean is right."""
    chance = chance_gap(first) + chance_gap(second)
    if np.any(weights):
        chance += float((weights * (mean_variances(first) + mean_variances(second))).sum())
    return squared_mmd(first, second, weights) - chance


def mean_variances(sums: Sums) -> Floats:
    """Return the variance of each coordinate's mean, over samples and over privacy noise."""
    return np.diag(sums.usable_moments.covariance) / (sums.count - 1) + mean_noise(sums)


def mean_noise(sums: Sums) -> Floats:
    mean = sums.moments.mean
    return (sums.noise.on_first(len(mean)) + sums.noise.count * mean**2) / sums.count**2


def effect_size(first: Sums, second: Sums) -> float:
    return relative(unbiased_squared_mmd(first, second), first, second)


def relative(squared: float, first: Sums, second: Sums) -> float:
    """Return an MMD as a share of what it would be if the two sides did not overlap at all."""
    # No table's energy is below that of its rows with themselves, nor seen below the noise.
    apart = sum(
        max(energy(side) - noise_energy(side), 1 / side.count, noise_energy(side) / 10)
        for side in (first, second)
    )
    return math.sqrt(max(0.0, squared) / apart)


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
