"""The moments of a release: rows on a grid of whole numbers, within bounds that it can widen.

A number with no declared bounds has several, each wider than the last, and a grid in each with the
same number of steps. Rows are summed on all of them. Noisy counts of the values beyond each then
choose the one that is released, and whichever it is, the sensitivity is the same.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.sketching import Clipping, Moments, Noise, ReleasedSum, Spec

# The length of the longest row on the grid.
GRID = 2**15
# What a row adds to the counts of values beyond the bounds, if only one of its values is.
TAIL_UNIT = 2**10
STRETCHES = (1, 2, 4, 8, 32, 256)
# A wide table gets fewer stretches, so that they add at most this many coordinates to its sums.
MOST_ADDED = 512
# Widening by chance would drown a column's moments, so it takes this many deviations.
SURE = 5.0


class Grids:
    """The count, Σu and Σuuᵀ under each choice of bounds. A choice is a grid for each number."""

    def __init__(self, spec: Spec) -> None:
        self.encoding = encoding = spec.encoding
        self.first = Clipping.first(encoding, spec.binning)
        self._at, reach = encoding.measured, self.first.reach
        self._is_open = np.array([column.bounds is None for column in encoding.numbers], bool)
        count = min(len(STRETCHES), 1 + MOST_ADDED // len(self._at)) if self._is_open.any() else 1
        self._stretches = np.where(self._is_open, np.array(STRETCHES[:count])[:, None], 1)
        # Steps in proportion to √reach minimise the summed variance of the noise on the moments.
        length = self._per_column(reach).sum() or 1
        self.limits: Floats = np.maximum(1, np.floor(GRID * np.sqrt(reach / length)))
        self._steps = reach / self.limits
        # Where each grid of each number lies among the summed coordinates.
        added = len(reach) + np.arange(self._stretches[1:].size).reshape(count - 1, len(self._at))
        self._places = np.vstack([self._at, added])
        wider = np.multiply.outer([-1, 1], self._stretches * reach[self._at])
        # 2 x grids x numbers, in standardised units.
        self._ends = np.where(self._stretches > 1, wider, self.first.box[:, None, self._at])

    @property
    def summed_width(self) -> int:
        """The coordinates, and then the numbers again for each wider grid."""
        return len(self.limits) + self._stretches[1:].size

    def released(self) -> list[ReleasedSum]:
        width, step = len(self._steps), float(self._steps.max())
        squared_length = int(self._per_column(self.limits**2).sum())
        return [
            ReleasedSum("count", 1, 1, share=0.03),
            ReleasedSum("first", width, squared_length, share=0.07, unit=step),
            ReleasedSum("second", width**2, squared_length**2, share=0.25, unit=step**2),
        ]

    def released_tails(self, share: float) -> ReleasedSum:
        # `Noise.tails` is for a number's counts added up, which is what a release keeps.
        unit = len(self._stretches) ** 0.5 / TAIL_UNIT
        return ReleasedSum("tails", self._stretches.size, TAIL_UNIT**2, share, unit)

    def tails(self, points: Floats) -> Integers:
        """Count, as grids x numbers, the values for which that grid is the widest too narrow.

        A row with k such values adds 1/√k for each. `points` is coordinates x rows.
        """
        values, (low, high) = points[self._at], self._ends[..., None]
        # A missing value is at the centre, which the first bounds of a skewed column may not hold.
        outside = ((values < low) | (values > high)) & (values != 0)
        weights = np.floor(TAIL_UNIT / np.sqrt(outside[0].sum(axis=0).clip(1)))
        beyond = outside @ weights
        return np.asarray(-np.diff(beyond, axis=0, append=0), np.int64).ravel()

    def sums(self, points: Floats) -> list[Integers]:
        """Return the count and the sums, on all the grids at once."""
        values, (low, high) = points[self._at], self._ends[..., None]
        stretched = np.where(values == 0, 0, values.clip(low, high)) / self._stretches[..., None]
        points = np.concatenate([points, *stretched[1:]])
        points[self._at] = stretched[0]
        own = np.append(np.arange(len(self.limits)), np.tile(self._at, len(stretched) - 1))
        steps, limits = np.where(self._steps > 0, self._steps, 1)[own, None], self.limits[own, None]
        # Clipping once more, on the grid, makes the limits hold whatever was rounded before.
        grid = np.rint(points / steps).clip(-limits, limits)
        sums = [grid.shape[1]], grid.sum(axis=1), (grid @ grid.T).ravel()
        return [np.array(each, np.int64) for each in sums]

    def within_widest(self, points: Floats) -> Floats:
        points, values = points.copy(), points[self._at]
        points[self._at] = np.where(values == 0, 0, values.clip(*self._ends[:, -1, :, None]))
        return points

    def choose(self, noisy_tails: Integers, noise: Noise) -> Integers:
        """Return, for each number, the narrowest grid that surely leaves out no crowd of values."""
        least = SURE * TAIL_UNIT * (noise.tails / len(self._stretches)) ** 0.5
        return self._holding(noisy_tails > least)

    def _holding(self, flagged: Flags) -> Integers:
        """Return the narrowest grids that hold the flagged tails, or else the widest."""
        crowded = flagged.reshape(self._stretches.shape)
        needed = (crowded * np.arange(1, len(crowded) + 1)[:, None]).max(axis=0, initial=0)
        return np.asarray(needed.clip(max=len(crowded) - 1) * self._is_open)

    def chosen(self, choice: Integers, first: Integers, second: Integers) -> list[Integers]:
        """Return the sums on the chosen grids."""
        at, width = np.arange(len(self.limits)), self.summed_width
        at[self._at] = self._places[choice, np.arange(len(choice))]
        return [first[at], second.reshape(width, width)[np.ix_(at, at)].ravel()]

    def clipping(self, choice: Integers, noisy_tails: Integers) -> Clipping:
        numbers = np.arange(len(choice))
        is_beyond = np.arange(len(self._stretches))[:, None] >= choice
        beyond = (noisy_tails.reshape(is_beyond.shape) * is_beyond).sum(axis=0) / TAIL_UNIT
        bounds = np.where(
            choice > 0, self._bounds(self._ends[:, choice, numbers]), self.first.bounds
        )
        gain = self._stretches[choice, numbers].astype(np.float64) ** 2
        return replace(self.first, bounds=bounds, gain=gain, beyond=beyond)

    def is_swayed(self, first: Integers, tails: Integers, noise: Noise) -> Flags:
        """Flag the numbers whose exact sum the chosen grid has cut by more than its noise."""
        assert noise.clipping is not None
        totals = first[self._places] * self._stretches * self._steps[self._at]
        numbers = np.arange(len(self._at))
        choice = (self._stretches**2 == noise.clipping.gain).argmax(axis=0)
        lost = np.abs(totals[self._holding(tails > 0), numbers] - totals[choice, numbers])
        is_cut = lost > np.sqrt(noise.on_first(len(self.limits)))[self._at]
        return np.asarray(self._is_open & (is_cut | (tails.reshape(totals.shape)[-1] > 0)))

    def _bounds(self, ends: Floats) -> Floats:
        """Return the numbers' standardised ends in the table's units."""
        encoding, points = self.encoding, np.zeros((2, len(self.limits)))
        points[:, self._at] = ends
        with np.errstate(over="ignore"):
            restored = encoding.restore(points * encoding.scale + encoding.centre)
        return restored[:, self._at].clip(-1e150, 1e150)

    def moments(self, count: int, sums: Mapping[str, Integers], noise: Noise) -> Moments:
        assert noise.clipping is not None
        steps = self._steps.copy()
        steps[self._at] *= np.sqrt(noise.clipping.gain)
        mean = sums["first"] * steps / count
        second = sums["second"].reshape(len(steps), -1) * np.outer(steps, steps)
        return Moments(count, mean, (second + second.T) / 2 - count * np.outer(mean, mean))

    def _per_column(self, values: Floats) -> Floats:
        """Take each column's largest value: a row is non-zero in only one of its coordinates."""
        return np.array([values[span].max() for span in self.encoding.spans.values()])
