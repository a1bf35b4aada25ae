"""Columns that hold a list of numbers in each row, read as several ordinary number columns."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchcore.arrays import Floats
from sketchcore.errors import DataError
from sketchcore.tables.blocks import Block, ListColumn
from sketchcore.tables.values import is_numeric

MAX_LIST_LENGTH = 4096


def holds_number_lists(column: pa.Array) -> bool:
    """Return whether a column's type is a list of numbers."""
    tests = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    return any(test(column.type) for test in tests) and (
        is_numeric(column.type.value_type) or pa.types.is_null(column.type.value_type)
    )


def vectors_of(block: Block, column: ListColumn) -> tuple[np.ndarray, Floats]:
    """Return the positions of the rows that have a vector, and those vectors."""
    cells = block.raw[column.name]
    rows = np.flatnonzero(cells.is_valid().to_numpy(zero_copy_only=False))
    if not len(rows):
        return rows, np.empty((0, column.length))
    if not holds_number_lists(cells):
        raise DataError(
            f'{block.place(int(rows[0]))}: in this row or one soon after, column "{column.name}" '
            f"is not a list of numbers. Give each row a list of {column.length:,} numbers, or null."
        )
    lengths = pc.list_value_length(cells).drop_null().to_numpy()
    if (odd := lengths != column.length).any():
        raise DataError(
            f'{block.place(int(rows[odd.argmax()]))}: column "{column.name}" holds '
            f"{lengths[odd.argmax()]:,} numbers, not {column.length:,}. Give each row a list of "
            "that length, or null."
        )
    values = cells.flatten().cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    vectors = values.reshape(len(rows), column.length)
    if not (whole := np.isfinite(vectors).all(axis=1)).all():
        raise DataError(
            f'{block.place(int(rows[whole.argmin()]))}: the list in column "{column.name}" has a '
            "null, NaN or infinite entry. Repair it, or make the whole list null."
        )
    return rows, vectors
