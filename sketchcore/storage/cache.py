"""Recently used sketches, within a memory budget that all of a store's collections share."""

from __future__ import annotations

import threading
from operator import itemgetter

from cachetools import LRUCache

from sketchcore.sketching.sketches import Sketch

_CORESET_POINTS = 25_000


class SketchCache:
    def __init__(self, budget: int) -> None:
        self._lock = threading.Lock()
        self._held: LRUCache[tuple[str, str], tuple[Sketch, int]] = LRUCache(budget, itemgetter(1))

    def get(self, owner: str, key: str) -> Sketch | None:
        with self._lock:
            found = self._held.get((owner, key))
        return found[0] if found else None

    def keep(self, owner: str, key: str, sketch: Sketch, *, decoded: bool = False) -> Sketch:
        """Return the one sketch held under this key. A `decoded` one is charged for its coreset."""
        width = len(sketch.spec.coordinates)
        size = 4096
        for part in sketch.parts.values():
            for sums in (part, *part.shells.values()):
                size += 2048 + sums.features.nbytes + 8 * width**2
            size += 0 if part.local is None else part.local.nbytes
            size += 8 * _CORESET_POINTS * (width + 2) * decoded
        with self._lock:
            entry = sketch, min(size, int(self._held.maxsize))
            return self._held.setdefault((owner, key), entry)[0]

    def forget(self, owner: str) -> None:
        with self._lock:
            for key in [key for key in self._held if key[0] == owner]:
                del self._held[key]
