"""A GLM's terms, offset and weights as plain data, and their values on rows."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache, reduce
from itertools import pairwise, product
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from sketchcore import questions
from sketchcore.arrays import Floats
from sketchcore.records import Record
from sketchcore.sketching import OTHER, Column, recode
from sketchcore.tables import Block

if TYPE_CHECKING:
    from sketchcore.questions import RowExpression

MAX_TERMS, MAX_PRODUCTS, MAX_FACTORS, MAX_KNOTS = 500, 100, 4, 12
Text = Annotated[str, Field(min_length=1, max_length=300)]


@lru_cache(maxsize=256)
def expression_of(text: str, columns: tuple[Column, ...]) -> RowExpression:
    return questions.RowExpression(text, columns)


class Factor(Record):
    """A number, a natural spline of one if it has `knots`, or a category if it has `levels`."""

    expression: Text = Field(description="A column's name, or an expression in SQL.")
    levels: tuple[str, ...] | None = Field(default=None, min_length=1, max_length=MAX_TERMS)
    reference: str | None = Field(default=None, description="A level that has no term.")
    knots: tuple[float, ...] | None = Field(default=None, min_length=3, max_length=MAX_KNOTS)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.knots and (self.levels or any(a >= b for a, b in pairwise(self.knots))):
            raise ValueError("a spline is of a number, and its knots must rise")
        if self.reference not in (None, *(self.levels or ())):
            raise ValueError("the reference must be among the levels")
        return self

    @property
    def coded_levels(self) -> list[int]:
        """The places of the levels that have a term."""
        return [at for at, level in enumerate(self.levels or ()) if level != self.reference]

    @property
    def names(self) -> list[str]:
        text = self.expression
        if self.knots:
            return [f"spline({text})[{at}]" for at in range(1, len(self.knots))]
        if self.levels is None:
            return [text]
        shown = f"({text})" if set(text) & set("<>='") else text
        return [f"{shown}={self.levels[at]}" for at in self.coded_levels]

    def codes(self, expression: RowExpression, block: Block) -> Floats:
        """Return each row's place among the levels, or NaN if it has none."""
        levels = self.levels or ()
        places = [*range(len(levels)), levels.index(OTHER) if OTHER in levels else np.nan, np.nan]
        return np.asarray(np.array(places)[recode(expression.labels(block), levels)])

    def values(self, expression: RowExpression, block: Block) -> Floats:
        """Return rows x names."""
        if self.levels:
            codes = self.codes(expression, block)[:, None]
            return np.where(np.isnan(codes), np.nan, codes == self.coded_levels)
        numbers = expression.numbers(block)[:, None]
        if not self.knots:
            return numbers
        cubes = (numbers - self.knots).clip(0) ** 3
        return np.hstack([numbers, cubes @ spline_weights(self.knots)])


def spline_weights(knots: Sequence[float]) -> Floats:
    """Return the sums of the cubes (x − knot)₊³ that are linear past the last knot.

    With x itself they span the natural cubic splines (Harrell, Regression Modeling Strategies,
    2015, equation 2.25).
    """
    *inner, before, last = knots
    shares = (last - np.array(inner)) / (last - before)
    return np.asarray(np.vstack([np.eye(len(inner)), -shares, shares - 1]) / (last - knots[0]) ** 2)


class Formula(Record):
    """Products of factors. Each has a term for every way to choose one name from each factor."""

    products: list[Annotated[list[Factor], Field(min_length=1, max_length=MAX_FACTORS)]] = Field(
        min_length=1, max_length=MAX_PRODUCTS
    )
    offset: Text | None = Field(default=None, description="It is added to the score.")
    weights: Text | None = Field(default=None, description="Of each row's loss.")
    frames: dict[str, tuple[float, Annotated[float, Field(ge=1e-300)]]] = Field(
        default={}, description="A rough centre and unit of some terms, in which they are summed."
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        count = sum(math.prod(len(each.names) for each in factors) for factors in self.products)
        if count > MAX_TERMS:
            raise ValueError(f"they have {count:,} coefficients, and the limit is {MAX_TERMS}")
        if len(set(self.names)) < count:
            raise ValueError("two of them have the same name; give each once")
        return self

    @cached_property
    def names(self) -> list[str]:
        return self._joined(lambda factor: factor.names)

    @cached_property
    def cells(self) -> list[str]:
        """For each term, the levels outside which it is 0."""
        return self._joined(lambda each: each.names if each.levels else [""] * len(each.names))

    def _joined(self, parts: Callable[[Factor], list[str]]) -> list[str]:
        choices = (each for factors in self.products for each in product(*map(parts, factors)))
        return [":".join(filter(None, choice)) for choice in choices]

    @property
    def factors(self) -> list[Factor]:
        return list(dict.fromkeys(each for factors in self.products for each in factors))

    @property
    def expressions(self) -> list[str]:
        texts = [*(each.expression for each in self.factors), self.offset, self.weights]
        return list(dict.fromkeys(filter(None, texts)))

    @property
    def description(self) -> str:
        """All that it computes, for a site to agree to."""

        def written(factor: Factor) -> str:
            knots = ", ".join(f"{knot:g}" for knot in factor.knots or ())
            return f"spline({factor.expression}, {knots})" if knots else factor.expression

        terms = [":".join(map(written, factors)) for factors in self.products]
        parts = {"terms": terms, "offset": self.offset, "weights": self.weights}
        return ", ".join(f"{name} {each!r}" for name, each in parts.items() if each)

    def values(self, columns: tuple[Column, ...], block: Block) -> Floats:
        """Return the terms, then the offset and the weight, for each row; NaN for a null."""
        parts = {f: f.values(expression_of(f.expression, columns), block) for f in self.factors}
        others = [
            expression_of(text, columns).numbers(block) if text else np.full(len(block), usual)
            for text, usual in ((self.offset, 0.0), (self.weights, 1.0))
        ]
        return np.column_stack([*self._multiplied(parts), *others])

    def in_cells(self, columns: tuple[Column, ...], block: Block) -> Floats:
        """Return rows x terms: 1 where a row is in the term's cell."""
        parts = {
            each: each.values(expression_of(each.expression, columns), block)
            if each.levels
            else np.ones((len(block), len(each.names)))
            for each in self.factors
        }
        return np.column_stack([*self._multiplied(parts)])

    def _multiplied(self, parts: dict[Factor, Floats]) -> Iterator[Floats]:
        def crossed(left: Floats, right: Floats) -> Floats:
            shape = len(left), left.shape[1] * right.shape[1]
            return (left[:, :, None] * right[:, None]).reshape(shape)

        return (reduce(crossed, map(parts.__getitem__, factors)) for factors in self.products)
