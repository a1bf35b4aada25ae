"""Linear classifiers, of a category, of the spec's `by` column or of a condition."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import ConfigDict, Field

from sketchcore import decoding, tables
from sketchcore.arrays import Floats
from sketchcore.errors import Option, TaskError
from sketchcore.evaluation import Constant, LossTraits
from sketchcore.notebook import Rows
from sketchcore.sketching import Column, Sketch
from sketchcore.tables import ReadOptions
from sketchcore.tasks.model.base import Matrix, Vector, require_shape
from sketchcore.tasks.model.plane import Marks, Plane
from sketchcore.tasks.model.problem import FitProblem, TaskOptions
from sketchcore.tasks.prediction.labels import Label, label_for
from sketchcore.tasks.prediction.losses import losses_and_slopes
from sketchcore.tasks.prediction.supervised import (
    Classes,
    SupervisedModel,
    class_counts,
    logistic_constant,
)

Loss = Literal["logistic", "hinge", "squared_hinge"]


class ClassifierOptions(TaskOptions):
    objective = ("alpha",)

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


class ClassifierModel(SupervisedModel):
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

    def _check_shapes(self) -> None:
        scores = len(self.classes) if len(self.classes) > 2 else 1
        require_shape("coef", self.coef, scores, len(self.unit))
        require_shape("intercept", self.intercept, scores)
        require_shape("class_weights", self._weights, len(self.classes))
        self._check_classes()

    @cached_property
    def labelling(self) -> Classes:
        return Classes(Label(self.label, self.condition_columns), self.classes, self.class_weights)

    @property
    def _needs_format_2(self) -> bool:
        return super()._needs_format_2 or self.condition_columns is not None

    @property
    def _weights(self) -> Floats:
        return np.ones(len(self.classes)) if self.class_weights is None else self.class_weights

    @property
    def loss_traits(self) -> LossTraits:
        # A condition's threshold may lie on a spike, which only the cross-tabs know.
        return LossTraits(self.loss, smooth=not self.condition_columns)

    def scores(self, inputs: Floats) -> Floats:
        return inputs @ self.coef.T + self.intercept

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
        return self._probabilities(rows, read)

    def _lipschitz(self, unit: Floats) -> Constant:
        slopes, heaviest = self.coef * unit, self._weights.max()
        if self.loss == "squared_hinge":
            bound = np.sqrt(heaviest) * np.linalg.norm(slopes, 2)
            return Constant(order=2, constant=bound, within_classes=True)
        if self.loss == "logistic":
            return logistic_constant(slopes, heaviest)
        bound = np.linalg.norm(slopes, axis=1).sum()
        return Constant(order=1, constant=heaviest * bound, within_classes=True)

    def facts(self) -> dict[str, object]:
        return {"target": self.label, **super().facts()}

    def parameter_table(self) -> Rows:
        return self._coefficient_table(self.coef, self.intercept, self.classes)

    def marks(self, plane: Plane) -> Marks:
        return self._class_marks(plane, self.labelling)

    def _sklearn_steps(self) -> list[Any]:
        from sklearn.linear_model import LogisticRegression
        from sklearn.svm import LinearSVC

        from sketchcore.tasks.model.pipelines import fitted

        estimator = LogisticRegression() if self.loss == "logistic" else LinearSVC(loss=self.loss)
        values = {
            "coef_": self.coef,
            "intercept_": self.intercept,
            "classes_": np.array(self.classes),
        }
        return [fitted(estimator, len(self.unit), **values)]


def fit(problem: FitProblem, options: ClassifierOptions) -> ClassifierModel:
    spec = problem.sketch.spec
    label = label_for(options.target, spec, problem.sketch.groups or ())
    counts, grouped = class_counts(problem, label), spec.by in label.columns
    class_weights = _class_weights(counts, options)
    classes = Classes(label, list(counts))
    smooth = not label.condition_columns
    codes = classes.codes(problem.rows(grouped=grouped, smooth=smooth), spec.request)
    cloud = problem.coreset(grouped=grouped, smooth=smooth).scaled(problem.mean, problem.deviation)
    cloud, codes = cloud.take(codes >= 0), codes[codes >= 0]
    weights = cloud.weights * class_weights[codes]
    solution = _solve(cloud.points, classes.truth(codes), weights, options)
    coef = solution[:-1].T / problem.deviation
    return ClassifierModel(
        **problem.fields(problem.deviation),
        loss=options.loss,
        label=label.text,
        condition_columns=label.condition_columns,
        classes=list(counts),
        class_weights=class_weights,
        coef=coef,
        intercept=solution[-1] - coef @ problem.mean,
    )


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


def _solve(points: Floats, truth: Floats, weights: Floats, options: ClassifierOptions) -> Floats:
    """Minimise Σ weight·loss + alpha·‖coef‖²/2. Unlike liblinear's, its time ignores the count."""
    design = np.hstack([points, np.ones((len(points), 1))])
    shares, count = weights / weights.sum(), truth.shape[1]
    ridge = np.append(np.full(points.shape[1], options.alpha / weights.sum()), 0)[:, None]
    # Whitening makes collinear columns as quick to fit as any.
    curvature = (design.T * shares) @ design + np.diag(ridge[:, 0] + 1e-9)
    whitener = np.linalg.inv(np.linalg.cholesky(curvature)).T
    design = design @ whitener

    def objective(flat: Floats) -> tuple[float, Floats]:
        whitened = flat.reshape(-1, count)
        losses, slopes = losses_and_slopes(options.loss, design @ whitened, truth, 0.05)
        solution = whitener @ whitened
        gradient = design.T @ (slopes * shares[:, None]) + whitener.T @ (ridge * solution)
        return float(shares @ losses + (ridge * solution**2).sum() / 2), gradient.ravel()

    start = np.zeros(design.shape[1] * count)
    return np.asarray(whitener @ decoding.minimise(objective, start, 250, 1.0).reshape(-1, count))
