"""Dictionary learning with sparse codes (Mairal et al., 2010)."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field

from sketchcore import sketching
from sketchcore.arrays import Floats
from sketchcore.evaluation import LossTraits
from sketchcore.tasks.model.components import ComponentModel
from sketchcore.tasks.model.fields import Matrix, Vector
from sketchcore.tasks.model.problem import FitProblem, ScaledOptions
from sketchcore.threads import stopping_point

if TYPE_CHECKING:
    from sketchcore.decoding import WeightedPoints


class DictionaryOptions(ScaledOptions):
    k: int = Field(ge=1, le=256, description="The number of atoms.")
    alpha: float = Field(default=1.0, gt=0, description="The penalty on codes, as in scikit-learn.")


class DictionaryModel(ComponentModel):
    """Rows as sparse sums of atoms. The loss is the least ‖x − a H‖² + 2·alpha·‖a‖₁.

    Attributes
    ----------
    alpha : float
    mean : ndarray
    components : ndarray, k x coordinates
        The atoms: unit rows that act on (x − mean) / scale.

    Examples
    --------
    >>> sc.decode(sketch, "dictionary", k=3, alpha=0.5).predict(rows).shape
    (600, 3)
    """

    Options = DictionaryOptions
    task: Literal["dictionary"] = "dictionary"
    alpha: float = Field(gt=0)
    mean: Vector
    components: Matrix = Field(description="Unit rows that act on (x − mean) / scale.")

    @property
    def loss_traits(self) -> LossTraits:
        return LossTraits("penalised_reconstruction_error")

    def _codes(self, scaled: Floats) -> Floats:
        return best_codes(scaled, self.components, self.alpha)

    def _penalties(self, codes: Floats) -> Floats:
        return np.asarray(2 * self.alpha * np.abs(codes).sum(axis=1))

    def _sklearn_estimator(self) -> Any:
        from sklearn.decomposition import SparseCoder

        atoms = self.components.copy()
        coder = SparseCoder(atoms, transform_algorithm="lasso_cd", transform_alpha=self.alpha)
        return coder.fit(atoms)


def fit(problem: FitProblem, options: DictionaryOptions) -> DictionaryModel:
    problem.require_rows(options.k)
    scale, rng = problem.scale(options.standardize), problem.rng
    cloud = problem.coreset().scaled(problem.mean, scale)
    few, fits = cloud.thinned(4000, rng), []
    for _ in range(3):
        start = rng.choice(few.points, options.k, p=few.shares)
        start = start + 1e-3 * rng.standard_normal(start.shape)
        fits.append(_alternate(few, start, options.alpha, 60))
    atoms = _alternate(cloud, min(fits, key=lambda each: each[0])[1], options.alpha, 40)[1]
    mean = problem.encoding.restore(problem.mean)
    return DictionaryModel(
        **problem.fields(scale), alpha=options.alpha, mean=mean, components=atoms
    )


def _alternate(
    cloud: WeightedPoints, atoms: Floats, alpha: float, steps: int
) -> tuple[float, Floats]:
    """Improve codes and atoms in turn, with the weights that scikit-learn's solver lacks."""
    atoms = atoms / np.linalg.norm(atoms, axis=1, keepdims=True)
    codes: Floats = np.zeros((len(cloud.points), len(atoms)))
    for _ in range(steps):
        stopping_point()
        codes = best_codes(cloud.points, atoms, alpha, start=codes)
        weighted = codes.T * cloud.shares
        overlaps, pulls = weighted @ codes, weighted @ cloud.points
        for j in np.flatnonzero(np.diag(overlaps)):
            atom = pulls[j] - overlaps[j] @ atoms + overlaps[j, j] * atoms[j]
            atoms[j] = atom / np.linalg.norm(atom)
    errors = ((cloud.points - codes @ atoms) ** 2).sum(axis=1)
    return float(cloud.shares @ (errors + 2 * alpha * np.abs(codes).sum(axis=1))), atoms


def best_codes(
    points: Floats,
    atoms: Floats,
    alpha: float = 0.0,
    *,
    positive: bool = False,
    start: Floats | None = None,
) -> Floats:
    """Minimise ‖x − a H‖² + 2·alpha·‖a‖₁ for each point. From a `start`, only improve on it."""
    codes = np.zeros((len(points), len(atoms))) if start is None else start
    gram = atoms @ atoms.T
    _compiled_descent()(
        points @ atoms.T - codes @ gram, gram, codes, alpha, positive, 5000 if start is None else 8
    )
    return codes


@cache
def _compiled_descent() -> Callable[..., None]:
    """Compile on first use, so that loading the tasks does not load Numba."""
    return sketching.compiled("contract")(_descend)


def _descend(
    pulls: Floats, gram: Floats, codes: Floats, alpha: float, positive: bool, sweeps: int
) -> None:
    for row in range(len(codes)):
        pull, code, gained = pulls[row], codes[row], 0.0
        for _ in range(sweeps):
            gain = 0.0
            for j in range(len(code)):
                wanted = pull[j] + gram[j, j] * code[j]
                shrunk = max(wanted - alpha, 0.0) + (0.0 if positive else min(wanted + alpha, 0.0))
                step = shrunk / (gram[j, j] + 1e-300) - code[j]
                if step:
                    code[j] += step
                    gain += step * step * gram[j, j]
                    for other in range(len(code)):
                        pull[other] -= step * gram[j, other]
            gained += gain
            if gain <= 1e-17 * gained:
                break
