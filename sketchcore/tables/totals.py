"""A spreadsheet's closing row of sums, which would pass for one very large row."""

from __future__ import annotations

import re

import numpy as np

from sketchcore.arrays import Floats

_LABEL = re.compile(rb'[,;\t| ]*"?((?:grand |sub)?totals?|sum|summe|gesamt):?"?[,;\t|]', re.I)
_TAIL_BYTES = 1 << 16
# Notes and empty rows may follow the totals.
_LAST_ROWS = 6
_ROUNDING = 1e-4


def labelled_total(data: bytes, delimiter: bytes, newline: bytes) -> tuple[int, str] | None:
    """Return the line and the label of a last row that calls itself a total, as no other does."""
    tail = data[-_TAIL_BYTES:].rstrip(b"\r\n \t" + delimiter)
    start = tail.rfind(newline) + 1
    label = _LABEL.match(tail, start) if start or len(data) < _TAIL_BYTES else None
    if label is None or data.count(label[0]) > 1:
        return None
    return data.count(newline, 0, data.rfind(label[0])) + 1, label[1].decode()


def summing_row(numbers: Floats) -> int | None:
    """Return a row near the end that holds the sums of those above it, whatever its label."""
    earlier = np.fmax.reduce(np.abs(numbers[:-_LAST_ROWS]), initial=0)
    if not (np.abs(numbers[-_LAST_ROWS:]) > earlier).any():
        return None
    values = np.where(np.isfinite(numbers), numbers, 0)
    for row in range(max(3, len(values) - _LAST_ROWS), len(values)):
        last, above = values[row], values[:row]
        if not (larger := np.abs(last) > np.abs(above).max(axis=0)).any():
            continue
        with np.errstate(over="ignore", invalid="ignore"):
            sums = larger & np.isclose(above.sum(axis=0), last, rtol=_ROUNDING, atol=0)
        # A few small whole numbers can add up by chance.
        terms = np.count_nonzero(above[:, sums], axis=0)
        if terms.sum() >= 10 or np.count_nonzero(terms >= 3) >= 2:
            return row
    return None
