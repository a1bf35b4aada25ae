"""Where an expression of a number can change its value.

A *step* is a monotone expression with few values, such as `floor(x / 15)` or `x > 3`. If it has one
value at both ends of a range, it has that value throughout, so bisection finds each change exactly.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from sqlglot import exp

from sketchcore.arrays import Floats, Integers
from sketchcore.questions.syntax import bare, kinds

MAX_STEPS = 5000
_ROUNDING = kinds("Floor Ceil Round Trunc Year Date TimestampTrunc DateTrunc DateBin")
_MONOTONE = (*_ROUNDING, *kinds("Paren Neg Add Sub Mul Div Sqrt Ln Log Exp Least Greatest Cast"))
_COMPARING = kinds("EQ NEQ LT LTE GT GTE NullSafeEQ NullSafeNEQ In Between")
_WHOLE_TYPES = ("TINYINT", "SMALLINT", "INT", "BIGINT", "DECIMAL", "DATE")
_OF_A_DAY = kinds("Quarter Month Week WeekOfYear Day DayOfMonth DayOfWeek DayOfWeekIso DayOfYear")
_OF_A_DAY += kinds("Dayname Monthname LastDay")
# The argument in which each function is monotone, if that is not `this`.
_VARYING = {
    **dict.fromkeys(kinds("Add Sub Mul"), ("this", "expression")),
    **dict.fromkeys(kinds("Least Greatest"), ("this", "expressions")),
    exp.DateBin: ("expression",),
}


def _varying(node: Any) -> list[Any]:
    return [child for child in node.iter_expressions() if child.find(exp.Column)]


def _is_monotone(node: Any) -> bool:
    if isinstance(node, exp.Column):
        return True
    if not isinstance(node, _MONOTONE) or len(inner := _varying(node)) != 1:
        return False
    if isinstance(node, exp.Cast) and node.to.this.name not in (*_WHOLE_TYPES, "DOUBLE", "FLOAT"):
        return False
    if isinstance(node, exp.Add | exp.Sub) and node.find(exp.Interval):
        return False  # Months differ in length, and clocks go back.
    places = _VARYING.get(type(node), ("this",))
    if isinstance(node, exp.Log) and node.expression:
        places = ("expression",)
    return inner[0].arg_key in places and _is_monotone(inner[0])


def _calendar_unit(node: Any) -> str | None:
    """Return the unit of time within which a function of a time is constant, if there is one."""
    if isinstance(node, exp.TimeToStr):
        codes = set(re.findall("%-?(.)", node.text("format")))
        is_known = node.args["format"].is_string and codes <= set("YyGmdejbBaAuwUVWHIp")
        return ("HOUR" if codes & set("HIp") else "DAY") if is_known else None
    field = node.name.upper() if isinstance(node, exp.Extract) else ""
    if isinstance(node, exp.Hour) or field == "HOUR":
        return "HOUR"
    days = "YEAR ISOYEAR QUARTER MONTH WEEK DAY DOW ISODOW DOY DAYOFWEEK WEEKDAY DAYOFYEAR"
    return "DAY" if isinstance(node, _OF_A_DAY) or field in days.split() else None


def steps_in(node: Any, name: str) -> list[Any] | None:
    """Return steps of a column that settle all that an expression takes from it, if any do."""
    node = bare(node)
    names = {column.name for column in node.find_all(exp.Column)}
    if name not in names:
        return []
    if isinstance(node, exp.Column):
        return None
    inner = _varying(node)
    if len(names) == len(inner) == 1 and _is_monotone(inner[0]):
        is_whole = isinstance(node, exp.Cast) and node.to.this.name in _WHOLE_TYPES
        if (is_whole or isinstance(node, _ROUNDING)) and _is_monotone(node):
            return [node]
        own = exp.Paren(this=inner[0].copy())
        if isinstance(node, exp.Is) and isinstance(node.expression, exp.Null):
            return [node]
        if isinstance(node, _COMPARING):
            others = [each for each in node.iter_expressions() if each is not inner[0]]
            return [
                kind(this=own.copy(), expression=exp.Paren(this=other.copy()))
                for other in others
                for kind in (exp.LT, exp.GT)
            ]
        if unit := _calendar_unit(node):
            return [exp.TimestampTrunc(this=own, unit=exp.Var(this=unit))]
    found = [steps_in(child, name) for child in inner]
    return None if None in found else [step for each in found for step in each or ()]


def changes(steps: Callable[[Floats], pa.Table], low: float, high: float) -> Floats | None:
    """Return the first number after each change in some steps, or None if there are too many."""
    lows, highs = _ordinals(np.array([[low], [high]]))
    while (widths := (highs - lows).view(np.uint64)).max(initial=0) > 1:
        parts = max(4, min(256, 8192 // len(lows)))
        stride = (widths[:, None] - np.uint64(1)) // np.uint64(parts) + np.uint64(1)
        offsets = np.minimum(stride * np.arange(parts + 1, dtype=np.uint64), widths[:, None])
        probes = lows[:, None] + offsets.view(np.int64)
        differ = np.zeros((len(lows), parts), bool)
        for column in steps(_numbers(probes.ravel())).columns:
            codes = column.combine_chunks().dictionary_encode("encode").indices.to_numpy()
            differ |= np.diff(codes.reshape(probes.shape)) != 0
        lows, highs = probes[:, :-1][differ], probes[:, 1:][differ]
        if len(lows) > MAX_STEPS:
            return None
    return np.unique(_numbers(highs[highs > lows]))


def _ordinals(numbers: Floats) -> Integers:
    """Number the floats in their order."""
    return np.asarray(np.abs(numbers).view(np.int64) * np.sign(numbers).astype(np.int64))


def _numbers(ordinals: Integers) -> Floats:
    return np.asarray(np.copysign(np.abs(ordinals).view(np.float64), ordinals))
