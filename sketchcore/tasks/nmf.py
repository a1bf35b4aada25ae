"""Non-negative matrix factorisation."""

from __future__ import annotations

import warnings
from typing import Any, Literal

import numpy as np
from pydantic import Field

from sketchcore.arrays import Floats
from sketchcore.errors import TaskError
from sketchcore.evaluation import LossTraits
from sketchcore.tasks.dictionary import best_codes
from sketchcore.tasks.model.components import ComponentModel
from sketchcore.tasks.model.fields import Matrix
from sketchcore.tasks.model.problem import FitProblem, TaskOptions
from sketchcore.threads import stopping_point

STAGE_OPERATIONS = 10**10


class NmfOptions(TaskOptions):
    smooth = True

    k: int = Field(ge=1, le=256, description="The number of components.")
    standardize: bool = Field(default=False, description="Divide columns by their deviations.")


class NmfModel(ComponentModel):
    """Rows as non-negative sums of non-negative components.

    Attributes
    ----------
    components : ndarray, k x coordinates
        Unit rows that act on x / scale.

    Examples
    --------
    >>> sizes = rows[["x", "y"]].abs()
    >>> model = sc.decode(sc.sketch(sizes, sc.Spec.from_data(sizes)), "nmf", k=2)
    >>> model.predict(sizes).shape
    (600, 2)
    """

    Options = NmfOptions
    task: Literal["nmf"] = "nmf"
    components: Matrix = Field(description="Rows that act on x / scale.")

    @property
    def loss_traits(self) -> LossTraits:
        return LossTraits(
            "squared_reconstruction_error", smooth=self.Options.smooth, interval_inflation=2
        )

    def _codes(self, scaled: Floats) -> Floats:
        return best_codes(scaled, self.components, positive=True)

    def _sklearn_estimator(self) -> Any:
        from sklearn.decomposition import NMF

        from sketchcore.tasks.model.pipelines import fitted

        k, width = self.components.shape
        estimator = NMF(k, tol=1e-8, max_iter=5000)
        return fitted(estimator, width, n_components_=k, components_=self.components)


def fit(problem: FitProblem, options: NmfOptions) -> NmfModel:
    from sklearn.decomposition import NMF
    from sklearn.exceptions import ConvergenceWarning

    problem.require_rows(options.k)
    _require_non_negative(problem)
    scale, cloud = problem.scale(options.standardize), problem.coreset()
    # The loss is homogeneous of degree 2, so a weight can be folded into its point.
    points = cloud.points.clip(0) / scale * np.sqrt(cloud.shares)[:, None]
    start = "nndsvda" if options.k <= min(points.shape) else "random"
    search = NMF(options.k, tol=1e-5, random_state=options.seed)
    # A large fit runs in stages, so that it can be stopped.
    cost = len(points) * options.k * (options.k + points.shape[1])
    stage = max(1, min(600, STAGE_OPERATIONS // cost))
    begun: dict[str, Floats] = {}
    for _ in range(600 // stage):
        stopping_point()
        search.set_params(max_iter=stage, init="custom" if begun else start)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            codes = search.fit_transform(points / (points.mean() or 1), **begun)
        begun = {"W": codes, "H": search.components_}
        if search.n_iter_ < stage:
            break
    components = search.components_
    lengths = np.linalg.norm(components, axis=1, keepdims=True)
    return NmfModel(**problem.fields(scale), components=components / (lengths + 1e-300))


def _require_non_negative(problem: FitProblem) -> None:
    extent = problem.sketch.pooled.extent
    if extent is not None:
        negative = extent[0, problem.at] < 0
    else:  # With no range, decoded points spill a little past zero even when no row does.
        cloud = problem.coreset()
        negative = cloud.shares @ (cloud.points < -0.25 * problem.deviation) > 0.02
    if negative.any():
        name = problem.encoding.names[negative.argmax()]
        raise TaskError(
            f'NMF needs values of 0 or more, and "{name}" has negative ones. Leave it out.'
        )
