"""Growing a mixture, by splitting, until it reproduces a sketch."""

from __future__ import annotations

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from sketchcore.arrays import Floats
from sketchcore.decoding.mixture import Mixture, SketchLoss, refine
from sketchcore.decoding.target import Target

STEPS = 35
GROWTH = 0.6
# How far the halves of a split component move, in its standard deviations.
APART = 0.7
# The misfit that float32 rounding alone leaves.
EXACT = 1e-9
# Fewer rows than this, as in a tail shell, are often recovered, and always get the full attempt.
MANY_ROWS = 1000


def grow_mixture(target: Target, components: int, rng: np.random.Generator) -> Mixture:
    """Start from the one Gaussian with the target's moments, then split and refit in turn."""
    mixture = Mixture.standard(target.frame.rank)
    if not target.frame.rank:
        return Mixture.diracs(mixture.weights, mixture.means)
    misfit = SketchLoss(target)
    # Once the misfit is down to the noise, more components would only model the noise.
    while len(mixture) < components and misfit(mixture)[0] > misfit.noise_floor:
        more = min(components - len(mixture), max(1, round(GROWTH * len(mixture))))
        mixture = refine(_split(mixture, more, target.frame.basis, rng), misfit, STEPS)
        if diracs := _as_diracs(mixture, misfit, target.count):
            return diracs
    return mixture if misfit.noise_floor else refine(mixture, misfit, 2 * STEPS)


def _split(mixture: Mixture, more: int, basis: Floats, rng: np.random.Generator) -> Mixture:
    """Halve the heaviest, widest components along long axes, keeping their moments."""
    metrics = mixture.factors.transpose(0, 2, 1) @ (basis.T @ basis) @ mixture.factors
    order = np.argsort(-mixture.weights * np.sqrt(np.trace(metrics, axis1=1, axis2=2)))
    chosen, metrics = mixture.take(order[:more]), metrics[order[:more]]
    # A random start makes independent fits differ wherever the sketch leaves them free to.
    axes = rng.standard_normal((more, metrics.shape[1], 1))
    for _ in range(2):
        axes = metrics @ axes
        axes /= np.linalg.norm(axes, axis=1, keepdims=True) + 1e-300
    along = chosen.factors @ axes
    factors = chosen.factors - (1 - np.sqrt(1 - APART**2)) * along @ axes.transpose(0, 2, 1)
    left, right = (
        Mixture(chosen.weights / 2, chosen.means + side * APART * along[..., 0], factors)
        for side in (-1, 1)
    )
    return mixture.take(order[more:]) + left + right


def _as_diracs(mixture: Mixture, misfit: SketchLoss, count: int) -> Mixture | None:
    """Return the distinct rows themselves, if a few points reproduce the sketch exactly."""
    within = mixture.weights @ (mixture.factors**2).sum(axis=(1, 2)) / mixture.means.shape[1]
    if within > 0.01 or misfit.noise_floor:
        return None
    if count > MANY_ROWS:
        # Points that fit far worse than the Gaussians did stand for tight clusters, not for rows.
        probe = refine(_distinct(mixture, count), misfit, STEPS // 2)
        if misfit(probe)[0] > 10 * misfit(mixture)[0] + 1e3 * EXACT:
            return None
    for _ in range(3):
        mixture = refine(_distinct(mixture, count), misfit, 2 * STEPS)
    return mixture if misfit(mixture)[0] < EXACT else None


def _distinct(mixture: Mixture, count: int) -> Mixture:
    """Return Diracs at the means, joining close ones and dropping any much lighter than a row."""
    labels = np.zeros(1, int)
    if len(mixture) > 1:
        labels = fcluster(linkage(mixture.means, "single"), 0.05, "distance") - 1
    shares = np.eye(labels.max() + 1)[labels].T * mixture.weights
    shares = shares[shares.sum(axis=1) > min(0.3 / count + 1e-5, shares.max() / 2)]
    weights = shares.sum(axis=1)
    return Mixture.diracs(weights, shares @ mixture.means / weights[:, None])
