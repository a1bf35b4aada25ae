"""A column of times, however it is written, as seconds since 1970."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchcore.arrays import Floats
from sketchcore.errors import DataError, ReadOption
from sketchcore.tables.blocks import Block, ColumnSelection, matches
from sketchcore.tables.dates import (
    ISO,
    LARGEST_SECONDS,
    ORDERS,
    as_seconds,
    parse_times,
    text_styles,
    two_ways_error,
)
from sketchcore.tables.options import ReadOptions
from sketchcore.tables.table import Table
from sketchcore.tables.values import ValueParser, is_numeric, is_text, to_numbers, values_of

_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_EXCEL_1970 = 25_569
_SAMPLE_ROWS = 20_000
_FIELDS = ("year", "month", "day", "hour", "minute", "second")
_AS_ISO = [
    (r"^(\d{4}) (\d\d?) (\d\d?)( |$)", r"\1-\2-\3\4"),
    (r"^(\d{4}) (\d\d?)$", r"\1-\2-01"),
    (r" (\d\d?) (\d\d?) ([\d.]+)$", r" \1:\2:\3"),
    (r" (\d\d?) (\d\d?)$", r" \1:\2"),
    (r" (\d\d?)$", r" \1:00"),
]


@dataclass(frozen=True)
class TimeParser:
    """Reads one time column. `style` is a unit, "excel", or a date pattern that a time may follow.

    A time with no offset is a wall-clock time in `zone`. One that occurs twice is taken as the
    first, and one that the clocks skip as the moment after the change.
    """

    table: str
    column: str
    parts: tuple[str, ...]  # The column, or those of "date,time" or "year,month,day,hour".
    zone: ZoneInfo
    style: str
    options: ReadOptions

    @classmethod
    def of(cls, table: Table, column: str, zone: ZoneInfo) -> TimeParser:
        """Work out how a table writes its times, from all over it if its head is ambiguous."""
        parts = (column,) if matches(column, table.columns) else _in_order(column.split(","))
        selection = ColumnSelection(raw=parts)
        time_format = table.options.time_format
        place = f'{table.name}: column "{column}"'
        if time_format and time_format not in ORDERS:
            if "%" not in time_format and time_format not in (*_PER_SECOND, "excel"):
                raise DataError(
                    f"{time_format!r} is not a time format. Give day-first, month-first, "
                    "a pattern such as %d/%m/%Y, s, ms, us, ns or excel."
                )
            return cls(table.name, column, parts, zone, time_format, table.options)
        values = _joined(table.first_block(selection), parts, "").drop_null()
        styles = _styles(values, table.options)
        if len(styles) != 1:
            values = _joined(table.preview(selection, _SAMPLE_ROWS), parts, "").drop_null()
            styles = _styles(values, table.options)
        if len(values) and len(styles) != 1:
            shown = str(values[0])[:40]
            if not styles:
                raise _not_a_time(place, shown, ReadOption("time_format", _likely_format(shown)))
            raise two_ways_error(place, shown)
        return cls(table.name, column, parts, zone, styles[0] if styles else ISO, table.options)

    def seconds(self, block: Block) -> Floats:
        """Return each row's time, in whole seconds since 1970 UTC; NaN where it has none."""
        values = _joined(block, self.parts, self.style)
        if values.null_count == len(values):
            return np.full(len(values), np.nan)
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        parser = ValueParser(self.options, self.options.decimal, typed=False)
        if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
            moments = values if pa.types.is_timestamp(values.type) else values.cast("timestamp[s]")
            ticks = values_of(moments.cast(pa.int64()), 0)
            seconds = (ticks // int(_PER_SECOND[moments.type.unit])).astype(np.float64)
            seconds[values_of(moments.is_null().cast(pa.int8()), 0) > 0] = np.nan
            is_wall = np.full(len(values), moments.type.tz is None)
        elif self.style in (*_PER_SECOND, "excel"):
            numbers = to_numbers(values, self.column, parser, block.place)
            is_wall = np.full(len(values), self.style == "excel")
            if self.style == "excel":
                seconds = np.rint((numbers.astype(np.float64) - _EXCEL_1970) * 86_400)
            else:
                seconds = np.floor(numbers.astype(np.float64) / _PER_SECOND[self.style])
        else:
            codes, texts = _distinct_texts(values, parser)
            seconds, is_wall = parse_times(texts, self.style)
            if np.isnan(seconds).any() and self.options.malformed == "error":
                code = int(np.isnan(seconds).argmax())
                place = f'{block.place(int(np.argmax(codes == code)))}: column "{self.column}"'
                fix = ReadOption("time_format") if np.isnan(seconds).all() else None
                raise _not_a_time(place, texts[code][:40], fix)
            seconds, is_wall = np.append(seconds, np.nan)[codes], np.append(is_wall, False)[codes]
        far = np.abs(seconds) > LARGEST_SECONDS
        if far.any() and self.options.malformed == "error":
            raise DataError(
                f'{block.place(int(far.argmax()))}: column "{self.column}" holds a time outside '
                "the years 1678 to 2261. If the others are right, pass ",
                ReadOption("malformed", "missing"),
                " to count such rows as having no time.",
            )
        seconds[far] = np.nan
        if np.isnan(seconds).any() and self.options.malformed == "error":
            raise DataError(
                f'{block.place(int(np.isnan(seconds).argmax()))}: column "{self.column}" has no '
                "time, so the row is in no period. Give it one, or to leave such rows out, pass ",
                ReadOption("malformed", "missing"),
                ".",
            )
        seconds[is_wall] = _localised(seconds[is_wall], self.zone)
        return np.asarray(seconds)


def _in_order(parts: Sequence[str]) -> tuple[str, ...]:
    """Put columns named for the fields of a time in the order of those fields."""
    parts = [part.strip() for part in parts]
    if all(part.lower() in _FIELDS for part in parts):
        parts.sort(key=lambda part: _FIELDS.index(part.lower()))
    return tuple(parts)


def _joined(block: Block, parts: Sequence[str], style: str) -> pa.Array:
    """Return the one column, or several as one text, in ISO 8601 if they are numbers."""
    first, *rest = (block.raw[name] for name in parts)
    if not rest:
        return first
    first = first.cast(pa.date32()) if pa.types.is_timestamp(first.type) else first
    texts = (pc.utf8_trim_whitespace(each.cast(pa.string())) for each in (first, *rest))
    joined = pc.binary_join_element_wise(*texts, " ")
    if style.count(" ") >= len(rest):  # The user's pattern describes each of them.
        return joined
    for pattern, rewritten in _AS_ISO:
        joined = pc.replace_substring_regex(joined, pattern, rewritten)
    return joined


def _likely_format(text: str) -> str | None:
    """Day serials of five digits are the years 1954 to 2064."""
    return "excel" if re.fullmatch(r"[2-5]\d{4}(\.\d+)?", text) else None


def _not_a_time(place: str, shown: str, time_format: ReadOption | None) -> DataError:
    cause = f'{place} holds "{shown}", which is not a time in the form expected. '
    if time_format is None:
        return DataError(f"{cause}If it marks no time, pass ", ReadOption("na", shown), ".")
    if time_format.value:
        return DataError(f"{cause}If it is a spreadsheet's day number, pass ", time_format, ".")
    return DataError(
        f"{cause}Pass ", time_format, " (a pattern such as %d/%m/%Y, a unit such as s, or excel)."
    )


def _distinct_texts(values: pa.Array, parser: ValueParser) -> tuple[Any, list[str]]:
    """Return each row's position among the distinct texts, or -1, and those texts."""
    import pandas as pd

    if not (is_text(values.type) or is_numeric(values.type)):
        values = pa.array([None if v is None else str(v) for v in values.to_pylist()], pa.string())
    texts = pd.Series(values.cast(pa.string()).to_pylist(), dtype=object).str.strip()
    codes, distinct = pd.factorize(texts.mask(texts.isin(parser.missing_numbers)))
    return codes, list(distinct)


def _localised(wall: Floats, zone: ZoneInfo) -> Floats:
    import pandas as pd

    moments = pd.to_datetime(wall, unit="s")
    first = np.ones(len(wall), bool)
    local = moments.tz_localize(zone, ambiguous=first, nonexistent="shift_forward")
    return as_seconds(local.tz_convert("UTC"))


def _styles(values: pa.Array, options: ReadOptions) -> list[str]:
    """Return the styles that fit the most values: two if day and month could be either way."""
    if pa.types.is_timestamp(values.type) or pa.types.is_date(values.type):
        return [ISO]
    import pandas as pd

    _, texts = _distinct_texts(values, ValueParser(options, None, typed=False))
    texts = texts[:: 1 + len(texts) // 500]
    numbers = pd.to_numeric(pd.Index(texts, dtype=object), errors="coerce").dropna()
    if 2 * len(numbers) > len(texts):
        middle = float(np.median(numbers))
        if 19_000_101 <= middle <= 21_001_231:
            return [ISO]
        # From 1990 to 2100, each unit has a range of its own.
        return [unit for unit, per in _PER_SECOND.items() if 6.3e8 <= middle / per <= 4.1e9]

    return text_styles(texts, options.time_format)
