"""Boosted trees: each leaf's count, gradient and curvature, and a step for all leaves at once.

The leaves are those of the decoded trees and of the model's probes. How they overlap, their Gram
matrix, comes from the coreset. After the step the probes join the trees, and new ones are grown.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from sketchcore.arrays import Floats, Integers
from sketchcore.refinement.method import BlockSums, Coarse, Step, Withheld, at_most
from sketchcore.refinement.predictors import Predictor
from sketchcore.refinement.probes import grow_probes
from sketchcore.refinement.updates import COUNTS, Sums, Update
from sketchcore.sketching import Sketch
from sketchcore.tables import Block
from sketchcore.tasks import BoostedModel, Forest, Tree, curvatures, losses_and_slopes
from sketchcore.threads import stopping_point

# A leaf takes at most 4 bytes for each of its sums, while it has under 2³¹ rows.
UPDATE_BYTES = 190_000
# Of the leaves that an update can hold, the decoded trees get at most this share.
DECODED_SHARE = 0.6
# Later passes add no trees, so that the model stays quick.
PROBING_PASSES = 5
# The ridge on a leaf, in rows for each tree. Against the rows' noise it is at least the first
# number, times the pass's number to the power of the second, since later steps find less signal.
# It also grows with the rows, since the coreset's error does not shrink.
LEAST_RIDGE = {"squared_error": (1, 0.5), "poisson_deviance": (2, 1), "logistic": (4, 1.5)}
RIDGE_PER_ROW = 1 / 25_000
MOST_PROBES = 80
MAX_ENTRIES = 2**25
ITERATIONS = 40
TOLERANCE = 1e-4
_SPLIT_FIELDS = ("column", "threshold", "missing_left")


class Leaves(Predictor[BoostedModel]):
    """The parameters are the values of all the trees' leaves. Sums are in the target's unit."""

    singles = ("gradient", "curvature")
    holds = "each leaf's count, gradient and curvature"

    @property
    def _is_quadratic(self) -> bool:
        return self.model.loss == "squared_error"

    @property
    def _room(self) -> int:
        return UPDATE_BYTES // (8 if self._is_quadratic else 12)

    @cached_property
    def _decoded(self) -> list[int]:
        """The decoded trees that are measured: all of them, or evenly spaced rounds."""
        model = self.model
        trees = model.trees[: model.decoded_trees]
        stride = 1 + int(_leaves_in(trees) / (DECODED_SHARE * self._room))
        return [at for at in range(len(trees)) if at // model.outputs % stride == 0]

    @cached_property
    def _forest(self) -> Forest:
        """The measured trees and then the others, so that the measured leaves come first."""
        model, measured = self.model, set(self._decoded)
        others = [tree for at, tree in enumerate(model.trees) if at not in measured]
        return Forest([*self._measured, *others], model.sizes, model.outputs)

    @cached_property
    def _measured(self) -> list[Tree]:
        return [*(self.model.trees[at] for at in self._decoded), *self.model.probes]

    def sum_block(self, block: Block) -> BlockSums:
        model, forest, trees = self.model, self._forest, len(self._measured)
        examples = model.examples(block)
        scores, losses = np.empty(examples.truth.shape), np.empty(len(examples.truth))
        counted = max(1, forest.starts[trees])
        sums, bends = np.zeros(counted, np.complex128), np.zeros(counted)
        for rows, leaves in forest.tiles(examples.inputs):
            scores[rows] = forest.add_up(leaves, forest.values) + model.intercept
            losses[rows], slopes = losses_and_slopes(model.loss, scores[rows], examples.truth[rows])
            # As one complex number, a row's slope and its count take one addition.
            sums += forest.by_leaf(leaves[:trees], slopes + 1j)
            if not self._is_quadratic:
                bends += forest.by_leaf(leaves[:trees], curvatures(model.loss, scores[rows]))
        arrays = {COUNTS: sums.imag.astype(np.int64), "gradient": sums.real / model.target_unit}
        if not self._is_quadratic:
            arrays["curvature"] = bends
        return BlockSums(losses, arrays, self.confusion(examples, scores))

    def count_parts(self, points: Floats, weights: Floats) -> Sums:
        return {"leaves": self._masses([*self.model.trees, *self.model.probes], points, weights)}

    def _masses(self, trees: Sequence[Tree], features: Floats, weights: Floats) -> Floats:
        forest = Forest(trees, self.model.sizes, self.model.outputs)
        return forest.masses(features, weights) if trees else np.zeros(0)

    def coarsened(self, counts: Sums, floor: int) -> Coarse:
        model, count = self.model, len(self.model.trees)
        trees = _pruned([*model.trees, *model.probes], counts["leaves"], floor)
        model = model.copy_with(trees=trees[:count], probes=trees[count:])
        lost = len(counts["leaves"]) - _leaves_in(trees)
        return Coarse(model, {"leaves": lost} if lost else {}, Withheld(floor=floor))

    def is_possible(self, update: Update) -> bool:
        counts, gradient = update.sums[COUNTS], update.sums["gradient"].astype(np.float64)
        if not at_most(counts.sum(), len(self._measured) * update.count):
            return False
        if self._is_quadratic:
            loss = update.risk.estimate * update.count / self.model.target_unit**2
            return at_most(gradient**2, 4 * counts * loss)
        is_bounded = self.model.loss != "logistic" or at_most(np.abs(gradient), counts)
        return is_bounded and update.sums["curvature"].min() >= 0

    def parameters(self) -> Floats:
        return self.model.forest.values

    def at(self, parameters: Floats) -> BoostedModel:
        pieces = np.split(parameters, self.model.forest.starts[1:-1])
        trees = zip(self.model.trees, pieces, strict=False)
        return self.model.copy_with(trees=[t.copy_with(values=v.tolist()) for t, v in trees])

    def step(self, sketch: Sketch, update: Update, damping: float) -> Step:
        model, rng = self.model, np.random.default_rng(update.step)
        if not self._measured:
            return Step(model, self.parameters(), 0, negligible=True)
        examples, weights = model.coreset_examples(sketch)
        features, weights = _thinned(
            examples.inputs, weights, MAX_ENTRIES // len(self._measured), rng
        )
        weights = weights * (update.count / weights.sum())
        forest = Forest(self._measured, model.sizes, model.outputs)
        leaves = np.concatenate([tile for _, tile in forest.tiles(features)], axis=1)
        bends = curvatures(model.loss, model.scores(features)) * weights[:, None]
        gradient = update.sums["gradient"].astype(np.float64) * model.target_unit
        move = self._solve(forest, leaves, bends, gradient, update, damping)
        gain = -float(gradient @ move) / (2 * update.count)
        if gain <= TOLERANCE * update.risk.estimate:
            return Step(model, self.parameters(), gain, negligible=True)

        grown = model.copy_with(
            trees=[*model.trees, *model.probes],
            probes=[],
            decoded_trees=len(model.trees[: model.decoded_trees]),
        )
        starts, start = grown.forest.starts, grown.forest.values
        moved = [*self._decoded, *range(len(model.trees), len(grown.trees))]
        at = np.concatenate([np.arange(starts[tree], starts[tree + 1]) for tree in moved])
        values = start.copy()
        digits = 7 - int(np.floor(np.log10(model.target_unit)))
        values[at] = np.round(start[at] + move, digits)
        stepped = Leaves(grown).at(values)
        stepped = stepped.with_importances(stepped.forest.masses(features, weights))
        if update.step < PROBING_PASSES:
            moves = forest.add_up(leaves, move)
            probes = self._probes(features, bends, moves, update, rng)
            if self.floor:  # Sites see these before they count them.
                probes = _pruned(probes, self._masses(probes, features, weights), self.floor)
            stepped = stepped.copy_with(probes=probes)
        return Step(stepped, start, gain)

    def _solve(
        self,
        forest: Forest,
        leaves: Integers,
        bends: Floats,
        gradient: Floats,
        update: Update,
        damping: float,
    ) -> Floats:
        """Solve (Gram + ridge) · move = −gradient by conjugate gradients."""
        counts, trees = update.sums[COUNTS], len(leaves) / forest.outputs
        true = 2.0 * counts if self._is_quadratic else update.sums["curvature"].astype(np.float64)
        least, growth = LEAST_RIDGE[self.model.loss]
        least *= (1 + update.step) ** growth * max(1, damping)
        rows = max(least, RIDGE_PER_ROW * update.count * damping)
        # Rows that the coreset lacks may lie in the same leaves of every tree, the worst case.
        lacking = (true - forest.by_leaf(leaves, bends)).clip(0)
        ridge = trees * (rows * max(true.sum() / max(1, counts.sum()), 1e-3) + lacking)
        if forest.outputs > 1:  # Classes compete, which at most doubles each one's own curvature.
            bends, ridge = 1.5 * bends, 1.5 * ridge

        def times(move: Floats) -> Floats:
            stopping_point()
            overlaps = forest.by_leaf(leaves, bends * forest.add_up(leaves, move))
            return np.asarray(overlaps + ridge * move)

        shape, scales = (len(ridge), len(ridge)), ridge + 0.05 * trees * true.clip(0)
        system = LinearOperator(shape, times, dtype=np.float64)
        scaling = LinearOperator(shape, lambda rest: rest / scales, dtype=np.float64)
        return np.asarray(cg(system, -gradient, rtol=1e-4, maxiter=ITERATIONS, M=scaling)[0])

    def _probes(
        self,
        features: Floats,
        bends: Floats,
        moves: Floats,
        update: Update,
        rng: np.random.Generator,
    ) -> list[Tree]:
        """Return as many probes as an update has room for, and as add a third to a pass's time."""
        model, decoded = self.model, self._measured[: len(self._decoded)]
        room = (self._room - _leaves_in(decoded)) // model.outputs
        count = max(1, min(len(model.trees) // model.outputs // 3, MOST_PROBES, room // 64))
        shape, probes = (count, min(256, max(2, room // count))), []
        for output in range(model.outputs):
            chances = bends[:, output] + 1e-300
            trees = grow_probes(
                model, features, chances, moves[:, output], output, shape, update.count, rng
            )
            while _leaves_in(trees) > room:
                trees.pop()
            probes += trees
        return probes


def _leaves_in(trees: Sequence[Tree]) -> int:
    return sum(len(tree.values) for tree in trees)


def _pruned(trees: Sequence[Tree], rows: Floats, floor: int) -> list[Tree]:
    """Return trees in which each leaf of under `floor` rows has given them to its sibling."""
    pieces = np.split(rows, np.cumsum([len(tree.values) for tree in trees]))
    return [
        tree if each.min() >= floor else _without_thin_leaves(tree, each.tolist(), floor)
        for tree, each in zip(trees, pieces, strict=False)
    ]


def _without_thin_leaves(tree: Tree, rows: list[float], floor: int) -> Tree:
    # Each node's rows, and the node that takes its place. Children come after their parents.
    nodes = {-1 - leaf: (count, -1 - leaf) for leaf, count in enumerate(rows)}
    for at in reversed(range(len(tree.left))):
        fewer, more = sorted([nodes[tree.left[at]], nodes[tree.right[at]]])
        nodes[at] = fewer[0] + more[0], at if fewer[0] >= floor else more[1]
    splits: list[int] = []
    values: list[float] = []

    def renumbered(child: int) -> int:
        node = nodes[child][1]
        if node < 0:
            values.append(tree.values[-1 - node])
            return -len(values)
        splits.append(node)
        return len(splits) - 1

    renumbered(0 if tree.left else -1)
    left, right = [], []
    for at in splits:  # The list grows as it is read.
        left.append(renumbered(tree.left[at]))
        right.append(renumbered(tree.right[at]))
    rules = {name: [getattr(tree, name)[at] for at in splits] for name in _SPLIT_FIELDS}
    return tree.copy_with(**rules, left=left, right=right, values=values)


def _thinned(
    features: Floats, weights: Floats, most: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    if len(weights) <= most:
        return features, weights
    kept = rng.choice(len(weights), most, replace=False)
    return features[kept], weights[kept]
