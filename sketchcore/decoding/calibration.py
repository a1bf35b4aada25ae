"""The weights nearest to a prior, in entropy, under which points reproduce a sketch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.decoding.fourier import FourierOperator
from sketchcore.decoding.lbfgs import minimise
from sketchcore.decoding.target import MIXTURE_WORTH, Target

# The ridge trades fidelity against keeping the weights even.
FEATURE_RIDGE = 0.03
MOMENT_RIDGE = 1e-3
STEPS = 40


@dataclass(frozen=True, eq=False)
class _Constraints:
    """Functions of a point whose means are known."""

    combine: Callable[[Floats], Floats]  # From coefficients to a value at each point.
    mean: Callable[[Floats], Floats]  # From weights to the mean of each function.
    wanted: Floats
    ridge: Floats
    pace: Floats


def calibrate(target: Target, points: Floats, prior: Floats) -> Floats:
    """Return weights that sum to 1."""
    centred = points - target.frame.mean
    moments = _moment_constraints(target, centred)
    weights = _tilt(prior, [_feature_constraints(target, centred), moments])
    # The moments are cheap to evaluate and matter to every task, so they get a turn alone.
    return _tilt(weights, [moments])


def _feature_constraints(target: Target, centred: Floats) -> _Constraints:
    banks = [FourierOperator(view.frequencies, centred) for view in target.views]
    edges = np.cumsum([len(view.features) for view in target.views])[:-1]

    def combine(coefficients: Floats) -> Floats:
        pieces = np.split(coefficients.view(np.complex128), edges)
        values = [bank.combine(piece) for bank, piece in zip(banks, pieces, strict=True)]
        return np.asarray(np.sum(values, axis=0))

    ridge = FEATURE_RIDGE * target.variance + MIXTURE_WORTH * target.noise
    # Low frequencies are crowded and pull together, so they take shorter steps.
    pace = 1 / np.sqrt(1 + 30 * np.abs(target.features) ** 2 + ridge)
    return _Constraints(
        combine,
        lambda weights: np.concatenate([bank.mean(weights) for bank in banks]).view(np.float64),
        target.features.view(np.float64),
        ridge.repeat(2),
        pace.repeat(2),
    )


def _moment_constraints(target: Target, centred: Floats) -> _Constraints:
    """Constrain E[(1, y)(1, y)ᵀ] to be the identity."""
    size = 1 + target.frame.rank
    lifted = np.vstack([np.ones(len(centred)), (centred @ target.frame.whitener).T]).astype("f4")
    ridge = np.full(size**2, MOMENT_RIDGE + MIXTURE_WORTH * target.moment_noise)
    return _Constraints(
        lambda form: np.einsum("an,an->n", lifted, form.reshape(size, size).astype("f4") @ lifted),
        lambda weights: ((lifted * weights.astype("f4")) @ lifted.T).ravel(),
        np.eye(size).ravel(),
        ridge,
        0.3 / np.sqrt(1 + ridge),
    )


def _tilt(prior: Floats, sets: Sequence[_Constraints]) -> Floats:
    """Solve the convex dual: min over λ of log Σ prior·exp(λ·f) − λ·wanted + ridge·λ²/2."""
    wanted, ridge, pace = (
        np.concatenate([getattr(each, name) for each in sets])
        for name in ("wanted", "ridge", "pace")
    )
    edges, log_prior = np.cumsum([len(each.wanted) for each in sets])[:-1], np.log(prior)

    def weigh(duals: Floats) -> tuple[Floats, float]:
        pieces = zip(sets, np.split(duals, edges), strict=True)
        scores = log_prior + sum(each.combine(piece) for each, piece in pieces)
        weights = np.exp(np.maximum(scores - scores.max(), -40))
        return weights / weights.sum(), scores.max() + np.log(weights.sum())

    def objective(moves: Floats) -> tuple[float, Floats]:
        duals = pace * moves
        weights, log_sum = weigh(duals)
        means = np.concatenate([each.mean(weights) for each in sets])
        return log_sum + duals @ (ridge * duals / 2 - wanted), pace * (
            means - wanted + ridge * duals
        )

    return weigh(pace * minimise(objective, np.zeros(len(wanted)), STEPS, first_step=0.01))[0]
