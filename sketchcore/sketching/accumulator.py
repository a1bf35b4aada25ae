"""One pass over blocks of rows."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from sketchcore.arrays import Complexes, Floats, Integers
from sketchcore.errors import DataError, SketchWarning, SpecError
from sketchcore.sketching.encoding import OTHER, missing_value_error
from sketchcore.sketching.sketches import UNGROUPED, Sketch, require_few_groups
from sketchcore.sketching.spec import SHELLS, Spec
from sketchcore.sketching.sums import Sums
from sketchcore.tables import Block, warn_of_lookalikes
from sketchcore.threads import single_threaded_blas

if TYPE_CHECKING:
    from sketchcore.sketching.tally import Tallies
    from sketchcore.tables import ReadOptions

LOUD_SHARE = 0.05
# Categories can make rows much wider, so no more than this many values are encoded at once.
PIECE_VALUES = 2**21


class Accumulator:
    """The mutable side of a sketch: add blocks, then take the result."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._groups = spec.frequencies.tallies(spec.centre, spec.scale)
        self._shells: dict[int, Tallies] = {}
        self._local: dict[str, Complexes] = {}
        self._positions = np.arange(0)
        self._skipped = 0
        self._missing: Counter[str] = Counter()

    def add(self, block: Block) -> None:
        """Add rows that were read with `spec.request`."""
        step = PIECE_VALUES // self._spec.frequencies.width
        for start in range(0, len(block), step):
            self._add_piece(block.take(slice(start, start + step)))

    def finish(self) -> Sketch:
        """Return the sketch of the rows so far, which may be none."""
        parts = {label: self._sums(label) for label in sorted(self._groups)}
        return Sketch(self._spec, parts, self._skipped, dict(sorted((+self._missing).items())))

    def _add_piece(self, block: Block) -> None:
        rows = self._spec.encoding.encode(block)
        squared_norms = np.full(len(rows), np.nan)  # A row that is left out keeps its NaN.
        if len(self._positions) < len(rows):
            self._positions = np.arange(len(rows))
        members = self._by_group(block, self._positions[: len(rows)])
        is_whole = self._groups.add(rows, members, squared_norms) == len(rows)
        left_out = np.arange(0) if is_whole else np.flatnonzero(np.isnan(squared_norms))
        self._count_missing(block, rows, left_out)
        self._add_shells(block, rows, squared_norms)
        self._add_local(block, rows, squared_norms)

    def _by_group(self, block: Block, positions: Integers) -> Iterator[tuple[str, Integers]]:
        """Split the positions of some rows by their label, leaving out those that have none."""
        if self._spec.by is None:
            yield UNGROUPED, positions
            return
        labels = block.labels[self._spec.by]
        codes = labels.codes[positions]
        # NumPy sorts 16-bit integers in linear time.
        keys = codes.astype(np.int16) if len(labels.names) < 2**15 else codes
        ordered = positions[np.argsort(keys, kind="stable")]
        counts = np.bincount(codes + 1, minlength=1)
        ends = np.cumsum(counts).tolist()
        for code in np.flatnonzero(counts[1:]).tolist():
            yield labels.names[code], ordered[ends[code] : ends[code + 1]]
            require_few_groups(self._spec, len(self._groups))

    def _count_missing(self, block: Block, rows: Floats, left_out: Integers) -> None:
        spec = self._spec
        if len(left_out):
            # A finite row with a label can only have been left out for its size.
            for _, finite in self._by_group(block, left_out[np.isfinite(rows[left_out]).all(1)]):
                _refuse_huge_values(spec, rows[finite])
        elif spec.missing != "fill":
            return
        self._skipped += len(left_out)
        incomplete = block if spec.missing == "fill" else block.take(left_out)
        for name, absent in spec.encoding.absences(incomplete).items():
            self._missing[name] += int(np.count_nonzero(absent))
        if spec.missing == "error":
            raise missing_value_error(self._missing.most_common(1)[0][0])

    def _add_shells(self, block: Block, rows: Floats, squared_norms: Floats) -> None:
        spec = self._spec
        far = np.flatnonzero(squared_norms > spec.shell_radius(0) ** 2)
        if not len(far) or spec.shell_frequencies is None:
            return
        edges = [spec.shell_radius(level) ** 2 for level in range(1, SHELLS)]
        levels = np.searchsorted(edges, squared_norms[far])
        unused = np.empty_like(squared_norms)
        for level in np.flatnonzero(np.bincount(levels)).tolist():
            if level not in self._shells:
                scale = spec.scale * spec.shell_radius(level)
                self._shells[level] = spec.shell_frequencies.tallies(spec.centre, scale)
            self._shells[level].add(rows, self._by_group(block, far[levels == level]), unused)

    def _add_local(self, block: Block, rows: Floats, squared_norms: Floats) -> None:
        spec = self._spec
        if spec.local is None:
            return
        with single_threaded_blas():
            for label, members in self._by_group(block, np.flatnonzero(~np.isnan(squared_norms))):
                if len(members):
                    points = np.ascontiguousarray(((rows[members] - spec.centre) / spec.scale).T)
                    self._local[label] = spec.local.sum_features(points) + self._local.get(label, 0)

    def _sums(self, label: str) -> Sums:
        spec, tally = self._spec, self._groups[label]
        shells = {
            level: Sums(shell.moments.rescaled(spec.shell_radius(level)), shell.features)
            for level in sorted(self._shells)
            if (shell := self._shells[level].get(label))
        }
        extent = tally.extent if spec.extremes else None
        return Sums(tally.moments, tally.features, extent, shells, self._local.get(label))


def _refuse_huge_values(spec: Spec, finite_rows: Floats) -> None:
    """Explain why the kernel left out these rows, if there are any."""
    if len(finite_rows):
        with np.errstate(over="ignore"):
            sizes = np.abs(finite_rows - spec.centre).max(axis=0) / spec.scale
        raise DataError(
            f'Column "{spec.coordinates[sizes.argmax()]}" holds a value too large to square. '
            "If it marks a missing value, pass it with --na."
        )


def finished(result: Sketch, name: str) -> Sketch:
    """Refuse the sketch of a whole table if it is empty, and warn of what it left out."""
    worst = sorted(result.missing.items(), key=lambda item: -item[1])[:5]
    causes = ", ".join(f'{count:,} in "{column}"' for column, count in worst)
    if not result.count:
        if result.skipped:
            raise DataError(
                f"{name}: each of its {result.skipped:,} rows lacks a value ({causes}). Leave out "
                'the empty columns, or make the spec with missing="fill".'
            )
        raise DataError(f"{name} has no rows. Check that it is the right table.")
    if result.skipped:
        share = result.skipped / (result.skipped + result.count)
        message = (
            f"{name}: skipped {result.skipped:,} rows ({share:.2%}) with missing values: {causes}."
        )
        lacking = {result.missing.get(column) for column in result.spec.columns}
        if lacking == {result.skipped} and len(result.spec.columns) > 1:
            message += " They have no value in any of the columns, like blank lines."
        elif share > LOUD_SHARE:
            message += (
                f" That is MORE THAN {LOUD_SHARE:.0%} OF THE TABLE, so models may not describe it. "
                'Leave out those columns, or make the spec with missing="fill".'
            )
        warnings.warn(message, SketchWarning, stacklevel=3)
    if result.spec.by is not None:
        warn_of_lookalikes(name, result.spec.by, result.groups)
    encoding = result.spec.encoding
    for column in encoding.categories:
        at = encoding.spans[column.name].start + len(column.levels or ())
        if unseen := round(result.mean[at] * result.count):
            message = f'{name}: {unseen:,} values of "{column.name}" are not levels in the spec'
            warnings.warn(f'{message}, and count as "{OTHER}".', SketchWarning, stacklevel=3)
    return result


def sketch(data: object, spec: Spec, *, read: ReadOptions | None = None) -> Sketch:
    """Sketch a table in one pass, on this thread.

    `data` is a path, glob, URL, DataFrame, Arrow table, 2-D array, or an iterator of these.
    """
    from sketchcore.tables import open_table

    if not isinstance(spec, Spec):
        raise SpecError("The second argument must be a Spec. Use Spec.from_data or Spec.load.")
    table = open_table(data, read)
    accumulator = Accumulator(spec)
    for block in table.blocks(spec.request):
        accumulator.add(block)
    return finished(accumulator.finish(), table.name)
