"""The one linear model behind `linear`, `classifier` and `glm`: scores = coef · terms + intercept.

The three differ in their loss, their penalty and which coordinates get a term. All are fitted as
scores = design @ solution, in which a term is less its centre and over its unit.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.evaluation import Constant
from sketchcore.notebook import Rows
from sketchcore.tasks.model.problem import FitProblem
from sketchcore.tasks.model.reports import coefficient_table
from sketchcore.tasks.prediction.losses import LOG_LINKED
from sketchcore.tasks.prediction.solvers import solve
from sketchcore.tasks.prediction.supervised import SupervisedModel, logistic_constant
from sketchcore.tasks.prediction.terms import design_of


class LinearPredictor(SupervisedModel):
    """A model whose scores are linear in its terms."""

    if TYPE_CHECKING:  # Each task declares these in the shapes that its users know.
        coef: Any
        intercept: Any

    @cached_property
    def term_positions(self) -> Integers:
        """The coordinates of the inputs that have a term."""
        return np.arange(self._width)

    def penalties(self, rows: float) -> tuple[Floats, Floats]:
        """Return r and l, in the penalty Σ r·θ²/2 + l·|θ| that joins the loss summed over rows."""
        none = np.zeros(1 + len(self.term_positions))
        return none, none

    def penalty(self, solution: Floats, rows: float) -> float:
        """Return what the penalty adds to the mean loss."""
        ridge, lasso = self.penalties(rows)
        solution = solution.reshape(len(ridge), -1)
        return float((ridge @ solution**2 / 2 + lasso @ np.abs(solution)).sum()) / rows

    @cached_property
    def _frame(self) -> tuple[Floats, Floats]:
        return self.inputs.centre[self.term_positions], self.unit[self.term_positions]

    def design(self, inputs: Floats) -> Floats:
        return design_of(inputs, self.term_positions, *self._frame)

    def offsets(self, inputs: Floats) -> Floats | float:
        """Return the part of each row's score that has no coefficient."""
        return 0.0

    @property
    def solution(self) -> Floats:
        """The parameters in the design's units, (1 + terms) x outputs."""
        (centre, unit), coef = self._frame, np.atleast_2d(self.coef)
        return np.vstack([self.intercept + coef @ centre, (coef * unit).T])

    def with_solution(self, solution: Floats) -> Self:
        (centre, unit), solution = self._frame, solution.reshape(1 + len(self.term_positions), -1)
        coef = solution[1:].T / unit
        intercept = (solution[0] - coef @ centre).reshape(np.shape(self.intercept))
        return self.copy_with(
            coef=coef.reshape(self.coef.shape),
            intercept=float(intercept) if isinstance(self.intercept, float) else intercept,
        )

    def design_for(self, problem: FitProblem) -> tuple[Floats, Floats, Floats]:
        """Return the design, truths and weights to fit on. A quadratic loss needs only moments."""
        if self.loss_traits.quadratic:
            points, weights = problem.quadratic_points()
            return self.design(points), self._truth_of(points), weights
        examples, weights = self.fitting_examples(problem)
        by_class = self.example_weights(examples)
        weights = weights if by_class is None else weights * by_class
        return self.design(examples.inputs), examples.truth, weights

    def fitted(self, problem: FitProblem) -> Self:
        """Return the model with the parameters that minimise its loss and penalty."""
        design, truth, weights = self.design_for(problem)
        penalties = self.penalties(weights.sum())
        return self.with_solution(solve(self.loss_name, design, truth, weights, *penalties))

    @cached_property
    def _slopes(self) -> Floats:
        """The coefficient of every coordinate of the inputs, outputs x coordinates."""
        slopes = np.zeros((np.size(self.intercept), self._width))
        slopes[:, self.term_positions] = self.coef
        return slopes

    def scores(self, inputs: Floats) -> Floats:
        return np.asarray(inputs @ self._slopes.T + self.intercept)

    def point_losses(self, points: Floats) -> Floats:
        errors = self._truth_of(points) - self.scores(points[:, : self._width])
        return np.asarray((errors**2).sum(axis=1))

    def _truth_of(self, points: Floats) -> Floats:
        return points[:, [self.encoding.spans[name].start for name in self.targets]]

    def _lipschitz(self, unit: Floats) -> Constant:
        loss, slopes, classes = self.loss_name, self._slopes * unit[: self._width], self.labelling
        heaviest = 1.0 if not classes or classes.weights is None else classes.weights.max()
        if classes and loss == "logistic":
            return logistic_constant(slopes, heaviest)
        if loss in ("logistic", *LOG_LINKED):
            reason = "The loss multiplies the target by the score, so it is not Lipschitz."
            return Constant(reason=reason)
        if not classes:  # The residuals are a linear map of the row, and this is its matrix.
            slopes = np.hstack([slopes, np.diag(self._truth_of(unit[None])[0])])
        if loss.startswith("squared"):
            bound = np.sqrt(heaviest) * np.linalg.norm(slopes, 2)
            return Constant(order=2, constant=bound, within_classes=bool(classes))
        bound = heaviest * np.linalg.norm(slopes, axis=1).sum()
        return Constant(order=1, constant=bound, within_classes=bool(classes))

    def parameter_table(self) -> Rows:
        values = np.column_stack([np.atleast_2d(self.coef), np.atleast_1d(self.intercept)])
        outputs = self.labelling.names if self.labelling else self.targets
        return coefficient_table(self.encoding, self.coordinates, values, outputs)

    def _sklearn_steps(self) -> list[Any]:
        from sklearn.linear_model import (
            GammaRegressor,
            LinearRegression,
            LogisticRegression,
            PoissonRegressor,
        )
        from sklearn.svm import LinearSVC

        from sketchcore.tasks.model.pipelines import fitted, in_table_units

        loss, width = self.loss_name, self._width
        if self.labelling:
            estimator = LogisticRegression() if loss == "logistic" else LinearSVC(loss=loss)
            line = {"coef_": self._slopes, "intercept_": np.atleast_1d(self.intercept)}
            return [fitted(estimator, width, **line, classes_=np.array(self.labelling.names))]
        line = {
            "coef_": self._slopes.reshape(*self.coef.shape[:-1], -1),
            "intercept_": self.intercept,
        }
        if loss in LOG_LINKED:
            estimator = (GammaRegressor if loss == "gamma_deviance" else PoissonRegressor)(alpha=0)
            return [fitted(estimator, width, **line, _base_loss=estimator._get_loss())]
        return [in_table_units(fitted(LinearRegression(), width, **line), self._plain_targets)]


def linear_fields(problem: FitProblem) -> dict[str, Any]:
    """Return a linear model's fields. A centre is the rows' mean, unless it also fills gaps."""
    encoding = problem.encoding
    centred = [
        column
        if column.levels is not None or encoding.indicates(column)
        else column.copy_with(centre=float(problem.mean[encoding.spans[column.name].start]))
        for column in encoding.columns
    ]
    return {**problem.fields(problem.deviation), "encodings": centred}
