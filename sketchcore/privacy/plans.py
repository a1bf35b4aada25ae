"""What a release under a spec holds, and the exact sums behind it, which stay at the site."""

from __future__ import annotations

import hashlib
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.errors import MessagePart, Option, PrivacyError, SpecError
from sketchcore.privacy.grids import Grids
from sketchcore.sketching import (
    MISSING,
    OTHER,
    UNGROUPED,
    Clipping,
    Noise,
    ReleasedSum,
    Spec,
    Statistic,
    add_by_key,
    recode,
    statistics_of,
    with_missing_group,
)
from sketchcore.tables import Block
from sketchcore.threads import single_threaded_blas

# Times the square of any row's largest entry, this must fit in an int64.
MAX_ROWS = 2**32
# With at most this many rows at a time, float64 sums of products of 16-bit numbers are exact.
# Larger chunks would also have their memory mapped anew each time.
CHUNK_VALUES = 2**17
# In standard deviations. Long before this, the noise on the moments would drown them.
MAX_REACH = 1e6
# The share of the budget that goes to the counts of values beyond the bounds.
TAILS_SHARE = 0.03


def require_releasable(spec: Spec) -> None:
    """Refuse a spec that would give rows away, whatever noise were added to the sums."""
    if not isinstance(spec, Spec):
        raise SpecError("The second argument must be a Spec. Use Spec.from_ranges or Spec.load.")
    if reason := _objection(spec):
        raise PrivacyError("This spec cannot be used for a private release: ", *reason, ".")


def _objection(spec: Spec) -> Sequence[MessagePart]:
    for embedding in spec.encoding.embeddings:
        return [f'"{embedding.name}" is a list column, which releases do not take. Leave it out']
    if np.abs(Clipping.first(spec.encoding, None).box).max() > MAX_REACH:
        return [
            f"a column has no bounds within {MAX_REACH:,.0f} standard deviations of its centre. "
            "Declare narrower ranges, or mark its sentinels missing"
        ]
    if spec.by is not None and not spec.groups:
        return [
            f'it does not list the values of "{spec.by}", and a value read off the rows would '
            "show who is there. Declare them with ",
            Option("groups"),
        ]
    if spec.missing == "error":
        return [
            "a missing value is an error under it, so one row could decide whether there is a "
            "release at all. Make it with ",
            Option("missing", "keep"),
        ]
    return [reason for each in statistics_of(spec) if (reason := each.objection())][:1]


def scale_for(squared_sensitivity: int, rho: float) -> float:
    """Return the Gaussian's scale for ρ-zCDP, with a margin for the rounding in this formula."""
    return math.sqrt(squared_sensitivity / (2 * rho)) * (1 + 1e-12)


@dataclass(frozen=True, eq=False)
class Plan:
    """The released sums of a spec and their sensitivities. No private row affects any of it."""

    spec: Spec

    def __post_init__(self) -> None:
        require_releasable(self.spec)

    @property
    def labels(self) -> tuple[str, ...]:
        """The groups, all of which get noise whether or not they have rows."""
        if self.spec.by is None:
            return (UNGROUPED,)
        return (*sorted(set(self.spec.groups or ()) - {OTHER}), *self.spare_labels)

    @property
    def spare_labels(self) -> tuple[str, ...]:
        """The groups for rows that are not expected. They are released only if they hold some."""
        spec = self.spec
        if spec.by is None:
            return ()
        is_unexpected = spec.encoding.imputes and MISSING not in (spec.groups or ())
        return (MISSING, OTHER) if is_unexpected else (OTHER,)

    @property
    def gaps(self) -> tuple[str, ...]:
        """The columns whose lack of a value makes a row skipped."""
        spec = self.spec
        columns = tuple(spec.columns) if spec.missing == "skip" else ()
        return columns if spec.by is None or spec.encoding.imputes else (*columns, spec.by)

    @cached_property
    def statistics(self) -> list[Statistic[Any]]:
        return [statistic for statistic in statistics_of(self.spec) if statistic.released()]

    @cached_property
    def grids(self) -> Grids:
        return Grids(self.spec)

    @cached_property
    def released(self) -> list[ReleasedSum]:
        """The sums that each group gets, with shares of the budget that add up to 1."""
        sums = self.grids.released() + [one for each in self.statistics for one in each.released()]
        tails = TAILS_SHARE if self.spec.encoding.numbers else 0
        total = math.fsum(each.share for each in sums) / (1 - tails)
        sums = [each._replace(share=each.share / total) for each in sums]
        return [*sums, self.grids.released_tails(tails)] if tails else sums

    @cached_property
    def summed_lengths(self) -> dict[str, int]:
        """The length of each sum at the site, which has the moments on all the grids."""
        width = self.grids.summed_width
        return {each.name: each.length for each in self.released} | {
            "first": width,
            "second": width**2,
        }

    @property
    def skipped_squared_sensitivity(self) -> int:
        """A skipped row adds 1 to their count, and at most 1 to that of each column."""
        return 1 + len(self.gaps)

    def noise(self, rho: float) -> Noise:
        """Return the noise that a release at this ρ puts on each group."""
        variances: dict[str, Any] = {
            each.name: (scale_for(each.squared_sensitivity, each.share * rho) * each.unit) ** 2
            for each in self.released
        }
        return Noise(**variances, clipping=self.grids.first)

    def rho_for(self, noise: Noise) -> float:
        """Return the ρ that this much noise on a group's sums gives."""
        needed, actual = self.noise(1.0).variances, noise.variances
        return sum(
            each.share * needed[each.name] / actual[each.name] if actual[each.name] else math.inf
            for each in self.released
            # Tails that have no noise are not in the file, as in a release of format 2.
            if needed[each.name] and (noise.tails or each.name != "tails")
        )


@dataclass(frozen=True, eq=False)
class IntegerSums:
    """Whole numbers to which each row adds an amount that depends on that row alone.

    A row adds either to one group's released sums, laid end to end, or to `skipped`: the count,
    and then the plan's gaps. `notes` counts what was done to rows, and `unlisted` each column's
    labels that the spec lacks. Both are for the site's own eyes.
    """

    groups: Mapping[str, Integers]
    skipped: Integers
    notes: Counter[str] = field(default_factory=Counter)
    unlisted: Counter[str] = field(default_factory=Counter)

    @classmethod
    def empty(cls, plan: Plan) -> IntegerSums:
        return cls({}, np.zeros(1 + len(plan.gaps), np.int64))

    @property
    def count(self) -> int:
        return sum(int(sums[0]) for sums in self.groups.values())

    def __add__(self, other: IntegerSums) -> IntegerSums:
        if self.count + other.count > MAX_ROWS:
            raise PrivacyError(f"One release holds at most {MAX_ROWS:,} rows. Release in parts.")
        groups = add_by_key(self.groups, other.groups)
        notes = self.notes + other.notes, self.unlisted + other.unlisted
        return IntegerSums(groups, self.skipped + other.skipped, *notes)

    def of_group(self, plan: Plan, label: str) -> dict[str, Integers]:
        """Return each of a group's sums, which are zero if it has no rows."""
        edges = np.cumsum(list(plan.summed_lengths.values()))
        sums = self.groups[label] if label in self.groups else np.zeros(edges[-1], np.int64)
        return dict(zip(plan.summed_lengths, np.split(sums, edges[:-1]), strict=True))

    def digest(self) -> str:
        """Identify the rows, in whatever order they came. This too must stay at the site."""
        digest = hashlib.sha256(self.skipped.tobytes())
        for label, sums in sorted(self.groups.items()):
            digest.update(ascii(label).encode() + sums.tobytes())
        return digest.hexdigest()


def integer_sums(plan: Plan, blocks: Iterable[Block]) -> IntegerSums:
    """Sum blocks that were read with the spec's request."""
    total, rows = IntegerSums.empty(plan), CHUNK_VALUES // max(8, plan.grids.summed_width)
    with single_threaded_blas():
        for block in blocks:
            if plan.spec.held_out:  # A row's own values decide, so the sensitivity is unchanged.
                block = plan.spec.held_out.kept(block, plan.spec.request)
            for start in range(0, len(block), rows):
                total += _sum_chunk(plan, block.take(slice(start, start + rows)))
    return total


def _sum_chunk(plan: Plan, block: Block) -> IntegerSums:
    spec, encoding, grids = plan.spec, plan.spec.encoding, plan.grids
    absent = encoding.absences(block, *([spec.by] if spec.by else []))
    skipped = np.zeros(len(block), bool)
    for name in plan.gaps:
        skipped |= absent[name]
    codes = np.zeros(len(block), np.intp)
    notes: Counter[str] = Counter()
    unlisted: Counter[str] = Counter()
    listed = {column.name: column.levels or () for column in encoding.categories}
    if spec.by is not None:
        listed[spec.by] = plan.labels[:-1]
        codes = recode(with_missing_group(block.labels[spec.by]), listed[spec.by])
    for name, levels in listed.items():
        unlisted[name] = np.sum(recode(block.labels[name], levels)[~skipped] == len(levels))

    block = replace(block, numbers=np.array(block.numbers, np.float64, order="F"))
    unclipped = _standardised(spec, block)
    for column, values in zip(encoding.numbers, block.numbers.T, strict=True):
        if column.bounds:
            clipped = np.where(absent[column.name], np.nan, values.clip(*column.bounds))
            moved = (clipped != values) & ~absent[column.name] & ~skipped
            notes[f'values of "{column.name}" were clipped to its bounds'] = moved.sum()
            values[:] = clipped
    points = grids.within_widest(unclipped)
    groups = {}
    for code in np.unique(codes[~skipped]):
        members = np.flatnonzero((codes == code) & ~skipped)
        rows = block.take(members), points[:, members]
        sums = [each for statistic in plan.statistics for each in statistic.integer_sums(*rows)]
        sums = [*grids.sums(rows[1]), *sums, grids.tails(unclipped[:, members])]
        groups[plan.labels[code]] = np.concatenate(sums)
    gaps = [skipped.sum(), *(absent[name].sum() for name in plan.gaps)]
    return IntegerSums(groups, np.array(gaps, np.int64), +notes, +unlisted)


def _standardised(spec: Spec, block: Block) -> Floats:
    """Return coordinates x rows."""
    with np.errstate(over="ignore"):
        return np.asarray(
            (spec.encoding.encode(block) - spec.encoding.centre) / spec.encoding.scale
        ).T
