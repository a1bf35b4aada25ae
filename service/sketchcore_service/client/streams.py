"""Following a stream: skipping what is already counted, and pushing the rest in batches."""

from __future__ import annotations

import queue
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from sketchcore.errors import SketchWarning
from sketchcore.records import Record
from sketchcore.sketching import Periods, Sketch, Spec
from sketchcore.storage import (
    Bookmark,
    Origin,
    Receipt,
    SourceRecord,
    Sources,
    content_tags,
    held_back,
    short_hash,
    thinned,
)
from sketchcore.tables import Block, Table
from sketchcore_service.client.batches import Batcher, Track
from sketchcore_service.client.replay import Alignment, Piece, Replay, held_in
from sketchcore_service.digests import WINDOW_ROWS
from sketchcore_service.origins import Sketcher
from sketchcore_service.schemas import Splitting

_PIECES_AHEAD = 4
_POLL_SECONDS = 0.1
_DRAIN_SECONDS = 2.0
# A source that keeps its reader waiting this long, for so few rows, is past its stored rows.
_LIVE_SECONDS, _LIVE_ROWS = 3.0, 30_000
# So long are the first few rows kept waiting, in case more show them to be a known stream's top.
_EARLY_SECONDS = 30.0
_MARKS_KEPT = 64


class Flush(Record):
    flush_rows: PositiveInt | None
    flush_seconds: PositiveFloat | None


@dataclass
class _Reading:
    """One pass through a table, which began `offset` rows into its stream."""

    sketcher: Sketcher
    file: str
    marks: list[Bookmark]
    offset: int = 0
    counted: int = 0  # The rows of this pass that are not new.
    track: Track | None = None


class Follower:
    """Reads tables one after another, each as a stream of its own or the rest of a known one."""

    def __init__(
        self,
        spec: Spec,
        site: str,
        name: str,
        known: Sources,
        options: Splitting,
        flush: Flush,
        stop: threading.Event,
        send: Callable[[Sketch | Periods, str, Origin], Receipt],
        on_receipt: Callable[[Receipt], object] | None,
    ) -> None:
        self._spec, self._site, self._name, self._known = spec, site, name, known
        self._options, self._split = options, options.split_or(known.split)
        self._flush, self._stop, self._send, self._on_receipt = flush, stop, send, on_receipt
        self._batcher = Batcher(spec, known.min_rows)
        self._tracks: dict[str, Track] = {}
        self._since: float | None = None
        self._end: tuple[_Reading, Piece, int] | None = None  # The last row taken.
        self.added = 0

    def has_read(self, file: str) -> bool:
        return any(source.file == file for source in self._sources())

    def recognises(self, table: Table) -> bool:
        """Say whether a table, which must have an end, begins inside a known stream."""
        sketcher = self._sketcher(table)
        with closing(self._replay(sketcher)) as replay:
            for piece in _pieces(table, sketcher):
                replay.add(piece)
                if replay.is_known or replay.is_over:
                    break
            return replay.is_known

    def read(self, table: Table, file: str, *, may_pause: bool = True) -> None:
        """Push a table's new rows until it ends or is stopped, also those before a bad one.

        A table that cannot pause has given all the rows that it stored once it is quiet.
        """
        reader = _Reader(table, self._sketcher, self._stop)
        with closing(reader):
            arrivals = iter(reader)
            if reading := self._skip_counted(reader, arrivals, file, may_pause):
                for piece in arrivals:
                    if piece:
                        reading.marks += _marks_in(piece, reader.wanted_marks)
                        self._take(reading, piece)
                    self._push_if_late()
                self._push()
        if reader.failure:
            raise reader.failure

    def report(self) -> None:
        """Warn of the rows that were read and not sent."""
        self._warn_of_undated()
        if self._batcher.rows:
            _warn(held_back(self._batcher.rows, self._known.min_rows))
        if self._batcher.skipped:
            _warn(f"The last {self._batcher.skipped:,} rows each lack a value, and were not sent.")

    def _sketcher(self, table: Table) -> Sketcher:
        return Sketcher.of(table, self._spec, self._options.time_column, self._split)

    def _sources(self) -> list[SourceRecord]:
        read = [track.as_read for track in reversed(self._tracks.values())]
        return read + [source for source in self._known.sources if source.id not in self._tracks]

    def _replay(self, sketcher: Sketcher) -> Replay:
        def tags_of(blocks: Iterable[Block]) -> list[str]:
            sums = sketcher.sketch(blocks)
            if isinstance(sums, Sketch):
                return content_tags(sums, self._options.start)
            return [tag for (start, _), part in sums.items() for tag in content_tags(part, start)]

        return Replay(self._sources(), tags_of)

    def _skip_counted(
        self, reader: _Reader, arrivals: Iterator[Piece | None], file: str, may_pause: bool
    ) -> _Reading | None:
        """Read until the place in the stream is known, and take the new rows met on the way."""
        first = None
        for first in arrivals:
            if first:
                break
            self._push_if_late()
        if first is None or reader.sketcher is None:
            return None
        reading = _Reading(reader.sketcher, file, [])
        with closing(self._replay(reader.sketcher)) as replay:
            rows = 0
            for piece in chain([first], arrivals):
                if piece:
                    marks = reading.marks + _marks_in(piece, reader.wanted_marks)
                    reading.marks, rows = list(thinned(marks, _MARKS_KEPT)), piece.end
                    replay.add(piece)
                patience = _EARLY_SECONDS if may_pause and replay.is_too_early else _LIVE_SECONDS
                if replay.is_over or (reader.live_for >= patience and not replay.is_repeating):
                    break
            else:
                is_unsure = replay.is_too_early and self._stop.is_set() and not reader.live_for
                if not replay.match and (replay.is_repeating or is_unsure):
                    _warn(
                        f"The stream ended after {rows:,} rows, before it was past those that are "
                        "already counted, so nothing was sent."
                    )
                    return None
            self._resume(reading, replay)
        return reading

    def _resume(self, reading: _Reading, replay: Replay) -> None:
        match = replay.match
        if match:
            reading.offset, reading.counted = match.offset, match.due
            reading.track = self._track_of(match, reading.file)
            for rows in replay.held:
                self._batcher.add(reading.track, match.offset, rows, reading.sketcher.by_time)
        elif self._name and not reading.file and self._sources():
            _warn(
                f'These rows do not continue the stream "{self._name}", so they all count as new.'
            )
        for piece in replay.unverified():
            if match and reading.track and len(held := held_in(match, piece.start, piece.end)):
                rows = piece.rows_at(held)
                self._batcher.add(reading.track, match.offset, rows, reading.sketcher.by_time)
            self._take(reading, piece)

    def _track_of(self, match: Alignment, file: str) -> Track:
        source, offset = match.source, match.offset
        # The track that is read now comes last, since batches are named after it.
        track = self._tracks.pop(source.id, None) or Track(
            source.copy_with(name=self._name, file=file or source.file),
            source.rows,
            out_of_reach=tuple((a, min(b, offset)) for a, b in source.held if a < offset),
        )
        self._tracks[source.id] = track
        return track

    def _new_track(self, reading: _Reading, piece: Piece) -> Track:
        """Name a stream so that two readers of the same rows choose alike, and one is refused."""
        streams = sum(source.is_stream for source in self._sources())
        first = piece.mark(min(piece.end, WINDOW_ROWS))
        id = short_hash(f"{self._name} {streams} {first.digest} {first.times}", 12)
        id = f"{self._name[:100]}-{id}" if self._name else id
        source = SourceRecord(site=self._site, id=id, name=self._name, file=reading.file, marks=())
        self._tracks[id] = Track(source, 0)
        return self._tracks[id]

    def _take(self, reading: _Reading, piece: Piece) -> None:
        """Add a piece's new rows, and push at each multiple of the batch size."""
        position, every = max(piece.start, reading.counted), self._flush.flush_rows
        while position < piece.end:
            reading.track = reading.track or self._new_track(reading, piece)
            room = every - (reading.offset + position) % every if every else piece.end
            end = min(piece.end, position + room)
            rows = piece.rows_at(np.arange(position, end))
            self._batcher.add(reading.track, reading.offset, rows, reading.sketcher.by_time)
            self._since = self._since or time.monotonic()
            self._end, position = (reading, piece, end), end
            if every and (reading.offset + end) % every == 0:
                self._push()

    def _note_marks(self) -> None:
        """Give the track the marks up to the last row taken."""
        if self._end is None:
            return
        (reading, piece, end), self._end = self._end, None
        if track := reading.track:
            # A source that is new to following has none of the early marks yet.
            after = reading.counted if track.source.revision else 0
            marks = [*(mark for mark in reading.marks if after < mark.rows < end), piece.mark(end)]
            offset = reading.offset
            track.note([mark.copy_with(rows=mark.rows + offset, since=offset) for mark in marks])
            reading.marks = [mark for mark in reading.marks if mark.rows > end]

    def _push_if_late(self) -> None:
        seconds = self._flush.flush_seconds
        if seconds and self._since and time.monotonic() - self._since >= seconds:
            self._push()

    def _push(self) -> None:
        self._note_marks()
        self._since = None
        if (batch := self._batcher.take(list(self._tracks.values()))) is None:
            return
        self._warn_of_undated()
        advances = tuple(batch.advances.values())
        split = self._split if self._options.time_column else None
        origin = Origin(name=advances[-1].file, split=split, advances=advances)
        receipt = self._send(batch.content, batch.id, origin)
        for track, advance in batch.advances.items():
            track.commit(advance)
        self.added += receipt.new
        if self._on_receipt:
            self._on_receipt(receipt.copy_with(held=self._batcher.rows))

    def _warn_of_undated(self) -> None:
        if undated := self._batcher.undated:
            self._batcher.undated = 0
            _warn(
                f'{undated:,} rows have no time in "{self._options.time_column}", and are left out.'
            )


def _warn(message: str) -> None:
    warnings.warn(message, SketchWarning, stacklevel=2)


def _pieces(table: Table, sketcher: Sketcher) -> Iterator[Piece]:
    piece = None
    for block in table.blocks(sketcher.request):
        seconds = sketcher.by_time.times.seconds(block) if sketcher.by_time else None
        piece = Piece.after(piece, block, seconds)
        yield piece


def _marks_in(piece: Piece, wanted: set[int]) -> list[Bookmark]:
    """Mark each power of two, and just after each arrival, which may be the top of a new file."""
    powers = (WINDOW_ROWS << shift for shift in range(piece.end.bit_length()))
    wanted.update(rows for rows in powers if piece.start < rows <= piece.end)
    wanted.add(piece.start + WINDOW_ROWS)
    due = sorted(rows for rows in wanted if rows <= piece.end)
    wanted.difference_update(due)
    return [piece.mark(rows) for rows in due]


class _Reader:
    """Iterating gives each piece as it arrives, and None now and then while none does."""

    def __init__(
        self,
        table: Table,
        sketcher_for: Callable[[Table], Sketcher],
        stop: threading.Event,
    ) -> None:
        self._table, self._sketcher_for, self._stop = table, sketcher_for, stop
        self._arrivals: queue.Queue[Piece | None] = queue.Queue(_PIECES_AHEAD)
        self._closed = threading.Event()
        self.sketcher: Sketcher | None = None
        self.failure: Exception | None = None
        self.live_for = 0.0  # The seconds for which rows have come slowly.
        self.wanted_marks: set[int] = set()

    def __iter__(self) -> Iterator[Piece | None]:
        # A read from a quiet pipe cannot be interrupted, so it gets a thread that need not end.
        threading.Thread(target=self._read, daemon=True).start()
        waited, rows, has_begun = 0.0, 0, False
        while True:
            stopping, began = self._stop.is_set(), time.monotonic()
            try:
                piece = self._arrivals.get(timeout=_DRAIN_SECONDS if stopping else _POLL_SECONDS)
                if piece is None:
                    return
            except queue.Empty:
                if stopping:
                    return
                piece = None
            waited += time.monotonic() - began if has_begun else 0
            rows += len(piece.block) if piece else 0
            has_begun = has_begun or piece is not None
            if waited >= _LIVE_SECONDS:
                self.live_for = self.live_for + waited if rows < _LIVE_ROWS else 0.0
                waited, rows = 0.0, 0
            yield piece

    def close(self) -> None:
        self._closed.set()

    def _read(self) -> None:
        try:
            self.sketcher = self._sketcher_for(self._table)
            for piece in _pieces(self._table, self.sketcher):
                self._deliver(piece)
                if self._stop.is_set() or self._closed.is_set():
                    break
        except Exception as error:
            self.failure = error
        self._deliver(None)

    def _deliver(self, piece: Piece | None) -> None:
        while not self._closed.is_set():
            with suppress(queue.Full):
                return self._arrivals.put(piece, timeout=_POLL_SECONDS)
