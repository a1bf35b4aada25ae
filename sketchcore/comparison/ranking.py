"""Each column's and each pair's share in a change.

Every coordinate is turned into ranks, and expanded in cosines, which are orthonormal for uniform
ranks. On ranks among both sides, the means of the cosines show a change in the column itself. On
each side's own ranks, their products show a change in the copula and nothing else.
"""

from __future__ import annotations

import math

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.comparison.contrast import Contrast
from sketchcore.comparison.discrepancy import mean_variances
from sketchcore.comparison.results import ColumnChange, PairChange

OWN_TERMS = 12
PAIR_TERMS = 4
MAX_PAIR_FUNCTIONS = 512
MAX_PAIRS = 20


def rank_columns(contrast: Contrast) -> tuple[list[ColumnChange], list[PairChange], Integers]:
    """Return the columns, the leading pairs, and the coordinates from most to least changed."""
    own, related = _own_changes(contrast), _pair_changes(contrast)
    names, spans = contrast.spec.columns, contrast.spec.encoding.spans
    starts = [spans[name].start for name in names]
    leading = np.argsort(-(own + related.sum(axis=1) / 2))
    own = np.add.reduceat(own, starts)
    related = np.add.reduceat(np.add.reduceat(related, starts), starts, axis=1)
    np.fill_diagonal(related, 0)
    total = (own.sum() + related.sum() / 2) or 1.0
    shares = (own + related.sum(axis=1) / 2) / total
    columns = [
        ColumnChange(column=names[at], share=shares[at], own=own[at] / total)
        for at in np.argsort(-shares)
    ]
    rows, others = np.triu_indices(len(names), 1)
    pairs = [
        PairChange(
            columns=(names[rows[at]], names[others[at]]),
            share=related[rows[at], others[at]] / total,
        )
        for at in np.argsort(-related[rows, others])[:MAX_PAIRS]
    ]
    return columns, pairs, leading


def _own_changes(contrast: Contrast) -> Floats:
    both, gained = contrast.weights.mean(axis=0), contrast.weights[1] - contrast.weights[0]
    gaps = np.array([gained @ _cosines(values, both, OWN_TERMS) for values in contrast.points.T])
    # The means are exact, so a shift too small for any decode still counts.
    first, second = contrast.sides
    variances = mean_variances(first) + mean_variances(second) + 1e-24
    shifts = (second.moments.mean - first.moments.mean) * np.sqrt(contrast.chance / variances)
    squares = _beyond_chance(np.column_stack([gaps, shifts.clip(-1, 1)]), contrast.chance)
    return np.asarray(np.maximum(squares[:, :-1].sum(axis=1), squares[:, -1]))


def _pair_changes(contrast: Contrast) -> Floats:
    width = contrast.points.shape[1]
    terms = int(np.clip(MAX_PAIR_FUNCTIONS // width, 1, PAIR_TERMS))
    products = []
    for weights in contrast.weights:
        cosines = np.hstack([_cosines(values, weights, terms) for values in contrast.points.T])
        products.append((cosines.T * weights) @ cosines)
    squares = _beyond_chance(products[1] - products[0], contrast.chance)
    related = squares.reshape(width, terms, width, terms).sum(axis=(1, 3))
    np.fill_diagonal(related, 0)
    return np.asarray(related)


def _cosines(values: Floats, weights: Floats, terms: int) -> Floats:
    """Return √2·cos(πk·rank) for k = 1 ... terms, averaged over the ranks that ties share."""
    _, places = np.unique(values.astype(np.float32), return_inverse=True)
    masses = np.bincount(places, weights)
    middles, k = np.cumsum(masses) - masses / 2, np.arange(1, terms + 1)
    cosines = np.cos(math.pi * np.outer(middles, k)) * np.sinc(np.outer(masses, k) / 2)
    return np.asarray(math.sqrt(2) * cosines[places])


def _beyond_chance(gaps: Floats, variance: float) -> Floats:
    """Return the squared gaps, fading out those that the largest of so many could reach anyway."""
    squares = gaps**2
    return np.asarray(squares * (squares / (squares + 2 * math.log(gaps.size) * variance)) ** 4)
