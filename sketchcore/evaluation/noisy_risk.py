"""How privacy noise carries into a risk."""

from __future__ import annotations

import numpy as np

from sketchcore.evaluation.risks import Risk
from sketchcore.sketching import MAX_RANK, Sketch
from sketchcore.tasks import Model, Problem

PROBES = 64
# Decodes of one sketch fit the same noise, so their agreement hides it. Their error was measured
# to be within this many deviations of a row's loss, per column and per unit of a feature's noise.
SHARED_NOISE = 0.6
SHARED_NOISE_IN_LIKELIHOOD = 2.0


def coreset_allowance(sketch: Sketch, risk: Risk, deviation: float) -> float:
    """Return what to add to each side of the interval of a risk that was read off a coreset."""
    rate = SHARED_NOISE_IN_LIKELIHOOD if "likelihood" in risk.loss else SHARED_NOISE
    blur = np.sqrt(sketch.pooled.noise.features) / sketch.count
    return float(rate * min(len(sketch.spec.inputs), MAX_RANK) * blur * deviation)


def quadratic_deviation(problem: Problem, model: Model) -> float:
    """Return the standard deviation of the risk of a fixed model over the noise.

    With loss = c + b·u + uᵀHu, the risk is c + (b·Σu + tr(H Σuuᵀ)) / count. The norms of b and
    H are read off the loss along random directions.
    """
    spec, noise = problem.sketch.spec, problem.sketch.pooled.noise
    centre, scale = spec.centre[problem.at], spec.scale[problem.at]
    rng = np.random.default_rng(0)
    # Short steps keep indicators on their side of any threshold.
    scale = scale * np.sqrt(noise.shares(len(spec.scale))[problem.at])
    first, second = 0.01 * scale * rng.standard_normal((2, PROBES, len(scale)))
    ahead, behind, aside, both = (
        model._losses(centre + step) for step in (first, -first, second, first + second)
    )
    level = model._losses(centre[None])[0]
    slope = np.mean(((ahead - behind) / 0.02) ** 2)
    curvature = np.mean(((both - ahead - aside + level) / 2e-4) ** 2)
    offset = (model._losses(problem.mean + problem.moment_points()).mean() - level) ** 2
    variance = noise.count * offset + noise.first * slope + noise.second * curvature
    # Repairing the covariance can add as much again.
    return float(np.sqrt(2 * variance) / problem.count)
