"""Linear classifiers, of a category, of the spec's `by` column or of a condition."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import ConfigDict, Field

from sketchcore import tables
from sketchcore.arrays import Floats
from sketchcore.errors import TaskError
from sketchcore.evaluation import LossTraits
from sketchcore.sketching import Column, Sketch
from sketchcore.tasks.model.fields import Matrix, Vector, require_shape
from sketchcore.tasks.model.problem import FitProblem, Outcome
from sketchcore.tasks.prediction.labels import Label, label_for
from sketchcore.tasks.prediction.linear import LinearPredictor, linear_fields
from sketchcore.tasks.prediction.supervised import (
    Classes,
    SupervisedOptions,
    class_counts,
)

Loss = Literal["logistic", "hinge", "squared_hinge"]


class ClassifierOptions(SupervisedOptions):
    smooth = True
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

    def outcome(self, sketch: Sketch) -> Outcome:
        return label_for(self.target, sketch.spec, sketch.groups or ()).outcome


class ClassifierModel(LinearPredictor):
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
        return Classes(
            Label(self.label, self.condition_columns, self.label_type),
            self.classes,
            self.class_weights,
        )

    @property
    def _weights(self) -> Floats:
        return np.ones(len(self.classes)) if self.class_weights is None else self.class_weights

    @property
    def loss_traits(self) -> LossTraits:
        return LossTraits(self.loss, smooth=self.Options.smooth and not self.condition_columns)

    def penalties(self, rows: float) -> tuple[Floats, Floats]:
        return np.append(0, np.full(self._width, self.option("alpha"))), np.zeros(1 + self._width)

    def facts(self) -> dict[str, object]:
        return {"target": self.label, **super().facts()}


def fit(problem: FitProblem, options: ClassifierOptions) -> ClassifierModel:
    label = label_for(options.target, problem.sketch.spec, problem.sketch.groups or ())
    counts = class_counts(problem, label)
    outputs = Classes(label, list(counts)).outputs
    return ClassifierModel(
        **linear_fields(problem),
        loss=options.loss,
        label=label.text,
        label_type=label.type,
        condition_columns=label.condition_columns,
        classes=list(counts),
        class_weights=_class_weights(counts, options),
        coef=np.zeros((outputs, problem.width)),
        intercept=np.zeros(outputs),
    ).fitted(problem)


def _class_weights(groups: Mapping[str, float], options: ClassifierOptions) -> Floats:
    counts = np.array(list(groups.values()))
    if options.class_weight == "balanced":
        return np.asarray(counts.mean() / counts)
    weights = {
        name if name in groups else tables.label_text(name): weight
        for name, weight in (options.class_weight or {}).items()
    }
    if unknown := set(weights) - set(groups):
        raise TaskError(f'class_weight names "{unknown.pop()}", which is not among {list(groups)}.')
    return np.array([weights.get(name, 1.0) for name in groups])
