"""Any other loss: the exact gradient, and the lowest point of a surrogate near the model.

The surrogate is the coreset's loss, tilted to have the true gradient at the model (Jordan, Lee &
Yang, 2019), plus a charge for moving, which grows when a step falls short of its promise.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from sketchcore import decoding
from sketchcore.arrays import Floats
from sketchcore.refinement.method import BlockSums, Step
from sketchcore.refinement.predictors import Linear, Weighted
from sketchcore.refinement.updates import Sums, Update
from sketchcore.sketching import Sketch
from sketchcore.tables import Block
from sketchcore.tasks import Examples, Layer, MlpModel, gram_of

# A step that promises less than this share of the loss is not taken.
TOLERANCE = 1e-5
# The charges for moving, relative to the loss's usual curvature.
LINEAR_CHARGE, NETWORK_CHARGE = 0.05, 0.02
# A squared error has no limit, and far rows that the coreset lacks punish a long step.
REGRESSING_NETWORK_CHARGE = 0.2
# So many rows' worth of curvature is assumed for a level that the coreset may lack.
UNSEEN_ROWS = 10
# scikit-learn weighs a network's penalty against one batch of rows.
BATCH = 200
CHUNK = 4096

Objective = Callable[[Floats], tuple[float, Floats]]


def _lowest(
    coreset_loss: Objective, gradient: Floats, ridge: Objective, charge: float, steps: int
) -> tuple[Floats, float]:
    """Return the move that minimises the surrogate, and the fall. All are functions of the move."""
    origin = np.zeros(len(gradient))
    tilt = gradient - coreset_loss(origin)[1]

    def surrogate(move: Floats) -> tuple[float, Floats]:
        (loss, slope), (penalty, pull) = coreset_loss(move), ridge(move)
        value = loss + penalty + (tilt + charge * move / 2) @ move
        return float(value), slope + pull + tilt + charge * move

    move = decoding.minimise(surrogate, origin, steps, 0.01)
    return move, surrogate(origin)[0] - surrogate(move)[0]


class LinearSurrogate(Linear[Any]):
    """For the absolute error, the hinges and the logistic loss of more than two classes."""

    def sum_block(self, block: Block) -> BlockSums:
        examples = self.model.examples(block)
        design = self.model.design(examples.inputs)
        scores = design @ self.solution(self.parameters())
        losses, slopes = self.model.losses_and_slopes(examples, scores)
        sums = {"gradient": (design.T @ slopes).ravel()}
        return BlockSums(losses, sums, self.confusion(examples, scores))

    def step(self, sketch: Sketch, update: Update, damping: float) -> Step:
        model, start, rows = self.model, self.parameters(), update.count
        examples, weights = model.coreset_examples(sketch)
        design, shares = model.design(examples.inputs) * self.is_free, weights / weights.sum()
        solution, (ridge, lasso) = self.solution(start), model.penalties(rows)
        # The usual size of a change in a score, and of the curvature in it.
        size = 1.0 if model.labelling else (update.risk.estimate / solution.shape[1] or 1.0)
        curvature = (0.1 if model.labelling else 0.5) / size
        # The lasso lies under the parabola that touches it here, so lowering that lowers it.
        ridges = (ridge[:, None] + lasso[:, None] / (np.abs(solution) + 1e-6 * size)) / rows
        gram = gram_of(design, shares) + np.diag(
            np.append(0, [UNSEEN_ROWS / rows] * len(ridge[1:]))
        )
        factors = [np.linalg.cholesky(gram + np.diag(each / curvature)) for each in ridges.T]
        whiteners = size * np.linalg.inv(factors).transpose(0, 2, 1)
        scores = design @ solution

        def unwhitened(move: Floats) -> Floats:
            return np.asarray(np.einsum("oij,jo->io", whiteners, self.solution(move)))

        def whitened(gradient: Floats) -> Floats:
            return np.asarray(np.einsum("oij,io->jo", whiteners, gradient)).ravel()

        def coreset_loss(move: Floats) -> tuple[float, Floats]:
            moved = scores + design @ unwhitened(move)
            losses, slopes = model.losses_and_slopes(examples, moved, 0.05 * size)
            return float(shares @ losses), whitened(design.T @ (slopes * shares[:, None]))

        def penalty(move: Floats) -> tuple[float, Floats]:
            moved = solution + unwhitened(move)
            return float((ridges * moved**2).sum() / 2), whitened(ridges * moved)

        gradient = whitened(self.solution(update.sums["gradient"]) / rows)
        charge = LINEAR_CHARGE * damping * curvature * size**2
        move, gain = _lowest(coreset_loss, gradient, penalty, charge, 50)
        stepped = self.at(start + unwhitened(move).ravel())
        return Step(stepped, start, gain, negligible=gain <= TOLERANCE * update.risk.estimate)


class NetworkSurrogate(Weighted[MlpModel]):
    """The parameters are each layer's weights over its bias, the last in the targets' units."""

    singles, is_erratic = ("gradient",), True

    @cached_property
    def _target_unit(self) -> Floats:
        model = self.model
        return np.ones(1) if model.classes else model.unit[model.target_positions]

    def _matrices(self, parameters: Floats) -> list[Floats]:
        shapes = [(len(layer.weights) + 1, len(layer.bias)) for layer in self.model.layers]
        pieces = np.split(parameters, np.cumsum([rows * columns for rows, columns in shapes])[:-1])
        return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]

    def parameters(self) -> Floats:
        matrices = [np.vstack([layer.weights, layer.bias]) for layer in self.model.layers]
        matrices[-1] = matrices[-1] / self._target_unit
        return np.concatenate([matrix.ravel() for matrix in matrices])

    def at(self, parameters: Floats) -> MlpModel:
        matrices = self._matrices(parameters)
        matrices[-1] = matrices[-1] * self._target_unit
        return self.model.with_layers([Layer(weights=m[:-1], bias=m[-1]) for m in matrices])

    def slopes(self) -> tuple[Floats, Floats]:
        first, mean = self.model.layers[0], self.model.mean
        slopes = first.weights / self.model.unit[: len(mean), None]
        return slopes, first.bias - mean @ slopes

    def with_slopes(self, slopes: Floats, offset: Floats) -> MlpModel:
        mean, unit = self.model.mean, self.model.unit
        first = Layer(weights=slopes * unit[: len(mean), None], bias=offset + mean @ slopes)
        return self.model.with_layers([first, *self.model.layers[1:]])

    def shown(self, sums: Sums) -> Sums:
        gradient = sums["gradient"].copy()
        self._matrices(gradient)[0][:-1] *= self.is_summed[:, None]
        return {"gradient": gradient}

    @cached_property
    def _ridge(self) -> Floats:
        """The second derivative of the penalty in each parameter."""
        ridge = np.ones(len(self.parameters()))
        for matrix in self._matrices(ridge):
            matrix[-1] = 0
        return np.asarray(ridge * self.model.option("alpha") / BATCH * self._loss_unit)

    @property
    def _loss_unit(self) -> float:
        return 1.0 if self.model.classes else 2 * float(np.mean(self._target_unit**2))

    def penalty(self, parameters: Floats, rows: int) -> float:
        return float(self._ridge @ parameters**2 / 2)

    def _backpropagate(
        self, parameters: Floats, examples: Examples, weights: Floats | None
    ) -> tuple[Floats, Floats, Floats]:
        """Return the scores and losses of standardised examples, and their summed gradient."""
        matrices, gradient = self._matrices(parameters), np.zeros(len(parameters))
        scores, losses = np.empty(examples.truth.shape), np.empty(len(examples.truth))
        for start in range(0, len(losses), CHUNK):
            rows = slice(start, start + CHUNK)
            layers = [examples.inputs[rows]]
            for matrix in matrices[:-1]:
                layers.append(np.maximum(layers[-1] @ matrix[:-1] + matrix[-1], 0))
            scores[rows] = (layers[-1] @ matrices[-1][:-1] + matrices[-1][-1]) * self._target_unit
            chunk = examples._replace(truth=examples.truth[rows])
            losses[rows], slopes = self.model.losses_and_slopes(chunk, scores[rows])
            slopes = slopes * self._target_unit * (1 if weights is None else weights[rows, None])
            for at, total in reversed(list(enumerate(self._matrices(gradient)))):
                total[:-1] += layers[at].T @ slopes
                total[-1] += np.ones(len(slopes)) @ slopes
                if at:
                    slopes = slopes @ matrices[at][:-1].T
                    slopes *= layers[at] > 0
        return scores, losses, gradient

    def _standardised(self, examples: Examples) -> Examples:
        mean = self.model.mean
        factors = self.is_summed / self.model.unit[: len(mean)]
        return examples._replace(inputs=(examples.inputs - mean) * factors)

    def sum_block(self, block: Block) -> BlockSums:
        examples = self._standardised(self.model.examples(block))
        scores, losses, gradient = self._backpropagate(self.parameters(), examples, None)
        sums = {"gradient": gradient / self._loss_unit}
        return BlockSums(losses, sums, self.confusion(examples, scores))

    def step(self, sketch: Sketch, update: Update, damping: float) -> Step:
        examples, weights = self.model.coreset_examples(sketch)
        examples, shares = self._standardised(examples), weights / weights.sum()
        start = self.parameters()

        def coreset_loss(move: Floats) -> tuple[float, Floats]:
            _, losses, gradient = self._backpropagate(start + move, examples, shares)
            return float(shares @ losses), gradient

        def penalty(move: Floats) -> tuple[float, Floats]:
            return self.penalty(start + move, update.count), self._ridge * (start + move)

        gradient = update.sums["gradient"].astype(np.float64) * self._loss_unit / update.count
        charge = NETWORK_CHARGE if self.model.classes else REGRESSING_NETWORK_CHARGE
        charge *= damping * self._loss_unit
        move, gain = _lowest(coreset_loss, gradient, penalty, charge, 40)
        negligible = gain <= TOLERANCE * update.risk.estimate
        return Step(self.at(start + move), start, gain, negligible=negligible)
