"""A GLM with a formula: the terms that only the coreset ruled out, and those with too few rows.

An expression can pick out one row. So before any sum, the pool counts the rows behind every
operation in every expression, behind each term, and behind each difference between terms' cells.
"""

from __future__ import annotations

from functools import cached_property
from itertools import compress

import numpy as np

from sketchcore.arrays import Flags, Floats
from sketchcore.refinement.levels import is_thin, with_terms
from sketchcore.refinement.method import BlockSums, Coarse, Withheld, packed, unpacked
from sketchcore.refinement.newton import GlmNewton
from sketchcore.refinement.updates import Sums, Update
from sketchcore.tables import Block
from sketchcore.tasks import Formula, expression_of, gram_of, independent_terms

# The interaction of a two-by-two table has a quarter of one cell's rows to itself.
OWN_SHARE = 0.2


class FormulaNewton(GlmNewton):
    @cached_property
    def _formula(self) -> Formula:
        assert self.model.formula
        return self.model.formula

    @cached_property
    def is_free(self) -> Flags:
        return np.ones(1 + len(self.model.terms), bool)

    @cached_property
    def _whole(self) -> GlmNewton:
        """The same fit with the terms that are collinear on the coreset, and may not be on rows."""
        model = self.model
        if model.errors != "sketch" or not model.aliased:
            return self
        coef = dict(zip(model.terms, model.coef, strict=True))
        terms = [name for name in self._formula.names if name in coef or name in model.aliased]
        fields = with_terms(terms, np.array([coef.get(name, 0.0) for name in terms]))
        return FormulaNewton(model.copy_with(**fields, aliased={}), self.withheld)

    def sum_block(self, block: Block) -> BlockSums:
        return GlmNewton.sum_block(self._whole, block)

    def is_possible(self, update: Update) -> bool:
        return GlmNewton.is_possible(self._whole, update)

    def _independent(self, update: Update) -> tuple[GlmNewton, Update]:
        return GlmNewton._independent(self._whole, update)

    @cached_property
    def _cells(self) -> dict[str, int]:
        """The first term in each cell."""
        cells = self._formula.cells
        return {cell: cells.index(cell) for cell in cells if cell}

    def _parts(self, block: Block) -> dict[str, list[Floats]]:
        """Return the values of what cannot be left out, each by what an error calls it."""
        formula, columns = self._formula, self.model.inputs.columns
        parts = {
            f"A part of `{text}`": expression_of(text, columns).steps(block)
            for text in formula.expressions
        }
        for each in formula.factors:
            if each.levels and each.reference is not None:
                codes = each.codes(expression_of(each.expression, columns), block)
                name = f'The reference level "{each.reference}" of `{each.expression}`'
                parts[name] = [1.0 * (codes == each.levels.index(each.reference))]
        return parts

    def count_block(self, block: Block, weights: Floats) -> Sums:
        counts, examples = super().count_block(block, weights), self.model.examples(block)
        block, weights = block.take(np.flatnonzero(examples.scored)), weights[examples.scored]

        def unusual(columns: list[Floats]) -> Floats:
            counts = [
                weights @ (np.isfinite(v) & (v != usual)) for v in columns for usual in (0, 1)
            ]
            return np.array(counts)

        cells = self._formula.in_cells(self.model.inputs.columns, block)[:, [*self._cells.values()]]
        return {
            **counts,
            "steps": unusual([values for part in self._parts(block).values() for values in part]),
            "terms": unusual(list(examples.inputs[:, :-2].T)),
            "cells": packed(gram_of(np.column_stack([np.ones(len(block)), cells]), weights)),
        }

    def thin_part(self, counts: Sums, floor: int) -> str | None:
        parts = self._parts(Block.empty(self.model.scoring_request))
        names = [name for name, part in parts.items() for _ in range(2 * len(part))]
        return next(compress(names, is_thin(counts["steps"], floor)), None)

    def coarsened(self, counts: Sums, floor: int) -> Coarse:
        model, formula, rows = self.model, self._formula, counts["terms"].reshape(-1, 2)
        gram = unpacked(counts["cells"], 1 + len(self._cells))[0]
        is_slight = independent_terms(gram)[0] & ~independent_terms(gram, OWN_SHARE * floor)[0]
        slight = list(compress(self._cells, is_slight[1:]))
        thin = list(compress(formula.names, np.asarray(is_thin(rows, floor).any(axis=1))))
        thin += [name for name, c in zip(formula.names, formula.cells, strict=True) if c in slight]
        aliased = {} if model.errors == "sketch" else model.aliased
        terms = [name for name in formula.names if name not in thin and name not in aliased]
        frames = {name: frame for name, frame in formula.frames.items() if name not in thin}
        if (terms, aliased, frames) != (model.terms, model.aliased, formula.frames):
            coef = dict(zip(model.terms, model.coef.tolist(), strict=True))
            shift = sum(coef.get(n, 0) * f[0] for n, f in formula.frames.items() if n in thin)
            model = model.copy_with(
                **with_terms(terms, np.array([coef.get(name, 0.0) for name in terms])),
                intercept=model.intercept + shift,
                aliased=aliased,
                formula=formula.copy_with(frames=frames),
            )
        return Coarse(model, {}, Withheld(floor=floor, terms=tuple(dict.fromkeys(thin))))
