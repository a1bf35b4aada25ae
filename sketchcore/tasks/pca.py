"""Principal components, exact from the moments."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
from pydantic import Field

from sketchcore.arrays import Floats
from sketchcore.errors import TaskError
from sketchcore.evaluation import LossTraits
from sketchcore.tasks.model.components import ComponentModel
from sketchcore.tasks.model.fields import Matrix, Vector
from sketchcore.tasks.model.problem import FitProblem, ScaledOptions


class PcaOptions(ScaledOptions):
    k: int | None = Field(
        default=None, ge=1, description="The number of components; by default all."
    )


class PcaModel(ComponentModel):
    """Principal component analysis.

    Attributes
    ----------
    mean : ndarray
    components : ndarray, k x coordinates
        Orthonormal rows, acting on (x − mean) / scale.
    explained_variance, explained_variance_ratio : ndarray
        Along each component, with divisor count − 1, and as a share of the whole.

    Examples
    --------
    >>> sc.decode(sketch, "pca").components.shape
    (2, 2)
    """

    Options = PcaOptions
    task: Literal["pca"] = "pca"
    mean: Vector
    components: Matrix = Field(description="Orthonormal rows, acting on (x − mean) / scale.")
    explained_variance: Vector | None = Field(default=None, description="With divisor count − 1.")
    explained_variance_ratio: Vector | None = None

    def _check_shapes(self) -> None:
        super()._check_shapes()
        if np.abs(self.components @ self.components.T - np.eye(len(self.components))).max() > 1e-4:
            raise ValueError("components must be orthonormal")

    @property
    def loss_traits(self) -> LossTraits:
        return LossTraits("squared_reconstruction_error", quadratic=True)

    def _codes(self, scaled: Floats) -> Floats:
        return scaled @ self.components.T

    def _sklearn_estimator(self) -> Any:
        from sklearn.decomposition import PCA

        from sketchcore.tasks.model.pipelines import fitted

        k, width = self.components.shape
        return fitted(
            PCA(k),
            width,
            n_components_=k,
            components_=self.components,
            mean_=np.zeros(width),
            explained_variance_=self.explained_variance,
            explained_variance_ratio_=self.explained_variance_ratio,
        )


def fit(problem: FitProblem, options: PcaOptions) -> PcaModel:
    k = options.k or min(problem.width, problem.count)
    problem.require_rows(k)
    if k > problem.width:
        raise TaskError(f"k is {k}, but there are only {problem.width} coordinates. Lower k.")
    scale = problem.scale(options.standardize)
    values, vectors = np.linalg.eigh(problem.covariance / np.outer(scale, scale))
    values, components = values[::-1].clip(0), vectors.T[::-1][:k]
    # As in scikit-learn, the largest entry of each component is positive.
    signs = np.sign(components[np.arange(k), np.abs(components).argmax(axis=1)])
    return PcaModel(
        **problem.fields(scale),
        mean=problem.encoding.restore(problem.mean),
        components=components * signs[:, None],
        explained_variance=values[:k] * problem.count / max(1, problem.count - 1),
        explained_variance_ratio=values[:k] / (values.sum() or 1),
    )
