"""A private release, from the checks before its pass to the warnings after it."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import numpy as np

from sketchcore.errors import Option, PrivacyError, SketchWarning
from sketchcore.privacy.accounting import DEFAULT_DELTA, guarantee_of
from sketchcore.privacy.mechanism import add_noise
from sketchcore.privacy.plans import IntegerSums, Plan, integer_sums
from sketchcore.sketching import (
    OTHER,
    Guarantee,
    Period,
    Periods,
    Sketch,
    Span,
    Spec,
    TimeSplit,
    add_by_key,
    is_pilot,
    span_of,
)
from sketchcore.tables import Block, ColumnSelection, ReadOptions, Table, TimeParser, open_table

MOST_NOTES = 6
# Summaries name no rare level, so this share of unlisted ones is to be expected.
RARE_SHARE = 0.05
# Periods times groups. The noise for each takes about a second with cross-tabs.
MAX_SETS = 10_000


@dataclass(frozen=True)
class Release:
    """What to read, how to sum it, and how to add the noise. It can be sent to workers."""

    plan: Plan
    guarantee: Guarantee

    @classmethod
    def of(cls, spec: Spec, epsilon: float, delta: float) -> Release:
        """Check all that can be checked before a row is read."""
        return cls(Plan(spec), guarantee_of(epsilon, delta))

    def require_other_rows(self, table: Table) -> None:
        """Refuse the spec's own pilot, for a file that takes the spec to people who lack it.

        A service already has its collection's spec, so a push has no need of this.
        """
        spec = self.plan.spec
        if spec.origin == "data" and is_pilot(table, spec.inputs):
            raise PrivacyError(
                f"The spec was made from {table.name}, and a release carries its spec, with those "
                "rows' exact means and rarest levels. Make it from other rows, from a summary of "
                "these, or from declared ranges. If they are public, make it with ",
                Option("public", True),
                ".",
            )

    @property
    def request(self) -> ColumnSelection:
        return self.plan.spec.request

    def tally(self, blocks: Iterable[Block], number: int = 0) -> IntegerSums:
        """Sum the blocks of one partition. The results add."""
        return integer_sums(self.plan, blocks)

    def finish(self, sums: IntegerSums, name: str) -> Sketch:
        """Add the noise. A table of no rows is released like any other."""
        return self.finish_each([sums], name)[0]

    def finish_each(self, each: Sequence[IntegerSums], name: str) -> list[Sketch]:
        """Release several sums that share no row, with one warning for them all."""
        plan = self.plan
        released = [add_noise(plan, sums, self.guarantee) for sums in each]
        swayed = (swayed_columns(plan, *pair) for pair in zip(each, released, strict=True))
        warn_site(plan, sum(each, IntegerSums.empty(plan)), name, set().union(*swayed))
        return released


def swayed_columns(plan: Plan, sums: IntegerSums, released: Sketch) -> set[str]:
    """Return the numbers whose sums the clipping of a few far values moved more than the noise."""
    names, swayed = np.array([column.name for column in plan.spec.encoding.numbers], object), set()
    for label, part in released.parts.items() if len(names) else ():
        exact = sums.of_group(plan, label)
        swayed |= set(names[plan.grids.is_swayed(exact["first"], exact["tails"], part.noise)])
    return swayed


def warn_site(plan: Plan, sums: IntegerSums, name: str, swayed: Iterable[str]) -> None:
    """Tell whoever holds the rows what was done to them. None of this is in the release."""
    notes = [] if sums.count else ["no row is left, so the release is pure noise"]
    if skipped := int(sums.skipped[0]):
        worst = sorted(zip(sums.skipped[1:].tolist(), plan.gaps, strict=True), reverse=True)[:5]
        causes = ", ".join(f'{count:,} in "{column}"' for count, column in worst if count)
        share = skipped / (skipped + sums.count)
        notes.append(f"skipped {skipped:,} rows ({share:.2%}) with no usable value: {causes}")
    notes += [f"{count:,} {what}" for what, count in sums.notes.most_common(MOST_NOTES)]
    notes += [
        f'{count:,} values of "{column}" are not in the spec, and count as "{OTHER}"'
        for column, count in sums.unlisted.most_common(MOST_NOTES)
        if count > RARE_SHARE * sums.count or column == plan.spec.by
    ]
    notes += [
        f'a few values of "{column}" lie so far from the rest that they were clipped, which moves '
        "its mean (check that they are no errors, or put it on a log scale)"
        for column in sorted(swayed)[:MOST_NOTES]
    ]
    if notes:
        message = f"{name}: {'; '.join(notes)}. These counts are exact: keep them at this site."
        warnings.warn(message, SketchWarning, stacklevel=4)


def release(
    data: object,
    spec: Spec,
    *,
    epsilon: float,
    delta: float = DEFAULT_DELTA,
    read: ReadOptions | None = None,
) -> Sketch:
    """Sketch a table under (ε, δ)-differential privacy for adding or removing one row.

    Each call draws new noise and spends the budget again, so save the result and send that file.
    The guarantee is for what the release adds to its spec, which it carries.

    Parameters
    ----------
    data : path, glob, URL, DataFrame, Arrow table, 2-D array, or an iterator of these
    spec : Spec
        From the sites' summaries, from declared ranges, or from a pilot of other rows. Values are
        clipped to declared ranges. Other ranges are widened if a crowd of values lies beyond.
    epsilon, delta : float
        The guarantee. A smaller value gives more privacy, and more noise.
    read : ReadOptions, optional

    Returns
    -------
    Sketch
        Its `privacy` holds the guarantee. It merges and decodes like any other.

    Examples
    --------
    >>> agreed = sc.Spec.from_summaries([sc.summarize(rows)], size=64)
    >>> sc.release(rows, agreed, epsilon=1).privacy.epsilon
    1.0
    """
    job = Release.of(spec, epsilon, delta)
    table = open_table(data, spec.reading(read))
    job.require_other_rows(table)
    return job.finish(job.tally(table.blocks(job.request)), table.name)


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
class SumsByPeriod:
    """The sums of each period that has rows, by its position, and how many rows are in none."""

    periods: Mapping[int, IntegerSums]
    outside: int = 0

    def __add__(self, other: SumsByPeriod) -> SumsByPeriod:
        return SumsByPeriod(add_by_key(self.periods, other.periods), self.outside + other.outside)

    def digest(self) -> str:
        return " ".join(f"{at}:{sums.digest()}" for at, sums in sorted(self.periods.items()))


@dataclass(frozen=True)
class ReleaseByTime:
    """A release for each period. A row is in at most one, so each gets the whole guarantee."""

    each: Release
    times: TimeParser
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
                "release: ",
                Option("start"),
                " and a later ",
                Option("end"),
                ", each with its zone.",
            )
        times = TimeSplit.of(table, each.plan.spec, column, period, zone).times
        most = MAX_SETS // len(each.plan.labels)
        whole = list(islice(periods_over(start, end, period, times.zone), most + 1))
        if len(whole) > most:
            raise PrivacyError(
                f"One release has at most {MAX_SETS:,} periods times groups. Choose a longer "
                "period, or a shorter span."
            )
        start, end = start.astimezone(UTC), end.astimezone(UTC)
        return cls(each, times, tuple((max(a, start), min(b, end)) for a, b in whole))

    @property
    def request(self) -> ColumnSelection:
        return replace(self.each.request, raw=self.times.parts)

    def tally(self, blocks: Iterable[Block], number: int = 0) -> SumsByPeriod:
        edges = [moment.timestamp() for moment in (self.spans[0][0], *(b for _, b in self.spans))]
        total = SumsByPeriod({})
        for block in blocks:
            # A missing time is NaN, which sorts past the last edge.
            seconds = self.times.seconds(block)
            places = np.searchsorted(edges, seconds, side="right") - 1
            inside = (places >= 0) & (places < len(self.spans))
            rows = replace(block, raw={})
            periods = {
                at: self.each.tally([rows.take(np.flatnonzero(places == at))])
                for at in np.unique(places[inside]).tolist()
            }
            total += SumsByPeriod(periods, int(np.count_nonzero(~inside)))
        return total

    def finish(self, sums: SumsByPeriod, name: str) -> Periods:
        empty = IntegerSums.empty(self.each.plan)
        each = [sums.periods.get(at, empty) for at in range(len(self.spans))]
        left_out = f'rows were left out as their "{self.times.column}" is not in the span'
        each[0] += replace(empty, notes=Counter({left_out: sums.outside}))
        return Periods(zip(self.spans, self.each.finish_each(each, name), strict=True))
