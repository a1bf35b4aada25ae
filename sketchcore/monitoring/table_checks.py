"""The checks of a window as a whole: its volume, its groups' shares and the joint effect size."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import accumulate

import numpy as np

from sketchcore.comparison import NullLaw, Snapshot, effect_size, percent, usually, without_cells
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

    def sides(self, reference: Reference) -> list[tuple[Sums, Sums] | None]:
        """Return each row's sums, and those that it is held against."""
        rows = [self._plain[at] for at in reference.rows]
        members = [sums for sums in rows[: reference.size] if sums]
        if not members:
            return [None] * len(rows)
        before, after = list(accumulate(members)), list(accumulate(members[::-1]))[::-1]
        if self._null is None:  # It is slow to fit, so a reference that moves keeps its first.
            whole = reduce(operator.add, filter(None, (self._sums[at] for at in reference.members)))
            self._null = NullLaw.of(self._spec, whole)
        sides: list[tuple[Sums, Sums] | None] = []
        at, guard = 0, reference.guard
        for row, sums in enumerate(rows):
            parts = [before[-1]]
            if sums and row < reference.size:
                parts = before[: max(0, at - guard)][-1:] + after[at + guard + 1 :][:1]
                at += 1
            sides.append((sums, reduce(operator.add, parts)) if sums and parts else None)
        return sides

    def p_value(self, sides: tuple[Sums, Sums]) -> float:
        assert self._null
        return self._null.p_value(*sides)

    def effect_floor(self, sides: tuple[Sums, Sums], level: float) -> float:
        assert self._null
        return self._null.effect_floor(*sides, level)

    @staticmethod
    def measure(sides: Sequence[tuple[Sums, Sums] | None]) -> Measure:
        def explain(found: Finding) -> str:
            usual = usually(found.usual, lambda end: f"{end:.2f}")
            return f"All columns together: effect size {found.value:.2f}, {usual}"

        effects = np.array([[effect_size(*pair) if pair else np.nan] for pair in sides])
        return Measure(JOINT, [(None, None)], effects, 0 * effects, explain)
