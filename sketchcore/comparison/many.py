"""Comparing many sketches: each with the others, or each window of time with a reference."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import accumulate, combinations
from typing import Any

import numpy as np
from pydantic import AwareDatetime, TypeAdapter, ValidationError
from scipy.special import stdtrit

from sketchcore.comparison.discrepancy import effect_size, squared_mmd
from sketchcore.comparison.pairs import require_comparable, warn
from sketchcore.comparison.results import ComparisonMatrix, DriftHistory, Member, Window
from sketchcore.comparison.significance import NullLaw
from sketchcore.errors import Option, TaskError
from sketchcore.sketching import MAX_GROUPS, Sketch, Span, Spec, Sums
from sketchcore.threads import single_threaded_blas

MAX_MEMBERS = MAX_GROUPS

MIN_REFERENCE_WINDOWS = 5
# A reference window is kept this share of the reference away from what it is compared with:
# its neighbours resemble it more than the reference will resemble any later window.
GUARD = 1 / 6

_AwareSpan = tuple[AwareDatetime, AwareDatetime]


def compare_many(
    sketches: Mapping[Any, Sketch] | Sketch, *, level: float = 0.05
) -> ComparisonMatrix:
    """Compare sketches given by name, or the groups of one sketch, with each other and the rest.

    Parameters
    ----------
    sketches : dict of Sketch, or Sketch
        At most 256 sketches with one spec, by name; or one sketch whose spec has `by`.
    level : float
        The chance of reporting drift for any of them where there is none.

    Returns
    -------
    ComparisonMatrix

    Examples
    --------
    >>> by_site = sc.sketch(rows, sc.Spec.from_data(rows, by="site", size=128))
    >>> [(site.name, site.drift) for site in sc.compare_many(by_site).against_rest]
    [('north', False), ('south', False)]
    """
    named = _by_name(sketches)
    require_few_members(len(named))
    require_comparable(named, level, least=0)
    members = {name: sketch.pooled for name, sketch in named.items() if sketch.count > 1}
    if len(members) < min(2, len(named) or 1):
        raise TaskError(
            "Cannot compare: fewer than two sketches or groups have two or more rows. Add some, "
            "or widen the selection."
        )
    notes = [
        f'"{name}" has under two rows, and is left out.' for name in named if name not in members
    ]
    spec, sides = next(iter(named.values())).spec, list(members.values())
    mean_weight = spec.kernel.mean_weight if spec.kernel else 0.0
    effects, distances = np.zeros((2, len(sides), len(sides)))
    with single_threaded_blas():
        for i, j in combinations(range(len(sides)), 2):
            effects[i, j] = effect_size(sides[i], sides[j])
            distances[i, j] = math.sqrt(squared_mmd(sides[i], sides[j], mean_weight))
        against_rest = _against_rest(spec, members, level) if len(members) > 1 else []
    if not against_rest:
        notes.append(f'There is only "{min(members)}", and nothing to compare it with.')
    warn(notes)
    return ComparisonMatrix(
        names=list(members),
        effect_sizes=(effects + effects.T).tolist(),
        mmd=(distances + distances.T).tolist(),
        against_rest=against_rest,
        level=level,
        kind="noisy" if any(side.noise for side in sides) else "exact",
        warnings=notes,
    )


def require_few_members(count: int) -> None:
    if count > MAX_MEMBERS:
        raise TaskError(f"Cannot compare {count:,} sketches at once. Give at most {MAX_MEMBERS}.")


def _by_name(sketches: object) -> dict[str, Sketch]:
    if isinstance(sketches, Mapping):
        return {str(name): sketch for name, sketch in sketches.items()}
    if not isinstance(sketches, Sketch):
        raise TaskError("Give a dict from names to sketches, or one sketch that has groups.")
    if sketches.spec.by is None:
        raise TaskError(
            "The sketch has no groups to compare. Give a second sketch, or make the spec with ",
            Option("by"),
            ".",
        )
    return {label: Sketch(sketches.spec, {label: part}) for label, part in sketches.parts.items()}


def _against_rest(spec: Spec, members: Mapping[str, Sums], level: float) -> list[Member]:
    sides = list(members.values())
    rests = _rests(sides)
    null = NullLaw.of(spec, sides[0] + rests[0])
    p_values = [null.p_value(side, rest) for side, rest in zip(sides, rests, strict=True)]
    # With two members, each against the rest is one and the same test.
    p_values = _holm(p_values) if len(sides) > 2 else p_values
    return [
        Member(
            name=name,
            count=side.count,
            effect_size=effect_size(side, rest),
            p_value=p_value,
            drift=p_value < level,
        )
        for name, side, rest, p_value in zip(members, sides, rests, p_values, strict=True)
    ]


def _rests(sides: Sequence[Sums]) -> list[Sums]:
    """Return the sum of all but each one, with no subtraction to lose precision or shells in."""
    before, after = list(accumulate(sides[:-1])), list(accumulate(sides[:0:-1]))[::-1]
    return [after[0], *(a + b for a, b in zip(before, after[1:], strict=False)), before[-1]]


def _holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    raised = np.maximum.accumulate(np.array(p_values)[order] * np.arange(len(order), 0, -1))
    return [min(1.0, float(value)) for value in raised[np.argsort(order)]]


def drift_over_time(
    windows: Mapping[Span, Sketch], reference: Mapping[Span, Sketch], *, level: float = 0.01
) -> DriftHistory:
    """Compare each window with the whole reference.

    Rows near in time are alike, so a p-value would flag every window. A window raises the alarm
    only if its effect size is also beyond what the reference's own windows show.

    Parameters
    ----------
    windows, reference : dict
        Each maps (start, end), as datetimes with a time zone, to a Sketch. An alarm needs at least
        five reference windows.
    level : float
        The intended chance of a false alarm in each window.

    Returns
    -------
    DriftHistory

    Examples
    --------
    >>> from itertools import pairwise
    >>> *days, today = pairwise(pd.date_range("2025-01-01", periods=7, tz="UTC"))
    >>> usual = {day: sc.sketch(rows[at::5], spec) for at, day in enumerate(days)}
    >>> moved = sc.sketch(rows.assign(x=rows.x + 5), spec)
    >>> sc.drift_over_time({today: moved}, usual).windows[0].alarm
    True
    """
    try:
        every = [*reference.items(), *windows.items()]
        TypeAdapter(list[_AwareSpan]).validate_python([span for span, _ in every], strict=True)
    except (AttributeError, ValidationError):
        raise TaskError(
            "Give the windows and the reference as dicts from (start, end) to a sketch, with "
            "datetimes that have a time zone."
        ) from None
    require_comparable(
        {f"window {at}": pair[1] for at, pair in enumerate(every, 1)}, level, least=0
    )
    baseline = {
        span: reference[span].pooled for span in sorted(reference) if reference[span].count > 1
    }
    if not baseline:
        raise TaskError("The reference has no window of two or more rows. Widen the reference.")
    threshold, notes = None, []
    with single_threaded_blas():
        whole = reduce(operator.add, baseline.values())
        rests = dict(zip(baseline, _away_from_each(list(baseline.values())), strict=False))
        null = NullLaw.of(every[0][1].spec, whole)
        if len(baseline) >= MIN_REFERENCE_WINDOWS:
            threshold = _threshold(
                [effect_size(baseline[span], rests[span]) for span in baseline], level
            )
        else:
            notes.append(
                f"The reference has only {len(baseline)} window(s), and an alarm needs "
                f"{MIN_REFERENCE_WINDOWS}. Widen the reference, or use shorter windows."
            )
        results = []
        for span, sketch in sorted(windows.items()):
            inside = span in baseline and sketch.close_to(reference[span])
            against = rests.get(span) if inside else whole
            effect = p_value = None
            alarm = False
            if sketch.count > 1 and against is not None:
                effect = effect_size(sketch.pooled, against)
                p_value = null.p_value(sketch.pooled, against)
                alarm = threshold is not None and effect > threshold and p_value < level
            results.append(
                Window(
                    start=span[0],
                    end=span[1],
                    count=sketch.count,
                    effect_size=effect,
                    p_value=p_value,
                    alarm=alarm,
                    in_reference=inside,
                )
            )
    warn(notes)
    return DriftHistory(
        windows=results,
        threshold=threshold,
        reference_windows=len(baseline),
        reference_count=whole.count,
        level=level,
        kind="noisy"
        if any(sketch.parts and sketch.pooled.noise for _, sketch in every)
        else "exact",
        warnings=notes,
    )


def _away_from_each(sides: Sequence[Sums]) -> list[Sums]:
    """Return, for each window, the sum of those that are not near it."""
    guard = int(GUARD * len(sides))
    before, after = list(accumulate(sides)), list(accumulate(sides[::-1]))[::-1]
    parts = (
        before[: max(0, at - guard)][-1:] + after[at + guard + 1 :][:1] for at in range(len(sides))
    )
    return [reduce(operator.add, part) for part in parts if part]


def _threshold(effects: Sequence[float], level: float) -> float:
    """Return a prediction limit for one more window, on the scale where effects are near normal.

    A squared effect is about a scaled chi-squared variable, whose cube root is close to normal
    (Wilson & Hilferty, 1931).
    """
    roots = np.array(effects) ** (2 / 3)
    margin = stdtrit(len(roots) - 1, 1 - level) * math.sqrt(1 + 1 / len(roots))
    return float(max(0.0, roots.mean() + margin * roots.std(ddof=1)) ** 1.5)
