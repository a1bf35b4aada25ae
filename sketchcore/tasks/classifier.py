"""Linear classifiers, of a category, of the spec's `by` column or of a condition."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any, Literal, Self

import numpy as np
import pyarrow as pa
import scipy
from pydantic import ConfigDict, Field

from sketchcore import decoding, tables
from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.errors import Option, TaskError
from sketchcore.evaluation import Confusion, Constant, LossTraits, confusion_matrix
from sketchcore.notebook import Rows
from sketchcore.sketching import OTHER, Column, Sketch, recode
from sketchcore.tables import Block, ColumnSelection, ReadOptions
from sketchcore.tasks.base import Matrix, Model, Vector, require_shape
from sketchcore.tasks.labels import Label, label_for
from sketchcore.tasks.plane import Mark, Marks, Plane
from sketchcore.tasks.problem import FitProblem, TaskOptions

Loss = Literal["logistic", "hinge", "squared_hinge"]


SHOWN_POINTS = 800


class ClassifierOptions(TaskOptions):
    target: str | None = Field(
        default=None,
        description="A category, the spec's `by`, or a condition in SQL such as price > 100. By "
        "default the spec's target if that is a category, and otherwise `by`.",
    )
    loss: Loss = Field(default="logistic", description="Only logistic gives probabilities.")
    alpha: float = Field(
        default=1.0, gt=0, le=1e12, description="The ridge penalty: 1 / C in scikit-learn."
    )
    class_weight: Literal["balanced"] | dict[str, Annotated[float, Field(gt=0, le=1e12)]] | None = (
        Field(default=None, description="`balanced`, or a weight for each class.")
    )

    def withheld(self, sketch: Sketch) -> list[str]:
        return label_for(self.target, sketch.spec, sketch.groups or ()).columns


class ClassifierModel(Model):
    """A linear classifier. Two classes share one score, which is positive for the second.

    Attributes
    ----------
    label : str
        The column that is predicted, or the condition, whose classes are "false" and "true".
    classes : list of str
    coef : ndarray, scores x coordinates
    intercept : ndarray

    Examples
    --------
    >>> sides = rows.assign(side=np.where(rows.x > 5, "right", "left"))
    >>> labelled = sc.sketch(sides, sc.Spec.from_data(sides, by="side", size=32))
    >>> sc.decode(labelled, "classifier").predict(rows[:2]).tolist()
    ['left', 'right']
    >>> sc.decode(sketch, "classifier", target="x > 5").columns
    ['y']
    """

    model_config = ConfigDict(coerce_numbers_to_str=True)

    Options = ClassifierOptions
    task: Literal["classifier"] = "classifier"
    loss: Loss = "logistic"
    label: str
    condition_columns: list[Column] | None = Field(
        default=None,
        min_length=1,
        exclude_if=lambda columns: columns is None,
        description="If the label is a condition, the columns that it reads.",
    )
    classes: list[str] = Field(min_length=2)
    class_weights: Vector | None = None
    coef: Matrix
    intercept: Vector

    @classmethod
    def from_problem(cls, problem: FitProblem, options: ClassifierOptions) -> Self:
        spec = problem.sketch.spec
        label = label_for(options.target, spec, problem.sketch.groups or ())
        grouped = spec.by in label.columns
        cloud = problem.cloud(grouped=grouped).scaled(problem.mean, problem.deviation)
        truth = label.of(problem.rows(grouped=grouped), spec.request)
        if label.text == spec.by:
            counts: Mapping[str, float] = problem.sketch.groups
        else:
            totals = np.bincount(truth.codes + 1, cloud.weights, len(truth.names) + 1)[1:]
            # The other values are no one class, and rows never carry that label.
            counts = {n: t for n, t in zip(truth.names, totals, strict=True) if t and n != OTHER}
        if len(counts) < 2:
            classes = f'only the class "{min(counts)}"' if counts else "no class in any row"
            shown = label.text if label.condition_columns else f'"{label.text}"'
            raise TaskError(f"{shown} has {classes}. Two or more are needed.")
        codes = recode(truth, list(counts))
        known = (codes >= 0) & (codes < len(counts))
        class_weights = _class_weights(counts, options)
        weights = cloud.weights[known] * class_weights[codes[known]]
        solution = _solve(cloud.points[known], codes[known], weights, len(counts), options)
        coef = solution[:-1].T / problem.deviation
        return cls(
            **problem.fields(problem.deviation),
            loss=options.loss,
            label=label.text,
            condition_columns=label.condition_columns,
            classes=list(counts),
            class_weights=class_weights,
            coef=coef,
            intercept=solution[-1] - coef @ problem.mean,
        )

    def _check_shapes(self) -> None:
        scores = len(self.classes) if len(self.classes) > 2 else 1
        require_shape("coef", self.coef, scores, len(self.unit))
        require_shape("intercept", self.intercept, scores)
        require_shape("class_weights", self._weights, len(self.classes))
        if self._weights.min() <= 0 or len(set(self.classes)) < len(self.classes):
            raise ValueError("classes must be distinct, and their weights positive")
        try:
            if self.condition_columns and set(self._label.columns) & set(self.columns):
                raise ValueError("a column is both an input and in the condition")
        except TaskError as error:
            raise ValueError(f"the label is not a condition: {error}".rstrip(".")) from None

    @cached_property
    def _label(self) -> Label:
        return Label(self.label, self.condition_columns)

    @property
    def _needs_format_2(self) -> bool:
        return super()._needs_format_2 or self.condition_columns is not None

    @property
    def _weights(self) -> Floats:
        return np.ones(len(self.classes)) if self.class_weights is None else self.class_weights

    @property
    def loss_traits(self) -> LossTraits:
        return LossTraits(self.loss)

    @property
    def scoring_request(self) -> ColumnSelection:
        inputs = self.encoding.request(*self._label.request.labels)
        return ColumnSelection((*inputs.numbers, *self._label.request.numbers), inputs.labels)

    def usable_points(self, block: Block) -> tuple[Floats, Flags]:
        return super().usable_points(
            replace(block, numbers=block.numbers[:, : len(self.encoding.numbers)])
        )

    def _scores(self, points: Floats) -> Floats:
        return points @ self.coef.T + self.intercept

    def losses(self, block: Block) -> Floats:
        points, usable = self.usable_points(block)
        codes = recode(self._label.of(block, self.scoring_request), self.classes)[usable]
        known = (codes >= 0) & (codes < len(self.classes))
        unweighted = _loss_and_slope(self._scores(points[known]), codes[known], self.loss, 0)[0]
        losses = np.full(len(block), np.nan)
        losses[np.flatnonzero(usable)[known]] = unweighted * self._weights[codes[known]]
        return losses

    def confusion(self, block: Block, weights: Floats) -> Confusion:
        points, usable = self.usable_points(block)
        truth = self._label.of(block, self.scoring_request).as_text()[usable]
        return confusion_matrix(truth, self._outputs(points)["prediction"], weights[usable])

    def _outputs(self, points: Floats) -> dict[str, np.ndarray]:
        scores = _per_class(self._scores(points))
        outputs = {"prediction": np.array(self.classes)[scores.argmax(axis=1)]}
        if self.loss == "logistic":
            chances = zip(self.classes, scipy.special.softmax(scores, axis=1).T, strict=True)
            outputs |= {f"probability_{name}": chance for name, chance in chances}
        return outputs

    def _as_prediction(self, outputs: pa.Table) -> np.ndarray:
        return np.asarray(outputs["prediction"].to_numpy())

    def predict_proba(self, rows: object, *, read: ReadOptions | None = None) -> Floats:
        """Return the probability of each class, under the logistic loss.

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
        if self.loss != "logistic":
            raise TaskError(
                f"The {self.loss} loss gives no probabilities. Fit with ",
                Option("loss", "logistic"),
                ".",
            )
        return super()._as_prediction(self._over_rows(rows, read).drop_columns("prediction"))

    def _lipschitz(self, unit: Floats) -> Constant:
        slopes, heaviest = self.coef * unit, self._weights.max()
        if self.loss == "squared_hinge":
            bound = np.sqrt(heaviest) * np.linalg.norm(slopes, 2)
            return Constant(order=2, constant=bound, within_classes=True)
        if self.loss == "logistic" and len(slopes) > 1:
            bound = max(np.linalg.norm(slopes - slope, axis=1).max() for slope in slopes)
        else:
            bound = np.linalg.norm(slopes, axis=1).sum()
        return Constant(order=1, constant=heaviest * bound, within_classes=True)

    def facts(self) -> dict[str, object]:
        return {"target": self.label, **super().facts()}

    def parameter_table(self) -> Rows:
        return self._coefficient_table(self.coef, self.intercept, self.classes)

    def marks(self, plane: Plane) -> Marks:
        rng = np.random.default_rng(0)
        chosen = plane.cloud.resampled(SHOWN_POINTS, rng)
        predicted = self._as_prediction(self.predict_block(plane.rows(self.request)))[chosen]
        placed = plane.positions[:, chosen]
        for values, axis in zip(placed, (plane.x, plane.y), strict=True):
            if axis.whole:  # Dots that share a value would hide each other.
                values += rng.uniform(-0.3, 0.3, len(values)) * (axis.edges[1] - axis.edges[0])
        marks = [Mark.at("points", label, placed[:, predicted == label]) for label in self.classes]
        return marks, "Dots are synthetic rows, coloured by the class that the model predicts."

    def _sklearn_steps(self) -> list[Any]:
        from sklearn.linear_model import LogisticRegression
        from sklearn.svm import LinearSVC

        from sketchcore.tasks.pipelines import fitted

        estimator = LogisticRegression() if self.loss == "logistic" else LinearSVC(loss=self.loss)
        values = {
            "coef_": self.coef,
            "intercept_": self.intercept,
            "classes_": np.array(self.classes),
        }
        return [fitted(estimator, len(self.unit), **values)]


def _class_weights(groups: Mapping[str, float], options: ClassifierOptions) -> Floats:
    counts = np.array(list(groups.values()))
    if options.class_weight == "balanced":
        return np.asarray(counts.mean() / counts)
    weights = {
        tables.label_text(name): weight for name, weight in (options.class_weight or {}).items()
    }
    if unknown := set(weights) - set(groups):
        raise TaskError(f'class_weight names "{unknown.pop()}", which is not among {list(groups)}.')
    return np.array([weights.get(name, 1.0) for name in groups])


def _per_class(scores: Floats) -> Floats:
    return np.hstack([np.zeros_like(scores), scores]) if scores.shape[1] == 1 else scores


def _loss_and_slope(
    scores: Floats, codes: Integers, loss: Loss, ease: float
) -> tuple[Floats, Floats]:
    """Return each row's loss and its gradient in the scores. `ease` rounds the hinge's corner."""
    count = scores.shape[1]
    truth = np.eye(max(2, count))[codes]
    if loss == "logistic":
        logs = scipy.special.log_softmax(_per_class(scores), axis=1)
        return -(logs * truth).sum(axis=1), (np.exp(logs) - truth)[:, -count:]
    signs = 2 * truth[:, -count:] - 1  # Each class against the rest.
    short = (1 - signs * scores).clip(0)
    if loss == "squared_hinge":
        return (short**2).sum(axis=1), -2 * signs * short
    slope = np.minimum(short, ease) / (ease or 1)
    return (short - slope * (1 - slope / 2) * ease).sum(axis=1), -signs * slope


def _solve(
    points: Floats, codes: Integers, weights: Floats, classes: int, options: ClassifierOptions
) -> Floats:
    """Minimise Σ weight·loss + alpha·‖coef‖²/2. Unlike liblinear's, its time ignores the count."""
    design = np.hstack([points, np.ones((len(points), 1))])
    shares, count = weights / weights.sum(), classes if classes > 2 else 1
    ridge = np.append(np.full(points.shape[1], options.alpha / weights.sum()), 0)[:, None]
    # Whitening makes collinear columns as quick to fit as any.
    curvature = (design.T * shares) @ design + np.diag(ridge[:, 0] + 1e-9)
    whitener = np.linalg.inv(np.linalg.cholesky(curvature)).T
    design = design @ whitener

    def objective(flat: Floats) -> tuple[float, Floats]:
        whitened = flat.reshape(-1, count)
        losses, slopes = _loss_and_slope(design @ whitened, codes, options.loss, 0.05)
        solution = whitener @ whitened
        gradient = design.T @ (slopes * shares[:, None]) + whitener.T @ (ridge * solution)
        return float(shares @ losses + (ridge * solution**2).sum() / 2), gradient.ravel()

    start = np.zeros(design.shape[1] * count)
    return np.asarray(whitener @ decoding.minimise(objective, start, 250, 1.0).reshape(-1, count))
