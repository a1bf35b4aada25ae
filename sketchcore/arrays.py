"""Names for the array types used throughout, and a test of what type some values once had."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Complexes = NDArray[np.complexfloating[Any, Any]]
Integers = NDArray[np.signedinteger[Any]]
Flags = NDArray[np.bool_]


def were_float32(values: Floats) -> bool:
    """Say whether all are float32 numbers, and some such as 3.2999999523 can only have been."""
    values = values[np.abs(values) < 1e38]
    singles = values.astype(np.float32)
    if not np.array_equal(singles, values):
        return False
    return any(float(str(each)) != float(each) for each in np.unique(singles[values % 1 != 0])[:99])
