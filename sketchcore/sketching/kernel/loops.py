"""The compiled pass over rows, a tile at a time so that every step works in cache.

Vectors run along the last axis of each array, which `accumulators.py` pads with zeros to fit them.
There is no fast-math here: each sum is taken in the order in which it is written.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import numba

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching.kernel import vectors as v
from sketchcore.sketching.kernel.vectors import DOUBLES, SINGLES, fma

TILE = 128
# Equal terms round the same way each time, so a float32 sum takes this many of them at most.
RUN = 16
# Beyond this a float32 phase has no fractional part; the cap only keeps it finite.
LARGEST = 1e15
# Past this squared norm, sums of squares over many rows could overflow.
LARGEST_SQUARED_NORM = 1e280

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(*fastmath: str, **options: bool | str) -> Callable[[Function], Function]:
    """Compile on the first call, to run without the GIL, and keep the result on disk."""
    chosen = {"nogil": True, "fastmath": set(fastmath), "error_model": "numpy", **options}

    def compile_lazily(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(cache=True, **chosen)(function))
        except RuntimeError:  # A read-only installation has nowhere to cache.
            return cast(Function, numba.njit(**chosen)(function))

    return compile_lazily


# Nothing here allocates, and leaving out reference counts and wrappers shortens the compilation.
_LEAN: dict[str, Any] = {"_nrt": False, "no_cfunc_wrapper": True}


def _inner(function: Function) -> Function:
    options = {"forceinline": True, "no_cpython_wrapper": True, "error_model": "numpy", **_LEAN}
    return cast(Function, numba.njit(**options)(function))


def _spliced(function: Function) -> Function:
    """Copy the function into its callers, which saves compiling it for each type of array."""
    return cast(Function, numba.njit(inline="always")(function))


class Workspace(NamedTuple):
    """What a pass needs to know, and room for a tile of rows at each step."""

    scaling: Floats  # The centre, and the inverse of the scale.
    base: Floats  # Float32 frequencies in turns, coordinates x `frequencies`.
    frequencies: int
    bands: int
    raw: Floats
    points: Floats  # Standardised, with one spare row.
    narrow: Floats  # The points in float32.
    waves: Floats  # The cosine and then the sine of each phase.


@compiled(**_LEAN)
def add_rows(
    table: Floats,
    positions: Integers,
    squared_norms: Floats,
    space: Workspace,
    seen: int,
    mean: Floats,
    scatter: Floats,
    extent: Floats,
    products: Floats | None,
    sums: Floats | None,
) -> int:
    """Add the rows of `table[0]` at `positions` to the totals of `seen` rows; return their count.

    A row with a NaN, an infinity or a huge value is left out. The others get their squared norms
    written at their positions. Paired frequencies give `products`, and independent ones `sums`;
    the path whose argument is None is not compiled.
    """
    width = table.shape[2]
    for start in range(0, len(positions), TILE):
        chosen = positions[start : start + TILE]
        _gather(table[0], chosen, space.raw)
        count = _standardise(space, width, chosen, squared_norms, extent)
        if count:
            _add_moments(space.points, count, width, seen, mean, scatter)
            if products is not None:
                _add_paired(space, count, products)
            if sums is not None:
                _add_direct(space, count, sums)
            seen += count
    return seen


@_inner
def _gather(rows: Floats, chosen: Integers, raw: Floats) -> None:
    """Copy the chosen rows, reading along whichever axis lies closer in memory."""
    if rows.strides[0] < rows.strides[1]:
        for j in range(rows.shape[1]):
            for i in range(len(chosen)):
                v.keep_rolled()
                v.store(raw, i, j, v.item(rows, chosen[i], j))
    else:
        for i in range(len(chosen)):
            position = chosen[i]
            for j in range(rows.shape[1]):
                v.keep_rolled()
                v.store(raw, i, j, v.item(rows, position, j))


@_inner
def _standardise(
    space: Workspace, width: int, chosen: Integers, squared_norms: Floats, extent: Floats
) -> int:
    """Fill the tile's points with its usable rows, widen the extent to them, and count them."""
    raw, scaling, kept = space.raw, space.scaling, 0
    for i in range(len(chosen)):
        squares = v.zeros(raw)
        for j in range(0, width, DOUBLES):
            v.keep_rolled()
            point = (v.load(raw, i, j) - v.load(scaling, 0, j)) * v.load(scaling, 1, j)
            squares = fma(point, point, squares)
            v.store(space.points, kept, j, point)
            v.store(space.narrow, kept, j, v.lesser(v.greater(point, -LARGEST), LARGEST))
        squared_norm = v.total(squares)
        if squared_norm < LARGEST_SQUARED_NORM:
            squared_norms[chosen[i]] = squared_norm
            kept += 1
        else:  # A NaN is neither less nor greater than the extent.
            for j in range(width):
                v.keep_rolled()
                v.store(raw, i, j, math.nan)
    for j in range(0, width, DOUBLES):
        low, high = v.load(extent, 0, j), v.load(extent, 1, j)
        for i in range(len(chosen)):
            v.keep_rolled()
            low, high = v.lesser(v.load(raw, i, j), low), v.greater(v.load(raw, i, j), high)
        v.store(extent, 0, j, low)
        v.store(extent, 1, j, high)
    return kept


@_inner
def _add_moments(
    points: Floats, count: int, width: int, seen: int, mean: Floats, scatter: Floats
) -> None:
    """Centre the tile and merge it into the upper triangle of the scatter, as `Moments` does."""
    share = count / (seen + count)
    for j in range(0, width, DOUBLES):
        # Starting from a real value keeps a constant column's variance at exactly zero.
        first, offsets = v.load(points, 0, j), v.zeros(points)
        for i in range(count):
            v.keep_rolled()
            offsets = offsets + (v.load(points, i, j) - first)
        offset = offsets * (1 / count)
        for i in range(count):
            v.keep_rolled()
            v.store(points, i, j, v.load(points, i, j) - first - offset)
        # The mean's second row carries what rounding takes from its first (Kahan, 1965).
        rounded, carried = v.load(mean, 0, j), v.load(mean, 1, j)
        gap = (first - rounded) + (offset - carried)
        step = gap * share + carried
        v.store(mean, 0, j, rounded + step)
        v.store(mean, 1, j, step - (rounded + step - rounded))
        # The scatter between the two means is that of one more row.
        v.store(points, count, j, gap * math.sqrt(seen * share))
        for i in range(0, min(width, j + DOUBLES), 4):
            block = _product(points, i, points, j, 0, count + 1)
            for row in range(4):
                v.add_to(scatter, i + row, j, block[row])


@_inner
def _add_paired(space: Workspace, count: int, products: Floats) -> None:
    """Add UᵀV to each band's products, U and V being the waves of its left and its right set."""
    waves, base, narrow = space.waves, space.base, space.narrow.T
    for j in range(0, space.frequencies, SINGLES):
        for i in range(0, count, 4):
            turns = _product(narrow, i, base, j, 0, len(base))
            for row in range(4):
                v.store(waves, i + row, 2 * j, _wave(turns[row]))
    both = space.frequencies // space.bands
    for band in range(space.bands):
        left, right, band_products = 2 * band * both, (2 * band + 1) * both, products[band]
        for j in range(0, both, SINGLES):
            for i in range(0, both, 4):
                a = b = c = d = v.zeros(waves)
                for start in range(0, count, RUN):
                    run = _product(
                        waves, left + i, waves, right + j, start, min(start + RUN, count)
                    )
                    a, b, c, d = a + run[0], b + run[1], c + run[2], d + run[3]
                for row in range(4):
                    v.add_to(band_products, i + row, j, (a, b, c, d)[row])


@_inner
def _add_direct(space: Workspace, count: int, sums: Floats) -> None:
    """Add up the waves of each frequency, which never leave the registers."""
    base, narrow = space.base, space.narrow.T
    for j in range(0, space.frequencies, SINGLES):
        for start in range(0, count, RUN):
            run = v.interleave(v.zeros(base), v.zeros(base))
            for i in range(start, min(start + RUN, count), 4):
                turns = _product(narrow, i, base, j, 0, len(base))
                for row in range(4):
                    if i + row < count:
                        run = run + _wave(turns[row])
            v.add_to(sums, 0, 2 * j, run)


@_spliced
def _product(left: Floats, i: int, right: Floats, j: int, start: int, stop: int) -> Any:
    """Return four vectors of left[start:stop]ᵀ right[start:stop], from row i and column j."""
    a = b = c = d = v.zeros(right)
    for k in range(start, stop):
        v.keep_rolled()
        shared = v.load(right, k, j)
        a = fma(shared, v.item(left, k, i), a)
        b = fma(shared, v.item(left, k, i + 1), b)
        c = fma(shared, v.item(left, k, i + 2), c)
        d = fma(shared, v.item(left, k, i + 3), d)
    return a, b, c, d


@_spliced
def _wave(turns: Any) -> Any:
    """Return cos and sin of 2π·turns, by polynomials on [−½, ½] with errors 1.2e-8 and 9.6e-8."""
    r = turns - v.rint(turns)
    s = r * r
    cosine = fma(fma(fma(s, 6.5458914, -25.9814603), s, 60.1719063), s, -85.4507696)
    cosine = fma(fma(fma(cosine, s, 64.9391622), s, -19.7392058), s, 1.0)
    sine = fma(fma(fma(s, -12.2712605, 41.2053937), s, -76.5801003), s, 81.5961838)
    sine = fma(fma(sine, s, -41.3414214), s, 6.28318282)
    return v.interleave(cosine, sine * r)
