"""What the regression tasks share: targets that were sketched beside the other columns."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from pydantic import Field

from sketchcore.arrays import Floats, Integers
from sketchcore.errors import TaskError
from sketchcore.sketching import Column, Encoding
from sketchcore.tasks.base import Model
from sketchcore.tasks.problem import Problem, TaskOptions


class RegressionOptions(TaskOptions):
    target: str | list[str] = Field(min_length=1, description="The column or columns to predict.")

    @property
    def targets(self) -> list[str]:
        return [self.target] if isinstance(self.target, str) else self.target


def target_positions(encoding: Encoding, targets: Sequence[str]) -> Integers:
    for column in encoding.categories:
        if column.name in targets:
            raise TaskError(
                f'The target "{column.name}" is a category. To predict it, sketch with it as '
                "`by` and use the classifier task."
            )
    return np.array([encoding.spans[name].start for name in targets])


def with_known_targets(problem: Problem, points: Floats, at: Integers) -> np.ndarray:
    """Return which points have real targets, as opposed to filled ones."""
    if problem.encoding.missing != "fill":
        return np.ones(len(points), bool)
    return np.asarray((points[:, at + 1] < 0.5).all(axis=1))


class RegressionModel(Model):
    """Predicts targets from columns. Losses are on a target's log scale, if it has one."""

    target: str | list[str] = Field(min_length=1)

    def _regress(self, inputs: Floats) -> Floats:
        """Return rows x targets, in the modelled units."""
        raise NotImplementedError

    @property
    def _targets(self) -> list[str]:
        return [self.target] if isinstance(self.target, str) else self.target

    @cached_property
    def _at(self) -> Integers:
        return target_positions(self.encoding, self._targets)

    @property
    def _width(self) -> int:
        return len(self._inputs.names)

    def _residuals(self, points: Floats) -> Floats:
        residuals = points[:, self._at] - self._regress(points[:, : self._width])
        if self.missing == "fill":  # A filled target is no truth to be scored against.
            residuals[points[:, self._at + 1] > 0.5] = np.nan
        return residuals

    @property
    def _plain_targets(self) -> Encoding:
        columns: Sequence[Column] = self.encoding.columns[len(self.columns) :]
        return Encoding(columns, "skip")

    def _outputs(self, points: Floats) -> dict[str, np.ndarray]:
        predicted = self._plain_targets.restore(self._regress(points))
        return {f"predicted_{name}": predicted[:, at] for at, name in enumerate(self._targets)}

    def _in_table_units(self, estimator: Any) -> Any:
        """Wrap a fitted regressor so that it undoes any log scale on the targets."""
        from sklearn.compose import TransformedTargetRegressor
        from sklearn.preprocessing import FunctionTransformer

        targets = self._plain_targets
        if not any(column.knee for column in targets.columns):
            return estimator
        transformer = FunctionTransformer(targets.transform, targets.restore, check_inverse=False)
        wrapped = TransformedTargetRegressor(estimator, transformer=transformer)
        wrapped.regressor_, wrapped.transformer_ = estimator, transformer
        wrapped._training_dim = 1 if len(self._targets) == 1 else 2
        return wrapped
