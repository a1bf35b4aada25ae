"""Finding where a stream that starts again has got past the rows that are already counted.

The rows are set aside, and checked against each known stream's marks as they pass. They may start
at the stream's top, or anywhere inside it, as a log does after it has been rotated.
"""

from __future__ import annotations

import os
import pickle
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from tempfile import SpooledTemporaryFile

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.errors import DataError, Option
from sketchcore.storage import Bookmark, SourceRecord
from sketchcore.tables import Block
from sketchcore_service.digests import (
    WINDOW_ROWS,
    Hashes,
    digest,
    number_hashes,
    row_hashes,
    windows,
)

_PIECES_IN_MEMORY = 4
# A stream whose marks are tags can be joined at the start of so many of its last batches.
_LAST_BATCHES = 16


@dataclass(frozen=True)
class Piece:
    """Rows that follow `start` others in one reading, with the running sums of their hashes."""

    start: int
    block: Block
    seconds: Floats | None
    hashes: Hashes  # Of values and times: for the rows before it that a window needs, then its own.
    totals: Hashes
    time_totals: Hashes | None

    @classmethod
    def after(cls, last: Piece | None, block: Block, seconds: Floats | None) -> Piece:
        hashes = row_hashes(block)
        totals = np.cumsum(hashes)
        time_totals = None
        if seconds is not None:
            times = number_hashes(seconds[:, None])
            hashes, time_totals = hashes + times, np.cumsum(times)
        if last is None:
            return cls(0, block, seconds, hashes, totals, time_totals)
        if time_totals is not None and last.time_totals is not None:
            time_totals += last.time_totals[-1]
        hashes = np.concatenate([last.hashes[1 - WINDOW_ROWS :], hashes])
        return cls(last.end, block, seconds, hashes, totals + last.totals[-1], time_totals)

    @property
    def end(self) -> int:
        return self.start + len(self.block)

    def mark(self, rows: int) -> Bookmark:
        """Return the mark after so many rows of this reading."""
        at, stop = rows - self.start - 1, len(self.hashes) - (self.end - rows)
        last = self.hashes[max(0, stop - WINDOW_ROWS) : stop]
        times = self.time_totals
        return Bookmark(
            rows=rows,
            digest=digest(rows, int(self.totals[at])),
            times=None if times is None else digest(rows, int(times[at])),
            # Rows that repeat could be anywhere in any stream, and could be guessed.
            window=f"{windows(last)[0]:x}" if len(set(last)) == WINDOW_ROWS else None,
        )

    def rows_at(self, positions: Integers) -> StreamRows:
        """Return the rows at these positions of the reading."""
        chosen = positions - self.start
        if len(chosen) == len(self.block):
            return StreamRows(positions, self.block, self.seconds)
        seconds = None if self.seconds is None else self.seconds[chosen]
        return StreamRows(positions, self.block.take(chosen), seconds)


@dataclass(frozen=True)
class StreamRows:
    positions: Integers
    block: Block
    seconds: Floats | None


@dataclass
class Alignment:
    """The guess that this reading began `offset` rows into a source, and the marks left to pass."""

    source: SourceRecord
    offset: int
    marks: deque[Bookmark]
    has_passed: bool = False
    is_sure: bool = False

    @classmethod
    def of(cls, source: SourceRecord, offset: int) -> Alignment:
        return cls(source, offset, deque(mark for mark in source.marks if mark.rows > offset))

    @property
    def due(self) -> int:
        """The position in this reading of the next mark, or of the source's end."""
        return (self.marks[0].rows if self.marks else self.source.rows) - self.offset

    @property
    def is_at_first_mark(self) -> bool:
        first = self.source.marks[0]
        return self.source.is_stream and self.offset == first.since == 0 and not self.has_passed


class Replay:
    """Give it pieces until it `is_over`, or `end` it. Then `match` says where the reading is.

    `tags_of` returns the tags of the sums of some blocks.
    """

    def __init__(
        self, sources: Sequence[SourceRecord], tags_of: Callable[[Iterable[Block]], Collection[str]]
    ) -> None:
        self._tags_of = tags_of
        self._open = [Alignment.of(one, offset) for one in sources for offset in _offsets(one)]
        self._windows = {
            int(mark.window, 16): (source, mark)
            for source in reversed(sources)
            for mark in source.marks
            if mark.window
        }
        # A reading that begins inside a stream meets one of its windows within this many rows.
        self._reach = max((_widest_gap(source) + WINDOW_ROWS for source in sources), default=0)
        self._spool = _Spool()
        self._position = 0
        self._failed: Alignment | None = None
        self._sure: Alignment | None = None
        self.match: Alignment | None = None
        self.held: list[StreamRows] = []

    @property
    def is_over(self) -> bool:
        if self.match or self._sure:
            return not self.is_repeating
        return not self._open and self._position >= self._reach

    @property
    def is_repeating(self) -> bool:
        """Whether the rows so far agree with a source that goes further."""
        return any(one.has_passed for one in self._open)

    @property
    def is_known(self) -> bool:
        return bool(self.match or self._sure)

    @property
    def is_too_early(self) -> bool:
        """Whether the rows so far are too few to tell from the top of a known stream."""
        return not self.match and any(one.is_at_first_mark for one in self._open)

    def add(self, piece: Piece) -> None:
        self._spool.append(piece)
        self._position = piece.end
        self._check(piece)
        if not self.is_known and self._windows:
            self._search(piece)
            self._check(piece)
        if self._sure and not self.match and not self.is_repeating:
            raise _diverged((self._failed or self._sure).source)

    def unverified(self) -> Iterator[Piece]:
        """Yield the pieces that may hold new rows, and forget them."""
        return self._spool.pop_before(self._position)

    def close(self) -> None:
        self._spool.close()

    def _check(self, piece: Piece) -> None:
        """Hold each guess against its marks in this piece, in the order of their positions."""
        verified = 0
        while due := [one for one in self._open if one.due <= piece.end]:
            guess = min(due, key=lambda one: one.due)
            position, mark = guess.due, guess.marks.popleft()
            verdict = self._verdict(mark, guess.offset, piece) if position > piece.start else None
            if verdict:
                guess.has_passed = True
                if mark.window or mark.tag or mark.times:
                    guess.is_sure, self._sure, verified = True, guess, position
                    if self.match and self.match.due < position:
                        self.match = None
            if verdict is False or not guess.marks:
                self._open.remove(guess)
            if verdict is False and guess.is_sure:
                self._failed = guess
            elif verdict is not False and not guess.marks and (verdict or guess.is_sure):
                self._complete(guess)
        if verified and self._sure:
            self._discard(verified, self._sure)

    def _complete(self, guess: Alignment) -> None:
        # Of two sources that end in one place, a stream knows what has been held back.
        if not (self.match and self.match.due == guess.due and self.match.source.is_stream):
            self.match = guess

    def _verdict(self, mark: Bookmark, offset: int, piece: Piece) -> bool | None:
        """Say whether a mark holds, or None if this reading cannot tell."""
        position = mark.rows - offset
        if mark.tag:
            if mark.since < offset:
                return None
            return mark.tag in self._tags_of(self._spool.blocks(mark.since - offset, position))
        here = piece.mark(position)
        if mark.since == offset:
            same_times = not (mark.times and here.times) or mark.times == here.times
            return mark.digest == here.digest and same_times
        return mark.window == here.window if mark.window and position >= WINDOW_ROWS else None

    def _search(self, piece: Piece) -> None:
        """Guess where in a stream the reading began, from the first window that it meets."""
        here = windows(piece.hashes)
        if not len(hits := np.flatnonzero(np.isin(here, np.array(list(self._windows), np.uint64)))):
            return
        source, mark = self._windows[int(here[hits[0]])]
        offset = mark.rows - (piece.end - len(here) + int(hits[0]) + 1)
        # Either other rows came first, or the mark's digest has shown that those before it differ.
        if offset < 0 or offset == mark.since:
            raise _diverged(source)
        marks = deque(one for one in source.marks if one.rows >= mark.rows)
        self._open.append(Alignment(source, offset, marks))

    def _discard(self, verified: int, guess: Alignment) -> None:
        """Forget the pieces that are counted, but for the rows that were held back."""
        needed = [one.marks[0].since - one.offset for one in self._open if one.marks[0].tag]
        for piece in self._spool.pop_before(min([verified, *needed])):
            if len(positions := held_in(guess, piece.start, piece.end)):
                self.held.append(piece.rows_at(positions))


def _diverged(source: SourceRecord) -> DataError:
    return DataError(
        f'These rows repeat some of the stream "{source.id}", but differ from it within the '
        f"{source.rows:,} rows that are counted, so none were sent. If they are a correction, "
        f'first retract "{source.id}". To count them all, pass a new ',
        Option("id"),
        ".",
    )


def held_in(guess: Alignment, start: int, end: int) -> Integers:
    """Return the positions in a reading, from start to end, of rows that were held back."""
    ranges = (
        np.arange(max(start, first - guess.offset), min(end, stop - guess.offset))
        for first, stop in guess.source.held
    )
    return np.concatenate([np.arange(0), *ranges])


def _offsets(source: SourceRecord) -> set[int]:
    starts = {mark.since for mark in source.marks if mark.digest}
    return {0, *starts, *(mark.since for mark in source.marks[-_LAST_BATCHES:])}


def _widest_gap(source: SourceRecord) -> int:
    places = [0, *(mark.rows for mark in source.marks if mark.window)]
    return max((later - earlier for earlier, later in pairwise(places)), default=0)


class _Spool:
    """Pieces in order: the first few in memory, and the rest in a file that has no name."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(1 << 20)  # noqa: SIM115 (see `close`)
        # Each piece's start and end, with the piece or its place in the file.
        self._index: deque[tuple[int, int, Piece | int]] = deque()

    def append(self, piece: Piece) -> None:
        if len(self._index) < _PIECES_IN_MEMORY:
            self._index.append((piece.start, piece.end, piece))
            return
        self._index.append((piece.start, piece.end, self._file.seek(0, os.SEEK_END)))
        bare = Block(piece.block.numbers, piece.block.labels, piece.block.raw)
        pickle.dump(replace(piece, block=bare), self._file, pickle.HIGHEST_PROTOCOL)

    def blocks(self, start: int, end: int) -> Iterator[Block]:
        for first, last, stored in self._index:
            if first < end and start < last:
                yield self._load(stored).block.take(slice(max(0, start - first), end - first))

    def pop_before(self, position: int) -> Iterator[Piece]:
        while self._index and self._index[0][1] <= position:
            yield self._load(self._index.popleft()[2])
        if len(self._index) <= _PIECES_IN_MEMORY:
            self._index = deque((start, end, self._load(one)) for start, end, one in self._index)
            self._file.truncate(0)

    def close(self) -> None:
        self._file.close()

    def _load(self, stored: Piece | int) -> Piece:
        if isinstance(stored, Piece):
            return stored
        self._file.seek(stored)
        piece: Piece = pickle.load(self._file)
        return piece
