"""A search for centres that escapes poor local optima: several starts, breathing, and swaps."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.decoding import WeightedPoints
from sketchcore.tasks.centres.lloyd import Clusters, lloyd, seed_centres
from sketchcore.tasks.centres.swaps import swap_centres

SEARCH_POINTS = 2000
SEARCH_WIDTH = 32
CELLS = 200
# With more centres than this, there are enough for each clump that matters to have its own.
MAX_SWAPPED = 64


def search_centres(
    cloud: WeightedPoints, k: int, rng: np.random.Generator, starts: int | None = None
) -> Floats:
    """Return at most k centres with a low mean squared distance to a centred cloud."""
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
        few = flat.thinned(max(SEARCH_POINTS, 60 * k), rng)
        few = few if len(few.points) > 2 * k else flat
        start = np.resize(seed_centres(few.points, few.weights, k, rng), (k, axes.shape[1]))
        best = _breathe(few.points, few.weights, lloyd(few.points, few.weights, start), rng)
        candidates.append(best.centres)
    # Only the better half are worth steps on all the points.
    candidates.sort(key=lambda centres: lloyd(flat.points, flat.weights, centres, np.inf).loss)
    fits = [
        lloyd(flat.points, flat.weights, centres, 1e-3)
        for centres in candidates[: max(2, len(candidates) // 2)]
    ]
    if 1 < k <= MAX_SWAPPED:
        centres = min(fits, key=lambda result: result.loss).centres
        centres = swap_centres(*_cells(flat, max(CELLS, 8 * k), rng), centres, rng)
        fits.append(lloyd(flat.points, flat.weights, centres, 1e-3))
    centres = min(fits, key=lambda result: result.loss).centres @ axes.T
    return lloyd(cloud.points, cloud.weights, centres, 1e-5).centres


def improve_centres(
    cloud: WeightedPoints, start: Floats, rng: np.random.Generator | None = None
) -> Floats:
    """Return the local optimum near some centres or, given `rng`, one that breathing leads to."""
    best = lloyd(cloud.points, cloud.weights, start, 1e-5)
    if rng is not None:
        best = _breathe(cloud.points, cloud.weights, best, rng)
    return best.centres


def _cells(cloud: WeightedPoints, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the means and shares of at most `count` cells. Far clumps get cells of their own."""
    few = cloud.thinned(2 * SEARCH_POINTS, rng)
    seeds = seed_centres(few.points, few.weights, count, rng, trials=1)
    labels = lloyd(cloud.points, cloud.weights, seeds, np.inf).labels
    shares = np.bincount(labels, cloud.shares).astype(np.float64)
    sums = np.column_stack([np.bincount(labels, each) for each in cloud.points.T * cloud.shares])
    return sums[shares > 0] / shares[shares > 0, None], shares[shares > 0]


def _breathe(points: Floats, weights: Floats, best: Clusters, rng: np.random.Generator) -> Clusters:
    """Add centres where the error is largest, then drop the least useful (Fritzke, 2020)."""
    k = len(best.centres)
    depth = min(5, k - 1, len(points) - k)
    while depth:
        labels, errors = best.labels, best.errors
        worst = np.argsort(-np.bincount(labels, weights * errors, k))[:depth]
        nudges = rng.standard_normal((depth, points.shape[1])) * np.sqrt(np.median(errors)) / 100
        start = np.concatenate([best.centres, best.centres[worst] + nudges])
        fuller = lloyd(points, weights, start, 1e-3).centres
        trial = lloyd(points, weights, _without_least_useful(points, weights, fuller, depth))
        if trial.loss >= best.loss * (1 - 3e-4):
            depth -= 1
        best = min(best, trial, key=lambda result: result.loss)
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
