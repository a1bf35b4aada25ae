"""A risk from a sketch: exact from the moments, or estimated on a coreset with a 90% interval."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import scipy

from sketchcore import decoding
from sketchcore.arrays import Floats
from sketchcore.decoding import Z_90, Verdict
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
from sketchcore.sketching import Sketch, Spec
from sketchcore.tables import Block

if TYPE_CHECKING:
    from sketchcore.decoding import WeightedPoints

# Past this half-width, relative to the risk or in nats, the estimate gets a warning.
VAGUE = 0.15
VAGUE_NATS = 1.0
# A classifier's loss has a scale of its own, on which a half-width below this is small.
SLIGHT_IN_CLASSES = 0.03
AMPLE_SIZE = 1024
PROBES = 64
# How far a number is moved to blur a coreset, in normal scores of its rank.
BLUR = 0.05


def assess(sketch: Sketch, scorer: Scorer, seed: int = 0) -> tuple[Risk, Verdict]:
    """Return the risk, and the verdict on whatever had to be decoded to get it."""
    risk, verdict = _on_sketched_rows(sketch, scorer, seed)
    return with_skipped_rows(risk, sketch), verdict


def _on_sketched_rows(sketch: Sketch, scorer: Scorer, seed: int) -> tuple[Risk, Verdict]:
    grouped = _require_columns(sketch.spec, scorer)
    traits = scorer.loss_traits
    if traits.quadratic and (exact := _from_moments(sketch, scorer)):
        verdict = Verdict().warning(*decoding.noise_warnings(sketch))
        return exact.copy_with(warnings=verdict.warnings), verdict
    fitting, checking = decoding.decode_both(
        sketch, grouped=grouped, seed=seed, smooth=traits.smooth
    )
    verdict = fitting.verdict.warning(*decoding.noise_warnings(sketch, grouped=grouped))
    if not traits.additive:
        block = checking.as_read(sketch.spec, scorer.scoring_request)
        risk = transport_risk(scorer, block, checking.weights)
        noisy = traits.noise_error * risk.estimate
        extra = Z_90 * decoding.risk_deviation(sketch, verdict, noisy=noisy)
        interval = {"low": max(0.0, risk.low - extra), "high": risk.high + extra}
        return risk.copy_with(**interval, warnings=verdict.warnings), verdict

    risk, spread, deviation, tail = _score(sketch, scorer, checking)
    if fitting.exact:  # Only the rounding in the recovered rows is left.
        rounding = 1e-3 * (deviation + abs(risk.estimate)) + 1e-6 * np.sqrt(abs(risk.estimate))
        risk = _with_interval(risk, traits, rounding)
    else:
        blurred = risk if traits.smooth else _score(sketch, scorer, checking, blurred=True)[0]
        gap = risk.estimate - _score(sketch, scorer, fitting)[0].estimate
        error = partial(
            decoding.risk_deviation,
            sketch,
            verdict,
            gap=traits.gap_share * gap,
            # The mean absolute deviation is barely swayed by far rows, which the shells know.
            spread=spread * traits.interval_inflation,
            noisy=traits.noise_error * deviation,
        )
        # Rows that are sharper than the coreset only lower a risk, and clipped ones only raise it.
        below = error(blur=risk.estimate - blurred.estimate, overfit=(1 - traits.gap_share) * gap)
        risk = _with_interval(risk, traits, Z_90 * below, above := Z_90 * error(clipped=tail))
        verdict = verdict.warning(*_vagueness(risk, above, traits, sketch))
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


def _score(
    sketch: Sketch, scorer: Scorer, cloud: WeightedPoints, *, blurred: bool = False
) -> tuple[Risk, float, float, float]:
    """Return the risk on a cloud, and the mean absolute and standard deviations of the losses.

    Last is what the worst rows add to the risk, for as many as a release may clip unnoticed.
    """
    block = cloud.as_read(sketch.spec, scorer.scoring_request)
    if blurred:
        block = blur(block, cloud.shares)
    if isinstance(scorer, RangedScorer):
        block = scorer.within_range(block, cloud.weights, sketch)
    losses = scorer.losses(block)
    risk = mean_loss(scorer, block, losses, cloud.weights)
    if np.isnan(losses).all():
        advice = " ".join(decoding.noise_warnings(sketch)) or "Check its classes."
        raise TaskError(f"The model can score none of the sketch's rows. {advice}")
    gaps, shares, tail = np.nan_to_num(losses - risk.estimate), cloud.shares, 0.0
    if unnoticed := np.sqrt(sketch.pooled.noise.tails) / sketch.count:
        worst = np.argsort(-gaps)
        tail = np.diff(shares[worst].cumsum().clip(max=unnoticed), prepend=0) @ gaps[worst]
    return risk, float(shares @ np.abs(gaps)), float(np.sqrt(shares @ gaps**2)), float(tail)


def blur(block: Block, shares: Floats) -> Block:
    """Move each number to one that its column holds a few ranks up or down.

    Rows can lie closer to a curve or a class's edge than any decode of them, so two decodes agree
    and are both wrong. A loss that feels this blur feels a further one.
    """
    rng, numbers = np.random.default_rng(0), block.numbers.copy(order="F")
    for values in numbers.T:
        order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
        ranked, masses = values[order], shares[order] / shares[order].sum()
        ends = np.cumsum(masses)
        scores = scipy.special.ndtri((ends - masses / 2).clip(0, 1)) + np.array([[-BLUR], [BLUR]])
        either_side = ranked[np.searchsorted(ends[:-1], scipy.special.ndtr(scores))]
        # The shorter step neither leaves a spike nor crosses a gap, which a coreset does know.
        step = np.abs(either_side - ranked).min(axis=0)
        down = np.searchsorted(ranked, ranked - step)
        up = np.searchsorted(ranked, ranked + step, "right") - 1
        values[order] = ranked[np.where(rng.random(len(order)) < 0.5, down, up)]
    return replace(block, numbers=numbers)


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
    return _with_interval(risk, traits, Z_90 * _quadratic_deviation(marginal, model))


def _with_interval(risk: Risk, traits: LossTraits, half: float, above: float | None = None) -> Risk:
    low = risk.estimate - half if _is_signed(risk, traits) else max(0.0, risk.estimate - half)
    high = risk.estimate + (half if above is None else above)
    return risk.copy_with(kind="estimate", low=float(low), high=float(high), model=None)


def _vagueness(risk: Risk, half: float, traits: LossTraits, sketch: Sketch) -> list[str]:
    """Warn of a wide interval, but only where a larger sketch would narrow it."""
    limit = VAGUE_NATS if _is_signed(risk, traits) else VAGUE * risk.estimate
    if risk.confusion is not None:
        limit = max(limit, SLIGHT_IN_CLASSES)
    if half <= limit or sketch.spec.size >= AMPLE_SIZE or sketch.privacy:
        return []
    return [
        "The sketch leaves this model's risk uncertain, and the model may be off too. Sketch with "
        "a larger size, or check it against rows."
    ]


def _is_signed(risk: Risk, traits: LossTraits) -> bool:
    return traits.signed or risk.estimate < 0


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
