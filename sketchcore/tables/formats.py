"""From a file or a stream of bytes to the sources that read its format."""

from __future__ import annotations

import io
import re
import shutil
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import IO

import pyarrow as pa

from sketchcore.errors import DataError
from sketchcore.tables import remote
from sketchcore.tables.blocks import Block, ColumnSelection
from sketchcore.tables.cells import Kind, ValueParser
from sketchcore.tables.hive import with_folder_columns
from sketchcore.tables.json_rows import document_sources, lines_layout
from sketchcore.tables.locations import Location, format_named
from sketchcore.tables.memory import ArraySource, FrameSource
from sketchcore.tables.options import Format, ReadOptions
from sketchcore.tables.parquet import ParquetSource
from sketchcore.tables.sniffing import csv_layout
from sketchcore.tables.sources import Source, reading
from sketchcore.tables.stored_arrays import NpyArray, ZarrArray
from sketchcore.tables.streams import (
    CHUNK_BYTES,
    RECORD_BYTES,
    Stream,
    compression,
    decompressed,
    in_utf8,
)
from sketchcore.tables.text import HEAD_BYTES, Layout, TextRange, text_chunks

_MAGIC_BYTES = 64
_MAGIC: dict[bytes, Format] = {
    rb"PAR1[\x00-\x1f]": "parquet",
    rb"ARROW1\0|\xff{4}": "arrow",
    rb"\x93NUMPY": "npy",
}
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*["}]|\[\s*(["\[\]{]|-?\d[\d.e+-]*\s*[,\]]|$))')
_UNREADABLE = {
    b"PK\x03\x04": "a zip archive, a workbook or a sketch file",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"\xfd7zXZ": "an xz archive",
    b"\x89HDF": "an HDF5 file",
    b"SQLite format": "a database",
}


def file_source(location: Location, options: ReadOptions) -> Source:
    """Return the source for a file that can be read again and again."""
    spelling = ValueParser(options, options.decimal)
    source: Source = FileSource(location, spelling)
    if location.is_zarr:
        with reading(location.name):
            source = ArraySource.whole(location.name, ZarrArray(location), spelling)
    elif location.name.endswith(".parquet") and not options.format:  # No need to look inside.
        source = ParquetSource(location, spelling)
    return with_folder_columns(source, location, spelling)


def once_sources(location: Location, options: ReadOptions) -> Iterator[Source]:
    """Yield the rows of a named pipe, or of a web file whose server sends it only whole."""
    with reading(location.name), TemporaryFile() if location.is_remote else location.open() as file:
        if location.is_remote:
            remote.download(location.path, file)
            file.seek(0)
        yield from stream_sources(location.name, file, options)


def stream_sources(name: str, file: IO[bytes], options: ReadOptions) -> Iterator[Source]:
    """Yield a stream's rows in pieces that are held in memory."""
    spelling = ValueParser(options, options.decimal)
    with reading(name):
        stream = decompressed(Stream(file))
        head = stream.peek(_MAGIC_BYTES)
        found = _format(name, head, options)
        if found == "arrow":
            yield from _frames(name, _arrow_batches(stream, head), spelling)
        elif found == "parquet":
            with _spooled(stream, name) as location:
                yield from _frames(name, ParquetSource(location, spelling).batches(), spelling)
        elif found == "npy":
            with _spooled(stream, name) as location:
                yield from ArraySource.whole(name, NpyArray.open(location), spelling).loaded()
        else:
            stream = in_utf8(stream, options.encoding)
            found = found or _format(name, stream.peek(_MAGIC_BYTES), options) or "csv"
            if layout := _layout(name, stream, found, spelling):
                stream.read(layout.start)
                yield from text_chunks(layout, stream)
            elif found == "json":
                yield from document_sources(name, stream, spelling)


@dataclass(frozen=True)
class FileSource(Source):
    """A file whose format is worked out when it is first read, perhaps on a worker."""

    location: Location
    spelling: ValueParser
    is_file = True

    @property
    def name(self) -> str:
        return self.location.name

    @property
    def size(self) -> int:
        return self.location.size

    def columns(self) -> dict[str, Kind]:
        with closing(self._pieces()) as pieces:
            return next((piece.columns() for piece in pieces), {})

    def blocks(self, request: ColumnSelection) -> Iterator[Block]:
        for piece in self._pieces():
            yield from piece.blocks(request)

    def split(self, size: int) -> Iterator[Source]:
        with reading(self.name), self.location.open() as file:
            seekable = self._seekable(Stream(file))
        return seekable.split(size) if seekable else iter([self])

    def _pieces(self) -> Generator[Source, None, None]:
        with reading(self.name), self.location.open() as file:
            if seekable := self._seekable(Stream(file)):
                yield seekable
            else:
                file.seek(0)
                yield from stream_sources(self.name, file, self.spelling.options)

    def _seekable(self, stream: Stream) -> Source | None:
        """Return a source that can start anywhere in the file, if its format allows that."""
        options = self.spelling.options
        head = stream.peek(_MAGIC_BYTES)
        if compression(head):
            return None
        found = _format(self.name, head, options) or "csv"
        if found == "parquet":
            return ParquetSource(self.location, self.spelling)
        if found == "npy":
            return ArraySource.whole(self.name, NpyArray.open(self.location), self.spelling)
        if found == "arrow" or options.encoding != "utf-8":
            return None
        layout = _layout(self.name, stream, found, self.spelling)
        return TextRange(self.location, layout, layout.start, self.size) if layout else None


def _format(name: str, head: bytes, options: ReadOptions) -> Format | None:
    """Return the format that the user names, else the content's, else the extension's."""
    for mark, what in _UNREADABLE.items():
        if head.startswith(mark):
            raise DataError(f"{name} is {what}, not a table. Save the rows as CSV or Parquet.")
    marked = (found for mark, found in _MAGIC.items() if re.match(mark, head))
    looks_json: Format | None = "json" if _JSON.match(head) or name.endswith(".json") else None
    return options.format or next(marked, None) or format_named(name) or looks_json


def _layout(name: str, stream: Stream, found: Format, spelling: ValueParser) -> Layout | None:
    options = spelling.options
    lines = (1 if found == "json" else 2) + (options.skip_rows or 0)

    def enough(head: bytes) -> bool:
        return head.count(b"\n") >= lines

    head = stream.peek(HEAD_BYTES, enough)
    if len(head) == HEAD_BYTES and head.count(b"\n") < 20 * lines:
        head = stream.peek(RECORD_BYTES if found == "csv" else CHUNK_BYTES, enough)
    if enough(head) if stream.is_pipe else len(stream.peek(len(head) + 1)) > len(head):
        head = head[: head.rfind(b"\n") + 1 or head.rfind(b"\r") + 1 or None]
    if found == "json":
        return lines_layout(name, head, spelling, more_to_come=stream.is_pipe)
    return csv_layout(name, head, options)


@contextmanager
def _spooled(stream: Stream, name: str) -> Iterator[Location]:
    """Copy a stream whose format needs seeking to a file that lasts while it is read."""
    with NamedTemporaryFile(prefix="sketchcore-") as file:
        shutil.copyfileobj(stream, file, CHUNK_BYTES)
        file.flush()
        yield Location(file.name, file.tell(), title=name)


def _arrow_batches(stream: Stream, head: bytes) -> Iterator[pa.RecordBatch]:
    if not head.startswith(b"ARROW1"):
        yield from pa.ipc.open_stream(io.BufferedReader(stream))
        return
    with _spooled(stream, "") as location, pa.OSFile(location.path) as file:
        reader = pa.ipc.open_file(file)
        yield from map(reader.get_batch, range(reader.num_record_batches))


def _frames(
    name: str, batches: Iterator[pa.RecordBatch], spelling: ValueParser
) -> Iterator[Source]:
    first = 0
    for batch in batches:
        batch.validate(full=True)  # Arrow trusts offsets, and these come from outside.
        if len(batch):
            yield FrameSource(name, pa.table(batch), spelling, first)
        first += len(batch)
