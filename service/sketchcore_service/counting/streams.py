"""Following a stream: skipping what is already counted, and pushing the rest in batches.

A stream has a run for each file or pipe that it was read from. A run is a source. It is found by
its first rows, and goes on only if all its counted rows come again unchanged.
"""

from __future__ import annotations

import queue
import re
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import chain, count

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from sketchcore.errors import DataError, Option, SketchWarning
from sketchcore.records import Record
from sketchcore.storage import (
    Bookmark,
    CountedSource,
    Hashes,
    Push,
    Receipt,
    Ruling,
    period_of,
    span_of_key,
    stem_of,
)
from sketchcore.tables import Block, Table
from sketchcore_service.counting.batches import Destination, Shipment, split_for, warn_of_rows_left
from sketchcore_service.counting.hashes import windows
from sketchcore_service.counting.readings import HEAD_ROWS, Reader, Reading
from sketchcore_service.schemas import Splitting

UNNAMED = "stream"
_BLOCKS_AHEAD = 4
_POLL_SECONDS, _DRAIN_SECONDS = 0.1, 2.0
# A source that has kept its reader waiting this long is past the rows that it had stored.
_LIVE_SECONDS = 3.0


class Flush(Record):
    flush_rows: PositiveInt | None
    flush_seconds: PositiveFloat | None


@dataclass
class _Run:
    known: CountedSource
    reader: Reader
    reading: Reading = field(default_factory=Reading)
    skipped: dict[str, tuple[int, int]] = field(default_factory=dict)  # Marks for the next step.


class Follower:
    """Reads tables one after another, each as a new run or as the rest of a known one.

    With `adopts`, it may go on with a source of another name, such as a file that was moved.
    """

    def __init__(
        self,
        target: Destination,
        name: str,
        options: Splitting,
        flush: Flush,
        stop: threading.Event,
        on_receipt: Callable[[Receipt], object] | None,
        *,
        adopts: bool,
    ) -> None:
        self._target, self._name, self._options, self._flush = target, name, options, flush
        self._stop, self._on_receipt = stop, on_receipt
        self._book = book = target.book("" if adopts else name)
        is_own = re.compile(rf"{re.escape(name)}(~\d+)?").fullmatch
        self.known = {name: source for name, source in book.sources.items() if is_own(name)}
        self._split = split_for(options, list(reversed(self.known.values())), book.split)
        # Only rows that vary can show that a stream is another source under a new name.
        self._others = {
            name: source
            for name, source in book.sources.items()
            if adopts and source.end and source.end.window and name not in self.known
        }
        self._runs: dict[str, _Run] = {}
        self._since: float | None = None
        self.added = self._held = 0

    @property
    def has_runs(self) -> bool:
        return bool(self.known or self._others or self._runs)

    def recognises(self, table: Table) -> bool:
        """Say whether a table, which must have an end, begins as a known run does."""
        reader = self._reader(table)
        return bool(self._identify(reader, table.blocks(reader.request))[0])

    def read(self, table: Table) -> None:
        """Push a table's new rows until it ends or is stopped, also those before a bad one."""
        with closing(_Arrivals(table, self._reader, self._stop)) as arrivals:
            blocks = iter(arrivals)
            for first in blocks:
                if first and arrivals.reader:
                    self._follow(arrivals.reader, chain([first], blocks), arrivals)
                self._push_if_late(is_idle=True)
        if arrivals.failure:
            raise arrivals.failure

    def close(self) -> None:
        """Push the periods that are still open, and warn of the rows that could not be sent."""
        self._push(is_last=True)
        warn_of_rows_left(self._name, {}, self._held, self._book.policy.min_rows)

    def _reader(self, table: Table) -> Reader:
        return self._target.reader(table, self._book, self._split, self._options)

    def _identify(
        self, reader: Reader, blocks: Iterator[Block | None]
    ) -> tuple[CountedSource | None, list[Block]]:
        """Read until the first rows tell a run, or tell that there is none."""
        known = self._others | self.known
        heads = known | {n: r.reading.as_source(n, r.reader) for n, r in self._runs.items()}
        candidates, top = [one for one in reversed(heads.values()) if one.head], Reading()
        seen: list[Block] = []
        for block in filter(None, blocks):
            seen.append(block)
            reader.add(top, block.take(slice(HEAD_ROWS[-1] - top.rows)), is_old=True)
            candidates = [
                source
                for source in candidates
                if all(
                    _agree(one, top.bookmark(one.rows))
                    for one in source.head
                    if one.rows <= top.rows
                )
            ]
            if not candidates or candidates[0].head[-1].rows <= top.rows:
                break
        found = candidates[0].name if candidates and seen else None
        return (known.get(found) or CountedSource(name=found) if found else None), seen

    def _follow(self, reader: Reader, blocks: Iterator[Block | None], arrivals: _Arrivals) -> None:
        known, seen = self._identify(reader, blocks)
        others = {} if known else self.known
        ends = {int(s.end.window, 16): s for s in others.values() if s.end and s.end.window}
        # Until it has passed so many rows, a new run may yet turn out to repeat an old one.
        reach = max((source.end.rows for source in ends.values() if source.end), default=0)
        run = self._begin(known, reader)
        end, every, reading = run.known.end, self._flush.flush_rows, run.reading
        counted, by_position = end.rows if end else 0, run.reader is reader
        for block in chain(seen, blocks):
            is_idle = block is None
            while block:
                is_old = reading.rows < counted
                room = counted - reading.rows if is_old else every and every - reading.rows % every
                piece, block = block.take(slice(room)), block.take(slice(room or len(block), None))
                recent = run.reader.add(reading, piece, is_old=is_old and by_position)
                self._refuse_repeats(run, windows(recent), ends)
                if end and is_old and reading.rows == counted:
                    if not _agree(end, reading.bookmark()):
                        raise _repeats(run.known, counted)
                    reading.left_out.clear()
                    run.skipped = dict(reading.marks) if by_position else {}
                if reading.rows >= counted and (reading.rows > reach or arrivals.is_live):
                    self._runs[run.known.name], self._since = run, self._since or time.monotonic()
                    if every and not is_old and reading.rows % every == 0:
                        self._push()
            if reading.rows >= counted and arrivals.is_live and run.known.name not in self._runs:
                self._runs[run.known.name], self._since = run, time.monotonic()
            self._push_if_late(is_idle)
        if reading.rows < counted:
            message = (
                f'The rows ended after {reading.rows:,} of the {counted:,} that "{run.known.name}" '
                "has counted, so nothing was sent."
            )
            warnings.warn(message, SketchWarning, stacklevel=4)
            return
        self._runs[run.known.name] = run
        self._push()

    def _refuse_repeats(self, run: _Run, passed: Hashes, ends: dict[int, CountedSource]) -> None:
        """Refuse a new run that has just passed the last rows of an earlier one."""
        for at in np.flatnonzero(np.isin(passed, np.array(list(ends), np.uint64))).tolist():
            self._runs.pop(run.known.name, None)
            raise _repeats(ends[int(passed[at])], run.reading.rows - len(passed) + at + 1)

    def _begin(self, known: CountedSource | None, reader: Reader) -> _Run:
        if known is None:
            first = f"{UNNAMED}~1" if self._name == UNNAMED else self._name
            names = chain([first], (f"{self._name}~{number}" for number in count(2)))
            taken = self.known.keys() | self._runs.keys()
            return _Run(
                CountedSource(name=next(name for name in names if name not in taken)), reader
            )
        self._runs.pop(known.name, None)  # Its rows that wait are about to be read again.
        if known.digest or not known.is_hashed:
            return _Run(known, reader)
        if known.split != reader.split or not (reader.split or reader.stated in known.periods):
            raise DataError(
                f'Rows of "{known.name}" were held back. Give it the same times as before.'
            )
        return _Run(known, replace(reader, marks=known.marks))

    def _push_if_late(self, is_idle: bool) -> None:
        seconds = self._flush.flush_seconds
        if seconds and self._since and time.monotonic() - self._since >= seconds:
            self._push(is_idle=is_idle)

    def _push(self, *, is_idle: bool = False, is_last: bool = False) -> None:
        """Send what waits. A release takes a period only once it has closed."""
        batch, runs = Shipment(self._target, self._book), self._runs.values()
        now = max([time.time() if is_idle else 0, *(run.reading.latest for run in runs)])
        waiting = {period_of(unit) for run in runs for unit, _ in run.reading.sums}
        keeps_open = self._target.release and self._split and not is_last
        spans = {period: span_of_key(period) for period in waiting if keeps_open}
        still_open = {
            period for period, span in spans.items() if span and span[1].timestamp() > now
        }
        for run in runs:
            periods = {period_of(unit) for unit, _ in run.reading.sums}
            if periods - still_open:
                read = run.reading.as_source(run.known.name, run.reader)
                read = read.copy_with(digest="") if periods & still_open else read
                fresh = "" if run.known.revision else read.sample
                result = Ruling(
                    rest=periods - still_open, past=set(run.known.past), mixed=set(run.known.mixed)
                )
                batch.add(run.known, read, result, run.reading, fresh=fresh)
            warn_of_rows_left(self._name, run.reading.left_out, 0, 1)
            run.reading.left_out.clear()
        parts = batch.parts()
        self._since, self._held = time.monotonic() if still_open else None, batch.held_rows
        if not parts:
            return
        steps = []
        for name, step in batch.steps.items():
            run = self._runs[name]
            marks = {c: m for c, m in run.skipped.items() if run.known.marks.get(c) != m}
            steps.append(
                step.copy_with(source=step.source.copy_with(marks=marks | step.source.marks))
            )
        ends = (one.end.rows if one.end else 0 for one in (run.known, steps[-1].source))
        id = "-".join([stem_of(run.known.name)[-120:], *map(str, ends)])
        push = Push(
            table=self._name, steps=tuple(steps), split=self._split, batch=id, held=self._held
        )
        receipt = self._target.commit(push.copy_with(append=self._options.append), parts)
        for source in (step.source for step in steps):
            run, sums = self._runs[source.name], self._runs[source.name].reading.sums
            run.known, run.skipped = source.after(run.known), {}
            self.known[source.name] = run.known
            stays = (key for key in sums if key[0] in batch.held or period_of(key[0]) in still_open)
            run.reading.sums = {key: sums[key] for key in stays}
        self.added += receipt.new
        if self._on_receipt:
            self._on_receipt(receipt)


def _agree(counted: Bookmark, here: Bookmark) -> bool:
    same_times = not (counted.times and here.times) or counted.times == here.times
    return counted.digest == here.digest and same_times


def _repeats(source: CountedSource, rows: int) -> DataError:
    counted = source.end.rows if source.end else 0
    if rows < counted:
        return DataError(
            f'These rows begin inside the stream "{source.name}": the first {rows:,} are already '
            "counted, so none were sent. Leave those out, or start from the stream's top."
        )
    return DataError(
        f'These rows repeat some of the stream "{source.name}", but differ from it within the '
        f"{counted:,} rows that are counted, so none were sent. If they are a correction, first "
        f'retract "{source.name}". To count them all, pass a new ',
        Option("id"),
        ".",
    )


class _Arrivals:
    """Iterating gives each block as it arrives, and None now and then while none does."""

    def __init__(
        self, table: Table, reader_for: Callable[[Table], Reader], stop: threading.Event
    ) -> None:
        self._table, self._reader_for, self._stop = table, reader_for, stop
        self._blocks: queue.Queue[Block | None] = queue.Queue(_BLOCKS_AHEAD)
        self._closed = threading.Event()
        self.reader: Reader | None = None
        self.failure: Exception | None = None
        self.is_live = False

    def __iter__(self) -> Iterator[Block | None]:
        # A read from a quiet pipe cannot be interrupted, so it gets a thread that need not end.
        threading.Thread(target=self._read, daemon=True).start()
        waited, has_begun = 0.0, False
        while True:
            stopping, began = self._stop.is_set(), time.monotonic()
            try:
                block = self._blocks.get(timeout=_DRAIN_SECONDS if stopping else _POLL_SECONDS)
                if block is None:
                    return
            except queue.Empty:
                if stopping:
                    return
                block = None
            waited += time.monotonic() - began if has_begun else 0
            self.is_live, has_begun = waited >= _LIVE_SECONDS, has_begun or block is not None
            yield block

    def close(self) -> None:
        self._closed.set()

    def _read(self) -> None:
        try:
            self.reader = self._reader_for(self._table)
            for block in self._table.blocks(self.reader.request):
                self._deliver(block)
                if self._stop.is_set() or self._closed.is_set():
                    break
        except Exception as error:
            self.failure = error
        self._deliver(None)

    def _deliver(self, block: Block | None) -> None:
        while not self._closed.is_set():
            with suppress(queue.Full):
                return self._blocks.put(block, timeout=_POLL_SECONDS)
