"""Numbers such as -999, which may stand for a missing value. Only the user can say if they do."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Sequence

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.errors import DataError, ReadOption

_ROUND = re.compile(r"-?(9{3,}(\.9+)?|99\.9+)|-(9\.9+|9|99|[1-9]00+)")
_FEWEST_REPEATS = 3
_TAIL_VALUES = 10
# An exponential tail leaves a gap of this many of its own scales once in 22,000 times.
_TAIL_SCALES = 10
_GAP_SHARE = 0.5


def refuse_sentinels(
    values: Floats,
    usual: Sequence[float],
    allowed: Collection[float],
    name: str,
    place: Callable[[int], str],
) -> None:
    """Raise if the lowest or highest value looks like a marker, and lies apart from the rest.

    `usual` is more values of the column, in order, such as a pilot's quantiles.
    """
    if not len(values):
        return
    for sign, end in ((-1, np.fmin.reduce(values)), (1, np.fmax.reduce(values))):
        is_usual = len(usual) and usual[0] <= end <= usual[-1]
        if is_usual or not np.isfinite(end) or end in allowed:
            continue
        with np.errstate(over="ignore"):
            shortest = np.float32(end) if end % 1 and np.float32(end) == end else end
        text = np.format_float_positional(shortest, trim="-")
        is_round = bool(_ROUND.fullmatch(text))
        if not is_round and not (end < 0 and not end % 1):
            continue
        rest = np.union1d(values[np.isfinite(values) & (values != end)], usual)
        is_only_negative = end < 0 and not (rest < 0).any()
        repeats = np.count_nonzero(values == end) >= _FEWEST_REPEATS
        if len(rest) < 2 or not (is_round or (is_only_negative and repeats)):
            continue
        inward = np.sort(-sign * rest.astype(np.float64))
        gap, tail = inward[0] + sign * float(end), inward[: _TAIL_VALUES + 1]
        # A few values say little about a tail, so the gap must be wider.
        reach = _TAIL_SCALES * np.mean(tail[-1] - tail[:-1]) * _TAIL_VALUES / len(tail)
        if is_only_negative:
            is_apart = (is_round and end <= -99) or gap > 3 * np.median(np.diff(inward)) + 1e-9
            is_apart = is_apart and (is_round or len(rest) >= _TAIL_VALUES)
        else:
            is_apart = gap > max(reach, _GAP_SHARE * np.ptp(rest))
        if is_apart:
            raise DataError(
                f'{place(int(np.argmax(values == end)))}: column "{name}" holds {text}, which '
                "lies apart from its other values. If it marks a missing value, pass ",
                ReadOption("na", text),
                "; if it is a real value, pass ",
                ReadOption("not_na", text),
                ".",
            )
