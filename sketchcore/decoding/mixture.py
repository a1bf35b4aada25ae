"""A Gaussian mixture in whitened coordinates, and how far it is from a sketch."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from sketchcore.arrays import Complexes, Flags, Floats, Integers
from sketchcore.decoding.lbfgs import minimise
from sketchcore.decoding.target import MIXTURE_WORTH, Target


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

    def take(self, chosen: Integers | Flags) -> Mixture:
        return Mixture(self.weights[chosen], self.means[chosen], self.factors[chosen])

    def weighted(self, weights: Floats) -> Mixture:
        return Mixture(weights, self.means, self.factors)


class SketchLoss:
    """The weighted squared error in a mixture's features and moments (Keriven et al., 2018)."""

    def __init__(self, target: Target, moment_weight: float = 0.3) -> None:
        rank = target.frame.rank
        self._upper = rows, columns = np.triu_indices(rank)
        self._omega = np.ascontiguousarray(target.omega.T, np.float32)
        # ωᵀΣω/2 is linear in Σ's upper triangle, so one product serves all components.
        halves = np.where(rows == columns, -0.5, -1.0)[:, None].astype(np.float32)
        self._quadratic = self._omega[rows] * self._omega[columns] * halves
        self._envelope = np.exp(-target.damping / 2)
        self.target = target.features
        self.emphasis = 1 / (target.variance + MIXTURE_WORTH * target.noise) / len(target.noise)
        self._moment_weight = (
            moment_weight / max(1, rank) / (1 + MIXTURE_WORTH * target.moment_noise)
        )
        self.noise_floor = float(2 * target.noise @ self.emphasis)

    def _waves(self, means: Floats, covariances: Floats) -> tuple[Floats, Floats]:
        phases = means.astype(np.float32) @ self._omega
        decay = covariances[:, *self._upper].astype(np.float32) @ self._quadratic
        # The floor keeps float32 out of the subnormal range, where it is very slow.
        np.exp(np.maximum(decay, -25, out=decay), out=decay)
        cosines, sines = np.cos(phases), np.sin(phases, out=phases)
        return np.multiply(cosines, decay, out=cosines), np.multiply(sines, decay, out=sines)

    def atoms(self, mixture: Mixture) -> Complexes:
        """Return each component's features, k x size."""
        cosines, sines = self._waves(mixture.means, mixture.covariances)
        return np.asarray(self._envelope * (cosines - 1j * sines))

    def __call__(self, mixture: Mixture) -> tuple[float, Floats, Floats, Floats]:
        """Return the misfit, and its gradients in the weights, means and covariances."""
        weights, means, covariances = mixture.weights, mixture.means, mixture.covariances
        cosines, sines = self._waves(means, covariances)
        narrow = weights.astype(np.float32)
        residual = self._envelope * (narrow @ cosines - 1j * (narrow @ sines)) - self.target
        value = float(self.emphasis @ (residual.real**2 + residual.imag**2))
        pull = 2 * self.emphasis * self._envelope * residual
        real, imaginary = pull.real.astype(np.float32), pull.imag.astype(np.float32)
        by_weight = (cosines @ real - sines @ imaginary).astype(np.float64)
        by_mean = -(sines @ (self._omega * real).T + cosines @ (self._omega * imaginary).T)
        cosines *= real
        cosines -= np.multiply(sines, imaginary, out=sines)
        by_covariance = np.zeros_like(covariances)
        by_covariance[:, *self._upper] = cosines @ self._quadratic.T / 2
        by_covariance += by_covariance.transpose(0, 2, 1)

        first = weights @ means
        second = np.tensordot(weights, covariances, 1) + (means.T * weights) @ means
        second -= np.eye(len(first))
        value += self._moment_weight * float(first @ first + (second**2).sum() / 2)
        first, second = 2 * self._moment_weight * first, self._moment_weight * second
        turned = means @ second
        by_weight += ((first + turned) * means).sum(axis=1) + np.tensordot(covariances, second, 2)
        by_mean = weights[:, None] * (by_mean + first + 2 * turned)
        return value, by_weight, by_mean, weights[:, None, None] * (by_covariance + second)


def refine(mixture: Mixture, misfit: SketchLoss, steps: int, axes: Floats | None = None) -> Mixture:
    """Lower the misfit. Given `axes`, each factor stays those columns, each times a number."""
    count, rank, inner = mixture.factors.shape
    # Steps suit each component's size and weight, so that one step length serves them all.
    pace = 1 / np.sqrt(mixture.weights + 0.02 / count)
    variances = (mixture.factors**2).sum(axis=(1, 2)) / rank
    strides = (pace * np.sqrt(variances + 1e-3))[:, None]
    logits = np.log(mixture.weights + 1e-30)

    def unpack(moves: Floats) -> Mixture:
        moves = moves.reshape(count, -1)
        weights = logits + 0.5 * pace * moves[:, 0]
        weights = np.exp(weights - weights.max())
        shifts, stretches = strides * moves[:, 1 : 1 + rank], strides * moves[:, 1 + rank :]
        changes = (
            stretches.reshape(count, rank, inner) if axes is None else axes * stretches[:, None]
        )
        return Mixture(weights / weights.sum(), mixture.means + shifts, mixture.factors + changes)

    def objective(moves: Floats) -> tuple[float, Floats]:
        moved = unpack(moves)
        value, by_weight, by_mean, by_covariance = misfit(moved)
        by_logit = 0.5 * pace * moved.weights * (by_weight - moved.weights @ by_weight)
        by_factor = 2 * by_covariance @ moved.factors
        by_stretch = (
            by_factor.reshape(count, -1) if axes is None else (by_factor * axes).sum(axis=1)
        )
        gradient = np.hstack([by_logit[:, None], strides * by_mean, strides * by_stretch])
        # The logarithm keeps gradients of one size as the misfit falls by orders of magnitude.
        return float(np.log(value + 1e-13)), (gradient.ravel() / (value + 1e-13)).astype(np.float32)

    free = 1 + rank + (rank * inner if axes is None else inner)
    return unpack(minimise(objective, np.zeros(count * free, np.float32), steps))
