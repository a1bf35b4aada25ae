"""Expressions of a row, as conditions and sums that a sketch's counts can answer."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from sketchcore.arrays import Floats, Integers
from sketchcore.errors import TaskError
from sketchcore.questions import engine
from sketchcore.questions.conditions import (
    MAYBE,
    NO,
    YES,
    Condition,
    Expression,
    ValueTest,
    all_of,
    any_of,
)
from sketchcore.questions.constants import level_type, level_values, rank
from sketchcore.questions.limits import UNLIMITED, Limits
from sketchcore.questions.steps import changes, steps_in
from sketchcore.sketching import EXACT_INTEGERS, Column

MAX_CELLS = 200_000
_YEARS_1_TO_9999 = Limits(-62_135_500_000.0, 253_402_200_000.0)
# The codes of regions whose value is not known, and of those that no row is in.
_UNKNOWN, _EMPTY = -1, -2


def columns_of(node: Any) -> tuple[int, ...]:
    """Return the positions of an expression's columns, which are named c0, c1, ..."""
    return tuple(sorted({int(column.name[1:]) for column in node.find_all(exp.Column)}))


def expression_of(node: Any) -> Expression:
    return Expression(engine.text_of(node), columns_of(node))


@dataclass(frozen=True)
class Scope:
    """The columns that a query can name, and what is known of each number's values."""

    columns: Sequence[Column]
    extent: Callable[[int], Limits] = lambda _: UNLIMITED
    values: Callable[[int], Floats | None] = lambda _: None  # If they are all known.
    is_single: Callable[[int], bool] = lambda _: False  # Whether they were float32.

    @cached_property
    def zone(self) -> str:
        zones = {column.time.zone for column in self.columns if column.time}
        return min(zones - {"UTC"}, default="UTC")

    def evaluate(self, texts: Sequence[str], table: Mapping[int, pa.Array]) -> pa.Table:
        names = {f"c{at}": self.columns[at].name for at in table}
        sql = f"SELECT {', '.join(texts)}{' FROM t' * bool(table)}"
        return engine.run(sql, {f"c{at}": each for at, each in table.items()}, self.zone, names)

    def type_of(self, node: Any) -> pa.DataType:
        table = {
            at: self.levels(at)[0][:0] if self.columns[at].levels else self.array(at, np.zeros(0))
            for at in columns_of(node)
        }
        return self.evaluate([engine.text_of(node)], table).schema[0].type

    def array(self, at: int, values: Floats, *, probing: bool = False) -> pa.Array:
        """Return a number's values, with nulls for NaN, in the type that the table had."""
        column = self.columns[at]
        if column.time and column.is_time:
            # Rounding down keeps the last moment of a day in that day.
            whole, kind = np.floor(values), column.time.array(np.zeros(0)).type
            if column.time.kind == "date":
                return column.time.array(whole)
            ticks = np.nan_to_num(whole).astype(np.int64) * 10**6
            ticks += np.nan_to_num((values - whole) * 1e6 + 0.5 * (not probing)).astype(np.int64)
            return pa.array(ticks, mask=np.isnan(values)).cast(kind)
        array, present = pa.array(values, from_pandas=True), values[~np.isnan(values)]
        if column.integer and not probing and np.all(np.abs(present) < EXACT_INTEGERS):
            return array if np.any(present % 1) else array.cast("int64")
        return array.cast("float32") if self.is_single(at) else array

    def levels(self, at: int) -> tuple[pa.Array, Integers]:
        """Return a category's value in each region, and `_UNKNOWN` for those that have none."""
        column = self.columns[at]
        values, of_type = [*level_values(column), "", None], level_type(column)
        unknown = [isinstance(value, str) and of_type != "text" for value in values]
        unknown[-2] = True
        known = [None if gap else rank(value) for value, gap in zip(values, unknown, strict=True)]
        if of_type == "date":
            known = [value and value.date() for value in known]
        try:
            array = pa.array(known, pa.string() if of_type == "text" else None)
        except (OverflowError, pa.ArrowException):
            raise TaskError(f'"{column.name}" has values too large for an expression.') from None
        return array, np.where(unknown, _UNKNOWN, 0)

    def outcomes(self, node: Any) -> Outcomes | None:
        """Return an expression's values and where it has them, if those are few enough to list."""
        columns = columns_of(node)
        axes = [self._axis(node, at) for at in columns]
        found = [axis for axis in axes if axis]
        shape = [len(array) for _, array, _ in found]
        if len(found) < len(axes) or math.prod(shape) > MAX_CELLS:
            return None
        places = np.indices(shape).reshape(len(shape), math.prod(shape))
        marks = np.zeros(math.prod(shape), np.int64)
        for (_, _, own), place in zip(found, places, strict=True):
            marks = np.minimum(marks, own[place])
        table = {
            at: array.take(place[marks == 0])
            for at, (_, array, _), place in zip(columns, found, places, strict=True)
        }
        result = self.evaluate([engine.text_of(node)], table).column(0).combine_chunks()
        values, marks[marks == 0] = distinct(result)
        points = [points for points, _, _ in found]
        return Outcomes(values, marks.reshape(shape), list(zip(columns, points, strict=True)))

    def _axis(self, node: Any, at: int) -> tuple[tuple[float, ...], pa.Array, Integers] | None:
        """Return a column's points, a value from each of its regions, and the regions' marks."""
        if self.columns[at].levels is not None:
            return (), *self.levels(at)
        if (points := self.values(at)) is not None:
            marks = np.append(np.resize([_EMPTY, 0], 2 * len(points) + 1), 0)
            values = np.concatenate([[np.nan], points.repeat(2), [np.nan]])
            return tuple(points.tolist()), self.array(at, values), marks
        if (steps := steps_in(node, f"c{at}")) is None:
            return None
        most = sys.float_info.max
        widest = _YEARS_1_TO_9999 if self.columns[at].is_time else Limits(-most, most)
        low, high = sorted(map(widest.clip, self.extent(at)))
        texts = list(dict.fromkeys(map(engine.text_of, steps)))
        points = changes(
            lambda probes: self.evaluate(texts, {at: self.array(at, probes, probing=True)}),
            low,
            high,
        )
        if points is None:
            return None
        values = np.concatenate([[low], points.repeat(2), [np.nan]])
        array = self.array(at, values, probing=True)
        return tuple(points.tolist()), array, np.zeros(len(values), np.int64)


def distinct(array: pa.Array) -> tuple[pa.Array, Integers]:
    """Return an array's values in order, with null last, and the place of each entry in them."""
    if pa.types.is_floating(array.type):
        array = pc.add(array.cast("float64"), 0.0)  # In SQL, -0 is 0.
    elif pa.types.is_interval(array.type) or pa.types.is_null(array.type):
        if array.null_count < len(array):
            raise TaskError("A sketch cannot group or add intervals. Use date_diff for a number.")
        array = pa.nulls(len(array), pa.float64())
    values = array.unique().sort()
    return values, pc.index_in(array, values).to_numpy().astype(np.int64)


def plain(value: Any) -> Any:
    """Return one of the engine's values as a query's constant or an answer's cell."""
    if isinstance(value, pa.MonthDayNano):
        rest = timedelta(value.days, value.nanoseconds / 1e9)
        return f"{value.months} months, {rest}" if value.months else str(rest)
    is_plain = value is None or isinstance(value, int | float | str | date | datetime)
    return value if is_plain else float(value) if hasattr(value, "is_finite") else str(value)


@dataclass(frozen=True)
class Outcomes:
    """An expression's values, and the one that it has on each cell of its columns' regions."""

    values: pa.Array
    codes: Integers
    axes: list[tuple[int, tuple[float, ...]]]

    def condition(self, wanted: Sequence[int]) -> Condition:
        """Return the rows in which it has one of the values at some places."""
        truth = np.where(np.isin(self.codes, wanted), YES, NO)
        return _condition(np.where(self.codes == _UNKNOWN, MAYBE, truth), self.axes)

    @property
    def unknown(self) -> Condition:
        return _condition(np.where(self.codes == _UNKNOWN, YES, NO), self.axes)


def _condition(truth: Integers, axes: Sequence[tuple[int, tuple[float, ...]]]) -> Condition:
    """Return a table of truths as a choice between conjunctions, with few parts."""
    if truth.min() == truth.max() != MAYBE:
        return all_of([]) if truth.min() == YES else any_of([])
    (at, points), *rest = axes
    if not rest:
        return _test(at, points, truth)
    lines: dict[bytes, list[int]] = {}
    for place in np.flatnonzero(truth.reshape(len(truth), -1).any(axis=1)).tolist():
        lines.setdefault(truth[place].tobytes(), []).append(place)
    return any_of(
        all_of(
            [
                _condition(YES * np.isin(np.arange(len(truth)), places), axes[:1]),
                _condition(truth[places[0]], rest),
            ]
        )
        for places in lines.values()
    )


def _test(at: int, points: tuple[float, ...], truth: Integers) -> ValueTest:
    """Return a test with only the points at which its truth changes."""
    if not points:
        return ValueTest(at, tuple(truth.tolist()))
    before, on, after = truth[:-2:2], truth[1:-1:2], truth[2:-1:2]
    kept = np.flatnonzero((before != on) | (on != after))
    regions = [0, *np.column_stack([2 * kept + 1, 2 * kept + 2]).ravel(), -1]
    return ValueTest(at, tuple(truth[regions].tolist()), tuple(points[each] for each in kept))


def with_time_parts(node: Any, columns: Sequence[Column]) -> Any:
    """Put a time's sketched hour, weekday or month in its place, wherever only that matters."""
    names = [column.name for column in columns]
    for column in list(node.find_all(exp.Column)):
        own, parent = columns[int(column.name[1:])], column.parent
        kind = parent.name.upper() if isinstance(parent, exp.Extract) else parent and parent.key
        part, stand_in = _TIME_PARTS.get(str(kind).lower(), ("", ""))
        name = f"{own.name}.{part}"
        if own.is_time and name in names and columns[names.index(name)].time == own.time:
            column.replace(_parsed(stand_in.format(f"c{names.index(name)}")).copy())
    return node


@cache
def _parsed(sql: str) -> Any:
    return exp.maybe_parse(sql, dialect="duckdb")


_TIME_PARTS = {
    function: (part, stand_in)
    for part, stand_in, functions in (
        ("hour", "CAST('2023-01-01' AS TIMESTAMP) + {} * INTERVAL 1 HOUR", "hour"),
        ("month", "make_date(2023, CAST({} AS INT), 1)", "month monthname quarter"),
        (
            "weekday",
            "make_date(2023, 1, 1 + CAST({} AS INT))",
            "dayofweek dayofweekiso dayname dow isodow weekday",
        ),
    )
    for function in functions.split()
}
