"""CSV and its kin. Arrow parses; a slower path takes the chunks that it refuses."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sketchcore.errors import DataError, ReadOption
from sketchcore.tables import dialect
from sketchcore.tables.blocks import Block, ColumnSelection
from sketchcore.tables.cells import Kind, ValueParser, looks_numeric
from sketchcore.tables.columns import Place, one_array, to_block, to_numbers
from sketchcore.tables.dialect import Record
from sketchcore.tables.names import matches, positional_names, positions
from sketchcore.tables.options import ReadOptions
from sketchcore.tables.quotes import Quotes
from sketchcore.tables.text import Layout, LinePlace
from sketchcore.tables.totals import labelled_total, summing_row

_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
_DECIMAL = re.compile(r"-?(0|[1-9]\d{0,14})([.,]\d+)?(e[+-]?\d+)?", re.I)


@dataclass(frozen=True)
class CsvLayout(Layout):
    """A CSV file's dialect. `header` holds its cells as written, and `head` its first rows."""

    delimiter: str
    spelling: ValueParser
    header: tuple[str, ...]
    head: tuple[list[str], ...]

    @cached_property
    def names(self) -> tuple[str, ...]:
        cleaned = [" ".join(cell.strip().strip('"').split()) for cell in self.header]
        stand_ins = positional_names(len(cleaned))
        if not any(cleaned):
            return stand_ins
        return tuple(name or f"unnamed {index}" for index, name in enumerate(cleaned))

    def columns(self) -> dict[str, Kind]:
        kinds = {
            name: self.spelling.kind(row[index] for row in self.head)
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
        return self.spelling.options.quoting and b'"' in data

    def block(self, data: bytes, request: ColumnSelection, place: LinePlace, first: bool) -> Block:
        at = positions(request, self.names, self.name)
        data = without_comments(data, self.spelling.options)
        may_total = not self._is_text(self.names[0])
        if may_total and (total := labelled_total(data, self.delimiter.encode(), self.newline)):
            raise self._total_error(place(total[0]), total[1])
        if self.delimiter == ";" and self.spelling.decimal is None:
            dialect.refuse_late_points(data, self.newline, place)
        as_text = {at[name] for name in (*request.labels, *request.raw)}
        types = {index: pa.string() if index in as_text else pa.float64() for index in at.values()}
        table = self._parse(data, types or {0: pa.binary()})
        tidied = table is None

        def record(row: int) -> Record:
            return next(islice(self._records(data, place, tidied), row, None))

        def row_place(row: int) -> str:
            return place(record(row).line)

        if table is None:
            table = self._parse_slowly(data, dict.fromkeys(types or [0], pa.string()), place)
        columns = {name: one_array(table.column(str(index))) for name, index in at.items()}
        block = to_block(columns, len(table), request, self.spelling, row_place)
        summing = summing_row(block.numbers) if first and may_total else None
        if summing is not None and not looks_numeric(label := record(summing).cells[0]):
            raise self._total_error(row_place(summing), label.strip())
        raw = {
            name: self._typed(columns[name], name, at[name], name in request.numbers, row_place)
            for name in request.raw
        }
        return replace(block, raw=raw)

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
                    column_types={str(index): held for index, held in types.items()},
                    include_columns=[str(index) for index in types],
                    null_values=list(self.spelling.missing_labels),
                    strings_can_be_null=True,
                    decimal_point=self.spelling.decimal or ".",
                ),
            )
        except pa.ArrowInvalid:
            return None

    def _parse_slowly(
        self, data: bytes, types: Mapping[int, pa.DataType], place: LinePlace
    ) -> pa.Table:
        repeats_header = any(self.header) and max(self.header, key=len).encode() in data
        if not repeats_header and (table := self._parse(data, types)) is not None:
            return table
        rows = [record.cells for record in self._records(data, place, tidied=True)]
        missing = self.spelling.missing_labels
        columns = {
            str(index): [None if row[index] in missing else row[index] for row in rows]
            for index in types
        }
        return pa.table({name: pa.array(cells, pa.string()) for name, cells in columns.items()})

    def _records(self, data: bytes, place: LinePlace, tidied: bool) -> Iterator[Record]:
        """Yield records of the right width, but for blank lines and repeats of the header."""
        width = len(self.header)
        options = self.spelling.options
        header = trimmed(list(self.header))
        for record in dialect.records(
            data.decode(errors="surrogateescape"), self.delimiter, options
        ):
            cells = record.cells
            if tidied and header and trimmed([cell.lstrip("\ufeff") for cell in cells]) == header:
                continue
            if len(cells) != width:
                if not record.filled:
                    continue
                padding = len(trimmed(cells)) <= width and len(cells) >= (len(header) or width)
                if not padding and options.malformed == "error":
                    raise DataError(
                        f"{place(record.line)} has {len(cells)} field(s), but the table has "
                        f"{len(header) or width}. Pass ",
                        ReadOption("delimiter"),
                        f" if it is not {self.delimiter!r}, ",
                        ReadOption("comment"),
                        " to ignore lines that start with some text, or ",
                        ReadOption("malformed", "missing"),
                        " to count such rows as missing.",
                    )
                cells = ([*cells, *[""] * width] if padding else [""] * width)[:width]
            yield record._replace(cells=cells)

    def _total_error(self, where: str, label: str) -> DataError:
        remedy = (
            ("Pass ", ReadOption("comment", label), " to ignore it") if label else ("Remove it",)
        )
        return DataError(
            f"{where} looks like a row of totals. ",
            *remedy,
            ", or pass ",
            ReadOption("text", self.names[0]),
            " if it is data.",
        )

    def _is_text(self, name: str) -> bool:
        return any(matches(text, [name]) for text in self.spelling.options.text)

    def _typed(
        self, column: pa.Array, name: str, index: int, is_number: bool, place: Place
    ) -> pa.Array:
        """Give a column the type of its head, where that loses nothing: 007 stays text."""
        cells = [row[index].strip() for row in self.head]
        cells = [cell for cell in cells if cell not in self.spelling.missing_labels]
        if not cells or self._is_text(name):
            return column
        try:
            if all(map(_INTEGER.fullmatch, cells)):
                return pc.utf8_trim_whitespace(column).cast(pa.int64())
            if is_number or all(map(_DECIMAL.fullmatch, cells)):
                return pa.array(to_numbers(column, name, self.spelling, place), from_pandas=True)
        except (pa.ArrowInvalid, DataError) as error:
            raise DataError(
                f'{self.name}: column "{name}" changes type after its first rows. Pass ',
                ReadOption("text", name),
                " to keep it as text.",
            ) from error
        return column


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
