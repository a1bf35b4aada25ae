"""What a cell means: a number, a label or a missing value, however it is spelled."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Literal

import numpy as np

from sketchcore.errors import ReadOption
from sketchcore.tables.options import ReadOptions

Kind = Literal["number", "text", "time", "other"]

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
# Labels that differ only in these look the same, and are one.
_INVISIBLE = str.maketrans("\u00a0\u202f", "  ", "\0\u200b\ufeff")
_PLAIN = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.I | re.A)
_CURRENCY = re.compile(r"^([+-]?)[$€£¥]\s*|\s*[$€£¥]$")
_EITHER_MARK = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_WITH_UNIT = re.compile(r"[<>~]?[+-]?\d[\d.,]*\s?%|[<>~]\s?[\d.,]+")
_CODE = re.compile(r"0\d+")
_WHOLE = re.compile(r"([+-]?\d+)\.0+")
_TIME = re.compile(
    r"(\d{1,4}([-/.])\d{1,2}\2\d{1,4}|\d{1,2}[- ][a-z]{3,9}[- ]\d{2,4}|[a-z]{3,9} \d{1,2}, \d{4})"
    r"(,?[T ].*)?|\d{1,2}:\d{2}(:\d{2}(\.\d+)?)?( ?[ap]m)?",
    re.I,
)


def label_text(value: object) -> str | None:
    """Return the text of a group label, or None if it is missing. 1, 1.0 and "1" are one label."""
    if value is None:
        return None
    if isinstance(value, float | np.floating | Decimal):
        if np.isnan(float(value)):
            return None
        if float(value).is_integer():
            return str(int(value))
    text = str(float(value) if isinstance(value, Decimal) else value)
    text = unicodedata.normalize("NFC", text).translate(_INVISIBLE).strip()
    if text.lower() in _TRUTHS:
        return text.lower()
    whole = _WHOLE.fullmatch(text)
    return (whole[1] if whole else text) or None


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


def looks_numeric(text: str) -> bool:
    """Return whether a person would take this cell for a number."""
    if parse_number(text, ".") is not None or parse_number(text, ",") is not None:
        return True
    return bool(_WITH_UNIT.fullmatch(text.strip()))


def looks_like_time(text: str) -> bool:
    """Return whether this cell has the shape of a date or a time of day."""
    return bool(_TIME.fullmatch(text.strip()))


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

    @cached_property
    def missing_labels(self) -> frozenset[str]:
        usual = _USUAL_NA if self.options.usual_na and not self.typed else ()
        return _spellings(usual) | {"", *self.options.na}

    @cached_property
    def missing_numbers(self) -> frozenset[str]:
        usual = _USUAL_NA + _NUMERIC_NA if self.options.usual_na else ()
        return _spellings(usual) | {"", *self.options.na}

    @cached_property
    def sentinels(self) -> tuple[float, ...]:
        """The `na` values that are numbers: -200 also matches -200.0."""
        readings = (
            parse_number(text, "," if "," in text else ".") for text in self.options.na if text
        )
        return tuple(value for value in readings if value is not None)

    def number(self, text: str) -> float | None:
        """Return the cell's number, NaN if it is missing, or None if it is neither."""
        if text.strip() in self.missing_numbers:
            return np.nan
        return parse_number(text, self.decimal)

    def label(self, value: object) -> str | None:
        """Return the cell's label, or None if it is missing."""
        if self.decimal == "," and isinstance(value, str) and re.fullmatch(r"-?\d+,\d+", value):
            value = value.replace(",", ".")
        text = label_text(value)
        return None if text in self.missing_labels else text

    def is_blank(self, text: str) -> bool:
        """Return whether a cell says nothing of its column's kind: missing, or a mark like ?."""
        return text.strip() in self.missing_numbers or not any(map(str.isalnum, text))

    def kind(self, cells: Iterable[str]) -> Kind:
        """Judge a column of text by its majority, so that a stray word is an error, not a kind."""
        filled = [cell.strip() for cell in cells if not self.is_blank(cell)]
        if not filled:
            return "other"
        if 2 * sum(map(looks_numeric, filled)) >= len(filled):
            # Leading zeros on five or more digits mark codes, such as postcodes.
            codes = any(len(cell) >= 5 and _CODE.fullmatch(cell) for cell in filled)
            return "text" if codes else "number"
        return "time" if 2 * sum(map(looks_like_time, filled)) > len(filled) else "text"
