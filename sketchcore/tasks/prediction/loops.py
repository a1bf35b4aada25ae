"""The compiled loops of designs. They are apart because Numba is slow to import."""

from __future__ import annotations

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching import compiled


@compiled()
def fill_design(inputs: Floats, at: Integers, centre: Floats, factor: Floats, out: Floats) -> None:
    for row in range(len(inputs)):
        out[row, 0] = 1.0
        for term in range(len(at)):
            out[row, term + 1] = (inputs[row, at[term]] - centre[term]) * factor[term]


@compiled()
def add_sparse_gram(design: Floats, weights: Floats, lower: Floats) -> None:
    """Most of a row is indicators that are 0, so only the pairs of the others are multiplied."""
    present = np.empty(design.shape[1] + 1, np.uint32)
    for at in range(len(design)):
        row, count = design[at], 0
        for term in range(len(row)):
            present[count] = term
            count += row[term] != 0
        for first in range(count):
            sums, weighted = lower[present[first]], weights[at] * row[present[first]]
            for second in range(first + 1):
                sums[present[second]] += weighted * row[present[second]]
