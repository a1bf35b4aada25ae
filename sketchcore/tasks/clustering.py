"""What k-means and k-medians share: centres, and a search that escapes poor local optima."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa
import scipy
from pydantic import Field

from sketchcore.arrays import Floats, Integers
from sketchcore.decoding import Verdict
from sketchcore.notebook import Rows
from sketchcore.sketching import MAX_RANK
from sketchcore.tasks.base import Matrix, Model, Vector, require_shape
from sketchcore.tasks.plane import Marks, Plane
from sketchcore.tasks.problem import MAX_K, FitProblem, ScaledOptions
from sketchcore.threads import stopping_point

if TYPE_CHECKING:
    from sketchcore.decoding import WeightedPoints

SEARCH_POINTS = 2000
SEARCH_WIDTH = 32
CELLS = 200
# With more centres than this, there are enough for each clump that matters to have its own.
MAX_SWAPPED = 64


class ClusterOptions(ScaledOptions):
    k: int = Field(ge=1, le=MAX_K, description="The number of clusters.")


class CentreModel(Model):
    """Rows belong to their nearest centre."""

    centers: Matrix
    weights: Vector | None = Field(default=None, description="Each cluster's share of the rows.")

    @classmethod
    def _of(cls, problem: FitProblem, centres: Floats, scale: Floats, k: int) -> Self:
        """Build the model from centres in the modelled units, the largest cluster first."""
        cloud = problem.cloud()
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
        return self._numbered_table("cluster", centres, share=self.weights)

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
        return Verdict(
            warnings=[
                f"Found only {distinct} distinct points, so there are {distinct} clusters, not {k}."
            ]
        )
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


def lloyd(points: Floats, weights: Floats, start: Floats, tolerance: float = 1e-4) -> Any:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    stopping_point()
    # scikit-learn scales its tolerance by the unweighted variance, which far points inflate.
    tolerance *= np.average(points**2, axis=0, weights=weights).mean() / (
        points.var(axis=0).mean() or 1
    )
    search = KMeans(len(start), init=start, n_init=1, tol=tolerance)
    quiet = warnings.catch_warnings(action="ignore", category=ConvergenceWarning)
    # Threads would add up in any order, and the same seed must give the same centres.
    with quiet, _thread_pools().limit(limits=1, user_api="openmp"):
        return search.fit(points, sample_weight=weights)


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def search_centres(
    cloud: WeightedPoints, k: int, rng: np.random.Generator, starts: int | None = None
) -> Floats:
    """Return at most k centres with a low mean squared distance to a centred cloud."""
    from sklearn.cluster import kmeans_plusplus

    from sketchcore.tasks.swaps import swap_centres

    # Telling that there are more than k distinct points seldom takes many of them.
    if len(np.unique(cloud.points[: 4 * k], axis=0)) <= k:
        distinct: Floats = np.unique(cloud.points, axis=0)
        if len(distinct) <= k:
            return distinct
    # Clusters of a wide table differ along its leading axes, so the search needs no others.
    scatter = (cloud.points.T * cloud.shares) @ cloud.points
    axes = np.linalg.eigh(scatter)[1][:, -max(SEARCH_WIDTH, k) :]
    flat, candidates = replace(cloud, points=cloud.points @ axes), []
    for _ in range(starts or min(7, 2 + 150 // k)):
        # Each start has its own few points, whose noise leads it to another of the good optima.
        few, seed = flat.thinned(max(SEARCH_POINTS, 60 * k), rng), int(rng.integers(2**31))
        few = few if len(few.points) > 2 * k else flat
        start = kmeans_plusplus(few.points, k, sample_weight=few.weights, random_state=seed)[0]
        best = _breathe(few.points, few.weights, lloyd(few.points, few.weights, start), rng)
        candidates.append(best.cluster_centers_)
    # Only the better half are worth steps on all the points.
    candidates.sort(key=lambda centres: flat.weights @ nearest(flat.points, centres)[1])
    fits = [
        lloyd(flat.points, flat.weights, centres, 1e-3)
        for centres in candidates[: max(2, len(candidates) // 2)]
    ]
    if 1 < k <= MAX_SWAPPED:
        centres = min(fits, key=lambda result: result.inertia_).cluster_centers_
        centres = swap_centres(*_cells(flat, max(CELLS, 8 * k), rng), centres, rng)
        fits.append(lloyd(flat.points, flat.weights, centres, 1e-3))
    centres = min(fits, key=lambda result: result.inertia_).cluster_centers_ @ axes.T
    return np.asarray(lloyd(cloud.points, cloud.weights, centres, 1e-5).cluster_centers_)


def _cells(cloud: WeightedPoints, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the means and shares of at most `count` cells. Far clumps get cells of their own."""
    few = cloud.thinned(2 * SEARCH_POINTS, rng)
    seeds: list[Floats] = []
    chances, squares = few.weights, np.full(len(few.points), np.inf)
    while len(seeds) < count and chances.any():
        cumulative = chances.cumsum()
        seeds.append(few.points[np.searchsorted(cumulative, rng.random() * cumulative[-1])])
        offsets = few.points - seeds[-1]
        squares = np.minimum(squares, np.einsum("ij,ij->i", offsets, offsets))
        chances = few.weights * squares
    labels = nearest(cloud.points, np.array(seeds))[0]
    members = scipy.sparse.csr_array((cloud.shares, (labels, np.arange(len(labels)))))
    shares = members.sum(axis=1)
    return (members @ cloud.points)[shares > 0] / shares[shares > 0, None], shares[shares > 0]


def _breathe(points: Floats, weights: Floats, best: Any, rng: np.random.Generator) -> Any:
    """Add centres where the error is largest, then drop the least useful (Fritzke, 2020)."""
    k = len(best.cluster_centers_)
    depth = min(5, k - 1, len(points) - k)
    while depth:
        labels, errors = nearest(points, best.cluster_centers_)
        worst = np.argsort(-np.bincount(labels, weights * errors, k))[:depth]
        nudges = rng.standard_normal((depth, points.shape[1])) * np.sqrt(np.median(errors)) / 100
        start = np.concatenate([best.cluster_centers_, best.cluster_centers_[worst] + nudges])
        fuller = lloyd(points, weights, start, 1e-3).cluster_centers_
        trial = lloyd(points, weights, _without_least_useful(points, weights, fuller, depth))
        if trial.inertia_ >= best.inertia_ * (1 - 3e-4):
            depth -= 1
        best = min(best, trial, key=lambda result: result.inertia_)
    return best


def _without_least_useful(points: Floats, weights: Floats, centres: Floats, count: int) -> Floats:
    distances = (centres**2).sum(axis=1) - 2 * points @ centres.T
    rows = np.arange(len(points))
    kept = np.ones(len(centres), bool)
    for _ in range(count):
        labels = distances.argmin(axis=1)
        closest = distances[rows, labels]
        distances[rows, labels] = np.inf
        use = np.bincount(labels, weights * (distances.min(axis=1) - closest), len(centres))
        distances[rows, labels] = closest
        dropped = np.where(kept, use, np.inf).argmin()
        kept[dropped], distances[:, dropped] = False, np.inf
    return centres[kept]
