"""The checks of how two columns relate."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.comparison import Snapshot, against, effective_rows, percent, usually
from sketchcore.monitoring.limits import (
    ARCSINE,
    BOTH,
    DOWN,
    LINEAR,
    UP,
    Finding,
    Measure,
    Rule,
    Subject,
)
from sketchcore.monitoring.references import Reference

CORRELATION = Rule("correlation", BOTH, LINEAR, tolerance=0.2, min_effect=0.45, ends=(-1, 1))
ASSOCIATION = Rule("association", BOTH, LINEAR, tolerance=0.2, min_effect=0.45)
DEPENDENCE = Rule("dependence", DOWN, LINEAR, tolerance=0.3, min_effect=0.35)
ORDER = Rule("order", UP, ARCSINE, tolerance=0.02, min_effect=0.4)

RELATION = Rule(
    "relation", BOTH, LINEAR, tolerance=0.5, min_effect=0.5, least_deviations=4.5,
    ends=(-math.inf, math.inf),
)  # fmt: skip

# The checks that regress one number on the others cover at most this many.
MAX_NUMBERS = 64
# A correlation rests on the rows that differ from the commonest value, and needs this many.
VARYING_ROWS = 10
RIDGE = 0.01


class PairChecks:
    """The pairs among some columns, in every snapshot."""

    def __init__(self, snapshots: Sequence[Snapshot], columns: Sequence[int]) -> None:
        self.snapshots, self.columns = snapshots, set(columns)
        self.binning = binning = snapshots[0].binning
        self.pairs = [
            at for at, pair in enumerate(binning.layout.pairs) if self.columns.issuperset(pair)
        ]
        nothing = np.zeros(binning.cells, np.int8)
        self.cells = [
            nothing if each.sums is None or each.sums.crosstabs is None else each.sums.crosstabs
            for each in snapshots
        ]
        self.noise = np.array([each.noise.pairs for each in snapshots])
        self.rows = np.array([each.sketch.count or np.nan for each in snapshots])

    def own_measures(self) -> Iterator[Measure]:
        """Yield the measures that a window has whatever its reference, for every snapshot."""
        binning = self.binning
        correlations: dict[Subject, Floats] = {}
        associations: dict[Subject, Floats] = {}
        for at in self.pairs:
            first, second = binning.layout.pairs[at]
            span, shape = slice(*binning.pair_starts[at : at + 2]), binning.sides[[first, second]]
            tables = np.array([cells[span] for cells in self.cells], np.float64)
            tables = tables.reshape(-1, *shape)[:, :-1, :-1]
            are_numbers = first in binning.numbers, second in binning.numbers
            subject = binning.names[first], binning.names[second]
            if all(are_numbers):
                correlations[subject] = _rank_correlation(tables, self.noise)
            else:
                tables = tables.swapaxes(1, 2) if are_numbers[0] else tables
                associations[subject] = _association(tables, self.noise, ranked=any(are_numbers))
        if correlations:
            yield _strength(CORRELATION, correlations, "rank correlation")
        if associations:
            yield _strength(ASSOCIATION, associations, "strength of association")
        yield from self._orders()

    def _orders(self) -> Iterator[Measure]:
        binning = self.binning
        chosen = [at for at, o in enumerate(binning.layout.orders) if self.columns.issuperset(o)]
        if not chosen:
            return
        orders = [binning.layout.orders[at] for at in chosen]
        subjects = [(binning.names[a], binning.names[b]) for a, b in orders]
        rows = self.rows[:, None]
        shares = np.array([binning.exceptions(cells)[chosen] for cells in self.cells]) / rows

        def explain(found: Finding) -> str:
            first, second = subjects[found.subject]
            return (
                f"`{first}` is above `{second}` in {percent(found.value)} of rows, "
                f"{usually(found.usual)}"
            )

        noise = np.broadcast_to(np.sqrt(self.noise)[:, None] / rows, shares.shape)
        yield Measure(ORDER, subjects, shares.clip(0, 1), noise, explain, 1 / rows)


class RelationCheck:
    """Each number's mean, against what a regression on the others expects of it.

    The regression is fitted to the reference's rows. A season moves related columns together, and
    leaves this alone. The unit is the deviation of a row about the regression.
    """

    def __init__(self, snapshots: Sequence[Snapshot], columns: Sequence[int]) -> None:
        encoding, numbers = snapshots[0].spec.encoding, snapshots[0].binning.numbers
        places = [numbers.index(at) for at in columns if at in numbers][:MAX_NUMBERS]
        self.columns, at = [encoding.numbers[k] for k in places], encoding.measured[places]
        self.means = np.array([each.modelled[1][places] for each in snapshots])
        self.means = (self.means - encoding.centre[at]) / encoding.scale[at]
        self.counts = np.array([each.modelled[0][places] for each in snapshots])
        self.noise = np.array([each.noise_on_means[places] for each in snapshots])
        self.product_noise = np.array([np.diag(s.noise_on_covariance)[places] for s in snapshots])
        # Sums of products, with the constant 1 last.
        self.products = np.zeros((len(snapshots), len(at) + 1, len(at) + 1))
        for products, each in zip(self.products, snapshots, strict=True):
            if each.sums:
                moments = each.sums.usable_moments
                mean = np.append(moments.mean[at], 1)
                products += moments.count * np.outer(mean, mean)
                products[:-1, :-1] += moments.scatter[np.ix_(at, at)]

    def own_measures(self) -> Iterator[Measure]:
        """Yield each number's multiple correlation with the others, in every snapshot."""
        width, rows = len(self.columns), self.products[:, -1, -1:]
        if width < 2:
            return
        means = self.products[:, -1, :-1] / rows
        covariance = (
            self.products[:, :-1, :-1] / rows[..., None] - means[..., None] * means[:, None]
        )
        variances = np.diagonal(covariance, axis1=1, axis2=2)
        spreads = np.sqrt(np.where(variances > 1e-12 * (1 + means**2), variances, np.nan))
        correlation = np.nan_to_num(covariance / spreads[..., None] / spreads[:, None]).clip(-1, 1)
        correlation[:, range(width), range(width)] = 1 + RIDGE
        unexplained = 1 / np.diagonal(np.linalg.inv(correlation), axis1=1, axis2=2) - RIDGE
        freedom = np.where(rows > 2 * width + VARYING_ROWS, rows - width, np.nan)
        values = np.sqrt((1 - unexplained * (rows - 1) / freedom).clip(0, 1))
        values[np.isnan(spreads)] = np.nan
        noise = self.product_noise / spreads**4

        def explain(found: Finding) -> str:
            return (
                f"`{self.columns[found.subject].name}`: multiple correlation with the other "
                f"numbers {_coefficient(found.value)}, {usually(found.usual, _coefficient)}"
            )

        deviation = np.sqrt(math.sqrt(width) * (1 / rows + 2 * noise))
        subjects = [(column.name, None) for column in self.columns]
        yield Measure(DEPENDENCE, subjects, values, deviation, explain)

    def measures(self, reference: Reference) -> Iterator[Measure]:
        if len(self.columns) < 2:
            return
        own = self.products[reference.members]
        sums = own.sum(axis=0) - np.concatenate([own, 0 * own[:1]])
        if not np.isfinite(sums).all() or sums[:, -1, -1].min() < 10 * len(self.columns):
            return
        sums = sums / sums[:, -1:, -1:]
        centre = sums[:, -1, :-1]
        covariance = sums[:, :-1, :-1] - centre[..., None] * centre[:, None]
        # The ridge keeps columns that determine each other from magnifying any rounding.
        ridge = RIDGE * np.diagonal(covariance, axis1=1, axis2=2).clip(0) + 1e-6 * (1 + centre**2)
        precision = np.linalg.inv(covariance + ridge[..., None] * np.eye(len(self.columns)))
        fit = np.arange(len(reference.rows)).clip(max=reference.size)
        units = np.sqrt(np.diagonal(precision, axis1=1, axis2=2))
        weights = (precision / units[..., None])[fit]
        means, rows = self.means[reference.rows], self.counts[reference.rows]
        values = (weights @ (means - centre[fit])[..., None])[..., 0]

        def explain(found: Finding) -> str:
            column, mean = self.columns[found.subject], means[found[:2]]
            expected = mean - (found.value - np.array(found.usual)[::-1]) / units[-1, found.subject]
            mean, *ends = column.restore(np.append(mean, expected) * column.scale + column.centre)
            told = against(mean, sorted(ends)).replace("usually", "where the other columns imply")
            return f"`{column.name}`: {'typical value' if column.knee else 'mean'} {told}"

        # A window's own gaps in its columns break the regression, so they count as noise.
        absent = 1 / rows - 1 / self.products[reference.rows, -1:, -1]
        noise = self.noise[reference.rows] + absent.clip(0)
        # One row of a rare flag moves its mean by a step, however steady the reference was.
        steps = np.array([(each.integer and not each.knee) / each.scale for each in self.columns])
        noise += (steps / rows) ** 2
        deviation = np.sqrt(2 / rows + (weights**2 @ noise[..., None])[..., 0])
        subjects = [(column.name, None) for column in self.columns]
        spreads = np.sqrt(np.diag(covariance[-1]).clip(0))
        rule = replace(
            RELATION, tolerance=np.maximum(RELATION.tolerance, 0.3 * spreads * units[-1])
        )
        yield Measure(rule, subjects, values, deviation, explain)


def _coefficient(value: float) -> str:
    return f"{round(value, 2) + 0.0:.2f}"


def _both(subject: Subject) -> str:
    return f"`{subject[0]}` and `{subject[1]}`"


def _strength(rule: Rule, figures: dict[Subject, Floats], what: str) -> Measure:
    subjects = list(figures)

    def explain(found: Finding) -> str:
        both, usual = _both(subjects[found.subject]), usually(found.usual, _coefficient)
        return f"{both}: {what} {_coefficient(found.value)}, {usual}"

    values, deviations = np.array(list(figures.values())).transpose(1, 2, 0)
    return Measure(rule, subjects, values.clip(*rule.ends), deviations, explain)


def _ranks(counts: Floats) -> tuple[Floats, Floats]:
    """Return each bin's standardised mid-rank, and the rows outside the fullest bin."""
    counts = counts.clip(0)
    total = counts.sum(axis=1, keepdims=True)
    ranks = np.cumsum(counts, axis=1) - counts / 2 - total / 2
    varying = total[:, 0] - counts.max(axis=1)
    variance = (counts * ranks**2).sum(axis=1, keepdims=True) / np.maximum(total, 1)
    scale = np.where(varying[:, None] >= VARYING_ROWS, np.sqrt(variance), np.nan)
    return ranks / scale, varying


def _rank_correlation(tables: Floats, noise: Floats) -> Floats:
    """Return Spearman's coefficient in each table, and its deviation."""
    (across, _), (down, _) = _ranks(tables.sum(axis=2)), _ranks(tables.sum(axis=1))
    rows = np.maximum(tables.sum(axis=(1, 2)), 1)
    products = (across[:, None] @ tables @ down[..., None])[:, 0, 0]
    # Two rare values that go together make the products, and so the variance, large.
    squares = (across[:, None] ** 2 @ tables @ down[..., None] ** 2)[:, 0, 0]
    # Noise moves the table's total as well as its products.
    blur = noise * ((across**2).sum(axis=1) * (down**2).sum(axis=1) + tables[0].size)
    return np.array([products / rows, np.sqrt(np.maximum(squares, rows) + blur) / rows])


def _association(tables: Floats, noise: Floats, *, ranked: bool) -> Floats:
    """Return how well the level tells the other column, from 0 to 1, and its deviation.

    For a number that is the correlation ratio of its ranks. For a category it is the root of
    Goodman and Kruskal's tau. What chance alone gives is taken off both.
    """
    levels, others = tables.sum(axis=2), tables.sum(axis=1)
    rows, width = np.maximum(levels.sum(axis=1), 2), tables.shape[2]
    is_used = levels > 4 * np.sqrt(noise * width)[:, None]
    weights = is_used / np.maximum(levels, 1)
    ranks, varying = _ranks(others)
    if ranked:
        between = ((tables @ ranks[..., None])[..., 0] ** 2 * weights).sum(axis=1)
        blur, whole = noise * (ranks**2).sum(axis=1), rows
    else:
        shares = others / rows[:, None]
        gaps = tables - levels[..., None] * shares[:, None]
        between = ((gaps**2).sum(axis=2) * weights).sum(axis=1)
        blur, whole = noise * width, rows * (1 - (shares**2).sum(axis=1))
    used = is_used.sum(axis=1)
    is_known = (varying >= VARYING_ROWS) & (rows - levels.max(axis=1) >= VARYING_ROWS)
    whole = np.where(is_known & (rows > 2 * used) & (used > 1), whole, np.nan)
    of_noise = blur * weights.sum(axis=1) / whole
    chance = (used - 1) / (rows - 1) + of_noise
    strength = np.sqrt(((between / whole - chance) / (1 - chance).clip(0.1)).clip(0, 1))
    inverse = 1 / effective_rows(rows, tables[0].size, noise)
    return np.array([strength, np.sqrt(inverse * (1 + np.sqrt(used) / 3) + of_noise)])
