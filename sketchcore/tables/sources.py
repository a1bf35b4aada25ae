"""A run of rows that can be read, split and pickled: the one interface behind every format.

Arrays, Arrow tables and DataFrames implement it here, and files in `formats` and `text`.
"""

from __future__ import annotations

import csv
import importlib
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from sketchcore.errors import DataError, ReadOption
from sketchcore.tables.blocks import (
    Block,
    ColumnSelection,
    Place,
    array_of,
    block_rows,
    matches,
    positional_names,
    positions,
    requested,
)
from sketchcore.tables.fields import FieldPath, field_of, field_paths, plain
from sketchcore.tables.objects import CHANGED
from sketchcore.tables.values import (
    KIND_ROWS,
    Kind,
    ValueParser,
    as_expected,
    kind_of,
    to_block,
    without_sentinels,
)


class Source(ABC):
    """A file, an in-memory table, or a piece of either."""

    @property
    def is_file(self) -> bool:
        """Whether it is the address of rows, rather than rows held in memory."""
        return False

    @property
    @abstractmethod
    def name(self) -> str:
        """What messages call it."""

    @property
    @abstractmethod
    def size(self) -> int:
        """Roughly its bytes, known without reading it."""

    @abstractmethod
    def columns(self) -> dict[str, Kind]:
        """Return each column's kind; nothing if the source is empty and has no header."""

    @abstractmethod
    def blocks(self, selection: ColumnSelection) -> Iterator[Block]:
        """Yield the rows, in order."""

    def file_keys(self) -> Iterable[str]:
        """Return the names of columns that rows may have, though the first rows lack them."""
        return ()

    def split(self, size: int) -> Iterator[Source]:
        """Yield consecutive pieces of about `size` bytes, as far as the format allows."""
        yield self


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn a library's complaint about a file into an error that names the file."""
    try:
        yield
    except UnicodeError as error:
        encoding = getattr(error, "encoding", "utf-8").replace("charmap", "the named encoding")
        # Windows' own is the usual other one. If the user named one, there is no telling.
        likely = ReadOption("encoding", "cp1252" if encoding == "utf-8" else None)
        advice = "such as " if likely.value else "with "
        raise DataError(
            f"{name} is not text in {encoding}. Name its encoding, {advice}", likely, "."
        ) from error
    except (
        OSError,
        EOFError,
        ValueError,
        OverflowError,
        pa.ArrowException,
        zlib.error,
        csv.Error,
    ) as error:
        known = error.strerror if isinstance(error, OSError) else None
        cause = (known or str(error)).strip().split("\n")[0].rstrip(".")[:300]
        fix = "Check that the file is whole and readable"
        if CHANGED in cause:
            cause, fix = CHANGED, "Read it again once it is written"
        raise DataError(f"Cannot read {name}: {cause}. {fix}.") from error


def joined_error(name: str, what: str) -> DataError:
    """Return the refusal of files joined end to end, in a format that shows only one of them."""
    return DataError(f"{name} is several {what} joined end to end. Give each as a file of its own.")


def extra(module: str, name: str, subject: str) -> Any:
    """Import a library that comes with the extra `name`, or say that `subject` needs it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise DataError(
            f"{subject}, which needs an extra. Install it: pip install 'sketchcore[{name}]'"
        ) from None


def row_place(name: str, first: int) -> Place:
    """Name rows by their number, counted from 1; `first` rows come before the block."""
    return lambda row: f"{name}, row {first + row + 1:,}"


@dataclass(frozen=True)
class ArraySource(Source):
    """Rows `start` to `stop` of anything that slices like a 2-D array: NumPy, Zarr, .npy."""

    title: str
    array: Any
    parser: ValueParser
    start: int
    stop: int
    first: int = 0

    @classmethod
    def whole(cls, title: str, array: Any, parser: ValueParser) -> ArraySource:
        """Check the array's shape and type, and cover all of its rows."""
        if len(array.shape) != 2:
            raise DataError(
                f"{title} has shape {tuple(array.shape)}, but a table is rows x columns. "
                "Give a 2-D array; reshape(-1, 1) makes one column."
            )
        if array.dtype.kind not in "fiub":
            raise DataError(f"{title} holds {array.dtype} values. Give an array of real numbers.")
        return cls(title, array, parser, 0, array.shape[0])

    @property
    def name(self) -> str:
        return self.title

    @property
    def size(self) -> int:
        return (self.stop - self.start) * self._row_bytes

    @property
    def is_file(self) -> bool:
        return not isinstance(self.array, np.ndarray)

    @property
    def _row_bytes(self) -> int:
        return int(max(1, self.array.shape[1] * self.array.dtype.itemsize))

    def _whole_chunks(self, rows: int) -> int:
        chunk = int(getattr(self.array, "chunks", (1,))[0])
        return max(1, rows // chunk) * chunk

    def columns(self) -> dict[str, Kind]:
        return dict.fromkeys(positional_names(self.array.shape[1]), "number")

    def split(self, size: int) -> Iterator[Source]:
        step = self._whole_chunks(size // self._row_bytes)
        for start in range(self.start, self.stop, step):
            stop = min(start + step, self.stop)
            if isinstance(self.array, np.ndarray):  # A piece must not pickle the whole array.
                piece = self.array[start:stop]
                yield replace(self, array=piece, start=0, stop=len(piece), first=self.first + start)
            else:
                yield replace(self, start=start, stop=stop)

    def loaded(self) -> Iterator[Source]:
        """Yield its rows in pieces that no longer need the stored array."""
        step = block_rows(self.array.shape[1])
        for start in range(self.start, self.stop, step):
            piece = self._read(start, min(start + step, self.stop))
            yield replace(self, array=piece, start=0, stop=len(piece), first=start)

    def _positions(self, selection: ColumnSelection) -> dict[str, int]:
        columns = positional_names(self.array.shape[1])
        names = requested(selection)
        if len(selection.numbers) == len(names) == len(columns) and not any(
            matches(name, columns) for name in names
        ):
            return {name: index for index, name in enumerate(selection.numbers)}
        return positions(selection, columns, self.name)

    def blocks(self, selection: ColumnSelection) -> Iterator[Block]:
        at = self._positions(selection)
        chosen = [at[name] for name in selection.numbers]
        width = self.array.shape[1]
        others = replace(selection, numbers=())
        step = self._whole_chunks(block_rows(width))
        for start in range(self.start, self.stop, step):
            with reading(self.name):
                rows = self._read(start, min(start + step, self.stop))
            numbers = rows if chosen == list(range(width)) else rows[:, chosen]
            if numbers.dtype not in (np.float32, np.float64):
                numbers = numbers.astype(np.float64)
            columns = {name: pa.array(rows[:, at[name]]) for name in requested(others)}
            place = row_place(self.name, self.first + start)
            rest = to_block(columns, len(rows), others, self.parser, place)
            numbers = without_sentinels(numbers, self.parser)
            singles = [rows.dtype == np.float32] * len(chosen)
            numbers = as_expected(numbers, singles, selection, self.parser, place)
            yield replace(rest, numbers=numbers, singles=singles)

    def _read(self, start: int, stop: int) -> Any:
        try:
            rows = self.array[start:stop]
        except RuntimeError as error:  # How Zarr's codecs report a damaged chunk.
            raise OSError(str(error)) from error
        if np.ma.isMaskedArray(rows):
            rows = np.ma.filled(rows.astype(np.float64), np.nan)
        return np.asarray(rows, rows.dtype.newbyteorder("="))


@dataclass(frozen=True)
class FrameSource(Source):
    """An Arrow table or a pandas DataFrame. Only the requested columns are converted."""

    title: str
    frame: Any
    parser: ValueParser
    first: int = 0
    fields: list[tuple[str, int, FieldPath]] | None = None  # Those of the frame that it is part of.

    @classmethod
    def of_columns(
        cls, title: str, columns: Mapping[Any, Sequence[Any]], parser: ValueParser, first: int = 0
    ) -> FrameSource:
        """Hold columns of Python values."""
        with reading(title):
            frame = pa.table({str(name): array_of(values) for name, values in columns.items()})
        return cls(title, frame, parser, first)

    @property
    def name(self) -> str:
        return self.title

    @property
    def size(self) -> int:
        return int(8 * len(self.frame) * self.frame.shape[1])

    @cached_property
    def _fields(self) -> list[tuple[str, int, FieldPath]]:
        """Each column's or field's name, its column's position, and its path inside that."""
        if self.fields:
            return self.fields
        if isinstance(self.frame, pa.Table):
            schema = list(self.frame.schema)
        else:
            names = list(self.frame.columns)
            if names == list(range(len(names))):  # What pandas calls the columns of an array.
                names = list(positional_names(len(names)))
            schema = [
                pa.field(str(name), _struct_type(self.frame, index, dtype))
                for index, (name, dtype) in enumerate(zip(names, self.frame.dtypes, strict=True))
            ]
        fields, index = [], -1
        for name, path in field_paths(schema):
            if len(path) == 1:
                index += 1
            fields.append((name, index, path[1:]))
        return fields

    def _rows(self, start: int, count: int) -> Any:
        if isinstance(self.frame, pa.Table):
            return self.frame.slice(start, count)
        return self.frame.iloc[start : start + count]

    def columns(self) -> dict[str, Kind]:
        head = self._rows(0, KIND_ROWS)
        return {
            name: kind_of(field_of(_column(head, index), path), self.parser)
            for name, index, path in self._fields
        }

    def split(self, size: int) -> Iterator[Source]:
        step = max(1, size * len(self.frame) // max(1, self.size))
        for start in range(0, len(self.frame), step):
            piece = self._rows(start, step)
            yield replace(self, frame=piece, first=self.first + start, fields=self._fields)

    def __getstate__(self) -> dict[str, Any]:
        frame = self.frame
        if isinstance(frame, pa.Table):  # A slice would pickle all of its parent's buffers.
            frame = pa.table(list(map(plain, frame.columns)), names=frame.column_names)
            frame = frame.take(np.arange(len(frame)))
        return {**self.__dict__, "frame": frame}

    def blocks(self, selection: ColumnSelection) -> Iterator[Block]:
        if not self.frame.shape[1]:
            return
        at = positions(selection, [name for name, *_ in self._fields], self.name)
        chosen = {name: self._fields[position][1:] for name, position in at.items()}
        step = block_rows(len(at) + selection.listed_values)
        for start in range(0, len(self.frame), step):
            rows = self._rows(start, step)
            place = row_place(self.name, self.first + start)
            with reading(self.name):
                whole = {index: _column(rows, index) for index in {i for i, _ in chosen.values()}}
                columns = {name: field_of(whole[i], path) for name, (i, path) in chosen.items()}
                block = to_block(columns, len(rows), selection, self.parser, place)
            yield block


def frame_sources(name: str, batches: Iterable[Any], parser: ValueParser) -> Iterator[Source]:
    """Yield Arrow batches or tables as sources whose rows are numbered from the first."""
    first = 0
    for batch in batches:
        if len(batch):
            yield FrameSource(name, pa.table(batch), parser, first)
        first += len(batch)


def _struct_type(frame: Any, index: int, dtype: Any) -> pa.DataType:
    """Return the type of a pandas column that holds dicts or structs, and null for any other."""
    if dtype == np.dtype(object):
        cells = frame.iloc[: 10 * KIND_ROWS, index].dropna().tolist()
        if cells and isinstance(cells[0], dict):
            return array_of(cells).type
    return getattr(dtype, "pyarrow_dtype", pa.null())


def _column(frame: Any, index: int) -> pa.Array | pa.ChunkedArray:
    if isinstance(frame, pa.Table):
        return frame.column(index)
    series = frame.iloc[:, index]
    try:
        return pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return array_of(series.astype(object).where(series.notna(), None).tolist())
