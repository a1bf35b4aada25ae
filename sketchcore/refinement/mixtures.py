"""A Gaussian mixture: each component's moments under its responsibilities, and a step of EM."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.refinement.method import BlockSums, Method, Step, fitted_option, packed, unpacked
from sketchcore.refinement.updates import COUNTS, Update
from sketchcore.sketching import Sketch
from sketchcore.tables import Block
from sketchcore.tasks import MixtureModel

# In nats a row, as in scikit-learn but ten times finer.
TOLERANCE = 1e-4
# A row with less responsibility than this is left out of a component's sums.
SLIGHT = 1e-10


class Components(Method[MixtureModel]):
    """Sums are about each component's own mean, in the model's units."""

    @cached_property
    def _means(self) -> Floats:
        return self.model.encoding.transform(self.model.means)

    @property
    def _is_full(self) -> bool:
        return self.model.covariances.ndim == 3

    @property
    def _squares(self) -> Floats:
        unit = self.model.unit
        return np.outer(unit, unit) if self._is_full else unit**2

    def sum_block(self, block: Block) -> BlockSums:
        points = np.ascontiguousarray(self.model.usable_points(block)[0])
        densities, shares = self.model.responsibilities(points)
        counts, first = np.zeros(len(shares)), np.zeros(self._means.shape)
        second = np.zeros(self.model.covariances.shape)
        for at, share in enumerate(shares):
            rows = np.flatnonzero(share > SLIGHT)
            roots, gaps = np.sqrt(share[rows]), points[rows]
            gaps -= self._means[at]
            gaps *= roots[:, None]
            counts[at], first[at] = roots @ roots, roots @ gaps
            second[at] = gaps.T @ gaps if self._is_full else np.einsum("ij,ij->j", gaps, gaps)
        second /= self._squares
        sums = {
            COUNTS: counts,
            "first": (first / self.model.unit).ravel(),
            "second": packed(second) if self._is_full else second.ravel(),
        }
        return BlockSums(-densities, sums)

    def parameters(self) -> Floats:
        parts = self.model.weights, self._means, self.model.covariances
        return np.concatenate([part.ravel() for part in parts])

    def at(self, parameters: Floats) -> MixtureModel:
        model = self.model
        weights, means, covariances = np.split(parameters, [model.k, model.k + model.means.size])
        return model.copy_with(
            weights=weights,
            means=model.encoding.restore(means.reshape(model.means.shape)),
            covariances=covariances.reshape(model.covariances.shape),
        )

    def step(self, sketch: Sketch, update: Update, damping: float) -> Step:
        model, counts, width = self.model, update.sums[COUNTS], len(self.model.unit)
        divisor = counts.clip(1e-300)[:, None]
        moves = update.sums["first"].reshape(-1, width) / divisor
        second = (update.sums["second"].reshape(model.k, -1) / divisor).ravel()
        old = model.covariances / self._squares
        if self._is_full:
            second = unpacked(second, width)
            scatter = second - moves[:, :, None] * moves[:, None]
            new = scatter + fitted_option(model, "regularization") * np.eye(width)
        else:
            second = second.reshape(-1, width)
            scatter = second - moves**2
            new = scatter + fitted_option(model, "regularization")
        # EM's bound: the likelihood rises by at least the rise in its expectation. With a
        # regularised covariance that may be negative, and such a component only moves.
        before, rises = _misfit(old, second), []
        for covariances in (old, new):
            rises.append(before - _misfit(covariances, scatter))
        is_reshaped = (rises[1] > rises[0]) & (counts > 1)
        new[~is_reshaped] = old[~is_reshaped]
        # A component with no sums, which may have been withheld, keeps its share.
        seen = counts > 0
        weights = model.weights / model.weights.sum()
        weights[seen] = (counts[seen] / counts.sum()).clip(1e-12) * weights[seen].sum()
        gains = np.where(is_reshaped, rises[1], rises[0]) + np.log(weights / model.weights)
        gain = float(counts @ gains) / update.count
        parts = weights, self._means + moves * model.unit, new * self._squares
        stepped = self.at(np.concatenate([part.ravel() for part in parts]))
        is_whole = counts.sum() > update.count * (1 - 1e-7)
        return Step(stepped, self.parameters(), gain, safe=is_whole, negligible=gain < TOLERANCE)


def _misfit(covariances: Floats, second: Floats) -> Floats:
    """Return each component's mean negative log density, less a constant, given second moments."""
    if covariances.ndim == 2:
        return np.asarray((np.log(covariances) + second / covariances).sum(axis=1) / 2)
    values, vectors = np.linalg.eigh(covariances)
    along = np.einsum("kij,kij->kj", vectors, second @ vectors)
    return _misfit(values.clip(1e-300), along)
