"""One group's rows as layers that are decoded apart: its tail shells, and the core inside them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sketchcore.arrays import Complexes, Floats
from sketchcore.decoding.calibration import calibrate
from sketchcore.decoding.fourier import FourierOperator
from sketchcore.decoding.growth import grow_mixture
from sketchcore.decoding.mixture import Mixture
from sketchcore.decoding.sampling import Support, draw_points
from sketchcore.decoding.target import Frame, Target, View
from sketchcore.sketching import Moments, Spec, Sums

# A shell with more of the rows than this shows in the main features too, and is fitted to both.
HEAVY_SHARE = 0.1


@dataclass(frozen=True)
class Effort:
    """How much work a decode gets: independent mixtures, components in each, and points in all."""

    mixtures: int
    components: int
    points: int

    def for_share(self, share: float) -> Effort:
        """Return the effort for a share of the rows. Small shares get more than their part."""
        components = max(min(12, self.components), round(self.components * share**0.85))
        return Effort(self.mixtures, components, max(600, round(self.points * share**0.85)))


ROUGH = Effort(mixtures=1, components=24, points=6000)
TAIL = Effort(mixtures=1, components=20, points=800)


@dataclass(frozen=True, eq=False)
class Layer:
    """Decoded rows: standardised points, with weights that sum to the target's count."""

    target: Target
    points: Floats
    weights: Floats
    exact: bool  # The points are the distinct rows themselves.

    def features(self, spec: Spec) -> Complexes:
        return FourierOperator(spec.frequencies, self.points).mean(self.weights)


def decode_group(spec: Spec, sums: Sums, effort: Effort, rng: np.random.Generator) -> list[Layer]:
    extent = sums.extent
    if extent is None and sums.shells:  # Plain rows merged with private ones were not clipped.
        extent = spec.encoding.bounds.copy()
        extent[:, spec.encoding.measured] = [[-np.inf], [np.inf]]
    support = Support.of(spec.encoding, extent)
    light, heavy, remaining = [], [], sums.features
    for target in _shell_targets(spec, sums):
        if target.count > HEAVY_SHARE * sums.count:
            heavy.append(target)
        else:
            light.append(_decode(target, support, TAIL, rng))
            remaining = remaining - light[-1].features(spec)
    if core := core_target(spec, sums):
        heavy.append(core)
    if not heavy:
        return light
    shown = _apportion(spec, heavy, remaining, support, rng)
    total = sum(target.count for target in heavy)
    for target, (features, error) in zip(heavy, shown, strict=True):
        seen = with_main_view(target, spec, features, error + sums.noise.features)
        light.append(_decode(seen, support, effort.for_share(target.count / total), rng))
    return light


def _shell_targets(spec: Spec, sums: Sums) -> list[Target]:
    targets = []
    for level, shell in sums.shells.items():
        assert spec.shell_frequencies is not None
        frequencies = spec.shell_frequencies.scaled(1 / spec.shell_radius(level))
        frame = Frame.of(shell.moments.mean, shell.moments.covariance, frequencies)
        targets.append(Target(shell.count, frame, [View(frequencies, shell.mean_features)]))
    return targets


def core_target(spec: Spec, sums: Sums) -> Target | None:
    """Return the rows in no shell, as yet with no view."""
    core: Moments = sums.usable_moments
    for shell in sums.shells.values():
        if shell.count == core.count:
            return None
        core = core - shell.moments
    # Subtraction leaves rounding in proportion to what was taken out.
    rounding = 1e-14 * np.diag(sums.moments.scatter) / core.count * bool(sums.shells)
    varying = np.diag(core.covariance) > rounding
    frame = Frame.of(core.mean, core.covariance * np.outer(varying, varying), spec.frequencies)
    shares = sums.noise.shares(len(core.mean))
    spread = float((shares @ frame.whitener**2).sum()) / max(1, frame.rank)
    return Target(core.count, frame, [], sums.noise.second * (spread / core.count) ** 2)


def with_main_view(target: Target, spec: Spec, features: Complexes, noise: float) -> Target:
    """Add the main features, given as sums over the target's rows with this noise variance."""
    view = View(spec.frequencies, features / target.count, noise / target.count**2)
    return replace(target, views=[*target.views, view])


def _apportion(
    spec: Spec, heavy: list[Target], features: Complexes, support: Support, rng: np.random.Generator
) -> list[tuple[Complexes, float]]:
    """Share the main features among layers by backfitting, with each share's error variance."""
    if len(heavy) == 1:
        return [(features, 0.0)]
    fitted = [np.zeros_like(features) for _ in heavy]
    for _ in range(3):
        for at, target in enumerate(heavy):
            own = features - sum(fitted) + fitted[at]
            seen = with_main_view(target, spec, own, 0.0)
            mixture = grow_mixture(seen, ROUGH.components, rng)
            points, prior = draw_points(mixture, target.frame, support, ROUGH.points, rng)
            fitted[at] = FourierOperator(spec.frequencies, points).mean(prior * target.count)
    residual = features - sum(fitted)
    error = float(np.mean(np.abs(residual) ** 2)) / 4
    return [(own + residual, error) for own in fitted]


def _components(target: Target, effort: Effort) -> int:
    size, rank = len(target.noise), max(1, target.frame.rank)
    # In few dimensions components are cheap, and features resolve many more of them. In many,
    # the components soon have far more parameters than there are features.
    wanted = min(effort.components * min(2.4, 0.8 + 3.2 / rank), max(54, 1060 / rank))
    return min(round(wanted * max(1, size / 2048) ** 0.4), 2 * target.count + 2, 4 + size // 8)


def _decode(target: Target, support: Support, effort: Effort, rng: np.random.Generator) -> Layer:
    frame = target.frame
    components = _components(target, effort)
    pooled: Mixture | None = None
    for _ in range(effort.mixtures):
        mixture = grow_mixture(target, components, rng)
        if not mixture.factors.size and not frame.rest.size:
            rows = frame.mean + mixture.means @ frame.basis.T
            return Layer(target, _tidy(rows, support), mixture.weights * target.count, True)
        mixture = mixture.weighted(mixture.weights / effort.mixtures)
        pooled = mixture if pooled is None else pooled + mixture
    assert pooled is not None
    points, prior = draw_points(pooled, frame, support, effort.points, rng)
    return Layer(target, points, calibrate(target, points, prior) * target.count, False)


def _tidy(points: Floats, support: Support) -> Floats:
    """Remove the rounding from recovered rows, but never move one to where it was not."""
    for span in support.choices:
        points[:, span] = np.rint(points[:, span])
    snapped = support.snap(points)
    return np.where(np.abs(snapped - points) < 1e-3 * (1 + np.abs(points)), snapped, points)
