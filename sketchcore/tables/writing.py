"""Writing a table that people will open, perhaps in a spreadsheet."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from sketchcore.errors import SketchError
from sketchcore.files import replacing
from sketchcore.tables.objects import is_url, requesting, store_and_key
from sketchcore.tables.values import is_text

# Spreadsheets run text that starts with one of these; a leading apostrophe keeps it text.
_FORMULA = r"^([=@\t\r]|[+-](?:[^0-9.]|[0-9.]+[^0-9.]))"


def names_a_table(path: str) -> bool:
    """Return whether a name ends as those that `write_tables` takes."""
    return path.lower().endswith((".parquet", ".csv"))


def require_table_name(path: str) -> None:
    """Refuse a name that does not say which format to write."""
    if not names_a_table(path):
        raise SketchError(f"Cannot tell the format of {path}. End its name in .parquet or .csv.")


def write_tables(path: str, tables: Iterable[pa.Table], schema: pa.Schema) -> None:
    """Write Parquet or CSV, as the name ends, to a file or object that appears only when whole."""
    require_table_name(path)
    writer = pyarrow.parquet.ParquetWriter
    if path.lower().endswith(".csv"):
        writer = pyarrow.csv.CSVWriter
        tables, schema = (
            map(_without_formulas, tables),
            _without_formulas(schema.empty_table()).schema,
        )
        if len(schema) == 1:  # A lone null would be a blank line, which readers pass over.
            schema = pa.schema({schema.names[0]: pa.string()})
            tables = (
                pa.table([t[0].cast(pa.string()).fill_null("")], schema=schema) for t in tables
            )
    with writing_to(path), _whole_or_absent(path) as file, writer(file, schema) as opened:
        for table in tables:
            opened.write_table(table)


@contextmanager
def writing_to(path: str) -> Iterator[None]:
    """Turn a library's complaint about an output into an error that names it."""
    try:
        yield
    except (OSError, pa.ArrowException) as error:
        cause = str(getattr(error, "strerror", None) or error).split("\n")[0]
        raise SketchError(
            f"Cannot write {path}: {cause}. Check the path, its format and its permissions."
        ) from error


@contextmanager
def _whole_or_absent(path: str) -> Iterator[BinaryIO]:
    if not is_url(path):
        with replacing(path) as file:
            yield file
        return
    with TemporaryFile() as spool:
        yield spool
        spool.seek(0)
        store, key = store_and_key(path)
        with requesting():
            store.put(key, spool)


def _without_formulas(table: pa.Table) -> pa.Table:
    names = _escape_formulas(pa.array(table.column_names)).to_pylist()
    return pa.table([_escape_formulas(column) for column in table.columns], names=names)


def _escape_formulas(column: pa.Array) -> pa.Array:
    dtype = column.type
    if pa.types.is_dictionary(dtype):
        return _escape_formulas(column.cast(dtype.value_type))
    if is_text(dtype) or pa.types.is_binary(dtype) or pa.types.is_large_binary(dtype):
        return pc.replace_substring_regex(column.cast(pa.large_string()), _FORMULA, r"'\1")
    return column
