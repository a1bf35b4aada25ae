"""Columns of times as numbers: seconds since 1970, their parts, and the calendar's boundaries."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field, field_validator

from sketchcore.arrays import Floats
from sketchcore.errors import DataError, ReadOption
from sketchcore.records import Record
from sketchcore.tables.dates import ISO, LARGEST_SECONDS, parse_times, text_styles, two_ways_error

TimePart = Literal["hour", "weekday", "month"]
# Each part's first and last value. As in DuckDB, Sunday is 0.
TIME_PARTS: dict[TimePart, tuple[int, int]] = {"hour": (0, 23), "weekday": (0, 6), "month": (1, 12)}
DAY = 86_400
_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_YEARS_1_TO_9999 = (-62_135_510_400.0, 253_402_300_799.0)
# NumPy's units, each with the number of them between two boundaries.
_STEPS = (("h", 1), ("D", 1), ("M", 1), ("M", 3), ("Y", 1), ("Y", 10), ("Y", 100))


def zone_named(zone: str) -> ZoneInfo:
    try:
        return ZoneInfo(zone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise DataError(
            f"{zone!r} is not a time zone. Give a name such as UTC or America/New_York."
        ) from None


class TimeForm(Record):
    """What a column's seconds stand for. A date or a local time counts on the wall clock."""

    kind: Literal["date", "local", "instant"]
    zone: str = "UTC"
    style: str | None = Field(default=None, description="The pattern of the pilot's dates.")
    step: int = Field(default=1, ge=1, description="The seconds that the pilot's times differ by.")

    @field_validator("zone")
    @classmethod
    def _check(cls, zone: str) -> str:
        try:
            return zone_named(zone).key
        except DataError as error:
            raise ValueError(str(error)) from None

    def wall(self, seconds: Floats) -> Floats:
        """Return what the clocks in the zone show at these times."""
        return _to_wall(seconds, self.zone) if self.kind == "instant" else seconds

    def from_wall(self, wall: Floats) -> Floats:
        return _from_wall(wall, self.zone) if self.kind == "instant" else wall

    def part(self, seconds: Floats, part: TimePart) -> Floats:
        return part_of(self.wall(seconds), part)

    def array(self, seconds: Floats) -> pa.Array:
        """Return dates or timestamps, with nulls for NaN."""
        seconds = seconds.clip(*_YEARS_1_TO_9999)
        if self.kind == "date":
            return pa.array(np.floor(seconds / DAY), from_pandas=True).cast("int32").cast("date32")
        zone = self.zone if self.kind == "instant" else None
        ticks = pa.array(np.rint(seconds * 1e6), from_pandas=True).cast("int64", safe=False)
        return ticks.cast(pa.timestamp("us", zone))

    def text(self, seconds: float) -> str:
        """Return a time in ISO 8601. One that is no midnight keeps its clock, even among dates."""
        moment = datetime(1970, 1, 1) + timedelta(
            seconds=float(np.clip(seconds, *_YEARS_1_TO_9999))
        )
        if self.kind == "instant":
            with suppress(OverflowError):
                moment = moment.replace(tzinfo=UTC).astimezone(ZoneInfo(self.zone))
        return str(moment.date() if self.kind == "date" and not seconds % DAY else moment)

    def seconds(self, moment: datetime) -> float:
        """Return the number for a time. One with no offset is on the zone's clock."""
        seconds = np.array([moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()])
        return float(self._converted(seconds, is_wall=moment.tzinfo is None)[0])

    def _converted(self, seconds: Floats, *, is_wall: bool) -> Floats:
        if is_wall:
            return self.from_wall(seconds)
        return seconds if self.kind == "instant" else _to_wall(seconds, self.zone)

    def read(
        self,
        column: pa.Array,
        time_format: str | None,
        missing: Collection[str],
        where: Callable[[int], str] | None,
    ) -> Floats:
        """Return a column's seconds. A cell that is no time is refused at `where`, or is NaN."""
        column = _as_times(column, missing)
        if pa.types.is_timestamp(column.type):
            return self._converted(_seconds(column), is_wall=column.type.tz is None)
        encoded = pc.dictionary_encode(column)
        texts, codes = encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy()
        styles = _styles(texts, time_format)
        if len(styles) > 1 and self.style not in styles:
            raise two_ways_error(where(0) if where else "A column", texts[0])
        seconds, is_wall = parse_times(
            texts, self.style if self.style in styles else [*styles, ISO][0]
        )
        if where and np.isnan(seconds).any():
            text = texts[code := int(np.isnan(seconds).argmax())]
            raise DataError(
                f'{where(int(np.argmax(codes == code)))} holds "{text[:40]}", which is not a time '
                "in the form of the others. If it marks a missing value, pass ",
                ReadOption("na", text),
                ".",
            )
        for wall in (True, False):
            seconds[is_wall == wall] = self._converted(seconds[is_wall == wall], is_wall=wall)
        return np.asarray(np.append(seconds, np.nan)[codes])


def form_of(
    column: pa.Array, zone: str | None, time_format: str | None, missing: Collection[str]
) -> TimeForm | None:
    """Return the form of a sample of times, or None unless they can be read in just one way."""
    is_date = pa.types.is_date(column.type)
    if (
        pa.types.is_time(column.type)
        or pa.types.is_duration(column.type)
        or pa.types.is_interval(column.type)
    ):
        return None
    times, style = _as_times(column, missing), None
    if pa.types.is_timestamp(times.type):
        is_wall = times.type.tz is None
        is_date |= not pa.types.is_timestamp(column.type) and not np.any(_seconds(times) % DAY > 0)
        if pa.types.is_timestamp(column.type) and not zone and not is_wall:
            with suppress(DataError):  # It may be an offset, and no zone.
                zone = zone_named(times.type.tz).key
    else:
        texts = pc.unique(times).drop_null().to_pylist()
        if len(styles := _styles(texts, time_format)) != 1:
            return None
        style, is_date = styles[0], not any(":" in text for text in texts)
        is_wall = parse_times(texts[:100], style)[1].all()
    kind: Literal["date", "local", "instant"] = "instant"
    if is_wall:
        kind = "date" if is_date else "local"
    return TimeForm(kind=kind, zone=zone or "UTC", style=style)


def _styles(texts: list[str], time_format: str | None) -> list[str]:
    if time_format and "%" in time_format:
        return [time_format]
    return text_styles(texts[:: 1 + len(texts) // 500], time_format)


def _as_times(column: pa.Array, missing: Collection[str]) -> pa.Array:
    """Return timestamps if the column has them or spells them in ISO 8601, and else its text."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_timestamp(column.type):
        return column
    if pa.types.is_date(column.type) or column.null_count == len(column):
        return column.cast(pa.timestamp("s"))
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    text = pc.if_else(pc.is_in(text, pa.array(list(missing), pa.string())), None, text)
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            text.drop_null()[:1].cast(pa.timestamp("us", zone))  # A whole column fails slowly.
            return text.cast(pa.timestamp("us", zone))
    return text


def _seconds(moments: pa.Array) -> Floats:
    ticks = moments.cast(pa.int64()).cast(pa.float64(), safe=False).fill_null(np.nan)
    values = np.frombuffer(ticks.buffers()[1] or b"", np.float64, len(ticks), 8 * ticks.offset)
    return values / _PER_SECOND[moments.type.unit]


def _shifted(seconds: Floats, convert: Callable[[pa.Array], pa.Array]) -> Floats:
    """Apply a zone's offsets, which change only on a quarter hour."""
    quarters = np.floor(np.nan_to_num(seconds).clip(-LARGEST_SECONDS, LARGEST_SECONDS) / 900)
    encoded = pc.dictionary_encode(pa.array(quarters.astype(np.int64) * 900))
    offsets = _seconds(convert(encoded.dictionary)) - encoded.dictionary.to_numpy()
    return np.asarray(seconds + offsets[encoded.indices.to_numpy()])


def _to_wall(seconds: Floats, zone: str) -> Floats:
    if zone == "UTC":
        return seconds
    return _shifted(seconds, lambda ticks: pc.local_timestamp(ticks.cast(pa.timestamp("s", zone))))


def _from_wall(wall: Floats, zone: str) -> Floats:
    """A time that occurs twice is the first, and one that is skipped is the moment after."""
    if zone == "UTC":
        return wall
    rules = {"ambiguous": "earliest", "nonexistent": "latest"}
    return _shifted(
        wall, lambda ticks: pc.assume_timezone(ticks.cast("timestamp[s]"), zone, **rules)
    )


def part_of(wall: Floats, part: TimePart) -> Floats:
    """Return the hour, weekday or month of wall-clock times."""
    days = np.floor(wall / DAY)
    if part == "hour":
        return np.asarray(np.floor((wall - DAY * days) / 3600))
    if part == "weekday":
        return np.asarray(days + 4 - 7 * np.floor((days + 4) / 7))
    is_known = np.isfinite(days)
    whole = np.where(is_known, days, np.fmin.reduce(days, initial=1e7)).astype(np.int64)
    first, last = whole.min(initial=10**7), whole.max(initial=0)
    # Days repeat, so each is converted once if they lie close together.
    is_close = 0 <= last - first < len(whole)
    months = (np.arange(first, last + 1) if is_close else whole).astype("M8[D]").astype("M8[M]")
    numbers = months.astype(np.int64) % 12 + 1.0
    return np.where(is_known, numbers[whole - first] if is_close else numbers, np.nan)


def calendar_marks(low: float, high: float, form: TimeForm, most: int) -> list[float]:
    """Return the starts of hours, days, months or years, that enclose `low` and `high`."""
    wall = form.wall(np.clip([low, high], -LARGEST_SECONDS, LARGEST_SECONDS))
    for unit, step in _STEPS[form.kind == "date" :]:
        first, last = (
            np.floor(wall).astype(np.int64).astype("M8[s]").astype(f"M8[{unit}]").astype(np.int64)
            // step
        )
        if last - first < most:
            break
    marks = (np.arange(first, last + 2) * step).astype(f"M8[{unit}]").astype("M8[s]")
    return [float(each) for each in np.unique(form.from_wall(marks.astype(np.int64).astype(float)))]
