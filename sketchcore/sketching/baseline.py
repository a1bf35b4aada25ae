"""A rough additive fit of a numeric target on the pilot, and the pairs that explain the rest.

A cell's sum of the target mostly repeats what its best predictors do in that cell, which no table
holds. Its sum of the residual says what is new. The fit is a whole number for each fine bin, so the
sums stay exact, and a fit that is wrong for later rows makes them less telling but no less true.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.sketching.bins import MAX_BASELINE, MAX_SCORE, Binning, CrossTabLayout

FITTED_ROWS = 20_000
CANDIDATES = 24
KNOTS = (0.25, 0.5, 0.75, 0.95)
MOST_LEVELS = 16
# No term rests on fewer pilot rows than this, so the spec quotes none of them.
TERM_ROWS = 30
RIDGE = 10
# A column stays if the residual's variance would grow by this share without it, beyond chance.
LEAST_GAIN = 0.01
# A score's steps in a standard deviation of the residual, and at most in one of the target.
RESIDUAL_STEPS, MOST_STEPS = 6, 64


def middles(binning: Binning, at: int) -> Floats:
    """Return the standardised middle of each fine bin of a number, and 0 for "missing"."""
    column, (low, high) = binning.columns[at], binning.limits(at)
    values = np.where(np.isinf(low), high, np.where(np.isinf(high), low, low / 2 + high / 2))
    return np.append((column.transform(values) - column.centre) / column.scale, 0).clip(-1e6, 1e6)


def as_scores(steps: Floats) -> tuple[int, ...]:
    return tuple(np.rint(steps).clip(-MAX_SCORE, MAX_SCORE).astype(int).tolist())


def with_baseline(binning: Binning, codes: Integers) -> CrossTabLayout:
    """Return the layout with a baseline, if some columns predict its target in these fine bins."""
    layout, target = binning.layout, binning.layout.target
    if target is None or target not in binning.numbers or len(codes) == 1:
        return layout
    codes, of_bin = codes[:, :: 1 + codes.shape[1] // FITTED_ROWS], middles(binning, target)
    truth = of_bin[codes[target]] - of_bin[codes[target]].mean()
    if not truth.std() > 1e-9:
        return layout
    others = [at for at in range(len(codes)) if at != target]
    others.sort(key=lambda at: -_explained(codes[at], truth))
    terms = {at: _terms(binning, at, codes[at]) for at in sorted(others[:CANDIDATES])}
    owners = np.repeat(list(terms), [each.shape[1] for each in terms.values()])
    design = np.hstack([each[codes[at]] for at, each in terms.items()])
    coefficients, variance = _selected_fit(design, truth, owners)
    if not coefficients.any():
        return layout
    steps = RESIDUAL_STEPS / max(variance**0.5, truth.std() * RESIDUAL_STEPS / MOST_STEPS)
    fits = {at: each @ coefficients[owners == at] for at, each in terms.items()}
    return layout.copy_with(
        scores=(as_scores(steps * of_bin),),
        baseline=tuple((at, as_scores(steps * fit)) for at, fit in fits.items() if fit.any()),
    )


def _terms(binning: Binning, at: int, codes: Integers) -> Floats:
    """Return fine bins x centred terms: a broken line and "missing", or the commonest levels."""
    counts = np.bincount(codes, minlength=len(binning.coarse[at]))
    bins = np.arange(len(counts))[:, None]
    if at in binning.numbers:
        values, is_missing = middles(binning, at)[:, None], bins == bins[-1]
        knots = np.unique(np.quantile(values[codes], KNOTS))
        terms = np.hstack([is_missing, values, (values - knots).clip(0) * ~is_missing])
    else:
        terms = np.asarray(bins == np.argsort(-counts, kind="stable")[:MOST_LEVELS], np.float64)
    terms = terms[:, counts @ (terms != 0) >= TERM_ROWS]
    return np.asarray(terms - counts @ terms / len(codes))


def _selected_fit(design: Floats, truth: Floats, owners: Integers) -> tuple[Floats, float]:
    """Return a ridge fit by backward elimination of columns, and its residual's variance.

    Forward selection would miss two columns of which only the difference matters.
    """
    gram, sums, rows = design.T @ design, design.T @ truth, len(truth)
    gram += np.diag(RIDGE + 1e-9 * np.diag(gram))
    kept, coefficients = np.arange(len(owners)), np.zeros(len(owners))
    while len(kept):
        inverse = np.linalg.inv(gram[np.ix_(kept, kept)])
        fit = inverse @ sums[kept]
        variance = max(float(truth @ truth - fit @ sums[kept]) / rows, 0)
        columns = [owners[kept] == at for at in np.unique(owners[kept])]
        margins = [
            fit[own] @ np.linalg.solve(inverse[np.ix_(own, own)], fit[own])
            - variance * (LEAST_GAIN * rows + 3 * own.sum())
            for own in columns
        ]
        if min(margins) > 0 and len(columns) <= MAX_BASELINE:
            coefficients[kept] = fit
            return coefficients, variance
        kept = kept[~columns[np.argmin(margins)]]
    return coefficients, float(truth.var())


def interactions(
    binning: Binning, fine: Integers, coarse: Integers, pairs: Sequence[tuple[int, int]]
) -> dict[tuple[int, int], float]:
    """Return the share of the first score's variance that each pair adds to its two columns'."""
    if not len(binning.scores) or not np.ptp(scores := binning.scores_of(fine)[0]):
        return {}
    scores = scores - scores.mean()
    alone = [_explained(each, scores) for each in coarse]
    return {
        (a, b): max(
            0, _explained(coarse[a] * binning.sides[b] + coarse[b], scores) - alone[a] - alone[b]
        )
        for a, b in pairs
        if binning.layout.target not in (a, b)
    }


def _explained(cells: Integers, centred: Floats) -> float:
    """Return the share of some values' variance that lies between cells, less that of chance."""
    counts, sums = np.bincount(cells), np.bincount(cells, centred)
    between = sums**2 @ (1 / np.maximum(counts, 1)) / (centred @ centred)
    return float(between - np.count_nonzero(counts) / len(cells))
