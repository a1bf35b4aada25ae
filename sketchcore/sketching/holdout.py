"""Which rows a spec holds out. Stored sketches depend on the hash, so it must never change."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from sketchcore.arrays import Flags
from sketchcore.errors import Option, SpecError
from sketchcore.records import Record
from sketchcore.sketching.encoding import Column, CountedColumn, Encoding
from sketchcore.sketching.hashes import mixed, text_hashes
from sketchcore.tables import Block, ColumnSelection, matches

# Rows with equal keys share their fate. With fewer keys, whole kinds of row would be held out.
FEWEST_KEYS = 200


class Holdout(Record):
    """A share of the rows, chosen by a hash of their values in some columns."""

    share: float = Field(gt=0, le=0.5)
    columns: tuple[Column, ...] = ()
    counted: tuple[CountedColumn, ...] = ()

    @classmethod
    def of(
        cls,
        share: float,
        key: str | None,
        inputs: Sequence[Column],
        counted: Sequence[CountedColumn],
    ) -> Holdout:
        """Hash the `key`, or else the columns that every version of a spec reads alike."""
        derived = Encoding(inputs, "skip").derived
        columns = [c for c in inputs if not c.added and c.name not in derived]
        if key is not None:
            columns = [c for c in columns if matches(key, [c.name, *c.former_names])]
            ids = tuple(c for c in counted if matches(key, [c.name, *c.former_names]))
            if ids and not columns:
                return cls(share=share, counted=ids)
        if not columns:
            raise SpecError(
                "Rows are held out by their values in the spec's columns, other than lists. Name "
                "one of those, such as an id, as ",
                Option("holdout_by"),
                ".",
            )
        return cls(share=share, columns=tuple(columns))

    @property
    def request(self) -> ColumnSelection:
        if self.counted:
            expected = {column.name: column.expected for column in self.counted}
            return ColumnSelection(counted=tuple(expected), expected=expected)
        return Encoding(self.columns, "skip").request()

    def _hashes(self, block: Block, request: ColumnSelection) -> NDArray[np.uint64]:
        hashes = np.zeros(len(block), np.uint64)
        for column in self.columns or self.counted:
            if isinstance(column, Column) and column.levels is None:
                values = block.numbers[:, request.numbers.index(column.name)]
                # Formats agree on whole numbers and seconds, and on the rest in single precision.
                values = np.floor(values) if column.time else values
                with np.errstate(over="ignore"):
                    values = np.where(values == np.rint(values), values, values.astype(np.float32))
                # Adding zero turns -0.0 into 0.0. NaN too has several spellings.
                own = np.where(np.isnan(values), np.nan, values.astype(np.float64) + 0.0)
                hashes = mixed(hashes + own.view(np.uint64))
            else:
                labels = block.labels[column.name]
                names = np.append(text_hashes(labels.names), np.uint64(0))
                hashes = mixed(hashes + names[labels.codes])
        return hashes

    def holds(self, block: Block, request: ColumnSelection) -> Flags:
        """Say which rows are held out, of a block that was read with a wider request."""
        return self._hashes(block, request) < np.uint64(self.share * 2**64)

    def kept(self, block: Block, request: ColumnSelection) -> Block:
        """Return the other rows."""
        return block.take(np.flatnonzero(~self.holds(block, request)))

    def ties(self, pilot: Block, request: ColumnSelection) -> float:
        """Return the chance that two rows have the same key, unless it is too high for a split."""
        if any(column.name not in pilot.labels for column in self.counted):
            return 0  # A pilot keeps no column of numbers that are ids.
        counts = np.unique(self._hashes(pilot, request), return_counts=True)[1]
        if (ties := float(counts @ (counts - 1)) / len(pilot) ** 2) > 1 / FEWEST_KEYS:
            keys = self.columns or self.counted
            raise SpecError(
                f"Equal values of {', '.join(c.name for c in keys[:5])} are held out "
                "together, and they repeat too often for a fair split. Name a column of many "
                "values, such as an id, as ",
                Option("holdout_by"),
                ".",
            )
        return ties
