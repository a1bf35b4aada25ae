"""Linear regression. With the squared loss it is exact from the moments."""

from __future__ import annotations

from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from sketchcore.arrays import Floats
from sketchcore.decoding import Verdict
from sketchcore.errors import TaskError
from sketchcore.evaluation import Constant
from sketchcore.tasks.fields import NumberOrVector, VectorOrMatrix, require_shape
from sketchcore.tasks.noisy_moments import quadratic_points
from sketchcore.tasks.problem import Problem
from sketchcore.tasks.regression import (
    RegressionModel,
    RegressionOptions,
    target_positions,
    with_known_targets,
)

Loss = Literal["squared", "absolute"]


_FILLED = (
    "Some rows lack the target, so this fit is an estimate from the coreset. For exact least "
    'squares, sketch with missing="skip".'
)


class LinearOptions(RegressionOptions):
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


class LinearModel(RegressionModel):
    """Linear regression: target = coef · x + intercept."""

    Options = LinearOptions
    task: Literal["linear"] = "linear"
    loss: Loss = "squared"
    coef: VectorOrMatrix = Field(description="A row for each target, if `target` is a list.")
    intercept: NumberOrVector

    @classmethod
    def _fit(cls, problem: Problem, options: LinearOptions) -> Self:
        at, width = target_positions(problem.encoding, options.targets), problem.width
        filled = problem.encoding.missing == "fill" and problem.mean[at + 1].max() > 0
        if options.loss == "squared" and not filled:
            points, weights = quadratic_points(problem)
        else:
            cloud = problem.cloud()
            cloud = cloud.take(with_known_targets(problem, cloud.points, at))
            points, weights = cloud.points - problem.mean, cloud.weights
        if not len(points):
            raise TaskError("No row has a value for the target. Choose another target.")
        # With no penalty the answer does not depend on the scale, so the best-conditioned serves.
        scale = problem.scale(options.standardize or options.penalty == "none")[:width]
        solve = _least_squares if options.loss == "squared" else _least_absolute
        fits = [solve(points[:, :width] / scale, points[:, j], weights, options) for j in at]
        coef = np.array([fit[:-1] for fit in fits]) / scale
        intercept = problem.mean[at] + [fit[-1] for fit in fits] - coef @ problem.mean[:width]
        single = isinstance(options.target, str)
        return cls(
            **problem.fields(problem.deviation),
            target=options.target,
            loss=options.loss,
            coef=coef[0] if single else coef,
            intercept=intercept[0] if single else intercept,
            verdict=Verdict(warnings=[_FILLED] if filled and options.loss == "squared" else []),
        )

    def _check_shapes(self) -> None:
        require_shape("coef", np.atleast_2d(self.coef), len(self._at), self._width)
        require_shape("intercept", np.atleast_1d(self.intercept), len(self._at))

    @property
    def loss_name(self) -> str:
        return f"{self.loss}_error"

    @property
    def _is_quadratic(self) -> bool:
        return self.loss == "squared"

    def _regress(self, inputs: Floats) -> Floats:
        return inputs @ np.atleast_2d(self.coef).T + self.intercept

    def _losses(self, points: Floats) -> Floats:
        power = 2 if self.loss == "squared" else 1
        return np.asarray((np.abs(self._residuals(points)) ** power).sum(axis=1))

    def _lipschitz(self, unit: Floats) -> Constant:
        # The residuals are a linear map of the row, and this is its matrix.
        residual = np.hstack(
            [np.atleast_2d(self.coef) * unit[: self._width], np.diag(unit[self._at])]
        )
        if self.loss == "squared":
            return Constant(order=2, constant=float(np.linalg.norm(residual, 2)))
        return Constant(order=1, constant=np.linalg.norm(residual, axis=1).sum())

    def _sklearn_steps(self) -> list[Any]:
        from sklearn.linear_model import LinearRegression

        from sketchcore.tasks.pipelines import fitted

        line = fitted(LinearRegression(), self._width, coef_=self.coef, intercept_=self.intercept)
        return [self._in_table_units(line)]


def _least_squares(
    inputs: Floats, target: Floats, weights: Floats, options: LinearOptions, rows: float = 0
) -> Floats:
    """Return the coefficients and then the intercept. The weights count as `rows` rows."""
    from sklearn.linear_model import Lasso, Ridge

    alpha, total = options.alpha or 1.0, weights.sum()
    middle, level = weights @ inputs / total, weights @ target / total
    roots = np.sqrt(weights)
    design, wanted = (inputs - middle) * roots[:, None], (target - level) * roots
    if options.penalty == "none":
        coef = np.linalg.lstsq(design, wanted, rcond=1e-7)[0]
    elif options.penalty == "ridge":
        coef = Ridge(alpha, fit_intercept=False, solver="svd").fit(design, wanted).coef_
    else:
        alpha *= (rows or total) / len(design)
        lasso = Lasso(alpha, fit_intercept=False, precompute=True, tol=1e-12, max_iter=200_000)
        coef = lasso.fit(design, wanted).coef_
    return np.append(coef, level - middle @ coef)


def _least_absolute(
    inputs: Floats, target: Floats, weights: Floats, options: LinearOptions
) -> Floats:
    """Reweight least squares by one over each residual, until the fit stops improving."""
    fit, risk = _least_squares(inputs, target, weights, options), np.inf
    for _ in range(100):
        errors = np.abs(target - inputs @ fit[:-1] - fit[-1])
        before, risk = risk, float(weights @ errors / weights.sum())
        if abs(before - risk) <= 1e-7 * risk:
            break
        fit = _least_squares(
            inputs, target, weights / (errors + 1e-4 * risk), options, weights.sum()
        )
    return fit
