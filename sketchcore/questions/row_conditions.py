"""A condition, written as in a query's WHERE, that is tested on rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.errors import TaskError
from sketchcore.questions.conditions import (
    YES,
    PairTest,
    Test,
    ValueTest,
    columns_in,
    compare_ranges,
    evaluate,
    tests_in,
)
from sketchcore.questions.expressions import Scope
from sketchcore.questions.sql import parse
from sketchcore.sketching import Column, recode
from sketchcore.tables import Block


class RowCondition:
    """A condition on some columns. It is parsed, and never run as it is."""

    def __init__(self, text: str, columns: Sequence[Column]) -> None:
        self._columns = columns
        query = parse(f"SELECT count(*) WHERE {text}", scope := Scope(columns))
        if not all(isinstance(test, ValueTest | PairTest) for test in tests_in(query.where)):
            raise TaskError("A condition compares columns with constants, or with each other.")
        if query.keys or query.having or query.order or query.rows != slice(0, None):
            raise TaskError("A condition has no GROUP BY, ORDER BY or LIMIT. Leave them out.")
        for at, label in query.unknown_levels:
            levels = ", ".join((columns[at].levels or ())[:20])
            raise TaskError(
                f'"{label}" is not a level of "{columns[at].name}", which has: {levels}.'
            )
        self._holds = query.where
        # Where a null leaves SQL undecided, neither this nor the condition holds.
        self._fails = parse(f"SELECT count(*) WHERE NOT ({text.rstrip('; ')}\n)", scope).where
        read = columns_in(self._holds) | columns_in(self._fails)
        self.named_columns = [columns[at] for at in sorted(read)]
        if not (columns_in(self._holds) and columns_in(self._fails)):
            raise TaskError("The condition has one outcome whatever a row holds. Choose another.")

    def truth(self, block: Block) -> Integers:
        """Return 1 where it holds, 0 where it fails, and −1 where SQL would give null.

        The block holds the condition's columns, with the numbers in their order.
        """
        holds, fails = (
            np.broadcast_to(evaluate(condition, partial(self._test, block)) == YES, len(block))
            for condition in (self._holds, self._fails)
        )
        return np.select([holds, fails], [1, 0], -1)

    def _test(self, block: Block, test: Test) -> Integers:
        if isinstance(test, PairTest):
            first, second = self._values(block, test.first), self._values(block, test.second)
            return compare_ranges(test, (first, first), (second, second))
        assert isinstance(test, ValueTest)
        column = self._columns[test.column]
        if column.levels is None:
            return np.array(test.truth)[test.locate(self._values(block, test.column))]
        return np.array(test.truth)[recode(block.labels[column.name], column.levels)]

    def _values(self, block: Block, at: int) -> Floats:
        """Return a number's values. As in a sketch, an infinite one counts as missing."""
        place = sum(column.levels is None for column in self._columns[:at])
        values = block.numbers[:, place].astype(np.float64)
        return np.where(np.isfinite(values), values, np.nan)
