"""Draw points that could be rows, then weight them to the sketch."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from sketchcore.arrays import Flags, Floats
from sketchcore.decoding.mixture import Mixture
from sketchcore.decoding.target import EQUIVALENT_ROWS, FourierOperator, Frame, Target
from sketchcore.sketching import Encoding

# The ridge trades fidelity against keeping the weights even.
FEATURE_RIDGE = 0.03
MOMENT_RIDGE = 1e-3
# Points that were moved between bins cannot match a variance below this, in standardised units.
THIN = 0.03
CALIBRATION_STEPS, STEPS_WITH_CELLS, LAST_STEPS = 40, 25, 10
# With half as many, some seeds leave the counts of a wide table three times as far off.
EXACT_CELL_STEPS = 50
RAKING_TURNS = 4
# The least share of the effective number of points that a turn of calibration leaves.
EVENNESS, SHELL_EVENNESS = 0.01, 0.1


@dataclass(frozen=True, eq=False)
class Support:
    """The values that rows can take. `extent` is 2 x coordinates, not standardised."""

    encoding: Encoding
    extent: Floats

    @classmethod
    def of(cls, encoding: Encoding, extent: Floats | None) -> Support:
        """Use the exact range where the sketch has one, and else any declared bounds."""
        return cls(encoding, encoding.bounds if extent is None else extent)

    def snap(self, points: Floats) -> Floats:
        """Move standardised points into the range, and to whole numbers where rows have them."""
        encoding = self.encoding
        values = points.clip(*self.extent)  # Indicators are not standardised.
        for column, at in zip(encoding.numbers, encoding.measured, strict=True):
            values[:, at] = (points[:, at] * column.scale + column.centre).clip(*self.extent[:, at])
            if self._is_whole(at, column.integer and column.knee is None):
                values[:, at] = np.rint(values[:, at])
            elif column.integer and column.knee:
                values[:, at] = column.transform(np.rint(column.restore(values[:, at])))
            if self._has_gaps(at):
                values[values[:, at + 1] > 0.5, at] = column.centre
            values[:, at] = (values[:, at] - column.centre) / column.scale
        return values

    def _is_whole(self, at: int, in_pilot: bool) -> bool:
        # Ends that are fractions show that the pilot's whole numbers were not the rule.
        ends = self.extent[:, at]
        return in_pilot and (self._has_gaps(at) or bool(np.all(ends == np.rint(ends))))

    def _has_gaps(self, at: int) -> bool:
        return self.encoding.imputes and bool(self.extent[1, at + 1])

    @property
    def choices(self) -> list[slice]:
        """The runs of indicator coordinates: each category, and each flag for a filled value."""
        encoding = self.encoding
        flags = [slice(at + 1, at + 2) for at in encoding.measured if self._has_gaps(at)]
        return [encoding.spans[column.name] for column in encoding.categories] + flags


def draw_points(
    mixture: Mixture,
    frame: Frame,
    support: Support,
    count: int,
    rng: np.random.Generator,
    *,
    evenly: bool = False,
) -> tuple[Floats, Floats]:
    """Return about `count` standardised points, and weights under which they follow the mixture."""
    # Light components are often the tails, which matter beyond their weight.
    shares = mixture.weights if evenly else mixture.weights**0.7
    counts = np.ceil(count * shares / shares.sum()).astype(int)
    ends = np.cumsum(counts)
    normals = _even_normals(int(ends[-1]), mixture.factors.shape[2], rng)
    # Coordinates x points, so that a run of indicators lies together.
    choices, points = support.choices, np.empty((len(frame.mean), ends[-1]))
    rest = frame.rest.astype(np.float32)
    for mean, factor, own in zip(
        mixture.means, mixture.factors, map(slice, ends - counts, ends), strict=True
    ):
        loadings, latent = frame.basis @ factor, _whitened(normals[:, own])
        gaps = loadings @ latent
        if rest.size:
            gaps += rest @ rng.standard_normal((rest.shape[1], latent.shape[1]), np.float32)
        centre = frame.mean + frame.basis @ mean
        np.add(centre[:, None], gaps, out=points[:, own])
        if choices:
            _make_choices(points[:, own], centre, np.hstack([loadings, frame.rest]), choices, rng)
    return support.snap(points.T), (mixture.weights / counts).repeat(counts) + 1e-300


def _even_normals(count: int, width: int, rng: np.random.Generator) -> Floats:
    """Draw width x count normals more evenly than chance would; any run of them is even too.

    They come from Halton's sequence with permuted digits (Owen, 2017). SciPy has one, but takes
    longer to import than many a decode does to run.
    """
    primes = (n for n in itertools.count(2) if all(n % each for each in range(2, n)))
    normals, quantiles = np.empty((width, count)), _normal_quantiles()
    for values, prime in zip(normals, primes, strict=False):
        shares, step = np.zeros(1), 1.0
        while len(shares) < count:
            step /= prime
            digits = rng.permutation(prime)[: -(-count // len(shares))]
            shares = (step * digits[:, None] + shares).ravel()
        places = (shares[:count] + step * rng.random(count)) * len(quantiles)
        values[:] = quantiles.take(places.astype(np.intp), mode="clip")
    return normals


@cache
def _normal_quantiles() -> Floats:
    grid = np.linspace(-5, 5, 2001)
    below = [math.erfc(-value / math.sqrt(2)) / 2 for value in grid]
    return np.interp((np.arange(2**16) + 0.5) / 2**16, below, grid)


def _whitened(normals: Floats) -> Floats:
    """Give a component's draws exactly the moments of a normal, if there are enough of them."""
    width, count = normals.shape
    if count < 4 * width + 20:
        return normals
    centred = normals - normals.mean(axis=1, keepdims=True)
    return np.asarray(np.linalg.inv(np.linalg.cholesky(centred @ centred.T / count)) @ centred)


def _make_choices(
    points: Floats, centre: Floats, loadings: Floats, choices: list[slice], rng: np.random.Generator
) -> None:
    """Make each run of indicators a valid choice, in coordinates x points from one Gaussian.

    A level is drawn with the Gaussian's conditional mean as its probability, and the other
    coordinates are then conditioned on it. That keeps the component's first two moments.
    """
    count = points.shape[1]
    expected, is_open = centre[:, None].repeat(count, axis=1), np.ones(len(centre), bool)
    for span in choices:
        chances = np.maximum(expected[span], 0)
        if len(chances) == 1:
            chosen = rng.random(chances.shape) < chances
        else:
            passed = chances.cumsum(axis=0)
            level = (passed[:-1] <= rng.random(count) * passed[-1]).sum(axis=0)
            chosen = np.arange(len(chances))[:, None] == level
        is_open[span] = False
        if (own := loadings[span]).any():
            # A level that varies more than the Gaussian thought would fling its points away.
            ridged = own @ own.T
            np.fill_diagonal(ridged, np.maximum(np.diag(ridged), chosen.var(axis=1)) + 3e-3)
            gain = np.linalg.solve(ridged, (own @ loadings.T)[:, is_open]).T
            points[is_open] += gain @ (chosen - points[span])
            expected[is_open] += gain @ (chosen - expected[span])
        points[span] = chosen


@dataclass(frozen=True, eq=False)
class Constraints:
    """Functions of a point whose means are known."""

    combine: Callable[[Floats], Floats]  # From coefficients to a value at each point.
    mean: Callable[[Floats], Floats]  # From weights to the mean of each function.
    wanted: Floats
    ridge: Floats
    step_scale: Floats


def calibrate(
    target: Target, points: Floats, prior: Floats, cells: Constraints | None = None
) -> Floats:
    """Return the weights nearest to `prior`, in entropy, under which points reproduce the target.

    They sum to 1. Exact `cells` take the place of the features, which the points follow already.
    """
    centred = points - target.frame.mean
    evenness = SHELL_EVENNESS if target.is_shell else EVENNESS
    moments = _moment_constraints(target, centred, THIN if cells else 0)
    if cells:  # Taken together with the rest, they would need several times the steps.
        # Noise in a cell can put points far out, where only the features say that no row is.
        first = [_feature_constraints(target, centred)] if target.noise.any() else []
        weights = _tilt(prior, [*first, moments], STEPS_WITH_CELLS, evenness)
        return _tilt(weights, [cells], STEPS_WITH_CELLS if first else EXACT_CELL_STEPS, evenness)
    features = _feature_constraints(target, centred)
    weights = _tilt(prior, [features, moments], CALIBRATION_STEPS, evenness)
    # The moments are cheap to evaluate and matter to every task, so they get a turn alone.
    return _tilt(weights, [moments], CALIBRATION_STEPS, evenness)


def favour_risks(target: Target, points: Floats, prior: Floats) -> Floats:
    """Return weights that give up a little of the cells for the moments.

    Sparse cells that hold no point cost the tails some weight, and so a squared loss about 2%.
    """
    moments = _moment_constraints(target, points - target.frame.mean, THIN)
    return _tilt(prior, [moments], LAST_STEPS, EVENNESS)


def rake(weights: Floats, sets: Flags, totals: Floats) -> Floats:
    """Scale weights so that each set of points has its total (Deming & Stephan, 1940)."""
    count = weights.sum()
    for at in np.tile(np.flatnonzero((totals > 0) & (totals < count)), RAKING_TURNS):
        inside, outside = weights[sets[at]].sum(), weights[~sets[at]].sum()
        if inside and outside:
            weights = weights * np.where(
                sets[at], totals[at] / inside, (count - totals[at]) / outside
            )
    return weights


def _feature_constraints(target: Target, centred: Floats) -> Constraints:
    operators = [
        FourierOperator(feature_set.frequencies, centred) for feature_set in target.feature_sets
    ]
    edges = np.cumsum([len(feature_set.features) for feature_set in target.feature_sets])[:-1]

    def combine(coefficients: Floats) -> Floats:
        pieces = np.split(coefficients.view(np.complex128), edges)
        values = [
            operator.combine(piece) for operator, piece in zip(operators, pieces, strict=True)
        ]
        return np.asarray(np.sum(values, axis=0))

    ridge = FEATURE_RIDGE * target.variance + EQUIVALENT_ROWS * target.noise
    # Low frequencies are crowded and pull together, so they take shorter steps.
    step_scale = 1 / np.sqrt(1 + 30 * np.abs(target.features) ** 2 + ridge)
    return Constraints(
        combine,
        lambda weights: np.concatenate([operator.mean(weights) for operator in operators]).view(
            np.float64
        ),
        target.features.view(np.float64),
        ridge.repeat(2),
        step_scale.repeat(2),
    )


def _moment_constraints(target: Target, centred: Floats, thin: float) -> Constraints:
    """Constrain E[(1, y)(1, y)ᵀ] to be the identity, less firmly in the `thin` directions."""
    frame = target.frame
    size, whitener, firmness = 1 + frame.rank, frame.whitener, np.ones(frame.rank)
    if thin and frame.rank:
        variances, axes = np.linalg.eigh(frame.basis.T @ frame.basis)
        firmness = variances / (variances + thin * min(1, variances.max()))
        whitener = whitener @ axes * np.sqrt(firmness)
    lifted = np.vstack([np.ones(len(centred)), (centred @ whitener).T]).astype("f4")
    ridge = np.full(size**2, MOMENT_RIDGE + EQUIVALENT_ROWS * target.moment_noise)
    # Heavy tails make some products vary far more than others, and those take shorter steps.
    curvature = 3 * size**0.5 * (lifted**2 @ lifted.T**2).ravel() / len(centred)
    return Constraints(
        lambda form: np.einsum("an,an->n", lifted, form.reshape(size, size).astype("f4") @ lifted),
        lambda weights: ((lifted * weights.astype("f4")) @ lifted.T).ravel(),
        np.diag([1, *firmness]).ravel(),
        ridge,
        1 / np.sqrt(curvature + ridge),
    )


def _tilt(prior: Floats, sets: Sequence[Constraints], steps: int, least_evenness: float) -> Floats:
    """Solve the convex dual: min over λ of log Σ prior·exp(λ·f) − λ·wanted + ridge·λ²/2."""
    from sketchcore.decoding.lbfgs import minimise  # Numba is slow to import.

    wanted, ridge, step_scale = (
        np.concatenate([getattr(each, name) for each in sets])
        for name in ("wanted", "ridge", "step_scale")
    )
    edges, log_prior = np.cumsum([len(each.wanted) for each in sets])[:-1], np.log(prior)

    def weigh(duals: Floats) -> tuple[Floats, float]:
        pieces = zip(sets, np.split(duals, edges), strict=True)
        scores = log_prior + sum(each.combine(piece) for each, piece in pieces)
        weights = np.exp(np.maximum(scores - scores.max(), -40))
        return weights / weights.sum(), scores.max() + np.log(weights.sum())

    def objective(moves: Floats) -> tuple[float, Floats]:
        duals = step_scale * moves
        weights, log_sum = weigh(duals)
        means = np.concatenate([each.mean(weights) for each in sets])
        return log_sum + duals @ (ridge * duals / 2 - wanted), step_scale * (
            means - wanted + ridge * duals
        )

    duals = step_scale * minimise(objective, np.zeros(len(wanted)), steps, first_step=0.01)
    # Where no weights can meet the constraints, the best ones pile onto a few points.
    most = float(prior @ prior / prior.sum() ** 2) / least_evenness
    while (weights := weigh(duals)[0]) @ weights > most:
        duals *= 0.7
    return weights
