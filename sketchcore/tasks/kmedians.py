"""k-medians: the mean Euclidean distance to the nearest centre."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np
import scipy

from sketchcore.arrays import Floats
from sketchcore.evaluation import Constant, LossTraits
from sketchcore.tasks.centres.clustering import CentreModel, ClusterOptions, nearest
from sketchcore.tasks.model.base import stretch
from sketchcore.tasks.model.problem import FitProblem
from sketchcore.threads import stopping_point

if TYPE_CHECKING:
    from sketchcore.decoding import WeightedPoints


class KMediansModel(CentreModel):
    """k-medians clustering, which far rows sway less than k-means.

    Attributes
    ----------
    centers : ndarray, k x coordinates
        In the table's units, the largest cluster first.
    weights : ndarray
        Each cluster's share of the rows.

    Examples
    --------
    >>> sc.decode(sketch, "kmedians", k=3).centers.shape
    (3, 2)
    """

    Options = ClusterOptions
    task: Literal["kmedians"] = "kmedians"

    @property
    def loss_traits(self) -> LossTraits:
        return LossTraits("distance", smooth=self.Options.smooth)

    def point_losses(self, points: Floats) -> Floats:
        return np.sqrt(self._nearest(points)[1])

    def _lipschitz(self, unit: Floats) -> Constant:
        return Constant(order=1, constant=stretch(unit, self.unit))


def fit(problem: FitProblem, options: ClusterOptions) -> KMediansModel:
    from sketchcore.tasks.centres.search import search_centres  # Numba is slow to import.

    problem.require_rows(options.k)
    scale = problem.scale(options.standardize)
    cloud = problem.coreset().scaled(problem.mean, scale)
    reweighted, fits = cloud, []
    for _ in range(4):
        start = search_centres(reweighted, options.k, problem.rng, starts=2)
        risk, centres = weiszfeld(cloud, start)
        fits.append((risk, centres))
        if not risk:
            break
        # Weights of one over the distance make the next k-means search look like k-medians.
        distances = np.sqrt(nearest(cloud.points, centres)[1])
        reweighted = cloud.weighted(cloud.weights / (distances + risk / 2 + 1e-300))
    centres = min(fits, key=lambda fit: fit[0])[1]
    return KMediansModel.of(problem, centres * scale + problem.mean, scale, options.k)


def weiszfeld(cloud: WeightedPoints, centres: Floats) -> tuple[float, Floats]:
    """Move each centre to the geometric median of its points. Return the risk, and the centres."""
    risk, shares, rows = np.inf, cloud.shares, np.arange(len(cloud.points))
    for _ in range(100):
        stopping_point()
        labels, squares = nearest(cloud.points, centres)
        distances = np.sqrt(squares)
        before, risk = risk, float(shares @ distances)
        if risk >= before * (1 - 1e-5) or not risk:
            break
        pulls = scipy.sparse.csr_array(
            (shares / (distances + 1e-4 * risk), (labels, rows)), (len(centres), len(rows))
        )
        totals = pulls.sum(axis=1)[:, None]
        centres = np.where(totals > 0, pulls @ cloud.points / (totals + 1e-300), centres)
    return risk, centres
