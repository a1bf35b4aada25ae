"""Arrow columns into blocks of numbers and labels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchcore.arrays import Floats
from sketchcore.errors import DataError, MessagePart, Option, ReadOption
from sketchcore.tables.blocks import Block, ColumnSelection, Labels
from sketchcore.tables.cells import CHOOSE_DECIMAL, Kind, ValueParser, either_mark, looks_numeric

Place = Callable[[int], str]
"""Names a row of a block for a message, such as "march.csv, line 12"."""

KIND_ROWS = 200
_BLOCK_CELLS = 1 << 21
_FITS_FLOAT32 = {pa.float32(), pa.float16(), pa.bool_(), pa.int8(), pa.uint8(), pa.int16()}


def block_rows(width: int) -> int:
    """Return the rows per block: enough to spread a call's overhead, few enough to stay small."""
    return min(1 << 16, max(1 << 10, _BLOCK_CELLS // max(width, 1)))


def is_text(held: pa.DataType) -> bool:
    """Return whether this is one of Arrow's string types."""
    return held in (pa.string(), pa.large_string(), pa.string_view())


def is_numeric(held: pa.DataType) -> bool:
    """Return whether values of this type are numbers as they stand."""
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(held) for test in tests)


def kind_of(column: pa.Array | pa.ChunkedArray, spelling: ValueParser) -> Kind:
    """Return a column's kind, from its type or, for strings, from its first values."""
    if is_numeric(column.type):
        return "number"
    if is_text(column.type):
        return spelling.kind(filter(None, column.slice(0, KIND_ROWS).to_pylist()))
    if pa.types.is_dictionary(column.type):
        return "text"
    return "time" if pa.types.is_temporal(column.type) else "other"


def array_of(values: Sequence[Any]) -> pa.Array:
    """Return Python values as one column; those of mixed types become text."""
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array([None if value is None else str(value) for value in values], pa.string())


def one_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a column in one piece, copying only if it is in several."""
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def to_block(
    columns: Mapping[str, pa.Array],
    rows: int,
    request: ColumnSelection,
    spelling: ValueParser,
    place: Place,
) -> Block:
    """Convert columns, keyed by their requested names, with one copy of each number."""
    narrow = all(columns[name].type in _FITS_FLOAT32 for name in request.numbers)
    numbers = np.empty((rows, len(request.numbers)), np.float32 if narrow else np.float64, "F")
    for index, name in enumerate(request.numbers):
        numbers[:, index] = to_numbers(columns[name], name, spelling, place)
    return Block(
        numbers,
        {name: to_labels(columns[name], name, spelling, place) for name in request.labels},
        {name: columns[name] for name in request.raw},
    )


def without_sentinels(numbers: Floats, spelling: ValueParser) -> Floats:
    """Return the numbers with NaN in place of each `na` value."""
    for sentinel in spelling.sentinels:
        numbers = np.where(numbers == sentinel, np.nan, numbers)
    return numbers


def to_numbers(column: pa.Array, name: str, spelling: ValueParser, place: Place) -> Floats:
    """Return a column's values, with NaN where one is missing."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if is_text(column.type):
        return without_sentinels(_parse(column, name, spelling, place), spelling)
    if not is_numeric(column.type) and column.null_count < len(column):
        raise DataError(
            f'{place(0)}: column "{name}" holds {column.type} values, not numbers. '
            "Leave it out with ",
            Option("columns"),
            ".",
        )
    if column.null_count == len(column):
        return np.full(len(column), np.nan)
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.string())  # Arrow's direct cast does not round correctly.
    if column.type not in (pa.float32(), pa.float64()):
        column = column.cast(pa.float64(), safe=False)
    return without_sentinels(_values(column, np.nan), spelling)


def _values(column: pa.Array, missing: float) -> Any:
    """View a primitive column in NumPy. Arrow's own `to_numpy` imports pandas, which is slow."""
    sort = "f" if pa.types.is_floating(column.type) else "i"
    validity, data = column.buffers()
    end = column.offset + len(column)
    values = np.frombuffer(data or b"", f"{sort}{column.type.byte_width}", end)[column.offset :]
    if not column.null_count:
        return values
    valid = np.unpackbits(np.frombuffer(validity, np.uint8), count=end, bitorder="little")
    return np.where(valid[column.offset :], values, missing)


def _parse(column: pa.Array, name: str, spelling: ValueParser, place: Place) -> Floats:
    column = column.cast(pa.large_string())
    # Arrow converts a whole column at once if the missing values are all that is odd about it.
    plain = pc.utf8_trim_whitespace(column)
    absent = pc.is_in(plain, pa.array(list(spelling.missing_numbers), plain.type))
    plain = pc.if_else(absent, pa.nulls(len(plain), plain.type), plain)
    if spelling.decimal == ",":  # A point there groups thousands, and must not parse.
        plain = pc.replace_substring(pc.replace_substring(column, ".", "?"), ",", ".")
    with suppress(pa.ArrowInvalid):
        return np.asarray(_values(plain.cast(pa.float64()), np.nan))
    encoded = pc.dictionary_encode(column)
    cells = encoded.dictionary.to_pylist()
    codes = _values(encoded.indices, -1)
    readings = [spelling.number(cell) for cell in cells]
    if spelling.options.malformed == "error" and None in readings:
        code = readings.index(None)
        raise DataError(
            f'{place(int(np.argmax(codes == code)))}: column "{name}" ', *_fault(cells[code])
        )
    return np.asarray(np.array([*readings, None], np.float64)[codes])


def _fault(cell: str) -> tuple[MessagePart, ...]:
    shown = " ".join(cell.split())[:60]
    if either_mark(cell):
        return f'holds "{shown}", which can be read in two ways. ', *CHOOSE_DECIMAL
    if looks_numeric(cell) and cell.strip()[-1].isdigit() and cell.strip()[0] not in "<>~":
        return (
            f'holds "{shown}", whose decimal mark is not the one expected. '
            "Use one mark throughout, and name it with ",
            ReadOption("decimal"),
            ".",
        )
    return (
        f'holds "{shown}", which is not a number. If it marks a missing value, pass ',
        ReadOption("na", shown if shown == cell.strip() else None),
        "; if the column is text, leave it out or name it in ",
        Option("categories"),
        ".",
    )


def to_labels(column: pa.Array, name: str, spelling: ValueParser, place: Place) -> Labels:
    """Return a column as labels. Only those that occur are named."""
    if pa.types.is_nested(column.type):
        raise DataError(f'{place(0)}: column "{name}" holds {column.type} values, not labels.')
    if column.null_count == len(column):
        return Labels(np.full(len(column), -1, np.int32), ())
    if pa.types.is_dictionary(column.type):
        encoded = pc.dictionary_encode(column.indices)
        distinct = column.dictionary.take(encoded.dictionary)
    else:
        encoded = pc.dictionary_encode(column)
        distinct = encoded.dictionary
    if distinct.type == pa.float32():
        distinct = distinct.cast(pa.string()).cast(pa.float64())  # 0.1, not 0.10000000149
    elif pa.types.is_binary(distinct.type):
        distinct = distinct.cast(pa.string())
    texts = [spelling.label(value) for value in distinct.to_pylist()]
    names = {text: code for code, text in enumerate(t for t in dict.fromkeys(texts) if t)}
    recode = np.array([*(names[text] if text else -1 for text in texts), -1], np.int32)
    return Labels(recode[_values(encoded.indices, -1)], tuple(names))


def join_blocks(blocks: Sequence[Block], request: ColumnSelection) -> Block:
    """Return the rows of these blocks as one."""
    if not blocks:
        return Block(
            np.empty((0, len(request.numbers))),
            {name: Labels(np.empty(0, np.int32), ()) for name in request.labels},
            {name: pa.nulls(0) for name in request.raw},
        )
    return Block(
        np.concatenate([block.numbers for block in blocks]),
        {name: _join_labels([block.labels[name] for block in blocks]) for name in request.labels},
        {name: _join_raw([block.raw[name] for block in blocks]) for name in request.raw},
    )


def _join_labels(parts: Sequence[Labels]) -> Labels:
    names: dict[str, int] = {}
    codes = []
    for part in parts:
        recode = np.full(len(part.names) + 1, -1, np.int32)
        for code in np.unique(part.codes[part.codes >= 0]):
            recode[code] = names.setdefault(part.names[code], len(names))
        codes.append(recode[part.codes])
    return Labels(np.concatenate(codes), tuple(names))


def _join_raw(parts: Sequence[pa.Array]) -> pa.Array:
    if len({part.type for part in parts}) == 1:
        return pa.concat_arrays(parts)
    return array_of([value for part in parts for value in part.to_pylist()])
