"""Sketches on their way into a collection, and the tags by which equal sums are found."""

from __future__ import annotations

import hashlib
import itertools
import json
import math
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from sketchcore.errors import SketchError, SketchFileError
from sketchcore.sketching import Sketch, without_spec
from sketchcore.storage.backends import unique_name
from sketchcore.storage.entries import ContributionRecord
from sketchcore.storage.ledger import now
from sketchcore.storage.sources import period_key, span_of_key

# Far above the rounding of float64 moments, and far below any real difference.
_CELL = 1e-6
# A push is judged again whenever another commits first.
_TAGS: WeakKeyDictionary[Sketch, dict[float | None, list[str]]] = WeakKeyDictionary()


def content_tags(sketch: Sketch, start: datetime | None) -> list[str]:
    """Return a sketch's tag, then the others that rounding could have given the same rows.

    A tag hashes the counts, the time, and the cells of a grid in which two mixtures of the
    moments fall. It only finds candidates, whose sums are then compared.
    """
    known = _TAGS.setdefault(sketch, {})
    if (moment := start.timestamp() if start else None) not in known:
        cells = []
        if sketch.parts:
            mean, variances = sketch.spec.first_moments(sketch.pooled.moments)
            weights = 1 / np.sqrt(np.arange(2, len(mean) + 2))
            for values in (mean, np.sqrt(np.abs(variances))):
                nearest = round(place := float(weights @ np.arcsinh(values)) / _CELL)
                cells.append((nearest, nearest + int(math.copysign(1, place - nearest))))
        exact = [sketch.count, sketch.skipped, sketch.groups, moment]
        known[moment] = [short_hash(json.dumps([exact, c]), 20) for c in itertools.product(*cells)]
    return known[moment]


def short_hash(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]


def stem_of(name: str) -> str:
    """Return the start of the ids of a source's contributions, which must fit in a URL."""
    if "/" not in name and name.strip(".") and len(name) <= 200:
        return name
    return f"{name.rpartition('/')[2][-100:]}#{short_hash(name, 6)}"


@dataclass(frozen=True, eq=False)
class Part:
    """A sketch, the time that it covers, and its sources. With no `start`, the time is now."""

    sketch: Sketch
    start: datetime | None = None
    end: datetime | None = None
    members: tuple[str, ...] = ()
    id: str | None = None  # By default, the ledger makes one.
    file: bytes | None = None  # What the sketch was read from.

    @classmethod
    def in_period(cls, sketch: Sketch, period: str, **more: Any) -> Part:
        start, end = span_of_key(period) or (None, None)
        return cls(sketch, start, end, **more)

    def __post_init__(self) -> None:
        if any(moment and moment.utcoffset() is None for moment in (self.start, self.end)):
            raise SketchError("A time needs a zone. Write it like 2013-03-01T00:00:00Z.")
        if self.end and not (self.start and self.start <= self.end):
            raise SketchError("An end needs a start at or before it. Give both times, in order.")


class Draft:
    """A part made ready to store, under a blob name that only this attempt uses."""

    def __init__(self, part: Part) -> None:
        sketch, spec = part.sketch, part.sketch.spec
        if set(sketch.missing) - {*spec.columns, *spec.encoding.list_of.values(), spec.by} or any(
            count > sketch.count + sketch.skipped for count in sketch.missing.values()
        ):
            raise SketchFileError("The sketch's missing values do not fit its rows. Sketch again.")
        self.part, self.blob = part, unique_name()
        self.tags, self.period = content_tags(sketch, part.start), period_key(part.start, part.end)
        self.start = (part.start or now()).astimezone(UTC)

    @cached_property
    def content(self) -> bytes:
        return without_spec(self.part.file or self.part.sketch.to_bytes())

    def record(self, **names: object) -> ContributionRecord:
        sketch = self.part.sketch
        fields = {
            "period": self.period,
            "start": self.start,
            "end": (self.part.end or self.start).astimezone(UTC),
            "count": sketch.count,
            "skipped": sketch.skipped,
            "smallest_part": sketch.smallest_part,
            "rho": sketch.privacy.total_rho if sketch.privacy else None,
            "blob": self.blob,
            "sha256": hashlib.sha256(self.content).hexdigest(),
            "tag": self.tags[0],
            "groups": tuple(short_hash(label, 10) for label in sketch.groups),
        }
        return ContributionRecord.model_validate(fields | names)
