"""Drift over time: each window against a reference, judged by how the reference itself varies."""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import accumulate
from typing import Literal

import numpy as np
from pydantic import AwareDatetime, Field, TypeAdapter, ValidationError
from scipy.special import stdtrit

from sketchcore.comparison.discrepancy import effect_size
from sketchcore.comparison.pairs import require_comparable, warn
from sketchcore.comparison.significance import Null
from sketchcore.errors import TaskError
from sketchcore.records import Record
from sketchcore.sketching import Sketch, Span, Sums
from sketchcore.threads import single_threaded_blas

MIN_REFERENCE_WINDOWS = 5
# A reference window is kept this share of the reference away from what it is compared with:
# its neighbours resemble it more than the reference will resemble any later window.
GUARD = 1 / 6

_AwareSpan = tuple[AwareDatetime, AwareDatetime]


class Window(Record):
    start: AwareDatetime
    end: AwareDatetime
    count: int
    effect_size: float | None = Field(description="None if the window has under two rows.")
    p_value: float | None = Field(description="As if rows were independent; it is not the alarm.")
    alarm: bool
    in_reference: bool = Field(description="If so, it is compared with the rest of the reference.")


class DriftHistory(Record):
    """Each window's effect size against the reference, and the threshold for an alarm."""

    windows: list[Window]
    threshold: float | None = Field(description="None if the reference has too few windows.")
    reference_windows: int
    reference_count: int
    level: float
    kind: Literal["exact", "noisy"]
    warnings: list[str]


def drift_over_time(
    windows: Mapping[Span, Sketch], reference: Mapping[Span, Sketch], *, level: float = 0.01
) -> DriftHistory:
    """Compare each window with the whole reference. Both map (start, end) to a sketch.

    Rows near in time are alike, so a p-value would flag every window. A window raises the alarm
    only if its effect size is also beyond what the reference's own windows show.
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
    own = {span: reference[span].pooled for span in sorted(reference) if reference[span].count > 1}
    if not own:
        raise TaskError("The reference has no window of two or more rows. Widen the reference.")
    threshold, notes = None, []
    with single_threaded_blas():
        whole = reduce(operator.add, own.values())
        rests = dict(zip(own, _away_from_each(list(own.values())), strict=False))
        null = Null.of(every[0][1].spec, whole)
        if len(own) >= MIN_REFERENCE_WINDOWS:
            threshold = _threshold([effect_size(own[span], rests[span]) for span in own], level)
        else:
            notes.append(
                f"The reference has only {len(own)} window(s), and an alarm needs "
                f"{MIN_REFERENCE_WINDOWS}. Widen the reference, or use shorter windows."
            )
        judged = []
        for span, sketch in sorted(windows.items()):
            inside = span in own and sketch.close_to(reference[span])
            against = rests.get(span) if inside else whole
            effect = p_value = None
            alarm = False
            if sketch.count > 1 and against is not None:
                effect = effect_size(sketch.pooled, against)
                p_value = null.p_value(sketch.pooled, against)
                alarm = threshold is not None and effect > threshold and p_value < level
            judged.append(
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
        windows=judged,
        threshold=threshold,
        reference_windows=len(own),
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
