"""What a push does about rows that its collection's spec has no room for.

An admin's push extends the spec, in the same commit as its rows. Any other says what it left out.
"""

from __future__ import annotations

import warnings
from collections.abc import Collection, Iterable

import numpy as np

from sketchcore.errors import DataError, SketchWarning
from sketchcore.sketching import Sketch, Spec, has_left_its_bins, lost_columns, unknown_columns
from sketchcore.storage import Split
from sketchcore.tables import Table, matches

EXTEND = "`sketchcore collection extend URL`, or `collection.extend`"


def _changes(spec: Spec, table: Table, split: Split | None) -> tuple[list[str], list[str]]:
    """Return a table's new columns and the spec's lost ones. The time column is never new."""
    try:
        kinds = table.columns
    except DataError:  # Reading it says what is wrong, or finds it empty.
        return [], []
    lost = lost_columns(spec, kinds)
    # Its columns are matched by position, or it is the wrong table.
    if len(lost) == sum(column.name not in spec.encoding.derived for column in spec.inputs):
        return [], []
    times = [split.column, *split.column.split(",")] if split and split.column else []
    usable = ("number",) if spec.takes == "numbers" else ("number", "text", "time", "blank")
    new = [n for n in unknown_columns(spec, kinds) if kinds[n] in usable and not matches(n, times)]
    return new, lost


def with_columns_of(spec: Spec, table: Table, split: Split | None) -> Spec:
    """Return a spec that can read a table. One that is read only once is looked at in full."""
    new, lost = _changes(spec, table, split)
    if new and lost:
        raise DataError(
            f'{table.name} lacks "{lost[0]}", and has the new column "{new[0]}". Say what happened '
            f"with {EXTEND}: give it --rename '{lost[0]}={new[0]}' if they are one column, or this "
            "table if they are not. Then push again."
        )
    return spec.grown(table, new) if new or lost or table.size is None else spec


def is_outgrown(sketches: Iterable[Sketch]) -> bool:
    """Say whether rows fell outside their spec's levels or bins, where it could have more."""
    sketches = [sketch for sketch in sketches if sketch.parts]
    if not sketches:
        return False
    spec, sums = sketches[0].spec, [part for each in sketches for part in each.parts.values()]
    totals = np.sum([each.moments.mean * each.count for each in sums], axis=0)
    for column in spec.encoding.categories:
        others = totals[spec.encoding.spans[column.name].start + len(column.levels or ())]
        if others > 0.5 and spec.has_room_for_levels(column):
            return True
    if spec.binning is None:
        return False
    bins = spec.binning.starts[-1]
    cells = np.sum([np.asarray(each.crosstabs)[:bins] for each in sums], axis=0, dtype=np.int64)
    return has_left_its_bins(spec.binning, np.asarray(cells))


def warn_of_new_columns(spec: Spec, tables: Collection[Table], split: Split | None) -> None:
    """Tell a site which of its columns are not sketched. A spec that named its own expects that."""
    for table in tables if spec.takes != "named" else ():
        if new := _changes(spec, table, split)[0]:
            names = ", ".join(f'"{name}"' for name in new[:10])
            warnings.warn(
                f"{table.name}: the collection's spec lacks {names}, which is left out. To have it "
                "added, send a summary with `sketchcore collection send-summary`, or "
                "`collection.send_summary`, and ask the admin to extend the spec.",
                SketchWarning,
                stacklevel=4,
            )
            return
