"""From a file or a stream of bytes to the sources that read its format.

A file also gets the columns that its folders stand for, as in year=2024/origin=JFK/part-0.parquet.
"""

from __future__ import annotations

import codecs
import io
import re
import shutil
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from tempfile import NamedTemporaryFile, TemporaryFile
from typing import IO
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from sketchcore.errors import DataError, ReadOption
from sketchcore.tables.blocks import Block, ColumnSelection, matches, requested
from sketchcore.tables.csv.layout import csv_layout
from sketchcore.tables.formats.arrays import NpyArray, ZarrArray
from sketchcore.tables.formats.json_rows import document_sources, filled_keys, lines_layout
from sketchcore.tables.formats.parquet import ParquetSource
from sketchcore.tables.formats.workbooks import workbook_as_csv
from sketchcore.tables.locations import Location, format_named
from sketchcore.tables.objects import download
from sketchcore.tables.options import Format, ReadOptions
from sketchcore.tables.sources import ArraySource, Source, frame_sources, joined_error, reading
from sketchcore.tables.text import (
    CHUNK_BYTES,
    HEAD_BYTES,
    RECORD_BYTES,
    Layout,
    Stream,
    TextRange,
    compression,
    decompressed,
    in_utf8,
    text_chunks,
)
from sketchcore.tables.values import Kind, ValueParser, to_block

_MAGIC_BYTES = 64
_MAGIC: dict[bytes, Format] = {
    rb"PAR1[\x00-\x1f]": "parquet",
    rb"ARROW1\0|\xff{4}": "arrow",
    rb"\x93NUMPY": "npy",
}
_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*["}]|\[\s*(["\[\]{]|-?\d[\d.e+-]*\s*[,\]]|$))')
_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_UNREADABLE = {
    rb"\xfd7zXZ": "an xz archive",
    rb"\x89HDF": "an HDF5 file",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image",
    rb"%PDF-": "a PDF document",
    rb"Obj\x01": "an Avro file",
}
_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x19]")
_SNIFFED_BYTES = 4096
DATABASES = {"SQLite": rb"SQLite format 3\0", "DuckDB": rb"(?s).{8}DUCK.{3}\0"}

_NULL = "__HIVE_DEFAULT_PARTITION__"


def file_source(location: Location, options: ReadOptions) -> Source:
    """Return the source for a file that can be read again and again."""
    parser = ValueParser(options, options.decimal, file_keys=_Keys(location, options).found)
    source: Source = FileSource(location, parser)
    if location.container == "Zarr":
        with reading(location.name):
            source = ArraySource.whole(location.name, ZarrArray(location), parser)
    elif location.name.endswith(".parquet") and not options.format:  # No need to look inside.
        source = ParquetSource(location, parser)
    return with_folder_columns(source, location, parser)


@dataclass
class _Keys:
    """The keys of a file, if it is JSON. It is scanned once, and only if they are wanted."""

    location: Location
    options: ReadOptions
    keys: set[str] | None = None

    def found(self) -> set[str]:
        if self.keys is None:
            with reading(self.location.name), self.location.open() as file:
                stream = decompressed(Stream(file))
                kind = _format(self.location.name, stream.peek(_MAGIC_BYTES), self.options)
                self.keys = filled_keys(stream) if kind == "json" else set()
        return self.keys


def read_once_sources(location: Location, options: ReadOptions) -> Iterator[Source]:
    """Yield the rows of a named pipe, or of a web file whose server sends it only whole."""
    with reading(location.name), TemporaryFile() if location.is_remote else location.open() as file:
        if location.is_remote:
            download(location.path, file)
            file.seek(0)
        yield from stream_sources(location.name, file, options)


def stream_sources(
    name: str, file: IO[bytes], options: ReadOptions, parser: ValueParser | None = None
) -> Iterator[Source]:
    """Yield a stream's rows in pieces that are held in memory."""
    parser = parser or ValueParser(options, options.decimal)
    with reading(name):
        stream = decompressed(Stream(file))
        head = stream.peek(_MAGIC_BYTES)
        file_format = _format(name, head, options)
        if head.startswith(_WORKBOOK):
            with _spooled(stream, name) as location, TemporaryFile() as text:
                title, as_csv = workbook_as_csv(location, text, options)
                text.seek(0)
                yield from _text_sources(title, Stream(text), "csv", ValueParser(as_csv, None))
        elif file_format == "arrow":
            yield from frame_sources(name, map(_validated, _arrow_batches(name, stream)), parser)
        elif file_format == "parquet":
            with _spooled(stream, name) as location:
                yield from frame_sources(name, ParquetSource(location, parser).batches(), parser)
        elif file_format == "npy":
            with _spooled(stream, name) as location:
                yield from ArraySource.whole(name, NpyArray.open(location), parser).loaded()
        else:
            _require_text(name, stream, options)
            stream = in_utf8(stream, options.encoding)
            file_format = file_format or _format(name, stream.peek(_MAGIC_BYTES), options) or "csv"
            yield from _text_sources(name, stream, file_format, parser)


def _text_sources(name: str, stream: Stream, kind: Format, parser: ValueParser) -> Iterator[Source]:
    if layout := _layout(name, stream, kind, parser):
        stream.read(layout.start)
        yield from text_chunks(layout, stream)
    elif kind == "json":
        yield from document_sources(name, stream, parser)


@dataclass(frozen=True)
class FileSource(Source):
    """A file whose format is worked out when it is first read, perhaps on a worker."""

    location: Location
    parser: ValueParser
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

    def blocks(self, selection: ColumnSelection) -> Iterator[Block]:
        for piece in self._pieces():
            yield from piece.blocks(selection)

    def file_keys(self) -> Iterable[str]:
        return self.parser.file_keys()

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
                yield from stream_sources(self.name, file, self.parser.options, self.parser)

    def _seekable(self, stream: Stream) -> Source | None:
        """Return a source that can start anywhere in the file, if its format allows that."""
        options = self.parser.options
        head = stream.peek(_MAGIC_BYTES)
        if compression(head) or head.startswith(_WORKBOOK):
            return None
        file_format = _format(self.name, head, options) or "csv"
        if file_format == "parquet":
            return ParquetSource(self.location, self.parser)
        if file_format == "npy":
            return ArraySource.whole(self.name, NpyArray.open(self.location), self.parser)
        if file_format == "arrow" or options.encoding != "utf-8":
            return None
        _require_text(self.name, stream, options)
        layout = _layout(self.name, stream, file_format, self.parser)
        return TextRange(self.location, layout, layout.start, self.size) if layout else None


def _format(name: str, head: bytes, options: ReadOptions) -> Format | None:
    """Return the format that the user names, else the content's, else the extension's."""
    for mark, what in _UNREADABLE.items():
        if re.match(mark, head):
            raise _not_a_table(name, what)
    if any(re.match(mark, head) for mark in DATABASES.values()):
        raise _not_a_table(name, "a database")
    marked = (kind for mark, kind in _MAGIC.items() if re.match(mark, head))
    looks_json: Format | None = (
        "json" if _JSON.match(head) or name.lower().endswith(".json") else None
    )
    return options.format or next(marked, None) or format_named(name) or looks_json


def is_packed(name: str, stream: Stream, options: ReadOptions) -> bool:
    """Say whether a stream's format can hold far more than its size: it is not text or .npy."""
    head = stream.peek(_MAGIC_BYTES)
    is_columnar = _format(name, head, options) in ("parquet", "arrow")
    return is_columnar or head.startswith(_WORKBOOK) or compression(head) is not None


def _not_a_table(name: str, what: str) -> DataError:
    return DataError(f"{name} is {what}, not a table. Save the rows as CSV or Parquet.")


def _require_text(name: str, stream: Stream, options: ReadOptions) -> None:
    """Refuse bytes that the usual advice, to name a one-byte encoding, would not help."""
    if options.encoding.startswith(("utf-16", "utf-32")):
        return
    head = stream.peek(_SNIFFED_BYTES)
    controls = len(_CONTROL.findall(head.replace((options.delimiter or ",").encode(), b"")))
    encoding = None
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32" if b"\0\0" in head[:4] else "utf-16"
    elif 4 * controls > len(head) and not (any(head[0:64:2]) and any(head[1:64:2])) and any(head):
        encoding = "utf-16-le" if head[0] else "utf-16-be"
    if encoding:
        raise DataError(
            f"{name} is not text in UTF-8. Pass ", ReadOption("encoding", encoding), "."
        )
    garbled = "\ufffd" in head.decode(errors="replace")[:-1]
    if 4 * controls > len(head) or (garbled and 50 * controls > len(head)):
        raise _not_a_table(name, "binary data of an unknown kind")


def _layout(name: str, stream: Stream, file_format: Format, parser: ValueParser) -> Layout | None:
    options = parser.options
    lines = (1 if file_format == "json" else 2) + (options.skip_rows or 0)

    def enough(head: bytes) -> bool:
        return head.count(b"\n") >= lines

    head = stream.peek(HEAD_BYTES, enough)
    if len(head) == HEAD_BYTES and head.count(b"\n") < 20 * lines:
        head = stream.peek(RECORD_BYTES if file_format == "csv" else CHUNK_BYTES, enough)
    goes_on = enough(head) if stream.is_pipe else len(stream.peek(len(head) + 1)) > len(head)
    if goes_on or options.whole_lines:
        head = head[: head.rfind(b"\n") + 1 or head.rfind(b"\r") + 1 or None]
    layout = (
        lines_layout(name, head, parser, more_to_come=stream.is_pipe)
        if file_format == "json"
        else csv_layout(name, head, options)
    )
    return replace(layout, whole_lines=True) if layout and options.whole_lines else layout


@contextmanager
def _spooled(stream: Stream, name: str) -> Iterator[Location]:
    """Copy a stream whose format needs seeking to a file that lasts while it is read."""
    with NamedTemporaryFile(prefix="sketchcore-") as file:
        shutil.copyfileobj(stream, file, CHUNK_BYTES)
        file.flush()
        yield Location(file.name, file.tell(), title=name)


def _arrow_batches(name: str, stream: Stream) -> Iterator[pa.RecordBatch]:
    """Yield the batches of an Arrow file, or of each of a run of Arrow streams."""
    if not stream.peek(_MAGIC_BYTES).startswith(b"ARROW1"):
        buffered = io.BufferedReader(stream)
        while buffered.peek(1):
            yield from pa.ipc.open_stream(buffered)
        return
    with _spooled(stream, name) as location, pa.OSFile(location.path) as file:
        for start in range(0, location.size, CHUNK_BYTES):
            if b"ARROW1ARROW1\0" in file.read_at(CHUNK_BYTES + _MAGIC_BYTES, start):
                raise joined_error(name, "Arrow files")
        reader = pa.ipc.open_file(file)
        yield from map(reader.get_batch, range(reader.num_record_batches))


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    batch.validate(full=True)  # Arrow trusts offsets, and these come from outside.
    return batch


def _folder_values(path: str) -> dict[str, str]:
    pairs = (unquote(folder).partition("=") for folder in path.split("/")[:-1])
    return {key: "" if value == _NULL else value for key, mark, value in pairs if key and mark}


def with_folder_columns(source: Source, location: Location, parser: ValueParser) -> Source:
    """Add the columns that the file's path names, if there are any."""
    values = _folder_values(location.name) if location.content is None else {}
    if not values:
        return source
    return HiveSource(source, values, frozenset(_folder_values(f"{location.root}/")), parser)


@dataclass(frozen=True)
class HiveSource(Source):
    """A file and its folders' values. `label_keys` are the folders that the user spelled out."""

    file: Source
    values: dict[str, str]
    label_keys: frozenset[str]
    parser: ValueParser
    is_file = True

    @property
    def name(self) -> str:
        return self.file.name

    @property
    def size(self) -> int:
        return self.file.size

    def columns(self) -> dict[str, Kind]:
        file_columns = self.file.columns()
        added: dict[str, Kind] = {
            key: "text" if key in self.label_keys else self.parser.kind([value])
            for key, value in self.values.items()
            if file_columns and not matches(key, file_columns)
        }
        return file_columns | added

    def file_keys(self) -> Iterable[str]:
        return self.file.file_keys()

    def split(self, size: int) -> Iterator[Source]:
        return (replace(self, file=piece) for piece in self.file.split(size))

    def blocks(self, selection: ColumnSelection) -> Iterator[Block]:
        keys = {
            name: matched[0]
            for name in requested(selection)
            if (matched := matches(name, self.values))
        }
        file_columns = self.file.columns() if keys else {}
        fixed = {
            name: self.values[key] for name, key in keys.items() if not matches(name, file_columns)
        }
        if not fixed:
            yield from self.file.blocks(selection)
            return
        parts = (selection.numbers, selection.labels, selection.raw)
        in_file = [tuple(name for name in part if name not in fixed) for part in parts]
        in_path = [tuple(name for name in part if name in fixed) for part in parts]
        inner = replace(selection, numbers=in_file[0], labels=in_file[1], raw=in_file[2])
        outer = replace(selection, numbers=in_path[0], labels=in_path[1], raw=in_path[2])
        cells = {name: pa.array([value or None], pa.string()) for name, value in fixed.items()}
        row = to_block(cells, 1, outer, replace(self.parser, typed=False), lambda _: self.name)
        is_fixed = np.array([name in fixed for name in selection.numbers], bool)
        for block in self.file.blocks(inner):
            repeated = row.take(np.zeros(len(block), np.intp))
            numbers = block.numbers
            if outer.numbers:
                numbers = np.empty((len(block), len(is_fixed)), order="F")
                numbers[:, is_fixed], numbers[:, ~is_fixed] = row.numbers, block.numbers
            labels, raw = {**block.labels, **repeated.labels}, {**block.raw, **repeated.raw}
            yield Block(numbers, labels, raw, block.place)
