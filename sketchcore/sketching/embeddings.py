"""An embedding: a list column, kept as its leading directions and the length of the rest."""

from __future__ import annotations

import base64
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from sketchcore.arrays import Floats
from sketchcore.errors import DataError, SpecError
from sketchcore.records import Record
from sketchcore.tables import MAX_LIST_LENGTH, ColumnSelection, ListColumn, Table

DIRECTIONS = 32
PILOT_ROWS = 20_000
PILOT_VALUES = 16_000_000
# Along a direction that spreads less than this share of the first, there is only rounding.
LEAST_SPREAD = 1e-5


class Embedding(Record):
    """The map from a vector x to its coordinates Q(x − mean), and the length of what they miss.

    The rows of Q are orthonormal. So the squared distance from x to any point mean + Qᵀc is
    ‖Q(x − mean) − c‖² plus the square of that length.
    """

    name: str = Field(min_length=1, description="The list column.")
    length: int = Field(ge=1, le=MAX_LIST_LENGTH)
    mean: str = Field(description="Little-endian float64, as base64.")
    directions: str = Field(description="Rows of little-endian float16, as base64.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        rows = self._rounded
        if len(self.origin) != self.length or not np.isfinite(self.origin).all():
            raise ValueError(f'the mean of "{self.name}" is not {self.length} finite numbers')
        if not 0 < len(rows) <= DIRECTIONS or not np.isfinite(rows).all():
            raise ValueError(f'"{self.name}" needs 1 to {DIRECTIONS} finite directions')
        if np.abs(rows @ rows.T - np.eye(len(rows))).max() > 0.01:
            raise ValueError(f'the directions of "{self.name}" are not orthonormal')
        return self

    @classmethod
    def from_table(cls, table: Table, name: str, length: int, seed: int) -> Embedding:
        """Find the leading directions in a sample of a table's list column."""
        from sklearn.utils.extmath import randomized_svd

        if not 0 < length <= MAX_LIST_LENGTH:
            raise SpecError(
                f'Column "{name}" holds lists of {length:,} numbers, and the limit is 1 to '
                f"{MAX_LIST_LENGTH:,}. Give vectors of such a length, or leave the column out."
            )
        entries = entry_names(name, length)
        whole = ColumnSelection(entries, lists=(ListColumn(name, length, entries, np.asarray),))
        vectors = table.sample(whole, min(PILOT_ROWS, PILOT_VALUES // length), seed).numbers
        vectors = vectors[~np.isnan(vectors[:, 0])]
        if not len(vectors):
            raise DataError(
                f'{table.name}: column "{name}" has no value in the sampled rows. Leave it out.'
            )
        mean = vectors.mean(axis=0)
        vectors -= mean
        vectors /= np.abs(vectors).max() or 1
        _, spreads, axes = randomized_svd(
            vectors.astype(np.float32), min(DIRECTIONS, *vectors.shape), random_state=seed % 2**32
        )
        return cls(
            name=name,
            length=length,
            mean=_as_text(mean, "<f8"),
            directions=_as_text(axes[spreads >= LEAST_SPREAD * spreads[0]], "<f2"),
        )

    @cached_property
    def origin(self) -> Floats:
        return _from_text(self.mean, "<f8")

    @property
    def _rounded(self) -> Floats:
        return _from_text(self.directions, "<f2").reshape(-1, self.length)

    @cached_property
    def axes(self) -> Floats:
        """Q: the stored directions after Gram–Schmidt, since rounding left them a little skew."""
        rows = self._rounded
        return np.asarray(np.linalg.solve(np.linalg.cholesky(rows @ rows.T), rows))

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """The names of the sketched columns: one for each direction, and then the rest."""
        leading = (f"{self.name}.pc{number + 1}" for number in range(len(self.axes)))
        return (*leading, f"{self.name}.rest")

    @property
    def request(self) -> ListColumn:
        return ListColumn(self.name, self.length, self.outputs, self.project)

    def project(self, vectors: Floats) -> Floats:
        """Return rows x outputs, for rows x length."""
        centred = vectors - self.origin
        leading = centred @ self.axes.T
        if len(self.axes) == self.length:
            return np.column_stack([leading, np.zeros(len(leading))])
        centred -= leading @ self.axes
        # An infinite length would pass for a missing value, where a huge one is refused.
        rest = np.nan_to_num(np.sqrt(np.einsum("ij,ij->i", centred, centred)))
        return np.column_stack([leading, rest])

    def lift(self, outputs: Floats) -> Floats:
        """Return the vectors that have these leading coordinates and no rest."""
        return np.asarray(self.origin + outputs[:, :-1] @ self.axes)


def entry_names(name: str, length: int) -> tuple[str, ...]:
    return tuple(f"{name}[{index}]" for index in range(length))


def _as_text(values: Floats, dtype: str) -> str:
    return base64.b64encode(values.astype(dtype).tobytes()).decode()


def _from_text(text: str, dtype: str) -> Floats:
    return np.frombuffer(base64.b64decode(text, validate=True), dtype).astype(np.float64)
