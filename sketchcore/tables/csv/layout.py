"""Parsing CSV: a file's layout, and where its quoted records end.

Arrow parses, and a slower path takes the chunks that it refuses.
"""

from __future__ import annotations

import codecs
import csv
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sketchcore.arrays import Floats
from sketchcore.errors import DataError, MessagePart, ReadOption
from sketchcore.tables.blocks import (
    Block,
    ColumnSelection,
    Place,
    matches,
    positional_names,
    positions,
)
from sketchcore.tables.csv.dialect import (
    CsvRecord,
    find_decimal,
    find_delimiter,
    find_top,
    head_records,
    records,
    refuse_late_points,
    second_table_error,
    trimmed,
    usual_width,
    without_comments,
)
from sketchcore.tables.csv.strays import (
    Excerpt,
    Mask,
    TextColumn,
    in_numpy,
    second_table,
    stray_rows,
)
from sketchcore.tables.fields import field_of
from sketchcore.tables.options import ReadOptions
from sketchcore.tables.text import Layout, Margin, TextChunk, count_byte
from sketchcore.tables.values import (
    KIND_ROWS,
    Kind,
    ValueParser,
    looks_numeric,
    to_block,
    to_numbers,
)

_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
_JUDGED_COLUMNS = 8
_JUDGED_CELLS = 12
_DECIMAL = re.compile(r"-?(0|[1-9]\d{0,14})([.,]\d+)?(e[+-]?\d+)?", re.I)


def csv_layout(name: str, head: bytes, options: ReadOptions) -> CsvLayout | None:
    """Work out a file's dialect from the whole lines at its head. None means that it is empty."""
    mark = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    lines = head[mark:].splitlines(keepends=True)
    skipped = min(options.skip_rows or 0, len(lines))
    # Bad bytes matter only in the header and in the columns that are read.
    shown = without_comments(b"".join(lines[skipped:]), options).decode(errors="surrogateescape")
    text = "\n" * skipped + shown
    delimiter = options.delimiter or find_delimiter(text, options)
    rows = head_records(text, delimiter, options, KIND_ROWS + text.count("\n# "))
    if not rows:
        if shown.strip(delimiter + '"\r\n\t ;,') or (skipped and len(head) > 1 << 16):
            raise OSError("no row ends near its start")
        return None
    parser = ValueParser(options, options.decimal, typed=False)
    top, body = find_top(rows, parser, name)
    width = usual_width(body or rows[-1:])
    header = trimmed(top.cells) if top else []
    "".join(header).encode()  # Fails on bytes that are not UTF-8.
    if header and header[0].startswith("# "):  # As numpy.savetxt writes a header.
        header[0] = header[0][2:]
    elif header[:1] == ["#"] and len(header) == width + 1:
        del header[0]
    # Rows may be padded with empty cells. Any other difference in width is a fault in the rows.
    padded = all(len(trimmed(row.cells)) <= len(header) for row in body if len(row.cells) == width)
    if top and (width < len(header) or not padded):
        width = len(top.cells)
    # Some writers omit the empty fields at a row's end. Any may omit one.
    widths = Counter(len(row.cells) for row in body)
    usual = [fields for fields, count in widths.items() if fields > 1 and count > 1]
    fewest = min([(len(header) or width) - 1, *usual])
    preamble = rows[: len(rows) - len(body)]
    above = preamble[-1].last_line if preamble else skipped
    decimal = options.decimal or find_decimal(body, delimiter, name)
    return CsvLayout(
        name=name,
        start=mark + sum(map(len, lines[:above])),
        lines=above,
        newline=b"\r" if lines[0].endswith(b"\r") and lines[-1][-1:] != b"\n" else b"\n",
        delimiter=delimiter,
        parser=replace(parser, decimal=decimal),
        header=(*header, *[""] * (width - len(header))),
        head=tuple(
            [*row.cells, *[""] * width][:width] for row in body if fewest <= len(row.cells) <= width
        ),
        fewest=fewest,
    )


class _Rows(NamedTuple):
    """Parsed rows: the columns asked for, and the `numbers` by which rows are judged.

    Where Arrow refused `data`, `listed` holds the record of each row.
    """

    data: bytes
    table: pa.Table
    numbers: Floats
    listed: list[CsvRecord] | None = None

    def bare(self) -> Mask:
        """Mark the rows that have nothing after their first cell, in the columns at hand."""
        bare = np.isnan(self.numbers).all(axis=1)
        for name, cells in zip(self.table.column_names, self.table.columns, strict=True):
            if name != "0" and cells.type != pa.float64() and bare.any():
                bare &= in_numpy(pc.binary_length(field_of(cells))) == 0
        return np.asarray(bare)


@dataclass(frozen=True)
class CsvLayout(Layout):
    """A CSV file's dialect. `header` holds its cells as written, and `head` its first rows.

    A row may omit empty fields at its end, as long as it has the `fewest`.
    """

    delimiter: str
    parser: ValueParser
    header: tuple[str, ...]
    head: tuple[list[str], ...]
    fewest: int

    @cached_property
    def names(self) -> tuple[str, ...]:
        cleaned = [" ".join(cell.strip().strip('"').split()) for cell in self.header]
        stand_ins = positional_names(len(cleaned))
        if not any(cleaned):
            return stand_ins
        return tuple(name or f"unnamed {index}" for index, name in enumerate(cleaned))

    def columns(self) -> dict[str, Kind]:
        kinds = {
            name: self.parser.kind(row[index] for row in self.head)
            for index, name in enumerate(self.names)
        }
        if any(self.header):  # A column with no name is padding, or a row index.
            for name in (
                name for name, cell in zip(self.names, self.header, strict=True) if not cell
            ):
                if kinds[name] == "blank":
                    del kinds[name]
                else:
                    kinds[name] = "other"
        return kinds

    def last_end(self, data: bytes) -> int:
        return self._quotes.last_end(data) if self._has_quotes(data) else super().last_end(data)

    def some_end(self, window: bytes) -> int:
        quoted = self._has_quotes(window)
        return self._quotes.some_end(window) if quoted else super().some_end(window)

    @cached_property
    def _quotes(self) -> Quotes:
        return Quotes(self.delimiter.encode(), self.newline)

    def _has_quotes(self, data: bytes) -> bool:
        return self.parser.options.quoting and b'"' in data

    @cached_property
    def _judged(self) -> list[int]:
        """The columns of numbers by which rows are judged, whichever columns are asked for."""

        def holds_numbers(at: int) -> bool:
            filled = (row[at] for row in self.head if not self.parser.is_blank(row[at]))
            cells = list(islice(filled, _JUDGED_CELLS))
            numeric = sum(looks_numeric(cell) and not cell.strip().isalpha() for cell in cells)
            return 2 * numeric >= len(cells) > 0 and not self._is_text(self.names[at])

        positions, half = range(len(self.header)), _JUDGED_COLUMNS // 2
        ends = (islice(filter(holds_numbers, each), half) for each in (positions, positions[::-1]))
        return sorted({at for end in ends for at in end})

    @cached_property
    def _lenient(self) -> ValueParser:
        return replace(self.parser, options=self.parser.options.copy_with(malformed="missing"))

    def block(self, chunk: TextChunk, selection: ColumnSelection) -> Block:
        options = self.parser.options
        if self.delimiter == ";" and self.parser.decimal is None:
            refuse_late_points(without_comments(chunk.data, options), self.newline, chunk.place)
        at = positions(selection, self.names, self.name)
        as_text = {at[name] for name in selection.unparsed}
        types = {index: pa.string() if index in as_text else pa.float64() for index in at.values()}
        rows = self._rows(chunk.data, types, chunk.place)
        table, kept = rows.table, np.arange(len(rows.table))

        def row_place(row: int) -> str:
            listed = rows.listed or self._records(rows.data)
            return chunk.place(next(islice(listed, int(kept[row]), None)).line)

        if options.totals != "keep" and len(strays := np.flatnonzero(self._strays(rows, chunk))):
            if options.totals == "error":
                raise _stray_error(row_place(strays[0]), rows.numbers[strays])
            kept = np.delete(kept, strays)
            table = table.take(kept)
        if rows.listed and options.malformed == "error":  # Only now, since a note has any width.
            for row in kept:
                self._require_width(rows.listed[row], chunk.place)
        columns = {name: field_of(table.column(str(index))) for name, index in at.items()}
        block = to_block(columns, len(table), selection, self.parser, row_place)
        numbers = {name for name in selection.numbers if not selection.expects(name).time}
        raw = {
            name: self._typed(columns[name], name, at[name], name in numbers, row_place)
            for name in selection.raw
        }
        return replace(block, raw=raw)

    def _strays(self, rows: _Rows, chunk: TextChunk) -> Mask:
        """Return which of a chunk's rows are not data."""

        def parsed(margin: Margin) -> tuple[list[_Rows], bool]:
            try:
                return [self._rows(margin.data, {}, str)] if margin.data else [], margin.is_all
            except (DataError, ValueError, csv.Error):  # The chunk that holds the fault reports it.
                return [], False

        (before, opens), (after, closes) = parsed(chunk.before), parsed(chunk.after)
        pieces = [*before, rows, *after]

        def cells(count: int | None) -> list[TextColumn]:
            types = dict.fromkeys(range(len(self.header))[:count], pa.binary())
            tables = (
                self._parse(each.data, types)
                if each.listed is None
                else self._table(each.listed, types)
                for each in pieces
            )
            return [
                TextColumn.of(field_of(column), self.parser.missing_labels, at in self._judged)
                for at, column in enumerate(pa.concat_tables(tables).columns)
            ]

        numbers = np.concatenate([each.numbers.T for each in pieces], axis=1).T
        bare = np.concatenate([each.bare() for each in pieces])
        stray = stray_rows(Excerpt(numbers, self._judged, bare, cells, opens, closes))
        return stray[sum(len(each.table) for each in before) :][: len(rows.table)]

    def _rows(self, data: bytes, wanted: Mapping[int, pa.DataType], place: Place) -> _Rows:
        """Parse records, but for empty ones and repeats of the header. `place` names a line."""
        data = without_comments(data, self.parser.options)
        types = dict.fromkeys(self._judged, pa.float64()) or {len(self.header) - 1: pa.binary()}
        types |= wanted
        texts = {at: dtype if dtype == pa.binary() else pa.string() for at, dtype in types.items()}
        typed = self._parse(data, types)
        if (table := self._parse(data, texts) if typed is None else typed) is not None:
            rows = _Rows(data, table, self._numbers(table))
            if not np.isnan(rows.numbers).all(axis=1).any():
                return rows
            emptied, count = self._empty_rows.subn(self.newline, self.newline + data)
            if count and not self._has_quotes(data):
                return self._rows(emptied[1:], wanted, place)
            if typed is not None and not count and not self._repeats_header(table):
                return rows
        header = trimmed(list(self.header))
        listed = list(self._records(data))
        if line := second_table(listed, header, self._names_columns):
            raise second_table_error(place(line))
        if header and (self._judged or header[1:]):
            listed = [each for each in listed if each.names != header]
        table = self._table(listed, texts)
        return _Rows(data, table, self._numbers(table), listed)

    @cached_property
    def _empty_rows(self) -> re.Pattern[bytes]:
        """In a table of one column, "" is how a missing value is written."""
        marks = re.escape(self.delimiter.encode()) + b'"' if self.header[1:] else b""
        return re.compile(self.newline + rb"[ \t" + marks + rb"]+(?=[\r\n])")

    def _repeats_header(self, table: pa.Table) -> bool:
        if self._judged or len(self.header) < 2 or not self.header[-1]:
            return False
        cells = table.column(str(len(self.header) - 1)).cast(pa.binary())
        return bool(pc.any(pc.match_substring(cells, self.header[-1])).as_py())

    def _numbers(self, table: pa.Table) -> Floats:
        numbers = np.empty((len(table), len(self._judged)), order="F")
        for at, index in enumerate(self._judged):
            numbers[:, at] = to_numbers(field_of(table.column(str(index))), "", self._lenient, str)
        numbers[np.isinf(numbers)] = np.nan
        return numbers

    def _parse(self, data: bytes, types: Mapping[int, pa.DataType]) -> pa.Table | None:
        if self.delimiter == " ":  # Runs of spaces are one delimiter, which Arrow cannot do.
            data = re.sub(rb"(?m)^ +| +(?= |\r?$)", b"", data.replace(b"\t", b" "))
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(data or b"\n"),
                pyarrow.csv.ReadOptions(
                    use_threads=False,
                    block_size=len(data) + 2,
                    column_names=[str(index) for index in range(len(self.header))],
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    quote_char='"' if self._has_quotes(data) else False,
                    newlines_in_values=self._has_quotes(data),
                ),
                pyarrow.csv.ConvertOptions(
                    column_types={str(index): dtype for index, dtype in types.items()},
                    include_columns=[str(index) for index in types],
                    null_values=list(self.parser.missing_labels),
                    strings_can_be_null=False,
                    decimal_point=self.parser.decimal or ".",
                ),
            )
        except pa.ArrowInvalid:
            return None

    def _records(self, data: bytes) -> Iterator[CsvRecord]:
        """Yield the records that are rows, as those with only empty cells are not."""
        text, is_narrow = data.decode(errors="surrogateescape"), len(self.header) == 1
        listed = records(text, self.delimiter, self.parser.options)
        return (each for each in listed if each.filled or (is_narrow and each.cells == [""]))

    def _table(self, listed: list[CsvRecord], types: Mapping[int, pa.DataType]) -> pa.Table:
        """Return some columns of records that Arrow refuses, for their widths or their headers."""
        width, empty = len(self.header), [""] * len(self.header)
        # Where a row has too many fields, there is no telling which is which.
        voids = self.parser.options.malformed == "missing"
        rows = [
            empty if voids and trimmed(each.cells[width:]) else each.cells + empty
            for each in listed
        ]
        columns = {
            str(at): pa.array(
                [row[at].encode(errors="surrogateescape") for row in rows], pa.binary()
            )
            if dtype == pa.binary()
            else pa.array([row[at] for row in rows], dtype)
            for at, dtype in types.items()
        }
        return pa.table(columns)

    def _names_columns(self, row: CsvRecord) -> bool:
        """Return whether a row has a word where the table has numbers."""
        cells = zip(row.cells, self.head[0] if self.head else (), strict=False)
        return any(looks_numeric(first) and not self.parser.is_blank(cell) for cell, first in cells)

    def _require_width(self, record: CsvRecord, place: Place) -> None:
        fields, width = len(record.cells), len(trimmed(list(self.header))) or len(self.header)
        if fields >= self.fewest and not trimmed(record.cells[len(self.header) :]):
            return
        fix: tuple[MessagePart, ...] = ("Give the header a name for each field.",)
        if self.head:
            lost = "the rest" if fields < width else "all values"
            fix = (
                "Pass ",
                ReadOption("malformed", "missing"),
                f" to take {lost} of such a row as missing, or ",
                ReadOption("comment"),
                " to ignore lines that start with some text.",
            )
        raise DataError(
            f"{place(record.line)} has {fields} field(s), split at {self.delimiter!r}, but the "
            f"table has {width}. ",
            *fix,
        )

    def _is_text(self, name: str) -> bool:
        return any(matches(text, [name]) for text in self.parser.options.text)

    def _typed(
        self, column: pa.Array, name: str, index: int, is_number: bool, place: Place
    ) -> pa.Array:
        """Give a column the type of its head, where that loses nothing: 007 stays text."""
        absent = pc.is_in(column, pa.array(list(self.parser.missing_labels), pa.string()))
        column = pc.if_else(absent, pa.nulls(len(column), column.type), column)
        cells = [row[index].strip() for row in self.head]
        cells = [cell for cell in cells if cell not in self.parser.missing_labels]
        if not cells or self._is_text(name):
            return column
        try:
            if all(map(_INTEGER.fullmatch, cells)):
                return pc.utf8_trim_whitespace(column).cast(pa.int64())
            if is_number or all(map(_DECIMAL.fullmatch, cells)):
                return pa.array(to_numbers(column, name, self.parser, place), from_pandas=True)
        except (pa.ArrowInvalid, DataError) as error:
            raise DataError(
                f'{self.name}: column "{name}" changes type after its first rows. Pass ',
                ReadOption("text", name),
                " to keep it as text.",
            ) from error
        return column


def _stray_error(where: str, numbers: Floats) -> DataError:
    what = (
        "a note or a second header" if np.isnan(numbers[0]).all() else "a row of totals or averages"
    )
    others = (
        f", and {len(numbers) - 1:,} later row(s) do not look like data either"
        if len(numbers) > 1
        else ""
    )
    return DataError(
        f"{where} looks like {what}{others}. Pass ",
        ReadOption("totals", "skip"),
        " to leave out all such rows, or ",
        ReadOption("totals", "keep"),
        " if they are data.",
    )


class Quotes:
    """A quote opens a field only at the field's start; elsewhere, as in 5" pipe, it is text."""

    def __init__(self, delimiter: bytes, newline: bytes) -> None:
        self._newline = newline
        inner = b"[^" + re.escape(delimiter) + b"\r\n]"
        quoted = b"(?<!" + inner + b')"[^"]*+(?:""[^"]*+)*+"'
        record = b'(?:[^"' + newline + b"]++|" + quoted + b"|(?<=" + inner + b')")*+' + newline
        self._record = re.compile(record)
        self._records = re.compile(b"(?:" + record + b")*+")
        odd_run = b'"(?:"")*+(?!")'
        opens = b"(?<=[" + re.escape(delimiter) + b"\r\n])(?=" + odd_run + inner + b")"
        closes = b"(?<=" + inner + b')(?<!")' + odd_run + b"(?!" + inner + b"|\\Z)"
        self._outside = re.compile(opens + b"|" + closes)

    def last_end(self, data: bytes) -> int:
        """Return where the last whole record ends, in data that starts with a record."""
        end = data.rfind(self._newline) + 1
        last_line = data[data.rfind(self._newline, 0, max(0, end - 1)) + 1 : end]
        if count_byte(data, b'"', end) % 2 == 0 and last_line.count(b'"') % 2 == 0:
            return end
        match = self._records.match(data)
        return match.end() if match else 0

    def some_end(self, window: bytes) -> int:
        """Return where a record ends, in bytes from anywhere in the file; 0 if none does.

        The first quote that can only open a field, or only close one, gives a place that is outside
        quotes (Ge et al., "Speculative distributed CSV data parsing for big data analytics", 2019).
        """
        outside = self._outside.search(window, max(1, window.find(b'"')))
        if outside is None:  # The likeliest guess, and certain at the end of the file.
            return window.find(self._newline, window.rfind(b'"') + 1) + 1
        match = self._record.match(window, outside.end())
        return match.end() if match else 0
