"""Aggregates of a query. Where the argument is linear in each of a few cases, its sum is theirs."""

from __future__ import annotations

from collections import Counter
from typing import Any

import pyarrow as pa
from sqlglot import exp

from sketchcore.errors import Option, TaskError
from sketchcore.questions.conditions import (
    ALWAYS,
    Condition,
    RowTest,
    all_of,
    any_of,
    complement,
    is_present,
)
from sketchcore.questions.expressions import columns_of, expression_of, plain
from sketchcore.questions.limits import Aggregate, Arguments, Case
from sketchcore.questions.predicates import Predicates, position
from sketchcore.questions.syntax import AGGREGATES, bare, refuse_node, require_only

MAX_CASES = 64
_SHARES = {"min": 0.0, "median": 0.5, "max": 1.0}

# Each column's coefficient, with the constant under None.
Linear = dict[int | None, float]


def is_number(of_type: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(of_type) for test in tests)


class Aggregates:
    def __init__(self, predicates: Predicates) -> None:
        self._predicates, self._scope = predicates, predicates.scope
        self._columns = predicates.scope.columns

    def read(self, node: Any) -> tuple[Aggregate, Any]:
        """Return an aggregate, and the expression whose distinct values it counts, if it does."""
        where: Condition = ALWAYS
        if isinstance(node, exp.Filter):
            node, where = node.this, self._predicates.condition(node.expression.this)
        if isinstance(node, exp.WithinGroup):
            node = self._ordered(node)
        if type(node) not in AGGREGATES:
            refuse_node(node)
        function, first = AGGREGATES[type(node)], node.this
        second = node.args.get("quantile") or node.args.get("expression")
        require_only(node, "this", "expression", "quantile", "big_int", "null_on_zero_variance")
        if isinstance(first, exp.Distinct):
            return Aggregate("distinct", (), where=where), first.expressions[0]
        if first is None and function != "count":
            raise TaskError(f"{function} takes a column, as in {function}(x).")
        if isinstance(node, exp.ApproxDistinct):
            return Aggregate("distinct", (), where=where), first
        if isinstance(node, exp.CountIf):
            sides = (first, 1), (exp.not_(first), 0)  # It is null if the condition always is.
            ifs = [exp.If(this=test.copy(), true=exp.Literal.number(n)) for test, n in sides]
            function, first = "sum", exp.Case(ifs=ifs)
        if function == "count":
            if first is None or isinstance(first, exp.Star | exp.Literal):
                return Aggregate("count", (), where=where), None
            if (at := position(first)) is not None:
                return Aggregate("count", (at,), where=where), None
            return Aggregate("count", (), where=all_of([where, self._presence(first)])), None
        if function == "corr" and second is None:
            raise TaskError("corr takes two columns, as in corr(x, y).")
        operands = [first, second] if function == "corr" else [first]
        share = self._share(second) if function == "quantile" else _SHARES.get(function)
        columns = tuple(at for at in map(position, operands) if at is not None)
        for at in columns:
            self._require_number(at, function)
        if len(columns) == len(operands):
            return Aggregate(function, columns, share, where), None
        for operand in operands:
            self._require_numbers(operand, function)
        cases, absent = self._cases(first, ALWAYS) if len(operands) == 1 else (None, [])
        present = map(self._presence, operands) if cases is None else [complement(any_of(absent))]
        formula = Arguments(tuple(map(expression_of, operands)), cases)
        return Aggregate(function, (), share, all_of([where, *present]), formula), None

    def _ordered(self, node: Any) -> Any:
        """Respell percentile_cont(share) WITHIN GROUP (ORDER BY x)."""
        function, order = node.this, node.expression.expressions
        if not isinstance(function, exp.PercentileCont) or function.expression or len(order) > 1:
            refuse_node(node)
        share = self._share(function.this)
        share = 1 - share if order[0].args.get("desc") else share
        return exp.Quantile(this=order[0].this, quantile=exp.Literal.number(share))

    def _share(self, node: Any) -> float:
        number = None if node is None or columns_of(node) else self._predicates.constant(node)
        if not isinstance(number, int | float) or not 0 <= number <= 1:
            raise TaskError("quantile takes a column and a share from 0 to 1: quantile(x, 0.9).")
        return float(number)

    def _require_number(self, at: int, function: str) -> None:
        column = self._columns[at]
        if column.levels is not None:
            raise TaskError(
                f'"{column.name}" is a category, and {function} needs a number. Use it in count, '
                "CASE, WHERE or GROUP BY. Text is sketched as a number if it is named in ",
                Option("columns"),
                ".",
            )
        if function in ("sum", "stddev", "corr") and column.is_time:
            raise TaskError(f'"{column.name}" holds times, and {function} needs a number.')

    def _require_numbers(self, node: Any, function: str) -> None:
        if not is_number(self._scope.type_of(node)):
            raise TaskError(
                f"{function} takes a column, or an expression whose values are numbers."
            )

    def _presence(self, node: Any) -> Condition:
        cases, absent = self._cases(node, ALWAYS)
        if cases is not None:
            return complement(any_of(absent))
        is_null = exp.Is(this=exp.Paren(this=node.copy()), expression=exp.Null())
        return RowTest(expression_of(is_null), False)

    def _cases(
        self, node: Any, given: Condition
    ) -> tuple[tuple[Case, ...] | None, list[Condition]]:
        """Split some rows by an expression's linear form in them, and where it is null."""
        node = bare(node)
        if (linear := self._linear(node)) is not None:
            terms = tuple((at, each) for at, each in linear.items() if at is not None)
            present = all_of(is_present(at) for at, _ in terms)
            case = Case(all_of([given, present]), linear.get(None, 0.0), terms)
            return (case,), [all_of([given, complement(present)])]
        if isinstance(node, exp.Null):
            return (), [given]
        if isinstance(node, exp.If):
            node = exp.Case(ifs=[node.copy()], default=node.args.get("false"))
        if isinstance(node, exp.Case) and node.this is None:
            return self._branches(node, given)
        outcomes = self._scope.outcomes(node)
        if outcomes is None or len(outcomes.values) > MAX_CASES:
            return None, []
        cases, absent = [], []
        for code, value in enumerate(map(plain, outcomes.values.to_pylist())):
            rows = all_of([given, outcomes.condition([code])])
            if value is None:
                absent.append(rows)
            else:
                cases.append(Case(rows, float(value) if isinstance(value, int | float) else 0, ()))
        # Rows whose value is not known may be in any case, or have a value that is in none.
        unknown = all_of([given, outcomes.unknown])
        return (*cases, Case(unknown, None, ())), [*absent, all_of([given, outcomes.condition([])])]

    def _branches(
        self, node: Any, rest: Condition
    ) -> tuple[tuple[Case, ...] | None, list[Condition]]:
        cases, absent = list[Case](), list[Condition]()
        for branch in [*node.args["ifs"], None]:
            holds = self._predicates.condition(branch.this) if branch else ALWAYS
            value = branch.args["true"] if branch else node.args.get("default") or exp.Null()
            own, nulls = self._cases(value, all_of([rest, holds]))
            if own is None:
                return None, []
            cases, absent = [*cases, *own], [*absent, *nulls]
            rest = all_of([rest, complement(holds)])
        return tuple(cases), absent

    def _linear(self, node: Any) -> Linear | None:
        node = bare(node)
        if (at := position(node)) is not None:
            column = self._columns[at]
            return {at: 1.0} if column.levels is None and not column.is_time else None
        if not columns_of(node):
            value = self._predicates.constant(node)
            return {None: float(value)} if isinstance(value, int | float) else None
        if isinstance(node, exp.Neg):
            return _scaled(self._linear(node.this), -1)
        if isinstance(node, exp.Cast) and node.to.this.name == "DOUBLE":
            return self._linear(node.this)
        if not isinstance(node, exp.Add | exp.Sub | exp.Mul | exp.Div):
            return None
        left, right = self._linear(node.this), self._linear(node.expression)
        if left is None or right is None:
            return None
        if isinstance(node, exp.Add | exp.Sub):
            total = Counter(left)
            total.update(_scaled(right, -1 if isinstance(node, exp.Sub) else 1))
            return dict(total)
        if isinstance(node, exp.Div):
            return _scaled(left, 1 / right[None]) if set(right) == {None} and right[None] else None
        if set(left) == {None}:
            left, right = right, left
        return _scaled(left, right[None]) if set(right) == {None} else None


def _scaled(linear: Linear | None, factor: float) -> Linear | None:
    return linear and {at: each * factor for at, each in linear.items()}
