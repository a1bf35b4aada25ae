"""Labels: the values of a category as text, with one spelling for each value of its type."""

from __future__ import annotations

import re
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal

import numpy as np
import pyarrow as pa

from sketchcore.errors import DataError, ReadOption, SketchWarning
from sketchcore.tables.blocks import Labels, LabelType
from sketchcore.tables.dates import moments_of

Value = str | int | float | bool | date | datetime | time

# Text that differs only in these looks the same.
_INVISIBLE = str.maketrans("\u00a0\u202f", "  ", "\0\u200b\ufeff")
_TRUTHS = {"true": True, "false": False, "1": True, "0": False}
_WHOLE = re.compile(r"([+-]?\d{1,40})(\.0*)?", re.A)
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?", re.I | re.A)
_CODE = re.compile(r"\+|-?0\d")
_CLOCK = re.compile(r"\d\d?:\d\d(:\d\d(\.\d+)?)?", re.A)
_ARROW_TYPES = {
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
}


def tidied(text: str) -> str:
    """Return a cell's text without what a person cannot see in it."""
    return unicodedata.normalize("NFC", text).translate(_INVISIBLE).strip()


def spelled(value: object) -> str:
    """Return a value's label."""
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating | Decimal):
        return str(int(value)) if np.isfinite(float(value)) and not value % 1 else str(float(value))
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC)
    return str(value)


def label_text(value: object) -> str | None:
    """Return the label of a value of no known type, or None. 1, 1.0 and "1" are one label."""
    if value is None or (isinstance(value, float | np.floating | Decimal) and value != value):
        return None
    text = tidied(str(value) if isinstance(value, datetime) else spelled(value))
    if text.lower() in ("true", "false"):
        return text.lower()
    whole = _WHOLE.fullmatch(text)
    return (whole[1] if whole and whole[2] != "." else text) or None


def label_value(label: str, of_type: LabelType) -> Value | None:
    """Return the value that a label spells, or None if it is not of that type."""
    if of_type == "text":
        return label
    label = label.strip()
    if of_type == "boolean":
        return _TRUTHS.get(label.lower().removesuffix(".0"))
    if of_type in ("integer", "number"):
        if whole := _WHOLE.fullmatch(label):
            return int(whole[1])
        return float(label) if _NUMBER.fullmatch(label) else None
    with suppress(ValueError, OverflowError):
        if of_type == "time":
            return time.fromisoformat(label.zfill(len(label) + (label[1:2] == ":")))
        moment = datetime.fromisoformat(label)
        is_day = of_type == "date" and moment.time() == time() and not moment.tzinfo
        return moment.date() if is_day else moment
    return None


def type_of_arrow(dtype: pa.DataType) -> LabelType:
    tests: dict[LabelType, bool] = {
        "integer": pa.types.is_integer(dtype),
        "number": pa.types.is_floating(dtype) or pa.types.is_decimal(dtype),
        "boolean": pa.types.is_boolean(dtype),
        "date": pa.types.is_date(dtype),
        "timestamp": pa.types.is_timestamp(dtype),
        "time": pa.types.is_time(dtype),
    }
    return next((name for name in tests if tests[name]), "text")


def type_of_texts(labels: Collection[str]) -> LabelType:
    """Return the type of labels that come with none: text, unless another keeps them all apart."""
    if not labels:
        return "text"
    if all(label.lower() in ("true", "false") for label in labels):
        return "boolean"
    if all(_NUMBER.fullmatch(label) and not _CODE.match(label) for label in labels):
        values = {label_value(label, "number") for label in labels}
        # Programs print 1 as 1.0 in a column that has a gap, but none prints it as 1.00 as well.
        if len(values) < len({label.removesuffix(".0") for label in labels}):
            return "text"
        return "integer" if all(isinstance(value, int) for value in values) else "number"
    if all(_CLOCK.fullmatch(label) and label_value(label, "time") for label in labels):
        return "time"
    days = [label_value(label, "date") if "-" in label else None for label in labels]
    if None in days or any("W" in label for label in labels):
        return "text"
    return "timestamp" if any(":" in label for label in labels) else "date"


def respelled(
    texts: Sequence[str], of_type: LabelType, time_format: str | None, where: str
) -> list[str]:
    """Return each text as its value is spelled. One that is not of the type stays as it is."""
    if of_type == "text":
        return list(texts)
    values = {text: label_value(text, of_type) for text in texts}
    if of_type in ("date", "timestamp"):
        others = [text for text in texts if values[text] is None]
        for text, moment in moments_of(others, time_format, where).items():
            values[text] = label_value(str(moment), of_type)
    return [text if values[text] is None else spelled(values[text]) for text in texts]


def relabelled(labels: Labels, names: Sequence[str | None]) -> Labels:
    """Give each label another name. Some may become one, and those named None become missing."""
    places = {name: at for at, name in enumerate(n for n in dict.fromkeys(names) if n is not None)}
    if len(places) == len(names):
        return Labels(labels.codes.astype(np.int32, copy=False), tuple(places), labels.type)
    codes = np.array([*(-1 if name is None else places[name] for name in names), -1], np.int32)
    return Labels(codes[labels.codes], tuple(places), labels.type)


def typed(labels: Labels, time_format: str | None, where: str) -> Labels:
    """Settle the type of labels that were read as text, and spell them as that type does."""
    names, of_type = labels.names, labels.type or type_of_texts(labels.names)
    if labels.type is None and of_type == "text":
        moments = moments_of(names, time_format, where)
        if names and len(moments) == len(names):
            of_type = "timestamp" if any(":" in name for name in names) else "date"
    known = Labels(labels.codes, names, of_type)
    return relabelled(known, respelled(names, of_type, time_format, where))


def typed_array(labels: Sequence[str | None], of_type: LabelType | None) -> pa.Array:
    """Return labels as values of their type, or as text if one is no such value."""
    values = {
        label: label_value(label, of_type or "text") for label in set(labels) if label is not None
    }
    if of_type not in (None, "text") and None not in values.values():
        with suppress(pa.ArrowException, OverflowError):
            cells = [None if label is None else values[label] for label in labels]
            return pa.array(cells, _ARROW_TYPES.get(of_type or ""))
    return pa.array(labels, pa.string())


def require_plain_na(labels: Iterable[str], where: str) -> None:
    """Refuse to take NA for a missing value among codes that look like it, such as EU and AS."""
    others = set(labels) - {"NA"}
    alike = sorted(each for each in others if re.fullmatch("[A-Z]{2}", each))
    if 2 * len(alike) > len(others):
        raise DataError(
            f'{where} holds "NA" among codes such as "{alike[0]}". If it is one of them, pass ',
            ReadOption("not_na", "NA"),
            "; if it marks a missing value, pass ",
            ReadOption("na", "NA"),
            ".",
        )


def warn_of_lookalikes(table: str, column: str, labels: Iterable[str]) -> None:
    """Warn of two labels that differ only in letter case, width, spacing or a full stop."""
    seen: dict[str, str] = {}
    for label in labels:
        folded = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
        # Single letters, such as grades or alleles, often differ by case on purpose.
        if len(folded) > 1 and seen.setdefault(folded, label) != label:
            warnings.warn(
                f'{table}: "{seen[folded]}" and "{label}" are different labels in "{column}". '
                "If they mean the same, spell them alike.",
                SketchWarning,
                stacklevel=4,
            )
            return
