"""Dates and times as people write them in text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.errors import DataError, ReadOption

ISO = "ISO8601"
# Years 1678 to 2261, which every pandas release can hold.
LARGEST_SECONDS = 9.2e9
_YEARS = ("%Y", "%y")
ORDERS = {
    "day-first": [f"%d{mark}%m{mark}{year}" for year in _YEARS for mark in "/-."],
    "month-first": [f"%m{mark}%d{mark}{year}" for year in _YEARS for mark in "/-"],
}
_SPELLED = ["%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%B %d, %Y", "%b %d %Y"]
_CLOCKS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p", " %H.%M.%S"]
_DAY_END = r"(?<=[ T])24(?=[:.]00?(?:[:.]00?(?:\.0+)?)?(?![\d:.]))"
_OFFSET = r"(?i):\d\d(?:\.\d+)?\s?(?:Z|[+-]\d\d(?::?\d\d)?)$"
_TIME = re.compile(
    r"(\d{1,4}([-/.])\d{1,2}\2\d{1,4}|\d{1,2}[- ][a-z]{3,9}[- ]\d{2,4}|[a-z]{3,9} \d{1,2}, \d{4})"
    r"(,?[T ].*)?|\d{1,2}:\d{2}(:\d{2}(\.\d+)?)?( ?[ap]m)?",
    re.I,
)


def looks_like_time(text: str) -> bool:
    """Return whether this cell has the shape of a date or a time of day."""
    return bool(_TIME.fullmatch(text.strip()))


def as_seconds(moments: Any) -> Floats:
    whole = moments.tz_localize(None).to_numpy().astype("datetime64[s]")
    return np.where(np.isnat(whole), np.nan, whole.astype(np.int64))


def parse_times(texts: Sequence[str], style: str) -> tuple[Any, Any]:
    """Return the texts' seconds, NaN where one does not fit, and which are wall-clock times."""
    import pandas as pd

    index = pd.Index(texts, dtype=object).str.replace(r"\s?(UTC|GMT)$", "Z", regex=True)
    ends_day = np.asarray(index.str.contains(_DAY_END), bool)  # 24:00 is the next midnight.
    index = index.str.replace(_DAY_END, "00", regex=True)
    seconds = np.full(len(index), np.nan)
    is_wall = ~np.asarray(index.str.contains(_OFFSET), bool) & ("%z" not in style)
    patterns = [style]
    if style != ISO and "%H" not in style and "%I" not in style:
        patterns = [style + clock for clock in _CLOCKS] + [f"{style} %H:%M:%S%z"]
    for pattern in patterns:
        # Apart, because pandas may carry one text's offset over to the next that has none.
        for chosen in (is_wall & np.isnan(seconds), ~is_wall & np.isnan(seconds)):
            try:
                moments = pd.to_datetime(index[chosen], format=pattern, utc=True, errors="coerce")
            except Exception as error:  # A bad pattern fails in `re` as well as in pandas.
                raise DataError(f"{style!r} is not a valid time format: {error}.") from error
            seconds[chosen] = as_seconds(moments)
    return seconds + 86_400 * ends_day, is_wall


def text_styles(texts: Sequence[str], time_format: str | None) -> list[str]:
    """Return the styles that fit the most texts: two if day and month could be either way."""

    def fit(style: str) -> int:
        return int(np.count_nonzero(np.abs(parse_times(texts, style)[0]) < LARGEST_SECONDS))

    if not texts or 2 * fit(ISO) > len(texts):
        return [ISO] if texts else []
    ordered = ORDERS.get(time_format or "") or [s for o in ORDERS.values() for s in o]
    fits = {style: fit(style) for style in (*ordered, *_SPELLED)}
    best = [style for style, count in fits.items() if count == max(fits.values()) > 0]
    return best[:1] if set(best) <= set(_SPELLED) else best  # May is both short and long.


def two_ways_error(where: str, shown: str) -> DataError:
    return DataError(
        f'{where} holds "{shown[:40]}", which can be read in two ways. Pass ',
        ReadOption("time_format", "day-first"),
        " or ",
        ReadOption("time_format", "month-first"),
        ".",
    )


def moments_of(texts: Sequence[str], time_format: str | None, where: str) -> dict[str, datetime]:
    """Return the moment that each text names, leaving out those that name none."""
    is_pattern = "%" in (time_format or "")
    texts = [text for text in texts if is_pattern or looks_like_time(text)]
    if not texts:
        return {}
    styles = [str(time_format)] if is_pattern else text_styles(texts[:500], time_format)
    if len(styles) > 1:
        raise two_ways_error(where, texts[0])
    seconds, is_wall = parse_times(texts, styles[0] if styles else ISO)
    return {
        text: datetime(1970, 1, 1, tzinfo=None if wall else UTC) + timedelta(seconds=second)
        for text, second, wall in zip(texts, seconds, is_wall, strict=True)
        if abs(second) < LARGEST_SECONDS
    }
