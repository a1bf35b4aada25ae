"""Choosing a spec's bins, pairs and orders: from a pilot sample, or from declared ranges."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations, permutations

import numpy as np

from sketchcore.arrays import Floats, Integers, were_float32
from sketchcore.sketching.baseline import as_scores, interactions, middles, with_baseline
from sketchcore.sketching.bins import (
    MAX_ORDERS,
    MAX_PAIR_CELLS,
    MAX_PAIRS,
    MAX_SCORES,
    TAIL_EDGES,
    Binning,
    Bins,
    CrossTabLayout,
)
from sketchcore.sketching.encoding import Column, recode
from sketchcore.sketching.times import time_bins
from sketchcore.tables import Block

QUANTILES = 96
# Tables with more columns than this get fewer edges, and only their likeliest pairs are weighed.
WIDE = 64
WIDE_QUANTILES = 24
# No edge rests on fewer pilot rows than this, so the spec quotes none of them.
FEW_ROWS = 8
COMMON_SHARE = 0.0005
# Whole numbers within this span each get a bin, and up to this many values each a coarse bin.
WHOLE_SPAN, FEW_VALUES = 110, 32
SIDES = (32, 24, 20, 16)
# The pairs' tables and the moments of the levels share about this much of the file, given what a
# cell's count and a score's sum there take when there are some hundreds of thousands of rows.
PAIR_BYTES = 100_000
# A new spec takes no more than this, which leaves room for its extensions.
FIRST_PAIRS, FIRST_CELLS = 256, 200_000
# What a pair is taken to be worth if the pilot could not tell, as one column did not vary.
UNKNOWN_WORTH = 0.05
# A pair gains this worth if it explains all of the target's score that its columns alone do not.
# Two numbers of the pairs that explain most, and at least this share, keep the most bins.
INTERACTION_WORTH, STRONG, KEEN_COLUMNS = 10, 0.05, 2
COUNT_BYTES, SCORE_BYTES = 1.5, 1.5
SCORE_STEPS = 12  # In a standard deviation of a numeric target.
TAIL_STEPS = 1.8 ** np.arange(TAIL_EDGES)


def layout_from_pilot(
    columns: Sequence[Column], pilot: Block, target: str | None, groups: int = 1
) -> CrossTabLayout:
    """Choose the layout for a block of the columns. `groups` is how many copies a file holds."""
    numbers = [at for at, column in enumerate(columns) if column.levels is None]
    values = dict(zip(numbers, pilot.numbers.T.astype(np.float64), strict=True))
    quantiles = QUANTILES if len(columns) <= WIDE else WIDE_QUANTILES
    bins, codes = [], []
    for at, column in enumerate(columns):
        if column.levels is None:
            present = np.isfinite(values[at])
            bins.append(_number_bins(values[at][present], column.integer, quantiles))
            codes.append(np.where(present, bins[-1].locate(values[at]), -1))
        else:
            bins.append(Bins())
            codes.append(recode(pilot.labels[column.name], column.levels))
    counts = [np.bincount(each[each >= 0]) for each in codes]
    binning = Binning(
        columns, _with_target(columns, CrossTabLayout(bins=tuple(bins)), target, counts)
    )
    fine = np.array(codes) % np.diff(binning.starts)[:, None]
    layout = with_baseline(binning, fine)

    def cut(chosen: Sequence[int], side: int) -> tuple[Binning, Integers]:
        for at in chosen:
            bins[at] = bins[at].copy_with(cuts=_cuts(counts[at], side))
        binning = Binning(columns, layout.copy_with(bins=tuple(bins)))
        return binning, np.array([of[each] for of, each in zip(binning.coarse, fine, strict=True)])

    budget = _cell_budget(columns, layout) / max(1, groups / 16) ** 0.5
    for side in SIDES:
        binning, coarse = cut(numbers, side)
        used = np.array([np.count_nonzero(np.bincount(each)) for each in coarse])
        if (used.sum() ** 2 - used @ used) / 2 <= budget or len(columns) > WIDE:
            break
    candidates = _dependence(binning, coarse)
    shares = interactions(binning, fine, coarse, list(candidates))
    strongest = sorted(shares, key=shares.__getitem__, reverse=True)
    keen = [at for pair in strongest if shares[pair] >= STRONG for at in pair if at in numbers]
    if keen and side < SIDES[0]:
        binning, coarse = cut(list(dict.fromkeys(keen))[:KEEN_COLUMNS], SIDES[0])
        candidates = _dependence(binning, coarse)
    for pair, (worth, cells) in candidates.items():
        candidates[pair] = worth + INTERACTION_WORTH * shares.get(pair, 0), cells
    pairs = _within_budget(binning, candidates, budget)
    return binning.layout.copy_with(pairs=pairs, orders=find_orders(values))


def more_columns(
    layout: CrossTabLayout, columns: Sequence[Column], sample: Block
) -> CrossTabLayout:
    """Give bins and pairs to the columns that come after a layout's own, from a sample of all."""
    known, bins = len(layout.bins), list(layout.bins)
    numbers = [column for column in columns if column.levels is None]
    for column in columns[known:]:
        if column.levels is not None:
            bins.append(Bins())
            continue
        values = sample.numbers[:, numbers.index(column)].astype(np.float64)
        values = values[np.isfinite(values)]
        if column.time:
            bins.append(time_bins(column, values))
        else:
            fine = _number_bins(values, column.integer, QUANTILES)
            bins.append(fine.copy_with(cuts=_cuts(np.bincount(fine.locate(values)), SIDES[1])))
    binning = Binning(columns, layout.copy_with(bins=tuple(bins)))
    codes = binning.codes(sample, once=True)
    coarse = np.array([of[each] for of, each in zip(binning.coarse, codes, strict=True)])
    # A column has its share of the first budget. A time's parts share one between them.
    share = 2 * sum(not column.part for column in columns[known:]) / max(8, len(columns))
    room = MAX_PAIRS - len(layout.pairs), MAX_PAIR_CELLS * 4 // 5 - binning.cells
    pairs = _within_budget(
        binning, _dependence(binning, coarse, known), share * _cell_budget(columns, layout), room
    )
    return binning.layout.copy_with(pairs=(*layout.pairs, *pairs))


def _number_bins(values: Floats, whole: bool, quantiles: int) -> Bins:
    """An end of the span that few rows have is rounded outwards, so that it quotes none."""
    edges = np.array(_edges(values, whole, quantiles))
    span = []
    for sign, usual in zip((-1, 1), usual_range(values), strict=True):
        end = sign * float(np.max(sign * values))
        is_common = np.count_nonzero(values == end) >= min(FEW_ROWS, len(values))
        beyond = edges[sign * edges >= max(sign * end, sign * (end if is_common else usual))]
        span.append(float((beyond if len(beyond) else edges[[-(sign > 0)]])[-(sign < 0)]))
    return Bins(edges=edges.tolist(), span=(span[0], span[1]))


def layout_from_ranges(columns: Sequence[Column], target: str | None) -> CrossTabLayout:
    """Choose even bins, or log-spaced ones for a column with a knee, and pairs in their order."""
    quantiles = QUANTILES if len(columns) <= WIDE else WIDE_QUANTILES
    bins = tuple(_even_bins(each, quantiles) if each.bounds else Bins() for each in columns)
    layout = _with_target(columns, CrossTabLayout(bins=bins), target, None)
    binning, count = Binning(columns, layout), len(columns)
    nearest = [(a, a + gap) for gap in range(1, min(count, WIDE)) for a in range(count - gap)]
    with_target = [pair for pair in combinations(range(count), 2) if layout.target in pair]
    candidates = {
        pair: (1 / (pair[1] - pair[0]), int(binning.sides[list(pair)].prod()))
        for pair in [*with_target, *nearest]
    }
    budget = _cell_budget(columns, layout)
    return layout.copy_with(pairs=_within_budget(binning, candidates, budget))


def _cell_budget(columns: Sequence[Column], layout: CrossTabLayout) -> float:
    numbers = sum(column.levels is None for column in columns)
    moments = 12 * numbers * sum(len(column.levels or ()) for column in columns)
    room = max(PAIR_BYTES - moments, PAIR_BYTES / 2)
    return room / (COUNT_BYTES + SCORE_BYTES * len(layout.scores))


def roundest(low: float, high: float) -> float:
    """Return the number from `low` to `high` that is the simplest to write."""
    if low <= 0 <= high or not high > low:
        return 0.0 if low <= 0 <= high else float(low)
    power = math.floor(math.log10(high - low))
    for digit, exponent in ((1, power + 2), (1, power + 1), (5, power), (1, power)):
        step = float(f"{digit}e{exponent}")
        candidate = float(f"{round((low / 2 + high / 2) / step) * digit}e{exponent}")
        if low <= candidate <= high:
            break
    return candidate


def usual_range(values: Floats) -> tuple[float, float]:
    """Return round ends that next to all such values lie within, and that quote none of these."""
    ascending = np.sort(values.clip(-1e150, 1e150))
    low, high = -_upper_end(-ascending[::-1]), _upper_end(ascending)
    low = max(low, 0.0) if ascending[0] >= 0 else low
    return low + 0.0, high if high > low else low + 1


def _upper_end(ascending: Floats) -> float:
    """Extend the tail from the tenth largest value, as an exponential one would go on."""
    if len(ascending) < 40:
        end, step = ascending.mean(), ascending.std()
    elif (end := ascending[-10]) == ascending[-1]:  # A cap, or the last of a few values.
        return float(end)
    else:
        # The median of a few steps inwards is not misled by a gap in the tail.
        ranks = np.arange(10, min(50, len(ascending) // 2) + 1, 10)
        steps = -np.diff(ascending[-ranks]) / np.diff(np.log(ranks))
        step = np.median(steps[steps > 0]) if steps.any() else 0
    return roundest(float(end + 4.5 * step), float(end + 5.5 * step))


def _edges(values: Floats, whole: bool, quantiles: int) -> tuple[float, ...]:
    """Return common values, rounded quantiles of the others, and widening steps beyond them."""
    values = values.clip(-1e150, 1e150)
    distinct, counts = np.unique(values, return_counts=True)
    ranked = np.argsort(-counts, kind="stable")[: quantiles * 2 // 3]
    common = distinct[ranked[counts[ranked] >= max(FEW_ROWS, COMMON_SHARE * len(values))]]
    rest = np.sort(values[~np.isin(values, common)])
    edges = {0.0} if values.min() >= 0 and values.min() <= np.ptp(values) else set()
    edges |= set(common.tolist())

    bulk = np.quantile(values, [0.002, 0.998])
    if whole and np.ptp(bulk) <= WHOLE_SPAN * quantiles / QUANTILES and abs(bulk[0]) < 2**52:
        edges |= set(np.arange(bulk[0] // 5 * 5, bulk[1] // 5 * 5 + 6).tolist())
    elif len(rest):
        count = min(round(quantiles * (len(rest) / len(values)) ** 0.5), len(rest) // FEW_ROWS)
        # The cosine puts more of the quantiles in the tails.
        even = np.linspace(0, 1, max(count, 1) + 2)
        marks = np.quantile(rest, 0.25 * even + 0.75 * (1 - np.cos(np.pi * even)) / 2)
        for before, mark, after in zip(marks, marks[1:], marks[2:], strict=False):
            reach = 0.4 * min(mark - before, after - mark)
            if not reach and counts[np.searchsorted(distinct, mark)] < FEW_ROWS:
                reach = max(after - before, abs(mark) / 4)
            edge = roundest(mark - reach, mark + reach)
            edges.add(float(round(edge)) if whole else edge)
    every = _with_tails(sorted(edges), float(values.std()), whole, quantiles)
    if were_float32(distinct) and max(map(abs, every)) < 1e38:  # So that values can be on them.
        return tuple(np.unique(np.array(every, np.float32)).tolist())
    return every


def _with_tails(
    edges: list[float], spread: float, whole: bool, quantiles: int
) -> tuple[float, ...]:
    step = max(spread / 4 or abs(edges[0]) / 100 or 1, whole)
    reaches = step * TAIL_STEPS[:: QUANTILES // quantiles]
    tails = [
        roundest(*sorted([end + sign * 0.8 * reach, end + sign * 1.2 * reach]))
        for end, sign in ((edges[0], -1), (edges[-1], 1))
        for reach in reaches.tolist()
    ]
    return tuple(sorted({*edges, *(float(round(edge)) if whole else edge for edge in tails)}))


def _cuts(counts: Integers, side: int) -> tuple[int, ...]:
    """Join fine bins into about `side` coarse ones of equal count, with each heavy bin alone."""
    used = np.flatnonzero(counts)
    if len(used) <= FEW_VALUES:
        return tuple(used[1:].tolist())
    mass, cap = counts[used].astype(np.float64), counts.sum() / side
    for _ in range(20):  # A heavy bin takes one coarse bin, and leaves the others to the rest.
        cap = max(np.minimum(mass, cap).sum() / side, counts.sum() / side / 8)
    capped = np.minimum(mass, cap)
    middles = (np.cumsum(capped) - capped / 2) / capped.sum()
    # Part of the cuts go where the cosine would put them, which narrows the outermost bins.
    places = np.floor(side * (0.55 * middles + 0.45 * np.arccos(1 - 2 * middles) / np.pi))
    heavy = (mass >= cap) & (used % 2 == 1)
    starts = (np.diff(places) > 0) | heavy[1:] | heavy[:-1]
    return tuple(used[1:][starts].tolist())


def _even_bins(column: Column, quantiles: int) -> Bins:
    assert column.bounds is not None
    low, high = np.clip(column.bounds, -1e150, 1e150).tolist()
    fine, coarse = (_even_edges(column, low, high, count) for count in (quantiles * 4 // 3, 20))
    edges = sorted({low, *fine, *coarse, high})
    bins = Bins(edges=_with_tails(edges, (high - low) / 6, False, quantiles))
    # Spikes are commonest at the lower end, so that value gets a coarse bin of its own.
    cuts = {int(bins.locate(np.array(low))) + 1, *bins.locate(np.array(coarse)).tolist()}
    return bins.copy_with(cuts=tuple(sorted(cuts)))


def _even_edges(column: Column, low: float, high: float, most: int) -> list[float]:
    """Return under `most` round numbers strictly inside a range, evenly spaced on its scale."""
    if high - low < 1e-290:
        return []
    if column.knee:
        start, stop = column.transform(np.array([low, high]))
        marks = column.restore(np.linspace(start, stop, 4 * most + 1))
        edges = [roundest(*marks[[at - 1, at + 1]].tolist()) for at in range(4, 4 * most, 4)]
    else:
        power = math.floor(math.log10((high - low) / most))
        digit = next(each for each in (1, 2, 5, 10) if each * 10.0**power * most >= high - low)
        first = math.floor(low / (digit * 10.0**power))
        edges = [float(f"{(first + at) * digit}e{power}") for at in range(most + 1)]
    return [edge for edge in edges if low < edge < high]


def _with_target(
    columns: Sequence[Column],
    layout: CrossTabLayout,
    target: str | None,
    counts: Sequence[Integers] | None,
) -> CrossTabLayout:
    """Score a number by its bin's middle, and a category by indicators of its commonest levels."""
    if target is None:
        return layout
    binning = Binning(columns, layout)
    at = binning.names.index(target)
    column = columns[at]
    if column.levels is None:
        scores = np.array([as_scores(SCORE_STEPS * middles(binning, at))])
    else:
        levels = np.arange(len(column.levels))
        if counts is not None:
            levels = np.argsort(-counts[at], kind="stable")[: len(levels)]
        # The commonest level is what the others leave.
        scores = np.eye(len(column.levels) + 2)[levels[1 : 1 + MAX_SCORES]]
    return layout.copy_with(target=at, scores=tuple(map(tuple, scores.astype(int).tolist())))


Candidates = dict[tuple[int, int], tuple[float, int]]  # A pair's worth, and its cells in use.


def _dependence(binning: Binning, coarse: Integers, first_new: int = 0) -> Candidates:
    """Return the mutual information of pairs in the pilot, less what chance alone gives."""
    count, rows = coarse.shape
    pairs = list(combinations(range(count), 2))
    if count > WIDE:
        centred = coarse - coarse.mean(axis=1, keepdims=True)
        centred /= np.linalg.norm(centred, axis=1, keepdims=True) + 1e-30
        strength = np.abs(centred @ centred.T)
        # Correlation says nothing of levels, so their pairs come before weak ones of numbers.
        strength[np.setdiff1d(range(count), binning.numbers)] += 0.2
        strength[first_new or count :] += 4
        if binning.layout.target is not None:
            strength[binning.layout.target] += 2
        order = np.argsort(-(strength + strength.T)[np.triu_indices(count, 1)], kind="stable")
        pairs = [pairs[at] for at in order[: 4 * FIRST_PAIRS]]
    pairs = [(a, b) for a, b in pairs if b >= first_new]
    singles = [_entropy(np.bincount(each)) for each in coarse]
    candidates = {}
    for a, b in pairs:
        joint, used = _entropy(np.bincount(coarse[a] * binning.sides[b] + coarse[b]))
        chance = max(0, used - singles[a][1] - singles[b][1] + 1) / (2 * rows)
        worth = singles[a][0] + singles[b][0] - joint - chance
        is_unknown = min(singles[a][1], singles[b][1]) == 1 and count <= WIDE
        candidates[a, b] = UNKNOWN_WORTH if is_unknown else worth, used
    return candidates


def _entropy(counts: Integers) -> tuple[float, int]:
    shares = counts[counts > 0] / counts.sum()
    return float(-shares @ np.log(shares)), len(shares)


def _within_budget(
    binning: Binning,
    candidates: Candidates,
    budget: float,
    limits: tuple[int, int] = (FIRST_PAIRS, FIRST_CELLS),
) -> tuple[tuple[int, int], ...]:
    """Take the target's pairs, then a tree that links all columns, then the best for their size."""
    # Kruskal's algorithm. Importing SciPy's would add half to the time that a spec takes.
    tree, parts = set(), np.arange(len(binning.columns))
    for a, b in sorted(candidates, key=lambda pair: -candidates[pair][0]):
        if parts[a] != parts[b]:
            parts[parts == parts[b]] = parts[a]
            tree.add((a, b))

    def priority(pair: tuple[int, int]) -> tuple[bool, bool, float]:
        value, used = candidates[pair]
        return binning.layout.target in pair, pair in tree, value / used**0.5

    chosen: list[tuple[int, int]] = []
    most, room = limits
    for pair in sorted(candidates, key=priority, reverse=True):
        used, cells = candidates[pair][1], int(binning.sides[list(pair)].prod())
        if used <= budget and cells <= room and len(chosen) < most:
            chosen.append(pair)
            budget, room = budget - used, room - cells
    return tuple(sorted(chosen))


def find_orders(values: dict[int, Floats]) -> tuple[tuple[int, int], ...]:
    """Return the pairs with a ≤ b in next to every row, where unrelated values would often not."""
    by_chance = {}
    for a, b in permutations(values, 2) if len(values) <= WIDE else ():
        if np.count_nonzero(values[a][:200] > values[b][:200]) > 2:
            continue
        both = np.isfinite(values[a]) & np.isfinite(values[b])
        lower, upper = values[a][both], values[b][both]
        if len(lower) >= 100 and np.mean(lower > upper) <= 5e-4:
            by_chance[a, b] = np.searchsorted(np.sort(upper), lower).mean() / len(upper)
    likeliest = sorted(by_chance, key=by_chance.__getitem__, reverse=True)[:MAX_ORDERS]
    return tuple(sorted(pair for pair in likeliest if by_chance[pair] >= 0.005))
