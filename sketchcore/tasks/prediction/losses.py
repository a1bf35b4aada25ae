"""The losses of models that predict, with their derivatives in the scores.

Scores and truths are rows x outputs. A class is true as 1 and false as 0, and two classes share one
output, which stands for the second.
"""

from __future__ import annotations

import numpy as np
import scipy

from sketchcore.arrays import Floats

# Past this score a Poisson mean is beyond any count, and its square would overflow.
LARGEST_LOG_MEAN = 200.0
LOG_LINKED = ("poisson_deviance", "gamma_deviance")


def losses_and_slopes(
    loss: str, scores: Floats, truth: Floats, ease: float = 0.0
) -> tuple[Floats, Floats]:
    """Return each row's loss and its gradient in the scores. `ease` rounds a loss's corner."""
    if loss == "squared_error":
        return ((scores - truth) ** 2).sum(axis=1), 2 * (scores - truth)
    if loss == "absolute_error":
        sizes, slopes = _eased(np.abs(scores - truth), ease)
        return sizes.sum(axis=1), slopes * np.sign(scores - truth)
    if loss == "poisson_deviance":
        means = means_of(loss, scores)
        halves = scipy.special.xlogy(truth, truth) - truth * (scores + 1) + means
        return 2 * halves.sum(axis=1), 2 * (means - truth)
    if loss == "gamma_deviance":
        ratios = truth / means_of(loss, scores)
        return 2 * (ratios - 1 - np.log(ratios)).sum(axis=1), 2 * (1 - ratios)
    if loss == "logistic" and scores.shape[1] == 1:
        softplus = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores)))
        return (softplus - truth * scores)[:, 0], np.exp(scores - softplus) - truth
    if loss == "logistic":
        logs = scipy.special.log_softmax(scores, axis=1)
        return -(logs * truth).sum(axis=1), np.exp(logs) - truth
    signs = 2 * truth - 1  # Each class against the rest.
    short = (1 - signs * scores).clip(0)
    if loss == "squared_hinge":
        return (short**2).sum(axis=1), -2 * signs * short
    sizes, slopes = _eased(short, ease)
    return sizes.sum(axis=1), -signs * slopes


def curvatures(loss: str, scores: Floats, truth: Floats | None = None) -> Floats:
    """Return a smooth loss's second derivative in each score, or with no truth its mean."""
    if loss == "gamma_deviance" and truth is not None:
        return 2 * truth / means_of(loss, scores)
    if loss in ("squared_error", "gamma_deviance"):
        return np.full(scores.shape, 2.0)
    if loss == "poisson_deviance":
        return 2 * means_of(loss, scores)
    chances = means_of(loss, scores)
    return chances * (1 - chances)


def means_of(loss: str, scores: Floats) -> Floats:
    """Return what the scores predict: a number, or the probability of each output."""
    if loss in LOG_LINKED:
        return np.asarray(np.exp(scores.clip(-LARGEST_LOG_MEAN, LARGEST_LOG_MEAN)))
    if loss != "logistic":
        return scores
    if scores.shape[1] == 1:
        return np.asarray(scipy.special.expit(scores))
    return np.asarray(scipy.special.softmax(scores, axis=1))


def scores_of(loss: str, means: Floats) -> Floats:
    """Undo `means_of`, for one output."""
    if loss == "logistic":
        return np.asarray(scipy.special.logit(means.clip(1e-15, 1 - 1e-15)))
    return np.log(means) if loss in LOG_LINKED else means


def _eased(sizes: Floats, ease: float) -> tuple[Floats, Floats]:
    """Return Huber's function of sizes that are not negative, and its slope."""
    if not ease:
        return sizes, np.sign(sizes)
    slopes = np.minimum(sizes, ease) / ease
    return sizes - slopes * (1 - slopes / 2) * ease, slopes
