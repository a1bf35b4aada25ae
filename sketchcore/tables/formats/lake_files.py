"""One Parquet file of a Delta or Iceberg table, read as its log or manifests describe it.

The table's library says which files are live. Each is then read like any other Parquet file, by row
group, since both libraries' own scans take a whole table or a whole file at a time.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sketchcore.arrays import Integers
from sketchcore.errors import DataError, SketchError
from sketchcore.tables.fields import FieldPath, plain
from sketchcore.tables.formats.parquet import ParquetSource
from sketchcore.tables.locations import Location, Vet
from sketchcore.tables.objects import is_url

FIELD_ID = b"PARQUET:field_id"
_STORED_NAMES = b"stored names"


def described(column: pa.Field, field_id: int | None, stored_names: Sequence[str]) -> pa.Field:
    """Return a table's field with what finds it in a file: its id or, failing that, its names."""
    metadata = {_STORED_NAMES: json.dumps(list(stored_names))}
    return column.with_metadata(metadata | ({} if field_id is None else {FIELD_ID: str(field_id)}))


@dataclass(frozen=True)
class LakeFile(ParquetSource):
    """A file under its table's schema, whose fields are `described`.

    `constants` fill the columns that partition the table, and `defaults` those added after the file
    was written. `deletions` returns the positions of its deleted rows. `stamp` changes with all of
    these, and the file itself never changes.
    """

    table_schema: pa.Schema = None
    constants: Mapping[FieldPath, Any] = field(default_factory=dict)
    defaults: Mapping[FieldPath, Any] = field(default_factory=dict)
    deletions: Callable[[], Integers] | None = None
    stamp: str = ""

    def schema(self, file: pq.ParquetFile) -> pa.Schema:
        return self.table_schema

    def deleted(self) -> Integers:
        return self.deletions() if self.deletions else super().deleted()

    def read(
        self, file: pq.ParquetFile, paths: Sequence[FieldPath], groups: list[int], rows: int
    ) -> Iterator[pa.RecordBatch]:
        wanted = [self.table_schema.field(name) for name in {path[0] for path in paths}]
        stored = [_stored_name(column, file.schema_arrow) for column in wanted]
        for batch in super().read(file, [(name,) for name in stored if name], groups, rows):
            columns = [
                self._conformed(column, batch.column(name) if name else None, len(batch), ())
                for column, name in zip(wanted, stored, strict=True)
            ]
            yield pa.record_batch(columns, [column.name for column in wanted]) if wanted else batch

    def _conformed(
        self, column: pa.Field, values: pa.Array | None, count: int, parent: FieldPath
    ) -> pa.Array:
        path = (*parent, column.name)
        if values is None or path in self.constants:
            value = self.constants.get(path, self.defaults.get(path))
            return pa.repeat(pa.scalar(value, column.type), count)
        if pa.types.is_struct(column.type):
            children = []
            for child in column.type:
                name = _stored_name(child, values.type)
                stored = pc.struct_field(values, [name]) if name else None
                children.append(self._conformed(child, stored, count, path))
            names = [child.name for child in column.type]
            return pa.StructArray.from_arrays(children, names, mask=values.is_null())
        if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
            return values
        return plain(values).cast(column.type, safe=not pa.types.is_timestamp(column.type))


def _stored_name(column: pa.Field, stored: Iterable[pa.Field]) -> str | None:
    ids = {(each.metadata or {}).get(FIELD_ID): each.name for each in stored}
    if FIELD_ID in column.metadata and set(ids) - {None, b"-1"}:
        return ids.get(column.metadata[FIELD_ID])
    names = {each.name.lower(): each.name for each in stored} | {e.name: e.name for e in stored}
    known = json.loads(column.metadata[_STORED_NAMES])
    return next((names[n] for name in known for n in (name, name.lower()) if n in names), None)


def vetted_path(path: str, table: Location, vet: Vet | None) -> str:
    """Return a path from a table's metadata, which can name any place, once `vet` has passed it."""
    path = path.removeprefix("file://").removeprefix("file:")
    if path.startswith(("s3a://", "s3n://")):
        path = f"s3{path[3:]}"
    if not is_url(path):
        path = str(Path(path).absolute())
    if vet:
        if is_url(path) != table.is_remote or ".." in path.split("/"):
            raise DataError(f"{table.name} refers to a file outside the data root.")
        vet(path)
    return path


@contextmanager
def planning(table: Location, vet: Vet | None) -> Iterator[Vet | None]:
    """Report a library's failure, of whatever type, by the table's name. Refusals pass."""
    refusals: list[Exception] = []

    def noting(path: str) -> None:
        try:
            if vet:
                vet(path)
        except Exception as refusal:
            refusals.append(refusal)
            raise

    try:
        yield noting if vet else None
    except Exception as error:
        if isinstance(error, SketchError) or error in refusals:
            raise
        cause = str(error).strip().split("\n")[0].rstrip(".")[:300] or type(error).__name__
        raise DataError(
            f"Cannot read the {table.container} table {table.name}: {cause}."
        ) from error


def positions_of(mask: bytes) -> Integers:
    """Return the positions of the bits that are set."""
    return np.flatnonzero(np.unpackbits(np.frombuffer(mask, np.uint8)))
