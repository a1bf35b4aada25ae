"""The compiled pass over rows, a tile at a time so that every step works in cache.

Vectors run along the last axis of each array, which `accumulators.py` pads with zeros to fit them.
There is no fast-math here: each sum is taken in the order in which it is written.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.sketching.frequencies import QUINTIC, TURN
from sketchcore.sketching.kernel import vectors as v
from sketchcore.sketching.kernel.compiling import LEAN, inner
from sketchcore.sketching.kernel.compiling import compiled as compiled
from sketchcore.sketching.kernel.vectors import DOUBLES, SINGLES, fma

TILE = 256
# The waves of this many rows, for one band, fit the nearest cache.
STRIP = 64
# Equal terms round the same way each time, so a float32 sum takes this many of them at most.
RUN = 16
# Whole waves are at most 4,093, so the products of this many rows fit an int32.
WHOLE_STRIP = 128
# Adding this to a float32 of under a third its size leaves the nearest integer in its low bits.
_ROUNDER = 1.5 * 2**23
# Beyond this a float32 phase has no fractional part; the cap only keeps it finite.
LARGEST = 1e15
# Past this squared norm, sums of squares over many rows could overflow.
LARGEST_SQUARED_NORM = 1e280


class Workspace(NamedTuple):
    """What a pass needs to know, and room for a tile of rows at each step."""

    scaling: Floats  # The centre, and the inverse of the scale.
    slots: Integers  # Each coordinate's place among those that a frequency sees, or −1.
    axes: Floats  # Seen coordinates x the few directions that the frequencies span; or empty.
    base: Floats  # Float32 turns: bands x seen coordinates or directions x `frequencies`.
    frequencies: int  # In one band, or in all if they are independent.
    points: Floats  # Coordinates x rows.
    norms: Floats
    kept: Integers
    figures: Floats  # Of each coordinate in the tile: its lowest, its highest, and its mean.
    narrow: Floats  # The seen coordinates, standardised, in float32.
    projected: Floats  # Those along the `axes`; or `narrow` itself.
    cosines: Floats
    sines: Floats
    partial: Floats  # One band's products over the tile in float32, or its waves' own in int32.
    near: float  # Up to this squared norm, `_ROUNDER` serves for every phase.


class Indicators(NamedTuple):
    """The coordinates of a block that are 0 or 1, of which only those that are 1 cost anything.

    Indicator j says that the number j is missing. Each category's levels follow.
    """

    fills: bool  # Whether a missing number is put at the centre, or leaves its row out.
    first_levels: Integers  # Each category's first indicator.
    slots: Integers  # Each indicator's row of `narrow`: the last, if no frequency sees it.
    first_slot: int
    absent: Floats  # Numbers x rows of the tile, and then each row's count of them.
    rows: Floats  # The tile's points, as rows x numbers.
    active: Integers
    levels: Integers  # Categories x rows of the block.
    filled: Flags  # Set for each row of the block that has a number put at the centre.


class IndicatorSums(NamedTuple):
    """Sums over the rows where an indicator is 1."""

    sums: Floats  # Indicators x numbers.
    pairs: Floats  # Each pair is counted in one of its two orders.
    gap_squares: Floats  # Numbers that are missing x numbers that are squared.


@compiled(**LEAN)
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
    whole_products: Floats | None,
    sums: Floats | None,
    indicators: Indicators | None,
    indicator_sums: Any,
) -> int:
    """Add the rows of `table[0]` at `positions` to the totals of `seen` rows; return their count.

    A row with a NaN, an infinity or a huge value is left out. The others get their squared norms
    written at their positions. Paired frequencies give `products` or `whole_products`, and
    independent ones `sums`. A path whose argument is None is not compiled.
    """
    for start in range(0, len(positions), TILE):
        chosen = positions[start : start + TILE]
        count, has_gaps = 0, False
        while len(chosen) > count:  # Again, if some rows must be filled or left out.
            gather(table[0], chosen, space.points)
            may_fill = False
            if indicators is not None:
                may_fill = indicators.fills and not has_gaps
                if has_gaps:
                    _fill_gaps(space, indicators.absent, len(chosen))
            _standardise(space, len(chosen))
            count = _keep_usable(space, chosen, squared_norms)
            if count < len(chosen) and may_fill:
                count, has_gaps = 0, True
            elif count < len(chosen):
                chosen, count = space.kept[:count], 0
        if count:
            if indicators is not None:
                _add_indicators(space, indicators, indicator_sums, chosen, has_gaps)
            _centre(space, count, seen, mean, extent)
            _add_scatter(space, count, scatter)
            if products is not None:
                _add_paired(space, count, products)
            if whole_products is not None:
                _project(space, count)
                _add_whole(space, count, whole_products)
            if sums is not None:
                _add_direct(space, count, sums)
            seen += count
    return seen


@inner
def gather(rows: Floats, chosen: Integers, columns: Floats) -> None:
    """Copy the chosen rows into columns, and repeat the first to fill two more vectors."""
    count, width, done = len(chosen), rows.shape[1], 0
    if rows.strides[0] == rows.itemsize:
        breaks, lanes = 0, v.BYTES // rows.itemsize
        for i in range(count):
            breaks |= chosen[i] - i - chosen[0]
        done = 0 if breaks else count - count % lanes
        for j in range(width):
            for i in range(0, done, lanes):
                v.keep_rolled()
                v.store(columns, j, i, v.load(rows.T, j, chosen[0] + i))
    for i in range(done, count, 4):
        last = count - 1
        a, b = chosen[i], chosen[min(i + 1, last)]
        c, d = chosen[min(i + 2, last)], chosen[min(i + 3, last)]
        for j in range(width):
            v.keep_rolled()
            for at in range(4):
                v.store(columns, j, i + at, v.item(rows, (a, b, c, d)[at], j))
    for j in range(width):
        first = v.zeros(columns) + v.item(columns, j, 0)
        v.store(columns, j, count, v.join(first, first))


@inner
def _fill_gaps(space: Workspace, absent: Floats, count: int) -> None:
    points, width = space.points, len(space.slots)
    for i in range(0, count + DOUBLES, DOUBLES):
        gaps = v.zeros(points)
        for j in range(width):
            v.keep_rolled()
            value = v.load(points, j, i)
            gap = v.finite_or(value - value, 1.0)
            gaps = gaps + gap
            v.store(absent, j, i, gap)
            v.store(points, j, i, v.finite_or(value, v.item(space.scaling, 0, j)))
        v.store(absent, width, i, gaps)


@inner
def _add_indicators(
    space: Workspace, tile: Indicators, totals: IndicatorSums, chosen: Integers, has_gaps: bool
) -> None:
    """Add each row's numbers to the sums of its indicators, and show those to the frequencies."""
    points, narrow, rows, active = space.points, space.narrow, tile.rows, tile.active
    width, categories = len(space.slots), len(tile.levels)
    for slot in range(tile.first_slot, len(narrow) - 1):
        for i in range(0, TILE, SINGLES):
            v.keep_rolled()
            v.store(narrow, slot, i, v.zeros(narrow))
    count = len(chosen) if categories or has_gaps else 0
    for i in range(count):
        for j in range(width):
            v.keep_rolled()
            v.store(rows, i, j, v.item(points, j, i))
    for i in range(count):
        found = categories
        for at in range(categories):
            v.keep_rolled()
            v.store(active, 0, at, tile.first_levels[at] + v.item(tile.levels, at, chosen[i]))
        if has_gaps and v.item(tile.absent, width, i):
            tile.filled[chosen[i]] = True
            for j in range(width):
                if v.item(tile.absent, j, i):
                    v.store(active, 0, found, j)
                    found += 1
                    for k in range(0, width, DOUBLES):
                        v.keep_rolled()
                        v.add_to(totals.gap_squares, j, k, v.load(rows, i, k) * v.load(rows, i, k))
        for at in range(found):
            one = v.item(active, 0, at)
            v.store(narrow, v.item(tile.slots, 0, one), i, 1.0)
            for k in range(0, width, DOUBLES):
                v.keep_rolled()
                v.add_to(totals.sums, one, k, v.load(rows, i, k))
            for other in range(at + 1):
                v.keep_rolled()
                v.add_to(totals.pairs, one, v.item(active, 0, other), 1.0)


@inner
def _standardise(space: Workspace, count: int) -> None:
    """Standardise the tile's points in place, and note their norms and figures."""
    points, norms, figures = space.points, space.norms, space.figures
    for i in range(0, count, DOUBLES):
        v.store(norms, 0, i, v.zeros(norms))
    for j in range(len(space.slots)):
        centre, factor = v.item(space.scaling, 0, j), v.item(space.scaling, 1, j)
        # Starting from a real value keeps a constant column's variance at exactly zero.
        first, offsets = (v.item(points, j, 0) - centre) * factor, v.zeros(points)
        low = high = v.load(points, j, 0)
        for i in range(0, count, DOUBLES):
            v.keep_rolled()
            value = v.load(points, j, i)
            low, high = v.lesser(value, low), v.greater(value, high)
            point = (value - centre) * factor
            offsets = offsets + (point - first)
            v.store(norms, 0, i, fma(point, point, v.load(norms, 0, i)))
            v.store(points, j, i, point)
        v.store(figures, 0, j, v.least(low))
        v.store(figures, 1, j, v.greatest(high))
        v.store(figures, 2, j, v.total(offsets) / count)


@inner
def _keep_usable(space: Workspace, chosen: Integers, squared_norms: Floats) -> int:
    """List and count the rows that can be summed, and write out their norms."""
    count = 0
    for i in range(len(chosen)):
        v.keep_rolled()
        norm = v.item(space.norms, 0, i)
        if norm < LARGEST_SQUARED_NORM:
            squared_norms[chosen[i]] = norm
            space.kept[count] = chosen[i]
            count += 1
    return count


@inner
def _centre(space: Workspace, count: int, seen: int, mean: Floats, extent: Floats) -> None:
    """Narrow the tile's points, centre them, and merge their figures as `Moments` does."""
    points, figures, share = space.points, space.figures, count / (seen + count)
    for j in range(len(space.slots)):
        first, offset, slot = v.item(points, j, 0), v.item(figures, 2, j), space.slots[j]
        for i in range(0, count, DOUBLES):
            v.keep_rolled()
            point = v.load(points, j, i)
            v.store(points, j, i, point - first - offset)
            if slot >= 0:
                v.store(space.narrow, slot, i, v.lesser(v.greater(point, -LARGEST), LARGEST))
        v.store(points, j, count, v.zeros(points))
        v.store(extent, 0, j, min(v.item(extent, 0, j), v.item(figures, 0, j)))
        v.store(extent, 1, j, max(v.item(extent, 1, j), v.item(figures, 1, j)))
        # The mean's second row carries what rounding takes from its first (Kahan, 1965).
        rounded, carried = v.item(mean, 0, j), v.item(mean, 1, j)
        gap = (first - rounded) + (offset - carried)
        step = gap * share + carried
        v.store(mean, 0, j, rounded + step)
        v.store(mean, 1, j, step - (rounded + step - rounded))
        # The scatter between the two means is that of one more row.
        v.store(points, j, count, gap * math.sqrt(seen * share))


@inner
def _add_scatter(space: Workspace, count: int, scatter: Floats) -> None:
    """Add the products of the centred points to the upper triangle, four by two at a time."""
    points, width = space.points, len(space.slots)
    for i in range(0, width, 4):
        for j in range(i, width, 2):
            a = b = c = d = e = f = g = h = v.zeros(points)
            for k in range(0, count + 1, DOUBLES):
                v.keep_rolled()
                x, y = v.load(points, j, k), v.load(points, j + 1, k)
                a, b = _both(x, y, v.load(points, i, k), a, b)
                c, d = _both(x, y, v.load(points, i + 1, k), c, d)
                e, f = _both(x, y, v.load(points, i + 2, k), e, f)
                g, h = _both(x, y, v.load(points, i + 3, k), g, h)
            for at in range(8):
                v.add_to(scatter, i + at // 2, j + at % 2, v.total((a, b, c, d, e, f, g, h)[at]))


@inner
def _add_paired(space: Workspace, count: int, products: Floats) -> None:
    """Add UᵀV to each band's products, U and V being the waves of its left and its right set."""
    partial, side = space.partial, space.frequencies // 2
    for band in range(len(products)):
        for start in range(0, count, STRIP):
            rows = min(STRIP, count - start)
            _fill_waves(space, space.base[band], start, rows)
            for first in range(0, rows, RUN):
                _multiply_waves(space, side, first, min(first + RUN, rows))
        for i in range(4 * (side + side % 2)):
            for j in range(0, side, SINGLES):
                v.keep_rolled()
                v.add_to(products[band], i, j, v.load(partial, i, j))
                v.store(partial, i, j, v.zeros(partial))


@inner
def _fill_waves(space: Workspace, base: Floats, start: int, rows: int) -> None:
    for j in range(0, space.frequencies, 2 * SINGLES):
        for i in range(0, rows, 4):
            turns = _phases(space.narrow, start + i, base, j)
            for row in range(4):
                cosine, sine = _wave(v.join(turns[2 * row], turns[2 * row + 1]))
                v.store(space.cosines, i + row, j, cosine)
                v.store(space.sines, i + row, j, sine)


@inner
def _multiply_waves(space: Workspace, side: int, start: int, stop: int) -> None:
    """Each left frequency has four rows of products: cos·cos, cos·sin, sin·cos and sin·sin."""
    cosines, sines = space.cosines, space.sines
    for j in range(0, side, SINGLES):
        for i in range(0, side, 2):
            a = b = c = d = e = f = g = h = v.zeros(cosines)
            for k in range(start, stop):
                v.keep_rolled()
                x, y = v.load(cosines, k, side + j), v.load(sines, k, side + j)
                a, b = _both(x, y, v.item(cosines, k, i), a, b)
                c, d = _both(x, y, v.item(sines, k, i), c, d)
                e, f = _both(x, y, v.item(cosines, k, i + 1), e, f)
                g, h = _both(x, y, v.item(sines, k, i + 1), g, h)
            for at in range(8):
                v.add_to(space.partial, 4 * i + at, j, (a, b, c, d, e, f, g, h)[at])


@inner
def _project(space: Workspace, count: int) -> None:
    seen = space.narrow[: len(space.axes)]
    for i in range(0, len(space.base[0]) if len(space.axes) else 0, 4):
        for j in range(0, count, 2 * SINGLES):
            block = _phases(space.axes, i, seen, j)
            for row in range(4):
                v.store(space.projected, i + row, j, v.join(block[2 * row], block[2 * row + 1]))


@inner
def _add_whole(space: Workspace, count: int, products: Floats) -> None:
    """Do as `_add_paired`, in 16-bit integers. A row of the waves interleaves two of the table."""
    farthest = v.load(space.norms, 0, 0)
    for i in range(0, count, DOUBLES):
        farthest = v.greater(farthest, v.load(space.norms, 0, i))
    is_far = v.greatest(farthest) > space.near
    for band in range(len(products)):
        for start in range(0, count, WHOLE_STRIP):
            rows = min(WHOLE_STRIP, count - start)
            _fill_whole_waves(space, space.base[band], start, rows, is_far)
            _multiply_whole_waves(space, (rows + 1) // 2, products[band])


@inner
def _fill_whole_waves(space: Workspace, base: Floats, start: int, rows: int, is_far: bool) -> None:
    cosines, sines = space.cosines, space.sines
    for j in range(0, space.frequencies, 2 * SINGLES):
        for i in range(0, rows, 4):
            a, b, c, d, e, f, g, h = _phases(space.projected, start + i, base, j)
            v.store(sines, i >> 1, 2 * j, v.join(_angles(a, c, is_far), _angles(b, d, is_far)))
            v.store(
                sines, (i >> 1) + 1, 2 * j, v.join(_angles(e, g, is_far), _angles(f, h, is_far))
            )
        for i in range((rows + 1) // 2):
            v.keep_rolled()
            angles = v.join(v.load(sines, i, 2 * j), v.load(sines, i, 2 * (j + SINGLES)))
            v.store(cosines, i, 2 * j, _whole_cosine(angles))
            v.store(sines, i, 2 * j, _whole_cosine(angles - TURN // 4))
    for i in range(rows, rows + -rows % 4):
        for j in range(space.frequencies):
            v.keep_rolled()
            v.store(cosines, i >> 1, 2 * j + i % 2, 0)
            v.store(sines, i >> 1, 2 * j + i % 2, 0)


@inner
def _angles(first: Any, second: Any, is_far: bool) -> Any:
    """Round two rows' phases, and drop their whole turns. `is_far` changes only the speed."""
    if is_far:
        v.keep_rolled()
        first = first - v.rint(first * (1 / TURN)) * TURN
        second = second - v.rint(second * (1 / TURN)) * TURN
    return v.low_bits(first + _ROUNDER, second + _ROUNDER)


@inner
def _whole_cosine(angles: Any) -> Any:
    """Return the cosines of `frequencies.whole_waves`."""
    x = v.magnitude(angles) - TURN // 4
    square = v.fixed_product(x, x)
    slope = v.fixed_product(v.fixed_product(square, QUINTIC[2]) + QUINTIC[1], square) + QUINTIC[0]
    return v.fixed_product(slope, x)


@inner
def _multiply_whole_waves(space: Workspace, pairs: int, products: Floats) -> None:
    """Add the products of a strip, laid out as in `_multiply_waves`."""
    cosines, sines, own, side = space.cosines, space.sines, space.partial, space.frequencies // 2
    if v.SLOW_PRODUCTS:
        for j in range(0, space.frequencies, SINGLES):
            a = b = v.zeros(own)
            for k in range(0, pairs, 2):
                v.keep_rolled()
                a = a - v.pair_products(v.load(cosines, k, 2 * j), v.load(cosines, k + 1, 2 * j))
                b = b - v.pair_products(v.load(sines, k, 2 * j), v.load(sines, k + 1, 2 * j))
            v.store(own, 0, j, a)
            v.store(own, 1, j, b)
    for j in range(0, side, SINGLES):
        right = 2 * (side + j)
        for i in range(0, side, 2):
            a = c = e = g = v.load(own, 0, side + j)
            b = d = f = h = v.load(own, 1, side + j)
            for k in range(0, pairs, 2):
                v.keep_rolled()
                x = v.load(cosines, k, right), v.load(cosines, k + 1, right)
                y = v.load(sines, k, right), v.load(sines, k + 1, right)
                a, b = _four_rows(x, y, cosines, k, i, a, b)
                c, d = _four_rows(x, y, sines, k, i, c, d)
                e, f = _four_rows(x, y, cosines, k, i + 1, e, f)
                g, h = _four_rows(x, y, sines, k, i + 1, g, h)
            for at in range(8):
                total = (a, b, c, d, e, f, g, h)[at] + v.item(own, at // 2 % 2, i + at // 4)
                v.add_to(products, 4 * i + at, j, total)


@inner
def _four_rows(x: Any, y: Any, waves: Floats, k: int, i: int, to_x: Any, to_y: Any) -> Any:
    """Add the products of one left wave with two vectors of right ones.

    (p + s)(q + r) is pr + qs, plus each side's own pq and rs, which are taken away once for the
    whole strip. That halves the multiplications (Winograd, 1968).
    """
    p, q = v.load_pair(waves, k, 2 * i), v.load_pair(waves, k + 1, 2 * i)
    if v.SLOW_PRODUCTS:
        return to_x + v.pair_products(p + x[1], q + x[0]), to_y + v.pair_products(
            p + y[1], q + y[0]
        )
    to_x, to_y = to_x + v.pair_products(p, x[0]), to_y + v.pair_products(p, y[0])
    return to_x + v.pair_products(q, x[1]), to_y + v.pair_products(q, y[1])


@inner
def _add_direct(space: Workspace, count: int, sums: Floats) -> None:
    """Add up the cosines and the sines of each frequency, which never leave the registers."""
    base = space.base[0]
    for j in range(0, space.frequencies, 2 * SINGLES):
        for start in range(0, count, RUN):
            cosines = sines = v.join(v.zeros(base), v.zeros(base))
            for i in range(start, min(start + RUN, count), 4):
                turns = _phases(space.narrow, i, base, j)
                for row in range(4):
                    if i + row < count:
                        cosine, sine = _wave(v.join(turns[2 * row], turns[2 * row + 1]))
                        cosines, sines = cosines + cosine, sines + sine
            v.add_to(sums, 0, j, cosines)
            v.add_to(sums, 1, j, sines)


@inner
def _phases(narrow: Floats, i: int, base: Floats, j: int) -> Any:
    """Return two vectors of phases for each of four rows, from row i and frequency j."""
    a = b = c = d = e = f = g = h = v.zeros(base)
    for k in range(len(base)):
        v.keep_rolled()
        x, y = v.load(base, k, j), v.load(base, k, j + SINGLES)
        a, b = _both(x, y, v.item(narrow, k, i), a, b)
        c, d = _both(x, y, v.item(narrow, k, i + 1), c, d)
        e, f = _both(x, y, v.item(narrow, k, i + 2), e, f)
        g, h = _both(x, y, v.item(narrow, k, i + 3), g, h)
    return a, b, c, d, e, f, g, h


@inner
def _both(x: Any, y: Any, factor: Any, to_x: Any, to_y: Any) -> Any:
    return fma(x, factor, to_x), fma(y, factor, to_y)


@inner
def _wave(turns: Any) -> Any:
    """Return cos and sin of 2π·turns, by polynomials on [−½, ½] with errors 1.2e-8 and 9.6e-8."""
    r = turns - v.rint(turns)
    s = r * r
    cosine = fma(fma(fma(s, 6.5458914, -25.9814603), s, 60.1719063), s, -85.4507696)
    cosine = fma(fma(fma(cosine, s, 64.9391622), s, -19.7392058), s, 1.0)
    sine = fma(fma(fma(s, -12.2712605, 41.2053937), s, -76.5801003), s, 81.5961838)
    sine = fma(fma(sine, s, -41.3414214), s, 6.28318282)
    return cosine, sine * r
