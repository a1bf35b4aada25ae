"""Parquet files, read by row group and by column."""

from __future__ import annotations

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate, pairwise

import pyarrow as pa
import pyarrow.parquet as pq

from sketchcore.tables.blocks import Block, ColumnSelection, block_rows, positions
from sketchcore.tables.locations import Location
from sketchcore.tables.sources import Source, reading, row_place
from sketchcore.tables.values import KIND_ROWS, Kind, ValueParser, is_text, kind_of, to_block

# A slice of a row group has to decode the rows before it, so more slices would not pay.
_MOST_SLICES = 4
_SLICE_ROWS = 4_000_000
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
    def _open(self) -> Iterator[pq.ParquetFile]:
        location = self.location
        on_disk = location.content is None and not location.is_remote
        with reading(self.name), pa.OSFile(location.path) if on_disk else location.open() as file:
            # A buffer, in place of whole column chunks, bounds memory for any row group.
            kept = _footer_of(self.plan) if self.plan else []
            opened = pq.ParquetFile(
                file,
                metadata=kept[0] if kept else None,
                buffer_size=_REMOTE_BUFFER if location.is_remote else _BUFFER,
                pre_buffer=False,
                page_checksum_verification=True,
            )
            kept[:] = [opened.metadata]
            yield opened

    def columns(self) -> dict[str, Kind]:
        with self._open() as file:
            schema = file.schema_arrow
            texts = [field.name for field in schema if is_text(field.type)]
            head = next(file.iter_batches(KIND_ROWS, columns=texts, use_threads=False), None)
            values = dict(zip(head.schema.names, head.columns, strict=True)) if head else {}
            kinds = {
                field.name: kind_of(values.get(field.name, pa.nulls(0, field.type)), self.parser)
                for field in schema
            }
        return {
            name: "other" if name.startswith("__index_level_") else kind
            for name, kind in kinds.items()
        }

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
            yield from file.iter_batches(block_rows(len(file.schema_arrow)), use_threads=False)

    def blocks(self, selection: ColumnSelection) -> Iterator[Block]:
        with self._open() as file:
            names = file.schema_arrow.names
            at = positions(selection, names, self.name)
            rows = self.rows or range(file.metadata.num_rows)
            groups = {
                index: group
                for index, group in enumerate(_row_groups(file))
                if max(group.start, rows.start) < min(group.stop, rows.stop)
            }
            if not groups:
                return
            first = groups[min(groups)].start
            for batch in file.iter_batches(
                block_rows(len(at)),
                row_groups=list(groups),
                columns=list({names[position] for position in at.values()}),
                use_threads=False,
            ):
                start, stop = max(first, rows.start), min(first + len(batch), rows.stop)
                if start < stop:
                    kept = batch.slice(start - first, stop - start)
                    columns = {name: kept.column(names[at[name]]) for name in at}
                    place = row_place(self.name, start)
                    yield to_block(columns, stop - start, selection, self.parser, place)
                first += len(batch)
                if first >= rows.stop:
                    return
            raise OSError("it has fewer rows than its footer says")


@lru_cache(maxsize=4)
def _footer_of(plan: str) -> list[pq.FileMetaData]:
    """Return where a plan's footer is kept. That of many row groups is slow to parse."""
    return []


def _row_groups(file: pq.ParquetFile) -> list[range]:
    metadata = file.metadata
    counts = (metadata.row_group(index).num_rows for index in range(metadata.num_row_groups))
    return [range(*ends) for ends in pairwise(accumulate(counts, initial=0))]
