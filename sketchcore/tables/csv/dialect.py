"""What the head of a CSV file shows: its delimiter, its header and its decimal mark."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, takewhile
from typing import NamedTuple

from sketchcore.errors import DataError, ReadOption
from sketchcore.tables.dates import looks_like_time
from sketchcore.tables.options import ReadOptions
from sketchcore.tables.values import (
    CHOOSE_DECIMAL,
    ValueParser,
    either_mark,
    evident_decimal,
    looks_numeric,
)

# On a tie the earlier wins: a comma may be a decimal mark, but a semicolon never is.
_DELIMITERS = "\t;|,"
_SNIFFED_ROWS = 60
_BODY_ROWS = 16
_UNIT_ROWS = 3
_UNIT_SIGNS = set("$€£¥%‰°#")
_NOTES = re.compile(r"\A(\s*#[^\r\n]*)+\s*")
_ALIGNED = re.compile(r"\d\.? {2,}-?\.?\d")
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

    @property
    def names(self) -> list[str]:
        """Its cells as a header's, where files were joined."""
        return trimmed([cell.lstrip("\ufeff") for cell in self.cells])

    @property
    def is_note(self) -> bool:
        return self.cells[0] == "#" or self.cells[0].startswith(("# ", "##"))


def records(text: str, delimiter: str, options: ReadOptions) -> Iterator[CsvRecord]:
    """Yield the records of all but the empty lines."""
    quoting = csv.QUOTE_MINIMAL if options.quoting else csv.QUOTE_NONE
    reader = csv.reader(
        io.StringIO(text.replace("\t", " ") if delimiter == " " else text, newline=""),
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
    """Return the commonest number of cells. Titles have one, and count for little."""
    counts = Counter(len(row.cells) for row in [row for row in rows if not row.is_note] or rows)
    return max(counts, key=lambda width: (counts[width] / (4 if width == 1 else 1), width))


def find_delimiter(text: str, options: ReadOptions) -> str:
    """Return the delimiter that gives the most rows the same number of cells.

    `csv.Sniffer` is misled by titles, decimal commas and apostrophes.
    """

    text = _NOTES.sub("", text, count=1) or text

    def agreement(delimiter: str) -> float:
        rows = head_records(text, delimiter, options, _SNIFFED_ROWS) if delimiter in text else []
        if not rows or (width := usual_width(rows)) == 1:
            return 0.0
        agreeing = [row for row in rows if len(row.cells) == width]
        if delimiter == " " and not _is_spaced(agreeing[-1], has_title=agreeing[0] is not rows[0]):
            return 0.0
        return len(agreeing) / len(rows)

    scores = {delimiter: agreement(delimiter) for delimiter in _DELIMITERS}
    best = max(scores, key=scores.__getitem__)
    if best == "," and scores[";"] >= max(0.5, 0.6 * scores[best]):
        # Commas that agree only in a title and in decimals: semicolons then give more numbers.
        last = {mark: head_records(text, mark, options, _SNIFFED_ROWS)[-1] for mark in ",;"}
        if any(";" in cell for cell in last[","].cells) and all(map(is_value, last[";"].cells)):
            return ";"
    if scores[best] and not (
        best == "\t" and _ALIGNED.search(text) and agreement(" ") >= scores[best]
    ):
        return best
    return " " if agreement(" ") > 0.5 else ","


def _is_spaced(row: CsvRecord, *, has_title: bool) -> bool:
    """Return whether spaces part a row's columns, and not the words of a phrase or a date."""
    cells = list(filter(None, row.cells))
    numbers = sum(map(looks_numeric, cells))
    enough = numbers == len(cells) or numbers > has_title
    return enough and not looks_like_time(" ".join(cells))


def is_value(cell: str) -> bool:
    """Return whether a cell is a number or a time."""
    return looks_numeric(cell) or looks_like_time(cell)


class Top(NamedTuple):
    """How a table begins: its row of names, if any, and the rows below that and its units."""

    header: CsvRecord | None
    body: Sequence[CsvRecord]


def find_top(rows: Sequence[CsvRecord], parser: ValueParser, name: str) -> Top:
    """Find the table below any titles.

    A word is text in a column of values. Data begins at the first full row with no word, and the
    header is the row above it with the most words. If there is none, the first row may be numbered.
    """
    options = parser.options
    width = usual_width(rows)
    sample = [row.cells for row in rows[1:] if len(row.cells) == width and not row.is_note]
    columns = list(zip(*(sample[-_BODY_ROWS:] or [rows[0].cells]), strict=True))
    used = sum(any(map(str.strip, column)) for column in columns)
    kinds = {at: _kind_of_values(column, parser) for at, column in enumerate(columns)}
    valued = {at: fits for at, fits in kinds.items() if fits}

    def cells(row: CsvRecord) -> dict[int, str]:
        return {at: row.cells[at].strip() for at in valued if at < len(row.cells)}

    def words(row: CsvRecord) -> list[str]:
        return [c for at, c in cells(row).items() if not (parser.is_blank(c) or valued[at](c))]

    def is_full(row: CsvRecord) -> bool:
        return 2 * row.filled > used or (used == 2 and row.cells[0] == "" and row.filled == 1)

    def is_data(row: CsvRecord) -> bool:
        return is_full(row) and len(row.cells) >= used and not words(row) and not row.is_note

    def is_units(row: CsvRecord) -> bool:
        units = words(row) + [cell for cell in cells(row).values() if cell in _UNIT_SIGNS]
        alone = used > 1 and all(c.strip() in units or parser.is_blank(c) for c in row.cells)
        enough = len(set(units)) > 1 or (bool(units) and alone)
        return enough and not any(map(is_value, row.cells))

    def rank(at: int) -> tuple[bool, int, bool, int]:
        return not rows[at].is_note, len(set(words(rows[at]))), not _gap_below(rows, at), -at

    first = next((at for at, row in enumerate(rows) if is_data(row)), len(rows))
    above = range(first if options.skip_rows is None else min(first, 1))
    named = [at for at in above if is_full(rows[at]) and words(rows[at])]
    if options.header is not False and len(above) == first < len(rows):
        below = [list(cells(row).values()) for row in rows[first + 1 :][:_BODY_ROWS]]
        fullest = all(rows[at].filled < rows[first].filled for at in named)
        if fullest and _names_years(rows[first], list(cells(rows[first]).values()), below):
            return Top(rows[first], rows[first + 1 :])
    if named:
        top = max(named, key=rank)
        earlier = [row for row in rows[:top] if sum(map(is_value, row.cells)) > 1]
        if len([row for row in earlier if not row.is_note]) > 2:
            raise second_table_error(f"{name}, line {rows[top].line:,}")
        if options.header is False:  # A row that holds a value is then data.
            is_names = options.skip_rows is None and not any(map(is_value, rows[top].cells))
            return Top(None, rows[top + 1 if is_names else top :] or rows[top:])
        fractions = sum(map(_is_fraction, rows[top].cells))
        if options.header is None and fractions >= len(words(rows[top])):
            raise _ambiguous_header(name, rows[top])
        units = list(takewhile(is_units, rows[top + 1 : -1][:_UNIT_ROWS]))
        return Top(rows[top], rows[top + 1 + len(units) :])

    titles = takewhile(
        lambda row: row.is_note or not any(map(is_value, cells(row).values())),
        rows[: min(first, len(rows) - 1) if options.skip_rows is None else 0],
    )
    row, *rest = rows[len(list(titles)) :]
    has_header = options.header
    if has_header is None:
        whole = all(_INTEGER.fullmatch(cell.lstrip("-")) for each in columns for cell in each)
        has_header = not valued or (_counts_columns(row.cells) and not whole)
        if row is not rows[0] and width == 2 and whole and parser.decimal != ".":
            raise DataError(
                f"{name} may be one column with decimal commas, or two with no header. Pass ",
                ReadOption("delimiter", ";"),
                " for the first, or ",
                ReadOption("header", False),
                " for the second.",
            )
        if not has_header and _may_be_header(row, [each.cells for each in rest], list(valued)):
            raise _ambiguous_header(name, row)
    return Top(row, rest) if has_header else Top(None, [row, *rest])


def _kind_of_values(column: Sequence[str], parser: ValueParser) -> Callable[[str], bool] | None:
    """Return the test that most of a column's cells pass, if they are numbers or times."""
    filled = [cell for cell in column if not parser.is_blank(cell)]
    tests = (looks_numeric, is_value) if filled else ()
    return next((test for test in tests if 2 * sum(map(test, filled)) >= len(filled)), None)


def _gap_below(rows: Sequence[CsvRecord], index: int) -> bool:
    return index + 1 < len(rows) and rows[index + 1].line > rows[index].last_line + 1


def _is_fraction(cell: str) -> bool:
    return looks_numeric(cell) and bool(re.search(r"[.,]\d", cell))


def _are_years(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and all(re.fullmatch(r"19\d\d|20\d\d|2100", cell) for cell in cells)


def _names_years(row: CsvRecord, values: list[str], below: list[list[str]]) -> bool:
    """Return whether a row is some names and then years in order, over rows that are not years."""
    in_order = sorted(set(values)) in (values, values[::-1])
    unlike = bool(below) and not any(map(_are_years, below))
    return row.filled > len(values) and _are_years(values) and in_order and unlike


def _counts_columns(cells: Sequence[str]) -> bool:
    """pandas names the columns of an array 0, 1, 2, ..."""
    names = list(cells[1:] if cells[0] == "" else cells)
    return len(names) > 2 and names == [str(index) for index in range(len(names))]


def _may_be_header(row: CsvRecord, below: list[list[str]], valued: Sequence[int]) -> bool:
    """Return whether a row of rising whole numbers is unlike the rest, as years would be."""
    cells = [cell for at, cell in enumerate(map(str.strip, row.cells)) if cell and at in valued]
    if not below or not cells or not all(map(_INTEGER.fullmatch, cells)):
        return False
    numbers = list(map(int, cells))
    below = [each for each in below if len(each) == len(row.cells) > max(valued)]
    fractions = [any(_is_fraction(each[at]) for each in below) for at in valued]
    counting = len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1
    unlike = all(fractions) or (counting and any(fractions)) or _are_years(cells)
    return _counts_columns(row.cells) or (sorted(set(numbers)) == numbers and unlike)


def second_table_error(where: str) -> DataError:
    """Return the refusal of a file that holds two tables."""
    return DataError(f"{where} starts a second table. Save each table in a file of its own.")


def _ambiguous_header(name: str, row: CsvRecord) -> DataError:
    return DataError(
        f"{name}, line {row.line:,}: this row could be the column names or data. Pass ",
        ReadOption("header", True),
        " or ",
        ReadOption("header", False),
        ".",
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
