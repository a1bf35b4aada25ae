"""Files of one record a line, CSV or JSON Lines: in chunks, and in byte ranges for workers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import BinaryIO

from sketchcore.errors import DataError, ReadOption
from sketchcore.tables.blocks import Block, ColumnSelection
from sketchcore.tables.cells import Kind
from sketchcore.tables.locations import Location
from sketchcore.tables.sources import Source, reading
from sketchcore.tables.streams import RECORD_BYTES, Stream, chunks, count_byte

HEAD_BYTES = 1 << 18
_WINDOW_BYTES = 1 << 20

LinePlace = Callable[[int], str]
"""Names a line of a chunk, counted from 1, for a message."""


@dataclass(frozen=True)
class Layout(ABC):
    """What a file's head shows. Rows begin after `start` bytes, which hold `lines` lines."""

    name: str
    start: int
    lines: int
    newline: bytes

    @abstractmethod
    def columns(self) -> dict[str, Kind]:
        """Return each column's kind."""

    @abstractmethod
    def block(self, data: bytes, request: ColumnSelection, place: LinePlace, first: bool) -> Block:
        """Parse whole records. Those of the `first` chunk start at the table's first row."""

    def last_end(self, data: bytes) -> int:
        """Return where the last whole record ends, in data that starts with a record."""
        return data.rfind(self.newline) + 1

    def some_end(self, window: bytes) -> int:
        """Return where an early record ends, in bytes from anywhere in the file; 0 if none does."""
        return window.find(self.newline) + 1


@dataclass(frozen=True)
class TextChunk(Source):
    """Whole records in memory. They come `lines` lines after the start of `within`, or of all."""

    layout: Layout
    data: bytes
    lines: int
    within: TextRange | None = None

    @property
    def name(self) -> str:
        return self.layout.name

    @property
    def size(self) -> int:
        return len(self.data)

    def columns(self) -> dict[str, Kind]:
        return self.layout.columns()

    def blocks(self, request: ColumnSelection) -> Iterator[Block]:
        first = not self.lines and (self.within is None or self.within.start == self.layout.start)
        with reading(self.name):
            block = self.layout.block(self.data, request, self.place, first)
        yield block

    def place(self, line: int) -> str:
        """Name one of its lines."""
        before = self.within.lines_before() if self.within else self.layout.lines
        return f"{self.name}, line {before + self.lines + line:,}"


def text_chunks(
    layout: Layout, stream: Stream, within: TextRange | None = None
) -> Iterator[TextChunk]:
    """Yield a stream's records, from the start of one. A header alone gives an empty chunk."""
    lines = 0
    for data in chunks(stream, layout.last_end, layout.newline):
        chunk = TextChunk(layout, data or b"", lines, within)
        if data is None:
            raise DataError(
                f"{chunk.place(1)}: this row does not end, or is longer than {RECORD_BYTES >> 20} "
                'MB. If a " in it opens a field that never closes, fix it or pass ',
                ReadOption("quoting", False),
                ".",
            )
        yield chunk
        lines += count_byte(data, layout.newline)
    if not lines:
        yield TextChunk(layout, b"", 0, within)


@dataclass(frozen=True)
class TextRange(Source):
    """The records between two byte offsets, each moved on to the end of a record.

    Neighbours move their shared offset by the same rule. Should the rule pick a line break inside
    quotes, the earlier range ends in an open quote and fails, so no row is misread in silence.
    """

    location: Location
    layout: Layout
    start: int
    stop: int
    is_file = True

    @property
    def name(self) -> str:
        return self.layout.name

    @property
    def size(self) -> int:
        return self.stop - self.start

    def columns(self) -> dict[str, Kind]:
        return self.layout.columns()

    def split(self, size: int) -> Iterator[Source]:
        count = max(1, -(-self.size // size))
        cuts = (self.start + self.size * part // count for part in range(count + 1))
        for start, stop in pairwise(cuts):
            yield TextRange(self.location, self.layout, start, stop)

    def blocks(self, request: ColumnSelection) -> Iterator[Block]:
        with reading(self.name), self.location.open() as file:
            start, stop = self._moved(file, self.start), self._moved(file, self.stop)
            if stop < start:
                raise OSError("its quotes do not show where rows end")
            file.seek(start)
            for chunk in text_chunks(self.layout, Stream(file, stop - start), self):
                yield from chunk.blocks(request)

    def lines_before(self) -> int:
        """Count the lines that come before it, which only an error message needs."""
        with self.location.open() as file:
            stream = Stream(file, self._moved(file, self.start))
            file.seek(0)
            return sum(count_byte(data, self.layout.newline) for data in iter(stream.read, b""))

    def _moved(self, file: BinaryIO, offset: int) -> int:
        if offset in (self.layout.start, self.location.size):
            return offset
        for length in (_WINDOW_BYTES, RECORD_BYTES):
            file.seek(offset)
            window = file.read(min(length, self.location.size - offset))
            if end := self.layout.some_end(window):
                return offset + end
            if len(window) < length:
                return self.location.size
        raise OSError(f"a row near byte {offset:,} is longer than {RECORD_BYTES >> 20} MB")
