"""What is asked of a table, and the blocks of rows that answer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from sketchcore.arrays import Floats, Integers

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class ColumnSelection:
    """Columns to read: as numbers, as text labels, and untouched. A name may be in several."""

    numbers: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    raw: tuple[str, ...] = ()


@dataclass(frozen=True)
class Labels:
    """A text column: row i holds `names[codes[i]]`, or is missing where its code is -1."""

    codes: Integers
    names: tuple[str, ...]

    def as_text(self) -> np.ndarray:
        """Return each row's label, or None."""
        return np.array([*self.names, None], dtype=object)[self.codes]


@dataclass(frozen=True)
class Block:
    """Consecutive rows. `numbers` is rows x columns, float32 or float64, NaN where missing."""

    numbers: Floats
    labels: Mapping[str, Labels] = field(default_factory=dict)
    raw: Mapping[str, pa.Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.numbers)

    @classmethod
    def empty(cls, request: ColumnSelection) -> Block:
        labels = dict.fromkeys(request.labels, Labels(np.empty(0, np.int32), ()))
        return cls(np.empty((0, len(request.numbers))), labels)

    def select(self, held: ColumnSelection, wanted: ColumnSelection) -> Block:
        """Narrow a block that answers `held` to one that answers `wanted`."""
        numbers = self.numbers[:, [held.numbers.index(name) for name in wanted.numbers]]
        return Block(numbers, {name: self.labels[name] for name in wanted.labels})

    def as_arrow(self, held: ColumnSelection) -> pa.Table:
        """Return the numbers and labels under their names, with nulls where they are missing."""
        import pyarrow as pa

        numbers = zip(held.numbers, self.numbers.T, strict=True)
        return pa.table(
            {name: pa.array(values, from_pandas=True) for name, values in numbers}
            | {name: pa.array(self.labels[name].as_text(), pa.string()) for name in held.labels}
        )

    def take(self, rows: Integers | slice) -> Block:
        """Return the block of the rows at these positions."""
        return Block(
            self.numbers[rows],
            {name: Labels(held.codes[rows], held.names) for name, held in self.labels.items()},
            {
                name: held[rows] if isinstance(rows, slice) else held.take(rows)
                for name, held in self.raw.items()
            },
        )
