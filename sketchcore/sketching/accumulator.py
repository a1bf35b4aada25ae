"""One pass over blocks of rows."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator
from functools import partial
from itertools import tee

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.errors import DataError, MessagePart, Option, ReadOption, SketchWarning, SpecError
from sketchcore.sketching.encoding import OTHER, missing_value_error
from sketchcore.sketching.options import require_few_groups
from sketchcore.sketching.sketches import Sketch
from sketchcore.sketching.spec import UNGROUPED, Spec
from sketchcore.sketching.statistics.base import Batch, Totals
from sketchcore.sketching.statistics.features import has_whole_waves
from sketchcore.sketching.statistics.profiles import ProfileStatistic
from sketchcore.sketching.statistics.sums import Sums, statistics_of
from sketchcore.tables import Block, ReadOptions, open_table, warn_of_lookalikes

LOUD_SHARE = 0.05
# Categories can make rows much wider, so no more than this many values are encoded at once.
PIECE_VALUES = 2**21


class Accumulator:
    """The mutable side of a sketch: add blocks, then take the result."""

    def __init__(self, spec: Spec) -> None:
        from sketchcore.sketching.kernel.accumulators import KernelAccumulators
        from sketchcore.sketching.statistics.counters import Counters

        self._spec = spec
        whole = has_whole_waves(spec)
        self._groups = KernelAccumulators(
            spec.frequencies, spec.encoding.centre, spec.encoding.scale, whole=whole
        )
        self._counts = self._skipped_counts = None
        if spec.binning:
            self._counts = Counters(spec.binning)
            # A few skipped rows could be read back from their profile, as from the range.
            self._skipped_counts = Counters(spec.binning, pairs=False) if spec.extremes else None
        self._statistics = statistics_of(spec)
        self._positions = np.arange(0)
        self._skipped = 0
        self._skipped_labels: set[str] = set()
        self._missing: Counter[str] = Counter()

    def add(self, block: Block) -> None:
        """Add rows that were read with `spec.request`."""
        step = PIECE_VALUES // self._spec.frequencies.width
        for start in range(0, len(block), step):
            self._add_piece(block.take(slice(start, start + step)))

    def finish(self) -> Sketch:
        """Return the sketch of the rows so far, which may be none."""
        parts = {label: self._sums(label) for label in sorted(self._groups)}
        missing = dict(sorted((+self._missing).items()))
        profiles = {
            label: ProfileStatistic(self._spec).of(counts)
            for label, counts in sorted((self._skipped_counts or {}).items())
        }
        return Sketch(self._spec, parts, self._skipped, missing, skipped_profiles=profiles)

    def _add_piece(self, block: Block) -> None:
        rows = self._spec.encoding.encode(block)
        squared_norms = np.full(len(rows), np.nan)  # A row that is left out keeps its NaN.
        if len(self._positions) < len(rows):
            self._positions = np.arange(len(rows))
        # The groups are taken one by one, so that too many are refused before all have sums.
        summed, members = tee(self._by_group(block, self._positions[: len(rows)]))
        is_whole = self._groups.add(rows, summed, squared_norms) == len(rows)
        left_out = np.arange(0) if is_whole else np.flatnonzero(np.isnan(squared_norms))
        self._count_missing(block, rows, left_out)
        batch = Batch(rows, squared_norms, partial(self._by_group, block))
        for statistic in self._statistics:
            statistic.add(batch)
        if self._counts is not None:
            self._counts.add(block, members if is_whole else batch.kept)
        if self._skipped_counts is not None and len(left_out):
            groups = list(self._by_group(block, left_out))
            self._skipped_labels.update(label for label, _ in groups)
            require_few_groups(self._spec.by, len(self._skipped_labels))
            if by := self._spec.by:
                groups.append((UNGROUPED, left_out[block.labels[by].codes[left_out] < 0]))
            self._skipped_counts.add(block, [each for each in groups if len(each[1])])

    def _by_group(self, block: Block, positions: Integers) -> Iterator[tuple[str, Integers]]:
        """Split the positions of some rows by their label, leaving out those that have none."""
        if self._spec.by is None:
            if len(positions):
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
            require_few_groups(self._spec.by, len(self._groups))

    def _count_missing(self, block: Block, rows: Floats, left_out: Integers) -> None:
        spec = self._spec
        if len(left_out):
            # A finite row with a label can only have been left out for its size.
            for _, finite in self._by_group(block, left_out[np.isfinite(rows[left_out]).all(1)]):
                _refuse_huge_values(spec, rows[finite])
        elif not spec.encoding.imputes:
            return
        self._skipped += len(left_out)
        incomplete = block if spec.encoding.imputes else block.take(left_out)
        for name, absent in spec.encoding.absences(incomplete).items():
            self._missing[name] += int(np.count_nonzero(absent))
        if spec.missing == "error":
            raise missing_value_error(incomplete, spec.encoding.absences(incomplete))

    def _sums(self, label: str) -> Sums:
        totals = Totals(self._groups[label], self._counts[label] if self._counts else None)
        return Sums(**{each.name: each.result(label, totals) for each in self._statistics})


def _refuse_huge_values(spec: Spec, finite_rows: Floats) -> None:
    """Explain why the kernel left out these rows, if there are any."""
    if len(finite_rows):
        with np.errstate(over="ignore"):
            sizes = np.abs(finite_rows - spec.encoding.centre).max(axis=0) / spec.encoding.scale
        raise DataError(
            f'Column "{spec.encoding.names[sizes.argmax()]}" holds a value too large to square. '
            "If it marks a missing value, pass it as ",
            ReadOption("na"),
            ".",
        )


def finished(result: Sketch, name: str) -> Sketch:
    """Refuse the sketch of a whole table if it is empty, and warn of what it left out."""
    worst = sorted(result.missing.items(), key=lambda item: -item[1])[:5]
    causes = ", ".join(f'{count:,} in "{column}"' for column, count in worst)
    if not result.count:
        if result.skipped:
            raise DataError(
                f"{name}: each of its {result.skipped:,} rows lacks a value ({causes}). Leave out "
                "the empty columns, or make the spec with ",
                Option("missing", "keep"),
                ".",
            )
        raise DataError(f"{name} has no rows. Check that it is the right table.")
    if result.skipped:
        share = result.skipped / (result.skipped + result.count)
        message: list[MessagePart] = [
            f"{name}: skipped {result.skipped:,} rows ({share:.2%}) with missing values: {causes}."
        ]
        lacking = {result.missing.get(column) for column in result.spec.columns}
        if lacking == {result.skipped} and len(result.spec.columns) > 1:
            message += [" They have no value in any of the columns, like blank lines."]
        elif share > LOUD_SHARE:
            message += [
                f" That is MORE THAN {LOUD_SHARE:.0%} OF THE TABLE, so models may not describe it. "
                "Leave out those columns, or make the spec with ",
                Option("missing", "keep"),
                ".",
            ]
        warnings.warn(SketchWarning(*message), stacklevel=3)
    if result.spec.by is not None:
        warn_of_lookalikes(name, result.spec.by, result.groups)
    encoding = result.spec.encoding
    for column in encoding.categories:
        at = encoding.spans[column.name].start + len(column.levels or ())
        if unseen := round(result.encoded.mean[at] * result.count):
            cause = f'{name}: {unseen:,} values of "{column.name}" are not levels in the spec'
            warnings.warn(f'{cause}, and count as "{OTHER}".', SketchWarning, stacklevel=3)
    return result


def sketch(data: object, spec: Spec, *, read: ReadOptions | None = None) -> Sketch:
    """Sketch a table in one pass, on this thread.

    Parameters
    ----------
    data : path, glob, URL, DataFrame, Arrow table, 2-D array, or an iterator of these
        Columns are matched with the spec's by name. An array's are x0, x1 and so on.
    spec : Spec
        Sketches merge only if they share one spec.
    read : ReadOptions, optional
        How to read `data`, where its content does not settle that.

    Returns
    -------
    Sketch
        Rows that lack a value are counted in its `skipped`, with a warning.

    Examples
    --------
    >>> sc.sketch(rows, sc.Spec.from_data(rows, by="site")).groups
    {'north': 300, 'south': 300}
    """
    if not isinstance(spec, Spec):
        raise SpecError("The second argument must be a Spec. Use Spec.from_data or Spec.load.")
    table = open_table(data, read)
    accumulator = Accumulator(spec)
    for block in table.blocks(spec.request):
        accumulator.add(block)
    return finished(accumulator.finish(), table.name)
