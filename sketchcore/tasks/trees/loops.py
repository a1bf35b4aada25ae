"""The compiled loops of trees. They are apart because Numba is slow to import."""

from __future__ import annotations

import numpy as np

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.sketching import compiled


@compiled()
def find_leaves(
    column: Integers,
    threshold: Floats,
    missing_left: Flags,
    children: Integers,
    table: Integers,
    goes_left: Flags,
    roots: Integers,
    columns: Floats,
    leaves: Integers,
) -> None:
    """Partition the rows at each split in turn. Unlike a walk by row, it has no branch to guess."""
    count = columns.shape[1]
    order, spare = np.empty(count, np.uint32), np.empty(count, np.uint32)
    pending = np.empty((count + 2, 3), np.int64)
    for tree in range(len(roots)):
        for row in range(count):
            order[row] = row
        pending[0, 0], pending[0, 1], pending[0, 2], waiting = roots[tree], 0, count, 1
        while waiting:
            waiting -= 1
            node, start, stop = pending[waiting, 0], pending[waiting, 1], pending[waiting, 2]
            rows = order[start:stop]
            if node < 0:
                found = leaves[tree]
                for at in range(len(rows)):
                    found[rows[at]] = -1 - node
                continue
            values, bound, if_missing = columns[column[node]], threshold[node], missing_left[node]
            first, lefts, rights = table[node], np.uint64(0), np.uint64(0)
            for at in range(len(rows)):
                row = rows[at]
                value = values[row]
                if first >= 0:
                    is_left = goes_left[first + int(value)] if value == value else if_missing
                else:
                    is_left = not value > bound if if_missing else value <= bound
                rows[lefts], spare[rights] = row, row
                lefts += np.uint64(is_left)
                rights += np.uint64(not is_left)
            middle = start + np.int64(lefts)
            moved = order[middle:stop]
            for at in range(len(moved)):
                moved[at] = spare[at]
            for side in range(2):
                low, high = (middle, stop) if side else (start, middle)
                if high > low:
                    pending[waiting, 0] = children[node, side]
                    pending[waiting, 1], pending[waiting, 2] = low, high
                    waiting += 1


@compiled()
def gather(leaves: Integers, outputs: Integers, values: Floats, scores: Floats) -> None:
    for tree in range(len(leaves)):
        found, total = leaves[tree], scores[outputs[tree]]
        for row in range(len(found)):
            total[row] += values[np.uint32(found[row])]


@compiled()
def scatter(leaves: Integers, outputs: Integers, weights: Floats, sums: Floats) -> None:
    for tree in range(len(leaves)):
        found, weight = leaves[tree], weights[outputs[tree]]
        for row in range(len(found)):
            sums[np.uint32(found[row])] += weight[row]
