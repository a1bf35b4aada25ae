"""Dictionary learning with sparse codes (Mairal et al., 2010)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from pydantic import Field

from sketchcore.arrays import Floats
from sketchcore.evaluation import Constant
from sketchcore.tasks.base import Model, numbered, stretch
from sketchcore.tasks.fields import Matrix, Vector, require_shape
from sketchcore.tasks.problem import Problem, ScaledOptions

if TYPE_CHECKING:
    from sketchcore.decoding import WeightedPoints


class DictionaryOptions(ScaledOptions):
    k: int = Field(ge=1, le=256, description="The number of atoms.")
    alpha: float = Field(default=1.0, gt=0, description="The penalty on codes, as in scikit-learn.")


class DictionaryModel(Model):
    """Rows as sparse sums of atoms. The loss is the least ‖x − a H‖² + 2·alpha·‖a‖₁."""

    Options = DictionaryOptions
    task: Literal["dictionary"] = "dictionary"
    alpha: float = Field(gt=0)
    mean: Vector
    components: Matrix = Field(description="Unit rows that act on (x − mean) / scale.")

    @classmethod
    def _fit(cls, problem: Problem, options: DictionaryOptions) -> Self:
        problem.require_rows(options.k)
        scale, rng = problem.scale(options.standardize), problem.rng
        cloud = problem.cloud().scaled(problem.mean, scale)
        few, found = cloud.thinned(4000, rng), []
        for _ in range(3):
            start = rng.choice(few.points, options.k, p=few.shares)
            start = start + 1e-3 * rng.standard_normal(start.shape)
            found.append(_alternate(few, start, options.alpha, 60))
        atoms = _alternate(cloud, min(found, key=lambda each: each[0])[1], options.alpha, 40)[1]
        mean = problem.encoding.restore(problem.mean)
        return cls(**problem.fields(scale), alpha=options.alpha, mean=mean, components=atoms)

    def _check_shapes(self) -> None:
        require_shape("mean", self.mean, len(self.unit))
        require_shape("components", self.components, None, len(self.unit))

    @property
    def loss_name(self) -> str:
        return "penalised_reconstruction_error"

    def _coded(self, points: Floats) -> tuple[Floats, Floats]:
        from sketchcore.tasks.codes import best_codes

        scaled = (points - self.encoding.transform(self.mean)) / self.unit
        return scaled, best_codes(scaled, self.components, self.alpha)

    def _losses(self, points: Floats) -> Floats:
        return _penalised_errors(*self._coded(points), self.components, self.alpha)

    def _outputs(self, points: Floats) -> dict[str, np.ndarray]:
        return numbered("component", self._coded(points)[1])

    def _lipschitz(self, unit: Floats) -> Constant:
        # For each code the root of the loss is a distance in a larger space, so 1-Lipschitz.
        return Constant(order=2, constant=stretch(unit, self.unit))

    def _sklearn_steps(self) -> list[Any]:
        from sklearn.decomposition import SparseCoder

        from sketchcore.tasks.pipelines import scaler

        atoms = self.components.copy()
        coder = SparseCoder(atoms, transform_algorithm="lasso_cd", transform_alpha=self.alpha)
        return [scaler(self.encoding.transform(self.mean), self.unit), coder.fit(atoms)]


def _penalised_errors(points: Floats, codes: Floats, atoms: Floats, alpha: float) -> Floats:
    errors = ((points - codes @ atoms) ** 2).sum(axis=1)
    return np.asarray(errors + 2 * alpha * np.abs(codes).sum(axis=1))


def _alternate(
    cloud: WeightedPoints, atoms: Floats, alpha: float, steps: int
) -> tuple[float, Floats]:
    """Improve codes and atoms in turn, with the weights that scikit-learn's solver lacks."""
    from sketchcore.tasks.codes import best_codes

    atoms = atoms / np.linalg.norm(atoms, axis=1, keepdims=True)
    codes: Floats = np.zeros((len(cloud.points), len(atoms)))
    for _ in range(steps):
        codes = best_codes(cloud.points, atoms, alpha, start=codes)
        weighted = codes.T * cloud.shares
        overlaps, pulls = weighted @ codes, weighted @ cloud.points
        for j in np.flatnonzero(np.diag(overlaps)):
            atom = pulls[j] - overlaps[j] @ atoms + overlaps[j, j] * atoms[j]
            atoms[j] = atom / np.linalg.norm(atom)
    return float(cloud.shares @ _penalised_errors(cloud.points, codes, atoms, alpha)), atoms
