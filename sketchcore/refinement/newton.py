"""A linear model with a smooth loss: the exact gradient and Hessian, and a step of Newton's.

The coreset supplies what a quadratic misses. Newton's step says how each fitted mean should change,
to first order, and the step taken is the one that changes the coreset's means so. That matters far
from the optimum, where Newton's own step would overshoot or crawl.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import scipy

from sketchcore.arrays import Floats
from sketchcore.refinement.levels import with_terms
from sketchcore.refinement.method import (
    BlockSums,
    Coarse,
    Step,
    Withheld,
    at_most,
    packed,
    unpacked,
)
from sketchcore.refinement.predictors import Linear
from sketchcore.refinement.updates import Sums, Update
from sketchcore.sketching import Column, Sketch
from sketchcore.tables import Block
from sketchcore.tasks import (
    GlmModel,
    Model,
    Spread,
    curvatures,
    gram_of,
    independent_terms,
    means_of,
    newton_fit,
    quadratic_step,
)

# A fit has converged when its step is shorter than this, in standard errors.
TOLERANCE = 1e-3
# One step takes no fitted mean to less than this share of its distance from 0, or from 1.
LEAST_SHARE = 0.02
# The weight of a made-up row for each term, which stands in where the coreset lacks a level.
PSEUDO_ROW = 0.05


class Newton(Linear[Any]):
    holds = "gradient and Hessian"

    @staticmethod
    def suits(model: Model) -> bool:
        """Say whether one Hessian serves for all of a model's outputs."""
        loss = model.loss_traits.name
        return loss == "squared_error" or (
            loss == "logistic" and len(getattr(model, "coef", ())) == 1
        )

    @property
    def _loss(self) -> str:
        return str(self.model.loss_traits.name)

    @property
    def _is_weighted(self) -> bool:
        return isinstance(self.model, GlmModel) and bool(self.model.weights)

    def sum_block(self, block: Block) -> BlockSums:
        model = self.model
        examples = model.examples(block)
        design = model.design(examples.inputs)
        scores = ((design @ self.solution(self.parameters())).T + model.offsets(examples.inputs)).T
        losses, slopes = model.losses_and_slopes(examples, scores)
        bends = curvatures(self._loss, scores[:, :1], examples.truth)[:, 0]
        weights = model.example_weights(examples)
        hessian = gram_of(design, bends if weights is None else bends * weights)
        sums = {"gradient": (design.T @ slopes).ravel(), "hessian": packed(hessian)}
        if isinstance(model, GlmModel) and model.needs_spread:
            spread = model.spread(design, slopes[:, 0], weights)
            sums["spread"] = np.append(packed(spread.matrix), spread.pearson)
        return BlockSums(losses, sums, self.confusion(examples, scores))

    def shown(self, sums: Sums) -> Sums:
        if self.withheld is None:
            return sums
        is_summed = packed(np.outer(self.is_free, 1.0 * self.is_free))
        return {**super().shown(sums), "hessian": sums["hessian"] * is_summed}

    def _derivatives(self, update: Update) -> tuple[Floats, Floats]:
        gradient = self.solution(update.sums["gradient"])
        return gradient, unpacked(update.sums["hessian"], len(gradient))[0]

    def is_possible(self, update: Update) -> bool:
        gradient, hessian = self._derivatives(update)
        diagonal, loss = np.diag(hessian), update.risk.estimate * update.count
        sizes = np.sqrt(diagonal.clip(1e-30))
        if not at_most(-np.linalg.eigvalsh(hessian / sizes / sizes[:, None])[0], 0):
            return False
        if self._loss != "squared_error" or self._is_weighted:
            return True
        is_counted = at_most(abs(diagonal[0] / 2 - update.count), 0)
        return is_counted and at_most((gradient**2).sum(axis=1), 2 * diagonal * loss)

    def _newton_step(self, update: Update) -> tuple[Floats, float]:
        """Return the move to the lowest point of the quadratic with the penalty, and the fall."""
        start, (gradient, hessian) = self.parameters(), self._derivatives(update)
        penalties = self.model.penalties(update.count)
        move = quadratic_step(hessian, gradient, self.solution(start), *penalties)
        before, after = (self.penalty(each, update.count) for each in (start, start + move.ravel()))
        fall = -float((move * (gradient + hessian @ move / 2)).sum()) / update.count
        return move, fall + before - after

    def _is_negligible(self, update: Update, gain: float) -> bool:
        if self._loss != "squared_error":
            has_scale = self._is_weighted or self._loss == "gamma_deviance"
            dispersion = max(update.risk.estimate, 1e-16) if has_scale else 1
            return 2 * gain * update.count < TOLERANCE**2 * dispersion
        # A perfect fit has no standard error, and leaves only rounding to be fitted.
        variance = max(update.risk.estimate, 1e-16 * float(self.model.unit[-1]) ** 2)
        return gain * update.count < TOLERANCE**2 * variance

    def is_stationary(self, update: Update) -> bool:
        return self._is_negligible(update, self._newton_step(update)[1])

    def step(self, sketch: Sketch, update: Update, damping: float) -> Step:
        start, (move, gain) = self.parameters(), self._newton_step(update)
        hessian, is_quadratic = self._derivatives(update)[1], self._loss == "squared_error"
        if self._is_negligible(update, gain):
            return Step(self.model, start, gain, negligible=True)
        # A rejected step shows that the coreset misleads, and Newton's own needs none of it.
        is_misled = self.model.refinement and self.model.refinement.rejected
        if self._loss in ("logistic", "poisson_deviance") and not is_misled:
            move, hessian = self._bent(sketch, move[:, 0], hessian)
        model = self._fitted(start + move.ravel(), hessian, update, gain)
        return Step(model, start, gain, safe=is_quadratic)

    def _fitted(self, parameters: Floats, hessian: Floats, update: Update, gain: float) -> Any:
        return self.at(parameters)

    def _bent(self, sketch: Sketch, move: Floats, hessian: Floats) -> tuple[Floats, Floats]:
        """Return Newton's move as the coreset bends it, and an estimate of the Hessian after it."""
        loss, start = self._loss, self.parameters()
        examples, weights = self.model.coreset_examples(sketch)
        by_class = self.model.example_weights(examples)
        design = self.model.design(examples.inputs)
        typical = weights @ design / weights.sum()
        typical[1:][np.isin(design[:, 1:], (0, 1)).all(axis=0)] = 0
        offset = np.broadcast_to(self.model.offsets(examples.inputs), len(design))
        offset = np.append(offset, [np.average(offset, weights=weights)] * len(start))
        design = np.vstack([design, typical, typical + np.eye(len(start))[1:]]) * self.is_free
        each = np.ones(len(weights)) if by_class is None else by_class
        weights = np.append(weights * each, [PSEUDO_ROW * each.mean()] * len(start))
        scores = (design @ start + offset)[:, None]
        means, before = means_of(loss, scores), curvatures(loss, scores)
        wanted = means + (design @ move)[:, None] * (before if loss == "logistic" else means)
        highest = 1 - LEAST_SHARE * (1 - means) if loss == "logistic" else None
        wanted = wanted.clip(LEAST_SHARE * means, highest)
        first = gram_of(design, weights * before[:, 0])
        ridge = 1e-8 * np.diag(first) + 1e-12
        end, second = newton_fit(
            loss, design, wanted, weights, ridge, start, start + move, offset=offset
        )
        # The change of basis that takes the coreset's Hessian to its new one, applied to the true.
        old, new = (np.linalg.cholesky(each + np.diag(ridge)) for each in (first, second))
        change = scipy.linalg.solve_triangular(old.T, new.T).T
        return end - start, change @ hessian @ change.T


class GlmNewton(Newton):
    """It also sets the standard errors, and leaves out terms that the rows show to be collinear."""

    model: GlmModel

    def _reference_of(self, column: Column, rows: Floats, floor: int) -> int:
        """Return the reference level if it has enough rows, and otherwise the first that has."""
        levels, is_enough = self.model.inputs.levels(column), rows >= min(floor, rows.max())
        is_reference = np.array(levels) == self.model.reference.get(column.name)
        return int((is_enough * (1 + is_reference)).argmax())

    def coarsened(self, counts: Sums, floor: int) -> Coarse:
        """Give a term to just the levels that have enough rows, whichever the sketch showed."""
        model, rows = self.model, counts["levels"]
        inputs, reference = model.inputs, {}
        thin = self.thin_terms(counts, floor)
        has_term = ((rows > 0) | np.isin(np.arange(len(rows)), inputs.measured)) & ~thin
        slopes, offset = self.slopes()
        for column in inputs.categories:
            span = inputs.spans[column.name]
            base = self._reference_of(column, rows[span], floor)
            reference[column.name] = inputs.levels(column)[base]
            has_term[span.start + base] = False
            offset = offset + slopes[span.start + base]
            slopes[span] -= slopes[span.start + base].copy()
        # Until a pass has shown it, only the sketch says that terms are collinear.
        aliased = model.aliased if model.refinement else {}
        has_term &= ~np.isin(inputs.names, list(aliased))
        names = np.array(inputs.names)
        if (terms := names[has_term].tolist()) != model.terms or reference != model.reference:
            intercept = float(offset[0] + inputs.centre[~has_term] @ slopes[~has_term, 0])
            fields = with_terms(terms, slopes[has_term, 0])
            model = model.copy_with(
                **fields, intercept=intercept, reference=reference, aliased=aliased
            )
        return Coarse(model, {}, Withheld(floor=floor, terms=names[thin].tolist()))

    def _independent(self, update: Update) -> tuple[GlmNewton, Update]:
        """Return the same fit and sums, without any term that is a combination of others."""
        gradient, hessian = self._derivatives(update)
        kept, aliases = independent_terms(hessian)
        if kept.all() or not kept[0]:
            return self, update
        narrow = hessian[np.ix_(kept, kept)]
        # The other terms take over the scores of those that go.
        pull, none = (hessian @ self.parameters())[kept, None], np.zeros(len(narrow))
        solution = quadratic_step(narrow, -pull, 0 * pull, none, none)
        model = self.model.without(aliases).with_solution(solution)
        sums = {"gradient": gradient[kept].ravel(), "hessian": packed(narrow)}
        if spread := self._spread(update):
            sums["spread"] = np.append(packed(spread.matrix[np.ix_(kept, kept)]), spread.pearson)
        return type(self)(model, self.withheld), replace(update, sums=sums)

    def _spread(self, update: Update) -> Spread | None:
        if (sums := update.sums.get("spread")) is None:
            return None
        return Spread(unpacked(sums[:-1], len(self.is_free))[0], float(sums[-1]))

    def shown(self, sums: Sums) -> Sums:
        return sums  # A thin term is no longer in the model.

    def is_stationary(self, update: Update) -> bool:
        return Newton.is_stationary(*self._independent(update))

    def step(self, sketch: Sketch, update: Update, damping: float) -> Step:
        method, update = self._independent(update)
        return Newton.step(method, sketch, update, damping)

    def _fitted(self, parameters: Floats, hessian: Floats, update: Update, gain: float) -> GlmModel:
        loss = (update.risk.estimate - gain) * update.count
        errors = "exact" if self._loss == "squared_error" and not self.model.robust else "step"
        fit = parameters, hessian, loss, update.count, self._spread(update)
        return self.model.with_fit(*fit, errors=errors)

    def settled(self, sketch: Sketch, update: Update) -> GlmModel:
        method, update = self._independent(update)
        model = method._fitted(method.parameters(), method._derivatives(update)[1], update, 0)
        return model.copy_with(errors="exact" if method.is_stationary(update) else "step")

    def warnings(self, sketch: Sketch, update: Update) -> list[str]:
        method, update = self._independent(update)
        model, hessian = method.model, method._derivatives(update)[1]
        separation = model.separation_warnings(hessian, model.gram_from(sketch), update.count)
        return [*model.collinearity_warnings(), *separation]
