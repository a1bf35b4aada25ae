"""What a release under a spec holds, and how far one row can move each block of it."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.errors import PrivacyError, SpecError
from sketchcore.sketching import UNGROUPED, Noise, Spec, standard_box

T = TypeVar("T")

# The length of the longest row on the grid. Its square, times MAX_ROWS, must fit in an int64.
GRID = 2**15
MAX_ROWS = 2**32
# In standard deviations. Long before this, the noise on the moments would drown them.
MAX_REACH = 1e6


class Blocks(NamedTuple, Generic[T]):
    """A value for each kind of sum over a group's rows."""

    count_: T
    first: T
    second: T
    features: T


SHARES = Blocks(count_=0.03, first=0.07, second=0.25, features=0.65)


def require_releasable(spec: Spec) -> None:
    """Refuse a spec that would give rows away, whatever noise were added to the sums."""
    if not isinstance(spec, Spec):
        raise SpecError("The second argument must be a Spec. Use Spec.from_ranges or Spec.load.")
    if reason := _objection(spec):
        raise PrivacyError(f"This spec cannot be used for a private release: {reason}.")


def _objection(spec: Spec) -> str | None:
    if spec.origin == "data":
        return (
            "its centres, scales and levels come from rows that were not stated to be public, and "
            "every sketch carries them. Make it from declared ranges, or from public rows with "
            "`spec --public`"
        )
    box = standard_box(spec.encoding)
    if box is None or np.abs(box).max() > MAX_REACH:
        return (
            f"a column has no bounds within {MAX_REACH:,.0f} standard deviations of its centre. "
            "Declare narrower ranges, or mark its sentinels missing"
        )
    if spec.by is not None and not spec.groups:
        return (
            f'it does not list the values of "{spec.by}", and a value read off the rows would '
            "show who is there. Declare them with `groups`"
        )
    if spec.missing == "error":
        return (
            'with missing="error", one row could decide whether there is a release at all. '
            'Make it with missing="skip" or "fill"'
        )
    if spec.local:
        return "it keeps local moments, which a release does not cover. Make it without them"
    return None


@dataclass(frozen=True, eq=False)
class Plan:
    """The grid and the sensitivities of a spec. Nothing in it depends on the private rows."""

    spec: Spec

    def __post_init__(self) -> None:
        require_releasable(self.spec)

    @property
    def labels(self) -> tuple[str, ...]:
        """The groups, all of which are released whether or not they have rows."""
        if self.spec.by is None:
            return (UNGROUPED,)
        return tuple(sorted(set(self.spec.groups or ())))

    @property
    def gaps(self) -> tuple[str, ...]:
        """The columns whose lack of a value makes a row skipped."""
        spec = self.spec
        columns = tuple(spec.columns) if spec.missing == "skip" else ()
        return columns if spec.by is None else (*columns, spec.by)

    @cached_property
    def box(self) -> Floats:
        box = standard_box(self.spec.encoding)
        assert box is not None
        return box

    @cached_property
    def _reach(self) -> Floats:
        return np.asarray(np.abs(self.box).max(axis=0))

    @cached_property
    def limits(self) -> Floats:
        """How many grid steps each coordinate's reach is given.

        Steps in proportion to √reach minimise the summed variance of the noise on the moments.
        """
        length = self._per_column(self._reach).sum() or 1
        return np.asarray(np.maximum(1, np.floor(GRID * np.sqrt(self._reach / length))))

    @cached_property
    def steps(self) -> Floats:
        """The size of each coordinate's grid step, in standardised units."""
        return self._reach / self.limits

    @cached_property
    def squared_sensitivity(self) -> Blocks[int]:
        """The most that one row can add to each block, as a squared Euclidean norm."""
        from sketchcore.privacy import waves

        length = int(self._per_column(self.limits**2).sum())
        return Blocks(1, length, length**2, waves.squared_sensitivity(self.spec.frequencies))

    @property
    def skipped_squared_sensitivity(self) -> int:
        """A skipped row adds 1 to their count, and at most 1 to that of each column."""
        return 1 + len(self.gaps)

    def noise(self, rho: float) -> Noise:
        """Return the noise that a release at this ρ puts on each group."""
        from sketchcore.privacy import waves

        count, first, second, features = (
            scale_for(squared, share * rho) ** 2
            for squared, share in zip(self.squared_sensitivity, SHARES, strict=True)
        )
        step, unit = float(self.steps.max()), waves.feature_unit(self.spec.frequencies)
        return Noise(count, first * step**2, second * step**4, features / unit**2, box=self.box)

    def rho_for(self, noise: Noise) -> float:
        """Return the ρ that this much noise on a group's blocks gives."""
        costs = zip(SHARES, self.noise(1.0).variances, noise.variances, strict=True)
        return sum(
            share * needed / found if found else math.inf
            for share, needed, found in costs
            if needed
        )

    def _per_column(self, values: Floats) -> Floats:
        """Take each column's largest value: a row is non-zero in only one of its coordinates."""
        return np.array([values[span].max() for span in self.spec.encoding.spans.values()])


def scale_for(squared_sensitivity: int, rho: float) -> float:
    """Return the Gaussian's scale for ρ-zCDP, with a margin for the rounding in this formula."""
    return math.sqrt(squared_sensitivity / (2 * rho)) * (1 + 1e-12)
