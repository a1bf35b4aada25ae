"""Streams of bytes, and files of one record a line: CSV or JSON Lines.

A stream is decompressed, put into UTF-8 and cut between records. A `Layout` parses each chunk, and
a `TextRange` is the run of bytes that one worker reads.
"""

from __future__ import annotations

import io
import re
import select
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from sketchcore.errors import DataError, ReadOption, SketchWarning
from sketchcore.tables.blocks import Block, ColumnSelection
from sketchcore.tables.locations import Location
from sketchcore.tables.sources import Source, reading
from sketchcore.tables.values import Kind

CHUNK_BYTES = 4 << 20
RECORD_BYTES = 16 << 20
_PATIENCE_SECONDS = 0.5
_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"BZh\d1AY": "bz2", rb"\x28\xb5\x2f\xfd": "zstd"}

HEAD_BYTES = 1 << 18
_WINDOW_BYTES = 1 << 20
_MARGIN_BYTES = 1 << 17


def _has_magic(head: bytes) -> bool:
    return len(head) >= 8 or b"\n" in head


class Stream(io.RawIOBase):
    """A file that is read forwards, with a look ahead. A slow pipe gives what it has so far."""

    def __init__(self, file: Any, limit: int | None = None) -> None:
        self._file = file
        self._left = limit
        self._peeked = b""
        self._ended = False
        self.is_pipe = isinstance(file, io.BufferedReader) and not file.seekable()

    def peek(self, size: int, enough: Callable[[bytes], bool] = _has_magic) -> bytes:
        """Return the next `size` bytes and keep them; fewer from a pipe, once they are `enough`."""
        while len(self._peeked) < size and not (self.is_pipe and enough(self._peeked)):
            if not (more := self._fetch(CHUNK_BYTES if self.is_pipe else size - len(self._peeked))):
                break
            self._peeked += more
        return self._peeked[:size]

    def ahead(self, size: int) -> bytes | None:
        """Return the next `size` bytes and keep them, or None if a pipe would have to wait."""
        return None if self.is_pipe and not self._ended else self.peek(size, lambda _: False)

    def read(self, size: int = -1) -> bytes:
        """Return up to `size` bytes; none only at the end."""
        size = size if size >= 0 else CHUNK_BYTES
        data, self._peeked = self._peeked[:size], self._peeked[size:]
        enough = len(data) == size or (data and self.is_pipe)
        return data if enough else data + self._fetch(size - len(data))

    def readinto(self, buffer: Any) -> int:
        """Fill as much of `buffer` as `read` gives."""
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def readable(self) -> bool:
        return True

    def _fetch(self, size: int) -> bytes:
        if self.is_pipe:
            return self._fetch_from_pipe(size)
        parts = []
        size = size if self._left is None else min(size, self._left)
        while size > 0 and (part := self._file.read(size)):
            parts.append(part)
            size -= len(part)
        data = b"".join(parts)
        if self._left is not None:
            self._left -= len(data)
        return data

    def _fetch_from_pipe(self, size: int) -> bytes:
        data = bytearray(self._file.read1(size))
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while data and len(data) < size and _arrives(self._file, deadline):
            if not (more := self._file.read1(size - len(data))):
                self._ended = True
                break
            data += more
        return bytes(data)


def _arrives(pipe: BinaryIO, deadline: float) -> bool:
    try:
        wait = deadline - time.monotonic()
        return wait > 0 and bool(select.select([pipe], [], [], wait)[0])
    except (OSError, ValueError):  # It has no descriptor to wait on, so just read.
        return True


def compression(head: bytes) -> str | None:
    """Return the compression that a file's first bytes announce."""
    return next((name for mark, name in _COMPRESSIONS.items() if re.match(mark, head)), None)


def decompressed(stream: Stream) -> Stream:
    """Return the stream's content."""
    codec = compression(stream.peek(16))
    return Stream(pa.CompressedInputStream(pa.PythonFile(stream, "r"), codec)) if codec else stream


def in_utf8(stream: Stream, encoding: str) -> Stream:
    """Return the stream's text as UTF-8."""
    if encoding == "utf-8":
        return stream
    return Stream(pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8"))


def count_byte(data: bytes, byte: bytes, stop: int = -1) -> int:
    """Count a byte in `data[:stop]`, several times as fast as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8, stop) == ord(byte)))


@dataclass(frozen=True)
class Layout(ABC):
    """What a file's head shows. Rows begin after `start` bytes, which hold `lines` lines."""

    name: str
    start: int
    lines: int
    newline: bytes
    whole_lines: bool = field(default=False, kw_only=True)

    @abstractmethod
    def columns(self) -> dict[str, Kind]:
        """Return each column's kind."""

    @abstractmethod
    def block(self, chunk: TextChunk, selection: ColumnSelection) -> Block:
        """Parse whole records."""

    def last_end(self, data: bytes) -> int:
        """Return where the last whole record ends, in data that starts with a record."""
        return data.rfind(self.newline) + 1

    def some_end(self, window: bytes) -> int:
        """Return where an early record ends, in bytes from anywhere in the file; 0 if none does."""
        return window.find(self.newline) + 1


class Margin(NamedTuple):
    """Records beside a chunk, and whether they reach the table's end on that side."""

    data: bytes = b""
    is_all: bool = False


_NO_MARGIN = Margin()


@dataclass(frozen=True)
class TextChunk(Source):
    """Whole records in memory. They come `lines` lines after the start of `within`, or of all.

    A row is judged by its neighbours, so the records `before` and `after` come with them.
    """

    layout: Layout
    data: bytes
    lines: int
    within: TextRange | None = None
    before: Margin = _NO_MARGIN
    after: Margin = _NO_MARGIN

    @property
    def name(self) -> str:
        return self.layout.name

    @property
    def size(self) -> int:
        return len(self.data)

    def columns(self) -> dict[str, Kind]:
        return self.layout.columns()

    def blocks(self, selection: ColumnSelection) -> Iterator[Block]:
        with reading(self.name):
            block = self.layout.block(self, selection)
        yield block

    def place(self, line: int) -> str:
        """Name one of its lines."""
        before = self.within.lines_before() if self.within else self.layout.lines
        return f"{self.name}, line {before + self.lines + line:,}"


def text_chunks(
    layout: Layout,
    stream: Stream,
    within: TextRange | None = None,
    before: bytes = b"",
    beyond: bytes = b"",
) -> Iterator[TextChunk]:
    """Yield a stream's records, from the start of one. A header alone gives an empty chunk.

    `before` and `beyond` are the bytes on either side of the stream: a margin's worth, or all.
    """
    lines, rest, newline = 0, b"", layout.newline
    closing = b"" if layout.whole_lines else newline
    while (more := stream.read(CHUNK_BYTES)) or rest:
        ahead = stream.ahead(_MARGIN_BYTES) if more else b""
        data = rest + more
        if ahead == b"" and not data.endswith(newline):
            data += closing
        end = layout.last_end(data)
        data, rest = data[:end], data[end:]
        if data:
            after = (rest + ahead + beyond)[:_MARGIN_BYTES] if ahead is not None else b""
            # The first rows of a pipe may be all of them.
            opens, closes = len(before) < _MARGIN_BYTES, len(after) < _MARGIN_BYTES
            closes &= ahead is not None or not lines
            after += closing * closes
            above = Margin(before if opens else before[layout.some_end(before) :], opens)
            below = Margin(after[: layout.last_end(after)], closes)
            yield TextChunk(layout, data, lines, within, above, below)
            lines += count_byte(data, newline)
            before = (before + data[-_MARGIN_BYTES:])[-_MARGIN_BYTES:]
        if len(rest) > RECORD_BYTES or (not more and newline in rest):
            raise DataError(
                f"{TextChunk(layout, b'', lines, within).place(1)}: this row does not end, or is "
                f'longer than {RECORD_BYTES >> 20} MB. If a " in it opens a field that never '
                "closes, fix it or pass ",
                ReadOption("quoting", False),
                ".",
            )
        if not more:
            break
    if rest:
        message = f"{layout.name}: the last line has no line end. Add one if it is a whole row."
        warnings.warn(message, SketchWarning, stacklevel=2)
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

    def blocks(self, selection: ColumnSelection) -> Iterator[Block]:
        with reading(self.name), self.location.open() as file:
            start, stop = self._moved(file, self.start), self._moved(file, self.stop)
            if stop < start:
                raise OSError("its quotes do not show where rows end")
            file.seek(stop)
            beyond = file.read(min(_MARGIN_BYTES, self.location.size - stop))
            before = file.read(start - file.seek(max(self.layout.start, start - _MARGIN_BYTES)))
            for chunk in text_chunks(self.layout, Stream(file, stop - start), self, before, beyond):
                yield from chunk.blocks(selection)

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
