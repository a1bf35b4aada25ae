"""Running totals in the padded layout that the kernel works on."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from sketchcore.arrays import Complexes, Floats, Integers
from sketchcore.sketching.frequencies import Frequencies, features_of_products
from sketchcore.sketching.kernel.loops import TILE, Workspace, add_rows
from sketchcore.sketching.kernel.vectors import BYTES, SINGLES

CACHE_LINE = 64


def _padded(shape: tuple[int, ...], dtype: Any = np.float64) -> Floats:
    """Return zeros whose rows hold whole vectors, and start on cache lines."""
    row_bytes = math.ceil(shape[-1] * np.dtype(dtype).itemsize / BYTES) * BYTES
    # Rows that lie a power of two apart would compete for the same few sets of the cache.
    if row_bytes % (4 * CACHE_LINE) == 0:
        row_bytes += CACHE_LINE
    size = math.prod(shape[:-1]) * row_bytes
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return np.asarray(memory[start : start + size].view(dtype).reshape(*shape[:-1], -1))


class KernelAccumulator:
    """The count, moments, extent and features of the rows added so far."""

    def __init__(self, space: Workspace) -> None:
        self.count = 0
        self._space = space
        self._width = width = len(space.base)
        # The kernel writes four rows of a product at once, whether or not all are wanted.
        self._mean, self._scatter = _padded((2, width)), _padded((width + 3, width))
        self._extent = _padded((2, width))
        self._extent[0], self._extent[1] = np.inf, -np.inf
        self._products = self._sums = None
        if space.bands:
            both = space.frequencies // space.bands
            self._products = _padded((space.bands, both + both % 4, both + -both % SINGLES))
        else:
            self._sums = _padded((1, 2 * (space.frequencies + SINGLES)))

    def add(self, table: Floats, positions: Integers, squared_norms: Floats) -> None:
        totals = self._mean, self._scatter, self._extent, self._products, self._sums
        self.count = add_rows(table, positions, squared_norms, self._space, self.count, *totals)

    @property
    def mean(self) -> Floats:
        return np.asarray(self._mean[:, : self._width].sum(axis=0))

    @property
    def scatter(self) -> Floats:
        upper = np.triu(self._scatter[: self._width, : self._width])
        return upper + np.triu(upper, 1).T

    @property
    def extent(self) -> Floats:
        return self._extent[:, : self._width].copy()

    @property
    def features(self) -> Complexes:
        count, bands = self._space.frequencies, self._space.bands
        if self._sums is not None:
            return np.asarray(self._sums[0].view(np.complex128)[:count].conj())
        assert self._products is not None
        cosines_first = np.arange(count // bands).reshape(-1, 2).T.ravel()
        return features_of_products(self._products[:, cosines_first[:, None], cosines_first])


class KernelAccumulators(dict[str, KernelAccumulator]):
    """An accumulator for each label that has a usable row. They share one thread's workspace."""

    def __init__(
        self, frequencies: Frequencies, centre: Floats | float, scale: Floats | float
    ) -> None:
        count, width = frequencies.base.shape
        scaling, base = _padded((2, width)), _padded((width, count), np.float32)
        scaling[0, :width], scaling[1, :width] = centre, 1 / scale
        base[:, :count] = frequencies.base.T
        self._space = Workspace(
            scaling,
            base,
            count,
            frequencies.bands or 0,
            raw=_padded((TILE, width)),
            points=_padded((TILE + 1, width)),
            narrow=_padded((TILE, width), np.float32),
            waves=_padded((TILE if frequencies.bands else 1, 2 * (count + SINGLES)), np.float32),
        )

    def add(
        self, rows: Floats, groups: Iterable[tuple[str, Integers]], squared_norms: Floats
    ) -> int:
        """Add the usable rows at each label's positions, note their squared norms, count them."""
        if rows.shape != (len(squared_norms), len(self._space.base)):
            raise ValueError(f"rows of shape {rows.shape} do not fit the frequencies or the norms")
        # Numba compiles anew for each layout and writability. This view is always of one kind.
        table = np.broadcast_to(rows, (2, *rows.shape))
        added = 0
        for label, positions in groups:
            accumulator = self.get(label) or KernelAccumulator(self._space)
            before = accumulator.count
            accumulator.add(table, positions, squared_norms)
            added += accumulator.count - before
            if accumulator.count:
                self[label] = accumulator
        return added
