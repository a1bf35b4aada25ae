"""Comparing two sketches, with the changes that their counts and moments show directly."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy.special import ndtr

from sketchcore.arrays import Floats
from sketchcore.comparison import discrepancy
from sketchcore.comparison.bounds import bounds_between, tightest, with_impact
from sketchcore.comparison.columns import compare_columns, mean_p_value, snapshots_of, with_gaps
from sketchcore.comparison.explanation import with_explanation
from sketchcore.comparison.locality import compare_locally
from sketchcore.comparison.results import (
    ColumnComparison,
    Comparison,
    GroupChange,
    RateChange,
    Shift,
    verdict_sentence,
)
from sketchcore.comparison.significance import NullLaw, Spectrum, adjusted, mean_p_values
from sketchcore.comparison.snapshots import Rate, Snapshot, chosen_columns
from sketchcore.comparison.wording import statistic_text
from sketchcore.decoding import cached_on
from sketchcore.errors import Option, SketchWarning, TaskError
from sketchcore.questions import Counts
from sketchcore.records import as_list
from sketchcore.sketching import Sketch, aligned, require_sketch
from sketchcore.tasks import Model
from sketchcore.threads import single_threaded_blas

FEW_ROWS = 20
# Past this effect size, a change that any user would call large could hide in chance.
LARGE_EFFECT = 0.25

# How the level is divided among the tests that apply.
LEVEL_SHARES = {"joint": 0.7, "columns": 0.1, "missing": 0.1, "groups": 0.1}

MAX_SHIFTS = 3
# The sketch has no fourth moments, so a spread or correlation must move by this many of a
# Gaussian table's standard errors, and by a visible amount, to be mentioned.
CLEAR_SCORE = 8.0
VISIBLE = 0.05


def compare(
    first: Sketch,
    second: Sketch,
    *,
    explain: bool = False,
    model: Model | dict[str, Any] | None = None,
    at: object = None,
    level: float = 0.05,
    seed: int = 0,
    columns: Iterable[str] | None = None,
    min_rows: int = 1,
) -> Comparison:
    """Say whether two sketches of different rows differ, and by how much.

    Parameters
    ----------
    first, second : Sketch
        Made with one spec, each of at least two rows, and with no row in both.
    explain : bool
        Decode both, to estimate Wasserstein distances and find the columns and regions that
        changed. It takes seconds.
    model : Model or dict, optional
        A model to score on both sides, with a limit on how far its risk can have moved.
    at : table, dict, or list of dict, optional
        Points at which to give local moments, if the spec has them.
    level : float
        The chance of reporting drift where there is none.
    seed : int
        For the decodes.
    columns : list of str, optional
        Judge only these columns, each by its own values and missing values. The effect size and
        the distances still cover all.
    min_rows : int
        Leave out a column's figures where they rest on fewer rows than this.

    Returns
    -------
    Comparison
        With many rows any real difference is significant, so read its `effect_size`.

    Examples
    --------
    >>> early, late = sc.sketch(rows[:300], spec), sc.sketch(rows[300:], spec)
    >>> sc.compare(early, late).drift
    False
    >>> sc.compare(early, sc.sketch(rows[300:].assign(x=0), spec)).drift
    True
    """
    first, second = comparable({"the first side": first, "the second side": second}, level).values()
    if isinstance(model, dict):
        model = Model.from_dict(model)
    if not isinstance(model, Model | None):
        raise TaskError("model must be a Model from sc.decode. For any other, use sc.risk on each.")
    model = model and model.matched_to(first.spec)
    if not isinstance(seed, Integral) or seed < 0:
        raise TaskError(f"The seed is {seed!r}. Give a whole number that is not negative.")
    if not isinstance(min_rows, Integral) or min_rows < 1:
        raise TaskError(f"min_rows is {min_rows!r}. Give a whole number of at least 1.")
    with single_threaded_blas():
        result = _tested(first, second, level, as_list(columns), min_rows)
        result = result.copy_with(local=compare_locally(first, second, at))
        if explain:
            result = with_explanation(result, first, second, seed)
        if model is not None:
            result = with_impact(result, first, second, model, seed)
    result = result.copy_with(warnings=[*dict.fromkeys(result.warnings)])
    warn(result.warnings)
    return result


def _tested(
    first: Sketch, second: Sketch, level: float, names: Sequence[str] | None, min_rows: int
) -> Comparison:
    spec, ours, theirs = first.spec, first.pooled, second.pooled
    columns = chosen_columns(spec, names)
    null, noisy = NullLaw.of(spec, ours + theirs), bool(ours.noise or theirs.noise)
    is_mixed, sides = _share_groups(first, second), snapshots_of(first, second)
    gaps = _rates_of_gaps(sides, [spec.columns[at] for at in columns], with_by=names is None)
    in_use = {
        "joint": names is None,
        "columns": True,
        "missing": bool(gaps),
        "groups": is_mixed and names is None and len({*first.groups, *second.groups}) > 1,
    }
    total = sum(LEVEL_SHARES[part] for part in in_use if in_use[part])
    tests = {part: total / share for part, share in LEVEL_SHARES.items()}
    levels = {part: -math.expm1(math.log1p(-level) / tests[part]) for part in tests}
    table = compare_columns(sides, columns, levels["columns"], min_rows)
    missing = _missing_changes(gaps, levels["missing"])
    groups = _group_changes(first, second, levels["groups"], level) if names is None else []
    parts = {
        "joint": [null.p_value(ours, theirs)] if names is None else [],
        "columns": [each.p_value for each in table],
        "missing": [each.p_value for each in missing],
        "groups": [each.p_value for each in groups],
    }
    p_values = {part: adjusted(min(parts[part], default=1), tests[part]) for part in parts}
    p_value, floor = min(p_values.values()), null.effect_floor(ours, theirs, level)
    weights = discrepancy.mean_weights(spec)
    bounds, notes = bounds_between(spec, ours, theirs), []
    if min(ours.count, theirs.count) < FEW_ROWS:
        notes.append(
            f"A side has fewer than {FEW_ROWS} rows, so the p-value is only rough. Pool more rows."
        )
    elif noisy and floor > LARGE_EFFECT and p_value >= level:
        notes.append(
            "Privacy noise hides all but very large changes. Pool more rows in each release."
        )
    if noisy and any(_beyond_bounds(side) for side in (first, second)):
        notes.append(
            "A release clips its rows to the spec's declared ranges, and the exact sketch has rows "
            "beyond them, which alone can show as drift. Release both sides, or widen the ranges."
        )
    notes += [note for side in (ours, theirs) for note in side.noise.clipping_warnings()]
    shifts = _largest_shifts(sides, columns, table, level, min_rows) if p_value < level else []
    result = Comparison(
        verdict="",
        drift=p_value < level,
        effect_size=discrepancy.effect_size(ours, theirs),
        effect_floor=floor,
        p_value=p_value,
        level=level,
        counts=(ours.count, theirs.count),
        kind=discrepancy.kind_of(first, second),
        mmd=math.sqrt(discrepancy.squared_mmd(ours, theirs, weights)),
        mmd_standard_error=(
            discrepancy.standard_error(ours, theirs, weights) if spec.kernel and not noisy else None
        ),
        mmd_squared_unbiased=discrepancy.unbiased_squared_mmd(ours, theirs, weights),
        wasserstein=tightest(bounds),
        bounds=bounds,
        shifts=shifts,
        missing=missing,
        groups=groups,
        columns=with_gaps(table, missing),
        warnings=notes,
    )
    moved = {each.name for each in table if each.changed}
    return result.copy_with(verdict=verdict_sentence(result, moved, p_values["joint"] < level))


def _beyond_bounds(sketch: Sketch) -> bool:
    extent, bounds = sketch.pooled.extent, sketch.spec.encoding.bounds
    return extent is not None and bool((extent.clip(*bounds) != extent).any())


def comparable(named: Mapping[str, Sketch], level: float, least: int = 2) -> dict[str, Sketch]:
    """Return sketches under one spec and without their times, or raise. Each needs `least` rows."""
    if not (isinstance(level, Real) and 0 < level < 1):
        raise TaskError(
            f"The level is {level!r}. Give a number between 0 and 1, such as ",
            Option("level", 0.05),
            ".",
        )
    for name, sketch in named.items():
        require_sketch(sketch)
        for embedding in sketch.spec.encoding.embeddings:
            raise TaskError(
                f'Cannot compare: the sketch holds only some directions of "{embedding.name}", and '
                "would miss a change along the others. Sketch the other columns without it."
            )
        if sketch.count < least:
            raise TaskError(
                f"Cannot compare: {name} has {'only one row' if sketch.count else 'no rows'}, and "
                "each side needs at least two. Add rows, or widen the selection."
            )
    return {name: sketch.timeless for name, sketch in aligned(named).items()}


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, SketchWarning, stacklevel=3)


def of_groups(sketch: Sketch, groups: Sequence[str] | None) -> Sketch:
    """Narrow a sketch to any named groups, and forget the counts of gaps that cover them all."""
    if not groups:
        return sketch
    chosen = sketch if set(groups) == set(sketch.groups) else sketch.select(groups)
    # The same object comes back each time, so that its coreset is decoded once.
    return cached_on(chosen, "complete", lambda: replace(chosen, missing={}))


def _rates_of_gaps(
    sides: Sequence[Snapshot], names: Sequence[str], *, with_by: bool
) -> dict[str, list[Rate]]:
    """Return both sides' missing values, for the columns in which either has any."""
    spec = sides[0].spec
    if not _share_groups(*(side.sketch for side in sides)):
        names, with_by = names if spec.encoding.imputes else [], False
    names = [*names, spec.by] if with_by and spec.by else names
    rates = {name: [side.missing(name) for side in sides] for name in sorted(names)}
    return {
        name: both
        for name, both in rates.items()
        if any(each.hits > 2 * math.sqrt(each.noise) for each in both)
    }


def _missing_changes(rates: Mapping[str, Sequence[Rate]], level: float) -> list[RateChange]:
    """Compare the rates of missing values, most changed first."""
    changes = []
    for name, (ours, theirs) in rates.items():
        noise = sum(each.noise / each.rows**2 for each in (ours, theirs))
        p_value = _rate_p_value((ours.hits, theirs.hits), (ours.rows, theirs.rows), noise)
        p_value, shares = adjusted(p_value, len(rates)), (ours.share, theirs.share)
        changes.append(
            RateChange(name=name, shares=shares, p_value=p_value, changed=p_value < level)
        )
    return sorted(changes, key=lambda change: -abs(change.shares[1] - change.shares[0]))


def _group_changes(
    first: Sketch, second: Sketch, level: float, within_level: float
) -> list[GroupChange]:
    """Compare the groups' shares, most changed first, and the rows within each group."""
    names = sorted({*first.groups, *second.groups})
    if not names or not _share_groups(first, second):
        return []
    totals, changes = (first.count, second.count), []
    for name in names:
        ours, theirs = first.parts.get(name), second.parts.get(name)
        counts = ours.count if ours else 0, theirs.count if theirs else 0
        noise = _share_noise(first, name) + _share_noise(second, name)
        p_value = adjusted(
            _rate_p_value(counts, totals, noise), len(names) if len(names) > 2 else 1
        )
        effect, drift = None, False
        if ours and theirs and min(counts) > 1:
            effect = discrepancy.effect_size(ours, theirs)
            within = Spectrum.cautious(ours + theirs).p_value(ours, theirs)
            drift = adjusted(within, len(names)) < within_level
        changes.append(
            GroupChange(
                name=name,
                shares=(counts[0] / totals[0], counts[1] / totals[1]),
                p_value=p_value,
                changed=p_value < level,
                effect_size=effect,
                drift=drift,
            )
        )
    return sorted(changes, key=lambda change: -abs(change.shares[1] - change.shares[0]))


def _share_groups(first: Sketch, second: Sketch) -> bool:
    """Sides with no group in common were chosen by group, and skipped rows belong to none."""
    return not set(first.parts).isdisjoint(second.parts)


def _share_noise(sketch: Sketch, name: str) -> float:
    """Return the variance that privacy noise gives a group's share."""
    share, in_all = sketch.groups.get(name, 0) / sketch.count, sketch.pooled.noise.count
    in_group = sketch.parts[name].noise.count if name in sketch.parts else in_all
    return (in_group * (1 - 2 * share) + in_all * share**2) / sketch.count**2


def _rate_p_value(counts: tuple[int, int], totals: tuple[int, int], noise: float = 0.0) -> float:
    """Use Fisher's exact test where counts are small, and else the normal approximation."""
    share = min(1.0, sum(counts) / sum(totals))
    if not noise and min(share, 1 - share) * min(totals) < 100 and sum(totals) < 10**6:
        from scipy.stats import hypergeom  # Slow to import, and the service starts without it.

        law = hypergeom(sum(totals), sum(counts), totals[0])
        return float(min(1.0, 2 * law.cdf(counts[0]), 2 * law.sf(counts[0] - 1)))
    inverse = 1 / totals[0] + 1 / totals[1]
    gap = max(0.0, abs(counts[0] / totals[0] - counts[1] / totals[1]) - inverse / 2)
    return float(2 * ndtr(-gap / math.sqrt(share * (1 - share) * inverse + noise))) if gap else 1.0


def _largest_shifts(
    snapshots: Sequence[Snapshot],
    columns: Sequence[int],
    table: Sequence[ColumnComparison],
    level: float,
    min_rows: int,
) -> list[Shift]:
    """Return the means, deviations and correlations of the present values that moved most."""
    spec, sides = snapshots[0].spec, [each.sketch.pooled for each in snapshots]
    encoding, names, numbers = spec.encoding, spec.encoding.names, spec.encoding.measured
    counts = np.array([np.full(len(names), float(side.count)) for side in sides])
    counts[:, numbers] = [each.modelled[0] for each in snapshots]
    # A level's mean also moves with its column's gaps, which are reported apart.
    is_chosen = np.zeros(len(names), bool)
    for at, row in zip(columns, table, strict=True):
        span = encoding.spans[spec.columns[at]]
        is_chosen[span.start : span.stop - encoding.imputes] = row.kind == "number" or row.changed
    is_chosen &= counts.min(axis=0) > min_rows - 0.5
    deviations = np.sqrt([np.diag(side.usable_moments.covariance).clip(0) for side in sides])
    deviations[:, numbers] = [each.modelled[2] / encoding.scale[numbers] for each in snapshots]
    deviations = np.nan_to_num(deviations) + 1e-12
    typical, counts = np.sqrt((deviations**2).mean(axis=0)), counts.clip(1)
    noise = np.array([side.noise.second for side in sides]) @ counts**-2 / typical**4
    least = np.maximum(VISIBLE, CLEAR_SCORE * np.sqrt((1 / counts).sum(axis=0) + noise))
    shifts: list[tuple[float, Shift]] = []

    def note(
        statistic: str, sizes: Floats, values: Floats, places: Sequence[Sequence[int]]
    ) -> None:
        if not len(sizes):
            return
        sizes = sizes * (is_chosen[np.array(places)].all(axis=1) & np.isfinite(values).all(axis=0))
        for at in np.argsort(-sizes)[: min(MAX_SHIFTS, np.count_nonzero(sizes))]:
            fields = {
                "coordinates": [names[place] for place in places[at]],
                "values": values[:, at],
                "subject": statistic_text(encoding, statistic, places[at]),
            }
            shifts.append((sizes[at], Shift.model_validate({"statistic": statistic, **fields})))

    means, p_values = np.array([side.moments.mean for side in sides]), mean_p_values(*sides)
    means[:, numbers] = [each.modelled[1] / encoding.scale[numbers] for each in snapshots]
    p_values[numbers] = [
        adjusted(mean_p_value(snapshots, place), len(encoding.shown))
        for place in range(len(numbers))
    ]
    sizes = np.nan_to_num(np.abs(means[1] - means[0]) / typical) * (p_values < level)
    # The moments are on a log scale where the spec is.
    plain_means, plain_deviations = np.array([each.moments for each in snapshots]).swapaxes(0, 1)
    means[:, numbers] = plain_means
    note("mean", sizes, means, [(at,) for at in range(len(names))])
    is_logged = np.isnan(means).any(axis=0)
    means[:, numbers] = [each.modelled[1] for each in snapshots]
    note("typical", sizes * is_logged, spec.encoding.restore(means), [*zip(range(len(names)))])
    sizes = np.abs(deviations[1] - deviations[0]) / typical
    note("deviation", (sizes * (sizes > least))[numbers], plain_deviations, [*zip(numbers)])
    if pairs := list(combinations(numbers.tolist(), 2)):
        rows, columns = np.array(pairs).T
        upper = np.triu_indices(len(numbers), 1)
        values = np.array([Counts(spec, side).correlation()[1][upper] for side in sides])
        values[(deviations[:, rows] < 1e-9) | (deviations[:, columns] < 1e-9)] = np.nan
        sizes = np.nan_to_num(np.abs(values[1] - values[0]))
        note(
            "correlation", sizes * (sizes > np.maximum(least[rows], least[columns])), values, pairs
        )
    return [shift for _, shift in sorted(shifts, key=lambda item: -item[0])[:MAX_SHIFTS]]
