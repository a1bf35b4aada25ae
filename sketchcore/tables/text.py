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
from typing import Any, BinaryIO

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
_TAIL_BYTES = 1 << 16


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

    def ends_within(self, size: int) -> bool:
        """Return whether fewer than `size` bytes are known to be left. A pipe is not waited for."""
        if self.is_pipe and not self._ended:
            return False
        return len(self.peek(size)) < size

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


def chunks(stream: Stream, layout: Layout) -> Iterator[bytes | None]:
    """Yield runs of whole records, then None if a record does not end."""
    cut, newline = layout.last_end, layout.newline
    rest = b""
    while len(rest) <= RECORD_BYTES and (more := stream.read(CHUNK_BYTES)):
        if stream.ends_within(_TAIL_BYTES):  # A closing row is judged by the rows above it.
            more += stream.read(_TAIL_BYTES)
            more += b"" if more.endswith(newline) or layout.whole_lines else newline
        data = rest + more
        end = cut(data)
        rest = data[end:]
        if end:
            yield data[:end]
    if rest and layout.whole_lines and newline not in rest and len(rest) <= RECORD_BYTES:
        message = f"{layout.name}: the last line has no line end, and does not count until it has."
        warnings.warn(message, SketchWarning, stacklevel=2)
    elif rest:
        whole = len(rest) <= RECORD_BYTES and cut(rest + newline) > len(rest)
        yield rest + newline if whole else None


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


@dataclass(frozen=True)
class TextChunk(Source):
    """Whole records in memory. They come `lines` lines after the start of `within`, or of all."""

    layout: Layout
    data: bytes
    lines: int
    within: TextRange | None = None
    is_last: bool = False

    @property
    def is_first(self) -> bool:
        """Whether it starts at the table's first row."""
        return not self.lines and (self.within is None or self.within.start == self.layout.start)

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
    layout: Layout, stream: Stream, within: TextRange | None = None
) -> Iterator[TextChunk]:
    """Yield a stream's records, from the start of one. A header alone gives an empty chunk."""
    lines = 0
    reaches_end = within is None or within.stop == within.location.size
    for data in chunks(stream, layout):
        chunk = TextChunk(layout, data or b"", lines, within, reaches_end and stream.ends_within(1))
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

    def blocks(self, selection: ColumnSelection) -> Iterator[Block]:
        with reading(self.name), self.location.open() as file:
            start, stop = self._moved(file, self.start), self._moved(file, self.stop)
            if stop < start:
                raise OSError("its quotes do not show where rows end")
            file.seek(start)
            for chunk in text_chunks(self.layout, Stream(file, stop - start), self):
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
