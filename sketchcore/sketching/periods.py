"""One pass that gives a sketch for each hour, day, week or month."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Literal, get_args
from zoneinfo import ZoneInfo

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.errors import DataError, SketchWarning
from sketchcore.sketching.accumulator import Accumulator, finished
from sketchcore.sketching.sketches import Sketch
from sketchcore.sketching.spec import Spec
from sketchcore.sketching.statistics.base import add_by_key
from sketchcore.tables import Block, ColumnSelection, Table, TimeParser
from sketchcore.tables import zone_named as zone_named

Period = Literal["hour", "day", "week", "month"]
Span = tuple[datetime, datetime]

MAX_PERIODS = 20_000


class Periods(dict[Span, Sketch]):
    """Sketches by half-open (start, end) in UTC, in order. `undated` rows are in none of them."""

    undated = 0

    def __add__(self, other: Periods) -> Periods:
        total = Periods(add_by_key(self, other))
        total.undated = self.undated + other.undated
        _require_few(len(total))
        return total


@dataclass(frozen=True)
class TimeSplit:
    """How to split one table's rows by time and sketch each period. It can be sent to workers."""

    spec: Spec
    times: TimeParser
    period: Period

    @classmethod
    def of(cls, table: Table, spec: Spec, column: str, period: Period, zone: str) -> TimeSplit:
        """Check the choices, and work out how the table writes its times."""
        if period not in get_args(Period):
            raise DataError(f"{period!r} is not a period. Choose hour, day, week or month.")
        return cls(spec, TimeParser.of(table, column, zone_named(zone)), period)

    @property
    def request(self) -> ColumnSelection:
        return replace(self.spec.request, raw=self.times.parts)

    def sketch(self, blocks: Iterable[Block]) -> Periods:
        """Sketch blocks that were read with `request`."""
        periods = Periods()
        for block in blocks:
            seconds = self.times.seconds(block)
            periods.undated += int(np.isnan(seconds).sum())
            for span, rows in self.spans(seconds):
                accumulator = Accumulator(self.spec)
                accumulator.add(replace(block, raw={}).take(rows))
                part = accumulator.finish()
                periods[span] = periods[span] + part if span in periods else part
                _require_few(len(periods))
        return periods

    def finished(self, periods: Periods, name: str) -> Periods:
        """Refuse a whole table's result if it is empty, and warn of the rows left out."""
        undated = f'{name}: {periods.undated:,} rows have no time in "{self.times.column}"'
        if periods.undated and not periods:
            raise DataError(f"{undated}, and no row has one. Choose another column.")
        finished(sum(periods.values(), Sketch.empty(self.spec)), name)
        if periods.undated:
            warnings.warn(f"{undated}, and are left out.", SketchWarning, stacklevel=3)
        starts = {start.astimezone(self.times.zone).hour for start, _ in periods}
        if self.period == "hour" and starts == {0} and len(periods) > 1:
            message = (
                f'{name}: every time in "{self.times.column}" is in the first hour of a day. '
                "If it holds only dates, split by day, or name a column of times too: DATE,TIME."
            )
            warnings.warn(message, SketchWarning, stacklevel=3)
        return periods + Periods()

    def spans(self, seconds: Floats) -> Iterator[tuple[Span, Integers]]:
        return spans_in(seconds, self.period, self.times.zone)


def spans_in(seconds: Floats, period: Period, zone: ZoneInfo) -> Iterator[tuple[Span, Integers]]:
    """Yield each period that has rows, with their positions."""
    order = np.argsort(seconds, kind="stable")[: np.count_nonzero(~np.isnan(seconds))]
    ordered = seconds[order]
    first = 0
    while first < len(order):
        span = span_of(datetime.fromtimestamp(ordered[first], UTC), period, zone)
        stop = max(first + 1, int(np.searchsorted(ordered, span[1].timestamp())))
        yield span, order[first:stop]
        first = stop


def span_of(moment: datetime, period: Period, zone: ZoneInfo) -> Span:
    """Return the local hour, day, week or month around a moment.

    A day may have 23 or 25 hours, and a week begins on Monday, as in ISO 8601. The ends are in
    UTC: in their own zone, the two 01:00 of an autumn night would compare equal.
    """
    local = moment.astimezone(zone).replace(minute=0, second=0, microsecond=0)
    if period == "hour":
        return local.astimezone(UTC), local.astimezone(UTC) + timedelta(hours=1)
    start = local.replace(hour=0, fold=0)
    if period == "month":
        start = start.replace(day=1)
        end = (start + timedelta(31)).replace(day=1)
    elif period == "week":
        start -= timedelta(start.weekday())
        end = start + timedelta(7)
    else:
        end = start + timedelta(1)
    return start.astimezone(UTC), end.astimezone(UTC)


def _require_few(periods: int) -> None:
    if periods > MAX_PERIODS:
        raise DataError(
            f"The rows fall into more than {MAX_PERIODS:,} periods. "
            "Choose a longer period, or send the table in parts."
        )


def sketch_periods(
    table: Table, spec: Spec, *, column: str, period: Period, zone: str = "UTC"
) -> Periods:
    """Sketch each period of a table in one pass, on this thread."""
    split = TimeSplit.of(table, spec, column, period, zone)
    return split.finished(split.sketch(table.blocks(split.request)), table.name)
