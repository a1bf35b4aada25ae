"""Hashes of rows as the spec reads them, so that a file's format and other columns do not matter.

Stores keep them, so they must never change.
"""

from __future__ import annotations

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.storage import Hashes, short_hash
from sketchcore.tables import Block

WINDOW_ROWS = 8
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_PIECE_VALUES = 1 << 15  # They stay in the processor's cache.


def mixed(values: Hashes) -> Hashes:
    """Apply the finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    values = values + _GOLDEN
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    values ^= values >> np.uint64(31)
    return values


def number_hashes(numbers: Floats) -> Hashes:
    """Return a hash of each row of a matrix."""
    hashes = np.empty(len(numbers), np.uint64)
    factors = mixed(np.arange(numbers.shape[1], dtype=np.uint64)) | np.uint64(1)
    step = max(1, _PIECE_VALUES // max(1, len(factors)))
    for start in range(0, len(numbers), step):
        # Adding zero makes a copy, in which -0.0 is 0.0. NaN too has several spellings.
        values = np.add(numbers[start : start + step], 0.0, dtype=np.float64)
        np.copyto(values, np.nan, where=np.isnan(values))
        bits = values.view(np.uint64)
        # Round numbers differ only in their high bits, which a product would mostly lose.
        bits ^= bits >> np.uint64(32)
        hashes[start : start + step] = np.einsum("ij,j->i", bits, factors)
    return mixed(hashes)


def row_hashes(block: Block) -> Hashes:
    """Return two hashes of each row: of its values, and of those in single precision.

    A copy that was saved with fewer digits has the same second hashes.
    """
    with np.errstate(over="ignore"):
        both = (block.numbers, block.numbers.astype(np.float32))
    hashes = np.stack([number_hashes(numbers) for numbers in both])
    for _, labels in sorted(block.labels.items()):
        names = [int(short_hash(name, 16), 16) for name in labels.names]
        hashes = mixed(hashes + np.array([*names, 0], np.uint64)[labels.codes])
    return hashes


def digest(rows: int, total: int) -> str:
    """Return the digest of some rows, from the sum of their hashes."""
    return short_hash(f"{rows} {int(total) % 2**64}", 24)


def windows(hashes: Hashes) -> Hashes:
    """Return a hash of every `WINDOW_ROWS` rows in a run, which is a power of two."""
    width = 1
    while width < WINDOW_ROWS:
        hashes = mixed(hashes[:-width] * _GOLDEN + hashes[width:])
        width *= 2
    return hashes
