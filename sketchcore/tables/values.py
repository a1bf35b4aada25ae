"""What a cell means: a number, a label or a missing value, however it is spelled.

Single cells come first, then whole Arrow columns.
"""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchcore.arrays import Floats, Integers, as_printed
from sketchcore.errors import DataError, MessagePart, Option, ReadOption
from sketchcore.tables.blocks import Block, ColumnSelection, Expected, Labels, Place
from sketchcore.tables.calendar import TimeForm
from sketchcore.tables.dates import looks_like_time
from sketchcore.tables.labels import (
    label_text,
    relabelled,
    require_plain_na,
    respelled,
    spelled,
    tidied,
    type_of_arrow,
)
from sketchcore.tables.options import ReadOptions
from sketchcore.tables.sentinels import refuse_sentinels

Kind = Literal["number", "digits", "text", "time", "blank", "records", "other"]
"""A blank column has no value in its first rows, and one of records holds lists of objects.

Digits are numbers in a column whose type is text. A table lists them as numbers.
"""

# Work on so many values stays in the cache, and in memory that the allocator keeps.
_PRINTED_ROWS = 4000

CHOOSE_DECIMAL = (
    "Pass ",
    ReadOption("decimal", "."),
    " or ",
    ReadOption("decimal", ","),
    " to name the decimal mark.",
)

_USUAL_NA = ("NA", "N/A", "NaN", "-NaN", "Null", "#N/A", "#NA", "<NA>", "NaT", "\\N")
# These are missing among numbers, but are fair names for a category.
_NUMERIC_NA = ("None", "n.a.", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NULL!", "#NAME?")
_TRUTHS = {"true": 1.0, "false": 0.0}
_SPACES = " \u00a0\u202f\u2009'’"
_PLAIN = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.I | re.A)
_CURRENCY = re.compile(r"^([+-]?)[$€£¥]\s*|\s*[$€£¥]$")
_EITHER_MARK = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_WITH_UNIT = re.compile(r"[<>~]?[+-]?\d[\d.,]*\s?%|[<>~]\s?[\d.,]+")
_AMOUNT = re.compile(r"([<>~] ?|[^\d\s]+ )?[+-]?\d[\d.,]*( ?[^\d\s]{1,6})?")
_CODE = re.compile(r"0\d+")

KIND_ROWS = 200
_FITS_FLOAT32 = {pa.float32(), pa.float16(), pa.bool_(), pa.int8(), pa.uint8(), pa.int16()}


def _spellings(words: Iterable[str]) -> frozenset[str]:
    return frozenset(form for word in words for form in (word, word.lower(), word.upper()))


def _grouped(decimal: str) -> re.Pattern[str]:
    marks = _SPACES + ("," if decimal == "." else ".")
    return re.compile(rf"[+-]?[1-9]\d{{0,2}}(([{marks}])(\d{{2,3}}\2)*)\d{{3}}(\{decimal}\d*)?")


_GROUPED = {mark: _grouped(mark) for mark in ".,"}


def _bare(text: str) -> str:
    """Strip what a spreadsheet's number formats put around the digits."""
    text = text.strip().replace("\u2212", "-")
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-") and text[0].isdigit():
        text = "-" + text[:-1]
    return _CURRENCY.sub(r"\1", text, count=1)


def parse_number(text: str, decimal: str | None) -> float | None:
    """Return the number that `text` spells, if any. With no known mark, commas are refused."""
    if decimal != "," and _PLAIN.fullmatch(text):
        return float(text)
    text = _bare(text)
    if text.lower() in _TRUTHS:
        return _TRUTHS[text.lower()]
    if decimal is None and "," in text:
        return None
    if grouped := _GROUPED[decimal or "."].fullmatch(text):
        text = text.replace(grouped[2], "")
    if decimal == ",":
        if "." in text:
            return None
        text = text.replace(",", ".")
    return float(text) if _PLAIN.fullmatch(text) else None


def numbers_among(texts: Iterable[str]) -> tuple[float, ...]:
    """Return the numbers that some of an option's values spell."""
    readings = (parse_number(text, "," if "," in text else ".") for text in texts if text)
    values = [value for value in readings if value is not None]
    # -9.99 is another number once it has been stored in 32 bits.
    return (*values, *(float(np.float32(value)) for value in values if value % 1 > 0))


def looks_numeric(text: str) -> bool:
    """Return whether a person would take this cell for a number."""
    if parse_number(text, ".") is not None or parse_number(text, ",") is not None:
        return True
    return bool(_WITH_UNIT.fullmatch(text.strip()))


def either_mark(text: str) -> bool:
    """Return whether this cell, such as 1,234, is a different number under each decimal mark."""
    return bool(_EITHER_MARK.fullmatch(_bare(text)))


def evident_decimal(cells: Iterable[str]) -> str | None:
    """Return the decimal mark shown by most of the cells that can be read in only one way."""
    votes: Counter[str] = Counter()
    for cell in cells:
        if "," in cell or "." in cell:
            marks = [mark for mark in ".," if parse_number(cell, mark) is not None]
            votes.update(marks if len(marks) == 1 else ())
    return votes.most_common(1)[0][0] if votes else None


@dataclass(frozen=True)
class ValueParser:
    """How one source writes its values. A `typed` source has nulls, so "NA" there is a label."""

    options: ReadOptions
    decimal: str | None
    typed: bool = True
    in_memory: bool = False  # Its values have been read already, so none is taken for a marker.
    is_json: bool = False
    file_keys: Callable[[], Collection[str]] = frozenset  # Scans a JSON file for its keys.

    @cached_property
    def missing_labels(self) -> frozenset[str]:
        usual = _USUAL_NA if self.options.usual_na and not self.typed else ()
        return (_spellings(usual) - {*self.options.not_na}) | {"", *self.options.na}

    @cached_property
    def missing_numbers(self) -> frozenset[str]:
        usual = _USUAL_NA + _NUMERIC_NA if self.options.usual_na else ()
        return (_spellings(usual) - {*self.options.not_na}) | {"", *self.options.na}

    @cached_property
    def sentinels(self) -> tuple[float, ...]:
        """The `na` values that are numbers: -200 also matches -200.0."""
        return numbers_among(self.options.na)

    def number(self, text: str) -> float | None:
        """Return the cell's number, NaN if it is missing, or None if it is neither."""
        if text.strip() in self.missing_numbers:
            return np.nan
        return parse_number(text, self.decimal)

    def label(self, value: object, expected: Expected) -> str | None:
        """Return the cell's label, or None if it is missing."""
        if self.decimal == "," and isinstance(value, str) and re.fullmatch(r"-?\d+,\d+", value):
            value = value.replace(",", ".")
        plain = label_text(value)
        if plain is None:
            is_label = self.typed and expected.label_type == "text" and isinstance(value, str)
            return str(value) if is_label and "" not in self.options.na else None
        if plain in self.missing_labels and (
            plain in self.options.na or plain not in expected.levels
        ):
            return None
        if expected.label_type is None:
            return plain
        text = spelled(value)
        if self.typed and not self.is_json:
            return text
        tidy = tidied(text)  # People edit text files, and cannot see what this takes out.
        return text if tidy != text and text in expected.levels else tidy

    def is_blank(self, text: str) -> bool:
        """Return whether a cell says nothing of its column's kind: missing, or a mark like ?."""
        return text.strip() in self.missing_numbers or not any(map(str.isalnum, text))

    def kind(self, cells: Iterable[str]) -> Kind:
        """Judge a column of text by its majority, so that a stray word is an error, not a kind."""
        filled = list(
            islice((cell.strip() for cell in cells if not self.is_blank(cell)), KIND_ROWS)
        )
        if not filled:
            return "blank"
        if 2 * sum(map(looks_numeric, filled)) >= len(filled):
            # Leading zeros on five or more digits mark codes, such as postcodes.
            codes = any(len(cell) >= 5 and _CODE.fullmatch(cell) for cell in filled)
            return "text" if codes else "number"
        return "time" if 2 * sum(map(looks_like_time, filled)) > len(filled) else "text"


def is_text(dtype: pa.DataType) -> bool:
    """Return whether this is one of Arrow's string types."""
    return dtype in (pa.string(), pa.large_string())


def is_numeric(dtype: pa.DataType) -> bool:
    """Return whether values of this type are numbers as they stand."""
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(test(dtype) for test in tests)


def kind_of(column: pa.Array | pa.ChunkedArray, parser: ValueParser) -> Kind:
    """Return a column's kind, from its type or, for strings, from the values given."""
    if is_numeric(column.type):
        return "number"
    if is_text(column.type):
        kind = parser.kind(filter(None, column.to_pylist()))
        return "digits" if kind == "number" and parser.typed else kind
    if pa.types.is_null(column.type):
        return "blank"
    if pa.types.is_dictionary(column.type):
        return "text"
    if pa.types.is_struct(getattr(column.type, "value_type", pa.null())):
        return "records"
    return "time" if pa.types.is_temporal(column.type) else "other"


def to_block(
    columns: Mapping[str, pa.Array],
    rows: int,
    selection: ColumnSelection,
    parser: ValueParser,
    place: Place,
) -> Block:
    """Convert columns, keyed by their requested names, with one copy of each number."""
    narrow = all(columns[name].type in _FITS_FLOAT32 for name in selection.numbers)
    numbers = np.empty((rows, len(selection.numbers)), np.float32 if narrow else np.float64, "F")
    for index, name in enumerate(selection.numbers):
        if form := selection.expects(name).time:
            numbers[:, index] = _to_seconds(columns[name], name, parser, place, form)
        elif _is_whole(columns[name]) and not parser.sentinels:
            numbers[:, index] = values_of(columns[name], 0)
        else:
            numbers[:, index] = to_numbers(columns[name], name, parser, place)
    singles = [columns[name].type == pa.float32() for name in selection.numbers]
    return Block(
        as_expected(numbers, singles, selection, parser, place),
        {
            name: to_labels(columns[name], name, parser, place, selection.expects(name))
            for name in selection.labels
        },
        {name: columns[name] for name in selection.raw},
        place,
        singles,
    )


def _is_whole(column: pa.Array) -> bool:
    return pa.types.is_signed_integer(column.type) and not column.null_count


def _to_seconds(
    column: pa.Array, name: str, parser: ValueParser, place: Place, form: TimeForm
) -> Floats:
    def where(row: int) -> str:
        return f'{place(row)}: column "{name}"'

    options = parser.options
    strict = where if options.malformed == "error" else None
    return form.read(column, options.time_format, parser.missing_numbers, strict)


def as_expected(
    numbers: Floats,
    singles: Sequence[bool],
    selection: ColumnSelection,
    parser: ValueParser,
    place: Place,
) -> Floats:
    """Hold numbers against what is known of their columns. `singles` says which were float32."""
    allowed = numbers_among(parser.options.not_na)
    for at, name in enumerate(selection.numbers if selection.expected else ()):
        if (usual := selection.expects(name).usual) and not parser.in_memory:
            refuse_sentinels(numbers[:, at], usual, allowed, name, place)
    return printed(numbers, singles, selection)


def printed(numbers: Floats, singles: Sequence[bool], selection: ColumnSelection) -> Floats:
    """Return the numbers, with the `singles` as decimals where that is expected."""
    given = numbers
    for at in (at for at, is_single in enumerate(singles) if is_single):
        if selection.expects(selection.numbers[at]).as_printed:
            numbers = numbers.astype(np.float64, order="F") if numbers is given else numbers
            for start in range(0, len(numbers), _PRINTED_ROWS):
                piece = numbers[start : start + _PRINTED_ROWS, at]
                piece[:] = as_printed(piece)
    return numbers


def without_sentinels(numbers: Floats, parser: ValueParser) -> Floats:
    """Return the numbers with NaN in place of each `na` value."""
    for sentinel in parser.sentinels:
        numbers = np.where(numbers == sentinel, np.nan, numbers)
    return numbers


def to_numbers(column: pa.Array, name: str, parser: ValueParser, place: Place) -> Floats:
    """Return a column's values, with NaN where one is missing."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if is_text(column.type):
        return without_sentinels(_parse(column, name, parser, place), parser)
    if not is_numeric(column.type) and column.null_count < len(column):
        raise DataError(
            f'{place(0)}: column "{name}" holds {str(column.type)[:60]} values, not numbers. '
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
    return without_sentinels(values_of(column, np.nan), parser)


def values_of(column: pa.Array, missing: float) -> Any:
    """View a primitive column in NumPy. Arrow's own `to_numpy` imports pandas, which is slow."""
    kind = "f" if pa.types.is_floating(column.type) else "i"
    validity, data = column.buffers()
    end = column.offset + len(column)
    values = np.frombuffer(data or b"", f"{kind}{column.type.byte_width}", end)[column.offset :]
    if not column.null_count:
        return values
    valid = np.unpackbits(np.frombuffer(validity, np.uint8), count=end, bitorder="little")
    return np.where(valid[column.offset :].view(bool), values, missing)


def _parse(column: pa.Array, name: str, parser: ValueParser, place: Place) -> Floats:
    column = column.cast(pa.large_string())
    # Arrow converts a whole column at once if the missing values are all that is odd about it.
    plain = pc.utf8_trim_whitespace(column)
    absent = pc.is_in(plain, pa.array(list(parser.missing_numbers), plain.type))
    plain = pc.if_else(absent, pa.nulls(len(plain), plain.type), plain)
    if parser.decimal == ",":  # A point there groups thousands, and must not parse.
        plain = pc.replace_substring(pc.replace_substring(column, ".", "?"), ",", ".")
    with suppress(pa.ArrowInvalid):
        return np.asarray(values_of(plain.cast(pa.float64()), np.nan))
    encoded = pc.dictionary_encode(column)
    cells = encoded.dictionary.to_pylist()
    codes = values_of(encoded.indices, -1)
    readings = [parser.number(cell) for cell in cells]
    if parser.options.malformed == "error" and None in readings:
        code = readings.index(None)
        where = place(int(np.argmax(codes == code)))
        raise DataError(f'{where}: column "{name}" ', *_fault(cells[code], parser.decimal))
    return np.asarray(np.array([*readings, None], np.float64)[codes])


def _fault(cell: str, decimal: str | None) -> tuple[MessagePart, ...]:
    shown = " ".join(cell.split())[:60]
    if either_mark(cell):
        return f'holds "{shown}", which can be read in two ways. ', *CHOOSE_DECIMAL
    if marks := [mark for mark in ".," if parse_number(cell, mark) is not None]:
        cause = f'holds "{shown}", whose decimal mark is not the one expected. '
        if decimal:
            return (f'{cause}Use "{decimal}" throughout.',)
        return cause, "If all numbers are written so, pass ", ReadOption("decimal", marks[0]), "."
    cause = f'holds "{shown}", which is not a number. '
    if _AMOUNT.fullmatch(unicodedata.normalize("NFKC", shown)):  # To call it missing would lose it.
        return (f"{cause}Write the number alone, in plain digits, or leave the column out.",)
    return (
        f"{cause}If it marks a missing value, pass ",
        ReadOption("na", shown if shown == cell.strip() else None),
        "; if the column is text, leave it out or name it in ",
        Option("categories"),
        ".",
    )


def _many_labels(
    labels: Labels, distinct: pa.Array, parser: ValueParser, expected: Expected
) -> Labels:
    """Name the labels a whole column at a time."""
    if pa.types.is_floating(distinct.type):
        with suppress(pa.ArrowInvalid):  # Whole numbers with a gap among them come as floats.
            distinct = pc.if_else(pc.is_nan(distinct), None, distinct).cast(pa.int64())
    texts, missing = distinct.cast(pa.string()), set(parser.missing_labels)
    if not parser.typed:
        texts = pc.utf8_trim_whitespace(texts)
    elif "" not in parser.options.na:
        missing.remove("")
    if expected.label_type == "integer" and is_text(distinct.type):
        texts = pc.replace_substring_regex(texts, r"\.0+$", "")
    is_missing = pc.is_in(texts, pa.array(list(missing), pa.string()))
    encoded = pc.dictionary_encode(pc.if_else(is_missing, None, texts))
    codes = np.append(values_of(encoded.indices, -1), -1).astype(np.int32)[labels.codes]
    return Labels(codes, tuple(encoded.dictionary.to_pylist()), labels.type)


def _coded(column: pa.Array) -> tuple[Integers, pa.Array]:
    """Return each row's place among the values that occur, or -1, and those values."""
    if not pa.types.is_dictionary(column.type):
        encoded = pc.dictionary_encode(column)
        return values_of(encoded.indices, -1), encoded.dictionary
    codes = values_of(column.indices.cast(pa.int32()), -1)
    occurs = np.zeros(len(column.dictionary) + 1, bool)
    occurs[codes] = True
    if (occurs := occurs[:-1]).all():
        return codes, column.dictionary
    bits = pa.py_buffer(np.packbits(occurs, bitorder="little"))  # `pa.array` would import pandas.
    mask = pa.Array.from_buffers(pa.bool_(), len(occurs), [None, bits])
    places = np.append(occurs.cumsum() - 1, -1).astype(np.int32)
    return places.take(codes), column.dictionary.filter(mask)


def to_labels(
    column: pa.Array, name: str, parser: ValueParser, place: Place, expected: Expected
) -> Labels:
    """Return a column as labels. Only those that occur are named."""
    if pa.types.is_nested(column.type):
        raise DataError(f'{place(0)}: column "{name}" holds {column.type} values, not labels.')
    if column.null_count == len(column):
        return Labels(np.full(len(column), -1, np.int32), ())
    codes, distinct = _coded(column)
    if distinct.type == pa.float32():
        distinct = distinct.cast(pa.string()).cast(pa.float64())  # 0.1, not 0.10000000149
    own_type = type_of_arrow(distinct.type) if parser.typed else None
    labels = Labels(codes, (), own_type)
    if expected.many and not pa.types.is_binary(distinct.type):
        return _many_labels(labels, distinct, parser, expected)
    values = [_decoded(each) if isinstance(each, bytes) else each for each in distinct.to_pylist()]
    texts = [parser.label(value, expected) for value in values]
    if not parser.typed and "NA" in values and "NA" not in (*texts, *parser.options.na):
        where = place(int(np.argmax(labels.codes == values.index("NA"))))
        require_plain_na([*filter(None, texts), *expected.levels], f'{where}: column "{name}"')
    labels = relabelled(labels, texts)
    if expected.label_type in (None, "text"):
        return labels
    where = f'{place(0)} or soon after: column "{name}"'
    names = respelled(labels.names, expected.label_type, parser.options.time_format, where)
    return relabelled(labels, names)


def _decoded(value: bytes) -> str:
    """Return bytes as the text that they are, or else in hexadecimal, which keeps them apart."""
    text = value.decode(errors="surrogateescape")
    return text if text.isprintable() else f"\\x{value.hex()}"
