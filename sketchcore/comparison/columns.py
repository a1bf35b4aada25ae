"""Two sketches, column by column, in the table's units."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import chdtrc, kolmogorov, stdtr

from sketchcore.comparison.results import ColumnComparison, RateChange
from sketchcore.comparison.significance import SMALLEST_P, adjusted
from sketchcore.comparison.snapshots import Snapshot, effective_rows
from sketchcore.comparison.wording import apart, percent
from sketchcore.questions import binning_of
from sketchcore.sketching import OTHER, Sketch

# Levels that should have fewer rows than this on a side are tested as one.
EXPECTED_ROWS = 5


def snapshots_of(first: Sketch, second: Sketch) -> tuple[Snapshot, Snapshot]:
    """If only one side holds its skipped rows' values, both go without."""
    binning = binning_of(first.spec)
    if first.pooled.profile is None or second.pooled.profile is None:
        first, second = (replace(each, skipped_profiles={}) for each in (first, second))
    return Snapshot(first, binning), Snapshot(second, binning)


def compare_columns(
    sides: Sequence[Snapshot], columns: Sequence[int], level: float, min_rows: int
) -> list[ColumnComparison]:
    """Test each column's own distribution."""
    table = []
    for at in columns:
        column, fields = sides[0].spec.inputs[at], dict[str, Any](p_value=1.0)
        if all(_present(side, at) >= min_rows for side in sides):
            fields = _number(sides, at) if column.levels is None else _category(sides, at, min_rows)
        p_value = adjusted(max(SMALLEST_P, fields.pop("p_value")), len(columns))
        row = ColumnComparison(
            name=column.name,
            kind="number" if column.levels is None else "category",
            changed=p_value < level,
            p_value=p_value,
            missing=(sides[0].missing(column.name).share, sides[1].missing(column.name).share),
            **fields,
        )
        table.append(row.copy_with(message=_message(row)))
    return table


def with_gaps(
    table: Sequence[ColumnComparison], missing: Sequence[RateChange]
) -> list[ColumnComparison]:
    """Count a change in its missing values as a change in a column, and put the largest first."""
    rows = {row.name: row for row in table}
    sizes = {row.name: row.distance or 0 for row in table}
    for change in missing:
        if change.changed and (row := rows.get(change.name)):
            before, after = map(percent, change.shares)
            lead = f"{row.message}, and" if row.message else f"`{row.name}`:"
            rows[row.name] = row.copy_with(
                changed=True,
                p_value=min(row.p_value, change.p_value),
                message=f"{lead} the share of missing values went from {before} to {after}",
            )
            sizes[row.name] = max(sizes[row.name], abs(change.shares[1] - change.shares[0]))
    return sorted(rows.values(), key=lambda row: (not row.changed, -sizes[row.name], row.p_value))


def _present(side: Snapshot, at: int) -> float:
    if not side.noise:
        return float(side.values(at).sum())
    is_kept = side.spec.encoding.imputes
    return side.sketch.count - is_kept * side.missing(side.binning.names[at]).hits


def _pair(values: Sequence[float]) -> tuple[float | None, ...]:
    return tuple(float(value) if math.isfinite(value) else None for value in values)


def _number(sides: Sequence[Snapshot], at: int) -> dict[str, Any]:
    place = sides[0].binning.numbers.index(at)
    means, spreads = np.array([side.moments for side in sides])[..., place].T
    fields = {"mean": _pair(means), "std": _pair(spreads)}
    if not sides[0].spec.binning:
        return fields | {"p_value": mean_p_value(sides, place)}
    counts = np.array([side.values(at) for side in sides])
    totals, noise = counts.sum(axis=1), np.array([side.bin_noise for side in sides])
    fields["median"] = _pair([side.median(at) for side in sides])
    if np.any(totals <= 8 * np.sqrt(noise)):
        return fields | {"p_value": 1.0}
    # The Kolmogorov-Smirnov test. Bins hide some of the gap, which makes it cautious.
    gap = min(1.0, float(np.ptp(np.cumsum(counts, axis=1) / totals[:, None], axis=0).max()))
    rows = effective_rows(totals, counts.shape[1], noise)
    return fields | {"distance": gap, "p_value": kolmogorov(gap / math.sqrt((1 / rows).sum()))}


def mean_p_value(sides: Sequence[Snapshot], place: int) -> float:
    counts, means, spreads = np.array([side.modelled for side in sides])[..., place].T
    if counts.min() < 2 or np.isnan(means).any():
        return 1.0
    scale = sides[0].spec.encoding.numbers[place].scale
    noise = sum(side.noise_on_means[place] for side in sides) * scale**2
    # Far rows fool Welch's variance if the small side has none, and the pooled one if it has.
    pooled = np.average(spreads**2, weights=counts) * (1 / (counts - 1)).sum()
    variance = max(pooled, (spreads**2 / (counts - 1)).sum()) + noise + (1e-12 * means[0]) ** 2
    return float(2 * stdtr(counts.min() - 1, -np.ptp(means) / math.sqrt(variance + 1e-300)))


def _category(sides: Sequence[Snapshot], at: int, min_rows: int) -> dict[str, Any]:
    counts = np.array([side.values(at) for side in sides])
    totals, noise = counts.sum(axis=1), np.array([side.bin_noise for side in sides])
    if np.any(totals <= 8 * np.sqrt(noise)):
        return {"p_value": 1.0}
    shares, both = counts / totals[:, None], (counts.sum(axis=0) / totals.sum()).clip(0, 1)
    is_rare = both * totals.min() < EXPECTED_ROWS
    gaps, usual, levels = (
        np.append(each[~is_rare], each[is_rare].sum())
        for each in (shares[1] - shares[0], both, np.ones(len(both)))
    )
    # The noise on a total moves every share.
    blur = (noise / totals**2).sum() * (levels + len(both) * usual**2)
    variances = np.maximum(usual, EXPECTED_ROWS / totals.min()) * (1 / totals).sum() + blur
    degrees = max(1, np.count_nonzero(usual) - (not noise.any()))
    fields: dict[str, Any] = {
        "distance": min(1.0, np.ptp(shares, axis=0).sum() / 2),
        "p_value": chdtrc(degrees, (gaps**2 / variances).sum()),
    }
    is_shown = (counts >= min_rows) | (min_rows == 1)
    if is_shown.any():
        place = int(np.argmax(np.where(is_shown.any(axis=0), np.ptp(shares, axis=0), -1)))
        fields["level"] = [*(sides[0].spec.inputs[at].levels or ()), OTHER][place]
        fields["shares"] = _pair(np.where(is_shown, shares.clip(0, 1), np.nan)[:, place].tolist())
    return fields


def _message(row: ColumnComparison) -> str | None:
    if not row.changed:
        return None
    if row.level is not None:
        before, after = ("next to none" if each is None else percent(each) for each in row.shares)
        return f'`{row.name}`: the share of "{row.level}" went from {before} to {after}'
    figures = {"median": row.median, "mean": row.mean, "standard deviation": row.std}
    moves = {what: (a, b) for what, (a, b) in figures.items() if a is not None and b is not None}
    if not moves:
        return f"`{row.name}`: its distribution changed"
    # The median is the plainest figure, so it is given unless another moved far more.
    what = max(moves, key=lambda k: abs(moves[k][1] - moves[k][0]) * (3 if k == "median" else 1))
    return "`{}`: the {} went from {} to {}".format(row.name, what, *apart(*moves[what]))
