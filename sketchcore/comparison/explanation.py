"""What needs both sides decoded: estimated distances, and the columns and regions that changed."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.comparison import discrepancy
from sketchcore.comparison.discrepancy import distance_coordinates, mean_variances
from sketchcore.comparison.results import (
    ColumnChange,
    Comparison,
    Distance,
    Explanation,
    PairChange,
    Region,
    Wasserstein,
)
from sketchcore.comparison.wording import limits_text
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
# A mix of levels that fewer points than this stand for is too rare to reweight them by.
FEW_POINTS = 50
# Rows that share no table of pairs are decoded about as well as a sample of this size shows them.
DECODED_ROWS = 20_000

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
        apart = [side.on(distance_coordinates(spec)) for side in (ours, theirs)]
        pending = {name: _submit_distances(pool, name, apart, rng) for name in DRAWS}
        explanation = Explanation(columns=[], pairs=[], regions=[])
        if result.drift:
            own = Contrast.of(first, second, (ours, theirs))
            shared = own if ours.exact and theirs.exact else own.reweighted((ours, theirs), rng)
            # Coresets that match cross-tabs show each column and pair as it is.
            is_tabulated = spec.crosstabs and not (first.pooled.noise or second.pooled.noise)
            best = own if is_tabulated else shared
            columns, pairs, leading = _rank_columns(best)
            regions = _find_regions(shared, best, leading)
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
    coresets: Sequence[WeightedPoints],
    rng: np.random.Generator,
) -> list[Future[float]]:
    """Measure between two draws from the first coreset, then between draws from each."""
    (ours, theirs), jobs = coresets, []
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
    """Both sides as two sets of weights, 2 x points, on the same standardised points."""

    spec: Spec
    sides: tuple[Sums, Sums]
    points: Floats
    weights: Floats
    decoding_variance: float = 0.0  # What decoding adds to `null_variance`, beyond the tables.

    @classmethod
    def of(cls, first: Sketch, second: Sketch, coresets: Sequence[WeightedPoints]) -> Contrast:
        """Give each side its own coreset."""
        on_side = np.repeat(np.eye(2), [len(each.points) for each in coresets], axis=1)
        return cls(
            first.spec,
            (first.pooled, second.pooled),
            np.concatenate([each.points for each in coresets]),
            on_side * np.concatenate([each.shares for each in coresets]),
            sum(not each.exact for each in coresets) / DECODED_ROWS,
        )

    def reweighted(self, coresets: Sequence[WeightedPoints], rng: np.random.Generator) -> Contrast:
        """Weight some points of both coresets to each sketch in turn.

        Two decodes differ even for equal sketches. This makes the decoder's error common to both
        sides, so that it cancels in their difference.
        """
        spec, count = self.spec, CONTRAST_POINTS
        if not spec.frequencies.bands:
            count = min(count, max(1000, MAX_FEATURE_VALUES // spec.size))
        thinned = [coreset.thinned(count, rng) for coreset in coresets]
        points = np.concatenate([each.points for each in thinned])
        prior = np.concatenate([each.shares for each in thinned]) / 2
        weights = []
        for side in self.sides:
            start = _with_level_shares(spec, side, points, prior) + 1e-300
            calibrated = calibrate(_target(spec, side, FEW_POINTS / count), points, start)
            weights.append(_with_level_shares(spec, side, points, calibrated))
        return Contrast(spec, self.sides, points, np.array(weights))

    @cached_property
    def values(self) -> Floats:
        """The points, with NaN in the coordinates of a missing value but not in its indicator."""
        encoding, values = self.spec.encoding, self.points.copy()
        for span in encoding.spans.values() if encoding.imputes else ():
            values[values[:, span.stop - 1] > 0.5, span.start : span.stop - 1] = np.nan
        return values

    @property
    def null_variance(self) -> float:
        """The variance of the gap in the mean of a function whose own variance is 1."""
        return sum(
            1 / side.count + discrepancy.noise_energy(side) / NOISE_DILUTION for side in self.sides
        )


def _with_level_shares(spec: Spec, sums: Sums, points: Floats, weights: Floats) -> Floats:
    """Rake the weights to each level's share of the rows, and to that of each column's gaps."""
    encoding = spec.encoding
    for at in np.setdiff1d(np.arange(len(encoding.names)), encoding.measured):
        has, wanted = points[:, at] > 0.5, np.clip(sums.moments.mean[at], 1e-9, 1 - 1e-9)
        inside, outside = weights @ has, weights @ ~has
        if inside and outside:
            weights = weights * np.where(has, wanted / inside, (1 - wanted) / outside)
    return np.asarray(weights / weights.sum())


def _target(spec: Spec, sums: Sums, rare: float) -> Target:
    """Return the sums to reweight to, less the moments of any `rare` mix of indicators."""
    moments, noise, width = sums.usable_moments, sums.noise, len(spec.encoding.names)
    flags = np.setdiff1d(np.arange(width), spec.encoding.measured)
    variances, axes = np.linalg.eigh(moments.covariance[np.ix_(flags, flags)])
    common, projection = axes[:, variances > rare], np.eye(width)
    projection[np.ix_(flags, flags)] = np.round(common @ common.T, 12)
    frame = Frame.of(moments.mean, projection @ moments.covariance @ projection, spec.frequencies)
    frame = replace(frame, whitener=projection @ frame.whitener)
    feature_set = FeatureSet(spec.frequencies, sums.mean_features, noise.features / sums.count**2)
    return Target(sums.count, frame, [feature_set], noise.second / sums.count**2)


def _rank_columns(contrast: Contrast) -> tuple[list[ColumnChange], list[PairChange], Integers]:
    """Return the columns, the leading pairs, and the coordinates from most to least changed.

    Every coordinate is turned into ranks, and expanded in cosines, which are orthonormal for
    uniform ranks. On ranks among both sides, the means of the cosines show a change in the column
    itself. On each side's own ranks, their products show a change in the copula and nothing else.
    Both are taken over the rows that have the values, so a gap counts only for its own column.
    """
    varying = np.flatnonzero(discrepancy.varies(*contrast.sides))
    width = contrast.points.shape[1]
    marginal, joint = np.zeros(width), np.zeros((width, width))
    marginal[varying] = _marginal_changes(contrast, varying)
    joint[np.ix_(varying, varying)] = _pair_changes(contrast, varying)
    names, spans = contrast.spec.columns, contrast.spec.encoding.spans
    starts = [spans[name].start for name in names]
    leading = varying[np.argsort(-(marginal + joint.sum(axis=1) / 2)[varying])]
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


def _marginal_changes(contrast: Contrast, chosen: Integers) -> Floats:
    gaps, held = np.zeros((len(chosen), MARGINAL_TERMS)), np.zeros(len(chosen))
    for at, values in enumerate(contrast.values.T[chosen]):
        weights = contrast.weights * ~np.isnan(values)
        held[at] = weights.sum(axis=1).min()
        weights /= weights.sum(axis=1, keepdims=True) + 1e-300
        gaps[at] = (weights[1] - weights[0]) @ _cosines(values, weights.mean(0), MARGINAL_TERMS)
    gaps *= np.sqrt(held)[:, None]
    # The means are exact, so a shift too small for any decode still counts.
    first, second = contrast.sides
    variances = mean_variances(first) + mean_variances(second) + 1e-24
    shifts = (second.moments.mean - first.moments.mean) * np.sqrt(
        contrast.null_variance / variances
    )
    shifts = shifts[chosen].clip(-1, 1) * (held > 0.99)
    squares = _beyond_chance(np.column_stack([gaps, shifts]), contrast.null_variance)
    return np.asarray(np.maximum(squares[:, :-1].sum(axis=1), squares[:, -1]))


def _pair_changes(contrast: Contrast, chosen: Integers) -> Floats:
    encoding = contrast.spec.encoding
    numbers = np.isin(chosen, encoding.measured)
    # An indicator has two values, so one function of it says all.
    terms = int(np.clip(MAX_PAIR_FUNCTIONS // max(1, numbers.sum()), 1, PAIR_TERMS))
    counts = np.where(numbers, terms, 1)
    products, held = [], []
    for weights in contrast.weights:
        values, weights = contrast.values[np.ix_(weights > 0, chosen)], weights[weights > 0]
        present = (~np.isnan(values)).astype(np.float32)
        cosines = np.hstack(
            [
                _cosines(column, weights * has / (weights @ has + 1e-300), count).astype("f4")
                for column, has, count in zip(values.T, present.T, counts, strict=True)
            ]
        )
        narrow = weights.astype(np.float32)
        held.append(((present.T * narrow) @ present).repeat(counts, 0).repeat(counts, 1))
        products.append((cosines.T * narrow) @ cosines / (held[-1] + 1e-30))
    gaps = ((products[1] - products[0]) * np.sqrt(np.minimum(*held))).astype(np.float64)
    squares = _beyond_chance(gaps, contrast.null_variance + contrast.decoding_variance)
    starts = np.cumsum(counts) - counts
    joint = np.add.reduceat(np.add.reduceat(squares, starts), starts, axis=1)
    np.fill_diagonal(joint, 0)
    return np.asarray(joint)


def _cosines(values: Floats, weights: Floats, terms: int) -> Floats:
    """Return √2·cos(πk·rank) for k = 1 ... terms, averaged over the ranks that ties share.

    It is 0 for a missing value, which must have no weight.
    """
    _, places = np.unique(values.astype(np.float32), return_inverse=True)
    masses = np.bincount(places, weights)
    middles, k = np.cumsum(masses) - masses / 2, np.arange(1, terms + 1)
    cosines = np.cos(math.pi * np.outer(middles, k)) * np.sinc(np.outer(masses, k) / 2)
    return np.asarray(math.sqrt(2) * cosines[places] * ~np.isnan(values)[:, None])


def _beyond_chance(gaps: Floats, variance: float) -> Floats:
    """Return the squared gaps, fading out those that the largest of so many could reach anyway."""
    squares = gaps**2
    return np.asarray(squares * (squares / (squares + 2 * math.log(1 + gaps.size) * variance)) ** 4)


@dataclass(frozen=True, eq=False)
class _Box:
    score: float
    ends: Floats  # Low and high, 2 x coordinates; infinite where there is no limit.


def _find_regions(contrast: Contrast, measured: Contrast, leading: Integers) -> list[Region]:
    """Return the clearest region, then the clearest in the remaining rows, and so on.

    `leading` ranks the coordinates, of which only the first few can limit a box. A box's shares of
    the rows are read from `measured`.

    Boxes grow from the peaks of the witness function. Each is scored by (gain)² / (share of both
    sides in it), as in a scan statistic (Kulldorff, 1997), so a small place that is new outranks a
    wide one that thinned by as many rows.
    """
    chosen = leading[:MAX_COORDINATES]
    points = np.asfortranarray(contrast.values[:, chosen])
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
        ends = _widened(measured, chosen, box.ends)
        inside = np.asarray(_within(points, ends).all(axis=1))
        sign = np.sign(gained @ inside)
        peak = contrast.values[inside][(sign * witness)[inside].argmax()]
        region = _region(measured, chosen, ends, peak)
        if _score(sign * region.change, mass @ inside) >= least / 2:
            regions.append(region)
        least, remaining = max(least, box.score * LEAST_OF_FIRST), remaining * ~inside
        # What one place gains, all others lose. Only a change beyond that is a further region.
        left = remaining.sum(axis=1) + 1e-12
        gained = remaining[1] - remaining[0]
        if left.min() > 0.5:
            gained = left.min() * (remaining[1] / left[1] - remaining[0] / left[0])
    return regions


def _widened(contrast: Contrast, chosen: Integers, ends: Floats) -> Floats:
    """Move a box's limits out to where decoded points can be trusted to be on the right side."""
    spec, encoding = contrast.spec, contrast.spec.encoding
    ends = np.stack([ends[0] - MARGIN, ends[1] + MARGIN])
    limited = np.flatnonzero(np.isfinite(ends[0]))
    if spec.binning is None or len(limited) < 2:
        return ends
    # How columns go together is known only by their coarse bins.
    for place, at in zip(spec.binning.numbers, encoding.measured, strict=True):
        for k in limited[chosen[limited] == at]:
            values, column = contrast.values[:, at], spec.inputs[place]
            restored = column.restore(values * column.scale + column.centre)
            bins = spec.binning.coarse[place][spec.binning.layout.bins[place].locate(restored)]
            touched = np.isin(bins, bins[_within(values, ends[:, k])]) & ~np.isnan(values)
            ends[0, k] = values[touched].min(initial=ends[0, k])
            ends[1, k] = values[touched].max(initial=ends[1, k])
    return ends


def _peaks(witness: Floats, density: Floats, gained: Floats, mass: Floats) -> Iterator[int]:
    """Yield where the witness is highest: outright, and relative to the rows around."""
    gaining = np.flatnonzero(gained > 0)
    if len(gaining):
        around = density + 0.02 * density.max() + 1e-30
        heights = witness, witness / around, gained**3 / mass**2
        yield from {int(gaining[height[gaining].argmax()]) for height in heights}


def _within(points: Floats, ends: Floats) -> Flags:
    """A missing value is within no limits."""
    return np.asarray((points >= ends[0]) & (points <= ends[1]) | np.isinf(ends[0]))


def _score(gain: Floats, mass: Floats) -> Floats:
    return np.asarray(np.maximum(gain, 0) ** 2 / (mass + 1e-4))


def _grown(points: Floats, gained: Floats, mass: Floats, seed: int, share: float) -> _Box:
    """Start from a cube around the seed, then choose each coordinate's best interval in turn."""
    radius = np.quantile(np.nan_to_num(np.abs(points - points[seed])).max(axis=1), share)
    ends = points[seed] + np.array([[-radius], [radius]])
    ends[:, np.isnan(points[seed])] = [[-np.inf], [np.inf]]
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
    unlimited = float(_score(gained.sum(), mass.sum()))
    if math.isnan(seed):
        return unlimited, np.array([-np.inf, np.inf])
    order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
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
    if scores[low, high] <= LIMIT_PENALTY * unlimited:
        return unlimited, np.array([-np.inf, np.inf])
    return float(scores[low, high]), np.array([lows[low], highs[high]])


def _region(contrast: Contrast, chosen: Integers, ends: Floats, peak: Floats) -> Region:
    spec, points = contrast.spec, contrast.points
    first, second = contrast.weights @ _within(contrast.values[:, chosen], ends).all(axis=1)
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
        where=limits_text(spec.encoding, {at: corners[:, at] for at in chosen[limited]}),
        ranges={names[at]: tuple(corners[:, at]) for at in chosen[limited]},
        peak={names[at]: peak[at] for at in spec.encoding.shown if not np.isnan(peak[at])},
        shares=(first, second),
        change=second - first,
    )
