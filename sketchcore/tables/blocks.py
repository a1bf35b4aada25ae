"""What is asked of a table, and the blocks of rows that answer."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sketchcore.arrays import Floats, Integers

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Request:
    """Columns to read: as numbers, as text labels, and untouched. A name may be in several."""

    numbers: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    raw: tuple[str, ...] = ()


@dataclass(frozen=True)
class Labels:
    """A text column: row i holds `names[codes[i]]`, or is missing where its code is -1."""

    codes: Integers
    names: tuple[str, ...]


@dataclass(frozen=True)
class Block:
    """Consecutive rows. `numbers` is rows x columns, float32 or float64, NaN where missing."""

    numbers: Floats
    labels: Mapping[str, Labels] = field(default_factory=dict)
    raw: Mapping[str, pa.Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.numbers)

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
