"""Changes that the counts and moments show directly: missing values, groups, means and spreads."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
from scipy.special import ndtr

from sketchcore.arrays import Floats
from sketchcore.comparison.discrepancy import effect_size
from sketchcore.comparison.results import GroupChange, RateChange, Shift
from sketchcore.comparison.significance import Spectrum, adjusted, mean_p_values
from sketchcore.decoding import cached_on
from sketchcore.privacy import missing_count_variance
from sketchcore.sketching import Sketch

MAX_SHIFTS = 3
# The sketch has no fourth moments, so a spread or correlation must move by this many of a
# Gaussian table's standard errors, and by a visible amount, to be mentioned.
CLEAR_SCORE = 8.0
VISIBLE = 0.05


def of_groups(sketch: Sketch, groups: Sequence[str] | None) -> Sketch:
    """Narrow a sketch to any named groups, and forget its missing values, which have no group."""
    if not groups:
        return sketch
    chosen = sketch if set(groups) == set(sketch.groups) else sketch.select(groups)
    # The same object comes back each time, so that its coreset is decoded once.
    return cached_on(chosen, "complete", lambda: replace(chosen, skipped=0, missing={}))


def missing_changes(first: Sketch, second: Sketch, level: float) -> list[RateChange]:
    """Compare the rates of missing values, most changed first."""
    if not _share_groups(first, second):
        return []
    totals = first.count + first.skipped, second.count + second.skipped
    names, changes = sorted({*first.missing, *second.missing}), []
    for name in names:
        counts = first.missing.get(name, 0), second.missing.get(name, 0)
        shares = counts[0] / totals[0], counts[1] / totals[1]
        noise = _missing_noise(first, max(shares)) + _missing_noise(second, max(shares))
        p_value = adjusted(_rate_p_value(counts, totals, noise), len(names))
        changes.append(
            RateChange(name=name, shares=shares, p_value=p_value, changed=p_value < level)
        )
    return sorted(changes, key=lambda change: -abs(change.shares[1] - change.shares[0]))


def group_changes(first: Sketch, second: Sketch, level: float) -> list[GroupChange]:
    """Compare the groups' shares, most changed first, and the rows within each group."""
    names = sorted({*first.groups, *second.groups})
    if not names or not _share_groups(first, second):
        return []
    totals, changes = (first.count, second.count), []
    for name in names:
        ours, theirs = first.parts.get(name), second.parts.get(name)
        counts = ours.count if ours else 0, theirs.count if theirs else 0
        noise = _share_noise(first, name) + _share_noise(second, name)
        p_value = adjusted(
            _rate_p_value(counts, totals, noise), len(names) if len(names) > 2 else 1
        )
        effect, drift = None, False
        if ours and theirs and min(counts) > 1:
            effect = effect_size(ours, theirs)
            within = Spectrum.cautious(ours + theirs).p_value(ours, theirs)
            drift = adjusted(within, len(names)) < level
        changes.append(
            GroupChange(
                name=name,
                shares=(counts[0] / totals[0], counts[1] / totals[1]),
                p_value=p_value,
                changed=p_value < level,
                effect_size=effect,
                drift=drift,
            )
        )
    return sorted(changes, key=lambda change: -abs(change.shares[1] - change.shares[0]))


def _share_groups(first: Sketch, second: Sketch) -> bool:
    """Sides with no group in common were chosen by group, and skipped rows belong to none."""
    return not set(first.parts).isdisjoint(second.parts)


def _missing_noise(sketch: Sketch, share: float) -> float:
    """Return a generous variance for what privacy noise does to a rate of missing values."""
    if sketch.privacy is None:
        return 0.0
    noise, on_count = sketch.pooled.noise, missing_count_variance(sketch)
    return (on_count + noise.count * share**2) / (sketch.count + sketch.skipped) ** 2


def _share_noise(sketch: Sketch, name: str) -> float:
    """Return the variance that privacy noise gives a group's share."""
    share, every = sketch.groups.get(name, 0) / sketch.count, sketch.pooled.noise.count
    own = sketch.parts[name].noise.count if name in sketch.parts else every
    return (own * (1 - 2 * share) + every * share**2) / sketch.count**2


def _rate_p_value(counts: tuple[int, int], totals: tuple[int, int], noise: float = 0.0) -> float:
    """Use Fisher's exact test where counts are small, and else the normal approximation."""
    share = min(1.0, sum(counts) / sum(totals))
    if not noise and min(share, 1 - share) * min(totals) < 100 and sum(totals) < 10**6:
        from scipy.stats import hypergeom  # Slow to import, and the service starts without it.

        law = hypergeom(sum(totals), sum(counts), totals[0])
        return float(min(1.0, 2 * law.cdf(counts[0]), 2 * law.sf(counts[0] - 1)))
    inverse = 1 / totals[0] + 1 / totals[1]
    gap = max(0.0, abs(counts[0] / totals[0] - counts[1] / totals[1]) - inverse / 2)
    return float(2 * ndtr(-gap / math.sqrt(share * (1 - share) * inverse + noise))) if gap else 1.0


def largest_shifts(first: Sketch, second: Sketch, level: float) -> list[Shift]:
    """Return the means, standard deviations and correlations that moved most."""
    spec, sides = first.spec, (first.pooled, second.pooled)
    names, numbers = spec.coordinates, spec.encoding.measured
    covariances = np.array([side.usable_moments.covariance for side in sides])
    deviations = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2)) + 1e-12
    typical = np.sqrt((deviations**2).mean(axis=0))
    noise = sum(side.noise.second / side.count**2 for side in sides) / typical**4
    least = np.maximum(VISIBLE, CLEAR_SCORE * np.sqrt(1 / first.count + 1 / second.count + noise))
    found: list[tuple[float, Shift]] = []

    def note(
        statistic: str, sizes: Floats, values: Floats, places: Sequence[Sequence[int]]
    ) -> None:
        for at in np.argsort(-sizes)[: min(MAX_SHIFTS, np.count_nonzero(sizes))]:
            fields = {
                "coordinates": [names[place] for place in places[at]],
                "values": values[:, at],
            }
            found.append((sizes[at], Shift.model_validate({"statistic": statistic, **fields})))

    means = np.array([side.moments.mean for side in sides])
    sizes = np.abs(means[1] - means[0]) / typical * (mean_p_values(*sides) < level)
    note("mean", sizes, means * spec.scale + spec.centre, [(at,) for at in range(len(names))])
    sizes = np.abs(deviations[1] - deviations[0]) / typical
    values = (deviations - 1e-12) * spec.scale
    note("deviation", (sizes * (sizes > least))[numbers], values[:, numbers], [*zip(numbers)])
    if pairs := list(combinations(numbers.tolist(), 2)):
        rows, columns = np.array(pairs).T
        values = covariances[:, rows, columns] / (deviations[:, rows] * deviations[:, columns])
        sizes = np.abs(values[1] - values[0])
        note(
            "correlation", sizes * (sizes > np.maximum(least[rows], least[columns])), values, pairs
        )
    return [shift for _, shift in sorted(found, key=lambda item: -item[0])[:MAX_SHIFTS]]
