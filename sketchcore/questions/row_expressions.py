"""An expression, written as in a query's GROUP BY, that is evaluated on rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from sketchcore.arrays import Floats
from sketchcore.errors import TaskError
from sketchcore.questions import engine
from sketchcore.questions.constants import level_type
from sketchcore.questions.expressions import Scope, columns_of
from sketchcore.questions.sql import parse
from sketchcore.sketching import OTHER, Column, recode
from sketchcore.tables import Block, Labels, matches


class RowExpression:
    """An expression of some columns. The engine is given only SQL made from its checked `tree`.

    In the tree, the columns are c0, c1, ... A block holds them all, with the numbers in order.
    """

    def __init__(self, text: str, columns: Sequence[Column]) -> None:
        self.written, self._scope = text, Scope(columns)
        names = [column.name for column in columns]
        if len(found := matches(text, names)) == 1:  # A name alone needs no quotes.
            self.tree = exp.column(f"c{names.index(found[0])}")
        else:
            query = parse(f"SELECT count(*) GROUP BY ({text}\n)", self._scope)
            if len(query.keys) != 1 or query.having or query.order or query.rows != slice(0, None):
                raise TaskError(f"`{text}` is not one expression.")
            self.tree = query.keys[0]
        self._read = columns_of(self.tree)
        if not self._read:
            raise TaskError(f"`{text}` is a constant. Write an expression of the columns.")
        self.column = columns[self._read[0]] if isinstance(self.tree, exp.Column) else None
        # hour(t) reads the sketched hour, but names t.
        named = {name for at in self._read for name in (names[at], columns[at].source)}
        self.named_columns = [column for column in columns if column.name in named]
        self._text = engine.text_of(self.tree)
        self._steps = [
            engine.text_of(node)
            for node in self.tree.find_all(exp.Condition)
            if columns_of(node) and not isinstance(node, exp.Column | exp.Paren)
        ]

    @property
    def type(self) -> pa.DataType:
        return self._scope.type_of(self.tree)

    def numbers(self, block: Block, part: Any = None) -> Floats:
        """Return each row's value, or that of a part of the tree; NaN if null or infinite."""
        if self.column and self.column.levels is None:
            return self._numbers_at(block, self._read[0])
        text = self._text if part is None else engine.text_of(part)
        return self._as_numbers([f"CAST({text} AS DOUBLE)"], block)[0]

    def labels(self, block: Block) -> Labels:
        """Return each row's value as text."""
        if self.column and self.column.levels is not None:
            return block.labels[self.column.name]
        coded = self._evaluated([f"CAST({self._text} AS TEXT)"], block)[0].dictionary_encode()
        return Labels(coded.indices.fill_null(-1).to_numpy(), tuple(coded.dictionary.to_pylist()))

    def steps(self, block: Block) -> list[Floats]:
        """Return the numeric value of each operation in it, with 1 for true."""
        texts = [f"TRY(TRY_CAST({step} AS DOUBLE))" for step in self._steps]
        return self._as_numbers(texts, block) if texts else []

    def _numbers_at(self, block: Block, at: int) -> Floats:
        place = sum(column.levels is None for column in self._scope.columns[:at])
        return _finite(block.numbers[:, place].astype(np.float64))

    def _as_numbers(self, texts: Sequence[str], block: Block) -> list[Floats]:
        arrays = self._evaluated(texts, block)
        return [_finite(each.to_numpy(zero_copy_only=False)) for each in arrays]

    def _evaluated(self, texts: Sequence[str], block: Block) -> list[pa.Array]:
        """As in the sketch, a category holds only its levels: other values cannot be told apart."""
        table, is_known = {}, np.ones(len(block), bool)
        for at in self._read:
            column = self._scope.columns[at]
            if column.levels is None:
                table[at] = self._scope.array(at, self._numbers_at(block, at))
                continue
            values, marks = self._scope.levels(at)
            codes = recode(block.labels[column.name], column.levels) % len(values)
            if level_type(column) == "text":
                values = pa.array([*column.levels, OTHER, None], pa.string())
            else:
                is_known &= marks[codes] == 0
            table[at] = values.take(codes)
        result = self._scope.evaluate(texts, table)
        return [pc.if_else(is_known, each.combine_chunks(), None) for each in result.columns]


def _finite(values: Floats) -> Floats:
    return np.where(np.isfinite(values), values, np.nan)
