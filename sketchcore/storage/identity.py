"""Recognising the same rows again, although their sums were rounded another way."""

from __future__ import annotations

import hashlib
import itertools
import json
import math
from datetime import datetime

import numpy as np

from sketchcore.sketching import Moments, Sketch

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
