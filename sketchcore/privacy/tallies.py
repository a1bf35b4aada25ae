"""The exact sums behind a release. They stay at the site."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.errors import PrivacyError
from sketchcore.privacy.plans import MAX_ROWS, Blocks, Plan
from sketchcore.sketching import add_by_key, recode
from sketchcore.tables import Block
from sketchcore.threads import single_threaded_blas

# With at most this many rows at a time, float64 sums of products of 16-bit numbers are exact.
CHUNK_VALUES = 2**19


@dataclass(frozen=True, eq=False)
class Tally:
    """Whole numbers to which each row adds an amount that depends on that row alone.

    A row adds either to one group's blocks, laid end to end, or to `skipped`: the count, and then
    the plan's gaps. `notes` counts what was done to rows, for the site's own eyes.
    """

    groups: Mapping[str, Integers]
    skipped: Integers
    notes: Counter[str] = field(default_factory=Counter)

    @classmethod
    def empty(cls, plan: Plan) -> Tally:
        return cls({}, np.zeros(1 + len(plan.gaps), np.int64))

    @property
    def count(self) -> int:
        return sum(int(sums[0]) for sums in self.groups.values())

    def __add__(self, other: Tally) -> Tally:
        if self.count + other.count > MAX_ROWS:
            raise PrivacyError(f"One release holds at most {MAX_ROWS:,} rows. Release in parts.")
        groups = add_by_key(self.groups, other.groups)
        return Tally(groups, self.skipped + other.skipped, self.notes + other.notes)

    def blocks(self, plan: Plan, label: str) -> Blocks[Integers]:
        """Return a group's sums, which are zero if it has no rows."""
        width = len(plan.steps)
        edges = np.cumsum([1, width, width**2, 2 * plan.spec.size])
        sums = self.groups[label] if label in self.groups else np.zeros(edges[-1], np.int64)
        return Blocks(*np.split(sums, edges[:-1]))

    def digest(self) -> str:
        """Identify the rows, in whatever order they came. This too must stay at the site."""
        digest = hashlib.sha256(self.skipped.tobytes())
        for label, sums in sorted(self.groups.items()):
            digest.update(ascii(label).encode() + sums.tobytes())
        return digest.hexdigest()


def tally_blocks(plan: Plan, blocks: Iterable[Block]) -> Tally:
    """Sum blocks that were read with the spec's request."""
    total, rows = Tally.empty(plan), CHUNK_VALUES // max(8, len(plan.steps))
    with single_threaded_blas():
        for block in blocks:
            for start in range(0, len(block), rows):
                total += _tally(plan, block.take(slice(start, start + rows)))
    return total


def _tally(plan: Plan, block: Block) -> Tally:
    spec, encoding = plan.spec, plan.spec.encoding
    absent = encoding.absences(block)
    codes = np.zeros(len(block), np.intp)
    notes: Counter[str] = Counter()
    if spec.by is not None:
        codes = recode(block.labels[spec.by], plan.labels)
        undeclared = codes == len(plan.labels)
        absent[spec.by] = absent[spec.by] | undeclared
        notes[f'rows were skipped as their "{spec.by}" is not a declared group'] = undeclared.sum()
    skipped = np.zeros(len(block), bool)
    for name in plan.gaps:
        skipped |= absent[name]
    for column in encoding.categories:
        levels = column.levels or ()
        unseen = recode(block.labels[column.name], levels) == len(levels)
        notes[f'values of "{column.name}" are not levels in the spec'] = unseen[~skipped].sum()

    numbers = np.array(block.numbers, np.float64, order="F")
    for column, values in zip(encoding.numbers, numbers.T, strict=True):
        assert column.bounds is not None
        clipped = np.where(absent[column.name], np.nan, values.clip(*column.bounds))
        moved = (clipped != values) & ~absent[column.name] & ~skipped
        notes[f'values of "{column.name}" were clipped to its bounds'] = moved.sum()
        values[:] = clipped
    points = ((encoding.encode(replace(block, numbers=numbers)) - spec.centre) / spec.scale).T

    groups = {
        plan.labels[code]: _sum_points(plan, points[:, (codes == code) & ~skipped])
        for code in np.unique(codes[~skipped])
    }
    gaps = [skipped.sum(), *(absent[name].sum() for name in plan.gaps)]
    return Tally(groups, np.array(gaps, np.int64), +notes)


def _sum_points(plan: Plan, points: Floats) -> Integers:
    """Return the blocks of standardised points, given as coordinates x rows."""
    from sketchcore.privacy import waves

    steps, limits = np.where(plan.steps > 0, plan.steps, 1)[:, None], plan.limits[:, None]
    # Clipping once more, on the grid, makes the limits hold whatever was rounded before.
    grid = np.rint(points / steps).clip(-limits, limits)
    moments = np.concatenate([[grid.shape[1]], grid.sum(axis=1), (grid @ grid.T).ravel()])
    features = waves.sum_features(plan.spec.frequencies, points)
    return np.concatenate([moments.astype(np.int64), features])
