"""Recently used sketches, within a memory budget that all of a store's collections share."""

from __future__ import annotations

import threading
from operator import itemgetter

from cachetools import LRUCache

from sketchcore.sketching import Sketch

# The decoder keeps a few coresets with a sketch. Each has a bulk, which is smaller for a wide
# table, and some more points for each group and shell.
_CORESETS_KEPT, _BULK_POINTS, _BULK_VALUES, _POINTS_A_PART = 6, 30_000, 7_500_000, 1000


class SketchCache:
    def __init__(self, budget: int) -> None:
        self._lock = threading.Lock()
        self._held: LRUCache[tuple[str, str], tuple[Sketch, int]] = LRUCache(budget, itemgetter(1))

    def get(self, owner: str, key: str) -> Sketch | None:
        with self._lock:
            found = self._held.get((owner, key))
        return found[0] if found else None

    def keep(self, owner: str, key: str, sketch: Sketch, *, decoding: bool = False) -> Sketch:
        """Return the one sketch held under this key. Coresets live as long as their sketch."""
        size = min(_size_of(sketch) + decoding * _room_for_coresets(sketch), self._held.maxsize)
        with self._lock:
            sketch, charged = self._held.get((owner, key), (sketch, 0))
            self._held[owner, key] = sketch, max(int(size), charged)
        return sketch

    def forget(self, owner: str) -> None:
        with self._lock:
            for key in [key for key in self._held if key[0] == owner]:
                del self._held[key]


def _size_of(sketch: Sketch) -> int:
    return 4096 + sketch.nbytes + 2048 * sum(1 + len(each.shells) for each in sketch.parts.values())


def _room_for_coresets(sketch: Sketch) -> int:
    width = len(sketch.spec.coordinates)
    parts = sum(1 + len(part.shells) for part in sketch.parts.values())
    points = min(_BULK_POINTS, _BULK_VALUES // width) + _POINTS_A_PART * parts
    return 8 * _CORESETS_KEPT * points * (width + 2)
