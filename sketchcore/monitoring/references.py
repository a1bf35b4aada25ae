"""Which windows are expected, and which others each is held against."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cached_property
from itertools import pairwise
from statistics import median
from zoneinfo import ZoneInfo

import numpy as np

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.errors import Option, TaskError
from sketchcore.monitoring.limits import OUTLIERS_FROM, WINDOWS_AN_OUTLIER
from sketchcore.monitoring.records import MIN_REFERENCE_WINDOWS, DriftOptions
from sketchcore.sketching import MAX_PERIODS, Period, Span, span_of

# A reference window is kept this share of the reference away from what it is compared with:
# its neighbours resemble it more than the reference will resemble any later window.
GUARD = 1 / 6
# With `same` and no `last`, a reference has at most this many windows.
USUAL_LAST = {"weekday": 12, "hour": 28, "month": 93}
# After the last rows, windows are expected for this long: enough to outlast a quiet weekend.
SILENCE = timedelta(days=7)
MAX_EMPTY_WINDOWS = 5000
SPARE_WINDOWS = 8
HOUR, DAY, MONTH = timedelta(hours=1), timedelta(days=1), timedelta(days=28)


@dataclass(frozen=True, eq=False)
class Reference:
    """Snapshots by their numbers: the reference's `members`, and those `tested` against it."""

    members: Integers
    tested: Integers
    in_time: bool = True  # The members follow each other, and are not peers.

    @property
    def size(self) -> int:
        return len(self.members)

    @cached_property
    def rows(self) -> Integers:
        """The snapshot behind each row of a measure."""
        return np.concatenate([self.members, self.tested])

    @property
    def guard(self) -> int:
        return int(GUARD * self.size) if self.in_time else 0

    def against(self, counted: Flags | None = None) -> Floats:
        """Return rows x members, with 1 where a row is held against a member that is `counted`."""
        counted = np.ones(self.size, bool) if counted is None else counted
        places, weights = np.cumsum(counted), np.ones((len(self.rows), self.size))
        weights[: self.size] = np.abs(places[:, None] - places) > self.guard
        return weights * counted

    @cached_property
    def _weights(self) -> Floats:
        return self.against()

    def rests(self, values: Floats) -> Floats:
        """Return, for each row, the sum of the members that it is held against."""
        return (self._weights @ values[: self.size].reshape(self.size, -1)).reshape(values.shape)

    def usual(self, values: Floats) -> list[float]:
        """Return the members' lowest and highest values less outliers, or nothing."""
        ordered = np.sort(values[: self.size][~np.isnan(values[: self.size])])
        outliers = allowed_outliers(len(ordered))
        return ordered[[outliers, -1 - outliers]].tolist() if len(ordered) else []


def length_of(options: DriftOptions) -> int:
    """Return how many windows with rows a moving reference is to have."""
    return options.last or USUAL_LAST[options.same or "month"]


def allowed_outliers(windows: int) -> int:
    return 0 if windows < OUTLIERS_FROM else max(1, windows // WINDOWS_AN_OUTLIER)


def gaps_between(spans: Sequence[Span]) -> Iterator[Span]:
    """Yield the windows that are absent from a run of hours, days, weeks or months."""
    if len(spans) < 2:
        return
    length = median_length(spans)
    if length <= timedelta() or any(abs((end - start) / length - 1) > 0.15 for start, end in spans):
        return
    if (spans[-1][1] - spans[0][0]) / length > MAX_PERIODS:
        return
    for (_, start), (end, _) in pairwise(spans):
        start, end = start.astimezone(UTC), end.astimezone(UTC)
        count = round((end - start) / (timedelta(30.44) if _is_month(length) else length))
        edges = [start + (end - start) * at / count for at in range(1, count)]
        if _is_month(length):
            offset = start - _nearest_month(start)
            edges = [_nearest_month(edge) + offset for edge in edges]
        if count > 0:
            yield from pairwise([start, *edges, end])


def expected_spans(
    filled: Mapping[Span, datetime], until: datetime | None, period: Period, zone: ZoneInfo
) -> list[Span]:
    """Return the filled windows, those between them, and any after them that end by `until`.

    `filled` gives, in order, the time until which each one's rows run. That may be in a later
    window, which is then not known to be empty.
    """
    spans: list[Span] = []
    room, covered = MAX_EMPTY_WINDOWS, datetime.min.replace(tzinfo=UTC)
    for span, following in zip(filled, [*list(filled)[1:], None], strict=False):
        spans.append(last := span)
        covered = max(covered, filled[span])
        stop = following[0] if following else until or span[1]
        while room and last[1] < stop and (last := span_of(last[1], period, zone))[1] <= stop:
            if not following and last[0] - max(covered, span[1]) >= SILENCE:
                break
            room -= 1
            if last[0] >= covered:
                spans.append(last)
    return spans


def median_length(spans: Sequence[Span]) -> timedelta:
    return timedelta(seconds=median((end - start).total_seconds() for start, end in spans))


def _is_month(length: timedelta) -> bool:
    return MONTH - HOUR <= length <= MONTH + 3 * DAY + HOUR


def _nearest_month(moment: datetime) -> datetime:
    return (moment + 15 * DAY).replace(day=1, hour=0, minute=0, second=0, microsecond=0)


class Calendar:
    """The place of each window in the day, the week and the year."""

    def __init__(self, length: timedelta, zone: tzinfo) -> None:
        self.length, self.zone = length, zone

    def require(self, same: str | None) -> None:
        longest = {"hour": 12 * HOUR, "weekday": DAY + HOUR, "month": MONTH + 4 * DAY}
        if same and self.length > longest[same]:
            raise TaskError(
                f"The windows are too long to be matched by {same}. Use shorter ones, or ",
                Option("last", 28),
                ".",
            )

    def slot(self, span: Span, same: str | None) -> Hashable:
        # The middle of a day is on its date in nearly any zone.
        middle = (span[0] + (span[1] - span[0]) / 2).astimezone(self.zone)
        hour = middle.hour if self.length < DAY - HOUR else None
        slots = {"hour": hour, "weekday": (middle.weekday(), hour), "month": middle.month}
        return slots[same] if same else None

    def earlier(self, spans: Sequence[Span], options: DriftOptions) -> Iterator[list[int]]:
        """Yield, for each of a run of windows, the earlier ones that are of its kind.

        There are more than a reference needs, since some may have no rows.
        """
        slots = [self.slot(span, options.same) for span in spans]
        seen: dict[Hashable, list[int]] = {}
        for at, (span, slot) in enumerate(zip(spans, slots, strict=True)):
            chosen = seen.get(slot, [])
            if options.same == "month":
                assert isinstance(slot, int)
                chosen = [k for k in chosen if span[0] - spans[k][0] > 2 * MONTH]
                if len(chosen) < MIN_REFERENCE_WINDOWS:  # Monthly windows would need five years.
                    beside = (seen.get((slot + step) % 12 + 1, []) for step in (-2, 0))
                    chosen = sorted([*chosen, *(k for each in beside for k in each)])
            yield chosen[-(2 * length_of(options) + SPARE_WINDOWS) :]
            seen.setdefault(slot, []).append(at)

    def expects_rows(self, span: Span, reference: Sequence[tuple[Span, bool]]) -> bool:
        """Say whether a window should have rows, given which of its reference's had any.

        A reference that is empty at night or at weekends excuses those times. One that is often
        empty at no set time excuses all. An outage that is still going on excuses nothing.
        """
        filled = [each for each, has_rows in reference if has_rows]
        if len(filled) >= MIN_REFERENCE_WINDOWS:
            reference = [each for each in reference if each[0] <= filled[-1]]
        empty = [each for each, has_rows in reference if not has_rows]
        allowed = max(1, allowed_outliers(len(reference)))
        if len(empty) <= allowed:
            return len(filled) > len(empty)
        for same in ("hour", "weekday"):
            quiet, busy = (Counter(self.slot(s, same) for s in each) for each in (empty, filled))
            if sum(count for slot, count in quiet.items() if count <= busy[slot]) <= allowed:
                return busy[self.slot(span, same)] > quiet[self.slot(span, same)]
        outages = sum(had and not has for (_, had), (_, has) in pairwise(reference))
        return outages <= allowed and len(filled) > len(empty)
