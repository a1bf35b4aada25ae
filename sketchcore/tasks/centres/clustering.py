"""What k-means and k-medians share: centres, and the rows that are nearest to each."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
from pydantic import Field

from sketchcore.arrays import Floats, Integers
from sketchcore.decoding import Verdict
from sketchcore.notebook import Rows
from sketchcore.sketching import MAX_RANK
from sketchcore.tasks.model.base import Model
from sketchcore.tasks.model.fields import Matrix, Vector, require_shape
from sketchcore.tasks.model.plane import Marks, Plane
from sketchcore.tasks.model.problem import MAX_K, FitProblem, ScaledOptions
from sketchcore.tasks.model.reports import numbered_table

if TYPE_CHECKING:
    from sketchcore.decoding import WeightedPoints


class ClusterOptions(ScaledOptions):
    smooth = True

    k: int = Field(ge=1, le=MAX_K, description="The number of clusters.")


class CentreModel(Model):
    """Rows belong to their nearest centre."""

    centers: Matrix
    weights: Vector | None = Field(default=None, description="Each cluster's share of the rows.")

    @classmethod
    def of(cls, problem: FitProblem, centres: Floats, scale: Floats, k: int) -> Self:
        """Build the model from centres in the modelled units, the largest cluster first."""
        cloud = problem.coreset()
        labels = nearest(cloud.points / scale, centres / scale)[0]
        weights = np.bincount(labels, cloud.shares, len(centres)).astype(np.float64)
        order = np.argsort(-weights, kind="stable")
        return cls(
            **problem.fields(scale),
            centers=problem.encoding.lift(problem.encoding.restore(centres[order])),
            weights=weights[order],
            verdict=cluster_verdict(problem, cloud, len(centres), k),
        )

    def _check_shapes(self) -> None:
        require_shape("centers", self.centers, None, len(self.encoding.full_names))
        rests = self.landmarks[:, self.encoding.rests]
        if rests.max(initial=0) > 1e-6 * np.abs(self.centers).max():
            raise ValueError("centers must lie along the directions of their list column")

    @property
    def k(self) -> int:
        return len(self.centers)

    @cached_property
    def _projected(self) -> Floats:
        return self.encoding.project(self.centers)

    @property
    def landmarks(self) -> Floats:
        return self._projected

    def parameter_table(self) -> Rows:
        centres = self.landmarks.copy()
        centres[:, self.encoding.rests] = 0
        return numbered_table(self.encoding, "cluster", centres, share=self.weights)

    def marks(self, plane: Plane) -> Marks:
        return plane.centres(self.encoding, self.landmarks)

    def _nearest(self, points: Floats) -> tuple[Integers, Floats]:
        centres = self.encoding.transform(self.landmarks)
        return nearest((points - centres[0]) / self.unit, (centres - centres[0]) / self.unit)

    def _outputs(self, points: Floats) -> dict[str, np.ndarray]:
        return {"cluster": self._nearest(points)[0]}

    def _as_prediction(self, outputs: pa.Table) -> np.ndarray:
        return np.asarray(outputs["cluster"].fill_null(-1).to_numpy())


def cluster_verdict(problem: FitProblem, cloud: WeightedPoints, distinct: int, k: int) -> Verdict:
    if distinct < k:
        found = f"Found only {distinct} distinct points, so there are {distinct} clusters, not {k}."
        return Verdict(warnings=[f"{found} Lower k."])
    if k > MAX_RANK + 1 and any(each.length > MAX_RANK for each in problem.encoding.embeddings):
        message = (
            f"The sketch tells clusters apart along {MAX_RANK} directions of a list column, and "
            f"{k} centres can differ along more, so k-means on the rows may do better. Lower k to "
            f"{MAX_RANK + 1}, or refine these centres on rows."
        )
        return Verdict(warnings=[message])
    # Recovery needs several times as many real numbers as the centres have (Keriven et al., 2018).
    needed = k * min(problem.width, 24)
    if not cloud.exact and k > 1 and (cloud.verdict.useful_features or 0) < needed:
        size = 2 ** int(np.ceil(np.log2(max(4 * needed, 2 * problem.sketch.spec.size))))
        message = f"The sketch is too small to pin down {k} clusters. Lower k, or use size {size}."
        return Verdict(warnings=[message])
    return Verdict()


def nearest(points: Floats, centres: Floats) -> tuple[Integers, Floats]:
    """Return each point's nearest centre, and the squared distance to it."""
    # The product form cancels badly far from the origin; the median keeps the bulk near it.
    origin = np.median(centres, axis=0)
    shifted = centres - origin
    halves = (shifted**2).sum(axis=1) / 2
    pieces = np.split(points - origin, range(8192, len(points), 8192))
    labels = np.concatenate([(halves - piece @ shifted.T).argmin(axis=1) for piece in pieces])
    return labels, ((points - centres[labels]) ** 2).sum(axis=1)
