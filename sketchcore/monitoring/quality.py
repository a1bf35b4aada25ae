"""A model's quality in each window, from sketched predictions and labels, or from its risk."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.comparison import Snapshot, against, chosen_columns, effective_rows
from sketchcore.decoding import Z_90
from sketchcore.errors import Option, TaskError
from sketchcore.monitoring.limits import (
    DOWN,
    LINEAR,
    UP,
    Finding,
    Measure,
    Rule,
    logarithm,
)
from sketchcore.monitoring.records import CheckName, DriftOptions, QualityFigure
from sketchcore.sketching import MISSING, OTHER, Spec
from sketchcore.tasks import Model, risk
from sketchcore.threads import stopping_point

SCORE = Rule("accuracy", DOWN, LINEAR, tolerance=0.01, min_effect=0.2)
LOSS = Rule("error", UP, LINEAR, ends=(-math.inf, math.inf))
TITLES: dict[CheckName, str] = {
    "error": "root mean squared error",
    "accuracy": "accuracy",
    "auc": "AUC",
    "implied_accuracy": "estimated accuracy, if it is calibrated,",
    "implied_auc": "estimated AUC, if it is calibrated,",
    "risk": "risk",
}
# A figure, and its deviation from sampling and noise.
Figures = dict[CheckName, tuple[QualityFigure, float]]


class Quality:
    """Raises TaskError if the spec keeps too little to give any figure that is asked for."""

    def __init__(self, spec: Spec, options: DriftOptions, model: Model | None) -> None:
        self.spec, self.options, self.model = spec, options, model
        self.notes: list[str] = []
        self.prediction = self.label = -1
        self.classes: list[str] = []
        if options.prediction is None:
            return
        (self.prediction,) = chosen_columns(spec, [options.prediction])
        if options.label not in (None, spec.by):
            (self.label,) = chosen_columns(spec, [options.label or ""])
        if self.label == self.prediction:
            raise TaskError("The prediction and the label are one column. Name two.")
        levels = spec.inputs[self.prediction].levels
        if levels is not None and options.label is None:
            raise TaskError(
                f'"{options.prediction}" holds classes, not probabilities, so it needs ',
                Option("label"),
                ".",
            )
        is_regression = levels is None and self.label >= 0 and not spec.inputs[self.label].levels
        if not (spec.binning or is_regression):
            raise TaskError(
                "Accuracy and AUC need cross-tabs, and this spec has none. Sketch the rows under "
                "a new spec."
            )

    def figures(self, snapshots: Sequence[Snapshot]) -> list[Figures]:
        """Return each snapshot's figures."""
        figures: list[Figures] = [{} for _ in snapshots]
        refusals = []
        if self.prediction >= 0:
            self._find_classes(snapshots)
        for snapshot, found in zip(snapshots, figures, strict=True):
            if snapshot.sums is None:
                continue
            if self.prediction >= 0:
                found.update(self._of_predictions(snapshot))
                for check, (figure, deviation) in found.items() if snapshot.sketch.skipped else ():
                    if figure.low is not None or figure.kind == "exact":  # Only of the other rows.
                        found[check] = QualityFigure(value=figure.value, kind="estimate"), deviation
            if self.model is not None and snapshot.sums.count > 1:
                stopping_point()
                try:
                    found["risk"] = self._risk(snapshot)
                except TaskError as refusal:  # As when a window has no value of the target.
                    refusals.append(refusal)
        if refusals and not any("risk" in found for found in figures):
            raise refusals[0]
        if self.prediction >= 0 and not self.notes and all(f.keys() <= {"risk"} for f in figures):
            self.notes.append(
                f'"{self.options.prediction}" gives no figure. It must hold probabilities from 0 '
                "to 1, or classes or numbers like those of a label."
            )
        return figures

    def measures(self, figures: Sequence[Figures]) -> Iterator[Measure]:
        for check, title in TITLES.items():
            found = [each.get(check) for each in figures]
            if not any(found):
                continue
            column = None if check == "risk" else self.options.prediction
            subject = f"`{column}`: {title}" if column else "The model's risk is"

            def explain(finding: Finding, subject: str = subject) -> str:
                return f"{subject} {against(finding.value, finding.usual)}"

            pairs = np.array(
                [(each[0].value, each[1]) if each else (np.nan,) * 2 for each in found]
            )
            rule = replace(LOSS if check in ("error", "risk") else SCORE, check=check)
            if rule.sides == UP and np.nanmin(pairs[:, 0]) > 0:
                rule = replace(rule, scale=logarithm(0), min_effect=math.log(3))
            yield Measure(rule, [(column, None)], pairs[:, :1], pairs[:, 1:], explain)

    def _find_classes(self, snapshots: Sequence[Snapshot]) -> None:
        spec, options = self.spec, self.options
        if options.label is None:
            return
        if self.label < 0:
            groups = {label for each in snapshots for label in each.sketch.parts}
            self.classes = sorted(groups - {MISSING, OTHER})
        elif (levels := spec.inputs[self.label].levels) is not None:
            self.classes = list(levels)
        elif spec.binning and {0, 1} <= set(spec.binning.layout.bins[self.label].edges):
            places = spec.binning.layout.bins[self.label].locate(np.arange(2.0))
            counts = np.sum([each.values(self.label) for each in snapshots], axis=0)
            blur = 4 * math.sqrt(len(counts) * sum(each.bin_noise for each in snapshots))
            self.classes = ["0", "1"] if np.delete(counts, places).sum() <= blur else []
        if options.positive is not None and options.positive not in self.classes:
            raise TaskError(
                f'"{options.positive}" is not a class of "{options.label}". Choose from: '
                f"{', '.join(self.classes[:20]) or 'none, since it is a number'}."
            )
        is_score = spec.inputs[self.prediction].levels is None
        if is_score and len(self.classes) > 2 and options.positive is None:
            raise TaskError(
                f'"{options.label}" has more than two classes. Name the one whose probability is '
                "predicted, as in ",
                Option("positive", self.classes[-1]),
                ".",
            )

    def _of_predictions(self, snapshot: Snapshot) -> Figures:
        if self.spec.inputs[self.prediction].levels is not None:
            return self._of_classes(snapshot)
        if self.options.label is not None and not self.classes:
            return self._error(snapshot)
        scores = _Scores(snapshot, self.prediction)
        found = scores.implied()
        if self.classes and (table := self._table(snapshot)) is not None:
            positive = self.classes.index(self.options.positive or self.classes[-1])
            found |= scores.realised(table[:, positive], table.sum(axis=1) - table[:, positive])
        return found

    def _table(self, snapshot: Snapshot) -> Floats | None:
        """Return the counts by the prediction's bin and the class, less missing values."""
        binning, sums = snapshot.binning, snapshot.sums
        assert sums and sums.crosstabs is not None
        if self.label < 0:
            parts = [snapshot.sketch.parts.get(label) for label in self.classes]
            cells = [each.crosstabs if each else None for each in parts]
            stacked = np.array([0 * sums.crosstabs if c is None else c for c in cells], np.float64)
            return binning.histogram(stacked.T, self.prediction)[:-1]
        table = binning.table(sums.crosstabs, self.prediction, self.label)
        if table is None:
            self.notes.append(
                f'The spec keeps no table of "{self.options.prediction}" and '
                f'"{self.options.label}", so there is no accuracy or AUC. Make it the target.'
            )
            return None
        if self.spec.inputs[self.label].levels is not None:
            return table[:-1, :-1].astype(float)
        places = binning.coarse[self.label][binning.layout.bins[self.label].locate(np.arange(2.0))]
        return table[:-1, places].astype(float) if places[0] != places[1] else None

    def _of_classes(self, snapshot: Snapshot) -> Figures:
        table = self._table(snapshot) if self.classes else None
        if table is None or (rows := table.sum()) < 1:
            return {}
        levels = self.spec.inputs[self.prediction].levels or ()
        right = sum(
            table[at, self.classes.index(level)]
            for at, level in enumerate(levels)
            if level in self.classes
        )
        # Values that are not levels in the spec may or may not be the same.
        unnamed = [
            at
            for at in range(table.shape[1])
            if at >= len(self.classes) or self.classes[at] not in levels
        ]
        unknown = table[-1, unnamed].sum()
        unknown += sum(
            table[at, len(self.classes) :].sum()
            for at, level in enumerate(levels)
            if level not in self.classes
        )
        noise = max(snapshot.noise.pairs, snapshot.noise.histograms)
        figure = _figure(right / rows, right / rows, (right + unknown) / rows, noise)
        return {"accuracy": (figure, _deviation(figure.value, rows, table.size, noise))}

    def _error(self, snapshot: Snapshot) -> Figures:
        spec, sums = self.spec, snapshot.sums
        assert sums
        columns = [spec.inputs[at] for at in (self.prediction, self.label)]
        if any(column.knee for column in columns):
            self.notes.append(
                "The error is not known where the prediction or the label has a log scale. Make "
                "the spec without it, or sketch the error as a column."
            )
            return {}
        places = [snapshot.binning.numbers.index(at) for at in (self.prediction, self.label)]
        at, moments = spec.encoding.measured[places], sums.usable_moments
        # Sums of products of the two values and 1, over the rows that have both. A gap is a 0.
        mean = np.append(moments.mean, 1)
        every = np.pad(moments.scatter, (0, 1)) + sums.count * np.outer(mean, mean)
        products = every[np.ix_([*at, -1], [*at, -1])]
        gaps = [snapshot.missing(column.name) for column in columns]
        if spec.encoding.imputes and any(each.hits > 3 * each.noise**0.5 for each in gaps):
            either, both = every[-1, at + 1].sum(), every[at[0] + 1, at[1] + 1]
            products[2, 2] -= either - both
            products[2, :2] = products[:2, 2] = products[2, :2] - every[at, at[::-1] + 1]
            if sums.gap_squares is not None:
                products[[0, 1], [0, 1]] -= sums.gap_squares[places, places[::-1]]
            elif snapshot.noise or abs(either - 2 * both) > 0.5:
                self.notes.append(
                    "These sketches do not give the error in windows where some rows lack the "
                    "prediction or the label. Sketch the error as a column."
                )
                return {}
        if (rows := products[2, 2]) < 0.5:
            return {}
        scales = np.array([columns[0].scale, -columns[1].scale])
        weights = np.append(scales, columns[0].centre - columns[1].centre)
        error = math.sqrt(max(0.0, weights @ products @ weights / rows))
        blur = 2 * scales**2 @ np.sqrt(np.diag(snapshot.noise_on_covariance)[places])
        deviation = error * math.sqrt(2 / rows) + min(math.sqrt(blur), blur / (2 * error + 1e-300))
        return {
            "error": (QualityFigure(value=error, kind="estimate" if blur else "exact"), deviation)
        }

    def _risk(self, snapshot: Snapshot) -> tuple[QualityFigure, float]:
        found = risk(snapshot.sketch, self.model)
        figure = QualityFigure(
            value=found.estimate, kind=found.kind, low=found.low, high=found.high
        )
        sampling = abs(found.estimate) * math.sqrt(2 / max(1, found.count))
        # The interval's lower end allows for a blur that every window shares.
        return figure, math.hypot((found.high - found.estimate) / Z_90, sampling)


class _Scores:
    """A column of scores, by its fine bins."""

    def __init__(self, snapshot: Snapshot, at: int) -> None:
        self.snapshot, self.counts = snapshot, snapshot.values(at)
        self.coarse = snapshot.binning.coarse[at][:-1]
        self.floors, self.ceilings = snapshot.binning.limits(at)
        is_outside = (self.ceilings < 0) | (self.floors > 1)
        is_outside |= (self.floors < self.ceilings) & ((self.ceilings == 0) | (self.floors == 1))
        blur = 4 * math.sqrt(snapshot.bin_noise * is_outside.sum())
        self.are_probabilities = self.counts[is_outside].sum() <= blur
        self.is_inside = ~is_outside
        self.middles = self.floors.clip(0, 1) / 2 + self.ceilings.clip(0, 1) / 2
        if snapshot.profile and snapshot.profile.offsets is not None:
            origins, offsets = (
                snapshot.binning.histogram(each, at)[:-1]
                for each in (snapshot.binning.origins, snapshot.profile.offsets)
            )
            means = origins + offsets / np.maximum(self.counts, 1)
            self.middles = np.where(self.counts > 0, means, self.middles).clip(0, 1)

    def implied(self) -> Figures:
        """Return what the figures would be if a share p of the rows scored p were positive."""
        counts, chances = self.counts * self.is_inside, self.middles
        if not self.are_probabilities or (rows := counts.sum()) < 1:
            return {}
        values: dict[CheckName, float] = {
            "implied_accuracy": counts @ np.maximum(chances, 1 - chances) / rows
        }
        if auc := _auc(counts * chances, counts * (1 - chances)):
            values["implied_auc"] = auc[0]
        return {
            check: (
                QualityFigure(value=min(1.0, max(0.0, value)), kind="assumes_calibration"),
                _deviation(value, rows, len(counts), self.snapshot.bin_noise),
            )
            for check, value in values.items()
        }

    def realised(self, positives: Floats, negatives: Floats) -> Figures:
        """Return the figures from each class's counts, on the fine bins or on the coarse."""
        is_fine = len(positives) == len(self.counts)
        bins = np.arange(len(self.counts)) if is_fine else self.coarse
        noise = self.snapshot.bin_noise if is_fine else self.snapshot.noise.pairs
        rows, found = (positives + negatives).sum(), Figures()
        if rows < 1:
            return found
        in_use = self.counts > 3 * math.sqrt(self.snapshot.bin_noise)
        # Rows in one bin are in an unknown order, unless the bin holds a single value.
        is_tied = np.bincount(bins, in_use * np.where(self.floors == self.ceilings, 1, 2)) <= 1
        if auc := _auc(positives, negatives):
            unknown = float((positives * negatives) @ ~is_tied) / auc[1] / 2
            figure = _figure(auc[0], auc[0] - unknown, auc[0] + unknown, noise)
            fewer = min(positives.sum(), negatives.sum())
            found["auc"] = figure, _deviation(figure.value, fewer, len(positives), noise)
        if self.are_probabilities:
            counts = self.counts.clip(0)
            widths = np.maximum(self.ceilings.clip(0, 1) - self.floors.clip(0, 1), 1e-300)
            above = ((self.ceilings.clip(0, 1) - 0.5) / widths).clip(0, 1)
            above[(self.floors == 0.5) & (self.ceilings == 0.5)] = 1
            share = np.bincount(bins, counts * above) / np.maximum(np.bincount(bins, counts), 1e-9)
            right = positives * share + negatives * (1 - share)
            is_cut = (share > 0) & (share < 1)
            sure, unknown = float(right @ ~is_cut), float((positives + negatives) @ is_cut)
            figure = _figure(right.sum() / rows, sure / rows, (sure + unknown) / rows, noise)
            found["accuracy"] = figure, _deviation(figure.value, rows, 2 * len(positives), noise)
        return found


def _auc(positives: Floats, negatives: Floats) -> tuple[float, float] | None:
    """Return the AUC with ties in a bin counted as half, and the number of pairs."""
    if min(positives.sum(), negatives.sum()) <= 0:
        return None
    pairs = float(positives.sum() * negatives.sum())
    return float(positives @ (np.cumsum(negatives) - negatives / 2)) / pairs, pairs


def _figure(value: float, low: float, high: float, noise: float) -> QualityFigure:
    value, low, high = np.clip([value, low, high], 0, 1).tolist()
    if noise:
        return QualityFigure(value=value, kind="estimate")
    return QualityFigure(
        value=value, kind="exact" if low == high else "estimate", low=low, high=high
    )


def _deviation(share: float, rows: float, cells: int, noise: float) -> float:
    rows = float(effective_rows(rows, cells, noise))
    return math.sqrt((max(0.0, share * (1 - share)) + 2 / rows) / rows)
