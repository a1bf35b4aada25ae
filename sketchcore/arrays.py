"""Names for the array types used throughout, and the decimals that float32 values stand for."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Complexes = NDArray[np.complexfloating[Any, Any]]
Integers = NDArray[np.signedinteger[Any]]
Flags = NDArray[np.bool_]

_POWERS_OF_TEN = np.array([10**power for power in range(23)], np.float64)  # Each is exact.


def aligned_empty(shape: tuple[int, ...]) -> Floats:
    """Return room for float32 that starts on a cache line, so that no vector straddles two."""
    room = np.empty((size := math.prod(shape)) + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][:size].reshape(shape)


def as_printed(values: Floats) -> Floats:
    """Return each fractional float32 as the decimal of up to seven digits that rounds to it."""
    if not (is_fraction := values > np.floor(values)).any():
        return values
    with np.errstate(all="ignore"):
        powers = 6 - np.floor(np.log10(np.abs(values)))
        units = _POWERS_OF_TEN.take(powers.astype(np.intp), mode="clip")
        decimals = np.rint(values * units) / units
        return np.where(is_fraction & (decimals.astype(np.float32) == values), decimals, values)


def were_float32(values: Floats) -> bool:
    """Say whether all are float32 numbers, and some such as 3.2999999523 can only have been."""
    values = values[np.abs(values) < 1e38]
    singles = values.astype(np.float32)
    if not np.array_equal(singles, values):
        return False
    return any(float(str(each)) != float(each) for each in np.unique(singles[values % 1 != 0])[:99])
