"""What the methods for models that predict share: their counts, and the merging of thin terms."""

from __future__ import annotations

from functools import cached_property
from typing import TypeVar

import numpy as np

from sketchcore.arrays import Flags, Floats
from sketchcore.evaluation import Confusion
from sketchcore.refinement.levels import count_levels, is_thin, thin_numbers
from sketchcore.refinement.method import Coarse, Method, Withheld
from sketchcore.refinement.updates import Sums
from sketchcore.tables import Block
from sketchcore.tasks import Examples, LinearPredictor, SupervisedModel

S = TypeVar("S", bound=SupervisedModel)
L = TypeVar("L", bound=LinearPredictor)


class Predictor(Method[S]):
    def confusion(self, examples: Examples, scores: Floats) -> Confusion | None:
        if self.model.labelling is None or examples.codes is None:
            return None
        return self.model.labelling.confusion(examples.codes, scores, None)

    def count_block(self, block: Block, weights: Floats) -> Sums:
        examples, classes = self.model.examples(block), self.model.labelling
        scored = weights[examples.scored]
        counts = {"rows": np.array([scored.sum(), weights.sum()])}
        if classes and examples.codes is not None:
            counts["classes"] = np.bincount(examples.codes, scored, len(classes.names))
        levels = count_levels(self.model, block, weights * examples.scored)
        return {**counts, **levels, **self.count_parts(examples.inputs, scored)}

    def thin_outcome(self, counts: Sums, floor: int) -> str | None:
        model = self.model
        if model.labelling:
            thin = np.array(model.labelling.names)[is_thin(counts["classes"], floor)]
            return f'The class "{thin[0]}"' if len(thin) else None
        thin = np.array(model.targets)[thin_numbers(counts, floor)[len(model.inputs.numbers) :]]
        return f'"{thin[0]}", apart from its usual value,' if len(thin) else None


class Weighted(Predictor[S]):
    """For a model that begins with inputs @ slopes + offset.

    A thin level is scored as its column's *base*, the commonest. Both have a slope of 0, and
    neither has sums: with the base's, the thin level's would be what is left of the constant's.
    """

    def slopes(self) -> tuple[Floats, Floats]:
        """Return the slopes, coordinates x outputs, and the offset."""
        raise NotImplementedError

    def with_slopes(self, slopes: Floats, offset: Floats) -> S:
        raise NotImplementedError

    @cached_property
    def is_summed(self) -> Flags:
        """Which coordinates of the inputs have sums."""
        names = (*self.withheld.terms, *self.withheld.bases) if self.withheld else ()
        return ~np.isin(self.model.inputs.names, names)

    def thin_terms(self, counts: Sums, floor: int) -> Flags:
        inputs, rows = self.model.inputs, counts["levels"]
        thin = is_thin(rows, floor)
        for column, is_rare in zip(inputs.numbers, thin_numbers(counts, floor), strict=False):
            span = inputs.spans[column.name]
            thin[span] |= is_thin(counts["rows"][0] - rows[span], floor)
            thin[span.start] = is_rare
        return thin

    def coarsened(self, counts: Sums, floor: int) -> Coarse:
        inputs, thin, before = self.model.inputs, self.thin_terms(counts, floor), self.slopes()
        slopes, offset, bases = before[0].copy(), before[1].copy(), []
        for column in inputs.categories:
            span = inputs.spans[column.name]
            if thin[span].any():
                bases.append(base := span.start + int(counts["levels"][span].argmax()))
                offset += slopes[base]
                slopes[span] -= slopes[base].copy()
        offset += inputs.centre[thin] @ slopes[thin]
        slopes[thin] = 0
        model = (
            self.model if np.array_equal(slopes, before[0]) else self.with_slopes(slopes, offset)
        )
        names = np.array(inputs.names)
        withheld = Withheld(floor=floor, terms=names[thin].tolist(), bases=names[bases].tolist())
        return Coarse(model, {}, withheld)


class Linear(Weighted[L]):
    """The parameters are the solution, (1 + terms) x outputs, in the design's units."""

    passes = 30

    @cached_property
    def is_free(self) -> Flags:
        """Which columns of the design have sums, and so can move."""
        return np.append(True, self.is_summed[self.model.term_positions])

    def shown(self, sums: Sums) -> Sums:
        return (
            {"gradient": (self.solution(sums["gradient"]) * self.is_free[:, None]).ravel()}
            if self.withheld
            else sums
        )

    def solution(self, parameters: Floats) -> Floats:
        return parameters.reshape(len(self.is_free), -1)

    def parameters(self) -> Floats:
        return self.model.solution.ravel()

    def at(self, parameters: Floats) -> L:
        return self.model.with_solution(self.solution(parameters) * self.is_free[:, None])

    def penalty(self, parameters: Floats, rows: int) -> float:
        return self.model.penalty(parameters, rows)

    def slopes(self) -> tuple[Floats, Floats]:
        model, offset = self.model, np.atleast_1d(self.model.intercept)
        slopes = np.zeros((len(model.inputs.names), len(offset)))
        slopes[model.term_positions] = np.atleast_2d(model.coef).T
        return slopes, offset

    def with_slopes(self, slopes: Floats, offset: Floats) -> L:
        coef, intercept = self.model.coef, self.model.intercept
        return self.model.copy_with(
            coef=slopes.T.reshape(coef.shape), intercept=offset.reshape(np.shape(intercept))
        )
