"""k-means: the mean squared distance to the nearest centre."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from sketchcore import decoding
from sketchcore.arrays import Floats
from sketchcore.evaluation import Constant, LossTraits
from sketchcore.tasks.centres.clustering import CentreModel, ClusterOptions, nearest
from sketchcore.tasks.model.base import stretch
from sketchcore.tasks.model.problem import FitProblem

# The best scale for Diracs depends on the clusters, so the matching decoder tries these.
MATCHING_REACHES = (1.0, 3.0, 9.0)


class KMeansOptions(ClusterOptions):
    takes_lists: ClassVar[bool] = True

    decoder: Literal["coreset", "matching"] = Field(
        default="coreset", description="`matching` fits k Diracs straight to the sketch."
    )


class KMeansModel(CentreModel):
    """k-means clustering.

    Attributes
    ----------
    centers : ndarray, k x coordinates
        In the table's units, the largest cluster first. A list column has all of its entries.
    weights : ndarray
        Each cluster's share of the rows.

    Examples
    --------
    >>> sc.decode(sketch, "kmeans", k=3).weights.round(1).tolist()
    [0.3, 0.3, 0.3]
    """

    Options = KMeansOptions
    task: Literal["kmeans"] = "kmeans"

    @property
    def loss_traits(self) -> LossTraits:
        return LossTraits(
            "squared_distance",
            quadratic=self.k == 1,
            smooth=self.Options.smooth,
            interval_inflation=2,
        )

    def point_losses(self, points: Floats) -> Floats:
        return self._nearest(points)[1]

    def _lipschitz(self, unit: Floats) -> Constant:
        return Constant(order=2, constant=stretch(unit, self.unit))

    def _sklearn_steps(self) -> list[Any]:
        from sklearn.cluster import KMeans

        from sketchcore.tasks.model.pipelines import fitted, scaler

        centres = self.encoding.transform(self.landmarks)
        origin = np.average(centres, axis=0, weights=self.weights)
        centres = (centres - origin) / self.unit
        estimator = KMeans(len(centres), init=centres, n_init=1, max_iter=1).fit(centres)
        return [scaler(origin, self.unit), fitted(estimator, len(origin), cluster_centers_=centres)]


def fit(problem: FitProblem, options: KMeansOptions) -> KMeansModel:
    problem.require_rows(options.k)
    scale = problem.scale(options.standardize)
    cloud = problem.coreset().scaled(problem.mean, scale)
    # The rest of a vector is as far from one centre as from another, so the search omits it.
    varies = ~np.isin(np.arange(len(scale)), problem.encoding.rests)
    cloud = replace(cloud, points=cloud.points * varies)
    if options.k == 1:  # The exact mean.
        centres: Floats = np.zeros((1, len(scale)))
    elif options.decoder == "matching" and not cloud.exact:
        tried = [
            decoding.pursue(problem.sketch, options.k, "dirac", problem.rng, reach).means[
                :, problem.at
            ]
            for reach in MATCHING_REACHES
        ]
        centres = min(
            ((each - problem.mean) / scale * varies for each in tried),
            key=lambda each: float(cloud.shares @ nearest(cloud.points, each)[1]),
        )
    else:
        from sketchcore.tasks.centres.search import search_centres  # Numba is slow to import.

        centres = search_centres(cloud, options.k, problem.rng)
    return KMeansModel.of(problem, centres * scale + problem.mean, scale, options.k)
