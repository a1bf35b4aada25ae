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
_SCALES = 10
_GAP_SHARE = 0.5
_GAP_STEPS = 3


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
    for end in (np.fmin.reduce(values), np.fmax.reduce(values)):
        is_usual = len(usual) and usual[0] <= end <= usual[-1]
        if is_usual or not np.isfinite(end) or end in allowed:
            continue
        with np.errstate(over="ignore"):
            shortest = np.float32(end) if end % 1 and np.float32(end) == end else end
        text = np.format_float_positional(shortest, trim="-")
        is_round, is_marked = bool(_ROUND.fullmatch(text)), values == end
        is_repeated = end < 0 and not end % 1 and np.count_nonzero(is_marked) >= _FEWEST_REPEATS
        if not (is_round or is_repeated):
            continue
        rest = np.union1d(values[np.isfinite(values) & ~is_marked], usual).astype(np.float64)
        if len(rest) > 1 and _lies_apart(float(end), rest, is_round=is_round):
            raise DataError(
                f'{place(int(is_marked.argmax()))}: column "{name}" holds {text}, which lies '
                "apart from its other values. If it marks a missing value, pass ",
                ReadOption("na", text),
                "; if it is a real value, pass ",
                ReadOption("not_na", text),
                ".",
            )


def _lies_apart(end: float, rest: Floats, *, is_round: bool) -> bool:
    """Say whether a value is out of the reach of some others, which are distinct and ascending."""
    if end < 0 <= rest[0]:  # The only negative one.
        is_gap = rest[0] - end > _GAP_STEPS * np.median(np.diff(rest)) + 1e-9
        return bool((is_gap or end <= -99) if is_round else (is_gap and len(rest) >= _TAIL_VALUES))
    if end < rest[0]:
        end, rest = -end, -rest[::-1]
    tail = rest[-_TAIL_VALUES - 1 :]
    # A tail that falls as a power goes on as an exponential one does on the log scale.
    is_reached = tail[0] > 0 and end < 10 * tail[-1] and _gap(np.log(end), np.log(tail)) < _SCALES
    is_far = _gap(end, tail) > _SCALES and end - rest[-1] > _GAP_SHARE * np.ptp(rest)
    return bool(is_round and is_far and not is_reached)


def _gap(end: float, tail: Floats) -> float:
    """Return the gap beyond a tail, in units of its mean excess. A few values say less about it."""
    excess = np.mean(tail[1:] - tail[0]) * _TAIL_VALUES / len(tail)
    return float((end - tail[-1]) / excess) if excess else np.inf
