"""k-means: the count, sum and spread of the rows in small cells of each cluster, and a new search.

Whole clusters' sums would give one step of Lloyd's, which crawls, and stays in the local optimum
that the coreset led to. The cells' sums put the coreset right, so it can be searched again.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from itertools import cycle

import numpy as np
import scipy

from sketchcore.arrays import Floats, Integers
from sketchcore.decoding import Verdict, WeightedPoints
from sketchcore.refinement.method import (
    BlockSums,
    Coarse,
    Method,
    Step,
    Withheld,
    at_most,
    coreset_points,
)
from sketchcore.refinement.updates import COUNTS, Sums, Update, merge_cells
from sketchcore.sketching import Sketch, compiled
from sketchcore.tables import Block
from sketchcore.tasks import KMeansModel, improve_centres, nearest, search_centres, seed_centres

UPDATE_BYTES = 190_000
MOST_CELLS = 256
# The first steps search afresh. A distant optimum must promise this share more than the near one.
SEARCHING_PASSES, MARGIN = 2, 0.001
# A search runs on so many points, from STARTS / k new seedings.
SEARCH_POINTS, STARTS = 8000, 200
TOLERANCE = 1e-5


class Centres(Method[KMeansModel]):
    """Everything is in the model's units, about the first centre. Sums are about each row's own."""

    singles = ("sums", "squares")
    holds = "each cluster's counts and sums, in small cells,"

    @cached_property
    def _origin(self) -> Floats:
        return np.asarray(self.model.encoding.transform(self.model.landmarks)[0])

    @cached_property
    def _centres(self) -> Floats:
        return self._scaled(self.model.encoding.transform(self.model.landmarks))

    def _scaled(self, points: Floats) -> Floats:
        return (points - self._origin) / self.model.unit

    @cached_property
    def _grid(self) -> tuple[Floats, Integers]:
        """Each cluster's axes, scaled to one cell's width, and the cells along each axis.

        The axes lead to the nearest other centres, since that is where rows change hands.
        """
        centres = self._centres
        k, width = centres.shape
        # A coordinate that no centre departs from, such as an unused indicator, compresses away.
        live = max(1, int((np.ptp(centres, axis=0) > 1e-6).sum())) if k > 1 else width
        room, factors = min(MOST_CELLS, UPDATE_BYTES // (4 * (live + 2) * k) - 1), [1] * live
        for at in cycle(range(live)):
            if math.prod(factors) // factors[at] * (factors[at] + 1) > room:
                break
            factors[at] += 1
        sides = np.array([factor for factor in factors if factor > 1], np.int64)
        axes = np.zeros((k, len(sides), width))
        for centre, basis in zip(centres, axes, strict=True):
            # Rounding makes every machine break a tie alike.
            distances = np.linalg.norm(centres - centre, axis=1).astype(np.float32)
            near = np.argsort(distances, kind="stable")[1 : 2 * len(sides) + 1]
            found = 0
            for offset in (*(centres[near] - centre), *np.eye(width)):
                if found == len(sides):
                    break
                rest = offset - basis.T @ (basis @ offset)
                if rest @ rest > 0.01 * (offset @ offset):
                    basis[found], found = rest / np.linalg.norm(rest), found + 1
            basis *= sides[:, None] / (float(distances[near[:2]].sum()) / 2 or 4)
        return axes, sides

    @property
    def run(self) -> int:
        return int(self._grid[1].prod()) + 1

    def _sum(self, points: Floats, weights: Floats) -> tuple[Floats, Integers, Floats]:
        """Return each point's loss and cell, and each cell's weight, squares and sum."""
        labels, losses = nearest(points, self._centres)
        axes, sides = self._grid
        cells = np.empty(len(points), np.int64)
        sums = np.zeros((len(axes) * self.run, points.shape[1] + 2))
        points = np.ascontiguousarray(points)
        _add_to_cells(points, weights, labels, self._centres, axes, sides, cells, sums)
        return losses, cells, sums

    def sum_block(self, block: Block) -> BlockSums:
        points = self._scaled(self.model.usable_points(block)[0])
        losses, _, sums = self._sum(points, np.ones(len(points)))
        counts = sums[:, 0].astype(np.int64)
        sums[np.abs(sums) < 1e-12 * sums[:, :1]] = 0  # Rounding, which would not compress.
        return BlockSums(
            losses, {COUNTS: counts, "squares": sums[:, 1], "sums": sums[:, 2:].ravel()}
        )

    def count_parts(self, points: Floats, weights: Floats) -> Sums:
        return {"cells": self._sum(self._scaled(points), weights)[2][:, 0]}

    def reseeded(self, counts: Sums, floor: int) -> Coarse | None:
        """Put each thin centre just beside a large cluster's, which it then splits."""
        model, rows = self.model, counts["cells"].reshape(self.model.k, -1).sum(axis=1)
        thin, largest = np.flatnonzero(rows < floor), np.argsort(-rows, kind="stable")
        if not 0 < len(thin) < model.k / 2:
            return None
        centres, split, towards = model.centers.copy(), largest[: len(thin)], largest[len(thin)]
        centres[thin] = centres[split] + 0.05 * (centres[towards] - centres[split])
        model = model.copy_with(centers=centres, weights=None)
        return Coarse(model, {"centres": int(np.count_nonzero(rows[thin]))})

    def coarsened(self, counts: Sums, floor: int) -> Coarse:
        model, cells = self.model, counts["cells"].reshape(self.model.k, -1)
        rows = cells.sum(axis=1)
        kept = (rows >= floor) | (np.arange(model.k) == rows.argmax())
        if not kept.all():  # The other clusters' cells change with it.
            weights = rows[kept] / rows[kept].sum()
            model = model.copy_with(centers=model.centers[kept], weights=weights)
            return Coarse(model, {"centres": int((~kept).sum())})
        is_thin = cells < floor
        # Thin cells that are too few even together take the smallest other one with them.
        rest = (cells * is_thin).sum(axis=1)
        short = np.flatnonzero((rest > 0) & (rest < floor))
        is_thin[short, np.where(is_thin, np.inf, cells).argmin(axis=1)[short]] = True
        bits = np.packbits(is_thin).tobytes().hex()
        return Coarse(model, {}, Withheld(floor=floor, cells=bits))

    def shown(self, sums: Sums) -> Sums:
        if self.withheld is None:
            return sums
        bits = np.frombuffer(bytes.fromhex(self.withheld.cells), np.uint8)
        is_thin = np.unpackbits(bits, count=len(sums[COUNTS])).astype(bool)
        return merge_cells(sums, is_thin.reshape(-1, self.run))

    def is_possible(self, update: Update) -> bool:
        counts, squares = update.sums[COUNTS], update.sums["squares"].astype(np.float64)
        lengths = (update.sums["sums"].astype(np.float64).reshape(len(counts), -1) ** 2).sum(axis=1)
        return (
            at_most(counts.sum(), update.count)
            and at_most(lengths, counts * squares)
            and at_most(squares.sum(), update.risk.estimate * update.count)
        )

    def parameters(self) -> Floats:
        return self.model.encoding.transform(self.model.landmarks).ravel()

    def at(self, parameters: Floats) -> KMeansModel:
        encoding, centres = self.model.encoding, parameters.reshape(self._centres.shape)
        return self.model.copy_with(centers=encoding.lift(encoding.restore(centres)))

    def settled(self, sketch: Sketch, update: Update) -> KMeansModel:
        counts = update.sums[COUNTS].reshape(self.model.k, -1).sum(axis=1)
        return self.model.copy_with(weights=counts / counts.sum()) if counts.any() else self.model

    def step(self, sketch: Sketch, update: Update, damping: float) -> Step:
        old, counts = self._centres, update.sums[COUNTS].astype(np.float64)
        sums = update.sums["sums"].astype(np.float64).reshape(len(counts), -1)
        offsets, owners = (
            sums / counts.clip(1)[:, None],
            np.arange(len(old)).repeat(len(counts) // len(old)),
        )
        # The rest of a vector is as far from one centre as from another.
        varies = ~np.isin(np.arange(old.shape[1]), self.model.encoding.rests)
        means, rows = (old[owners] + offsets)[counts > 0] * varies, counts[counts > 0]
        loss = float(rows @ ((means - old[owners[counts > 0]]) ** 2).sum(axis=1)) / update.count

        def proved_gain(centres: Floats) -> float:
            """Each cell's rows can go together to one centre, and the nearest is no further."""
            return loss - float(rows @ nearest(means, centres)[1]) / update.count

        totals = counts.reshape(len(old), -1).sum(axis=1)
        plain = (
            old
            + sums.reshape(len(old), -1, old.shape[1]).sum(axis=1)
            * varies
            / totals.clip(1)[:, None]
        )
        new, gain, shares = plain, proved_gain(plain) if len(rows) else 0.0, totals
        if len(rows) >= len(old) > 1 and damping < 4:
            cloud = self._corrected(sketch, update, offsets, owners)
            cloud = replace(cloud, points=cloud.points * varies)
            found = self._searched(cloud, plain, update)
            (_, before), (labels, after) = (nearest(cloud.points, each) for each in (old, found))
            if (promised := float(cloud.shares @ (before - after))) > gain:
                new, gain, shares = found, promised, np.bincount(labels, cloud.weights, len(old))
        order = np.argsort(-shares, kind="stable")
        start, fallback, end = (
            (each[order] * self.model.unit + self._origin).ravel() for each in (old, plain, new)
        )
        model = self.at(end).copy_with(weights=shares[order] / (shares.sum() or 1))
        is_safe = counts.sum() == update.count and proved_gain(new) >= 0
        negligible = gain <= TOLERANCE * update.risk.estimate
        return Step(model, start, gain, is_safe, negligible, None if new is plain else fallback)

    def _corrected(
        self, sketch: Sketch, update: Update, offsets: Floats, owners: Integers
    ) -> WeightedPoints:
        """Return the coreset, moved to have each cell's true count, mean and spread."""
        points, weights = coreset_points(sketch, self.model)
        points, counts = self._scaled(points), update.sums[COUNTS].astype(np.float64)
        cells, size = self._sum(points, weights)[1], len(counts)
        if counts[self.run - 1 :: self.run].any():
            # A cluster's pooled thin cells lie where the coreset has more rows than were shown.
            masses = np.bincount(cells, weights, size)[cells]
            excess = weights * (1 - counts[cells] / masses.clip(1e-300)).clip(0)
            points, weights = np.vstack([points, points]), np.append(weights, excess)
            cells = np.append(cells, (cells // self.run + 1) * self.run - 1)
        members = scipy.sparse.csr_array(
            (weights, (cells, np.arange(len(cells)))), (size, len(cells))
        )
        masses = members.sum(axis=1).clip(1e-300)
        gaps = points - (members @ points / masses[:, None])[cells]
        spread = update.sums["squares"] / counts.clip(1) - (offsets**2).sum(axis=1)
        theirs = members @ (gaps**2).sum(axis=1) / masses
        stretch = np.sqrt(spread.clip(0) / theirs.clip(1e-30)).clip(0, 2)
        means, lacking = self._centres[owners] + offsets, masses < 1e-6
        factors = np.where(lacking, 0, counts / masses.clip(1e-6))
        points = np.vstack([means[cells] + stretch[cells, None] * gaps, means[lacking]])
        weights = np.append(weights * factors[cells], counts[lacking])
        cloud = WeightedPoints(
            points, weights, np.zeros(len(points), np.intp), [], False, Verdict()
        )
        return cloud.take(weights > 0)

    def _searched(self, cloud: WeightedPoints, start: Floats, update: Update) -> Floats:
        rng, k, mean = np.random.default_rng(update.step), len(start), cloud.shares @ cloud.points
        cloud = replace(cloud, points=cloud.points - mean)
        candidates = [improve_centres(cloud, start - mean)]
        if update.step < SEARCHING_PASSES:
            few = cloud.thinned(max(SEARCH_POINTS, 120 * k), rng)
            starts = [candidates[0]]
            starts += [
                seed_centres(few.points, few.weights, k, rng) for _ in range(min(12, STARTS // k))
            ]
            found = [improve_centres(few, each, rng) for each in starts if len(each) == k]
            found.sort(key=lambda each: float(cloud.shares @ nearest(cloud.points, each)[1]))
            candidates += [improve_centres(cloud, each) for each in found[:4]]
            candidates.append(search_centres(cloud, k, rng, starts=1))
        candidates = [each for each in candidates if len(each) == k]
        losses = np.full(len(candidates), np.inf)
        for at, each in enumerate(candidates):
            labels, distances = nearest(cloud.points, each)
            if np.bincount(labels, cloud.weights, k).min() >= self.floor:
                losses[at] = cloud.shares @ distances
        if np.isinf(losses).all():
            return start
        losses[0] *= 1 - MARGIN
        return np.asarray(candidates[int(losses.argmin())] + mean)


@compiled()
def _add_to_cells(
    points: Floats,
    weights: Floats,
    labels: Integers,
    centres: Floats,
    axes: Floats,
    sides: Integers,
    cells: Integers,
    sums: Floats,
) -> None:
    gap = np.empty(points.shape[1])
    for row in range(len(points)):
        label, square = labels[row], 0.0
        for at in range(len(gap)):
            gap[at] = points[row, at] - centres[label, at]
            square += gap[at] * gap[at]
        cell = 0
        for axis in range(len(sides)):
            # The small shift keeps a value that many rows share off the edge of a cell.
            along = sides[axis] / 2 + 1e-7
            for at in range(len(gap)):
                along += gap[at] * axes[label, axis, at]
            cell = cell * sides[axis] + (int(min(along, sides[axis] - 1.0)) if along > 0 else 0)
        cell += label * (len(sums) // len(centres))
        cells[row] = cell
        sums[cell, 0] += weights[row]
        sums[cell, 1] += weights[row] * square
        for at in range(len(gap)):
            sums[cell, at + 2] += weights[row] * gap[at]
