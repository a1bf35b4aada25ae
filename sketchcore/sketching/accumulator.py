"""One pass over blocks of rows."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.errors import DataError, SketchWarning, SpecError
from sketchcore.sketching.encoding import OTHER, missing_value_error
from sketchcore.sketching.moments import Moments
from sketchcore.sketching.sketches import UNGROUPED, Sketch, require_few_groups
from sketchcore.sketching.spec import SHELLS, Spec
from sketchcore.sketching.sums import Sums
from sketchcore.tables.blocks import Block
from sketchcore.tables.doubts import warn_of_lookalikes
from sketchcore.threads import single_threaded_blas

if TYPE_CHECKING:
    from sketchcore.tables import ReadOptions

LOUD_SHARE = 0.05
# A chunk should stay in cache between its passes, yet dwarf the Python work done for each.
CHUNK_VALUES = 2**18
CHUNK_ROWS = (2048, 2**15)
# Past this squared norm, sums of squares over many rows could overflow.
LARGEST_SQUARED_NORM = 1e280


class Accumulator:
    """The mutable side of a sketch: add blocks, then take the result."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._parts: dict[str, Sums] = {}
        self._skipped = 0
        self._missing: Counter[str] = Counter()
        self._chunk_rows = int(np.clip(CHUNK_VALUES // len(spec.coordinates), *CHUNK_ROWS))
        self._buffer = np.empty(0)

    def add(self, block: Block) -> None:
        """Add rows that were read with `spec.request`."""
        with single_threaded_blas():
            for start in range(0, len(block), 8 * self._chunk_rows):
                piece = block.take(slice(start, start + 8 * self._chunk_rows))
                self._add_encoded(piece, self._spec.encoding.encode(piece))

    def finish(self) -> Sketch:
        """Return the sketch of the rows so far, which may be none."""
        parts = {label: self._parts[label] for label in sorted(self._parts)}
        return Sketch(self._spec, parts, self._skipped, dict(sorted((+self._missing).items())))

    def _add_encoded(self, block: Block, rows: Floats) -> None:
        kept = 0
        for label, members in self._by_group(block, rows):
            for start in range(0, len(members), self._chunk_rows):
                sums = self._sum_chunk(members[start : start + self._chunk_rows])
                if sums is not None:
                    kept += sums.count
                    self._parts[label] = self._parts[label] + sums if label in self._parts else sums
            require_few_groups(self._spec, len(self._parts))
        if kept < len(block) or self._spec.missing == "fill":
            self._skipped += len(block) - kept
            for name, absent in self._spec.encoding.absences(block).items():
                self._missing[name] += int(np.count_nonzero(absent))
            if self._spec.missing == "error":
                raise missing_value_error(self._missing.most_common(1)[0][0])

    def _by_group(self, block: Block, rows: Floats) -> Iterator[tuple[str, Floats]]:
        if self._spec.by is None:
            yield UNGROUPED, rows
            return
        labels = block.labels[self._spec.by]
        counts = np.bincount(labels.codes + 1, minlength=1)
        # NumPy sorts 16-bit integers in linear time.
        keys = labels.codes.astype(np.int16) if len(labels.names) < 2**15 else labels.codes
        members = np.split(np.argsort(keys, kind="stable"), np.cumsum(counts))[1:]
        for name, positions in zip(labels.names, members, strict=False):
            if len(positions):
                yield name, _take(rows, positions)

    def _sum_chunk(self, rows: Floats) -> Sums | None:
        from sketchcore.sketching import kernel

        spec = self._spec
        points, squared_norms = self._standardise(rows)
        if not squared_norms.max() < LARGEST_SQUARED_NORM:
            rows = _take(rows, np.flatnonzero(np.isfinite(rows).all(axis=1)))
            if not len(rows):
                return None
            points, squared_norms = self._standardise(rows)
            if not squared_norms.max() < LARGEST_SQUARED_NORM:
                raise DataError(
                    f'Column "{spec.coordinates[np.abs(points).max(axis=1).argmax()]}" holds a '
                    "value too large to square. If it marks a missing value, pass it with --na."
                )
        extent, shells = None, {}
        if spec.extremes:
            ends = np.stack([points.argmin(axis=1), points.argmax(axis=1)])
            extent = rows[ends, np.arange(len(points))].astype(np.float64)
            shells = _sum_shells(spec, points, squared_norms)
        features = spec.frequencies.sum_features(points)
        local = spec.local.sum_features(points) if spec.local else None
        mean = np.empty(len(points))
        kernel.centre_in_place(points, mean)
        return Sums(Moments(len(rows), mean, points @ points.T), features, extent, shells, local)

    def _standardise(self, rows: Floats) -> tuple[Floats, Floats]:
        from sketchcore.sketching import kernel

        if self._buffer.size < rows.size:
            self._buffer = np.empty(rows.size)
        points, squared_norms = (
            self._buffer[: rows.size].reshape(-1, len(rows)),
            np.empty(len(rows)),
        )
        encoding = self._spec.encoding
        # Numba compiles once for each writability; this view makes it always the same.
        source = rows.view()
        source.flags.writeable = False
        kernel.standardise(source, encoding.centre, 1 / encoding.scale, points, squared_norms)
        return points, squared_norms


def _take(rows: Floats, positions: np.ndarray) -> Floats:
    """Gather rows along whichever axis lies contiguous in memory."""
    if rows.strides[0] < rows.strides[1]:
        return np.stack([column.take(positions) for column in rows.T]).T
    return rows.take(positions, axis=0)


def _sum_shells(spec: Spec, points: Floats, squared_norms: Floats) -> dict[int, Sums]:
    far = np.flatnonzero(squared_norms > spec.shell_radius(0) ** 2)
    if not len(far) or spec.shell_frequencies is None:
        return {}
    edges = [spec.shell_radius(level) ** 2 for level in range(1, SHELLS)]
    levels = np.searchsorted(edges, squared_norms[far])
    shells = {}
    for level in np.unique(levels).tolist():
        members = points.take(far[levels == level], axis=1)
        features = spec.shell_frequencies.sum_features(members / spec.shell_radius(level))
        shells[level] = Sums(Moments.of(members.T), features)
    return shells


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
        if share > LOUD_SHARE:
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
