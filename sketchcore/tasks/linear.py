"""Linear regression. With the squared loss it is exact from the moments."""

from __future__ import annotations

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from sketchcore.arrays import Floats
from sketchcore.evaluation import LossTraits
from sketchcore.records import as_list
from sketchcore.sketching import Sketch
from sketchcore.tasks.model.fields import NumberOrVector, VectorOrMatrix, require_shape
from sketchcore.tasks.model.problem import FitProblem, Outcome
from sketchcore.tasks.prediction.linear import LinearPredictor, linear_fields
from sketchcore.tasks.prediction.predictors import RegressionModel, positions_of_targets
from sketchcore.tasks.prediction.supervised import SupervisedOptions

Loss = Literal["squared", "absolute"]


class LinearOptions(SupervisedOptions):
    objective = ("penalty", "alpha", "standardize")

    target: str | list[str] = Field(min_length=1, description="The column or columns to predict.")
    loss: Loss = Field(default="squared", description="The loss on each target's error.")
    penalty: Literal["none", "ridge", "lasso"] = Field(default="none", description="On `coef`.")
    alpha: float | None = Field(
        default=None, gt=0, description="The penalty's weight, as in scikit-learn; by default 1."
    )
    standardize: bool = Field(default=False, description="Penalise standardised coefficients.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.alpha and self.penalty == "none":
            raise ValueError('alpha needs a penalty: "ridge" or "lasso"')
        return self

    def outcome(self, sketch: Sketch) -> Outcome:
        targets = as_list(self.target)
        return Outcome(targets, targets, targets)


class LinearModel(LinearPredictor, RegressionModel):
    """Linear regression: target = coef · x + intercept.

    Attributes
    ----------
    target : str or list of str
    coef : ndarray
        One for each coordinate; a row for each target, if `target` is a list.
    intercept : ndarray

    Examples
    --------
    >>> sc.decode(sketch, "linear", target="y").coef.round(1).tolist()
    [-0.5]
    """

    Options = LinearOptions
    task: Literal["linear"] = "linear"
    loss: Loss = "squared"
    coef: VectorOrMatrix = Field(description="A row for each target, if `target` is a list.")
    intercept: NumberOrVector

    def _check_shapes(self) -> None:
        require_shape("coef", np.atleast_2d(self.coef), len(self.target_positions), self._width)
        require_shape("intercept", np.atleast_1d(self.intercept), len(self.target_positions))

    @property
    def loss_traits(self) -> LossTraits:
        return LossTraits(f"{self.loss}_error", quadratic=self.loss == "squared")

    def penalties(self, rows: float) -> tuple[Floats, Floats]:
        # scikit-learn's alpha is on half the squared error, and for the lasso on its mean.
        weight = (self.option("alpha") or 1.0) * (2 if self.loss == "squared" else 1)
        unit = np.ones(self._width) if self.option("standardize") else self.unit[: self._width]
        penalty, (ridge, lasso) = self.option("penalty"), np.zeros((2, 1 + self._width))
        if penalty == "ridge":
            ridge[1:] = weight / unit**2
        elif penalty == "lasso":
            lasso[1:] = weight * rows / unit
        return ridge, lasso


def fit(problem: FitProblem, options: LinearOptions) -> LinearModel:
    count = len(positions_of_targets(problem.encoding, as_list(options.target)))
    outputs = () if isinstance(options.target, str) else (count,)
    return LinearModel(
        **linear_fields(problem),
        target=options.target,
        loss=options.loss,
        coef=np.zeros((*outputs, problem.width)),
        intercept=np.zeros(outputs),
    ).fitted(problem)
