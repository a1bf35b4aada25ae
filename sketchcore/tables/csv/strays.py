"""Rows that are not data: totals, averages, notes, second headers and second tables.

Such a row has no value of its own. Any numbers in it follow from a run of rows beside it, and any
text is unlike the rest of its column. A row is picked out when an ordinary one would seldom look
so by chance. `summaries` gives that chance for the numbers, and this module for the text.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sketchcore.arrays import Floats, Integers
from sketchcore.tables.csv.dialect import CsvRecord, is_value
from sketchcore.tables.csv.summaries import (
    END_ROWS,
    closing,
    is_near_sum,
    is_statistic,
    outweighing,
    subtotals,
)

Mask = np.ndarray

# A row is picked out at this chance or less, once the rows that could have been are allowed for.
_CLOSING_CHANCE = 1.5e-2
_CHANCE = 3e-4
# What a row's text does to the chance of its numbers.
_UNLIKE, _NEW_WORD, _ORDINARY = 1e-2, 1.0, 1e2
_HEADER_ROWS = 3
_MANY_ROWS = 500
_MARKED_SHARE = 0.5
_TRAITS = (r"\d", r"\pL", r"\s", r"[^\pL\d\s]")


@dataclass(frozen=True)
class Excerpt:
    """Consecutive rows of a table, which may include its first (`opens`) and its last (`closes`).

    `numbers` holds the columns at `positions`. `read_cells` gives so many columns as text, or all,
    which takes time. `bare` marks at least the rows that are empty after their first cell.
    """

    numbers: Floats
    positions: Sequence[int]
    bare: Mask
    read_cells: Callable[[int | None], list[TextColumn]]
    opens: bool
    closes: bool

    @cached_property
    def columns(self) -> list[TextColumn]:
        return self.read_cells(None)

    def oddities(self, rows: Integers, others: Integers) -> Integers:
        """Count, for each row and column, the ways in which it differs from all of the others."""
        return np.column_stack([column.oddities(rows, others) for column in self.columns])

    def filled(self, rows: Integers) -> Mask:
        return np.column_stack([column.lengths[column.codes[rows]] > 0 for column in self.columns])

    def caption_chance(self, rows: Integers, others: Integers) -> float:
        """Return what the text of some rows does to the chance that they are data."""
        is_gap = ~self.filled(rows)
        is_gap[:, [at for at in self.positions if at]] = False  # A total leaves labels empty.
        usual = self.filled(others).all(axis=0)
        if 2 * (self.oddities(rows, others).any(axis=1) | (is_gap & usual).any(axis=1)).sum() > len(
            rows
        ):
            return _UNLIKE
        labels = [column for column in self.columns if not column.is_number]
        is_new = any(not np.isin(each.codes[rows], each.codes[others]).any() for each in labels)
        has_key = any(
            each.traits[each.codes[rows], 0].all() for each in labels
        )  # A date or a code.
        return _NEW_WORD if is_new and not has_key else _ORDINARY


@dataclass(frozen=True)
class TextColumn:
    """A column's text. Row i holds the value `codes[i]`, which has a length and some traits."""

    codes: Integers
    lengths: Integers
    traits: Mask
    says_total: Mask
    is_number: bool

    @classmethod
    def of(cls, cells: pa.Array, missing: Collection[str], is_number: bool) -> TextColumn:
        """Describe a column of bytes. Bad ones are no fault here, as it may not be asked for."""
        encoded = pc.dictionary_encode(cells)
        try:
            texts = encoded.dictionary.cast(pa.string())
        except pa.ArrowInvalid:
            texts = pa.array(
                [each.decode(errors="replace") for each in encoded.dictionary.to_pylist()]
            )
        texts = pc.utf8_trim_whitespace(texts)
        markers = "|".join(rf"\Q{each}\E" for each in missing)
        is_filled = ~in_numpy(pc.match_substring_regex(texts, f"^({markers})$")).astype(bool)
        traits = [
            pc.match_substring_regex(texts, each) for each in _TRAITS[: 1 if is_number else None]
        ]
        return cls(
            in_numpy(encoded.indices),
            in_numpy(pc.utf8_length(texts)) * is_filled,
            np.column_stack([in_numpy(each) for each in traits]).astype(bool),
            in_numpy(pc.match_substring(texts, "total", ignore_case=True)).astype(bool),
            is_number,
        )

    def oddities(self, rows: Integers, others: Integers) -> Integers:
        own = self.codes[rows]
        counts = np.bincount(self.codes[others], minlength=len(self.lengths)) * (self.lengths > 0)
        if not counts.any():
            return np.zeros(len(rows), np.intp)
        traits, lengths = self.traits[counts > 0], self.lengths[counts > 0]
        agreed = traits.all(axis=0) | ~traits.any(axis=0)
        odd = ((self.traits[own] != traits[0]) & agreed).sum(axis=1)
        if not self.is_number:
            is_fixed = np.ptp(lengths) == 0
            odd += (self.lengths[own] > 2 * lengths.max()) + 0
            odd += is_fixed & (self.lengths[own] != lengths[0])
            odd += (counts[own] == 0) & (counts[counts > 0].min() > 1)
        return np.asarray(odd * (self.lengths[own] > 0))


def in_numpy(values: pa.Array) -> Integers:
    """Arrow's own `to_numpy` imports pandas, which is slow."""
    return np.asarray(np.from_dlpack(values.cast(pa.int32())), np.int32)


@np.errstate(all="ignore")
def stray_rows(window: Excerpt) -> Mask:
    """Return which rows are not data."""
    stray = _notes(window)
    summary = np.zeros_like(stray)
    while window.positions and len(rows := _summary_rows(window, np.flatnonzero(~stray))):
        stray[rows] = summary[rows] = True
    if summary.any():
        stray[_marked_alike(window, summary, stray)] = True
        if window.closes and summary[-END_ROWS:].any():
            stray[_footer(window, summary, stray)] = True
    return stray


def _notes(window: Excerpt) -> Mask:
    """Find text with no number: at the table's ends, or alone in its row."""
    count = len(window.numbers)
    wordy = np.asarray(np.isnan(window.numbers).all(axis=1))
    reach = count if window.positions else count // 4
    ends = [
        rows[: min(reach, most)][np.logical_and.accumulate(wordy[rows[: min(reach, most)]])]
        for rows, most in (
            (np.arange(count), _HEADER_ROWS * window.opens),
            (np.arange(count)[::-1], END_ROWS * window.closes),
        )
    ]
    alone = np.flatnonzero(window.bare)
    stray = np.zeros(count, bool)
    if not sum(map(len, [alone, *ends])) or len(window.columns) < 2:
        return stray
    alone = alone[~window.filled(alone)[:, 1:].any(axis=1)]
    others = np.delete(np.arange(count), np.concatenate([alone, *ends]))

    def are_notes(rows: Integers) -> Mask:
        odd, filled = window.oddities(rows, others), window.filled(rows)
        gaps = (~filled & window.filled(others).all(axis=0)).any(axis=1)
        chance = (len(others) + 1.0) ** -(odd.sum(axis=1) + gaps)
        mostly = 2 * np.count_nonzero(odd, axis=1) >= filled.sum(axis=1)
        return np.asarray(mostly & (odd.sum(axis=1) > 1) & (chance <= _CHANCE))

    for rows in ends:
        stray[rows[np.logical_and.accumulate(are_notes(rows))]] = True
    inner = alone[~np.isin(alone, np.concatenate(ends))]
    if 2 * np.count_nonzero(notes := are_notes(inner)) > len(inner):  # Or else gaps are usual.
        stray[inner[notes]] = True
    return stray


def _summary_rows(window: Excerpt, rows: Integers) -> Integers:
    """Return some of `rows` that sum up others: none once there are no more."""
    values = window.numbers if len(rows) == len(window.numbers) else window.numbers[rows]
    # Each search looks at the rows above, so it is made again with the table upside down.
    sides = [
        (rows, values, window.opens, window.closes),
        (rows[::-1], values[::-1], window.closes, window.opens),
    ]

    def caption(found: Integers) -> float:
        return window.caption_chance(found, rows[~np.isin(rows, found)])

    for order, numbers, opens, _ in sides:
        likeliest = _CHANCE * max(1 / _UNLIKE, len(rows))
        runs = [
            order[found]
            for found, chance in subtotals(numbers, opens, likeliest)
            if chance * _ORDINARY <= _CHANCE
            or chance * _anywhere(caption(order[found]), len(rows)) <= _CHANCE
        ]
        if runs:
            return _captioned(window, np.concatenate(runs), rows)
    for order, numbers, opens, closes in sides:
        if closes and len(rows) > 2:
            found, chance = closing(numbers, is_whole=opens, is_last=order is rows)
            if chance * _UNLIKE <= _CLOSING_CHANCE >= chance * caption(order[found[-1:]]):
                return np.asarray(order[found])
            # After 10 and 20, only its label tells a total of 30 from the next of a series.
            if opens and is_near_sum(numbers[-1], numbers[:-1]):
                said = (each.says_total[each.codes[order]] for each in window.columns)
                if any(each[-1] and not each[:-1].any() for each in said):
                    return np.asarray(order[-1:])
    # What a row sums up may lie outside the window, or have been filtered out of the file.
    for order, numbers, opens, closes in sides:
        for row, run in outweighing(numbers):
            is_closing = closes and not opens and row >= len(rows) - END_ROWS and run >= _MANY_ROWS
            smaller = order[~(4 * np.abs(numbers) >= np.abs(numbers[row])).all(axis=1)]
            if (
                is_closing
                or window.caption_chance(order[[row]], smaller[smaller != order[row]]) == _UNLIKE
            ):
                return np.asarray(order[[row]])
    if window.closes and not window.opens and len(rows) > 2 * _MANY_ROWS:
        last, others = rows[-1:], rows[:-END_ROWS]
        (first,) = window.read_cells(1)
        is_blank = not first.lengths[first.codes[last]] and first.lengths[first.codes[others]].all()
        if is_blank or first.oddities(last, others)[0]:
            return last
    return rows[:0]


def _captioned(window: Excerpt, found: Integers, rows: Integers) -> Integers:
    """Where subtotals have a label that no data has, the rest add up by chance."""
    others = rows[~np.isin(rows, found)]
    has_own = np.zeros(len(found), bool)
    for column in window.columns:
        if not column.is_number:
            has_own |= ~np.isin(column.codes[found], column.codes[others])
    return found[has_own] if 3 * has_own.sum() >= len(found) else found


def _anywhere(caption: float, count: int) -> float:
    """Away from a table's ends, a row is the odd one out only once in `count` times."""
    return min(caption, 1 / count) if caption == _UNLIKE else caption


def _marked_alike(window: Excerpt, summary: Mask, stray: Mask) -> Integers:
    """Find the rest of the subtotals by their label: those that are rounded, or of one row."""
    marks = []
    for column in window.columns:
        marked = np.bincount(column.codes, summary)
        is_mark = (marked > 1) & (marked >= _MARKED_SHARE * np.bincount(column.codes))
        marks += [is_mark[column.codes]] if is_mark.any() and not column.is_number else []
    alike = np.all(marks, axis=0) if marks else summary
    cuts = np.flatnonzero(alike | stray)
    runs = np.split(np.where((alike | stray)[:, None], 0, window.numbers), cuts)
    return np.array(
        [
            row
            for at, row in enumerate(cuts)
            if not stray[row]
            and any(is_near_sum(window.numbers[row], run) for run in runs[at : at + 2])
        ],
        np.intp,
    )


def _footer(window: Excerpt, summary: Mask, stray: Mask) -> Integers:
    """Return the rows that follow a closing summary, unless one of them may be data."""
    counts = np.isfinite(window.numbers).sum(axis=1)
    last = np.arange(len(stray))[-END_ROWS:]

    def is_footer(row: Integers, data: Integers) -> bool:
        caption = window.caption_chance(row, data)
        if caption != _ORDINARY and is_statistic(window.numbers[row], window.numbers[data])[0]:
            return True
        return bool(not counts[row] or (caption == _UNLIKE and counts[row] < counts[data].min()))

    for start in last[summary[last]]:
        rows, data = last[last > start], np.flatnonzero(~stray[:start])
        if len(data) and all(is_footer(row, data) for row in rows[~stray[rows], None]):
            return np.asarray(rows)
    return last[:0]


def second_table(
    rows: Iterable[CsvRecord], header: list[str], names_columns: Callable[[CsvRecord], bool]
) -> int | None:
    """Return the line where a caption or new column names begin, if rows of values follow."""
    start, caption, above = None, None, None
    for row in (row for row in rows if row.filled):
        apart = above is not None and row.line > above.last_line + 1
        above = row
        if any(map(is_value, row.cells)):
            if start and row.filled > 1:
                return start
            caption = None
        elif row.filled == 1 and any(map(str.isalpha, "".join(row.cells))):
            caption = caption or row.line
            if apart and len(row.cells) < len(header):
                start = start or row.line
        elif row.filled > 1 and names_columns(row):
            names = row.names
            if caption or (names != header and (apart or set(filter(None, names)) & set(header))):
                start = start or caption or row.line
    return None
