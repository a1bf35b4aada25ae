"""Comparing two sketches."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from sketchcore.comparison import changes, discrepancy, wording
from sketchcore.comparison.bounds import bounds_between, tightest
from sketchcore.comparison.locality import compare_locally
from sketchcore.comparison.results import Comparison
from sketchcore.comparison.significance import Null
from sketchcore.errors import SketchWarning, TaskError
from sketchcore.sketching import Sketch, require_sketch
from sketchcore.tasks import Model
from sketchcore.threads import single_threaded_blas

FEW_ROWS = 20
# Past this effect size, a change that any user would call large could hide in chance.
BLIND = 0.25


def compare(
    first: Sketch,
    second: Sketch,
    *,
    explain: bool = False,
    model: Model | dict[str, Any] | None = None,
    at: object = None,
    level: float = 0.05,
    seed: int = 0,
) -> Comparison:
    """Say whether two sketches of different rows differ, and by how much.

    `explain` decodes both, to estimate Wasserstein distances and find where they differ. A `model`
    is scored on both. `at` is a table of points at which to give local moments.
    """
    require_comparable({"the first side": first, "the second side": second}, level)
    if isinstance(model, dict):
        model = Model.from_dict(model)
    if not isinstance(model, Model | None):
        raise TaskError("model must be a Model from sc.decode. For any other, use sc.risk on each.")
    if seed < 0:
        raise TaskError("The seed is negative. Give 0 or more.")
    with single_threaded_blas():
        result = _tested(first, second, level).copy_with(local=compare_locally(first, second, at))
        if explain:
            from sketchcore.comparison.explaining import explained

            result = explained(result, first, second, seed)
        if model is not None:
            from sketchcore.comparison.impact import with_impact

            result = with_impact(result, first, second, model, seed)
    result = result.copy_with(
        verdict=wording.verdict(result), warnings=[*dict.fromkeys(result.warnings)]
    )
    warn(result.warnings)
    return result


def _tested(first: Sketch, second: Sketch, level: float) -> Comparison:
    spec, ours, theirs = first.spec, first.pooled, second.pooled
    null, noisy = Null.of(spec, ours + theirs), bool(ours.noise or theirs.noise)
    p_value, floor = null.p_value(ours, theirs), null.effect_floor(ours, theirs, level)
    mean_weight = spec.kernel.mean_weight if spec.kernel else 0.0
    bounds, notes = bounds_between(spec, ours, theirs), []
    if min(ours.count, theirs.count) < FEW_ROWS:
        notes.append(f"A side has fewer than {FEW_ROWS} rows, so the p-value is only rough.")
    elif noisy and floor > BLIND:
        notes.append(
            "Privacy noise hides all but very large changes. Pool more rows, release with a larger "
            "epsilon, or use a smaller size."
        )
    if noisy and any(_beyond_bounds(side) for side in (first, second)):
        notes.append(
            "A private sketch clips its rows to the spec's bounds, and the plain one has rows "
            "beyond them. That alone can show as drift."
        )
    return Comparison(
        verdict="",
        drift=p_value < level,
        effect_size=discrepancy.effect_size(ours, theirs),
        effect_floor=floor,
        p_value=p_value,
        level=level,
        counts=(ours.count, theirs.count),
        kind="noisy" if noisy else "exact",
        mmd=math.sqrt(discrepancy.squared_mmd(ours, theirs, mean_weight)),
        mmd_standard_error=(
            discrepancy.standard_error(ours, theirs, mean_weight)
            if spec.kernel and not noisy
            else None
        ),
        mmd_squared_unbiased=discrepancy.unbiased_squared_mmd(ours, theirs, mean_weight),
        wasserstein=tightest(bounds),
        bounds=bounds,
        shifts=changes.largest_shifts(first, second, level) if p_value < level else [],
        missing=changes.missing_changes(first, second, level),
        groups=changes.group_changes(first, second, level),
        warnings=notes,
    )


def _beyond_bounds(sketch: Sketch) -> bool:
    extent, bounds = sketch.pooled.extent, sketch.spec.encoding.bounds
    return extent is not None and bool((extent.clip(*bounds) != extent).any())


def require_comparable(named: Mapping[str, Sketch], level: float, least: int = 2) -> None:
    """Raise unless these are sketches under one spec, each with at least `least` rows."""
    if not 0 < level < 1:
        raise TaskError(f"The level is {level}. Give one between 0 and 1, such as 0.05.")
    for name, sketch in named.items():
        require_sketch(sketch)
        leader = next(iter(named))
        named[leader].spec.require_same(sketch.spec, f"compare {leader} with {name}")
        if sketch.count < least:
            raise TaskError(
                f"Cannot compare: {name} has {'only one row' if sketch.count else 'no rows'}, and "
                "each side needs at least two. Add rows, or widen the selection."
            )


def warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, SketchWarning, stacklevel=3)
