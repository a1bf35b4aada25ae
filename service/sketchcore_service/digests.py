"""Hashes of rows, by which a table or stream that is read again is recognised.

A row is hashed as the spec reads it, so its file's format and other columns do not matter. Row
hashes are quick to compute and add up, but never leave the reader: a digest is SHA-256 of their
sum, and a window mixes several rows, so neither can be taken apart. Stores keep both, so they
must never change.
"""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.typing import NDArray

from sketchcore.arrays import Floats
from sketchcore.storage import short_hash
from sketchcore.tables import Block

Hashes = NDArray[np.uint64]

WINDOW_ROWS = 8
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_PIECE_VALUES = 1 << 15  # They stay in the processor's cache.


def _mixed(values: Hashes) -> Hashes:
    """Apply the finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    values = values + _GOLDEN
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    values ^= values >> np.uint64(31)
    return values


@cache
def _factors(width: int) -> Hashes:
    return _mixed(np.arange(width, dtype=np.uint64)) | np.uint64(1)


def number_hashes(numbers: Floats) -> Hashes:
    """Return a hash of each row of a matrix."""
    hashes, factors = np.empty(len(numbers), np.uint64), _factors(numbers.shape[1])
    step = max(1, _PIECE_VALUES // max(1, len(factors)))
    for start in range(0, len(numbers), step):
        # Adding zero makes a copy, in which -0.0 is 0.0. NaN too has several spellings.
        values = np.add(numbers[start : start + step], 0.0, dtype=np.float64)
        np.copyto(values, np.nan, where=np.isnan(values))
        bits = values.view(np.uint64)
        # Round numbers differ only in their high bits, which a product would mostly lose.
        bits ^= bits >> np.uint64(32)
        hashes[start : start + step] = _mixed(np.einsum("ij,j->i", bits, factors))
    return hashes


def row_hashes(block: Block) -> Hashes:
    """Return a hash of each row's numbers and labels."""
    hashes = number_hashes(block.numbers)
    for _, labels in sorted(block.labels.items()):
        names = [int(short_hash(name, 16), 16) for name in labels.names]
        hashes = _mixed(hashes + np.array([*names, 0], np.uint64)[labels.codes])
    return hashes


def digest(rows: int, total: int) -> str:
    """Return the digest of some rows, from the sum of their hashes."""
    return short_hash(f"{rows} {total % 2**64}", 24)


def windows(hashes: Hashes) -> Hashes:
    """Return a hash of every `WINDOW_ROWS` rows in a run, which is a power of two."""
    width = 1
    while width < WINDOW_ROWS:
        hashes = _mixed(hashes[:-width] * _GOLDEN + hashes[width:])
        width *= 2
    return hashes
