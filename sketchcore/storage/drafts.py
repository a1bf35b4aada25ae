"""Sketches on their way into a collection, and the tags by which equal sums are recognised."""

from __future__ import annotations

import hashlib
import itertools
import json
import math
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

import numpy as np

from sketchcore.errors import SketchError, SketchFileError
from sketchcore.sketching import Moments, Sketch, without_spec
from sketchcore.storage.backends import unique_name
from sketchcore.storage.entries import ContributionRecord
from sketchcore.storage.ledger import now

# Far above the rounding of float64 moments, and far below any real difference.
_CELL = 1e-6


def content_tags(sketch: Sketch, start: datetime | None) -> list[str]:
    """Return a sketch's tag, then the others that rounding could have given the same rows.

    A tag hashes the exact counts, the time if one was given, and the cells of a grid in which two
    mixtures of the moments fall. It is all that remains of a retracted contribution's content.
    """
    cells = _cells(sketch.pooled.moments) if sketch.parts else []
    exact = [sketch.count, sketch.skipped, sketch.groups, start and start.timestamp()]
    return [short_hash(json.dumps([exact, cell]), 20) for cell in itertools.product(*cells)]


def _cells(moments: Moments) -> list[tuple[int, int]]:
    """Return, for the means and for the spreads, their cell and its nearer neighbour."""
    weights = 1 / np.sqrt(np.arange(2, len(moments.mean) + 2))
    cells = []
    for values in (moments.mean, np.sqrt(np.abs(np.diag(moments.covariance)))):
        place = float(weights @ np.arcsinh(values)) / _CELL
        cell = round(place)
        cells.append((cell, cell + int(math.copysign(1, place - cell))))
    return cells


def short_hash(text: str, length: int) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:length]


@dataclass(frozen=True, eq=False)
class Part:
    """A sketch and the time that it covers. With no `start`, that is when it arrives."""

    sketch: Sketch
    start: datetime | None = None
    end: datetime | None = None
    file: bytes | None = None  # What the sketch was read from.

    def __post_init__(self) -> None:
        if any(moment and moment.utcoffset() is None for moment in (self.start, self.end)):
            raise SketchError("A time needs a zone. Write it like 2013-03-01T00:00:00Z.")
        if self.end and not (self.start and self.start <= self.end):
            raise SketchError("An end needs a start at or before it. Give both times, in order.")


class Draft:
    """A part made ready to store, under a blob name that only this attempt uses."""

    def __init__(self, part: Part) -> None:
        sketch = part.sketch
        spec = sketch.spec
        if set(sketch.missing) - {*spec.columns, *spec.encoding.list_of.values(), spec.by} or any(
            count > sketch.count + sketch.skipped for count in sketch.missing.values()
        ):
            raise SketchFileError("The sketch's missing values do not fit its rows. Sketch again.")
        self.part = part
        self.blob = unique_name()
        self.tags = content_tags(sketch, part.start)
        self.start = (part.start or now()).astimezone(UTC)
        self.end = (part.end or self.start).astimezone(UTC)
        self.span = self.start, self.end

    @cached_property
    def content(self) -> bytes:
        return without_spec(self.part.file or self.part.sketch.to_bytes())

    @cached_property
    def _sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    def id_under(self, batch: str) -> str:
        """Return its id as one period of a batch."""
        return f"{batch}@{self.start.isoformat().replace('+00:00', 'Z')}"

    def record(
        self, site: str, id: str, batch: str, source: str, stream: str
    ) -> ContributionRecord:
        sketch = self.part.sketch
        return ContributionRecord(
            site=site,
            id=id,
            batch=batch,
            source=source,
            stream=stream,
            start=self.start,
            end=self.end,
            count=sketch.count,
            skipped=sketch.skipped,
            smallest_part=sketch.smallest_part,
            rho=sketch.privacy.total_rho if sketch.privacy else None,
            blob=self.blob,
            sha256=self._sha256,
            # A stream is known by its marks, so its batches need leave no trace of their sums.
            tag=self.blob if stream else self.tags[0],
            groups=tuple(short_hash(label, 10) for label in sketch.groups),
        )
