"""The compiled hash of text."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from sketchcore.arrays import Integers
from sketchcore.sketching.kernel.compiling import LEAN, compiled

_FNV_START, _FNV_PRIME = np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)
_MIX = np.uint64(0xFF51AFD7ED558CCD), np.uint64(0xC4CEB9FE1A85EC53)
_SHIFT = np.uint64(33)


@compiled(**LEAN)
def hash_texts(text: NDArray[np.uint8], ends: Integers, hashes: NDArray[np.uint64]) -> None:
    """Hash strings by FNV-1a and MurmurHash3's finaliser. Files and stores depend on the result."""
    for at in range(len(hashes)):
        state = _FNV_START
        for place in range(ends[at], ends[at + 1]):
            state = (state ^ np.uint64(text[place])) * _FNV_PRIME
        for factor in _MIX:
            state = (state ^ (state >> _SHIFT)) * factor
        hashes[at] = state ^ (state >> _SHIFT)
