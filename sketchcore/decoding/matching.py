"""Greedy matching pursuit with replacement (CL-OMPR; Keriven et al., 2018)."""

from __future__ import annotations

from typing import Literal

import numpy as np
from scipy.optimize import nnls

from sketchcore.arrays import Floats
from sketchcore.decoding.layers import core_target, with_main_view
from sketchcore.decoding.mixture import Mixture, SketchLoss, refine
from sketchcore.sketching import Sketch, Sums

CANDIDATES = 300
STEPS = 30

Shape = Literal["dirac", "full", "diagonal"]


def pursue(
    sketch: Sketch, count: int, shape: Shape, rng: np.random.Generator, reach: float = np.inf
) -> Mixture:
    """Fit `count` atoms straight to the sketch, and return them in the modelled units.

    Features whose phases vary by much more than `reach` are left out: Diracs cannot match them.
    """
    spec, sums = sketch.spec, sketch.pooled
    whole = core_target(spec, Sums(sums.moments, sums.features, noise=sums.noise))
    assert whole is not None
    target, frame = with_main_view(whole, spec, sums.features, sums.noise.features), whole.frame
    # Diracs lack the spread within clusters, so they must not be held to the exact moments.
    misfit = SketchLoss(target, moment_weight=0.3 * (shape == "full"))
    misfit.emphasis = misfit.emphasis * np.exp(-target.reach / reach) + 1e-30
    spread = np.linalg.norm(frame.basis, axis=1)
    axes = frame.whitener.T * spread if shape == "diagonal" else None
    start = {"dirac": np.empty((frame.rank, 0)), "full": np.eye(frame.rank), "diagonal": axes}[
        shape
    ]
    assert start is not None

    mixture = Mixture(np.ones(1), np.zeros((1, frame.rank)), start[None])
    for _ in range(2 * count - 1 if frame.rank else 0):
        mixture = mixture + _best_atom(mixture, misfit, 0.4 * start, rng)
        weights = _weights(mixture, misfit)
        mixture = mixture.weighted(weights).take(np.argsort(-weights)[:count])
        mixture = refine(
            mixture.weighted(mixture.weights / mixture.weights.sum()), misfit, STEPS, axes
        )
    if frame.rank:
        mixture = refine(mixture, misfit, 5 * STEPS, axes)
    rest = np.broadcast_to(frame.rest, (len(mixture), *frame.rest.shape))
    return Mixture(
        mixture.weights,
        (frame.mean + mixture.means @ frame.basis.T) * spec.scale + spec.centre,
        np.concatenate([frame.basis @ mixture.factors, rest], axis=2) * spec.scale[:, None],
    )


def _best_atom(
    mixture: Mixture, misfit: SketchLoss, factor: Floats, rng: np.random.Generator
) -> Mixture:
    """Return the candidate that best matches what the mixture leaves unexplained."""
    residual = misfit.target - mixture.weights @ misfit.atoms(mixture)
    means = rng.standard_normal((CANDIDATES, len(factor)))
    candidates = Mixture(np.ones(CANDIDATES), means, np.tile(factor, (CANDIDATES, 1, 1)))
    match = (misfit.atoms(candidates).conj() @ (misfit.emphasis * residual)).real
    return candidates.take(np.array([match.argmax()]))


def _weights(mixture: Mixture, misfit: SketchLoss) -> Floats:
    root = np.sqrt(misfit.emphasis)
    atoms = np.ascontiguousarray(misfit.atoms(mixture) * root).view(np.float64)
    weights = nnls(atoms.T, (misfit.target * root).view(np.float64), maxiter=50 * len(mixture))[0]
    return np.asarray(weights + 1e-3 / len(mixture))
