"""One pass over a source, which sums its new rows and checks that the counted ones are unchanged.

A cell is one group in one period. If its first rows have the hash of its mark, the rest are new.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.errors import Option
from sketchcore.privacy import Release
from sketchcore.sketching import MAX_PERIODS, Accumulator, Span, Spec, TimeSplit, add_by_key
from sketchcore.storage import (
    Bookmark,
    CountedSource,
    Hashes,
    Mark,
    RowSample,
    Split,
    is_kept,
    period_key,
    short_hash,
)
from sketchcore.tables import Block, ColumnSelection, TooLargeError
from sketchcore_service.counting.hashes import (
    WINDOW_ROWS,
    digest,
    mixed,
    number_hashes,
    row_hashes,
    windows,
)

# Bits of a row's kind: it comes after its cell's mark; its time is after the source's latest.
REST, LATER = 1, 2
HEAD_ROWS = (1, 8, 64)


def _no_rows() -> Hashes:
    return np.empty((2, 0), np.uint64)


@dataclass
class Reading:
    """What has been read. `first`, `last` and `totals` hash the values, then the times."""

    rows: int = 0
    first: Hashes = field(default_factory=_no_rows)
    last: Hashes = field(default_factory=_no_rows)
    totals: Hashes = field(default_factory=lambda: np.zeros(2, np.uint64))
    rounded: Hashes = field(default_factory=lambda: np.zeros(2, np.uint64))
    marks: dict[str, Mark] = field(default_factory=dict)
    begun: set[str] = field(default_factory=set)
    sums: dict[tuple[str, int], Any] = field(default_factory=dict)  # By period or cell, and kind.
    old_rows: RowSample = field(default_factory=RowSample)
    new_rows: RowSample = field(default_factory=RowSample)
    untimed: RowSample = field(default_factory=RowSample)  # Of the values alone, if it has times.
    latest: float = -math.inf
    left_out: dict[str, int] = field(default_factory=dict)  # By the cause.

    def __add__(self, later: Reading) -> Reading:
        """Join two runs of a source that were both read with no marks."""
        marks = dict(self.marks)
        for cell, (rows, total) in later.marks.items():
            marks[cell] = _extended(marks.get(cell), rows, total)
        return Reading(
            self.rows + later.rows,
            np.hstack([self.first, later.first])[:, : HEAD_ROWS[-1]],
            np.hstack([self.last, later.last])[:, -WINDOW_ROWS:],
            self.totals + later.totals,
            self.rounded + later.rounded,
            marks,
            sums=dict(add_by_key(self.sums, later.sums)),
            new_rows=self.new_rows.joined(later.new_rows),
            untimed=self.untimed.joined(later.untimed),
            latest=max(self.latest, later.latest),
            left_out=dict(add_by_key(self.left_out, later.left_out)),
        )

    def bookmark(self, rows: int | None = None) -> Bookmark:
        """Return the place after one of the first rows, or else after all that has been read."""
        values, times = self.totals if rows is None else self.first[:, :rows].sum(axis=1)
        last = self.last.sum(axis=0)
        # Rows that repeat could be anywhere in any stream.
        is_distinct = rows is None and len(set(last)) == WINDOW_ROWS
        return Bookmark(
            rows=(rows := rows or self.rows),
            digest=digest(rows, values),
            times=digest(rows, times) if times else "",
            window=f"{windows(last)[0]:x}" if is_distinct else "",
        )

    def as_source(self, name: str, reader: Reader) -> CountedSource:
        rows, (values, timed) = sum(rows for rows, _ in self.marks.values()), self.rounded
        head = sorted({min(self.rows, each) for each in HEAD_ROWS} - {0})
        return CountedSource(
            name=name,
            split=reader.split,
            digest=short_hash(digest(rows, timed) + reader.stated, 24),
            values=digest(rows, values) if rows else "",
            sample=self.old_rows.joined(self.new_rows).to_text(),
            head=tuple(map(self.bookmark, head)),
            end=self.bookmark(),
            latest=self.latest if math.isfinite(self.latest) else None,
            is_hashed=True,
        ).copy_with(marks=self.marks)


def _extended(mark: Mark | None, rows: int, total: int) -> Mark:
    before, so_far = mark or (0, 0)
    return before + rows, (so_far + int(total)) % 2**64


@dataclass(frozen=True)
class Reader:
    """How to read one source. It can be sent to workers."""

    spec: Spec
    release: Release | None
    split: Split | None
    by_time: TimeSplit | None
    stated: str  # The period of all the rows, if they have no times of their own.
    span: Span | None  # The only times to take.
    horizon: datetime | None
    by_cell: bool  # Keep each group's sums apart, so that a small one can be held back.
    most_cells: float
    marks: Mapping[str, Mark | None] = field(default_factory=dict)
    latest: float = math.inf
    sums_old_rows: bool = False

    @property
    def request(self) -> ColumnSelection:
        return self.by_time.request if self.by_time else self.spec.request

    def __call__(self, blocks: Iterable[Block], number: int = 0) -> Reading:
        reading = Reading()
        for block in blocks:
            self.add(reading, block)
        return reading

    def add(self, reading: Reading, block: Block, *, is_old: bool = False) -> Hashes:
        """Add some rows to a reading, and return their hashes after those of the last few."""
        exact, rounded = row_hashes(block, self.spec)
        seconds = self.by_time.times.seconds(block) if self.by_time else None
        times = np.zeros_like(exact) if seconds is None else number_hashes(seconds[:, None])
        both, marked, sampled = (
            np.stack([exact, times]),
            mixed(exact + times),
            mixed(rounded + times),
        )
        recent = np.hstack([reading.last, both])
        reading.rows, reading.last = reading.rows + len(block), recent[:, -WINDOW_ROWS:].copy()
        reading.first = np.hstack(
            [reading.first, both[:, : HEAD_ROWS[-1] - reading.first.shape[1]]]
        )
        reading.totals += both.sum(axis=1)

        kinds, units = np.full(len(block), -1, np.int8), list[tuple[str, Integers]]()
        for period, rows in self._periods(reading, seconds, len(block)):
            kinds[rows] = 0 if is_old else REST
            cells = [(f"{period} {group}", own) for group, own in self._groups(block, rows)]
            for cell, own in cells:
                kinds[own[: self._mark(reading, cell, marked[own])]] = 0
            units += cells if self.by_cell else [(period, rows)]
        self._require_few(reading)
        kept = kinds >= 0
        reading.rounded += np.array([rounded[kept].sum(), sampled[kept].sum()], np.uint64)
        reading.old_rows = reading.old_rows.with_rows(sampled[kinds == 0])
        reading.new_rows = reading.new_rows.with_rows(sampled[kinds == REST])
        if seconds is not None:
            reading.untimed = reading.untimed.with_rows(mixed(rounded[kept]))
            reading.latest = float(seconds[kept].max(initial=reading.latest))
            kinds[seconds > self.latest] |= LATER
        block = replace(block, raw={})
        for unit, rows in units:
            for kind in np.flatnonzero(np.bincount(kinds[rows])).tolist():
                if kind or self.sums_old_rows:
                    chosen = rows[kinds[rows] == kind]
                    sums = self._sums(block if len(chosen) == len(block) else block.take(chosen))
                    earlier = reading.sums.get((unit, kind))
                    reading.sums[unit, kind] = sums if earlier is None else earlier + sums
        return np.asarray(recent.sum(axis=0))

    def _mark(self, reading: Reading, cell: str, hashes: Hashes) -> int:
        """Extend a cell's mark, and return how many of these rows come before the counted one."""
        before, counted = reading.marks.get(cell, (0, 0)), self.marks.get(cell) or (0, 0)
        due = max(0, counted[0] - before[0])
        if due and _extended(before, len(hashes[:due]), hashes[:due].sum()) == counted:
            reading.begun.add(cell)
        reading.marks[cell] = _extended(before, len(hashes), hashes.sum())
        return due

    def _periods(
        self, reading: Reading, seconds: Floats | None, count: int
    ) -> Iterator[tuple[str, Integers]]:
        def leave_out(cause: str, rows: int) -> None:
            if rows:
                reading.left_out[cause] = reading.left_out.get(cause, 0) + int(rows)

        periods: Iterable[tuple[str, Integers]] = [(self.stated, np.arange(count))]
        if self.by_time and seconds is not None:
            leave_out(f'have no time in "{self.by_time.times.column}"', np.isnan(seconds).sum())
            if self.span:
                outside = (seconds < self.span[0].timestamp()) | (
                    seconds >= self.span[1].timestamp()
                )
                leave_out("are not in the span to release", outside.sum())
                seconds = np.where(outside, np.nan, seconds)
            spans = self.by_time.spans(seconds)
            periods = ((period_key(*clipped(span, self.span)), np.sort(at)) for span, at in spans)
        for period, rows in periods:
            if is_kept(period, self.horizon):
                yield period, rows
            else:
                leave_out(EXPIRED, len(rows))

    def _groups(self, block: Block, rows: Integers) -> Iterator[tuple[str, Integers]]:
        if self.spec.by is None:
            yield "", rows
            return
        labels = block.labels[self.spec.by]
        rows = rows[np.argsort(labels.codes[rows], kind="stable")]
        codes, starts = np.unique(labels.codes[rows], return_index=True)
        for code, own in zip(codes.tolist(), np.split(rows, starts[1:]), strict=True):
            yield short_hash(labels.names[code], 10) if code >= 0 else "", own

    def _require_few(self, reading: Reading) -> None:
        most = min(self.most_cells, MAX_PERIODS if self.spec.by is None else math.inf)
        if self.by_time and len(reading.marks) > most:
            raise TooLargeError(
                f"The rows fall into more than {most:,} pairs of a period and a group. Each has "
                "sums of its own, and no more fit in memory at this size. Send a shorter time in "
                "each request, or choose a longer ",
                Option("period"),
                ".",
            )

    def _sums(self, block: Block) -> Any:
        if self.release:
            return self.release.tally([block])
        accumulator = Accumulator(self.spec)
        accumulator.add(block)
        return accumulator.finish()


EXPIRED = "are older than the collection's retention"


def clipped(span: Span, within: Span | None) -> Span:
    return (max(span[0], within[0]), min(span[1], within[1])) if within else span
