"""Adding the noise, and turning the noisy numbers into a sketch.

Only `_gaussian` sees exact sums. All that follows is post-processing, and costs no privacy.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from sketchcore.arrays import Integers
from sketchcore.errors import PrivacyError
from sketchcore.privacy.plans import IntegerSums, Plan, scale_for
from sketchcore.sketching import Guarantee, Noise, Sketch, Sums

# A count of skipped rows or missing values within this many deviations of 0 is reported as 0.
CREDIBLE = 3.0


@cache
def opendp() -> Any:
    """Import OpenDP, or say how to get it."""
    try:
        import opendp.domains
        import opendp.measurements
        import opendp.metrics
    except ImportError:
        raise PrivacyError(
            "A private release needs OpenDP, the `privacy` extra. Install it: pip install opendp"
        ) from None
    opendp.mod.enable_features("contrib")
    return opendp


def _gaussian(squared_sensitivity: int, rho: float) -> Callable[[Integers], Integers]:
    """Return OpenDP's discrete Gaussian mechanism, once its own accounting has confirmed ρ."""
    dp = opendp()
    measurement = dp.measurements.make_gaussian(
        dp.domains.vector_domain(dp.domains.atom_domain(T="i64")),
        dp.metrics.l2_distance(T="f64"),
        scale=scale_for(squared_sensitivity, rho),
    )
    if measurement.map(math.sqrt(squared_sensitivity) * (1 + 1e-14)) > rho * (1 - 1e-13):
        raise PrivacyError("OpenDP does not confirm the guarantee. Upgrade it and sketchcore.")
    return lambda sums: np.array(measurement(sums.tolist()), np.int64)


def add_noise(plan: Plan, exact: IntegerSums, guarantee: Guarantee) -> Sketch:
    """Release some sums. Each call is a new release, with new noise.

    A row is in one group or is skipped, so each group and the skipped counts get the whole of ρ.
    """
    mechanisms = {
        each.name: _gaussian(each.squared_sensitivity, each.share * guarantee.rho)
        for each in plan.released
    }
    noise, parts = plan.noise(guarantee.rho), {}
    for label in plan.labels:
        pairs = zip(mechanisms, exact.of_group(plan, label), strict=True)
        parts[label] = _as_sums(plan, {name: mechanisms[name](sums) for name, sums in pairs}, noise)

    gaps = _gaussian(plan.skipped_squared_sensitivity, guarantee.rho)(exact.skipped)
    gaps[gaps < CREDIBLE * scale_for(plan.skipped_squared_sensitivity, guarantee.rho)] = 0
    skipped, *by_column = gaps.tolist()
    missing = {name: min(count, skipped) for name, count in zip(plan.gaps, by_column, strict=True)}
    missing |= _filled(Sketch(plan.spec, parts))
    missing = {name: count for name, count in sorted(missing.items()) if count}
    return Sketch(plan.spec, parts, skipped, missing, guarantee)


def _as_sums(plan: Plan, noisy: Mapping[str, Integers], noise: Noise) -> Sums:
    noise = replace(noise, padding=max(0, 1 - int(noisy["count"][0])))
    values = {statistic.name: statistic.from_noisy(noisy, noise) for statistic in plan.statistics}
    return Sums(**values, noise=noise)


def _filled(sketch: Sketch) -> dict[str, int]:
    """Read the number of filled values in each column off its noisy indicator."""
    if not sketch.spec.encoding.imputes:
        return {}
    sums = sketch.pooled
    totals = sums.moments.mean * sums.count
    totals[totals < CREDIBLE * np.sqrt(sums.noise.on_first(len(totals)))] = 0
    spans = sketch.spec.encoding.spans
    return {name: min(sums.count, round(totals[span.stop - 1])) for name, span in spans.items()}


def missing_count_variance(sketch: Sketch) -> float:
    """Return a generous variance for what noise does to a column's count of missing values."""
    if sketch.privacy is None:
        return 0.0
    noise, spec = sketch.pooled.noise, sketch.spec
    # Counts of skipped rows get the whole budget, and the count of rows only its share.
    variance = (len(spec.columns) + 2) * Plan(spec).released[0].share * noise.count
    variance += noise.first if spec.encoding.imputes else 0
    # Each release reports a count near zero as zero, and those errors do not average out.
    return variance * (1 + CREDIBLE * sketch.privacy.releases)
