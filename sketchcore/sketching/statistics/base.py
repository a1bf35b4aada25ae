"""What each kind of statistic supplies, so that nothing else needs to know the kinds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Generic,
    NamedTuple,
    Protocol,
    Self,
    TypeVar,
)

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from sketchcore.arrays import Complexes, Floats, Integers
from sketchcore.records import Record
from sketchcore.sketching.encoding import Encoding
from sketchcore.sketching.moments import Moments
from sketchcore.sketching.noise import Noise
from sketchcore.sketching.spec import SHELLS, Spec
from sketchcore.sketching.zipped_zarr import GroupReader
from sketchcore.tables import Block

if TYPE_CHECKING:
    from sketchcore.sketching.statistics.counters import CountedCells

PositiveCount = Annotated[int, Field(ge=1, le=2**53)]


class GroupHeader(Record):
    """A group's entry in the header of a sketch file."""

    label: str
    count: PositiveCount
    shells: dict[Annotated[int, Field(ge=0, lt=SHELLS)], PositiveCount] = Field(default={})
    noise: dict[str, Annotated[int | float, Field(ge=0, le=1e200)] | list[float]] | None = None
    wide_bins: list[tuple[int, int, int, int]] | None = Field(default=None, max_length=2**16)


class StoredGroup(NamedTuple):
    """What a statistic may rely on, as it writes or reads one group of a file."""

    header: GroupHeader
    crosstabs: Integers | None  # For the statistics that come after them.


@dataclass(frozen=True)
class Batch:
    """Some rows, after the kernel has seen them. A row that it left out has a NaN for its norm."""

    block: Block
    encoding: Encoding
    squared_norms: Floats
    by_group: Callable[[Integers], Iterator[tuple[str, Integers]]]  # Splits positions by label.

    def points(self, positions: Integers) -> Floats:
        """Return some rows as coordinates, not standardised."""
        return self.encoding.encode(self.block.take(positions))

    @cached_property
    def kept(self) -> list[tuple[str, Integers]]:
        """Each group's label, and the positions of its rows that are in the sketch."""
        return list(self.by_group(np.flatnonzero(~np.isnan(self.squared_norms))))


@dataclass(frozen=True)
class KernelTotals:
    """What the kernel has summed over some rows."""

    moments: Moments
    extent: Floats
    features: Complexes
    gap_squares: Floats


def joint_extent(first: Floats, second: Floats) -> Floats:
    return np.array([np.minimum(first[0], second[0]), np.maximum(first[1], second[1])])


class Totals(NamedTuple):
    """What the compiled loops have summed over one group's rows."""

    kernel: KernelTotals
    counts: CountedCells | None = None  # If the spec has cross-tabs.


class ReleasedSum(NamedTuple):
    """A vector of whole numbers that a private release sums over a group's rows."""

    name: str  # The field of `Noise` that records its variance.
    length: int
    squared_sensitivity: int  # The most that one row can add, as a squared Euclidean norm.
    share: float  # Of the privacy budget.
    unit: float = 1.0  # What the number 1 stands for, in the entry where that is largest.


Value = TypeVar("Value")


class Statistic(ABC, Generic[Value]):
    """One kind of sum over a group's rows, under one spec. Each pass makes its own instance."""

    name: ClassVar[str]  # The field of `Sums` that holds the value.
    # Whether a merge can lose the value, as one with a private release does.
    optional: ClassVar[bool] = False

    def __init__(self, spec: Spec) -> None:
        self.spec = spec

    @staticmethod
    def is_kept(spec: Spec) -> bool:
        return True

    def add(self, batch: Batch) -> None:
        """Accumulate some rows, unless the compiled loops already have."""

    @abstractmethod
    def result(self, label: str, totals: Totals) -> Value:
        """Return the value for one group's rows so far."""

    @staticmethod
    def merge(first: Any, second: Any) -> Any:
        return first + second

    def header(self, value: Value) -> dict[str, Any]:
        """Return the fields that the value gives to its `GroupHeader`."""
        return {}

    @abstractmethod
    def arrays(self, value: Value, group: StoredGroup) -> Mapping[str, Sequence[NDArray[Any]]]:
        """Return the rows that the value appends to each array of the file."""

    @abstractmethod
    def read(self, file: GroupReader, group: StoredGroup) -> Value:
        """Take back the rows that `arrays` gave."""

    def check(self, value: Value, sums: Any) -> None:
        """Raise ValueError if no rows could give the value along with the group's other `sums`."""

    def nbytes(self, value: Any) -> int:
        """Return about how much memory the value takes."""
        return int(value.nbytes)

    def objection(self) -> str | None:
        """Say why a spec with this statistic cannot be used for a private release, if so."""
        return None

    def released(self) -> list[ReleasedSum]:
        """Return what a private release holds of this statistic; by default, nothing."""
        return []

    def integer_sums(self, block: Block, points: Floats) -> list[Integers]:
        """Return each released sum. `points` is standardised, and coordinates x rows."""
        return []

    def from_noisy(self, sums: Mapping[str, Integers], noise: Noise) -> Value:
        """Return the value that the noisy sums stand for."""
        raise NotImplementedError


class _Addable(Protocol):
    def __add__(self, other: Self, /) -> Self: ...


Key = TypeVar("Key")
Addable = TypeVar("Addable", bound=_Addable)


def add_by_key(first: Mapping[Key, Addable], second: Mapping[Key, Addable]) -> dict[Key, Addable]:
    """Add the values that share a key. The result is in the order of its keys."""
    total = dict(first)
    for key, value in second.items():
        total[key] = total[key] + value if key in total else value
    return dict(sorted(total.items(), key=itemgetter(0)))
