"""Cross-tabs as a file of format 2 holds them: each cell less a forecast from the cells before it.

The histograms come first, and give every table its margins. Then all the tables advance together,
a line at a time. Residuals are sorted by the size that is expected of them, so that like ones share
a Huffman code. Any whole numbers come back exactly, whether or not they agree with their margins.

The forecasts are part of the file format. They use only operations that IEEE 754 fixes to the bit.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching.bins import Binning

CLASSES = 32
_LARGEST = 2.0**53
# A slot's recent ratio of rows seen to rows expected fades by this, and starts from this many.
_FADE, _PRIOR = 0.25, 2.0


class _Line(NamedTuple):
    """The next line of every table that has one. Each field has an entry for each of its cells."""

    cells: Integers
    table: Integers
    own_bin: Integers  # The coarse bin that the line stands for, among those of all columns.
    slot: Integers  # The cell's place along the line, among those of all tables.
    has_target: Integers


@lru_cache(maxsize=8)
def _lines(binning: Binning) -> tuple[list[_Line], Integers]:
    """Return the lines, and the coarse bin of each slot."""
    first_bin = np.cumsum([0, *binning.sides])
    fields, slot_bins, slots = [], [], 0
    for table, (a, b) in enumerate(binning.pairs.tolist()):
        cells = np.arange(*binning.pair_starts[table : table + 2]).reshape(binning.sides[a], -1)
        # Neighbouring lines are alike along a number, and fewer lines are quicker.
        if (b not in binning.numbers, binning.sides[b]) < (a not in binning.numbers, len(cells)):
            a, b, cells = b, a, cells.T
        line, place = np.indices(cells.shape)
        has_target = binning.layout.target in (a, b)
        each = line, cells, table, first_bin[a] + line, slots + place, has_target
        fields.append(np.reshape(np.broadcast_arrays(*each), (len(each), -1)))
        slot_bins.append(first_bin[b] + place[0])
        slots += place.shape[1]
    if not fields:
        return [], np.arange(0)
    joined = np.concatenate(fields, axis=1)
    ordered = joined[1:, np.argsort(joined[0], kind="stable")]
    parts = np.split(ordered, np.cumsum(np.bincount(joined[0]))[:-1], axis=1)
    return [_Line(*part) for part in parts], np.concatenate(slot_bins)


def _whole(forecast: Floats) -> Integers:
    return np.asarray(np.rint(forecast).clip(-_LARGEST, _LARGEST), np.int64)


def _octave(size: Floats, most: int) -> Integers:
    """Return 0 for a size under 1, and one more for each doubling."""
    return np.asarray(np.frexp(size)[1].clip(0, most), np.uint8)


def _line_sums(line: _Line, values: Floats) -> Floats:
    return np.asarray(np.bincount(line.table, values)[line.table])


class _Decoder:
    """Reads cells from their residuals, as a walk reaches them."""

    def __init__(self, cells: int, stored: Integers) -> None:
        self.cells, self.residuals = np.empty(cells, np.int64), stored[CLASSES:]
        self.ends = np.cumsum(stored[:CLASSES])
        self.cursors = self.ends - stored[:CLASSES]

    def reveal(self, positions: Integers, forecast: Integers, kinds: Integers) -> Integers:
        """Return the values of the next cells."""
        taken = np.bincount(kinds, minlength=CLASSES)
        places = np.empty(len(kinds), np.int64)
        starts = (self.cursors - (np.cumsum(taken) - taken)).repeat(taken)
        places[np.argsort(kinds, kind="stable")] = starts + np.arange(len(kinds))
        self.cursors += taken
        self.cells[positions] = values = forecast + self.residuals.take(places, mode="clip")
        return np.asarray(values)


def _walk_counts(binning: Binning, decoder: _Decoder) -> None:
    """Share each line's rows among the slots, by what they have left and how they lately fared."""
    lines, slot_bins = _lines(binning)
    plain = np.r_[: binning.starts[-1], binning.pair_starts[-1] : binning.cells]
    known = decoder.reveal(plain, np.zeros_like(plain), np.full(len(plain), CLASSES - 1, np.uint8))
    margins = np.maximum(binning.coarse_histograms(known), 0)
    left, seen, expected = np.zeros((3, len(slot_bins)))
    left[:] = margins[slot_bins]
    for line in lines:
        slot, rows = line.slot, margins[line.own_bin]
        remaining, lately, usual = left[slot], seen[slot], expected[slot]
        even = rows * remaining / np.maximum(_line_sums(line, remaining), 1)
        weights = remaining * (lately + _PRIOR) / (usual + _PRIOR)
        forecast = np.minimum(rows * weights / (_line_sums(line, weights) + 1e-30), remaining)
        classes = np.where(even == remaining, 0, _octave(16 * forecast, CLASSES - 2))
        counts = np.maximum(decoder.reveal(line.cells, _whole(forecast), classes), 0)
        left[slot] = np.maximum(remaining - counts, 0)
        fade = np.where(rows > 0, _FADE, 1)
        seen[slot], expected[slot] = lately * fade + counts, usual * fade + even


def _walk_sums(binning: Binning, counts: Integers, decoder: _Decoder) -> None:
    """Give a cell's rows the mean of those left in their slot, shifted to give the line its sum."""
    lines, slot_bins = _lines(binning)
    plain = np.r_[: binning.starts[-1], binning.pair_starts[-1] : binning.cells]
    sizes = np.maximum(counts, 0).astype(np.float64)
    half = CLASSES // 2
    classes = _octave(sizes, half - 1)
    known = decoder.reveal(plain, np.zeros_like(plain), classes[plain])
    margins = binning.coarse_histograms(known)
    left, rows_left = np.zeros((2, len(slot_bins)))
    left[:], rows_left[:] = margins[slot_bins], binning.coarse_histograms(sizes)[slot_bins]
    for line in lines:
        slot, rows = line.slot, sizes[line.cells]
        mean = left[slot] / np.maximum(rows_left[slot], 1)
        total, count = margins[line.own_bin], np.maximum(_line_sums(line, rows), 1)
        forecast = rows * (mean + (total - _line_sums(line, rows * mean)) / count)
        kinds = classes[line.cells] + (half * line.has_target).astype(np.uint8)
        kinds[(rows == count) | (rows == rows_left[slot]) | (rows == 0)] = 0
        sums = decoder.reveal(line.cells, _whole(forecast), kinds)
        left[slot] -= sums
        rows_left[slot] -= rows


def from_residuals(binning: Binning, stored: Integers, counts: Integers | None = None) -> Integers:
    """Return the cells, from each class's size and then its residuals. A target's need `counts`."""
    decoder = _Decoder(binning.cells, stored)
    if counts is None:
        _walk_counts(binning, decoder)
    else:
        _walk_sums(binning, counts, decoder)
    if not np.array_equal(decoder.cursors, decoder.ends):
        raise ValueError("its cross-tabs are damaged")
    return decoder.cells
