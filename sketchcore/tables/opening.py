"""From whatever a user passes to a table."""

from __future__ import annotations

import gzip
import io
import os
import sys
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Mapping, MutableMapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa
from cachetools import LRUCache

from sketchcore.errors import DataError, ReadOption
from sketchcore.tables.blocks import Block, ColumnSelection, positional_names
from sketchcore.tables.folders import data_files
from sketchcore.tables.formats.delta import delta_sources
from sketchcore.tables.formats.files import file_source, read_once_sources, stream_sources
from sketchcore.tables.formats.iceberg import iceberg_sources
from sketchcore.tables.formats.lake_files import LakeFile
from sketchcore.tables.locations import Location, Vet, hudi_error
from sketchcore.tables.objects import without_secrets
from sketchcore.tables.options import ReadOptions
from sketchcore.tables.queries import CURSOR, DatabaseQuery, database_query, is_a, query_of
from sketchcore.tables.sources import ArraySource, FrameSource, Source, reading
from sketchcore.tables.table import Table, name_of_many
from sketchcore.tables.values import Kind, ValueParser

_IN_MEMORY_BYTES = 16 << 20


_Opened = tuple[str, Sequence[Source] | Iterator[Source]]

# The items that were taken from an iterator to look at, as for a spec, and that no pass has read.
# They come first when it is opened again. Some iterators allow no weak reference.
_TAKEN: MutableMapping[Any, list[Any]] = WeakKeyDictionary()
_TAKEN_FROM_BUILT_IN: MutableMapping[Any, list[Any]] = LRUCache(64)
_USED_UP = object()


def open_table(source: Any, options: ReadOptions | None = None, *, vet: Vet | None = None) -> Table:
    """Open a path, glob, folder, URL, "-", binary file, DataFrame, Arrow data, query or 2-D array.

    A list or an iterator of these is read as one table. `vet` is called with every path and URL
    before it is listed or read, and raises to refuse it; see `expand`. With it, no database opens.
    """
    if isinstance(source, Table):
        return source
    options = options or ReadOptions()
    if not isinstance(options, ReadOptions):
        raise DataError(
            f"The options for reading are a {type(options).__name__}. Give them as in ",
            ReadOption("na", "?"),
            ".",
        )
    if vet and options.sql is not None:
        raise DataError("Databases are not opened here. Sketch the query where the database is.")
    opener = _Opener(options, vet)
    name, sources = opener.open(source)
    if options.sql is not None and not opener.has_database:
        raise DataError(
            f"{name} is not a database, so it takes no query. Give a postgresql:// URL, or a "
            "SQLite or DuckDB file."
        )
    if options.version is not None and not opener.has_lake:
        raise no_versions_error(name)
    if opener.has_cursor and opener.has_stream:  # Neither could give back what a sample took.
        raise DataError("A cursor cannot be read along with a stream. Sketch each, and add them.")
    only_queries = opener.has_query and not opener.has_stream
    rerun = (lambda: iter(_Opener(options, vet).open(source)[1])) if only_queries else None
    return Table(name, sources, options, rerun, opener.begin_pass)


class _Opener:
    """Opens one source and all that it holds, and notes what kinds those are."""

    def __init__(self, options: ReadOptions, vet: Vet | None) -> None:
        self._options = options
        self._parser = ValueParser(options, options.decimal)
        self._vet = vet
        self._iterators: list[Iterator[Any]] | None = []
        self._seen: set[Hashable] = set()
        self.has_query = self.has_cursor = self.has_database = False
        self.has_lake = self.has_stream = False

    def begin_pass(self) -> None:
        """Forget the items that were taken from iterators, since they are about to be read."""
        for iterator in self._iterators or ():
            _taken_by_kind(iterator).pop(iterator, None)
        self._iterators = None

    def open(self, source: Any) -> _Opened:
        """Return a source's name, and its parts: a list, or an iterator if they come only once."""
        if isinstance(source, str) and source == "-":
            if self._vet:
                raise DataError("Standard input cannot be read here. Name a file.")
            return self._file(sys.stdin, "standard input")
        if (paths := paths_in(source)) is not None:
            return self._paths(paths)
        if query := query_of(source):
            return self._query(query)
        if lake := lake_location(source):
            self.has_lake = True
            return lake.name, lake_sources(lake, self._options, self._vet, source)
        if isinstance(source, bytes):
            source = io.BytesIO(source)
        if _is_file(source):
            name = getattr(source, "name", None)
            return self._file(source, name if isinstance(name, str) else "the data")
        if is_dask(source):
            parts = dask_parts(source)
            return "the Dask collection", [DelayedSource(part, self._options) for part in parts]
        if in_memory := _in_memory(source, replace(self._parser, in_memory=True)):
            return in_memory.name, [in_memory]
        if isinstance(source, list | tuple):
            return chained([self.open(item) for item in source])
        is_reader = isinstance(source, pa.RecordBatchReader)
        if hasattr(source, "__arrow_c_stream__") and not is_reader:
            return self._query(
                DatabaseQuery("the stream", lambda: pa.RecordBatchReader.from_stream(source))
            )
        if isinstance(source, Iterable):
            self.has_stream = True
            return "the stream", self._items(source)
        raise DataError(
            f"Cannot read a table from {type(source).__name__}. Give a path, a DataFrame, "
            "an Arrow table, a 2-D array, a cursor, or an iterator of these."
        )

    def _items(self, stream: Any) -> Iterator[Source]:
        """Yield an iterator's rows, starting with those that an earlier look took from it."""
        taken: list[Any] = []
        if isinstance(stream, Iterator) and isinstance(stream, Hashable):
            if self._iterators is None:
                taken = _taken_by_kind(stream).pop(stream, [])
            else:
                taken = _taken_by_kind(stream).setdefault(stream, [])
                self._iterators.append(stream)
        stream = stream if taken else iter(stream)
        earlier = deque(taken)
        while earlier:
            if (item := earlier.popleft()) is _USED_UP:
                raise DataError("The stream has been read in part, as for a spec. Make it anew.")
            yield from self.open(item)[1]
        while (item := next(stream, _USED_UP)) is not _USED_UP:
            if self._iterators is not None:
                once = query_of(item) or _is_file(item) or isinstance(item, Iterator)
                taken.append(_USED_UP if once else item)
            yield from self.open(item)[1]

    def _query(self, query: DatabaseQuery) -> _Opened:
        self.has_query = True
        self.has_cursor |= query.name == CURSOR
        return query.name, query.sources(self._parser)

    def _paths(self, paths: Sequence[str]) -> _Opened:
        vet, sql = self._vet, self._options.sql
        # Of many paths, as from a shell's glob, none is looked into unless there is a query.
        asked = [p for p in paths if not vet and (sql or len(paths) == 1 or not os.path.lexists(p))]
        if queries := {path: query for path in asked if (query := database_query(path, sql))}:
            self.has_database = True
            return chained(
                [self._query(queries[p]) if p in queries else self._paths([p]) for p in paths]
            )
        locations = [
            e for e in data_files(paths, self._options, vet) if e.identity not in self._seen
        ]
        self._seen.update(each.identity for each in locations)
        self.has_stream |= any(each.size < 0 for each in locations)
        self.has_lake |= any(each.is_lake for each in locations)
        name = name_of_many([without_secrets(path) for path in paths])
        return name, chained([("", sources_at(each, self._options, vet)) for each in locations])[1]

    def _file(self, file: Any, name: str) -> _Opened:
        """Hold a small file object in memory, to be sampled all over; stream any other."""
        if isinstance(file, io.StringIO):
            file = io.BytesIO(file.read().encode())
        file = getattr(file, "buffer", file)
        self.has_stream = True
        with reading(name):
            compressed = isinstance(file, gzip.GzipFile)  # It can seek, but only by reading.
            if hasattr(file, "seekable") and file.seekable() and not compressed:
                start = file.tell()
                size = file.seek(0, os.SEEK_END) - start
                file.seek(start)
                if size <= _IN_MEMORY_BYTES:
                    content = file.read()
                    location = Location("", len(content), content=content, title=name)
                    return name, [file_source(location, self._options)]
        return name, stream_sources(name, file, self._options)


def no_versions_error(name: str) -> DataError:
    """Return the refusal of a version, for a table that has none."""
    return DataError(f"{name} is not a Delta or Iceberg table, so it has no versions.")


def paths_in(source: object) -> list[str] | None:
    """Return the paths, if this is a path or a list of nothing else."""
    items: Sequence[Any] = source if isinstance(source, list | tuple) else [source]
    are_paths = all(isinstance(item, str | os.PathLike) and item != "-" for item in items)
    return list(map(os.fspath, items)) if are_paths else None


def lake_location(source: Any) -> Location | None:
    """Return the place of a table that is open in deltalake or PyIceberg."""
    if is_a(source, "deltalake", "DeltaTable"):
        uri = unquote(source.table_uri)
        return Location(uri.removeprefix("file://").rstrip("/"), 0, container="Delta")
    if is_a(source, "pyiceberg.table", "Table"):
        uri = source.location()
        return Location(uri.removeprefix("file://").rstrip("/"), 0, container="Iceberg")
    return None


def lake_sources(
    location: Location, options: ReadOptions, vet: Vet | None, table: Any = None
) -> list[LakeFile]:
    """Return the live files of the lake table at a location, or of `table` if it is open."""
    if location.container == "Hudi":
        raise hudi_error(location.name)
    read = delta_sources if location.container == "Delta" else iceberg_sources
    return read(location, ValueParser(options, options.decimal), vet, table)


def sources_at(
    location: Location, options: ReadOptions, vet: Vet | None = None
) -> Sequence[Source] | Iterator[Source]:
    """Return the sources that read a location: a list, or an iterator if they come only once."""
    if location.is_lake:
        return lake_sources(location, options, vet)
    if location.size < 0:
        return read_once_sources(location, options)
    return [file_source(location, options)]


def chained(opened: Sequence[_Opened]) -> _Opened:
    """Join named runs of sources end to end."""
    sources = (each for _, part in opened for each in part)
    streamed = any(isinstance(part, Iterator) for _, part in opened)
    return name_of_many([name for name, _ in opened]), sources if streamed else list(sources)


def _taken_by_kind(iterator: object) -> MutableMapping[Any, list[Any]]:
    return _TAKEN if type(iterator).__weakrefoffset__ else _TAKEN_FROM_BUILT_IN


def _is_file(source: object) -> bool:
    """A DataFrame can have a column named `read`, and pandas' chunked readers have that method."""
    from_pandas = any(kind.__module__.startswith("pandas") for kind in type(source).__mro__)
    return hasattr(source, "read") and not from_pandas


def is_dask(source: object) -> bool:
    """Return whether this is a Dask array or DataFrame."""
    return hasattr(type(source), "to_delayed")


def dask_parts(collection: Any) -> list[Any]:
    """Return a Dask collection's runs of whole rows, not yet computed."""
    if not is_a(collection, "dask.array", "Array"):
        return list(collection.to_delayed())
    ArraySource.whole("the Dask array", collection, ValueParser(ReadOptions(), None))
    return list(collection.rechunk({1: -1}).to_delayed().ravel())


@dataclass(frozen=True)
class DelayedSource(Source):
    """One part of a Dask collection, computed when it is read. Its size is a guess."""

    part: Any
    options: ReadOptions
    name = "the Dask collection"
    size = 8 << 20

    def columns(self) -> dict[str, Kind]:
        return open_table(self.part.compute(), self.options).columns

    def blocks(self, selection: ColumnSelection) -> Iterator[Block]:
        return open_table(self.part.compute(), self.options).blocks(selection)


def _in_memory(data: Any, parser: ValueParser) -> Source | None:
    if is_a(data, "pandas", "Series"):
        data = data.to_frame()
    if is_a(data, "pandas", "DataFrame"):
        return FrameSource("the DataFrame", data, parser)
    if isinstance(data, pa.Table | pa.RecordBatch) or is_a(data, "polars", "DataFrame"):
        return FrameSource("the table", pa.table(data), parser)
    if isinstance(data, list | tuple) and data:
        data = _rows_as_columns(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if isinstance(data, np.ndarray) and data.ndim == 2 and data.dtype.kind in "OUT":
        data = dict(zip(positional_names(data.shape[1]), data.T.tolist(), strict=True))
    if isinstance(data, Mapping):
        if any(
            isinstance(column, str) or not hasattr(column, "__len__") for column in data.values()
        ):
            data = _rows_as_columns([data])
        return FrameSource.of_columns("the table", data, parser)
    if is_a(data, "scipy.sparse", "sparray") or is_a(data, "scipy.sparse", "spmatrix"):
        raise DataError("Sparse matrices are not read. Pass an iterator of dense blocks of rows.")
    if hasattr(data, "shape") and hasattr(data, "dtype"):
        known = isinstance(data.dtype, np.dtype)
        return ArraySource.whole("the array", data if known else np.asarray(data), parser)
    return None


def _is_cell(value: object) -> bool:
    return value is None or isinstance(value, int | float | np.number | np.bool_)


def _rows_as_columns(rows: Sequence[Any]) -> Any:
    """Turn a list of rows into columns; a list of tables or paths is returned as it is."""
    first = rows[0]
    if all(isinstance(row, Mapping) for row in rows):
        if first and all(isinstance(column, list | np.ndarray) for column in first.values()):
            return rows
        names = dict.fromkeys(name for row in rows for name in row)
        return {name: [row.get(name) for row in rows] for name in names}
    if _is_cell(first):
        return np.asarray(rows)
    if isinstance(first, list | tuple | np.ndarray) and any(map(_is_cell, first[:100])):
        if any(not hasattr(row, "__len__") or len(row) != len(first) for row in rows):
            raise DataError("The rows differ in length. Give each the same number of values.")
        return dict(zip(positional_names(len(first)), zip(*rows, strict=True), strict=True))
    return rows
