"""Parquet files, read by row group and by column."""

from __future__ import annotations

import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sketchcore.arrays import Integers
from sketchcore.tables.blocks import Block, ColumnSelection, Place, block_rows, positions
from sketchcore.tables.fields import FieldPath, field_of, field_paths
from sketchcore.tables.locations import Location
from sketchcore.tables.sources import Source, joined_error, reading, row_place
from sketchcore.tables.values import KIND_ROWS, Kind, ValueParser, is_text, kind_of, to_block

# A slice of a row group has to decode the rows before it, so more slices would not pay.
_MOST_SLICES = 4
_SLICE_ROWS = 4_000_000
_SMALLEST_FILE = 100
_INDEX_BYTES = 1 << 18
_CODE_BYTES = 3  # A value that is written out takes at least 4.
_BUFFER = 1 << 20
_REMOTE_BUFFER = 4 << 20


@dataclass(frozen=True)
class ParquetSource(Source):
    """A Parquet file, or the `rows` of it that weigh `share` of its bytes.

    The pieces from one `split` share a `plan`, under which a process parses their footer once.
    """

    location: Location
    parser: ValueParser
    rows: range | None = None
    share: float = 1.0
    plan: str = ""
    is_file = True

    @property
    def name(self) -> str:
        return self.location.name

    @property
    def size(self) -> int:
        return round(self.location.size * self.share)

    @contextmanager
    def _open(self, labels: Collection[str] = ()) -> Iterator[pq.ParquetFile]:
        location = self.location
        on_disk = location.content is None and not location.is_remote
        with (
            reading(self.name),
            location.open() as stored,
            pa.OSFile(location.path) if on_disk else nullcontext(stored) as file,
        ):
            # A buffer, in place of whole column chunks, bounds memory for any row group.
            kept = _footer_of(self.plan) if self.plan else []
            reader = partial(
                pq.ParquetFile,
                file,
                buffer_size=_REMOTE_BUFFER if location.is_remote else _BUFFER,
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",  # In nanoseconds, 9999 wraps round to 1816.
            )
            opened = reader(metadata=kept[0] if kept else None)
            if not kept and _follows_another(stored, location.size, opened.metadata):
                raise joined_error(self.name, "Parquet files")
            kept[:] = [opened.metadata]
            coded = _coded_texts(opened, self.schema(opened), labels) if labels else ()
            yield reader(metadata=opened.metadata, read_dictionary=coded) if coded else opened

    def schema(self, file: pq.ParquetFile) -> pa.Schema:
        """Return the schema of the rows."""
        return file.schema_arrow

    def read(
        self, file: pq.ParquetFile, paths: Sequence[FieldPath], groups: list[int], rows: int
    ) -> Iterator[pa.RecordBatch]:
        """Yield these row groups in batches of `rows`, with at least the fields at these paths."""
        outermost = {p for p in paths if not any(p[:end] in paths for end in range(1, len(p)))}
        columns = [".".join(path) for path in sorted(outermost)]
        return file.iter_batches(rows, groups, columns, use_threads=False)  # type: ignore[no-any-return]

    def deleted(self) -> Integers:
        """Return the positions in the file of the rows that are no part of the table, in order."""
        return np.arange(0)

    def columns(self) -> dict[str, Kind]:
        with self._open() as file:
            # `Schema.empty_table` would import pandas, which is slow.
            empty = pa.Table.from_batches([], self.schema(file))
            paths = dict(field_paths(empty.schema))
            values = {name: _field_at(empty, path) for name, path in paths.items()}
            texts = {name: paths[name] for name, column in values.items() if is_text(column.type)}
            groups = list(range(file.num_row_groups)) if texts else []
            if head := next(self.read(file, list(texts.values()), groups, KIND_ROWS), None):
                values |= {name: _field_at(head, path) for name, path in texts.items()}
        return {name: kind_of(column, self.parser) for name, column in values.items()}

    def split(self, size: int) -> Iterator[Source]:
        with self._open() as file:
            groups = _row_groups(file)
        total = sum(map(len, groups))
        wanted = max(1, total * size // max(1, self.location.size))
        cuts = [0]
        for group in groups:
            slices = min(_MOST_SLICES, len(group) // max(wanted, _SLICE_ROWS))
            cuts += [group.start + len(group) * part // slices for part in range(1, slices)]
            if group.stop - cuts[-1] >= min(wanted, total - cuts[-1]) > 0 or slices > 1:
                cuts.append(group.stop)
        if len(cuts) == 1:
            yield self
        plan = uuid.uuid4().hex
        for start, stop in pairwise(cuts):
            yield replace(self, rows=range(start, stop), share=(stop - start) / total, plan=plan)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the whole file, with all of its columns."""
        with self._open() as file:
            instants = _int96_paths(file)
            for batch in file.iter_batches(block_rows(len(file.schema_arrow)), use_threads=False):
                for at, name in enumerate(batch.schema.names):
                    if name in instants:
                        batch = batch.set_column(at, name, _in_utc(batch[at]))
                yield batch

    def blocks(self, selection: ColumnSelection) -> Iterator[Block]:
        with self._open({*selection.labels} - {*selection.numbers, *selection.raw}) as file:
            known = field_paths(self.schema(file))
            at = positions(selection, [name for name, _ in known], self.name)
            paths = {name: known[position][1] for name, position in at.items()}
            instants = _int96_paths(file) if selection.raw or selection.labels else ()
            every = _row_groups(file)  # The footer's own total may disagree with them.
            rows = self.rows or range(sum(map(len, every)))
            groups = {
                index: group
                for index, group in enumerate(every)
                if max(group.start, rows.start) < min(group.stop, rows.stop)
            }
            if not groups:
                return
            first = groups[min(groups)].start
            deleted = self.deleted()
            step = block_rows(len(at) + selection.listed_values)
            for batch in self.read(file, list(paths.values()), list(groups), step):
                start, stop = max(first, rows.start), min(first + len(batch), rows.stop)
                if start < stop:
                    kept = batch.slice(start - first, stop - start)
                    columns = {name: _field_at(kept, path) for name, path in paths.items()}
                    columns |= {
                        name: _in_utc(columns[name])
                        for name, path in paths.items()
                        if ".".join(path) in instants
                    }
                    gone = deleted[slice(*np.searchsorted(deleted, [start, stop]))] - start
                    place = row_place(self.name, start)
                    yield self._block(columns, stop - start, gone, selection, place)
                first += len(batch)
                if first >= rows.stop:
                    return
            raise OSError("it has fewer rows than its footer says")

    def _block(
        self,
        columns: dict[str, pa.Array],
        count: int,
        gone: Integers,
        selection: ColumnSelection,
        place: Place,
    ) -> Block:
        if not len(gone):
            return to_block(columns, count, selection, self.parser, place)
        live = np.delete(np.arange(count), gone)
        columns = {name: column.take(live) for name, column in columns.items()}
        return to_block(columns, len(live), selection, self.parser, lambda row: place(live[row]))


def _field_at(rows: pa.Table | pa.RecordBatch, path: FieldPath) -> pa.Array:
    return field_of(rows.column(rows.schema.get_all_field_indices(path[0])[0]), path[1:])


def _coded_texts(file: pq.ParquetFile, schema: pa.Schema, names: Collection[str]) -> list[str]:
    """Return the text columns that are stored as codes, and so are quickest read as codes.

    Arrow would give each batch of another column all the distinct values of its row group so far.
    """
    metadata = file.metadata
    if schema != file.schema_arrow or not metadata.num_row_groups:
        return []
    texts = {field.name for field in schema if field.name in names and is_text(field.type)}
    chunks = map(metadata.row_group(0).column, range(metadata.num_columns))
    return [
        chunk.path_in_schema
        for chunk in chunks
        if chunk.path_in_schema in texts
        and chunk.has_dictionary_page
        and chunk.total_uncompressed_size < _CODE_BYTES * chunk.num_values
    ]


def _int96_paths(file: pq.ParquetFile) -> set[str]:
    """Spark and Hive write instants in UTC as INT96, which Arrow takes for wall-clock times."""
    columns = map(file.schema.column, range(len(file.schema)))
    return {column.path for column in columns if column.physical_type == "INT96"}


def _in_utc(column: pa.Array) -> pa.Array:
    return column if column.type.tz else column.cast(pa.timestamp(column.type.unit, "UTC"))


def _follows_another(file: BinaryIO, size: int, metadata: pq.FileMetaData) -> bool:
    """After `cat`, the last file's footer would be applied to the first file's bytes."""
    if not metadata.num_row_groups or not metadata.num_columns:
        return False
    last = metadata.row_group(metadata.num_row_groups - 1).column(metadata.num_columns - 1)
    end = (last.dictionary_page_offset or last.data_page_offset) + last.total_compressed_size
    # The bytes that the footer does not account for are page indexes, or an earlier file.
    unexplained = size - 8 - metadata.serialized_size - end
    if unexplained < _SMALLEST_FILE:
        return False
    file.seek(max(0, unexplained - _INDEX_BYTES))
    return b"PAR1PAR1" in file.read(min(unexplained, _INDEX_BYTES) + 4)


@lru_cache(maxsize=4)
def _footer_of(plan: str) -> list[pq.FileMetaData]:
    """Return where a plan's footer is kept. That of many row groups is slow to parse."""
    return []


def _row_groups(file: pq.ParquetFile) -> list[range]:
    metadata = file.metadata
    counts = (metadata.row_group(index).num_rows for index in range(metadata.num_row_groups))
    return [range(*ends) for ends in pairwise(accumulate(counts, initial=0))]
