"""Turns the conditions in a query into tests on columns."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np
from sqlglot import exp

from sketchcore.errors import TaskError
from sketchcore.questions import engine
from sketchcore.questions.conditions import (
    MAYBE,
    NEVER,
    NO,
    YES,
    Condition,
    PairTest,
    RowTest,
    ValueTest,
    all_of,
    any_of,
    complement,
    is_present,
)
from sketchcore.questions.constants import (
    Constant,
    compared_with_levels,
    compared_with_number,
    level_type,
)
from sketchcore.questions.expressions import Scope, columns_of, expression_of, plain
from sketchcore.questions.syntax import bare, require_only
from sketchcore.sketching import MISSING, OTHER
from sketchcore.tables import LabelType, Value, label_value, spelled

MAX_TESTS = 64

# Whether each comparison holds where its left side is less than, equal to and above its right.
_COMPARISONS: dict[type[Any], tuple[bool, ...]] = {
    exp.LT: (True, False, False),
    exp.LTE: (True, True, False),
    exp.EQ: (False, True, False),
    exp.NEQ: (True, False, True),
    exp.GTE: (False, True, True),
    exp.GT: (False, False, True),
}
_TIME_TYPES: dict[str, LabelType] = {
    "DATE": "date",
    "TIME": "time",
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMPNTZ", "TIMESTAMPTZ"), "timestamp"),
}


def position(node: Any) -> int | None:
    """Return the place of the column that an expression is, if it is just one."""
    return columns_of(node)[0] if isinstance(bare(node), exp.Column) else None


def _truths(holds: Sequence[bool]) -> tuple[int, ...]:
    return tuple(YES if each else NO for each in holds)


class Predicates:
    """Reads conditions. A column's comparison with constants needs no engine."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self._columns = scope, scope.columns
        self.unknown_levels: dict[tuple[int, str], None] = {}
        self._tests = 0

    def constant(self, node: Any) -> Constant:
        node = bare(node)
        if isinstance(node, exp.Null | exp.Boolean):
            return None if isinstance(node, exp.Null) else bool(node.this)
        if isinstance(node, exp.Neg) and isinstance(
            number := self.constant(node.this), int | float
        ):
            return -number
        of_type: LabelType = "number"
        if type(node) is exp.Cast and node.to.this.name in _TIME_TYPES and node.this.is_string:
            node, of_type = node.this, _TIME_TYPES[node.to.this.name]
        elif not isinstance(node, exp.Literal):
            found: Constant = plain(self.scope.evaluate([engine.text_of(node)], {})[0][0].as_py())
            return found
        elif node.is_string:
            return str(node.this)
        value = label_value(node.this, of_type)
        if value is None and of_type == "number":
            with contextlib.suppress(ValueError):
                value = float(node.this)
        if value is None or value == math.inf:
            wanted = "finite number" if of_type == "number" else f"{of_type} in ISO 8601"
            raise TaskError(f"{node.this[:40]} is not a {wanted}.")
        return value.date() if of_type == "date" and isinstance(value, datetime) else value

    def condition(self, node: Any, wanted: bool = True) -> Condition:
        """Return the rows where SQL finds an expression true, or false. It may be neither."""
        node = bare(node)
        if isinstance(node, exp.Not):
            return self.condition(node.this, not wanted)
        if isinstance(node, exp.And | exp.Or):
            join = all_of if isinstance(node, exp.And) == wanted else any_of
            return join([self.condition(part, wanted) for part in node.flatten(unnest=False)])
        self._tests += 1
        if self._tests > MAX_TESTS:
            raise TaskError(
                f"The query has more than {MAX_TESTS} conditions. IN takes many values."
            )
        if (simple := self._simple(node, wanted)) is not None:
            return simple
        is_wanted = exp.Is(this=exp.Paren(this=node.copy()), expression=exp.Boolean(this=wanted))
        if (outcomes := self.scope.outcomes(is_wanted)) is None:
            return RowTest(expression_of(is_wanted), True)
        return outcomes.condition(np.flatnonzero(outcomes.values.to_pylist()).tolist())

    def _simple(self, node: Any, wanted: bool) -> Condition | None:
        if (at := position(node)) is not None:
            if not self._columns[at].levels or level_type(self._columns[at]) != "boolean":
                name = self._columns[at].name
                raise TaskError(f'"{name}" does not hold true and false. Compare it with a value.')
            return self._membership(at, [True], wanted)
        if type(node) in _COMPARISONS:
            return self._comparison(type(node), node.this, node.expression, wanted)
        if not isinstance(node, exp.Between | exp.In | exp.Is):
            return None
        if (at := position(node.this)) is None or len(list(node.find_all(exp.Column))) > 1:
            return None
        if isinstance(node, exp.Between):
            require_only(node, "this", "low", "high")
            sides = (exp.GTE, node.args["low"]), (exp.LTE, node.args["high"])
            ends = [self._comparison(kind, node.this, end, wanted) or NEVER for kind, end in sides]
            return all_of(ends) if wanted else any_of(ends)
        if isinstance(node, exp.In):
            require_only(node, "this", "expressions")
            return self._membership(at, list(map(self.constant, node.expressions)), wanted)
        if not isinstance(node.expression, exp.Null):
            return None
        present = is_present(at, self._columns[at].levels)
        return present if wanted == bool(node.args.get("negate")) else complement(present)

    def _comparison(self, kind: type[Any], left: Any, right: Any, wanted: bool) -> Condition | None:
        holds = [each == wanted for each in _COMPARISONS[kind]]
        if position(left) is None:
            left, right, holds = right, left, holds[::-1]
        if (at := position(left)) is None:
            return None
        column = self._columns[at]
        if (other := position(right)) == at:
            return is_present(at, column.levels) if holds[1] else NEVER
        if other is not None:
            # Seconds compare only if they are on one clock.
            forms = {c.is_time and c.time and c.time.kind for c in (column, self._columns[other])}
            is_pair = column.levels is self._columns[other].levels is None and len(forms) == 1
            return PairTest(at, other, (*_truths(holds), NO)) if is_pair else None
        if columns_of(right):
            return None
        value = self.constant(right)
        if holds[0] == holds[2]:
            return self._membership(at, [value], holds[1])
        if value is None:
            return NEVER
        if column.levels is None:
            return ValueTest(at, (*_truths(holds), NO), (self._number(at, value),))
        ranks, own = compared_with_levels(column, value)
        truths = [each is not None and holds[(each >= own) + (each > own)] for each in ranks]
        return ValueTest(at, (*_truths(truths), MAYBE, NO))

    def _membership(self, at: int, values: list[Constant], wanted: bool) -> Condition:
        column, known = self._columns[at], [each for each in values if each is not None]
        if not wanted and len(known) < len(values):
            return NEVER  # No value is known to differ from a null.
        inside, outside = (YES, NO) if wanted else (NO, YES)
        if column.levels is None:
            points = sorted({self._number(at, value) for value in known})
            return ValueTest(at, (outside, *(inside, outside) * len(points), NO), tuple(points))
        named, other = set(), inside if OTHER in known else outside
        for value in (value for value in known if value != OTHER):
            ranks, wanted_rank = compared_with_levels(column, value)
            found = {place for place, each in enumerate(ranks) if each == wanted_rank}
            named |= found
            if not found:
                self.unknown_levels[at, spelled(value)] = None
            # Among the other values, text may spell the same number in another way.
            may_recur = level_type(column) == "text" and not isinstance(value, str)
            other = MAYBE if (may_recur or not found) and other == outside else other
        truths = [
            NO if level == MISSING else inside if place in named else outside
            for place, level in enumerate(column.levels)
        ]
        return ValueTest(at, (*truths, other, NO))

    def _number(self, at: int, value: Value) -> float:
        number = compared_with_number(self._columns[at], value)
        # Against a float32 column, 3.3 means the float32 that prints so, as in pandas and DuckDB.
        is_single = self.scope.is_single(at) and abs(number) < 1e38
        return float(np.float32(number) if is_single else number)
