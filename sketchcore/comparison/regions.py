"""Boxes that gained or lost rows, grown from the peaks of the witness function.

A box is scored by (gain)² / (share of both sides in it), as in a scan statistic (Kulldorff, 1997),
so a small place that is new outranks a wide one that thinned by as many rows.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.comparison.contrast import Contrast
from sketchcore.comparison.results import Region
from sketchcore.decoding import FourierOperator

MAX_REGIONS = 4
MAX_COORDINATES = 16
STARTING_SHARES = (0.005, 0.05, 0.25)
EDGES = 48
SWEEPS = 4
# A limit on one more coordinate must raise the score by this much.
WORTH_A_LIMIT = 1.04
# The best of very many boxes is reported, so it must be this many standard errors from chance.
CLEAR_SCORE = 4.5
LEAST_OF_FIRST = 0.05
# Decoded points place rows no better than this, in standard deviations.
MARGIN = 0.03


@dataclass(frozen=True, eq=False)
class _Box:
    score: float
    ends: Floats  # Low and high, 2 x coordinates; infinite where there is no limit.


def find_regions(contrast: Contrast, leading: Integers) -> list[Region]:
    """Return the clearest region, then the clearest in the remaining rows, and so on.

    `leading` ranks the coordinates, of which only the first few can limit a box.
    """
    chosen = leading[:MAX_COORDINATES]
    points = np.asfortranarray(contrast.points[:, chosen])
    remaining, mass = contrast.weights, contrast.weights.mean(axis=0)
    waves = FourierOperator(contrast.spec.frequencies, contrast.points)
    density = waves.combine(waves.mean(mass)).clip(0)
    gained, least = remaining[1] - remaining[0], CLEAR_SCORE**2 * contrast.chance
    regions: list[Region] = []
    for _ in range(MAX_REGIONS):
        witness = waves.combine(waves.mean(gained))
        boxes = [
            _grown(points, sign * gained, mass, seed, share)
            for sign in (1, -1)
            for seed in _peaks(sign * witness, density, sign * gained, mass)
            for share in STARTING_SHARES
        ]
        box = max(boxes, key=lambda box: box.score, default=None)
        if box is None or box.score < least or not np.isfinite(box.ends).any():
            break
        ends = box.ends + np.array([[-MARGIN], [MARGIN]])
        inside = np.asarray(_within(points, ends).all(axis=1))
        sign = np.sign(gained @ inside)
        region = _region(contrast, chosen, ends, inside, sign * witness)
        if _score(sign * region.change, mass @ inside) >= least / 2:
            regions.append(region)
        least, remaining = max(least, box.score * LEAST_OF_FIRST), remaining * ~inside
        # What one place gains, all others lose. Only a change beyond that is a further region.
        left = remaining.sum(axis=1) + 1e-12
        gained = remaining[1] - remaining[0]
        if left.min() > 0.5:
            gained = left.min() * (remaining[1] / left[1] - remaining[0] / left[0])
    return regions


def _peaks(witness: Floats, density: Floats, gained: Floats, mass: Floats) -> Iterator[int]:
    """Yield where the witness is highest: outright, and relative to the rows around."""
    gaining = np.flatnonzero(gained > 0)
    if len(gaining):
        around = density + 0.02 * density.max() + 1e-30
        heights = witness, witness / around, gained**3 / mass**2
        yield from {int(gaining[height[gaining].argmax()]) for height in heights}


def _within(points: Floats, ends: Floats) -> Flags:
    return np.asarray((points >= ends[0]) & (points <= ends[1]))


def _score(gain: Floats, mass: Floats) -> Floats:
    return np.asarray(np.maximum(gain, 0) ** 2 / (mass + 1e-4))


def _grown(points: Floats, gained: Floats, mass: Floats, seed: int, share: float) -> _Box:
    """Start from a cube around the seed, then choose each coordinate's best interval in turn."""
    radius = np.quantile(np.abs(points - points[seed]).max(axis=1), share)
    ends = points[seed] + np.array([[-radius], [radius]])
    outside = ~_within(points, ends)
    misses, score = outside.sum(axis=1), 0.0
    for _ in range(SWEEPS):
        before = score
        # The least changed coordinates go first, so that they are the ones to lose their limits.
        for at in reversed(range(points.shape[1])):
            misses -= outside[:, at]
            near, values = np.flatnonzero(misses == 0), points[:, at]
            score, ends[:, at] = _interval(values[near], gained[near], mass[near], values[seed])
            outside[:, at] = ~_within(values, ends[:, at])
            misses += outside[:, at]
        if score == before:
            break
    limits = np.isfinite(ends).any(axis=0).sum()
    return _Box(score / WORTH_A_LIMIT**limits, ends)


def _interval(values: Floats, gained: Floats, mass: Floats, seed: float) -> tuple[float, Floats]:
    """Return the best score over intervals that hold the seed, and that interval."""
    order = np.argsort(values)
    values = values[order]
    gains, masses = (np.append(0, np.cumsum(each[order])) for each in (gained, mass))
    marks = values[np.linspace(0, len(values) - 1, EDGES).astype(int)]
    # Edges also go where the running gain turns, which quantiles would step over.
    turns = values[np.clip([gains.argmin(), gains.argmax() - 1], 0, len(values) - 1)]
    marks = np.unique(np.concatenate([marks, turns, [seed]]))
    lows, highs = marks[marks <= seed], marks[marks >= seed]
    starts, stops = np.searchsorted(values, lows)[:, None], np.searchsorted(values, highs, "right")
    scores = _score(gains[stops] - gains[starts], masses[stops] - masses[starts])
    low, high = np.unravel_index(scores.argmax(), scores.shape)
    if scores[low, high] <= WORTH_A_LIMIT * scores[0, -1]:
        return float(scores[0, -1]), np.array([-np.inf, np.inf])
    return float(scores[low, high]), np.array([lows[low], highs[high]])


def _region(
    contrast: Contrast, chosen: Integers, ends: Floats, inside: Flags, witness: Floats
) -> Region:
    spec, points = contrast.spec, contrast.points
    first, second = contrast.weights @ inside
    peak = points[inside][witness[inside].argmax()]
    limited = np.isfinite(ends).any(axis=0)
    corners = np.stack([points.min(axis=0), points.max(axis=0)])
    corners[:, chosen] = ends.clip(*corners[:, chosen])
    corners, peak = (spec.encoding.restore(u * spec.scale + spec.centre) for u in (corners, peak))
    whole = np.ones(len(peak), bool)
    whole[spec.encoding.measured] = [column.integer for column in spec.encoding.numbers]
    rounded = np.stack([np.ceil(corners[0] - 1e-6), np.floor(corners[1] + 1e-6)]) + 0.0
    corners = np.where(whole & (rounded[0] <= rounded[1]), rounded, corners)
    names = spec.coordinates
    return Region(
        ranges={names[at]: tuple(corners[:, at]) for at in chosen[limited]},
        peak=dict(zip(names, peak.tolist(), strict=True)),
        shares=(first, second),
        change=second - first,
    )
