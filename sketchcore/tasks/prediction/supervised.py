"""What all models that predict share: from rows to inputs and truths, and from scores to results.

A model predicts numbers, its `targets`, or else the `Classes` of a label.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import scipy
from pydantic import Field

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.errors import Option, TaskError
from sketchcore.evaluation import Confusion, Constant, Predicted, blur, confusion_matrix
from sketchcore.sketching import MISSING, OTHER, Encoding, Sketch, recode
from sketchcore.tables import Block, ColumnSelection, LabelType, ReadOptions
from sketchcore.tasks.model.base import Model
from sketchcore.tasks.model.plane import Mark, Marks, Plane
from sketchcore.tasks.model.problem import FitProblem, TaskOptions, coreset_rows
from sketchcore.tasks.prediction.labels import Label
from sketchcore.tasks.prediction.losses import LOG_LINKED, losses_and_slopes, means_of

SHOWN_POINTS = 800
SPILLED = 0.25


@dataclass(frozen=True)
class Classes:
    """A label, the classes of it that a model knows, and the weight of each in the loss."""

    label: Label
    names: Sequence[str]
    weights: Floats | None = None

    @property
    def outputs(self) -> int:
        return len(self.names) if len(self.names) > 2 else 1

    def codes(self, block: Block, request: ColumnSelection) -> Integers:
        """Return each row's class, or −1 if it has none that the model knows."""
        codes = recode(self.label.of(block, request), self.names)
        return np.where(codes < len(self.names), codes, -1)

    def truth(self, codes: Integers) -> Floats:
        return np.asarray(codes[:, None] == np.arange(len(self.names))[-self.outputs :], np.float64)

    def confusion(self, codes: Integers, scores: Floats, weights: Floats | None) -> Confusion:
        return confusion_matrix(self.names, codes, predicted_classes(scores), weights)


class Examples(NamedTuple):
    """The rows of a block that can be scored. `scored` says which those are."""

    inputs: Floats
    truth: Floats
    codes: Integers | None
    scored: Flags


@dataclass(frozen=True, kw_only=True)
class ScoredBlock(Block):
    """Rows with one model's examples and scores, which its losses, classes and metrics share."""

    found: tuple[Examples, Floats]


class SupervisedOptions(TaskOptions):
    takes_gaps = takes_all_columns = True


class SupervisedModel(Model):
    """Inputs give scores, and the scores give a prediction and a loss."""

    label_type: LabelType | None = Field(
        default=None, exclude_if=lambda kind: kind is None, description="What the classes spell."
    )

    # What a task supplies.

    @property
    def labelling(self) -> Classes | None:
        """What the model classifies, or None if it predicts numbers."""
        return None

    def scores(self, inputs: Floats) -> Floats:
        """Return rows x outputs, in the modelled units."""
        raise NotImplementedError

    def _read_inputs(self, block: Block) -> tuple[Floats, Flags]:
        """Return the inputs of the rows that have them, and which rows those are."""
        return self._usable(self.inputs, block)

    # What follows from those.

    def _check_classes(self) -> None:
        try:
            classes = self.labelling
        except TaskError as error:
            raise ValueError(f"the label is not a condition: {error}".rstrip(".")) from None
        if classes is None:
            return
        lightest = 1 if classes.weights is None else classes.weights.min()
        if lightest <= 0 or len(set(classes.names)) < len(classes.names):
            raise ValueError("classes must be distinct, and their weights positive")
        if classes.label.condition_columns and set(classes.label.columns) & set(self.columns):
            raise ValueError("a column is both an input and in the condition")

    @property
    def scoring_request(self) -> ColumnSelection:
        if self.labelling is None:
            return self.encoding.request()
        label = self.labelling.label.request
        inputs = self.encoding.request(*label.labels)
        expected = {**label.expected, **inputs.expected}
        return replace(inputs, numbers=(*inputs.numbers, *label.numbers), expected=expected)

    @property
    def _width(self) -> int:
        return len(self.inputs.names)

    @property
    def _plain_targets(self) -> Encoding:
        return Encoding(self.encoding.columns[len(self.columns) :], "skip")

    def examples(self, block: Block) -> Examples:
        """Return what can be scored of a block read with `scoring_request`."""
        width, classes, codes = len(self.inputs.numbers), self.labelling, None
        inputs, usable = self._read_inputs(replace(block, numbers=block.numbers[:, :width]))
        if classes:
            codes = classes.codes(block, self.scoring_request)
            known = codes >= 0
            codes = codes[usable & known]
            truth = classes.truth(codes)
        else:
            known = np.asarray(np.isfinite(block.numbers[:, width:]).all(axis=1))
            self._refuse_gaps(self.encoding, block)
            truth = self._plain_targets.transform(block.numbers[usable & known, width:])
            self._require_possible(truth)
        return Examples(
            inputs if known.all() else inputs[known[usable]], truth, codes, usable & known
        )

    def coreset_examples(
        self, sketch: Sketch, seed: int = 0, *, checking: bool = False, blurred: bool = False
    ) -> tuple[Examples, Floats]:
        """Return the coreset's points that have a target, and their weights."""
        block, weights = coreset_rows(sketch, self.scoring_request, seed, checking=checking)
        return self._weighted_examples(blur(block, weights) if blurred else block, weights, sketch)

    def fitting_examples(
        self, problem: FitProblem, *, checking: bool = False
    ) -> tuple[Examples, Floats]:
        """Return the same of the coreset that a problem has chosen."""
        points = problem.whole_coreset(checking=checking)
        block = points.as_read(problem.sketch.spec, self.scoring_request)
        return self._weighted_examples(block, points.weights, problem.sketch)

    def _weighted_examples(
        self, block: Block, weights: Floats, sketch: Sketch
    ) -> tuple[Examples, Floats]:
        examples = self.examples(self.within_range(block, weights, sketch))
        if not examples.scored.any():
            raise TaskError("No row has a value for the target. Choose another target.")
        return examples, weights[examples.scored]

    def within_range(self, block: Block, weights: Floats, sketch: Sketch) -> Block:
        """With no exact range to keep it in, a coreset spills a little over its target's ends."""
        if not (self.targets and self._largest_truth) or sketch.pooled.extent is not None:
            return block
        values = block.numbers[:, -1]
        least = values[values > 0].min(initial=1) if self.loss_name == "gamma_deviance" else 0
        inside = values.clip(least, self._largest_truth)
        if weights @ (np.abs(values - inside) > 0) > SPILLED * weights.sum():
            return block
        return replace(block, numbers=np.column_stack([block.numbers[:, :-1], inside]))

    @property
    def _largest_truth(self) -> float | None:
        """The end of the target's range, where the loss has one. It starts at 0."""
        return {"logistic": 1, **dict.fromkeys(LOG_LINKED, np.inf)}.get(self.loss_traits.name)

    def _require_possible(self, truth: Floats) -> None:
        most, is_gamma = self._largest_truth, self.loss_name == "gamma_deviance"
        if most and len(outside := truth[(truth <= 0 if is_gamma else truth < 0) | (truth > most)]):
            allowed = "from 0 to 1" if most == 1 else "above 0" if is_gamma else "of 0 or more"
            raise TaskError(
                f'"{self.targets[0]}" holds {outside[0]:g}, and this model is for values '
                f"{allowed}. Choose another target, or ",
                Option("family", "gaussian"),
                ".",
            )

    def losses_and_slopes(
        self, examples: Examples, scores: Floats, ease: float = 0.0
    ) -> tuple[Floats, Floats]:
        """Return each example's loss and its gradient in the scores, with its class's weight."""
        losses, slopes = losses_and_slopes(self.loss_traits.name, scores, examples.truth, ease)
        weights = self.example_weights(examples)
        return (
            (losses, slopes) if weights is None else (losses * weights, slopes * weights[:, None])
        )

    def example_weights(self, examples: Examples) -> Floats | None:
        classes = self.labelling
        return None if not classes or classes.weights is None else classes.weights[examples.codes]

    def with_scores(self, block: Block) -> ScoredBlock:
        if isinstance(block, ScoredBlock):
            return block
        examples = self.examples(block)
        return ScoredBlock(**vars(block), found=(examples, self.scores(examples.inputs)))

    def losses(self, block: Block) -> Floats:
        (examples, scores), losses = self.with_scores(block).found, np.full(len(block), np.nan)
        losses[examples.scored] = self.losses_and_slopes(examples, scores)[0]
        return losses

    def confusion(self, block: Block, weights: Floats) -> Confusion | None:
        if self.labelling is None:
            return None
        (_, _, codes, scored), scores = self.with_scores(block).found
        assert codes is not None
        return self.labelling.confusion(codes, scores, weights[scored])

    def predicted(self, block: Block) -> Predicted:
        """Return the truths and predictions of the rows that can be scored, for the metrics."""
        examples, scores = self.with_scores(block).found
        loss, classes = self.loss_traits.name, self.labelling
        truth, values = examples.truth, means_of(loss, scores)
        outputs = classes.names[-classes.outputs :] if classes else self.targets
        if loss == "logistic":
            return Predicted("probabilities", outputs, truth, values)
        if classes:
            return Predicted("scores", outputs, truth, values)
        return Predicted("numbers", outputs, *map(self._plain_targets.restore, (truth, values)))

    def predict_block(self, block: Block) -> pa.Table:
        return self._with_nulls(*self._read_inputs(block))

    def _outputs(self, points: Floats) -> dict[str, np.ndarray]:
        scores, loss = self.scores(points), self.loss_traits.name
        if self.labelling is None:
            predicted = means_of(loss, scores)
            if not self.targets:
                return {"prediction": predicted[:, 0]}
            predicted = self._plain_targets.restore(predicted)
            return {f"predicted_{name}": predicted[:, at] for at, name in enumerate(self.targets)}
        names = self.labelling.names
        outputs = {"prediction": np.array(names)[predicted_classes(scores)]}
        if loss == "logistic":
            if scores.shape[1] == 1:
                scores = np.hstack([np.zeros_like(scores), scores])
            chances = zip(names, scipy.special.softmax(scores, axis=1).T, strict=True)
            outputs |= {f"probability_{name}": chance for name, chance in chances}
        return outputs

    def _as_prediction(self, outputs: pa.Table) -> np.ndarray:
        return super()._as_prediction(outputs.select([0]) if self.labelling else outputs)

    def predict_proba(self, rows: object, *, read: ReadOptions | None = None) -> Floats:
        """Return the probability of each class, or of 0 and 1, under the logistic loss.

        Parameters
        ----------
        rows : table
            A path, DataFrame, Arrow table or array that has the model's columns.
        read : ReadOptions, optional
            How to read a file.

        Returns
        -------
        ndarray, rows x classes
        """
        if self.loss_name != "logistic" and self.labelling:
            loss = Option("loss", "logistic")
            raise TaskError(
                f"The {self.loss_name} loss gives no probabilities. Fit with ", loss, "."
            )
        if self.loss_name != "logistic":
            raise TaskError("This model predicts a number, and has no classes. Use `predict`.")
        if self.labelling is None:
            chances = self.predict(rows, read=read)
            return np.column_stack([1 - chances, chances])
        return super()._as_prediction(self._over_rows(rows, read).drop_columns("prediction"))

    def marks(self, plane: Plane) -> Marks:
        if (classes := self.labelling) is None:
            return self._line_marks(plane)
        rng = np.random.default_rng(0)
        chosen = plane.coreset.resampled(SHOWN_POINTS, rng)
        predicted = self._as_prediction(self.predict_block(plane.rows(self.request).take(chosen)))
        placed = plane.positions[:, chosen]
        for values, axis in zip(placed, (plane.x, plane.y), strict=True):
            if axis.whole:  # Dots that share a value would hide each other.
                values += rng.uniform(-0.3, 0.3, len(values)) * (axis.edges[1] - axis.edges[0])
        marks = [Mark.at("points", name, placed[:, predicted == name]) for name in classes.names]
        return marks, "Dots are synthetic rows, coloured by the class that the model predicts."

    def _line_marks(self, plane: Plane) -> Marks:
        shown = [at for at, name in enumerate(plane.names) if name in self.targets]
        if not shown or len(plane.names) < 2:
            return [], "To see the fit, show the target against another column."
        target = shown[-1]
        along, edges = plane.positions[1 - target], (plane.x, plane.y)[1 - target].edges
        predicted = self._as_prediction(self.predict_block(plane.rows(self.request))).reshape(
            len(along), -1
        )
        predicted = predicted[:, self.targets.index(plane.names[target])]
        seen = np.isfinite(along) & np.isfinite(predicted)
        along, predicted, weights = along[seen], predicted[seen], plane.coreset.shares[seen]
        edges = [*edges[: -1 : 1 + len(edges) // 32], edges[-1]]
        mass, *sums = (
            np.histogram(along, edges, weights=weights * each)[0] for each in (1, along, predicted)
        )
        means = np.array(sums)[:, mass > 1e-3] / mass[mass > 1e-3]
        line = Mark.at("line", "mean prediction", means if target else means[::-1])
        return [line], "The line is the model's mean prediction for the rows at each value."


def predicted_classes(scores: Floats) -> Integers:
    return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)


def logistic_constant(slopes: Floats, heaviest: float = 1.0, before: float = 1.0) -> Constant:
    """Return the constant of the logistic loss on a linear map of a `before`-Lipschitz one.

    The loss's gradient is a mean of the classes' slopes, less the true class's.
    """
    gaps = slopes if len(slopes) == 1 else slopes[:, None] - slopes
    bound = heaviest * before * np.linalg.norm(gaps, axis=-1).max()
    return Constant(order=1, constant=bound, within_classes=True)


def class_counts(problem: FitProblem, label: Label) -> Mapping[str, float]:
    """Return the rows of each class of a label, of which there must be two or more."""
    sketch = problem.sketch
    if label.text == sketch.spec.by:
        counts: Mapping[str, float] = {n: rows for n, rows in sketch.groups.items() if n != MISSING}
    else:
        points = problem.whole_coreset()
        truth = label.of(points.as_read(sketch.spec, label.request), label.request)
        totals = np.bincount(truth.codes + 1, points.weights, len(truth.names) + 1)[1:]
        # The other values are no one class, and rows never carry that label.
        counts = {n: t for n, t in zip(truth.names, totals, strict=True) if t and n != OTHER}
    if len(counts) < 2:
        classes = f'only the class "{min(counts)}"' if counts else "no class in any row"
        shown = label.text if label.condition_columns else f'"{label.text}"'
        raise TaskError(f"{shown} has {classes}. Two or more are needed.")
    return counts
