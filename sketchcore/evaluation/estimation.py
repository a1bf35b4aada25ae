"""A model's risk from a sketch: exact from the moments, or estimated on an independent coreset."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from sketchcore.decoding import Verdict, WeightedPoints, decode_both, noise_warnings
from sketchcore.errors import TaskError
from sketchcore.evaluation.intervals import NORMAL_90, half_width, vagueness, with_interval
from sketchcore.evaluation.noisy_risk import coreset_allowance, quadratic_deviation
from sketchcore.evaluation.risks import Risk, Scorer, mean_loss
from sketchcore.evaluation.transport_risk import transport_risk
from sketchcore.sketching import Sketch
from sketchcore.tables import Block
from sketchcore.tasks import MixtureModel, Model, Problem, TaskOptions, sketched_columns

if TYPE_CHECKING:
    from sketchcore.sketching import Spec


def assess(sketch: Sketch, scorer: Scorer, seed: int = 0) -> tuple[Risk, Verdict]:
    """Return the risk, and the verdict on whatever had to be decoded to get it."""
    grouped = _require_columns(sketch.spec, scorer)
    if isinstance(scorer, Model) and (exact := _from_moments(sketch, scorer)):
        verdict = Verdict().warning(*noise_warnings(sketch) or exact.warnings)
        return exact.copy_with(warnings=verdict.warnings), verdict
    fitting, checking = decode_both(sketch, grouped=grouped, seed=seed)
    verdict = fitting.verdict.warning(*noise_warnings(sketch, grouped=grouped))
    if isinstance(scorer, MixtureModel) and scorer.loss == "wasserstein":
        block = checking.as_block(sketch.spec).select(sketch.spec.request, scorer.scoring_request)
        risk = transport_risk(scorer, block, checking.weights)
        extra = coreset_allowance(sketch, risk, risk.estimate)
        interval = {"low": max(0.0, risk.low - extra), "high": risk.high + extra}
        return risk.copy_with(**interval, warnings=verdict.warnings), verdict

    risk, spread, deviation = _score(sketch.spec, scorer, checking)
    if fitting.exact:  # Only the rounding in the recovered rows is left.
        rounding = 1e-3 * (deviation + abs(risk.estimate)) + 1e-6 * np.sqrt(abs(risk.estimate))
        risk = with_interval(risk, rounding)
    else:
        gap = abs(risk.estimate - _score(sketch.spec, scorer, fitting)[0].estimate)
        diagonal = isinstance(scorer, MixtureModel) and scorer.covariances.ndim == 2
        half = half_width(risk, verdict, gap, spread, diagonal)
        risk = with_interval(risk, half + coreset_allowance(sketch, risk, deviation))
        verdict = verdict.warning(*vagueness(risk, noisy=bool(sketch.pooled.noise)))
    return risk.copy_with(warnings=verdict.warnings), verdict


def _require_columns(spec: Spec, scorer: Scorer) -> bool:
    """Raise unless the sketch holds what the scorer reads. Say whether that includes the groups."""
    request = scorer.scoring_request
    labels = [name for name in request.labels if name != spec.by]
    for names, as_labels in ((list(request.numbers), False), (labels, True)):
        for column in sketched_columns(spec, names):
            if (column.levels is not None) != as_labels:
                held, wanted = ("number", "label") if as_labels else ("category", "number")
                raise TaskError(
                    f'The model reads "{column.name}" as a {wanted}, and the sketch holds it as a '
                    f"{held}. Score the model on rows, or sketch the table again."
                )
    return spec.by in request.labels


def _score(spec: Spec, scorer: Scorer, cloud: WeightedPoints) -> tuple[Risk, float, float]:
    """Return the risk on a cloud, and the mean absolute and standard deviations of the losses."""
    block = cloud.as_block(spec).select(spec.request, scorer.scoring_request)
    losses = scorer.losses(block)
    risk = mean_loss(scorer, block, losses, cloud.weights)
    if np.isnan(losses).all():
        raise TaskError("The model can score none of the sketch's rows. Check its classes.")
    gaps = np.abs(np.nan_to_num(losses - risk.estimate))
    return risk, float(cloud.shares @ gaps), float(np.sqrt(cloud.shares @ gaps**2))


def _from_moments(sketch: Sketch, model: Model) -> Risk | None:
    """Return the risk of a quadratic loss, if the sketch encodes rows as the model does."""
    names = [column.name for column in model.encoding.columns]
    if not model._is_quadratic or sketch.spec.by in names:
        return None
    problem = Problem(sketch, TaskOptions(columns=names))
    filled = model.missing == "fill"
    for ours, theirs in zip(model.encoding.columns, problem.encoding.columns, strict=True):
        if (ours.knee, ours.levels) != (theirs.knee, theirs.levels) or (filled and ours != theirs):
            return None
    if model.encoding.names != problem.encoding.names or any(
        filled and problem.mean[model.encoding.spans[name].stop - 1] for name in model._targets
    ):
        return None
    losses = model._losses(problem.mean + problem.moment_points())
    if np.isnan(losses).any():  # Noise on an indicator can make a target look missing.
        return None
    weights = np.full(len(losses), problem.count / len(losses))
    risk = mean_loss(model, Block.empty(model.scoring_request), losses, weights)
    if not sketch.pooled.noise:
        return risk
    risk = with_interval(risk, NORMAL_90 * quadratic_deviation(problem, model))
    return risk.copy_with(warnings=vagueness(risk, noisy=True))
