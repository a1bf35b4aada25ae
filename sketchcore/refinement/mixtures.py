"""A Gaussian mixture: each component's moments under its responsibilities, and a step of EM."""

from __future__ import annotations

from functools import cached_property
from typing import cast

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.decoding import Verdict, WeightedPoints
from sketchcore.errors import Option, TaskError
from sketchcore.refinement.levels import is_thin
from sketchcore.refinement.method import (
    BlockSums,
    Coarse,
    Method,
    Step,
    Withheld,
    at_most,
    coreset_points,
    packed,
    unpacked,
)
from sketchcore.refinement.updates import COUNTS, Sums, Update
from sketchcore.sketching import Sketch
from sketchcore.tables import Block
from sketchcore.tasks import MixtureModel, MixtureOptions, regroup_mixture

# In nats a row, as in scikit-learn but ten times finer.
TOLERANCE = 1e-4
# A row with less responsibility than this is left out of a component's sums.
SLIGHT = 1e-10
# The first step looks for a better optimum, which must promise this many nats more. It does so
# while components x coordinates² is small enough to take seconds.
TRIES, MARGIN, MOST_SEARCHED = 24, 0.01, 40_000


class Components(Method[MixtureModel]):
    """Sums are about each component's own mean, in the model's units."""

    holds = "each component's moments"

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

    def count_parts(self, points: Floats, weights: Floats) -> Sums:
        return {
            "components": self.model.responsibilities(np.ascontiguousarray(points))[1] @ weights
        }

    def coarsened(self, counts: Sums, floor: int) -> Coarse:
        model, rows = self.model, counts["components"]
        for at in np.flatnonzero(is_thin(counts["levels"], floor) & self._is_full):
            raise TaskError(
                f'"{model.encoding.names[at]}" has under {floor:,} rows in the pool, which a full '
                "covariance would show. Leave its column out, or decode with ",
                Option("covariance", "diagonal"),
                ".",
            )
        kept = (rows >= floor) | (np.arange(model.k) == rows.argmax())
        if kept.all():
            return Coarse(model, {}, Withheld(floor=floor))
        parts = {name: getattr(model, name)[kept] for name in ("means", "covariances")}
        model = model.copy_with(weights=model.weights[kept] / model.weights[kept].sum(), **parts)
        return Coarse(model, {"components": int((~kept).sum())}, Withheld(floor=floor))

    def is_possible(self, update: Update) -> bool:
        counts, second = update.sums[COUNTS], update.sums["second"]
        if self._is_full:
            second = np.diagonal(unpacked(second, len(self.model.unit)), axis1=1, axis2=2).ravel()
        bounds = counts.repeat(len(self.model.unit)) * second
        return at_most(counts.sum(), update.count) and at_most(update.sums["first"] ** 2, bounds)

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
            new = scatter + model.option("regularization") * np.eye(width)
        else:
            second = second.reshape(-1, width)
            scatter = second - moves**2
            new = scatter + model.option("regularization")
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
        plain = Step(stepped, self.parameters(), gain, safe=is_whole, negligible=gain < TOLERANCE)
        if update.step or not is_whole or model.k == 1 or model.k * width**2 > MOST_SEARCHED:
            return plain
        return self._searched(sketch, update, plain, moves, scatter)

    def _searched(
        self, sketch: Sketch, update: Update, plain: Step, moves: Floats, scatter: Floats
    ) -> Step:
        """Search again, on a coreset whose components have been given their true moments."""
        model, rng = self.model, np.random.default_rng(0)
        points, weights = coreset_points(sketch, model)
        owners = (model.responsibilities(points)[1].cumsum(axis=0) < rng.random(len(points))).sum(
            axis=0
        )
        points, weights = (points - self._means[0]) / model.unit, weights.copy()
        means = (self._means - self._means[0]) / model.unit + moves
        options = MixtureOptions(
            k=model.k,
            covariance="full" if self._is_full else "diagonal",
            regularization=model.option("regularization"),
        )
        ridge = options.regularization * np.eye(len(model.unit)) / 10
        for at, count in enumerate(update.sums[COUNTS]):
            own = np.flatnonzero(owners == at)
            if not weights[own].sum() > 1e-9:
                continue
            shares = weights[own] / weights[own].sum()
            gaps = points[own] - shares @ points[own]
            theirs, true = (gaps.T * shares) @ gaps, scatter[at]
            if not self._is_full:
                theirs, true = np.diag(np.diag(theirs)), np.diag(true)
            points[own] = means[at] + gaps @ _transport(theirs + ridge, true + ridge)
            weights[own] = shares * count
        cloud = WeightedPoints(
            points, weights, np.zeros(len(points), np.intp), [], False, Verdict()
        )
        near = Components(cast(MixtureModel, plain.model))
        start = near.model.weights, means, near.model.covariances / self._squares
        score, (shares, means, covariances) = regroup_mixture(cloud, start, options, TRIES, rng)
        densities = near.model.responsibilities(points * model.unit + self._means[0])[0]
        further = score - np.log(model.unit).sum() - float(cloud.shares @ densities)
        if further < MARGIN or shares.min() * update.count < self.floor:
            return plain
        order = np.argsort(-shares, kind="stable")
        parts = shares.clip(1e-12), means * model.unit + self._means[0], covariances * self._squares
        found = self.at(np.concatenate([part[order].ravel() for part in parts]))
        return Step(found, plain.start, plain.gain + further / 2, fallback=near.parameters())


def _transport(source: Floats, target: Floats) -> Floats:
    """Return the linear map that moves points least in taking one covariance to another."""

    def power(matrix: Floats, exponent: float) -> Floats:
        values, vectors = np.linalg.eigh(matrix)
        return np.asarray((vectors * values.clip(1e-30) ** exponent) @ vectors.T)

    root, inverse_root = power(source, 0.5), power(source, -0.5)
    return inverse_root @ power(root @ target @ root, 0.5) @ inverse_root


def _misfit(covariances: Floats, second: Floats) -> Floats:
    """Return each component's mean negative log density, less a constant, given second moments."""
    if covariances.ndim == 2:
        return np.asarray((np.log(covariances) + second / covariances).sum(axis=1) / 2)
    values, vectors = np.linalg.eigh(covariances)
    along = np.einsum("kij,kij->kj", vectors, second @ vectors)
    return _misfit(values.clip(1e-300), along)
