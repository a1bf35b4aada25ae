"""Releasing each period of a declared time span, whether or not it has rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

import numpy as np

from sketchcore.errors import PrivacyError
from sketchcore.privacy.mechanism import add_noise
from sketchcore.privacy.releases import Release, warn_site
from sketchcore.privacy.tallies import Tally
from sketchcore.sketching import Period, Periods, Span, TimeSplit, add_by_key, span_of

if TYPE_CHECKING:
    from sketchcore.tables import Block, ColumnSelection, Table, TimeParser

# Periods times groups. The noise for each takes about a tenth of a second.
MAX_SETS = 10_000


def periods_over(start: datetime, end: datetime, period: Period, zone: ZoneInfo) -> Iterator[Span]:
    """Yield the whole periods that overlap [start, end), or the one that holds an instant."""
    try:
        first = span_of(start, period, zone)[0]
        while True:
            last = span_of(first, period, zone)[1]
            if last <= first:  # Clocks that go back by half an hour leave a stub.
                last = span_of(first + timedelta(hours=1), period, zone)[0]
            if last > start:
                yield first, last
                if last >= end:
                    return
            first = last
    except (OverflowError, ValueError):
        raise PrivacyError("A period lies outside the years 1 to 9999. Check the times.") from None


@dataclass(frozen=True, eq=False)
class Tallies:
    """A tally for each period that has rows, by its position, and how many rows are in none."""

    periods: Mapping[int, Tally]
    outside: int = 0

    def __add__(self, other: Tallies) -> Tallies:
        return Tallies(add_by_key(self.periods, other.periods), self.outside + other.outside)

    def digest(self) -> str:
        return " ".join(f"{at}:{tally.digest()}" for at, tally in sorted(self.periods.items()))


@dataclass(frozen=True)
class ReleaseByTime:
    """A release for each period. A row is in at most one, so each gets the whole guarantee."""

    each: Release
    clock: TimeParser
    spans: tuple[Span, ...]

    @classmethod
    def of(
        cls,
        each: Release,
        table: Table,
        column: str,
        period: Period,
        zone: str,
        span: tuple[datetime | None, datetime | None],
    ) -> ReleaseByTime:
        start, end = span
        if not (start and end and start.tzinfo and end.tzinfo and start < end):
            raise PrivacyError(
                "Periods read off the rows would show when there were any. Declare the span to "
                "release: a start (--time) and a later end (--end), each with its zone."
            )
        clock = TimeSplit.of(table, each.plan.spec, column, period, zone).clock
        most = MAX_SETS // len(each.plan.labels)
        whole = list(islice(periods_over(start, end, period, clock.zone), most + 1))
        if len(whole) > most:
            raise PrivacyError(
                f"One release has at most {MAX_SETS:,} periods times groups. Choose a longer "
                "period, or a shorter span."
            )
        start, end = start.astimezone(UTC), end.astimezone(UTC)
        return cls(each, clock, tuple((max(a, start), min(b, end)) for a, b in whole))

    @property
    def request(self) -> ColumnSelection:
        return replace(self.each.request, raw=self.clock.parts)

    def tally(self, blocks: Iterable[Block], number: int = 0) -> Tallies:
        edges = [moment.timestamp() for moment in (self.spans[0][0], *(b for _, b in self.spans))]
        total = Tallies({})
        for block in blocks:
            # A missing time is NaN, which sorts past the last edge.
            seconds = self.clock.seconds(block)
            places = np.searchsorted(edges, seconds, side="right") - 1
            inside = (places >= 0) & (places < len(self.spans))
            rows = replace(block, raw={})
            periods = {
                at: self.each.tally([rows.take(np.flatnonzero(places == at))])
                for at in np.unique(places[inside]).tolist()
            }
            total += Tallies(periods, int(np.count_nonzero(~inside)))
        return total

    def finish(self, tallies: Tallies, name: str) -> Periods:
        plan = self.each.plan
        empty = Tally.empty(plan)
        left_out = f'rows were left out as their "{self.clock.column}" is not in the span'
        noted = replace(empty, notes=Counter({left_out: tallies.outside}))
        warn_site(plan, sum(tallies.periods.values(), empty + noted), name)
        return Periods(
            (span, add_noise(plan, tallies.periods.get(at, empty), self.each.guarantee))
            for at, span in enumerate(self.spans)
        )
