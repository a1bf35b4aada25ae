"""What may follow a table's rows and pass for more of them: its totals, or another table."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.tables.csv.dialect import CsvRecord, is_value, trimmed

_LABEL = re.compile(rb'[,;\t| ]*"?(?:(?:grand |sub)?totals?|sum|summe|gesamt):?"?[,;\t|]', re.I)
_TAIL_BYTES = 1 << 16
# Notes and empty rows may follow the totals.
_LAST_ROWS = 6
_ROUNDING = 1e-4
_MANY_ROWS = 500


def labelled_total(data: bytes, delimiter: bytes, newline: bytes) -> int | None:
    """Return the line of a last row that calls itself a total, as no other does."""
    tail = data[-_TAIL_BYTES:].rstrip(b"\r\n \t" + delimiter)
    start = tail.rfind(newline) + 1
    label = _LABEL.match(tail, start) if start or len(data) < _TAIL_BYTES else None
    if label is None or data.count(label[0]) > 1:
        return None
    return data.count(newline, 0, data.rfind(label[0])) + 1


def summing_row(numbers: Floats, whole: bool) -> tuple[int, bool] | None:
    """Return a row near the end that holds the sums of those above, and whether that is certain.

    Where `numbers` is not the `whole` table, such a row outweighs the others in most columns.
    """
    earlier = np.fmax.reduce(np.abs(numbers[:-_LAST_ROWS]), initial=0)
    if not (np.abs(numbers[-_LAST_ROWS:]) > earlier).any():
        return None
    values = np.where(np.isfinite(numbers), numbers, 0)
    for row in range(max(3, len(values) - _LAST_ROWS), len(values)):
        last, above = values[row], values[:row]
        if not (larger := np.abs(last) > np.abs(above).max(axis=0)).any():
            continue
        with np.errstate(over="ignore", invalid="ignore"):
            totals = above.sum(axis=0)
            sums = larger & np.isclose(totals, last, rtol=_ROUNDING, atol=0)
            # In a column that doubles, each row is the sum of those above.
            sums &= ~np.isclose(2 * above[-1], totals, rtol=10 * _ROUNDING, atol=0)
            outweighs = np.count_nonzero(np.abs(last) > np.abs(above).sum(axis=0))
        terms = np.count_nonzero(above[:, sums], axis=0)
        # A few small whole numbers can add up by chance.
        if whole and (terms.sum() >= 10 or np.count_nonzero(terms >= 3) >= 2):
            return row, terms.sum() >= 10
        if not whole and row >= _MANY_ROWS and 2 * outweighs > np.count_nonzero(last):
            return row, True
    return None


def second_table(
    rows: Iterable[CsvRecord], header: list[str], names_columns: Callable[[CsvRecord], bool]
) -> int | None:
    """Return the line where a caption or new column names begin, if rows of values follow."""
    start, caption, above = None, None, None
    for row in (row for row in rows if row.filled):
        apart = above is not None and row.line > above.last_line + 1
        above = row
        if any(map(is_value, row.cells)):
            if start and row.filled > 1:
                return start
            caption = None
        elif row.filled == 1 and any(map(str.isalpha, "".join(row.cells))):
            caption = caption or row.line
            if apart and len(row.cells) < len(header):
                start = start or row.line
        elif row.filled > 1 and names_columns(row):
            names = trimmed([cell.lstrip("\ufeff") for cell in row.cells])
            if caption or (names != header and (apart or set(filter(None, names)) & set(header))):
                start = start or caption or row.line
    return None
