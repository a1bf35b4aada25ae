"""What a task is given: its options, and a sketch narrowed to the columns and groups it uses."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import ConfigDict, Field

from sketchcore import decoding
from sketchcore.arrays import Floats
from sketchcore.errors import Option, TaskError
from sketchcore.evaluation import Marginal, encoding_for, marginal_of
from sketchcore.records import Record
from sketchcore.sketching import Sketch, Spec
from sketchcore.tables import Block, ColumnSelection

if TYPE_CHECKING:
    from sketchcore.decoding import WeightedPoints

MAX_K = 1000
# A task that takes no gaps warns if it leaves out more of the rows than this.
MANY_LEFT_OUT = 0.05
# The noise on a column's variance, relative to the part that the other columns leave unexplained.
BLURRED = 0.05
# The repaired moments keep a share, as a ridge against a coreset that is too thin.
MOMENTS_SHARE = 0.15
# Under noise: the deviations past which an input is far, and the least variance of the inputs in
# any direction, in deviations of the noise on a mean feature. See benchmarks/privacy.py.
FAR, THINNEST = 3.5, 3.0


class Outcome(NamedTuple):
    """The sketched columns behind what a task predicts."""

    numbers: Sequence[str] = ()  # Those that are its targets.
    withheld: Sequence[str] = ()  # Those that give the answer away, and so cannot be inputs.
    needed: Sequence[str] = ()  # Those without whose value a row has no answer.


class TaskOptions(Record):
    """The options of every task."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    takes_lists: ClassVar[bool] = False
    # A task that measures distances has no place for a gap, or for a category that nobody named.
    takes_gaps: ClassVar[bool] = False
    takes_all_columns: ClassVar[bool] = False
    # Its loss barely feels small moves of a row, so its coreset may ignore the cross-tabs.
    smooth: ClassVar[bool] = False
    # The options that change what is minimised, which a model keeps for its refinement.
    objective: ClassVar[tuple[str, ...]] = ()

    columns: list[str] | None = Field(
        default=None, min_length=1, description="Use only these sketched columns."
    )
    groups: list[str] | None = Field(
        default=None, min_length=1, description="Use only the rows with these values of `by`."
    )
    seed: int = Field(default=0, ge=0, lt=2**32, description="Seeds the decoder and the fit.")

    def outcome(self, sketch: Sketch) -> Outcome:
        """Return what the task predicts."""
        return Outcome()

    def columns_in(self, sketch: Sketch) -> list[str] | None:
        """Return the sketched columns that the options name as inputs, if they name any."""
        return self.columns

    @property
    def keeps_gaps(self) -> bool:
        """Whether rows with a gap in an input are fitted."""
        return self.takes_gaps


class ScaledOptions(TaskOptions):
    standardize: bool = Field(
        default=True, description="Measure each column in its standard deviations."
    )


def require_seed(seed: object) -> None:
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise TaskError(
            f"The seed is {seed!r}. Give a whole number, not negative, as ", Option("seed"), "."
        )


def input_columns(
    spec: Spec, named: list[str] | None, withheld: Sequence[str], *, all_columns: bool
) -> list[str]:
    """Return the columns that were named, or else those that the target is not made from.

    Without `all_columns`, those are the numbers and the categories that the spec named.
    """
    for name in set(named or ()) & set(withheld):
        raise TaskError(
            f'Column "{name}" is used twice: as an input, and in the target. Leave it out of ',
            Option("columns"),
            ".",
        )
    usual = [
        c.name for c in spec.inputs if (all_columns or c.levels is None or c.named) and not c.time
    ]
    if columns := named or [name for name in usual if name not in withheld]:
        return columns
    if all_columns:
        raise TaskError("The sketch holds no column besides the target. Sketch more columns.")
    raise TaskError(
        "This task uses the numbers, and the sketch holds none. To use categories, name them with ",
        Option("columns"),
        ".",
    )


def _require_whole_list(
    name: str, outputs: Mapping[str, Sequence[str]], columns: list[str], options: TaskOptions
) -> None:
    if not options.takes_lists:
        raise TaskError(
            f'"{name}" is a list column, which only kmeans takes. Use that task, or name other '
            "columns with ",
            Option("columns"),
            ".",
        )
    parts = list(outputs[name])
    if parts[0] not in columns or columns[columns.index(parts[0]) :][: len(parts)] != parts:
        raise TaskError(f'A list column is used whole. Name "{name}" in ', Option("columns"), ".")


def coreset_rows(
    sketch: Sketch, request: ColumnSelection, seed: int = 0, *, checking: bool = False
) -> tuple[Block, Floats]:
    """Return a coreset's points as if they had been read with `request`, and their weights."""
    spec = sketch.spec
    cloud = decoding.decode_both(sketch, grouped=spec.by in request.labels, seed=seed)[checking]
    return cloud.as_read(spec, request), cloud.weights


class FitProblem:
    """A sketch narrowed to a task's columns and then its targets, and to the rows that it can fit.

    It alone chooses what a task is fitted on: the moments, or which of the coresets.
    """

    def __init__(self, sketch: Sketch, options: TaskOptions) -> None:
        spec, outcome = sketch.spec, options.outcome(sketch)
        names = input_columns(
            spec,
            options.columns_in(sketch),
            outcome.withheld,
            all_columns=options.takes_all_columns,
        )
        outputs = {each.name: each.outputs for each in spec.encoding.embeddings}
        self.columns = [output for name in names for output in outputs.get(name, [name])]
        for name in (every := [*self.columns, *outcome.numbers]):
            if (whole := spec.encoding.list_of.get(name, name)) in outputs:
                _require_whole_list(whole, outputs, self.columns, options)
        self.sketch, self.options, self.seed = sketch, options, options.seed
        self.rng = np.random.default_rng(options.seed)
        counts = decoding.indicator_counts(sketch, [n for n in outcome.needed if n in spec.columns])
        self._stored = encoding_for(spec, every, counts > 0.5, takes_gaps=options.keeps_gaps)
        self.encoding = self._stored.needing(outcome.numbers)
        marginal = marginal_of(sketch, self.encoding)
        assert marginal is not None
        self._marginal, self.at, self.is_whole = marginal, marginal.at, marginal.is_whole
        self.indicator_counts = counts[self.at]
        self.width = self.encoding.spans[self.columns[-1]].stop
        self._grouped = spec.by in outcome.withheld
        # A condition's threshold may lie on a spike, which only the cross-tabs know.
        self._smooth = options.smooth and set(outcome.withheld) <= {spec.by}

    def whole_coreset(self, *, checking: bool = False) -> WeightedPoints:
        """Return the coreset with all its rows and coordinates, or else an independent one."""
        return decoding.decode_both(
            self.sketch, grouped=self._grouped, seed=self.seed, smooth=self._smooth
        )[checking]

    def coreset(self) -> WeightedPoints:
        """Return the points that the task can fit, in its coordinates."""
        return self._narrowed(self.whole_coreset())

    def _narrowed(self, whole: WeightedPoints) -> WeightedPoints:
        unknown = self.encoding.unknown_in(self.sketch.spec.encoding)
        usable = np.asarray((whole.points[:, unknown] < 0.5).all(axis=1))
        if not usable.any():
            raise TaskError(
                f"No row has all of the columns to fit, and most lack {self._most_lacked}. Choose "
                "another target, or other ",
                Option("columns"),
                ".",
            )
        return whole.on(self.at) if usable.all() else whole.on(self.at).take(usable)

    @property
    def _most_lacked(self) -> str:
        encoding = self.sketch.spec.encoding
        unknown = self.encoding.unknown_in(encoding)
        at = unknown[self.sketch.encoded.mean[unknown].argmax()]
        return next(f'"{name}"' for name, span in encoding.spans.items() if at < span.stop)

    @cached_property
    def _moments(self) -> Marginal:
        """The moments of the rows that are fitted.

        If those are not all, the coreset estimates them. Its error over all rows is known, and the
        fitted ones are taken to have their share of it.
        """
        exact = self._marginal
        if self.is_whole:
            return exact
        every, fitted = self.whole_coreset().on(self.at), self.coreset()
        share = fitted.weights.sum() / every.weights.sum()

        def about_mean(points: WeightedPoints) -> tuple[Floats, Floats]:
            gaps = points.points - exact.mean
            return points.shares @ gaps, (gaps.T * points.shares) @ gaps

        first, second = about_mean(fitted)
        if not (self.sketch.pooled.noise or every.exact):
            first_of_all, second_of_all = about_mean(every)
            first = first - share * first_of_all
            second = second + share * (exact.covariance - second_of_all)
        # A constant must stay one, and no variance may be negative.
        varies = np.ptp(fitted.points, axis=0) > 0
        mean = np.where(varies, exact.mean + first, fitted.points[0])
        covariance = (second - np.outer(first, first)) * np.outer(varies, varies)
        np.fill_diagonal(covariance, np.diag(covariance).clip(0))
        count = max(1, round(share * exact.count))
        return replace(exact, count=count, mean=mean, covariance=covariance)

    @property
    def count(self) -> int:
        return self._moments.count

    @property
    def mean(self) -> Floats:
        return self._moments.mean

    @property
    def covariance(self) -> Floats:
        return self._moments.covariance

    def quadratic_points(self) -> tuple[Floats, Floats]:
        """Return points, and their weights, on which to minimise a quadratic loss.

        Noise on the moments grows with the bounds and noise on the features does not, so where the
        moments are blurred, the coreset knows the covariance better than they do.
        """
        points, spec = self.mean + self._moments.moment_points(), self.sketch.spec
        weights = np.full(len(points), self.count / len(points))
        if not self._is_blurred:
            return points, weights
        if spec.crosstabs and spec.encoding.categories:  # Only the cross-tabs know the levels well.
            rows, shares = self._without_far_guesses(self.coreset())
            shares = np.append(MOMENTS_SHARE * weights, (1 - MOMENTS_SHARE) * shares)
            return np.concatenate([points, rows]), shares
        # Matching noisy cells would loosen a close relation.
        smooth = decoding.decode_points(self.sketch, grouped=False, seed=self.seed, smooth=True)
        rows, shares = self._without_far_guesses(self._narrowed(smooth))
        # The mixture can invent a close relation, so the inputs get some spread in each direction.
        inputs, scale = slice(self.width), self.encoding.scale[: self.width]
        spreads, axes = np.linalg.eigh(
            np.atleast_2d(np.cov((rows[:, inputs] / scale).T, aweights=shares, ddof=0))
        )
        least = THINNEST * self.sketch.pooled.noise.features**0.5 / self.sketch.count
        steps = np.zeros((self.width, rows.shape[1]))
        steps[:, inputs] = (axes * np.sqrt((least - spreads).clip(0) * self.count / 2)).T * scale
        middle = np.average(rows, axis=0, weights=shares)
        added = np.ones(2 * self.width)
        return np.concatenate([rows, middle + steps, middle - steps]), np.append(shares, added)

    def _without_far_guesses(self, coreset: WeightedPoints) -> tuple[Floats, Floats]:
        """Weigh down points with far inputs, which noise placed, and which would sway a line."""
        at = self.encoding.measured[self.encoding.measured < self.width]
        scores = (coreset.points[:, at] - self.encoding.centre[at]) / self.encoding.scale[at]
        weights = coreset.weights / np.abs(scores / FAR).max(axis=1, initial=1) ** 3
        return coreset.points, weights * self.count / weights.sum()

    @property
    def _is_blurred(self) -> bool:
        sums, at = self.sketch.pooled, self.at
        if not sums.noise:
            return False
        moments = sums.usable_moments
        blur = np.sqrt(np.diag(sums.noise.on_scatter(moments.mean)))[at]
        precision = np.diag(np.linalg.pinv(moments.scatter[np.ix_(at, at)], hermitian=True))
        return bool((blur * precision).max() > BLURRED)

    @property
    def warnings(self) -> list[str]:
        left_out = 1 - self.count / self._marginal.count
        if self.options.takes_gaps or left_out <= MANY_LEFT_OUT:
            return []
        return [
            f"This model is of the rows that have all its columns, and about {left_out:.0%} do "
            f"not. To fit more of them, leave {self._most_lacked} out of the columns."
        ]

    @cached_property
    def deviation(self) -> Floats:
        """Each number's standard deviation; 1 for a constant column and for indicators."""
        deviation, at = np.ones(len(self.mean)), self.encoding.measured
        # A noisy coreset can lose a sparse column's values, and with them its unit.
        moments = self._marginal if self.sketch.pooled.noise else self._moments
        spread = np.sqrt(np.diag(moments.covariance)[at])
        deviation[at] = np.where(spread > 1e-15 * np.abs(self.mean[at]), spread, 1)
        return deviation

    def scale(self, standardize: bool) -> Floats:
        """Return each coordinate's unit. A list column keeps its own, so distances stay true."""
        if not standardize:
            return np.ones(len(self.mean))
        is_listed = [name in self.encoding.list_of for name in self.encoding.names]
        return np.where(is_listed, 1.0, self.deviation)

    def require_rows(self, k: int) -> None:
        if k > self.count:
            raise TaskError(f"k is {k}, but there are only {self.count} rows. Lower k.")

    def fields(self, scale: Floats) -> dict[str, Any]:
        """Return the fields that every model has."""
        encoding, options = self._stored, self.options
        objective = options.model_dump(include=set(options.objective), exclude_defaults=True)
        return {
            "columns": self.columns,
            "encodings": list(encoding.columns),
            "missing": encoding.missing,
            "unseen": list(encoding.unseen),
            "read": self.sketch.spec.read,
            "scale": scale,
            "objective": objective or None,
        }
