"""How well a coreset reproduces its sketch, and whether the sketch pins the rows down."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sketchcore.decoding.layers import Layer
from sketchcore.decoding.verdict import Verdict
from sketchcore.sketching import Sketch, Sums

MOMENT_ERROR_LIMIT = 0.15
# The deviation of the noise on a mean feature, and on a variance relative to that variance.
NOISE_LIMIT = 0.03
SPREAD_NOISE_LIMIT = 0.4
# A feature says something that the moments do not when its phase has about this variance.
USEFUL_REACH = (0.4, 40.0)
RESCALE = "Make the spec from a sample of these rows, and sketch them again."


def judge(sketch: Sketch, layers: Sequence[Layer]) -> Verdict:
    spec, sums = sketch.spec, sketch.pooled
    features = sum(layer.features(spec) for layer in layers)
    feature_error = np.linalg.norm(features - sums.features) / np.linalg.norm(sums.features)

    moments = sums.usable_moments
    spread = np.sqrt(np.diag(moments.covariance))
    varying = spread > 1e-12 * np.abs(moments.mean)
    second = -moments.covariance
    for layer in layers:
        centred = layer.points - moments.mean
        second = second + (centred.T * (layer.weights / sums.count)) @ centred
    errors = np.abs(second[np.ix_(varying, varying)]) / np.outer(spread[varying], spread[varying])

    blurred = [layer for layer in layers if not layer.exact]
    useful = [_useful_features(layer) for layer in blurred]
    verdict = Verdict(
        feature_error=float(feature_error),
        moment_error=float(errors.max(initial=0)),
        useful_features=sum(
            count
            for count, layer in zip(useful, blurred, strict=True)
            if layer.target.count * len(sketch.parts) > 0.05 * sums.count
        ),
    )
    unseen = sum(
        layer.target.count
        for count, layer in zip(useful, blurred, strict=True)
        if count < len(layer.target.reach) / 20
    )
    if unseen > 0.2 * sums.count:
        verdict = verdict.warning(
            f"{unseen / sums.count:.0%} of the rows are spread far more or far less widely than "
            f"the spec expects, so little beyond their mean and covariance is known. {RESCALE}"
        )
    elif narrow := _narrow_columns(sketch):
        verdict = verdict.warning(
            f'Column "{narrow[0]}" varies far less than the spec expects, so the sketch misses '
            f"its shape. {RESCALE}"
        )
    if errors.max(initial=0) > MOMENT_ERROR_LIMIT and not sums.noise:
        worst = np.array(spec.coordinates)[varying][errors.max(axis=1).argmax()]
        verdict = verdict.warning(
            f'The decoded points do not explain the spread of "{worst}", which points to far '
            "rows. Keep extremes on, put the column on a log scale, or mark its sentinels missing."
        )
    return verdict.warning(*noise_warnings(sketch))


def _useful_features(layer: Layer) -> int:
    reach = layer.target.reach
    return int(np.count_nonzero((reach > USEFUL_REACH[0]) & (reach < USEFUL_REACH[1])))


def _narrow_columns(sketch: Sketch) -> list[str]:
    """Return the varying columns that move no feature's phase by much."""
    encoding, at = sketch.spec.encoding, sketch.spec.encoding.measured
    spread = np.sqrt(np.diag(sketch.pooled.usable_moments.covariance))[at]
    return [
        column.name for column, own in zip(encoding.numbers, spread, strict=True) if 0 < own < 0.08
    ]


def noise_warnings(sketch: Sketch, *, grouped: bool = False) -> list[str]:
    """Warn if privacy noise is a large part of the sketch, of a column, or of a group in use."""
    sums, encoding = sketch.pooled, sketch.spec.encoding
    if not sums.noise:
        return []
    advice = "so this result may say little about the rows. Pool more rows, or use a larger epsilon"
    if _drowned(sums):
        return [f"The sketch is mostly privacy noise, {advice} or a smaller size."]
    found = []
    moments = sums.usable_moments
    blur = np.sqrt(np.diag(sums.noise.on_scatter(moments.mean)))
    hidden = (blur > SPREAD_NOISE_LIMIT * np.diag(moments.scatter))[encoding.measured]
    if hidden.any():
        name = encoding.numbers[hidden.argmax()].name
        found.append(f'The spread of "{name}" is mostly privacy noise, {advice} or tighter bounds.')
    if grouped and (small := [label for label, part in sketch.parts.items() if _drowned(part)]):
        others = f" (as are {len(small) - 1} more)" if small[1:] else ""
        found.append(
            f'Group "{small[0]}" is mostly privacy noise{others}, and may have no rows at all. '
            "Leave it out with `groups`, or pool more rows."
        )
    return found


def _drowned(sums: Sums) -> bool:
    return bool(np.sqrt(sums.noise.features) > NOISE_LIMIT * sums.count)
