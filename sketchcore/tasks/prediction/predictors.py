"""Models with a `target`: numbers or, for `boosted`, `glm` and `mlp`, also classes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import ConfigDict, Field

from sketchcore.arrays import Integers
from sketchcore.errors import Option, TaskError
from sketchcore.sketching import Column, Encoding, Sketch
from sketchcore.tables import matches
from sketchcore.tasks.model.problem import FitProblem, Outcome
from sketchcore.tasks.prediction.labels import Label, label_for
from sketchcore.tasks.prediction.supervised import (
    Classes,
    SupervisedModel,
    SupervisedOptions,
    class_counts,
)

TARGET = (
    "A number, a category, the spec's `by`, or a condition in SQL such as price > 100. By default "
    "the spec's target."
)


class PredictorOptions(SupervisedOptions):
    target: str | None = Field(default=None, description=TARGET)

    def predicted(self, sketch: Sketch) -> Label | list[str]:
        """Return the label whose classes are predicted, or else the numbers that are."""
        spec, target = sketch.spec, self.target or sketch.spec.target
        if target is None:
            raise TaskError("Name the column to predict, with ", Option("target"), ".")
        if not isinstance(target, str):  # Only a network takes several.
            return list(target)
        names = matches(target, spec.columns) or matches(target.strip('"'), spec.columns)
        if names and any(column.name == names[0] for column in spec.encoding.numbers):
            return names[:1]
        if not names and target != spec.by and target.isidentifier():
            return [target]  # No such column: `FitProblem` will list those that there are.
        return label_for(target, spec, sketch.groups or ())

    def outcome(self, sketch: Sketch) -> Outcome:
        target = self.predicted(sketch)
        return target.outcome if isinstance(target, Label) else Outcome(target, target, target)


def target_fields(problem: FitProblem, options: PredictorOptions) -> dict[str, Any]:
    """Return the fields that say what a model predicts."""
    outcome = options.predicted(problem.sketch)
    if not isinstance(outcome, Label):
        return {"target": outcome if isinstance(options.target, list) else outcome[0]}
    return {
        "target": outcome.text,
        "label_type": outcome.type,
        "classes": list(class_counts(problem, outcome)),
        "condition_columns": outcome.condition_columns,
    }


def positions_of_targets(encoding: Encoding, targets: Sequence[str]) -> Integers:
    for column in encoding.categories:
        if column.name in targets:
            raise TaskError(
                f'The target "{column.name}" is a category. To predict it, use the classifier task.'
            )
    return np.array([encoding.spans[name].start for name in targets])


class RegressionModel(SupervisedModel):
    """Predicts targets from columns. Losses are on a target's log scale, if it has one."""

    target: str | list[str] = Field(min_length=1)

    @property
    def targets(self) -> Sequence[str]:
        return [self.target] if isinstance(self.target, str) else self.target

    @cached_property
    def target_positions(self) -> Integers:
        return positions_of_targets(self.encoding, self.targets)


class PredictorModel(RegressionModel):
    """Predicts a number or, if it has `classes`, the class of a column or of a condition."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    classes: list[str] | None = Field(
        default=None, min_length=2, exclude_if=lambda classes: classes is None
    )
    condition_columns: list[Column] | None = Field(
        default=None,
        min_length=1,
        exclude_if=lambda columns: columns is None,
        description="If the target is a condition, the columns that it reads.",
    )

    @cached_property
    def labelling(self) -> Classes | None:
        if self.classes is None:
            return None
        if isinstance(self.target, list):
            raise ValueError("a model with classes has one target")
        return Classes(
            Label(self.target or "", self.condition_columns, self.label_type), self.classes
        )

    @property
    def targets(self) -> Sequence[str]:
        return [] if self.classes or self.target is None else super().targets

    @property
    def outputs(self) -> int:
        """The number of scores for a row."""
        return self.labelling.outputs if self.labelling else len(self.targets) or 1

    def _as_estimator(self) -> Any:
        """Return a pipeline of one step that calls the model, where scikit-learn has no like."""
        from sklearn.pipeline import Pipeline

        from sketchcore.tasks.model.pipelines import ModelClassifier, ModelRegressor

        return Pipeline([("model", (ModelClassifier if self.classes else ModelRegressor)(self))])
