"""A GLM's formula as part of a graph. A truth is 0 or 1."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from sqlglot import exp

from sketchcore.errors import TaskError
from sketchcore.export.graph import Value
from sketchcore.export.onnx_columns import GraphColumns
from sketchcore.questions import RowExpression, columns_of
from sketchcore.tables import Block, Labels
from sketchcore.tasks import Factor, GlmModel, expression_of, spline_weights

_OPERATORS = {name: name.title() for name in ("add", "sub", "mul", "div", "neg", "abs", "pow")}
_OPERATORS |= {name: name.title() for name in ("exp", "sqrt", "floor", "ceil")} | {"ln": "Log"}
_COMPARISONS = {"eq": "Equal", "gt": "Greater", "gte": "GreaterOrEqual"}
_COMPARISONS |= {"lt": "Less", "lte": "LessOrEqual", "neq": "Equal"}
_OTHERS = ("log", "paren", "not", "and", "or", "coalesce", "greatest", "least")


def formula_scores(model: GlmModel, columns: GraphColumns) -> tuple[Value, Value]:
    """Return rows x 1 scores, and which rows have one."""
    formula, terms = model.formula, _Terms(columns)
    assert formula
    factors = {factor: terms.factor(factor) for factor in formula.factors}
    products = []
    for each in formula.products:
        places = np.indices([len(factor.names) for factor in each]).reshape(len(each), -1)
        parts = (factors[factor].take(own) for factor, own in zip(each, places, strict=True))
        products.append(reduce(operator.mul, parts))
    values, weights = columns.graph.side_by_side(products), np.zeros((len(formula.names), 1))
    weights[model.term_positions, 0] = model.coef
    scores = values @ weights + model.intercept
    if formula.offset:
        scores += terms.factor(Factor(expression=formula.offset))
    is_empty = np.isin(formula.names, model.empty_terms).astype(float)
    scorable = scores.take(0).is_finite() & ~(values.apply("Abs") @ is_empty > 0.0)
    for column in model.inputs.categories:
        if column.name in model.scored_categories:
            rules = [*columns.rules(column)[:-1], True]
            scorable &= columns.codes[column.name].looked_up(rules)
    return scores, scorable


class _Terms:
    def __init__(self, columns: GraphColumns) -> None:
        self._columns, self._inputs = columns, columns.encoding.columns

    def factor(self, factor: Factor) -> Value:
        """Return what `Factor.values` does."""
        expression = expression_of(factor.expression, self._inputs)
        if table := self._by_level(expression.tree, lambda rows: factor.values(expression, rows)):
            return table
        value = self._value(expression, expression.tree).value
        for node in (each for each in expression.tree.walk() if each.key == "column"):
            # A rare value of a category of numbers makes the whole expression null.
            if known := self._by_level(
                node, partial(expression.numbers, part=node.is_(exp.null()))
            ):
                value += known * 0.0
        if factor.levels:
            if not {*factor.levels} <= {"false", "true"}:
                raise _refusal(expression, "a category of several columns or of numbers")
            truths = np.array([level == "true" for level in factor.levels], float)
            found = (value := value.as_column()).apply("Equal", truths).cast()
            known = (found.sum().as_column() > 0.0).where(0.0, np.nan)
            return found.take(factor.coded_levels) + known
        value = value.as_column()
        if not factor.knots:
            return value
        cubes = (value - np.array(factor.knots)).apply("Max", 0.0).apply("Pow", 3.0)
        return value.graph.side_by_side([value, cubes @ spline_weights(factor.knots)])

    def _by_level(self, node: Any, evaluate: Callable[[Block], Any]) -> Value | None:
        """Evaluate what reads one category alone on each of its levels, and look rows up there."""
        read = [self._inputs[at] for at in columns_of(node)]
        if len(read) != 1 or (levels := read[0].levels) is None:
            return None
        codes, encoding = np.append(np.arange(len(levels) + 1), -1), self._columns.encoding
        labels = {each.name: Labels(np.full(len(codes), -1), ()) for each in encoding.categories}
        labels[read[0].name] = Labels(codes, (*levels, "\0"))
        rows = Block(np.full((len(codes), len(encoding.numbers)), np.nan), labels)
        return self._columns.codes[read[0].name].looked_up(evaluate(rows))

    def _value(self, expression: RowExpression, node: Any) -> _Sql:
        def of(part: Any) -> _Sql:
            return self._value(expression, part)

        def constant(number: float) -> _Sql:
            return _Sql.plain(self._columns.graph.node("Identity", number))

        if table := self._by_level(node, partial(expression.numbers, part=node)):
            return _Sql.plain(table)
        key = node.key
        if key == "column":
            numbers = self._columns.numbers[self._inputs[columns_of(node)[0]].name]
            return _Sql.plain(numbers.is_finite().where(numbers, np.nan))
        if key == "literal" and node.is_number:
            return constant(float(node.name))
        if key == "is" and node.expression.key == "null":
            return _Sql.plain(of(node.this).is_null.cast())
        if key == "case" and not node.this:
            found = of(default) if (default := node.args.get("default")) else constant(np.nan)
            for branch in node.args["ifs"][::-1]:
                found = _Sql.chosen(of(branch.this).value > 0.0, of(branch.args["true"]), found)
            return found
        if key not in (*_OPERATORS, *_COMPARISONS, *_OTHERS):
            raise _refusal(expression, key.upper())
        return _operation(key, [of(each) for each in node.iter_expressions()])


class _Sql(NamedTuple):
    """A value, which is NaN where it is null. But ln(−1) is a NaN that SQL ranks above all."""

    value: Value
    is_null: Value

    @staticmethod
    def plain(value: Value) -> _Sql:
        return _Sql(value, value.apply("IsNaN"))

    @staticmethod
    def chosen(is_first: Value, a: _Sql, b: _Sql) -> _Sql:
        return _Sql(is_first.where(a.value, b.value), is_first & a.is_null | ~is_first & b.is_null)

    @property
    def rank(self) -> Value:
        return self.value.apply("IsNaN").where(np.inf, self.value)


def _operation(key: str, parts: list[_Sql]) -> _Sql:
    def either(a: _Sql, b: _Sql) -> _Sql:
        is_better = {"greatest": b.rank > a.rank, "least": a.rank > b.rank}.get(key)
        return _Sql.chosen(a.is_null | ~b.is_null & is_better if is_better else a.is_null, b, a)

    if key in ("paren", "coalesce", "greatest", "least"):
        return reduce(either, parts)
    a, b = parts[0].value, parts[-1].value
    if key in ("and", "or"):
        settled = float(key == "or")
        is_settled = a.apply("Equal", settled) | b.apply("Equal", settled)
        return _Sql.plain(is_settled.where(settled, a * b))
    if key in _COMPARISONS:
        truth = parts[0].rank.apply(_COMPARISONS[key], parts[1].rank)
        value = (~truth if key == "neq" else truth).cast()
    elif key == "log":
        value = b.apply("Log") / (a.apply("Log") if len(parts) > 1 else np.log(10))
    else:
        value = 1.0 - a if key == "not" else a.apply(_OPERATORS[key], *[b] * (len(parts) - 1))
    is_null = reduce(operator.or_, (each.is_null for each in parts))
    return _Sql(is_null.where(np.nan, value), is_null)


def _refusal(expression: RowExpression, what: str) -> TaskError:
    return TaskError(
        f"ONNX cannot hold the term `{expression.written}`, which has {what}. Write it with "
        "arithmetic, logarithms, comparisons and CASE, or use the model's JSON file."
    )
