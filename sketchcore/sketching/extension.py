"""Extending a spec by the columns, levels and bins that new rows need.

Nothing that old sums depend on changes: columns and levels are appended, edges and cuts are added,
and the frequencies keep their components. `carrying.py` relies on that.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from sketchcore.arrays import Floats, Integers
from sketchcore.errors import SpecError
from sketchcore.sketching.bins import MAX_EDGES, MAX_PAIR_CELLS, Binning, Bins, CrossTabLayout
from sketchcore.sketching.columns import MAX_COUNTED, most_levels
from sketchcore.sketching.encoding import (
    MAX_COORDINATES,
    MISSING,
    OTHER,
    Column,
    CountedColumn,
    Encoding,
)
from sketchcore.sketching.frequencies import Frequencies
from sketchcore.sketching.layout import FEW_ROWS, FEW_VALUES, more_columns, roundest
from sketchcore.sketching.options import MAX_GROUPS
from sketchcore.sketching.times import part_name
from sketchcore.tables import Block, calendar_marks, resolve

if TYPE_CHECKING:
    from sketchcore.sketching.spec import Spec

MAX_VERSIONS = 500
MAX_SIDE = 96
# Values have left a column's bins when this share of them lies beyond.
STRAY_SHARE = 0.01
# New bins reach this many times the old range ahead, so a counter needs ever fewer extensions.
AHEAD = 2.0
NEW_EDGES, NEW_CUTS = 16, 4


@dataclass(frozen=True)
class Findings:
    """What some rows, or the sites' summaries, have that a spec may lack."""

    columns: list[Column]  # The new ones.
    sample: Block  # Of the spec's columns, and then the new ones.
    labels: Mapping[str, Counter[str]]  # For each category and `by`, the rows of each label.
    absent: set[str] = field(default_factory=set)
    counted: list[CountedColumn] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)


def successor(spec: Spec, **changes: Any) -> dict[str, Any]:
    """Return the fields of a spec's next version, or its own if no change affects the sums."""
    fields = {name: getattr(spec, name) for name in type(spec).model_fields}
    if any(changes[name] != fields[name] for name in changes.keys() - {"read", "left_out"}):
        if len(spec.lineage) + 1 >= MAX_VERSIONS:
            raise SpecError(
                f"The spec has had {MAX_VERSIONS} versions, which is the limit. Go on with it as "
                "it is, or make a new one from rows that cover what is to come."
            )
        changes["lineage"] = (*spec.lineage, spec.mark)
    return fields | changes


def renamed(spec: Spec, names: Mapping[str, str]) -> dict[str, Any]:
    """Return the fields of a spec whose columns have other names, and answer to the old too."""
    known = [c.name for c in spec.inputs if not c.part] + [c.name for c in spec.counted]
    for name, new in names.items():
        if name == spec.by or name in spec.encoding.list_of.values():
            raise SpecError(
                f'"{name}" is `by` or a list, so it keeps its name. Rename it in the rows.'
            )
        if not isinstance(new, str) or not new:
            raise SpecError(f'Give the new name of "{name}" as text.')
    names = {resolve(name, known, "The spec"): new for name, new in names.items()}

    def under_new_name(column: Any) -> Any:
        part = getattr(column, "part", None)
        own = column.source if part else column.name
        if names.get(own, own) == own:
            return column
        name = part_name(names[own], part) if part else names[own]
        former = tuple(each for each in (*column.former_names, column.name) if each != name)
        return column.copy_with(name=name, former_names=former)

    return successor(
        spec,
        inputs=tuple(map(under_new_name, spec.inputs)),
        counted=tuple(map(under_new_name, spec.counted)),
        left_out={k: why for k, why in spec.left_out.items() if k not in names.values()},
    )


def extended(spec: Spec, found: Findings) -> dict[str, Any]:
    """Return the fields of a spec that has room for what was found, as far as its limits allow."""
    left_out, added = spec.left_out | found.left_out, list[Column]()
    room = MAX_COORDINATES - len(spec.encoding.plain.names)
    for column in found.columns:
        width = len(Encoding([column], "skip").names)
        if column.part and column.source not in [each.name for each in added]:
            continue
        if objection := _objection(
            spec, column, room - width - 3 * bool(column.time and not column.part)
        ):
            left_out[column.source] = objection
        else:
            added.append(column.copy_with(added=True, optional=True, complete=False))
            room -= width
    counted = (*spec.counted, *(c.copy_with(added=True) for c in found.counted))[:MAX_COUNTED]
    left_out |= {c.name: "there is no room for it" for c in found.counted}
    columns = [
        column.copy_with(optional=True, complete=False) if column.name in found.absent else column
        for column in spec.inputs
    ]
    if found.absent and spec.missing == "error":
        raise SpecError(
            f'The rows lack "{min(found.absent)}", and the spec takes a missing value for an '
            "error. Supply the column, or make a new spec."
        )
    growth = _Growth(spec, columns, room)
    sample = found.sample.select(
        Encoding([*spec.inputs, *found.columns], "keep").request(),
        Encoding([*spec.inputs, *added], "keep").request(),
    )
    for at, column in enumerate(spec.inputs):
        if column.levels is not None:
            growth.add_levels(at, found.labels.get(column.name, Counter()))
        else:
            growth.add_bins(at, sample.numbers[:, spec.encoding.numbers.index(column)])
    columns, layout = [*growth.columns, *added], growth.layout()
    if layout and added:
        layout = more_columns(layout, columns, sample)
    missing = "keep" if spec.missing == "skip" and (added or found.absent) else spec.missing
    if missing != spec.missing:  # Its results keep their shape.
        columns = [c if c.optional else c.copy_with(complete=True) for c in columns]
    encoding, groups = Encoding(columns, missing), spec.groups
    if groups and spec.by and spec.origin != "declared":
        others = [label for label in found.labels.get(spec.by, ()) if label not in groups]
        groups = (*groups, *sorted(others))[:MAX_GROUPS]
    taken = {column.name for column in added} | {column.name for column in counted}
    places = spec.encoding.places_in(encoding)
    shells, local = spec.shell_frequencies, spec.local
    if local and len(encoding.names) > len(places):
        local = local.copy_with(coordinates=tuple(places[local.positions].tolist()))
    return successor(
        spec,
        inputs=encoding.columns,
        counted=counted,
        missing=missing,
        skipped_at_first=spec.skipped_at_first or missing != spec.missing,
        groups=groups,
        crosstabs=layout,
        frequencies=_widened(spec.frequencies, spec, encoding),
        shell_frequencies=shells and _widened(shells, spec, encoding),
        local=local,
        left_out={name: why for name, why in left_out.items() if name not in taken},
    )


def _objection(spec: Spec, column: Column, room: int) -> str | None:
    """Say why a column cannot be added, if so."""
    if spec.missing == "error":
        return "the earlier rows lack it, which the spec takes for an error"
    if (spec.kernel or spec.local) and not column.aside and (column.levels is None or column.named):
        return "a named kernel and local moments are fixed on the spec's first columns"
    return f"the limit of {MAX_COORDINATES:,} coordinates is reached" if room < 0 else None


def _widened(frequencies: Frequencies, spec: Spec, encoding: Encoding) -> Frequencies:
    """Give each new number a component as large as the old ones, drawn from its name."""
    old, places = frequencies.base, spec.encoding.places_in(encoding)
    base = np.zeros((len(old), len(encoding.names)), np.float32)
    base[:, places] = old
    seen = old[:, old.any(axis=0)]
    # Half of it leaves the old columns' features nearly as sharp as they were.
    sizes = np.sqrt(np.square(seen).sum(axis=1) / (seen.shape[1] + 1)) / 2
    for column in encoding.columns[len(spec.inputs) :]:
        if column.levels is None and not column.aside:
            seed = hashlib.sha256(f"{spec.first_mark} {column.name}".encode()).digest()
            draws = np.random.default_rng(list(seed)).standard_normal(len(old))
            base[:, encoding.spans[column.name].start] = sizes * draws
    return frequencies.with_base(base)


class _Growth:
    """The levels and bins of a spec's own columns, as they grow within its limits."""

    def __init__(self, spec: Spec, columns: list[Column], room: int) -> None:
        self._spec, self.columns, self._room = spec, columns, room
        self._bins = list(spec.bins.layout.bins)

    def _fits(self, at: int, column: Column, bins: Bins) -> bool:
        """Take a column's new levels or bins, unless the cross-tabs would have too many cells."""
        columns, every = list(self.columns), list(self._bins)
        columns[at], every[at] = column, bins
        binning = Binning(columns, self._spec.bins.layout.copy_with(bins=tuple(every)))
        if binning.pair_starts[-1] - binning.pair_starts[0] > MAX_PAIR_CELLS:
            return False
        self.columns, self._bins = columns, every
        return True

    def add_levels(self, at: int, counts: Counter[str]) -> None:
        column = self.columns[at]
        levels = column.levels or ()
        ranked = sorted(counts.keys() - {*levels, OTHER, MISSING}, key=lambda lv: (-counts[lv], lv))
        new = ranked[
            : max(0, min(most_levels(bool(self._spec.crosstabs)) - len(levels), self._room))
        ]
        while new and not self._fits(
            at,
            column.copy_with(
                levels=(*levels, *sorted(new)), added_levels=column.added_levels + len(new)
            ),
            Bins(),
        ):
            new = new[: len(new) // 2]
        self._room -= len(new)

    def add_bins(self, at: int, values: Floats) -> None:
        column, values = self.columns[at], values[np.isfinite(values)].astype(np.float64)
        if not self._spec.crosstabs or column.part or not self._bins[at].edges:
            return
        for sign in (-1, 1):
            bins = self._bins[at]
            span = bins.reach(column)
            beyond = values[sign * values > sign * span[sign > 0]]
            if len(beyond) >= _enough(len(values)):
                wider = _wider_bins(column, bins, span, beyond, sign)
                if len(wider.edges) <= MAX_EDGES and len(wider.cuts) < MAX_SIDE:
                    self._fits(at, column, wider)

    def layout(self) -> CrossTabLayout | None:
        """Return the layout, in which a part of a bin has the scores of the whole."""
        if (old := self._spec.crosstabs) is None:
            return None
        layout = old.copy_with(bins=tuple(self._bins))
        if old.target is None:
            return layout
        binning = Binning(self.columns, layout)

        def split(at: int, numbers: Sequence[int]) -> tuple[int, ...]:
            if (levels := self._spec.inputs[at].levels) is not None:
                parents = np.arange(len(binning.coarse[at]) - 1).clip(max=len(levels))
            else:
                (floors, ceilings), edges = binning.limits(at), old.bins[at].edges
                parents = np.searchsorted(edges, ceilings) + np.searchsorted(edges, floors, "right")
            return tuple(numbers[parent] for parent in [*parents, -1])

        return layout.copy_with(
            scores=tuple(split(old.target, numbers) for numbers in old.scores),
            baseline=tuple((at, split(at, numbers)) for at, numbers in old.baseline),
        )


def has_left_its_bins(binning: Binning, histograms: Integers) -> bool:
    """Say whether enough of some number's values lie beyond its bins for `extended` to add any."""
    for at in binning.numbers:
        bins, column = binning.layout.bins[at], binning.columns[at]
        if bins.edges and not column.part and len(bins.edges) + NEW_EDGES < MAX_EDGES:
            counts = binning.histogram(histograms, at)[:-1]
            first, last = bins.locate(np.array(bins.reach(column))).tolist()
            if max(counts[:first].sum(), counts[last + 1 :].sum()) >= _enough(counts.sum()):
                return True
    return False


def _enough(rows: int) -> float:
    return max(min(FEW_ROWS, rows), STRAY_SHARE * rows, 1)


def _wider_bins(
    column: Column, bins: Bins, span: Sequence[float], beyond: Floats, sign: int
) -> Bins:
    """Add edges and cuts on one side of a span, for values that lie beyond it."""
    end, other_end = span[::-sign]
    far = sign * float(np.quantile(sign * beyond.clip(-1e150, 1e150), 0.98, method="higher"))
    ahead = sign * max(sign * far, sign * (end + AHEAD * (end - other_end)))
    if column.time:
        marks = calendar_marks(min(end, ahead), max(end, ahead), column.time, NEW_EDGES)[::sign]
        new = starts = [mark for mark in marks if sign * mark > sign * end]
        # The bin that the old span ends with is full, so the next starts on its edge.
        starts = [end, *new[:-1]]
    elif column.integer and abs(far - other_end) <= FEW_VALUES and abs(far) < 2**52:
        new = np.arange(np.rint(end) + sign, np.rint(far) + sign, sign).tolist()
        starts = new if sign > 0 else [each + 1 for each in new]
    else:
        # Half of the edges follow the values, and the others lie ahead of them.
        shares = np.linspace(0, 1, NEW_EDGES // 2 + 1)
        marks = [*np.quantile(beyond, shares[::sign][:-1]), *(far + (ahead - far) * shares)]
        steps = np.abs(np.diff([end, *marks])) * 0.4 + abs(far - end) / 100
        rounded = (
            roundest(mark - step, mark + step) for mark, step in zip(marks, steps, strict=True)
        )
        new = [float(np.rint(edge)) if column.integer else edge for edge in rounded]
        new = sorted({edge for edge in new if sign * edge > sign * end})[::sign]
        starts = new[:: NEW_EDGES // NEW_CUTS]
    if not new:
        return bins
    wider = Bins.model_construct(edges=tuple(sorted({*bins.edges, *new, *starts})))
    cuts = {
        *wider.locate(np.array(starts)).tolist(),
        *(_moved_cut(bins, wider, c) for c in bins.cuts),
    }
    reach = sorted([other_end, new[-1]])
    return wider.copy_with(cuts=tuple(sorted(cuts)), span=tuple(reach))


def _moved_cut(old: Bins, new: Bins, cut: int) -> int:
    """Return the place of a cut, which lies just before or just after an edge."""
    return int(new.locate(np.array(old.edges[(cut - 1) // 2]))) + 1 - cut % 2


def additions(old: Spec, new: Spec) -> list[str]:
    """Say what an extension has that an earlier version lacks, in a phrase for each change."""
    phrases = []
    for at, (before, after) in enumerate(zip(old.inputs, new.inputs, strict=False)):
        levels = [f'"{level[:40]}"' for level in (after.levels or ())[len(before.levels or ()) :]]
        listed = ", ".join(levels[:10]) + (f" and {len(levels) - 10} more" if levels[10:] else "")
        changes = {
            f'the name "{after.name}" for "{before.name}"': before.name != after.name,
            f'missing values for the lost column "{after.name}"': after.optional > before.optional,
            f'the level{"s" * (len(levels) > 1)} {listed} of "{after.name}"': levels,
            f'bins for new values of "{after.name}"': old.bins.layout.bins[at]
            != new.bins.layout.bins[at],
        }
        phrases += [phrase for phrase in changes if changes[phrase] and not after.part]
    names = [column.source for column in new.inputs[len(old.inputs) :]]
    names += [column.name for column in new.counted[len(old.counted) :]]
    phrases += [f'the column "{name}"' for name in dict.fromkeys(names)]
    groups = (new.groups or ())[len(old.groups or ()) :]
    return phrases + [f'the group "{group[:40]}" of "{new.by}"' for group in groups]
