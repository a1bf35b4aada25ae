"""A private release, from the checks before its pass to the warnings after it."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sketchcore.errors import SketchWarning
from sketchcore.privacy.accounting import DEFAULT_DELTA, guarantee_of
from sketchcore.privacy.mechanism import add_noise, opendp
from sketchcore.privacy.plans import Plan
from sketchcore.privacy.tallies import Tally, tally_blocks
from sketchcore.sketching import Guarantee, Sketch, Spec

if TYPE_CHECKING:
    from sketchcore.tables import Block, ColumnSelection, ReadOptions

MOST_NOTES = 6


@dataclass(frozen=True)
class Release:
    """What to read, how to sum it, and how to add the noise. It can be sent to workers."""

    plan: Plan
    guarantee: Guarantee

    @classmethod
    def of(cls, spec: Spec, epsilon: float, delta: float) -> Release:
        """Check all that can be checked before a row is read."""
        made = cls(Plan(spec), guarantee_of(epsilon, delta))
        opendp()
        return made

    @property
    def request(self) -> ColumnSelection:
        return self.plan.spec.request

    def tally(self, blocks: Iterable[Block], number: int = 0) -> Tally:
        """Sum the blocks of one partition. Tallies add."""
        return tally_blocks(self.plan, blocks)

    def finish(self, tally: Tally, name: str) -> Sketch:
        """Add the noise. A table of no rows is released like any other."""
        warn_site(self.plan, tally, name)
        return add_noise(self.plan, tally, self.guarantee)


def warn_site(plan: Plan, tally: Tally, name: str) -> None:
    """Tell whoever holds the rows what was done to them. None of this is in the release."""
    notes = [] if tally.count else ["no row is left, so the release is pure noise"]
    if skipped := int(tally.skipped[0]):
        worst = sorted(zip(tally.skipped[1:].tolist(), plan.gaps, strict=True), reverse=True)[:5]
        causes = ", ".join(f'{count:,} in "{column}"' for count, column in worst if count)
        share = skipped / (skipped + tally.count)
        notes.append(f"skipped {skipped:,} rows ({share:.2%}) with no usable value: {causes}")
    notes += [f"{count:,} {what}" for what, count in tally.notes.most_common(MOST_NOTES)]
    if notes:
        message = f"{name}: {'; '.join(notes)}. These counts are exact: keep them at this site."
        warnings.warn(message, SketchWarning, stacklevel=4)


def release(
    data: object,
    spec: Spec,
    *,
    epsilon: float,
    delta: float = DEFAULT_DELTA,
    read: ReadOptions | None = None,
) -> Sketch:
    """Sketch a table under (ε, δ)-differential privacy for adding or removing one row.

    Rows are clipped to the spec's bounds, which must be declared or public. Each call draws new
    noise and spends the budget again, so save the result and send that file.
    """
    from sketchcore.tables import open_table

    job = Release.of(spec, epsilon, delta)
    table = open_table(data, read)
    return job.finish(job.tally(table.blocks(job.request)), table.name)
