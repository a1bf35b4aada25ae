"""How far a measure may go: as far as the reference's own windows suggest, and as chance can.

The first is a Student prediction limit, on a scale where the measure is near normal. The second
is Bernstein's, from the window's rows and privacy noise, so a small window gets wider limits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from sketchcore.arrays import Floats, Integers
from sketchcore.monitoring.records import MIN_REFERENCE_WINDOWS, CheckName

# One window in thirty may be an outlier. In a short run of days, the odd one may be a Sunday.
OUTLIERS_FROM, WINDOWS_AN_OUTLIER = 8, 30
MAX_AUTOCORRELATION = 0.7
EXPLAINED_BY_NOISE = 2.0  # In standard deviations.


class Scale(NamedTuple):
    forward: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats]


def power(exponent: float) -> Scale:
    return Scale(lambda x: x.clip(0) ** exponent, lambda t: t.clip(0) ** (1 / exponent))


def logarithm(offset: Floats | float) -> Scale:
    return Scale(lambda x: np.log(x + offset), lambda t: np.exp(t.clip(max=700)) - offset)


LINEAR = Scale(np.asarray, np.asarray)
# A share's variance does not depend on its size on this scale.
ARCSINE = Scale(
    lambda x: np.arcsin(np.sqrt(x.clip(0, 1))), lambda t: np.sin(t.clip(0, math.pi / 2)) ** 2
)

UP, DOWN, BOTH = (1,), (-1,), (-1, 1)


@dataclass(frozen=True)
class Rule:
    """How one kind of check gets its limits."""

    check: CheckName
    sides: tuple[int, ...]
    scale: Scale
    tolerance: Floats | float = 0.0  # No smaller change from the usual median matters.
    # On the scale, a value this far beyond the usual ones always alarms. A short or seasonal
    # reference would otherwise excuse even a column that is all missing.
    min_effect: float = math.inf
    least_deviations: float = 3.5  # But `min_effect` takes no limit closer than this to their mean.
    ends: tuple[float, float] = (0.0, 1.0)  # The values that are possible.
    is_distance: bool = False  # Chance alone takes it from 0, and not from its usual value.
    long_tailed: bool = False  # Its tail is exponential on the scale, as that of a maximum is.
    has_memory: bool = True  # Its limit must allow for windows that resemble their neighbours.


class Finding(NamedTuple):
    """A value beyond its limit, by its row and subject in the measure."""

    row: int
    subject: int
    value: float
    usual: tuple[float, float]
    reference: Integers  # The reference's snapshots.
    snapshot: int


Subject = tuple[str | None, str | None]


@dataclass(frozen=True, eq=False)
class Measure:
    """A check's values, as windows x subjects. NaN is a value that a window does not have."""

    rule: Rule
    subjects: Sequence[Subject]
    values: Floats
    deviation: Floats  # From sampling and privacy noise.
    explain: Callable[[Finding], str]
    step: Floats | None = None  # For a share, what one row adds. Its deviation is then only noise.

    def take(self, rows: Integers) -> Measure:
        step = None if self.step is None else self.step[rows]
        return replace(self, values=self.values[rows], deviation=self.deviation[rows], step=step)


class AlarmLimits(NamedTuple):
    """Windows x subjects: infinite where a side is not checked, and NaN with too few windows."""

    low: Floats
    high: Floats
    usual: Floats  # The reference's lowest and highest values less outliers, 2 x subjects.


def limits_of(
    measures: Sequence[Measure], references: int, level: float, *, in_time: bool
) -> list[AlarmLimits]:
    """Learn from each measure's first rows. Each subject's false-alarm rate is to be `level`.

    The measures are one check's against several references of one size, and are taken at once.
    """
    first = measures[0]
    tolerance = np.array([each.rule.tolerance for each in measures]).reshape(len(measures), -1)
    arrays: dict[str, Any] = {
        name: np.stack([getattr(each, name) for each in measures], axis=1)
        for name in ("values", "deviation", "step")
        if getattr(first, name) is not None
    }
    stacked = replace(first, rule=replace(first.rule, tolerance=tolerance), **arrays)
    limits = _limits(stacked, references, level, in_time)
    return [AlarmLimits(*(each[:, at] for each in limits)) for at in range(len(measures))]


def _limits(measure: Measure, references: int, level: float, in_time: bool) -> AlarmLimits:
    rule, tail = measure.rule, level / len(measure.rule.sides)
    usual, noise = measure.values[:references], np.zeros_like(measure.values)
    if measure.step is not None:
        # The noise on a share is known, so the reference has to show only what lies beyond it.
        noise = measure.deviation
        reach = EXPLAINED_BY_NOISE * noise[:references]
        usual = usual - (usual - _median(usual)).clip(-reach, reach)
    scaled = rule.scale.forward(usual)
    count = np.count_nonzero(~np.isnan(scaled), axis=0)
    outliers = np.where(
        in_time & (count < OUTLIERS_FROM), 0, np.maximum(1, count // WINDOWS_AN_OUTLIER)
    )
    ranks = np.array([outliers, (count - 1) // 2, count - 1 - outliers]).clip(0)
    bottom, middle, top = np.take_along_axis(np.sort(scaled, axis=0), ranks, 0)

    # Outliers are pulled in to three deviations of the others, so that none sets the limit.
    mean, deviation = _mean_and_deviation(scaled.clip(bottom, top), count)
    scaled = scaled.clip(
        np.minimum(bottom, mean - 3 * deviation), np.maximum(top, mean + 3 * deviation)
    )
    mean, deviation = _mean_and_deviation(scaled, count)
    memory = _autocorrelation(scaled - mean, count) if in_time and rule.has_memory else 0.0
    margin = deviation * _multiple(count, memory, tail, long_tailed=rule.long_tailed)

    centre = rule.scale.inverse(middle)
    score = max(0.0, -ndtri(tail))
    chance = _chance(measure, centre, score)
    # What chance does to a window like the reference's is already in their spread.
    extra = (chance - _median(chance[:references])).clip(0)
    start = 0.0 if rule.is_distance else centre
    found = {side: np.full(chance.shape, side * np.inf) for side in BOTH}
    for side in rule.sides:
        edge = side * (top if side > 0 else bottom)
        furthest = np.maximum(
            edge + rule.min_effect, side * mean + rule.least_deviations * deviation
        )
        learnt = np.clip(side * mean + margin, edge + deviation, furthest)
        limit = np.maximum(side * rule.scale.inverse(side * learnt), side * centre + rule.tolerance)
        limit = limit + np.hypot(gap := limit - side * centre, score * noise) - gap
        limit = side * np.maximum(limit + extra, side * start + chance)
        found[side] = np.where(count >= MIN_REFERENCE_WINDOWS, limit, np.nan)
    return AlarmLimits(found[-1], found[1], rule.scale.inverse(np.array([bottom, top])))


def _mean_and_deviation(values: Floats, count: Integers) -> tuple[Floats, Floats]:
    is_known = ~np.isnan(values)
    mean = values.sum(axis=0, where=is_known) / np.maximum(count, 1)
    squares = ((values - mean) ** 2).sum(axis=0, where=is_known)
    return mean, np.sqrt(squares / np.maximum(count - 1, 1))


def _median(values: Floats) -> Floats:
    count = np.count_nonzero(~np.isnan(values), axis=0)
    return np.asarray(np.take_along_axis(np.sort(values, axis=0), count[None] // 2, 0)[0])


def _autocorrelation(centred: Floats, count: Integers) -> Floats:
    """Estimate it at lag 1, less its bias in a short series (Marriott & Pope, 1954)."""
    products = np.nansum(centred[1:] * centred[:-1], axis=0)
    estimate = products / (np.nansum(centred**2, axis=0) + 1e-300)
    return np.asarray(estimate + (1 + 3 * estimate) / (count + 1)).clip(0, MAX_AUTOCORRELATION)


def _multiple(count: Integers, memory: Floats | float, tail: float, *, long_tailed: bool) -> Floats:
    """Return the limit in deviations. Windows that resemble their neighbours count for fewer."""
    for_mean = np.maximum(count * (1 - memory) / (1 + memory), 2)
    degrees = np.maximum((count - 1) * (1 - memory**2) / (1 + memory**2), 2)
    widening = np.sqrt((for_mean + 1) / (for_mean - 1) * (1 - 1 / np.maximum(count, 2)))
    multiple = -stdtrit(degrees, tail) * widening
    if long_tailed:  # Gumbel's quantile, as a multiple of the normal one.
        multiple *= max(1, (-math.log(tail) - np.euler_gamma) / 1.2825 / max(1, -ndtri(tail)))
    return np.asarray(multiple)


def _chance(measure: Measure, centre: Floats, score: float) -> Floats:
    if measure.step is None:
        return score * measure.deviation
    variance = (centre * (1 - centre)).clip(0) * measure.step + measure.deviation**2
    return np.asarray(score * np.sqrt(variance) + score**2 / 3 * measure.step)
