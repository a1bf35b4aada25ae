"""Proved limits on Wasserstein distances, for the Euclidean cost, and on a model's risk.

First come the inequalities, then which of them hold for two sketches, then what follows for a
model. Distances are between the rows' `metric` coordinates, with a missing number at its centre.
"VG" is Vayer & Gribonval (2021), Controlling Wasserstein distances by kernel norms.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.comparison import discrepancy
from sketchcore.comparison.discrepancy import distance_coordinates, root_mean_limit, squared_gaps
from sketchcore.comparison.results import (
    Bound,
    Comparison,
    Distance,
    DistanceName,
    ExcessRisk,
    ModelImpact,
    Wasserstein,
)
from sketchcore.decoding import FourierOperator, decode_points
from sketchcore.evaluation import assess
from sketchcore.sketching import Moments, Sketch, Spec, Sums, feature_error
from sketchcore.tasks import Model

# The chance, over the spec's frequencies, that any bound which needs the true MMD fails.
FAILURE = 0.05
# An upper bound this many times the lower one leaves the distance as good as unknown.
WIDE = 10.0
MOMENT_POWERS = (2, 3, 4, 6, 8, 12, 16, 32, 64)
FLOAT32_STEP = 2.0**-24

NOISY = "Privacy noise makes the sums inexact, so nothing is proved from them."
NO_RANGE = "It needs the rows' range, which a spec without extremes leaves out."
NOT_LAPLACE = "It needs one coordinate, and the laplace or sliced kernel."
NOT_SLICED = "It needs the sliced kernel."
NOT_GAUSSIAN = "It needs the gaussian kernel."
NO_FEATURE = "Every feature also sees a category or a gap, which are no part of the distance."

# A bound's name, its distance, and its value or the reason that it has none.
Candidate = tuple[str, DistanceName, float | str]

OTHER_ENCODING = "The model encodes its columns otherwise than the spec does."
NOT_ALL_SCORED = "The model leaves some rows unscored, and a limit holds only for all of them."
NO_SHARED_CLASS = "The constant holds within each class, and the sides share no such group."
NO_KERNEL_BOUND = (
    "A figure for the population needs a spec with the gaussian kernel, or with the laplace "
    "kernel on one column, and with its range kept."
)


def mean_gap(first: Moments, second: Moments) -> float:
    """Return the distance between the means: at most every W_p (VG, Lemma 14)."""
    return float(np.linalg.norm(first.mean - second.mean))


def gelbrich(first: Moments, second: Moments) -> float:
    """Return W₂ between Gaussians with these moments: at most W₂ (Gelbrich, 1990)."""
    # As the distance between the best-aligned square roots, it has no cancellation near zero.
    ours, theirs = _square_root(first.covariance), _square_root(second.covariance)
    left, _, right = np.linalg.svd(theirs.T @ ours)
    return math.hypot(mean_gap(first, second), np.linalg.norm(ours - theirs @ left @ right))


def _square_root(covariance: Floats) -> Floats:
    values, vectors = np.linalg.eigh(covariance)
    return np.asarray(vectors * np.sqrt(values.clip(0)))


def all_frequencies(gaps: Floats, omega: Floats) -> float:
    """Return the MMD over its features' Lipschitz constant: at most W₁ (VG, Corollary 1)."""
    steepest = np.linalg.eigvalsh(omega.T @ omega)[-1]
    return math.sqrt(gaps @ gaps / steepest) if steepest else 0.0


def one_frequency(gaps: Floats, omega: Floats) -> float:
    """Return the same for the best single feature, whose Lipschitz constant is ‖ω‖."""
    lengths = np.linalg.norm(omega, axis=1)
    return float((gaps[lengths > 0] / lengths[lengths > 0]).max(initial=0))


def independent_coupling(first: Moments, second: Moments) -> float:
    """Return the root-mean-square distance between random rows: at least W₂."""
    variance = np.trace(first.covariance) + np.trace(second.covariance)
    return math.hypot(mean_gap(first, second), math.sqrt(variance))


def laplace_factor(bandwidth: float, length: float) -> float:
    """Return C in W₁ ≤ C·MMD, for the Laplace kernel and laws on an interval of this length."""
    return math.sqrt(length * (bandwidth / 2 + length / 4 + length * length / (24 * bandwidth)))


def cramer_terms(squared_gaps: Floats, omega: Floats, bandwidth: float) -> Floats:
    """Return terms whose mean over Laplace frequencies is ∫(F − G)². W₁² ≤ length·∫(F − G)²."""
    squared_lengths = (omega**2).sum(axis=1) + 1e-100
    return np.asarray(squared_gaps * (bandwidth / 2 + 1 / (2 * bandwidth * squared_lengths)))


def gaussian_radius(width: int, power: float) -> float:
    """Return (E‖g‖^power)^(1/power) for a standard normal g."""
    return math.sqrt(2) * math.exp(
        (math.lgamma((width + power) / 2) - math.lgamma(width / 2)) / power
    )


def smoothing(
    mmd: float, bandwidth: float, width: int, order: int, power: float, radii: Sequence[float]
) -> float:
    """Return an upper limit on W_order from a Gaussian kernel's MMD (VG, Proposition 11).

    `radii` are each side's (E‖x − c‖^power)^(1/power) about one centre, and power > order. With
    Minkowski's inequality for the smoothed moments, this is never above VG's Theorem 5.
    """
    noise = bandwidth / math.sqrt(2)
    blur = 2 * noise * gaussian_radius(width, order)
    if not mmd:
        return blur
    moment_exponent = (2 * order + width) / ((width + 2 * power) * order)
    exponent = 2 * (power - order) / ((width + 2 * power) * order)
    log_ball = width / 2 * math.log(math.pi) - math.lgamma(width / 2 + 1)
    log_constant = (1 + 1 / order - 1 / power) * math.log(2) + log_ball * exponent / 2
    log_density_gap = math.log(mmd) - width / 4 * math.log(4 * math.pi * noise**2)
    smoothed = np.add(radii, noise * gaussian_radius(width, power))
    log_moments = np.logaddexp.reduce(power * np.log(smoothed))
    log_bound = log_constant + moment_exponent * log_moments + exponent * log_density_gap
    return math.exp(min(700.0, log_bound)) + blur


@dataclass(frozen=True, eq=False)
class _Pair:
    """Two sides on the standardised coordinates of the distance. `box` holds the rows of both."""

    spec: Spec
    first: Moments
    second: Moments
    box: Floats | None

    @classmethod
    def of(cls, spec: Spec, first: Sums, second: Sums) -> _Pair:
        at, encoding, box = distance_coordinates(spec), spec.encoding, None
        if first.extent is not None and second.extent is not None:
            ends = (
                np.concatenate([first.extent, second.extent]) - encoding.centre
            ) / encoding.scale
            box = np.stack([ends.min(axis=0), ends.max(axis=0)])[:, at]
        return cls(spec, _moments_on(first, at), _moments_on(second, at), box)

    @property
    def width(self) -> int:
        return len(self.first.mean)

    @property
    def diameter(self) -> float:
        return math.inf if self.box is None else math.hypot(*(self.box[1] - self.box[0]))


def _moments_on(sums: Sums, at: Integers) -> Moments:
    moments = sums.usable_moments
    return Moments(moments.count, moments.mean[at], moments.scatter[np.ix_(at, at)])


def _varying_elsewhere(at: Integers, first: Sums, second: Sums) -> Integers:
    """Return the other coordinates, less those in which every row of both sides is the same."""
    return np.setdiff1d(np.flatnonzero(discrepancy.varies(first, second)), at)


def bounds_between(spec: Spec, first: Sums, second: Sums) -> list[Bound]:
    """Return every bound, each with its value or with the reason that it does not apply."""
    pair, at = _Pair.of(spec, first, second), distance_coordinates(spec)
    omega = spec.frequencies.matrix
    gaps, slack = np.sqrt(squared_gaps(first, second)), _rounding(spec, first, second)
    least, most = np.maximum(0, gaps - slack), np.minimum(2, gaps + slack) ** 2
    # A feature limits the distance only if it is a function of the distance's own coordinates.
    usable = ~omega[:, _varying_elsewhere(at, first, second)].any(axis=1)
    # Two averages over the frequencies are used, so each may fail half as often.
    mmd = root_mean_limit(float(most.mean()), spec.size, FAILURE / 2)
    from_kernel = [*_from_true_mmd(pair, mmd), *_cramer(pair, most, omega)]
    kinds: list[tuple[dict[str, object], Iterable[Candidate]]] = [
        ({"side": "lower"}, _lower(pair, least[usable], omega[np.ix_(usable, at)])),
        ({"side": "upper"}, _coupling(pair)),
        ({"side": "upper", "confidence": 1 - FAILURE}, from_kernel),
    ]
    bounds = []
    for fields, candidates in kinds:
        for name, distance, value in candidates:
            outcome = NOISY if first.noise or second.noise else value
            if isinstance(outcome, float) and not math.isfinite(outcome):
                outcome = "The rows' range is so wide that it overflows."
            content = {"reason" if isinstance(outcome, str) else "value": outcome, **fields}
            bounds.append(Bound.model_validate({"name": name, "distance": distance, **content}))
    return bounds


def _rounding(spec: Spec, first: Sums, second: Sums) -> Floats:
    """Return the most that the kernel's rounding can have moved each feature's gap."""
    frequencies = spec.frequencies
    lengths = math.tau * np.linalg.norm(frequencies.base.astype(np.float64), axis=1)
    largest = np.full(spec.size, 2 * lengths.max()) if frequencies.bands else lengths
    at = np.flatnonzero(frequencies.base.any(axis=0))
    norms = sum(_radius(_moments_on(side, at), np.zeros(len(at))) for side in (first, second))
    of_floats = FLOAT32_STEP * (1024 + (len(at) + 2) * largest * norms)
    return np.asarray(of_floats + 2 * feature_error(spec))


def _radius(moments: Moments, centre: Floats) -> float:
    """Return the root-mean-square distance of the rows from a point."""
    return math.hypot(math.sqrt(np.trace(moments.covariance)), *(moments.mean - centre))


def _lower(pair: _Pair, gaps: Floats, omega: Floats) -> Iterator[Candidate]:
    ours, theirs = pair.first, pair.second
    size = _radius(ours, ours.mean) + _radius(theirs, theirs.mean)
    rounding = 1e-14 * (size + float(np.linalg.norm(ours.mean)))
    means = max(0.0, mean_gap(ours, theirs) - rounding)
    yield "means", "w1", means
    yield "all_frequencies", "w1", all_frequencies(gaps, omega) if len(gaps) else NO_FEATURE
    yield "one_frequency", "w1", one_frequency(gaps, omega) if len(gaps) else NO_FEATURE
    # A square root turns rounding in a singular covariance into about this much.
    yield "gelbrich", "w2", max(0.0, gelbrich(ours, theirs) - 1e-7 * size - rounding)
    # The mean of |θ·v| over unit vectors θ is ‖v‖·E|g₁| / E‖g‖.
    yield "means", "sliced_w1", means * gaussian_radius(1, 1) / gaussian_radius(pair.width, 1)


def _coupling(pair: _Pair) -> Iterator[Candidate]:
    most = independent_coupling(pair.first, pair.second)
    yield "independent_coupling", "w2", most
    yield "independent_coupling", "sliced_w1", most / math.sqrt(pair.width)


def _from_true_mmd(pair: _Pair, mmd: float) -> Iterator[Candidate]:
    """Yield the upper bounds that follow from an upper limit on the kernel's own MMD."""
    value: float | str = _why_not_sliced(pair) or ""
    if not value and pair.spec.kernel:
        value = laplace_factor(pair.spec.kernel.bandwidth, pair.diameter) * mmd
    yield from _from_sliced("laplace", pair, value)
    yield "smoothing", "w1", _smoothing(pair, mmd, 1)
    yield "smoothing", "w2", _smoothing(pair, mmd, 2)


def _cramer(pair: _Pair, squared: Floats, omega: Floats) -> Iterator[Candidate]:
    value: float | str = _why_not_sliced(pair) or ""
    if not value and pair.spec.kernel:
        bandwidth = pair.spec.kernel.bandwidth
        # |Δz| is at most 2, and at most ‖ω‖·W₁, which limits every term.
        most = independent_coupling(pair.first, pair.second)
        largest = 2 * bandwidth + most * most / (2 * bandwidth)
        mean = float(cramer_terms(squared, omega, bandwidth).clip(max=largest).mean())
        value = root_mean_limit(mean, len(omega), FAILURE / 2, largest) * math.sqrt(pair.diameter)
    return _from_sliced("cramer", pair, value)


def _why_not_sliced(pair: _Pair) -> str | None:
    """Say why the frequencies are not those of the Laplace kernel along random directions."""
    kernel, on_a_line = pair.spec.kernel, pair.width == 1
    laplace = kernel and (kernel.name == "laplace" or kernel.nu == 0.5)
    if not (kernel and (kernel.name == "sliced" or (on_a_line and laplace))):
        return NOT_LAPLACE if on_a_line else NOT_SLICED
    return NO_RANGE if pair.box is None else None


def _from_sliced(name: str, pair: _Pair, sliced: float | str) -> Iterator[Candidate]:
    """On a line, sliced W₁ is W₁, and W₂² ≤ diameter·W₁. Elsewhere it limits neither."""
    w1 = w2 = sliced if pair.width == 1 else NOT_LAPLACE
    if isinstance(w1, float):
        w2 = math.sqrt(pair.diameter * w1)
    yield name, "w1", w1
    yield name, "w2", w2
    yield name, "sliced_w1", sliced


def _smoothing(pair: _Pair, mmd: float, order: int) -> float | str:
    if not pair.spec.kernel or pair.spec.kernel.name != "gaussian":
        return NOT_GAUSSIAN
    centre, box = (pair.first.mean + pair.second.mean) / 2, pair.box
    farthest = 1.0 if box is None else math.hypot(*np.abs(box - centre).max(axis=0))
    values = []
    for power in MOMENT_POWERS:
        if power > order and (power == 2 or box is not None):
            # E‖x − c‖^s ≤ farthest^(s − 2)·E‖x − c‖².
            radii = [
                farthest ** (1 - 2 / power) * _radius(side, centre) ** (2 / power)
                for side in (pair.first, pair.second)
            ]
            values.append(
                smoothing(mmd, pair.spec.kernel.bandwidth, pair.width, order, power, radii)
            )
    return min(values) if values else NO_RANGE


def tightest(bounds: Sequence[Bound]) -> Wasserstein:
    """Since sliced W₁ ≤ W₁ ≤ W₂, each distance also takes its neighbours' bounds."""
    order = ("sliced_w1", "w1", "w2")

    def among(side: str, distances: Sequence[str]) -> list[tuple[float, str, float]]:
        return [
            (bound.value, bound.name, bound.confidence)
            for bound in bounds
            if bound.value is not None and bound.side == side and bound.distance in distances
        ]

    distances = dict.fromkeys(order, Distance())
    for at, name in enumerate(order):
        below, above = among("lower", order[: at + 1]), among("upper", order[at:])
        if below and above:
            (lower, lower_by, _), (upper, upper_by, confidence) = max(below), min(above)
            distances[name] = Distance(
                lower=lower,
                lower_by=lower_by,
                upper=upper,
                upper_by=upper_by,
                confidence=confidence,
                too_wide=upper > WIDE * lower,
            )
    return Wasserstein(**distances)


def with_impact(
    result: Comparison, first: Sketch, second: Sketch, model: Model, seed: int
) -> Comparison:
    """Add the model's risk on each side, and how far it can have moved (VG, section 3)."""
    risks = assess(first, model, seed)[0], assess(second, model, seed)[0]
    impact = _with_limits(ModelImpact(risks=risks), result, first, second, model, seed)
    notes = [*result.warnings, *risks[0].warnings, *risks[1].warnings]
    return result.copy_with(model=impact, warnings=notes)


def _with_limits(
    impact: ModelImpact, result: Comparison, first: Sketch, second: Sketch, model: Model, seed: int
) -> ModelImpact:
    spec, sides = first.spec, (first.pooled, second.pooled)
    if (at := model.encoding.positions_in(spec.encoding)) is None:
        return impact.copy_with(reason=OTHER_ENCODING)
    if any(risk.skipped for risk in impact.risks):
        return impact.copy_with(reason=NOT_ALL_SCORED)
    lipschitz = model.constant(spec.encoding.scale[at])
    order, constant = lipschitz.order, lipschitz.constant
    if order is None or constant is None:
        return impact.copy_with(reason=lipschitz.reason)
    impact = impact.copy_with(
        order=order, constant=constant, within_classes=lipschitz.within_classes
    )
    distance: Distance = getattr(result.wasserstein, f"w{order}")
    # Distances on the model's own columns are no larger than those on more of them.
    is_covered = set(at).isdisjoint(_varying_elsewhere(distance_coordinates(spec), *sides))
    if distance.estimate is not None and is_covered and not impact.within_classes:
        impact = impact.copy_with(limit_estimate=constant * distance.estimate)
    if distance.upper is None:
        return impact.copy_with(reason=NOISY)
    if not impact.within_classes:
        upper = min(distance.upper if is_covered else math.inf, _coupling_on(*sides, at))
    elif _classes_are_groups(spec, model) and (shared := {*first.parts} & {*second.parts}):
        upper = max(_coupling_on(first.parts[label], second.parts[label], at) for label in shared)
    else:
        return impact.copy_with(reason=NO_SHARED_CLASS)
    roots = [max(0.0, risk.estimate) ** (1 / order) for risk in impact.risks]
    impact = impact.copy_with(limit=constant * upper, too_wide=constant * upper > max(roots))
    if impact.within_classes:
        return impact
    return impact.copy_with(excess=_excess(first, at, order, constant, roots[0], seed))


def _classes_are_groups(spec: Spec, model: Model) -> bool:
    return spec.by is not None and model.scoring_request == model.encoding.request(spec.by)


def _coupling_on(first: Sums, second: Sums, at: Integers) -> float:
    return independent_coupling(_moments_on(first, at), _moments_on(second, at))


def _excess(
    sketch: Sketch, at: Integers, order: int, constant: float, root: float, seed: int
) -> ExcessRisk:
    """The best model on a coreset is within 2·C·W_p(rows, coreset) of the best on the rows."""
    spec, sums = sketch.spec, sketch.pooled
    coreset = decode_points(sketch, grouped=False, seed=seed).scaled(
        spec.encoding.centre, spec.encoding.scale
    )
    mean = coreset.shares @ coreset.points
    centred = coreset.points - mean
    features = sum(
        FourierOperator(spec.frequencies, coreset.points[part]).mean(coreset.weights[part])
        for part in np.array_split(np.arange(len(centred)), 16)
        if len(part)
    )
    moments = Moments(sums.count, mean, (centred.T * coreset.weights) @ centred)
    decoded = replace(sums, moments=moments, features=np.asarray(features))
    bound = 2 * constant * _coupling_on(sums, decoded, at)
    residual = math.sqrt(discrepancy.squared_mmd(sums, decoded))
    sample_term = discrepancy.sample_term(sums.count, FAILURE)
    # The coreset was fitted at these frequencies, so its residual understates the kernel's MMD.
    # What follows from the residual is therefore an estimate.
    pair = _Pair.of(spec, sums, decoded)
    distances = [
        value
        for _, distance, value in _from_true_mmd(pair, residual + sample_term)
        if distance == f"w{order}" and isinstance(value, float) and math.isfinite(value)
        if set(at).isdisjoint(_varying_elsewhere(distance_coordinates(spec), sums, decoded))
    ]
    return ExcessRisk(
        bound=bound,
        too_wide=bound > root,
        residual=residual,
        sample_term=sample_term,
        population_estimate=2 * constant * min(distances) if distances else None,
        reason=None if distances else NO_KERNEL_BOUND,
    )
