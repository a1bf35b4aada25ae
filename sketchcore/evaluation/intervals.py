"""The 90% interval around an estimated risk, and when it is too wide to trust."""

from __future__ import annotations

import math

from sketchcore.decoding import Verdict
from sketchcore.evaluation.risks import Risk

NORMAL_90 = 1.645
# Two decodes of one sketch blur the rows alike. The error that they share was measured to be that
# of a sample with about one row for each useful feature. A likelihood feels blur more, and most of
# all if its components can be thin in any direction.
SHARED_ERROR = 0.8
IN_DIAGONAL_LIKELIHOOD = 3.0
IN_LIKELIHOOD = 5.0
# A larger relative error in the features means only that they are all near zero.
MOST_FEATURE_ERROR = 0.05
# Past this half-width, relative to the risk or in nats, the estimate gets a warning.
VAGUE = 0.15
VAGUE_NATS = 1.0
# A classifier's loss has a scale of its own, on which a half-width below this is small.
SLIGHT_IN_CLASSES = 0.03


def half_width(risk: Risk, verdict: Verdict, gap: float, spread: float, diagonal: bool) -> float:
    """Join the gap between two decodes with an allowance for the error that they share.

    `spread` is the mean absolute deviation of a row's loss, which known far rows barely sway.
    """
    unseen = SHARED_ERROR / math.sqrt((verdict.useful_features or 0) + 4)
    unmatched = min(verdict.feature_error or 0, MOST_FEATURE_ERROR)
    shared = spread * math.hypot(unseen, unmatched)
    if "likelihood" in risk.loss:
        shared *= IN_DIAGONAL_LIKELIHOOD if diagonal else IN_LIKELIHOOD
    return NORMAL_90 * math.hypot(gap, shared)


def with_interval(risk: Risk, half: float) -> Risk:
    low = risk.estimate - half if _is_signed(risk) else max(0.0, risk.estimate - half)
    return risk.copy_with(kind="estimate", low=float(low), high=float(risk.estimate + half))


def vagueness(risk: Risk, *, noisy: bool) -> list[str]:
    """Return a warning if the interval is too wide for the estimate to be relied on."""
    limit = VAGUE_NATS if _is_signed(risk) else VAGUE * risk.estimate
    if risk.high - risk.estimate <= max(limit, SLIGHT_IN_CLASSES * (risk.confusion is not None)):
        return []
    cause, advice = (
        ("Privacy noise", "Pool more rows, or release with a larger epsilon or tighter bounds")
        if noisy
        else ("The sketch", "Sketch with a larger size, or check it against rows")
    )
    return [f"{cause} leaves this model's risk uncertain, and the model may be off too. {advice}."]


def _is_signed(risk: Risk) -> bool:
    return "likelihood" in risk.loss or risk.estimate < 0
