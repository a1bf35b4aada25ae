"""A typed table's columns, with each field of a struct as one more: `trip` holds `trip.km`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

FieldPath = tuple[str, ...]


def field_paths(fields: Iterable[pa.Field]) -> list[tuple[str, FieldPath]]:
    """Return the name and path of each column and field. A column hides a field of its name."""
    paths = [(".".join(path), path) for field in fields for path in _paths(field)]
    columns = {name for name, path in paths if len(path) == 1}
    return [(name, path) for name, path in paths if len(path) == 1 or name not in columns]


def _paths(field: pa.Field) -> Iterator[FieldPath]:
    yield (field.name,)
    for child in field.type if pa.types.is_struct(field.type) else ():
        yield from ((field.name, *path) for path in _paths(child))


def field_of(column: pa.Array | pa.ChunkedArray, path: FieldPath = ()) -> pa.Array:
    """Return a column, or the field at `path` inside it, in one piece and of a plain type."""
    for name in path:
        if not pa.types.is_struct(column.type) or column.type.get_field_index(name) < 0:
            return pa.nulls(len(column))
        column = pc.struct_field(column, [column.type.get_field_index(name)])
    column = plain(column)
    if isinstance(column, pa.Array):
        return column
    if not column.num_chunks:  # To combine none would import pandas, which is slow.
        return pa.nulls(0, column.type)
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def plain(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return a column in a type that Arrow's kernels take. Polars, for one, writes string views."""
    if pa.types.is_primitive(column.type):
        return column
    if pa.types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    if isinstance(column.type, pa.UuidType):
        return pa.array([each and str(each) for each in column.to_pylist()], pa.string())
    dtype = _plain_type(column.type)
    if getattr(column.type, "type_name", "") == "numeric":  # ADBC gives PostgreSQL's as text.
        with suppress(pa.ArrowInvalid):
            return column.cast(dtype).cast(pa.int64())
        return column.cast(dtype).cast(pa.float64())
    return column if dtype == column.type else column.cast(dtype)


def _plain_type(dtype: pa.DataType) -> pa.DataType:
    if isinstance(dtype, pa.OpaqueType | pa.Bool8Type | pa.JsonType):
        return _plain_type(dtype.storage_type)
    if pa.types.is_dictionary(dtype):
        return pa.dictionary(dtype.index_type, _plain_type(dtype.value_type), dtype.ordered)
    if pa.types.is_struct(dtype):
        return pa.struct(field.with_type(_plain_type(field.type)) for field in dtype)
    if pa.types.is_list(dtype) or pa.types.is_large_list(dtype):
        of = pa.list_ if pa.types.is_list(dtype) else pa.large_list
        return of(dtype.value_field.with_type(_plain_type(dtype.value_type)))
    if pa.types.is_fixed_size_list(dtype):
        return pa.list_(dtype.value_field.with_type(_plain_type(dtype.value_type)), dtype.list_size)
    if pa.types.is_binary_view(dtype):
        return pa.large_binary()
    return pa.large_string() if pa.types.is_string_view(dtype) else dtype
