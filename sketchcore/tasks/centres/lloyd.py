"""Lloyd's steps and k-means++ seeds for weighted points.

The search for centres makes a hundred short runs, on which scikit-learn's checks of its input
would cost ten times the arithmetic.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching import LEAN, compiled
from sketchcore.threads import stopping_point

MAX_STEPS = 300
# The products of the centres with a tile of points should fit the cache.
TILE_PRODUCTS = 2**15


class Clusters(NamedTuple):
    centres: Floats
    loss: float  # The weighted sum of the squared distances.
    labels: Integers
    errors: Floats  # Each point's squared distance.


def seed_centres(
    points: Floats, weights: Floats, k: int, rng: np.random.Generator, trials: int = 0
) -> Floats:
    """Draw at most k points, each the best of a few trials (Arthur & Vassilvitskii, 2007)."""
    seeds: list[Floats] = []
    norms = np.einsum("ij,ij->i", points, points)
    chances, squares = weights, np.full(len(points), np.inf)
    while len(seeds) < k and chances.any():
        cumulative = chances.cumsum()
        draws = rng.random(trials or 2 + int(math.log(k))) * cumulative[-1]
        tried = np.searchsorted(cumulative[:-1], draws, "right")
        after = (norms - 2 * points[tried] @ points.T + norms[tried, None]).clip(0, squares)
        best = (after @ weights).argmin()
        seeds.append(points[tried[best]])
        squares = after[best]
        squares[tried[best]] = 0
        chances = weights * squares
    return np.array(seeds)


def lloyd(points: Floats, weights: Floats, start: Floats, tolerance: float = 1e-4) -> Clusters:
    """Step until the centres' squared moves add up to `tolerance` of a column's mean square."""
    points, weights = np.ascontiguousarray(points), np.ascontiguousarray(weights)
    norms = np.einsum("ij,ij->i", points, points)
    tolerance *= norms @ weights / (weights.sum() * points.shape[1])
    centres, moved = np.array(start, order="C"), np.inf
    labels, scores = np.full(len(points), -1), np.empty(len(points))
    sums, totals = np.zeros_like(centres), np.zeros(len(centres))
    members, size = np.zeros(len(centres), np.int64), max(256, TILE_PRODUCTS // len(centres))
    runs = (slice(first, first + size) for first in range(0, len(points), size))
    tiles = [(points[run], weights[run], labels[run], scores[run]) for run in runs]
    nearest = np.empty(size, np.int64)
    for step in range(MAX_STEPS + 1):
        stopping_point()
        halves = np.einsum("ij,ij->i", centres, centres) / 2
        for tile in tiles:
            _assign(*tile, centres @ tile[0].T, halves, nearest, sums, totals, members)
        if moved <= tolerance or step == MAX_STEPS:
            break
        means = sums / np.maximum(totals, 1e-300)[:, None]
        # What is left in an emptied cluster is rounding. It starts again at a badly served point.
        if len(empty := np.flatnonzero((members == 0) | (totals < 1e-13 * totals.max()))):
            worst = np.argsort(-weights * (norms + 2 * scores))
            means[empty] = points[np.resize(worst, len(empty))]
        moved, centres = ((means - centres) ** 2).sum(), means
    errors = (norms + 2 * scores).clip(0)
    return Clusters(centres, float(weights @ errors), labels, errors)


@compiled("contract", **LEAN)
def _assign(
    points: Floats,
    weights: Floats,
    labels: Integers,
    scores: Floats,
    products: Floats,
    halves: Floats,
    nearest: Integers,
    sums: Floats,
    totals: Floats,
    members: Integers,
) -> None:
    """Find each point's least |c|²/2 − c·x, and move those that change cluster between the sums."""
    for centre in range(len(halves)):
        half, own = halves[centre], products[centre]
        for i in range(len(points)):
            is_nearer = (centre == 0) | (half - own[i] < scores[i])
            scores[i] = half - own[i] if is_nearer else scores[i]
            nearest[i] = centre if is_nearer else nearest[i]
    for i in range(len(points)):
        old, new = labels[i], nearest[i]
        if old == new:
            continue
        labels[i] = new
        for turn in range(1 + (old >= 0)):
            centre, sign = (old, -1) if turn else (new, 1)
            members[centre] += sign
            totals[centre] += sign * weights[i]
            for j in range(points.shape[1]):
                sums[centre, j] += sign * weights[i] * points[i, j]
