"""Columns of many values: how many are distinct, and which are the commonest.

Each value is counted for as long as they are few enough. After that the counts are a Misra–Gries
summary, merged as in Agarwal et al. (2012), and the distinct values are in HyperLogLog registers,
read by the estimator of Ertl (2017).
"""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, TypeAdapter

from sketchcore.arrays import Integers
from sketchcore.sketching.hashes import text_hashes
from sketchcore.sketching.spec import Spec
from sketchcore.sketching.statistics.base import Batch, Statistic, StoredGroup, Totals
from sketchcore.sketching.zipped_zarr import GroupReader

MOST_VALUES = 4096
LONGEST_VALUE = 200  # A longer one is counted as distinct, but not kept.
REGISTERS = 2**15
DISTINCT_ERROR = 1.04 / math.sqrt(REGISTERS)  # The relative standard error.
FEWEST_QUOTED = 10

_Count = Annotated[int, Field(ge=0, le=2**53)]
_Counts = Annotated[dict[str, Annotated[int, Field(ge=1, le=2**53)]], Field(max_length=MOST_VALUES)]
_STORED = TypeAdapter(list[tuple[_Count, _Count, _Counts]])


def _registers(values: Collection[str]) -> NDArray[np.int8]:
    """A hash's low bits choose its register, and the trailing zeros of the rest are its rank."""
    rest, slots = np.divmod(text_hashes(values), np.uint64(REGISTERS))
    rest |= np.uint64(2**49)
    registers = np.zeros(REGISTERS, np.int8)
    np.maximum.at(
        registers,
        slots.astype(np.intp),
        np.bitwise_count(rest ^ (rest - np.uint64(1))).astype(np.int8),
    )
    return registers


@dataclass(frozen=True, eq=False)
class ValueCounts:
    """A column's values. Each has its count in `counts`, or 0, and at most `error` more."""

    present: int = 0
    error: int = 0
    counts: Mapping[str, int] = field(default_factory=dict)
    registers: NDArray[np.int8] | None = None  # None until there is an error.

    @classmethod
    def of(cls, values: Sequence[str], counts: Integers) -> ValueCounts:
        """Summarise the exact counts of some values."""
        names, used = np.array(values, object), counts > 0
        names, counts = names[used], counts[used]
        cut = (
            int(np.partition(counts, -MOST_VALUES - 1)[-MOST_VALUES - 1])
            if len(counts) > MOST_VALUES
            else 0
        )
        kept = dict(zip(names[counts > cut], (counts[counts > cut] - cut).tolist(), strict=True))
        found = cls(int(counts.sum()), cut, kept, _registers(names) if cut else None)
        return found.without([value for value in kept if len(value) > LONGEST_VALUE])

    def without(self, values: Collection[str]) -> ValueCounts:
        """Return a summary that does not hold some of its values."""
        if not values:
            return self
        counts = dict(self.counts)
        error = self.error + max(counts.pop(value) for value in values)
        return ValueCounts(self.present, error, counts, self._registers())

    def _registers(self) -> NDArray[np.int8]:
        return _registers(list(self.counts)) if self.registers is None else self.registers

    def __add__(self, other: ValueCounts) -> ValueCounts:
        counts = Counter(self.counts)
        counts.update(other.counts)
        total = ValueCounts.of(list(counts), np.fromiter(counts.values(), np.int64, len(counts)))
        error, registers = self.error + other.error + total.error, None
        if error:
            registers = np.maximum(self._registers(), other._registers())
        return ValueCounts(self.present + other.present, error, total.counts, registers)

    @property
    def distinct(self) -> int:
        """The number of distinct values: exact if there is no `error`, and else an estimate."""
        if self.registers is None:
            return len(self.counts)
        ranks = np.bincount(self.registers)
        empty = ranks[0] / REGISTERS
        powers = 2.0 ** np.arange(1, 64)
        total = REGISTERS * (empty + empty**powers @ powers / 2) + ranks[1:] @ (
            1 / powers[: len(ranks) - 1]
        )
        return min(
            max(round(REGISTERS**2 / (2 * math.log(2) * total)), len(self.counts)), self.present
        )

    def commonest(self, most: int, fewest: int = FEWEST_QUOTED) -> dict[str, int]:
        """Return the values that are proved to have enough rows, with their lowest counts."""
        ranked = sorted(self.counts.items(), key=lambda item: (-item[1], item[0]))[:most]
        return {value: count for value, count in ranked if count >= max(fewest, FEWEST_QUOTED)}


class ValueStatistic(Statistic[tuple[ValueCounts, ...]]):
    """A summary of each of the spec's `counted` columns. It shows values, so no release has it."""

    name = "values"
    optional = True

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._running: dict[str, tuple[ValueCounts, ...]] = {}

    @staticmethod
    def is_kept(spec: Spec) -> bool:
        return bool(spec.counted)

    def add(self, batch: Batch) -> None:
        columns = [batch.block.labels[column.name] for column in self.spec.counted]
        for label, members in batch.kept:
            found = tuple(
                ValueCounts.of(
                    each.names,
                    np.bincount(each.codes[members] + 1, minlength=len(each.names) + 1)[1:],
                )
                for each in columns
            )
            earlier = self._running.get(label)
            self._running[label] = self.merge(earlier, found) if earlier else found

    def result(self, label: str, totals: Totals) -> tuple[ValueCounts, ...]:
        return tuple(
            each.without([v for v, n in each.counts.items() if column.unique and n < FEWEST_QUOTED])
            for column, each in zip(self.spec.counted, self._running[label], strict=True)
        )

    @staticmethod
    def merge(first: Any, second: Any) -> tuple[ValueCounts, ...]:
        return tuple(ours + theirs for ours, theirs in zip(first, second, strict=True))

    def arrays(
        self, value: tuple[ValueCounts, ...], group: StoredGroup
    ) -> dict[str, list[NDArray[Any]]]:
        stored = [(each.present, each.error, each.counts) for each in value]
        text = json.dumps(stored, separators=(",", ":"), sort_keys=True).encode()
        registers = [each.registers for each in value if each.registers is not None]
        return {self.name: [np.frombuffer(text, np.uint8)], "registers": list(registers)}

    def read(self, file: GroupReader, group: StoredGroup) -> tuple[ValueCounts, ...]:
        text = file.next_row(self.name, (None,), np.uint8).tobytes().rstrip(b"\0")
        found = [ValueCounts(*fields) for fields in _STORED.validate_json(text)]
        return tuple(
            replace(
                each,
                registers=file.next_integers("registers", REGISTERS).clip(-1, 64).astype(np.int8),
            )
            if each.error
            else each
            for each in found
        )

    def check(self, value: tuple[ValueCounts, ...], sums: Any) -> None:
        for each in value:
            counted, registers = sum(each.counts.values()), each.registers
            is_whole = (
                counted == each.present
                if registers is None
                else registers.min() >= 0 and 0 < registers.max() <= 50
            )
            if not (is_whole and counted <= each.present <= sums.count):
                raise ValueError("its counts of values are ones that no rows could give")
        if len(value) != len(self.spec.counted):
            raise ValueError("its counts of values do not match its spec")

    def nbytes(self, value: tuple[ValueCounts, ...]) -> int:
        return sum(120 * len(each.counts) + REGISTERS * bool(each.error) for each in value)
