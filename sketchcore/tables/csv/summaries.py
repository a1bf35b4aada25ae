"""Rows whose numbers are the sums or means of the rows above, and the chance of that in data.

A chance is a rough estimate for one row: in each column, how often a value would land so near.
Numbers that follow from nothing count against it.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

import numpy as np

from sketchcore.arrays import Floats, Integers

END_ROWS = 10

_ROUNDING = 1e-3
_STALE = 0.02  # A closing total may count rows that are not shown.
_UNEXPLAINED = 10.0
_MEAN_PENALTY = 4.0
_WEAK = 0.1
_FIRST_FRACTION = 1e-2
_STANDARD_ERRORS = 4
_SAMPLE_ROWS = 512
_SEARCHED_COLUMNS = 4
_SEGMENTS = 32
_NEARBY = np.arange(-4, 4)
_FEWEST_OUTWEIGHED, _MOST_OUTWEIGHED = 20, 500
_PLACES = 10.0 ** np.arange(10)


def _last_place(values: Floats) -> Floats:
    """Return the unit of each value's last decimal place."""
    scaled = values[..., None] * _PLACES
    shown = np.abs(scaled - np.rint(scaled)) <= 1e-13 * np.abs(scaled)
    unit = np.where(shown.any(axis=-1), 1 / _PLACES[shown.argmax(axis=-1)], 0)
    return np.asarray(np.maximum(unit, 1e-9 * np.abs(values)))


def _zeroed(values: Floats) -> Floats:
    is_finite = np.isfinite(values)
    return values if is_finite.all() else np.where(is_finite, values, 0)


def _sample(values: Floats) -> Floats:
    """Return evenly spaced rows, with each column sorted and its gaps last."""
    return np.sort(values[:: 1 + len(values) // _SAMPLE_ROWS], axis=0)


def _middle(sample: Floats) -> Floats:
    """Return the medians of sorted columns."""
    return np.asarray(
        sample[np.isfinite(sample).sum(axis=0) // 2 % len(sample), range(sample.shape[1])]
    )


def _tie_share(rows: Floats, sample: Floats) -> Floats:
    """Return the share of the other rows that hold each of these values."""
    ties = [
        np.searchsorted(column, own, "right") - np.searchsorted(column, own)
        for column, own in zip(sample.T, rows.T, strict=True)
    ]
    return np.asarray((np.column_stack(ties) - 1) / len(sample))


def _row_chance(rows: Floats, chances: Floats, run: Integers, sample: Floats) -> Floats:
    """Join the chances of a row's cells, which are infinite where a cell is unexplained."""
    cells = np.minimum(1, np.maximum(chances, _tie_share(rows, sample)))
    cells = np.where(np.isfinite(chances), cells, _UNEXPLAINED)
    # Prices and quantities of a few rows often add up, in every column at once.
    least = 0.1 ** np.minimum(run + 1, 99)
    return np.asarray(np.maximum(np.where(np.isnan(rows), 1, cells).prod(axis=1), least))


def closing(values: Floats, *, is_whole: bool, is_last: bool) -> tuple[Integers, float]:
    """Return the row near the end that is likeliest to sum up all above it, and its chance.

    Other statistics may stand above it, and are returned first. Unless `values` `is_whole`, a mean
    is known only roughly. Unless its end `is_last` in the file, a sum must be exact.
    """
    first = max(2, len(values) - END_ROWS)
    stop, row = (each + first for each in np.triu_indices(len(values) - first))
    own, zeroed, sample = values[row], _zeroed(values), _sample(values)

    def above(cells: Floats) -> Floats:
        sums = cells[:first].sum(axis=0) + np.cumsum(cells[first:], axis=0) - cells[first:]
        return np.asarray(sums[stop - first])

    total, count = above(zeroed), above(np.isfinite(values) + 0.0)
    mean, unit = total / count, _last_place(own)
    deviations = np.sort(np.abs(sample - _middle(sample)), axis=0)
    spread = np.where(
        _middle(deviations) > 0, _middle(deviations), _zeroed(deviations).mean(axis=0)
    )

    def cauchy(target: Floats, scale: Floats, tolerance: Floats) -> Floats:
        width = np.maximum(2 * np.abs(own - target), unit)
        chance = np.fmin(1, width / (np.pi * scale * (1 + ((target - mean) / scale) ** 2)))
        return np.where(np.abs(own - target) <= tolerance, chance, np.inf)

    slack = (_STALE if is_last else _ROUNDING) * np.abs(own)
    as_sum = cauchy(total, np.maximum(spread, np.abs(mean) / 2), slack)
    as_sum *= np.minimum(1, 3 / count)  # Far out, few columns have as heavy a tail as Cauchy's.
    # In 1, 2, 3 and in 1, 2, 4, 8, 16 the last value only continues a series.
    previous, earlier = values[row - 1], values[row - 2]
    doubles = np.isclose(own, 2 * previous, _STALE) & np.isclose(own, 4 * earlier, _STALE)
    as_sum[
        (count < 2) | (own == 0) | (doubles & (count > 3)) | (own - previous == previous - earlier)
    ] = np.inf
    error = np.sqrt((above(zeroed**2) / count - mean**2) / count) if not is_whole else 0
    as_mean = cauchy(mean, spread, 0.501 * unit + _STANDARD_ERRORS * error)
    as_mean[np.isfinite(as_mean) & ((as_mean > _WEAK) | (own == 0))] = (
        1  # Many columns are so at once.
    )
    is_first_fraction = (own % 1 > 0) & ~(np.rint(zeroed[:first]) != zeroed[:first]).any(axis=0)
    as_mean[is_first_fraction] *= _FIRST_FRACTION
    chances = _row_chance(own, np.minimum(as_sum, as_mean), stop, sample)
    chances *= np.where(np.isfinite(as_sum).any(axis=1), 1, _MEAN_PENALTY)
    chances *= np.minimum(len(values) - stop, 3) ** 3  # Most summaries are the very last row.
    for best in np.argsort(chances)[: np.count_nonzero(chances < 0.5)]:
        between = values[stop[best] : row[best]]
        if not len(between) or is_statistic(between, values[: stop[best]]).all():
            return np.arange(stop[best], row[best] + 1), float(chances[best])
    return row[:0], np.inf


def is_near_sum(row: Floats, run: Floats) -> bool:
    """Return whether, in most of its columns, a row is about the sum of a run of rows."""
    is_near = np.abs(row - _zeroed(run).sum(axis=0)) <= _STALE * np.abs(row)
    return bool(2 * is_near.sum() >= np.isfinite(row).sum())


def is_statistic(rows: Floats, data: Floats) -> np.ndarray:
    """Return which rows hold only one statistic of the data's columns, such as their maxima."""
    count = np.isfinite(data).sum(axis=0)
    data = np.where(count, data, 0)  # NumPy warns of a column with no value.
    kinds = (np.nansum, np.nanmean, np.nanmedian, np.nanmin, np.nanmax, np.nanstd)
    known = [kind(data, axis=0) for kind in kinds]
    known += [known[-1] * np.sqrt(count / (count - 1)), count]
    fits = (np.abs(rows - np.array(known)[:, None]) <= 0.501 * _last_place(rows)) | np.isnan(rows)
    return np.asarray(fits.all(axis=2).any(axis=0))


def subtotals(values: Floats, opens: bool, most: float) -> list[tuple[Integers, float]]:
    """Return series of rows, each the sum of those since the one before, and the series' chances.

    Only chances up to `most` are of interest. If the first rows and the largest ones show none,
    the rest are not searched.
    """
    # Subtotals rise and fall, unlike row numbers, times and Fibonacci's.
    stored = values[::-1] if values.strides[0] < 0 else values
    earlier, later = stored[:-1], stored[1:]
    varied = np.flatnonzero((later < earlier).any(axis=0) & (later > earlier).any(axis=0))
    half = _SEARCHED_COLUMNS // 2
    searched = np.union1d(varied[:half], varied[-half:])
    if not len(searched):
        return []
    # Only a column with a towering value can hold the sum of a long run.
    tall = [at for at in searched if len(values) > _SAMPLE_ROWS and _towers(values[:, at])]
    values = values if tall else values[:_SAMPLE_ROWS]
    length = len(values) // _SEGMENTS
    seeds = [np.arange(min(len(values), _SAMPLE_ROWS))]
    for at in tall:
        sizes = np.abs(_zeroed(values[: length * _SEGMENTS, at])).reshape(_SEGMENTS, length)
        seeds.append(sizes.argmax(axis=1) + length * np.arange(_SEGMENTS))

    def series(rows: Integers, whole: Collection[int]) -> list[tuple[Integers, float]]:
        columns = [values[: None if at in whole else _SAMPLE_ROWS, at] for at in searched]
        start, row = _runs(values, columns, rows)
        chances = _run_chances(values, start, row) if len(row) else np.empty(0)
        found = _linked(start, row, chances, values[row][:, searched])
        # A series that starts with the table had one place to start in, and any other had all.
        placed = (
            (own, chance * (1 if opens and not first else len(values)))
            for own, first, chance in found
        )
        return [(own, chance) for own, chance in placed if chance <= most]

    found = series(np.unique(np.concatenate(seeds)), tall)
    is_likely = any(len(own) > 2 and chance < 1e-3 for own, chance in found)
    return series(np.arange(len(values)), searched) if is_likely and tall else found


def _peak(column: Floats) -> int:
    """Return the row of the value that is farthest from zero."""
    # NumPy is several times as slow on an array that runs backwards.
    step = -1 if column.strides[0] < 0 else 1
    stored = column[::step]
    is_peak = stored == max(np.fmax.reduce(stored), np.fmin.reduce(stored), key=abs)
    return int(is_peak[::step].argmax())


def _towers(column: Floats) -> bool:
    """Return whether a column's peak could be the sum of a long run."""
    row = _peak(column)
    # Gaps, or the start of the rows, may leave too few values just above it to compare with.
    near = np.append(column[:row][: -_SAMPLE_ROWS - 1 : -1], column[row + 1 :][:_SAMPLE_ROWS])
    return bool(abs(column[row]) >= np.abs(near[np.isfinite(near)][:_FEWEST_OUTWEIGHED]).sum())


def _runs(values: Floats, columns: Sequence[Floats], rows: Integers) -> tuple[Integers, Integers]:
    """Return each start and row such that, in some column, the rows between add up to that row."""
    pairs, places = [], len(values) + 1
    for column in columns:
        running, ends = np.append(0, _zeroed(column)).cumsum(), rows[rows < len(column)]
        # The stable sort is slow where the sum wanders, and is needed only where it has ties.
        order = np.argsort(running, kind="quicksort" if (column < 0).any() else "stable")
        if not np.diff(ascending := running[order]).all():
            order = np.argsort(running, kind="stable")
        own = column[ends, None]
        wanted = running[ends, None] - own
        start = order[(np.searchsorted(ascending, wanted) + _NEARBY).clip(0, len(order) - 1)]
        is_near = np.abs(running[start] - wanted) < _ROUNDING * np.abs(own)
        pairs.append((ends[:, None] * places + start)[is_near & (start < ends[:, None] - 1)])
    # A group of one row is followed by its copy.
    copies = rows[(rows > 0) & (_zeroed(values[rows]) == _zeroed(values[rows - 1])).all(axis=1)]
    pairs.append(copies * places + copies - 1)
    row, start = np.divmod(np.unique(np.concatenate(pairs)), places)
    return start, row


def _run_totals(values: Floats, start: Integers, stop: Integers) -> Floats:
    cuts, places = np.unique([start, stop], return_inverse=True)
    parts = [np.add.reduceat(_zeroed(column[: cuts[-1]]), cuts[:-1]) for column in values.T]
    sums = np.pad(np.cumsum(parts, axis=1).T, ((1, 0), (0, 0)))
    return np.asarray(np.diff(sums[places.reshape(2, -1)], axis=0)[0])


def _run_chances(values: Floats, start: Integers, row: Integers) -> Floats:
    own, total, run = values[row], _run_totals(values, start, row), row - start
    sample, unit, mean = _sample(values), _last_place(own), total / run[:, None]
    # Some run's sum comes within one row's size of any value, so only a nearer one counts.
    size = np.fmax(np.abs(mean), _middle(np.sort(np.abs(sample), axis=0)))
    gap = np.abs(own - total)
    is_sum = gap <= np.minimum(_ROUNDING * np.abs(own), 2 * np.sqrt(run[:, None]) * unit)
    # A wave adds up to its own values again and again, but none of them stands out.
    stands_out = np.abs(own) >= 0.99 * np.abs(_zeroed(values[[row - 1, row - 2]])).sum(axis=0)
    # A large value is rare, but where signs cancel, many runs come near it.
    rarity = size / np.abs(own) * np.maximum(1, size * run[:, None] / np.abs(own))
    chances = np.where(is_sum | (np.abs(own - mean) <= 0.501 * unit), 1, np.inf)  # Also a key.
    chances = np.where(is_sum & stands_out, rarity * np.maximum(2 * gap, unit) / size, chances)
    chances[np.isnan(chances)] = 1
    return np.where(run > 1, _row_chance(own, chances, run, sample), 1)


def _linked(
    start: Integers, row: Integers, chances: Floats, totals: Floats
) -> Iterator[tuple[Integers, int, float]]:
    """Yield the least likely series of runs that follow one another: rows, start and chance."""
    links: dict[int, tuple[float, int]] = {}  # For a row, the best series' log chance and last run.
    for run in np.flatnonzero(chances <= 1).tolist() if (chances < 1).any() else ():
        score = np.log(chances[run]) + links.get(start[run] - 1, (0.0, 0))[0] - 1e-9
        if score < links.get(row[run], (0.0, 0))[0]:
            links[row[run]] = score, run
    taken = np.zeros(row.max(initial=0) + 1, bool)
    for last in sorted(links, key=links.__getitem__):
        runs = []
        while last in links and not taken[start[run := links[last][1]] : last + 1].any():
            runs.append(run)
            last = start[run] - 1
        if runs:
            taken[start[runs[-1]] : row[runs[0]] + 1] = True
            # A pattern that repeats, as 1, 2, 3 does, is one coincidence.
            distinct = {totals[each].tobytes(): chances[each] for each in runs}
            yield row[runs], start[runs[-1]], float(np.prod(list(distinct.values())))


def outweighing(values: Floats) -> Iterator[tuple[int, int]]:
    """Yield rows that are, in most columns, as large as many rows above together; and how many."""
    if len(values) <= _FEWEST_OUTWEIGHED:
        return
    for row in set(map(_peak, values.T)):
        above = np.abs(_zeroed(values[max(0, row - _MOST_OUTWEIGHED) : row]))
        is_dense = 2 * np.count_nonzero(above, axis=0) > len(above)
        larger = is_dense & (np.abs(values[row]) >= 0.9 * above.sum(axis=0))
        if (
            len(above) >= _FEWEST_OUTWEIGHED
            and 2 * larger.sum() >= np.isfinite(values[row]).sum() > 0
        ):
            yield row, len(above)
