"""Minimising Σ weight·loss + Σ ridge·θ²/2 + Σ lasso·|θ|, for scores = design @ θ + offset.

A design's first column is the constant, which has no penalty.
"""

from __future__ import annotations

import numpy as np

from sketchcore import decoding
from sketchcore.arrays import Floats
from sketchcore.tasks.prediction.losses import curvatures, losses_and_slopes, scores_of
from sketchcore.tasks.prediction.terms import gram_of
from sketchcore.threads import stopping_point

# A direction is flat if its curvature is below this share of the largest, in units of the diagonal.
FLAT = 1e-13
# The corner of a hinge is rounded over this much, and that of an absolute error over this share of
# the mean error.
HINGE_EASE, ABSOLUTE_EASE = 0.05, 1e-4


def solve(
    loss: str, design: Floats, truth: Floats, weights: Floats, ridge: Floats, lasso: Floats
) -> Floats:
    """Return θ, (1 + terms) x outputs."""
    if "hinge" in loss or (loss == "logistic" and truth.shape[1] > 1):
        return _quasi_newton_fit(loss, design, truth, weights, ridge)
    solution = np.zeros((design.shape[1], truth.shape[1]))
    solution[0] = scores_of(loss, weights @ truth / weights.sum())
    for start, own in zip(solution.T, truth.T[:, :, None], strict=True):
        if loss == "absolute_error":
            start[:] = newton_fit("squared_error", design, own, weights, ridge, start)[0]
        start[:] = newton_fit(loss, design, own, weights, ridge, start, lasso=lasso)[0]
    return solution


def newton_fit(
    loss: str,
    design: Floats,
    truth: Floats,
    weights: Floats,
    ridge: Floats,
    start: Floats,
    centre: Floats | float = 0.0,
    *,
    lasso: Floats | None = None,
    offset: Floats | float = 0.0,
) -> tuple[Floats, Floats]:
    """Fit one output, with the penalties on θ − centre. Return θ, and the summed loss's Hessian.

    An absolute error takes the curvature of the parabola above it, which reweights least squares.
    """
    lasso, ease, steps, tolerance = np.zeros(len(start)) if lasso is None else lasso, 0.0, 40, 1e-11
    if loss == "absolute_error":
        error = np.average(np.abs(design @ start - truth[:, 0]), weights=weights)
        ease, steps, tolerance = ABSOLUTE_EASE * error + 1e-300, 100, 1e-7

    def penalty(solution: Floats) -> float:
        return float(ridge @ (solution - centre) ** 2 / 2 + lasso @ np.abs(solution - centre))

    def evaluate(solution: Floats) -> tuple[float, Floats, Floats]:
        scores = (design @ solution + offset)[:, None]
        losses, slopes = losses_and_slopes(loss, scores, truth, ease)
        return float(weights @ losses) + penalty(solution), slopes, scores

    solution = start
    value, slopes, scores = evaluate(solution)
    for _ in range(steps):
        stopping_point()
        bends = (
            ease / np.abs(scores - truth).clip(ease) if ease else curvatures(loss, scores, truth)
        )
        hessian = gram_of(design, weights * bends[:, 0]) / (ease or 1)
        gradient = design.T @ (slopes * weights[:, None])
        step = quadratic_step(hessian, gradient, (solution - centre)[:, None], ridge, lasso)[:, 0]
        fall = penalty(solution) - penalty(solution + step)
        fall -= float(step @ (gradient[:, 0] + hessian @ step / 2))
        if fall <= tolerance * abs(value) + 1e-300:
            return solution + step, hessian
        for length in 0.5 ** np.arange(40):
            if (trial := evaluate(solution + length * step))[0] < value:
                solution, (value, slopes, scores) = solution + length * step, trial
                break
        else:
            break
    return solution, hessian


def quadratic_step(
    hessian: Floats, gradient: Floats, solution: Floats, ridge: Floats, lasso: Floats
) -> Floats:
    """Return the move from a solution to the lowest point of a quadratic with the penalties.

    Where that is not one point, it is the move that changes the terms' coefficients least.
    """
    hessian, gradient = hessian + np.diag(ridge), gradient + ridge[:, None] * solution
    if lasso.any():
        ends = [_lasso(hessian, g, s, lasso) for g, s in zip(gradient.T, solution.T, strict=True)]
        return np.asarray(np.transpose(ends) - solution)
    sizes = np.sqrt(np.diag(hessian).clip(1e-12 * hessian[0, 0] + 1e-300))[:, None]
    values, vectors = np.linalg.eigh(hessian / sizes / sizes.T)
    is_flat, vectors = values <= FLAT * values.max(), vectors / sizes
    curved, flat = vectors[:, ~is_flat], vectors[:, is_flat]
    move = -curved @ (curved.T @ gradient / values[~is_flat, None])
    if is_flat.any() and len(move) > 1:
        move -= flat @ np.linalg.lstsq(flat[1:], move[1:], rcond=None)[0]
    return np.where(np.diag(hessian)[:, None] > 0, move, 0.0)


def _lasso(hessian: Floats, gradient: Floats, start: Floats, weights: Floats) -> Floats:
    """Minimise a quadratic about `start` plus Σ weight·|θ|. The first weight is 0."""
    from sklearn.linear_model import Lasso

    linear = hessian @ start - gradient
    means = hessian[0, 1:] / hessian[0, 0]
    centred = (hessian[1:, 1:] - np.outer(means, hessian[0, 1:])) / np.outer(*[weights[1:]] * 2)
    wanted = (linear[1:] - means * linear[0]) / weights[1:]
    # A few made-up rows have the same quadratic, in units in which every weight is 1.
    sizes = np.sqrt(np.diag(centred).clip(1e-300))
    values, vectors = np.linalg.eigh(centred / np.outer(sizes, sizes))
    vectors, roots = vectors[:, values > 1e-12].T, np.sqrt(values[values > 1e-12])
    coef = np.zeros(len(wanted))
    if len(roots):
        fit = Lasso(
            1 / len(roots), fit_intercept=False, precompute=True, tol=1e-12, max_iter=200_000
        )
        fit.fit(roots[:, None] * vectors * sizes, vectors @ (wanted / sizes) / roots)
        coef = fit.coef_ / weights[1:]
    return np.append(linear[0] / hessian[0, 0] - means @ coef, coef)


def _quasi_newton_fit(
    loss: str, design: Floats, truth: Floats, weights: Floats, ridge: Floats
) -> Floats:
    """Fit a loss that has no one Hessian for all its outputs."""
    shares, count, ridge = weights / weights.sum(), truth.shape[1], ridge[:, None] / weights.sum()
    # Whitening makes collinear columns as quick to fit as any.
    curvature = gram_of(design, shares) + np.diag(ridge[:, 0] + 1e-9)
    whitener = np.linalg.inv(np.linalg.cholesky(curvature)).T
    design = design @ whitener

    def objective(flat: Floats) -> tuple[float, Floats]:
        whitened = flat.reshape(-1, count)
        losses, slopes = losses_and_slopes(loss, design @ whitened, truth, HINGE_EASE)
        solution = whitener @ whitened
        gradient = design.T @ (slopes * shares[:, None]) + whitener.T @ (ridge * solution)
        return float(shares @ losses + (ridge * solution**2).sum() / 2), gradient.ravel()

    start = np.zeros(design.shape[1] * count)
    return np.asarray(whitener @ decoding.minimise(objective, start, 250, 1.0).reshape(-1, count))
