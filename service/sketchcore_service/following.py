"""Turning a stream with no end into batches of sketches, by rows or by seconds."""

from __future__ import annotations

import queue
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from sketchcore.sketching.accumulator import Accumulator
from sketchcore.sketching.periods import Periods, TimeSplit
from sketchcore.sketching.sketches import Sketch
from sketchcore.sketching.spec import Spec
from sketchcore.storage.identity import content_tags, short_hash
from sketchcore.tables import Block, Table
from sketchcore_service.schemas import Splitting

_BLOCKS_AHEAD = 4
_POLL_SECONDS = 0.1
_DRAIN_SECONDS = 2.0


class Follower:
    """Iterating gives (id, batch). Only sums wait between batches, never rows."""

    def __init__(
        self,
        table: Table,
        spec: Spec,
        split: Splitting,
        *,
        rows: int | None,
        seconds: float | None,
        min_rows: int = 1,
        stop: threading.Event | None = None,
    ) -> None:
        self._table, self._spec, self._split = table, spec, split
        self._rows, self._seconds, self._min_rows = rows, seconds, min_rows
        self._stop = stop or threading.Event()
        self._id, self._position = "", 0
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
            if self._is_due():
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
        """Cut at each multiple of the batch size, so that a rerun makes the same batches."""
        position = 0
        for block in blocks:
            while len(block):
                room = self._rows - position % self._rows if self._rows else len(block)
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
        self._held: Any = Periods() if self._split.time_column else Sketch.empty(self._spec)
        self._seen, self._since = 0, 0.0

    def _add(self, piece: Sketch | Periods, rows: int) -> None:
        self._since = self._since or time.monotonic()
        self._held += piece
        self._seen += rows
        self._position += rows

    def _parts(self) -> list[Sketch]:
        return list(self._held.values()) if isinstance(self._held, Periods) else [self._held]

    def _is_due(self) -> bool:
        full = self._rows and self._position % self._rows == 0
        late = self._seconds and time.monotonic() - self._since >= self._seconds
        sizes = [part.smallest_part for part in self._parts() if part.count]
        return bool((full or late) and sizes and min(sizes) >= self._min_rows)

    def _flush(self) -> tuple[str, Sketch | Periods]:
        batch = self._held
        starts = [start for start, _ in batch] if isinstance(batch, Periods) else [None]
        tags = [content_tags(*pair)[0] for pair in zip(self._parts(), starts, strict=True)]
        # Chained ids keep equal batches apart, and make a rerun of the same stream a replay.
        self._id = short_hash(self._id + "".join(tags), 20)
        self._restart()
        return self._id, batch
