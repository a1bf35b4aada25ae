"""Probes: trees with no values yet, whose leaves the next pass measures.

Trees grown on the coreset split only where the coreset shows a reason to. The last step shows where
the rows disagreed with it, so probes cut finely there: each on a few of the columns that the step
depended on, at random near the middle, and more often where the step was large. Averaged, such
trees make a smooth kernel, as in Geurts, Ernst & Wehenkel's extremely randomised trees (2006).
"""

from __future__ import annotations

import numpy as np

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.sketching import compiled
from sketchcore.tasks import BoostedModel, Forest, Tree
from sketchcore.threads import stopping_point

POINTS = 8000
MOST_COLUMNS = 6
# Each split is the best of this many random ones.
TRIES = 2
# A leaf is expected to hold at least so many rows.
LEAF_ROWS = 20


def grow_probes(
    model: BoostedModel,
    features: Floats,
    weights: Floats,
    moves: Floats,
    output: int,
    shape: tuple[int, int],
    rows: int,
    rng: np.random.Generator,
) -> list[Tree]:
    """Return probes for one output, whose scores the last step changed by `moves`.

    `shape` is the number of trees, and about how many leaves each should have.
    """
    moves = moves - np.average(moves, weights=weights)
    spread = float(np.sqrt(np.average(moves**2, weights=weights)))
    if not spread:
        return []
    moves = moves / spread
    chances = weights if model.loss == "logistic" else weights * (1 + moves**2)
    drawn = rng.choice(len(moves), POINTS, p=chances / chances.sum())
    features, moves, ones = features[drawn], moves[drawn], np.ones(POINTS)
    guide = Forest(model.grow(features, moves, ones, 30, {"learning_rate": 0.3}), model.sizes, 1)
    odds = np.sqrt(guide.importances(guide.masses(features, ones), len(model.sizes))) + 1e-9
    columns, sizes = np.array([_rounded(each) for each in features.T]), np.array(model.sizes)
    least = max(4, round(LEAF_ROWS * POINTS / rows))
    largest = max(round(1.5 * POINTS / shape[1]), 2 * least)
    trees = []
    for _ in range(shape[0]):
        stopping_point()
        count = min(len(odds), int(rng.integers(2, MOST_COLUMNS + 1)))
        chosen = rng.choice(len(odds), count, replace=False, p=odds / odds.sum())
        seed = int(rng.integers(2**31))
        split_on, bounds, sides, children = _grow(
            columns, sizes, chosen, moves, largest, least, seed
        )
        rules = [
            np.flatnonzero(side[: sizes[column]]).tolist() if sizes[column] else bound
            for column, bound, side in zip(split_on, bounds.tolist(), sides, strict=True)
        ]
        if rules:
            left, right = children.T.tolist()
            missing_left = sides[np.arange(len(rules)), sizes[split_on]].tolist()
            parts = {"threshold": rules, "missing_left": missing_left, "left": left, "right": right}
            values = [0.0] * (len(rules) + 1)
            trees.append(Tree(output=output, column=split_on.tolist(), **parts, values=values))
    return trees


def _rounded(values: Floats) -> Floats:
    """Drop the digits that would only lengthen the model's file."""
    distinct = np.unique(values[~np.isnan(values)])
    spread = float(np.ptp(np.quantile(distinct, [0.25, 0.75]))) if len(distinct) else 0
    return np.round(values, max(0, 3 - int(np.log10(spread)))) if spread > 1e-12 else values


@compiled()
def _grow(
    columns: Floats,
    sizes: Integers,
    chosen: Integers,
    moves: Floats,
    largest: int,
    least: int,
    seed: int,
) -> tuple[Integers, Floats, Flags, Integers]:
    """Split until no leaf has more than `largest` points, or can give two of `least`.

    A split's `sides` say which levels go left, and then whether a missing value does.
    """
    np.random.seed(seed)
    most, width = len(moves) // least + 1, sizes[chosen].max() + 1
    split_on, bounds = np.zeros(most, np.int64), np.zeros(most)
    sides, children = np.zeros((most, width), np.bool_), np.zeros((most, 2), np.int64)
    pending, splits, leaves = [(np.arange(len(moves)), -1, 0)], 0, 0
    while pending:
        rows, parent, side = pending.pop()
        best, best_left, tried = -1.0, np.zeros(0, np.bool_), 0
        gaps = moves[rows] - moves[rows].mean()
        for _ in range(TRIES + 4 if len(rows) > largest else 0):
            column = chosen[np.random.randint(len(chosen))]
            goes_left = np.zeros(width, np.bool_)
            bound, is_left = _propose(columns[column][rows], gaps, sizes[column], goes_left)
            lefts = is_left.sum()
            if min(lefts, len(rows) - lefts) < least:
                continue
            gain = gaps[is_left].sum() ** 2 / (lefts * (len(rows) - lefts))
            if gain > best:
                best, best_left, split_on[splits], bounds[splits] = gain, is_left, column, bound
                for level in range(width):
                    sides[splits, level] = goes_left[level]
            tried += 1
            if tried == TRIES:
                break
        if parent >= 0:
            children[parent, side] = splits if best >= 0 else -1 - leaves
        if best >= 0:
            pending.append((rows[~best_left], splits, 1))
            pending.append((rows[best_left], splits, 0))
        splits, leaves = splits + (best >= 0), leaves + (best < 0)
    return split_on[:splits], bounds[:splits], sides[:splits], children[:splits]


@compiled()
def _propose(values: Floats, gaps: Floats, size: int, goes_left: Flags) -> tuple[float, Flags]:
    """Cut at the median of five random points. Levels are ordered by their mean gap, with noise."""
    ranks = np.zeros(size + 1)
    if size:
        counts, noise = np.full(size + 1, 5.0), 0.3 * np.sqrt((gaps * gaps).mean()) + 1e-9
        for at, value in enumerate(values):
            level = size if np.isnan(value) else int(value)
            ranks[level] += gaps[at]
            counts[level] += 1
        for level in range(size + 1):
            ranks[level] = ranks[level] / counts[level] + noise * np.random.randn()
    keys = np.empty(len(values))
    for at, value in enumerate(values):
        if np.isnan(value):
            keys[at] = ranks[size] if size else np.inf
        else:
            keys[at] = ranks[int(value)] if size else value
    drawn, bound = keys[np.random.randint(0, len(keys), 5)], np.inf
    for key in drawn:
        if (drawn <= key).sum() >= 3:
            bound = min(bound, key)
    bound = min(bound, 1e300)
    for level in range(size + 1 if size else 0):
        goes_left[level] = ranks[level] <= bound
    return bound, keys <= bound
