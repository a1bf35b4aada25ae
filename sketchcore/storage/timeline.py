"""Contributions in time order, and the few roll-ups that cover any range of them.

Halving a run at the highest bit in which its times differ makes a binary trie that depends only
on what is in it, so every process finds the same one. A run is rolled up where its length first
reaches a power of eight, which gives about eight children each and logarithmic covers.
"""

from __future__ import annotations

import hashlib
from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from operator import itemgetter

from sketchcore.storage.entries import Stored

Run = list[tuple[int, Stored]]

_FANOUT_BITS = 3
_TIE_BITS = 64
_EARLIEST = datetime.min.replace(tzinfo=UTC)
_place = itemgetter(0)


def _place_of(moment: datetime) -> int:
    return ((moment - _EARLIEST) // timedelta(microseconds=1)) << _TIE_BITS


def _placed(held: Stored) -> tuple[int, Stored]:
    # The random end of the blob's name breaks ties.
    return _place_of(held.start) | int(held.blob[-_TIE_BITS // 4 :], 16), held


class Timeline:
    def __init__(self) -> None:
        self._run: Run = []

    def __len__(self) -> int:
        return len(self._run)

    def add(self, held: Stored) -> None:
        insort(self._run, _placed(held), key=_place)

    def remove(self, held: Stored) -> None:
        del self._run[bisect_left(self._run, _placed(held)[0], key=_place)]

    def between(self, start: datetime | None = None, end: datetime | None = None) -> list[Stored]:
        """Return the contributions that start in [start, end), earliest first."""
        low, high = self._bounds(start, end)
        return [held for _, held in self._run[low:high]]

    def cover(self, start: datetime | None = None, end: datetime | None = None) -> list[Run]:
        """Return roll-ups and single contributions that together are `between(start, end)`."""
        return list(_cover(self._run[:], *self._bounds(start, end)))

    def _bounds(self, start: datetime | None, end: datetime | None) -> tuple[int, int]:
        low = bisect_left(self._run, _place_of(start), key=_place) if start else 0
        high = bisect_left(self._run, _place_of(end), key=_place) if end else len(self._run)
        return low, high


def children(run: Run) -> list[Run]:
    """Return the parts whose sum is this roll-up."""
    return [part for half in _halves(run) for part in _cover(half, 0, len(half))]


def rollups(runs: Iterable[Run]) -> Iterator[Run]:
    """Yield every roll-up in or under `runs`, each after those that it is made of."""
    for run in runs:
        if len(run) > 1:
            yield from rollups(children(run))
            yield run


def name_of(run: Run) -> str:
    """Name a run by its members, so that a stored sum can never be out of date."""
    return hashlib.sha256("".join([held.blob for _, held in run]).encode()).hexdigest()[:32]


def _cover(run: Run, low: int, high: int) -> Iterator[Run]:
    """Yield the parts that make up run[low:high]."""
    low, high = max(low, 0), min(high, len(run))
    if low >= high:
        return
    if _rank(run) == 0:
        yield from ([member] for member in run[low:high])
        return
    left, right = _halves(run)
    if high - low == len(run) and _rank(run) > max(_rank(left), _rank(right)):
        yield run
    else:
        yield from _cover(left, low, high)
        yield from _cover(right, low - len(left), high - len(left))


def _rank(run: Run) -> int:
    return (len(run).bit_length() - 1) // _FANOUT_BITS


def _halves(run: Run) -> tuple[Run, Run]:
    first, last = run[0][0], run[-1][0]
    bit = (first ^ last).bit_length() - 1
    middle = bisect_left(run, last >> bit << bit, key=_place)
    return run[:middle], run[middle:]
