"""Fitting a Gaussian mixture, in whitened coordinates, to a sketch.

`grow_mixture` splits components until the sketch is reproduced. `pursue` is greedy matching pursuit
with replacement (CL-OMPR; Keriven et al., 2018). Both `refine` a mixture under one `SketchLoss`.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy

from sketchcore import sketching
from sketchcore.arrays import Complexes, Flags, Floats, Integers
from sketchcore.decoding.target import EQUIVALENT_ROWS, Target, core_target, with_main_features
from sketchcore.sketching import Sketch, Sums

GROWTH_STEPS = 35
GROWTH = 0.6
# How far the halves of a split component move, in its standard deviations.
SPLIT_OFFSET = 0.7
# The loss that float32 rounding alone leaves.
ROUNDING_LOSS = 1e-9
# Fewer rows than this, as in a tail shell, are often recovered, and always get the full attempt.
MANY_ROWS = 1000

CANDIDATES = 300
PURSUIT_STEPS = 30

Shape = Literal["dirac", "full", "diagonal"]


@dataclass(frozen=True, eq=False)
class Mixture:
    """Weights (k), means (k x rank) and factors F (k x rank x any), the covariances being F Fᵀ.

    Factors with no columns make the components Diracs.
    """

    weights: Floats
    means: Floats
    factors: Floats

    @classmethod
    def standard(cls, rank: int) -> Mixture:
        return cls(np.ones(1), np.zeros((1, rank)), np.eye(rank)[None])

    @classmethod
    def diracs(cls, weights: Floats, means: Floats) -> Mixture:
        return cls(weights / weights.sum(), means, np.empty((*means.shape, 0)))

    @property
    def covariances(self) -> Floats:
        return self.factors @ self.factors.transpose(0, 2, 1)

    def __len__(self) -> int:
        return len(self.weights)

    def __add__(self, other: Mixture) -> Mixture:
        """Return all the components of both, their weights unchanged."""
        return Mixture(
            np.concatenate([self.weights, other.weights]),
            np.concatenate([self.means, other.means]),
            np.concatenate([self.factors, other.factors]),
        )

    def across(self) -> tuple[Floats, Floats]:
        """Return the weights, and the *shapes*: each mean beside its factor, as rank x any x k.

        Both are in float32, with components of no weight added to fill whole vectors.
        """
        shapes = np.concatenate([self.means[..., None], self.factors], axis=2).transpose(1, 2, 0)
        lanes = len(self) + -len(self) % sketching.vectors.SINGLES
        weights, padded = np.zeros(lanes, "f4"), np.zeros((*shapes.shape[:2], lanes), "f4")
        weights[: len(self)], padded[..., : len(self)] = self.weights, shapes
        return weights, padded

    def take(self, chosen: Integers | Flags) -> Mixture:
        return Mixture(self.weights[chosen], self.means[chosen], self.factors[chosen])

    def weighted(self, weights: Floats) -> Mixture:
        return Mixture(weights, self.means, self.factors)


class SketchLoss:
    """The weighted squared error in a mixture's features and moments (Keriven et al., 2018)."""

    def __init__(self, target: Target, moment_weight: float = 0.3, cutoff: float = np.inf) -> None:
        """Features whose phases vary by much more than `cutoff` are left out."""
        from sketchcore.decoding.misfit import FeatureMisfit  # Numba is slow to import.

        self._omega, self._envelope = target.omega, np.exp(-target.damping / 2)
        self.target = target.features
        noisy = (target.variance + EQUIVALENT_ROWS * target.noise) * len(target.noise)
        self.feature_weights = np.exp(-target.phase_variance / cutoff) / noisy + 1e-30
        self._identity = np.eye(target.frame.rank, dtype=np.float32)
        self._moment_weight = float(
            moment_weight / max(1, target.frame.rank) / (1 + EQUIVALENT_ROWS * target.moment_noise)
        )
        self.noise_floor = float(2 * target.noise @ self.feature_weights)
        # About three times the loss that the kernel's integers leave with a single row.
        rounding = max(each.rounding for each in target.feature_sets)
        self.rounding = float(0.2 * rounding**2 * self.feature_weights.sum())
        self._misfits, start = [], 0
        for frequencies in (each.frequencies for each in target.feature_sets):
            own = slice(start, start := start + frequencies.size)
            base = frequencies.base @ (math.tau * target.frame.basis)
            aims = self.target[own], self.feature_weights[own], self._envelope[own]
            self._misfits.append(FeatureMisfit(base, frequencies.bands, *aims))

    def atoms(self, mixture: Mixture) -> Complexes:
        """Return each component's features, k x size."""
        omega = self._omega.astype(np.float32)
        phases = mixture.means.astype(np.float32) @ omega.T
        loadings = np.tensordot(mixture.factors.astype(np.float32), omega, (1, 1))
        heights = self._envelope * np.exp(np.einsum("kij,kij->kj", loadings, loadings) / -2.0)
        return np.asarray(heights * (np.cos(phases) - 1j * np.sin(phases)))

    def __call__(self, mixture: Mixture) -> float:
        return self.with_gradients(*mixture.across())[0]

    def with_gradients(self, weights: Floats, shapes: Floats) -> tuple[float, Floats, Floats]:
        """Return the loss, its gradient in the weights, and that in each shape over its weight."""
        flat, first = shapes.reshape(len(shapes), -1), shapes[:, 0] @ weights
        second = (shapes * weights).reshape(flat.shape) @ flat.T - self._identity
        value = self._moment_weight * float(first @ first + np.vdot(second, second) / 2)
        first *= 2 * self._moment_weight
        by_shape = (2 * self._moment_weight * second @ flat).reshape(shapes.shape)
        by_weight = np.einsum("aik,aik->k", by_shape, shapes) / 2 + first @ shapes[:, 0]
        by_shape[:, 0] += first[:, None]
        for misfit in self._misfits:
            error, in_weights, in_shapes = misfit(weights, shapes)
            value += error
            by_weight += in_weights
            by_shape += in_shapes
        return value, by_weight, by_shape


def refine(mixture: Mixture, loss: SketchLoss, steps: int, axes: Floats | None = None) -> Mixture:
    """Lower the loss. Given `axes`, each factor stays those columns, each times a number."""
    from sketchcore.decoding.lbfgs import minimise  # Numba is slow to import.

    (shares, start), (count, rank, inner) = mixture.across(), mixture.factors.shape
    # Steps suit each component's size and weight, so that one step length serves them all.
    step_scale = 1 / np.sqrt(shares + 0.02 / count)
    strides = step_scale * np.sqrt((start[:, 1:] ** 2).sum(axis=(0, 1)) / rank + 1e-3)
    lanes, logits = len(shares), np.log(mixture.weights + 1e-30)
    logit_strides = step_scale[:count] / 2

    def unpack(moves: Floats) -> tuple[Floats, Floats]:
        weights, raised = np.zeros(lanes, np.float32), logits + logit_strides * moves[:count]
        raised = np.exp(raised - raised.max())
        weights[:count] = raised / raised.sum()
        changes = moves[count:].reshape(-1, lanes) * strides
        if axes is not None:
            stretches = (axes[..., None] * changes[rank:]).astype(np.float32)
            changes = np.concatenate([changes[:rank, None], stretches], axis=1)
        return weights, start + changes.reshape(start.shape)

    def objective(moves: Floats) -> tuple[float, Floats]:
        weights, shapes = unpack(moves)
        value, by_weight, by_shape = loss.with_gradients(weights, shapes)
        if axes is not None:
            by_shape = np.vstack([by_shape[:, 0], np.einsum("aik,ai->ik", by_shape[:, 1:], axes)])
        # The logarithm keeps gradients of one size as the loss falls by orders of magnitude.
        pulls = weights / (value + 1e-13)
        by_logit = logit_strides * (pulls * (by_weight - weights @ by_weight))[:count]
        gradient = np.concatenate([by_logit, (by_shape * (pulls * strides)).ravel()], dtype="f4")
        return math.log(value + 1e-13), gradient

    free = rank + (rank * inner if axes is None else inner)
    weights, shapes = unpack(minimise(objective, np.zeros(count + free * lanes, "f4"), steps))
    weights, shapes = weights[:count].astype(float), shapes.transpose(2, 0, 1)[:count].astype(float)
    return Mixture(weights / weights.sum(), shapes[..., 0], shapes[..., 1:])


def grow_mixture(target: Target, components: int, rng: np.random.Generator) -> Mixture:
    """Start from the one Gaussian with the target's moments, then split and refit in turn."""
    mixture = Mixture.standard(target.frame.rank)
    if not target.frame.rank:
        return Mixture.diracs(mixture.weights, mixture.means)
    loss = SketchLoss(target)
    # Once the loss is down to the noise, more components would only model the noise.
    while len(mixture) < components and loss(mixture) > loss.noise_floor:
        more = min(components - len(mixture), max(1, round(GROWTH * len(mixture))))
        mixture = refine(_split(mixture, more, target.frame.basis, rng), loss, GROWTH_STEPS)
        if diracs := _as_diracs(mixture, loss, target.count):
            return diracs
    return mixture if loss.noise_floor else refine(mixture, loss, 2 * GROWTH_STEPS)


def _split(mixture: Mixture, more: int, basis: Floats, rng: np.random.Generator) -> Mixture:
    """Halve the heaviest, widest components along long axes, keeping their moments."""
    metrics = mixture.factors.transpose(0, 2, 1) @ (basis.T @ basis) @ mixture.factors
    order = np.argsort(-mixture.weights * np.sqrt(np.trace(metrics, axis1=1, axis2=2)))
    chosen, metrics = mixture.take(order[:more]), metrics[order[:more]]
    # A random start makes independent fits differ wherever the sketch leaves them free to.
    axes = rng.standard_normal((more, metrics.shape[1], 1))
    for _ in range(2):
        axes = metrics @ axes
        axes /= np.linalg.norm(axes, axis=1, keepdims=True) + 1e-300
    along = chosen.factors @ axes
    factors = chosen.factors - (1 - np.sqrt(1 - SPLIT_OFFSET**2)) * along @ axes.transpose(0, 2, 1)
    left, right = (
        Mixture(chosen.weights / 2, chosen.means + side * SPLIT_OFFSET * along[..., 0], factors)
        for side in (-1, 1)
    )
    return mixture.take(order[more:]) + left + right


def _as_diracs(mixture: Mixture, loss: SketchLoss, count: int) -> Mixture | None:
    """Return the distinct rows themselves, if a few points reproduce the sketch exactly."""
    within = mixture.weights @ (mixture.factors**2).sum(axis=(1, 2)) / mixture.means.shape[1]
    if within > 0.01 or loss.noise_floor:
        return None
    if count > MANY_ROWS:
        # Points that fit far worse than the Gaussians did stand for tight clusters, not for rows.
        probe = refine(_distinct(mixture, count), loss, GROWTH_STEPS // 2)
        if loss(probe) > 10 * loss(mixture) + 1e3 * ROUNDING_LOSS + loss.rounding:
            return None
    for _ in range(3):
        mixture = refine(_distinct(mixture, count), loss, 2 * GROWTH_STEPS)
    allowed = ROUNDING_LOSS + loss.rounding * (mixture.weights @ mixture.weights)
    return mixture if loss(mixture) < allowed else None


def _distinct(mixture: Mixture, count: int) -> Mixture:
    """Return Diracs at the means, joining close ones and dropping any much lighter than a row."""
    labels = np.zeros(1, int)
    if len(mixture) > 1:
        tree = scipy.cluster.hierarchy.linkage(mixture.means, "single")
        labels = scipy.cluster.hierarchy.fcluster(tree, 0.05, "distance") - 1
    shares = np.eye(labels.max() + 1)[labels].T * mixture.weights
    shares = shares[shares.sum(axis=1) > min(0.3 / count + 1e-5, shares.max() / 2)]
    weights = shares.sum(axis=1)
    return Mixture.diracs(weights, shares @ mixture.means / weights[:, None])


def pursue(
    sketch: Sketch, count: int, shape: Shape, rng: np.random.Generator, cutoff: float = np.inf
) -> Mixture:
    """Fit `count` atoms by matching pursuit, and return them in the modelled units.

    Features whose phases vary by much more than `cutoff` are left out: Diracs cannot match them.
    """
    spec, sums = sketch.spec, sketch.pooled
    whole = core_target(spec, Sums(sums.moments, sums.features, noise=sums.noise))
    assert whole is not None
    target, frame = with_main_features(whole, spec, sums.features, sums.noise.features), whole.frame
    # Diracs lack the spread within clusters, so they must not be held to the exact moments.
    loss = SketchLoss(target, moment_weight=0.3 if shape == "full" else 0.0, cutoff=cutoff)
    spread = np.linalg.norm(frame.basis, axis=1)
    axes = frame.whitener.T * spread if shape == "diagonal" else None
    start = np.eye(frame.rank) if axes is None else axes
    if shape == "dirac":
        start = np.empty((frame.rank, 0))

    mixture = Mixture(np.ones(1), np.zeros((1, frame.rank)), start[None])
    for _ in range(2 * count - 1 if frame.rank else 0):
        mixture = mixture + _best_atom(mixture, loss, 0.4 * start, rng)
        weights = _weights(mixture, loss)
        mixture = mixture.weighted(weights).take(np.argsort(-weights)[:count])
        mixture = refine(
            mixture.weighted(mixture.weights / mixture.weights.sum()), loss, PURSUIT_STEPS, axes
        )
    if frame.rank:
        mixture = refine(mixture, loss, 5 * PURSUIT_STEPS, axes)
    rest = np.broadcast_to(frame.rest, (len(mixture), *frame.rest.shape))
    return Mixture(
        mixture.weights,
        (frame.mean + mixture.means @ frame.basis.T) * spec.encoding.scale + spec.encoding.centre,
        np.concatenate([frame.basis @ mixture.factors, rest], axis=2)
        * spec.encoding.scale[:, None],
    )


def _best_atom(
    mixture: Mixture, loss: SketchLoss, factor: Floats, rng: np.random.Generator
) -> Mixture:
    """Return the candidate that best matches what the mixture leaves unexplained."""
    residual = loss.target - mixture.weights @ loss.atoms(mixture)
    means = rng.standard_normal((CANDIDATES, len(factor)))
    candidates = Mixture(np.ones(CANDIDATES), means, np.tile(factor, (CANDIDATES, 1, 1)))
    match = (loss.atoms(candidates).conj() @ (loss.feature_weights * residual)).real
    return candidates.take(np.array([match.argmax()]))


def _weights(mixture: Mixture, loss: SketchLoss) -> Floats:
    root = np.sqrt(loss.feature_weights)
    atoms = np.ascontiguousarray(loss.atoms(mixture) * root).view(np.float64)
    wanted = (loss.target * root).view(np.float64)
    weights = scipy.optimize.nnls(atoms.T, wanted, maxiter=50 * len(mixture))[0]
    return np.asarray(weights + 1e-3 / len(mixture))
