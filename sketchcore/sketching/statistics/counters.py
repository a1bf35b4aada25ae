"""Running cross-tabs and profiles, in the layout that the counting loops work on."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching.kernel.accumulators import as_table, padded
from sketchcore.sketching.kernel.counting import (
    PLACES,
    STRIP,
    TILE,
    CountingLayout,
    Strip,
    Tile,
    count_rows,
)
from sketchcore.sketching.kernel.vectors import DOUBLES
from sketchcore.tables import Block

if TYPE_CHECKING:
    from sketchcore.sketching.bins import Binning

EDGES = 257  # Room for the most that a column can have, an infinite one and a NaN.
_LARGEST = np.finfo(np.float64).max


class CountedCells(NamedTuple):
    """The totals of one label's rows."""

    cells: Integers  # The counts, and then the sums of each score.
    offsets: Floats  # As in `Profile`, but infinite in the bins of missing values.
    figures: Floats  # Each number's count, mean, scatter, lowest and highest.


def _slots(edges: Floats) -> tuple[float, Integers]:
    """Return the centre that best keeps the edges in separate slots, and the table `below`."""
    centres = np.append(0, edges[len(edges) // 8 :: len(edges) // 8 + 1])
    with np.errstate(over="ignore"):
        slots = (edges - centres[:, None]).astype(np.float32).view(np.int32) >> 16
    best = np.count_nonzero(np.diff(slots), axis=1).argmax()
    # The slots of negative values run backwards.
    ranks = 2**15 + np.where(slots[best] < 0, slots[best] ^ 0x7FFF, slots[best])
    by_rank = np.arange(len(edges) + 1, dtype=np.uint8).repeat(np.diff([-1, *ranks, 2**16 - 1]))
    return centres[best], np.append(by_rank[2**15 :], by_rank[2**15 - 1 :: -1])


@lru_cache(maxsize=4)
def _layout(binning: Binning) -> CountingLayout:
    numbers, stored = binning.numbers, binning.layout
    centres, below = np.zeros(len(numbers)), np.zeros((len(numbers), 2**16), np.uint8)
    edges = np.full((len(numbers), EDGES), np.nan)
    for at, column in enumerate(numbers):
        own = np.array(stored.bins[column].edges)
        edges[at, : len(own) + 1] = [*own, np.inf]
        # The slot of −0 is below that of 0, so an edge at −0 takes the higher.
        centres[at], below[at] = _slots(own + 0.0)
    return CountingLayout(
        binning.arrays,
        np.array(numbers, np.int64),
        np.delete(np.arange(len(binning.columns)), numbers),
        centres,
        edges,
        below,
        binning.origins,
        np.searchsorted(numbers, stored.orders).reshape(-1, 2),
        np.array(binning.scored, np.int64),
        binning.scores.astype(np.int64),
    )


class Counters(dict[str, CountedCells]):
    """The counts of each label that has rows. Without `pairs`, the only cells are histograms."""

    def __init__(self, binning: Binning, *, pairs: bool = True) -> None:
        layout = _layout(binning)
        if not pairs:
            *of_columns, pairs_kept, pair_starts = layout.tables
            tables = *of_columns, pairs_kept[:0], pair_starts[:1]
            layout = layout._replace(
                tables=tables, orders=layout.orders[:0], scores=layout.scores[:0]
            )
        self._layout = layout
        bins = padded((2, len(binning.columns), TILE), np.uint16)
        weights = np.ones((1 + len(layout.scores), TILE), np.int64)
        self._tile = Tile(bins[0], bins[1], padded((1, 4 * PLACES), np.uint32), weights)
        values = padded((len(layout.numbers) + 1, STRIP + 2 * DOUBLES))
        narrow = padded((1, STRIP), np.float32)
        self._strip = Strip(values, narrow, narrow[0].view(np.uint16))

    def add(self, block: Block, levels: Integers, groups: Iterable[tuple[str, Integers]]) -> None:
        """Add the rows at each label's positions. `levels` is their `Encoding.level_codes`."""
        layout, table = self._layout, as_table(block.numbers)
        if table.shape[2] != len(layout.numbers):
            raise ValueError(f"{table.shape[2]} numeric columns do not fit the bins")
        for label, positions in groups:
            if label not in self:
                cells = layout.tables[-1][-1] + len(layout.orders)
                self[label] = CountedCells(
                    np.zeros((1 + len(layout.scores), cells), np.int64),
                    np.zeros(len(layout.origins)),
                    np.tile([0, 0, 0, _LARGEST, -_LARGEST], (len(layout.numbers), 1)),
                )
            count_rows(table, levels, positions, layout, self._tile, self._strip, *self[label])
