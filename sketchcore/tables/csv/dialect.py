"""What the head of a CSV file shows: its delimiter, its header and its decimal mark."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from sketchcore.errors import DataError, ReadOption
from sketchcore.tables.options import ReadOptions
from sketchcore.tables.values import (
    CHOOSE_DECIMAL,
    ValueParser,
    either_mark,
    evident_decimal,
    looks_like_time,
    looks_numeric,
)

# On a tie the earlier wins: a comma may be a decimal mark, but a semicolon never is.
_DELIMITERS = "\t;|,"
_SNIFFED_ROWS = 60
_BODY_ROWS = 16
_INTEGER = re.compile(r"\d{1,18}")
_GROUPING_POINT = re.compile(rb"(?<![^;\r\n])-?[1-9]\d{0,2}\.\d{3}(?=[;\r\n])")
_DECIMAL_POINT = re.compile(rb"(?<![^;\r\n])-?(0\.\d+|\d+\.(\d\d?|\d{4,}))(?=[;\r\n])")


class CsvRecord(NamedTuple):
    """One row's cells, and the lines that it is on, counted from 1."""

    cells: list[str]
    line: int
    last_line: int

    @property
    def filled(self) -> int:
        return sum(map(bool, map(str.strip, self.cells)))


def records(text: str, delimiter: str, options: ReadOptions) -> Iterator[CsvRecord]:
    """Yield the records of all but the empty lines."""
    quoting = csv.QUOTE_MINIMAL if options.quoting else csv.QUOTE_NONE
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=delimiter,
        quoting=quoting,  # type: ignore[arg-type, unused-ignore]
        skipinitialspace=delimiter == " ",
    )
    line = 0
    for cells in reader:
        if cells:
            yield CsvRecord(cells, line + 1, reader.line_num)
        line = reader.line_num


def head_records(text: str, delimiter: str, options: ReadOptions, count: int) -> list[CsvRecord]:
    """Return the first records that hold something, up to any that is too long to look at."""
    head: list[CsvRecord] = []
    with suppress(csv.Error):
        filled = (row for row in records(text, delimiter, options) if "".join(row.cells).strip())
        head.extend(islice(filled, count))
    return head


def usual_width(rows: Sequence[CsvRecord]) -> int:
    """Return the commonest number of cells. Titles and notes have one, and count for little."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width] / (4 if width == 1 else 1), width))


def find_delimiter(text: str, options: ReadOptions) -> str:
    """Return the delimiter that gives the most rows the same number of cells.

    `csv.Sniffer` is misled by titles, decimal commas and apostrophes.
    """

    def agreement(delimiter: str) -> float:
        rows = head_records(text, delimiter, options, _SNIFFED_ROWS) if delimiter in text else []
        if not rows or (width := usual_width(rows)) == 1:
            return 0.0
        agreeing = [row for row in rows if len(row.cells) == width]
        if delimiter == " " and not all(map(looks_numeric, filter(None, agreeing[-1].cells))):
            return 0.0
        return len(agreeing) / len(rows)

    scores = {delimiter: agreement(delimiter) for delimiter in _DELIMITERS}
    best = max(scores, key=scores.__getitem__)
    if best == "," and scores[";"] >= max(0.5, 0.6 * scores[best]):
        # Commas that agree only in a title and in decimals: semicolons then give more numbers.
        last = {mark: head_records(text, mark, options, _SNIFFED_ROWS)[-1] for mark in ",;"}
        if any(";" in cell for cell in last[","].cells) and all(map(_is_value, last[";"].cells)):
            return ";"
    if scores[best]:
        return best
    return " " if agreement(" ") > 0.5 else ","


def _is_value(cell: str) -> bool:
    return looks_numeric(cell) or looks_like_time(cell)


def find_top(rows: Sequence[CsvRecord], parser: ValueParser, name: str) -> tuple[int, bool]:
    """Return the position of the table's first row, below any title, and whether it is a header."""
    options = parser.options
    width = usual_width(rows)
    body = [row.cells for row in rows[1:] if len(row.cells) == width][-_BODY_ROWS:]
    columns = list(zip(*(body or [rows[0].cells]), strict=True))
    used = sum(any(cell.strip() for cell in column) for column in columns)
    valued = [index for index, column in enumerate(columns) if _holds_values(column, parser)]

    def is_full(row: CsvRecord) -> bool:
        return 2 * row.filled > used or (used == 2 and row.cells[0] == "" and row.filled == 1)

    def words(row: CsvRecord) -> int:
        cells = (row.cells[index] for index in valued if index < len(row.cells))
        return sum(not parser.is_blank(cell) and not _is_value(cell) for cell in cells)

    above: list[int] = []
    for index, row in enumerate(rows):
        if is_full(row) and len(row.cells) >= used and not words(row):
            break
        above.append(index)
    if options.skip_rows is not None:
        above = above[:1]
    named = [index for index in above if is_full(rows[index]) and words(rows[index])]
    if named:
        # The row with the most names; of equals, one with no empty line below it.
        top = max(named, key=lambda i: (words(rows[i]), not _gap_below(rows, i), -i))
        if options.header is False:
            return (top + 1 if options.skip_rows is None and top + 1 < len(rows) else top), False
        if options.header is None and sum(map(_is_fraction, rows[top].cells)) >= words(rows[top]):
            raise _ambiguous_header(name, rows[top])
        return top, True

    top = 0
    if options.skip_rows is None:
        while top < min(len(above), len(rows) - 1) and _is_title(rows[top], valued):
            top += 1
    if options.header is not None:
        return top, options.header
    if not valued:
        return top, True
    if _counts_columns(rows[top].cells):
        if _all_whole(body):
            raise _ambiguous_header(name, rows[top])
        return top, True
    if top and width == 2 and parser.decimal != "." and _all_whole(body):
        raise DataError(
            f"{name} may be one column with decimal commas, or two with no header. Pass ",
            ReadOption("delimiter", ";"),
            " for the first, or ",
            ReadOption("header", False),
            " for the second.",
        )
    if _may_be_header(rows[top].cells, [row.cells for row in rows[top + 1 :]], valued):
        raise _ambiguous_header(name, rows[top])
    return top, False


def _holds_values(column: Sequence[str], parser: ValueParser) -> bool:
    filled = [cell for cell in column if not parser.is_blank(cell)]
    return bool(filled) and 2 * sum(map(_is_value, filled)) >= len(filled)


def _gap_below(rows: Sequence[CsvRecord], index: int) -> bool:
    return index + 1 < len(rows) and rows[index + 1].line > rows[index].last_line + 1


def _is_fraction(cell: str) -> bool:
    return looks_numeric(cell) and bool(re.search(r"[.,]\d", cell))


def _is_title(row: CsvRecord, valued: Sequence[int]) -> bool:
    """A sparse first row of a file with no header is not a title."""
    return not any(_is_value(row.cells[index]) for index in valued if index < len(row.cells))


def _all_whole(body: Sequence[Sequence[str]]) -> bool:
    return all(_INTEGER.fullmatch(cell.lstrip("-")) for cells in body for cell in cells)


def _counts_columns(cells: Sequence[str]) -> bool:
    """pandas names the columns of an array 0, 1, 2, ..."""
    names = list(cells[1:] if cells[0] == "" else cells)
    return len(names) > 2 and names == [str(index) for index in range(len(names))]


def _may_be_header(first: Sequence[str], below: list[list[str]], valued: Sequence[int]) -> bool:
    """Return whether a row with numbers above numbers is unlike the rest, as years would be."""
    numbers = [first[index].strip() for index in valued if index < len(first)]
    numbers = [cell for cell in numbers if cell]
    if not below or not numbers or not all(map(_INTEGER.fullmatch, numbers)):
        return False
    rising = sorted(set(map(int, numbers))) == list(map(int, numbers))
    years = all(1900 <= int(cell) <= 2100 for cell in numbers)
    below = [cells for cells in below if len(cells) == len(first)]
    fractions = [any(_is_fraction(cells[index]) for cells in below) for index in valued]
    counting = len(numbers) > 2 and int(numbers[-1]) - int(numbers[0]) == len(numbers) - 1
    unlike = all(fractions) or (counting and any(fractions)) or (years and len(numbers) > 1)
    return rising and unlike


def _ambiguous_header(name: str, row: CsvRecord) -> DataError:
    return DataError(
        f"{name}, line {row.line:,}: this row could be the column names or data. Pass ",
        ReadOption("header", True),
        " or ",
        ReadOption("header", False),
        ", and ",
        ReadOption("skip_rows"),
        " for any lines above it.",
    )


def find_decimal(body: Sequence[CsvRecord], delimiter: str, name: str) -> str | None:
    """Return the decimal mark that the rows show, or None if they show none."""
    cells = [cell for row in body for cell in row.cells]
    if delimiter == "," and not any("," in cell for cell in cells):
        return None
    decimal = evident_decimal(cells)
    if decimal is None and delimiter == ";":
        for row in body:
            if ambiguous := next((c for c in row.cells if "." in c and either_mark(c)), None):
                raise _ambiguous_decimal(f"{name}, line {row.line:,}", ambiguous)
    return decimal


def refuse_late_points(data: bytes, newline: bytes, place: Callable[[int], str]) -> None:
    """Between semicolons, and below a head with no decimal mark, 1.500 may well be 1500."""
    ambiguous = _GROUPING_POINT.search(data) if b"." in data else None
    if ambiguous and not _DECIMAL_POINT.search(data):
        line = data.count(newline, 0, ambiguous.start()) + 1
        raise _ambiguous_decimal(place(line), ambiguous[0].decode())


def _ambiguous_decimal(where: str, cell: str) -> DataError:
    return DataError(f'{where}: "{cell}" can be read in two ways. ', *CHOOSE_DECIMAL)


def trimmed(cells: list[str]) -> list[str]:
    stripped = [cell.strip() for cell in cells]
    while stripped and not stripped[-1]:
        stripped.pop()
    return stripped


def without_comments(data: bytes, options: ReadOptions) -> bytes:
    """Empty the lines that start with the comment mark, so that the rest keep their numbers."""
    if options.comment is None or (mark := options.comment.encode()) not in data:
        return data
    return re.sub(rb'(?<![^\r\n])[,;\t| ]*"?' + re.escape(mark) + rb"[^\r\n]*", b"", data)
