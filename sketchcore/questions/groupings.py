"""The values that an expression of GROUP BY can have, and the rows that have each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
from sqlglot import exp

from sketchcore.errors import Option, TaskError
from sketchcore.questions.conditions import ALWAYS, NEVER, YES, Condition, RowTest, equals, evaluate
from sketchcore.questions.constants import level_values, past_exact_integers, rank
from sketchcore.questions.expressions import expression_of, plain
from sketchcore.questions.predicates import position
from sketchcore.sketching import OTHER
from sketchcore.tables import label_value

if TYPE_CHECKING:
    from sketchcore.questions.questions import SketchQuery

MAX_GROUPS = 5000
MAX_GUESSED = 1000

Cell = bool | int | float | str | None


def cell_of(value: Any) -> Cell:
    """Return a value as JSON can hold it. Times are text."""
    value = plain(value)
    if isinstance(value, float):
        return None if not np.isfinite(value) else value if value % 1 else int(value)
    return str(value) if isinstance(value, date) else value


def is_time(of_type: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(of_type) or pa.types.is_date(of_type))


class Key(NamedTuple):
    """One value: how it is shown, its place in its grouping's `array`, and its rows."""

    cell: Cell
    place: int
    rows: Condition
    is_other: bool = False  # It stands for all the values that are not levels.


@dataclass(frozen=True)
class Grouping:
    """`keys` are in order. The rows in `unlisted` may have values that are not among them."""

    keys: list[Key]
    array: Callable[[], pa.Array]
    unlisted: Condition = NEVER
    many: int | None = None  # Which column of many values it is, if it is one.
    is_time: bool = False


def too_many_groups() -> TaskError:
    return TaskError(
        f"The query would make over {MAX_GROUPS:,} groups. Narrow its columns with WHERE, or make "
        "the groups wider, as with floor(x / 10) or date_trunc('month', t)."
    )


def grouping_of(node: Any, question: SketchQuery) -> Grouping:
    scope, at = question.scope, position(node)
    if at is not None:
        column = scope.columns[at]
        if at in question.many:
            return _of_many_values(at, question)
        if column.levels is not None:
            return _of_levels(at, question)
        if column.time and column.is_time and column.time.kind == "date":
            node = exp.cast(node, "DATE")
        elif column.integer and not column.is_time:
            return _of_whole_numbers(at, question)
        elif scope.values(at) is None:
            wider = f"floor({column.name} / 10)"
            raise TaskError(
                f'"{column.name}" has too many values to group by, or to count. Use an expression '
                f"such as {f'date({column.name})' if column.is_time else wider}, or make the spec "
                "with ",
                Option("categories", column.name),
                ".",
            )
    if outcomes := scope.outcomes(node):
        values = outcomes.values
        if len(values) > MAX_GROUPS or len(values) * outcomes.codes.size > 10**8:
            raise too_many_groups()
        cells = enumerate(map(cell_of, values.to_pylist()))
        keys = [Key(cell, place, outcomes.condition([place])) for place, cell in cells]
        return Grouping(keys, lambda: values, outcomes.unknown, is_time=is_time(values.type))
    values = question.evaluate(expression := expression_of(node)).values
    if len(values) > MAX_GROUPS:
        raise too_many_groups()
    keys = [
        Key(cell_of(value), place, RowTest(expression, value))
        for place, value in enumerate(values.to_pylist())
    ]
    return Grouping(keys, lambda: values, ALWAYS, is_time=is_time(values.type))


def _of_levels(at: int, question: SketchQuery) -> Grouping:
    column = question.scope.columns[at]
    levels, values = column.levels or (), level_values(column)
    ranks = {at: (isinstance(v, str), rank(v)) for at, v in enumerate(values) if v is not None}
    keys = [
        Key(v if isinstance(v := values[p], int | float) else levels[p], p, equals(at, p, levels))
        for p in sorted(ranks, key=ranks.__getitem__)
    ]
    keys.append(Key(OTHER, len(levels), equals(at, len(levels), levels), is_other=True))
    keys.append(Key(None, len(levels) + 1, equals(at, None, levels)))
    return Grouping(keys, lambda: question.scope.levels(at)[0])


def _of_many_values(at: int, question: SketchQuery) -> Grouping:
    place = question.many[at]
    counts = (question.pooled.sums.values or ())[place].commonest(MAX_GROUPS - 1)
    of_type = question.sketch.spec.counted[place].level_type
    labels = sorted(counts)
    values: list[Any] = [label_value(label, of_type) for label in labels]
    if of_type not in ("integer", "number") or None in values:
        values = list(labels)
    keys = [
        Key(values[at], at, ALWAYS) for at in sorted(range(len(labels)), key=values.__getitem__)
    ]
    question.labels[place] = [*labels, None]
    keys.append(Key(None, len(labels), ALWAYS))
    return Grouping(keys, lambda: pa.array([*values, None]), ALWAYS, place)


def _of_whole_numbers(at: int, question: SketchQuery) -> Grouping:
    """List the values that have bins of their own and, if others can occur, the coreset's."""
    if question.is_rounded(at):
        raise past_exact_integers(question.scope.columns[at])
    pooled, where = question.pooled, question.query.where
    values, is_open = question.parts.constants(at), False
    for cube in pooled.cubes_on({at}) if values is None else ():
        counted = cube.values(at, [])
        values = counted.floors if counted else values
    if question.is_noisy:
        values, is_open = np.array(pooled.binning.layout.bins[at].edges), True
    elif values is None:
        floors, ceilings = (each[:-1] for each in pooled.ends(at))
        in_use = pooled.histogram(at)[:-1] > 0
        values, unresolved = floors[in_use & (floors == ceilings)], in_use & (floors < ceilings)
        for piece in question.parts.pieces(where) if unresolved.any() else ():
            each = piece.counts.values(at, piece.condition)
            values = np.append(values, each.floors[each.floors == each.ceilings])
            for low, high in zip(each.floors, each.ceilings, strict=True):
                is_open |= low < high and (unresolved & (floors < high) & (ceilings > low)).any()
    if is_open:
        coreset = question.coreset
        rows = np.arange(len(coreset.weights))
        truth = evaluate(
            where,
            lambda test: np.array(YES) if coreset.is_blind_to(test) else coreset.truth(test, rows),
        )
        decoded = coreset.numbers.get(at, np.full(len(rows), np.nan))
        decoded = np.unique(decoded[np.broadcast_to(truth, rows.shape) == YES])
        # A value is listed only if its bin has rows enough for each of its whole numbers. Among
        # very many, such as flight numbers, the coreset knows nothing of any one.
        bins, (low, high) = pooled.binning.layout.bins[at].locate(decoded), pooled.ends(at)
        is_dense = pooled.histogram(at)[bins] >= (high - low)[bins] - 1
        decoded = decoded[is_dense & (decoded % 1 == 0)]
        values = np.append(values, decoded[: len(decoded) * (len(decoded) <= MAX_GUESSED)])
    found = np.append(np.unique(values[~np.isnan(values)]), np.nan)
    keys = [
        Key(cell_of(value), place, equals(at, None if np.isnan(value) else value))
        for place, value in enumerate(found.tolist())
    ]
    return Grouping(keys, lambda: question.scope.array(at, found), ALWAYS if is_open else NEVER)
