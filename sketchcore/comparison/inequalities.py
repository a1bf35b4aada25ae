"""Proved limits on Wasserstein distances, for the Euclidean cost.

"VG" is Vayer & Gribonval (2021), Controlling Wasserstein distances by kernel norms.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.sketching import Moments


def mean_gap(first: Moments, second: Moments) -> float:
    """Return the distance between the means: at most every W_p (VG, Lemma 14)."""
    return float(np.linalg.norm(first.mean - second.mean))


def gelbrich(first: Moments, second: Moments) -> float:
    """Return W₂ between Gaussians with these moments: at most W₂ (Gelbrich, 1990)."""
    # As the distance between the best-aligned square roots, it has no cancellation near zero.
    ours, theirs = _square_root(first.covariance), _square_root(second.covariance)
    left, _, right = np.linalg.svd(theirs.T @ ours)
    return math.hypot(mean_gap(first, second), np.linalg.norm(ours - theirs @ left @ right))


def _square_root(covariance: Floats) -> Floats:
    values, vectors = np.linalg.eigh(covariance)
    return np.asarray(vectors * np.sqrt(values.clip(0)))


def all_frequencies(gaps: Floats, omega: Floats) -> float:
    """Return the MMD over its features' Lipschitz constant: at most W₁ (VG, Corollary 1)."""
    steepest = np.linalg.eigvalsh(omega.T @ omega)[-1]
    return math.sqrt(gaps @ gaps / steepest) if steepest else 0.0


def one_frequency(gaps: Floats, omega: Floats) -> float:
    """Return the same for the best single feature, whose Lipschitz constant is ‖ω‖."""
    lengths = np.linalg.norm(omega, axis=1)
    return float((gaps[lengths > 0] / lengths[lengths > 0]).max(initial=0))


def independent_coupling(first: Moments, second: Moments) -> float:
    """Return the root-mean-square distance between random rows: at least W₂."""
    variance = np.trace(first.covariance) + np.trace(second.covariance)
    return math.hypot(mean_gap(first, second), math.sqrt(variance))


def laplace_factor(bandwidth: float, length: float) -> float:
    """Return C in W₁ ≤ C·MMD, for the Laplace kernel and laws on an interval of this length."""
    return math.sqrt(length * (bandwidth / 2 + length / 4 + length * length / (24 * bandwidth)))


def cramer_terms(squared_gaps: Floats, omega: Floats, bandwidth: float) -> Floats:
    """Return terms whose mean over Laplace frequencies is ∫(F − G)². W₁² ≤ length·∫(F − G)²."""
    squared_lengths = (omega**2).sum(axis=1) + 1e-100
    return np.asarray(squared_gaps * (bandwidth / 2 + 1 / (2 * bandwidth * squared_lengths)))


def gaussian_radius(width: int, power: float) -> float:
    """Return (E‖g‖^power)^(1/power) for a standard normal g."""
    return math.sqrt(2) * math.exp(
        (math.lgamma((width + power) / 2) - math.lgamma(width / 2)) / power
    )


def smoothing(
    mmd: float, bandwidth: float, width: int, order: int, power: float, radii: Sequence[float]
) -> float:
    """Return an upper limit on W_order from a Gaussian kernel's MMD (VG, Proposition 11).

    `radii` are each side's (E‖x − c‖^power)^(1/power) about one centre, and power > order. With
    Minkowski's inequality for the smoothed moments, this is never above VG's Theorem 5.
    """
    noise = bandwidth / math.sqrt(2)
    blur = 2 * noise * gaussian_radius(width, order)
    if not mmd:
        return blur
    moment_exponent = (2 * order + width) / ((width + 2 * power) * order)
    exponent = 2 * (power - order) / ((width + 2 * power) * order)
    log_ball = width / 2 * math.log(math.pi) - math.lgamma(width / 2 + 1)
    log_constant = (1 + 1 / order - 1 / power) * math.log(2) + log_ball * exponent / 2
    log_density_gap = math.log(mmd) - width / 4 * math.log(4 * math.pi * noise**2)
    smoothed = np.add(radii, noise * gaussian_radius(width, power))
    log_moments = np.logaddexp.reduce(power * np.log(smoothed))
    log_bound = log_constant + moment_exponent * log_moments + exponent * log_density_gap
    return math.exp(min(700.0, log_bound)) + blur
