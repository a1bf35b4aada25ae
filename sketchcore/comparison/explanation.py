"""What needs both sides decoded: estimated distances, and the columns and regions that changed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass

import numpy as np

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.comparison import discrepancy
from sketchcore.comparison.discrepancy import mean_variances
from sketchcore.comparison.results import (
    ColumnChange,
    Comparison,
    Distance,
    Explanation,
    PairChange,
    Region,
    Wasserstein,
)
from sketchcore.decoding import (
    MAX_POINTS,
    FeatureSet,
    FourierOperator,
    Frame,
    Target,
    WeightedPoints,
    calibrate,
    decode_points,
    transport_distance,
)
from sketchcore.sketching import Sketch, Spec, Sums
from sketchcore.threads import helper_threads, stopping_point

DIRECTIONS = 200
# W₂ between samples swings with the few far points drawn, so it takes the median of several.
DRAWS = {"w1": 1, "w2": 3, "sliced_w1": 3}
THREADS = 2

CONTRAST_POINTS = 8000
# Independent frequencies are held as a points x features matrix, which must fit in memory.
MAX_FEATURE_VALUES = 2**23
# Privacy noise in a feature is shared among about this many, when a share of rows is read off.
NOISE_DILUTION = 10

MARGINAL_TERMS = 12
PAIR_TERMS = 4
MAX_PAIR_FUNCTIONS = 512
MAX_PAIRS = 20

MAX_REGIONS = 4
MAX_COORDINATES = 16
STARTING_SHARES = (0.005, 0.05, 0.25)
EDGES = 48
SWEEPS = 4
# A limit on one more coordinate must raise the score by this much.
LIMIT_PENALTY = 1.04
# The best of very many boxes is reported, so it must be this many standard errors from chance.
CLEAR_SCORE = 4.5
LEAST_OF_FIRST = 0.05
# Decoded points place rows no better than this, in standard deviations.
MARGIN = 0.03


def with_explanation(result: Comparison, first: Sketch, second: Sketch, seed: int) -> Comparison:
    spec, rng = first.spec, np.random.default_rng(seed)

    def decode(side: Sketch) -> WeightedPoints:
        return decode_points(side, grouped=False, seed=seed).scaled(
            spec.encoding.centre, spec.encoding.scale
        )

    # The assignment solver and the decoder's matrix products release the interpreter's lock.
    with helper_threads(THREADS) as pool:
        ours, theirs = pool.map(decode, (first, second))
        pending = {name: _submit_distances(pool, name, ours, theirs, rng) for name in DRAWS}
        explanation = Explanation(columns=[], pairs=[], regions=[])
        if result.drift:
            contrast = Contrast.of(first, second, (ours, theirs), rng)
            columns, pairs, leading = _rank_columns(contrast)
            regions = _find_regions(contrast, leading)
            explanation = Explanation(columns=columns, pairs=pairs, regions=regions)
        distances = {
            name: _estimated(getattr(result.wasserstein, name), [job.result() for job in jobs])
            for name, jobs in pending.items()
        }
    return result.copy_with(
        explanation=explanation,
        wasserstein=Wasserstein(**distances),
        warnings=[*result.warnings, *ours.verdict.warnings, *theirs.verdict.warnings],
    )


def _submit_distances(
    pool: Executor,
    name: str,
    ours: WeightedPoints,
    theirs: WeightedPoints,
    rng: np.random.Generator,
) -> list[Future[float]]:
    """Measure between two draws from the first coreset, then between draws from each."""
    jobs = []
    for sides in ((ours, ours), *[(ours, theirs)] * DRAWS[name]):
        drawn = [rng.choice(coreset.points, MAX_POINTS, p=coreset.shares) for coreset in sides]
        jobs.append(pool.submit(_distance, name, drawn[0], drawn[1]))
    return jobs


def _distance(name: str, first: Floats, second: Floats) -> float:
    if name != "sliced_w1":
        return transport_distance(first, second, 1 if name == "w1" else 2)
    directions = np.random.default_rng(0).standard_normal((first.shape[1], DIRECTIONS))
    directions /= np.linalg.norm(directions, axis=0)
    gaps = np.sort(first @ directions, axis=0) - np.sort(second @ directions, axis=0)
    return float(np.abs(gaps).mean())


def _estimated(proved: Distance, measured: list[float]) -> Distance:
    estimate = float(np.median(measured[1:]))
    if proved.lower is not None and proved.upper is not None:
        estimate = min(max(estimate, proved.lower), proved.upper)
    return proved.copy_with(estimate=estimate, noise_floor=measured[0])


@dataclass(frozen=True, eq=False)
class Contrast:
    """Both sides as two sets of weights, 2 x points, on the same standardised points.

    Two decodes differ even for equal sketches. Reweighting their union to each sketch in turn makes
    the decoder's error common to both sides, so that it cancels in their difference.
    """

    spec: Spec
    sides: tuple[Sums, Sums]
    points: Floats
    weights: Floats

    @classmethod
    def of(
        cls,
        first: Sketch,
        second: Sketch,
        coresets: Sequence[WeightedPoints],
        rng: np.random.Generator,
    ) -> Contrast:
        spec, sides = first.spec, (first.pooled, second.pooled)
        count = (
            CONTRAST_POINTS
            if spec.frequencies.bands
            else max(1000, MAX_FEATURE_VALUES // spec.size)
        )
        ours, theirs = (coreset.thinned(min(CONTRAST_POINTS, count), rng) for coreset in coresets)
        points = np.concatenate([ours.points, theirs.points])
        if ours.exact and theirs.exact:
            on_side = np.repeat(np.eye(2), [len(ours.points), len(theirs.points)], axis=1)
            return cls(spec, sides, points, on_side * np.concatenate([ours.shares, theirs.shares]))
        prior = np.concatenate([ours.shares, theirs.shares]) / 2 + 1e-300
        weights = [calibrate(_target(spec, side), points, prior) for side in sides]
        return cls(spec, sides, points, np.array(weights))

    @property
    def null_variance(self) -> float:
        """The variance of the gap in the mean of a function whose own variance is 1."""
        return sum(
            1 / side.count + discrepancy.noise_energy(side) / NOISE_DILUTION for side in self.sides
        )


def _target(spec: Spec, sums: Sums) -> Target:
    moments, noise = sums.usable_moments, sums.noise
    frame = Frame.of(moments.mean, moments.covariance, spec.frequencies)
    feature_set = FeatureSet(spec.frequencies, sums.mean_features, noise.features / sums.count**2)
    return Target(sums.count, frame, [feature_set], noise.second / sums.count**2)


def _rank_columns(contrast: Contrast) -> tuple[list[ColumnChange], list[PairChange], Integers]:
    """Return the columns, the leading pairs, and the coordinates from most to least changed.

    Every coordinate is turned into ranks, and expanded in cosines, which are orthonormal for
    uniform ranks. On ranks among both sides, the means of the cosines show a change in the column
    itself. On each side's own ranks, their products show a change in the copula and nothing else.
    """
    marginal, joint = _marginal_changes(contrast), _pair_changes(contrast)
    names, spans = contrast.spec.columns, contrast.spec.encoding.spans
    starts = [spans[name].start for name in names]
    leading = np.argsort(-(marginal + joint.sum(axis=1) / 2))
    marginal = np.add.reduceat(marginal, starts)
    joint = np.add.reduceat(np.add.reduceat(joint, starts), starts, axis=1)
    np.fill_diagonal(joint, 0)
    total = (marginal.sum() + joint.sum() / 2) or 1.0
    shares = (marginal + joint.sum(axis=1) / 2) / total
    columns = [
        ColumnChange(column=names[at], share=shares[at], own=marginal[at] / total)
        for at in np.argsort(-shares)
    ]
    rows, others = np.triu_indices(len(names), 1)
    pairs = [
        PairChange(
            columns=(names[rows[at]], names[others[at]]),
            share=joint[rows[at], others[at]] / total,
        )
        for at in np.argsort(-joint[rows, others])[:MAX_PAIRS]
    ]
    return columns, pairs, leading


def _marginal_changes(contrast: Contrast) -> Floats:
    both, gained = contrast.weights.mean(axis=0), contrast.weights[1] - contrast.weights[0]
    gaps = np.array(
        [gained @ _cosines(values, both, MARGINAL_TERMS) for values in contrast.points.T]
    )
    # The means are exact, so a shift too small for any decode still counts.
    first, second = contrast.sides
    variances = mean_variances(first) + mean_variances(second) + 1e-24
    shifts = (second.moments.mean - first.moments.mean) * np.sqrt(
        contrast.null_variance / variances
    )
    squares = _beyond_chance(np.column_stack([gaps, shifts.clip(-1, 1)]), contrast.null_variance)
    return np.asarray(np.maximum(squares[:, :-1].sum(axis=1), squares[:, -1]))


def _pair_changes(contrast: Contrast) -> Floats:
    width = contrast.points.shape[1]
    terms = int(np.clip(MAX_PAIR_FUNCTIONS // width, 1, PAIR_TERMS))
    products = []
    for weights in contrast.weights:
        cosines = np.hstack([_cosines(values, weights, terms) for values in contrast.points.T])
        products.append((cosines.T * weights) @ cosines)
    squares = _beyond_chance(products[1] - products[0], contrast.null_variance)
    joint = squares.reshape(width, terms, width, terms).sum(axis=(1, 3))
    np.fill_diagonal(joint, 0)
    return np.asarray(joint)


def _cosines(values: Floats, weights: Floats, terms: int) -> Floats:
    """Return √2·cos(πk·rank) for k = 1 ... terms, averaged over the ranks that ties share."""
    _, places = np.unique(values.astype(np.float32), return_inverse=True)
    masses = np.bincount(places, weights)
    middles, k = np.cumsum(masses) - masses / 2, np.arange(1, terms + 1)
    cosines = np.cos(math.pi * np.outer(middles, k)) * np.sinc(np.outer(masses, k) / 2)
    return np.asarray(math.sqrt(2) * cosines[places])


def _beyond_chance(gaps: Floats, variance: float) -> Floats:
    """Return the squared gaps, fading out those that the largest of so many could reach anyway."""
    squares = gaps**2
    return np.asarray(squares * (squares / (squares + 2 * math.log(gaps.size) * variance)) ** 4)


@dataclass(frozen=True, eq=False)
class _Box:
    score: float
    ends: Floats  # Low and high, 2 x coordinates; infinite where there is no limit.


def _find_regions(contrast: Contrast, leading: Integers) -> list[Region]:
    """Return the clearest region, then the clearest in the remaining rows, and so on.

    `leading` ranks the coordinates, of which only the first few can limit a box.

    Boxes grow from the peaks of the witness function. Each is scored by (gain)² / (share of both
    sides in it), as in a scan statistic (Kulldorff, 1997), so a small place that is new outranks a
    wide one that thinned by as many rows.
    """
    chosen = leading[:MAX_COORDINATES]
    points = np.asfortranarray(contrast.points[:, chosen])
    remaining, mass = contrast.weights, contrast.weights.mean(axis=0)
    operator = FourierOperator(contrast.spec.frequencies, contrast.points)
    density = operator.combine(operator.mean(mass)).clip(0)
    gained, least = remaining[1] - remaining[0], CLEAR_SCORE**2 * contrast.null_variance
    regions: list[Region] = []
    for _ in range(MAX_REGIONS):
        stopping_point()
        witness = operator.combine(operator.mean(gained))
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
    return _Box(score / LIMIT_PENALTY**limits, ends)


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
    if scores[low, high] <= LIMIT_PENALTY * scores[0, -1]:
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
    corners, peak = (
        spec.encoding.restore(u * spec.encoding.scale + spec.encoding.centre)
        for u in (corners, peak)
    )
    whole = np.ones(len(peak), bool)
    whole[spec.encoding.measured] = [column.integer for column in spec.encoding.numbers]
    rounded = np.stack([np.ceil(corners[0] - 1e-6), np.floor(corners[1] + 1e-6)]) + 0.0
    corners = np.where(whole & (rounded[0] <= rounded[1]), rounded, corners)
    names = spec.encoding.names
    return Region(
        ranges={names[at]: tuple(corners[:, at]) for at in chosen[limited]},
        peak=dict(zip(names, peak.tolist(), strict=True)),
        shares=(first, second),
        change=second - first,
    )
