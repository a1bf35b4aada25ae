"""Values that read without fault, but that a person would query."""

from __future__ import annotations

import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from sketchcore.arrays import Floats
from sketchcore.errors import Option, ReadOption, SketchWarning
from sketchcore.tables.blocks import Block

_ROUND = re.compile(r"-?9{3,}(\.9+)?|-99(\.9+)?|-[1-9]00+")
_FEWEST_OTHERS = 10
_GAP_SHARE = 0.5


def warn_of_sentinels(table: str, names: Sequence[str], numbers: Floats) -> None:
    """Warn of a value such as -999 or 9999 that lies apart from the rest of its column."""
    columns: dict[str, list[str]] = {}
    for name, values in zip(names, numbers.T, strict=True):
        for sentinel in _sentinels(values[np.isfinite(values)]):
            columns.setdefault(sentinel, []).append(name)
    for sentinel, found in columns.items():
        more = f" and {len(found) - 1} more column(s)" if found[1:] else ""
        warnings.warn(
            SketchWarning(
                f'{table}: {sentinel} lies apart from the other values of "{found[0]}"{more}, '
                "and is read as a number. If it marks a missing value, pass ",
                ReadOption("na", sentinel),
                ".",
            ),
            stacklevel=4,
        )


def _sentinels(values: Floats) -> Iterable[str]:
    for end in {values.min(), values.max()} if len(values) else ():
        if not _ROUND.fullmatch(text := np.format_float_positional(end, trim="-")):
            continue
        rest = np.unique(values[values != end])
        if len(rest) >= _FEWEST_OTHERS and (
            end < 0 <= rest[0] or np.abs(rest - end).min() > _GAP_SHARE * np.ptp(rest)
        ):
            yield text


def warn_of_filled_blanks(table: str, sample: Block) -> None:
    """Warn of rows with no value at all, which filling turns into rows at the centre."""
    absent = [*np.isnan(sample.numbers).T, *(each.codes < 0 for each in sample.labels.values())]
    if len(absent) > 1 and (blank := int(np.all(absent, axis=0).sum())):
        warnings.warn(
            SketchWarning(
                f"{table}: {blank:,} of {len(sample):,} sampled rows have no value in any "
                "sketched column, and are filled in like the rest. If they are blank lines, "
                "remove them, or use ",
                Option("missing", "skip"),
                ".",
            ),
            stacklevel=4,
        )


def warn_of_lookalikes(table: str, column: str, labels: Iterable[str]) -> None:
    """Warn of two labels that differ only in letter case, width, spacing or a full stop."""
    seen: dict[str, str] = {}
    for label in labels:
        folded = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
        # Single letters, such as grades or alleles, often differ by case on purpose.
        if len(folded) > 1 and seen.setdefault(folded, label) != label:
            warnings.warn(
                f'{table}: "{seen[folded]}" and "{label}" are different labels in "{column}". '
                "If they mean the same, spell them alike.",
                SketchWarning,
                stacklevel=4,
            )
            return
