"""Cubes: sparse tables of several columns, with the figures of some numbers in each cell.

A cube's cells depend neither on the spec's bins nor on how many levels a category has, so they stay
as they are when a spec is extended. A cube has a *layer* for its rows, and one for each number.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from sketchcore.arrays import Floats, Integers
from sketchcore.records import Record
from sketchcore.sketching.encoding import Column, recode
from sketchcore.tables import Block, Labels

MAX_KEY_EDGES = 16_000
# An entry is known by its layer and its cell, in one whole number that a file can hold.
CELL_BITS, MAX_LAYERS = 45, 512
# A number's figures in a cell, of which a cube keeps the first few.
ROWS, SUM, SCATTER, LOWEST, HIGHEST = range(5)
Depth = Literal[2, 3, 5]
Position = Annotated[int, Field(ge=0)]


class CubeKey(Record):
    """A column that tells cells apart. A number has `edges`, and a category has None.

    A value's code is its level, or its place among the edges and the intervals around them. Missing
    values have −1, and values that are not levels −2.
    """

    column: Position
    edges: tuple[float, ...] | None = Field(default=None, max_length=MAX_KEY_EDGES)

    @property
    def bits(self) -> int:
        return 9 if self.edges is None else (2 * len(self.edges) + 2).bit_length()

    def size(self, columns: Sequence[Column]) -> int:
        """Return the number of its codes."""
        return len(columns[self.column].levels or ()) + 2 * len(self.edges or ()) + 2

    def locate(self, values: Floats) -> Integers:
        below = np.searchsorted(edges := self._padded, values)
        on_edge = edges.take(below, mode="clip") == values
        return np.where(np.isfinite(values), 2 * below + on_edge, -1)

    @cached_property
    def _padded(self) -> Floats:
        return np.array([*(self.edges or ()), np.inf])

    def codes(self, columns: Sequence[Column], block: Block) -> Integers:
        """Return each row's code, for a block of the columns."""
        column = columns[self.column]
        if column.levels is None:
            return self.locate(block.numbers[:, number_place(columns, self.column)])
        labels = block.labels[column.name]
        known = recode(Labels(np.arange(len(labels.names)), labels.names), column.levels)
        known[known == len(column.levels)] = -2
        return np.append(known, -1).astype(np.int16).take(labels.codes, mode="wrap")


def number_place(columns: Sequence[Column], at: int) -> int:
    """Return where a column is among a block's numbers."""
    return sum(column.levels is None for column in columns[:at])


class Cube(Record):
    """The rows in each cell of some `keys`, and the first `depth` figures of some `numbers`."""

    keys: tuple[CubeKey, ...] = Field(min_length=1)
    numbers: tuple[Position, ...] = ()
    depth: Depth = Field(default=2, description="Of count, sum, scatter, lowest and highest.")

    @property
    def columns(self) -> set[int]:
        return {*self.numbers, *(key.column for key in self.keys)}

    def codes(self, cells: Integers) -> list[Integers]:
        """Return each key's code in some cells, which have the bits of each code + 2 in turn."""
        found = []
        for key in self.keys[:0:-1]:
            found.append((cells & 2**key.bits - 1) - 2)
            cells = cells >> key.bits
        return [cells - 2, *found[::-1]]


def joined(cubes: Sequence[Cube], columns: Sequence[Column]) -> list[Cube]:
    """Make one cube of those with the same keys, and put the ones that have times last."""
    found: dict[tuple[CubeKey, ...], Cube] = {}
    for cube in cubes:
        other = found.get(cube.keys, cube)
        numbers = tuple(sorted({*cube.numbers, *other.numbers}))
        found[cube.keys] = cube.copy_with(numbers=numbers, depth=max(cube.depth, other.depth))
    return sorted(found.values(), key=lambda cube: any(columns[at].time for at in cube.columns))


def layer_depths(cubes: Sequence[Cube]) -> Integers:
    """Return how many figures each layer has."""
    return np.array([d for cube in cubes for d in (1, *[cube.depth] * len(cube.numbers))], int)


def check_cubes(cubes: Sequence[Cube], columns: Sequence[Column]) -> None:
    """Raise ValueError unless the cubes fit the columns."""
    numbers = {at for at, column in enumerate(columns) if column.levels is None}
    for cube in cubes:
        fits = max(cube.columns) < len(columns) and numbers.issuperset(cube.numbers)
        fits &= len({key.column for key in cube.keys}) == len(cube.keys)
        for key in cube.keys:
            fits &= (key.edges is not None) == (key.column in numbers)
            fits &= bool(np.all(np.diff(key.edges or ()) > 0))
        if not fits or sum(key.bits for key in cube.keys) > CELL_BITS:
            raise ValueError("a cube does not match the columns")
    if len(layer_depths(cubes)) > MAX_LAYERS:
        raise ValueError(f"its cubes have more than {MAX_LAYERS} layers; name fewer questions")
