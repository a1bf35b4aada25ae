"""The filled cells of a spec's cubes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sketchcore.arrays import Flags, Floats, Integers
from sketchcore.sketching.cubes import (
    CELL_BITS,
    HIGHEST,
    LOWEST,
    ROWS,
    SCATTER,
    SUM,
    Cube,
    layer_depths,
    number_place,
)
from sketchcore.sketching.spec import Spec
from sketchcore.sketching.statistics.base import Batch, Statistic, StoredGroup, Totals
from sketchcore.sketching.zipped_zarr import GroupReader

_MOST_WAITING = 256


@dataclass(frozen=True, eq=False)
class CubeCells:
    """An entry for each cell of each layer that has rows. Figures past its depth are void."""

    entries: Integers  # The layer, and then `CELL_BITS` for the cell. They ascend.
    figures: Floats  # Five x entries.

    @classmethod
    def total(cls, several: Sequence[CubeCells]) -> CubeCells:
        """Join the entries that are the same, with Chan, Golub & LeVeque's rule for the scatter."""
        entries = np.concatenate([each.entries for each in several])
        order = np.argsort(entries, kind="stable")
        entries, parts = entries[order], np.hstack([e.figures for e in several]).take(order, 1)
        is_first = np.diff(entries, prepend=-1) > 0
        starts, places = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        rows, sums = (np.bincount(places, each) for each in parts[:SCATTER])
        with np.errstate(over="ignore", invalid="ignore"):
            gaps = parts[SUM] / parts[ROWS] - (sums / rows)[places]
            scatter = np.bincount(places, parts[SCATTER] + parts[ROWS] * gaps**2)
        lowest, highest = parts[LOWEST:].take(starts, 1)
        np.minimum.at(lowest, places, parts[LOWEST])
        np.maximum.at(highest, places, parts[HIGHEST])
        return cls(entries[starts], np.array([rows, sums, scatter, lowest, highest]))

    @property
    def nbytes(self) -> int:
        return self.entries.nbytes + self.figures.nbytes

    def before(self, layer: int) -> CubeCells:
        """Return the entries of the first layers."""
        end = np.searchsorted(self.entries, layer << CELL_BITS)
        return CubeCells(self.entries[:end], self.figures[:, :end])

    def by_cube(self, cubes: Sequence[Cube]) -> Iterator[list[tuple[Integers, Floats]]]:
        """Yield, for each cube, the cells and the figures of each of its layers."""
        bounds = np.arange(len(layer_depths(cubes)) + 1) << CELL_BITS
        ends, cells = np.searchsorted(self.entries, bounds).tolist(), self.entries % 2**CELL_BITS
        runs = map(slice, ends, ends[1:])
        for cube in cubes:
            own = [next(runs) for _ in range(1 + len(cube.numbers))]
            yield [(cells[run], self.figures[:, run]) for run in own]


class CubeStatistic(Statistic[CubeCells]):
    """A cell may hold a single row, and which cells are filled is telling, so no release has it."""

    name = "cubes"
    optional = True

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self._depths = layer_depths(spec.cubes)
        self._running: dict[str, list[CubeCells]] = defaultdict(list)

    @staticmethod
    def is_kept(spec: Spec) -> bool:
        return bool(spec.cubes)

    def add(self, batch: Batch) -> None:
        keys = list(dict.fromkeys(key for cube in self.spec.cubes for key in cube.keys))
        codes = np.empty((len(keys), len(batch.block)), np.int16)
        for own, key in zip(codes, keys, strict=True):
            own[:] = key.codes(self.spec.inputs, batch.block)
        for label, members in batch.kept:
            own, numbers, layer = codes, batch.block.numbers, 0
            if len(members) < len(numbers):
                own, numbers = codes.take(members, axis=1), numbers[members]
            for cube in self.spec.cubes:
                shifts = np.array([(keys.index(key), key.bits) for key in cube.keys])
                cells, sums = self._sums(cube, own, shifts, numbers)
                layers = np.arange(layer, layer := layer + len(sums))
                self._keep(label, (layers[:, None] << CELL_BITS) + cells, sums)

    def _sums(
        self, cube: Cube, codes: Integers, shifts: Integers, numbers: Floats
    ) -> tuple[Integers, Floats]:
        """Return some rows' cells, and what `sum_values` gives, as layers x cells x figures."""
        from sketchcore.sketching.kernel.accumulators import as_table
        from sketchcore.sketching.kernel.cubes import place_rows, sort_rows, sum_values

        columns, places = self.spec.inputs, np.empty(len(numbers), np.int64)
        room = min(len(places), math.prod(key.size(columns) for key in cube.keys))
        slots, found = np.full(4 << room.bit_length(), -1, np.int32), np.zeros((room, 2), np.int64)
        cells, rows = found[: place_rows(codes, shifts, slots, found, places)].T
        sums = np.zeros((1 + len(cube.numbers), len(cells), 6))
        sums[0, :, ROWS], order, ends = rows, np.empty(len(places), np.uint32), rows.cumsum() - rows
        if cube.numbers:
            sort_rows(places, ends, order)
        for at, own in zip(cube.numbers, sums[1:], strict=True):
            sum_values(as_table(numbers), number_place(columns, at), order, ends, own)
        return cells, sums

    def _keep(self, label: str, entries: Integers, sums: Floats) -> None:
        is_filled, waiting = sums[..., ROWS] > 0, self._running[label]
        rows, gaps, squares, lowest, highest, first = sums[is_filled].T
        with np.errstate(over="ignore", invalid="ignore"):
            figures = [rows, gaps + rows * first, abs(squares - gaps**2 / rows), lowest, highest]
        waiting.append(CubeCells(entries[is_filled], np.array(figures)))
        if len(waiting) > _MOST_WAITING // len(self._running):
            waiting[:] = [CubeCells.total(waiting)]

    def result(self, label: str, totals: Totals) -> CubeCells:
        value = CubeCells.total(self._running[label])
        return CubeCells(value.entries, np.where(self._is_kept(value.entries), value.figures, 0))

    def _is_kept(self, entries: Integers) -> Flags:
        return np.asarray(np.arange(5)[:, None] < self._depths[entries >> CELL_BITS])

    @staticmethod
    def merge(first: CubeCells, second: CubeCells) -> CubeCells:
        return CubeCells.total([first, second])

    def arrays(self, value: CubeCells, group: StoredGroup) -> dict[str, list[NDArray[Any]]]:
        steps, rows = np.diff(value.entries, prepend=-1), value.figures[ROWS].astype(np.int64)
        figures = value.figures[SUM:][self._is_kept(value.entries)[SUM:]]
        return {
            "cube_cells": [np.concatenate([[len(steps)], steps, rows])],
            "cube_figures": [np.nan_to_num(figures, nan=np.finfo(np.float64).max)],
        }

    def read(self, file: GroupReader, group: StoredGroup) -> CubeCells:
        stored = file.next_integers("cube_cells", None)
        count, steps = int(stored[0]), stored[1 : 1 + stored[0]]
        is_ordered = 0 < 2 * count < len(stored) and steps.min() > 0
        if not is_ordered or steps.sum(dtype=float) > len(self._depths) << CELL_BITS:
            raise ValueError("its cubes' cells are not in order")
        entries, figures = np.cumsum(steps) - 1, np.zeros((5, count))
        figures[ROWS], is_kept = stored[1 + count :][:count], self._is_kept(entries)[SUM:]
        if length := int(is_kept.sum()):
            figures[SUM:][is_kept] = file.next_row("cube_figures", (None,), np.float64)[:length]
        return CubeCells(entries, figures)

    def check(self, value: CubeCells, sums: Any) -> None:
        binning, figures = self.spec.bins, value.figures
        holds = [figures[ROWS].min() > 0, figures[SCATTER].min() >= 0]
        holds.append(np.all(figures[LOWEST] <= figures[HIGHEST]))
        for cube, layers in zip(self.spec.cubes, value.by_cube(self.spec.cubes), strict=True):
            (cells, (rows, *_)), *others = layers
            if rows.sum() != sums.count:
                raise ValueError("a cube disagrees with its count")
            for key, codes in zip(cube.keys, cube.codes(cells), strict=True):
                size, is_number = key.size(binning.columns), key.edges is not None
                holds += [codes.min() >= is_number - 2, codes.max() < size - 2 + is_number]
                if not is_number:
                    counts = np.bincount(codes % size, rows, size)
                    holds.append(np.all(counts == binning.histogram(sums.crosstabs, key.column)))
            for at, (own, (present, *_)) in zip(cube.numbers, others, strict=True):
                places = np.searchsorted(cells[:-1], own)
                holds.append(np.all((cells[places] == own) & (present <= rows[places])))
                missing = binning.histogram(sums.crosstabs, at)[-1]
                holds.append(present.sum() + missing == sums.count)
        if not all(holds):
            raise ValueError("its cubes hold figures that no rows could give")
