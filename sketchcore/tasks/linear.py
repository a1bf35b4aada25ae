"""Linear regression. With the squared loss it is exact from the moments."""

from __future__ import annotations

from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from sketchcore import decoding
from sketchcore.arrays import Floats
from sketchcore.decoding import Verdict
from sketchcore.evaluation import Constant, LossTraits
from sketchcore.notebook import Rows
from sketchcore.tasks.model.base import NumberOrVector, VectorOrMatrix, require_shape
from sketchcore.tasks.model.problem import FitProblem
from sketchcore.tasks.prediction.regression import (
    RegressionModel,
    RegressionOptions,
    positions_of_targets,
    with_known_targets,
)
from sketchcore.threads import stopping_point

Loss = Literal["squared", "absolute"]

# The noise on a column's variance, relative to the part that the other columns leave unexplained.
BLURRED = 0.05
# The repaired moments keep a share, as a ridge against a coreset that is too thin.
MOMENTS_SHARE = 0.15
_FILLED = (
    "Some rows lack the target, so this fit is an estimate from the coreset. For exact least "
    "squares, make a spec that skips rows with missing values."
)


class LinearOptions(RegressionOptions):
    objective = ("penalty", "alpha", "standardize")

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

    def scores(self, inputs: Floats) -> Floats:
        return inputs @ np.atleast_2d(self.coef).T + self.intercept

    def point_losses(self, points: Floats) -> Floats:
        power = 2 if self.loss == "squared" else 1
        return np.asarray((np.abs(self._residuals(points)) ** power).sum(axis=1))

    def _lipschitz(self, unit: Floats) -> Constant:
        # The residuals are a linear map of the row, and this is its matrix.
        residual = np.hstack(
            [np.atleast_2d(self.coef) * unit[: self._width], np.diag(unit[self.target_positions])]
        )
        if self.loss == "squared":
            return Constant(order=2, constant=float(np.linalg.norm(residual, 2)))
        return Constant(order=1, constant=np.linalg.norm(residual, axis=1).sum())

    def parameter_table(self) -> Rows:
        return self._coefficient_table(self.coef, self.intercept, self.targets)

    def _sklearn_steps(self) -> list[Any]:
        from sklearn.linear_model import LinearRegression

        from sketchcore.tasks.model.pipelines import fitted

        line = fitted(LinearRegression(), self._width, coef_=self.coef, intercept_=self.intercept)
        return [self._in_table_units(line)]


def fit(problem: FitProblem, options: LinearOptions) -> LinearModel:
    at, width = positions_of_targets(problem.encoding, options.targets), problem.width
    filled = problem.imputed_shares(options.targets).max() > 0
    if options.loss == "squared" and not filled:
        points, weights = _quadratic_points(problem)
    else:
        cloud = with_known_targets(problem, options.targets)
        points, weights = cloud.points - problem.mean, cloud.weights
    # With no penalty the answer does not depend on the scale, so the best-conditioned serves.
    scale = problem.scale(options.standardize or options.penalty == "none")[:width]
    solve = _least_squares if options.loss == "squared" else _least_absolute
    fits = [solve(points[:, :width] / scale, points[:, j], weights, options) for j in at]
    coef = np.array([fit[:-1] for fit in fits]) / scale
    intercept = problem.mean[at] + [fit[-1] for fit in fits] - coef @ problem.mean[:width]
    single = isinstance(options.target, str)
    return LinearModel(
        **problem.fields(problem.deviation),
        target=options.target,
        loss=options.loss,
        coef=coef[0] if single else coef,
        intercept=intercept[0] if single else intercept,
        verdict=Verdict(warnings=[_FILLED] if filled and options.loss == "squared" else []),
    )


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
        stopping_point()
        errors = np.abs(target - inputs @ fit[:-1] - fit[-1])
        before, risk = risk, float(weights @ errors / weights.sum())
        if abs(before - risk) <= 1e-7 * risk:
            break
        fit = _least_squares(
            inputs, target, weights / (errors + 1e-4 * risk), options, weights.sum()
        )
    return fit


def _quadratic_points(problem: FitProblem) -> tuple[Floats, Floats]:
    """Return centred points, and their weights, on which to minimise a quadratic loss.

    Noise on the moments grows with the bounds and noise on the features does not, so where the
    moments are blurred, the coreset knows the covariance better than they do.
    """
    points = problem.moment_points()
    weights = np.full(len(points), problem.count / len(points))
    if not _is_blurred(problem):
        return points, weights
    clouds, spec = [problem.coreset()], problem.sketch.spec
    if spec.crosstabs and not spec.encoding.categories:
        # Matching noisy cells loosens a close relation, and the mixture alone can invent one.
        smooth = decoding.decode_points(
            problem.sketch, grouped=False, seed=problem.seed, smooth=True
        )
        clouds.append(smooth.on(problem.at))
    share = (1 - MOMENTS_SHARE) / len(clouds)
    return (
        np.concatenate([points, *(cloud.points - problem.mean for cloud in clouds)]),
        np.concatenate([MOMENTS_SHARE * weights, *(share * cloud.weights for cloud in clouds)]),
    )


def _is_blurred(problem: FitProblem) -> bool:
    sums, at = problem.sketch.pooled, problem.at
    if not sums.noise:
        return False
    moments = sums.usable_moments
    blur = np.sqrt(np.diag(sums.noise.on_scatter(moments.mean)))[at]
    precision = np.diag(np.linalg.pinv(moments.scatter[np.ix_(at, at)], hermitian=True))
    return bool((blur * precision).max() > BLURRED)
