"""A search for centres that can regroup whole clumps, on which Lloyd's steps stick.

The points are first joined into a few hundred cells, so that a far clump is one heavy cell. A trial
moves one centre onto a cell (Fränti, 2018), and then moves cells between clusters for as long as
the loss falls (Hartigan, 1975). Unlike Lloyd's rule, that allows for how far a cell pulls a centre.
"""

from __future__ import annotations

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching import LEAN, compiled, inner

MAX_TRIALS = 600
# The trials share this many products in each sweep over the cells.
PRODUCTS = 20_000_000
MAX_SWEEPS = 30


def swap_centres(cells: Floats, masses: Floats, start: Floats, rng: np.random.Generator) -> Floats:
    """Return the best centres for weighted cells that a run of trials reaches from `start`."""
    trials = min(MAX_TRIALS, PRODUCTS // (len(start) * cells.size))
    best = np.array(start, order="C")
    if trials < len(start):  # They could not try each centre once.
        return best
    cells, labels = np.ascontiguousarray(cells), np.zeros(len(cells), np.int64)
    losses = np.array([np.inf])  # Of the best centres, summed up to each cell.
    for trial, (moved, place) in enumerate(rng.random((trials, 2)).tolist()):
        centres, found = best.copy(), np.empty(len(cells))
        if trial:
            centres[int(moved * len(best))] = cells[losses[:-1].searchsorted(place * losses[-1])]
        _settle(cells, masses, centres, labels, np.zeros(len(best)), found)
        if found[-1] < losses[-1]:
            best, losses = centres, found
    return best


@inner
def _squared_distance(cells: Floats, cell: int, centres: Floats, centre: int) -> float:
    square = 0.0
    for j in range(cells.shape[1]):
        square += (cells[cell, j] - centres[centre, j]) ** 2
    return square


@inner
def _add(cell: Floats, mass: float, centres: Floats, totals: Floats, centre: int) -> None:
    """Add a mass, which may be negative, to a cluster, and keep its centre at its mean."""
    totals[centre] += mass
    for j in range(len(cell)):
        centres[centre, j] += (cell[j] - centres[centre, j]) * mass / totals[centre]


@compiled("contract", "reassoc", **LEAN)
def _settle(
    cells: Floats, masses: Floats, centres: Floats, labels: Integers, totals: Floats, losses: Floats
) -> None:
    """Give each cell to its nearest centre, and then move cells while that lowers the loss."""
    for cell in range(len(cells)):
        closest = np.inf
        for centre in range(len(centres)):
            square = _squared_distance(cells, cell, centres, centre)
            if square < closest:
                closest, labels[cell] = square, centre
    for cell in range(len(cells)):
        _add(cells[cell], masses[cell], centres, totals, labels[cell])
    for _ in range(MAX_SWEEPS):
        moved = False
        for cell in range(len(cells)):
            home, mass = labels[cell], masses[cell]
            if totals[home] - mass <= 1e-9 * mass:
                continue
            saving = _squared_distance(cells, cell, centres, home) * (1 - 1e-9)
            saving *= totals[home] / (totals[home] - mass)
            for centre in range(len(centres)):
                cost = _squared_distance(cells, cell, centres, centre) * totals[centre]
                if centre != home and cost < saving * (totals[centre] + mass):
                    saving, labels[cell] = cost / (totals[centre] + mass), centre
            if labels[cell] != home:
                _add(cells[cell], -mass, centres, totals, home)
                _add(cells[cell], mass, centres, totals, labels[cell])
                moved = True
        if not moved:
            break
    loss = 0.0
    for cell in range(len(cells)):
        loss += masses[cell] * _squared_distance(cells, cell, centres, labels[cell])
        losses[cell] = loss
