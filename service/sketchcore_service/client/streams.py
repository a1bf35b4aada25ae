"""Turning a stream with no end into batches of sketches, by rows or by seconds."""

from __future__ import annotations

import queue
import re
import threading
import time
from bisect import bisect_right
from collections.abc import Callable, Iterator, Set
from typing import Any

from sketchcore.sketching import Accumulator, Periods, Sketch, Spec, TimeSplit
from sketchcore.storage import content_tags, short_hash
from sketchcore.tables import Block, Table
from sketchcore_service.schemas import Splitting

_BLOCKS_AHEAD = 4
_POLL_SECONDS = 0.1
_DRAIN_SECONDS = 2.0
_ROWS_IN_ID = re.compile(r"[0-9a-f]{20}-(\d+)-(\d+)$")


class StreamBatcher:
    """Iterating gives (id, batch). Only sums wait between batches, never rows.

    An id names its batch's place in the stream. Given the ids `sent` before, a stream that starts
    over is cut at the same places, so that what it repeats is a replay.
    """

    def __init__(
        self,
        table: Table,
        spec: Spec,
        split: Splitting,
        *,
        rows: int | None,
        seconds: float | None,
        min_rows: int = 1,
        prefix: str = "",
        sent: Set[str] = frozenset(),
        stop: threading.Event | None = None,
    ) -> None:
        self._table, self._spec, self._split = table, spec, split
        self._rows, self._seconds, self._min_rows = rows, seconds, min_rows
        self._stop = stop or threading.Event()
        self._prefix, self._sent = prefix, sent
        spans = sorted((int(m[1]), int(m[2])) for m in map(_ROWS_IN_ID.search, sent) if m)
        self._longest = dict(spans)
        self._ends = sorted({end for _, end in spans})
        self._chain, self._position, self._repeating = "", 0, True
        self._restart()

    def __iter__(self) -> Iterator[tuple[str, Sketch | Periods]]:
        arrivals: queue.Queue[Any] = queue.Queue(_BLOCKS_AHEAD)
        # A read from a quiet pipe cannot be interrupted, so it gets a thread that need not end.
        threading.Thread(target=self._read, args=(arrivals.put,), daemon=True).start()
        arrived: Any = ()
        while arrived is not None and not isinstance(arrived, Exception):
            stopping = self._stop.is_set()
            try:
                arrived = arrivals.get(timeout=_DRAIN_SECONDS if stopping else _POLL_SECONDS)
            except queue.Empty:
                arrived = None if stopping else ()
            if isinstance(arrived, tuple) and arrived:
                self._add(*arrived)
            if self._is_due(idle=not arrived):
                yield self._flush()
        if any(part.count for part in self._parts()):
            yield self._flush()
        if arrived is not None:
            raise arrived

    @property
    def unsent(self) -> int:
        """Rows read since the last batch. At the end, those that could not be used."""
        return self._seen

    def _read(self, deliver: Callable[[Any], None]) -> None:
        """Deliver (sketch, rows) for each piece of the stream, then None or what went wrong."""
        try:
            by_time = None
            if (column := self._split.time_column) is not None:
                period, zone = self._split.period, self._split.zone
                by_time = TimeSplit.of(self._table, self._spec, column, period, zone)
            blocks = self._table.blocks(by_time.request if by_time else self._spec.request)
            for block in self._cut(blocks):
                deliver((by_time.sketch([block]) if by_time else self._sketch(block), len(block)))
            deliver(None)
        except Exception as error:
            deliver(error)

    def _cut(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """Cut at each multiple of the batch size, and wherever an earlier batch ended."""
        position = 0
        for block in blocks:
            while len(block):
                room = self._rows - position % self._rows if self._rows else len(block)
                if (at := bisect_right(self._ends, position)) < len(self._ends):
                    room = min(room, self._ends[at] - position)
                piece, block = block.take(slice(0, room)), block.take(slice(room, None))
                position += len(piece)
                yield piece
            if self._stop.is_set():
                return

    def _sketch(self, block: Block) -> Sketch:
        accumulator = Accumulator(self._spec)
        accumulator.add(block)
        return accumulator.finish()

    def _restart(self) -> None:
        self._batch: Any = Periods() if self._split.time_column else Sketch.empty(self._spec)
        self._seen, self._since = 0, 0.0

    def _add(self, piece: Sketch | Periods, rows: int) -> None:
        self._since = self._since or time.monotonic()
        self._batch += piece
        self._seen += rows
        self._position += rows

    def _parts(self) -> list[Sketch]:
        return list(self._batch.values()) if isinstance(self._batch, Periods) else [self._batch]

    def _is_due(self, idle: bool) -> bool:
        sizes = [part.smallest_part for part in self._parts() if part.count]
        if not sizes or min(sizes) < self._min_rows:
            return False
        sent_up_to = self._longest.get(self._position - self._seen, 0) * self._repeating
        if self._position <= sent_up_to and self._identify()[1] in self._sent:
            return True
        full = self._rows and self._position % self._rows == 0
        late = self._seconds and time.monotonic() - self._since >= self._seconds
        return bool(full or late) and (idle or self._position >= sent_up_to)

    def _identify(self) -> tuple[str, str]:
        """Return the hash of the stream so far, which keeps equal batches apart, and the id."""
        starts = [start for start, _ in self._batch] if isinstance(self._batch, Periods) else [None]
        tags = [content_tags(*pair)[0] for pair in zip(self._parts(), starts, strict=True)]
        chain = short_hash(self._chain + "".join(tags), 20)
        return chain, f"{self._prefix}{chain}-{self._position - self._seen}-{self._position}"

    def _flush(self) -> tuple[str, Sketch | Periods]:
        batch, (self._chain, id) = self._batch, self._identify()
        self._repeating = id in self._sent
        self._restart()
        return id, batch
