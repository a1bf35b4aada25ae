"""`linear`, `classifier` and `glm` seen alike: scores = design @ solution, with a penalty."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.refinement.method import Method, fitted_option
from sketchcore.tasks import GlmModel, design_of


class LinearForm(Method[Any]):
    """The parameters are the solution, (1 + terms) x outputs, in the design's units."""

    @cached_property
    def _terms(self) -> Integers:
        if isinstance(self.model, GlmModel):
            return self.model.term_positions
        return np.arange(self.model.coef.shape[-1])

    @cached_property
    def _frame(self) -> tuple[Floats, Floats]:
        return self.model.encoding.centre[self._terms], self.model.unit[self._terms]

    def design(self, inputs: Floats) -> Floats:
        return design_of(inputs, self._terms, self.model.encoding.centre, self.model.unit)

    def solution(self, parameters: Floats) -> Floats:
        return parameters.reshape(1 + len(self._terms), -1)

    def parameters(self) -> Floats:
        (centre, unit), coef = self._frame, np.atleast_2d(self.model.coef)
        return np.vstack([self.model.intercept + coef @ centre, (coef * unit).T]).ravel()

    def at(self, parameters: Floats) -> Any:
        (centre, unit), solution = self._frame, self.solution(parameters)
        coef = solution[1:].T / unit
        intercept = (solution[0] - coef @ centre).reshape(np.shape(self.model.intercept))
        return self.model.copy_with(
            coef=coef.reshape(self.model.coef.shape),
            intercept=float(intercept) if isinstance(self.model, GlmModel) else intercept,
        )

    def penalties(self, rows: int) -> tuple[Floats, Floats]:
        """Return r and l, in the penalty Σ r·θ²/2 + l·|θ| that joins the summed loss."""
        model, none = self.model, np.zeros(1 + len(self._terms))
        if model.task == "classifier":
            return np.append(0, np.full(len(self._terms), fitted_option(model, "alpha"))), none
        if model.task == "glm" or (penalty := fitted_option(model, "penalty")) == "none":
            return none, none
        # scikit-learn's alpha is on half the squared error, and for the lasso on its mean.
        weight = (fitted_option(model, "alpha") or 1.0) * (2 if model.loss == "squared" else 1)
        scale = np.append(0, self._frame[1] ** (0 if fitted_option(model, "standardize") else -1))
        return (weight * scale**2, none) if penalty == "ridge" else (none, weight * rows * scale)

    def penalty(self, parameters: Floats, rows: int) -> float:
        (ridge, lasso), solution = self.penalties(rows), self.solution(parameters)
        return float((ridge @ solution**2 / 2 + lasso @ np.abs(solution)).sum()) / rows
