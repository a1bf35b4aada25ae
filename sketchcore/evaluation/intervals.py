"""A risk from a sketch: exact from the moments, or estimated on a coreset with a 90% interval."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from sketchcore import decoding
from sketchcore.decoding import Verdict
from sketchcore.errors import TaskError
from sketchcore.evaluation.marginals import Marginal, marginal_of, require_columns
from sketchcore.evaluation.risks import (
    EncodedScorer,
    LossTraits,
    RangedScorer,
    Risk,
    Scorer,
    mean_loss,
    transport_risk,
    with_skipped_rows,
)
from sketchcore.sketching import MAX_RANK, Sketch, Spec
from sketchcore.tables import Block

if TYPE_CHECKING:
    from sketchcore.decoding import WeightedPoints

NORMAL_90 = 1.645
# Two decodes of one sketch blur the rows alike. The error that they share was measured to be that
# of a sample with about one row for each useful feature.
SHARED_ERROR = 0.8
# A larger relative error in the features means only that they are all near zero.
MOST_FEATURE_ERROR = 0.05
# Over many columns all rows have much the same distance, yet blur still raises it by this share.
LEAST_ERROR = 0.012
# Past this half-width, relative to the risk or in nats, the estimate gets a warning.
VAGUE = 0.15
VAGUE_NATS = 1.0
# A classifier's loss has a scale of its own, on which a half-width below this is small.
SLIGHT_IN_CLASSES = 0.03
PROBES = 64


def assess(sketch: Sketch, scorer: Scorer, seed: int = 0) -> tuple[Risk, Verdict]:
    """Return the risk, and the verdict on whatever had to be decoded to get it."""
    risk, verdict = _on_sketched_rows(sketch, scorer, seed)
    return with_skipped_rows(risk, sketch), verdict


def _on_sketched_rows(sketch: Sketch, scorer: Scorer, seed: int) -> tuple[Risk, Verdict]:
    grouped = _require_columns(sketch.spec, scorer)
    traits = scorer.loss_traits
    if traits.quadratic and (exact := _from_moments(sketch, scorer)):
        noise_notes = decoding.noise_warnings(sketch) if sketch.pooled.noise.second else []
        verdict = Verdict().warning(*noise_notes or exact.warnings)
        return exact.copy_with(warnings=verdict.warnings), verdict
    fitting, checking = decoding.decode_both(
        sketch, grouped=grouped, seed=seed, smooth=traits.smooth
    )
    verdict = fitting.verdict.warning(*decoding.noise_warnings(sketch, grouped=grouped))
    if not traits.additive:
        block = checking.as_read(sketch.spec, scorer.scoring_request)
        risk = transport_risk(scorer, block, checking.weights)
        extra = _coreset_allowance(sketch, traits, risk.estimate)
        interval = {"low": max(0.0, risk.low - extra), "high": risk.high + extra}
        return risk.copy_with(**interval, warnings=verdict.warnings), verdict

    risk, spread, deviation = _score(sketch, scorer, checking)
    if fitting.exact:  # Only the rounding in the recovered rows is left.
        rounding = 1e-3 * (deviation + abs(risk.estimate)) + 1e-6 * np.sqrt(abs(risk.estimate))
        risk = _with_interval(risk, traits, rounding)
    else:
        gap = abs(risk.estimate - _score(sketch, scorer, fitting)[0].estimate)
        half = _half_width(traits, verdict, gap, spread)
        half = math.hypot(half, traits.smooth * LEAST_ERROR * risk.estimate)
        risk = _with_interval(risk, traits, half + _coreset_allowance(sketch, traits, deviation))
        verdict = verdict.warning(*_vagueness(risk, traits, noisy=bool(sketch.privacy)))
    return risk.copy_with(warnings=verdict.warnings), verdict


def _require_columns(spec: Spec, scorer: Scorer) -> bool:
    """Raise unless the sketch holds what the scorer reads. Say whether that includes the groups."""
    request = scorer.scoring_request
    for embedding in scorer.encoding.embeddings if isinstance(scorer, EncodedScorer) else ():
        if embedding not in spec.encoding.embeddings:
            raise TaskError(
                f'The sketch does not hold "{embedding.name}" along the model\'s directions. Score '
                "the model on rows, or sketch them with the spec that it was decoded under."
            )
    require_columns(spec, request)
    return spec.by in request.labels


def _score(sketch: Sketch, scorer: Scorer, cloud: WeightedPoints) -> tuple[Risk, float, float]:
    """Return the risk on a cloud, and the mean absolute and standard deviations of the losses."""
    block = cloud.as_read(sketch.spec, scorer.scoring_request)
    if isinstance(scorer, RangedScorer):
        block = scorer.within_range(block, cloud.weights, sketch)
    losses = scorer.losses(block)
    risk = mean_loss(scorer, block, losses, cloud.weights)
    if np.isnan(losses).all():
        advice = " ".join(decoding.noise_warnings(sketch)) or "Check its classes."
        raise TaskError(f"The model can score none of the sketch's rows. {advice}")
    gaps = np.abs(np.nan_to_num(losses - risk.estimate))
    return risk, float(cloud.shares @ gaps), float(np.sqrt(cloud.shares @ gaps**2))


def _from_moments(sketch: Sketch, model: Scorer) -> Risk | None:
    """Return the risk of a quadratic loss, if the sketch encodes rows as the model does."""
    assert isinstance(model, EncodedScorer)
    traits, marginal = model.loss_traits, marginal_of(sketch, model.encoding)
    if marginal is None or not marginal.is_whole:
        return None
    losses = model.point_losses(marginal.mean + marginal.moment_points())
    weights = np.full(len(losses), marginal.count / len(losses))
    risk = mean_loss(model, Block.empty(model.scoring_request), losses, weights)
    if not sketch.pooled.noise.second:
        return risk
    risk = _with_interval(risk, traits, NORMAL_90 * _quadratic_deviation(marginal, model))
    return risk.copy_with(warnings=_vagueness(risk, traits, noisy=bool(marginal.sketch.privacy)))


def _half_width(traits: LossTraits, verdict: Verdict, gap: float, spread: float) -> float:
    """Join the gap between two decodes with an allowance for the error that they share.

    `spread` is the mean absolute deviation of a row's loss, which known far rows barely sway.
    """
    unseen = SHARED_ERROR / math.sqrt((verdict.useful_features or 0) + 4)
    unmatched = min(verdict.feature_error or 0, MOST_FEATURE_ERROR)
    shared = spread * math.hypot(unseen, unmatched) * traits.interval_inflation
    return NORMAL_90 * math.hypot(gap, shared)


def _with_interval(risk: Risk, traits: LossTraits, half: float) -> Risk:
    low = risk.estimate - half if _is_signed(risk, traits) else max(0.0, risk.estimate - half)
    high = risk.estimate + half
    return risk.copy_with(kind="estimate", low=float(low), high=float(high), model=None)


def _vagueness(risk: Risk, traits: LossTraits, *, noisy: bool) -> list[str]:
    """Return a warning if the interval is too wide for the estimate to be relied on."""
    limit = VAGUE_NATS if _is_signed(risk, traits) else VAGUE * risk.estimate
    if risk.confusion is not None:
        limit = max(limit, SLIGHT_IN_CLASSES)
    if risk.high - risk.estimate <= limit:
        return []
    cause, advice = (
        ("Privacy noise", "Pool more rows, or release with a larger epsilon or tighter bounds")
        if noisy
        else ("The sketch", "Sketch with a larger size, or check it against rows")
    )
    return [f"{cause} leaves this model's risk uncertain, and the model may be off too. {advice}."]


def _is_signed(risk: Risk, traits: LossTraits) -> bool:
    return traits.signed or risk.estimate < 0


def _coreset_allowance(sketch: Sketch, traits: LossTraits, deviation: float) -> float:
    """Return what to add to each side of the interval of a risk that was read off a coreset."""
    blur = np.sqrt(sketch.pooled.noise.features) / sketch.count
    return float(traits.noise_error * min(len(sketch.spec.inputs), MAX_RANK) * blur * deviation)


def _quadratic_deviation(marginal: Marginal, model: EncodedScorer) -> float:
    """Return the standard deviation of the risk of a fixed model over the noise.

    With loss = c + b·u + uᵀHu, the risk is c + (b·Σu + tr(H Σuuᵀ)) / count. The norms of b and
    H are read off the loss along random directions.
    """
    spec, noise = marginal.sketch.spec, marginal.sketch.pooled.noise
    centre, scale = spec.encoding.centre[marginal.at], spec.encoding.scale[marginal.at]
    rng = np.random.default_rng(0)
    # Short steps keep indicators on their side of any threshold.
    scale = scale * np.sqrt(noise.shares(len(spec.encoding.scale))[marginal.at])
    first, second = 0.01 * scale * rng.standard_normal((2, PROBES, len(scale)))
    ahead, behind, aside, both = (
        model.point_losses(centre + step) for step in (first, -first, second, first + second)
    )
    level = model.point_losses(centre[None])[0]
    slope = np.mean(((ahead - behind) / 0.02) ** 2)
    curvature = np.mean(((both - ahead - aside + level) / 2e-4) ** 2)
    offset = (model.point_losses(marginal.mean + marginal.moment_points()).mean() - level) ** 2
    variance = noise.count * offset + noise.first * slope + noise.second * curvature
    # Repairing the covariance can add as much again.
    return float(np.sqrt(2 * variance) / marginal.count)
