"""Which inequalities hold for two sketches, and the tightest of them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.comparison import inequalities
from sketchcore.comparison.discrepancy import root_mean_limit, squared_gaps
from sketchcore.comparison.results import Bound, Distance, DistanceName, Wasserstein
from sketchcore.sketching import Spec, Sums

# The chance, over the spec's frequencies, that any bound which needs the true MMD fails.
FAILURE = 0.05
# An upper bound this many times the lower one leaves the distance as good as unknown.
WIDE = 10.0
MOMENT_POWERS = (2, 3, 4, 6, 8, 12, 16, 32, 64)
FLOAT32_STEP = 2.0**-24

NOISY = "Privacy noise makes the sums inexact, so nothing is proved from them."
NO_RANGE = "It needs the rows' range, which a spec with extremes=False leaves out."
NOT_LAPLACE = "It needs one coordinate, and the laplace or sliced kernel."
NOT_SLICED = "It needs the sliced kernel."
NOT_GAUSSIAN = "It needs the gaussian kernel."

# A bound's name, its distance, and its value or the reason that it has none.
Found = tuple[str, DistanceName, float | str]


def bounds_between(spec: Spec, first: Sums, second: Sums) -> list[Bound]:
    """Return every bound, each with its value or with the reason that it does not apply."""
    gaps, slack = np.sqrt(squared_gaps(first, second)), _rounding(spec, first, second)
    most = np.minimum(2, gaps + slack) ** 2
    # Two averages over the frequencies are used, so each may fail half as often.
    mmd = root_mean_limit(float(most.mean()), spec.size, FAILURE / 2)
    from_kernel = [*from_true_mmd(spec, first, second, mmd), *_cramer(spec, first, second, most)]
    kinds: list[tuple[dict[str, object], Iterable[Found]]] = [
        ({"side": "lower"}, _lower(spec, first, second, np.maximum(0, gaps - slack))),
        ({"side": "upper"}, _coupling(first, second)),
        ({"side": "upper", "confidence": 1 - FAILURE}, from_kernel),
    ]
    bounds = []
    for fields, found in kinds:
        for name, distance, value in found:
            outcome = NOISY if first.noise or second.noise else value
            if isinstance(outcome, float) and not math.isfinite(outcome):
                outcome = "The rows' range is so wide that it overflows."
            given = {"reason" if isinstance(outcome, str) else "value": outcome, **fields}
            bounds.append(Bound.model_validate({"name": name, "distance": distance, **given}))
    return bounds


def _rounding(spec: Spec, first: Sums, second: Sums) -> Floats:
    """Return the most that float32 phases and sums can have moved each feature's gap."""
    frequencies = spec.frequencies
    lengths = math.tau * np.linalg.norm(frequencies.base.astype(np.float64), axis=1)
    reach = np.full(spec.size, 2 * lengths.max()) if frequencies.bands else lengths
    norms = sum(_radius(side, np.zeros(frequencies.width)) for side in (first, second))
    return np.asarray(FLOAT32_STEP * (1024 + (frequencies.width + 2) * reach * norms))


def _radius(sums: Sums, centre: Floats) -> float:
    """Return the root-mean-square distance of the rows from a point."""
    moments = sums.usable_moments
    return math.hypot(math.sqrt(np.trace(moments.covariance)), *(moments.mean - centre))


def _lower(spec: Spec, first: Sums, second: Sums, gaps: Floats) -> Iterator[Found]:
    ours, theirs, omega = first.usable_moments, second.usable_moments, spec.frequencies.matrix
    size = _radius(first, ours.mean) + _radius(second, theirs.mean)
    rounding = 1e-14 * (size + float(np.linalg.norm(ours.mean)))
    means = max(0.0, inequalities.mean_gap(ours, theirs) - rounding)
    yield "means", "w1", means
    yield "all_frequencies", "w1", inequalities.all_frequencies(gaps, omega)
    yield "one_frequency", "w1", inequalities.one_frequency(gaps, omega)
    # A square root turns rounding in a singular covariance into about this much.
    yield "gelbrich", "w2", max(0.0, inequalities.gelbrich(ours, theirs) - 1e-7 * size - rounding)
    # The mean of |θ·v| over unit vectors θ is ‖v‖·E|g₁| / E‖g‖.
    shrink = inequalities.gaussian_radius(1, 1) / inequalities.gaussian_radius(len(ours.mean), 1)
    yield "means", "sliced_w1", means * shrink


def _coupling(first: Sums, second: Sums) -> Iterator[Found]:
    most = inequalities.independent_coupling(first.usable_moments, second.usable_moments)
    yield "independent_coupling", "w2", most
    yield "independent_coupling", "sliced_w1", most / math.sqrt(len(first.moments.mean))


def from_true_mmd(spec: Spec, first: Sums, second: Sums, mmd: float) -> Iterator[Found]:
    """Yield the upper bounds that follow from an upper limit on the kernel's own MMD."""
    refusal = _why_not_sliced(spec, first, second)
    if refusal is None and spec.kernel:
        factor = inequalities.laplace_factor(spec.kernel.bandwidth, _diameter(spec, first, second))
        yield from _from_sliced("laplace", spec, first, second, factor * mmd)
    else:
        yield from _from_sliced("laplace", spec, first, second, refusal or NOT_SLICED)
    yield "smoothing", "w1", _smoothing(spec, first, second, mmd, 1)
    yield "smoothing", "w2", _smoothing(spec, first, second, mmd, 2)


def _cramer(spec: Spec, first: Sums, second: Sums, squared: Floats) -> Iterator[Found]:
    value: float | str = _why_not_sliced(spec, first, second) or ""
    if not value and spec.kernel:
        bandwidth = spec.kernel.bandwidth
        # |Δz| is at most 2, and at most ‖ω‖·W₁, which limits every term.
        most = inequalities.independent_coupling(first.usable_moments, second.usable_moments)
        largest = 2 * bandwidth + most * most / (2 * bandwidth)
        terms = inequalities.cramer_terms(squared, spec.frequencies.matrix, bandwidth)
        mean = float(terms.clip(max=largest).mean())
        value = root_mean_limit(mean, spec.size, FAILURE / 2, largest)
        value *= math.sqrt(_diameter(spec, first, second))
    return _from_sliced("cramer", spec, first, second, value)


def _why_not_sliced(spec: Spec, first: Sums, second: Sums) -> str | None:
    """Say why the frequencies are not those of the Laplace kernel along random directions."""
    kernel, on_a_line = spec.kernel, spec.frequencies.width == 1
    laplace = kernel and (kernel.name == "laplace" or kernel.nu == 0.5)
    if not (kernel and (kernel.name == "sliced" or (on_a_line and laplace))):
        return NOT_LAPLACE if on_a_line else NOT_SLICED
    return NO_RANGE if _box(spec, first, second) is None else None


def _from_sliced(
    name: str, spec: Spec, first: Sums, second: Sums, sliced: float | str
) -> Iterator[Found]:
    """On a line, sliced W₁ is W₁, and W₂² ≤ diameter·W₁. Elsewhere it limits neither."""
    w1 = w2 = sliced if spec.frequencies.width == 1 else NOT_LAPLACE
    if isinstance(w1, float):
        w2 = math.sqrt(_diameter(spec, first, second) * w1)
    yield name, "w1", w1
    yield name, "w2", w2
    yield name, "sliced_w1", sliced


def _smoothing(spec: Spec, first: Sums, second: Sums, mmd: float, order: int) -> float | str:
    if not spec.kernel or spec.kernel.name != "gaussian":
        return NOT_GAUSSIAN
    centre, box = (first.moments.mean + second.moments.mean) / 2, _box(spec, first, second)
    farthest = 1.0 if box is None else math.hypot(*np.abs(box - centre).max(axis=0))
    values = []
    for power in MOMENT_POWERS:
        if power > order and (power == 2 or box is not None):
            # E‖x − c‖^s ≤ farthest^(s − 2)·E‖x − c‖².
            radii = [
                farthest ** (1 - 2 / power) * _radius(side, centre) ** (2 / power)
                for side in (first, second)
            ]
            values.append(
                inequalities.smoothing(mmd, spec.kernel.bandwidth, len(centre), order, power, radii)
            )
    return min(values) if values else NO_RANGE


def _box(spec: Spec, first: Sums, second: Sums) -> Floats | None:
    """Return the lowest and highest standardised values on either side."""
    if first.extent is None or second.extent is None:
        return None
    ends = np.concatenate([first.extent, second.extent])
    return np.asarray((np.stack([ends.min(axis=0), ends.max(axis=0)]) - spec.centre) / spec.scale)


def _diameter(spec: Spec, first: Sums, second: Sums) -> float:
    box = _box(spec, first, second)
    return math.inf if box is None else math.hypot(*(box[1] - box[0]))


def tightest(bounds: Sequence[Bound]) -> Wasserstein:
    """Since sliced W₁ ≤ W₁ ≤ W₂, each distance also takes its neighbours' bounds."""
    order = ("sliced_w1", "w1", "w2")

    def among(side: str, distances: Sequence[str]) -> list[tuple[float, str, float]]:
        return [
            (bound.value, bound.name, bound.confidence)
            for bound in bounds
            if bound.value is not None and bound.side == side and bound.distance in distances
        ]

    found = dict.fromkeys(order, Distance())
    for at, name in enumerate(order):
        below, above = among("lower", order[: at + 1]), among("upper", order[at:])
        if below and above:
            (lower, lower_by, _), (upper, upper_by, confidence) = max(below), min(above)
            found[name] = Distance(
                lower=lower,
                lower_by=lower_by,
                upper=upper,
                upper_by=upper_by,
                confidence=confidence,
                too_wide=upper > WIDE * lower,
            )
    return Wasserstein(**found)
