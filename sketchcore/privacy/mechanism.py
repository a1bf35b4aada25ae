"""Adding the noise, and turning the noisy numbers into a sketch.

Only `_gaussian` sees exact sums. All that follows is post-processing, and costs no privacy.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from sketchcore.arrays import Integers
from sketchcore.errors import PrivacyError
from sketchcore.privacy.plans import SHARES, Blocks, Plan, scale_for
from sketchcore.privacy.tallies import Tally
from sketchcore.sketching import Guarantee, Moments, Noise, Sketch, Sums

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


def add_noise(plan: Plan, tally: Tally, guarantee: Guarantee) -> Sketch:
    """Release a tally. Each call is a new release, with new noise.

    A row is in one group or is skipped, so each group and the skipped counts get the whole of ρ.
    """
    mechanisms = [
        _gaussian(squared, share * guarantee.rho)
        for squared, share in zip(plan.squared_sensitivity, SHARES, strict=True)
    ]
    noise, parts = plan.noise(guarantee.rho), {}
    for label in plan.labels:
        pairs = zip(mechanisms, tally.blocks(plan, label), strict=True)
        parts[label] = _as_sums(plan, Blocks(*(add(sums) for add, sums in pairs)), noise)
    gaps = _gaussian(plan.skipped_squared_sensitivity, guarantee.rho)(tally.skipped)

    gaps[gaps < CREDIBLE * scale_for(plan.skipped_squared_sensitivity, guarantee.rho)] = 0
    skipped, *by_column = gaps.tolist()
    missing = {name: min(count, skipped) for name, count in zip(plan.gaps, by_column, strict=True)}
    missing |= _filled(Sketch(plan.spec, parts))
    found = {name: count for name, count in sorted(missing.items()) if count}
    return Sketch(plan.spec, parts, skipped, found, guarantee)


def _as_sums(plan: Plan, noisy: Blocks[Integers], noise: Noise) -> Sums:
    from sketchcore.privacy import waves

    steps, found = plan.steps, int(noisy.count_[0])
    count = max(1, found)
    mean = noisy.first * steps / count
    second = noisy.second.reshape(len(steps), -1) * np.outer(steps, steps)
    scatter = (second + second.T) / 2 - count * np.outer(mean, mean)
    features = (noisy.features / waves.feature_unit(plan.spec.frequencies)).view(np.complex128)
    padded = replace(noise, padding=count - found)
    return Sums(Moments(count, mean, scatter), features, noise=padded)


def _filled(sketch: Sketch) -> dict[str, int]:
    """Read the number of filled values in each column off its noisy indicator."""
    if sketch.spec.missing != "fill":
        return {}
    sums = sketch.pooled
    totals = sums.moments.mean * sums.count
    totals[totals < CREDIBLE * np.sqrt(sums.noise.on_first(len(totals)))] = 0
    spans = sketch.spec.encoding.spans
    return {name: min(sums.count, round(totals[span.stop - 1])) for name, span in spans.items()}
