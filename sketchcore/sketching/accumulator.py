"""One pass over blocks of rows."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import tee

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.errors import DataError, Option, ReadOption, SketchWarning, SpecError
from sketchcore.sketching.columns import MAX_LEVELS, MAX_LEVELS_WITHOUT_CROSSTABS
from sketchcore.sketching.encoding import (
    MISSING,
    OTHER,
    Encoding,
    missing_value_error,
    with_missing_group,
)
from sketchcore.sketching.options import require_few_groups
from sketchcore.sketching.sketches import Sketch
from sketchcore.sketching.spec import UNGROUPED, Spec
from sketchcore.sketching.statistics.base import Batch, Totals
from sketchcore.sketching.statistics.profiles import ProfileStatistic
from sketchcore.sketching.statistics.sums import Sums, statistics_of
from sketchcore.tables import Block, ReadOptions, open_table, warn_of_lookalikes

# A pilot misses rare levels. More of a column than this is another set of values.
OTHER_SHARE = 0.01
# No more than this many values are taken at once.
PIECE_VALUES = 2**21


class Accumulator:
    """The mutable side of a sketch: add blocks, then take the result."""

    def __init__(self, spec: Spec) -> None:
        from sketchcore.sketching.statistics.counters import Counters
        from sketchcore.sketching.statistics.totals import RunningTotals

        self._spec, self._totals = spec, RunningTotals(spec)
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
        if self._spec.held_out:
            block = self._spec.held_out.kept(block, self._spec.request)
        if (by := self._spec.by) and self._spec.encoding.imputes:
            self._missing[by] += int(np.count_nonzero(block.labels[by].codes < 0))
            block = replace(
                block, labels={**block.labels, by: with_missing_group(block.labels[by])}
            )
        step = PIECE_VALUES // len(self._spec.inputs)
        for start in range(0, len(block), step):
            self._add_piece(block.take(slice(start, start + step)))

    def finish(self) -> Sketch:
        """Return the sketch of the rows so far, which may be none."""
        parts = {label: self._sums(label) for label in sorted(self._totals.kernels)}
        missing = dict(sorted((+self._missing).items()))
        profiles = {
            label: ProfileStatistic(self._spec).of(counts)
            for label, counts in sorted((self._skipped_counts or {}).items())
        }
        return Sketch(self._spec, parts, self._skipped, missing, skipped_profiles=profiles)

    def _add_piece(self, block: Block) -> None:
        encoding, squared_norms = self._spec.encoding, np.full(len(block), np.nan)
        if len(self._positions) < len(block):
            self._positions = np.arange(len(block))
        # The groups are taken one by one, so that too many are refused before all have sums.
        summed, members = tee(self._by_group(block, self._positions[: len(block)]))
        levels = encoding.level_codes(block)
        gaps = self._totals.add(block, levels, summed, squared_norms)
        if len(gaps) or encoding.categories:
            self._count_missing(block, gaps, squared_norms)
        batch = Batch(block, encoding, squared_norms, partial(self._by_group, block))
        for statistic in self._statistics:
            statistic.add(batch)
        is_whole = encoding.imputes or not len(gaps)
        if self._counts is not None:
            self._counts.add(block, levels, members if is_whole else batch.kept)
        if not is_whole:
            self._skip(block, levels, gaps)

    def _skip(self, block: Block, levels: Integers, left_out: Integers) -> None:
        self._skipped += len(left_out)
        if self._skipped_counts is not None:
            if by := self._spec.by:
                block = replace(
                    block, labels={**block.labels, by: with_missing_group(block.labels[by])}
                )
            groups = list(self._by_group(block, left_out))
            self._skipped_labels.update(label for label, _ in groups)
            require_few_groups(self._spec.by, len(self._skipped_labels - {MISSING}))
            self._skipped_counts.add(block, levels, groups)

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
            require_few_groups(self._spec.by, len(self._totals.kernels))

    def _count_missing(self, block: Block, gaps: Integers, squared_norms: Floats) -> None:
        """Count what the rows lack, or refuse them."""
        spec, encoding, lacking = self._spec, self._spec.encoding, block.take(gaps)
        absences = encoding.absences(lacking, *([spec.by] if spec.by else []))
        # A row that is left out and need not be can only have been too large.
        is_left_out = np.isnan(squared_norms[gaps])
        if not encoding.imputes:
            is_left_out &= ~np.any([*absences.values()], axis=0)
        _refuse_huge_values(encoding, lacking.numbers[is_left_out])
        if spec.missing == "error" and len(gaps):
            raise missing_value_error(lacking, absences)
        if spec.missing == "keep":
            _refuse_infinite_values(encoding, lacking)
        absences |= {c.name: block.labels[c.name].codes < 0 for c in encoding.categories}
        for name, absent in absences.items():
            self._missing[name] += int(np.count_nonzero(absent)) * (name not in encoding.derived)

    def _sums(self, label: str) -> Sums:
        totals = Totals(self._totals.totals(label), self._counts[label] if self._counts else None)
        return Sums(**{each.name: each.result(label, totals) for each in self._statistics})


def _refuse_huge_values(encoding: Encoding, numbers: Floats) -> None:
    """Explain why the kernel left out these rows, if there are any."""
    if len(numbers):
        centre, scale = encoding.centre[encoding.measured], encoding.scale[encoding.measured]
        with np.errstate(over="ignore"):
            sizes = np.where(np.isfinite(numbers), np.abs(numbers - centre), 0).max(axis=0) / scale
        raise DataError(
            f'Column "{encoding.numbers[sizes.argmax()].name}" holds a value too large to square. '
            "If it marks a missing value, pass it as ",
            ReadOption("na"),
            ".",
        )


def _refuse_infinite_values(encoding: Encoding, block: Block) -> None:
    """An infinite value is not a missing one to SQL or pandas, and no sum can hold it."""
    for row, at in np.argwhere(np.isinf(block.numbers))[:1].tolist():
        value = str(block.numbers[row, at])
        raise DataError(
            f'{block.place(row)}: column "{encoding.numbers[at].name}" holds {value}, which cannot '
            "be summed. To count it as missing, pass ",
            ReadOption("na", value),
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
        kept = " that are not held out" * bool(result.spec.holdout)
        raise DataError(f"{name} has no rows{kept}. Check that it is the right table.")
    if result.skipped:
        share = result.skipped / (result.skipped + result.count)
        message = SketchWarning(
            f"{name}: skipped {result.skipped:,} rows ({share:.2%}) with missing values: {causes}. "
            "To keep them, make the spec with ",
            Option("missing", "keep"),
            ".",
        )
        warnings.warn(message, stacklevel=3)
    if result.spec.by is not None:
        warn_of_lookalikes(name, result.spec.by, result.groups)
    encoding, means = result.spec.encoding, result.pooled.moments.mean
    for column in encoding.categories:
        levels = len(column.levels or ())
        # A spec with no room for more levels expects other values.
        is_full = levels in (MAX_LEVELS, MAX_LEVELS_WITHOUT_CROSSTABS)
        if (
            share := means[encoding.spans[column.name].start + levels]
        ) > OTHER_SHARE and not is_full:
            warnings.warn(
                f'{name}: {round(share * result.count):,} values of "{column.name}" are not levels '
                f'in the spec, and count together as "{OTHER}". Spell them as the spec does, or '
                "extend the spec with these rows.",
                SketchWarning,
                stacklevel=3,
            )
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
        How to read `data`, where neither its content nor the spec's own options settle that.

    Returns
    -------
    Sketch

    Examples
    --------
    >>> sc.sketch(rows, sc.Spec.from_data(rows, by="site")).groups
    {'north': 300, 'south': 300}
    """
    if not isinstance(spec, Spec):
        raise SpecError("The second argument must be a Spec. Use Spec.from_data or Spec.load.")
    table = open_table(data, spec.reading(read))
    accumulator = Accumulator(spec)
    for block in table.blocks(spec.request):
        accumulator.add(block)
    return finished(accumulator.finish(), table.name)
