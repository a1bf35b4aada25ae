"""Least squares where privacy noise blurs the covariance in its thin directions."""

from __future__ import annotations

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.tasks.problem import Problem

# The noise on a column's variance, relative to the part that the other columns leave unexplained.
BLURRED = 0.05
# The repaired moments keep a share, as a ridge against a coreset that is too thin.
MOMENTS_SHARE = 0.15


def quadratic_points(problem: Problem) -> tuple[Floats, Floats]:
    """Return centred points, and their weights, on which to minimise a quadratic loss.

    Noise on the moments grows with the bounds and noise on the features does not, so where the
    moments are blurred, the coreset knows the covariance better than they do.
    """
    points = problem.moment_points()
    weights = np.full(len(points), problem.count / len(points))
    if not _is_blurred(problem):
        return points, weights
    cloud = problem.cloud()
    return (
        np.concatenate([points, cloud.points - problem.mean]),
        np.concatenate([MOMENTS_SHARE * weights, (1 - MOMENTS_SHARE) * cloud.weights]),
    )


def _is_blurred(problem: Problem) -> bool:
    sums, at = problem.sketch.pooled, problem.at
    if not sums.noise:
        return False
    moments = sums.usable_moments
    blur = np.sqrt(np.diag(sums.noise.on_scatter(moments.mean)))[at]
    precision = np.diag(np.linalg.pinv(moments.scatter[np.ix_(at, at)], hermitian=True))
    return bool((blur * precision).max() > BLURRED)
