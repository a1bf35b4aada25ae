"""Rows in JSON: one a line, or in an array. A row is an object, or a list of values."""

from __future__ import annotations

import codecs
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import pyarrow as pa
import pyarrow.json

from sketchcore.errors import DataError, ReadOption
from sketchcore.tables.blocks import (
    MOST_FIELDS,
    Block,
    ColumnSelection,
    Place,
    array_of,
    matches,
    positional_names,
    positions,
    requested,
)
from sketchcore.tables.fields import field_of, field_paths
from sketchcore.tables.sources import FrameSource, Source
from sketchcore.tables.text import RECORD_BYTES, Layout, Stream, TextChunk
from sketchcore.tables.values import KIND_ROWS, Kind, ValueParser, to_block

_ROW_KEYS = ("rows", "data", "records")
_OPENING_BYTES = 1024
_ARRAY = re.compile(r'\s*(\{\s*"(?:rows|data|records)"\s*:\s*)?\[(?=\s*[\[\]{])')
_KEY = re.compile(rb'"([^"\\]++)": ?[-\d"tf]')
_SCANNED_CHUNKS = 8
_SPACE = re.compile(r"\s*")
_BATCH_ROWS = 1 << 14
_TEXT_BYTES = 1 << 20
_BATCH_BYTES = 8 << 20
_SPARSE_CELLS, _CELLS_A_VALUE = 1 << 23, 8


def _as_object(value: object) -> dict[str, Any] | None:
    if isinstance(value, list):
        return dict(zip(positional_names(len(value)), value, strict=True))
    return value if isinstance(value, dict) else None


def _parse_line(line: bytes) -> dict[str, Any] | None:
    with suppress(ValueError, RecursionError):
        return _as_object(json.loads(line))
    return None


def _refuse_wrapper(name: str, only: dict[str, Any]) -> None:
    """A lone object that holds columns, or rows beside their count, is not itself a row."""
    nested = [value for value in only.values() if isinstance(value, list | dict)]
    holds_rows = any(len(v) > 1 and all(isinstance(row, dict) for row in v) for v in nested)
    if holds_rows or (nested and len(nested) == len(only)):
        raise DataError(
            f"{name} is one JSON object that holds a table. Give an array of rows or one row a "
            'line, as pandas writes with orient="records".'
        )


def _nested_shape(objects: Sequence[dict[str, Any]], in_list: bool = False) -> tuple[int, int]:
    """Return how many columns the objects within these would make, and their number of values."""
    if not {dict, list} & set(map(type, chain.from_iterable(map(dict.values, objects)))):
        return 0, 0
    inner: dict[tuple[str, bool], list[dict[str, Any]]] = defaultdict(list)
    for key, value in chain.from_iterable(map(dict.items, objects)):
        items = value if isinstance(value, list) else [value]
        while any(isinstance(item, list) for item in items):
            items = [each for item in items for each in (item if type(item) is list else [item])]
        listed = in_list or isinstance(value, list)
        inner[key, listed] += [item for item in items if isinstance(item, dict)]
    columns = values = 0
    for (_, listed), members in inner.items():
        keys = len(set().union(*members))
        if listed or keys <= MOST_FIELDS:  # Otherwise `array_of` keeps them as text.
            more_columns, more_values = _nested_shape(members, listed)
            columns += keys + more_columns
            values += sum(map(len, members)) + more_values
    return columns, values


def _require_shared_keys(name: str, rows: Sequence[Any], keys: int) -> None:
    """Refuse rows whose columns, one for each key, would be almost all empty."""
    columns, values = _nested_shape(rows)
    columns, values = columns + keys, values + sum(map(len, rows))
    if columns * len(rows) > _SPARSE_CELLS + _CELLS_A_VALUE * values:
        raise DataError(
            f"{name} has {columns:,} different keys, and most rows have few of them. Give each row "
            "the same keys, with what varies as a value."
        )


def _frame(
    name: str, rows: Sequence[Any], names: dict[str, None], parser: ValueParser, first: int
) -> FrameSource:
    """Return rows as columns, adding to `names`: a key that a row lacks is a missing value."""
    names.update((key, None) for row in rows for key in row)
    _require_shared_keys(name, rows, len(names))
    columns = {key: [row.get(key) for row in rows] for key in names}
    return _Batch.of_columns(name, columns, replace(parser, is_json=True), first)


@dataclass(frozen=True)
class JsonLayout(Layout):
    """JSON Lines, whose columns are the keys of its first rows, `head`, and any that come later."""

    head: FrameSource

    def columns(self) -> dict[str, Kind]:
        return self.head.columns()

    def block(self, chunk: TextChunk, selection: ColumnSelection) -> Block:
        data, place, schema = chunk.data, chunk.place, self.head.frame.schema
        known = field_paths(schema)
        late = _late_keys(selection, self.head)
        known += [(name, (name,)) for name in late]
        schema = pa.schema([*schema, *(pa.field(name, pa.null()) for name in late)])
        at = positions(selection, [name for name, _ in known], self.name)
        paths = {name: known[position][1] for name, position in at.items()}
        exact = {paths[name][0] for name in selection.unparsed}
        keys = dict.fromkeys(path[0] for path in paths.values())
        fields = [
            schema.field(key) if key in exact else _as_floats(schema.field(key)) for key in keys
        ]

        def numbered() -> Iterator[tuple[int, bytes]]:
            return ((n, line) for n, line in enumerate(data.splitlines(), 1) if line.strip())

        def row_place(row: int) -> str:
            return place(next(islice(numbered(), row, None), (1,))[0])

        if (table := _parse(data, pa.schema(fields))) is not None:
            count, values = len(table), {key: table.column(key) for key in keys}
        else:
            rows = [self._row(line, place, number) for number, line in numbered()]
            count, values = (
                len(rows),
                {key: array_of([row.get(key) for row in rows]) for key in keys},
            )
        columns = {name: field_of(values[path[0]], path[1:]) for name, path in paths.items()}
        return to_block(columns, count, selection, self.head.parser, row_place)

    def _row(self, line: bytes, place: Place, number: int) -> dict[str, Any]:
        row = _parse_line(line)
        if row is None and self.head.parser.options.malformed == "error":
            line.decode()  # A wrong encoding has an error of its own.
            raise DataError(
                f"{place(number)} is not a JSON object or list. Fix it, or pass ",
                ReadOption("malformed", "missing"),
                " to count such rows as missing.",
            )
        return row or {}


def _late_keys(selection: ColumnSelection, rows: FrameSource) -> list[str]:
    """Return the names that only later rows have. Spark, for one, leaves a null's key out."""
    known = [name for name, _ in field_paths(rows.frame.schema)]
    unknown = [name for name in requested(selection) if not matches(name, known)]
    return [name for name in unknown if name in rows.parser.file_keys()]


class _Batch(FrameSource):
    """Some rows of an array."""

    def blocks(self, selection: ColumnSelection) -> Iterator[Block]:
        frame = self.frame
        for name in _late_keys(selection, self):
            frame = frame.append_column(name, pa.nulls(len(frame)))
        return FrameSource(self.title, frame, self.parser, self.first).blocks(selection)


def _as_floats(field: pa.Field) -> pa.Field:
    """Whole numbers in the first rows do not rule out fractions later."""
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(map(_as_floats, field.type)))
    return field.with_type(pa.float64()) if pa.types.is_integer(field.type) else field


def _parse(data: bytes, schema: pa.Schema) -> pa.Table | None:
    if not len(schema) or not data.lstrip().startswith(b"{"):
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore"),
        )
    except pa.ArrowException:
        return None
    return table


def lines_layout(
    name: str, head: bytes, parser: ValueParser, more_to_come: bool
) -> JsonLayout | None:
    """Return the layout of JSON Lines from its first whole lines, or None for other JSON."""
    start = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
    if _ARRAY.match(head[start : start + _OPENING_BYTES].decode(errors="replace")):
        return None
    lines = (line for line in head[start:].splitlines() if line.strip())
    rows = [_parse_line(line) for line in islice(lines, 10 * KIND_ROWS)]
    if not rows or rows[0] is None:
        return None
    if len(rows) == 1 and not more_to_come:
        _refuse_wrapper(name, rows[0])
    first = _frame(name, list(filter(None, rows)), {}, parser, 0)
    return JsonLayout(name, start, 0, b"\n" if b"\n" in head else b"\r", first)


def filled_keys(stream: Stream) -> set[str]:
    """Return the keys, at any depth, that have a plain value in the first megabytes of JSON."""
    pieces = islice(iter(stream.read, b""), _SCANNED_CHUNKS)
    keys = {key for piece in pieces for key in _KEY.findall(piece)}
    return {key.decode(errors="replace") for key in keys}


def document_sources(name: str, stream: Stream, parser: ValueParser) -> Iterator[Source]:
    """Yield the rows of a JSON array, or of objects that each span lines, a batch at a time."""
    names: dict[str, None] = {}
    first = 0
    for batch, is_last in _Document(name, stream).batches():
        if len(batch) == 1 and is_last and not first:
            _refuse_wrapper(name, batch[0])
        yield _frame(name, batch, names, parser, first)
        first += len(batch)


class _Document:
    """A window onto JSON text, from which `json` decodes one row at a time."""

    def __init__(self, name: str, stream: Stream) -> None:
        self._name = name
        self._stream = stream
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")()
        self._json = json.JSONDecoder()
        self._text = ""
        self._at = 0
        self._count = 0
        self._read = 0

    def batches(self) -> Iterator[tuple[list[dict[str, Any]], bool]]:
        """Yield runs of rows, shorter where the rows are long, and whether each is the last."""
        batch: list[dict[str, Any]] = []
        start = 0
        for row in self.rows():
            if batch and (len(batch) == _BATCH_ROWS or self._read - start > _BATCH_BYTES):
                yield batch, False
                batch, start = [], self._read
            batch.append(row)
        if batch:
            yield batch, True

    def rows(self) -> Iterator[dict[str, Any]]:
        """Yield the rows of an array, of each page that wraps one, or of a run of objects."""
        if not (array := self._array()):
            while self._next_mark():
                yield self._row()
        while array:
            self._at = array.end()
            yield from self._items()
            if array[1]:
                self._end_page()
            if not self._next_mark():
                return
            if not (array[1] and (array := self._array())):
                raise self._fault("there is more after the array's end", self._count)

    def _array(self) -> re.Match[str] | None:
        if len(self._text) - self._at < _OPENING_BYTES:
            self._more()
        return _ARRAY.match(self._text, self._at)

    def _items(self) -> Iterator[dict[str, Any]]:
        if self._next_mark() != "]":
            yield self._row()
            while self._passes(","):
                yield self._row()
        if not self._passes("]"):
            raise self._fault("it should be followed by a comma or ]", self._count)

    def _end_page(self) -> None:
        """Pass over the keys after a page's rows, such as its link to the next."""
        while self._passes(","):
            key = self._value()
            if self._passes(":") and isinstance(self._value(), list) and key in _ROW_KEYS:
                raise self._fault(f'there are more rows after it, under "{key}"', self._count)
        if not self._passes("}"):
            raise self._fault("the object around it does not end", self._count)

    def _passes(self, mark: str) -> bool:
        if self._next_mark() != mark:
            return False
        self._at += 1
        return True

    def _row(self) -> dict[str, Any]:
        self._count += 1
        if (row := _as_object(self._value())) is None:
            raise self._fault("it is neither an object nor a list", self._count)
        return row

    def _value(self) -> object:
        while True:
            self._next_mark()
            if len(self._text) - self._at < _OPENING_BYTES:  # A number may go on.
                self._more()
            try:
                value, self._at = self._json.raw_decode(self._text, self._at)
            except (ValueError, RecursionError) as error:
                if len(self._text) - self._at > RECORD_BYTES or not self._more():
                    raise self._fault(getattr(error, "msg", str(error)), self._count) from error
            else:
                return value

    def _next_mark(self) -> str:
        """Move to the next character that is not white space, and return it."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def _more(self) -> bool:
        data = self._stream.read(_TEXT_BYTES)
        self._read += len(data)
        self._text = self._text[self._at :] + self._decoder.decode(data, final=not data)
        self._at = 0
        return bool(data)

    def _fault(self, cause: str, row: int) -> DataError:
        return DataError(
            f"{self._name}, row {row:,} is not valid JSON: {cause}. "
            "Give an array of rows, or one row a line."
        )
