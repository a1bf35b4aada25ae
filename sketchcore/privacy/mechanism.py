"""Adding the noise, and turning the noisy numbers into a sketch.

Only `_gaussian` sees exact sums. All that follows is post-processing, and costs no privacy.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.errors import PrivacyError
from sketchcore.privacy.plans import IntegerSums, Plan, scale_for
from sketchcore.sketching import CREDIBLE, MISSING, Guarantee, Noise, Sketch, Sums

Mechanism = Callable[[Integers], Integers]
Mechanisms = Mapping[str, Mechanism]

# A draw takes about 10 µs, so fewer than this are not worth another thread.
_FEWEST_DRAWS = 128
_MOST_THREADS = 8


def _gaussian(squared_sensitivity: int, rho: float) -> Mechanism:
    """Return OpenDP's discrete Gaussian mechanism, once its own accounting has confirmed ρ."""
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    measurement: Any = measurements.make_gaussian(
        domains.vector_domain(domains.atom_domain(T="i64")),
        metrics.l2_distance(T="f64"),
        scale=scale_for(squared_sensitivity, rho),
    )
    if measurement.map(math.sqrt(squared_sensitivity) * (1 + 1e-14)) > rho * (1 - 1e-13):
        raise PrivacyError("OpenDP does not confirm the guarantee. Upgrade it and sketchcore.")

    def mechanism(sums: Integers) -> Integers:
        # Each entry's noise is independent, so drawing it in pieces has the very same law.
        threads = min(os.cpu_count() or 1, _MOST_THREADS, 1 + len(sums) // _FEWEST_DRAWS)
        pieces = np.array_split(np.array(sums, np.int64), threads)
        with ThreadPoolExecutor(threads) as pool:
            return np.concatenate(list(pool.map(measurement, pieces)), dtype=np.int64)

    return mechanism


def add_noise(plan: Plan, exact: IntegerSums, guarantee: Guarantee) -> Sketch:
    """Release some sums. Each call is a new release, with new noise.

    A row is in one group or is skipped, so each group and the skipped counts get the whole of ρ.
    """
    mechanisms = {
        each.name: _gaussian(each.squared_sensitivity, each.share * guarantee.rho)
        for each in plan.released
    }
    noise = plan.noise(guarantee.rho)
    parts = {}
    for label in plan.labels:
        sums = exact.of_group(plan, label)
        count = int(mechanisms["count"](sums.pop("count"))[0])
        if label not in plan.spare_labels or count > CREDIBLE * noise.count**0.5:
            parts[label] = _released(plan, count, sums, mechanisms, noise)

    gaps = _gaussian(plan.skipped_squared_sensitivity, guarantee.rho)(exact.skipped)
    gaps[gaps < CREDIBLE * scale_for(plan.skipped_squared_sensitivity, guarantee.rho)] = 0
    # Under a spec that skips no row, a count of skipped ones could only be noise.
    skipped, *by_column = gaps.tolist() if plan.gaps else [0]
    missing = {name: min(count, skipped) for name, count in zip(plan.gaps, by_column, strict=True)}
    missing |= _filled(Sketch(plan.spec, parts))
    if plan.spec.by and MISSING in parts:
        missing[plan.spec.by] = parts[MISSING].count
    missing = {name: count for name, count in sorted(missing.items()) if count}
    return Sketch(plan.spec, parts, skipped, missing, guarantee)


def _released(
    plan: Plan, count: int, exact: Mapping[str, Integers], mechanisms: Mechanisms, noise: Noise
) -> Sums:
    """Release one group. Its noisy tails choose the grids, and such steps compose under zCDP."""
    grids, sums = plan.grids, dict(exact)
    if "tails" in sums:
        tails = mechanisms["tails"](sums.pop("tails"))
        choice = grids.choose(tails, noise)
        sums["first"], sums["second"] = grids.chosen(choice, sums["first"], sums["second"])
        noise = replace(noise, clipping=grids.clipping(choice, tails))
    noisy = {name: mechanisms[name](each) for name, each in sums.items()}
    noise = replace(noise, padding=max(0, 1 - count))
    values = {statistic.name: statistic.from_noisy(noisy, noise) for statistic in plan.statistics}
    return Sums(grids.moments(count + noise.padding, noisy, noise), **values, noise=noise)


def _filled(sketch: Sketch) -> dict[str, int]:
    """Read the number of missing values in each column off its histogram or its indicator."""
    encoding, binning, sums = sketch.spec.encoding, sketch.spec.binning, sketch.pooled
    if not encoding.imputes:
        return {}
    if binning and sums.crosstabs is not None:
        counts: Floats = sums.crosstabs[binning.starts[1:] - 1].astype(np.float64)
    else:
        counts = sums.moments.mean[[span.stop - 1 for span in encoding.spans.values()]] * sums.count
    counts[counts < CREDIBLE * (sums.noise.histograms or sums.noise.first) ** 0.5] = 0
    return dict(zip(encoding.spans, map(round, counts.clip(max=sums.count)), strict=True))


def missing_count_variance(sketch: Sketch) -> float:
    """Return a generous variance for what noise does to a column's count of missing values."""
    if sketch.privacy is None:
        return 0.0
    noise, plan = sketch.pooled.noise, Plan(sketch.spec)
    # Counts of skipped rows get the whole budget, and the count of rows only its share.
    variance = plan.skipped_squared_sensitivity * plan.released[0].share * noise.count
    variance += (noise.histograms or noise.first) if sketch.spec.encoding.imputes else 0
    # Each release reports a count near zero as zero, and those errors do not average out.
    return variance * (1 + CREDIBLE * sketch.privacy.releases)
