"""Hashes of numbers and of text. Stored files depend on them, so they must never change."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def mixed(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Apply the finaliser of SplitMix64 (Steele, Lea and Flood, 2014)."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values ^= values >> np.uint64(shift)
        values *= np.uint64(factor)
    values ^= values >> np.uint64(31)
    return values


def text_hashes(values: Collection[str]) -> NDArray[np.uint64]:
    from sketchcore.sketching.kernel.levels import hash_texts

    hashes = np.empty(len(values), np.uint64)
    _, ends, text = pa.array(values, pa.large_string(), size=len(values)).buffers()
    starts = np.frombuffer(ends, np.int64, len(values) + 1).copy()
    hash_texts(np.frombuffer(text or b"", np.uint8).copy(), starts, hashes)
    return hashes
