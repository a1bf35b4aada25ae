"""The subset of SQL that `query` takes. sqlglot parses it, and all else is refused by name."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np
from sqlglot import Dialect, exp
from sqlglot.errors import ParseError, TokenError
from sqlglot.tokenizer_core import Token, TokenType

from sketchcore.errors import DataError, Option, TaskError
from sketchcore.questions.conditions import (
    ALWAYS,
    MAYBE,
    NEVER,
    NO,
    YES,
    Condition,
    PairTest,
    ValueTest,
    all_of,
    any_of,
    complement,
    equals,
    is_present,
)
from sketchcore.questions.constants import (
    Constant,
    compared_with_levels,
    compared_with_number,
    family,
    level_type,
    level_values,
    rank,
)
from sketchcore.questions.limits import Aggregate
from sketchcore.questions.reporting import MAX_SQL_LENGTH
from sketchcore.sketching import MISSING, OTHER, Column
from sketchcore.tables import LabelType, Value, label_value, matches, resolve, spelled

MAX_DEPTH = 16
MAX_TESTS = 64
MAX_FIGURES = 32
MAX_KEYS = 2

_SUBSET = (
    "A query has count, sum, avg, min, max, stddev, median, quantile and corr of columns; WHERE "
    "with comparisons, IN, BETWEEN, IS NULL, AND, OR and NOT; GROUP BY; ORDER BY; and LIMIT."
)
_CLAUSES = ("expressions", "from_", "where", "group", "order", "limit")
_FUNCTIONS: dict[type[Any], str] = {
    exp.Count: "count",
    exp.Sum: "sum",
    exp.Avg: "avg",
    exp.Min: "min",
    exp.Max: "max",
    exp.Stddev: "stddev",
    exp.StddevSamp: "stddev",
    exp.Median: "median",
    exp.Quantile: "quantile",
    exp.PercentileCont: "quantile",
    exp.Corr: "corr",
}
# Whether each comparison holds where its left side is less than, equal to and above its right.
_COMPARISONS: dict[type[Any], tuple[bool, ...]] = {
    exp.LT: (True, False, False),
    exp.LTE: (True, True, False),
    exp.EQ: (False, True, False),
    exp.NEQ: (True, False, True),
    exp.GTE: (False, True, True),
    exp.GT: (False, False, True),
}
_CONSTRUCTS: dict[type[Any], str] = {
    **dict.fromkeys([exp.Add, exp.Sub, exp.Mul, exp.Div, exp.Mod, exp.Pow, exp.Neg], "arithmetic"),
    exp.Star: "* outside count(*)",
    exp.Window: "a window function (OVER)",
    exp.Literal: "a constant here",
    exp.Column: "a column here",
    exp.NullSafeEQ: "IS NOT DISTINCT FROM",
    exp.NullSafeNEQ: "IS DISTINCT FROM",
}
# These are refused before parsing, since the time to parse some doubles each time that they nest.
_REFUSED_TOKENS = {
    TokenType.L_BRACKET: "a list",
    TokenType.L_BRACE: "a struct",
    TokenType.SELECT: "a subquery",
    **{
        TokenType[word]: word
        for word in ("JOIN", "STRAIGHT_JOIN", "LATERAL", "UNION", "INTERSECT", "EXCEPT", "CASE")
    },
}
_BEFORE_GROUPING = {TokenType[word] for word in ("WHERE", "AND", "OR", "NOT", "L_PAREN")}
_MAX_NESTED_CALLS = 3
_TIME_TYPES: dict[Any, LabelType] = {
    exp.DataType.Type.DATE: "date",
    exp.DataType.Type.TIME: "time",
    **{
        exp.DataType.Type[name]: "timestamp"
        for name in ("TIMESTAMP", "TIMESTAMPNTZ", "TIMESTAMPTZ")
    },
}


@dataclass(frozen=True)
class SortKey:
    output: Aggregate | int
    descending: bool
    nulls_first: bool


@dataclass(frozen=True)
class Query:
    """A parsed query. An output is an aggregate, or the position of a column in `keys`."""

    outputs: dict[str, Aggregate | int]
    where: Condition
    keys: tuple[int, ...]
    order: tuple[SortKey, ...]
    limit: int | None
    unknown_levels: tuple[tuple[int, str], ...]

    @property
    def aggregates(self) -> list[Aggregate]:
        outputs = [*self.outputs.values(), *(key.output for key in self.order)]
        return list(dict.fromkeys(each for each in outputs if isinstance(each, Aggregate)))

    @property
    def header(self) -> list[str]:
        return [
            name + suffix
            for name, output in self.outputs.items()
            for suffix in (("", "_low", "_high") if isinstance(output, Aggregate) else ("",))
        ]


def parse(
    sql: str,
    columns: Sequence[Column],
    is_single: Callable[[int], bool] | None = None,
    left_out: Mapping[str, str] | None = None,
) -> Query:
    """Parse a query on these columns, or raise TaskError. `is_single` tells a float32 number."""
    if not isinstance(sql, str):
        raise TaskError(f"A query is text, not a {type(sql).__name__}.")
    if len(sql) > MAX_SQL_LENGTH:
        raise TaskError(
            f"The query has {len(sql):,} characters, and the limit is {MAX_SQL_LENGTH:,}."
        )
    dialect = Dialect.get_or_raise("duckdb")
    try:
        tokens = dialect.tokenize(sql)
        _check_tokens(tokens)
        return _Reader(columns, is_single, left_out or {}).query(_syntax_tree(dialect, tokens, sql))
    except TokenError:
        raise TaskError("The query is not valid SQL. Close its quotes and comments.") from None
    except RecursionError:
        raise TaskError("The query is nested too deeply. Write it more simply.") from None


def _syntax_tree(dialect: Dialect, tokens: list[Token], sql: str) -> Any:
    try:
        return dialect.parser().parse(tokens, sql)[0]
    except ParseError as error:
        if isinstance(error.__cause__, RecursionError):
            raise error.__cause__ from None
        word = error.errors[0].get("highlight") if error.errors else None
        place = f' near "{word[:40]}"' if word else ""
    except (ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError):
        place = ""  # The parser builds some functions before it has checked their arguments.
    raise TaskError(
        f"The query is not valid SQL{place}. Put text in single quotes, and a column's name in "
        "double quotes if it is a keyword or has spaces or punctuation."
    )


def _check_tokens(tokens: list[Token]) -> None:
    while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
        tokens.pop()
    if not tokens:
        raise TaskError("The query is empty. Try: SELECT count(*) FROM t")
    if tokens[0].token_type != TokenType.SELECT:
        _refuse(f'a statement that starts with "{tokens[0].text[:40].upper()}", not SELECT')
    is_call: list[bool] = []
    for before, token in pairwise(tokens):
        if token.token_type == TokenType.SEMICOLON:
            _refuse("more than one statement")
        if token.token_type in _REFUSED_TOKENS:
            _refuse(_REFUSED_TOKENS[token.token_type])
        if token.token_type == TokenType.APPLY and before.text.upper() in ("CROSS", "OUTER"):
            _refuse("APPLY")
        if token.token_type == TokenType.L_PAREN:
            is_call.append(before.token_type not in _BEFORE_GROUPING)
        elif token.token_type == TokenType.R_PAREN:
            del is_call[-1:]
        if len(is_call) > MAX_DEPTH:
            raise TaskError(f"The query has more than {MAX_DEPTH} levels of parentheses.")
        if sum(is_call) > _MAX_NESTED_CALLS:
            _refuse("nested functions")


def _refuse(construct: str) -> NoReturn:
    raise TaskError(f"A query cannot have {construct}. {_SUBSET}")


def _refuse_node(node: Any) -> NoReturn:
    text = node.sql("duckdb")
    name = _CONSTRUCTS.get(type(node), node.key.upper())
    if type(node) in _FUNCTIONS:
        name = "an aggregate here"
    elif isinstance(node, exp.Func) and text.partition("(")[0].isidentifier():
        name = f"the function {text.partition('(')[0].lower()}"
    _refuse(f"{name}, as in `{text[:80]}`")


def _require_only(node: Any, *allowed: str) -> None:
    """Refuse any part of a node that would otherwise be passed over."""
    for name, part in node.args.items():
        if name not in allowed and part not in (None, False, []):
            part = part[0] if isinstance(part, list) else part
            if isinstance(node, exp.Select | exp.Group) and isinstance(part, exp.Expr):
                _refuse_node(part)
            _refuse(f"{name.strip('_').upper()}, as in `{node.sql('duckdb')[:80]}`")


def _bare(node: Any) -> Any:
    while isinstance(node, exp.Paren):
        node = node.this
    return node


def _constant(node: Any) -> Constant:
    node = _bare(node)
    if isinstance(node, exp.Null):
        return None
    if isinstance(node, exp.Boolean):
        return bool(node.this)
    if isinstance(node, exp.Neg) and isinstance(number := _constant(node.this), int | float):
        return -number
    of_type: LabelType = "number"
    if type(node) is exp.Cast and node.to.this in _TIME_TYPES and node.this.is_string:
        node, of_type = node.this, _TIME_TYPES[node.to.this]
    elif not isinstance(node, exp.Literal):
        _refuse_node(node)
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


def _outcome(left: Any, right: Any) -> int:
    """Return a comparison's place in the entries of `_COMPARISONS`."""
    return 0 if left < right else 1 if left == right else 2


def _truths(holds: Sequence[bool]) -> tuple[int, ...]:
    return tuple(YES if each else NO for each in holds)


class _Reader:
    """Turns a syntax tree into a `Query`."""

    def __init__(
        self,
        columns: Sequence[Column],
        is_single: Callable[[int], bool] | None,
        left_out: Mapping[str, str],
    ) -> None:
        self._columns, self._is_single, self._left_out = columns, is_single, left_out
        self._names = [column.name for column in columns]
        self._tables: set[str] = set()
        self._unknown_levels: dict[tuple[int, str], None] = {}
        self._tests = 0

    def query(self, select: Any) -> Query:
        if not isinstance(select, exp.Select):
            _refuse_node(select)
        _require_only(select, *_CLAUSES)
        source, where, group, order, limit = map(select.args.get, _CLAUSES[1:])
        if source:
            self._table(source.this)
        if not 0 < len(select.expressions) <= MAX_FIGURES:
            raise TaskError(f"A query selects from 1 to {MAX_FIGURES} figures, such as count(*).")
        named = [self._named_output(node) for node in select.expressions]
        keys = self._keys(group, named) if group else ()
        sort_keys = [self._sort_key(node, named) for node in (order.expressions if order else ())]
        for output in [*(output for _, output in named), *(key.output for key in sort_keys)]:
            if isinstance(output, int) and output not in keys:
                raise TaskError(
                    f'A sketch holds no rows to list, so "{self._names[output]}" must be in GROUP '
                    "BY, or inside an aggregate such as count or avg."
                )
        condition = self._condition(where.this, True) if where else ALWAYS
        rows = self._limit(limit) if limit else None
        unknown = tuple(self._unknown_levels)
        query = Query(dict(named), condition, keys, tuple(sort_keys), rows, unknown)
        for names in ([name for name, _ in named], query.header):
            name, times = Counter(names).most_common(1)[0]
            if times > 1:
                raise TaskError(f'The answer would have two columns "{name}". Rename one with AS.')
        return query

    def _table(self, table: Any) -> None:
        if not isinstance(table, exp.Table):
            _refuse_node(table)
        if not isinstance(table.this, exp.Identifier):
            _refuse_node(table.this)
        _require_only(table, "this", "db", "catalog", "alias")
        if alias := table.args.get("alias"):
            _require_only(alias, "this")
        self._tables = {table.name.casefold(), table.alias.casefold()}

    def _column(self, node: Any) -> int:
        node = _bare(node)
        if not isinstance(node, exp.Column) or isinstance(node.this, exp.Star):
            _refuse_node(node)
        name, advice = node.name, ""
        if node.table and node.table.casefold() not in self._tables:
            name = ".".join(part.name for part in node.parts)  # Such as PM2.5, with no quotes.
        elif node.this.args.get("quoted"):
            advice = " Text goes in single quotes."
        if name.casefold() in ("site", "time"):
            advice = (
                " A collection's sites and times are not columns: ask once for each, with a "
                "selection such as ?sites=north or ?start=2025-01-01T00:00:00Z."
            )
        if not matches(name, self._names):
            for other in matches(name, self._left_out):
                raise TaskError(
                    f'"{other}" was left out of the sketch, since {self._left_out[other]}. To '
                    "query its commonest values, make the spec with ",
                    Option("categories", other),
                    ".",
                )
        try:
            return self._names.index(resolve(name, self._names, "The sketch"))
        except DataError as error:
            raise TaskError(*error.args, advice) from None

    def _named_output(self, node: Any) -> tuple[str, Aggregate | int]:
        output = self._output(node.this if isinstance(node, exp.Alias) else node)
        if isinstance(node, exp.Alias):
            return node.alias, output
        if isinstance(output, int):
            return self._names[output], output
        arguments = [self._names[at] for at in output.columns] or ["*"]
        if output.function == "quantile":
            arguments.append(f"{output.share:g}")
        return f"{output.function}({', '.join(arguments)})", output

    def _output(self, node: Any) -> Aggregate | int:
        node = _bare(node)
        if isinstance(node, exp.Column):
            return self._column(node)
        if type(node) not in _FUNCTIONS:
            _refuse_node(node)
        function = _FUNCTIONS[type(node)]
        second = node.args.get("quantile") or node.args.get("expression")
        _require_only(node, "this", "expression", "quantile", "big_int", "null_on_zero_variance")
        if node.this is None and function != "count":
            raise TaskError(f"{function} takes a column, as in {function}(x).")
        if function == "corr" and second is None:
            raise TaskError("corr takes two columns, as in corr(x, y).")
        if function == "count":
            if node.this is None or node.this == exp.Star() or node.this.is_number:
                return Aggregate("count", ())
            return Aggregate("count", (self._column(node.this),))
        columns = tuple(
            map(self._column, [node.this, second] if function == "corr" else [node.this])
        )
        for at in columns:
            if self._columns[at].levels is not None:
                raise TaskError(
                    f'"{self._names[at]}" is a category, and {function} needs a number. Use it in '
                    "count, WHERE or GROUP BY. Text is sketched as a number if it is named in ",
                    Option("columns"),
                    ".",
                )
            if function in ("sum", "stddev", "corr") and self._columns[at].is_time:
                raise TaskError(f'"{self._names[at]}" holds times, and {function} needs a number.')
        share = {"min": 0.0, "median": 0.5, "max": 1.0}.get(function)
        if function == "quantile":
            number = second and _constant(second)
            if not isinstance(number, int | float) or not 0 <= number <= 1:
                raise TaskError(
                    "quantile takes a column and a share from 0 to 1: quantile(x, 0.9)."
                )
            share = float(number)
        return Aggregate(function, columns, share)

    def _reference(
        self, node: Any, named: list[tuple[str, Aggregate | int]], *, alias_first: bool
    ) -> Aggregate | int:
        """Return what an item of GROUP BY or ORDER BY means: a position, an alias or itself."""
        if isinstance(node, exp.Literal) and node.is_int:
            if not 1 <= int(node.this) <= len(named):
                raise TaskError(f"The query selects no item at position {node.this[:20]}.")
            return named[int(node.this) - 1][1]
        if isinstance(node, exp.Column) and not node.table:
            word = node.name.casefold()
            aliased = [output for name, output in named if name == node.name]
            aliased += [output for name, output in named if name.casefold() == word]
            if aliased and (alias_first or word not in map(str.casefold, self._names)):
                return aliased[0]
        return self._output(node)

    def _keys(self, group: Any, named: list[tuple[str, Aggregate | int]]) -> tuple[int, ...]:
        _require_only(group, "expressions")
        keys: dict[int, None] = {}
        for node in group.expressions:
            key = self._reference(node, named, alias_first=False)
            if isinstance(key, Aggregate):
                _refuse("an aggregate in GROUP BY")
            if self._columns[key].levels is None and not self._columns[key].integer:
                raise TaskError(
                    f'GROUP BY takes categories and whole numbers, and "{self._names[key]}" is '
                    "neither. Ask for ranges of it with WHERE, or make the spec with ",
                    Option("categories", self._names[key]),
                    ".",
                )
            keys[key] = None
        if len(keys) > MAX_KEYS:
            _refuse(f"GROUP BY with more than {MAX_KEYS} columns")
        return tuple(keys)

    def _sort_key(self, node: Any, named: list[tuple[str, Aggregate | int]]) -> SortKey:
        _require_only(node, "this", "desc", "nulls_first")
        output = self._reference(node.this, named, alias_first=True)
        return SortKey(output, bool(node.args.get("desc")), bool(node.args.get("nulls_first")))

    def _limit(self, node: Any) -> int:
        if not isinstance(node, exp.Limit):
            _refuse_node(node)
        _require_only(node, "expression")
        rows = _constant(node.expression)
        if not isinstance(rows, int | float) or rows < 0 or rows % 1:
            raise TaskError("LIMIT takes a whole number of rows.")
        return int(rows)

    def _condition(self, node: Any, wanted: bool) -> Condition:
        """Return the rows where SQL finds an expression true, or false. It may be neither."""
        node = _bare(node)
        if isinstance(node, exp.Not):
            return self._condition(node.this, not wanted)
        if isinstance(node, exp.And | exp.Or):
            join = all_of if isinstance(node, exp.And) == wanted else any_of
            return join([self._condition(part, wanted) for part in node.flatten(unnest=False)])
        self._tests += 1
        if self._tests > MAX_TESTS:
            raise TaskError(f"WHERE has more than {MAX_TESTS} conditions. IN takes many values.")
        if type(node) in _COMPARISONS:
            return self._comparison(type(node), node.this, node.expression, wanted)
        if isinstance(node, exp.Between):
            _require_only(node, "this", "low", "high")
            sides = (exp.GTE, node.args["low"]), (exp.LTE, node.args["high"])
            ends = [self._comparison(kind, node.this, end, wanted) for kind, end in sides]
            return all_of(ends) if wanted else any_of(ends)
        if isinstance(node, exp.In):
            _require_only(node, "this", "expressions")
            at, values = self._column(node.this), list(map(_constant, node.expressions))
            return self._membership(at, values, wanted)
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
            at = self._column(node.this)
            present = is_present(at, self._columns[at].levels)
            return present if wanted == bool(node.args.get("negate")) else complement(present)
        if isinstance(node, exp.Boolean):
            return ALWAYS if node.this == wanted else NEVER
        if isinstance(node, exp.Column):
            at = self._column(node)
            if not self._columns[at].levels or level_type(self._columns[at]) != "boolean":
                name = self._names[at]
                raise TaskError(f'"{name}" does not hold true and false. Compare it with a value.')
            return self._membership(at, [True], wanted)
        _refuse_node(node)

    def _comparison(self, kind: type[Any], left: Any, right: Any, wanted: bool) -> Condition:
        holds = [each == wanted for each in _COMPARISONS[kind]]
        if not isinstance(_bare(left), exp.Column):
            left, right, holds = right, left, holds[::-1]
        if not isinstance(_bare(left), exp.Column):
            a, b = _constant(left), _constant(right)
            if None in (a, b):
                return NEVER
            if family(a) != family(b):
                _refuse("a comparison between constants of two types")
            return ALWAYS if holds[_outcome(rank(a), rank(b))] else NEVER
        at = self._column(left)
        if isinstance(_bare(right), exp.Column):
            return self._between_columns(at, self._column(right), holds)
        value, column = _constant(right), self._columns[at]
        if holds[0] == holds[2]:
            return self._membership(at, [value], holds[1])
        if value is None:
            return NEVER
        if column.levels is None:
            return ValueTest(at, (*_truths(holds), NO), (self._number(at, value),))
        ranks, wanted_rank = compared_with_levels(column, value)
        truths = [each is not None and holds[_outcome(each, wanted_rank)] for each in ranks]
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
                self._unknown_levels[at, spelled(value)] = None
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
        is_single = self._is_single and self._is_single(at) and abs(number) < 1e38
        return float(np.float32(number) if is_single else number)

    def _between_columns(self, first: int, second: int, holds: list[bool]) -> Condition:
        ours, theirs = self._columns[first].levels, self._columns[second].levels
        if first == second:
            return is_present(first, ours) if holds[1] else NEVER
        forms = {
            c.time and c.time.kind == "instant" if c.is_time else None
            for c in (self._columns[first], self._columns[second])
        }
        if len(forms) > 1:
            _refuse("a comparison between a time and a number, or times with and without a zone")
        if ours is None and theirs is None:
            return PairTest(first, second, (*_truths(holds), NO))
        if ours is None or theirs is None:
            _refuse("a comparison between a number and a category")
        if holds[0] != holds[2]:
            _refuse("a comparison between two categories, other than = and <>")
        inside, outside = (YES, NO) if holds[1] else (NO, YES)
        left, right = (list(map(rank, level_values(self._columns[at]))) for at in (first, second))
        if len({family(each) for each in (*left, *right) if each is not None}) > 1:
            _refuse("a comparison between categories of two types")
        cases = []
        for code, value in enumerate(left):
            if value is not None:
                truth = [
                    NO if each is None else inside if each == value else outside for each in right
                ]
                partner = ValueTest(second, (*truth, outside if value in right else MAYBE, NO))
                cases.append(all_of([equals(first, code, ours), partner]))
        # A value among one column's others may be any that is not one of its levels.
        truth = [NO if each is None else outside if each in left else MAYBE for each in right]
        others = all_of([equals(first, len(ours), ours), ValueTest(second, (*truth, MAYBE, NO))])
        return any_of([*cases, others])
