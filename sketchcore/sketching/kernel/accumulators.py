"""Running totals in the padded layout that the kernel works on."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sketchcore.arrays import Complexes, Flags, Floats, Integers
from sketchcore.sketching.frequencies import (
    MAX_RANK,
    TURN,
    WHOLE_AMPLITUDE,
    Frequencies,
    features_of_products,
)
from sketchcore.sketching.kernel.loops import (
    STRIP,
    TILE,
    WHOLE_STRIP,
    Indicators,
    IndicatorSums,
    Workspace,
    add_rows,
)
from sketchcore.sketching.kernel.vectors import BYTES, DOUBLES, SINGLES

CACHE_LINE = 64


def padded(shape: tuple[int, ...], dtype: Any = np.float64, lanes: int = 1) -> NDArray[Any]:
    """Return zeros whose rows hold whole vectors, and start on cache lines."""
    row_bytes = (
        math.ceil((shape[-1] + -shape[-1] % lanes) * np.dtype(dtype).itemsize / BYTES) * BYTES
    )
    # Rows that lie a power of two apart would compete for the same few sets of the cache.
    if row_bytes % (4 * CACHE_LINE) == 0:
        row_bytes += CACHE_LINE
    size = math.prod(shape[:-1]) * row_bytes
    memory = np.zeros(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    return np.asarray(
        memory[start : start + size]
        .view(dtype)
        .reshape(*shape[:-1], row_bytes // np.dtype(dtype).itemsize)
    )


def as_table(rows: Floats) -> Floats:
    """Numba compiles anew for each layout and writability. This view is always of one kind."""
    return np.broadcast_to(rows, (2, *rows.shape))


class KernelAccumulator:
    """The count, moments, extent and features of the rows added so far."""

    def __init__(self, space: Workspace, indicators: Indicators | None) -> None:
        self.count = 0
        self._space = space
        self._width = width = len(space.slots)
        # The kernel writes a block of the scatter at once, whether or not all of it is wanted.
        self._mean, self._scatter = np.zeros((2, width)), np.zeros((width + 3, width + 1))
        self._extent = np.tile([[np.inf], [-np.inf]], width)
        self._products = self._whole_products = self._sums = None
        side = space.frequencies // 2
        paired = (len(space.base), 4 * (side + side % 2), side)
        if space.cosines.dtype == np.int16:
            self._whole_products = padded(paired, lanes=SINGLES)
        elif len(space.partial):
            self._products = padded(paired, lanes=SINGLES)
        else:
            self._sums = padded((2, space.base.shape[2]))
        self.indicator_sums = None
        if indicators:
            count = indicators.slots.size
            self.indicator_sums = IndicatorSums(
                padded((count, width)), np.zeros((count, count)), padded((width, width))
            )

    def add(
        self, table: Floats, positions: Integers, norms: Floats, indicators: Indicators | None
    ) -> None:
        moments = self.count, self._mean, self._scatter, self._extent
        waves = self._products, self._whole_products, self._sums
        self.count = add_rows(
            table, positions, norms, self._space, *moments, *waves, indicators, self.indicator_sums
        )

    @property
    def mean(self) -> Floats:
        return np.asarray(self._mean.sum(axis=0))

    @property
    def scatter(self) -> Floats:
        upper = np.triu(self._scatter[: self._width, : self._width])
        return upper + np.triu(upper, 1).T

    @property
    def extent(self) -> Floats:
        return self._extent.copy()

    @property
    def features(self) -> Complexes:
        unit = 1 if self._whole_products is None else WHOLE_AMPLITUDE**2
        return self.raw_features / unit

    @property
    def raw_features(self) -> Complexes:
        """With whole waves these are whole numbers, and exact for up to 2²⁸ rows."""
        count = self._space.frequencies
        if self._sums is not None:
            return np.asarray(self._sums[0, :count] - 1j * self._sums[1, :count])
        products = self._products if self._whole_products is None else self._whole_products
        assert products is not None
        side = count // 2
        by_wave = products[:, : 4 * side, :side].reshape(-1, side, 2, 2, side)
        return features_of_products(by_wave.swapaxes(1, 2).reshape(-1, count, count))


class _Plan(NamedTuple):
    """The fields of a `Workspace` that depend on the frequencies alone, and are only read."""

    slots: Integers
    axes: Floats
    base: Floats
    frequencies: int
    near: float


@lru_cache(maxsize=16)
def _plan(frequencies: Frequencies, whole: bool) -> _Plan:
    is_seen = np.asarray(frequencies.base.any(axis=0))
    is_seen[0] |= not is_seen.any()
    turns, axes = frequencies.base[:, is_seen].astype(np.float64), np.zeros((0, 1))
    longest = np.square(turns).sum(axis=1).max()
    if whole and turns.shape[1] > 1.5 * MAX_RANK:
        # The frequencies of a wide table lie in a few directions, but for their rounding.
        sizes, directions = np.linalg.svd(turns, full_matrices=False)[1:]
        if len(sizes) > MAX_RANK and sizes[MAX_RANK] < 1e-7 * sizes[0]:
            axes = directions[:MAX_RANK].T
            turns = turns @ axes
    by_band = turns.reshape(frequencies.bands or 1, -1, turns.shape[1]).swapaxes(1, 2)
    count = by_band.shape[2]
    base = padded(by_band.shape, np.float32, lanes=2 * SINGLES)
    base[..., :count] = by_band * (TURN if whole else 1)
    slots = np.where(is_seen, np.cumsum(is_seen) - 1, -1)
    near = float((0.99 * 2**22 / TURN) ** 2 / max(longest, 1e-20))
    return _Plan(slots, np.ascontiguousarray(axes, np.float32), base, count, near)


class KernelAccumulators(dict[str, KernelAccumulator]):
    """An accumulator for each label that has a usable row. They share one thread's workspace.

    With `whole`, paired frequencies have their waves in 16-bit integers. Their last `ones`
    coordinates are indicators, which are not among the rows' columns.
    """

    def __init__(
        self,
        frequencies: Frequencies,
        centre: Floats | float,
        scale: Floats | float,
        *,
        whole: bool = False,
        ones: int = 0,
    ) -> None:
        plan, width = _plan(frequencies, whole), frequencies.width - ones
        self._slots = plan.slots
        side = plan.frequencies // 2 if frequencies.bands else 0
        # The last vector of a right set may reach past the band's end.
        room = max(plan.base.shape[2], 2 * side + -side % SINGLES)
        if whole:
            waves = padded((2, WHOLE_STRIP // 2, 2 * room), np.int16)
            partial = padded((2, room), np.int32)
        else:
            waves = padded((2, STRIP if side else 0, room), np.float32)
            partial = padded((4 * (side + side % 2), max(side, 1)), np.float32)
        narrow = padded((plan.slots.max() + 2, TILE), np.float32)
        self._space = Workspace(
            **plan._replace(slots=plan.slots[:width], near=plan.near - ones)._asdict(),
            scaling=np.array([np.broadcast_to(each, width) for each in (centre, 1 / scale)], float),
            points=padded((width + 3, TILE + 2 * DOUBLES)),
            norms=padded((1, TILE)),
            kept=np.zeros(TILE, np.intp),
            figures=np.zeros((3, width)),
            narrow=narrow,
            projected=padded((MAX_RANK, TILE), np.float32) if len(plan.axes) else narrow,
            cosines=waves[0],
            sines=waves[1],
            partial=partial,
        )

    def indicators(self, first_levels: Integers, seen: Flags, *, fills: bool) -> Indicators:
        """Return room for the indicators, of which those that are `seen` are the `ones`."""
        width, spare = len(self._space.slots), len(self._space.narrow) - 1
        slots = np.full((1, len(seen)), spare)
        slots[0, seen] = self._slots[width:] % (spare + 1)
        return Indicators(
            fills,
            first_levels,
            slots,
            first_slot=int(slots.min(initial=spare)),
            absent=padded((width + 1, TILE + 2 * DOUBLES)),
            rows=padded((TILE, width)),
            active=np.zeros((1, width + len(first_levels)), np.intp),
            levels=np.zeros((0, 0), np.uint16),
            filled=np.zeros(0, bool),
        )

    def add(
        self,
        rows: Floats,
        groups: Iterable[tuple[str, Integers]],
        squared_norms: Floats,
        indicators: Indicators | None = None,
    ) -> int:
        """Add the usable rows at each label's positions, note their squared norms, count them."""
        if rows.shape != (len(squared_norms), len(self._space.slots)):
            raise ValueError(f"rows of shape {rows.shape} do not fit the frequencies or the norms")
        table = as_table(rows)
        added = 0
        for label, positions in groups:
            accumulator = self.get(label) or KernelAccumulator(self._space, indicators)
            before = accumulator.count
            accumulator.add(table, positions, squared_norms, indicators)
            added += accumulator.count - before
            if accumulator.count:
                self[label] = accumulator
        return added
