"""Gathering what was read from some sources into one commit."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sketchcore.errors import DataError, Option, SketchWarning
from sketchcore.privacy import Release
from sketchcore.sketching import Span, Spec, TimeSplit
from sketchcore.storage import (
    UNDATED,
    Book,
    CountedSource,
    Part,
    Push,
    Receipt,
    Ruling,
    SourceStep,
    Split,
    period_key,
    period_of,
)
from sketchcore.tables import Table
from sketchcore_service.counting.readings import LATER, REST, Reader, Reading
from sketchcore_service.schemas import Splitting

# Files share sums once a push would have this many more of them than it has periods.
_SPARE_SUMS = 256


@dataclass(frozen=True)
class Destination:
    """A site's place in a collection. With a `release`, it is given sums that still need noise."""

    spec: Spec
    book: Callable[[str], Book]
    commit: Callable[[Push, Sequence[Part]], Receipt]
    release: Release | None = None
    span: Span | None = None
    most_cells: float = math.inf
    salt: str = ""  # For the names of rows that have none, if those must not tell the rows.
    # With this, which fetches the latest spec, a push may give that what its rows need.
    extendable: Callable[[], Spec] | None = None

    def reader(self, table: Table, book: Book, split: Split | None, options: Splitting) -> Reader:
        by_time = None
        if split and split.column:
            by_time = TimeSplit.of(table, self.spec, split.column, split.period, split.zone)
        stated, by_cell = period_key(options.start, options.end), self.min_rows(book) > 1
        how = (split, by_time, stated, self.span, book.horizon, by_cell, self.most_cells)
        return Reader(self.spec, self.release, *how)

    def min_rows(self, book: Book) -> int:
        return 1 if self.release else book.policy.min_rows


def split_for(
    options: Splitting, known: Sequence[CountedSource], usual: Split | None
) -> Split | None:
    """Return how to file rows: as asked, or else as their table was, or else as is usual here."""
    own = next((one for one in known if one.split or UNDATED in one.periods), None)
    before = own.split if own else usual
    column = options.time_column or (before.column if before and not options.start else None)
    if not column and options.split_or(Split()) != Split():
        raise DataError(
            "A period and a zone need the rows' times. Pass ", Option("time_column"), "."
        )
    return options.split_or(before or usual or Split()).copy_with(column=column) if column else None


@dataclass
class _Bundle:
    sums: Any
    members: tuple[str, ...]

    def __add__(self, other: _Bundle) -> _Bundle:
        return _Bundle(self.sums + other.sums, tuple(dict.fromkeys(self.members + other.members)))


class Shipment:
    """The steps of some sources, and their sums.

    Neighbours share sums when there are many. All do if each sum gets noise, or must have
    `min_rows`, in which case the cells with too few are held back.
    """

    def __init__(self, target: Destination, book: Book) -> None:
        self._min_rows = target.min_rows(book)
        self._shift = 64 if target.release or self._min_rows > 1 else 0
        self._bundles: dict[tuple[int, str], _Bundle] = {}
        self._units: set[str] = set()
        self._plans: dict[str, Ruling] = {}
        self.steps: dict[str, SourceStep] = {}
        self.held: dict[str, Any] = {}

    def add(
        self, known: CountedSource, read: CountedSource, plan: Ruling, reading: Reading, **step: Any
    ) -> None:
        """Take the step that a plan makes, with the sums that it needs from a reading."""
        name, rows = read.name, 0
        for (unit, kind), sums in reading.sums.items():
            period = period_of(unit)
            by_kind = (kind & REST and period in plan.rest) or (
                kind & LATER and period in plan.later
            )
            if period in plan.whole or by_kind:
                self._gather(len(self.steps) >> self._shift, unit, _Bundle(sums, (name,)))
                rows += sums.count
        source, self._plans[name] = plan.applied(known, read), plan
        step["untimed"] = "" if known.revision else reading.untimed.to_text()
        self.steps[name] = SourceStep(
            source=source, dropped=frozenset(plan.dropped), rows=rows, **step
        )
        while len(self._bundles) > len(self._units) + _SPARE_SUMS:
            bundles, self._bundles, self._shift = self._bundles, {}, self._shift + 1
            for (number, unit), bundle in bundles.items():
                self._gather(number >> 1, unit, bundle)

    def parts(self) -> list[Part]:
        """Hold back what has too few rows, and return the rest by period."""
        bundles, self._bundles = self._bundles, {}
        for (number, unit), bundle in bundles.items():
            period = period_of(unit)
            can_wait = not any(period in self._plans[name].later for name in bundle.members)
            if self._min_rows > 1 and can_wait and 0 < bundle.sums.smallest_part < self._min_rows:
                self.held[unit] = bundle.sums
                for name in bundle.members:
                    self._hold(name, unit)
            else:
                self._gather(number, period, bundle)
        return [
            Part.in_period(bundle.sums, period, members=bundle.members)
            for (_, period), bundle in sorted(self._bundles.items())
        ]

    @property
    def sums(self) -> list[Any]:
        return [bundle.sums for bundle in self._bundles.values()]

    @property
    def held_rows(self) -> int:
        return sum(sums.count for sums in self.held.values())

    def _gather(self, number: int, unit: str, bundle: _Bundle) -> None:
        earlier = self._bundles.get((number, unit))
        self._bundles[number, unit] = earlier + bundle if earlier else bundle
        self._units.add(unit)

    def _hold(self, name: str, cell: str) -> None:
        """Leave a cell's mark where it was, so that the next reading finds its rows again."""
        step = self.steps[name]
        marks = {each: mark for each, mark in step.source.marks.items() if each != cell}
        if period_of(cell) in self._plans[name].whole:
            marks[cell] = None
        source = step.source.copy_with(marks=marks, stamp="", digest="")
        self.steps[name] = step.copy_with(source=source)


def warn_of_rows_left(name: str, left_out: Mapping[str, int], held: int, min_rows: int) -> None:
    messages = [
        f"{name}: {rows:,} rows {cause}, and are left out." for cause, rows in left_out.items()
    ]
    if held:
        messages.append(
            f"{held:,} rows were held back: their period or group, or the far-out rows in it, are "
            f"fewer than the {min_rows:,} that the collection requires. They count when the same "
            "source is sent again with enough. A spec without extremes sets no far-out rows apart."
        )
    for message in messages:
        warnings.warn(message, SketchWarning, stacklevel=3)
