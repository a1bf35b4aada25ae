"""The figures that people report of a predictor, and the sums from which they follow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, NamedTuple

import numpy as np
import scipy
from pydantic import AfterValidator, Field, WrapSerializer

from sketchcore.arrays import Floats, Integers
from sketchcore.records import Record
from sketchcore.sketching import FEW_ROWS

# Pooling the scores into so many equal runs moves the AUC by at most its inverse.
RUNS = 2048
STORED_RUNS = 256
CALIBRATION_BINS = 10
_LEAST_CHANCE = np.finfo(np.float64).eps

# "scores" rank the rows of each class, and are no probabilities.
Kind = Literal["numbers", "probabilities", "scores"]
# The columns of a ranking. It has a row for each run of neighbouring scores, in order.
SCORE, ROWS, POSITIVES, TOTAL = range(4)


class Predicted(NamedTuple):
    """Truths and predictions, as rows x outputs. Two classes share one output, the second."""

    kind: Kind
    outputs: Sequence[str]
    truth: Floats
    values: Floats


class CalibrationBin(Record):
    """Rows with neighbouring probabilities of one class."""

    label: str = Field(description="The class.")
    count: int
    predicted: float = Field(description="The rows' mean probability of the class.")
    observed: float = Field(description="The share of the rows that have it.")


@dataclass(frozen=True, eq=False)
class Tally:
    """Sums over rows, which add.

    `sums` has four means for each output. For numbers they are of the squared error, the absolute
    error, the truth, and its squared deviation. For probabilities, the first two are of the squared
    error and the log loss.
    """

    kind: Kind
    outputs: tuple[str, ...]
    count: float
    sums: Floats
    rankings: tuple[Floats, ...] = ()

    @classmethod
    def of(cls, predicted: Predicted) -> Tally:
        kind, outputs, truth, values = predicted
        truth, values = np.asarray(truth, np.float64), np.asarray(values, np.float64)
        rows, sums = max(1, len(truth)), np.zeros((len(outputs), 4))
        errors, mean = values - truth, truth.sum(axis=0) / rows
        if kind == "numbers":
            terms = errors**2, np.abs(errors), truth, (truth - mean) ** 2
            sums[:] = np.transpose([each.sum(axis=0) / rows for each in terms])
            return cls(kind, tuple(outputs), len(truth), sums)
        if kind == "probabilities":
            logs = scipy.special.xlogy(truth, values.clip(_LEAST_CHANCE))
            if len(outputs) == 1:
                logs += scipy.special.xlogy(1 - truth, (1 - values).clip(_LEAST_CHANCE))
            sums[:, :2] = np.transpose([(errors**2).sum(axis=0), -logs.sum(axis=0)]) / rows
        rankings = (
            _ranked(np.column_stack([scores, np.ones(len(scores)), positives, scores]))
            for scores, positives in zip(values.T, truth.T, strict=True)
        )
        return cls(kind, tuple(outputs), len(truth), sums, tuple(rankings))

    @property
    def form(self) -> tuple[Kind, tuple[str, ...]]:
        return self.kind, self.outputs

    def emptied(self) -> Tally:
        rankings = tuple(each[:0] for each in self.rankings)
        return replace(self, count=0, sums=np.zeros_like(self.sums), rankings=rankings)

    def __add__(self, other: Tally) -> Tally:
        count = self.count + other.count
        share, gaps = other.count / max(1, count), other.sums - self.sums
        sums = self.sums + share * gaps
        sums[:, 3] += share * (1 - share) * gaps[:, 2] ** 2
        pairs = zip(self.rankings, other.rankings, strict=True)
        rankings = tuple(_ranked(np.vstack(pair)) for pair in pairs)
        return replace(self, count=count, sums=sums, rankings=rankings)

    def metrics(self) -> dict[str, float]:
        """Return the figures that these rows define. Outputs are averaged, as by scikit-learn."""
        squared, second, _, variance = self.sums.T
        figures: dict[str, Any] = {}
        if self.kind == "numbers":
            figures = {"rmse": np.sqrt(squared).mean(), "mae": second.mean()}
            if variance.all():
                figures["r2"] = 1 - (squared / variance).mean()
        if areas := [area for area in map(_area, self.rankings) if area is not None]:
            figures["auc"] = np.mean(areas)
        if self.kind == "probabilities":
            figures |= {"log_loss": second.sum(), "brier": squared.sum()}
        return {name: float(x) for name, x in figures.items() if self.count and np.isfinite(x)}

    def calibration(self) -> list[CalibrationBin]:
        """Cut each class's ranking into bins of about equal counts, none of them of a few rows."""
        if self.kind != "probabilities":
            return []
        return [
            CalibrationBin(
                label=label, count=round(rows), predicted=total / rows, observed=positives / rows
            )
            for label, ranking in zip(self.outputs, self.rankings, strict=True)
            for _, rows, positives, total in _in_runs(ranking, CALIBRATION_BINS).tolist()
        ]


def _ranked(runs: Floats) -> Floats:
    """Sort runs and join equal scores. Of too many, join the neighbours that are light."""
    if not len(runs):
        return runs
    runs = runs[np.argsort(runs[:, SCORE])]
    starts = np.flatnonzero(np.append(True, np.diff(runs[:, SCORE])))
    runs = np.column_stack([runs[starts, SCORE], np.add.reduceat(runs[:, ROWS:], starts)])
    if len(runs) <= 2 * RUNS:
        return runs
    rows, step = runs[:, ROWS], runs[:, ROWS].sum() / (2 * RUNS)
    is_cut = (np.diff((rows.cumsum() - rows) // step) > 0) | (rows[1:] >= step)
    return joined(runs, np.flatnonzero(np.append(True, is_cut)))


def joined(runs: Floats, starts: Integers) -> Floats:
    """Join consecutive runs, at their mean score. A score that most of them share stays as it is.

    It then still ties with the same score in other rows, as is common for trees and categories.
    """
    sums, rows = np.add.reduceat(runs, starts), runs[:, ROWS]
    sums[:, SCORE] = np.add.reduceat(runs[:, SCORE] * rows, starts) / sums[:, ROWS]
    owners = np.searchsorted(starts, np.arange(len(runs)), "right") - 1
    is_most = 2 * rows > sums[owners, ROWS]
    sums[owners[is_most], SCORE] = runs[is_most, SCORE]
    return np.asarray(sums)


def run_starts(rows: Floats | Integers, most: int, floor: int) -> Integers:
    """Return where to cut counts into at most `most` even runs, each of `floor` rows or more."""
    ends, starts = np.cumsum(rows), [0]
    total, taken = ends[-1], 0.0
    step = total / max(1, min(most, total // floor))
    while True:
        goal = max(taken + floor, (round(taken / step) + 1) * step - 0.5)
        at = int(np.searchsorted(ends, goal))
        if at >= len(ends) or total - (taken := ends[at]) < floor:
            return np.array(starts)
        starts.append(at + 1)


def _in_runs(ranking: Floats, most: int) -> Floats:
    if len(ranking) <= most and (ranking[:, ROWS] >= FEW_ROWS).all():
        return ranking
    return joined(ranking, run_starts(ranking[:, ROWS], most, FEW_ROWS))


def _area(ranking: Floats) -> float | None:
    """Return the chance that a positive row outscores a negative one, a tie counting half."""
    positives = ranking[:, POSITIVES]
    negatives = ranking[:, ROWS] - positives
    pairs = positives.sum() * negatives.sum()
    return float(positives @ (negatives.cumsum() - negatives / 2) / pairs) if pairs > 0 else None


_Four = tuple[float, float, float, float]


class StoredTally(Record):
    """The sums by which the metrics of several risks add. No score is that of only a few rows."""

    kind: Kind
    outputs: tuple[str, ...] = Field(min_length=1)
    count: float = Field(ge=0)
    sums: list[_Four]
    rankings: list[list[_Four]] = Field(description="Runs: score, rows, positives, sum of scores.")

    @classmethod
    def of(cls, tally: Tally) -> StoredTally:
        rankings = [_in_runs(each, STORED_RUNS).tolist() for each in tally.rankings]
        return cls.model_validate(vars(tally) | {"sums": tally.sums.tolist(), "rankings": rankings})

    def restored(self) -> Tally:
        rankings = tuple(np.reshape(each, (-1, 4)) for each in self.rankings)
        width = len(self.outputs)
        if (len(self.sums), len(rankings)) != (width, width * (self.kind != "numbers")) or any(
            (each[:, ROWS] <= 0).any() for each in rankings
        ):
            raise ValueError("the tally does not match its outputs")
        return Tally(self.kind, self.outputs, self.count, np.array(self.sums), rankings)


if TYPE_CHECKING:
    TallyField = Tally
else:
    TallyField = Annotated[
        StoredTally,
        AfterValidator(StoredTally.restored),
        WrapSerializer(lambda tally, write: write(StoredTally.of(tally))),
    ]
