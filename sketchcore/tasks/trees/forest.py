"""Decision trees as plain JSON, and many of them laid out to take rows quickly.

Trees read *features*, rows x columns: a number in the table's units, a category as the position of
its level, and NaN for a missing value.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.records import Record
from sketchcore.threads import stopping_point

# The rows that go through the trees together. Their features stay in the cache.
TILE = 4096
MAX_LEVEL_CELLS = 200_000_000

Position = Annotated[int, Field(ge=0, lt=2**31)]
Child = Annotated[int, Field(ge=-(2**31), lt=2**31)]


class Tree(Record):
    """One tree. Split 0 is the root, and a child −1 − j is leaf j."""

    output: Position = Field(default=0, description="The score to which its leaves add.")
    column: list[Position] = Field(description="For each split, a position in `columns`.")
    threshold: list[float | list[Position]] = Field(
        description="A number goes left if it is at most this. A category goes left if its level's "
        "position is listed; the position after the last level stands for other values."
    )
    missing_left: list[bool]
    left: list[Child]
    right: list[Child]
    values: list[float] = Field(min_length=1, description="One for each leaf.")

    @classmethod
    def leaf(cls, value: float) -> Tree:
        return cls(column=[], threshold=[], missing_left=[], left=[], right=[], values=[value])

    def check(self, sizes: Sequence[int], outputs: int) -> None:
        """Raise ValueError unless it is a tree on columns with so many levels; 0 for a number."""
        splits = len(self.values) - 1
        parts = (self.column, self.threshold, self.missing_left, self.left, self.right)
        if any(len(part) != splits for part in parts):
            raise ValueError("a tree must have one more leaf than it has splits")
        children = sorted([*self.left, *self.right])
        pairs = chain(enumerate(self.left), enumerate(self.right))
        if splits and (
            children != [*range(-splits - 1, 0), *range(1, splits)]
            or any(0 <= child <= parent for parent, child in pairs)
        ):
            raise ValueError("each split and leaf of a tree must follow one earlier split")
        if self.output >= outputs or max(self.column, default=0) >= len(sizes):
            raise ValueError("a tree names a column or an output that the model lacks")
        for column, threshold in zip(self.column, self.threshold, strict=True):
            size = sizes[column]
            if max(threshold, default=0) >= size if isinstance(threshold, list) else size:
                raise ValueError("a split must list a category's levels, or give a number's bound")


class _Splits(NamedTuple):
    """The splits of all trees, end to end. Children are numbered among all splits and leaves."""

    column: Integers
    threshold: Floats
    missing_left: Flags
    children: Integers
    table: Integers  # Where a category's entries start in `goes_left`; −1 for a number.
    goes_left: Flags
    roots: Integers


class Forest:
    """Trees laid out for the compiled loops. Their leaves are numbered end to end."""

    def __init__(self, trees: Sequence[Tree], sizes: Sequence[int], outputs: int) -> None:
        self.outputs = outputs
        self.values = np.array([value for tree in trees for value in tree.values])
        counts = np.array([len(tree.values) for tree in trees], np.int64)
        self.starts = np.append(0, np.cumsum(counts))
        self.tree_outputs = np.array([tree.output for tree in trees], np.int64)
        self.leaf_outputs = self.tree_outputs.repeat(counts)
        first_leaf, first_split = self.starts[:-1], self.starts[:-1] - np.arange(len(trees))

        def joined(name: str, dtype: type) -> np.ndarray:
            return np.array([each for tree in trees for each in getattr(tree, name)], dtype)

        children = np.column_stack([joined("left", np.int64), joined("right", np.int64)])
        children += np.where(
            children < 0,
            -first_leaf.repeat(counts - 1)[:, None],
            first_split.repeat(counts - 1)[:, None],
        )
        column, missing_left = joined("column", np.int64), joined("missing_left", bool)
        levels = np.array(sizes, np.int64)[column]
        if levels.sum() > MAX_LEVEL_CELLS:
            raise ValueError("the trees split too often on categories with very many levels")
        table = np.where(levels > 0, np.cumsum(levels) - levels, -1)
        threshold, goes_left = np.zeros(len(column)), np.zeros(levels.sum(), bool)
        for at, rule in enumerate(chain.from_iterable(tree.threshold for tree in trees)):
            if isinstance(rule, list):
                goes_left[table[at] + np.array(rule, np.int64)] = True
            else:
                threshold[at] = rule
        roots = np.where(counts > 1, first_split, -1 - first_leaf)
        self._splits = _Splits(column, threshold, missing_left, children, table, goes_left, roots)

    def thresholds(self, column: int) -> Floats:
        """Return the values at which a number is split, in order."""
        return np.unique(self._splits.threshold[self._splits.column == column])

    def tiles(self, features: Floats) -> Iterator[tuple[slice, Integers]]:
        """Yield runs of rows, and the leaf of each in each tree, as trees x rows."""
        import sketchcore.tasks.trees.loops as loops

        tile = min(TILE, max(64, 2**22 // max(1, len(self.tree_outputs))))
        for start in range(0, len(features), tile):
            stopping_point()
            rows = slice(start, start + tile)
            columns = np.ascontiguousarray(features[rows].T, np.float64)
            leaves = np.empty((len(self.tree_outputs), columns.shape[1]), np.int32)
            loops.find_leaves(*self._splits, columns, leaves)
            yield rows, leaves

    def add_up(self, leaves: Integers, values: Floats) -> Floats:
        """Return rows x outputs: the sum of a value for each leaf, over each row's leaves."""
        import sketchcore.tasks.trees.loops as loops

        scores = np.zeros((self.outputs, leaves.shape[1]))
        loops.gather(leaves, self.tree_outputs, values, scores)
        return scores.T

    def by_leaf(self, leaves: Integers, weights: np.ndarray) -> np.ndarray:
        """Return each leaf's sum of its output's weights, rows x outputs, for the leading trees."""
        import sketchcore.tasks.trees.loops as loops

        sums = np.zeros(max(1, self.starts[len(leaves)]), weights.dtype)
        loops.scatter(leaves, self.tree_outputs, np.ascontiguousarray(weights.T), sums)
        return sums

    def scores(self, features: Floats) -> Floats:
        scores = np.empty((len(features), self.outputs))
        for rows, leaves in self.tiles(features):
            scores[rows] = self.add_up(leaves, self.values)
        return scores

    def masses(self, features: Floats, weights: Floats) -> Floats:
        """Return the weight of the rows in each leaf."""
        spread = np.repeat(weights[:, None], self.outputs, axis=1)
        parts = (self.by_leaf(leaves, spread[rows]) for rows, leaves in self.tiles(features))
        return sum(parts, np.zeros(len(self.values)))

    def importances(self, masses: Floats, columns: int) -> Floats:
        """Return each column's share of the variance that the splits add, given leaves' rows."""
        splits = self._splits
        # Splits come first and leaves last in reverse, so that a child is its own index.
        mass = [*[0.0] * len(splits.column), *masses[::-1].tolist()]
        mean = [*[0.0] * len(splits.column), *self.values[::-1].tolist()]
        gains = np.zeros(len(splits.column))
        for at, (left, right) in reversed(list(enumerate(splits.children.tolist()))):
            mass[at] = mass[left] + mass[right]
            share, gap = mass[right] / (mass[at] or 1), mean[right] - mean[left]
            mean[at], gains[at] = mean[left] + share * gap, mass[left] * share * gap * gap
        totals = np.bincount(splits.column, gains, columns)
        return np.asarray(totals / (totals.sum() or 1), np.float64)
