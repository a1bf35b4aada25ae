"""What `describe` and `query` share: their options, and how they report."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable

from pydantic import Field

from sketchcore.errors import SketchWarning
from sketchcore.records import Record

MAX_SQL_LENGTH = 10_000


class QuestionOptions(Record):
    min_rows: int = Field(default=1, ge=1)
    by: list[str] = Field(default=[], max_length=4)
    seed: int = Field(default=0, ge=0, lt=2**32)


def finite(number: float) -> float | None:
    """Return a figure as JSON can hold it."""
    return float(number) if math.isfinite(number) else None


def warn_of(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, SketchWarning, stacklevel=3)
