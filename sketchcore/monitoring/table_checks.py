"""The checks of a window as a whole: its volume, its groups' shares and the joint effect size."""

from __future__ import annotations

import math
import operator
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import cast

import numpy as np
from cachetools import LRUCache

from sketchcore.arrays import Floats
from sketchcore.comparison import (
    NullLaw,
    Snapshot,
    Stack,
    Variances,
    effect_size,
    percent,
    usually,
    without_cells,
)
from sketchcore.monitoring.limits import (
    ARCSINE,
    BOTH,
    UP,
    Finding,
    Measure,
    Rule,
    logarithm,
    power,
)
from sketchcore.monitoring.references import Reference
from sketchcore.sketching import Sums

VOLUME = Rule("volume", BOTH, logarithm(1), min_effect=math.log(2.5), ends=(0, math.inf))
GROUP_SHARE = Rule("group_share", BOTH, ARCSINE, tolerance=0.02, min_effect=0.4)
# A squared effect is about a scaled chi-squared variable, whose cube root is close to normal
# (Wilson & Hilferty, 1931).
JOINT = Rule("joint", UP, power(2 / 3), has_memory=False)

# Months differ in length by a tenth, so no smaller change in volume matters.
VOLUME_TOLERANCE = 0.15
_TOTALS_KEPT = 128


def volume(snapshots: Sequence[Snapshot], reference: Reference) -> Measure:
    rows = np.array([[float(snapshots[at].rows)] for at in reference.rows])
    noise = np.array([[snapshots[at].noise.count] for at in reference.rows])
    usual = float(np.median(rows[: reference.size]))

    def explain(found: Finding) -> str:
        counts = usually(found.usual, lambda end: f"{end:,.0f}")
        return f"{found.value:,.0f} row{'s' * (found.value != 1)}, {counts}"

    rule = replace(VOLUME, tolerance=VOLUME_TOLERANCE * usual)
    return Measure(rule, [(None, None)], rows, np.sqrt(usual + noise) + 1, explain)


def group_shares(snapshots: Sequence[Snapshot]) -> Iterator[Measure]:
    by, labels = snapshots[0].spec.by, sorted({k for s in snapshots for k in s.sketch.parts})
    if by is None or len(labels) < 2:
        return
    groups = [each.sketch.groups for each in snapshots]
    rows = np.array([[each.sketch.count or np.nan] for each in snapshots])
    shares = np.array([[counts.get(label, 0) for label in labels] for counts in groups]) / rows
    noise = np.sqrt([[each.noise.count] * len(labels) for each in snapshots]) / rows

    def explain(found: Finding) -> str:
        label = labels[found.subject]
        return f'`{by}`: {percent(found.value)} of rows are "{label}", {usually(found.usual)}'

    yield Measure(GROUP_SHARE, [(by, label) for label in labels], shares, noise, explain, 1 / rows)


class JointCheck:
    """The relative MMD of all columns together, with its p-value."""

    def __init__(self, snapshots: Sequence[Snapshot]) -> None:
        self._spec = snapshots[0].spec
        self._sums = [
            without_cells(each.sums) if each.sums and each.sums.count > 1 else None
            for each in snapshots
        ]
        # Only the null law needs the shells.
        self._plain = [sums and replace(sums, shells={}) for sums in self._sums]
        self._null: NullLaw | None = None
        self._totals: LRUCache[tuple[int, ...], Sums] = LRUCache(_TOTALS_KEPT)
        self._features = np.zeros((len(snapshots), 2 * self._spec.size))
        self._figures = np.zeros((len(snapshots), 3))
        for at, sums in enumerate(self._sums):
            if sums:
                self._features[at].view(complex)[:] = sums.features
                self._figures[at] = sums.count, sums.noise.features, sums.noise.count

    def _against(self, reference: Reference) -> Floats:
        return reference.against(self._figures[reference.members, 0] > 0)

    def sides(
        self, reference: Reference, rows: Iterable[int]
    ) -> Iterator[tuple[Sums, Sums] | None]:
        """Yield the sums of some rows, and those that each is held against."""
        against = self._against(reference)
        if self._null is None and against.any():
            # It is slow to fit, so a reference that moves keeps its first.
            whole = reduce(operator.add, filter(None, (self._sums[at] for at in reference.members)))
            self._null = NullLaw.of(self._spec, whole)
        for row in rows:
            own, others = self._plain[reference.rows[row]], reference.members[against[row] > 0]
            yield (
                (own, self._total(tuple(sorted(others.tolist())))) if own and len(others) else None
            )

    def _total(self, snapshots: tuple[int, ...]) -> Sums:
        """Add up aligned runs, most of which the window before has needed too."""
        if len(snapshots) == 1:
            return cast("Sums", self._plain[snapshots[0]])
        if (total := self._totals.get(snapshots)) is None:
            bit = (snapshots[0] ^ snapshots[-1]).bit_length() - 1
            middle = bisect_left(snapshots, snapshots[-1] >> bit << bit)
            total = self._total(snapshots[:middle]) + self._total(snapshots[middle:])
            self._totals[snapshots] = total
        return total

    def p_value(self, sides: tuple[Sums, Sums]) -> float:
        assert self._null
        return self._null.p_value(*sides)

    def effect_floor(self, sides: tuple[Sums, Sums], level: float) -> float:
        assert self._null
        return self._null.effect_floor(*sides, level)

    def measure(self, reference: Reference) -> Measure:
        def explain(found: Finding) -> str:
            usual = usually(found.usual, lambda end: f"{end:.2f}")
            return f"All columns together: effect size {found.value:.2f}, {usual}"

        against = self._against(reference)
        own = self._features[reference.rows], self._figures[reference.rows]
        rests = [against @ each[: reference.size] for each in own]
        effects = effect_size(_stack(*own), _stack(*rests))[:, None]
        return Measure(JOINT, [(None, None)], effects, 0 * effects, explain)


def _stack(features: Floats, figures: Floats) -> Stack:
    counts, *noise = figures.T
    return Stack(features.view(complex), np.where(counts > 0, counts, np.nan), Variances(*noise))
