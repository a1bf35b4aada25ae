"""Writing a table that people will open, perhaps in a spreadsheet."""

from __future__ import annotations

from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

# Spreadsheets run text that starts with one of these; a leading apostrophe keeps it text.
_FORMULA = r"^([=@\t\r]|[+-](?:[^0-9.]|[0-9.]+[^0-9.]))"


def write_table(table: pa.Table, file: BinaryIO, kind: str) -> None:
    """Write "parquet" or "csv"."""
    if kind == "parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(table, file)
        return
    import pyarrow.csv

    names = _inert(pa.array(table.column_names)).to_pylist()
    columns = [_inert(column) if column.type == pa.string() else column for column in table.columns]
    pyarrow.csv.write_csv(pa.table(columns, names=names), file)


def _inert(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, _FORMULA, r"'\1")
