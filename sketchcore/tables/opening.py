"""From whatever a user passes to a table."""

from __future__ import annotations

import gzip
import io
import os
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sketchcore.errors import DataError, ReadOption, SketchWarning
from sketchcore.files import PathLike
from sketchcore.tables.blocks import Block, ColumnSelection, positional_names
from sketchcore.tables.formats.files import file_source, read_once_sources, stream_sources
from sketchcore.tables.locations import Location, Vet, expand, without_secrets
from sketchcore.tables.options import ReadOptions
from sketchcore.tables.sources import ArraySource, FrameSource, Source, reading
from sketchcore.tables.table import Table, name_of_many
from sketchcore.tables.values import Kind, ValueParser

_IN_MEMORY_BYTES = 16 << 20


def open_table(source: Any, options: ReadOptions | None = None, *, vet: Vet | None = None) -> Table:
    """Open a path, glob, folder, URL, "-", binary file, DataFrame, Arrow data or 2-D array.

    A list or an iterator of these is read as one table. `vet` is called with every path and URL
    before it is listed or read, and raises to refuse it; see `expand`.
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
    name, sources = _open(source, options, vet)
    return Table(name, sources, options)


def _open(
    source: Any, options: ReadOptions, vet: Vet | None
) -> tuple[str, Sequence[Source] | Iterator[Source]]:
    if isinstance(source, str) and source == "-":
        if vet:
            raise DataError("Standard input cannot be read here. Name a file.")
        return _open_file(sys.stdin, "standard input", options)
    if isinstance(source, str | os.PathLike):
        return _open_paths([source], options, vet)
    if isinstance(source, bytes):
        source = io.BytesIO(source)
    if _is_file(source):
        name = getattr(source, "name", None)
        return _open_file(source, name if isinstance(name, str) else "the data", options)
    if is_dask(source):
        return "the Dask collection", [DelayedSource(part, options) for part in dask_parts(source)]
    if in_memory := _in_memory(source, ValueParser(options, options.decimal)):
        return in_memory.name, [in_memory]
    if isinstance(source, list | tuple):
        if all(isinstance(item, str | os.PathLike) and item != "-" for item in source):
            return _open_paths(source, options, vet)
        opened = [_open(item, options, vet) for item in source]
        sources = (each for _, part in opened for each in part)
        streamed = any(isinstance(part, Iterator) for _, part in opened)
        return name_of_many([name for name, _ in opened]), sources if streamed else list(sources)
    if hasattr(source, "__arrow_c_stream__"):
        source = pa.RecordBatchReader.from_stream(source)
    if isinstance(source, Iterable):
        return "the stream", (each for item in source for each in _open(item, options, vet)[1])
    raise DataError(
        f"Cannot read a table from {type(source).__name__}. Give a path, a DataFrame, "
        "an Arrow table, a 2-D array, or an iterator of these."
    )


def _is_file(source: object) -> bool:
    """A DataFrame can have a column named `read`, and pandas' chunked readers have that method."""
    from_pandas = any(kind.__module__.startswith("pandas") for kind in type(source).__mro__)
    return hasattr(source, "read") and not from_pandas


def _open_paths(
    paths: Sequence[PathLike], options: ReadOptions, vet: Vet | None
) -> tuple[str, Sequence[Source] | Iterator[Source]]:
    locations = [location for path in paths for location in expand(path, vet)]
    times = Counter(os.path.normpath(location.path) for location in locations)
    if repeated := [each.name for each in locations if times[os.path.normpath(each.path)] > 1]:
        message = f"{repeated[0]} is named more than once, so its rows count more than once."
        warnings.warn(message, SketchWarning, stacklevel=5)
    names = [without_secrets(os.fspath(path)) for path in paths]
    return name_of_many(names), _open_locations(locations, options)


def _open_locations(
    locations: list[Location], options: ReadOptions
) -> Sequence[Source] | Iterator[Source]:
    sources = (
        source
        for each in locations
        for source in (
            read_once_sources(each, options) if each.size < 0 else [file_source(each, options)]
        )
    )
    return sources if any(each.size < 0 for each in locations) else list(sources)


def _open_file(
    file: Any, name: str, options: ReadOptions
) -> tuple[str, Sequence[Source] | Iterator[Source]]:
    """Hold a small file object in memory, to be sampled all over; stream any other."""
    if isinstance(file, io.StringIO):
        file = io.BytesIO(file.read().encode())
    file = getattr(file, "buffer", file)
    with reading(name):
        compressed = isinstance(file, gzip.GzipFile)  # It can seek, but only by reading.
        if hasattr(file, "seekable") and file.seekable() and not compressed:
            start = file.tell()
            size = file.seek(0, os.SEEK_END) - start
            file.seek(start)
            if size <= _IN_MEMORY_BYTES:
                content = file.read()
                location = Location("", len(content), content=content, title=name)
                return name, [file_source(location, options)]
    return name, stream_sources(name, file, options)


def is_dask(source: object) -> bool:
    """Return whether this is a Dask array or DataFrame."""
    return hasattr(type(source), "to_delayed")


def dask_parts(collection: Any) -> list[Any]:
    """Return a Dask collection's runs of whole rows, not yet computed."""
    if not _is(collection, "dask.array", "Array"):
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


def _is(value: object, module: str, kind: str) -> bool:
    """Test for a class without importing its module."""
    return isinstance(value, getattr(sys.modules.get(module), kind, ()))


def _in_memory(data: Any, parser: ValueParser) -> Source | None:
    if _is(data, "pandas", "Series"):
        data = data.to_frame()
    if _is(data, "pandas", "DataFrame"):
        return FrameSource("the DataFrame", data, parser)
    if isinstance(data, pa.Table | pa.RecordBatch) or _is(data, "polars", "DataFrame"):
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
    if _is(data, "scipy.sparse", "sparray") or _is(data, "scipy.sparse", "spmatrix"):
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
