"""Parsing CSV: a file's layout, and where its quoted records end.

Arrow parses, and a slower path takes the chunks that it refuses.
"""

from __future__ import annotations

import codecs
import re
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sketchcore.errors import DataError, MessagePart, ReadOption, SketchWarning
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
from sketchcore.tables.csv.endings import labelled_total, second_table, summing_row
from sketchcore.tables.fields import field_of
from sketchcore.tables.options import ReadOptions
from sketchcore.tables.text import Layout, TextChunk, count_byte
from sketchcore.tables.values import (
    KIND_ROWS,
    Kind,
    ValueParser,
    looks_numeric,
    to_block,
    to_numbers,
)

_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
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
    top, units, body = find_top(rows, parser, name)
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
        head=tuple(row.cells for row in body if len(row.cells) == width),
        units=units[0].line if units else 0,
    )


@dataclass(frozen=True)
class CsvLayout(Layout):
    """A CSV file's dialect. `header` holds its cells as written, and `head` its first rows.

    `units` is the line of a row of units under the header, if there is one.
    """

    delimiter: str
    parser: ValueParser
    header: tuple[str, ...]
    head: tuple[list[str], ...]
    units: int

    @cached_property
    def names(self) -> tuple[str, ...]:
        cleaned = [" ".join(cell.strip().strip('"').split()) for cell in self.header]
        stand_ins = positional_names(len(cleaned))
        if not any(cleaned):
            return stand_ins
        return tuple(name or f"unnamed {index}" for index, name in enumerate(cleaned))

    def columns(self) -> dict[str, Kind]:
        if self.units:
            message = SketchWarning(
                f"{self.name}, line {self.units:,} is taken for a row of units, and left out. "
                "If it holds the column names, pass ",
                ReadOption("skip_rows", self.units - 1),
                ".",
            )
            warnings.warn(message, stacklevel=2)
        kinds = {
            name: self.parser.kind(row[index] for row in self.head)
            for index, name in enumerate(self.names)
        }
        if any(self.header):  # A column with no name is a row index, or padding.
            kinds |= {
                n: "other" for n, cell in zip(self.names, self.header, strict=True) if not cell
            }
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

    def block(self, chunk: TextChunk, selection: ColumnSelection) -> Block:
        options = self.parser.options
        data = without_comments(chunk.data, options)
        if self.delimiter == ";" and self.parser.decimal is None:
            refuse_late_points(data, self.newline, chunk.place)
        if options.totals == "keep" or self._is_text(self.names[0]):
            return self._block(data, selection, chunk.place)[0]
        line = labelled_total(data, self.delimiter.encode(), self.newline)
        if line is None:
            block, record = self._block(data, selection, chunk.place)
            # The first rows of a pipe may be all of them.
            ends = chunk.is_last or (chunk.is_first and chunk.within is None)
            row, certain = (ends and summing_row(block.numbers, chunk.is_first)) or (None, False)
            if row is None or (not certain and looks_numeric(record(row).cells[0])):
                return block
            line = record(row).line
        if options.totals == "error":
            raise DataError(
                f"{chunk.place(line)} looks like a row of totals. Pass ",
                ReadOption("totals", "skip"),
                " to leave it out, or ",
                ReadOption("totals", "keep"),
                " if it is data.",
            )
        lines = data.split(self.newline)
        lines[line - 1] = b""
        return self._block(self.newline.join(lines), selection, chunk.place)[0]

    def _block(
        self, data: bytes, selection: ColumnSelection, place: Place
    ) -> tuple[Block, Callable[[int], CsvRecord]]:
        """Return the rows, and a way to find the record of each. `place` names a line."""
        at = positions(selection, self.names, self.name)
        as_text = {at[name] for name in (*selection.labels, *selection.raw)}
        types = {index: pa.string() if index in as_text else pa.float64() for index in at.values()}
        table = self._parse(data, types or {0: pa.binary()})
        skip_headers = table is None

        def record(row: int) -> CsvRecord:
            return next(islice(self._records(data, place, skip_headers), row, None))

        def row_place(row: int) -> str:
            return place(record(row).line)

        if table is None:
            table = self._parse_slowly(data, dict.fromkeys(types or [0], pa.string()), place)
        columns = {name: field_of(table.column(str(index))) for name, index in at.items()}
        block = to_block(columns, len(table), selection, self.parser, row_place)
        raw = {
            name: self._typed(columns[name], name, at[name], name in selection.numbers, row_place)
            for name in selection.raw
        }
        return replace(block, raw=raw), record

    def _parse(self, data: bytes, types: Mapping[int, pa.DataType]) -> pa.Table | None:
        if self.delimiter == " ":  # Runs of spaces are one delimiter, which Arrow cannot do.
            data = re.sub(rb"(?m)^ +| +(?= |\r?$)", b"", data)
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

    def _parse_slowly(
        self, data: bytes, types: Mapping[int, pa.DataType], place: Place
    ) -> pa.Table:
        text = data.decode(errors="surrogateescape")
        everything = records(text, self.delimiter, self.parser.options)
        if line := second_table(everything, trimmed(list(self.header)), self._names_columns):
            raise second_table_error(place(line))
        repeats_header = any(self.header) and max(self.header, key=len).encode() in data
        if not repeats_header and (table := self._parse(data, types)) is not None:
            return table
        rows = [record.cells for record in self._records(data, place, skip_headers=True)]
        columns = {str(index): [row[index] for row in rows] for index in types}
        return pa.table({name: pa.array(cells, pa.string()) for name, cells in columns.items()})

    def _names_columns(self, row: CsvRecord) -> bool:
        """Return whether a row has a word where the table has numbers."""
        cells = zip(row.cells, self.head[0] if self.head else (), strict=False)
        return any(looks_numeric(first) and not self.parser.is_blank(cell) for cell, first in cells)

    def _records(self, data: bytes, place: Place, skip_headers: bool) -> Iterator[CsvRecord]:
        """Yield records of the right width, but for blank lines and repeats of the header."""
        width = len(self.header)
        options = self.parser.options
        header = trimmed(list(self.header))
        for record in records(data.decode(errors="surrogateescape"), self.delimiter, options):
            cells = record.cells
            if (
                skip_headers
                and header
                and trimmed([cell.lstrip("\ufeff") for cell in cells]) == header
            ):
                continue
            if len(cells) != width:
                if not record.filled:
                    continue
                padding = len(trimmed(cells)) <= width and len(cells) >= (len(header) or width)
                if not padding and options.malformed == "error":
                    raise self._width_error(place(record.line), len(cells), len(header) or width)
                cells = ([*cells, *[""] * width] if padding else [""] * width)[:width]
            yield record._replace(cells=cells)

    def _width_error(self, where: str, fields: int, width: int) -> DataError:
        fix: tuple[MessagePart, ...] = ("Give the header a name for each field.",)
        if self.head:
            fix = (
                "Pass ",
                ReadOption("malformed", "missing"),
                " to count such rows as missing, or ",
                ReadOption("comment"),
                " to ignore lines that start with some text.",
            )
        return DataError(
            f"{where} has {fields} field(s), split at {self.delimiter!r}, but the table has "
            f"{width}. ",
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
