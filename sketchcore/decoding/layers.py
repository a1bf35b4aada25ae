"""A group's rows as layers that are decoded apart: its tail shells, and the core inside them.

`diagnose` then checks all the decoded layers against the sketch.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from sketchcore.arrays import Complexes, Floats
from sketchcore.decoding.mixture import Mixture, grow_mixture
from sketchcore.decoding.sampling import Support, calibrate, draw_points
from sketchcore.decoding.target import (
    FeatureSet,
    FourierOperator,
    Frame,
    Target,
    core_target,
    idle_gaps,
    with_main_features,
)
from sketchcore.decoding.verdict import Verdict
from sketchcore.sketching import Sketch, Spec, Sums

# A shell with more of the rows than this shows in the main features too, and is fitted to both.
HEAVY_SHARE = 0.1
FEWEST_ROWS = 600

MOMENT_ERROR_LIMIT = 0.15
# The deviation of the noise on a mean feature over √size, and on a variance relative to itself.
NOISE_LIMIT = 0.001
SPREAD_NOISE_LIMIT = 0.4
# A feature says something that the moments do not when its phase has about this variance.
USEFUL_PHASE_VARIANCE = (0.4, 40.0)
RESCALE = "Make the spec from a sample of these rows, and sketch them again."


@dataclass(frozen=True)
class Effort:
    """How much work a decode gets: independent mixtures, components in each, and points in all."""

    mixtures: int
    components: int
    points: int
    rows: int = 0  # In place of the points, where there are cross-tabs to match.

    def for_share(self, share: float) -> Effort:
        """Return the effort for a share of the rows. Small shares get more than their part."""
        components = max(min(12, self.components), round(self.components * share**0.85))
        points = max(FEWEST_ROWS, round(self.points * share**0.85))
        rows = max(FEWEST_ROWS, round(self.rows * share)) if self.rows else 0
        return Effort(self.mixtures, components, points, rows)


ROUGH = Effort(mixtures=1, components=24, points=6000)
TAIL = Effort(mixtures=1, components=20, points=800)
TAIL_ROWS = (800, 3000)


@dataclass(frozen=True, eq=False)
class DecodedLayer:
    """Decoded rows: standardised points, with weights that sum to the target's count."""

    target: Target
    points: Floats
    weights: Floats
    exact: bool  # The points are the distinct rows themselves.

    def features(self, spec: Spec) -> Complexes:
        return FourierOperator(spec.frequencies, self.points).mean(self.weights)


def decode_group(
    spec: Spec, sums: Sums, effort: Effort, rng: np.random.Generator
) -> list[DecodedLayer]:
    extent = sums.noise.clipping.extent if sums.noise.clipping else sums.extent
    extent = (spec.encoding.bounds if extent is None else extent).copy()
    extent[:, idle_gaps(spec, sums)] = 0
    support = Support(spec.encoding, extent)
    light, heavy, remaining = [], [], sums.features
    for target in _shell_targets(spec, sums):
        if target.count > HEAVY_SHARE * sums.count:
            heavy.append(target)
        else:
            rows = int(np.clip(target.count, *TAIL_ROWS)) if effort.rows else 0
            light.append(_decode(target, support, replace(TAIL, rows=rows), rng))
            remaining = remaining - light[-1].features(spec)
    if core := core_target(spec, sums):
        heavy.append(core)
    if not heavy:
        return light
    shares = _apportion(spec, heavy, remaining, support, rng)
    total = sum(target.count for target in heavy)
    for target, (features, error) in zip(heavy, shares, strict=True):
        seen = with_main_features(target, spec, features, error + sums.noise.features)
        light.append(_decode(seen, support, effort.for_share(target.count / total), rng))
    return light


def _shell_targets(spec: Spec, sums: Sums) -> list[Target]:
    targets = []
    for level, shell in sums.shells.items():
        assert spec.shell_frequencies is not None
        frequencies = spec.shell_frequencies.scaled(1 / spec.shell_radius(level))
        frame = Frame.of(shell.moments.mean, shell.moments.covariance, frequencies)
        noise = shell.noise.features / shell.count**2
        features = [FeatureSet(frequencies, shell.mean_features, noise)]
        targets.append(Target(shell.count, frame, features, is_shell=True))
    return targets


def _apportion(
    spec: Spec, heavy: list[Target], features: Complexes, support: Support, rng: np.random.Generator
) -> list[tuple[Complexes, float]]:
    """Share the main features among layers by backfitting, with each share's error variance."""
    if len(heavy) == 1:
        return [(features, 0.0)]
    fitted = [np.zeros_like(features) for _ in heavy]
    for _ in range(3):
        for at, target in enumerate(heavy):
            share = features - sum(fitted) + fitted[at]
            seen = with_main_features(target, spec, share, 0.0)
            mixture = grow_mixture(seen, ROUGH.components, rng)
            points, prior = draw_points(mixture, target.frame, support, ROUGH.points, rng)
            fitted[at] = FourierOperator(spec.frequencies, points).mean(prior * target.count)
    residual = features - sum(fitted)
    error = float(np.mean(np.abs(residual) ** 2)) / 4
    return [(share + residual, error) for share in fitted]


def _components(target: Target, effort: Effort) -> int:
    size, rank = len(target.noise), max(1, target.frame.rank)
    # In few dimensions components are cheap, and features resolve many more of them. In many,
    # the components soon have far more parameters than there are features.
    wanted = min(effort.components * min(2.4, 0.8 + 3.2 / rank), max(54, 1060 / rank))
    return min(round(wanted * max(1, size / 2048) ** 0.4), 2 * target.count + 2, 4 + size // 8)


def _decode(
    target: Target, support: Support, effort: Effort, rng: np.random.Generator
) -> DecodedLayer:
    frame = target.frame
    components = _components(target, effort)
    pooled: Mixture | None = None
    for _ in range(effort.mixtures):
        mixture = grow_mixture(target, components, rng)
        if not mixture.factors.size and not frame.rest.size:
            rows = frame.mean + mixture.means @ frame.basis.T
            return DecodedLayer(
                target, _without_rounding(rows, support), mixture.weights * target.count, True
            )
        mixture = mixture.weighted(mixture.weights / effort.mixtures)
        pooled = mixture if pooled is None else pooled + mixture
    assert pooled is not None
    if effort.rows:  # They are calibrated once they have been moved to match the cross-tabs.
        count = min(effort.rows, max(FEWEST_ROWS, 10 * target.count))
        points, prior = draw_points(pooled, frame, support, count, rng, evenly=True)
        return DecodedLayer(target, points, prior * target.count, False)
    points, prior = draw_points(pooled, frame, support, effort.points, rng)
    return DecodedLayer(target, points, calibrate(target, points, prior) * target.count, False)


def _without_rounding(points: Floats, support: Support) -> Floats:
    """Remove the rounding from recovered rows, but never move one to where it was not."""
    for span in support.choices:
        points[:, span] = np.rint(points[:, span])
    snapped = support.snap(points)
    slack = 1e-3 * (1 + np.abs(points))
    # Rows that lie close together are recovered less sharply, and whole numbers show it.
    for column, at in zip(support.encoding.numbers, support.encoding.measured, strict=True):
        if column.integer and column.knee is None:
            slack[:, at] += 0.05 / column.scale
    return np.where(np.abs(snapped - points) < slack, snapped, points)


def diagnose(sketch: Sketch, layers: Sequence[DecodedLayer]) -> Verdict:
    """Say how well the layers reproduce the sketch, and whether the sketch pins the rows down."""
    spec, sums = sketch.spec, sketch.pooled
    features = sum(layer.features(spec) for layer in layers)
    feature_error = np.linalg.norm(features - sums.features) / np.linalg.norm(sums.features)

    moments = sums.usable_moments
    spread = np.sqrt(np.diag(moments.covariance))
    varying = spread > 1e-12 * np.abs(moments.mean)
    if spec.crosstabs:  # They judge the levels, of which a rare one has next to no spread.
        varying &= np.isin(np.arange(len(spread)), spec.encoding.measured)
    second = -moments.covariance[np.ix_(varying, varying)]
    for layer in layers:
        centred = layer.points[:, varying] - moments.mean[varying]
        second = second + (centred.T * (layer.weights / sums.count)) @ centred
    errors = np.abs(second) / np.outer(spread[varying], spread[varying])

    inexact = [layer for layer in layers if not layer.exact]
    useful = [_useful_features(layer) for layer in inexact]
    verdict = Verdict(
        feature_error=float(feature_error),
        moment_error=float(errors.max(initial=0)),
        useful_features=sum(
            count
            for count, layer in zip(useful, inexact, strict=True)
            if layer.target.count * len(sketch.parts) > 0.05 * sums.count
        ),
    )
    unseen = sum(
        layer.target.count
        for count, layer in zip(useful, inexact, strict=True)
        if count < len(layer.target.phase_variance) / 20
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
        worst = np.array(spec.encoding.names)[varying][errors.max(axis=1).argmax()]
        verdict = verdict.warning(
            f'The decoded points do not explain the spread of "{worst}", which points to far '
            "rows. Keep extremes on, put the column on a log scale, or mark its sentinels missing."
        )
    return verdict.warning(*noise_warnings(sketch))


def _useful_features(layer: DecodedLayer) -> int:
    variance = layer.target.phase_variance
    return int(
        np.count_nonzero(
            (variance > USEFUL_PHASE_VARIANCE[0]) & (variance < USEFUL_PHASE_VARIANCE[1])
        )
    )


def _narrow_columns(sketch: Sketch) -> list[str]:
    """Return the varying columns that move no feature's phase by much."""
    encoding, at = sketch.spec.encoding, sketch.spec.encoding.measured
    spread = np.sqrt(np.diag(sketch.pooled.usable_moments.covariance))[at]
    return [
        column.name
        for column, deviation in zip(encoding.numbers, spread, strict=True)
        if 0 < deviation < 0.08 and not column.aside
    ]


def noise_warnings(sketch: Sketch, *, grouped: bool = False) -> list[str]:
    """Warn if privacy noise is a large part of the sketch, of a column, or of a group in use."""
    sums, encoding = sketch.pooled, sketch.spec.encoding
    if not sums.noise:
        return []
    advice = "so this result may say little about the rows. Pool more rows, or use a larger epsilon"
    if _mostly_noise(sums):
        return [f"The sketch is mostly privacy noise, {advice}."]
    messages = list(sums.noise.clipping_warnings())
    moments = sums.usable_moments
    deviation = np.sqrt(np.diag(sums.noise.on_scatter(moments.mean)))
    hidden = (deviation > SPREAD_NOISE_LIMIT * np.diag(moments.scatter))[encoding.measured]
    if hidden.any():
        name = encoding.numbers[hidden.argmax()].name
        messages.append(f'The spread of "{name}" is mostly privacy noise, {advice}.')
    if grouped and (
        small := [label for label, part in sketch.parts.items() if _mostly_noise(part)]
    ):
        others = f" (as are {len(small) - 1} more)" if len(small) > 1 else ""
        messages.append(
            f'Group "{small[0]}" is mostly privacy noise{others}, and may have no rows at all. '
            "Leave that group out, or pool more rows."
        )
    return messages


def _mostly_noise(sums: Sums) -> bool:
    return bool(np.sqrt(sums.noise.features / len(sums.features)) > NOISE_LIMIT * sums.count)
