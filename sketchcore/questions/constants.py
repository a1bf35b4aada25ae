"""A query's constants, and how they compare with the values of a column of each type."""

from __future__ import annotations

import math
from datetime import UTC, date, datetime, time
from typing import Any

from sketchcore.errors import Option, TaskError
from sketchcore.sketching import EXACT_INTEGERS, MISSING, Column
from sketchcore.tables import LabelType, Value, label_value, type_of_texts

Constant = Value | None

_HOLDS = {
    "text": "text",
    "integer": "whole numbers",
    "number": "numbers",
    "boolean": "true and false",
    "date": "dates",
    "timestamp": "times",
    "time": "times of day",
}


def level_type(column: Column) -> LabelType:
    """Return a category's type. If its spec has none, the levels show it."""
    return column.level_type or type_of_texts({*(column.levels or ())} - {MISSING})


def level_values(column: Column) -> list[Constant]:
    """Return the value of each level: None for the group of nulls, and text for a stray label."""
    of_type = level_type(column)
    values = {level: label_value(level, of_type) for level in column.levels or ()}
    return [None if lv == MISSING else lv if v is None else v for lv, v in values.items()]


def rank(value: Constant) -> Any:
    """Return what orders values of one type. A time with no offset is taken to be in UTC."""
    if isinstance(value, datetime):
        return value.astimezone(UTC).replace(tzinfo=None) if value.tzinfo else value
    return datetime.combine(value, time()) if isinstance(value, date) else value


def family(value: Constant) -> type:
    """Return a type that is the same for any two values that can be compared."""
    return float if isinstance(value, int | float) else type(rank(value))


def compared_with_levels(column: Column, constant: Value) -> tuple[list[Any], Any]:
    """Return the levels and a constant in a form in which they compare as in SQL.

    Quoted text takes the column's type, and a column of text takes that of any other constant.
    """
    of_type, values = level_type(column), level_values(column)
    wanted: Constant = constant
    if isinstance(constant, str):
        wanted = label_value(constant, of_type)
        if of_type == "date" and isinstance(wanted, datetime):
            wanted = wanted.date()
        if of_type == "integer" and isinstance(wanted, float):
            wanted = None
    elif of_type == "text":
        as_type: LabelType = "timestamp" if isinstance(constant, date) else "number"
        as_type = "boolean" if isinstance(constant, bool) else as_type
        values = [v if v is None else _or_text(str(v), as_type) for v in values]
    for value in values:
        if wanted is None or (value is not None and family(value) != family(wanted)):
            advice = " Compare it with text in single quotes." if of_type == "text" else ""
            raise TaskError(
                f"\"{column.name}\" holds {_HOLDS[of_type]} such as '{value}', and cannot be "
                f"compared with '{str(constant)[:40]}'.{advice}"
            )
    return [rank(value) for value in values], rank(wanted)


def _or_text(label: str, of_type: LabelType) -> Value:
    value = label_value(label, of_type)
    return label if value is None else value


def compared_with_number(column: Column, constant: Value) -> float:
    """Return a constant as a value of a column that was sketched as a number."""
    if column.time and not column.part:
        moment = label_value(constant, "timestamp") if isinstance(constant, str) else constant
        if not isinstance(moment, date):
            raise TaskError(
                f"\"{column.name}\" holds times, and '{str(constant)[:40]}' is not one. "
                "Write a time as in '2024-01-31' or '2024-01-31 18:00'."
            )
        # As in DuckDB, text takes the column's type.
        if column.time.kind == "date" and isinstance(constant, str):
            moment = rank(moment).date()
        return column.time.seconds(moment if isinstance(moment, datetime) else rank(moment))
    number = label_value(constant, "number") if isinstance(constant, str) else constant
    if not isinstance(number, int | float) or not math.isfinite(number):
        raise TaskError(
            f"\"{column.name}\" holds numbers, and cannot be compared with '{str(constant)[:40]}'."
        )
    if isinstance(constant, str) and column.level_type == "text":
        raise _as_category(column, "is text that was sketched as a number, so its spellings are")
    if isinstance(number, int) and abs(number) >= EXACT_INTEGERS and column.integer:
        raise past_exact_integers(column)
    return float(number)


def past_exact_integers(column: Column) -> TaskError:
    return _as_category(column, "was sketched as a number, so neighbouring integers past 2^53 are")


def _as_category(column: Column, cause: str) -> TaskError:
    return TaskError(
        f'"{column.name}" {cause} counted together. To tell them apart, make the spec with ',
        Option("categories", column.name),
        ".",
    )
