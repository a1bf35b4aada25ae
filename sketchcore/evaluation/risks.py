"""A model's mean loss: what a scorer declares, and its exact risk on rows."""

from __future__ import annotations

import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import not_
from typing import Literal, Protocol, runtime_checkable

import numpy as np
from pydantic import Field

from sketchcore import decoding, tables
from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.errors import DataError, SketchWarning, TaskError
from sketchcore.evaluation.marginals import ModelEncoding
from sketchcore.evaluation.metrics import CalibrationBin, Predicted, Tally, TallyField
from sketchcore.records import Record
from sketchcore.sketching import OTHER, Sketch, add_by_key
from sketchcore.tables import Block, ColumnSelection, ReadOptions

Confusion = dict[str, dict[str, int]]

TRANSPORTED_ROWS = 50_000
_UNMARKED = (
    "One of the risks that were added does not name its model, so they could not be checked to be "
    "of the same one. To be sure, compute that risk again."
)


@dataclass(frozen=True)
class LossTraits:
    """What evaluation needs to know about a loss.

    Attributes
    ----------
    name : str
    signed : bool
        The loss can be negative, so its error is judged in its own units and not relatively.
    additive : bool
        The risk is a mean over rows. If not, it is W₁ from the draws of a `DensityScorer`.
    quadratic : bool
        The moments give the risk exactly, for an `EncodedScorer`.
    smooth : bool
        The loss barely feels small moves of a row, so its coreset may ignore the cross-tabs.
    interval_inflation : float
        How much more than a distance the loss feels the blur in a coreset.
    gap_share : float
        The part of the gap between two coresets' risks that is not a model's fit to one of them.
    noise_error : float
        Decodes of one sketch fit the same privacy noise, so their agreement hides it. Their error
        from it is in proportion to this, and to the deviation of a row's loss.
    """

    name: str
    signed: bool = False
    additive: bool = True
    quadratic: bool = False
    smooth: bool = False
    interval_inflation: float = 1.0
    gap_share: float = 1.0
    noise_error: float = 0.6


# A likelihood feels blur most if its components can be thin in any direction.
LIKELIHOOD = LossTraits(
    "negative_log_likelihood", signed=True, interval_inflation=2.8, noise_error=1.7
)


class Constant(Record):
    """C in |R(P)^(1/p) − R(Q)^(1/p)| ≤ C·W_p(P, Q) (Vayer & Gribonval, 2021, Proposition 5).

    Attributes
    ----------
    order : {1, 2} or None
        The p in W_p.
    constant : float or None
        C, for distances in the model's `scale`.
    within_classes : bool
        Whether P and Q must be rows of one class.
    reason : str or None
        Why there is no constant.

    Examples
    --------
    >>> bound = sc.decode(sketch, "kmeans", k=3).risk.wasserstein
    >>> bound.order, bound.constant
    (2, 1.0)
    """

    order: Literal[1, 2] | None = Field(default=None, description="The p in W_p.")
    constant: float | None = None
    within_classes: bool = Field(default=False, description="P and Q must be rows of one class.")
    reason: str | None = Field(default=None, description="Why there is no constant.")


class Risk(Record):
    """The mean loss per row. An estimate comes with a 90% interval; exact risks add with `+`.

    Attributes
    ----------
    loss : str
        The name of the loss.
    kind : {"exact", "estimate"}
    estimate, low, high : float
        The risk and the ends of its interval, which are all equal if it is exact.
    count, skipped : int
        The rows that were scored, and those that could not be.
    metrics : dict
        From rows: "auc", "log_loss" and "brier" for classes; "rmse", "mae" and "r2" for numbers.
        Over many classes or targets they are averaged as scikit-learn does, the AUC one against
        the rest. A figure that the rows do not define, such as the AUC of one class, is left out.
    calibration : list
        For each class, up to ten bins of about equal `count`, with their mean `predicted`
        probability and `observed` share. Of two classes it has the second.
    groups : dict or None
        The Risk of each value or period of the column `by`.
    accuracy : float or None
    confusion : dict or None
        For a classifier, the rows by true class and then by predicted class.
    wasserstein : Constant
        How far the risk can move when the rows do.
    model : str or None
        For an exact risk, the fingerprint of the model. Risks of different models do not add.
    warnings : list of str

    Examples
    --------
    >>> model = sc.decode(sketch, "kmeans", k=3)
    >>> total = sum(sc.risk(part, model) for _, part in rows.groupby("site"))
    >>> total.kind, total.count
    ('exact', 600)
    >>> line = sc.risk(rows, sc.decode(sketch, "linear", target="y"), by="site")
    >>> list(line.metrics), line.groups["north"].count
    (['rmse', 'mae', 'r2'], 300)
    """

    loss: str
    kind: Literal["exact", "estimate"]
    estimate: float
    low: float
    high: float
    count: int
    skipped: int = Field(default=0, description="Rows that the model could not score.")
    accuracy: float | None = None
    confusion: Confusion | None = Field(default=None, description="True class, predicted, rows.")
    wasserstein: Constant
    warnings: list[str] = Field(default=[])
    model: str | None = Field(
        default=None,
        exclude_if=lambda fingerprint: fingerprint is None,
        description="The fingerprint of the model, by which exact risks are known to add.",
    )
    metrics: dict[str, float] = Field(
        default={}, exclude_if=not_, description="auc, log_loss and brier; or rmse, mae and r2."
    )
    calibration: list[CalibrationBin] = Field(default=[], exclude_if=not_)
    by: str | None = Field(default=None, exclude_if=not_)
    groups: dict[str, Risk] | None = Field(default=None, exclude_if=lambda groups: groups is None)
    tally: TallyField | None = Field(default=None, exclude_if=not_, repr=False)

    def __radd__(self, other: int) -> Risk:
        """Let `sum` start from 0."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def __add__(self, other: Risk) -> Risk:
        if not isinstance(other, Risk):
            return NotImplemented
        if "estimate" in (self.kind, other.kind) or self.loss != other.loss:
            raise TaskError("Only exact risks of one loss add. Merge the sketches instead.")
        if self._is_of_another_model(other):
            raise TaskError(
                "These risks are of different models, so they do not add. Score one model on each "
                "part of the rows."
            )
        messages = [*self.warnings, *other.warnings]
        if None in (self.model, other.model) and _UNMARKED not in messages:
            messages.append(_UNMARKED)
            warnings.warn(_UNMARKED, SketchWarning, stacklevel=2)
        count = self.count + other.count
        mean = self.estimate + (other.estimate - self.estimate) * other.count / max(1, count)
        total = self.copy_with(
            estimate=mean,
            low=mean,
            high=mean,
            count=count,
            skipped=self.skipped + other.skipped,
            warnings=messages,
            model=self.model or other.model,
            by=self.by if self.by == other.by else None,
            groups=None,
        )
        if total.by:
            groups = add_by_key(self.groups or {}, other.groups or {})
            total = total.copy_with(groups=dict(sorted(groups.items())))
        ours, theirs = self.tally, other.tally
        is_alike = ours and theirs and ours.form == theirs.form
        total = total.with_tally(ours + theirs if ours and theirs and is_alike else None)
        if self.confusion is None or other.confusion is None:
            return total
        return total.with_confusion(
            {
                label: dict(
                    Counter(self.confusion.get(label)) + Counter(other.confusion.get(label))
                )
                for label in sorted({*self.confusion, *other.confusion})
            }
        )

    def _is_of_another_model(self, other: Risk) -> bool:
        if self.model and other.model:
            return self.model != other.model
        # With no fingerprint, the constant still tells many models apart.
        first, second = (risk.wasserstein.constant or 0 for risk in (self, other))
        return not math.isclose(first, second, rel_tol=1e-6)

    def facts(self) -> dict[str, object]:
        """Return what a report says of this risk, by label."""
        interval = f"estimate; 90% interval {self.low:.6g} to {self.high:.6g}"
        bound, is_rough = self.wasserstein, self.skipped and self.kind != "exact"
        within = ", within each class" if bound.within_classes else ""
        return {
            "loss": self.loss,
            "risk": f"{self.estimate:.6g} ({'exact' if self.kind == 'exact' else interval})",
            **self.metrics,
            "accuracy": self.accuracy,
            "rows": f"about {self.count:,}" if is_rough else self.count,
            "not scored": f"about {self.skipped:,}" if is_rough else self.skipped or None,
            "wasserstein": f"no constant. {bound.reason}"
            if bound.constant is None
            else f"constant {bound.constant:.6g} for W{bound.order}{within}",
        }

    def with_tally(self, tally: Tally | None) -> Risk:
        metrics, calibration = (tally.metrics(), tally.calibration()) if tally else ({}, [])
        return self.copy_with(tally=tally, metrics=metrics, calibration=calibration)

    def without_tally(self) -> Risk:
        """Return the same figures, without the sums by which the metrics add."""
        groups = self.groups and {name: each.without_tally() for name, each in self.groups.items()}
        return self.copy_with(tally=None, groups=groups)

    def withholding(self, min_rows: int) -> Risk:
        """Return the risk with each group of fewer rows in "(other)", for sending elsewhere."""
        if self.count < min_rows:
            raise TaskError(f"The risk has {self.count:,} rows, under the minimum of {min_rows:,}.")
        groups = dict(self.groups or {})
        if not (thin := too_small({name: each.count for name, each in groups.items()}, min_rows)):
            return self
        first, *rest = map(groups.pop, thin)
        return self.copy_with(groups=groups | {OTHER: sum(rest, first)})

    def with_confusion(self, confusion: Confusion) -> Risk:
        right = sum(row.get(label, 0) for label, row in confusion.items())
        rows = sum(sum(row.values()) for row in confusion.values())
        return self.copy_with(confusion=confusion, accuracy=right / rows if rows else None)


def too_small(
    rows: Mapping[str, float], floor: int, is_enough: Callable[[list[str]], bool] = bool
) -> list[str]:
    """Return the groups to pool, so that none, nor the total less the others, shows a few rows."""
    thin = [name for name in rows if 0 < rows[name] < floor or not is_enough([name])]
    thin += [OTHER] * bool(thin and OTHER in rows and OTHER not in thin)
    rest = sorted((name for name in rows if name not in thin), key=rows.__getitem__, reverse=True)
    while thin and rest and (sum(rows[name] for name in thin) < floor or not is_enough(thin)):
        thin.append(rest.pop())
    return thin


class Scorer(Protocol):
    """Anything with a loss for each row."""

    @property
    def loss_traits(self) -> LossTraits: ...

    @property
    def fingerprint(self) -> str: ...

    @property
    def scoring_request(self) -> ColumnSelection: ...

    def constant(self) -> Constant: ...

    def losses(self, block: Block) -> Floats:
        """Return each row's loss, or NaN where it cannot be scored."""

    def confusion(self, block: Block, weights: Floats) -> Confusion | None: ...


@runtime_checkable
class PredictingScorer(Scorer, Protocol):
    """A scorer whose predictions give metrics."""

    def predicted(self, block: Block) -> Predicted | None:
        """Return the truths and predictions of the rows that can be scored."""


@runtime_checkable
class SharingScorer(Scorer, Protocol):
    """A scorer whose methods can share one prediction of a block."""

    def with_scores(self, block: Block) -> Block: ...


@runtime_checkable
class EncodedScorer(Scorer, Protocol):
    """A scorer whose loss is a function of points: rows x coordinates, in the modelled units."""

    @property
    def encoding(self) -> ModelEncoding: ...

    @property
    def targets(self) -> Sequence[str]: ...

    def point_losses(self, points: Floats) -> Floats: ...


@runtime_checkable
class RangedScorer(Scorer, Protocol):
    """A scorer whose loss may be defined for only some values, which a coreset can overstep."""

    def within_range(self, block: Block, weights: Floats, sketch: Sketch) -> Block: ...


@runtime_checkable
class DensityScorer(Scorer, Protocol):
    """A scorer that can be drawn from."""

    @property
    def unit(self) -> Floats: ...

    def usable_points(self, block: Block) -> tuple[Floats, Flags]: ...

    def draw(self, count: int, rng: np.random.Generator) -> Floats: ...


def blocks_of(
    rows: object, request: ColumnSelection, read: ReadOptions | None = None
) -> Iterator[Block]:
    """Yield a table's blocks after an empty one, so that even no rows give a result its form."""
    yield Block.empty(request)
    yield from tables.open_table(rows, read).blocks(request)


def block_risk(scorer: Scorer, block: Block) -> Risk:
    return mean_loss(scorer, block, scorer.losses(block), np.ones(len(block)))


def finished_risk(total: Risk, name: str) -> Risk:
    """Refuse the exact risk of a whole table if no row was scored, and note any that were not."""
    if not total.count:
        raise DataError(f"{name} has no row that the model can score. Check its values and labels.")
    if not total.skipped:
        return total
    cause = "have a gap, a level or an unknown class that the model has no rule for"
    return total.copy_with(
        warnings=[f"{name}: {total.skipped:,} rows {cause}, and were not scored."]
    )


def with_skipped_rows(risk: Risk, sketch: Sketch) -> Risk:
    """Count the rows that the spec skipped. Their loss is not known, so the risk is an estimate.

    The interval allows for it to differ from the others' by as much as the risk itself.
    """
    if not sketch.skipped:
        return risk
    extra = abs(risk.estimate) * sketch.skipped / (sketch.skipped + risk.count)
    return risk.copy_with(
        kind="estimate",
        low=max(risk.low - extra, 0.0 if risk.low >= 0 else -math.inf),
        high=risk.high + extra,
        skipped=risk.skipped + sketch.skipped,
        model=None,
    )


def mean_loss(scorer: Scorer, block: Block, losses: Floats, weights: Floats) -> Risk:
    """Return the risk over exactly these weighted rows."""
    scored = ~np.isnan(losses)
    count = weights[scored].sum()
    mean = float(weights[scored] @ losses[scored] / (count or 1))
    if not np.isfinite(mean):
        raise TaskError("The loss overflows on these rows. Check the model's numbers and units.")
    risk = Risk(
        loss=scorer.loss_traits.name,
        kind="exact",
        estimate=mean,
        low=mean,
        high=mean,
        count=round(count),
        skipped=round(weights[~scored].sum()),
        wasserstein=scorer.constant(),
        model=scorer.fingerprint,
    )
    confusion = scorer.confusion(block, weights * scored)
    return risk if confusion is None else risk.with_confusion(confusion)


def confusion_matrix(
    names: Sequence[str], truth: Integers, predicted: Integers, weights: Floats | None
) -> Confusion:
    """Return the weighted count of each pair of classes, which are given as places in `names`."""
    pairs, places = np.unique(truth.astype(np.int64) * len(names) + predicted, return_inverse=True)
    confusion: Confusion = {}
    for pair, rows in zip(pairs.tolist(), np.bincount(places, weights).tolist(), strict=True):
        if round(rows):
            confusion.setdefault(names[pair // len(names)], {})[names[pair % len(names)]] = round(
                rows
            )
    return {true: dict(sorted(confusion[true].items())) for true in sorted(confusion)}


def transport_risk(model: Scorer, block: Block, weights: Floats) -> Risk:
    """Transport between samples overstates W₁, by up to what two samples of the model show."""
    assert isinstance(model, DensityScorer)
    points, usable = model.usable_points(block)
    if not len(points):
        raise TaskError("No row has a value in each of the model's columns. Check the table.")
    rng, usable_weights = np.random.default_rng(0), weights[usable]
    rows = rng.choice(points, decoding.MAX_POINTS, p=usable_weights / usable_weights.sum())
    first, second = model.draw(decoding.MAX_POINTS, rng), model.draw(decoding.MAX_POINTS, rng)
    rows, first, second = ((each - rows[0]) / model.unit for each in (rows, first, second))
    distance, floor = (
        decoding.transport_distance(rows, first, 1),
        decoding.transport_distance(first, second, 1),
    )
    return Risk(
        loss=model.loss_traits.name,
        kind="estimate",
        estimate=distance,
        low=max(0.0, distance - floor),
        high=distance + 0.1 * floor,
        count=round(usable_weights.sum()),
        skipped=round(weights[~usable].sum()),
        wasserstein=model.constant(),
    )
